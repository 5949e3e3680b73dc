"""The handler of structured linalg ops. It vectorizes as many iterations as preserves the sequential result."""

import itertools
import math
from collections.abc import Sequence, Set
from dataclasses import dataclass

import numpy as np

from nestjit.dialects.scalar import rounds_to_nearest_even
from nestjit.dialects.structured import StructuredOp, as_structured_op
from nestjit.ir.affine import Dim
from nestjit.ir.attributes import as_integer
from nestjit.ir.core import Op, Value
from nestjit.ir.dtypes import Array
from nestjit.ir.errors import ArgumentError
from nestjit.ir.types import MemRefType
from nestjit.reference import reductions
from nestjit.reference.access import IterationTile, OperandAccess, get_induction_variables, iter_tiles
from nestjit.reference.frame import Frame, Results, SizeMismatchError, register_op_handler
from nestjit.reference.functions import find_entry_argument
from nestjit.reference.lanes import is_vectorizable_body
from nestjit.reference.lifetimes import Lifetimes
from nestjit.reference.memory import is_non_overlapping
from nestjit.semantics.accumulation import get_accumulator_type
from nestjit.semantics.layouts import may_overlap
from nestjit.semantics.scalars import KERNELS

_MULTIPLY_OP_BY_COMBINER = {"arith.addf": "arith.mulf", "arith.addi": "arith.muli", "complex.add": "complex.mul"}
_MIN_CONTRACTION_ITERATIONS = 1 << 15
"""With fewer iterations BLAS is no faster, and each product and sum is rounded as in the body."""
_MAX_UNCOMPENSATED_TERMS = 64


@dataclass(frozen=True)
class _OutputUpdate:
    """An update of an output by the body: a reduction in any order, or an overwrite in which the last term wins."""

    term: Value
    combiner: Op | None
    """None if the term overwrites the element."""
    is_widened: bool = False
    """Whether it reduces f16 or bf16 in f32."""

    @property
    def product(self) -> Op | None:
        """The multiplication of a multiply-accumulate."""
        op = self.term.producer
        if self.combiner is None or op is None or op.name != _MULTIPLY_OP_BY_COMBINER.get(self.combiner.name):
            return None
        is_only_summed = op.parent is self.combiner.parent and self.term.users == [self.combiner]
        return op if is_only_summed and rounds_to_nearest_even(op) else None

    @property
    def widened_product(self) -> Op | None:
        """The multiplication of f16 or bf16 that is done in f32 and not rounded."""
        return self.product if self.is_widened else None


class _BodyAnalysis:
    """The static analysis of a structured op."""

    def __init__(self, op: Op) -> None:
        view = as_structured_op(op)
        assert view is not None
        self.view: StructuredOp = view
        self.is_vectorizable = is_vectorizable_body(op.body)
        self.has_index_op = any(body_op.name == "linalg.index" for body_op in op.body)
        self.memrefs = [value for value in op.get_captured_values() if isinstance(value.type, MemRefType)]
        self.updates = [self._match_update(output_index) for output_index in range(len(view.outputs))]
        self.varying_loops = self._compute_varying_loops()
        self._has_extended_lifetimes = False

    def extend_lifetimes(self, lifetimes: Lifetimes) -> None:
        """Keep terms and factors live through the body, because they are read after it has run."""
        if self._has_extended_lifetimes:
            return
        updates = list(filter(None, self.updates))
        factors = (factor for update in updates if update.product for factor in update.product.operands)
        live_out_values = {*self.view.body.terminator.operands, *(update.term for update in updates), *factors}
        for op in self.view.body.walk():
            lifetimes.dead_after[op] = [value for value in lifetimes.dead_after[op] if value not in live_out_values]
            lifetimes.movable_operands[op] -= live_out_values
        self._has_extended_lifetimes = True

    def _match_update(self, output_index: int) -> _OutputUpdate | None:
        accumulator = self.view.get_output_argument(output_index)
        if not accumulator.is_used:
            return _OutputUpdate(self.view.body.terminator.operands[output_index], None)
        combiner = self.view.find_combiner(output_index)
        if combiner is None:
            return None
        term = next(operand for operand in combiner.operands if operand is not accumulator)
        used_loops = self.view.output_maps[output_index].used_dims
        reduction_loops = {loop for loop, is_reduction in enumerate(self.view.is_reduction) if is_reduction}
        is_reduced = bool(reduction_loops) and len(reduction_loops | used_loops) == self.view.loop_count
        return _OutputUpdate(term, combiner, is_reduced and get_accumulator_type(combiner.name, term.type) != term.type)

    def _compute_varying_loops(self) -> dict[Value, Set[int]]:
        """Return the loops along which each value of the body may vary."""
        view = self.view
        loops: dict[Value, Set[int]] = {value: map_.used_dims for value, map_ in zip(view.body.arguments, view.maps)}
        for op in view.body:
            varying = {loop for operand in op.operands + op.get_captured_values() for loop in loops.get(operand, ())}
            if op.name == "linalg.index":
                varying = {as_integer(op.attributes["dim"])}
            loops.update(dict.fromkeys(op.results, varying))
        return loops


