"""Builders of scans, scatters and sorts on tensors, for the front ends."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from nestjit.analysis.indices import compute_shape
from nestjit.dialects.scalar import FLOAT_PREDICATES
from nestjit.ir.affine import AffineMap
from nestjit.ir.attributes import Attribute, DenseArray, IntegerAttr
from nestjit.ir.builder import Builder
from nestjit.ir.core import Block, Op, Value
from nestjit.ir.index import ONE, Index
from nestjit.ir.types import I1, I64, FloatType, Type
from nestjit.transforms import build

type BodyBuilder = Callable[[Builder, list[Value]], Value]
"""Builds the ops of a body from its arguments, and returns the value to yield."""


class IndexOperand(NamedTuple):
    """An integer tensor of subscripts, and the dimension of the updates that each of its dimensions follows."""

    tensor: Value
    dimensions: Sequence[int]


def _create_op(
    builder: Builder, name: str, inputs: Sequence[Value], outputs: Sequence[Value], attributes: dict[str, Attribute],
    argument_types: Sequence[Type], build_body: BodyBuilder,
) -> Op:  # fmt: skip
    body = Block(argument_types)
    body_builder = Builder(body, location=builder.location)
    body_builder.create("iree_linalg_ext.yield", {"operands": build_body(body_builder, list(body.arguments))})
    operands, types = {"inputs": inputs, "outputs": outputs}, [output.type for output in outputs]
    return builder.create(f"iree_linalg_ext.{name}", operands, types, attributes, [body])


def create_empty_like(builder: Builder, value: Value) -> Value:
    empty = build.create_empty(builder, compute_shape(value), value.shaped_type.element)
    return build.create_cast(builder, empty, value.type)


def _apply_combiner(builder: Builder, combiner: str | BodyBuilder, operands: list[Value]) -> Value:
    return (
        build.create_scalar_op(builder, combiner, *operands)
        if isinstance(combiner, str)
        else combiner(builder, operands)
    )


def create_scan(builder: Builder, source: Value, dimension: int, combiner: str | BodyBuilder) -> Value:
    """Return the inclusive scan of `source`. `combiner` is an op name, or a builder that takes (prefix, element)."""

    def build_body(body_builder: Builder, arguments: list[Value]) -> Value:
        return _apply_combiner(body_builder, combiner, arguments)

    element, sizes = source.shaped_type.element, compute_shape(source)
    accumulator = build.create_empty(builder, sizes[:dimension] + sizes[dimension + 1 :], element)
    outputs = [create_empty_like(builder, source), accumulator]
    attributes: dict[str, Attribute] = {"dimension": IntegerAttr(dimension), "inclusive": True}
    return _create_op(builder, "scan", [source], outputs, attributes, [element] * 2, build_body).results[0]


def create_iota(builder: Builder, sizes: Sequence[Index], dimension: int) -> Value:
    """Return an i64 tensor in which each element is its own subscript along `dimension`."""

    def build_body(body_builder: Builder, _: list[Value]) -> list[Value]:
        index = build.create_linalg_index(body_builder, dimension)
        return [build.create_scalar_op(body_builder, "arith.index_cast", index, type_=I64)]

    output, identity = build.create_empty(builder, sizes, I64), AffineMap.create_identity(len(sizes))
    return build.create_generic(builder, [], [output], [identity], [False] * len(sizes), build_body).result


def _broadcast_indices(builder: Builder, operand: IndexOperand, sizes: Sequence[Index]) -> Value:
    def build_body(body_builder: Builder, elements: list[Value]) -> list[Value]:
        if elements[0].type == I64:
            return elements[:1]
        return [build.create_scalar_op(body_builder, "arith.extsi", elements[0], type_=I64)]

    maps = [AffineMap.create_projection(len(sizes), operand.dimensions), AffineMap.create_identity(len(sizes))]
    output = build.create_empty(builder, sizes, I64)
    return build.create_generic(builder, [operand.tensor], [output], maps, [False] * len(sizes), build_body).result


def create_scatter(
    builder: Builder,
    dest: Value,
    updates: Value,
    subscripts: Sequence[int | IndexOperand],
    combiner: str | BodyBuilder | None = None,
) -> Value:
    """Return `dest` with each element of `updates`, in row-major order, combined into the element at `subscripts`.

    The subscript for each dimension of `dest` is a dimension of `updates`, or an `IndexOperand`. `combiner` is the name
    or the builder of an op that takes the old element and the update, or None to replace the element.
    """
    sizes, subscripts = compute_shape(updates), list(subscripts)
    indexed = {dimension for item in subscripts if isinstance(item, IndexOperand) for dimension in item.dimensions}
    while (
        len(subscripts) > 1 and subscripts[-1] == len(sizes) - 1 and len(sizes) - 1 not in (*indexed, *subscripts[:-1])
    ):
        del subscripts[-1], sizes[-1]  # a window dimension
    columns = [
        create_iota(builder, [*sizes, ONE], item)
        if isinstance(item, int)
        else _broadcast_indices(builder, item, [*sizes, ONE])
        for item in subscripts
    ]
    indices = columns[0]
    if len(columns) > 1:
        type_ = indices.shaped_type.with_shape([*indices.shaped_type.shape[:-1], len(columns)])
        indices = builder.create_value("tensor.concat", {"inputs": columns}, type_, {"dim": IntegerAttr(len(sizes))})

    def build_body(body_builder: Builder, arguments: list[Value]) -> Value:
        return _apply_combiner(body_builder, combiner, arguments[::-1]) if combiner else arguments[0]

    attributes: dict[str, Attribute] = {
        "dimension_map": DenseArray(tuple(range(len(columns)))),
        "unique_indices": False,
    }
    types = [dest.shaped_type.element] * 2
    return _create_op(builder, "scatter", [updates, indices], [dest], attributes, types, build_body).result


def create_sort(
    builder: Builder, operands: Sequence[Value], dimension: int, *, descending: bool = False, unsigned: bool = False
) -> list[Value]:
    """Return `operands` stably sorted by the first one. As in NumPy and PyTorch, NaN is the greatest key."""

    def build_body(body_builder: Builder, arguments: list[Value]) -> Value:
        lhs, rhs = (arguments[1], arguments[0]) if descending else arguments[:2]
        if isinstance(lhs.type, FloatType):
            predicate = {"predicate": IntegerAttr(FLOAT_PREDICATES.index("olt"))}
            return body_builder.create_value("arith.cmpf", {"operands": [lhs, rhs]}, I1, predicate)
        return build.create_cmpi(body_builder, "ult" if unsigned or lhs.type == I1 else "slt", lhs, rhs)

    outputs = [create_empty_like(builder, operand) for operand in operands]
    types = [operand.shaped_type.element for operand in operands for _ in range(2)]
    attributes: dict[str, Attribute] = {"dimension": IntegerAttr(dimension), "is_stable": True}
    return _create_op(builder, "sort", operands, outputs, attributes, types, build_body).results
