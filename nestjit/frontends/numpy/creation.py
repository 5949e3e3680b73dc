"""The functions that create arrays. With no traced or symbolic argument, NumPy runs them itself."""

from functools import partial
from typing import Any

import numpy as np

from nestjit.frontends.numpy import tensors
from nestjit.frontends.numpy.array import TracedArray
from nestjit.frontends.numpy.elements import Element
from nestjit.frontends.numpy.elementwise import convert_array
from nestjit.frontends.numpy.operands import IMPLEMENTATIONS, as_array, as_tensor, implements, promote_types
from nestjit.frontends.numpy.symbolic import Shape, as_shape, call_on_host, is_number
from nestjit.ir.builder import Builder


@implements(np.full)
def _create_full(shape: Any, fill_value: Any, dtype: Any = None, order: str = "C") -> TracedArray:
    sizes = as_shape(shape)
    if any(size < 0 for size in sizes):
        raise ValueError("negative dimensions are not allowed")
    tensor = tensors.broadcast(as_tensor(fill_value, None if dtype is None else np.dtype(dtype)), sizes)
    array = TracedArray.from_tensor(tensor, is_scalar=False)
    array.storage.axis_order = tuple(range(array.ndim))[::-1] if order == "F" else None
    return array


@implements(np.full_like)
def _create_full_like(
    a: Any, fill_value: Any, dtype: Any = None, order: str = "K", subok: bool = True, shape: Any = None
) -> TracedArray:
    prototype = as_array(a)
    array = _create_full(prototype.shape if shape is None else shape, fill_value, dtype or prototype.dtype, order)
    return TracedArray.from_tensor(array.read(), is_scalar=False, like=[prototype]) if order == "K" else array


def _create_filled(value: int, shape: Any, dtype: Any = None, order: str = "C") -> TracedArray:
    return _create_full(shape, value, np.dtype(dtype), order)


def _create_filled_like(value: int, a: Any, *args: Any, **options: Any) -> TracedArray:
    return _create_full_like(a, value, *args, **options)


for _name, _value in {"empty": 0, "zeros": 0, "ones": 1}.items():
    IMPLEMENTATIONS[getattr(np, _name)] = partial(_create_filled, _value)
    IMPLEMENTATIONS[getattr(np, f"{_name}_like")] = partial(_create_filled_like, _value)


@implements(np.array)
def _create_array(
    object: Any, dtype: Any = None, *, copy: bool | None = True, order: str | None = "K", subok: bool = False,
    ndmin: int = 0,
) -> Any:  # fmt: skip
    array = as_array(object)
    array = convert_array(array, array.dtype if dtype is None else dtype, order or "K", copy=copy)
    array = TracedArray.from_tensor(array.read(), is_scalar=False) if array.is_scalar else array
    return array[(None,) * (ndmin - array.ndim)] if array.ndim < ndmin else array


@implements(np.asarray, np.asanyarray)
def _view_as_array(a: Any, dtype: Any = None, order: str | None = None, *, copy: bool | None = None) -> Any:
    return _create_array(a, dtype, copy=copy, order=order)


@implements(np.ascontiguousarray)
def _make_contiguous(a: Any, dtype: Any = None) -> Any:
    return _create_array(a, dtype, copy=None, order="C", ndmin=1)


@implements(np.asfortranarray)
def _make_column_major(a: Any, dtype: Any = None) -> Any:
    return _create_array(a, dtype, copy=None, order="F", ndmin=1)


def create_indices(shape: Shape, axis: int = 0) -> TracedArray:
    """Return the index along `axis` of each element of `shape`."""
    return TracedArray.from_tensor(tensors.create_generic(shape, [], partial(tensors.create_loop_index, loop=axis))[0])


def _count_steps(start: Any, stop: Any, step: Any) -> int:
    return max(0, int(np.ceil((stop - start) / step)))


@implements(np.arange)
def _create_range(start: Any = 0, stop: Any = None, step: Any = 1, dtype: Any = None) -> Any:
    start, stop = (0, start) if stop is None else (start, stop)
    start, stop, step = (
        value if is_number(value) else value.get_elements("as a bound of np.arange")[()]
        for value in (start, stop, step)
    )
    inferred_dtype = promote_types(*(as_array(value) for value in (start, stop, step)), np.int64)
    if inferred_dtype.kind == "i":
        count = max(0, (stop - start + step - 1) // step if step > 0 else (start - stop - step - 1) // -step)
    else:
        count = call_on_host(_count_steps, (start, stop, step))
    # NumPy casts the first two elements, and extrapolates from those.
    first, second = (as_array(value).astype(dtype or inferred_dtype) for value in (start, start + step))
    return create_indices(as_shape(count)).astype(first.dtype) * (second - first) + first


@implements(np.linspace)
def _create_linear_space(
    start: Any, stop: Any, num: Any = 50, endpoint: bool = True, retstep: bool = False, dtype: Any = None
) -> Any:
    if num < 0:
        raise ValueError(f"Number of samples, {num!r}, must be non-negative.")
    float_dtype = promote_types(start, stop, 0.0)
    first, last = np.broadcast_arrays(*(as_array(value).astype(float_dtype) for value in (start, stop)))
    indices = create_indices((*as_shape(num), *(1,) * first.ndim))
    interval_count = num - 1 if endpoint else num
    step = (last - first) / max(interval_count, 1)
    result = indices.astype(float_dtype) * step + first
    result = np.where(indices == num - 1, last, result) if endpoint and num > 1 else result
    if dtype is not None:
        result = (np.floor(result) if np.dtype(dtype).kind in "iu" else result).astype(dtype)
    return (result, step if interval_count > 0 else np.nan) if retstep else result


def _compare_indices(predicate: str, N: Any, M: Any = None, k: Any = 0, dtype: Any = float) -> TracedArray:
    def compute_element(builder: Builder, offset: Element) -> Element:
        row, column = (tensors.create_loop_index(builder, loop) for loop in range(2))
        return (row + offset).compare(predicate, column).astype(np.dtype(dtype))

    shape = as_shape((N, N if M is None else M))
    return TracedArray.from_tensor(
        tensors.create_generic(shape, [(as_tensor(k, np.dtype(int)), [])], compute_element)[0]
    )


IMPLEMENTATIONS.update({np.eye: partial(_compare_indices, "eq"), np.tri: partial(_compare_indices, "ge")})


@implements(np.diag)
def _create_or_get_diagonal(v: Any, k: Any = 0) -> Any:
    array = as_array(v)
    if array.ndim == 2:
        return np.diagonal(array, k)
    if array.ndim != 1:
        raise ValueError("Input must be 1- or 2-d.")
    columns = np.pad(array, (max(k, 0), max(-k, 0)))
    return np.where(_compare_indices("eq", columns.size, None, k, bool), columns, array.dtype.type(0))


@implements(np.diagflat)
def _create_flat_diagonal(v: Any, k: Any = 0) -> Any:
    return _create_or_get_diagonal(as_array(v).flatten(), k)
