"""Functions that are composed from others, where NumPy's own source branches on the elements or reads the strides."""

import itertools
import math
from functools import partial
from typing import Any, NoReturn

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from nestjit.frontends.numpy import tensors
from nestjit.frontends.numpy.elements import BOOL, is_inexact
from nestjit.frontends.numpy.locations import raise_unsupported
from nestjit.frontends.numpy.operands import (
    IMPLEMENTATIONS,
    as_array,
    as_tensor,
    implements,
    move_axes,
    promote_types,
    select_axis,
)
from nestjit.frontends.numpy.reductions import normalize_axes
from nestjit.frontends.numpy.symbolic import as_shape, is_number


@implements(np.average)
def _compute_average(
    a: Any, axis: Any = None, weights: Any = None, returned: bool = False, *, keepdims: bool = False
) -> Any:
    array = as_array(a)
    if weights is None:
        mean = array.mean(axis, keepdims=keepdims)
        return (mean, np.full_like(mean, array.size / mean.size)[()]) if returned else mean
    axes, factors = normalize_axes(axis, array.ndim), as_array(weights)
    if factors.shape != array.shape:
        if axis is None or factors.shape != tuple(array.shape[each] for each in axes):
            raise ValueError(f"weights of shape {factors.shape} do not match axis {axis} of shape {array.shape}")
        factors = np.moveaxis(factors[(..., *[None] * (array.ndim - len(axes)))], range(len(axes)), axes)
    dtype = np.result_type(array.dtype, factors.dtype, *[] if is_inexact(array.dtype) else [float])
    total = as_array(factors.sum(axis, dtype, keepdims=keepdims))
    tensors.require_true(as_tensor((total != 0).all()), "Weights sum to zero, can't be normalized")
    mean = as_array(np.multiply(array, factors, dtype=dtype)).sum(axis, keepdims=keepdims) / total
    return (mean, np.full_like(mean, total)[()]) if returned else mean


@implements(np.kron)
def _compute_kronecker_product(a: Any, b: Any) -> Any:
    rank = max(as_array(a).ndim, as_array(b).ndim)
    lhs, rhs = (array[(None,) * (rank - array.ndim)] for array in (as_array(a), as_array(b)))
    product = lhs[(slice(None), None) * rank] * rhs[(None, slice(None)) * rank]
    return product.reshape([lhs_size * rhs_size for lhs_size, rhs_size in zip(lhs.shape, rhs.shape)])


@implements(np.cross, np.linalg.cross)
def _compute_cross_product(a: Any, b: Any, *, axis: int = -1) -> Any:
    lhs, rhs = (move_axes(value, axis, 0) for value in (a, b))
    if len(lhs) != 3 or len(rhs) != 3:
        raise ValueError(f"both arrays must hold vectors of 3 elements, got {len(lhs)} and {len(rhs)}")
    return np.stack([lhs[i] * rhs[j] - lhs[j] * rhs[i] for i, j in [(1, 2), (2, 0), (0, 1)]], axis)


@implements(np.identity)
def _create_identity(n: Any, dtype: Any = None) -> Any:
    return IMPLEMENTATIONS[np.eye](n, dtype=np.dtype(dtype))


@implements(np.array_split)
def _split_array(ary: Any, indices_or_sections: Any, axis: int = 0) -> list[Any]:
    array = as_array(ary)
    axis = normalize_axis_index(axis, array.ndim)
    if is_number(indices_or_sections):
        if indices_or_sections <= 0:
            raise ValueError("number sections must be larger than 0.")
        size, remainder = divmod(array.shape[axis], indices_or_sections)
        remainder = int(remainder)
        bounds = [index * size + min(index, remainder) for index in range(indices_or_sections + 1)]
    else:
        bounds = [0, *indices_or_sections, None]
    return [array[(slice(None),) * axis + (slice(*pair),)] for pair in itertools.pairwise(bounds)]


@implements(np.delete)
def _delete_slices(arr: Any, obj: Any, axis: Any = None) -> Any:
    array, axis = select_axis(arr, axis)
    return np.take(array, np.delete(np.arange(int(array.shape[axis])), obj), axis)


@implements(np.compress)
def _compress(condition: Any, a: Any, axis: Any = None) -> Any:
    return np.take(as_array(a), np.flatnonzero(as_array(condition).get_elements("to select slices")), axis)


IMPLEMENTATIONS[np.ndarray.compress] = lambda a, condition, axis=None: _compress(condition, a, axis)


