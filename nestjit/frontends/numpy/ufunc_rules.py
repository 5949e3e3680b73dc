"""The scalar computation of each ufunc. Its operands already have the dtypes of the loop that NumPy selects."""

import math
import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from nestjit.frontends.numpy.complex_rules import multiply_repeatedly
from nestjit.frontends.numpy.elements import BOOL, FLOAT32, FLOAT64, UINT64, Element, is_float

type Rule = Callable[..., Any]

_MAX_EXPANDED_EXPONENT = 8
"""Up to this integer exponent, repeated multiplication of floats stays within 4 ulp."""
NEGATIVE_POWER_MESSAGE = "Integers to negative integer powers are not allowed."


def _apply(op_name: str, x: Element, *others: Element) -> Element:
    return x.apply(op_name, *others)


def _apply_to_floats(op_name: str, integer_rule: Rule = lambda x: x) -> Rule:
    return lambda x, *others: x.apply(op_name, *others) if is_float(x.dtype) else integer_rule(x, *others)


def _widen_half(rule: Rule) -> Rule:
    """NumPy computes each f16 ufunc in f32, and rounds once. The caller casts the result."""
    return lambda *xs: rule(*(x.astype(FLOAT32) if is_float(x.dtype) and x.dtype.itemsize < 4 else x for x in xs))


def _compare(predicate: str, x: Element, y: Element) -> Element:
    if x.dtype == y.dtype:
        return x.compare(predicate, y)
    # NumPy has exact loops for int64 with uint64.
    is_negative = (x if x.dtype.kind == "i" else y) < 0
    result_if_negative = getattr(operator, predicate)(*((-1, 0) if x.dtype.kind == "i" else (0, -1)))
    return is_negative.select(result_if_negative, x.astype(UINT64).compare(predicate, y.astype(UINT64)))


def _replace_faulting_divisor(y: Element) -> Element:
    """Replace 0, and -1 because of overflow, by 1."""
    if y.constant is not None:
        return y.convert_operand(1) if int(y.constant) in (0, -1) else y
    return (y.equals(0) | y.equals(-1) if y.dtype.kind == "i" else y.equals(0)).select(1, y)


def _divide_truncated(x: Element, y: Element) -> Element:
    return _fix_special_quotients(x, y, x / _replace_faulting_divisor(y))


def _fix_special_quotients(x: Element, y: Element, quotient: Element) -> Element:
    if y.constant is not None and int(y.constant) not in (0, -1):
        return quotient
    return y.equals(0).select(0, y.equals(-1).select(-x, quotient) if y.dtype.kind == "i" else quotient)


def _compute_divmod(x: Element, y: Element) -> tuple[Element, Element]:
    """Round the quotient down, as Python does. An integer division by zero gives 0."""
    if x.dtype.kind == "u":
        return _divide_truncated(x, y), x % _replace_faulting_divisor(y)
    if x.dtype.kind == "i":
        divisor = _replace_faulting_divisor(y)
        remainder = x % divisor
        quotient = _fix_special_quotients(x, y, x.apply("arith.floordivsi", divisor))
        return quotient, (remainder.differs(0) & ((remainder ^ divisor) < 0)).select(remainder + divisor, remainder)
    remainder, zero = x % y, x.convert_operand(0)
    quotient = (x - remainder) / y
    needs_correction = remainder.differs(0) & ((y < 0) ^ (remainder < 0))
    quotient = needs_correction.select(quotient - 1, quotient)
    floor = quotient.apply("math.floor")
    floor = (quotient - floor > 0.5).select(floor + 1, floor)
    floor = y.equals(0).select(x / y, quotient.equals(0).select(zero.apply("math.copysign", x / y), floor))
    signed_remainder = remainder.equals(0).select(zero.apply("math.copysign", y), remainder)
    return floor, needs_correction.select(remainder + y, signed_remainder)


def _compute_power(x: Element, y: Element) -> Element:
    if is_float(x.dtype):
        if y.constant == 0.5:
            return x.apply("math.sqrt")
        if y.constant in range(-_MAX_EXPANDED_EXPONENT, _MAX_EXPANDED_EXPONENT + 1):
            base = x if y.constant >= 0 else x.convert_operand(1) / x
            return multiply_repeatedly(base, abs(int(y.constant)))
        return x.apply("math.powf", y)
    if y.constant is not None:
        if y.constant < 0:
            raise ValueError(NEGATIVE_POWER_MESSAGE)
        return multiply_repeatedly(x, int(y.constant))
    if y.dtype.kind == "i":
        (y >= 0).require(NEGATIVE_POWER_MESSAGE)
        return x.apply("math.ipowi", y)
    # `math.ipowi` takes a signed exponent, so halve it.
    return (x * x).apply("math.ipowi", y >> 1) * (y & 1).equals(0).select(1, x)


def _compute_sign(x: Element) -> Element:
    return (x > 0).select(1, (x < 0).select(-1, abs(x)) if x.dtype.kind != "u" else x)


