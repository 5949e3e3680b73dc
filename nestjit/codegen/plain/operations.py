"""The primitives of the loop-nest AST as NumPy scalar expressions.

Each expression has the same type and value under Numba, which widens integer arithmetic to 64 bits, and in Python.
"""

import math
from collections.abc import Sequence

import numpy as np

from nestjit.codegen.expressions import format_call
from nestjit.ir.dtypes import get_dtype
from nestjit.ir.types import F32, I1, FloatType, ScalarType

_RELATIONS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
_NEGATED_RELATIONS = {"lt": ">=", "le": ">", "gt": "<=", "ge": "<"}
_NUMPY_FUNCTIONS = "ceil cos cosh exp exp2 expm1 floor isfinite isinf isnan log log10 log1p log2 sin sinh sqrt tan tanh"

# In a template, {a} is an operand, {pa} is that in parentheses if needed, {sa} and {ua} are its signed and unsigned
# values, {type} is the result type, and {width} and {smallest_normal} describe the type of the first operand.
_TEMPLATES = {
    **{name: f"np.{name}({{a}})" for name in [*_NUMPY_FUNCTIONS.split(), "trunc"]},
    **{name: f"np.arc{name[1:]}({{a}})" for name in ("acos", "acosh", "asin", "asinh", "atan", "atanh")},
    **{f"truncf_{mode}": f"round_{mode}({{a}})" for mode in ("downward", "upward", "toward_zero", "to_nearest_away")},
    **{f"cmpf_o{name}": f"{{pa}} {relation} {{pb}}" for name, relation in _RELATIONS.items()},
    **{f"cmpf_u{name}": f"np.bool_(not {{pa}} {relation} {{pb}})" for name, relation in _NEGATED_RELATIONS.items()},
    **{f"cmpi_{name}": f"{{pa}} {_RELATIONS[name]} {{pb}}" for name in ("eq", "ne")},
    **{f"cmpi_s{name}": f"{{sa}} {_RELATIONS[name]} {{sb}}" for name in _NEGATED_RELATIONS},
    **{f"cmpi_u{name}": f"{{ua}} {_RELATIONS[name]} {{ub}}" for name in _NEGATED_RELATIONS},
    "cmpf_one": "({pa} < {pb}) | ({pa} > {pb})",
    "cmpf_ueq": "np.bool_(not ({pa} < {pb} or {pa} > {pb}))",
    "cmpf_une": "{pa} != {pb}",
    "cmpf_ord": "({pa} == {pa}) & ({pb} == {pb})",
    "cmpf_uno": "np.isnan({a}) | np.isnan({b})",
    "cmpf_true": "np.bool_(True)",
    "cmpf_false": "np.bool_(False)",
    "select": "{pb} if {pa} else {pc}",
    "addf": "{pa} + {pb}",
    "subf": "{pa} - {pb}",
    "mulf": "{pa} * {pb}",
    "divf": "{pa} / {pb}",
    "negf": "-{pa}",
    "remf": "np.fmod({a}, {b})",
    "absf": "abs({a})",
    "maximumf": "maximum({a}, {b})",
    "minimumf": "minimum({a}, {b})",
    "maxnumf": "maximum_number({a}, {b})",
    "minnumf": "minimum_number({a}, {b})",
    "clampf": "maximum(minimum({a}, {c}), {b})",
    "copysign": "np.copysign({a}, {b})",
    "atan2": "np.arctan2({a}, {b})",
    "powf": "power_float({a}, {b})",
    "roundeven": "np.rint({a})",
    "isnormal": "np.isfinite({a}) & (abs({a}) >= {smallest_normal})",
    "rsqrt": "{type}(1) / np.sqrt({a})",
    "fma": "fma_f{width}({a}, {b}, {c})",
    "bitcast": "{source_type}({a}).view({type})",
}
_CONVERTED_TEMPLATES = {
    **dict.fromkeys(["extf", "truncf", "trunci"], "{a}"),
    **dict.fromkeys(["extsi", "sitofp"], "{sa}"),
    **dict.fromkeys(["extui", "uitofp"], "{ua}"),
    "fptosi": "saturate_signed({a}, {result_width})",
    "fptoui": "saturate_unsigned({a}, {result_width})",
    "erf": "math.erf({a})",
    "erfc": "math.erfc({a})",
    "cbrt": "cube_root({a})",
    "round": "round_half_away({a})",
    "fpowi": "power_float_integer({a}, {sb})",
    "addi": "{sa} + {sb}",
    "subi": "{sa} - {sb}",
    "muli": "{sa} * {sb}",
    "andi": "{pa} & {pb}",
    "ori": "{pa} | {pb}",
    "xori": "{pa} ^ {pb}",
    "divsi": "divide_toward_zero({sa}, {sb})",
    "remsi": "remainder_toward_zero({sa}, {sb})",
    "floordivsi": "{sa} // {sb}",
    "ceildivsi": "{sa} // {sb} + np.int64({sa} % {sb} != 0)",
    "divui": "{ua} // {ub}",
    "remui": "{ua} % {ub}",
    "ceildivui": "{ua} // {ub} + np.uint64({ua} % {ub} != 0)",
    "maxsi": "max({sa}, {sb})",
    "minsi": "min({sa}, {sb})",
    "maxui": "max({ua}, {ub})",
    "minui": "min({ua}, {ub})",
    "shli": "shift_left({ua}, {ub})",
    "shrui": "shift_right({ua}, {ub})",
    "shrsi": "np.int64({sa}) >> np.int64(min(np.uint64({ub}), np.uint64(63)))",
    "absi": "subtract_wrapping(np.int64(0), {sa}) if {sa} < 0 else np.int64({sa})",
    "ipowi": "power_integer({sa}, {sb})",
    "ctpop": "count_ones({ua})",
    "ctlz": "count_leading_zeros({ua}, {width})",
    "cttz": "count_trailing_zeros({ua}, {width})",
    "mulsi_high": "np.int64({sa}) * np.int64({sb}) >> {width}",
    "mului_high": "np.uint64({ua}) * np.uint64({ub}) >> np.uint64({width})",
}
"""The templates whose value must still be converted to the result type."""
_TEMPLATES_BY_WIDTH = {
    **{(name, 1): _CONVERTED_TEMPLATES[name] for name in ("andi", "ori", "xori")},
    ("addi", 64): "add_wrapping({a}, {b})",
    ("subi", 64): "subtract_wrapping({a}, {b})",
    ("mulsi_high", 64): "np.int64(multiply_high_signed({a}, {b}))",
    ("mului_high", 64): "np.int64(multiply_high_unsigned({a}, {b}))",
    ("complex_create", 32): "pack_complex64({a}, {b})",
    ("complex_re", 64): "np.int32({a}).view(np.float32)",
    ("complex_im", 64): "np.int32({pa} >> 32).view(np.float32)",
    ("complex_create", 64): "np.complex128(complex({a}, {b}))",
    ("complex_re", 128): "{pa}.real",
    ("complex_im", 128): "{pa}.imag",
}
"""The templates for one width of the first operand. They take precedence."""


