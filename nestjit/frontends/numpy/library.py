"""What traced code sees of NumPy, `math` and the builtins.

NumPy's protocols do not cover a call such as `np.zeros(x.shape)`, `len(x)` or `float(x.sum())`. So a traced function
runs on a copy of its globals, in which those names lead to the active graph. No real module is modified.
"""

import builtins
import dis
import math
import sys
from collections.abc import Callable
from functools import cache, partial, reduce
from types import FrameType, ModuleType
from typing import Any, Literal

import numpy as np

from nestjit.frontends.numpy.array import Traceable, TracedArray
from nestjit.frontends.numpy.graph import get_graph
from nestjit.frontends.numpy.locations import raise_unsupported
from nestjit.frontends.numpy.operands import IMPLEMENTATIONS, as_array
from nestjit.frontends.numpy.symbolic import Symbolic, call_on_host, get_example, has_symbolic, is_number

type Use = Literal["call", "attribute", "value"]

_IMPURE_MODULES = ("numpy.random", "random", "secrets", "time", "uuid")
_MATH_UFUNC_NAMES = {"pow": "float_power", "asin": "arcsin", "acos": "arccos", "atan": "arctan", "atan2": "arctan2"}


def find_use(frame: FrameType) -> Use:
    """Return what `frame` does with the name that it is loading."""
    code, offset = frame.f_code.co_code, frame.f_lasti
    following = (dis.opname[opcode] for opcode in code[offset + 2 :: 2])
    successor = next((name for name in following if name not in ("CACHE", "EXTENDED_ARG")), None)
    has_call_flag = dis.opname[code[offset]] in ("LOAD_GLOBAL", "LOAD_ATTR") and code[offset + 1] & 1
    return "call" if has_call_flag or successor == "PUSH_NULL" else "attribute" if successor == "LOAD_ATTR" else "value"


def get_module_name(value: object) -> str:
    return "numpy" if isinstance(value, np.ufunc) else str(getattr(value, "__module__", None))


def get_scipy_name(value: object) -> str | None:
    """Return the public name of a function of `scipy.special`, which nestjit does not import."""
    is_special = get_module_name(value).startswith("scipy.special")
    return f"scipy.special.{getattr(value, '__name__', '')}" if is_special else None


def reject_impure(value: object) -> None:
    """Raise if `value` is a function or a random generator whose results would be frozen into the trace."""
    owner = getattr(value, "__self__", None)
    module_name = get_module_name(value if owner is None or isinstance(owner, ModuleType) else type(owner))
    is_constructor = isinstance(value, type) or getattr(value, "__name__", "") == "default_rng"
    if not is_constructor and any(f"{module_name}.".startswith(f"{name}.") for name in _IMPURE_MODULES):
        raise_unsupported(f"cannot trace {module_name}, whose results change between calls; pass them as arguments")


class LibraryModule:
    def __init__(self, module: ModuleType) -> None:
        self.__module = module

    def __getattr__(self, name: str) -> Any:
        return wrap_library_value(getattr(self.__module, name), find_use(sys._getframe(1)))


class NumpyFunction:
    def __init__(self, function: Any) -> None:
        self.__wrapped__ = function

    def __call__(self, /, *args: Any, **keywords: Any) -> Any:
        return get_graph().dispatch(self.__wrapped__, args, keywords)

    def __getitem__(self, key: Any) -> Any:
        return get_graph().dispatch(self.__wrapped__.__getitem__, (key,), {})

    def __getattr__(self, name: str) -> Any:
        attribute = getattr(self.__wrapped__, name)
        return NumpyFunction(attribute) if callable(attribute) else attribute


_wrap_numpy_function = cache(NumpyFunction)