def _compute_hypot(x: Element, y: Element) -> Element:
    if x.dtype == FLOAT32:
        wide_x, wide_y = x.astype(FLOAT64), y.astype(FLOAT64)
        length = (wide_x * wide_x + wide_y * wide_y).apply("math.sqrt")
    else:
        # Scaling by a power of two is exact, and keeps the squares in range.
        larger = abs(x).maximum(abs(y))
        scale = (larger > 2.0**500).select(2.0**-600, (larger < 2.0**-500).select(2.0**600, x.convert_operand(1)))
        length = (x * scale * (x * scale) + y * scale * (y * scale)).apply("math.sqrt") / scale
    return (abs(x).equals(math.inf) | abs(y).equals(math.inf)).select(math.inf, length)


def _compute_logaddexp(exp_name: str, log_of_base: float, x: Element, y: Element) -> Element:
    difference = x.equals(y).select(0, -abs(x - y))
    return x.maximum(y) + difference.apply(exp_name).apply("math.log1p") * (1 / log_of_base)


def _compute_modf(x: Element) -> tuple[Element, Element]:
    integral = x.apply("math.trunc")
    return abs(x).equals(math.inf).select(0, x - integral).apply("math.copysign", x), integral


def _has_sign_bit(x: Element) -> Element:
    return x.apply("arith.bitcast", dtype=np.dtype(f"i{x.dtype.itemsize}")) < 0


def _compute_reciprocal(x: Element) -> Element:
    return x.convert_operand(1) / x if is_float(x.dtype) else _divide_truncated(x.convert_operand(1), x)


def _classify_float(op_name: str, integer_result: bool) -> Rule:
    return lambda x: (
        x.apply(op_name, dtype=BOOL) if is_float(x.dtype) else Element.create_constant(x.builder, integer_result, BOOL)
    )


def _apply_to_booleans(function: Rule) -> Rule:
    return lambda *xs: function(*(x.astype(BOOL) for x in xs))


_MATH_NAMES = "exp exp2 expm1 log log2 log10 log1p sqrt cbrt sin cos tan sinh cosh tanh copysign erf erfc"
_INVERSE_NAMES = "sin cos tan tan2 sinh cosh tanh"
COMPARISONS = {
    "less": "lt",
    "less_equal": "le",
    "greater": "gt",
    "greater_equal": "ge",
    "equal": "eq",
    "not_equal": "ne",
}

RULES: dict[str, Rule] = {
    **{name: partial(_apply, f"math.{name}") for name in _MATH_NAMES.split()},
    **{f"arc{name}": partial(_apply, f"math.a{name}") for name in _INVERSE_NAMES.split()},
    **{name: partial(_compare, predicate) for name, predicate in COMPARISONS.items()},
    **{name: _apply_to_floats(f"math.{name}") for name in ("floor", "ceil", "trunc")},
    **dict.fromkeys(("positive", "conjugate"), lambda x: x),
    **dict.fromkeys(("absolute", "fabs"), abs),
    **dict.fromkeys(("power", "float_power"), _widen_half(_compute_power)),
    **dict.fromkeys(("deg2rad", "radians"), _widen_half(lambda x: x * (math.pi / 180))),
    **dict.fromkeys(("rad2deg", "degrees"), _widen_half(lambda x: x * (180 / math.pi))),
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
    "negative": operator.neg,
    "square": lambda x: x * x,
    "reciprocal": _compute_reciprocal,
    "divmod": _widen_half(_compute_divmod),
    "floor_divide": _widen_half(lambda x, y: _compute_divmod(x, y)[0]),
    "remainder": _widen_half(lambda x, y: _compute_divmod(x, y)[1]),
    "fmod": lambda x, y: x % (y if is_float(y.dtype) else _replace_faulting_divisor(y)),
    "modf": _compute_modf,
    "rint": _apply_to_floats("math.roundeven"),
    "sign": _compute_sign,
    "signbit": _has_sign_bit,
    "heaviside": lambda x, y: x.equals(0).select(y, (x < 0).select(0, _compute_sign(x))),
    "maximum": Element.maximum,
    "minimum": Element.minimum,
    "fmax": _apply_to_floats("arith.maxnumf", Element.maximum),
    "fmin": _apply_to_floats("arith.minnumf", Element.minimum),
    "hypot": _widen_half(_compute_hypot),
    "logaddexp": _widen_half(partial(_compute_logaddexp, "math.exp", 1.0)),
    "logaddexp2": _widen_half(partial(_compute_logaddexp, "math.exp2", math.log(2))),
    "isnan": Element.is_nan,
    "isinf": _classify_float("math.isinf", False),
    "isfinite": _classify_float("math.isfinite", True),
    "bitwise_and": operator.and_,
    "bitwise_or": operator.or_,
    "bitwise_xor": operator.xor,
    "bitwise_count": lambda x: abs(x).apply("math.ctpop"),
    "invert": operator.invert,
    "left_shift": operator.lshift,
    "right_shift": operator.rshift,
    "logical_and": _apply_to_booleans(operator.and_),
    "logical_or": _apply_to_booleans(operator.or_),
    "logical_xor": _apply_to_booleans(operator.xor),
    "logical_not": _apply_to_booleans(operator.invert),
    # These ufuncs, and `erf` and `erfc` above, are those of `scipy.special`.
    "expit": lambda x: x.convert_operand(1) / ((-x).apply("math.exp") + 1),
    "ndtr": lambda x: (x * -math.sqrt(0.5)).apply("math.erfc") * 0.5,
    "xlogy": lambda x, y: (x.equals(0) & ~y.is_nan()).select(0, x * y.apply("math.log")),
}
"""By the ufunc's name."""
