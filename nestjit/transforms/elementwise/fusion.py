"""Fusion of selected producers into one consumer.

The consumer's body is extended in place and each producer's body is cloned into it once, so the time to fuse a tree of
producers is linear in its size.
"""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from nestjit.analysis.indices import compute_size
from nestjit.analysis.structured import find_index_ops, get_operand_loops
from nestjit.dialects.structured import StructuredOp
from nestjit.ir.affine import AffineMap, Dim
from nestjit.ir.builder import Builder
from nestjit.ir.core import Op, Value
from nestjit.ir.errors import TransformError
from nestjit.ir.index import ZERO
from nestjit.ir.types import get_element_type
from nestjit.transforms import build
from nestjit.transforms.elementwise.legality import check_effects, get_elementwise_view
from nestjit.transforms.rewrite_utils import require_structured_view
from nestjit.transforms.rewriter import Rewriter, fail_match


@dataclass(eq=False)
class _Operand:
    """An operand of the fused op, with its indexing map and its block argument."""

    value: Value
    map: AffineMap
    argument: Value


@dataclass
class _InlinedProducer:
    """One clone of a producer's body in the fused body."""

    producer: StructuredOp
    loop_map: AffineMap
    """Maps the loops of the fused op to those of the producer."""
    replaced_inputs: list[_Operand]
    """The consumer inputs that this clone replaces."""
    operands: list[_Operand]
    """One entry per operand of the producer, including those that the fused op omits."""
    inputs: list[_Operand]
    outputs: list[_Operand]


