"""A whole module: the kernels, the constants, and a `main` that converts the arguments and the results."""

import keyword
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice

import numpy as np

from nestjit.codegen.expressions import format_call
from nestjit.codegen.line_wrapping import INDENT, MAX_LINE_WIDTH, wrap_lines
from nestjit.codegen.plain.kernels import ArrayKernelEmitter, Buffer, format_tuple, get_offset_symbol, select_used_names
from nestjit.codegen.plain.library import LIBRARY_NAMES, collect_library_definitions, find_called_names
from nestjit.codegen.plain.operations import format_dtype
from nestjit.codegen.statements import indent_lines
from nestjit.dialects.memref import get_strides_and_offset
from nestjit.ir.core import Op
from nestjit.ir.dtypes import get_dtype
from nestjit.ir.index import Index, Symbol
from nestjit.ir.types import FunctionType, MemRefType, ShapedType, Type, get_shape
from nestjit.loop_ir import ast
from nestjit.loop_ir.walk import find_nodes, map_bodies
from nestjit.lowering.buffers.views import get_storage_type
from nestjit.lowering.interface import Constant, Linkage

_MAX_LITERAL_ELEMENTS = 256
_HEADER = '''"""Loop nests that nestjit generated. Call `main`. Comments refer to lines of the source program."""

import math

import numba
import numpy as np'''


def emit_plain_module(
    function: Op, entry: ast.Function, linkage: Linkage, disjoint_arguments: Mapping[tuple[int, int], bool]
) -> str:
    """`entry` is the lowered `function`. It must be scalar, and must contain no call."""
    return _ModuleEmitter(function, entry, linkage).format_module(disjoint_arguments)


def _format_numpy_dtype(type_: Type) -> str:
    return f"np.{get_dtype(type_).name}".replace("np.bool", "np.bool_")


def _format_storage_view(type_: Type) -> str:
    """Return the suffix that views an array of `type_` with the element type that the kernels use."""
    storage_dtype = format_dtype(get_storage_type(type_))
    return f".view({storage_dtype})" * (storage_dtype != _format_numpy_dtype(type_))


def _format_constant(constant: Constant) -> str:
    shape, dtype = constant.type.static_shape or (1,), _format_numpy_dtype(constant.type)
    if constant.elements is None:
        return f"np.zeros({shape}, {dtype})"
    elements = constant.elements.get_stored_elements().reshape(-1)
    if elements.size <= _MAX_LITERAL_ELEMENTS and elements.dtype.kind != "c" and np.isfinite(elements).all():
        width = MAX_LINE_WIDTH - len(INDENT)
        lines = indent_lines(
            textwrap.wrap(", ".join(map(repr, elements.tolist())), width, break_on_hyphens=False) or [""]
        )
        array = "\n".join(["np.array([", *lines, f"], {dtype})"])
    else:
        array = f'np.frombuffer(bytearray.fromhex("{elements.tobytes().hex()}"), {dtype})'
    return f"np.full({shape}, {array}[0])" if elements.size == 1 else f"{array}.reshape({shape})"