@implements(np.choose)
def _choose(a: Any, choices: Any) -> Any:
    indices, options = as_array(a).astype(int, casting="safe"), [as_array(choice) for choice in choices]
    tensors.require_true(as_tensor(((indices >= 0) & (indices < len(options))).all()), "invalid entry in choice array")
    return np.select([indices == index for index in range(len(options))], options, options[0])


@implements(np.block)
def _assemble_blocks(arrays: Any) -> Any:
    def assemble(items: Any) -> tuple[Any, int]:
        if not isinstance(items, list):
            return as_array(items), 0
        blocks, depths = zip(*map(assemble, items))
        if len(set(depths)) > 1:
            raise ValueError("List depths are mismatched")
        rank = max(depths[0] + 1, *(block.ndim for block in blocks))
        return np.concatenate([block[(None,) * (rank - block.ndim)] for block in blocks], -depths[0] - 1), depths[0] + 1

    return assemble(arrays)[0].copy()


@implements(np.argwhere, np.unique, np.unique_values, np.unique_counts, np.unique_inverse, np.unique_all)
def _reject_dynamic_shape(*_: Any, **__: Any) -> NoReturn:
    raise_unsupported("cannot trace a function whose result has a shape that depends on the elements")


@implements(np.logspace)
def _create_log_space(start: Any, stop: Any, num: Any = 50, endpoint: bool = True, base: Any = 10.0) -> Any:
    return np.power(base, IMPLEMENTATIONS[np.linspace](start, stop, num, endpoint))


@implements(np.isin)
def _test_membership(element: Any, test_elements: Any, *, invert: bool = False) -> Any:
    matches = (as_array(element)[..., None] == as_array(test_elements).ravel()).any(-1)
    return ~matches if invert else matches


def _reduce_to_python_bool(function: Any, a: Any, b: Any, /, *args: Any, **options: Any) -> Any:
    return as_array(function(as_array(a), as_array(b), *args, **options).all()).item()


IMPLEMENTATIONS[np.allclose] = partial(_reduce_to_python_bool, np.isclose)


@implements(np.array_equal)
def _test_equality(a1: Any, a2: Any) -> Any:
    return as_array(a1).shape == as_array(a2).shape and _reduce_to_python_bool(np.equal, a1, a2)


@implements(np.putmask)
def _put_where(a: Any, /, mask: Any, values: Any) -> None:
    update = as_array(values)
    np.copyto(a, update if update.size == 1 else np.resize(update, a.shape), "unsafe", as_array(mask).astype(BOOL))


def _expand_slice(item: Any) -> Any:
    """Return the array that an item of `np.r_` or `np.mgrid` stands for."""
    if isinstance(item, str):
        raise_unsupported(f"cannot trace the directive {item!r} of np.r_; use np.concatenate")
    if not isinstance(item, slice):
        return item
    start, step = (default if value is None else value for value, default in [(item.start, 0), (item.step, 1)])
    if isinstance(step, complex):
        return IMPLEMENTATIONS[np.linspace](start, item.stop, int(abs(step)))
    return IMPLEMENTATIONS[np.arange](start, item.stop, step)


def _join_items(join: Any, key: Any) -> Any:
    items = [_expand_slice(item) for item in (key if isinstance(key, tuple) else [key])]
    dtype = promote_types(*items)
    return join([np.atleast_1d(as_array(item).astype(dtype)) for item in items])


def _create_grid(is_sparse: bool, key: Any) -> Any:
    if not isinstance(key, tuple):
        return _expand_slice(key)
    axes = [as_array(_expand_slice(item)) for item in key]
    grids = np.meshgrid(*(axis.astype(promote_types(*axes)) for axis in axes), indexing="ij", sparse=is_sparse)
    return tuple(grids) if is_sparse else np.stack(grids)


IMPLEMENTATIONS[np.r_.__getitem__] = partial(_join_items, np.concatenate)
IMPLEMENTATIONS[np.c_.__getitem__] = partial(_join_items, np.column_stack)
IMPLEMENTATIONS[np.mgrid.__getitem__] = partial(_create_grid, False)
IMPLEMENTATIONS[np.ogrid.__getitem__] = partial(_create_grid, True)


