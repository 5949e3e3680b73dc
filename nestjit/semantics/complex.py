"""The NumPy kernels of the complex dialect. Functions are computed in a wider type, with C99's special values."""

import operator
from collections.abc import Callable

import numpy as np

from nestjit.ir.dtypes import Array
from nestjit.semantics.integers import as_signed


def create_complex(real: Array, imaginary: Array) -> Array:
    """Return `real + imaginary * 1j` without arithmetic, which would turn an infinite part into a NaN."""
    result = np.empty(np.broadcast(real, imaginary).shape, np.result_type(real, np.complex64))
    result.real, result.imag = real, imaginary
    return result


def _multiply(lhs: Array, rhs: Array) -> Array:
    """Round each product. NumPy fuses them on some CPUs."""
    return create_complex(lhs.real * rhs.real - lhs.imag * rhs.imag, lhs.real * rhs.imag + lhs.imag * rhs.real)


def _scale(number: Array, factor: Array | float) -> Array:
    return create_complex(number.real * factor, number.imag * factor)


def _get_direction(number: Array) -> Array:
    """Return the infinite `number` with each infinite part as 1 and each other part as 0, keeping their signs."""
    return create_complex(*(np.copysign(np.isinf(part), part) for part in (number.real, number.imag)))


def _divide(lhs: Array, rhs: Array) -> Array:
    quotient = lhs / rhs
    special_quotient = np.select(
        [rhs == 0, np.isinf(lhs) & np.isfinite(rhs), np.isfinite(lhs) & np.isinf(rhs)],
        [
            _scale(lhs, np.copysign(np.inf, rhs.real)),
            _scale(_multiply(_get_direction(lhs), rhs.conj()), np.inf),
            _scale(_multiply(lhs, _get_direction(rhs).conj()), 0),
        ],
        quotient,
    )
    return np.where((rhs == 0) | (np.isnan(quotient.real) & np.isnan(quotient.imag)), special_quotient, quotient)


def _expm1(number: Array) -> Array:
    is_small = np.isfinite(number) & (np.abs(number.real) < 1)
    return np.where(is_small, np.expm1(number), np.exp(number) - 1)


def _log1p(number: Array) -> Array:
    x, y = number.real, number.imag
    logarithm = np.log(create_complex(x + 1, y))
    return create_complex(
        np.where(abs(number) < 0.5, np.log1p(x * (x + 2) + y * y) / 2, logarithm.real), logarithm.imag
    )


def _power(base: Array, exponent: Array) -> Array:
    result = np.exp(_multiply(exponent, np.log(base)))
    power_of_zero = np.where(exponent.real > 0, 0, complex(np.nan, np.nan))
    return np.where(exponent == 0, 1, np.where(base == 0, power_of_zero, result))


def _rsqrt(number: Array) -> Array:
    result = _divide(np.ones_like(number), np.sqrt(number))
    return create_complex(result.real, np.copysign(result.imag, -number.imag))


def _atan2(y: Array, x: Array) -> Array:
    radius = np.sqrt(_multiply(x, x) + _multiply(y, y))
    logarithm = np.log(_divide(create_complex(x.real - y.imag, x.imag + y.real), radius))
    return create_complex(logarithm.imag, -logarithm.real)


def _sign(number: Array) -> Array:
    return np.where(number == 0, number, create_complex(number.real / abs(number), number.imag / abs(number)))


def _create_widened_kernel(function: Callable[..., Array]) -> Callable[..., Array]:
    def compute_widened(*operands: Array) -> Array:
        dtype = operands[0].dtype
        wide_dtype = np.clongdouble if dtype == np.complex128 else np.complex128
        result = np.asarray(function(*(operand.astype(wide_dtype) for operand in operands)))
        return result.astype(dtype if result.dtype.kind == "c" else operands[0].real.dtype)

    return compute_widened


_FUNCTIONS: dict[str, Callable[..., Array]] = {
    **{name: getattr(np, name) for name in ("abs", "angle", "sqrt", "exp", "log", "sin", "cos", "tan", "tanh")},
    "rsqrt": _rsqrt,
    "div": _divide,
    "expm1": _expm1,
    "log1p": _log1p,
    "pow": _power,
    "atan2": _atan2,
    "sign": _sign,
}

COMPLEX_KERNELS: dict[str, Callable[..., Array]] = {
    **{name: _create_widened_kernel(function) for name, function in _FUNCTIONS.items()},
    "powi": lambda base, exponent: COMPLEX_KERNELS["pow"](base, as_signed(exponent)),
    "create": create_complex,
    "re": np.real,
    "im": np.imag,
    "conj": np.conj,
    "neg": operator.neg,
    "add": operator.add,
    "sub": operator.sub,
    "mul": _multiply,
    "eq": operator.eq,
    "neq": operator.ne,
}
"""By op name without the dialect."""
