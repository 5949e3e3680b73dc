"""Capturing what a traced function reads: its arguments, globals, closure variables and defaults.

Each value gets a guard or becomes an input, so that no later call sees a stale one.
"""

import builtins
import enum
import pickle
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from types import BuiltinFunctionType, CellType, CodeType, FrameType, FunctionType, MethodType, ModuleType, NoneType
from typing import Any

import numpy as np

from nestjit.analysis.indices import get_size_symbol
from nestjit.frontends.numpy import tensors
from nestjit.frontends.numpy.array import TracedArray
from nestjit.frontends.numpy.graph import Graph, get_graph
from nestjit.frontends.numpy.library import Use, find_use, get_builtin, get_module_name, wrap_library_value
from nestjit.frontends.numpy.locations import is_library_namespace, raise_unsupported
from nestjit.frontends.numpy.operands import has_traced_value
from nestjit.frontends.numpy.proxies import Proxy, Source, find_source, resolve_proxies
from nestjit.frontends.numpy.storage import Input, Storage, freeze_array
from nestjit.frontends.numpy.symbolic import Size, Symbolic, create_symbolic, format_value, guard_value
from nestjit.ir.dtypes import Array
from nestjit.ir.index import Symbol

_MAX_FROZEN_ELEMENTS = 4096
_MODULE_ATTRIBUTES = frozenset(["__builtins__", "__file__", "__name__", "__package__", "__spec__"])
_IMMUTABLE_TYPES = (
    NoneType,
    bool,
    np.generic,
    int,
    float,
    complex,
    str,
    bytes,
    range,
    slice,
    frozenset,
    np.dtype,
    enum.Enum,
    type(...),
)


@dataclass
class History:
    """The sizes and numbers that earlier traces of a function saw. One that has changed is symbolic from then on."""

    freezes_arrays: bool = False
    """Whether small captured arrays are constants, which a guard compares in each call."""
    _first_values: dict[object, object] = field(default_factory=dict)
    _changed_keys: set[object] = field(default_factory=set)

    @property
    def has_changes(self) -> bool:
        return bool(self._changed_keys)

    def has_changed(self, key: object, value: object) -> bool:
        if self._first_values.setdefault(key, repr(value)) != repr(value):
            self._changed_keys.add(key)
        return key in self._changed_keys


