"""The in-place analysis: which ops may write their destination operand, and where every other result is stored.

It walks a function once in program order and assigns each tensor a view of a symbolic buffer. Constants are
read-only, as are tensor arguments that are not donated. A client must not alias what the analysis keeps distinct. It
may always use a new buffer in place of the chosen one, if it then copies at the insertion, pad, concat or branch that
expects the elements there.
"""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from types import MappingProxyType

from nestjit.analysis.buffer_assignment import BufferAssignment, InPlaceDecision
from nestjit.analysis.indices import find_shape_source, get_tied_destination
from nestjit.analysis.liveness import Liveness, get_carried_argument
from nestjit.analysis.placement import PAD_CONCAT_OPS, compute_border_slices, compute_concat_slices
from nestjit.analysis.strided_views import SliceSpec, StridedView, is_elementwise_access
from nestjit.analysis.tensor_views import VIEW_OPS, apply_static_sizes, filter_tensors
from nestjit.dialects import Trait, get_property
from nestjit.dialects.structured import StructuredOp, as_structured_op
from nestjit.dialects.vector.memory import overwrites_destination
from nestjit.ir.attributes import DenseElements, as_integer
from nestjit.ir.core import Block, Op, Value
from nestjit.ir.index import Index


@dataclass(frozen=True)
class InPlaceAnalysis:
    decisions: Mapping[Value, InPlaceDecision]
    """Keyed by result. Views, constants, splats and results that always get a new buffer have no entry."""
    liveness: Liveness
    views: Mapping[Value, StridedView]
    """The view of a symbolic buffer that each tensor was assigned."""

    def get_decision(self, result: Value) -> InPlaceDecision:
        return self.decisions.get(result, InPlaceDecision("new"))


def analyze_in_place(function: Op, donated_indices: Collection[int] = ()) -> InPlaceAnalysis:
    """Analyze `function` without modifying it. The result is valid until the function changes."""
    return _Analyzer(Liveness(function)).analyze(function, donated_indices)


