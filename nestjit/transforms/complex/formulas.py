"""The complex functions as branch-free real arithmetic.

No intermediate result overflows or underflows where the result does not. Infinities, NaNs and signed zeros follow
Annex G of C99, except that a product is the textbook formula, as in NumPy.
"""

import math
from dataclasses import dataclass

from nestjit.ir.types import F64, FloatType
from nestjit.transforms.expressions import Expression, Operand

_MAX_EXPONENTS = {32: 128, 64: 1024}
"""By float width, the exponent of the first power of two that overflows."""
_LARGE_EXPONENT = 20.0
"""Above this, `exp(-x)` is negligible beside `exp(x)`."""


@dataclass(frozen=True)
class Complex:
    real: Expression
    imaginary: Expression

    def __add__(self, other: Complex) -> Complex:
        return Complex(self.real + other.real, self.imaginary + other.imaginary)

    def __sub__(self, other: Complex) -> Complex:
        return Complex(self.real - other.real, self.imaginary - other.imaginary)

    def __mul__(self, other: Complex) -> Complex:
        (a, b), (c, d) = self.parts, other.parts
        return Complex(a * c - b * d, a * d + b * c)

    def __neg__(self) -> Complex:
        return Complex(-self.real, -self.imaginary)

    @property
    def parts(self) -> tuple[Expression, Expression]:
        return self.real, self.imaginary

    def conjugate(self) -> Complex:
        return Complex(self.real, -self.imaginary)

    def multiply_by_i(self) -> Complex:
        return Complex(-self.imaginary, self.real)

    def divide_by_i(self) -> Complex:
        return Complex(self.imaginary, -self.real)

    def scale(self, factor: Operand) -> Complex:
        return Complex(self.real * factor, self.imaginary * factor)

    def convert(self, element: FloatType) -> Complex:
        return Complex(self.real.convert(element), self.imaginary.convert(element))

    def replace_where(self, condition: Expression, real: Operand, imaginary: Operand) -> Complex:
        return Complex(self.real.replace_where(condition, real), self.imaginary.replace_where(condition, imaginary))

    def equals(self, real: Operand, imaginary: Operand) -> Expression:
        return self.real.equals(real) & self.imaginary.equals(imaginary)

    def is_infinite(self) -> Expression:
        return self.real.classify("isinf") | self.imaginary.classify("isinf")

    def is_finite(self) -> Expression:
        return self.real.classify("isfinite") & self.imaginary.classify("isfinite")


def _select_scale(z: Complex, large_fraction: float, scale_down: float, scale_up: float) -> Expression:
    """Return `scale_down` for a large `z`, `scale_up` for a tiny one, and otherwise 1.

    The thresholds are the powers of two at `large_fraction` of the exponent range, and its reciprocal.
    """
    x, y = abs(z.real), abs(z.imaginary)
    magnitude, threshold = x.replace_where(y > x, y), 2.0 ** int(large_fraction * _MAX_EXPONENTS[x.element.width])
    scale = x.materialize(1).replace_where(magnitude > threshold, scale_down)
    return scale.replace_where(magnitude < 1 / threshold, scale_up)


def _select_headroom_scale(z: Complex) -> Expression:
    """Return a power of four that moves `z` away from overflow and from the subnormal numbers."""
    return _select_scale(z, 0.8, 0.25, 2.0**z.real.element.width)