class ElementwiseFusion:
    """A consumer and the producers selected for it so far. The IR is not modified until `apply`."""

    def __init__(self, consumer: Op) -> None:
        view = require_structured_view(consumer)
        self.consumer = view
        self.fused_ops = {consumer}
        """The ops that the fused op replaces."""
        operands = [_Operand(*fields) for fields in zip(view.operands, view.maps, view.body.arguments)]
        self._inputs = operands[: len(view.inputs)]
        self._outputs = operands[len(view.inputs) :]
        self._inputs_by_value: dict[Value, list[_Operand]] = {}
        for operand in self._inputs:
            self._inputs_by_value.setdefault(operand.value, []).append(operand)
        self._output_values = set(view.outputs)
        self._can_add_outputs = view.has_tensor_semantics and not any(view.is_reduction)
        self._range_source_counts = Counter(get_operand_loops(view.maps))
        """The number of operand dimensions that define the range of each loop. Each must stay positive."""
        self._loop_sources = view.get_loop_bound_sources()
        self._inlined_producers: list[_InlinedProducer] = []

    def count_uses(self, producer: Op) -> int:
        """Return the number of inputs of the fused op that are results of `producer`."""
        return sum(len(self._inputs_by_value.get(result, ())) for result in producer.results)

    def has_external_use(self, result: Value) -> bool:
        """Return whether the producer's `result` has a use that this fusion does not remove."""
        return result in self._output_values or any(user not in self.fused_ops for user in result.users)

    def add_producer(self, producer: Op, yield_results: bool = False, allow_shape_operand: bool = True) -> None:
        """Select `producer` for fusion, or raise `TransformError` and leave the selection unchanged.

        A producer with other users is preserved for them, unless `yield_results` adds its results to the fused op. If
        only the producer's result defines the range of a loop of a reduction, `allow_shape_operand` permits an input
        that supplies only that range.
        """
        view = get_elementwise_view(producer)
        inlined_producers = [
            self._plan_inlining(view, loop_map, replaced_inputs, yield_results)
            for loop_map, replaced_inputs in self._group_inputs_by_loop_map(view).items()
        ]
        is_preserved = not yield_results and any(map(self.has_external_use, producer.results))
        runs_once = len(inlined_producers) == 1 and inlined_producers[0].loop_map.is_permutation and not is_preserved
        if yield_results and not runs_once:
            fail_match(
                producer, "cannot yield its results, because the consumer does not read each element exactly once"
            )
        check_effects(producer, self.consumer.op, runs_once)
        self._range_source_counts = self._ensure_loop_ranges(inlined_producers, allow_shape_operand)
        if not is_preserved:
            self.fused_ops.add(producer)
        for inlined in inlined_producers:
            self._record_inlining(inlined)

    def _group_inputs_by_loop_map(self, producer: StructuredOp) -> dict[AffineMap, list[_Operand]]:
        groups: dict[AffineMap, list[_Operand]] = {}
        for result, output_map in zip(producer.op.results, producer.output_maps):
            for operand in self._inputs_by_value.get(result, ()):
                if output_map.positions is None or not output_map.is_permutation:
                    fail_match(
                        producer.op, f"expected a permutation as the indexing map of its result, got {output_map}"
                    )
                results = tuple(
                    operand.map.results[output_map.positions.index(loop)] for loop in range(output_map.dim_count)
                )
                groups.setdefault(AffineMap(operand.map.dim_count, 0, results), []).append(operand)
        if not groups:
            fail_match(producer.op, f"no input of {self.consumer.op.name} is a result of it")
        return groups

    def _plan_inlining(
        self, producer: StructuredOp, loop_map: AffineMap, replaced_inputs: list[_Operand], yield_results: bool
    ) -> _InlinedProducer:
        operands = [
            _Operand(value, map_.compose(loop_map), Value(get_element_type(value.type), self.consumer.body))
            for value, map_ in zip(producer.operands, producer.maps)
        ]
        inlined = _InlinedProducer(producer, loop_map, replaced_inputs, operands, operands[: len(producer.inputs)], [])
        for position, operand in enumerate(operands[len(producer.inputs) :]):
            result = producer.op.results[position]
            is_read = producer.get_output_argument(position).is_used
            if is_read and not producer.output_maps[position].is_permutation:
                fail_match(producer.op, "its body reads an output element that another iteration writes")
            if yield_results and self.has_external_use(result):
                self._check_consumer_dominates_users(result)
                inlined.outputs.append(operand)
            elif is_read:
                # An element that is computed twice must not read the first computation's value, as an output would.
                is_in_place = loop_map.is_permutation and self._can_add_outputs
                (inlined.outputs if is_in_place else inlined.inputs).append(operand)
        self._check_sizes(inlined)
        return inlined

    def _check_consumer_dominates_users(self, result: Value) -> None:
        consumer = self.consumer.op
        users = [user.find_ancestor_in(consumer.block) for user in result.users if user not in self.fused_ops]
        if result in self._output_values or not all(user and consumer.is_before(user) for user in users):
            fail_match(consumer, "a result of its producer is used before the fused op would define it")
        if not self.consumer.has_tensor_semantics:
            fail_match(consumer, "it has a memref output, so it cannot yield producer results")

    def _check_sizes(self, inlined: _InlinedProducer) -> None:
        """Reject a subscript that simplifies to a bare loop if the operand's size may differ from the loop's extent."""
        for operand, original_map in zip(inlined.operands, inlined.producer.maps):
            for dimension, (original_expr, fused_expr) in enumerate(zip(original_map.results, operand.map.results)):
                was_dim_expr = isinstance(original_expr, Dim) and isinstance(
                    inlined.loop_map.results[original_expr.position], Dim
                )
                if was_dim_expr or not isinstance(fused_expr, Dim):
                    continue
                if compute_size(operand.value, dimension) != compute_size(*self._loop_sources[fused_expr.position]):
                    fail_match(
                        inlined.producer.op,
                        "the consumer reads a sub-range of an operand, which no indexing map can express",
                    )

    def _ensure_loop_ranges(self, inlined_producers: list[_InlinedProducer], allow_shape_operand: bool) -> Counter[int]:
        """Keep the producer's destination if no other operand defines a loop's range. Return the new counts."""
        range_source_counts = self._range_source_counts.copy()
        for inlined in inlined_producers:
            range_source_counts.subtract(get_operand_loops(operand.map for operand in inlined.replaced_inputs))
            range_source_counts.update(get_operand_loops(operand.map for operand in inlined.inputs + inlined.outputs))
        for inlined in inlined_producers:
            for replaced_input in inlined.replaced_inputs:
                if all(range_source_counts[loop] for loop in get_operand_loops([replaced_input.map])):
                    continue
                if not self._can_add_outputs and not allow_shape_operand:
                    fail_match(inlined.producer.op, "only its result defines the range of a consumer loop")
                destination = inlined.operands[len(inlined.producer.inputs) + replaced_input.value.position]
                destination.map = replaced_input.map
                (inlined.outputs if self._can_add_outputs else inlined.inputs).append(destination)
                range_source_counts.update(get_operand_loops([replaced_input.map]))
        return range_source_counts

    def _record_inlining(self, inlined: _InlinedProducer) -> None:
        """Replace the inputs that read the producer's result with the producer's inputs, reusing any duplicates."""
        new_inputs = []
        for operand in inlined.inputs:
            inputs_of_value = self._inputs_by_value.setdefault(operand.value, [])
            duplicate = next((candidate for candidate in inputs_of_value if candidate.map == operand.map), None)
            if duplicate is None:
                inputs_of_value.append(operand)
                new_inputs.append(operand)
            else:
                operand.argument = duplicate.argument
                self._range_source_counts.subtract(get_operand_loops([operand.map]))
        position = self._inputs.index(inlined.replaced_inputs[0])
        self._inputs[position:position] = new_inputs
        for operand in inlined.replaced_inputs:
            self._inputs.remove(operand)
            self._inputs_by_value[operand.value].remove(operand)
        self._output_values.update(operand.value for operand in inlined.outputs)
        self._inlined_producers.append(inlined)

    def apply(self, rewriter: Rewriter) -> Op:
        """Replace the consumer with the fused `linalg.generic`, and erase the producers that have no other users."""
        consumer, body = self.consumer.op, self.consumer.body
        if not self._inlined_producers:
            return consumer
        outputs, original_results = list(self._outputs), list(consumer.results)
        for inlined in self._inlined_producers:
            elements = self._inline_body(inlined)
            for operand in reversed(inlined.outputs):
                position = inlined.operands.index(operand) - len(inlined.producer.inputs)
                outputs.insert(0, operand)
                original_results.insert(0, inlined.producer.op.results[position])
                body.terminator.set_operands(operands=[elements[position], *body.terminator.operands])
        operands = self._inputs + outputs
        body.arguments = [operand.argument for operand in operands]
        consumer.set_regions([])
        fused = build.create_generic(
            Builder.create_before(consumer),
            [operand.value for operand in self._inputs],
            [operand.value for operand in outputs],
            [operand.map for operand in operands],
            self.consumer.is_reduction,
            body,
        )
        rewriter.replace_results(consumer, fused, fused.results[len(fused.results) - len(consumer.results) :])
        self._erase_producers(dict(zip(original_results, fused.results)), rewriter)
        return fused

    def _inline_body(self, inlined: _InlinedProducer) -> Sequence[Value]:
        """Clone a producer's body to the start of the fused body, replacing the arguments that read its results."""
        producer = inlined.producer
        body = self.consumer.body
        builder = Builder(body, body.first, producer.op.location)
        mapping = {argument: operand.argument for argument, operand in zip(producer.body.arguments, inlined.operands)}
        index_ops = find_index_ops(producer.op)
        mapping.update(_remap_index_ops(builder, index_ops, inlined.loop_map))
        for op in producer.body.without_terminator():
            if op not in index_ops:
                builder.insert(op.clone(mapping))
        elements = [mapping.get(value, value) for value in producer.body.terminator.operands]
        for operand in inlined.replaced_inputs:
            operand.argument.replace_uses(elements[operand.value.position])
        return elements

    def _erase_producers(self, replacements: dict[Value, Value], rewriter: Rewriter) -> None:
        # A producer that was selected twice can be erased only at its last occurrence.
        reversed_producers = dict.fromkeys(inlined.producer.op for inlined in reversed(self._inlined_producers))
        for producer in reversed(reversed_producers):
            if producer in self.fused_ops:
                for result in producer.results:
                    result.replace_uses(replacements.get(result, result), lambda user: user not in self.fused_ops)
                if not any(result.is_used for result in producer.results):
                    rewriter.erase(producer)


