"""Elementwise operators. Each rule receives operands that are already converted to their computation dtype."""

import functools
import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch._inductor import inductor_prims
from torch._prims_common import ELEMENTWISE_TYPE_PROMOTION_KIND as Promotion
from torch._prims_common import elementwise_dtypes

from nestjit.frontends.torch.primitives import (
    UnsupportedOperatorError,
    get_scalar_constant,
    is_same_shape,
    match_primitive,
)
from nestjit.frontends.torch.rules.casts import (
    HALF_DTYPES,
    apply_elementwise,
    convert_value,
    get_arithmetic_dtype,
    get_computation_dtype,
    is_integral,
)
from nestjit.frontends.torch.rules.registry import RULES, Rule, aten, prims, register_rule

_FLOAT_FUNCTIONS = "acos acosh asin asinh atan atanh cos cosh erf exp expm1 log log10 log1p log2 rsqrt sin sinh sqrt tan tanh"  # noqa: E501  # fmt: skip


def get_common_dtype(*operands: Any, promotion: Promotion = Promotion.DEFAULT) -> torch.dtype:
    return elementwise_dtypes(*operands, type_promotion_kind=promotion)[1]


def register_elementwise(
    *operators: Any,
    promotion: Promotion = Promotion.DEFAULT,
    is_predicate: bool = False,
    accepts_bool: bool = False,
    has_exact_scalars: bool = False,
) -> Callable[[Rule], Rule]:
    """Register a rule with PyTorch's type promotion of its positional arguments.

    With `has_exact_scalars`, a scalar is not rounded to an f16 or bf16 result type before the computation.
    """

    def register(rule: Rule) -> Rule:
        @register_rule(*operators)
        def apply_promoted(*operands: Any, **options: Any) -> Tensor:
            dtype = get_common_dtype(*operands, promotion=promotion)
            if dtype.is_complex:
                raise UnsupportedOperatorError("complex operands are not supported")
            computation_dtype = (get_computation_dtype if accepts_bool else get_arithmetic_dtype)(dtype)
            skips_rounding = has_exact_scalars and dtype in HALF_DTYPES
            rounded = [x if skips_rounding and not getattr(x, "ndim", 0) else convert_value(x, dtype) for x in operands]
            result = rule(*(convert_value(operand, computation_dtype) for operand in rounded), **options)
            return result if is_predicate else convert_value(result, dtype)

        return rule

    return register


def _register_primitive(name: str, overload: str, result_dtype: torch.dtype | None = None, **options: Any) -> None:
    packet = getattr(aten, name)
    rule = functools.partial(apply_elementwise, getattr(packet, overload), dtype=result_dtype)
    register_elementwise(packet, *[getattr(prims, name)] if hasattr(prims, name) else [], **options)(rule)


for _name in (*_FLOAT_FUNCTIONS.split(), "atan2"):
    _register_primitive(_name, "default", promotion=Promotion.INT_TO_FLOAT)
for _name in ("ne", "lt", "le", "gt", "ge"):
    _register_primitive(_name, "Tensor", torch.bool, is_predicate=True)
for _name in ("bitwise_and", "bitwise_or", "bitwise_xor"):
    _register_primitive(_name, "Tensor", accepts_bool=True)
for _name in ("bitwise_left_shift", "bitwise_right_shift"):
    _register_primitive(_name, "Tensor")
_register_primitive("abs", "default")
_register_primitive("mul", "Tensor", has_exact_scalars=True)
register_rule(aten.__lshift__)(torch.bitwise_left_shift)
register_rule(aten.__rshift__)(torch.bitwise_right_shift)


@register_elementwise(aten.eq, prims.eq, is_predicate=True)
def compare_equal(lhs: Tensor, rhs: Tensor) -> Tensor:
    """torch-mlir folds `x == x` to true, even for NaN."""
    if lhs.dtype.is_floating_point and (get_scalar_constant(rhs) is None or get_scalar_constant(lhs) is not None):
        return ~(lhs != rhs)
    return apply_elementwise(aten.eq.Tensor, lhs, rhs, dtype=torch.bool)


