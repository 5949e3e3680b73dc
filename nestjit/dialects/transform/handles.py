"""The type constraints of the transform dialect, and the definition that most transform ops share."""

import math
import re
from collections.abc import Mapping
from typing import Any

from nestjit.dialects.constraints import Constraint
from nestjit.dialects.definition import Property, ValueGroup, define_op, prefix_names, repeated, variadic
from nestjit.ir.types import OpaqueType


def _create_opaque_constraint(description: str, pattern: str) -> Constraint:
    return Constraint(
        description, lambda type_: isinstance(type_, OpaqueType) and re.fullmatch(pattern, type_.text) is not None
    )


OP_HANDLE = _create_opaque_constraint(
    "an op handle, such as !transform.any_op", r'!transform\.(any_op|op<\s*"[^"]*"\s*>)|!pdl\.operation'
)
VALUE_HANDLE = _create_opaque_constraint("a !transform.any_value", r"!transform\.any_value")
ANY_PARAM = _create_opaque_constraint(
    "a parameter, such as !transform.param<i64>", r"!transform\.(any_param|param<\s*\w+\s*>|affine_map|type)"
)
ANY_HANDLE_OR_PARAM = OP_HANDLE | VALUE_HANDLE | ANY_PARAM
OP_HANDLE_OR_PARAM = OP_HANDLE | ANY_PARAM
SIGNATURE_FORMAT = "$attributes : $operands:signature"


def mixed_size_list(static_attribute: str) -> ValueGroup:
    return ValueGroup(OP_HANDLE_OR_PARAM, 0, math.inf, static_attribute, omits_empty_static=True)


def define_transform_op(
    names: str,
    format: str = "$target",
    results: str = "",
    properties: Mapping[str, Constraint | Property] | None = None,
    operands: Mapping[str, Constraint | ValueGroup] | None = None,
    **fields: Any,
) -> None:
    """Define transform ops that map `target` and `operands` to handles. A star in `results` marks a variadic one."""
    result_count = max(1, len(results.split()))
    define_op(
        prefix_names("transform.", names),
        f"{format} {SIGNATURE_FORMAT}",
        {"target": OP_HANDLE, **(operands or {})},
        variadic(OP_HANDLE, min_count=result_count - 1) if "*" in results else repeated(result_count, OP_HANDLE),
        properties,
        result_names=results if result_count > 1 else "",
        **fields,
    )