def _remap_index_ops(builder: Builder, index_ops: Mapping[Op, int], loop_map: AffineMap) -> dict[Value, Value]:
    """Return the value of each `linalg.index` of a producer. `loop_map` maps the fused op's loops to the producer's."""
    queried_map = AffineMap(loop_map.dim_count, 0, tuple(loop_map.results[loop] for loop in index_ops.values()))
    used_loops = queried_map.used_dims
    induction_variables = [
        build.create_symbolic_linalg_index(builder, loop) if loop in used_loops else ZERO
        for loop in range(loop_map.dim_count)
    ]
    return {
        index_op.result: build.materialize_value(builder, index)
        for index_op, index in zip(index_ops, queried_map.apply(induction_variables))
    }


def fuse_elementwise(producer: Op, consumer: Op, rewriter: Rewriter, yield_results: bool = False) -> Op:
    """Fuse `producer` into `consumer`, and return the fused op. See `ElementwiseFusion.add_producer`."""
    fusion = ElementwiseFusion(consumer)
    fusion.add_producer(producer, yield_results)
    return fusion.apply(rewriter)


def fuse_producers(
    consumer: Op,
    rewriter: Rewriter,
    should_fuse: Callable[[ElementwiseFusion, Op], bool],
    allow_shape_operand: bool = True,
) -> tuple[Op, dict[Op, TransformError]]:
    """Transitively fuse into `consumer` the producers for which `should_fuse` holds.

    Return the fused op, and the error for each producer that could not be fused.
    """
    fusion = ElementwiseFusion(consumer)
    failures: dict[Op, TransformError] = {}
    worklist = list(reversed(fusion.consumer.inputs))
    while worklist:
        producer = worklist.pop().producer
        if producer is None or not fusion.count_uses(producer) or not should_fuse(fusion, producer):
            continue
        try:
            fusion.add_producer(producer, allow_shape_operand=allow_shape_operand)
        except TransformError as refusal:
            failures[producer] = refusal
        else:
            failures.pop(producer, None)
            worklist += reversed(producer.get_values("inputs") + producer.get_values("outputs"))
    return fusion.apply(rewriter), failures
