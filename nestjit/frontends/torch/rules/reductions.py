"""Reductions and scans."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from nestjit.frontends.torch.primitives import Size, create_primitive, is_empty
from nestjit.frontends.torch.rules.casts import convert_value, get_computation_dtype, is_integral, widen_tensor
from nestjit.frontends.torch.rules.factories import create_axis_iota
from nestjit.frontends.torch.rules.registry import aten, prims, register_rule

type Dimensions = int | Sequence[int] | None


def _normalize_dimensions(tensor: Tensor, dimensions: Dimensions) -> list[int]:
    """None and an empty list select all dimensions."""
    selected = [dimensions] if isinstance(dimensions, int) else dimensions or range(tensor.ndim)
    return sorted(dimension % tensor.ndim for dimension in selected) if tensor.ndim else []


def _get_reduced_shape(tensor: Tensor, dimensions: Sequence[int], keepdim: bool) -> list[Size]:
    return [1 if d in dimensions else size for d, size in enumerate(tensor.shape) if keepdim or d not in dimensions]


def _count_elements(tensor: Tensor, dimensions: Dimensions) -> Size:
    return math.prod(tensor.shape[dimension] for dimension in _normalize_dimensions(tensor, dimensions))


def _get_accumulation_dtype(tensor: Tensor, dtype: torch.dtype | None) -> torch.dtype:
    return dtype or (torch.int64 if is_integral(tensor) else tensor.dtype)


def _reduce_dimensions(operator: Any, tensor: Tensor, dimensions: Dimensions, keepdim: bool) -> Tensor:
    """Apply a primitive that reduces one dimension to each of `dimensions`, innermost first."""
    result, result_index = widen_tensor(tensor), None if operator is aten.prod.dim_int else 0
    for dimension in reversed(_normalize_dimensions(tensor, dimensions)):
        shape = _get_reduced_shape(result, [dimension], keepdim)
        result = create_primitive(operator, result, dimension, keepdim, shape=shape, result_index=result_index)
    return convert_value(result, tensor.dtype)


@register_rule(aten.sum.default, aten.sum.dim_IntList)
def compute_sum(tensor: Tensor, dim: Dimensions = None, keepdim: bool = False, dtype: torch.dtype | None = None) -> Any:
    tensor, dimensions = (
        convert_value(tensor, _get_accumulation_dtype(tensor, dtype)),
        _normalize_dimensions(tensor, dim),
    )
    shape = _get_reduced_shape(tensor, dimensions, keepdim)
    if is_empty(tensor.shape):
        return tensor.new_zeros(shape)
    if tensor.dtype == torch.bool:
        return compute_any(tensor, dimensions, keepdim)
    if not dimensions:
        return tensor
    return create_primitive(aten.sum.dim_IntList, widen_tensor(tensor), dimensions, keepdim, shape=shape).to(
        tensor.dtype
    )


@register_rule(aten.prod.default, aten.prod.dim_int)
def compute_product(
    tensor: Tensor, dim: Dimensions = None, keepdim: bool = False, dtype: torch.dtype | None = None
) -> Any:
    tensor = convert_value(tensor, _get_accumulation_dtype(tensor, dtype))
    return _reduce_dimensions(aten.prod.dim_int, tensor, dim, keepdim)


@register_rule(aten.mean.default, aten.mean.dim)
def compute_mean(
    tensor: Tensor, dim: Dimensions = None, keepdim: bool = False, dtype: torch.dtype | None = None
) -> Any:
    dtype = dtype or tensor.dtype
    return (tensor.sum(dim, keepdim, dtype=get_computation_dtype(dtype)) / _count_elements(tensor, dim)).to(dtype)


@register_rule(aten.var_mean.correction)
def compute_variance_and_mean(
    tensor: Tensor, dim: Dimensions = None, correction: float | None = None, keepdim: bool = False
) -> tuple[Tensor, Tensor]:
    wide = widen_tensor(tensor)
    mean = compute_mean(wide, dim, keepdim=True)
    divisor = torch.sym_max(_count_elements(tensor, dim) - (1 if correction is None else correction), 0)
    variance = compute_sum((wide - mean) ** 2, dim, keepdim) / divisor
    return variance.to(tensor.dtype), mean.view(variance.shape).to(tensor.dtype)


register_rule(aten.var.correction)(lambda *args, **options: compute_variance_and_mean(*args, **options)[0])
register_rule(prims.var)(lambda tensor, dims, correction=1, **_: compute_variance_and_mean(tensor, dims, correction)[0])


@register_rule(aten.amax.default, aten.max.default)
def compute_maximum(tensor: Tensor, dim: Dimensions = None, keepdim: bool = False) -> Tensor:
    return _reduce_dimensions(aten.max.dim, tensor, dim, keepdim)


@register_rule(aten.amin.default, aten.min.default)
def compute_minimum(tensor: Tensor, dim: Dimensions = None, keepdim: bool = False) -> Tensor:
    return _reduce_dimensions(aten.min.dim, tensor, dim, keepdim)


def _register_prims_reduction(operator: Any, rule: Any) -> None:
    """An empty list selects no dimension in prims, and the result has the operand's dtype."""
    register_rule(operator)(lambda tensor, dims, **_: rule(tensor, dims).to(tensor.dtype) if dims else tensor)


