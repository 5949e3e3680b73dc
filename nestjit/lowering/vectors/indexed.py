"""Lowering the loads and stores whose addresses depend on vectors: gather, scatter, expandload and compressstore."""

from collections.abc import Callable, Sequence
from functools import partial, reduce

from nestjit.analysis.indices import compute_row_major_strides
from nestjit.dialects.vector.memory import (
    get_base,
    get_vector,
    may_leave_row,
)
from nestjit.ir.core import Op
from nestjit.ir.index import ONE, ZERO, Index, maximum
from nestjit.ir.types import I32, I64, get_lane_shape
from nestjit.loop_ir.ast import Access, Assign, Compare, Expr, MaskedLoad, MaskedStore, Store, VectorReduce
from nestjit.loop_ir.builder import TRUE, build_apply, build_constant, build_if, build_or
from nestjit.lowering.buffers.views import Splat, View
from nestjit.lowering.context import Lowering, register_lowering
from nestjit.lowering.ops.shapes import lower_indices
from nestjit.lowering.vectors.bounds import (
    Footprint,
    build_range_condition,
    check_active_indices,
    intersect_masks,
    lower_linear_range,
    normalize_strides,
)
from nestjit.lowering.vectors.deferral import bind_vector
from nestjit.lowering.vectors.memory import emit_store_target, get_masks, get_unaliased_vector
from nestjit.lowering.vectors.storage import (
    allocate_vector_buffer,
    emit_for_each_tile,
    fits_in_registers,
    materialize_vector,
)
from nestjit.lowering.vectors.tiles import Tile, Vector
from nestjit.lowering.vectors.values import (
    ComputedVector,
    RegisterVector,
    apply_primitive,
    create_from_shaped,
    create_full_mask,
    create_splat,
    iter_accesses,
    select_elements,
)


def _get_mask(lowering: Lowering, op: Op) -> Vector:
    full_mask: Vector = create_full_mask(get_lane_shape(get_vector(op).type))
    mask = reduce(partial(intersect_masks, lowering), get_masks(lowering, op), full_mask)
    return get_unaliased_vector(lowering, mask, op) if op.get_values("dest") else mask


def _lower_start(lowering: Lowering, op: Op) -> Footprint:
    """Return the footprint of the element of the base from which `op` counts its offsets. It is not checked."""
    sizes = lowering.get_shaped(get_base(op)).sizes or (ONE,)
    indices = tuple(map(lowering.wrap_index, lower_indices(lowering, op))) or (ZERO,)
    return Footprint(indices, sizes, create_full_mask([1] * len(sizes)))


def _create_index_splat(prototype: Vector, index: Index) -> Vector:
    return create_splat(prototype.shape, build_constant(I64, index))


def _lower_offsets(lowering: Lowering, op: Op, mask: Vector) -> Vector:
    """Return the offsets of the gather or scatter `op` as i64, and check them."""
    start, offsets = _lower_start(lowering, op), lowering.get_vector(op.get_operand("offsets"))
    for dimension, (index, size) in enumerate(zip(start.indices[:-1], start.sizes)):
        if (is_in_range := build_range_condition(lowering, index, ONE, size)) != TRUE:
            with lowering.enter_region() as checks:
                subject = f"dimension {dimension} of size {{}}"
                check_active_indices(lowering, op, mask, _create_index_splat(mask, index), size, subject)
            lowering.emit(*build_if(is_in_range, (), checks))
    size, first_position, description = lower_linear_range(lowering, op, start)
    offsets = offsets if offsets.element == I64 else apply_primitive("extsi", offsets, target_type=I64)
    offsets = materialize_vector(lowering, offsets, op)
    positions = apply_primitive("addi", offsets, _create_index_splat(mask, first_position))
    check_active_indices(lowering, op, mask, positions, size, description)
    return offsets


def _compute_addresses(lowering: Lowering, op: Op, view: View, offsets: Vector) -> tuple[Index, Vector]:
    """Return the offset in the buffer of `view` for each of `offsets`, as a common term and a vector."""
    start, view = _lower_start(lowering, op), normalize_strides(op, view)
    if not may_leave_row(op) or view.is_contiguous:
        stride = ONE if may_leave_row(op) else (ONE, *view.strides)[-1]
        scaled = offsets if stride == 1 else apply_primitive("muli", offsets, _create_index_splat(offsets, stride))
        return view.linearize(start.indices[: len(view.sizes)]), scaled
    positions = apply_primitive(
        "addi", offsets, _create_index_splat(offsets, lower_linear_range(lowering, op, start).start)
    )
    terms = []
    for size, stride, divisor in zip(view.sizes, view.strides, compute_row_major_strides(view.sizes)):
        term = apply_primitive("divui", positions, _create_index_splat(positions, maximum(divisor, 1)))
        term = apply_primitive("remui", term, _create_index_splat(positions, maximum(size, 1)))
        terms.append(apply_primitive("muli", term, _create_index_splat(positions, stride)))
    return view.offset, reduce(partial(apply_primitive, "addi"), terms)


