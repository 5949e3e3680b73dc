"""The kernel of each elementwise arith, math and index op, on NumPy scalars or on arrays that broadcast together.

Where MLIR leaves a result undefined, nestjit defines it: see docs/arithmetic.md.
"""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from nestjit.dialects.builtin import SIGN_CAST
from nestjit.dialects.scalar import get_predicate, get_rounding_mode, rounds_to_nearest_even
from nestjit.ir.core import Op
from nestjit.ir.dtypes import Array, get_dtype
from nestjit.ir.errors import ExecutionError
from nestjit.semantics import floats, integers
from nestjit.semantics.complex import COMPLEX_KERNELS
from nestjit.semantics.integers import DType, as_signed, as_unsigned, get_bit_width, wrap_integer
from nestjit.semantics.rounding import create_rounding_kernel
from nestjit.support.float_environment import use_default_float_environment

Kernel = Callable[..., Any]
"""Takes an op's operands and returns its result, or a tuple of its two results. A result may alias an operand."""
_BitInterpretation = Callable[[Array], Array]


def _create_integer_kernel(interpret_bits: _BitInterpretation, function: Kernel) -> Kernel:
    """Return a kernel that applies `function` to the operands after `interpret_bits`, and wraps the result."""
    return lambda *operands: wrap_integer(function(*map(interpret_bits, operands)), operands[0].dtype)


def _create_width_kernel(interpret_bits: _BitInterpretation, function: Kernel) -> Kernel:
    """Return a kernel like that of `_create_integer_kernel`, which also passes the bit width to `function`."""
    return lambda *operands: wrap_integer(
        function(*map(interpret_bits, operands), get_bit_width(operands[0].dtype)), operands[0].dtype
    )


_ARITH_KERNELS: dict[str, Kernel] = {
    "addi": _create_integer_kernel(as_signed, operator.add),
    "subi": _create_integer_kernel(as_signed, operator.sub),
    "muli": _create_integer_kernel(as_signed, operator.mul),
    "divsi": _create_width_kernel(as_signed, integers.truncdiv),
    "divui": _create_width_kernel(as_unsigned, integers.floordiv),
    "ceildivsi": _create_width_kernel(as_signed, integers.ceildiv),
    "ceildivui": _create_width_kernel(as_unsigned, integers.ceildiv),
    "floordivsi": _create_width_kernel(as_signed, integers.floordiv),
    "remsi": _create_integer_kernel(as_signed, integers.remainder),
    "remui": _create_integer_kernel(as_unsigned, integers.remainder),
    "maxsi": _create_integer_kernel(as_signed, np.maximum),
    "maxui": _create_integer_kernel(as_unsigned, np.maximum),
    "minsi": _create_integer_kernel(as_signed, np.minimum),
    "minui": _create_integer_kernel(as_unsigned, np.minimum),
    "andi": operator.and_,
    "ori": operator.or_,
    "xori": operator.xor,
    # NumPy shifts out all bits if the shift amount is negative or at least the bit width.
    "shli": _create_integer_kernel(as_unsigned, np.left_shift),
    "shrui": _create_integer_kernel(as_unsigned, np.right_shift),
    "shrsi": _create_integer_kernel(as_signed, np.right_shift),
    "addui_extended": integers.add_with_carry,
    "subui_extended": lambda lhs, rhs: (_ARITH_KERNELS["subi"](lhs, rhs), as_unsigned(lhs) < as_unsigned(rhs)),
    "mulsi_extended": integers.multiply_signed,
    "mului_extended": integers.multiply_unsigned,
    "addf": operator.add,
    "subf": operator.sub,
    "mulf": operator.mul,
    "divf": operator.truediv,
    "remf": np.fmod,
    "negf": operator.neg,
    "maximumf": floats.maximum,
    "minimumf": floats.minimum,
    "maxnumf": floats.create_nan_ignoring_kernel(floats.maximum),
    "minnumf": floats.create_nan_ignoring_kernel(floats.minimum),
    "maximumnumf": floats.create_nan_ignoring_kernel(floats.maximum),
    "minimumnumf": floats.create_nan_ignoring_kernel(floats.minimum),
    "flush_denormals": lambda number: np.where(
        np.isfinite(number) & ~floats.is_normal(number), np.copysign(np.zeros_like(number), number), number
    ),
    "select": np.where,
}

_NUMPY_FUNCTION_NAMES = "acos acosh asin asinh atan atan2 atanh cbrt cos cosh exp exp2 expm1 log log10 log1p log2 sin"
_MATH_KERNELS: dict[str, Kernel] = {
    **{
        name: floats.create_widened_kernel(getattr(np, name))
        for name in f"{_NUMPY_FUNCTION_NAMES} sinh tan tanh".split()
    },
    "powf": floats.power,
    "rsqrt": floats.create_widened_kernel(lambda number: 1 / np.sqrt(number)),
    "sincos": lambda angle: (_MATH_KERNELS["sin"](angle), _MATH_KERNELS["cos"](angle)),
    "erf": floats.create_math_kernel(math.erf),
    "erfc": floats.create_math_kernel(math.erfc),
    "fpowi": lambda base, exponent: floats.fpowi(base, as_signed(exponent)),
    "fma": floats.fused_multiply_add,
    "sqrt": np.sqrt,
    "absf": np.abs,
    "copysign": np.copysign,
    "clampf": lambda number, low, high: floats.maximum(floats.minimum(number, high), low),
    "ceil": np.ceil,
    "floor": np.floor,
    "trunc": np.trunc,
    "round": floats.round_half_away,
    "roundeven": np.rint,
    "isfinite": np.isfinite,
    "isinf": np.isinf,
    "isnan": np.isnan,
    "isnormal": floats.is_normal,
    "absi": _create_integer_kernel(as_signed, np.abs),
    "ipowi": _create_integer_kernel(as_signed, integers.power),
    "ctpop": _create_integer_kernel(as_unsigned, np.bitwise_count),
    "ctlz": _create_width_kernel(as_unsigned, integers.count_leading_zeros),
    "cttz": _create_width_kernel(as_unsigned, integers.count_trailing_zeros),
}

