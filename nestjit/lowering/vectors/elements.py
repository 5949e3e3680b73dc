"""Lowering the ops that create vectors and masks, rearrange their elements, or apply to each element."""

import itertools
import math
from collections.abc import Sequence
from functools import partial, reduce

from nestjit.dialects.effects import may_fault
from nestjit.dialects.vector.values import POISON_INDEX, get_strided_slice
from nestjit.ir.attributes import as_integers
from nestjit.ir.core import Op
from nestjit.ir.index import ZERO, Index, maximum, minimum
from nestjit.ir.types import I1, I8, I64, ScalarType, get_lane_shape
from nestjit.loop_ir.ast import Expr
from nestjit.loop_ir.builder import build_and, build_constant
from nestjit.lowering.buffers.views import View, get_storage_type
from nestjit.lowering.context import Lowering, register_lowering
from nestjit.lowering.ops.scalars import apply_scalar_op
from nestjit.lowering.vectors.assembly import Part, assemble_vector, reshape_vector, shuffle_registers
from nestjit.lowering.vectors.deferral import bind_vector, get_reusable_vector
from nestjit.lowering.vectors.storage import (
    allocate_vector_buffer,
    emit_store,
    evaluate_in_registers,
    fits_in_registers,
    materialize_vector,
    spill_registers,
)
from nestjit.lowering.vectors.tiles import Vector
from nestjit.lowering.vectors.values import (
    BoxMask,
    ElementwiseVector,
    IotaVector,
    align_vector,
    apply_primitive,
    create_from_shaped,
    create_splat,
    remap_vector,
    select_elements,
    slice_vector,
)


def _get_result_shape(op: Op) -> tuple[int, ...]:
    return get_lane_shape(op.results[0].type)


def _create_constant_splat(shape: Sequence[int], element: ScalarType, value: Index | int) -> Vector:
    return create_splat(shape, build_constant(element, value))


def _broadcast_vector(lowering: Lowering, source: Vector, shape: Sequence[int], op: Op) -> Vector:
    if math.prod(source.shape) < math.prod(shape):
        source = get_reusable_vector(lowering, source, op)
    dimensions = enumerate(source.shape, len(shape) - len(source.shape))
    return align_vector(source, shape, [dimension if size > 1 else None for dimension, size in dimensions])


def lower_elementwise_op(lowering: Lowering, op: Op) -> None:
    shape = _get_result_shape(op)
    vectors = [lowering.get_vector(operand) for operand in op.operands]
    if len(op.results) > 1:
        vectors = [materialize_vector(lowering, vector, op) for vector in vectors]
    # The condition of a select may be a scalar.
    operands = tuple(vector if vector.shape == shape else align_vector(vector, shape, []) for vector in vectors)

    def compute_result(position: int, *values: Expr) -> Expr:
        materialized_values = [lowering.materialize_expr(value) for value in values]
        return apply_scalar_op(lowering, op, materialized_values)[position]

    for position, result in enumerate(op.results):
        element, name = get_storage_type(result.type), op.name.partition(".")[2]
        vector: Vector = ElementwiseVector(shape, element, name, partial(compute_result, position), operands=operands)
        # A check must cover every element, whichever ones are used later.
        bind_vector(
            lowering, result, materialize_vector(lowering, vector, op, result.name) if may_fault(op) else vector
        )


@register_lowering("vector.broadcast")
def _lower_broadcast(lowering: Lowering, op: Op) -> None:
    source = lowering.get_vector(op.get_operand("source"))
    bind_vector(lowering, op.result, _broadcast_vector(lowering, source, _get_result_shape(op), op))


@register_lowering("vector.transpose")
def _lower_transpose(lowering: Lowering, op: Op) -> None:
    source, permutation = lowering.get_vector(op.get_operand("source")), as_integers(op.attributes["permutation"])
    dimensions = [permutation.index(dimension) for dimension in range(len(permutation))]
    bind_vector(lowering, op.result, align_vector(source, _get_result_shape(op), dimensions))


@register_lowering("vector.shape_cast")
def _lower_shape_cast(lowering: Lowering, op: Op) -> None:
    source = lowering.get_vector(op.get_operand("source"))
    bind_vector(lowering, op.result, reshape_vector(lowering, source, _get_result_shape(op), op))


@register_lowering("vector.step")
def _lower_step(lowering: Lowering, op: Op) -> None:
    bind_vector(lowering, op.result, IotaVector(_get_result_shape(op), get_storage_type(op.result.type), 0))


@register_lowering("vector.create_mask", "vector.constant_mask")
def _lower_create_mask(lowering: Lowering, op: Op) -> None:
    sizes = lowering.get_indices(op.operands or as_integers(op.attributes["mask_dim_sizes"]))
    shape = _get_result_shape(op) or (1,)
    limits = tuple(
        lowering.as_index(minimum(maximum(lowering.wrap_index(size), 0), extent)) for size, extent in zip(sizes, shape)
    )
    bind_vector(lowering, op.result, reshape_vector(lowering, BoxMask(shape, I1, limits), _get_result_shape(op), op))