@register_lowering("vector.gather")
def _lower_gather(lowering: Lowering, op: Op) -> None:
    source, mask = lowering.get_shaped(op.get_operand("source")), _get_mask(lowering, op)
    offsets, passthru = _lower_offsets(lowering, op, mask), lowering.get_vector(op.get_operand("passthru"))
    if isinstance(source, Splat):
        bind_vector(lowering, op.result, select_elements(mask, create_splat(mask.shape, source.value), passthru))
        return
    offset, offsets = _compute_addresses(lowering, op, source, offsets)

    def gather_tile(tile: Tile, *operands: Vector) -> Expr:
        access = Access(tile.get_type(source.element), source.buffer, offset)
        mask, passthru, offsets = (operand.read_tile(tile) for operand in operands)
        return MaskedLoad(access, mask, passthru, offsets)

    result = ComputedVector(mask.shape, source.element, gather_tile, operands=(mask, passthru, offsets))
    bind_vector(lowering, op.result, materialize_vector(lowering, result, op, op.result.name))


@register_lowering("vector.scatter")
def _lower_scatter(lowering: Lowering, op: Op) -> None:
    mask, value = (
        _get_mask(lowering, op),
        get_unaliased_vector(lowering, lowering.get_vector(op.get_operand("value")), op),
    )
    offsets, view = _lower_offsets(lowering, op, mask), emit_store_target(lowering, op)
    offset, offsets = _compute_addresses(lowering, op, view, offsets)

    def scatter_tile(tile: Tile, *operands: Vector) -> None:
        access = Access(tile.get_type(view.element), view.buffer, offset)
        value, mask, offsets = (operand.read_tile(tile) for operand in operands)
        lowering.emit(MaskedStore(access, value, mask=mask, offsets=offsets))

    emit_for_each_tile(lowering, op, [value, mask, offsets], scatter_tile, in_order=True)


def _count_true_lanes(lowering: Lowering, mask: Vector, tile: Tile) -> Index:
    lanes = build_apply("extui", mask.read_exact_tile(tile), target_type=I32)
    return lowering.as_index(build_apply("extui", VectorReduce("addi", lanes), target_type=I64), "lane_count")


def _emit_packed_accesses(
    lowering: Lowering, op: Op, view: View, operands: Sequence[Vector], emit_access: Callable[..., None]
) -> None:
    """Call `emit_access(tile, access, *operands)` for each tile, with `access` after the earlier tiles' elements.

    The first of `operands` is the mask.
    """
    start, stride = _lower_start(lowering, op), (ONE, *view.strides)[-1]
    size, first_position, subject = lower_linear_range(lowering, op, start)
    count = lowering.scope.create_symbol("count")
    lowering.emit(Assign(count, ZERO))
    emit_for_each_tile(
        lowering,
        op,
        operands[:1],
        lambda tile, mask: lowering.emit(Assign(count, count.index + _count_true_lanes(lowering, mask, tile))),
    )
    is_empty = Compare("==", count.index, ZERO)
    for dimension, (index, extent) in enumerate(zip(start.indices[:-1], start.sizes)):
        is_valid = build_or([is_empty, build_range_condition(lowering, index, ONE, extent)])
        lowering.emit_check(
            is_valid, op, f"index {{}} is out of bounds for dimension {dimension} of size {{}}", index, extent
        )
    is_valid = build_or([is_empty, build_range_condition(lowering, first_position, count.index, size)])
    message = f"an access of {{}} element(s) at index {{}} is out of bounds for {subject}"
    lowering.emit_check(is_valid, op, message, count.index, first_position, size)
    offset = lowering.scope.create_symbol("offset")
    lowering.emit(Assign(offset, view.linearize(start.indices[: len(view.sizes)])))

    def emit_tile(tile: Tile, mask: Vector, *others: Vector) -> None:
        emit_access(
            tile, Access(tile.get_type(view.element), view.buffer, offset.index, lane_stride=stride), mask, *others
        )
        lowering.emit(Assign(offset, offset.index + _count_true_lanes(lowering, mask, tile) * stride))

    emit_for_each_tile(lowering, op, operands, emit_tile)


@register_lowering("vector.expandload")
def _lower_expand_load(lowering: Lowering, op: Op) -> None:
    view = normalize_strides(op, lowering.get_memref(op.get_operand("source")))
    passthru = lowering.get_vector(op.get_operand("passthru"))
    shape = passthru.shape
    buffer = None if fits_in_registers(shape) else allocate_vector_buffer(lowering, shape, view.element, op)
    results: list[Vector] = [create_from_shaped(shape, buffer)] if buffer else []

    def load_tile(tile: Tile, access: Access, mask: Vector, passthru: Vector) -> None:
        value = lowering.materialize_expr(
            MaskedLoad(access, mask.read_tile(tile), passthru.read_tile(tile), is_packed=True)
        )
        if buffer is None:
            results.append(RegisterVector(shape, view.element, value))
        else:
            lowering.emit(*(Store(target, value) for _, target in iter_accesses(buffer, tile)))

    _emit_packed_accesses(lowering, op, view, [_get_mask(lowering, op), passthru], load_tile)
    bind_vector(lowering, op.result, results[0])


@register_lowering("vector.compressstore")
def _lower_compress_store(lowering: Lowering, op: Op) -> None:
    operands = _get_mask(lowering, op), get_unaliased_vector(lowering, lowering.get_vector(op.get_operand("value")), op)

    def store_tile(tile: Tile, access: Access, mask: Vector, value: Vector) -> None:
        lowering.emit(MaskedStore(access, value.read_tile(tile), mask=mask.read_tile(tile), is_packed=True))

    _emit_packed_accesses(lowering, op, emit_store_target(lowering, op), operands, store_tile)