@register_op_handler("linalg.index")
def _run_index(op: Op, frame: Frame) -> Results:
    return [frame.linalg_indices[as_integer(op.attributes["dim"])]]


def run_structured_op(op: Op, frame: Frame) -> Results:
    body = frame.program.memoize(_BodyAnalysis, op)
    body.extend_lifetimes(frame.program.lifetimes)
    outputs = [frame.get_writable_operand(op, output) for output in body.view.outputs]
    arrays = [np.asarray(frame.values[operand]) for operand in body.view.inputs] + outputs
    sizes = infer_loop_sizes(body.view, arrays)
    if all(sizes):
        accesses = [
            OperandAccess(operand_index, arrays[operand_index], map_, sizes)
            for operand_index, map_ in enumerate(body.view.maps)
        ]
        outer_indices = frame.linalg_indices
        _LoopNestExecution(body, frame, sizes, accesses).run()
        frame.linalg_indices = outer_indices
    return outputs


def infer_loop_sizes(view: StructuredOp, arrays: Sequence[Array]) -> list[int]:
    sizes_by_loop: dict[int, tuple[int, str]] = {}
    for operand_index, (array, map_) in enumerate(zip(arrays, view.maps)):
        for axis, (result, size) in enumerate(zip(map_.results, array.shape)):
            if isinstance(result, Dim):
                description = f"dimension {axis} of operand {operand_index}"
                expected_size, expected_source = sizes_by_loop.setdefault(result.position, (size, description))
                if size != expected_size:
                    raise SizeMismatchError(
                        f"{description} has size {size}, but {expected_source} has size {expected_size}"
                    )
    return [sizes_by_loop[loop][0] for loop in range(view.loop_count)]


