"""Lowering reductions, contractions and scans of vectors. Accumulators are register tiles."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from nestjit.dialects.scalar import get_fastmath_flags
from nestjit.dialects.structured import get_identity_element
from nestjit.dialects.vector.masks import get_enclosing_mask
from nestjit.dialects.vector.reductions import (
    forwards_source,
    get_combiner,
    get_inputs,
    get_loop_sizes,
    get_operand_loops,
)
from nestjit.ir.core import Op, Value
from nestjit.ir.index import ZERO, Index
from nestjit.ir.types import F64, FloatType, IntegerType, ScalarType, get_byte_size, get_lane_type
from nestjit.loop_ir.ast import Assign, Expr, VectorReduce
from nestjit.loop_ir.builder import build_apply, build_constant
from nestjit.lowering.buffers.views import get_storage_type
from nestjit.lowering.context import Lowering, register_lowering
from nestjit.lowering.vectors.deferral import bind_vector, get_reusable_vector
from nestjit.lowering.vectors.storage import (
    count_registers,
    emit_loops,
    get_native_lane_count,
    materialize_in_tiles,
    materialize_vector,
    spill_registers,
)
from nestjit.lowering.vectors.tiles import Subscript, Tile, Vector, build_shuffle
from nestjit.lowering.vectors.values import (
    ComputedVector,
    ElementwiseVector,
    align_vector,
    apply_primitive,
    create_full_mask,
    create_splat,
    is_all_true,
    remap_vector,
)
from nestjit.semantics.accumulation import get_accumulator_type
from nestjit.target.host import get_host_target

_MAX_UNROLLED_STEPS = 32
_MAX_UNROLLED_UPDATES = 256
"""The limit on the product of the steps of an unrolled reduction and the registers of its accumulator."""
_MIN_TILED_STEPS = 16
"""The length from which a reduction whose accumulator would spill is computed one tile of its result at a time."""
_MAX_HORIZONTAL_REGISTERS = 2
"""Each lane of these registers takes one horizontal reduction, so the limit bounds code size."""
_PARTIAL_ACCUMULATOR_COUNT = 4
"""The number of independent accumulators that hides the latency of an addition."""


@dataclass(frozen=True)
class _Reduction:
    """Combines the products of `factors` where `mask` is true, along the first `reduced_rank` of their dimensions."""

    combiner: str
    factors: tuple[Vector, ...]
    mask: Vector
    reduced_rank: int

    @property
    def shape(self) -> tuple[int, ...]:
        return self.mask.shape

    @property
    def result_shape(self) -> tuple[int, ...]:
        return self.shape[self.reduced_rank :]

    def create_identity(self) -> Vector:
        element = self.factors[0].element
        return create_splat(self.result_shape, build_constant(element, get_identity_element(self.combiner, element)))


def _get_multiplication(element: ScalarType) -> str:
    return "mulf" if isinstance(element, FloatType) else "muli"


def _build_update(combiner: str, accumulator: Expr, factors: Sequence[Expr]) -> Expr:
    if len(factors) == 1:
        return build_apply(combiner, accumulator, *factors)
    if combiner in ("addf", "addi"):
        return build_apply("multiply_add", *factors, accumulator)
    return build_apply(combiner, accumulator, build_apply(_get_multiplication(accumulator.type.element_type), *factors))


def _reduce_across_rows(lowering: Lowering, reduction: _Reduction, initial: Vector, op: Op) -> Vector:
    """Reduce in row-major order, with lanes along the result. For a contraction, each step is an outer product."""
    trip_counts = reduction.shape[: reduction.reduced_rank]
    step_count = math.prod(trip_counts)
    is_unrolled = step_count == 1 or (
        step_count <= _MAX_UNROLLED_STEPS and step_count * count_registers(initial.shape) <= _MAX_UNROLLED_UPDATES
    )

    def reduce_tile(tile: Tile, initial: Vector, mask: Vector, *factors: Vector) -> Expr:
        accumulator = lowering.scope.create_variable("accumulator", tile.get_type(initial.element))
        lowering.emit(Assign(accumulator, initial.read_exact_tile(tile)))

        def emit_step(indices: Subscript) -> None:
            step_tile = tile.apply_map(lambda subscript: (*indices, *subscript))
            value = _build_update(reduction.combiner, accumulator, [factor.read_tile(step_tile) for factor in factors])
            if not is_all_true(mask):
                value = build_apply("select", mask.read_tile(step_tile), value, accumulator)
            lowering.emit(Assign(accumulator, value))

        if is_unrolled:
            for indices in itertools.product(*map(range, trip_counts)):
                emit_step(tuple(map(Index.from_value, indices)))
        else:
            emit_loops(lowering, trip_counts, emit_step)
        return accumulator

    inputs = [
        vector if is_unrolled else spill_registers(lowering, vector, op)
        for vector in (reduction.mask, *reduction.factors)
    ]
    result = ComputedVector(initial.shape, initial.element, reduce_tile, operands=(initial, *inputs))
    if step_count < _MIN_TILED_STEPS:
        return materialize_vector(lowering, result, op)
    # A quarter of the registers hold the factors.
    register_limit = get_host_target().vector_register_count * 3 // max(4, get_byte_size(initial.element))
    return materialize_in_tiles(lowering, result, op, register_limit)


def _reduce_along_lanes(lowering: Lowering, reduction: _Reduction, dimension: int, initial: Vector, op: Op) -> Vector:
    """Reduce with lanes along the reduced `dimension`, into partial results whose lanes are combined at the end."""
    size, row_count = reduction.shape[dimension], math.prod(reduction.result_shape)
    lane_count = min(size, get_native_lane_count() * max(1, _PARTIAL_ACCUMULATOR_COUNT // row_count))

    def combine_lanes(tile: Tile, accumulators: Vector, partials: Vector) -> Expr:
        rows = tuple(
            (*tile.get_subscript(row, lane), ZERO) for row in range(len(tile.rows)) for lane in range(tile.lane_count)
        )
        values = partials.read_exact_tile(Tile(rows, (*[0] * len(accumulators.shape), 1), partials.shape[-1]))
        type_ = tile.get_type(partials.element)
        totals = build_shuffle([VectorReduce(reduction.combiner, values)], range(type_.element_count), type_)
        return build_apply(reduction.combiner, accumulators.read_tile(tile), totals)

    def reduce_blocks(start: int, block_count: int, block_size: int, accumulators: Vector) -> Vector:
        def map_subscript(subscript: Subscript) -> Subscript:
            index = start + subscript[dimension] * block_size + subscript[-1]
            return *subscript[:dimension], index, *subscript[dimension + 1 : -1]

        shape = [*reduction.shape[:dimension], block_count, *reduction.shape[dimension + 1 :], block_size]
        mask, *factors = (remap_vector(vector, shape, map_subscript) for vector in (reduction.mask, *reduction.factors))
        blocked = replace(reduction, factors=tuple(factors), mask=mask)
        partials = _reduce_across_rows(lowering, blocked, blocked.create_identity(), op)
        return ComputedVector(initial.shape, initial.element, combine_lanes, operands=(accumulators, partials))

    result = reduce_blocks(0, size // lane_count, lane_count, initial)
    if remainder := size % lane_count:
        result = reduce_blocks(size - remainder, 1, remainder, result)
    return materialize_in_tiles(lowering, result, op, _MAX_HORIZONTAL_REGISTERS)


def _promote_input(lowering: Lowering, value: Value, element: ScalarType) -> Vector:
    """Convert an input of a contraction to `element`. A signless integer is sign-extended."""
    source_type = get_lane_type(value.type)
    is_unsigned = isinstance(source_type, IntegerType) and source_type.signedness == "u"
    return _convert_vector(lowering.get_vector(value), element, is_unsigned)


def _convert_vector(vector: Vector, element: ScalarType, is_unsigned: bool = False) -> Vector:
    if vector.element == element:
        return vector
    is_wider = element.width > vector.element.width
    match isinstance(vector.element, FloatType), isinstance(element, FloatType):
        case True, True if element.width == vector.element.width:
            return _convert_vector(_convert_vector(vector, F64), element)
        case True, True:
            primitive = "extf" if is_wider else "truncf"
        case True, False:
            primitive = "fptosi"
        case False, True:
            primitive = "uitofp" if is_unsigned else "sitofp"
        case _:
            primitive = ("extui" if is_unsigned else "extsi") if is_wider else "trunci"
    return apply_primitive(primitive, vector, target_type=element)


@dataclass(frozen=True)
class _Factor:
    vector: Vector
    loops: Sequence[int]
    """The loop of each dimension of `vector`."""

    def _get_lane_steps(self, lane_loop: int | None) -> list[int]:
        return [int(loop == lane_loop) for loop in self.loops]

    def is_strided(self, loop: int | None) -> bool:
        return self.vector.is_strided(self._get_lane_steps(loop))

    def is_reused(self, sizes: Sequence[int]) -> bool:
        return math.prod(self.vector.shape) < math.prod(sizes)

    def align_to_loops(self, loops: Sequence[int], sizes: Sequence[int]) -> Vector:
        """Return the vector with a dimension for each of `loops`, and at index 0 of any other loop."""
        dimensions = [loops.index(loop) if loop in loops else None for loop in self.loops]
        return align_vector(self.vector, [sizes[loop] for loop in loops], dimensions)

    def drop_broadcasts(self, sizes: Sequence[int]) -> _Factor:
        loops = [loop for loop in self.loops if not self.vector.is_uniform(self._get_lane_steps(loop))]
        return _Factor(self.align_to_loops(loops, sizes), loops)


def _collect_factors(lowering: Lowering, op: Op, element: ScalarType, may_fuse: bool) -> list[_Factor]:
    """Return the inputs of `op`. If `may_fuse`, a single input that is a product is replaced with its factors."""
    input_loops, _ = get_operand_loops(op)
    factors = [
        _Factor(_promote_input(lowering, value, element), loops) for value, loops in zip(get_inputs(op), input_loops)
    ]
    match factors:
        case [_Factor(ElementwiseVector(name="mulf" | "muli") as product, loops)] if may_fuse:
            factors = [_Factor(operand, loops) for operand in product.operands]
    return [factor.drop_broadcasts(get_loop_sizes(op)) for factor in factors]


def _find_last_loop(loops: Sequence[int], sizes: Sequence[int]) -> int | None:
    return next((loop for loop in reversed(loops) if sizes[loop] > 1), None)


def _choose_reduced_lane_loop(
    factors: Sequence[_Factor], reduced_loops: Sequence[int], result_loop: int | None, sizes: Sequence[int]
) -> int | None:
    """Return the reduced loop that lanes should follow, or None for `result_loop`.

    The result's loop needs no horizontal reduction, and is worth transposing a factor whose elements are reused.
    """
    needs_transpose = any(factor.is_strided(result_loop) and not factor.is_reused(sizes) for factor in factors)
    contiguous_loops = [loop for loop in reduced_loops if not any(factor.is_strided(loop) for factor in factors)]
    return _find_last_loop(contiguous_loops, sizes) if result_loop is None or needs_transpose else None


def _prepare_factor(lowering: Lowering, factor: _Factor, lane_loop: int | None, op: Op) -> _Factor:
    """Evaluate `factor` beforehand if it is not contiguous along `lane_loop`, or would be computed repeatedly."""
    sizes = get_loop_sizes(op)
    if factor.is_strided(lane_loop):
        loops = sorted(factor.loops, key=lambda loop: loop == lane_loop)
        return _Factor(materialize_vector(lowering, factor.align_to_loops(loops, sizes), op), loops)
    return (
        replace(factor, vector=get_reusable_vector(lowering, factor.vector, op)) if factor.is_reused(sizes) else factor
    )


@register_lowering("vector.reduction", "vector.multi_reduction", "vector.outerproduct", "vector.contract")
def _lower_reduction(lowering: Lowering, op: Op) -> None:
    if forwards_source(op):
        bind_vector(lowering, op.result, lowering.get_vector(op.get_operand("source")))
        return
    (_, result_loops), sizes, combiner = get_operand_loops(op), get_loop_sizes(op), get_combiner(op)
    reduced_loops = [loop for loop in range(len(sizes)) if loop not in result_loops]
    loop_order, element = [*reduced_loops, *result_loops], get_storage_type(op.result.type)
    accumulator_type, result_loop = get_accumulator_type(combiner, element), _find_last_loop(result_loops, sizes)
    may_reorder = (
        op.name != "vector.reduction" or combiner not in ("addf", "mulf") or "reassoc" in get_fastmath_flags(op)
    )
    factors = _collect_factors(lowering, op, accumulator_type, may_reorder)
    reduced_lane_loop = _choose_reduced_lane_loop(factors, reduced_loops, result_loop, sizes) if may_reorder else None
    lane_loop = result_loop if reduced_lane_loop is None else reduced_lane_loop
    mask_value = get_enclosing_mask(op)
    mask = create_full_mask(sizes) if mask_value is None else lowering.get_vector(mask_value)
    reduction = _Reduction(
        combiner,
        tuple(_prepare_factor(lowering, factor, lane_loop, op).align_to_loops(loop_order, sizes) for factor in factors),
        _Factor(mask, range(len(sizes))).align_to_loops(loop_order, sizes),
        len(reduced_loops),
    )
    accumulators = (_promote_input(lowering, value, accumulator_type) for value in op.get_values("acc"))
    initial = next(accumulators, reduction.create_identity())
    if reduced_lane_loop is None:
        result = _reduce_across_rows(lowering, reduction, initial, op)
    else:
        result = _reduce_along_lanes(lowering, reduction, loop_order.index(reduced_lane_loop), initial, op)
    bind_vector(lowering, op.result, _convert_vector(result, element))
