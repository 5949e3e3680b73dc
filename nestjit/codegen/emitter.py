"""The loop-nest AST as Python source. Of the user's text, only the letters of names are included."""

from collections import Counter
from collections.abc import Sequence, Set
from dataclasses import dataclass, replace

from nestjit.analysis.indices import delinearize
from nestjit.codegen.decorators import DecoratorSelector
from nestjit.codegen.expressions import ExpressionEmitter, format_call
from nestjit.codegen.segments import split_into_segments
from nestjit.codegen.statements import MAX_LOOP_DEPTH, StatementEmitter, get_kernel_prefix, indent_lines
from nestjit.ir.index import Index, Symbol, product
from nestjit.loop_ir import ast
from nestjit.loop_ir.ast import Body, ErrorSpec, VectorType
from nestjit.loop_ir.builder import Scope
from nestjit.loop_ir.printer import format_origin
from nestjit.loop_ir.templates import create_instance_renamer, resolve_origin
from nestjit.loop_ir.walk import Name, collect_definitions, collect_free_names, find_nodes, get_bodies, iter_names
from nestjit.target.cost_model import UNLIMITED_THREAD_COUNT

_MAX_INLINE_LOOPS = 8
type _Outlinable = ast.Section | ast.For | ast.While


@dataclass(frozen=True)
class EmittedModule:
    source: str
    kernel_names: tuple[str, ...]
    """The kernel of each of the program's functions, in order."""
    faults: tuple[ErrorSpec, ...]
    """The error table, indexed by the number that a failed check reports."""
    slot_count: int


def emit_module(program: ast.Program, memoized_buffers: Set[Symbol] = frozenset()) -> EmittedModule:
    emitter = _KernelEmitter(program, DecoratorSelector(program, memoized_buffers))
    for function in program.functions:
        emitter.emit_function(function)
    names = tuple(function.name for function in program.functions)
    return EmittedModule(emitter.format_module(), names, tuple(emitter.fault_indices), emitter.slot_count)


def _compute_loop_depth(body: Body) -> int:
    depths = (
        _compute_loop_depth(inner) + isinstance(statement, ast.For | ast.While)
        for statement in body
        for inner in get_bodies(statement)
    )
    return max(depths, default=0)


def _can_outline(statement: _Outlinable | Body) -> bool:
    """A kernel takes only scalars, and cannot assign to its caller's variables."""
    assigned = {assignment.target for assignment in find_nodes(statement, ast.Assign)}
    if isinstance(statement, ast.Section):  # Only the indices that record what it has packed are live after it.
        return not any(isinstance(target, Symbol) for target in assigned)
    parameter_types = [name.type for name in collect_free_names(statement) if isinstance(name, ast.Variable)]
    defined = {definition.target for definition in find_nodes(statement, ast.Let)}
    return assigned <= defined and all(type_ == VectorType(type_.element_type) for type_ in parameter_types)


def _select_outlined_loops(body: Body) -> set[int]:
    """Return the indices of the self-contained loops in `body`, if it has many loops."""
    loops = {index: statement for index, statement in enumerate(body) if isinstance(statement, ast.For)}
    if len(loops) <= _MAX_INLINE_LOOPS:
        return set()
    statement_counts = Counter(name for statement in body for name in set(iter_names(statement)))
    return {
        index
        for index, loop in loops.items()
        if _can_outline(loop) and all(statement_counts[name] == 1 for name in collect_definitions(loop))
    }


