"""Scalar statements of the loop-nest AST as Numba functions on arrays."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from nestjit.analysis.indices import delinearize
from nestjit.codegen.expressions import format_call
from nestjit.codegen.line_wrapping import wrap_lines
from nestjit.codegen.plain.library import DECORATOR
from nestjit.codegen.plain.operations import format_conversion, format_dtype, format_literal, format_primitive
from nestjit.codegen.plain.subscripts import SubscriptSolver
from nestjit.codegen.statements import StatementEmitter, get_kernel_prefix, indent_lines
from nestjit.ir.errors import ArgumentError
from nestjit.ir.index import ONE, ZERO, Index, Symbol, maximum, product
from nestjit.ir.types import I64, ScalarType
from nestjit.loop_ir import ast
from nestjit.loop_ir.ast import Body, VectorType
from nestjit.loop_ir.builder import Scope, build_loops
from nestjit.loop_ir.index_printer import format_index
from nestjit.loop_ir.printer import format_origin
from nestjit.loop_ir.walk import collect_free_names, find_nodes, walk_statements

_NEGATED_RELATIONS = {"<": ">=", "<=": ">", "==": "!=", "!=": "=="}


@dataclass(frozen=True)
class Buffer:
    """The array that stands for an address of the AST."""

    element_type: ScalarType
    shape: tuple[Index, ...] = ()
    """The sizes of a row-major array. With fewer than two, the array has one dimension."""
    has_offset: bool = False
    """Whether the address is that of the element whose index is in the variable `get_offset_symbol(symbol)`."""


def get_offset_symbol(buffer: Symbol) -> Symbol:
    return Symbol(f"{buffer}_offset")


def format_tuple(items: Sequence[object]) -> str:
    return f"({', '.join(map(str, items))}{',' * (len(items) == 1)})"


def select_used_names(names: Iterable[str], lines: Sequence[str]) -> list[str]:
    """Return the `names` that occur in `lines`. A size that is in an offset may not be in the subscripts."""
    words = set(re.findall(r"\w+", "\n".join(lines)))
    return [name for name in names if name in words]


class ArrayKernelEmitter(StatementEmitter):
    def __init__(self, body: Body, scope: Scope, buffers: dict[Symbol, Buffer]) -> None:
        """`buffers` has the arrays that `body` does not define."""
        self.definitions: list[str] = []
        self._scope, self._buffers, self._has_prange = scope, dict(buffers), False
        assigned = {each.target for each in find_nodes(body, ast.Assign) if isinstance(each.target, Symbol)}
        self._solver = SubscriptSolver(scope.bounds, assigned)
        self._declare_allocations(body, assigned)
        self._declare_pointers(body)

    def _declare_allocations(self, body: Body, mutable_symbols: set[Symbol]) -> None:
        allocations = find_nodes(body, ast.Allocate)
        allocation_counts = Counter(allocation.buffer for allocation in allocations)
        for each in allocations:
            is_resized = allocation_counts[each.buffer] > 1 or any(
                size.symbols & mutable_symbols for size in each.sizes
            )
            self._buffers[each.buffer] = Buffer(each.element_type, () if is_resized else each.sizes)

    def _declare_pointers(self, body: Body) -> None:
        """Declare each symbol that is accessed but is assigned an address, as a memref that a loop carries is."""
        pointer_types = {
            access.buffer: access.type.element_type
            for access in find_nodes(body, ast.Access)
            if access.buffer not in self._buffers
        }
        definitions = [
            (each.target, each.value)
            for each in walk_statements(body)
            if isinstance(each, ast.Let | ast.Assign)
            and isinstance(each.target, Symbol)
            and isinstance(each.value, Index)
        ]
        while pointer_types:
            self._buffers |= {symbol: Buffer(type_, has_offset=True) for symbol, type_ in pointer_types.items()}
            pointer_types = {
                source: pointer_types[target]
                for target, value in definitions
                if target in pointer_types
                for source in value.symbols
                if source not in self._buffers and (source in self._scope.aliased_buffers or source == value.atom)
            }

    def define_function(self, name: str, parameters: Sequence[str], lines: Sequence[str], docstring: str) -> None:
        decorator = DECORATOR.replace("(", "(parallel=True, ") if self._has_prange else DECORATOR
        header = wrap_lines(f"def {format_call(name, *parameters)}:")
        self.definitions.append("\n".join([decorator, header, *indent_lines([f'"""{docstring}"""', *lines])]))

    def emit_body(self, body: Body) -> list[str]:
        return self._emit_body(body)

    # Statements

    def _emit_body(self, body: Body) -> list[str]:
        outer_solver = self._solver
        lines = super()._emit_body(body)
        self._solver = outer_solver
        return lines

    def _emit_loop_body(self, loop: ast.For | ast.While, body: Body) -> list[str]:
        outer_solver = self._solver
        self._solver = outer_solver.enter_loop([loop.induction_variable] if isinstance(loop, ast.For) else [])
        lines = super()._emit_loop_body(loop, body)
        self._solver = outer_solver
        return lines

    def _emit_statement(self, statement: ast.Statement) -> list[str]:
        match statement:
            case ast.Let(Symbol() as target, Index() as value) | ast.Assign(Symbol() as target, Index() as value) if (
                target in self._buffers
            ):
                return self._emit_pointer_assignment(target, value)
            case ast.Store(access, value):
                return [f"{self._format_element(access)} = {self.format_expression(value)}"]
            case ast.Allocate(buffer, element_type, sizes, lifetime):
                sizes = tuple(size if self._scope.bounds.can_prove_le(0, size) else maximum(size, 0) for size in sizes)
                shape = list(map(self.format_expression, sizes if self._buffers[buffer].shape else [product(sizes)]))
                function = "np.empty" if lifetime == "last use" else "np.zeros"
                return [f"{buffer} = {format_call(function, format_tuple(shape), format_dtype(element_type))}"]
            case ast.Check():
                return self._emit_check(statement)
            case ast.ParallelFor():
                return self._emit_parallel_loop(statement)
        return super()._emit_statement(statement)

    def _emit_check(self, check: ast.Check) -> list[str]:
        error, condition = check.error, check.condition
        if isinstance(condition, ast.Compare):
            lhs, rhs = map(self.format_expression, (condition.lhs, condition.rhs))
            failure = f"{lhs} {_NEGATED_RELATIONS[condition.predicate]} {rhs}"
        else:
            failure = f"not ({self.format_expression(condition)})"
        message = f"line {error.location.line}: {error.message}" if error.location else error.message
        name = "ArgumentError" if issubclass(error.error_type, ArgumentError) else "ExecutionError"
        arguments = [ascii(message), *[", ".join(map(self.format_expression, check.values))] * bool(check.values)]
        lines = [f"raise {name}(", *indent_lines([f"{each}," for each in arguments]), ")"]
        self._solver = self._solver.assume_check(check)
        return [f"if {failure}:", *indent_lines(lines)]

    def _emit_parallel_loop(self, loop: ast.ParallelFor) -> list[str]:
        """The body is a function of its own, since Numba hoists statements out of a `prange` and infers reductions."""
        body, origin = loop.thread_prologue + loop.body, format_origin(loop.origin)
        if loop.independence_condition or find_nodes(body, ast.Check):
            reason = "its arrays may overlap" if loop.independence_condition else "numba.prange cannot raise exceptions"
            return [f"# {origin}: serial, since {reason}", *self._emit_body(build_loops(loop.axes, body, loop.origin))]
        variables = [axis.induction_variable for axis in loop.axes]
        free_names = [name for name in collect_free_names(body) if name not in variables]
        offsets = [
            get_offset_symbol(name)
            for name in free_names
            if isinstance(name, Symbol) and name in self._buffers and self._buffers[name].has_offset
        ]
        names = [name.name if isinstance(name, ast.Variable) else name.text for name in (*free_names, *offsets)]
        name, self._has_prange = self._scope.create_name(f"{get_kernel_prefix(loop.origin)} body"), False
        lines = self._emit_at_depth(body, 0)
        parameters = select_used_names(names, lines)
        self.define_function(name, [*map(str, variables), *parameters], lines, f"One iteration of {origin}.")
        self._has_prange = True

        iteration, extents = "iteration" if len(variables) > 1 else variables[0], [axis.extent for axis in loop.axes]
        indices = delinearize(Symbol(f"np.int64({iteration})").index, extents)  # The index of a prange is unsigned.
        call = wrap_lines(format_call(name, *map(self.format_expression, indices), *parameters)).split("\n")
        return [f"for {iteration} in numba.prange({self.format_expression(product(extents))}):", *indent_lines(call)]

    def _emit_pointer_assignment(self, target: Symbol, address: Index) -> list[str]:
        element_type = self._buffers[target].element_type
        element_bytes = VectorType(element_type).element_bytes
        sources = sorted(address.symbols & self._buffers.keys())
        if not sources:
            return [f"{target}, {get_offset_symbol(target)} = np.empty(0, {format_dtype(element_type)}), 0"]
        source, buffer = sources[0], self._buffers[sources[0]]
        array = f"{source}.reshape(-1)" if len(buffer.shape) > 1 else source.text
        byte_offset = (
            address - source.index + self._get_base_offset(source) * VectorType(buffer.element_type).element_bytes
        )
        if buffer.element_type == element_type:
            return [f"{target}, {get_offset_symbol(target)} = {array}, {format_index(byte_offset // element_bytes)}"]
        whole_elements = f"remaining_bytes[: len(remaining_bytes) // {element_bytes} * {element_bytes}]"
        return [
            f"remaining_bytes = {array}.view(np.int8)[{format_index(byte_offset)} :]",
            f"{target}, {get_offset_symbol(target)} = {whole_elements}.view({format_dtype(element_type)}), 0",
        ]

    # Expressions

    def _get_base_offset(self, buffer: Symbol) -> Index:
        return get_offset_symbol(buffer).index if self._buffers[buffer].has_offset else ZERO

    def _format_element(self, access: ast.Access) -> str:
        buffer, offset = self._buffers[access.buffer], access.offset + self._get_base_offset(access.buffer)
        if (element_type := access.type.element_type) != buffer.element_type:  # as for a vector.bitcast
            array = f"{access.buffer}.reshape(-1).view({format_dtype(element_type)})"
            return f"{array}[{self.format_expression(offset)}]"
        subscripts = self._solver.find_subscripts(offset, buffer.shape or [ONE])
        # A symbol that only the shape has may not be a parameter of the current function.
        if subscripts and all(subscript.symbols <= offset.symbols for subscript in subscripts):
            return f"{access.buffer}[{', '.join(map(self.format_expression, subscripts))}]"
        return f"{access.buffer}.flat[{self.format_expression(offset)}]"

    def _build_address(self, buffer: Symbol) -> Index:
        element_bytes = VectorType(self._buffers[buffer].element_type).element_bytes
        return Symbol(f"np.int64({buffer}.ctypes.data)").index + self._get_base_offset(buffer) * element_bytes

    def _format_constant(self, value: Index | float, type_: ScalarType) -> str:
        if not isinstance(value, Index):
            return format_literal(value, type_)
        if value.constant is not None:
            return format_literal(value.constant, type_)
        wide_value = format_conversion(self.format_expression(value), I64)
        return wide_value if type_ == I64 else format_conversion(wide_value, type_)

    def format_expression(self, node: object) -> str:
        match node:
            case ast.Variable(name):
                return name
            case ast.Constant(type_, value):
                return self._format_constant(value, type_.element_type)
            case ast.Load(access):
                return self._format_element(access)
            case ast.Apply(primitive, operands, type_):
                typed_operands = [(self.format_expression(each), each.type.element_type) for each in operands]
                return format_primitive(primitive, typed_operands, type_.element_type)
            case ast.AsIndex(operand) | ast.AllLanes(operand):
                return self.format_expression(operand)
            case ast.Compare(relation, lhs, rhs):
                return f"{self.format_expression(lhs)} {relation} {self.format_expression(rhs)}"
            case ast.BooleanOp(kind, conditions):
                texts = (
                    self.format_expression(each)
                    if isinstance(each, ast.Compare)
                    else f"({self.format_expression(each)})"
                    for each in conditions
                )
                return f" {kind} ".join(texts) or str(kind == "and")
            case Index():
                addresses = {symbol: self._build_address(symbol) for symbol in node.symbols if symbol in self._buffers}
                return format_index(node.substitute(addresses) if addresses else node)
        return str(node)
