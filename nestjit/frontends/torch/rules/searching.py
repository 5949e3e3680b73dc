"""Sorting, order statistics and searches of sorted sequences."""

import functools
import math
from typing import Any

import torch
from torch import Tensor

from nestjit.frontends.torch.primitives import Size, UnsupportedOperatorError, create_primitive
from nestjit.frontends.torch.rules.casts import convert_value, widen_tensor
from nestjit.frontends.torch.rules.elementwise import get_common_dtype
from nestjit.frontends.torch.rules.factories import create_iota
from nestjit.frontends.torch.rules.registry import aten, register_rule


def _sort_indices(keys: Tensor, dimension: int, descending: bool) -> Tensor:
    return create_primitive(aten.sort.default, keys, dimension, descending, dtype=torch.int64, result_index=1)


@register_rule(aten.sort.default)
def sort_tensor(tensor: Tensor, dim: int = -1, descending: bool = False) -> tuple[Tensor, Tensor]:
    """The sort is stable. torch-mlir's comparator leaves NaN unordered, so the keys order it above infinity."""
    if not tensor.ndim:
        return tensor, tensor.new_zeros((), dtype=torch.int64)
    dimension, keys = dim % tensor.ndim, widen_tensor(tensor)
    if keys.dtype == torch.float32:
        keys = keys.double().clamp_max(torch.finfo(torch.float64).max)
    indices = _sort_indices(
        torch.where(keys.isnan(), math.inf, keys) if keys.is_floating_point() else keys, dimension, descending
    )
    if tensor.dtype == torch.float64:
        indices = indices.gather(
            dimension, _sort_indices(keys.isnan().int().gather(dimension, indices), dimension, descending)
        )
    return tensor.gather(dimension, indices), indices


register_rule(aten.sort.stable)(lambda tensor, stable, **options: sort_tensor(tensor, **options))


@register_rule(aten.topk.default)
def select_top(
    tensor: Tensor, count: Size, dim: int = -1, largest: bool = True, sorted: bool = True
) -> tuple[Any, ...]:
    return tuple(
        result.narrow(dim, 0, count) if tensor.ndim else result for result in sort_tensor(tensor, dim, largest)
    )


def _select_median(ignores_nan: bool, tensor: Tensor, dim: int, keepdim: bool = False) -> tuple[Tensor, ...]:
    if not tensor.ndim:
        return sort_tensor(tensor)
    size, count = tensor.shape[dim], (~tensor.isnan()).sum(dim, keepdim=True)
    # Position `count` has the first NaN.
    position = (count - 1).clamp_min(0) // 2 if ignores_nan else torch.where(count < size, count, (size - 1) // 2)
    results = (result.gather(dim, position) for result in sort_tensor(tensor, dim))
    return tuple(result if keepdim else result.squeeze(dim) for result in results)


register_rule(aten.median.dim)(functools.partial(_select_median, False))
register_rule(aten.nanmedian.dim)(functools.partial(_select_median, True))
register_rule(aten.median.default)(lambda tensor: _select_median(False, tensor.reshape(-1), 0)[0])
register_rule(aten.nanmedian.default)(lambda tensor: _select_median(True, tensor.reshape(-1), 0)[0])


@register_rule(aten.kthvalue.default)
def select_kth(tensor: Tensor, rank: int, dim: int = -1, keepdim: bool = False) -> tuple[Tensor, ...]:
    results = [result.narrow(dim, rank - 1, 1) if tensor.ndim else result for result in sort_tensor(tensor, dim)]
    return tuple(result if keepdim else result.squeeze(dim) for result in results)


@register_rule(aten.searchsorted.Tensor, aten.searchsorted.Scalar)
def search_sorted(
    sequence: Tensor,
    values: Any,
    out_int32: bool = False,
    right: bool = False,
    side: str | None = None,
    sorter: Tensor | None = None,
) -> Tensor:
    """An unrolled binary search, with eager mode's comparisons."""
    dtype, size = get_common_dtype(sequence, values), int(sequence.shape[-1])
    sequence, values = convert_value(sequence, dtype), convert_value(values, dtype)
    sequence = sequence if sorter is None else sequence.gather(-1, sorter)
    low, high = (torch.full_like(values, bound, dtype=torch.int64) for bound in (0, size))
    for _ in range(size.bit_length()):
        middle = (low + high) >> 1
        index = middle.clamp_max(size - 1)
        element = sequence.take(index) if sequence.ndim == 1 else sequence.gather(-1, index)
        is_below = (element > values if right or side == "right" else element >= values) | (low == high)
        low, high = torch.where(is_below, low, middle + 1), torch.where(is_below, middle, high)
    return low.int() if out_int32 else low


register_rule(aten.bucketize)(lambda values, boundaries, **options: search_sorted(boundaries, values, **options))


@register_rule(aten.repeat_interleave.Tensor)
def repeat_indices(counts: Tensor, output_size: Size | None = None) -> Tensor:
    if output_size is None:
        raise UnsupportedOperatorError("its size depends on data; pass output_size")
    return search_sorted(counts.cumsum(0), create_iota(output_size), right=True).to(counts.dtype)


@register_rule(aten.histc.default)
def count_in_bins(tensor: Tensor, bins: int = 100, min: float = 0, max: float = 0) -> Tensor:
    if min == max or tensor.dtype not in (torch.float32, torch.float64):
        return NotImplemented
    values = tensor.reshape(-1)
    indices = ((values - min) * bins / (convert_value(max, values.dtype) - min)).long().clamp(0, bins - 1)
    return indices.new_zeros(bins).index_add(0, indices, ((values >= min) & (values <= max)).long()).to(tensor.dtype)
