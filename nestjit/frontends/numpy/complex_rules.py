"""The scalar computation of each ufunc on complex operands."""

import math
import operator
from collections.abc import Callable
from typing import Any

from nestjit.frontends.numpy.elements import BOOL, Element

_MAX_EXPANDED_EXPONENT = 100
"""Below this integer exponent, NumPy also multiplies repeatedly."""


def multiply_repeatedly(x: Element, exponent: int) -> Element:
    if exponent < 2:
        return x if exponent else x.convert_operand(1)
    half = multiply_repeatedly(x, exponent // 2)
    return half * half * x if exponent % 2 else half * half


def _compute_power(x: Element, y: Element) -> Element:
    if y.constant not in range(1 - _MAX_EXPANDED_EXPONENT, _MAX_EXPANDED_EXPONENT):
        return x.apply("complex.sqrt") if y.constant == 0.5 else x.apply("complex.pow", y)
    power = multiply_repeatedly(x, abs(int(y.constant.real)))
    return power if y.constant.real >= 0 else x.convert_operand(1) / power


def _define_unary(name: str) -> Callable[[Element], Element]:
    return lambda x: x.apply(f"complex.{name}")


def _classify_parts(op_name: str, combine: Callable[..., Any]) -> Callable[..., Any]:
    return lambda x: combine(*(part.apply(op_name, dtype=BOOL) for part in (x.real, x.imag)))


COMPLEX_RULES: dict[str, Callable[..., Any]] = {
    **{
        name: _define_unary(name)
        for name in ("exp", "expm1", "log", "log1p", "sqrt", "sin", "cos", "tan", "tanh", "sign")
    },
    "absolute": lambda x: x.apply("complex.abs", dtype=x.real.dtype),
    "conjugate": _define_unary("conj"),
    "negative": _define_unary("neg"),
    "power": _compute_power,
    "reciprocal": lambda x: x.convert_operand(1) / x,
    "log2": lambda x: x.apply("complex.log") * (1 / math.log(2)),
    "log10": lambda x: x.apply("complex.log") * (1 / math.log(10)),
    "rint": lambda x: x.real.apply("math.roundeven").create_complex(x.imag.apply("math.roundeven")),
    "isinf": _classify_parts("math.isinf", operator.or_),
    "isfinite": _classify_parts("math.isfinite", operator.and_),
}
"""By the ufunc's name. Any other rule either works on complex elements as it is, or raises `UnsupportedError`."""
