"""Calls of ufuncs, and the other elementwise functions."""

import math
import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from nestjit.frontends.numpy import tensors, views
from nestjit.frontends.numpy.array import TracedArray
from nestjit.frontends.numpy.complex_rules import COMPLEX_RULES
from nestjit.frontends.numpy.elements import BOOL, INT64, DType, Element, is_float, is_inexact
from nestjit.frontends.numpy.graph import get_graph
from nestjit.frontends.numpy.locations import raise_unsupported
from nestjit.frontends.numpy.operands import (
    IMPLEMENTATIONS,
    as_array,
    as_tensor,
    assign_elements,
    check_cast,
    get_promotion_type,
    implements,
    promote_types,
    require_traced,
)
from nestjit.frontends.numpy.symbolic import is_number
from nestjit.frontends.numpy.tensors import Tensor
from nestjit.frontends.numpy.ufunc_rules import COMPARISONS, RULES, Rule


def get_rule(ufunc: np.ufunc) -> Rule:
    rule = RULES.get(ufunc.__name__) or raise_unsupported(f"cannot trace the ufunc {ufunc.__name__}")
    return lambda *xs: (COMPLEX_RULES.get(ufunc.__name__, rule) if xs[0].dtype.kind == "c" else rule)(*xs)


def _read_operand(value: Any, dtype: DType) -> Tensor:
    """An array keeps its dtype, since the body of the op casts its elements."""
    return tensors.create_scalar(value, dtype) if is_number(value) else as_tensor(value)


def map_arrays(function: Callable[..., Element], values: Sequence[Any], dtypes: Sequence[DType]) -> Tensor:
    """Apply `function` to the elements of `values`, broadcast and cast to `dtypes`."""
    operands = map(_read_operand, values, dtypes)
    return tensors.map_elements(lambda *xs: function(*map(Element.astype, xs, dtypes)), *operands)[0]


@implements("__call__")
def call_ufunc(
    ufunc: np.ufunc, *values: Any, out: Any = (), where: Any = True, dtype: Any = None, casting: Any = "same_kind",
    order: str = "K", subok: bool = True,
) -> Any:  # fmt: skip
    rule, out = (
        get_rule(ufunc),
        (*values[ufunc.nin :], *(out if isinstance(out, tuple) else [out]), *[None] * ufunc.nout),
    )
    values, targets = (
        values[: ufunc.nin],
        [None if each is None else require_traced(each) for each in out[: ufunc.nout]],
    )
    types = [get_promotion_type(value) for value in values]
    is_weak = all(isinstance(type_, type) for type_ in types)
    if ufunc.__name__ in COMPARISONS:
        types = list(map(_widen_compared_integer, values, types, types[::-1]))
    options: dict[str, Any] = (
        {} if dtype is None else {"signature": (None,) * ufunc.nin + (np.dtype(dtype),) * ufunc.nout}
    )
    target_dtypes = [None if target is None else target.dtype for target in targets]
    dtypes = ufunc.resolve_dtypes((*types, *target_dtypes), casting=casting, **options)
    operands = tuple(map(_read_operand, values, dtypes))

    def compute_elements(*elements: Element) -> list[Element]:
        results = rule(*map(Element.astype, elements, dtypes))
        return list(map(Element.astype, results if ufunc.nout > 1 else [results], dtypes[ufunc.nin :]))

    results = get_graph().memoize((ufunc, dtypes, operands), lambda: tensors.map_elements(compute_elements, *operands))
    arrays = [TracedArray.from_tensor(result, like=values if order == "K" else ()) for result in results]
    for position, (array, target) in enumerate(zip(arrays, targets)):
        array.is_weak = is_weak
        if target is not None:
            tensors.check_broadcast(array.shape, target.shape)
            assign_elements(target, array, where)
            arrays[position] = target
    return tuple(arrays) if ufunc.nout > 1 else arrays[0]


def _widen_compared_integer(value: Any, type_: Any, other_type: Any) -> Any:
    """NumPy compares a Python integer exactly, even if it is out of the other operand's range."""
    if type_ is not int or isinstance(other_type, type) or other_type.kind not in "iu":
        return type_
    is_in_range = is_number(value) and np.iinfo(other_type).min <= value <= np.iinfo(other_type).max
    return type_ if is_in_range else INT64


@implements("outer")
def _call_outer(ufunc: np.ufunc, lhs: Any, rhs: Any, /, **options: Any) -> Any:
    lhs, rhs = as_array(lhs), as_array(rhs)
    return ufunc(np.reshape(lhs, lhs.shape + (1,) * rhs.ndim), rhs, **options)


@implements(np.where)
def _select_elements(condition: Any, *choices: Any) -> Any:
    if not choices:
        return np.nonzero(condition)
    x, y = choices
    dtype = promote_types(x, y)
    tensor = map_arrays(Element.select, (condition, x, y), (BOOL, dtype, dtype))
    return TracedArray.from_tensor(tensor, is_scalar=False, like=(condition, x, y))