def format_dtype(type_: ScalarType) -> str:
    """The AST holds a `complex<f64>` as an i128."""
    return "np.bool_" if type_ == I1 else "np.complex128" if type_.width == 128 else f"np.{get_dtype(type_).name}"


def parenthesize_operand(text: str) -> str:
    """Return the expression `text`, in parentheses if it has an operator outside brackets."""
    depth = 0
    for character in text:
        depth += (character in "([") - (character in ")]")
        if depth == 0 and character in " -":
            return f"({text})"
    return text


def format_conversion(text: str, type_: ScalarType) -> str:
    return format_call(format_dtype(type_), f"{parenthesize_operand(text)} & 1" if type_ == I1 else text)


def format_literal(number: float, type_: ScalarType) -> str:
    if not isinstance(type_, FloatType):
        sign_bit = 1 << type_.width - 1
        text = str(bool(int(number) & 1) if type_ == I1 else (int(number) + sign_bit) % (2 * sign_bit) - sign_bit)
    elif not math.isfinite(number):
        text = "-" * (math.copysign(1, number) < 0) + f"np.{abs(number)}"
    else:
        with np.errstate(over="ignore"):
            shortest = float(str(np.float32(number))) if type_ == F32 else number
            text = repr(shortest if math.isfinite(shortest) and np.float32(shortest) == np.float32(number) else number)
    return format_call(format_dtype(type_), text)


def format_primitive(primitive: str, operands: Sequence[tuple[str, ScalarType]], result_type: ScalarType) -> str:
    """`operands` has the expression and the type of each operand."""
    source_type = operands[0][1]
    if primitive == "multiply_add":
        suffix = "f" if isinstance(result_type, FloatType) else "i"
        product = format_primitive(f"mul{suffix}", operands[:2], result_type)
        return format_primitive(f"add{suffix}", [(product, result_type), operands[2]], result_type)
    fields: dict[str, object] = {
        "type": format_dtype(result_type),
        "source_type": format_dtype(source_type),
        "width": source_type.width,
        "result_width": result_type.width,
        "smallest_normal": "2.0**-126" if source_type == F32 else "2.0**-1022",
    }
    for name, (text, type_) in zip("abc", operands):
        fields[name], fields[f"p{name}"] = text, parenthesize_operand(text)
        fields[f"s{name}"] = f"(-np.int64({text}))" if type_ == I1 else fields[f"p{name}"]
        fields[f"u{name}"] = f"np.uint{max(type_.width, 8)}({text})"
    if template := _TEMPLATES_BY_WIDTH.get((primitive, source_type.width)) or _TEMPLATES.get(primitive):
        return template.format_map(fields)
    return format_conversion(_CONVERTED_TEMPLATES[primitive].format_map(fields), result_type)