def wrap_library_value(value: Any, use: Use) -> Any:
    """Return the stand-in for `value`. A class has one only where it is called, so `dtype is float` still holds."""
    if isinstance(value, ModuleType):
        return LibraryModule(value)
    if any(value is index_trick for index_trick in (np.r_, np.c_, np.mgrid, np.ogrid)):
        return NumpyFunction(value)
    if not callable(value) or (isinstance(value, type) and use != "call"):
        return value
    reject_impure(value)
    if get_module_name(value).partition(".")[0] == "numpy" or get_scipy_name(value) in IMPLEMENTATIONS:
        return _wrap_numpy_function(value)
    if get_module_name(value) == "math":
        return partial(_call_math, value)
    return next((replacement for builtin, replacement in _BUILTINS if builtin is value), value)


def _call_math(function: Callable[..., Any], /, *args: Any, **keywords: Any) -> Any:
    if any(isinstance(arg, TracedArray) and not arg.is_constant for arg in args):
        name = _MATH_UFUNC_NAMES.get(function.__name__, function.__name__)
        if isinstance(ufunc := getattr(np, name, None), np.ufunc) and ufunc.nin == len(args) and name != "remainder":
            result = ufunc(*(as_array(arg).astype(float) for arg in args))
            return (result.astype(int) if name in ("floor", "ceil", "trunc") else result).item()
    if function is math.prod or keywords or not has_symbolic(args) or not all(map(is_number, args)):
        return function(*args, **keywords)
    return call_on_host(function, args) if is_number(function(*get_example(args))) else function(*args)


def _get_length(value: Any) -> Any:
    return value.get_length() if isinstance(value, Traceable) else len(value)


def _get_type(value: Any, /, *args: Any, **keywords: Any) -> Any:
    if args:
        return type(value, *args, **keywords)
    if isinstance(value, TracedArray) and value.is_scalar:
        return type(value.dtype.type(0).item()) if value.is_weak else value.dtype.type
    return (
        np.ndarray
        if isinstance(value, Traceable)
        else get_example(value).__class__
        if isinstance(value, Symbolic)
        else value.__class__
    )


def _is_instance(value: Any, classes: Any) -> bool:
    is_traced = isinstance(value, Traceable | Symbolic)
    return issubclass(_get_type(value), classes) if is_traced else isinstance(value, classes)


def _convert_number(type_: type, /, *args: Any, **keywords: Any) -> Any:
    if len(args) == 1 and isinstance(args[0], Symbolic):
        return args[0] if type(args[0].example) is type_ else call_on_host(type_, args)
    if len(args) == 1 and isinstance(args[0], TracedArray) and args[0].ndim == 0 and not args[0].is_constant:
        return args[0].astype(type_).item()
    return type_(*args, **keywords)


def _select_extremum(function: Callable[..., Any], /, *args: Any, **keywords: Any) -> Any:
    if keywords:
        return function(*args, **keywords)
    if len(args) == 1 and isinstance(args[0], TracedArray) and args[0].ndim == 1 and not args[0].is_constant:
        return getattr(args[0], function.__name__)()
    items = list(args[0]) if len(args) == 1 else args
    if not any(isinstance(item, TracedArray) and item.is_scalar for item in items):
        return function(items)

    def select_item(best: Any, item: Any) -> Any:
        result = np.where(as_array(item > best if function is max else item < best), item, best)[()]
        result.is_weak = all(getattr(each, "is_weak", type(each) in (int, float)) for each in (best, item))
        return result

    return reduce(select_item, items)


_BUILTINS: list[tuple[object, Callable[..., Any]]] = [
    (len, _get_length),
    (type, _get_type),
    (isinstance, _is_instance),
    *((type_, partial(_convert_number, type_)) for type_ in (int, float)),
    *((function, partial(_select_extremum, function)) for function in (max, min)),
]


def get_builtin(name: str, use: Use) -> Any:
    return wrap_library_value(vars(builtins)[name], use)


class LibraryGlobals(dict[str, Any]):
    """The globals for tracing through one of NumPy's own Python functions."""

    def __init__(self, namespace: dict[str, Any]) -> None:
        super().__init__({name: namespace.get(name) for name in ("__name__", "__builtins__")})
        self._namespace = namespace

    def __missing__(self, name: str) -> Any:
        use = find_use(sys._getframe(1))
        return wrap_library_value(self._namespace[name], use) if name in self._namespace else get_builtin(name, use)
