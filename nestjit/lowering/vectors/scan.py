"""Lowering `vector.scan`, one slice of the scanned dimension at a time."""

from nestjit.analysis.strided_views import SliceSpec
from nestjit.dialects.vector.reductions import get_combiner
from nestjit.ir.attributes import as_integer
from nestjit.ir.core import Op
from nestjit.ir.index import ZERO, Index
from nestjit.lowering.context import Lowering, register_lowering
from nestjit.lowering.vectors.assembly import Part, assemble_vector, reshape_vector
from nestjit.lowering.vectors.deferral import bind_vector, get_reusable_vector
from nestjit.lowering.vectors.storage import (
    allocate_vector_buffer,
    emit_loops,
    emit_store,
    fits_in_registers,
    materialize_vector,
    spill_registers,
)
from nestjit.lowering.vectors.tiles import Subscript, Vector
from nestjit.lowering.vectors.values import (
    apply_primitive,
    create_from_shaped,
    slice_vector,
)

_MAX_UNROLLED_STEPS = 32


@register_lowering("vector.scan")
def _lower_scan(lowering: Lowering, op: Op) -> None:
    source = get_reusable_vector(lowering, lowering.get_vector(op.get_operand("source")), op)
    shape, combiner, is_inclusive = source.shape, get_combiner(op), op.attributes["inclusive"] is True
    dimension = as_integer(op.attributes["reduction_dim"])
    size, slice_shape = shape[dimension], (*shape[:dimension], 1, *shape[dimension + 1 :])

    def get_offsets[T](index: T, zero: T) -> list[T]:
        return [index if other == dimension else zero for other in range(len(shape))]

    def get_slice(vector: Vector, index: Index | int) -> Vector:
        return slice_vector(vector, get_offsets(Index.from_value(index), ZERO), slice_shape)

    initial = reshape_vector(lowering, lowering.get_vector(op.get_operand("acc")), slice_shape, op)
    prefix = get_slice(source, 0) if is_inclusive else initial
    if fits_in_registers(shape) and size <= _MAX_UNROLLED_STEPS:
        parts = [Part(prefix, get_offsets(0, 0))]
        for index in range(size - 1):
            prefix = apply_primitive(combiner, prefix, get_slice(source, index + is_inclusive))
            prefix = materialize_vector(lowering, prefix, op)
            parts.append(Part(prefix, get_offsets(index + 1, 0)))
        result = assemble_vector(lowering, shape, parts, op)
    else:
        view = allocate_vector_buffer(lowering, shape, source.element, op)
        result, source = create_from_shaped(shape, view), spill_registers(lowering, source, op)

        def store_slice(vector: Vector, index: Index) -> None:
            spec = SliceSpec.create_unit_strided(get_offsets(index, ZERO), list(map(Index.from_value, slice_shape)))
            emit_store(lowering, vector, view.slice(spec), op)

        def emit_step(indices: Subscript) -> None:
            operands = get_slice(result, indices[0]), get_slice(source, indices[0] + int(is_inclusive))
            store_slice(apply_primitive(combiner, *operands), indices[0] + 1)

        store_slice(prefix, ZERO)
        emit_loops(lowering, [size - 1], emit_step, op)
    bind_vector(lowering, op.results[0], result)
    last_slice = reshape_vector(lowering, get_slice(result, size - 1), shape[:dimension] + shape[dimension + 1 :], op)
    bind_vector(lowering, op.results[1], last_slice)
