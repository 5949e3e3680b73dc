"""Medians and quantiles, of all elements or of those that a mask selects."""

import math
from functools import partial
from typing import Any

import numpy as np

from nestjit.frontends.numpy import tensors
from nestjit.frontends.numpy.elements import FLOAT64, INT64, is_float
from nestjit.frontends.numpy.locations import raise_unsupported
from nestjit.frontends.numpy.operands import IMPLEMENTATIONS, as_array, as_tensor, move_axes, promote_types
from nestjit.frontends.numpy.reductions import get_identity, normalize_axes
from nestjit.frontends.numpy.symbolic import is_number

_INDEX_ROUNDINGS = {"lower": np.floor, "higher": np.ceil, "nearest": np.rint}


def _sort_reduced_axes(a: Any, axis: Any, keepdims: bool, where: Any) -> tuple[Any, Any]:
    """Return the elements that `where` selects, sorted along a last axis, and their count in each row.

    A row is all NaN if it has a selected NaN, or has floats and no selected element.
    """
    array: Any = as_array(a)
    axes = normalize_axes(axis, array.ndim)
    kept_shape = [1 if each in axes else size for each, size in enumerate(array.shape) if keepdims or each not in axes]
    count = size = math.prod(array.shape[each] for each in axes)
    if where is not True:
        count = where.sum(axes, keepdims=keepdims)
        array = np.where(where, array, get_identity(np.minimum, array.dtype))
    ordered = np.sort(move_axes(array, axes, range(-len(axes), 0)).reshape(*kept_shape, size))
    if is_float(array.dtype):
        is_nan = np.isnan(ordered[..., -1]) if where is True else np.isnan(ordered[..., -1]) | (count == 0)
        ordered = np.where(is_nan[..., None], array.dtype.type(np.nan), ordered)
    return ordered, count


def _take_ranks(ordered: Any, ranks: Any) -> Any:
    """Index each row of `ordered`. The last dimensions of `ranks` broadcast with those that enumerate the rows."""
    indices = as_array(ranks).astype(INT64)
    return np.take_along_axis(ordered[(None,) * (indices.ndim + 1 - ordered.ndim)], indices[..., None], -1)[..., 0]


def _compute_median(a: Any, axis: Any = None, *, keepdims: bool = False, where: Any = True) -> Any:
    ordered, count = _sort_reduced_axes(a, axis, keepdims, where)
    if where is True:
        return ordered[..., (count - 1) // 2 : count // 2 + 1].mean(-1)
    lower, upper = _take_ranks(ordered, (count - 1) // 2), _take_ranks(ordered, count // 2)
    mean = np.where(count % 2 == 1, lower, np.stack([lower, upper]).mean(0))
    return np.where(count == 0, np.nan, mean)[()]


def _compute_quantile(
    a: Any, q: Any, axis: Any = None, *, method: str = "linear", keepdims: bool = False, where: Any = True
) -> Any:
    if method not in ("linear", "midpoint", *_INDEX_ROUNDINGS):
        raise_unsupported(f"cannot trace a quantile with method={method!r}")
    ordered, count = _sort_reduced_axes(a, axis, keepdims, where)
    fractions = as_array(q).astype(FLOAT64)
    tensors.require_true(
        as_tensor(((fractions >= 0) & (fractions <= 1)).all()), "Quantiles must be in the range [0, 1]"
    )
    if where is not True and not is_float(ordered.dtype):
        tensors.require_true(as_tensor((count > 0).all()), "cannot take a quantile of an empty selection")
    positions = fractions.reshape(fractions.shape + (1,) * (ordered.ndim - 1)) * (count - 1)
    if method in _INDEX_ROUNDINGS:
        return _take_ranks(ordered, _INDEX_ROUNDINGS[method](positions))[()]
    ranks = np.floor(positions)
    lower, upper = _take_ranks(ordered, ranks), _take_ranks(ordered, np.minimum(ranks + 1, count - 1))
    weights = positions - ranks if method == "linear" else np.where(positions == ranks, 0.0, 0.5)
    weights = weights.astype(promote_types(ordered, q, 0.0))
    return np.where(weights >= 0.5, upper - (upper - lower) * (1 - weights), lower + (upper - lower) * weights)[()]


def _compute_percentile(
    a: Any, q: Any, axis: Any = None, *, method: str = "linear", keepdims: bool = False, where: Any = True
) -> Any:
    fractions = (q if is_number(q) else as_array(q)) / 100
    return _compute_quantile(a, fractions, axis, method=method, keepdims=keepdims, where=where)


def _ignore_nans(implementation: Any, a: Any, *args: Any, **options: Any) -> Any:
    array: Any = as_array(a)
    return implementation(array, *args, where=~np.isnan(array) if is_float(array.dtype) else True, **options)


QUANTILE_FUNCTIONS: dict[object, Any] = {
    np.median: _compute_median,
    np.quantile: _compute_quantile,
    np.percentile: _compute_percentile,
}
IMPLEMENTATIONS.update(QUANTILE_FUNCTIONS)
for _name in ("median", "quantile", "percentile"):
    IMPLEMENTATIONS[getattr(np, f"nan{_name}")] = partial(_ignore_nans, QUANTILE_FUNCTIONS[getattr(np, _name)])