_INDEX_OP_NAMES = (
    "add and ceildivs ceildivu divs divu floordivs maxs maxu mins minu mul or rems remu shl shrs shru sub xor"
)
KERNELS: dict[str, Kernel] = {
    **{f"arith.{name}": function for name, function in _ARITH_KERNELS.items()},
    **{f"math.{name}": function for name, function in _MATH_KERNELS.items()},
    "vector.fma": _MATH_KERNELS["fma"],
    **{f"complex.{name}": function for name, function in COMPLEX_KERNELS.items()},
    **{f"index.{name}": _ARITH_KERNELS[f"{name}i"] for name in _INDEX_OP_NAMES.split()},
}
"""The kernels that depend only on the op name, and not on attributes or the result type."""

_CAST_KERNELS: dict[str, Callable[[Array, DType], Array]] = {
    **dict.fromkeys(
        ["arith.extsi", "arith.trunci", "arith.index_cast", "index.casts"],
        lambda bits, dtype: wrap_integer(as_signed(bits), dtype),
    ),
    **dict.fromkeys(
        ["arith.extui", "arith.index_castui", "index.castu"], lambda bits, dtype: wrap_integer(as_unsigned(bits), dtype)
    ),
    "arith.extf": floats.round_to_nearest,
    "arith.truncf": floats.round_to_nearest,
    "arith.convertf": lambda number, dtype: floats.round_to_nearest(number.astype(np.float32), dtype),
    "arith.sitofp": lambda bits, dtype: floats.round_to_nearest(as_signed(bits), dtype),
    "arith.uitofp": lambda bits, dtype: floats.round_to_nearest(as_unsigned(bits), dtype),
    "arith.fptosi": lambda number, dtype: floats.to_integer(number, dtype, is_signed=True),
    "arith.fptoui": lambda number, dtype: floats.to_integer(number, dtype, is_signed=False),
    **dict.fromkeys(["arith.bitcast", "complex.bitcast", SIGN_CAST], lambda bits, dtype: bits.view(dtype)),
}


def _create_cmpi_kernel(keyword: str) -> Kernel:
    relation, interpret_bits = getattr(operator, keyword[-2:]), as_unsigned if keyword.startswith("u") else as_signed
    return lambda lhs, rhs: relation(interpret_bits(lhs), interpret_bits(rhs))


def _create_cmpf_kernel(keyword: str) -> Kernel:
    """Return the kernel of the `arith.cmpf` predicate `keyword`: a constant if unordered, else a relation."""
    unordered_result = keyword.startswith("u") or keyword == "true"
    constant_results = {"false": False, "uno": False, "ord": True, "true": True}
    relation = (lambda *_: constant_results[keyword]) if keyword in constant_results else getattr(operator, keyword[1:])
    return lambda lhs, rhs: np.where(np.isnan(lhs) | np.isnan(rhs), unordered_result, relation(lhs, rhs))


def get_kernel(op: Op) -> Kernel:
    """Return the kernel of `op`. The caller must suppress NumPy's floating-point warnings."""
    mode, is_nearest_even = get_rounding_mode(op), rounds_to_nearest_even(op)
    if op.name in KERNELS:
        return KERNELS[op.name] if is_nearest_even else create_rounding_kernel(op.name, mode, KERNELS[op.name])
    if op.name == "complex.constant":
        number = get_dtype(op.result.type).type(*(part.value for part in op.get_attribute("value", tuple)))
        return lambda: number
    if op.name == "arith.cmpf":
        return _create_cmpf_kernel(get_predicate(op))
    if op.name in ("arith.cmpi", "index.cmp"):
        return _create_cmpi_kernel(get_predicate(op))
    dtype, cast = get_dtype(op.result.type), _CAST_KERNELS[op.name]
    if not is_nearest_even:
        return lambda number: floats.round_directed(number.astype(np.float64), dtype, mode)
    return lambda operand: cast(operand, dtype)


@use_default_float_environment()
def evaluate_op(op: Op, operands: Sequence[Array]) -> list[Array]:
    """Return the results of the elementwise op `op` for `operands`. Raise `ExecutionError` if it faults."""
    try:
        with np.errstate(all="ignore"):
            results = get_kernel(op)(*operands)
    except ExecutionError as error:
        raise ExecutionError(error.message, op.location) from None
    return [np.asarray(result) for result in (results if isinstance(results, tuple) else [results])]
