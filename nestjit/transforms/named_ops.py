"""Builders for the data-movement ops: fill, copy, transpose and pad."""

from collections.abc import Callable, Sequence

from nestjit.analysis.indices import compute_shape
from nestjit.dialects.linalg.named import create_named_op
from nestjit.ir.affine import AffineMap
from nestjit.ir.attributes import UNIT, DenseArray
from nestjit.ir.builder import Builder
from nestjit.ir.core import Block, Op, Value
from nestjit.ir.index import ZERO, Index
from nestjit.ir.types import INDEX, get_shape
from nestjit.transforms import build
from nestjit.transforms.insertion_point import InsertionPoint


def build_fill(builder: Builder, value: Value, dest: Value) -> Value:
    """Fill `dest` with `value`, and return the result tensor, or `dest` if it is a memref."""
    return get_output_value(create_named_op(builder, "linalg.fill", [value], [dest]))


def build_copy(builder: Builder, source: Value, dest: Value) -> Op:
    return create_named_op(builder, "linalg.copy", [source], [dest])


def build_transpose(builder: Builder, source: Value, dest: Value, permutation: Sequence[int]) -> Op:
    return create_named_op(
        builder, "linalg.transpose", [source], [dest], {"permutation": DenseArray(tuple(permutation))}
    )


def build_full_reduction(
    builder: Builder, source: Value, initial_value: Value, body: Callable[[Builder, list[Value]], Sequence[Value]]
) -> Value:
    """Reduce `source` to a scalar. `body` receives an element and the accumulator."""
    rank, type_ = len(get_shape(source.type)), initial_value.type
    init = build_fill(builder, initial_value, build.create_empty(builder, [], type_))
    maps = AffineMap.create_identity(rank), AffineMap.create_projection(rank, [])
    reduction = build.create_generic(builder, [source], [init], maps, [True] * rank, body)
    return builder.create_value("tensor.extract", {"source": reduction.result, "indices": []}, type_)


def get_output_value(op: Op) -> Value:
    """Return the result of the single-output structured `op`, or its output if that is a memref."""
    return op.result if op.results else op.get_operand("outputs")


def build_high_pad(
    insertion_point: InsertionPoint, source: Value, sizes: Sequence[Index], value: Value, nofold: bool = False
) -> Op:
    """Build a `tensor.pad` that extends `source` to `sizes` with high padding of `value`."""
    body = Block([INDEX] * len(sizes))
    Builder(body, None, insertion_point.builder.location).create("tensor.yield", {"operands": value})
    op = build_pad(insertion_point, source, [ZERO] * len(sizes), sizes, body)
    if nofold:
        op.attributes["nofold"] = UNIT
    return op


def build_pad(
    insertion_point: InsertionPoint, source: Value, low: Sequence[Index], sizes: Sequence[Index], body: Block
) -> Op:
    """Build a `tensor.pad` with the result sizes `sizes`."""
    low_padding = insertion_point.materialize_indices(low)
    high_padding = insertion_point.materialize_indices(
        size - low_size - source_size for size, low_size, source_size in zip(sizes, low, compute_shape(source))
    )
    shape = [
        low_size + source_size + high_size
        if isinstance(low_size, int) and source_size is not None and isinstance(high_size, int)
        else size.constant
        for low_size, source_size, high_size, size in zip(low_padding, source.shaped_type.shape, high_padding, sizes)
    ]
    type_ = source.shaped_type.with_shape(shape)
    return insertion_point.builder.create(
        "tensor.pad", {"source": source, "low": low_padding, "high": high_padding}, [type_], regions=[body]
    )