class _KernelEmitter(ExpressionEmitter, StatementEmitter):
    def __init__(self, program: ast.Program, decorators: DecoratorSelector) -> None:
        super().__init__()
        self._decorators, self._entry = decorators, program.functions[-1]
        self.fault_indices: dict[ErrorSpec, int] = {}
        self.slot_count = 1
        self._function_indices = {function.name: index for index, function in enumerate(program.functions)}
        self._definitions: list[list[str]] = []
        self._row_name = "workspace"
        """The name of the workspace row in the current kernel."""
        self._template_names: dict[ast.LoopTemplate, str] = {}
        self._origins: Sequence[ast.Origin] | None = None
        """Those of the instance whose template is being emitted."""

    def format_module(self) -> str:
        return "\n\n\n".join("\n".join(lines) for lines in [self.format_header(), *self._definitions]) + "\n"

    # Kernels

    def emit_function(self, function: ast.Function) -> None:
        # Numba's compile time is superlinear in the size of a function, and equal kernels are compiled only once.
        should_split = sum(isinstance(statement, ast.Section | ast.TemplateInstance) for statement in function.body) > 2
        is_split = self._decorators.is_launch_sequence and function is self._entry
        segments = split_into_segments(function) if is_split else [function.body]
        if len(segments) == 1:
            self._define_function(function, function.name, function.parameters, function.body, should_split)
            return
        calls = []
        for index, segment in enumerate(segments):
            parameters, name = collect_free_names(segment), f"part{index}"
            self._define_function(function, name, parameters, segment, should_split)
            calls.append(self._format_kernel_call(name, parameters))
        self._define_kernel("cold_kernel", function.name, function.parameters, calls)

    def _define_function(
        self, function: ast.Function, name: str, parameters: Sequence[Name], body: Body, should_split: bool
    ) -> None:
        """Define a kernel for `body`, which is all or a part of that of `function`."""
        outlined_loops = _select_outlined_loops(body)
        lines, inline_statements = [], []
        for index, statement in enumerate(body):
            if (isinstance(statement, ast.Section) and should_split) or (
                isinstance(statement, ast.For) and index in outlined_loops
            ):
                lines += self._outline_statement(statement)
            else:
                lines += self._emit_statement(statement)
                inline_statements.append(statement)
        decorator = self._decorators.select_for_function(function, tuple(inline_statements))
        self._define_kernel(decorator, name, parameters, lines)

    def _define_kernel(
        self, decorator: str, name: str, parameters: Sequence[Name], lines: list[str], comment: str = ""
    ) -> None:
        declarations = [
            f"{parameter.name}: {self.format_type(parameter.type)}"
            if isinstance(parameter, ast.Variable)
            else parameter.text
            for parameter in parameters
        ]
        header = [f"@{self.import_name(decorator)}", f"def {format_call(name, self._row_name, *declarations)}:"]
        self._definitions.append([*[f"# {comment}"] * bool(comment), *header, *indent_lines(lines)])

    def _format_kernel_call(self, name: str, arguments: Sequence[Name]) -> str:
        return format_call(name, self._row_name, *map(self.format_expression, arguments))

    def _outline_statement(self, statement: _Outlinable) -> list[str]:
        """Move `statement` into a kernel of its own, and return the call."""
        parameters = collect_free_names(statement)
        name = self._define_outlined_kernel(statement, parameters, self._decorators.select_for_statement(statement))
        return [self._format_kernel_call(name, parameters)]

    def _define_outlined_kernel(self, statement: _Outlinable, parameters: Sequence[Name], decorator: str) -> str:
        if isinstance(statement, ast.Section):
            origin = self._resolve_origin(statement.origin)
            prefix, comment, body = get_kernel_prefix(origin), format_origin(origin), statement.body
        else:
            prefix, comment, body = "loops", "", (statement,)
        lines = self._emit_at_depth(body, 0)
        self._define_kernel(decorator, name := f"{prefix}{len(self._definitions)}", parameters, lines, comment)
        return name

    def _outline_cold_body(self, body: Body) -> list[str]:
        """Move `body`, which runs once, into a kernel that is cheap to compile and that equal layers share."""
        if not _can_outline(body):
            return self._emit_body(body)
        parameters, lines = collect_free_names(body), self._emit_at_depth(body, 0)
        name = f"pack{len(self._definitions)}"
        self._define_kernel("cold_kernel", name, parameters, lines)
        return [self._format_kernel_call(name, parameters)]

    def _must_outline(self, statement: _Outlinable) -> bool:
        """Return whether its loops would exceed the depth limit. A loop is outlined only past half of that limit."""
        is_candidate = isinstance(statement, ast.Section) or self._loop_depth >= MAX_LOOP_DEPTH // 2
        is_too_deep = is_candidate and self._loop_depth + _compute_loop_depth((statement,)) > MAX_LOOP_DEPTH
        return is_too_deep and _can_outline(statement)

    def _emit_parallel_loop(self, loop: ast.ParallelFor) -> list[str]:
        parameters = collect_free_names(replace(loop, max_threads=None))
        name = self._define_worker(loop, parameters, self._decorators.select_for_statement(loop))
        return self._emit_launch(name, product(axis.extent for axis in loop.axes), loop.max_threads, parameters)

    def _emit_template_instance(self, instance: ast.TemplateInstance) -> list[str]:
        """The comments in a shared kernel give the lines of its first instance."""
        template, statement = instance.template, instance.template.statement
        self._origins = instance.origins
        if template not in self._template_names:
            define = self._define_worker if isinstance(statement, ast.ParallelFor) else self._define_outlined_kernel
            decorator = self._decorators.select_for_instance(instance)
            self._template_names[template] = define(statement, template.parameters, decorator)  # type: ignore[arg-type]
        name, comment = self._template_names[template], f"# {format_origin(self._resolve_origin(statement.origin))}"
        self._origins = None
        if isinstance(statement, ast.Section):
            return [comment, self._format_kernel_call(name, instance.arguments)]
        sizes = product(axis.extent for axis in statement.axes), statement.max_threads
        sizes = create_instance_renamer(instance, Scope()).rename(sizes)
        return [comment, *self._emit_launch(name, *sizes, instance.arguments)]

    def _resolve_origin(self, origin: ast.Origin) -> ast.Origin:
        return resolve_origin(self._origins, origin) if self._origins else origin

    def _define_worker(self, loop: ast.ParallelFor, parameters: Sequence[Name], decorator: str) -> str:
        """Define the kernel that runs the iterations of `loop` and its launcher, and return the launcher's name."""
        name, call = f"{get_kernel_prefix(loop.origin)}{len(self._definitions)}", self.format_intrinsic_call
        origin, self._row_name = format_origin(self._resolve_origin(loop.origin)), "worker"
        indices = delinearize(Symbol("iteration").index, [axis.extent for axis in loop.axes])
        body = [
            f"{axis.induction_variable} = {self.format_expression(index)}" for axis, index in zip(loop.axes, indices)
        ]
        chunk = format_call("range", call("get_chunk_start", "worker"), call("get_chunk_stop", "worker"))
        chunk_loop = [f"for iteration in {chunk}:", *indent_lines(body + self._emit_at_depth(loop.body, 2))]
        lines = [
            *self._emit_body(loop.thread_prologue),
            f"while {call('claim_chunk', 'worker')}:",
            *indent_lines(chunk_loop),
        ]
        self._define_kernel(decorator, f"{name}_worker", parameters, lines, f"The iterations of {origin}")

        self._row_name = "workspace"
        prange = f"for thread in numba.prange({call('get_team_size', 'workspace')}):"
        lines = [prange, *indent_lines([call("run_worker", "workspace", "thread")])]
        self._define_kernel("launcher", name, (), lines, f"The threads of {origin}")
        return name

    def _emit_launch(
        self, name: str, iteration_count: Index, max_threads: Index | None, arguments: Sequence[Name]
    ) -> list[str]:
        thread_limit = max_threads or self.define_constant("UNLIMITED_THREAD_COUNT", UNLIMITED_THREAD_COUNT)
        count_name, limit_name = f"{name}_iterations", f"{name}_max_threads"
        return [
            f"{count_name} = {self.format_expression(iteration_count)}",
            f"{limit_name} = {self.format_expression(thread_limit)}",
            self.format_intrinsic_call(
                "launch_parallel_loop", name, f"{name}_worker", "workspace", count_name, limit_name, *arguments
            ),
        ]

    # Statements

    def _emit_statement(self, statement: ast.Statement) -> list[str]:
        call, row = self.format_intrinsic_call, self._row_name
        match statement:
            case ast.MaskedStore(_, value):
                return [self.format_masked_access("masked_store", statement, value)]
            case ast.Store(access, value, condition) if condition:
                keyword = f"condition={self._format_nontemporal_condition(condition)}"
                return [call("store_nontemporal", value, *self.format_access(access), keyword)]
            case ast.Store(access, value):
                return [call("store", value, *self.format_access(access))]
            case ast.Prefetch(access):
                return [call("prefetch", *self.format_access(access))]
            case ast.Allocate(buffer, element, sizes, "call"):
                return [f"{buffer} = {call('allocate_buffer', row, self.format_type(VectorType(element)), *sizes)}"]
            case ast.Allocate(buffer, element, sizes, _, slot):
                self.slot_count = max(self.slot_count, (slot or 0) + 1)
                arguments = row, self.format_type(VectorType(element)), *sizes, f"slot={slot}"
                return [f"{buffer} = {call('reserve_buffer', *arguments)}"]
            case ast.Check(condition, fault, values):
                return [call("check", condition, row, self._name_fault(fault), *values)]
            case ast.Section() | ast.For() | ast.While() if self._must_outline(statement):
                return self._outline_statement(statement)
            case ast.ParallelFor():
                return self._emit_parallel_loop(statement)
            case ast.TemplateInstance():
                return self._emit_template_instance(statement)
            case ast.Once(flags, index, body):
                body_lines = [*self._outline_cold_body(body), call("end_once", flags, index)]
                return [f"if {call('begin_once', flags, index)}:", *indent_lines(body_lines)]
            case ast.CompilerBarrier():
                return [call("compiler_barrier")]
            case ast.PollInterrupt():
                return [call("poll_interrupt", row)]
            case ast.Release(buffer):
                return [call("release_buffer", row, buffer)]
            case ast.Call(str(callee), words):
                return [call("call_function", row, self._function_indices[callee], words)]
            case ast.Call(extern_index, words):
                return [call("call_extern", row, extern_index, words)]
            case ast.Clock(counter, is_start):
                return [call("start_clock" if is_start else "stop_clock", row, counter)]
            case ast.Count(counter, flops, byte_count, integer_ops):
                return [call("count_work", row, counter, flops, byte_count, integer_ops)]
        return super()._emit_statement(statement)

    def _name_fault(self, fault: ErrorSpec) -> str:
        index = self.fault_indices.setdefault(fault, len(self.fault_indices))
        name = fault.error_type.__name__.removesuffix("Error").upper() + "_ERROR"
        return self.define_constant(f"{name}_AT_LINE_{fault.location.line}" if fault.location else name, index)

    def _format_nontemporal_condition(self, condition: ast.Condition) -> str:
        if isinstance(condition, ast.Compare) and (threshold := condition.lhs.constant):
            name = self.define_constant("NONTEMPORAL_MIN_BYTES", threshold)
            return f"{name} {condition.predicate} {self.format_expression(condition.rhs)}"
        return self.format_expression(condition)