class _LoopNestExecution:
    """One execution of a structured op."""

    def __init__(
        self, body: _BodyAnalysis, frame: Frame, sizes: Sequence[int], accesses: Sequence[OperandAccess]
    ) -> None:
        self.body, self.frame, self.sizes, self.accesses = body, frame, sizes, accesses
        self.outputs = accesses[len(body.view.inputs) :]
        self.loops = set(range(len(sizes)))
        self.accumulators: dict[OperandAccess, reductions.Accumulator] = {}

    def run(self) -> None:
        aliases = self._find_overlapping_pairs()
        if self._has_memory_dependence(aliases):
            self._run_sequentially(set())
            return
        injective_loops = [output.find_injective_loops() for output in self.outputs]
        parallel_loops = self.loops.intersection(*injective_loops)
        updates = [update for update in self.body.updates if update is not None]
        is_injective = all(output.loops <= loops for output, loops in zip(self.outputs, injective_loops))
        if is_injective:
            self._create_accumulators()
        if not self.body.is_vectorizable:
            self._run_sequentially(set())
        elif parallel_loops != self.loops and is_injective and len(updates) == len(self.outputs) and not aliases:
            self._run_reductions(updates)
        else:
            self._run_sequentially({loop for loop in parallel_loops if self.sizes[loop] > 1})
        for accumulator in self.accumulators.values():
            accumulator.store_result()

    def _create_accumulators(self) -> None:
        """Create an accumulator for each reduction of f16 or bf16, and for each long floating-point sum."""
        aliased_accesses = {access for pair in self._find_overlapping_pairs() for access in pair}
        for output, update in zip(self.outputs, self.body.updates):
            if update is None or update.combiner is None or output in aliased_accesses:
                continue
            combiner_name = update.combiner.name
            term_count = math.prod(self.sizes[loop] for loop in self.loops - output.loops)
            if update.is_widened or (
                combiner_name in reductions.ROUNDED_SUMS and term_count > _MAX_UNCOMPENSATED_TERMS
            ):
                dtype = np.dtype(np.float32) if update.is_widened else output.array.dtype
                self.accumulators[output] = reductions.Accumulator(output, combiner_name, dtype)

    def _find_overlapping_pairs(self) -> list[tuple[OperandAccess, OperandAccess]]:
        """Return the pairs of an operand and a later output that overlap in memory."""
        if self.body.view.has_tensor_semantics:
            return []
        pairs = itertools.combinations(self.accesses, 2)
        return [
            (first, second)
            for first, second in pairs
            if second in self.outputs and may_overlap(first.array, second.array)
        ]

    def _has_memory_dependence(self, aliases: Sequence[tuple[OperandAccess, OperandAccess]]) -> bool:
        """Return whether an iteration can observe another's write, other than through its own output element."""
        view = self.body.view
        partial_aliases = [pair for pair in aliases if not pair[0].must_alias(pair[1])]
        for pair in partial_aliases:
            first, second = (find_entry_argument(view.operands[access.operand_index], self.frame) for access in pair)
            if first is not None and second is not None and first != second:
                message = f"arguments {first} and {second} overlap, but {view.op.name} requires them to be disjoint"
                raise ArgumentError(f"{message}; pass a copy", view.op.location)
        loaded_arrays = (self.frame.values[memref] for memref in self.body.memrefs)
        loads_output = any(may_overlap(memory, output.array) for memory in loaded_arrays for output in self.outputs)
        has_self_overlap = not all(is_non_overlapping(output.array) for output in self.outputs)
        return bool(partial_aliases) or has_self_overlap or loads_output

    def _run_body(self, tile: IterationTile, skipped_ops: frozenset[Op]) -> None:
        self.frame.linalg_indices = get_induction_variables(tile) if self.body.has_index_op else ()
        self.frame.run_block(self.body.view.body, [access.read_tile(tile) for access in self.accesses], skipped_ops)

    def _read_widened(self, value: Value, update: _OutputUpdate) -> Array:
        """Return `value`, a term or a factor of `update`, in the type of the accumulator."""
        elements: Array = self.frame.values[value]
        return elements.astype(np.float32) if update.is_widened else elements

    def _read_term(self, update: _OutputUpdate) -> Array:
        """Return the term of `update`. The body must have skipped `update.widened_product`."""
        if update.widened_product is None:
            return self._read_widened(update.term, update)
        lhs, rhs = (self._read_widened(factor, update) for factor in update.widened_product.operands)
        return np.asarray(lhs * rhs)

    def _run_sequentially(self, vectorized_loops: Set[int]) -> None:
        terminator = self.body.view.body.terminator
        updates = {
            output: update
            for output, update in zip(self.outputs, self.body.updates)
            if update and output in self.accumulators
        }
        update_ops = (op for update in updates.values() for op in (update.combiner, update.widened_product))
        skipped_ops = frozenset(filter(None, [terminator, *update_ops]))
        for tile in iter_tiles(self.sizes, vectorized_loops, [vectorized_loops]):
            self._run_body(tile, skipped_ops)
            yielded = [
                self._read_term(updates[output]) if output in updates else self.frame.values[value]
                for output, value in zip(self.outputs, terminator.operands)
            ]
            if len(yielded) > 1:
                # A yielded value may be a view of an output that is written before it.
                yielded = [elements.copy() for elements in yielded]
            for output, elements in zip(self.outputs, yielded):
                if output in updates:
                    self.accumulators[output].accumulate(tile, elements)
                else:
                    output.write_tile(tile, elements)

    def _run_reductions(self, updates: Sequence[_OutputUpdate]) -> None:
        body = self.body.view.body
        reduction_axes = [
            [loop for loop in sorted(self.loops - output.loops) if self.sizes[loop] > 1] for output in self.outputs
        ]
        products = [self._match_contraction(update, axes) for update, axes in zip(updates, reduction_axes)]
        update_ops = (op for update in updates for op in (update.combiner, update.widened_product))
        skipped_ops = frozenset(filter(None, [body.terminator, *products, *update_ops]))
        footprints = [loops for value, loops in self.body.varying_loops.items() if value.producer not in skipped_ops]
        for tile in iter_tiles(self.sizes, self.loops, footprints if all(products) else [self.loops]):
            self._run_body(tile, skipped_ops)
            extents = [loop_range.stop - loop_range.start for loop_range in tile if isinstance(loop_range, slice)]
            for output, update, product, axes in zip(self.outputs, updates, products, reduction_axes):
                partial_result = self._reduce_terms(update, product, extents, axes)
                if output in self.accumulators:
                    self.accumulators[output].accumulate(tile, partial_result)
                elif update.combiner:
                    output.write_tile(tile, KERNELS[update.combiner.name](output.read_tile(tile), partial_result))
                else:
                    output.write_tile(tile, partial_result)

    def _match_contraction(self, update: _OutputUpdate, axes: Sequence[int]) -> Op | None:
        """Return the product of `update` if both factors vary along all of `axes` and BLAS is profitable."""
        product = update.product
        if product is None or not axes or math.prod(self.sizes) < _MIN_CONTRACTION_ITERATIONS:
            return None
        return (
            product
            if all(self.body.varying_loops.get(factor, set()) >= set(axes) for factor in product.operands)
            else None
        )

    def _reduce_terms(
        self, update: _OutputUpdate, product: Op | None, extents: Sequence[int], axes: Sequence[int]
    ) -> Array:
        """Return the terms of one tile, combined along `axes`."""
        if update.combiner is None:
            return reductions.select_last_term(self._read_term(update), extents, axes)
        if product is None:
            return reductions.reduce_pairwise(KERNELS[update.combiner.name], self._read_term(update), extents, axes)
        lhs, rhs = (self._read_widened(factor, update) for factor in product.operands)
        return reductions.compute_contraction(lhs, rhs, extents, axes)
