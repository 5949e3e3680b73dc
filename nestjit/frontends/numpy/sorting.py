"""Scans, sorts and searches."""

from functools import partial
from typing import Any

import numpy as np

from nestjit.frontends.numpy import tensors
from nestjit.frontends.numpy.array import TracedArray
from nestjit.frontends.numpy.creation import create_indices
from nestjit.frontends.numpy.elements import BOOL, FLOAT64, INT64
from nestjit.frontends.numpy.elementwise import get_rule
from nestjit.frontends.numpy.graph import get_graph
from nestjit.frontends.numpy.locations import raise_unsupported
from nestjit.frontends.numpy.operands import (
    IMPLEMENTATIONS,
    as_array,
    as_tensor,
    implements,
    require_real,
    select_axis,
)
from nestjit.frontends.numpy.symbolic import call_on_host, is_number
from nestjit.frontends.numpy.tensors import Tensor
from nestjit.transforms.linalg_ext import create_scan, create_sort


@implements("accumulate")
def _accumulate(ufunc: np.ufunc, array: Any, axis: Any = 0, dtype: Any = None) -> TracedArray:
    source, axis = select_axis(array, axis)
    dtype = ufunc.accumulate(np.zeros(1, source.dtype), dtype=dtype).dtype
    combiner = tensors.create_combiner(get_rule(ufunc), dtype)
    value = create_scan(get_graph().builder, as_tensor(source, dtype).value, axis, combiner)
    return TracedArray.from_tensor(Tensor(value, source.shape, dtype))


def _accumulate_all(ufunc: np.ufunc, a: Any, axis: Any = None, dtype: Any = None) -> TracedArray:
    return _accumulate(ufunc, a, axis, dtype)


IMPLEMENTATIONS.update({np.cumsum: partial(_accumulate_all, np.add), np.cumprod: partial(_accumulate_all, np.multiply)})


def _sort_by_key(
    returns_indices: bool, a: Any, axis: Any = -1, kind: Any = None, *, stable: Any = None, descending: bool = False
) -> Any:
    """The sort is always stable."""
    if descending:
        raise_unsupported("cannot trace a sort with descending=True; reverse the result instead")
    array, axis = select_axis(a, axis)
    require_real(array.dtype)
    keys = as_tensor(array, np.dtype(np.uint8) if array.dtype == BOOL else None)
    operands = [keys, *([create_indices(array.shape, axis).read()] if returns_indices else [])]
    values = create_sort(get_graph().builder, [each.value for each in operands], axis, unsigned=keys.dtype.kind == "u")
    result = TracedArray.from_tensor(Tensor(values[-1], array.shape, operands[-1].dtype))
    return result if returns_indices else result.astype(array.dtype)


def _partition(returns_indices: bool, a: Any, kth: Any, axis: Any = -1) -> Any:
    """A sorted array is partitioned at every index."""
    array, axis = select_axis(a, axis)
    for index in [kth] if is_number(kth) else kth:
        if not -array.shape[axis] <= index < array.shape[axis]:
            raise ValueError(f"kth(={index!r}) out of bounds ({array.shape[axis]!r})")
    return _sort_by_key(returns_indices, array, axis)


IMPLEMENTATIONS[np.sort], IMPLEMENTATIONS[np.argsort] = partial(_sort_by_key, False), partial(_sort_by_key, True)
IMPLEMENTATIONS[np.partition], IMPLEMENTATIONS[np.argpartition] = partial(_partition, False), partial(_partition, True)


@implements(np.ndarray.sort)
def _sort_in_place(a: TracedArray, axis: int = -1, kind: Any = None, *, stable: Any = None) -> None:
    a.write(_sort_by_key(False, a, axis).read())


@implements(np.lexsort)
def _sort_lexicographically(keys: Any, axis: int = -1) -> Any:
    order = None
    for key in map(as_array, keys):
        if order is None:
            order = _sort_by_key(True, key, axis)
        else:
            order = np.take_along_axis(order, _sort_by_key(True, np.take_along_axis(key, order, axis), axis), axis)
    return order


@implements(np.searchsorted)
def _search_sorted(a: Any, v: Any, side: str = "left", sorter: Any = None) -> Any:
    """A binary search with no branch: each step is a gather."""
    table, keys = as_array(a) if sorter is None else as_array(a)[sorter], as_array(v)
    if table.ndim != 1 or side not in ("left", "right"):
        raise ValueError(f"expected an array of rank 1 and side 'left' or 'right', got {table.shape} and {side!r}")
    counts, step_count = np.zeros_like(keys, INT64), call_on_host(int.bit_length, [table.size])
    for step in reversed(range(step_count)):
        candidates = np.minimum(counts + (1 << step), table.size)
        entries = table[(candidates - 1).astype(np.uint64)]
        lhs, rhs = (entries, keys) if side == "left" else (keys, entries)
        is_less = (lhs < rhs) | (np.isnan(rhs) & ~np.isnan(lhs))
        counts = np.where(is_less if side == "left" else ~is_less, candidates, counts)
    return counts[()]


@implements(np.digitize)
def _find_bins(x: Any, bins: Any, right: bool = False) -> Any:
    edges, side = as_array(bins), "left" if right else "right"
    is_increasing, is_decreasing = (
        as_array((compare(edges[:-1], edges[1:])).all()) for compare in (np.less_equal, np.greater_equal)
    )
    tensors.require_true(
        as_tensor(is_increasing | is_decreasing), "bins must be monotonically increasing or decreasing"
    )
    indices = _search_sorted(np.where(is_increasing, edges, edges[::-1]), x, side)
    return np.where(is_increasing, indices, edges.size - indices)[()]


@implements(np.interp)
def _interpolate(x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None) -> Any:
    require_real(as_array(fp).dtype)
    points, knots, values = (as_array(value).astype(FLOAT64) for value in (x, xp, fp))
    if knots.ndim != 1 or knots.shape != values.shape or knots.size == 0:
        raise ValueError(f"xp and fp must be non-empty and of one length, got shapes {knots.shape} and {values.shape}")
    lower = np.clip(_search_sorted(knots, points, "right") - 1, 0, knots.size - 1)
    upper = np.minimum(lower + 1, knots.size - 1)
    slopes = (values[upper] - values[lower]) / (knots[upper] - knots[lower])
    result = np.where(points == knots[lower], values[lower], slopes * (points - knots[lower]) + values[lower])
    result = np.where(points < knots[0], values[0] if left is None else left, result)
    return np.where(points > knots[-1], values[-1] if right is None else right, result)[()]
