"""Tracing one call of a NumPy function."""

import contextlib
import inspect
import operator
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from types import FunctionType
from typing import Any

import numpy as np

from nestjit.frontends.numpy import (
    composites,
    contractions,
    creation,
    elementwise,
    histograms,
    indexing,
    joining,
    linear_systems,
    quantiles,
    reductions,
    shapes,
    sorting,
)
from nestjit.frontends.numpy.array import TracedArray
from nestjit.frontends.numpy.graph import get_graph
from nestjit.frontends.numpy.library import LibraryGlobals, NumpyFunction, get_module_name, get_scipy_name
from nestjit.frontends.numpy.locations import raise_unsupported
from nestjit.frontends.numpy.masks import Selection, call_with_selection, convert_nonzero_indices
from nestjit.frontends.numpy.operands import IMPLEMENTATIONS, as_array, assign_elements, check_cast, require_traced
from nestjit.frontends.numpy.proxies import resolve_proxies
from nestjit.frontends.numpy.symbolic import (
    call_on_host,
    collect_leaves,
    get_example,
    has_symbolic,
    is_number,
    map_leaves,
    specialize,
)
from nestjit.ir.errors import UnsupportedError

_IMPLEMENTATION_MODULES = (
    composites,
    contractions,
    creation,
    elementwise,
    histograms,
    indexing,
    joining,
    linear_systems,
    quantiles,
    reductions,
    shapes,
    sorting,
)
"""Importing these fills `IMPLEMENTATIONS`. The reference forces the import under `-X lazy_imports=all`."""
_COPY_FUNCTION_NAMES = frozenset(
    ["array", "asarray", "ascontiguousarray", "asfortranarray", "astype", "copy", "flatten", "ravel", "reshape"]
)
_NO_VALUE = vars(np)["_NoValue"]
"""The default with which NumPy's Python functions pass on an omitted argument."""


