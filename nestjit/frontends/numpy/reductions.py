"""Reductions along axes."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from nestjit.frontends.numpy import tensors
from nestjit.frontends.numpy.array import TracedArray
from nestjit.frontends.numpy.elements import BOOL, FLOAT32, FLOAT64, INT64, DType, Element, is_float, is_inexact
from nestjit.frontends.numpy.elementwise import get_rule
from nestjit.frontends.numpy.locations import raise_unsupported
from nestjit.frontends.numpy.operands import IMPLEMENTATIONS, as_array, as_tensor, implements, require_real, select_axis
from nestjit.frontends.numpy.symbolic import Shape
from nestjit.frontends.numpy.tensors import Tensor
from nestjit.ir.builder import Builder

REDUCING_UFUNCS: dict[Any, np.ufunc] = {
    np.sum: np.add, np.prod: np.multiply, np.max: np.maximum, np.amax: np.maximum, np.min: np.minimum,
    np.amin: np.minimum, np.all: np.logical_and, np.any: np.logical_or, np.nanmax: np.fmax, np.nanmin: np.fmin,
}  # fmt: skip
_EXTREMUM_UFUNCS = (np.maximum, np.minimum, np.fmax, np.fmin)


def normalize_axes(axis: Any, rank: int) -> tuple[int, ...]:
    return tuple(range(rank)) if axis is None else normalize_axis_tuple(axis, rank)


def get_identity(ufunc: np.ufunc, dtype: DType) -> Any:
    """Return the neutral element of `ufunc`. Unlike NumPy, it has one for maxima and minima."""
    if ufunc not in _EXTREMUM_UFUNCS:
        if ufunc.identity is None or ufunc in (np.hypot, np.gcd):
            raise_unsupported(f"cannot trace a reduction by {ufunc.__name__}")
        return np.asarray(ufunc.identity).astype(dtype)[()]
    require_real(dtype)
    is_maximum = ufunc in (np.maximum, np.fmax)
    if is_float(dtype):
        return dtype.type(math.nan if ufunc in (np.fmax, np.fmin) else -math.inf if is_maximum else math.inf)
    return dtype.type(not is_maximum if dtype == BOOL else np.iinfo(dtype).min if is_maximum else np.iinfo(dtype).max)


def _wrap_result(tensor: Tensor, shape: Shape, axes: Sequence[int], keepdims: bool) -> TracedArray:
    kept_shape = tuple(1 if axis in axes else size for axis, size in enumerate(shape))
    return TracedArray.from_tensor(tensors.reshape(tensor, kept_shape) if keepdims else tensor)


@implements("reduce")
def reduce_array(
    ufunc: np.ufunc, array: Any, axis: Any = 0, dtype: Any = None, *, keepdims: bool = False, initial: Any = None,
    where: Any = True,
) -> Any:  # fmt: skip
    tensor, rule = as_tensor(array), get_rule(ufunc)
    axes = normalize_axes(None if tensor.ndim == 0 and axis in (0, -1) else axis, tensor.ndim)
    dtype = ufunc.reduce(np.zeros(1, tensor.dtype), dtype=dtype).dtype
    identity, inputs = get_identity(ufunc, dtype), [(tensor, list(range(tensor.ndim)))]
    if ufunc.identity is None and initial is None and (where is not True or any(tensor.shape[a] == 0 for a in axes)):
        raise ValueError(f"zero-size array or where= in reduction operation {ufunc.__name__} which has no identity")
    if where is not True:
        tensors.check_broadcast(as_array(where).shape, tensor.shape)
        inputs.append(tensors.align_operand(as_tensor(where), tensor.shape))

    def accumulate(_: Builder, x: Element, *others: Element) -> Any:
        *mask, accumulator = others
        return rule(accumulator, mask[0].select(x.astype(dtype), identity) if mask else x.astype(dtype)).astype(dtype)

    kept_axes = [position for position in range(tensor.ndim) if position not in axes]
    [result] = tensors.create_generic(tensor.shape, inputs, accumulate, kept_axes, [identity])
    if initial is not None:
        [result] = tensors.map_elements(lambda x, y: rule(x, y).astype(dtype), result, as_tensor(initial, dtype))
    return _wrap_result(result, tensor.shape, axes, keepdims)


def _reduce_all_axes(ufunc: np.ufunc, a: Any, axis: Any = None, dtype: Any = None, **options: Any) -> Any:
    return reduce_array(ufunc, a, axis, dtype, **options)


IMPLEMENTATIONS.update({function: partial(_reduce_all_axes, ufunc) for function, ufunc in REDUCING_UFUNCS.items()})


def _count_terms(array: TracedArray, axis: Any, keepdims: bool, where: Any) -> Any:
    if where is True:
        return math.prod(array.shape[position] for position in normalize_axes(axis, array.ndim))
    return reduce_array(np.add, np.broadcast_to(as_array(where), array.shape), axis, keepdims=keepdims)


def _square_magnitude(x: Any) -> Any:
    return x.real * x.real + x.imag * x.imag if x.dtype.kind == "c" else x * x


def _divide(total: Any, count: Any) -> Any:
    return np.divide(total, count).astype(total.dtype)


@implements(np.mean)
def _compute_mean(a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False, where: Any = True) -> Any:
    array = as_array(a)
    result_dtype = np.dtype(dtype or (array.dtype if is_inexact(array.dtype) else FLOAT64))
    sum_dtype = FLOAT32 if dtype is None and result_dtype.itemsize == 2 else result_dtype
    total = reduce_array(np.add, array, axis, sum_dtype, keepdims=keepdims, where=where)
    return _divide(total, _count_terms(array, axis, keepdims, where)).astype(result_dtype)


@implements(np.var)
def _compute_variance(
    a: Any, axis: Any = None, dtype: Any = None, *, ddof: Any = 0, keepdims: bool = False, where: Any = True,
    mean: Any = None, correction: Any = None,
) -> Any:  # fmt: skip
    array = as_array(a)
    deviations = array - (_compute_mean(array, axis, dtype, keepdims=True, where=where) if mean is None else mean)
    total = reduce_array(np.add, _square_magnitude(deviations), axis, dtype, keepdims=keepdims, where=where)
    count = _count_terms(array, axis, keepdims, where) - (ddof if correction is None else correction)
    return _divide(total, max(count, 0) if where is True else np.maximum(count, 0))


@implements(np.std)
def _compute_deviation(a: Any, axis: Any = None, dtype: Any = None, **options: Any) -> Any:
    return np.sqrt(_compute_variance(a, axis, dtype, **options))


def _skip_nans(function: Callable[..., Any], a: Any, *args: Any, where: Any = True, **options: Any) -> Any:
    array = as_array(a)
    return function(array, *args, where=~np.isnan(array) & where if is_inexact(array.dtype) else where, **options)


IMPLEMENTATIONS.update(
    {
        getattr(np, f"nan{name}"): partial(_skip_nans, getattr(np, name))
        for name in ("sum", "prod", "mean", "var", "std")
    }
)


@implements(np.ptp)
def _compute_range(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    return as_array(a).max(axis, keepdims=keepdims) - as_array(a).min(axis, keepdims=keepdims)


@implements(np.count_nonzero)
def _count_nonzero(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    return reduce_array(np.add, as_array(a).astype(BOOL), axis, keepdims=keepdims)


@implements(np.trace)
def _sum_diagonal(a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: Any = None) -> Any:
    return np.diagonal(as_array(a), offset, axis1, axis2).sum(-1, dtype)


def _find_extremum(ufunc: np.ufunc, a: Any, axis: Any = None, *, keepdims: bool = False) -> TracedArray:
    """Return the index of the first NaN, or else of the first extremum."""
    array, (source, loop) = as_array(a), select_axis(a, axis)
    tensor = source.read()
    if tensor.shape[loop] == 0:
        raise ValueError(f"attempt to get arg{ufunc.__name__[:3]} of an empty sequence")

    def update_best(builder: Builder, x: Element, best: Element, best_index: Element) -> list[Element]:
        is_better = x > best if ufunc is np.maximum else x < best
        if is_float(x.dtype):
            is_better |= x.is_nan() & best.equals(best)
        return [is_better.select(x, best), is_better.select(tensors.create_loop_index(builder, loop), best_index)]

    kept_axes = [position for position in range(tensor.ndim) if position != loop]
    initial_values = get_identity(ufunc, tensor.dtype), INT64.type(0)
    _, indices = tensors.create_generic(
        tensor.shape, [(tensor, range(tensor.ndim))], update_best, kept_axes, initial_values
    )
    return _wrap_result(indices, array.shape, range(array.ndim) if axis is None else [loop], keepdims)


IMPLEMENTATIONS.update({np.argmax: partial(_find_extremum, np.maximum), np.argmin: partial(_find_extremum, np.minimum)})


@implements(np.linalg.norm)
def _compute_norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    array = as_array(x)
    axes = normalize_axes(axis, array.ndim)
    if len(axes) == 1 or (ord is None and axis is None):
        return _compute_vector_norm(array, axis=axes, keepdims=keepdims, ord=2 if ord is None else ord)
    if len(axes) != 2:
        raise ValueError("Improper number of dimensions to norm.")
    if ord in (None, "fro", "f"):
        return _compute_vector_norm(array, axis=axes, keepdims=keepdims)
    if ord not in (1, -1, math.inf, -math.inf):
        raise_unsupported(f"cannot trace the matrix norm of order {ord!r}")
    sums = _compute_vector_norm(array, axis=axes[abs(ord) != 1], keepdims=True, ord=1)
    return (sums.max if ord > 0 else sums.min)(axes, keepdims=keepdims)


@implements(np.linalg.vector_norm)
def _compute_vector_norm(x: Any, /, *, axis: Any = None, keepdims: bool = False, ord: Any = 2) -> Any:
    array = as_array(x)
    array = array if is_inexact(array.dtype) else array.astype(FLOAT64)
    if isinstance(ord, str):
        raise ValueError(f"Invalid norm order '{ord}' for vectors")
    if ord == 2:
        return np.sqrt(_square_magnitude(array).sum(axis, keepdims=keepdims))
    if ord == 0:
        return (array != 0).sum(axis, array.real.dtype, keepdims=keepdims)
    if abs(ord) == math.inf:
        return (
            abs(array).max(axis, keepdims=keepdims, initial=0) if ord > 0 else abs(array).min(axis, keepdims=keepdims)
        )
    return ((abs(array) ** ord).sum(axis, keepdims=keepdims) ** (1 / ord)).astype(array.real.dtype)
