"""Counting elements by bin."""

from typing import Any

import numpy as np

from nestjit.frontends.numpy import tensors
from nestjit.frontends.numpy.elements import FLOAT64, INT64, is_float
from nestjit.frontends.numpy.locations import raise_unsupported
from nestjit.frontends.numpy.operands import IMPLEMENTATIONS, as_array, as_tensor, implements, promote_types
from nestjit.frontends.numpy.symbolic import is_number


@implements(np.bincount)
def _count_bins(x: Any, /, weights: Any = None, minlength: Any = 0) -> Any:
    if minlength == 0:
        raise_unsupported("the shape of np.bincount depends on the elements; pass a minlength above every element")
    indices = as_array(x).astype(INT64, casting="safe")
    counts = np.zeros_like(indices, INT64 if weights is None else FLOAT64, shape=(minlength,))
    np.add.at(counts, indices.astype(np.uint64), 1 if weights is None else weights)
    return counts


@implements(np.histogram_bin_edges)
def _compute_bin_edges(a: Any, bins: Any = 10, range: Any = None) -> Any:
    values = as_array(a)
    if isinstance(bins, str):
        raise_unsupported(f"the number of bins for bins={bins!r} depends on the elements; pass a number or the edges")
    if not is_number(bins):
        edges = as_array(bins).copy()
        if edges.ndim != 1:
            raise ValueError("`bins` must be 1d, when an array")
        tensors.require_true(as_tensor((edges[:-1] <= edges[1:]).all()), "`bins` must increase monotonically")
        return edges
    if bins < 1:
        raise ValueError("`bins` must be positive, when an integer")
    first, last = range if range is not None else (values.min(), values.max()) if values.size else (0, 1)
    dtype = promote_types(first, last, values)
    first, last = (as_array(bound).astype(promote_types(first, last, 0.0)) for bound in (first, last))
    is_valid = np.isfinite(first) & np.isfinite(last) & (first <= last)
    tensors.require_true(as_tensor(is_valid), "the range of a histogram must be finite and increasing")
    margin = (first == last).astype(first.dtype) / 2
    create_linear_space = IMPLEMENTATIONS[np.linspace]
    return create_linear_space(first - margin, last + margin, bins + 1, dtype=dtype if is_float(dtype) else FLOAT64)


def _find_bin_indices(values: Any, edges: Any, is_uniform: bool) -> Any:
    """Return the bin of each of `values`, or the number of bins for one that is in none."""
    count = edges.size - 1
    is_inside = (values >= edges[0]) & (values <= edges[-1])
    if is_uniform:
        first = edges[0].astype(FLOAT64)
        estimates = np.where(is_inside, (values - first) / (edges[-1] - first) * count, 0).astype(INT64)
        indices = np.minimum(estimates, count - 1)
        indices = indices - (values < edges[indices]) + (values >= edges[indices + 1])  # The edges are rounded.
    else:
        indices = np.searchsorted(edges, values, "right") - 1
    return np.where(is_inside, np.minimum(indices, count - 1), count)


@implements(np.histogram)
def _compute_histogram(a: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None) -> Any:
    array = as_array(a)
    if weights is not None and as_array(weights).shape != array.shape:
        raise ValueError("weights should have the same shape as a.")
    values = array.astype(np.uint8 if array.dtype.kind == "b" else array.dtype).flatten()
    edges = _compute_bin_edges(values, bins, range)
    indices = _find_bin_indices(values, edges, is_number(bins))
    if weights is None:
        counts = _count_bins(indices, None, edges.size)[:-1]
    else:
        factors = as_array(weights).flatten()
        counts = _count_bins(indices, factors, edges.size)[:-1].astype(factors.dtype)
    return counts / np.diff(edges).astype(FLOAT64) / counts.sum() if density else counts, edges
