"""Gathers and scatters. An index that eager mode rejects stays out of bounds, so the compiled code rejects it too."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.fx.experimental.symbolic_shapes import statically_known_true

from nestjit.frontends.torch.primitives import (
    Size,
    UnsupportedOperatorError,
    broadcast_shapes,
    create_primitive,
    is_empty,
    is_equal,
    is_same_shape,
    match_primitive,
    normalize_dimension,
    replace_size,
)
from nestjit.frontends.torch.rules.casts import convert_value, widen_tensor
from nestjit.frontends.torch.rules.factories import create_axis_iota, create_iota
from nestjit.frontends.torch.rules.registry import aten, register_rule

type Indices = Sequence[Tensor | None]

_MASK_DTYPES = (torch.bool, torch.uint8)


def _prepare_indices(tensor: Tensor, indices: Indices) -> tuple[dict[int, Tensor], list[int]]:
    """Return the i64 index of each indexed dimension, and an order of the dimensions in which those are adjacent."""
    if any(index is not None and index.dtype in _MASK_DTYPES for index in indices):
        raise UnsupportedOperatorError("the number of elements that a mask selects depends on its data")
    indexed = {dimension: index.long() for dimension, index in enumerate(indices) if index is not None}
    is_adjacent = max(indexed) - min(indexed) < len(indexed)
    return indexed, sorted(range(tensor.ndim), key=lambda dimension: not is_adjacent and dimension not in indexed)


def _wrap_index(index: Tensor, size: Size) -> Tensor:
    return index if _is_iota_within(index, size) else torch.where(index < 0, index + size, index)


def _broadcast_indices(shape: Sequence[Size], start: int, indices: list[Tensor]) -> tuple[list[Tensor], list[Size]]:
    """Return indices for the dimensions before `start` too, and the shape of the selected elements."""
    index_shape = broadcast_shapes(*(index.shape for index in indices))
    leading = [create_axis_iota(size, start - 1 - d + len(index_shape)) for d, size in enumerate(shape[:start])]
    return [*leading, *indices], [*shape[:start], *index_shape, *shape[start + len(indices) :]]


@register_rule(aten.index.Tensor, aten._unsafe_index.Tensor)
def index_tensor(tensor: Tensor, indices: Indices) -> Tensor:
    indexed, order = _prepare_indices(tensor, indices)
    tensor = tensor.permute(order)
    start, index_list = order.index(min(indexed)), list(indexed.values())
    all_indices, shape = _broadcast_indices(tensor.shape, start, index_list)
    dynamic_axes = [d - x.ndim for x in index_list for d, size in enumerate(x.shape) if not isinstance(size, int)]
    if len(set(dynamic_axes)) < len(dynamic_axes):  # torch-mlir cannot broadcast two dynamic sizes here.
        sizes = tensor.shape[start : start + len(index_list)]
        offsets = _linearize_indices(list(map(_wrap_index, index_list, sizes)), sizes)
        return select_indices(tensor.flatten(start, start + len(sizes) - 1), start, offsets).view(shape)
    return create_primitive(aten.index.Tensor_hacked_twin, tensor, all_indices, shape=shape)


@register_rule(aten.index_select.default)
def select_indices(tensor: Tensor, dimension: int, index: Tensor) -> Tensor:
    if not tensor.ndim:
        return select_indices(tensor.view(1), 0, index).view(())
    dimension, index = dimension % tensor.ndim, index.long().reshape(-1)
    shape = replace_size(tensor.shape, dimension, index.shape[0])
    return create_primitive(aten.index_select.default, tensor, dimension, index, shape=shape)


@register_rule(aten.embedding.default)
def look_up_embeddings(table: Tensor, index: Tensor, *_: Any) -> Tensor:
    return create_primitive(aten.embedding.default, table, index.long(), shape=[*index.shape, table.shape[1]])


@register_rule(aten.gather.default)
def gather_elements(tensor: Tensor, dimension: int, index: Tensor, sparse_grad: bool = False) -> Tensor:
    match match_primitive(tensor, aten.sub.Tensor):
        case (lhs, rhs) if lhs.ndim and is_same_shape(rhs.shape, index.shape):
            # A loss reads one element of each row of a log-softmax, so the others need not be stored.
            if is_same_shape(replace_size(lhs.shape, dimension % lhs.ndim, 1), rhs.shape):
                return gather_elements(lhs, dimension, index) - rhs
    source, positions = torch.atleast_1d(tensor), torch.atleast_1d(index.long())
    gathered = create_primitive(aten.gather.default, source, dimension % source.ndim, positions, shape=positions.shape)
    return gathered.view(index.shape)


def _is_iota_within(index: Tensor, size: Size) -> bool:
    [vector, *_] = match_primitive(index, aten.view.default) or [index]
    return bool(match_primitive(vector, aten.arange.start_step) and statically_known_true(index.numel() <= size))


def _linearize_indices(indices: Sequence[Tensor], shape: Sequence[Size]) -> Tensor:
    """Return row-major offsets, which are negative where any of `indices` is out of bounds."""
    pairs = list(zip(indices, shape))
    offsets = functools.reduce(lambda offsets, pair: offsets * pair[1] + pair[0], pairs[1:], indices[0])
    for index, size in pairs if len(pairs) > 1 else ():
        if not _is_iota_within(index, size):
            offsets = torch.where((index >= 0) & (index < size), offsets, -1)
    return offsets


def _scatter_rows(dest: Tensor, indices: Sequence[Tensor], values: Tensor, reduction: str | None) -> Tensor:
    """Update `dest[indices]`, for non-negative `indices` into its leading dimensions.

    torch-mlir gets only a matrix and a vector of row numbers. The reshapes are views, so the update can be in place.
    """
    index_shape, row_shape = broadcast_shapes(*(index.shape for index in indices)), dest.shape[len(indices) :]
    if is_empty([*index_shape, *row_shape]):
        return dest
    if reduction and (wide_dest := widen_tensor(dest)) is not dest:
        return _scatter_rows(wide_dest, indices, values, reduction).to(dest.dtype)
    row_count, row_size = math.prod(dest.shape[: len(indices)]), math.prod(row_shape)
    rows = _linearize_indices(indices, dest.shape).reshape(-1)
    values = convert_value(values, dest.dtype).expand([*index_shape, *row_shape])
    if reduction in (None, "sum"):
        shape = [] if is_equal(row_size, 1) else [row_size]
        operands = dest.reshape(row_count, *shape), [rows], values.reshape(rows.shape[0], *shape), bool(reduction)
        return create_primitive(aten.index_put.hacked_twin, *operands).view(dest.shape)
    offsets = _linearize_indices([rows.unsqueeze(1), create_iota(row_size)], [row_count, row_size]).reshape(-1)
    updated = create_primitive(
        aten.scatter_reduce.two, dest.reshape(-1), 0, offsets, values.reshape(-1), reduction, True
    )
    return updated.view(dest.shape)


def _reduce_rows(dest: Tensor, indices: Sequence[Tensor], values: Tensor, reduction: str, include_self: bool) -> Tensor:
    if reduction == "mean":
        total = _reduce_rows(dest, indices, values, "sum", include_self)
        ones = torch.ones_like(dest, dtype=torch.int64)
        count = _reduce_rows(ones, indices, ones.new_ones(()), "sum", include_self).to(dest.dtype)
        return total / count if dest.dtype.is_floating_point else total // count
    if not include_self:
        # Any one of an element's updates is a neutral start for its minimum or maximum.
        start = {"sum": dest.new_zeros(()), "prod": dest.new_ones(())}.get(reduction, values)
        dest = _scatter_rows(dest, indices, start, None)
    return _scatter_rows(dest, indices, values, reduction)


@register_rule(aten.index_put.default, aten._unsafe_index_put.default)
def put_at_indices(dest: Tensor, indices: Indices, values: Tensor, accumulate: bool = False) -> Tensor:
    present = [(dimension, index) for dimension, index in enumerate(indices) if index is not None]
    if len(present) == 1 and present[0][1].dtype in _MASK_DTYPES and is_equal(values.numel(), 1):
        [(dimension, mask)] = present
        mask = mask.bool().view([*mask.shape, *[1] * (dest.ndim - dimension - mask.ndim)])
        value = values.view(()).to(dest.dtype)
        return torch.where(mask, dest + value if accumulate else value, dest)
    indexed, order = _prepare_indices(dest, indices)
    wrapped = [_wrap_index(index, dest.shape[d]) for d, index in indexed.items()]
    permuted = dest.permute(order)
    all_indices, shape = _broadcast_indices(permuted.shape, order.index(min(indexed)), wrapped)
    values = values.view(values.shape[max(values.ndim - len(shape), 0) :])
    updated = _scatter_rows(permuted, all_indices, values, "sum" if accumulate else None)
    return updated.permute([order.index(dimension) for dimension in range(dest.ndim)])


def _get_slice_indices(dest: Tensor, dimension: int, index: Tensor) -> list[Tensor]:
    return _broadcast_indices(dest.shape, normalize_dimension(dimension, dest.ndim), [index.long().reshape(-1)])[0]


@register_rule(aten.index_copy.default)
def copy_to_indices(dest: Tensor, dimension: int, index: Tensor, source: Tensor) -> Tensor:
    indices = _get_slice_indices(dest, dimension, index)
    return _scatter_rows(torch.atleast_1d(dest), indices, source, None).view(dest.shape)


@register_rule(aten.index_add.default)
def add_at_indices(dest: Tensor, dimension: int, index: Tensor, source: Tensor, alpha: Any = 1) -> Tensor:
    return reduce_at_indices(dest, dimension, index, source * convert_value(alpha, source.dtype), "sum")


@register_rule(aten.index_reduce.default)
def reduce_at_indices(
    dest: Tensor, dimension: int, index: Tensor, source: Tensor, reduce: str, include_self: bool = True
) -> Tensor:
    indices = _get_slice_indices(dest, dimension, index)
    return _reduce_rows(torch.atleast_1d(dest), indices, source, reduce, include_self).view(dest.shape)


@register_rule(
    aten.scatter.src, aten.scatter.value, aten.scatter.reduce, aten.scatter.value_reduce, aten.scatter_reduce.two
)
def scatter_elements(
    dest: Tensor, dimension: int, index: Tensor, source: Any, reduce: str | None = None, include_self: bool = True
) -> Tensor:
    if is_empty(index.shape):
        return dest
    target, index, source = torch.atleast_1d(dest), torch.atleast_1d(index.long()), convert_value(source, dest.dtype)
    indices = [create_axis_iota(size, index.ndim - 1 - d) for d, size in enumerate(index.shape)]
    indices[dimension % index.ndim] = index
    source = source[tuple(slice(size) for size in index.shape[: source.ndim])]
    if reduce is None:
        return _scatter_rows(target, indices, source, None).view(dest.shape)
    reduction = {"add": "sum", "multiply": "prod"}.get(reduce, reduce)
    return _reduce_rows(target, indices, source, reduction, include_self).view(dest.shape)


register_rule(aten.scatter_add.default)(functools.partial(scatter_elements, reduce="sum"))


@register_rule(aten.put.default)
def put_flat(dest: Tensor, index: Tensor, source: Tensor, accumulate: bool = False) -> Tensor:
    return put_at_indices(dest.reshape(-1), [index.reshape(-1)], source.reshape(-1), accumulate).view(dest.shape)


@register_rule(aten.masked_scatter.default)
def scatter_masked(dest: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    dest, mask = torch.broadcast_tensors(dest, mask)
    positions = (mask.reshape(-1).cumsum(0) - 1).clamp_min(0)
    return torch.where(mask, source.reshape(-1)[positions].view(dest.shape), dest)


@register_rule(aten.masked_scatter_backward.default)
def compute_masked_source_gradient(gradient: Tensor, mask: Tensor, shape: Sequence[Size]) -> Tensor:
    gradient, mask = (tensor.reshape(-1) for tensor in torch.broadcast_tensors(gradient, mask))
    count = math.prod(shape)
    positions = torch.where(mask, mask.cumsum(0) - 1, count)  # An extra element takes what is not selected.
    return _scatter_rows(gradient.new_zeros(count + 1), [positions], gradient, None)[:count].view(shape)


register_rule(aten.take.default)(lambda tensor, index: index_tensor(tensor.reshape(-1), [index]))