@register_lowering("vector.to_elements")
def _lower_to_elements(lowering: Lowering, op: Op) -> None:
    source = get_reusable_vector(lowering, lowering.get_vector(op.get_operand("source")), op)
    for result, subscript in zip(op.results, itertools.product(*map(range, source.shape))):
        if result.is_used:
            bind_vector(lowering, result, slice_vector(source, subscript, [1] * len(subscript)))


@register_lowering("vector.from_elements")
def _lower_from_elements(lowering: Lowering, op: Op) -> None:
    shape = _get_result_shape(op)
    parts = [
        Part(create_splat([1] * len(shape), lowering.get_expr(element)), subscript)
        for element, subscript in zip(op.operands, itertools.product(*map(range, shape)))
    ]
    bind_vector(lowering, op.result, assemble_vector(lowering, shape, parts, op))


@register_lowering("vector.shuffle")
def _lower_shuffle(lowering: Lowering, op: Op) -> None:
    shape, mask = _get_result_shape(op), as_integers(op.attributes["mask"])
    lhs, rhs = (
        reshape_vector(lowering, vector, vector.shape or [1], op)
        for vector in (lowering.get_vector(op.get_operand(group)) for group in ("lhs", "rhs"))
    )
    sources = [lhs, rhs, _create_constant_splat([1, *shape[1:]], lhs.element, 0)][: 2 + (POISON_INDEX in mask)]
    mask = tuple(lhs.shape[0] + rhs.shape[0] if index == POISON_INDEX else index for index in mask)
    if all(map(fits_in_registers, (shape, lhs.shape, rhs.shape))):
        size = math.prod(shape[1:])
        indices = [index * size + offset for index in mask for offset in range(size)]
        result = shuffle_registers(
            lowering, shape, [evaluate_in_registers(lowering, source) for source in sources], indices
        )
    else:
        inner_offsets = [0] * (len(shape) - 1)
        starts = list(itertools.accumulate((source.shape[0] for source in sources), initial=0))
        parts = [Part(source, [start, *inner_offsets]) for source, start in zip(sources, starts)]
        concatenation, parts = assemble_vector(lowering, [starts[-1], *shape[1:]], parts, op), []
        for _, group in itertools.groupby(enumerate(mask), lambda pair: pair[1] - pair[0]):
            (position, index), *others = group
            run = slice_vector(concatenation, [index, *inner_offsets], [1 + len(others), *shape[1:]])
            parts.append(Part(run, [position, *inner_offsets]))
        result = assemble_vector(lowering, shape, parts, op)
    bind_vector(lowering, op.result, result)


def _interleave_vectors(lowering: Lowering, vectors: Sequence[Vector], op: Op) -> Vector:
    *outer_sizes, lane_count = vectors[0].shape
    parts = [Part(vector, [*[0] * len(outer_sizes), lane], len(vectors)) for lane, vector in enumerate(vectors)]
    return assemble_vector(lowering, [*outer_sizes, lane_count * len(vectors)], parts, op)