@implements(np.unravel_index)
def _unravel_index(indices: Any, shape: Any) -> tuple[Any, ...]:
    flat, sizes = as_array(indices).astype(int, casting="same_kind"), as_shape(shape)
    tensors.require_true(as_tensor(((flat >= 0) & (flat < math.prod(sizes))).all()), "index is out of bounds for shape")
    return tuple(flat // math.prod(sizes[axis + 1 :]) % size for axis, size in enumerate(sizes))


def _find_extremum_ignoring_nans(
    function: Any, worst: float, a: Any, axis: Any = None, *, keepdims: bool = False
) -> Any:
    array: Any = as_array(a)
    if is_inexact(array.dtype):
        tensors.require_true(as_tensor(~np.isnan(array).all(axis).any()), "All-NaN slice encountered")
        array = np.where(np.isnan(array), worst, array)
    return function(array, axis, keepdims=keepdims)


IMPLEMENTATIONS[np.nanargmax] = partial(_find_extremum_ignoring_nans, np.argmax, -math.inf)
IMPLEMENTATIONS[np.nanargmin] = partial(_find_extremum_ignoring_nans, np.argmin, math.inf)


@implements("scipy.special.softmax")
def _compute_softmax(x: Any, axis: Any = None) -> Any:
    exponentials = as_array(np.exp(as_array(x) - as_array(x).max(axis, keepdims=True)))
    return exponentials / exponentials.sum(axis, keepdims=True)


def _subtract_finite_maximum(x: Any, axis: Any) -> tuple[Any, Any]:
    maximum = as_array(x).max(axis, keepdims=True)
    maximum = np.where(np.isfinite(maximum), maximum, 0)
    return x - maximum, maximum


@implements("scipy.special.log_softmax")
def _compute_log_softmax(x: Any, axis: Any = None) -> Any:
    shifted, _ = _subtract_finite_maximum(x, axis)
    return shifted - np.log(np.exp(shifted).sum(axis, keepdims=True))


@implements("scipy.special.logsumexp")
def _compute_log_sum_exp(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    shifted, maximum = _subtract_finite_maximum(a, axis)
    result = np.log(np.exp(shifted).sum(axis, keepdims=True)) + maximum
    return result if keepdims else np.squeeze(result, axis)[()]


@implements(np.ravel_multi_index)
def _ravel_indices(multi_index: Any, dims: Any) -> Any:
    flat: Any = 0
    for item, size in zip(multi_index, as_shape(dims), strict=True):
        index = as_array(item).astype(int, casting="same_kind")
        tensors.require_true(as_tensor(((index >= 0) & (index < size)).all()), "invalid entry in coordinates array")
        flat = flat * size + index
    return flat


@implements(np.apply_along_axis)
def _apply_along_axis(func1d: Any, axis: int, arr: Any, *args: Any, **keywords: Any) -> Any:
    """The loop over the other axes is unrolled."""
    rows = move_axes(arr, axis, -1)
    if 0 in rows.shape[:-1]:
        raise ValueError("Cannot apply_along_axis when any iteration dimensions are 0")
    results = [as_array(func1d(rows[index], *args, **keywords)) for index in np.ndindex(*map(int, rows.shape[:-1]))]
    stacked = np.stack([result.astype(results[0].dtype) for result in results])
    rank, start = results[0].ndim, normalize_axis_index(axis, rows.ndim)
    return np.moveaxis(stacked.reshape(rows.shape[:-1] + results[0].shape), range(-rank, 0), range(start, start + rank))


@implements(np.piecewise)
def _evaluate_piecewise(x: Any, condlist: Any, funclist: Any, *args: Any, **keywords: Any) -> Any:
    array, conditions = as_array(x), as_array(condlist).astype(BOOL)
    masks = list(conditions) if conditions.ndim > array.ndim else [conditions]
    if len(funclist) == len(masks) + 1:
        masks.append(~np.stack(masks).any(0))
    if len(funclist) != len(masks):
        raise ValueError(f"funclist must have {len(masks)} or {len(masks) + 1} items, got {len(funclist)}")
    result = np.zeros_like(array)
    for mask, piece in zip(masks, funclist):
        result[mask] = piece(array[mask], *args, **keywords) if callable(piece) else piece
    return result


@implements(np.ediff1d)
def _compute_flat_differences(ary: Any, to_end: Any = None, to_begin: Any = None) -> Any:
    flat = as_array(ary).flatten()
    parts = [as_array(part).flatten() for part in (to_begin, flat[1:] - flat[:-1], to_end) if part is not None]
    return np.concatenate(parts, dtype=flat.dtype)
