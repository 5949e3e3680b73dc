"""Specializing a function on the sizes and the layouts of its tensor arguments. The function must have no callers."""

from collections.abc import Sequence
from typing import NamedTuple

from nestjit.ir.affine import AffineMap
from nestjit.ir.builder import Builder
from nestjit.ir.core import Mixed, Op, Value
from nestjit.ir.types import INDEX, FunctionType, Shape
from nestjit.transforms import build
from nestjit.transforms.rewriter import Rewriter
lazy from nestjit.transforms.canonicalize import canonicalize
lazy from nestjit.transforms.guards import insert_guards


class ArgumentLayout(NamedTuple):
    """States that `x.transpose(permutation)` is a unit-stride slice of a row-major tensor."""

    permutation: tuple[int, ...]
    sliced_dimensions: tuple[int, ...] = ()
    """The dimensions of the row-major tensor that the slice does not span."""


def refine_argument_size(function: Op, index: int, dimension: int, size: int) -> None:
    """Give `dimension` of argument `index` the static `size`, and propagate it."""
    argument = function.body.arguments[index]
    type_, users = argument.shaped_type, argument.users
    argument.type = type_.with_shape([*type_.shape[:dimension], size, *type_.shape[dimension + 1 :]])
    _replace_argument(function, argument, users, build.create_cast(_create_entry_builder(function), argument, type_))
    insert_guards(function)  # Canonicalization erases ops, and their run-time checks with them.
    canonicalize(function, Rewriter())


def set_argument_layout(function: Op, index: int, layout: ArgumentLayout) -> None:
    """Make argument `index` the row-major tensor of `layout`.

    Two `index` arguments are appended for each sliced dimension: the offset and the size.
    """
    argument, builder = function.body.arguments[index], _create_entry_builder(function)
    type_, users = argument.shaped_type, argument.users
    shape = tuple(type_.shape[dimension] for dimension in layout.permutation)
    argument.type = type_.with_shape(
        None if dimension in layout.sliced_dimensions else size for dimension, size in enumerate(shape)
    )
    value = _create_slice(builder, argument, shape, layout.sliced_dimensions) if layout.sliced_dimensions else argument
    if list(layout.permutation) != sorted(layout.permutation):
        value = _create_inverse_transpose(builder, value, layout.permutation)
    _replace_argument(function, argument, users, value)


def _create_slice(builder: Builder, source: Value, shape: Shape, sliced_dimensions: Sequence[int]) -> Value:
    offsets, sizes = list[Mixed](), list[Mixed]()
    for dimension, static_size in enumerate(shape):
        if dimension in sliced_dimensions:
            offset, size = builder.block.add_argument(INDEX), builder.block.add_argument(INDEX)
            offsets.append(offset)
            sizes.append(size if static_size is None else static_size)
        else:
            offsets.append(0)
            sizes.append(build.create_dim(builder, source, dimension))
    return build.create_extract_slice(builder, source, offsets, sizes)


def _create_inverse_transpose(builder: Builder, source: Value, permutation: Sequence[int]) -> Value:
    rank = len(permutation)
    sizes = [build.create_dim(builder, source, permutation.index(dimension)) for dimension in range(rank)]
    output = build.create_empty(builder, sizes, source.shaped_type.element)
    maps = [AffineMap.create_projection(rank, permutation), AffineMap.create_identity(rank)]
    return build.create_generic(builder, [source], [output], maps, [False] * rank, lambda _, values: values[:1]).result


def _create_entry_builder(function: Op) -> Builder:
    return Builder(function.body, function.body.first, function.location)


def _replace_argument(function: Op, argument: Value, users: Sequence[Op], replacement: Value) -> None:
    """Replace `argument` in `users`, and update the type of `function` to match its block arguments."""
    for user in users:
        user.remap_operands({argument: replacement})
    inputs = tuple(value.type for value in function.body.arguments)
    results = function.get_attribute("function_type", FunctionType).results
    function.attributes["function_type"] = FunctionType(inputs, results)
