"""Tracing one call of a Python function into a module, and into the Python that repeats the call on compiled code."""

import dataclasses
import enum
import inspect
import itertools
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from types import SimpleNamespace
from typing import Any

import numpy as np

from nestjit.dialects import verify
from nestjit.frontends.numpy import tensors
from nestjit.frontends.numpy.array import TracedArray
from nestjit.frontends.numpy.dispatch import trace_call
from nestjit.frontends.numpy.environment import Environment, History
from nestjit.frontends.numpy.graph import Graph
from nestjit.frontends.numpy.locations import create_location, raise_unsupported
from nestjit.frontends.numpy.masks import UNKNOWN_SHAPE_MESSAGE, Selection
from nestjit.frontends.numpy.proxies import Source, find_source
from nestjit.frontends.numpy.storage import Input, Storage
from nestjit.frontends.numpy.symbolic import Symbolic, format_value, map_leaves
from nestjit.frontends.numpy.tensors import Tensor
from nestjit.frontends.numpy.views import has_traced_index
from nestjit.ir.builder import Builder
from nestjit.ir.core import Block, Op
from nestjit.ir.dtypes import Array
from nestjit.ir.errors import Location, OpId, UnsupportedError
from nestjit.ir.types import FunctionType
from nestjit.semantics.layouts import may_overlap
from nestjit.transforms import build
from nestjit.transforms.cse import eliminate_dead_code
from nestjit.transforms.rewriter import Rewriter

type Entry = Callable[[Sequence[Any], Mapping[str, Any]], Any]
"""Takes the arguments of a call, and returns its result or `GUARD_FAILED`."""

_ENTRY_TEMPLATE = """
def call(args, keywords):
    try:
        {statements}
    except Exception:
        return GUARD_FAILED
    {epilogue}
"""