def _find_inserted_slices(tensor: Tensor) -> list[tuple[Any, ...]]:
    """If `tensor` is zeros with static slices inserted, return the operands of each insertion after its destination."""
    insertions = []
    while operands := match_primitive(tensor, aten.slice_scatter.default):
        tensor = operands[0]
        insertions.append(operands[1:])
    splat = match_primitive(tensor, aten.broadcast_to.default)
    is_static = all(isinstance(bound, int) for insertion in insertions for bound in insertion[1:])
    return insertions if is_static and splat and get_scalar_constant(splat[0]) == 0 else []


def _merge_disjoint_slices(lhs: Tensor, rhs: Tensor) -> Tensor | None:
    """Return a sum of disjoint zero-padded slices as one tensor. Autograd sums the gradients of slices that way."""
    existing, added = _find_inserted_slices(lhs), _find_inserted_slices(rhs)
    if not existing or len(added) != 1 or not is_same_shape(lhs.shape, rhs.shape):
        return None
    _, dimension, start, end, _ = added[0]
    is_disjoint = all(d == dimension and (stop <= start or end <= first) for _, d, first, stop, _ in existing)
    return aten.slice_scatter(lhs, *added[0]) if is_disjoint else None


def _apply_additive(operator: Any, lhs: Tensor, rhs: Tensor, alpha: Any) -> Tensor:
    if not isinstance(alpha, int | float) or alpha != 1:
        rhs = rhs * convert_value(alpha, rhs.dtype)
    return apply_elementwise(operator, lhs, rhs)


@register_elementwise(aten.add.Tensor, prims.add)
def add_tensors(lhs: Tensor, rhs: Tensor, alpha: Any = 1) -> Tensor:
    merged = _merge_disjoint_slices(lhs, rhs) if isinstance(alpha, int) and alpha == 1 else None
    return _apply_additive(aten.add.Tensor, lhs, rhs, alpha) if merged is None else merged


@register_elementwise(aten.sub.Tensor, prims.sub)
def subtract_tensors(lhs: Tensor, rhs: Tensor, alpha: Any = 1) -> Tensor:
    return _apply_additive(aten.sub.Tensor, lhs, rhs, alpha)


register_rule(aten.add.Scalar)(lambda lhs, rhs, alpha=1: aten.add.Tensor(lhs, rhs, alpha=alpha))
register_rule(aten.sub.Scalar)(lambda lhs, rhs, alpha=1: aten.sub.Tensor(lhs, rhs, alpha=alpha))
register_elementwise(inductor_prims.fma)(lambda lhs, rhs, addend: lhs * rhs + addend)
register_rule(aten.rsub)(lambda lhs, rhs, alpha=1: aten.sub.Tensor(rhs, lhs, alpha=alpha))


@register_elementwise(aten.neg, prims.neg)
def negate_tensor(tensor: Tensor) -> Tensor:
    return apply_elementwise(aten.neg.default, tensor) if tensor.dtype.is_floating_point else 0 - tensor


@register_elementwise(aten.bitwise_not, prims.bitwise_not, accepts_bool=True)
def invert_bits(tensor: Tensor) -> Tensor:
    return tensor ^ convert_value(-1, tensor.dtype)


@register_rule(aten.where.self, prims.where)
def select_elements(condition: Tensor, lhs: Any, rhs: Any) -> Tensor:
    dtype = get_common_dtype(lhs, rhs)
    operands = convert_value(condition, torch.bool), convert_value(lhs, dtype), convert_value(rhs, dtype)
    return apply_elementwise(aten.where.self, *operands)


def _select_extremum(is_better: Callable[[Tensor, Tensor], Tensor], lhs: Tensor, rhs: Tensor) -> Tensor:
    """A NaN in either operand is the result."""
    selects_rhs, constant = is_better(rhs, lhs), get_scalar_constant(rhs)
    if rhs.dtype.is_floating_point and (constant is None or math.isnan(constant)):
        selects_rhs = selects_rhs | (rhs != rhs)
    return torch.where(selects_rhs, rhs, lhs)


