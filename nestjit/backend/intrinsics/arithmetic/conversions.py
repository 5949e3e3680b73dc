"""Conversions between types. Each rounds once, and those to integers saturate."""

from functools import partial

from nestjit.backend.intrinsics.arithmetic.fallbacks import Primitive
from nestjit.backend.intrinsics.arithmetic.half_precision import HALF_TYPES, extend_half, round_to_odd, truncate_to_half
from nestjit.backend.intrinsics.vector_value import (
    FRACTION_BITS,
    VectorValue,
    call_pure_function,
    get_llvm_type,
    get_overload_suffix,
)
from nestjit.ir.types import BF16, F32, F64, I32, ScalarType


def extend_float(x: VectorValue, target_type: ScalarType) -> VectorValue:
    return extend_half(x).cast("fpext", target_type)


def truncate_float(x: VectorValue, target_type: ScalarType) -> VectorValue:
    return (
        truncate_to_half(extend_half(x), target_type) if target_type in HALF_TYPES else x.cast("fptrunc", target_type)
    )


def _truncate_toward_zero(x: VectorValue, target_type: ScalarType) -> VectorValue:
    nearest = truncate_float(x, target_type)
    is_rounded_away = abs(extend_float(nearest, x.type)) > abs(x)
    return is_rounded_away.select(nearest.bits - 1, nearest.bits).bitcast(target_type)


def _truncate_toward_infinity(x: VectorValue, target_type: ScalarType, *, upward: bool) -> VectorValue:
    toward_zero = _truncate_toward_zero(x, target_type)
    needs_increment = extend_float(toward_zero, x.type).compare("olt" if upward else "ogt", x)
    return needs_increment.select(toward_zero.bits + 1, toward_zero.bits).bitcast(target_type)


def _truncate_to_nearest_away(x: VectorValue, target_type: ScalarType) -> VectorValue:
    toward_zero = _truncate_toward_zero(x, target_type)
    away_from_zero = (toward_zero.bits + 1).bitcast(target_type)
    midpoint = (extend_float(toward_zero, F64) + extend_float(away_from_zero, F64)) * 0.5
    return extend_float(x, F64).equals(midpoint).select(away_from_zero, truncate_float(x, target_type))


def _convert_integer_to_float(x: VectorValue, target_type: ScalarType, *, signed: bool) -> VectorValue:
    opcode = "sitofp" if signed else "uitofp"
    if target_type not in HALF_TYPES:
        return x.cast(opcode, target_type)
    # An integer that is inexact in f32 overflows f16 in any case.
    if target_type != BF16 or x.type.width <= 24:
        return truncate_to_half(x.cast(opcode, F32), target_type)
    intermediate_type = F32 if x.type.width <= 32 else F64
    if x.type.width > (precision := FRACTION_BITS[intermediate_type] + 1):
        is_exact = (abs(x) if signed else x).compare("ult", 1 << precision)
        x = is_exact.select(x, round_to_odd(x, x.type.width - precision))
    return truncate_to_half(x.cast(opcode, intermediate_type), target_type)


def _convert_float_to_integer(x: VectorValue, target_type: ScalarType, *, signed: bool) -> VectorValue:
    x = extend_half(x)
    opcode = "fptosi" if signed else "fptoui"
    if x.is_arm:  # On x86, LLVM scalarizes this intrinsic.
        result_type = get_llvm_type(target_type, x.lane_count)
        name = f"llvm.{opcode}.sat.{get_overload_suffix(result_type)}.{get_overload_suffix(x.value.type)}"
        return x.with_value(call_pure_function(x.builder, name, result_type, [x.value]), target_type)

    value_bits = target_type.width - signed
    max_value = (1 << value_bits) - 1
    x = x.is_nan().select(0, x.clamp_min(-max_value - 1)) if signed else x.coerce_operand(0).clamp_min(x)
    # `max_value` is not representable as a float, so select it after the conversion.
    if value_bits > FRACTION_BITS[x.type] + 1:
        return (x >= max_value + 1).select(max_value, x.cast(opcode, target_type))
    if target_type.width < 32:
        return x.clamp_max(max_value).cast("fptosi", I32).cast("trunc", target_type)
    return x.clamp_max(max_value).cast(opcode, target_type)


PRIMITIVES: dict[str, Primitive] = {
    "bitcast": VectorValue.bitcast,
    "extsi": lambda x, target_type: x.cast("sext", target_type),
    "extui": lambda x, target_type: x.cast("zext", target_type),
    "trunci": lambda x, target_type: x.cast("trunc", target_type),
    "extf": extend_float,
    "truncf": truncate_float,
    "truncf_downward": partial(_truncate_toward_infinity, upward=False),
    "truncf_upward": partial(_truncate_toward_infinity, upward=True),
    "truncf_toward_zero": _truncate_toward_zero,
    "truncf_to_nearest_away": _truncate_to_nearest_away,
    "sitofp": partial(_convert_integer_to_float, signed=True),
    "uitofp": partial(_convert_integer_to_float, signed=False),
    "fptosi": partial(_convert_float_to_integer, signed=True),
    "fptoui": partial(_convert_float_to_integer, signed=False),
}