def _deinterleave_vector(lowering: Lowering, source: Vector, count: int, op: Op) -> list[Vector]:
    source, shape = materialize_vector(lowering, source, op), [*source.shape[:-1], source.shape[-1] // count]

    def select_lanes(first_lane: int) -> Vector:
        return remap_vector(source, shape, lambda subscript: [*subscript[:-1], subscript[-1] * count + first_lane])

    return list(map(select_lanes, range(count)))


@register_lowering("vector.interleave")
def _lower_interleave(lowering: Lowering, op: Op) -> None:
    vectors = [lowering.get_vector(operand) for operand in op.operands]
    operands = [reshape_vector(lowering, vector, vector.shape or [1], op) for vector in vectors]
    bind_vector(lowering, op.result, _interleave_vectors(lowering, operands, op))


@register_lowering("vector.deinterleave")
def _lower_deinterleave(lowering: Lowering, op: Op) -> None:
    source = lowering.get_vector(op.get_operand("source"))
    for result, vector in zip(op.results, _deinterleave_vector(lowering, source, 2, op)):
        bind_vector(lowering, result, vector)


def _shift_bits(primitive: str, vector: Vector, amount: int) -> Vector:
    return apply_primitive(primitive, vector, _create_constant_splat(vector.shape, vector.element, amount))


def _pack_bits(lowering: Lowering, bits: Vector, op: Op) -> Vector:
    fields = [
        _shift_bits("shli", apply_primitive("extui", field, target_type=I8), position)
        for position, field in enumerate(_deinterleave_vector(lowering, bits, I8.width, op))
    ]
    return reduce(partial(apply_primitive, "ori"), fields)


def _unpack_bits(lowering: Lowering, bytes_: Vector, op: Op) -> Vector:
    fields = (_shift_bits("shrui", bytes_, position) for position in range(I8.width))
    return _interleave_vectors(lowering, [apply_primitive("trunci", field, target_type=I1) for field in fields], op)


def _reinterpret_rows(lowering: Lowering, source: Vector, element: ScalarType, op: Op) -> Vector:
    """Return the bytes of each row of `source` as elements of type `element`."""
    if source.element.width == element.width:
        return source if source.element == element else apply_primitive("bitcast", source, target_type=element)
    # LLVM forwards the stored registers to the loads.
    view = allocate_vector_buffer(lowering, source.shape, source.element, op)
    emit_store(lowering, source, view, op)
    shape = [*source.shape[:-1], source.shape[-1] * source.element.width // element.width]
    return create_from_shaped(shape, View.create_contiguous(view.buffer, element, list(map(Index.from_value, shape))))


@register_lowering("vector.bitcast")
def _lower_bitcast(lowering: Lowering, op: Op) -> None:
    vector, element = lowering.get_vector(op.get_operand("source")), get_storage_type(op.result.type)
    if vector.element == I1 != element:
        vector = _pack_bits(lowering, vector, op)
    if element == I1 != vector.element:
        vector = _unpack_bits(
            lowering, materialize_vector(lowering, _reinterpret_rows(lowering, vector, I8, op), op), op
        )
    bind_vector(lowering, op.result, _reinterpret_rows(lowering, vector, element, op))


def _lower_position(lowering: Lowering, op: Op, shape: Sequence[int]) -> list[Index]:
    position = [lowering.wrap_index(index) for index in lowering.get_indices(op.get_mixed_values("position"))]
    for dimension, (index, size) in enumerate(zip(position, shape)):
        is_valid = build_and(
            [lowering.scope.build_less_equal(POISON_INDEX, index), lowering.scope.build_less_equal(index, size - 1)]
        )
        lowering.emit_check(
            is_valid, op, f"index {{}} is out of bounds for dimension {dimension} of size {size}", index
        )
    return position


@register_lowering("vector.extract")
def _lower_extract(lowering: Lowering, op: Op) -> None:
    source = lowering.get_vector(op.get_operand("source"))
    position = _lower_position(lowering, op, source.shape)
    indices = [lowering.as_index(maximum(index, 0)) for index in position]
    if any(index.constant is None for index in indices):
        source = spill_registers(lowering, source, op)
    shape = source.shape[len(position) :]
    result = remap_vector(source, shape, lambda subscript: [*indices, *subscript])
    if (lowest_index := lowering.as_index(minimum(0, *position))) != 0:
        is_defined = _create_constant_splat(shape, I1, lowest_index - POISON_INDEX)
        result = select_elements(is_defined, result, _create_constant_splat(shape, source.element, 0))
    bind_vector(lowering, op.result, reshape_vector(lowering, result, _get_result_shape(op), op))


@register_lowering("vector.insert")
def _lower_insert(lowering: Lowering, op: Op) -> None:
    value, dest = (lowering.get_vector(op.get_operand(group)) for group in ("value", "dest"))
    shape, position = dest.shape, _lower_position(lowering, op, dest.shape)
    value = reshape_vector(lowering, value, [*[1] * len(position), *shape[len(position) :]], op)
    if all(index.constant is not None and index != POISON_INDEX for index in position):
        offsets = [index.offset for index in (*position, *[ZERO] * (len(shape) - len(position)))]
        result = assemble_vector(lowering, shape, [Part(dest, [0] * len(shape)), Part(value, offsets)], op)
    else:
        matches = [
            apply_primitive("cmpi_eq", IotaVector(shape, I64, dimension), _create_constant_splat(shape, I64, index))
            for dimension, index in enumerate(position)
        ]
        mask = reduce(partial(apply_primitive, "andi"), matches)
        result = select_elements(mask, _broadcast_vector(lowering, value, shape, op), dest)
    bind_vector(lowering, op.result, result)


@register_lowering("vector.extract_strided_slice")
def _lower_extract_strided_slice(lowering: Lowering, op: Op) -> None:
    bind_vector(
        lowering, op.result, slice_vector(lowering.get_vector(op.get_operand("source")), *get_strided_slice(op))
    )


@register_lowering("vector.insert_strided_slice")
def _lower_insert_strided_slice(lowering: Lowering, op: Op) -> None:
    value, dest = (lowering.get_vector(op.get_operand(group)) for group in ("value", "dest"))
    offsets, sizes = get_strided_slice(op)
    parts = [Part(dest, [0] * len(sizes)), Part(reshape_vector(lowering, value, sizes, op), offsets)]
    bind_vector(lowering, op.result, assemble_vector(lowering, dest.shape, parts, op))
