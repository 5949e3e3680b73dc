"""f16 and bf16. They are stored as i16 and computed in f32, which is wide enough to avoid double-rounding errors."""

from llvmlite import ir

from nestjit.backend.intrinsics.arithmetic.fallbacks import Primitive
from nestjit.backend.intrinsics.vector_value import VectorValue, encode_float
from nestjit.ir.types import BF16, F16, F32, F64, I16, I32, ScalarType

HALF_TYPES = (F16, BF16)

_F16_SHIFT = 23 - 10
_F16_REBIAS = (127 - 15) << 23
_F16_INFINITY = 0x7C00
_F16_QUIET_NAN = 0x7E00
_F16_SMALLEST_NORMAL = 0x0400


def extend_half(x: VectorValue) -> VectorValue:
    """Extend an f16 or bf16 `x` to f32. Return any other type unchanged."""
    if x.type == BF16:
        return (x.cast("zext", I32) << 16).bitcast(F32)
    if x.type != F16:
        return x
    if _has_f16_conversions(x):
        return x.with_value(x.builder.bitcast(x.value, _get_llvm_half_type(x.lane_count))).cast("fpext", F32)
    return _decode_f16(x.cast("zext", I32))


def truncate_to_half(x: VectorValue, half_type: ScalarType) -> VectorValue:
    """Round the f32 or f64 `x` to the nearest value of `half_type`."""
    if x.type == F64:
        # 12 fraction bits are 2 more than f16 has, and are exact in f32 even for bf16 subnormals.
        x = round_to_odd(x.bits, 52 - 12).bitcast(F64).cast("fptrunc", F32)
    if half_type == BF16:
        quiet_nan = x.bits.shift_right_unsigned(16) | 0x40
        return x.is_nan().select(quiet_nan, _shift_right_rounded(x.bits, 16)).cast("trunc", BF16)
    if _has_f16_conversions(x):
        return x.with_value(x.builder.fptrunc(x.value, _get_llvm_half_type(x.lane_count))).bitcast(F16)
    return _encode_f16(x).cast("trunc", I16).bitcast(F16)


def promote_to_f32(operation: Primitive) -> Primitive:
    """Extend `operation` from f32 and f64 to f16 and bf16, by promotion to f32."""

    def apply_promoted(*operands: VectorValue) -> VectorValue:
        result, type_ = operation(*map(extend_half, operands)), operands[0].type
        return truncate_to_half(result, type_) if type_ in HALF_TYPES and result.is_float else result

    return apply_promoted


def promote_basic_op_to_f32(operation: Primitive) -> Primitive:
    """Promote +, -, * or / to f32. Their NaN is an operand or the default NaN, so bf16 rounding needs no NaN check."""

    def apply_promoted(lhs: VectorValue, rhs: VectorValue) -> VectorValue:
        if lhs.type != BF16:
            return promote_to_f32(operation)(lhs, rhs)
        return _shift_right_rounded(operation(extend_half(lhs), extend_half(rhs)).bits, 16).cast("trunc", BF16)

    return apply_promoted


def round_to_odd(bits: VectorValue, dropped_bit_count: int) -> VectorValue:
    """Clear the low `dropped_bit_count` bits and OR them into a sticky bit, which prevents double-rounding errors."""
    low_mask = (1 << dropped_bit_count) - 1
    return (bits | ((bits & low_mask) + low_mask)) & ~low_mask


def _has_f16_conversions(x: VectorValue) -> bool:
    """Return whether the CPU converts f16. Otherwise LLVM calls compiler-rt, which the process may lack."""
    return x.is_arm or "f16c" in x.features


def _get_llvm_half_type(lane_count: int) -> ir.Type:
    return ir.HalfType() if lane_count == 1 else ir.VectorType(ir.HalfType(), lane_count)


def _shift_right_rounded(bits: VectorValue, dropped_bit_count: int) -> VectorValue:
    """Shift right, rounding ties to even."""
    parity = bits.shift_right_unsigned(dropped_bit_count) & 1
    return (bits + parity + ((1 << (dropped_bit_count - 1)) - 1)).shift_right_unsigned(dropped_bit_count)


def _decode_f16(bits: VectorValue) -> VectorValue:
    magnitude = bits & 0x7FFF
    normal = (magnitude << _F16_SHIFT) + _F16_REBIAS
    subnormal = (magnitude.cast("sitofp", F32) * 2.0**-24).bits
    finite = (magnitude < _F16_SMALLEST_NORMAL).select(subnormal, normal)
    magnitude_bits = (magnitude >= _F16_INFINITY).select(normal + _F16_REBIAS, finite)
    return (magnitude_bits | (bits & 0x8000) << 16).bitcast(F32)


def _encode_f16(x: VectorValue) -> VectorValue:
    magnitude = abs(x)
    normal = _shift_right_rounded(magnitude.bits - _F16_REBIAS, _F16_SHIFT).clamp_max(_F16_INFINITY)
    # In [0.5, 1), the ulp of f32 equals the spacing of f16 subnormals.
    subnormal = (magnitude + 0.5).bits - encode_float(0.5, F32)
    magnitude_bits = x.is_nan().select(_F16_QUIET_NAN, (magnitude < 2.0**-14).select(subnormal, normal))
    return magnitude_bits | (x.bits.shift_right_unsigned(16) & 0x8000)
