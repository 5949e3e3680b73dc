"""The float operations whose result is exact or correctly rounded."""

import math
import operator
from functools import partial

from nestjit.backend.intrinsics.arithmetic.conversions import extend_float
from nestjit.backend.intrinsics.arithmetic.error_free import add_with_error
from nestjit.backend.intrinsics.arithmetic.fallbacks import Primitive, add_slow_path, wrap_libm_function
from nestjit.backend.intrinsics.arithmetic.half_precision import (
    HALF_TYPES,
    promote_basic_op_to_f32,
    promote_to_f32,
    truncate_to_half,
)
from nestjit.backend.intrinsics.vector_value import FRACTION_BITS, VectorValue, encode_float
from nestjit.ir.types import F64


def _get_sign_mask(x: VectorValue) -> int:
    return 1 << (x.type.width - 1)


def _get_magnitude_bits(x: VectorValue) -> VectorValue:
    return x.bits & ~_get_sign_mask(x)


def _negate(x: VectorValue) -> VectorValue:
    return (x.bits ^ _get_sign_mask(x)).bitcast(x.type) if x.type in HALF_TYPES else -x


def _abs(x: VectorValue) -> VectorValue:
    return _get_magnitude_bits(x).bitcast(x.type) if x.type in HALF_TYPES else abs(x)


def copy_sign(magnitude: VectorValue, sign: VectorValue) -> VectorValue:
    return (_get_magnitude_bits(magnitude) | (sign.bits & _get_sign_mask(sign))).bitcast(magnitude.type)


def _maximum(lhs: VectorValue, rhs: VectorValue) -> VectorValue:
    """Return the IEEE maximum. On x86 this is faster than `llvm.maximum`: two instructions for a constant `rhs`."""
    if lhs.is_arm:
        return lhs.call_intrinsic("maximum", rhs)
    # The sign bit is set only if both operands are negative, so that +0 is greater than -0.
    maximum_bits = lhs.clamp_min(rhs).bits & (rhs.bits | ~_get_sign_mask(rhs))
    return (maximum_bits | rhs.is_nan().cast("sext", rhs.bits.type)).bitcast(lhs.type)


def _minimum(lhs: VectorValue, rhs: VectorValue) -> VectorValue:
    if lhs.is_arm:
        return lhs.call_intrinsic("minimum", rhs)
    # The two operand orders differ only for a NaN or two zeros, where the bitwise OR yields a NaN or -0.
    return (lhs.clamp_max(rhs).bits | rhs.clamp_max(lhs).bits).bitcast(lhs.type)


def _compute_half_extremum(
    lhs: VectorValue, rhs: VectorValue, default_intrinsic: str, negative_intrinsic: str
) -> VectorValue:
    """Return the maximum or minimum of f16 or bf16 values by comparing their bits, without conversion.

    Floats are ordered like signed integers, except that the order of two negative values is reversed.
    """
    extremum = ((lhs.bits & rhs.bits) < 0).select(
        lhs.bits.call_intrinsic(negative_intrinsic, rhs.bits), lhs.bits.call_intrinsic(default_intrinsic, rhs.bits)
    )
    magnitude = _get_magnitude_bits(lhs).call_intrinsic("smax", _get_magnitude_bits(rhs))
    return (magnitude > encode_float(math.inf, lhs.type)).select(magnitude, extremum).bitcast(lhs.type)


def _maximum_number(lhs: VectorValue, rhs: VectorValue) -> VectorValue:
    return rhs.is_nan().select(lhs, rhs.clamp_min(lhs))


def _minimum_number(lhs: VectorValue, rhs: VectorValue) -> VectorValue:
    return rhs.is_nan().select(lhs, rhs.clamp_max(lhs))


def _round_to_integral(x: VectorValue, *, intrinsic: str) -> VectorValue:
    """Round `x` with `llvm.<intrinsic>`. The fence stops LLVM from narrowing it to a scalarized f16 operation."""
    return x.call_intrinsic("arithmetic.fence").call_intrinsic(intrinsic)


def _remainder(lhs: VectorValue, rhs: VectorValue) -> VectorValue:
    """Return `fmod(lhs, rhs)`. One FMA is exact if the quotient is representable; it may be rounded up by 1."""
    if not lhs.has_fma:
        return wrap_libm_function("fmod")(lhs, rhs)
    dividend, divisor = abs(lhs), abs(rhs)
    quotient = (dividend / divisor).call_intrinsic("trunc")
    remainder = (-quotient).multiply_add(divisor, dividend)
    fast_result = copy_sign((remainder < 0).select(remainder + divisor, remainder), lhs)
    is_fast_path = (quotient < 2.0 ** FRACTION_BITS[lhs.type]) & (divisor < math.inf)
    return add_slow_path(~is_fast_path, lambda: [wrap_libm_function("fmod")(lhs, rhs)], [fast_result])[0]


def _fused_multiply_add(lhs: VectorValue, rhs: VectorValue, addend: VectorValue) -> VectorValue:
    if lhs.type not in HALF_TYPES:
        return lhs.call_intrinsic("fma", rhs, addend)
    rounded_sum, error = add_with_error(extend_float(lhs, F64) * extend_float(rhs, F64), extend_float(addend, F64))
    # Round the sum to odd, so that a tiny addend still breaks a tie.
    toward_zero = rounded_sum.bits + ((rounded_sum.bits ^ error.bits) >> 63)
    return truncate_to_half(error.compare("one", 0).select((toward_zero | 1).bitcast(F64), rounded_sum), lhs.type)


def _compare_with_infinity(x: VectorValue, *, predicate: str) -> VectorValue:
    return _get_magnitude_bits(x).compare(predicate, encode_float(math.inf, x.type))


def _is_normal(x: VectorValue) -> VectorValue:
    return (_get_magnitude_bits(x) >= 1 << FRACTION_BITS[x.type]) & _compare_with_infinity(x, predicate="slt")


_F32_F64_PRIMITIVES: dict[str, Primitive] = {
    "remf": _remainder,
    "sqrt": lambda x: x.call_intrinsic("sqrt"),
    "maxnumf": _maximum_number,
    "minnumf": _minimum_number,
    "clampf": lambda x, low, high: _maximum(_minimum(x, high), low),
    **{name: partial(_round_to_integral, intrinsic=name) for name in ("ceil", "floor", "trunc", "round")},
    # Equivalent in the default rounding mode, and available in every libm.
    "roundeven": partial(_round_to_integral, intrinsic="rint"),
    "isnan": VectorValue.is_nan,
}

PRIMITIVES: dict[str, Primitive] = {
    **{name: promote_to_f32(operation) for name, operation in _F32_F64_PRIMITIVES.items()},
    "maximumf": lambda lhs, rhs: (
        _compute_half_extremum(lhs, rhs, "smax", "smin") if lhs.type in HALF_TYPES else _maximum(lhs, rhs)
    ),
    "minimumf": lambda lhs, rhs: (
        _compute_half_extremum(lhs, rhs, "smin", "smax") if lhs.type in HALF_TYPES else _minimum(lhs, rhs)
    ),
    "addf": promote_basic_op_to_f32(operator.add),
    "subf": promote_basic_op_to_f32(operator.sub),
    "mulf": promote_basic_op_to_f32(operator.mul),
    "divf": promote_basic_op_to_f32(operator.truediv),
    "negf": _negate,
    "absf": _abs,
    "copysign": copy_sign,
    "fma": _fused_multiply_add,
    "isinf": partial(_compare_with_infinity, predicate="eq"),
    "isfinite": partial(_compare_with_infinity, predicate="slt"),
    "isnormal": _is_normal,
}