@implements(np.clip, np.ndarray.clip)
def _clip(a: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> TracedArray:
    array, lower, upper = as_array(a), min if a_min is None else a_min, max if a_max is None else a_max
    if array.dtype.kind in "iu":
        # NumPy ignores a Python integer that the dtype cannot exceed.
        limits = np.iinfo(array.dtype)
        lower = None if is_number(lower) and get_promotion_type(lower) is int and lower <= limits.min else lower
        upper = None if is_number(upper) and get_promotion_type(upper) is int and upper >= limits.max else upper
    bounds = [
        (rule, bound) for rule, bound in [(Element.maximum, lower), (Element.minimum, upper)] if bound is not None
    ]
    values = [array, *(bound for _, bound in bounds)]

    def clip_element(x: Element, *limits: Element) -> Element:
        for (rule, _), limit in zip(bounds, limits):
            x = rule(x, limit)
        return x

    return TracedArray.from_tensor(map_arrays(clip_element, values, [promote_types(*values)] * 3), like=values)


@implements(np.round, np.around)
def _round(a: Any, decimals: int = 0) -> Any:
    array, scale = as_array(a), 10.0 ** abs(decimals)
    if array.dtype.kind in "iu":
        return (array if decimals >= 0 else np.rint(array / scale) * scale).astype(array.dtype)
    if decimals == 0:
        return np.rint(array)
    return np.rint(array * scale) / scale if decimals > 0 else np.rint(array / scale) * scale


@implements(np.nan_to_num)
def _replace_non_finite(x: Any, copy: bool = True, nan: Any = 0.0, posinf: Any = None, neginf: Any = None) -> Any:
    array = as_array(x)
    if not is_inexact(array.dtype):
        return array.copy() if copy else array
    largest = np.finfo(array.dtype).max
    values = array, nan, largest if posinf is None else posinf, -largest if neginf is None else neginf

    def replace_element(x: Element, nan: Element, positive: Element, negative: Element) -> Element:
        return x.is_nan().select(nan, x.equals(math.inf).select(positive, x.equals(-math.inf).select(negative, x)))

    tensor = map_arrays(replace_element, values, [array.dtype] * 4)
    if copy:
        return TracedArray.from_tensor(tensor, like=[array])
    array.write(tensor)
    return array


def _get_complex_part(name: str, val: Any) -> TracedArray:
    array = as_array(val)
    if array.dtype.kind != "c" and name == "real":
        return array
    part = TracedArray.from_tensor(
        map_arrays(operator.attrgetter(name), [array], [array.dtype]), is_scalar=array.is_scalar
    )
    # NumPy returns a view. This copy is read-only, so that a write cannot be lost.
    return part if part.is_scalar else part.add_view(views.create_broadcast_view(part.shape))


IMPLEMENTATIONS.update({getattr(np, name): partial(_get_complex_part, name) for name in ("real", "imag")})


@implements(np.ndarray.astype, np.astype)
def convert_array(
    a: Any, dtype: Any, order: str = "K", casting: Any = "unsafe", subok: bool = True, copy: bool | None = True
) -> TracedArray:
    array, dtype = as_array(a), np.dtype(dtype)
    check_cast(array.dtype, dtype, casting)
    axis_order = {"C": tuple(range(array.ndim)), "F": tuple(range(array.ndim))[::-1]}.get(order)
    if not copy and dtype == array.dtype and not array.is_weak:
        if axis_order is None:
            return array
        get_graph().has_reshape = True
        if array.storage.avoids_copy(array.views, lambda example: example.flags["F" if order == "F" else "C"]):
            return array
    result = TracedArray.from_tensor(as_tensor(array, dtype), is_scalar=array.is_scalar, like=[array])
    if axis_order:
        result.storage.axis_order, result.storage.is_order_known = axis_order, True
    return result


@implements(np.copy)
def _copy_array(a: Any, order: str = "K", subok: bool = False) -> TracedArray:
    return convert_array(a, as_array(a).dtype, order)


@implements(np.ndarray.copy)
def _copy_in_row_major_order(a: Any, order: str = "C") -> TracedArray:
    return _copy_array(a, order)


@implements(np.ndarray.view)
def _reinterpret_bits(a: TracedArray, dtype: Any = None) -> TracedArray:
    target = a.dtype if dtype is None else np.dtype(dtype)
    if target == a.dtype:
        return a.add_view(views.create_reshape_view(a.shape))
    if target.itemsize != a.dtype.itemsize or not {target.kind, a.dtype.kind} <= set("iuf"):
        raise_unsupported(f"cannot trace a view of {a.dtype} as {target}; expected real numbers of the same size")
    return a.add_view(views.create_bitcast_view(a.shape, target))


@implements(np.ndarray.item)
def _get_python_number(a: TracedArray, *indices: Any) -> TracedArray:
    if indices:
        key = indices[0] if len(indices) == 1 else indices
        a = a[key] if isinstance(key, tuple) else a.flat[key]
    if a.size != 1:
        raise ValueError("can only convert an array of size 1 to a Python scalar")
    dtype = np.dtype(float if is_float(a.dtype) else {"b": bool, "c": complex}.get(a.dtype.kind, int))
    result = TracedArray.from_tensor(tensors.reshape(as_tensor(a, dtype), ()))
    result.is_weak = True
    return result


@implements(np.copyto)
def _copy_to(dst: Any, src: Any, casting: Any = "same_kind", where: Any = True) -> None:
    target = require_traced(dst)
    check_cast(promote_types(src, target) if is_number(src) else as_array(src).dtype, target.dtype, casting)
    assign_elements(target, src, where)


@implements(np.ndarray.fill)
def _fill_array(a: TracedArray, value: Any) -> None:
    assign_elements(a, value)