def absolute(z: Complex) -> Expression:
    factor = 2.0 ** (_MAX_EXPONENTS[z.real.element.width] * 3 // 4)
    x, y = z.scale(_select_scale(z, 0.4, 1 / factor, factor)).parts
    magnitude = (x * x + y * y).apply("math.sqrt") * _select_scale(z, 0.4, factor, 1 / factor)
    return magnitude.replace_where(z.is_infinite(), math.inf)


def angle(z: Complex) -> Expression:
    return z.imaginary.apply("math.atan2", z.real)


def sign(z: Complex) -> Complex:
    scaled = z.scale(_select_headroom_scale(z))
    magnitude = absolute(scaled)
    return Complex(scaled.real / magnitude, scaled.imaginary / magnitude).replace_where(z.equals(0, 0), *z.parts)


def _divide_finite(lhs: Complex, rhs: Complex) -> Complex:
    """Smith's algorithm, which divides by the larger part of `rhs` and so squares nothing."""
    lhs_scale, rhs_scale = _select_headroom_scale(lhs), _select_headroom_scale(rhs)
    lhs, rhs = lhs.scale(lhs_scale), rhs.scale(rhs_scale)
    is_rotated = abs(rhs.real) < abs(rhs.imaginary)
    (a, b), (c, d) = (z.replace_where(is_rotated, *z.divide_by_i().parts).parts for z in (lhs, rhs))
    ratio = d / c
    denominator = c + d * ratio
    return Complex((a + b * ratio) / denominator, (b - a * ratio) / denominator).scale(rhs_scale / lhs_scale)


def _get_direction(z: Complex) -> Complex:
    """Return a finite `z` unchanged. Otherwise each infinite part becomes 1 and each other part 0, with its sign."""
    directions = (part.materialize(0).replace_where(part.classify("isinf"), 1).copy_sign(part) for part in z.parts)
    return z.replace_where(z.is_infinite(), *directions)


def divide(lhs: Complex, rhs: Complex) -> Complex:
    quotient = _divide_finite(lhs, rhs)
    limit = lhs.real.materialize(math.nan).replace_where(lhs.is_infinite() & rhs.is_finite(), math.inf)
    limit = limit.replace_where(lhs.is_finite() & rhs.is_infinite(), 0)
    special_quotient = (_get_direction(lhs) * _get_direction(rhs).conjugate()).scale(limit)
    is_nan = quotient.real.classify("isnan") & quotient.imaginary.classify("isnan")
    infinity = lhs.real.materialize(math.inf).copy_sign(rhs.real)
    return quotient.replace_where(is_nan, *special_quotient.parts).replace_where(
        rhs.equals(0, 0), *lhs.scale(infinity).parts
    )


def sqrt(z: Complex) -> Complex:
    scale, (x, y) = _select_headroom_scale(z), z.parts
    scaled = z.scale(scale)
    larger = ((abs(scaled.real) + absolute(scaled)) * 0.5).apply("math.sqrt") / scale.apply("math.sqrt")
    smaller = abs(y) / (larger * 2)
    root = Complex(larger, smaller).replace_where(x < 0, smaller, larger)
    root = root.replace_where(z.equals(0, 0), 0, 0).replace_where(y.classify("isinf"), math.inf, math.inf)
    return Complex(root.real, root.imaginary.copy_sign(y))


def rsqrt(z: Complex) -> Complex:
    result = divide(Complex(z.real.materialize(1), z.real.materialize(0)), sqrt(z))
    # The division loses the sign of a zero imaginary part.
    return Complex(result.real, result.imaginary.copy_sign(-z.imaginary))


def _compute_phase(radians: Expression) -> Complex:
    return Complex(radians.apply("math.cos"), radians.apply("math.sin"))


def _has_unknown_phase(z: Complex) -> Expression:
    return z.real.classify("isinf") & ~z.imaginary.classify("isfinite")


def exp(z: Complex) -> Complex:
    x, y = z.parts
    # A large `exp(x)` is applied in two factors, because it may overflow although its products do not.
    is_large = x > _LARGE_EXPONENT
    factor = x.replace_where(is_large, x * 0.5).apply("math.exp")
    result = _compute_phase(y).scale(factor).scale(x.materialize(1).replace_where(is_large, factor))
    result = result.replace_where(_has_unknown_phase(z), factor, factor * 0)
    return Complex(result.real, result.imaginary.replace_where(y.equals(0), y))


def expm1(z: Complex) -> Complex:
    (x, y), exponential = z.parts, exp(z)
    half_sine = (y * 0.5).apply("math.sin")
    real = x.apply("math.expm1") * y.apply("math.cos") - half_sine * half_sine * 2
    return Complex((exponential.real - 1).replace_where(abs(x) < 1, real), exponential.imaginary)


def _log_absolute(z: Complex, square_minus_one: Expression) -> Expression:
    """Return `log(abs(z))`. Near the unit circle it comes from `square_minus_one`, which has less rounding error."""
    scale = _select_headroom_scale(z)
    scale_exponent = (z.real.materialize(0).replace_where(scale < 1, -2)).replace_where(scale > 1, scale.element.width)
    logarithm = absolute(z.scale(scale)).apply("math.log") - scale_exponent * math.log(2)
    return logarithm.replace_where(abs(square_minus_one) < 0.75, square_minus_one.apply("math.log1p") * 0.5)


def log(z: Complex) -> Complex:
    x, y = abs(z.real), abs(z.imaginary)
    larger, smaller = Complex(x, y).replace_where(y > x, y, x).parts
    return Complex(_log_absolute(z, (larger - 1) * (larger + 1) + smaller * smaller), angle(z))


def log1p(z: Complex) -> Complex:
    x, y = z.parts
    shifted = Complex(x + 1, y)
    return Complex(_log_absolute(shifted, x * (x + 2) + y * y), angle(shifted))


def _compute_hyperbolic(x: Expression) -> tuple[Expression, Expression, Expression]:
    """Return `cosh(x) / factor`, `sinh(x) / factor` and `factor`, which is 1 unless `x` is large."""
    magnitude = abs(x)
    is_large = magnitude > _LARGE_EXPONENT
    growth = magnitude.replace_where(is_large, magnitude * 0.5).apply("math.expm1")
    exponential = growth + 1
    cosine, sine = (
        (total.replace_where(is_large, exponential) * 0.5)
        for total in (exponential + 1 / exponential, growth + growth / exponential)
    )
    return cosine, sine.copy_sign(x), x.materialize(1).replace_where(is_large, exponential)


def _multiply_keeping_zero(lhs: Expression, rhs: Expression, factor: Expression) -> Expression:
    """Return `lhs * rhs * factor`, which is zero if `lhs` or `rhs` is, even if another operand is not finite."""
    zero = lhs.materialize(0).copy_sign(lhs) * lhs.materialize(1).copy_sign(rhs)
    return (lhs * rhs * factor).replace_where(lhs.equals(0) | rhs.equals(0), zero)


def _combine_hyperbolic(z: Complex, real: Expression, imaginary: Expression, factor: Expression) -> Complex:
    cosine, sine = _compute_phase(z.imaginary).parts
    result = Complex(_multiply_keeping_zero(real, cosine, factor), _multiply_keeping_zero(imaginary, sine, factor))
    return result.replace_where(_has_unknown_phase(z), math.inf, math.nan)


def sin(z: Complex) -> Complex:
    rotated = z.multiply_by_i()
    cosh, sinh, factor = _compute_hyperbolic(rotated.real)
    return _combine_hyperbolic(rotated, sinh, cosh, factor).divide_by_i()


def cos(z: Complex) -> Complex:
    rotated = z.multiply_by_i()
    return _combine_hyperbolic(rotated, *_compute_hyperbolic(rotated.real))


def tanh(z: Complex) -> Complex:
    (x, y), (cosine, sine), (cosh, sinh, factor) = (
        z.parts,
        _compute_phase(z.imaginary).parts,
        _compute_hyperbolic(z.real),
    )
    denominator = sinh * sinh + cosine * cosine
    result = Complex(sinh * cosh / denominator, sine * cosine / denominator).replace_where(
        factor > 1, x.materialize(1).copy_sign(x), sine * cosine / (cosh * factor) / (cosh * factor)
    )
    imaginary = result.imaginary.replace_where(_has_unknown_phase(z), 0).replace_where(y.equals(0), y)
    return Complex(result.real.replace_where(x.equals(0), x), imaginary)


def tan(z: Complex) -> Complex:
    return tanh(z.multiply_by_i()).divide_by_i()


def power(base: Complex, exponent: Complex) -> Complex:
    """Return an f64 result, because the exponent amplifies the rounding error of the logarithm."""
    base, exponent = base.convert(F64), exponent.convert(F64)
    power_of_zero = base.real.materialize(math.nan).replace_where(exponent.real > 0, 0)
    result = exp(exponent * log(base)).replace_where(base.equals(0, 0), power_of_zero, power_of_zero)
    return result.replace_where(exponent.equals(0, 0), 1, 0)


def atan2(y: Complex, x: Complex) -> Complex:
    """Return an f64 result, in which the squares of f32 operands do not overflow."""
    y, x = y.convert(F64), x.convert(F64)
    return log(divide(x + y.multiply_by_i(), sqrt(x * x + y * y))).divide_by_i()
