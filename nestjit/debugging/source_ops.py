"""Describing the loop nests of a compiled function by the source ops from which they derive."""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from nestjit.dialects.structured import as_structured_op
from nestjit.ir.core import Op
from nestjit.ir.errors import Location
from nestjit.ir.types import ShapedType, get_element_type
from nestjit.loop_ir.ast import Origin

_MAX_LISTED_LINES = 3
_MAX_LAYER_LENGTH = 36


class NestDescription(NamedTuple):
    kind: str
    """What the nest computes, such as "matmul" or "softmax max"."""
    shape: str
    """The untiled shape of the result, and the sizes of the reduction loops: "128x256 k=64"."""
    layer: str
    """The name in the op's `loc(...)`, or its line of Python, or ""."""
    element: str
    """The element type of the op's first operand, or ""."""


class SourceOps:
    """The ops of a module before its schedule, by the locations that derived ops keep."""

    def __init__(self, module: Op) -> None:
        # In a module that was rewritten earlier, slices and loops share the number of their structured op.
        ops = sorted(module.walk(), key=lambda op: as_structured_op(op) is not None)
        self._ops_by_number = {op.id.source_number: op for op in ops if op.id}

    def find_op(self, location: Location | None) -> Op | None:
        return self._ops_by_number.get(location.op_id.source_number) if location and location.op_id else None

    def describe_nest(self, origin: Origin) -> NestDescription:
        op = self.find_op(origin.location)
        kind = origin.kind or origin.op_name.removeprefix("tensor.").removeprefix("iree_linalg_ext.")
        element = str(get_element_type(op.operands[0].type)) if op and op.operands else ""
        return NestDescription(
            kind, format_op_shape(op, kind != "fill") if op else "", get_layer_name(origin.location), element
        )


def format_op_shape(op: Op, has_reduction_sizes: bool = True) -> str:
    def format_sizes(sizes: Iterable[int | None]) -> str:
        return "x".join("?" if size is None else str(size) for size in sizes)

    view = as_structured_op(op)
    types = (value.type for value in (view.outputs if view else (*op.results, *op.operands)))
    shape = next((format_sizes(type_.shape) for type_ in types if isinstance(type_, ShapedType)), "")
    if view is None or not has_reduction_sizes or not any(view.is_reduction):
        return shape
    loops = zip(view.get_loop_bound_sources(), view.is_reduction)
    sizes = (operand.shaped_type.shape[dimension] for (operand, dimension), is_reduction in loops if is_reduction)
    return f"{shape} k={format_sizes(sizes)}".lstrip()


def get_layer_name(location: Location | None) -> str:
    if location is None:
        return ""
    if location.op_id and location.op_id.layer_name:
        return location.op_id.layer_name
    return location.line_excerpt.strip() if location.file_name.endswith(".py") else ""


def format_layer_names(names: Iterable[str]) -> str:
    """Return one label for the layers of a group. Indices that differ become `*`, as in "blocks.*.attention"."""
    first_name, *other_names = dict.fromkeys(filter(None, names)) or [""]
    label, suffix = first_name, f" +{len(other_names)}" * bool(other_names)
    split_names = [re.split(r"(?<![:\d])(\d+)", name) for name in (first_name, *other_names)]
    if len({tuple(parts[::2]) for parts in split_names}) == 1:
        label, suffix = "".join(parts[0] if len(set(parts)) == 1 else "*" for parts in zip(*split_names)), ""
    if len(label) > _MAX_LAYER_LENGTH:
        label = f"{label[: _MAX_LAYER_LENGTH // 2 - 1]}…{label[-_MAX_LAYER_LENGTH // 2 :]}"
    return label + suffix


def format_line_numbers(lines: Sequence[int | None]) -> str:
    numbers = sorted(set(filter(None, lines)))
    return ", ".join(map(str, numbers[:_MAX_LISTED_LINES])) + ", …" * (len(numbers) > _MAX_LISTED_LINES)
