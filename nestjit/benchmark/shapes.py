"""Resolving the `shapes` option to a static shape for each argument."""

import operator
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from nestjit.ir.core import Op
from nestjit.ir.errors import ArgumentError
from nestjit.ir.types import ComplexType, FloatType, Shape, ShapedType, get_shape
from nestjit.semantics.arguments import describe_argument

type Shapes = int | Mapping[Any, int | Sequence[int | None] | None]
"""One size for every `?`, or a shape per argument name or index, where the key "?" is the default size.

A None in a shape takes the default size. For an integer argument, such as a loop bound, the shape is its value.
"""


def resolve_shapes(function: Op, shapes: Shapes | None) -> list[tuple[int, ...]]:
    """Return the shape of each argument, or `(value,)` for an integer argument whose value `shapes` specifies."""
    shapes_by_key = _normalize_shapes(shapes)
    default_size = _convert_size(shapes_by_key.pop("?")) if "?" in shapes_by_key else None
    parameters, resolved_shapes = function.body.arguments, list[Shape]()
    for index, parameter in enumerate(parameters):
        keys = [key for key in (str(parameter.name), str(index), f"arg{index}") if key in shapes_by_key]
        shape = _resolve_shape(function, index, shapes_by_key.pop(keys[0])) if keys else get_shape(parameter.type)
        resolved_shapes.append(tuple(default_size if size is None else size for size in shape))
    names = [parameter.name or str(index) for index, parameter in enumerate(parameters)]
    if shapes_by_key:
        valid_names = ", ".join(f"%{name}" for name in names)
        message = f"unknown argument {next(iter(shapes_by_key))} in shapes; expected one of: {valid_names}"
        raise ArgumentError(message, function.location)
    if unresolved_shapes := {name: shape for name, shape in zip(names, resolved_shapes) if None in shape}:
        raise ArgumentError(_format_missing_sizes(function, unresolved_shapes), function.location)
    return [tuple(size or 0 for size in shape) for shape in resolved_shapes]


def bind_default_size(shapes: Shapes | None, size: int) -> Shapes:
    """Return `shapes` with `size` as the default for each unspecified dynamic dimension."""
    shapes_by_key = _normalize_shapes(shapes)
    if "?" in shapes_by_key:
        raise ArgumentError("a size sweep sets the default for dynamic sizes, so each shape needs an argument name")
    return shapes_by_key | {"?": size}


def _normalize_shapes(shapes: Shapes | None) -> dict[str, Any]:
    if isinstance(shapes, Mapping):
        return {str(key).lstrip("%"): shape for key, shape in shapes.items()}
    if isinstance(shapes, Iterable):
        raise ArgumentError(
            f"shapes must be an integer or a mapping such as {{'a': (64, 32)}}, got {shapes!r}\n"
            "To time several sizes, use sweep(sizes=...)."
        )
    return {} if shapes is None else {"?": shapes}


def _convert_size(size: Any) -> int | None:
    if size is not None and not (hasattr(size, "__index__") and size >= 0):
        raise ArgumentError(f"a size must be a non-negative integer, got {size!r}")
    return None if size is None else operator.index(size)


def _resolve_shape(function: Op, index: int, specification: object) -> Shape:
    type_ = function.body.arguments[index].type
    shape = tuple(
        map(
            _convert_size,
            specification
            if isinstance(specification, Iterable) and not isinstance(specification, str)
            else [specification],
        )
    )
    is_integer = not isinstance(type_, ShapedType | FloatType | ComplexType)
    expected_shape = (None,) if is_integer else get_shape(type_)
    if len(shape) != len(expected_shape) or any(
        None not in pair and pair[0] != pair[1] for pair in zip(expected_shape, shape)
    ):
        message = f"{describe_argument(function, index)} has type {type_}, which is incompatible with shape {shape}"
        raise ArgumentError(message, function.location)
    return tuple(static_size if size is None else size for static_size, size in zip(expected_shape, shape))


def _format_missing_sizes(function: Op, unresolved_shapes: Mapping[str, Shape]) -> str:
    size_texts = {
        name: ["N" if size is None else str(size) for size in shape] for name, shape in unresolved_shapes.items()
    }
    flags = " ".join(f"--shape {name}={'x'.join(sizes)}" for name, sizes in size_texts.items())
    entries = ", ".join(f"{name!r}: [{', '.join(sizes)}]" for name, sizes in size_texts.items())
    return (
        f"cannot generate inputs: the dynamic sizes of @{function.attributes['sym_name']} are unspecified\n"
        f"Pass {flags}, or --shape N for all of them.\n"
        f"In Python, pass shapes={{{entries}}}, or shapes=N."
    )