class Trace:
    """With `is_standalone`, `module` needs no host statements: it takes each array argument, and returns each array."""

    def __init__(
        self, function: Callable[..., Any], args: Sequence[Any], keywords: Mapping[str, Any], history: History,
        *, is_standalone: bool = False, donated_positions: Collection[int] = (),
    ) -> None:  # fmt: skip
        self._graph = graph = Graph(trace_call)
        self._environment = environment = Environment(graph, history, embeds_arrays=is_standalone)
        self._function, self._is_standalone = function, is_standalone
        self._results: list[Tensor] = []
        self._result_variables: dict[int, str] = {}
        self._epilogue: list[str] = []
        self._returned_inputs: set[Storage] = set()
        location = _find_definition(function)
        with graph.activate():
            with graph.enter_operation("argument", location):
                traced_args, traced_keywords = self._capture_arguments(args, keywords)
            traced_function = environment.capture(Source(graph.bind_constant(function), "function"), function)
            with environment.watch_frames():
                result = traced_function(*traced_args, **traced_keywords)
            with graph.enter_operation("return", location):
                self._add_results(result)
        self.module = self._create_module(_get_name(function), location)
        donated = [traced_args[position] for position in donated_positions]
        storages = {each.storage for each in donated if isinstance(each, TracedArray)} - self._returned_inputs
        variables = {_get_input(storage).variable for storage in (*storages, *self._get_written_inputs())}
        self.donated_indices = [
            index for index, each in enumerate(self._get_argument_expressions()) if each in variables
        ]

    def _capture_arguments(self, args: Sequence[Any], keywords: Mapping[str, Any]) -> tuple[list[Any], dict[str, Any]]:
        graph, code = self._graph, getattr(inspect.unwrap(self._function), "__code__", None)
        graph.add_guard(
            f"len(args) == {len(args)} and "
            + (f"list(keywords) == {graph.bind_constant(list(keywords))}" if keywords else "not keywords")
        )
        names = itertools.chain(
            code.co_varnames[: code.co_argcount] if code else (), map("arg{}".format, itertools.count())
        )
        sources = [Source(f"args[{index}]", name, True) for index, name in zip(range(len(args)), names)]
        capture = self._capture_parameters if self._is_standalone else self._environment.capture
        return [capture(source, value) for source, value in zip(sources, args)], {
            name: capture(Source(f"keywords[{graph.bind_constant(name)}]", name, True), value)
            for name, value in keywords.items()
        }

    def _capture_parameters(self, source: Source, value: Any) -> Any:
        """Make each array and NumPy scalar in `value` an argument, even if it is unused or repeated."""

        def capture_leaf(leaf: Any) -> Any:
            is_parameter = isinstance(leaf, np.ndarray | np.number | np.bool_)
            copy = np.asanyarray(leaf).view() if is_parameter else leaf
            stand_in = self._environment.capture(
                Source(self._graph.bind_constant(copy), source.path, is_parameter), copy
            )
            return stand_in[()] if isinstance(leaf, np.generic) and is_parameter else stand_in

        return map_leaves(capture_leaf, value)

    # Results

    def _get_written_inputs(self) -> list[Storage]:
        return [storage for storage in self._environment.inputs if storage.is_written_input]

    def _add_results(self, result: Any) -> None:
        """The updated inputs follow the returned arrays in a standalone module, and otherwise precede them."""
        updates = [_tie_sizes(storage) for storage in self._get_written_inputs()]
        self._results += [] if self._is_standalone else updates
        self._environment.store_variables()
        stores = {target: self._format_result(value) for target, value in self._environment.stores.items()}
        expression = self._format_result(result)
        self._epilogue += [*(f"{target} = {value}" for target, value in stores.items()), f"return {expression}"]
        self._results += updates if self._is_standalone else []
        values = [
            tensors.create_bitcast(each.value, tensors.get_interface_type(each.shape, each.dtype))
            for each in self._results
        ]
        self._graph.builder.create("func.return", {"operands": values})

    def _format_result(self, value: Any) -> str:
        """Return the host expression of `value`, and add the tensors that it needs to the results."""
        bind = self._graph.bind_constant
        if source := find_source(value):
            return source.expression
        if isinstance(value, Selection):
            raise UnsupportedError(UNKNOWN_SHAPE_MESSAGE, value.location)
        if isinstance(value, np.ndarray) or (self._is_standalone and isinstance(value, np.generic)):
            return self._format_array(TracedArray.from_constant(np.array(value)))
        if isinstance(value, TracedArray):
            return self._format_array(value)
        if isinstance(value, tuple | list):
            items = ", ".join(map(self._format_result, value))
            return f"{bind(type(value))}({items})" if hasattr(value, "_fields") else f"{bind(type(value))}([{items}])"
        if isinstance(value, dict):
            return (
                f"{{{', '.join(f'{format_value(key)}: {self._format_result(item)}' for key, item in value.items())}}}"
            )
        if isinstance(value, SimpleNamespace) or (dataclasses.is_dataclass(value) and not isinstance(value, type)):
            names = (
                vars(value)
                if isinstance(value, SimpleNamespace)
                else [field.name for field in dataclasses.fields(value)]
            )
            attributes = self._format_result({name: getattr(value, name) for name in names})
            return f"{bind(_create_instance)}({bind(type(value))}, {attributes})"
        if not isinstance(value, Symbolic | type | enum.Enum) and hasattr(value, "__dict__"):
            raise_unsupported(f"cannot return a {type(value).__name__}; return arrays in a tuple, dict or dataclass")
        return format_value(value)

    def _format_array(self, array: TracedArray) -> str:
        is_host_view = array.storage.graph is self._graph and not has_traced_index(array.views)
        if array.storage.input and is_host_view and not self._is_standalone:
            self._returned_inputs.add(array.storage)
            expression = array.storage.input.variable
            for view in array.views:
                expression = (
                    f"{self._graph.bind_constant(view.function)}({expression}, *{format_value(view.arguments)})"
                )
            return expression
        if id(array) not in self._result_variables or self._is_standalone:
            self._graph.bind_constant(array)  # Keeps its id unique.
            self._result_variables[id(array)] = f"r{len(self._results)}"
            self._results.append(array.read())
        return self._result_variables[id(array)] + (".item()" if array.is_weak else "[()]" if array.is_scalar else "")

    def _create_module(self, name: str, location: Location | None) -> Op:
        body, module_body = self._graph.block, Block()
        function = Builder(module_body, None, location).create("func.func", None, (), {"sym_name": name}, [body])
        eliminate_dead_code(function, Rewriter())
        written = {_get_input(storage).variable for storage in self._get_written_inputs()}
        body.arguments = [
            argument
            for argument, expression in self._graph.argument_expressions.items()
            if argument.is_used or expression in written or self._is_standalone
        ]
        signature = (tuple(value.type for value in values) for values in (body.arguments, body.terminator.operands))
        function.attributes["function_type"] = FunctionType(*signature)
        for number, op in enumerate(function.walk()):
            if op.location:
                op.location = dataclasses.replace(
                    op.location, op_id=OpId(op.id.name if op.id else op.name, number, number)
                )
        module = Op("builtin.module", regions=[module_body], location=location)
        verify(module)
        return module

    # Calls

    def _get_argument_expressions(self) -> list[str]:
        return [self._graph.argument_expressions[argument] for argument in self._graph.block.arguments]

    def _execute_statements(self) -> dict[str, Any]:
        """Return the host variables of the traced call. Its side effects may since have invalidated the guards."""
        examples = self._environment.examples
        namespace = self._graph.namespace | examples
        statements = (
            text for text, variable in self._graph.statements.items() if variable and variable not in examples
        )
        exec("\n".join(statements), namespace)
        return namespace

    def get_arguments(self) -> list[Array]:
        """Return the arguments of `module` in the traced call."""
        return list(eval(f"[{', '.join(self._get_argument_expressions())}]", self._execute_statements()))

    def create_entries(self, compiled: Callable[..., Any]) -> tuple[Entry, Entry]:
        """Return the entry that makes the traced call, and the one for later calls, which checks the guards."""
        graph, epilogue = self._graph, [*self._format_call(), *self._epilogue]
        written, inputs = (
            [_get_input(each) for each in group] for group in (self._get_written_inputs(), self._environment.inputs)
        )
        for each in written:
            graph.add_guard(f"{each.variable}.flags.writeable")
        for each in inputs if graph.has_write and graph.has_reshape else ():
            graph.add_guard(f"{graph.bind_constant(_get_layout)}({each.variable}) == {_get_layout(each.example)}")
        if written and len(inputs) > 1:
            variables = [
                each.variable for each in (*written, *(each for each in inputs if not any(each is w for w in written)))
            ]
            graph.add_guard(f"len({{{', '.join(f'id({variable})' for variable in variables)}}}) == {len(variables)}")
            condition = f"{graph.bind_constant(_has_overlap)}({len(written)}, {', '.join(variables)})"
            epilogue.insert(0, f"if {condition}: return {graph.bind_constant(self._function)}(*args, **keywords)")
        define = partial(_define_entry, epilogue="\n    ".join(epilogue), compiled=compiled)
        # The namespace keeps only the names in use, so that an entry holds on to no traced array.
        return define(["pass"], self._execute_statements()), define(list(graph.statements), graph.namespace)

    def _format_call(self) -> list[str]:
        arguments = self._get_argument_expressions()
        if written := [_get_input(storage).variable for storage in self._get_written_inputs()]:
            arguments.append(f"out=({', '.join(written)}, {'None, ' * (len(self._results) - len(written))})")
        targets = ", ".join(f"r{index}" for index in range(len(self._results)))
        return [f"{targets or '_'} = compiled({', '.join(arguments)})"]


