"""The accumulators of reductions: in f32 for f16 and bf16, and compensated for long floating-point sums.

A long sum runs in blocks. After each block, one step of Kahan's summation moves the accumulator into a second value,
the block sum, and leaves the rounding error in the accumulator, from which the next block starts. The loop over a block
is the same as that of a short sum, and the error does not grow with the number of blocks.
"""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

from nestjit.dialects.structured import get_identity_element
from nestjit.ir.index import ONE, ZERO, Index, Symbol, minimum, product
from nestjit.ir.types import I1, I8, ScalarType
from nestjit.loop_ir.ast import (
    Access,
    Allocate,
    Assign,
    Body,
    Condition,
    Expr,
    Let,
    Load,
    Nest,
    Output,
    Statement,
    Store,
    Variable,
    VectorReduce,
    VectorType,
)
from nestjit.loop_ir.builder import (
    TRUE,
    Scope,
    build_and,
    build_apply,
    build_broadcast,
    build_constant,
    build_if,
    convert_float,
)
from nestjit.loop_ir.walk import iter_names
from nestjit.loop_opt.blocking import IterationRange
from nestjit.loop_opt.dataflow import Dataflow, collect_accesses
from nestjit.loop_opt.epilogues import Epilogue
from nestjit.semantics.accumulation import get_accumulator_type

BLOCK_STEPS = 64
"""The number of additions to an accumulator between two compensations."""
SHORT_SUM_STEPS = 128
"""A sum that is known to take at most this many additions per accumulator is not compensated."""


def widen_reductions(nest: Nest) -> Nest:
    """Extend the terms of f16 and bf16 reductions to f32, and of i1 to i8. An unshared product is not rounded."""
    dataflow = Dataflow(nest)
    is_bytewise = all(access.type.element_bytes == 1 for access in collect_accesses(nest))

    def widen_output(output: Output) -> Output:
        element_type = get_accumulator_type(output.combiner or "", output.value.type.element_type)
        if element_type == I1 and output.combiner in ("andi", "ori", "xori") and is_bytewise:
            element_type = I8  # LLVM would repack a mask in each iteration.
        if element_type == output.value.type.element_type:
            return output
        # The definition and this output account for two occurrences.
        is_shared = isinstance(output.value, Variable) and Counter(iter_names(nest))[output.value] > 2
        if not is_shared and (factors := dataflow.match_product(output)):
            return replace(
                output, value=build_apply("mulf", *(convert_float(factor, element_type) for factor in factors))
            )
        return replace(output, value=convert_float(output.value, element_type))

    return replace(nest, outputs=tuple(map(widen_output, nest.outputs)))


def get_accumulator_element_type(output: Output) -> ScalarType:
    """Return the accumulator's element type, which differs from the stored type after `widen_reductions`."""
    return (output.value if output.combiner else output.access).type.element_type


