"""Operators that move elements without changing them."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from nestjit.frontends.torch.primitives import (
    Size,
    UnsupportedOperatorError,
    create_primitive,
    create_tensor,
    is_empty,
    is_equal,
    is_same_shape,
    match_primitive,
    normalize_dimension,
    replace_size,
)
from nestjit.frontends.torch.rules.casts import convert_value
from nestjit.frontends.torch.rules.elementwise import get_common_dtype
from nestjit.frontends.torch.rules.factories import create_iota
from nestjit.frontends.torch.rules.registry import aten, prims, register_rule

register_rule(aten.alias, aten.clone, aten.detach, aten.lift_fresh, aten.lift_fresh_copy, prims.clone, prims.view_of)(
    lambda tensor, **_: tensor
)
register_rule(aten.copy.default)(lambda dest, source, *_: convert_value(source, dest.dtype).expand(dest.shape))
register_rule(aten._neg_view)(torch.neg)


@register_rule(aten.view.default, aten._unsafe_view.default, aten._reshape_alias.default)
def reshape_tensor(tensor: Tensor, shape: Sequence[Size], *_strides: Any) -> Tensor:
    known_sizes = [size for size in shape if not is_equal(size, -1)]
    shape = [tensor.numel() // math.prod(known_sizes) if is_equal(size, -1) else size for size in shape]
    if is_same_shape(tensor.shape, shape):
        return tensor
    if is_empty(shape):
        return create_tensor(None, shape, tensor.dtype)
    if all(isinstance(size, int) for size in (*tensor.shape, *shape)):
        if operands := match_primitive(tensor, aten.view.default):
            return reshape_tensor(operands[0], shape)
        return create_primitive(aten.view.default, tensor, list(shape), shape=shape)
    # torch-mlir lowers a dynamic `view` to `tensor.reshape`, which no fusion crosses.
    dimension = 0
    for source_count, sizes in _group_dimensions(tensor.shape, shape):
        tensor = _split_dimension(_collapse_dimensions(tensor, dimension, source_count), dimension, sizes)
        dimension += len(sizes)
    return tensor


# PyTorch's own decompositions of these two inspect the strides, which adds guards on dynamic sizes.
register_rule(aten.reshape.default)(aten.view.default)


@register_rule(aten.flatten.using_ints)
def flatten_tensor(tensor: Tensor, start: int = 0, end: int = -1) -> Tensor:
    start, stop = normalize_dimension(start, tensor.ndim), normalize_dimension(end, tensor.ndim) + 1
    return tensor.view([*tensor.shape[:start], math.prod(tensor.shape[start:stop]), *tensor.shape[stop:]])


def _group_dimensions(source: Sequence[Size], target: Sequence[Size]) -> Iterator[tuple[int, list[Size]]]:
    """Yield, for each smallest group with equal products, its number of source dimensions and its target sizes."""
    while source or target:
        counts = [(i, j) for i in range(len(source) + 1) for j in range(len(target) + 1) if i + j]
        counts.sort(key=lambda pair: (max(pair), abs(pair[0] - pair[1])))
        groups = ((i, j) for i, j in counts if is_equal(math.prod(source[:i]), math.prod(target[:j])))
        source_count, target_count = next(groups, (len(source), len(target)))
        yield source_count, list(target[:target_count])
        source, target = source[source_count:], target[target_count:]


def _collapse_dimensions(tensor: Tensor, start: int, count: int) -> Tensor:
    """Replace `count` dimensions, which may be none, by one."""
    shape = [*tensor.shape[:start], math.prod(tensor.shape[start : start + count]), *tensor.shape[start + count :]]
    if count == 0:
        return create_primitive(aten.unsqueeze.default, tensor, start, shape=shape)
    if count == 1:
        return tensor
    return create_primitive(aten.flatten.using_ints, tensor, start, start + count - 1, shape=shape)


def _split_dimension(tensor: Tensor, dimension: int, sizes: list[Size]) -> Tensor:
    shape = [*tensor.shape[:dimension], *sizes, *tensor.shape[dimension + 1 :]]
    if not sizes:
        return create_primitive(aten.squeeze.dim, tensor, dimension, shape=shape)
    return tensor if len(sizes) == 1 else create_primitive(aten.unflatten.int, tensor, dimension, sizes, shape=shape)


@register_rule(aten.unsqueeze.default)
def unsqueeze_tensor(tensor: Tensor, dimension: int) -> Tensor:
    dimension %= tensor.ndim + 1
    return reshape_tensor(tensor, [*tensor.shape[:dimension], 1, *tensor.shape[dimension:]])


@register_rule(aten.squeeze, prims.squeeze)
def squeeze_tensor(tensor: Tensor, dimensions: int | Sequence[int] | None = None) -> Tensor:
    if dimensions is None:
        dimensions = range(tensor.ndim)
    selected = {
        normalize_dimension(d, tensor.ndim) for d in ([dimensions] if isinstance(dimensions, int) else dimensions)
    }
    return reshape_tensor(tensor, [size for d, size in enumerate(tensor.shape) if d not in selected or size != 1])


register_rule(prims.reshape)(reshape_tensor)
register_rule(prims.collapse_view, prims.collapse)(lambda tensor, start, end: tensor.flatten(start, end))
register_rule(prims.split_dim)(lambda tensor, dimension, size: tensor.unflatten(dimension, (size, -1)))


@register_rule(aten.permute.default, prims.transpose)
def permute_tensor(tensor: Tensor, order: Sequence[int]) -> Tensor:
    order = [dimension % tensor.ndim for dimension in order]
    if operands := match_primitive(tensor, aten.permute.default):
        source, source_order = operands
        return permute_tensor(source, [source_order[dimension] for dimension in order])
    if order == sorted(order):
        return tensor
    return create_primitive(aten.permute.default, tensor, order, shape=[tensor.shape[d] for d in order])


@register_rule(aten.expand.default)
def expand_tensor(tensor: Tensor, shape: Sequence[Size], implicit: bool = False) -> Tensor:
    new_count = len(shape) - tensor.ndim
    shape = [tensor.shape[d - new_count] if is_equal(size, -1) else size for d, size in enumerate(shape)]
    if all(is_equal(size, 1) for size in shape[:new_count]) and is_same_shape(shape[new_count:], tensor.shape):
        return reshape_tensor(tensor, shape)
    return create_primitive(aten.broadcast_to.default, tensor, shape, shape=shape)


@register_rule(prims.broadcast_in_dim)
def broadcast_in_dimensions(tensor: Tensor, shape: Sequence[Size], dimensions: Sequence[int]) -> Tensor:
    sizes = dict(zip(dimensions, tensor.shape))
    return tensor.view([sizes.get(dimension, 1) for dimension in range(len(shape))]).expand(shape)


@register_rule(aten.repeat.default)
def repeat_tensor(tensor: Tensor, counts: Sequence[Size]) -> Tensor:
    pairs = list(zip(counts, [1] * (len(counts) - tensor.ndim) + list(tensor.shape)))
    interleaved = tensor.view([item for _, size in pairs for item in (1, size)])
    return interleaved.expand([item for pair in pairs for item in pair]).view([count * size for count, size in pairs])


def _normalize_slice(size: Size, start: Size | None, end: Size | None, step: Size) -> tuple[Size, Size, Size]:
    """Return the bounds within [0, `size`], and the number of elements."""

    def clamp_bound(bound: Size, minimum: Size) -> Size:
        if isinstance(bound, int) and bound >= 1 << 62:
            return size
        bound = bound + size if bound < 0 else bound
        return minimum if bound < minimum else size if bound > size else bound

    start = clamp_bound(0 if start is None else start, 0)
    end = size if end is None else clamp_bound(end, start)
    return start, end, (end - start + step - 1) // step


@register_rule(aten.slice.Tensor)
def slice_tensor(
    tensor: Tensor, dimension: int = 0, start: Size | None = None, end: Size | None = None, step: Size = 1
) -> Tensor:
    dimension %= tensor.ndim
    start, end, count = _normalize_slice(tensor.shape[dimension], start, end, step)
    if is_equal(count, tensor.shape[dimension]):
        return tensor
    shape = replace_size(tensor.shape, dimension, count)
    return create_primitive(aten.slice.Tensor, tensor, dimension, start, end, int(step), shape=shape)


@register_rule(aten.slice_scatter.default)
def insert_slice(
    dest: Tensor, source: Tensor, dimension: int = 0, start: Size | None = None, end: Size | None = None, step: Size = 1
) -> Tensor:
    dimension %= dest.ndim
    start, end, count = _normalize_slice(dest.shape[dimension], start, end, step)
    source = convert_value(source, dest.dtype)
    if is_equal(count, dest.shape[dimension]):
        return source
    if is_empty(source.shape):
        return dest
    return create_primitive(aten.slice_scatter.default, dest, source, dimension, start, end, int(step))


@register_rule(aten.select.int)
def select_index(tensor: Tensor, dimension: int, index: Size) -> Tensor:
    index = index + tensor.shape[dimension] if index < 0 else index
    return slice_tensor(tensor, dimension, index, index + 1).squeeze(dimension)


@register_rule(aten.select_scatter.default)
def insert_at_index(dest: Tensor, source: Tensor, dimension: int, index: Size) -> Tensor:
    index = index + dest.shape[dimension] if index < 0 else index
    return insert_slice(dest, source.unsqueeze(dimension % dest.ndim), dimension, index, index + 1)


@register_rule(aten.split_with_sizes.default, aten.unsafe_split_with_sizes.default)
def split_tensor(tensor: Tensor, sizes: Sequence[Size], dimension: int = 0) -> list[Tensor]:
    starts = [sum(sizes[:index]) for index in range(len(sizes))]
    return [slice_tensor(tensor, dimension, start, start + size) for start, size in zip(starts, sizes)]


@register_rule(aten.cat.default, prims.cat)
def concatenate_tensors(tensors: Sequence[Tensor], dimension: int = 0) -> Tensor:
    dtype, first = get_common_dtype(*tensors), max(tensors, key=lambda tensor: tensor.ndim)
    dimension %= first.ndim
    tensors = [tensor for tensor in tensors if tensor.ndim == first.ndim]  # An empty vector matches any shape.
    shape = replace_size(first.shape, dimension, sum(tensor.shape[dimension] for tensor in tensors))
    parts = [convert_value(tensor, dtype) for tensor in tensors if not is_empty(tensor.shape)]
    if len(parts) == 1:
        return parts[0]
    return create_primitive(aten.cat.default, parts, dimension, shape=shape, dtype=dtype)


@register_rule(aten.constant_pad_nd.default)
def pad_tensor(tensor: Tensor, padding: Sequence[Size], value: Any = 0) -> Tensor:
    padding, shape = list(padding), list(tensor.shape)
    for index in range(0, len(padding), 2):
        dimension, (low, high) = -1 - index // 2, padding[index : index + 2]
        shape[dimension] += low + high
        if low < 0 or high < 0:
            start, end = max(-low, 0), tensor.shape[dimension] + min(high, 0)
            if start >= end:
                raise UnsupportedOperatorError(f"the padding {padding} removes a whole dimension")
            tensor = slice_tensor(tensor, dimension, start, end)
            padding[index : index + 2] = max(low, 0), max(high, 0)
    if is_same_shape(shape, tensor.shape):
        return tensor
    if is_empty(tensor.shape):
        return tensor.new_full(shape, value)
    if tensor.dtype == torch.bool:
        return pad_tensor(tensor.to(torch.int8), padding, int(bool(value))).bool()
    value = float(value) if tensor.dtype.is_floating_point else int(value)
    return create_primitive(aten.constant_pad_nd.default, tensor, padding, value, shape=shape)


@register_rule(aten.flip.default, prims.rev)
def flip_tensor(tensor: Tensor, dimensions: Sequence[int]) -> Tensor:
    if not (dimensions and tensor.ndim):
        return tensor
    return create_primitive(aten.flip.default, tensor, [dimension % tensor.ndim for dimension in dimensions])


def compute_strided_offsets(shape: Sequence[Size], strides: Sequence[Size], offset: Size | None) -> Tensor:
    offsets = convert_value(0 if offset is None else offset, torch.int64)
    for size, stride in zip(shape, strides):
        offsets = offsets.unsqueeze(-1) + create_iota(size) * stride
    return offsets


@register_rule(aten.as_strided.default, prims.as_strided)
def view_with_strides(
    tensor: Tensor, shape: Sequence[Size], strides: Sequence[Size], offset: Size | None = None
) -> Any:
    """`tensor` stands for the whole storage, in row-major order."""
    return tensor.take(compute_strided_offsets(shape, strides, offset))


@register_rule(aten.as_strided_scatter.default)
def insert_with_strides(
    dest: Tensor, source: Tensor, shape: Sequence[Size], strides: Sequence[Size], offset: Size | None = None
) -> Tensor:
    return dest.put(compute_strided_offsets(shape, strides, offset), source)


@register_rule(aten.unfold.default)
def unfold_tensor(tensor: Tensor, dimension: int, size: int, step: int) -> Tensor:
    if not tensor.ndim:
        return tensor.view(1)[:size]
    dimension %= tensor.ndim
    offsets = compute_strided_offsets([(tensor.shape[dimension] - size) // step + 1, size], [step, 1], 0)
    return aten.index(tensor, [None] * dimension + [offsets]).movedim(dimension + 1, -1)


@register_rule(aten.diagonal.default)
def extract_diagonal(tensor: Tensor, offset: int = 0, first: int = 0, second: int = 1) -> Tensor:
    matrices = tensor.movedim((first, second), (-2, -1))[..., max(-offset, 0) :, max(offset, 0) :]
    indices = create_iota(min(matrices.shape[-2:]))
    return matrices[..., indices, indices]


@register_rule(aten.diagonal_scatter.default)
def insert_diagonal(dest: Tensor, source: Tensor, offset: int = 0, first: int = 0, second: int = 1) -> Tensor:
    indices = create_iota(source.shape[-1])
    rows_and_columns = [indices + max(-offset, 0), indices + max(offset, 0)]
    updated = aten.index_put(
        dest.movedim((first, second), (-2, -1)), [None] * (dest.ndim - 2) + rows_and_columns, source
    )
    return updated.movedim((-2, -1), (first, second))


@register_rule(aten.roll.default)
def roll_tensor(tensor: Tensor, shifts: Sequence[Size], dimensions: Sequence[int] = ()) -> Tensor:
    if is_empty(tensor.shape) or not tensor.ndim:
        return tensor
    if not dimensions:
        return roll_tensor(tensor.reshape(-1), shifts, [0]).view(tensor.shape)
    for shift, dimension in zip(shifts, dimensions):
        start = -shift % tensor.shape[dimension]
        tensor = torch.cat(
            [slice_tensor(tensor, dimension, start), slice_tensor(tensor, dimension, 0, start)], dimension
        )
    return tensor
