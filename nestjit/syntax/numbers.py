"""Conversion of scalars to and from literals and bit patterns, without NumPy."""

import math
import struct

from nestjit.ir import limits
from nestjit.ir.types import F64, I1, INDEX, ComplexType, FloatType, IntegerType, ScalarType, get_byte_size
from nestjit.support.text import shorten_text
from nestjit.syntax.tree import create_unsupported_error

_FRACTION_BITS = {"f16": 10, "bf16": 7, "f32": 23, "f64": 52}


def check_literal_type(type_: ScalarType, offset: int) -> None:
    """Raise for a literal at `offset` whose type is, or has parts of, a float type without a known encoding."""
    part = type_.element if isinstance(type_, ComplexType) else type_
    if isinstance(part, FloatType) and part.name not in _FRACTION_BITS:
        raise create_unsupported_error(f"literals of type {type_}", offset)


def _get_float_layout(type_: FloatType) -> tuple[int, int]:
    """Return the number of fraction bits and the exponent bias of `type_`."""
    fraction_width = _FRACTION_BITS[type_.name]
    return fraction_width, (1 << (type_.width - fraction_width - 2)) - 1


def float_to_bits(value: float, type_: FloatType) -> int:
    """Encode `value` as `type_`, rounding to nearest, ties to even. A NaN keeps the high bits of its payload."""
    fraction_width, bias = _get_float_layout(type_)
    [double_bits] = struct.unpack("<Q", struct.pack("<d", value))
    sign, infinity = int(double_bits >> 63) << (type_.width - 1), (2 * bias + 1) << fraction_width
    if math.isnan(value):
        return sign | infinity | (int(double_bits & (2**52 - 1)) >> (52 - fraction_width) or 1 << (fraction_width - 1))
    if math.isinf(value) or value == 0:
        return sign | (infinity if value else 0)
    exponent = max(math.frexp(value)[1] - 1, 1 - bias)
    significand = round(math.ldexp(abs(value), fraction_width - exponent))
    # The significand's implicit bit, or a carry out of it, increments the exponent field.
    return sign | min(infinity, ((exponent + bias - 1) << fraction_width) + significand)


def float_from_bits(bits: int, type_: FloatType) -> float:
    fraction_width, bias = _get_float_layout(type_)
    sign, exponent, fraction = (
        bits >> (type_.width - 1),
        (bits >> fraction_width) & (2 * bias + 1),
        bits & ((1 << fraction_width) - 1),
    )
    if exponent == 2 * bias + 1:
        return float(
            struct.unpack("<d", struct.pack("<Q", sign << 63 | 0x7FF << 52 | fraction << (52 - fraction_width)))[0]
        )
    magnitude = math.ldexp(fraction + (bool(exponent) << fraction_width), max(exponent, 1) - bias - fraction_width)
    return -magnitude if sign else magnitude


def parse_integer(text: str) -> int:
    """Parse an integer literal. Like `parse_bits`, raise `ValueError` with a user-facing message if it is invalid."""
    if "." in text or text in ("true", "false"):
        raise ValueError(f"expected an integer, but got {shorten_text(text)}")
    if len(text.removeprefix("-").removeprefix("0x")) > limits.MAX_INTEGER_DIGITS:
        raise ValueError(f"integer literal exceeds the limit of {limits.MAX_INTEGER_DIGITS} digits")
    return int(text, 16 if "x" in text else 10)


def parse_bits(text: str, type_: ScalarType) -> int:
    """Return the bit pattern of the literal `text` as a value of `type_`."""
    if isinstance(type_, ComplexType):
        raise ValueError(f"expected an integer, index or float type for a numeric literal, but got {type_}")
    if isinstance(type_, FloatType):
        if "." in text:
            return float_to_bits(float(text), type_)
        if not text.startswith("0x"):
            raise ValueError(f"expected a float such as 1.0 for {type_}, but got {shorten_text(text)}")
    elif type_.width == 1 and text in ("true", "false"):
        return int(text == "true")
    value, modulus = parse_integer(text), 1 << type_.width
    signedness = "s" if type_ == INDEX else type_.signedness if isinstance(type_, IntegerType) else "u"
    if not (0 if signedness == "u" else -(modulus // 2)) <= value < (modulus // 2 if signedness == "s" else modulus):
        raise ValueError(f"{text} is out of range for {type_}")
    return value % modulus


def from_bits(bits: int, type_: ScalarType) -> int | float:
    if isinstance(type_, FloatType):
        return float_from_bits(bits, type_)
    modulus = 1 << type_.width
    if type_ == I1 or (isinstance(type_, IntegerType) and type_.signedness == "u"):
        return bits % modulus
    return (bits + modulus // 2) % modulus - modulus // 2


def decode_scalars(data: bytes, type_: ScalarType) -> list[int | float]:
    element_bytes = get_byte_size(type_)
    return [
        from_bits(int.from_bytes(data[offset : offset + element_bytes], "little"), type_)
        for offset in range(0, len(data), element_bytes)
    ]


def format_scalar(value: int | float, type_: ScalarType) -> str:
    if isinstance(type_, FloatType):
        # Only a rewrite creates a constant of another float type, such as a zero for padding.
        return _format_float(value, type_ if type_.name in _FRACTION_BITS else F64)
    return str(bool(value)).lower() if type_ == I1 else str(value)


def _compute_decimal_digits(magnitude: float, precision: int) -> tuple[str, int]:
    """Return at most `precision` decimal digits of `magnitude`, and the exponent of the first.

    Like LLVM, truncate most of the excess digits before rounding.
    """
    numerator, denominator = magnitude.as_integer_ratio()
    scale = denominator.bit_length() - 1
    significand = numerator * 5**scale
    truncated_count = max(0, significand.bit_length() - (precision * 196 + 58) // 59) * 59 // 196
    significand //= 10**truncated_count
    rounded_count = max(0, len(str(significand)) - precision)
    digits = str((significand + 10**rounded_count // 2) // 10**rounded_count)
    return digits.rstrip("0") or "0", len(digits) - 1 + rounded_count + truncated_count - scale


def _format_float(value: float, type_: FloatType) -> str:
    """Format `value` as MLIR does: six digits if they round-trip, else full precision, else the bit pattern."""
    bits, sign = float_to_bits(value, type_), "-" * (math.copysign(1, value) < 0)
    if math.isfinite(value):
        digits, exponent = _compute_decimal_digits(abs(value), 6)
        short_form = f"{sign}{digits[0]}.{digits[1:]:0<6}e{exponent:+03}"
        if float_to_bits(float(short_form), type_) == bits:
            return short_form
        precision = 2 + (_FRACTION_BITS[type_.name] + 1) * 59 // 196
        digits, exponent = _compute_decimal_digits(abs(value), precision)
        zero_count = exponent + 1 - len(digits)
        if exponent < -3 or zero_count > 3 or (zero_count >= 0 and exponent >= precision):
            return f"{sign}{digits[0]}.{digits[1:] or '0'}E{exponent:+}"
        if exponent < 0:
            return f"{sign}0.{'0' * (-exponent - 1)}{digits}"
        if zero_count < 0:
            return f"{sign}{digits[: exponent + 1]}.{digits[exponent + 1 :]}"
    return f"0x{bits:0{type_.width // 4}X}"
