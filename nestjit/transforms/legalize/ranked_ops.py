"""Rewriting one op whose unranked operands have been replaced by ranked values."""

from collections.abc import Callable
from dataclasses import replace
from typing import NoReturn

from nestjit.dialects import Trait, has_trait
from nestjit.dialects.definition import get_printed_name
from nestjit.dialects.scalar import get_constant_value
from nestjit.dialects.shaped import are_shapes_compatible, get_container_type
from nestjit.ir import limits
from nestjit.ir.builder import Builder
from nestjit.ir.core import Op, Value
from nestjit.ir.errors import UnsupportedError
from nestjit.ir.types import (
    MemRefType,
    ShapedType,
    StridedLayout,
    TensorType,
    Type,
    UnrankedMemRefType,
    UnrankedType,
)
from nestjit.transforms import build
from nestjit.transforms.legalize.faults import create_fault


def raise_unknown_rank(op: Op, reason: str) -> NoReturn:
    message = f"cannot infer the rank of an unranked value of {get_printed_name(op)}: {reason}"
    raise UnsupportedError(message, op.location)


def create_ranked_type(type_: Type, rank: int, *, is_strided: bool = False) -> ShapedType:
    """Return the tensor or memref `type_` with `rank` dynamic sizes, and with a dynamic layout if `is_strided`."""
    shape = (None,) * rank
    if isinstance(type_, MemRefType | UnrankedMemRefType):
        return MemRefType(shape, type_.element, StridedLayout(shape, None) if is_strided else None, type_.memory_space)
    assert isinstance(type_, ShapedType | UnrankedType)
    return TensorType(shape, type_.element)


def convert_value(builder: Builder, value: Value, type_: ShapedType) -> Value:
    """Cast `value` to `type_`. A different rank, size or stride is a run-time error."""
    source = value.shaped_type
    if not are_shapes_compatible(source.shape, type_.shape):
        return create_fault(builder, f"cannot cast an unranked value that holds {source} to {type_}", [type_])[0]
    if isinstance(source, MemRefType) and isinstance(type_, MemRefType) and source.layout != type_.layout:
        # A direct cast between different static layouts does not verify.
        dynamic_layout = StridedLayout((None,) * source.rank, None)
        value = build.create_cast(builder, value, replace(source, layout=dynamic_layout))
    return build.create_cast(builder, value, type_)


def _replace_op(op: Op, *values: Value) -> None:
    for result, value in zip(op.results, values, strict=True):
        result.replace_uses(value)
    op.erase()


def _convert_operand(op: Op, group: str, type_: ShapedType) -> None:
    op.set_operands(**{group: convert_value(Builder.create_before(op), op.get_operand(group), type_)})


def _rewrite_cast(op: Op) -> None:
    source, type_ = op.get_operand("source"), op.result.type
    _replace_op(
        op, convert_value(Builder.create_before(op), source, type_) if isinstance(type_, ShapedType) else source
    )


def _rewrite_dim(op: Op) -> None:
    if not op.get_operand("source").shaped_type.rank:
        message = f"{op.name} is applied to a value of rank 0"
        _replace_op(op, *create_fault(Builder.create_before(op), message, [op.result.type]))


def _rewrite_copy(op: Op) -> None:
    source, dest = (value.shaped_type for value in (op.get_operand("source"), op.get_operand("dest")))
    if not are_shapes_compatible(source.shape, dest.shape):
        _replace_op(op, *create_fault(Builder.create_before(op), f"cannot copy {source} to {dest}", []))


def _rewrite_conversion(op: Op) -> None:
    """Give the result the shape of the source."""
    source, result = op.get_operand("source").shaped_type, get_container_type(op.result)
    if isinstance(result, ShapedType):
        _convert_operand(op, "source", create_ranked_type(source, result.rank, is_strided=True))
        return
    type_ = create_ranked_type(result, source.rank).with_shape(source.shape)
    if op.name == "memref.memory_space_cast" and isinstance(source, MemRefType) and isinstance(type_, MemRefType):
        type_ = replace(type_, layout=source.layout)
    op.result.type = type_


def _rewrite_reshape(op: Op) -> None:
    source, shape = op.get_operand("source").shaped_type, op.get_operand("shape")
    if isinstance(op.result.type, UnrankedType):
        rank = _find_static_length(shape)
        if rank is None or not 0 <= rank <= limits.MAX_RANK:
            raise_unknown_rank(op, f"the length of its shape operand is not a constant from 0 to {limits.MAX_RANK}")
        op.result.type = create_ranked_type(op.result.type, rank)
        _convert_operand(op, "shape", shape.shaped_type.with_shape([rank]))
    _convert_operand(op, "source", create_ranked_type(source, source.rank))


def _find_static_length(shape: Value) -> int | None:
    [length], producer = shape.shaped_type.shape, shape.producer
    if length is not None or producer is None:
        return length
    if has_trait(producer, Trait.CAST_LIKE) or has_trait(producer, Trait.DESTINATION_STYLE):
        source = producer.get_values("dest") or producer.get_values("source") or producer.get_values("outputs")[:1]
        return _find_static_length(source[0]) if len(producer.results) == 1 else None
    if producer.name == "shape.shape_of":
        return producer.get_operand("source").shaped_type.rank
    if not has_trait(producer, Trait.DYNAMIC_SIZES):
        return None
    size = producer.get_operand("dynamic_sizes")
    if size.producer is not None and size.producer.name in ("tensor.rank", "memref.rank"):
        return size.producer.get_operand("source").shaped_type.rank
    constant = get_constant_value(size)
    return None if constant is None else int(constant)


RANKED_REWRITES: dict[str, Callable[[Op], None]] = {
    **dict.fromkeys(["tensor.cast", "memref.cast"], _rewrite_cast),
    **dict.fromkeys(["tensor.dim", "memref.dim"], _rewrite_dim),
    **dict.fromkeys(["tensor.reshape", "memref.reshape"], _rewrite_reshape),
    **dict.fromkeys(["bufferization.to_tensor", "bufferization.to_buffer"], _rewrite_conversion),
    **dict.fromkeys(["bufferization.clone", "memref.memory_space_cast"], _rewrite_conversion),
    "memref.copy": _rewrite_copy,
}
"""The other ops that accept an unranked operand are valid with a ranked one."""