register_elementwise(aten.maximum, aten.clamp_min.Tensor, prims.maximum)(functools.partial(_select_extremum, torch.gt))
register_elementwise(aten.minimum, aten.clamp_max.Tensor, prims.minimum)(functools.partial(_select_extremum, torch.lt))
register_elementwise(aten.fmax)(lambda lhs, rhs: torch.where((lhs != lhs) | (rhs > lhs), rhs, lhs))
register_elementwise(aten.fmin)(lambda lhs, rhs: torch.where((lhs != lhs) | (rhs < lhs), rhs, lhs))
register_rule(aten.relu)(lambda tensor: tensor.clamp_min(0))


def _clamp_to_scalar(operator: Any, tensor: Tensor, bound: Any) -> Tensor:
    """An integer bound outside the range of the dtype saturates, where any other scalar operand wraps."""
    if isinstance(bound, int | torch.SymInt) and is_integral(tensor) and tensor.dtype != torch.bool:
        limits = torch.iinfo(tensor.dtype)
        bound = torch.sym_min(torch.sym_max(bound, limits.min), limits.max) if tensor.itemsize < 8 else bound
    return operator(tensor, bound)


register_rule(aten.clamp_min.default)(functools.partial(_clamp_to_scalar, RULES[aten.maximum.default]))
register_rule(aten.clamp_max.default)(functools.partial(_clamp_to_scalar, RULES[aten.minimum.default]))


@register_rule(aten.clamp)
def clamp_tensor(tensor: Tensor, min: Any = None, max: Any = None) -> Tensor:
    tensor = convert_value(tensor, get_common_dtype(tensor, min, max))
    tensor = tensor if min is None else tensor.clamp_min(min)
    return tensor if max is None else tensor.clamp_max(max)


def _round_floats(operator: Any, tensor: Tensor) -> Tensor:
    return apply_elementwise(operator, tensor) if tensor.dtype.is_floating_point else tensor


for _name in ("floor", "ceil", "round"):
    _operator = getattr(aten, _name).default
    register_elementwise(_operator, getattr(prims, _name))(functools.partial(_round_floats, _operator))
register_elementwise(aten.trunc, prims.trunc)(lambda tensor: torch.where(tensor < 0, tensor.ceil(), tensor.floor()))
register_elementwise(aten.sign, aten.sgn, prims.sign)(
    lambda tensor: convert_value(tensor > 0, tensor.dtype) - convert_value(tensor < 0, tensor.dtype)
)
register_elementwise(aten.isfinite, prims.isfinite, is_predicate=True)(lambda tensor: tensor.abs() < math.inf)


register_elementwise(aten.angle, promotion=Promotion.INT_TO_FLOAT)(
    lambda tensor: torch.where(tensor.isnan(), tensor, convert_value(tensor < 0, tensor.dtype) * math.pi)
)


@register_elementwise(aten.round.decimals)
def round_to_decimals(tensor: Tensor, decimals: int) -> Tensor:
    scale = 10.0 ** abs(decimals)
    return (tensor * scale).round() / scale if decimals >= 0 else (tensor / scale).round() * scale


@register_elementwise(aten.copysign, promotion=Promotion.INT_TO_FLOAT)
def copy_sign(magnitude: Tensor, sign: Tensor) -> Tensor:
    """The sign of a NaN is taken as positive."""
    return torch.where((sign < 0) | (1 / sign < 0), -magnitude.abs(), magnitude.abs())


# Division


@register_elementwise(aten.div.Tensor, aten.div.Scalar, promotion=Promotion.INT_TO_FLOAT, has_exact_scalars=True)
def divide_floats(lhs: Tensor, rhs: Tensor) -> Tensor:
    return apply_elementwise(aten.div.Tensor, lhs, rhs)


register_rule(aten.reciprocal, prims.reciprocal)(lambda tensor: aten.div.Tensor(1, tensor))


@register_rule(aten.div.Tensor_mode, aten.div.Scalar_mode)
def divide_with_rounding(lhs: Any, rhs: Any, rounding_mode: str | None) -> Tensor:
    if rounding_mode is None:
        return aten.div.Tensor(lhs, rhs)
    if rounding_mode == "floor":
        return aten.floor_divide.default(lhs, rhs)
    is_float = get_common_dtype(lhs, rhs).is_floating_point
    return aten.div.Tensor(lhs, rhs).trunc() if is_float else prims.div(lhs, rhs)


