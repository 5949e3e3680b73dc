"""Building a vector from parts, and changing its shape."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from nestjit.analysis.strided_views import SliceSpec
from nestjit.ir.core import Op
from nestjit.ir.index import Index
from nestjit.loop_ir.ast import Expr
from nestjit.lowering.buffers.views import View
from nestjit.lowering.context import Lowering
from nestjit.lowering.vectors.storage import (
    allocate_vector_buffer,
    emit_store,
    evaluate_in_registers,
    fits_in_registers,
    materialize_vector,
)
from nestjit.lowering.vectors.tiles import Tile, Vector, build_shuffle
from nestjit.lowering.vectors.values import (
    MemoryVector,
    RegisterVector,
    SplatVector,
    align_vector,
    create_from_shaped,
)


class Part(NamedTuple):
    """A vector that becomes the slice at `offsets` of a result of the same rank."""

    vector: Vector
    offsets: Sequence[int]
    last_stride: int = 1

    @property
    def strides(self) -> list[int]:
        return [*[1] * (len(self.offsets) - 1), self.last_stride][: len(self.offsets)]


def assemble_vector(lowering: Lowering, shape: Sequence[int], parts: Sequence[Part], op: Op) -> Vector:
    """Return the vector of `shape` that `parts` cover. A later part overwrites an earlier one."""
    element = parts[0].vector.element
    if not fits_in_registers(shape):
        view = allocate_vector_buffer(lowering, shape, element, op)
        for part in parts:
            offsets, sizes, strides = (
                tuple(map(Index.from_value, values)) for values in (part.offsets, part.vector.shape, part.strides)
            )
            emit_store(lowering, part.vector, view.slice(SliceSpec(offsets, sizes, strides)), op)
        return create_from_shaped(shape, view)
    operands, sources, start = list[Expr](), dict[tuple[int, ...], int](), 0
    for part in parts:
        vector = part.vector
        is_splat = isinstance(vector, SplatVector)
        operands.append(vector.value if isinstance(vector, SplatVector) else evaluate_in_registers(lowering, vector))
        ranges = (
            range(offset, offset + size * stride, stride)
            for offset, size, stride in zip(part.offsets, vector.shape, part.strides)
        )
        sources.update(zip(itertools.product(*ranges), itertools.count(start, 0 if is_splat else 1)))
        start += operands[-1].type.element_count
    indices = [sources[subscript] for subscript in itertools.product(*map(range, shape))]
    return shuffle_registers(lowering, shape, operands, indices)


def shuffle_registers(
    lowering: Lowering, shape: Sequence[int], operands: Sequence[Expr], indices: Sequence[int]
) -> Vector:
    element = operands[0].type.element_type
    value = build_shuffle(operands, indices, Tile.create_full(shape).get_type(element))
    return RegisterVector(tuple(shape), element, lowering.materialize_expr(value))


def reshape_vector(lowering: Lowering, vector: Vector, shape: Sequence[int], op: Op) -> Vector:
    """Return the elements of `vector`, in row-major order, with `shape`."""
    assert math.prod(vector.shape) == math.prod(shape)
    if [size for size in vector.shape if size > 1] == [size for size in shape if size > 1]:
        dimensions = (dimension for dimension, size in enumerate(shape) if size > 1)
        return align_vector(vector, shape, [next(dimensions) if size > 1 else None for size in vector.shape])
    if not (isinstance(vector, MemoryVector) and not vector.operands and vector.view.is_contiguous):
        vector = materialize_vector(lowering, vector, op)
    if isinstance(vector, MemoryVector):
        view = View.create_contiguous(vector.view.buffer, vector.element, list(map(Index.from_value, shape)))
        vector = replace(vector, view=replace(view, offset=vector.view.offset))
    return replace(vector, shape=tuple(shape))