def create_indicator(scope: Scope, count: Index, threshold: int) -> Index:
    """Return an index that is 1 if `count >= threshold` and 0 otherwise, folded to a constant if provable."""
    if scope.bounds.can_prove_le(count, threshold - 1):
        return ZERO
    return ONE if scope.bounds.can_prove_le(threshold, count) else minimum(1, count // threshold)


def choose_blocked_loop(scope: Scope, trip_counts: Sequence[Index], block_steps: int) -> tuple[int, int]:
    """Return the index of the reduction loop to block, and a block size that gives at most `block_steps` steps."""
    block_size = block_steps
    for loop_index in reversed(range(1, len(trip_counts))):
        max_trip_count = scope.bounds.compute_upper_bound(trip_counts[loop_index])
        if max_trip_count is None or max_trip_count > block_size:
            return loop_index, block_size
        block_size //= max(1, max_trip_count)
    return 0, block_size


def build_block_end_condition(scope: Scope, first_step: Index, step_count: Index, block_size: int) -> Condition:
    """Return the condition that `step_count` steps from `first_step` reach a multiple of `block_size`."""
    if scope.bounds.can_prove_le(block_size, step_count):
        return TRUE
    return scope.build_less_equal(block_size, scope.bounds.simplify(first_step % block_size) + step_count)


@dataclass(frozen=True)
class ScratchLayout:
    """The layout of the buffer that saves a reduction's state between its visits to an output tile."""

    offset: Index
    sizes: tuple[Index, ...]
    is_revisited: Index
    """1 if there is more than one visit, and else 0."""

    @staticmethod
    def create(
        ranges: Mapping[Symbol, IterationRange], tile_sizes: Mapping[Symbol, int], is_revisited: Index
    ) -> ScratchLayout:
        """Return a row-major layout over `ranges`, padded to multiples of `tile_sizes` so that no access is masked."""
        offset, sizes = ZERO, []
        for induction_variable, range_ in ranges.items():
            tile_size = tile_sizes.get(induction_variable, 1)
            sizes.append(range_.size.ceildiv(tile_size) * tile_size)
            offset = offset * sizes[-1] + induction_variable.index - range_.start
        return ScratchLayout(offset, tuple(sizes), is_revisited)


@dataclass(frozen=True)
class AccumulatorTile:
    """The accumulator variable and the surrounding statements for one visit to an output tile."""

    variable: Variable
    prologue: Body
    compensation: Body
    """Runs after a block, and only if the sum is long."""
    epilogue: Body


type AccessMapper = Callable[[Access], Access]
"""Maps a scalar access of the nest to the vector access of the current tile."""


class Accumulator:
    """The state of one output's reduction. `is_long` is 1 if a sum is to be compensated, and else 0."""

    def __init__(
        self,
        output: Output,
        scope: Scope,
        is_long: Index,
        scratch: ScratchLayout | None = None,
        epilogue: Epilogue | None = None,
    ) -> None:
        self._epilogue = epilogue
        self._output, self._scope, self._element_type = output, scope, get_accumulator_element_type(output)
        self._is_long = is_long if output.combiner == "addf" else ZERO
        self.allocations: Body = ()
        self._saved_accumulator: Access | None = None
        self._saved_block_sum: Access | None = None
        if scratch and scratch.is_revisited != 0:
            if self._element_type != output.access.type.element_type:
                self._saved_accumulator = self._allocate_scratch("accumulators", scratch, scratch.is_revisited)
            if self._is_long != 0:
                self._saved_block_sum = self._allocate_scratch("block_sums", scratch, self._is_long)

    def _allocate_scratch(self, hint: str, scratch: ScratchLayout, is_used: Index) -> Access:
        buffer = self._scope.create_symbol(hint)
        self.allocations += (Allocate(buffer, self._element_type, (is_used * product(scratch.sizes),)),)
        return Access(VectorType(self._element_type), buffer, scratch.offset)

    def create_tile(self, map_access: AccessMapper, is_first: Condition, is_last: Condition) -> AccumulatorTile:
        """Return a tile whose lanes are distinct output elements. `is_first` and `is_last` identify the visit."""
        access = map_access(self._output.access)
        variable = self._scope.create_variable("accumulator", replace(access.type, element_type=self._element_type))
        saved_access = _map_scratch(self._saved_accumulator, map_access) or access
        initial_value = build_broadcast(
            convert_float(self._output.initial_value or Load(access), self._element_type), variable.type
        )
        initialize, restore = Assign(variable, initial_value), Assign(variable, Load(saved_access))
        result, save = convert_float(variable, access.type.element_type), (Store(saved_access, variable),)
        finalize: Body = (Store(access, result),)
        if self._epilogue:
            finalize = self._epilogue.build_stores(self._output.access, result, map_access, self._scope)
        prologue = (initialize,) if initialize == restore else build_if(is_first, [initialize], [restore])
        epilogue = finalize if finalize == save else build_if(is_last, finalize, save)
        block_sum = _map_scratch(self._saved_block_sum, map_access)
        return self._add_compensation(AccumulatorTile(variable, prologue, (), epilogue), block_sum, is_first, is_last)

    def create_lane_reduction_tile(self, access: Access, lane_count: int) -> AccumulatorTile:
        """Return a single-visit tile with `lane_count` partial results for each element of `access`."""
        combiner, element_type = self._output.combiner, self._element_type
        assert combiner
        variable = self._scope.create_variable("partial", VectorType(element_type, access.type.row_count, lane_count))
        initialize = Assign(
            variable,
            build_broadcast(build_constant(element_type, get_identity_element(combiner, element_type)), variable.type),
        )
        old_value = convert_float(self._output.initial_value or Load(access), element_type)
        finalize = Store(
            access,
            convert_float(build_apply(combiner, old_value, VectorReduce(combiner, variable)), access.type.element_type),
        )
        return self._add_compensation(AccumulatorTile(variable, (initialize,), (), (finalize,)), None, TRUE, TRUE)

    def _add_compensation(
        self, tile: AccumulatorTile, saved_access: Access | None, is_first: Condition, is_last: Condition
    ) -> AccumulatorTile:
        """Add Kahan compensation to `tile`. The block sum is stored at `saved_access`, or in a variable if None."""
        if self._is_long == 0:
            return tile
        scope, accumulator = self._scope, tile.variable
        block_sum, new_sum, error = (
            scope.create_variable(hint, accumulator.type) for hint in ("block_sum", "sum", "error")
        )
        current_sum = Load(saved_access) if saved_access else block_sum
        zero = build_constant(self._element_type, get_identity_element("addf", self._element_type))

        def write_block_sum(value: Expr) -> Statement:
            return Store(saved_access, value) if saved_access else Assign(block_sum, value)

        compensation = (
            Let(new_sum, build_apply("addf", current_sum, accumulator)),
            Let(error, build_apply("subf", accumulator, build_apply("subf", new_sum, current_sum))),
            write_block_sum(new_sum),
            # An infinite sum has no rounding error, and must not become NaN.
            Assign(accumulator, build_apply("select", build_apply("isfinite", error), error, zero)),
        )
        is_long = scope.build_less_equal(1, self._is_long)
        clear = build_if(
            build_and([is_first, is_long]) if saved_access else TRUE,
            [write_block_sum(build_broadcast(zero, current_sum.type))],
        )
        merge = build_if(
            build_and([is_last, is_long]), [Assign(accumulator, build_apply("addf", current_sum, accumulator))]
        )
        return AccumulatorTile(accumulator, tile.prologue + clear, compensation, merge + tile.epilogue)


def _map_scratch(access: Access | None, map_access: AccessMapper) -> Access | None:
    return access and replace(map_access(access), active_rows=None, active_lanes=None)