@register_elementwise(prims.div)
def divide_truncating(lhs: Tensor, rhs: Tensor) -> Tensor:
    if lhs.dtype.is_floating_point:
        return lhs / rhs
    if get_scalar_constant(rhs) in (None, -1):  # The minimum integer divided by -1 wraps.
        lhs, rhs = torch.where(rhs == -1, -lhs, lhs), torch.where(rhs == -1, 1, rhs)
    return apply_elementwise(aten.div.Tensor_mode, lhs, rhs, "trunc")


@register_elementwise(aten.remainder, prims.remainder)
def compute_remainder(lhs: Tensor, rhs: Tensor) -> Tensor:
    return apply_elementwise(aten.remainder.Tensor, lhs, rhs)


@register_elementwise(aten.fmod, prims.fmod)
def compute_fmod(lhs: Tensor, rhs: Tensor) -> Tensor:
    """A float result is exact, which subtracting a rounded product would not be."""
    if not lhs.dtype.is_floating_point:
        return lhs - prims.div(lhs, rhs) * rhs
    return torch.copysign(lhs.abs() % rhs.abs(), lhs)


@register_elementwise(aten.floor_divide, has_exact_scalars=True)
def divide_flooring(lhs: Tensor, rhs: Tensor) -> Tensor:
    remainder = torch.fmod(lhs, rhs)
    correction = convert_value((remainder != 0) & ((remainder < 0) != (rhs < 0)), lhs.dtype)
    if not lhs.dtype.is_floating_point:
        return prims.div(lhs, rhs) - correction
    quotient = (lhs - remainder) / rhs - correction
    floor = quotient.floor()
    floor = torch.where(quotient - floor > 0.5, floor + 1, floor)
    return torch.where(rhs == 0, lhs / rhs, torch.where(quotient == 0, torch.copysign(floor, lhs / rhs), floor))


# Powers


def _raise_to_integer(base: Tensor, exponent: int) -> Tensor:
    if exponent < 2:
        return base if exponent else torch.ones_like(base)
    square = _raise_to_integer(base * base, exponent // 2)
    return square * base if exponent % 2 else square


@register_elementwise(aten.pow.Tensor_Tensor, aten.pow.Scalar, prims.pow)
def raise_to_power(base: Tensor, exponent: Tensor) -> Tensor:
    if base.dtype.is_floating_point:
        return apply_elementwise(aten.pow.Tensor_Tensor, base, exponent)
    if get_scalar_constant(base) == 2:
        return torch.ones_like(exponent) << exponent
    result, square = torch.ones_like(base), base
    for bit in range(8 * exponent.itemsize - 1):
        result, square = torch.where(exponent & (1 << bit) != 0, result * square, result), square * square
    return torch.where((exponent < 0) & (base.abs() != 1), 0, result)


@register_elementwise(aten.pow.Tensor_Scalar)
def raise_to_scalar(base: Tensor, exponent: Tensor) -> Tensor:
    """Eager mode has the same special cases, which differ from `pow` at -0 and -inf."""
    match get_scalar_constant(exponent):
        case int(constant) if constant >= 0:
            return _raise_to_integer(base, constant)
        case 0 | 1 | 2 | 3 as constant:
            return _raise_to_integer(base, int(constant))
        case -1 | -2 as constant if base.dtype.is_floating_point:
            return 1 / _raise_to_integer(base, int(-constant))
        case 0.5:
            return base.sqrt()
        case -0.5:
            return base.rsqrt()
    return raise_to_power(base, exponent)


register_elementwise(aten.exp2, prims.exp2, promotion=Promotion.INT_TO_FLOAT)(lambda tensor: torch.pow(2.0, tensor))


@register_elementwise(aten.hypot)
def compute_hypot(lhs: Tensor, rhs: Tensor) -> Tensor:
    larger, smaller = torch.maximum(lhs.abs(), rhs.abs()), torch.minimum(lhs.abs(), rhs.abs())
    scaled = torch.where(larger == 0, larger, larger * (1 + (smaller / larger) ** 2).sqrt())
    return torch.where(lhs.isinf() | rhs.isinf(), math.inf, scaled)
