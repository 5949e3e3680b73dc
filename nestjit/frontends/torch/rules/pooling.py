"""Pooling. Padding, `ceil_mode`, divisors and indices are explicit, so torch-mlir gets only whole windows."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from nestjit.frontends.torch.primitives import Size, create_primitive, is_equal
from nestjit.frontends.torch.rules.casts import widen_tensor
from nestjit.frontends.torch.rules.contractions import expand_parameter, pad_spatial_dimensions
from nestjit.frontends.torch.rules.factories import create_iota
from nestjit.frontends.torch.rules.registry import Rule, aten, register_rule
from nestjit.frontends.torch.rules.views import compute_strided_offsets


@dataclass(frozen=True)
class _Axis:
    """The windows along one spatial dimension."""

    size: Size
    window: int
    stride: int
    padding: int
    dilation: int
    ceil_mode: bool

    @property
    def span(self) -> int:
        return self.dilation * (self.window - 1) + 1

    @property
    def output_size(self) -> Size:
        count = (self.size + 2 * self.padding - self.span + self.ceil_mode * (self.stride - 1)) // self.stride + 1
        return count - 1 if self.ceil_mode and (count - 1) * self.stride >= self.size + self.padding else count

    @property
    def borders(self) -> tuple[Size, Size]:
        overhang = (self.output_size - 1) * self.stride + self.span - self.size - self.padding
        return self.padding, max(overhang, self.padding) if self.ceil_mode else self.padding

    def compute_positions(self) -> Tensor:
        """Return the position in the unpadded input of each element (row) of each window (column)."""
        return compute_strided_offsets([self.window, self.output_size], [self.dilation, self.stride], -self.padding)


def _create_axes(
    rank: int, tensor: Tensor, window: Any, stride: Any, padding: Any, dilation: Any, ceil_mode: bool
) -> list[_Axis]:
    parameters = (expand_parameter(values, rank) for values in (window, stride or window, padding, dilation))
    return [_Axis(size, *values, ceil_mode=ceil_mode) for size, *values in zip(tensor.shape[-rank:], *parameters)]  # type: ignore[misc]


def _pool_windows(operator: Any, tensor: Tensor, axes: Sequence[_Axis], padding_value: float, *options: Any) -> Tensor:
    rank = len(axes)
    if tensor.ndim == rank + 1:
        return _pool_windows(operator, tensor.unsqueeze(0), axes, padding_value, *options).squeeze(0)
    padded = pad_spatial_dimensions(tensor, [axis.borders for axis in axes], padding_value)
    parameters = [axis.window for axis in axes], [axis.stride for axis in axes], [0] * rank
    shape = [*tensor.shape[:2], *(axis.output_size for axis in axes)]
    return create_primitive(operator, padded, *parameters, *options, shape=shape)


def _get_lowest_value(tensor: Tensor) -> float:
    return -math.inf if tensor.dtype.is_floating_point else int(torch.iinfo(tensor.dtype).min)


def pool_maximum(
    rank: int,
    tensor: Tensor,
    window: Any,
    stride: Any = (),
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: bool = False,
) -> tuple[Tensor, Tensor]:
    axes, wide = _create_axes(rank, tensor, window, stride, padding, dilation, ceil_mode), widen_tensor(tensor)
    if rank == 3 and not wide.dtype.is_floating_point:  # torch-mlir crashes on this case.
        return _gather_maxima(tensor, [axis.compute_positions() for axis in axes])
    operator = getattr(aten, f"max_pool{rank}d").default
    maxima = _pool_windows(operator, wide, axes, _get_lowest_value(wide), [axis.dilation for axis in axes], False)
    return maxima.to(tensor.dtype), _find_maximum_offsets(wide, maxima, [axis.compute_positions() for axis in axes])


def _gather_maxima(tensor: Tensor, window_positions: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
    offsets, rank = _find_maximum_offsets(widen_tensor(tensor), None, window_positions), len(window_positions)
    return tensor.flatten(-rank).gather(-1, offsets.flatten(-rank)).view(offsets.shape), offsets


def _find_maximum_offsets(tensor: Tensor, maxima: Tensor | None, window_positions: Sequence[Tensor]) -> Tensor:
    """Return the offset in its image of each window's first maximum, or of its last NaN."""
    rank, indices = len(window_positions), []
    offsets, is_inside = tensor.new_zeros((), dtype=torch.int64), tensor.new_ones((), dtype=torch.bool)
    for dimension, (positions, size) in enumerate(zip(window_positions, tensor.shape[-rank:])):
        shape: list[Size] = [1] * 2 * rank
        shape[dimension], shape[rank + dimension] = positions.shape
        positions = positions.view(shape)
        indices.append(positions.clamp(0, size - 1))
        offsets, is_inside = offsets * size + positions, is_inside & (positions == indices[-1])
    elements, window_dimensions = tensor[..., *indices], list(range(-2 * rank, -rank))
    if maxima is None:
        maxima = torch.where(is_inside, elements, _get_lowest_value(tensor)).amax(window_dimensions)
    is_maximum = elements == maxima.view(*maxima.shape[:-rank], *[1] * rank, *maxima.shape[-rank:])
    keys = torch.where(elements.isnan(), ~offsets, offsets)
    keys = torch.where(is_inside & (is_maximum | elements.isnan()), keys, torch.iinfo(torch.int64).max)
    key = keys.amin(window_dimensions)
    return torch.where(key < 0, ~key, key)