_register_prims_reduction(prims.sum, torch.sum)
_register_prims_reduction(prims.prod, compute_product)
_register_prims_reduction(prims.amax, compute_maximum)
_register_prims_reduction(prims.amin, compute_minimum)


@register_rule(aten.any)
def compute_any(tensor: Tensor, dim: Dimensions = None, keepdim: bool = False) -> Tensor:
    if is_empty(tensor.shape):
        result = compute_sum(tensor.bool(), dim, keepdim).bool()
    else:
        result = tensor.bool() if dim in ([], ()) else compute_maximum(tensor.bool(), dim, keepdim)
    return result.to(torch.uint8) if tensor.dtype == torch.uint8 else result


@register_rule(aten.all)
def compute_all(tensor: Tensor, dim: Dimensions = None, keepdim: bool = False) -> Tensor:
    result = ~compute_any(~tensor.bool(), dim, keepdim)
    return result.to(torch.uint8) if tensor.dtype == torch.uint8 else result


def _find_extremum(operator: Any, tensor: Tensor, dim: int, keepdim: bool = False) -> tuple[Tensor, Tensor]:
    """Return the extremum and its first index. torch-mlir's index ignores NaN, which eager mode selects."""
    if not tensor.ndim:
        return tensor, tensor.new_zeros((), dtype=torch.int64)
    dimension = dim % tensor.ndim
    shape = _get_reduced_shape(tensor, [dimension], keepdim)
    operands = operator, widen_tensor(tensor), dimension, keepdim
    values = create_primitive(*operands, shape=shape, result_index=0)
    indices = create_primitive(*operands, shape=shape, dtype=torch.int64, result_index=1)
    if tensor.dtype.is_floating_point:
        indices = torch.where(values.isnan(), tensor.isnan().int().argmax(dimension, keepdim), indices)
    return values.to(tensor.dtype), indices


def _find_extremum_index(operator: Any, tensor: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor:
    if dim is not None:
        return _find_extremum(operator, tensor, dim, keepdim)[1]
    return _find_extremum(operator, tensor.reshape(-1), 0)[1].view([1] * tensor.ndim * keepdim)


for _operator, _index_operator in ((aten.max.dim, aten.argmax), (aten.min.dim, aten.argmin)):
    register_rule(_operator)(functools.partial(_find_extremum, _operator))
    register_rule(_index_operator)(functools.partial(_find_extremum_index, _operator))


def _scan_dimension(operator: Any, tensor: Tensor, dim: int, dtype: torch.dtype | None = None) -> Tensor:
    tensor = convert_value(tensor, _get_accumulation_dtype(tensor, dtype))
    if not tensor.ndim:
        return tensor
    wide = tensor.long() if tensor.dtype == torch.bool else widen_tensor(tensor)
    return create_primitive(operator, wide, dim % tensor.ndim).to(tensor.dtype)


for _operator in (aten.cumsum.default, aten.cumprod.default):
    register_rule(_operator)(functools.partial(_scan_dimension, _operator))


def _scan_by_doubling(combine: Callable[..., Sequence[Tensor]], tensors: Sequence[Tensor], dimension: int) -> Any:
    """Return the inclusive scan of `tensors`, in a logarithmic number of steps. torch-mlir has no such scan."""
    size, distance = tensors[0].shape[dimension], 1
    while distance < size:
        earlier = [tensor.narrow(dimension, 0, size - distance) for tensor in tensors]
        later = [tensor.narrow(dimension, distance, size - distance) for tensor in tensors]
        pairs = zip(tensors, combine(*earlier, *later))
        tensors = [torch.cat([tensor.narrow(dimension, 0, distance), rest], dimension) for tensor, rest in pairs]
        distance *= 2
    return tuple(tensors)


def _scan_extremum(is_at_least_as_good: Callable[[Tensor, Tensor], Tensor], tensor: Tensor, dim: int) -> Any:
    def select_pair(earlier: Tensor, earlier_index: Tensor, later: Tensor, later_index: Tensor) -> list[Tensor]:
        selects_later = later.isnan() | is_at_least_as_good(later, earlier)
        return [torch.where(selects_later, later, earlier), torch.where(selects_later, later_index, earlier_index)]

    values = torch.atleast_1d(tensor)
    indices = create_axis_iota(values.shape[dim], values.ndim - 1 - dim % values.ndim).expand(values.shape)
    return tuple(result.view(tensor.shape) for result in _scan_by_doubling(select_pair, [values, indices], dim))


register_rule(aten.cummax.default)(functools.partial(_scan_extremum, torch.ge))
register_rule(aten.cummin.default)(functools.partial(_scan_extremum, torch.le))


@register_rule(aten.logcumsumexp.default)
def scan_log_sum_exp(tensor: Tensor, dim: int) -> Tensor:
    """Eager mode also accumulates in f64."""
    if tensor.dtype.is_complex:
        return NotImplemented
    [result] = _scan_by_doubling(lambda *pair: [torch.logaddexp(*pair)], [torch.atleast_1d(tensor.double())], dim)
    return result.view(tensor.shape).to(tensor.dtype)
