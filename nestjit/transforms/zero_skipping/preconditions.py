"""The conditions under which a floating-point sum is unchanged by omitting terms `0 * weight`.

Every weight must be finite, or the term is NaN. No initial value may be -0, which a term of +0 would change to +0.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto
from functools import reduce

lazy import numpy as np

from nestjit.analysis.element_sources import find_element_source
from nestjit.dialects.scalar import get_constant_value
from nestjit.ir.attributes import DenseElements
from nestjit.ir.builder import Builder
from nestjit.ir.core import Value
from nestjit.ir.types import I32, INDEX, FloatType, get_element_type
from nestjit.transforms import build, named_ops
from nestjit.transforms.rewrite_utils import get_defining_op
from nestjit.transforms.zero_skipping.matching import Convolution

MAX_BOUNDED_MAGNITUDE = 2.0**40


class Violation(Enum):
    NON_FINITE = auto()
    UNBOUNDED = auto()
    """NaN, or at least `MAX_BOUNDED_MAGNITUDE` in magnitude."""
    NEGATIVE_ZERO = auto()


_MAGNITUDE_LIMITS = {Violation.NON_FINITE: math.inf, Violation.UNBOUNDED: MAX_BOUNDED_MAGNITUDE}


@dataclass(frozen=True)
class Precondition:
    """No element of `value`, a tensor or a scalar, is a `violation`."""

    value: Value
    violation: Violation

    def evaluate(self) -> bool | None:
        """Return whether the precondition holds, or None unless `value` is constant."""
        constant = get_defining_op(self.value, "arith.constant")
        if constant is None:
            return None
        attribute = constant.attributes["value"]
        if isinstance(attribute, DenseElements):
            elements = attribute.get_stored_elements()
        else:
            elements = np.array(get_constant_value(self.value))
        if limit := _MAGNITUDE_LIMITS.get(self.violation):
            return bool((np.abs(elements) < limit).all())
        return not np.signbit(elements[elements == 0]).any()


def get_preconditions(convolution: Convolution) -> list[Precondition]:
    view = convolution.view
    if not isinstance(view.outputs[0].shaped_type.element, FloatType):
        return []
    return [
        Precondition(find_element_source(view.inputs[convolution.filter_index]), Violation.NON_FINITE),
        Precondition(find_element_source(view.outputs[0]), Violation.NEGATIVE_ZERO),
    ]


def build_violation_flag(builder: Builder, preconditions: Sequence[Precondition]) -> Value:
    """Build an index that is 0 if all `preconditions` hold, and otherwise 1."""
    flags = [_build_reduction(builder, precondition) for precondition in preconditions]
    flag = reduce(lambda lhs, rhs: build.create_scalar_op(builder, "arith.ori", lhs, rhs), flags)
    return build.create_scalar_op(builder, "arith.index_cast", flag, type_=INDEX)


def _build_reduction(builder: Builder, precondition: Precondition) -> Value:
    """Build an i32 that is 1 if an element violates `precondition`, and otherwise 0."""
    value = precondition.value
    element_type = get_element_type(value.type)

    def build_body(body: Builder, arguments: list[Value]) -> list[Value]:
        element, flag = arguments
        if limit := _MAGNITUDE_LIMITS.get(precondition.violation):
            is_violation = _create_cmpf(body, "uge", build.create_scalar_op(body, "math.absf", element), limit)
        else:
            sign = build.create_scalar_op(body, "math.copysign", build.create_constant(body, 1, element_type), element)
            conditions = _create_cmpf(body, "oeq", element, 0), _create_cmpf(body, "olt", sign, 0)
            is_violation = build.create_scalar_op(body, "arith.andi", *conditions)
        extended = build.create_scalar_op(body, "arith.extui", is_violation, type_=I32)
        return [build.create_scalar_op(body, "arith.ori", flag, extended)]

    return named_ops.build_full_reduction(builder, value, build.create_constant(builder, 0, I32), build_body)


def _create_cmpf(builder: Builder, predicate: str, lhs: Value, rhs: float) -> Value:
    return build.create_cmpf(builder, predicate, lhs, build.create_constant(builder, rhs, lhs.type))