class _Analyzer:
    """One transfer function for each kind of op that defines tensors."""

    def __init__(self, liveness: Liveness) -> None:
        self._liveness = liveness
        self._buffers = BufferAssignment(liveness)
        self._views = self._buffers.views
        visitors: list[tuple[Iterable[str], Callable[[Op], None]]] = [
            (VIEW_OPS, self._visit_view),
            (("tensor.empty", "tensor.splat", "bufferization.alloc_tensor"), self._visit_splat),
            (("arith.constant", "ub.poison"), self._visit_constant),
            (("tensor.from_elements", "tensor.generate"), self._visit_generator),
            (("tensor.insert", "tensor.insert_slice"), self._visit_insertion),
            (Trait.VECTOR_STORE.op_names, self._visit_vector_store),
            (("bufferization.materialize_in_destination",), self._visit_materialize),
            (PAD_CONCAT_OPS, self._visit_pad_concat),
            (Trait.COUNTED_LOOP.op_names, self._visit_for),
            (("scf.forall",), self._visit_forall),
            (("scf.parallel", "affine.parallel"), self._visit_parallel),
            (("scf.while",), self._visit_while),
            (("scf.execute_region",), self._visit_execute_region),
            (("scf.if", "affine.if", "scf.index_switch"), self._visit_branch),
        ]
        self._visitors = {name: visitor for names, visitor in visitors for name in names}

    def analyze(self, function: Op, donated_indices: Collection[int]) -> InPlaceAnalysis:
        for argument in filter_tensors(function.body.arguments):
            is_donated = argument.position in donated_indices
            create = self._buffers.allocate_buffer if is_donated else self._buffers.create_buffer
            self._buffers.bind(argument, create(self._buffers.compute_sizes(argument)))
        self._visit_block(function.body)
        return InPlaceAnalysis(MappingProxyType(self._buffers.decisions), self._liveness, MappingProxyType(self._views))

    def _visit_block(self, block: Block) -> None:
        """Visit the ops of `block`, whose tensor arguments must already be bound."""
        self._buffers.define_index_arguments(block)
        for op in block.without_terminator():
            self._visitors.get(op.name, self._visit_default)(op)
            self._buffers.define_index_results(op)

    def _visit_regions(self, op: Op) -> None:
        for block in op.blocks:
            self._visit_block(block)

    def _bind_new_buffers(self, values: Sequence[Value]) -> None:
        for value in filter_tensors(values):
            self._buffers.bind(value, self._buffers.allocate_buffer(self._buffers.compute_sizes(value)))

    def _bind_aliases(self, values: Sequence[Value], sources: Sequence[Value]) -> None:
        for value, source in zip(filter_tensors(values), filter_tensors(sources), strict=True):
            self._buffers.bind(value, self._views[source])

    def _assign_unused(self, result: Value, destination: Value) -> StridedView:
        self._buffers.decisions[result] = InPlaceDecision("unused", destination)
        return self._buffers.create_splat(self._views[destination].sizes)

    # Ops without control flow

    def _visit_default(self, op: Op) -> None:
        for block in op.blocks:
            self._bind_new_buffers(block.arguments)
        view, targets = as_structured_op(op), list[StridedView]()
        results = filter_tensors(op.results)
        for position, result in enumerate(results):
            if view is not None:
                find_overlap = partial(self._find_structured_overlap, view, position, targets)
                destination = view.outputs[position]
                is_splat = self._buffers.is_splat(self._views[destination])
                is_read = not (is_splat or view.overwrites_output(position))
            elif (tied_operand := get_tied_destination(result)) is not None:
                find_overlap = partial(self._find_operand_overlap, op, tied_operand, targets)
                destination, is_read = tied_operand, True
            else:
                targets.append(self._buffers.allocate_buffer(self._buffers.compute_sizes(result)))
                continue
            targets.append(
                self._buffers.assign_destination(op, result, destination, find_overlap, reads_destination=is_read)
            )
        self._visit_regions(op)
        for result, target in zip(results, targets):
            self._buffers.bind(result, target)

    def _find_operand_overlap(
        self, op: Op, destination: Value, earlier_targets: Sequence[StridedView], target: StridedView
    ) -> Value | None:
        operands = filter_tensors(op.operands)
        operands.remove(destination)
        operand = self._buffers.find_overlap(target, operands)
        return operand or self._find_target_overlap(target, op.get_values("outputs"), earlier_targets)

    def _find_structured_overlap(
        self, op: StructuredOp, output: int, earlier_targets: Sequence[StridedView], target: StridedView
    ) -> Value | None:
        is_in_place = target == self._views[op.outputs[output]]
        # Out of place, the destination is copied to `target` before the op reads any input.
        is_written_first = not is_in_place and not op.overwrites_output(output)
        operands = [
            value
            for value, map_ in zip(op.inputs, op.maps)
            if value in self._views
            and (
                is_written_first or not is_elementwise_access(self._views[value], map_, target, op.output_maps[output])
            )
        ]
        operand = self._buffers.find_overlap(target, operands if is_in_place else [*operands, *op.outputs])
        return operand or self._find_target_overlap(target, op.outputs, earlier_targets)

    def _find_target_overlap(
        self, target: StridedView, destinations: Sequence[Value], earlier_targets: Sequence[StridedView]
    ) -> Value | None:
        pairs = zip(destinations, earlier_targets)
        return next(
            (value for value, earlier_target in pairs if target.may_overlap(earlier_target, self._buffers.bounds)), None
        )

    def _visit_view(self, op: Op) -> None:
        buffers = self._buffers
        source, view = self._views[op.get_operand("source")], buffers.apply_view_op(op)
        if view is None:
            sizes = buffers.compute_view_sizes(op)
            # A result with a placement may be lowered to a new, contiguous buffer, so its strides prove nothing.
            is_static = all(index.constant is not None for index in (*source.sizes, *source.strides))
            if buffers.is_splat(source):
                view = buffers.create_splat(sizes)
            elif is_static and source.buffer not in buffers.placement_buffers:
                view = buffers.allocate_buffer(sizes)
            else:
                view = buffers.create_may_alias_view(source, sizes)
        buffers.bind(op.result, view)

    def _visit_splat(self, op: Op) -> None:
        if op.get_values("copy"):
            self._bind_aliases(op.results, op.get_values("copy"))
        else:
            self._buffers.bind(op.result, self._buffers.create_splat(self._buffers.compute_sizes(op.result)))

    def _visit_constant(self, op: Op) -> None:
        elements = get_property(op, "value")
        has_buffer = isinstance(elements, DenseElements) and not elements.is_splat
        create = self._buffers.create_buffer if has_buffer else self._buffers.create_splat
        for result in filter_tensors(op.results):
            self._buffers.bind(result, create(self._buffers.compute_sizes(result)))

    def _visit_generator(self, op: Op) -> None:
        view = self._buffers.assign_new_result(op, self._buffers.compute_sizes(op.result), ())
        self._visit_regions(op)
        self._buffers.bind(op.result, view)

    def _visit_materialize(self, op: Op) -> None:
        """Bind the result to the source's view: with value semantics the two are equal, so no buffer is needed."""
        for result in op.results:
            source = self._views[op.get_operand("source")]
            self._buffers.bind(result, replace(source, sizes=apply_static_sizes(result, source.sizes)))

    def _visit_insertion(self, op: Op) -> None:
        buffers, destination = self._buffers, op.get_operand("dest")
        destination_view, sources = self._views[destination], op.get_values("source")
        spec = buffers.get_slice_spec(op) if sources else None
        if not self._liveness.is_read(op.result):
            view = self._assign_unused(op.result, destination)
        elif (
            spec
            and not buffers.is_splat(destination_view)
            and self._views[sources[0]].is_same_as(destination_view.slice(spec))
        ):
            buffers.decisions[op.result], view = InPlaceDecision("unchanged", destination), destination_view
        else:
            # In place, the copy of an overlapping source goes through a temporary, which is no conflict.
            def find_overlap(target: StridedView) -> Value | None:
                return (
                    None
                    if spec is None or target == destination_view.slice(spec)
                    else buffers.find_overlap(target, sources)
                )

            is_read = not (spec and spec.is_full_slice(destination_view.sizes))
            view = buffers.assign_destination(
                op, op.result, destination, find_overlap, reads_destination=is_read, written_slice=spec
            )
        buffers.bind(op.result, view)

    def _visit_vector_store(self, op: Op) -> None:
        for result, destination in zip(op.results, op.get_values("dest")):
            is_read = not (self._buffers.is_splat(self._views[destination]) or overwrites_destination(op))
            view = self._buffers.assign_destination(op, result, destination, lambda _: None, reads_destination=is_read)
            self._buffers.bind(result, view)

    def _visit_pad_concat(self, op: Op) -> None:
        buffers, operands = self._buffers, op.get_values("inputs") or op.get_values("source")
        sizes, operand_specs, border_specs = self._compute_pad_concat_layout(op, operands)
        view = buffers.preallocated.get(op)
        if view is not None:
            copied_specs = [
                spec for value, spec in zip(operands, operand_specs) if self._views[value] != view.slice(spec)
            ]
            regions = map(view.slice, (*border_specs, *copied_specs))
            if any(
                buffers.find_overlap(region, operands) or buffers.find_conflict(region, op.result, op)
                for region in regions
            ):
                view = None
        if view is None:
            view = buffers.assign_new_result(op, sizes, operands)
        else:
            buffers.decisions[op.result] = InPlaceDecision("preallocated")
        self._visit_regions(op)
        buffers.bind(op.result, replace(view, sizes=apply_static_sizes(op.result, view.sizes)))

    def _compute_pad_concat_layout(
        self, op: Op, operands: Sequence[Value]
    ) -> tuple[list[Index], list[SliceSpec], list[SliceSpec]]:
        """Return the result's sizes, the slice of each operand, and the slices of the padding."""
        source_sizes = self._views[operands[0]].sizes
        if op.name == "tensor.pad":
            lows, highs = (
                [self._buffers.get_index(amount) for amount in op.get_mixed_values(side)] for side in ("low", "high")
            )
            sizes = [
                self._buffers.bounds.simplify(low + size + high) for low, size, high in zip(lows, source_sizes, highs)
            ]
            return (
                sizes,
                [SliceSpec.create_unit_strided(lows, source_sizes)],
                compute_border_slices(lows, source_sizes, highs, sizes),
            )
        specs = compute_concat_slices(op, [self._views[value].sizes for value in operands])
        axis, sizes = as_integer(op.attributes["dim"]), list(source_sizes)
        sizes[axis] = self._buffers.bounds.simplify(specs[-1].offsets[axis] + specs[-1].sizes[axis])
        return sizes, specs, []

    # Control flow

    def _assign_loop_inits(self, loop: Op, positions: Sequence[int]) -> dict[int, StridedView]:
        """Choose the buffers that `loop` updates across its iterations, for the inits at `positions`."""
        inits, targets = loop.get_values("inits"), dict[int, StridedView]()

        def find_overlap(init: Value, target: StridedView) -> Value | None:
            live_inits = [] if target == self._views[init] else filter_tensors(inits)
            overlapping_init = self._find_target_overlap(
                target, [inits[index] for index in targets], list(targets.values())
            )
            return overlapping_init or self._buffers.find_overlap(target, live_inits)

        for position in positions:
            init, is_read = inits[position], self._liveness.is_init_read(loop, position)
            targets[position] = self._buffers.assign_destination(
                loop, loop.results[position], init, partial(find_overlap, init), reads_destination=is_read
            )
        return targets

    def _visit_for(self, loop: Op) -> None:
        views, updated_positions = dict[int, StridedView](), list[int]()
        for position, (init, result) in enumerate(zip(loop.get_values("inits"), loop.results)):
            argument = get_carried_argument(loop, position)
            if init not in self._views:
                continue
            if not (init.shaped_type.is_static or find_shape_source(result)):
                views[position] = self._buffers.allocate_buffer(self._buffers.compute_sizes(argument))
            elif self._liveness.is_read(argument) or self._liveness.is_read(result):
                updated_positions.append(position)
            else:
                views[position] = self._assign_unused(result, init)
        views |= self._assign_loop_inits(loop, updated_positions)
        for position, view in views.items():
            self._buffers.bind(get_carried_argument(loop, position), view)
        self._visit_block(loop.body)
        for position, view in views.items():
            self._buffers.bind(loop.results[position], view)

    def _visit_forall(self, loop: Op) -> None:
        inits, arguments = (
            loop.get_values("inits"),
            [get_carried_argument(loop, index) for index in range(len(loop.results))],
        )
        updated_positions = [position for position, result in enumerate(loop.results) if self._liveness.is_read(result)]
        # An unused output stays an alias of its init, which the body may still read.
        for position, (result, init) in enumerate(zip(loop.results, inits)):
            if position not in updated_positions:
                self._buffers.decisions[result] = InPlaceDecision("unused", init)
                self._buffers.bind(arguments[position], self._views[init])
        shared_outputs = {
            arguments[position]: view for position, view in self._assign_loop_inits(loop, updated_positions).items()
        }
        for argument, view in shared_outputs.items():
            self._buffers.bind(argument, view)
        with self._buffers.enter_parallel_loop(shared_outputs):
            self._visit_block(loop.body)
        self._bind_aliases(loop.results, arguments)

    def _visit_parallel(self, loop: Op) -> None:
        accumulators = {
            result: self._buffers.allocate_buffer(self._buffers.compute_sizes(result))
            for result in filter_tensors(loop.results)
        }
        with self._buffers.enter_parallel_loop({}):
            self._visit_block(loop.body)
            reduce = loop.body.terminator
            for result, term, block in zip(loop.results, reduce.operands, reduce.blocks):
                if result in accumulators:
                    self._buffers.bind(block.arguments[0], accumulators[result])
                    self._buffers.bind(block.arguments[1], self._views[term])
                self._visit_block(block)
        for result, view in accumulators.items():
            self._buffers.bind(result, view)

    def _visit_while(self, loop: Op) -> None:
        before, after = loop.blocks
        forwarded = before.terminator.get_values("operands")
        self._bind_new_buffers(before.arguments)
        self._visit_block(before)
        self._bind_aliases(after.arguments, forwarded)
        self._visit_block(after)
        self._bind_aliases(loop.results, forwarded)

    def _visit_execute_region(self, op: Op) -> None:
        self._visit_block(op.body)
        self._bind_aliases(op.results, op.body.terminator.operands)

    def _visit_branch(self, op: Op) -> None:
        self._visit_regions(op)
        for result in filter_tensors(op.results):
            first_view, *other_views = (self._views[block.terminator.operands[result.position]] for block in op.blocks)
            if (
                other_views
                and all(view == first_view for view in other_views)
                and not self._buffers.is_splat(first_view)
            ):
                self._buffers.decisions[result] = InPlaceDecision("unchanged")
                self._buffers.bind(result, first_view)
            else:
                self._bind_new_buffers([result])