class Environment:
    """If `embeds_arrays`, captured arrays become constants, for a module that is used without its guards."""

    def __init__(self, graph: Graph, history: History, embeds_arrays: bool) -> None:
        self.examples: dict[str, Any] = {}
        """The value in this trace of each host variable that holds a captured value."""
        self.inputs: list[Storage] = []
        self.stores: dict[str, Any] = {}
        """The traced values that each call assigns, by the host expression of the target."""
        self._graph, self._history, self._embeds_arrays = graph, history, embeds_arrays
        self._objects: dict[int, tuple[str, Any]] = {}
        """The host variable and the stand-in of each captured object, by its id."""
        self._sizes: dict[int, Symbolic] = {}
        self._globals: dict[int, _RecordingGlobals] = {}
        self._cells: dict[int, _Cell] = {}
        self._guarded_code: set[CodeType] = set()

    def capture(self, source: Source, value: Any, use: Use = "value") -> Any:
        if stored := self.get_stored(source):
            return stored[0]
        graph = self._graph
        variable = graph.assign_variable(source.expression)
        self.examples.setdefault(variable, value)
        source = Source(variable, source.path, source.is_argument)
        if isinstance(value, ModuleType | type) or (callable(value) and _is_library_callable(value)):
            graph.add_guard(f"{variable} == {graph.bind_constant(value)}")
            if _is_user_namespace(value) and (use == "attribute" or isinstance(value, ModuleType)):
                return Proxy(self, source, value)
            return wrap_library_value(value, use)
        graph.add_guard(f"type({variable}) is {graph.bind_constant(type(value))}")
        if isinstance(value, _IMMUTABLE_TYPES):
            is_number = type(value) in (int, float) or isinstance(value, np.integer | np.floating)
            if is_number and self._history.has_changed((source.path, type(value)), value):
                return create_symbolic(variable, value)
            guard_value(variable, value)
            return value
        if isinstance(value, tuple):
            graph.add_guard(f"len({variable}) == {len(value)}")
            items = [self.capture(source.get_item(index), item) for index, item in enumerate(value)]
            return type(value)(*items) if hasattr(value, "_fields") else tuple(items)
        if id(value) in self._objects:
            first_variable, stand_in = self._objects[id(value)]
            if variable != first_variable:
                graph.add_guard(f"{variable} is {first_variable}")
            return stand_in
        graph.bind_constant(value)  # Keeps its id unique.
        return self._objects.setdefault(id(value), (variable, self._capture_object(source, value)))[1]

    def _capture_attribute(self, source: Source, value: Any, name: str) -> Any:
        return self.capture(source.append(f".{name}", name), getattr(value, name))

    def _capture_object(self, source: Source, value: Any) -> Any:
        capture_attribute = partial(self._capture_attribute, source, value)
        if isinstance(value, FunctionType):
            return self._capture_function(source, value)
        if isinstance(value, MethodType):
            receiver = capture_attribute("__self__")
            is_library = _is_library_callable(value.__func__)
            return MethodType(capture_attribute("__func__"), resolve_proxies(receiver) if is_library else receiver)
        if isinstance(value, partial):
            return partial(capture_attribute("func"), *capture_attribute("args"), **capture_attribute("keywords"))
        if callable(value) and hasattr(value, "py_func"):  # A function that nestjit or Numba compiles.
            return capture_attribute("py_func")
        if type(value) is np.ndarray:
            return self._capture_array(source, value)
        if isinstance(value, np.memmap):
            array_source = Source(f"np.asarray({source.expression})", source.path, source.is_argument)
            return self.capture(array_source, np.asarray(value))
        if hasattr(type(value), "__array__"):
            raise_unsupported(f"cannot trace {source.path}, which is a {type(value).__name__}; pass np.asarray of it")
        return Proxy(self, source, value)

    def _capture_array(self, source: Source, array: Array) -> TracedArray:
        graph, variable, dtype = self._graph, source.expression, array.dtype.newbyteorder("=")
        is_frozen = self._history.freezes_arrays and array.size <= _MAX_FROZEN_ELEMENTS
        if (self._embeds_arrays or is_frozen) and not source.is_argument:
            return TracedArray.from_constant(freeze_array(variable, array))
        name = "".join(c if c.isascii() and c.isalnum() else "_" for c in source.path.rpartition(":")[2])
        symbol_count = len(self._sizes)
        shape = tuple(self._capture_size(source, array, axis) for axis in range(array.ndim))
        graph.add_guard(
            f"{variable}.shape == {format_value(shape)} and {variable}.dtype == {graph.bind_constant(array.dtype)}"
        )
        with graph.enter_operation("argument"):
            tensor = tensors.add_input(variable, shape, dtype, name)
        for size in list(self._sizes.values())[symbol_count:]:
            axis = next(axis for axis, each in enumerate(shape) if each is size)
            graph.symbol_values[Symbol(size.expression)] = get_size_symbol(graph.block.arguments[-1], axis).index
        self.inputs.append(Storage(shape, dtype, tensor, input=Input(variable, array, tensor, source.is_argument)))
        return TracedArray(self.inputs[-1])

    def _capture_size(self, source: Source, array: Array, axis: int) -> Size:
        """Sizes of 0 and 1 are always static, since they broadcast differently. Equal sizes share a symbol."""
        size = array.shape[axis]
        if not self._history.has_changed((source.path, array.ndim, axis), size) or size < 2:
            return size
        if size not in self._sizes:
            variable = self._graph.assign_variable(f"{source.expression}.shape[{axis}]")
            self._graph.add_guard(f"{variable} >= 2")
            self._graph.bounds.declare_symbol(Symbol(variable), 2)
            self._sizes[size] = Symbolic(variable, size, Symbol(variable).index)
        return self._sizes[size]

    def _capture_function(self, source: Source, function: FunctionType) -> FunctionType:
        """Return a copy of `function` with captured globals, closure variables and defaults."""
        graph, variable, code, namespace = self._graph, source.expression, function.__code__, function.__globals__
        graph.add_guard(f"{variable}.__code__ is {graph.bind_constant(code)}")
        graph.add_guard(f"{variable}.__globals__ is {graph.bind_constant(namespace)}")
        source = Source(variable, source.path)
        cells = [
            self._cells.setdefault(
                id(cell), _Cell(Source(f"{variable}.__closure__[{index}].cell_contents", f"{source.path}:{name}"), cell)
            )
            for index, (name, cell) in enumerate(zip(code.co_freevars, function.__closure__ or ()))
        ]
        if id(namespace) not in self._globals:
            self._globals[id(namespace)] = _RecordingGlobals(self, namespace)
        copy = FunctionType(
            code, self._globals[id(namespace)], function.__name__, None, tuple(cell.copy for cell in cells)
        )
        vars(copy).update(vars(function))
        self._objects[id(function)] = variable, copy  # Registered first, since a closure may refer to its function.
        for cell in cells:
            for value in _read_cell(cell.original):
                cell.copy.cell_contents = cell.stand_in = self.capture(cell.source, value)
        if function.__defaults__:
            copy.__defaults__ = self._capture_attribute(source, function, "__defaults__")
        if function.__kwdefaults__:
            copy.__kwdefaults__ = dict(self._capture_attribute(source, function, "__kwdefaults__"))
        return copy

    # Writes

    def get_stored(self, source: Source) -> list[Any]:
        return [self.stores[source.expression]] if source.expression in self.stores else []

    def store(self, source: Source, value: Any, assign: Callable[[Any], None]) -> None:
        if has_traced_value(value) or source.expression in self.stores or find_source(value):
            if self._embeds_arrays:
                raise_unsupported(f"a module cannot assign to {source.path}; return the value instead")
            self.stores[source.expression] = value
        else:
            assign(value)
            if isinstance(value, _IMMUTABLE_TYPES):
                self.stores[source.expression] = value  # The host variable of `source` holds the earlier value.

    def store_variables(self) -> None:
        """Propagate the function's `global` and `nonlocal` assignments, which have gone to the copies."""
        for recording in self._globals.values():
            for name in sorted(recording.keys() - _MODULE_ATTRIBUTES):
                self.store(recording.get_source(name), recording[name], partial(recording.namespace.__setitem__, name))
        for cell in self._cells.values():
            for value in _read_cell(cell.copy):
                if value is not cell.stand_in:
                    self.store(cell.source, value, partial(setattr, cell.original, "cell_contents"))

    # Code that runs on its real globals

    @contextmanager
    def watch_frames(self) -> Iterator[None]:
        """Guard the globals of user code that is reached in a way that is not captured, such as through `super()`."""

        def on_event(frame: FrameType, event: str, _: object) -> None:
            if event == "call" and frame.f_code not in self._guarded_code and type(frame.f_globals) is dict:
                self._guarded_code.add(frame.f_code)
                if not is_library_namespace(frame.f_globals):
                    self._guard_names(frame.f_globals, frame.f_code.co_names, set())

        previous = sys.getprofile()
        sys.setprofile(on_event)
        try:
            yield
        finally:
            sys.setprofile(previous)

    def _guard_names(self, namespace: Mapping[str, Any], names: Sequence[str], visited_ids: set[int]) -> None:
        bind = self._graph.bind_constant
        for name in filter(namespace.__contains__, names):
            expression, value = f"{bind(namespace)}[{bind(name)}]", namespace[name]
            with suppress(pickle.PicklingError, AttributeError, TypeError):
                if not callable(value):
                    self._graph.add_guard(f"{bind(pickle.dumps)}({expression}) == {bind(pickle.dumps(value))}")
                    continue
            self._graph.add_guard(f"{expression} is {bind(value)}")
            if _is_user_namespace(value) and id(value) not in visited_ids:
                self._guard_names(vars(value), names, visited_ids | {id(value)})