class _ModuleEmitter:
    def __init__(self, function: Op, entry: ast.Function, linkage: Linkage) -> None:
        self._entry, self._linkage = entry, linkage
        self._type = function.get_attribute("function_type", FunctionType)
        self._names = self._choose_parameter_names([argument.name for argument in function.body.arguments])
        self._buffers: dict[Symbol, Buffer] = {}
        self._argument_shapes: list[tuple[Index, ...]] = []
        self._kernel_parameters: list[str] = []
        self._kernel_arguments: list[str] = []
        self._size_definitions: dict[str, str] = {}
        self._constant_definitions: dict[str, str] = {}

    def _choose_parameter_names(self, names: Sequence[str | None]) -> list[str]:
        """Keep each name that is an identifier and hides nothing that `main` uses."""
        reserved_names = LIBRARY_NAMES | {"np", self._entry.name}
        return [
            name
            if name and name.isascii() and name.isidentifier() and not name.startswith(("_", "CONSTANT_"))
            and not keyword.iskeyword(name) and name not in reserved_names
            else f"_argument_{index}"
            for index, name in enumerate(names)
        ]  # fmt: skip

    def format_module(self, disjoint_arguments: Mapping[tuple[int, int], bool]) -> str:
        constant_table, *parameters = (each for each in self._entry.parameters if isinstance(each, Symbol))
        symbols = iter(parameters)
        for name, type_ in zip(self._names, self._type.inputs):
            self._declare_argument(name, type_, symbols)
        body = self._declare_constants(self._entry.body, constant_table)
        body, results = self._declare_results(body, symbols)

        emitter = ArrayKernelEmitter(body, self._linkage.scope, self._buffers)
        lines = emitter.emit_body(body)
        lines[:0] = [
            f"{name} = {self._size_definitions[name]}" for name in select_used_names(self._size_definitions, lines)
        ]
        lines += [f"return {', '.join(results)}"] * bool(results)
        emitter.define_function(self._entry.name, self._kernel_parameters, lines, "The loop nests, in order.")
        functions = [*emitter.definitions, self._format_main(disjoint_arguments)]
        library = collect_library_definitions(find_called_names("\n".join(functions)))
        return "\n\n\n".join([_HEADER, *functions, *library, *self._constant_definitions.values()]) + "\n"

    def _declare_argument(self, name: str, type_: Type, symbols: Iterator[Symbol]) -> None:
        """Take the symbols of one argument from `symbols`, in the order that `Interface` describes."""
        buffer, shape = next(symbols), get_shape(type_)
        sizes = tuple(next(symbols).index if size is None else Index.from_value(size) for size in shape)
        self._argument_shapes.append(sizes)
        arguments = repr(name), name, _format_numpy_dtype(type_), shape
        layout = get_strides_and_offset(type_) if isinstance(type_, MemRefType) and type_.layout and shape else None
        if layout:
            self._buffers[buffer] = Buffer(get_storage_type(type_), has_offset=True)
            self._kernel_parameters += map(
                str, [buffer, get_offset_symbol(buffer), f"{buffer}_shape", f"{buffer}_strides"]
            )
            arguments = repr(name), name + _format_storage_view(type_), format_dtype(get_storage_type(type_)), shape
            self._kernel_arguments.append("*" + format_call("flatten_memref", *arguments, tuple(layout[0])))
            self._size_definitions |= {
                next(symbols).text: f"{buffer}_strides[{index}]"
                for index, stride in enumerate(layout[0])
                if stride is None
            }
        else:
            self._buffers[buffer] = Buffer(get_storage_type(type_), sizes)
            self._kernel_parameters.append(buffer.text)
            converter = "convert_memref" if isinstance(type_, MemRefType) else "convert_tensor"
            self._kernel_arguments.append(format_call(converter, *arguments) + _format_storage_view(type_))
        self._size_definitions |= {
            size.text: f"{buffer}{'_' if layout else '.'}shape[{index}]"
            for index, size in enumerate(sizes)
            if size.constant is None
        }

    def _declare_constants(self, body: ast.Body, table: Symbol) -> ast.Body:
        """Return `body` without its loads from the constant `table`. Each constant becomes a parameter."""
        statements = []
        for statement in body:
            match statement:
                case ast.Let(Symbol() as buffer, ast.AsIndex(ast.Load(access))) if access.buffer == table:
                    constant, name = (
                        self._linkage.interface.constants[access.offset.offset],
                        f"CONSTANT_{access.offset}",
                    )
                    if name not in self._constant_definitions:
                        self._constant_definitions[name] = f"{name} = {_format_constant(constant)}"
                    shape = tuple(map(Index.from_value, constant.type.static_shape))
                    self._buffers[buffer] = Buffer(get_storage_type(constant.type), shape)
                    self._kernel_parameters.append(buffer.text)
                    self._kernel_arguments.append(name + _format_storage_view(constant.type))
                case _:
                    statements.append(map_bodies(statement, lambda nested: self._declare_constants(nested, table)))
        return tuple(statements)

    def _declare_results(self, body: ast.Body, symbols: Iterator[Symbol]) -> tuple[ast.Body, list[str]]:
        """Return `body` with an allocation for every result and without the result frame, and the returned arrays."""
        shapes = self._linkage.interface.result_shapes
        buffers = iter(list(islice(symbols, sum(shape is not None for shape in shapes))))
        frame = next(symbols, None)
        frame_stores = [each for each in find_nodes(body, ast.Store) if each.access.buffer == frame]
        words = iter(find_nodes([store.value for store in frame_stores], ast.Constant))
        allocations, definitions, results = list[ast.Statement](), list[ast.Statement](), []
        for type_, shape in zip(self._type.results, shapes, strict=True):
            if shape is None:
                buffer, *sizes = (find_nodes(word, Index)[0] for word in islice(words, 1 + len(get_shape(type_))))
                size_symbols = [self._linkage.scope.create_symbol("result size") for _ in sizes]
                definitions += map(ast.Let, size_symbols, sizes)
                results.append(f"{buffer}.reshape({format_tuple(size_symbols)})")
            else:
                static_sizes = tuple(
                    self._argument_shapes[size[0]][size[1]] if isinstance(size, tuple) else Index.from_value(size)
                    for size in shape
                )
                allocations.append(ast.Allocate(symbol := next(buffers), get_storage_type(type_), static_sizes))
                results.append(symbol.text)
        return (*allocations, *(each for each in body if each not in frame_stores), *definitions), results

    def _format_main(self, disjoint_arguments: Mapping[tuple[int, int], bool]) -> str:
        names, result_types = self._names, self._type.results
        lines = [
            format_call("check_disjoint", repr(f"{names[i]} and {names[j]}"), names[i], names[j], may_be_identical)
            for (i, j), may_be_identical in disjoint_arguments.items()
        ]
        result_names = [f"_result_{index}" for index in range(len(result_types))]
        lines.append(f"{', '.join(result_names)} = " * bool(result_names) + f"{self._entry.name}(")
        lines += [*(f"{INDENT}{argument}," for argument in self._kernel_arguments), ")"]
        has_out = bool(result_types) and "out" not in names
        if result_types:
            results = map(_format_result, result_names, result_types)
            lines.append(f"return {format_call('return_results', 'out' if has_out else None, *results)}")
        header = wrap_lines(f"def {format_call('main', *names, *['*', 'out=None'] * has_out)}:")
        return "\n".join([header, *indent_lines(lines)])


def _format_result(name: str, type_: Type) -> str:
    array = name + f".view({_format_numpy_dtype(type_)})" * bool(_format_storage_view(type_))
    return array if get_shape(type_) else f"{array}.reshape(())" if isinstance(type_, ShapedType) else f"{array}[0]"
