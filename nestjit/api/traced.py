"""`trace`, and `jit` of a Python function on NumPy arrays."""

import contextlib
import functools
import inspect
import numbers
import sys
from collections.abc import Callable, Mapping, Sequence
from operator import attrgetter
from types import MethodType
from typing import Any, Self

import numpy as np

from nestjit.api.module import Module
from nestjit.compiler.module_handle import ModuleHandle
from nestjit.frontends.numpy.environment import History
from nestjit.frontends.numpy.graph import GUARD_FAILED, find_graph
from nestjit.frontends.numpy.tracing import Entry, Trace
from nestjit.ir.errors import ArgumentError, UnsupportedError

type ModuleCompiler = Callable[[Module, Sequence[int]], Any]
"""Compiles a module with the given arguments donated."""

_MAX_ENTRIES = 64
"""A function keeps this many traces. It drops the one that was used least recently."""
_FORWARDED_ATTRIBUTES = frozenset(
    ["assembly", "explain", "ir", "kernel_source", "llvm", "loops", "numba_source", "source", "temporary_bytes"]
)


class TracedFunction:
    """Call it as the Python function `py_func`. It traces and compiles that at the first call with each signature.

    `explain()`, `ir`, `source` and the like describe the code of the latest call.
    """

    def __init__(self, function: Callable[..., Any], compile_module: ModuleCompiler, donate_argnums: Any) -> None:
        donated = tuple(donate_argnums) if isinstance(donate_argnums, Sequence) else (donate_argnums,)
        if not all(isinstance(position, numbers.Integral) for position in donated):
            raise ArgumentError(f"donate_argnums must hold argument indices, got {donate_argnums!r}")
        function = getattr(function, "py_func", function)
        functools.update_wrapper(self, function, updated=())
        self.py_func, self._compile_module, self._donated_positions = function, compile_module, donated
        self._history = History()
        self._entries: dict[Entry, tuple[object, Any]] = {}
        """The key and the compiled function of each entry, most recently used first. It is replaced, never changed."""
        self._latest_entry: Entry = lambda _args, _keywords: GUARD_FAILED

    def __call__(self, /, *args: Any, **keywords: Any) -> Any:
        result = self._latest_entry(args, keywords)
        return self._dispatch(args, keywords) if result is GUARD_FAILED else result

    def _dispatch(self, args: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
        if find_graph():
            return self.py_func(*args, **keywords)
        for entry, record in self._entries.items():
            if (result := entry(args, keywords)) is not GUARD_FAILED:
                self._promote_entry(entry, record)
                return result
        _, first_entry, _ = self._add_entry(args, keywords)
        return first_entry(args, keywords)

    def _promote_entry(self, entry: Entry, record: tuple[object, Any]) -> None:
        self._entries, self._latest_entry = dict(list(({entry: record} | self._entries).items())[:_MAX_ENTRIES]), entry

    def _add_entry(self, args: Sequence[Any], keywords: Mapping[str, Any]) -> tuple[Trace, Entry, Any]:
        if not all(-len(args) <= position < len(args) for position in self._donated_positions):
            raise ArgumentError(f"donate_argnums is {self._donated_positions}, but there are {len(args)} arguments")
        function = _add_out_parameter(self.py_func) if "out" in keywords else self.py_func
        trace = self._create_trace(function, args, keywords)
        key = ModuleHandle.from_op(trace.module).digest or object(), *trace.donated_indices
        compiled = dict(self._entries.values()).get(key) or self._compile_module(
            Module(trace.module), trace.donated_indices
        )
        first_entry, entry = trace.create_entries(compiled)
        self._promote_entry(entry, (key, compiled))
        return trace, first_entry, compiled

    def _create_trace(self, function: Callable[..., Any], args: Sequence[Any], keywords: Mapping[str, Any]) -> Trace:
        """If tracing fails, retry with more constants: a mask or a branch may depend only on sizes or on globals."""
        create_trace = functools.partial(Trace, function, args, keywords, donated_positions=self._donated_positions)
        try:
            return create_trace(self._history)
        except Exception as error:
            first_error = error
        histories = [History()] * self._history.has_changes
        for history in histories + [History(freezes_arrays=True)] * isinstance(first_error, UnsupportedError):
            with contextlib.suppress(Exception):
                return create_trace(history)
        raise first_error

    def compile(self, /, *args: Any, **keywords: Any) -> Self:
        """Trace and compile for arguments like these, without calling the compiled code."""
        self._add_entry(args, keywords)[2].compile()
        return self

    def profile(self, /, *args: Any, **keywords: Any) -> Any:
        """Return the time, FLOPs and bytes of each loop nest, by Python line. The arguments are not modified."""
        trace, _, compiled = self._add_entry(args, keywords)
        return compiled.profile(*trace.get_arguments())

    @property
    def compiled_functions(self) -> list[Any]:
        """The distinct compiled functions, most recently used first."""
        return list(dict(self._entries.values()).values())

    def release_memory(self) -> None:
        for compiled in self.compiled_functions:
            compiled.release_memory()

    def __getattr__(self, name: str) -> Any:
        if name not in _FORWARDED_ATTRIBUTES:
            raise AttributeError(f"a function compiled by nestjit has no attribute {name!r}")
        if not self._entries:
            raise AttributeError(f"{name} is known only after the first call, or after compile(*arguments)")
        return getattr(self.compiled_functions[0], name)

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __repr__(self) -> str:
        return f"<nestjit.jit of {self.py_func!r}>"

    def __reduce__(self) -> str | tuple[Any, ...]:
        """A decorated function has replaced `py_func` in its module, so it is pickled by that name."""
        name = vars(self).get("__qualname__", "")
        with contextlib.suppress(AttributeError, KeyError):
            if attrgetter(name)(sys.modules[self.__module__]) is self and self.__module__ != "__main__":
                return str(name)
        return TracedFunction, (self.py_func, self._compile_module, self._donated_positions)


def _add_out_parameter(function: Callable[..., Any]) -> Callable[..., Any]:
    """Return a function that writes the results of `function` to `out`, unless that has such a parameter itself."""
    parameters = inspect.signature(function).parameters.values()
    if any(parameter.name == "out" or parameter.kind is parameter.VAR_KEYWORD for parameter in parameters):
        return function
    return functools.update_wrapper(functools.partial(_call_with_out, function), function, updated=())


def _call_with_out(function: Callable[..., Any], /, *args: Any, out: Any, **keywords: Any) -> Any:
    results = function(*args, **keywords)
    if out is None:
        return results
    values, targets = (each if isinstance(each, tuple) else (each,) for each in (results, out))
    if len(values) != len(targets):
        raise ArgumentError(f"the function has {len(values)} results, but out has {len(targets)}")
    # All results are read first, since one may be a view of another's target.
    for value, target in zip([np.copy(value) for value in values], targets):
        if target is not None:
            if (value.shape, value.dtype) != (target.shape, target.dtype):
                raise ArgumentError(
                    f"out must have shape {value.shape} and dtype {value.dtype}, got {target.shape} and {target.dtype}"
                )
            target[...] = value
    merged = tuple(value if target is None else target for value, target in zip(values, targets))
    return merged if isinstance(results, tuple) else merged[0]


def trace(function: Callable[..., Any], /, *args: Any, **keywords: Any) -> Module:
    """Return the unfused linalg of the Python `function`, for arrays with the shapes and dtypes of the example ones.

    The module takes the arrays and NumPy scalars among the arguments, in order. Other arguments, globals and closure
    variables become constants. It returns the arrays that `function` returns, and then each argument that it writes.
    """
    return Module(_trace_standalone(function, args, keywords).module)


def _trace_standalone(function: Callable[..., Any], args: Sequence[Any], keywords: Mapping[str, Any]) -> Trace:
    if not callable(function):
        raise ArgumentError(f"expected a Python function to trace, got {type(function).__name__}")
    return Trace(getattr(function, "py_func", function), args, keywords, History(), is_standalone=True)


def trace_with_inputs(function: Callable[..., Any], inputs: object) -> tuple[Module, Sequence[object]]:
    """Return the module of `function` for the arguments `inputs`, and the arguments of that module."""
    if not isinstance(inputs, list | tuple):
        raise ArgumentError(f"a Python function needs inputs=, a list of its arguments; got {type(inputs).__name__}")
    traced = _trace_standalone(function, inputs, {})
    return Module(traced.module), traced.get_arguments()