@dataclass
class _Cell:
    source: Source
    original: CellType
    copy: CellType = field(default_factory=CellType)
    stand_in: Any = None


def _read_cell(cell: CellType) -> list[Any]:
    try:
        return [cell.cell_contents]
    except ValueError:
        return []


class _RecordingGlobals(dict[str, Any]):
    """CPython reads globals through `__missing__`, but writes them to the dictionary itself."""

    def __init__(self, environment: Environment, namespace: dict[str, Any]) -> None:
        super().__init__({name: namespace[name] for name in _MODULE_ATTRIBUTES if name in namespace})
        self["__builtins__"] = {**vars(builtins), "__import__": self._import_module}
        self._environment, self.namespace = environment, namespace

    def get_source(self, name: str) -> Source:
        graph = get_graph()
        expression = f"{graph.bind_constant(self.namespace)}[{graph.bind_constant(name)}]"
        return Source(expression, f"{self.get('__name__')}:{name}")

    def __missing__(self, name: str) -> Any:
        use = find_use(sys._getframe(1))
        if name not in self.namespace:
            return get_builtin(name, use)
        return self._environment.capture(self.get_source(name), self.namespace[name], use)

    def _import_module(self, *args: Any, **keywords: Any) -> Any:
        module = builtins.__import__(*args, **keywords)
        return self._environment.capture(Source(get_graph().bind_constant(module), module.__name__), module)


def _is_user_namespace(value: object) -> bool:
    """Return whether `value` is a module or a class whose attributes may change."""
    module = sys.modules.get(get_module_name(value)) if isinstance(value, type) else value
    return module is None or (isinstance(module, ModuleType) and not is_library_namespace(vars(module)))


def _is_library_callable(value: object) -> bool:
    if isinstance(value, FunctionType):
        return is_library_namespace(value.__globals__)
    return isinstance(value, BuiltinFunctionType) or (
        get_module_name(value).startswith("numpy") and not isinstance(value, MethodType)
    )