def compute_maximum_gradient(rank: int, gradient: Tensor, tensor: Tensor, *parameters: Any) -> Tensor:
    offsets, zeros = parameters[-1].flatten(-rank), torch.zeros_like(tensor).flatten(-rank)
    return zeros.scatter_add(-1, offsets, gradient.flatten(-rank)).view(tensor.shape)


def _compute_divisors(axes: Sequence[_Axis], count_include_pad: bool, divisor_override: int | None) -> Any:
    if divisor_override:
        return divisor_override
    divisors: Any = 1
    for dimension, axis in enumerate(axes):
        count: Any = axis.window
        if axis.ceil_mode or (axis.padding and not count_include_pad):
            margin, starts = (
                axis.padding * count_include_pad,
                create_iota(axis.output_size) * axis.stride - axis.padding,
            )
            count = (starts + axis.window).clamp_max(axis.size + margin) - starts.clamp_min(-margin)
            count = count.view(-1, *[1] * (len(axes) - 1 - dimension))
        divisors = divisors * count
    return divisors


def pool_average(
    rank: int,
    tensor: Tensor,
    window: Any,
    stride: Any = (),
    padding: Any = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Tensor:
    axes = _create_axes(rank, tensor, window, stride, padding, 1, ceil_mode)
    sums = _pool_windows(getattr(aten, f"avg_pool{rank}d").default, widen_tensor(tensor), axes, 0, False, True, 1)
    divisors = _compute_divisors(axes, count_include_pad, divisor_override)
    return aten.div(sums, divisors, rounding_mode=None if tensor.dtype.is_floating_point else "trunc").to(tensor.dtype)


def compute_average_gradient(
    rank: int, gradient: Tensor, tensor: Tensor, window: Any, stride: Any, padding: Any, ceil_mode: bool, *options: Any
) -> Tensor:
    axes = _create_axes(rank, tensor, window, stride, padding, 1, ceil_mode)
    starts = [create_iota(axis.output_size) * axis.stride - axis.padding for axis in axes]
    bounds = [(start, start + axis.window) for start, axis in zip(starts, axes)]
    counts = [-(-axis.window // axis.stride) for axis in axes]
    firsts = [(create_iota(axis.size) + axis.padding - axis.window) // axis.stride + 1 for axis in axes]
    scaled = widen_tensor(gradient) / _compute_divisors(axes, *options)
    return _sum_over_windows(scaled, bounds, firsts, counts).to(tensor.dtype)


def compute_adaptive_average_gradient(rank: int, gradient: Tensor, tensor: Tensor) -> Tensor:
    scaled, bounds, firsts, counts = widen_tensor(gradient), [], [], []
    for dimension in range(-rank, 0):
        size, count = tensor.shape[dimension], gradient.shape[dimension]
        start, end = _compute_adaptive_bounds(size, count)
        scaled = scaled / (end - start).view(-1, *[1] * (-1 - dimension))
        bounds.append((start, end))
        firsts.append(create_iota(size) * count // size)
        counts.append(-(-count // size) + 1)
    return _sum_over_windows(scaled, bounds, firsts, counts).to(tensor.dtype)


def _sum_over_windows(
    values: Tensor, bounds: Sequence[tuple[Tensor, Tensor]], firsts: Sequence[Tensor], counts: Sequence[Size]
) -> Tensor:
    """For each input position, sum the `values` of the windows that contain it.

    In each spatial dimension, `bounds` has the start and end of each window, and the windows that contain position `i`
    are among the `count` that begin with `first[i]`.
    """
    for dimension, ((start, end), first, count) in enumerate(zip(bounds, firsts, counts), values.ndim - len(bounds)):
        candidates, positions = create_iota(count).unsqueeze(1) + first, create_iota(first.shape[0])
        windows = candidates.clamp(0, start.shape[0] - 1)
        is_inside = (windows == candidates) & (start[windows] <= positions) & (positions < end[windows])
        is_inside = is_inside.view(*windows.shape, *[1] * (values.ndim - 1 - dimension))
        values = torch.where(is_inside, aten.index(values, [None] * dimension + [windows]), 0).sum(dimension)
    return values


def _compute_adaptive_bounds(size: Size, count: Size) -> tuple[Tensor, Tensor]:
    """Return the start and the end of each of `count` windows that cover `size` elements."""
    return create_iota(count) * size // count, ((create_iota(count) + 1) * size + count - 1) // count


def _compute_adaptive_positions(size: Size, count: Size) -> tuple[Tensor, Tensor]:
    """Return a matrix with a column of positions for each window, and the windows' ends, which some positions pass."""
    start, end = _compute_adaptive_bounds(size, count)
    return create_iota((size + count - 1) // count + 1).unsqueeze(1) + start, end


def pool_adaptive_average(rank: int, tensor: Tensor, counts: Sequence[Size]) -> Tensor:
    sizes, result = tensor.shape[-rank:], widen_tensor(tensor)
    if all(is_equal(count, 1) for count in counts):
        return tensor.mean(list(range(-rank, 0)), keepdim=True)
    if all(isinstance(size, int) and size % count == 0 for size, count in zip(sizes, counts)):
        return pool_average(rank, tensor, [size // count for size, count in zip(sizes, counts)])
    for dimension, (size, count) in enumerate(zip(sizes, counts), tensor.ndim - rank):
        positions, end = _compute_adaptive_positions(size, count)
        trailing = [1] * (tensor.ndim - 1 - dimension)
        elements = aten.index(result, [None] * dimension + [positions.clamp_max(size - 1)])
        sums = torch.where((positions < end).view(*positions.shape, *trailing), elements, 0).sum(dimension)
        result = sums / (end - positions[0]).view(-1, *trailing)
    return result.to(tensor.dtype)


def pool_adaptive_maximum(rank: int, tensor: Tensor, counts: Sequence[Size]) -> tuple[Tensor, Tensor]:
    windows = [_compute_adaptive_positions(size, count) for size, count in zip(tensor.shape[-rank:], counts)]
    return _gather_maxima(tensor, [positions.clamp_max(end - 1) for positions, end in windows])


_POOLING_RULES: dict[str, Rule] = {
    "max_pool{}d_with_indices": pool_maximum,
    "max_pool{}d_with_indices_backward": compute_maximum_gradient,
    "avg_pool{}d": pool_average,
    "avg_pool{}d_backward": compute_average_gradient,
    "_adaptive_avg_pool{}d": pool_adaptive_average,
    "_adaptive_avg_pool{}d_backward": compute_adaptive_average_gradient,
    "adaptive_max_pool{}d": pool_adaptive_maximum,
    "adaptive_max_pool{}d_backward": compute_maximum_gradient,
}
for _rank in (2, 3):
    for _name, _rule in _POOLING_RULES.items():
        register_rule(getattr(aten, _name.format(_rank)).default)(functools.partial(_rule, _rank))