def _define_entry(statements: Sequence[str], namespace: Mapping[str, Any], epilogue: str, compiled: object) -> Entry:
    source = _ENTRY_TEMPLATE.format(statements="\n        ".join(statements), epilogue=epilogue)
    scope = {name: namespace[name] for name in set(re.findall(r"\w+", source)) & namespace.keys()}
    scope |= {"compiled": compiled, "__name__": __name__}
    exec(compile(source, "<nestjit>", "exec", dont_inherit=True), scope)
    entry: Entry = scope.pop("call")
    return entry


def _get_input(storage: Storage) -> Input:
    assert storage.input is not None
    return storage.input


def _tie_sizes(storage: Storage) -> Tensor:
    """Return the final elements of an input, with a record in the IR that they have its dynamic sizes."""
    original, update, builder = _get_input(storage).tensor.value, storage.read(()), storage.graph.builder
    if original.shaped_type.is_static:
        return update
    sizes = [build.create_dim(builder, original, axis) for axis in range(update.ndim)]
    return dataclasses.replace(
        update, value=build.create_insert_slice(builder, update.value, original, [0] * update.ndim, sizes)
    )


def _get_layout(array: Array) -> tuple[int, ...]:
    return () if array.flags.c_contiguous else array.strides


def _has_overlap(written_count: int, *arrays: Array) -> bool:
    """Return whether one of the first `written_count` arrays overlaps another. Only NumPy orders such accesses."""
    for index in range(written_count):
        for other in arrays[index + 1 :]:
            if np.may_share_memory(arrays[index], other) and may_overlap(arrays[index], other):
                return True
    return False


def _create_instance(type_: Any, attributes: Mapping[str, Any]) -> Any:
    """Like unpickling, this does not run `__init__` again."""
    instance: Any = type_.__new__(type_)
    for name, value in attributes.items():
        object.__setattr__(instance, name, value)
    return instance


def _get_name(function: object) -> str:
    name = str(getattr(function, "__name__", ""))
    return name if name.isidentifier() else "main"


def _find_definition(function: Callable[..., Any]) -> Location | None:
    code = getattr(inspect.unwrap(function), "__code__", None)
    return create_location(code.co_filename, code.co_firstlineno) if code else None