def trace_call(function: Any, args: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
    with get_graph().enter_operation(_format_name(function)):
        keywords = {name: value for name, value in keywords.items() if value is not _NO_VALUE}
        args, keywords = map_leaves(_unwrap_function, resolve_proxies((tuple(args), keywords)))
        if function in (operator.getitem, operator.setitem):
            args = (args[0], convert_nonzero_indices(*args[:2]), *args[2:])
        leaves = collect_leaves(args[:2] if function is operator.setitem else (args, keywords))
        if selections := [leaf for leaf in leaves if isinstance(leaf, Selection)]:
            return call_with_selection(selections[0], function, args, keywords)
        leaves = collect_leaves((args, keywords))
        arrays = [leaf for leaf in leaves if isinstance(leaf, TracedArray | Selection)]
        implementation = _find_implementation(function)
        if not has_symbolic(leaves) and all(isinstance(each, TracedArray) and each.is_constant for each in arrays):
            result, is_view = _call_numpy(function, args, keywords)
            if not (is_view and implementation):
                return result
        elif not arrays and is_number(function(*get_example(args), **get_example(keywords))):
            return call_on_host(partial(function, **specialize(keywords)) if keywords else function, args)
        try:
            if implementation is None:
                raise_unsupported(f"cannot trace {_format_name(function)}")
            return _record_memory_order(function, implementation(*args, **keywords), arrays)
        except UnsupportedError:
            # The arrays may all be globals, whose elements a guard can check.
            if any(isinstance(each, Selection) or each.storage.find_elements(each.views) is None for each in arrays):
                raise
            return _call_numpy(function, args, keywords)[0]


def _record_memory_order(function: Any, result: Any, operands: Sequence[TracedArray | Selection]) -> Any:
    """NumPy's results are row-major if their operands are. Otherwise only some implementations know their order."""
    arrays = [operand for operand in operands if isinstance(operand, TracedArray)]
    are_known = all(array.storage.is_order_known is not False for array in arrays)
    are_row_major = all(array.ndim < 2 or array.get_axis_order() == tuple(range(array.ndim)) for array in arrays)
    is_copy = getattr(function, "__name__", None) in _COPY_FUNCTION_NAMES
    for leaf in collect_leaves(result):
        if isinstance(leaf, TracedArray) and all(leaf.storage is not array.storage for array in arrays):
            storage = leaf.storage
            has_order = are_row_major or is_copy or (isinstance(function, np.ufunc) and storage.axis_order is not None)
            is_certain = (are_known and has_order) or (is_copy and storage.is_order_known is True)
            storage.is_order_known = len(storage.shape) < 2 or (is_certain and storage.is_order_known is not False)
    return result


def _unwrap_function(value: Any) -> Any:
    return value.__wrapped__ if isinstance(value, NumpyFunction) else value


def _format_name(function: Any) -> str:
    name, owner = getattr(function, "__name__", type(function).__name__), getattr(function, "__self__", None)
    if isinstance(owner, np.ufunc):
        return f"np.{owner.__name__}.{name}"
    module_name = get_module_name(function)
    if module_name.startswith("numpy") and "._" not in module_name:
        return f"np{module_name.removeprefix('numpy')}.{name}"
    return get_scipy_name(function) or (f"np.{name}" if module_name.startswith("numpy") else f"ndarray.{name}")


def _call_numpy(function: Any, args: Sequence[Any], keywords: Mapping[str, Any]) -> tuple[Any, bool]:
    """Run `function` on real arrays. Return its result, and whether that has a view of an operand."""
    operands: list[tuple[Any, TracedArray]] = []
    views: list[TracedArray] = []

    def unwrap_array(leaf: Any) -> Any:
        if not isinstance(leaf, TracedArray):
            return leaf
        operands.append((leaf.get_elements(f"by {_format_name(function)}"), leaf))
        return operands[-1][0]

    def wrap_array(leaf: Any) -> Any:
        if type(leaf) is not np.ndarray:
            return leaf
        if originals := [array for elements, array in operands if elements is leaf]:
            return originals[0]
        views.extend(array for elements, array in operands if np.may_share_memory(elements, leaf))
        return TracedArray.from_constant(leaf)

    real_args, real_keywords = map_leaves(unwrap_array, specialize((args, keywords)))
    result = map_leaves(wrap_array, function(*real_args, **real_keywords))
    for _, array in operands:
        if array.storage.constant is not None and (
            result is None or any(array is leaf for leaf in collect_leaves(result))
        ):
            array.storage.tensor = None  # The call may have written it.
    return result, bool(views)


def _find_implementation(function: Any) -> Callable[..., Any] | None:
    if isinstance(function, type) and issubclass(function, np.generic):
        return lambda value: as_array(value).astype(function)[()]
    if implementation := IMPLEMENTATIONS.get(get_scipy_name(function) or function):
        return partial(_call_implementation, function, implementation)
    if isinstance(function, np.ufunc):
        return partial(IMPLEMENTATIONS["__call__"], function)
    if isinstance(owner := getattr(function, "__self__", None), np.ufunc) and function.__name__ in IMPLEMENTATIONS:
        return partial(_call_implementation, function, partial(IMPLEMENTATIONS[function.__name__], owner))
    python_function = inspect.unwrap(function)
    return partial(_trace_through, function, python_function) if isinstance(python_function, FunctionType) else None


def _call_implementation(function: Any, implementation: Callable[..., Any], /, *args: Any, **keywords: Any) -> Any:
    with contextlib.suppress(TypeError, ValueError):  # An implementation takes `out` and what follows it by name.
        names = list(inspect.signature(function).parameters)
        if (position := names.index("out")) < len(args) and function is not np.einsum:
            args, keywords = args[:position], dict(zip(names[position:], args[position:])) | keywords
    out = keywords.pop("out", None)
    try:
        inspect.signature(implementation).bind(*args, **keywords)
    except TypeError as error:
        raise_unsupported(f"cannot trace this call of {_format_name(function)}: {error}")
    result = implementation(*args, **keywords)
    [out] = out if isinstance(out, tuple) else [out]
    if out is None:
        return result
    result, target = as_array(result), require_traced(out)
    if result.shape != target.shape:
        raise ValueError(f"out has shape {target.shape}, but the result has shape {result.shape}")
    check_cast(result.dtype, target.dtype, "same_kind")
    assign_elements(target, result)
    return target


def _trace_through(function: Any, python_function: FunctionType, /, *args: Any, **keywords: Any) -> Any:
    """Trace the Python source of a function, such as `np.gradient`, that NumPy composes from other functions."""
    traced_function = FunctionType(
        python_function.__code__,
        LibraryGlobals(python_function.__globals__),
        None,
        python_function.__defaults__,
        python_function.__closure__,
        python_function.__kwdefaults__,
    )
    try:
        return traced_function(*args, **keywords)
    except (UnsupportedError, AttributeError, TypeError) as error:
        cause = error.message if isinstance(error, UnsupportedError) else error
        raise_unsupported(f"cannot trace {_format_name(function)}\n{cause}")
