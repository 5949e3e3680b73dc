"""`jit`: a function of a module, scheduled, lowered and compiled."""

import numbers
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial
from typing import Any, overload

from nestjit.analysis.functions import find_function
from nestjit.api.cached_module import get_module_handle, get_summary, open_module
from nestjit.api.loops import Loops
from nestjit.api.module import Module, ModuleSource
from nestjit.api.schedule_source import ScheduleSource, resolve_schedule
from nestjit.backend.kernel import Kernel, KernelKind, sort_callees_first
from nestjit.backend.pipeline import translate_kernel
from nestjit.compiler.dispatcher import Dispatcher
from nestjit.compiler.driver import define_kernels
from nestjit.compiler.options import CompileOptions
from nestjit.ir.core import Op
from nestjit.ir.errors import ArgumentError
from nestjit.ir.types import TensorType
from nestjit.runtime.global_store import GlobalStore
from nestjit.runtime.threading_layer import resolve_thread_count
from nestjit.semantics.arguments import Externs, describe_argument
from nestjit.support.garbage_collection import pause_gc
from nestjit.support.progress import show_progress
from nestjit.support.text import escape_control_characters
lazy from nestjit.api.text import FormattedText, wrap_python_source
lazy from nestjit.api.traced import TracedFunction
lazy from nestjit.api.unranked import RankDispatcher
lazy from nestjit.benchmark.profile import Profile, profile_call
lazy from nestjit.codegen.line_wrapping import wrap_lines
lazy from nestjit.compiler.plain_numba import format_numba_module
lazy from nestjit.compiler.standalone import format_standalone_module
lazy from nestjit.debugging.overview import build_overview
lazy from nestjit.display.views import render_explanation, render_function
lazy from nestjit.loop_opt.explain import explain_loops


class CompiledFunction(Dispatcher):
    """Call it with an array for each argument. Numba compiles it on the first call, or on `compile()`."""

    def __init__(
        self,
        module: Module,
        name: str | None,
        schedule: str | Module,
        threads: int | None,
        externs: Externs,
        fastmath: bool = False,
        donate_argnums: int | Sequence[int] = (),
    ) -> None:
        """Stored pickles call this constructor, so its parameters are a released format."""
        summary = get_summary(module, name)
        signature = summary.signature
        name = signature.name
        donated_arguments = _resolve_donated_arguments(signature.create_declaration(), donate_argnums)
        options = CompileOptions(
            schedule.op if isinstance(schedule, Module) else schedule,
            threads,
            fastmath=fastmath,
            donated_arguments=donated_arguments,
        )
        super().__init__(get_module_handle(module), name, options, externs)
        self._constructor_arguments = module, name, schedule, threads, self._externs, fastmath, donated_arguments
        if summary.has_unranked_arguments:
            create_variant = partial(_create_rank_variant, self._constructor_arguments[1:], self._global_store)
            vars(self)["_dispatch"] = RankDispatcher(find_function(module.op, name), create_variant)

    @cached_property
    def ir(self) -> Module:
        """The module after its schedule."""
        module, scheduled_module = self._constructor_arguments[0], self.compilation.scheduled.module
        return module if scheduled_module is module.op else Module(scheduled_module)

    @cached_property
    def loops(self) -> Loops:
        """The loop-nest AST."""
        return Loops(self.compilation.loops.functions)

    def __repr__(self) -> str:
        schedule_name = self._record.schedule_name
        return escape_control_characters(f"<compiled @{self._name}: {self.artifact.signature.type}, {schedule_name}>")

    def __reduce__(self) -> tuple[type[CompiledFunction], tuple[object, ...]]:
        """A pickle holds no artifact: it is planned and compiled again, for the CPU that loads it."""
        return CompiledFunction, self._constructor_arguments

    def _repr_html_(self) -> str:
        return render_function(self)

    def profile(self, *args: object) -> Profile:
        """Return the time, FLOPs and bytes of each loop nest, over several calls on copies of the memrefs."""
        return profile_call(self, args)

    @property
    def kernel_source(self) -> str:
        """The kernels of `source`, without the metadata and the `main` that follow them."""
        return wrap_python_source(wrap_lines(self.artifact.source), "kernel_source")

    @cached_property
    def source(self) -> str:
        """The Python that Numba compiles. Saved as a module, it has the function as `main`."""
        return wrap_python_source(format_standalone_module(self.artifact), "source")

    @cached_property
    def numba_source(self) -> str:
        """The scheduled loop nests, before vectorization, as a module that needs only NumPy and Numba."""
        return wrap_python_source(format_numba_module(self.compilation.scheduled, self._name), "numba_source")

    @property
    def llvm(self) -> str:
        """The optimized LLVM IR of each kernel."""
        return "\n".join(
            translate_kernel(kernel, kernel.name).emit_llvm_ir() for kernel in self._collect_emitted_kernels()
        )

    @property
    def assembly(self) -> str:
        """The host assembly of each kernel."""
        return "\n".join(self.iter_assembly())

    def iter_assembly(self) -> Iterator[str]:
        """Yield the assembly of each kernel, compiling it on demand."""
        return (translate_kernel(kernel, kernel.name).emit_assembly() for kernel in self._collect_emitted_kernels())

    def _collect_emitted_kernels(self) -> list[Kernel]:
        return [each for each in sort_callees_first(define_kernels(self.artifact)) if each.kind is KernelKind.EMITTED]

    def explain(self) -> str:
        """Return what was fused, tiled and parallelized, and why the rest was not. A summary opens a long one."""
        thread_count = resolve_thread_count(self.options.thread_count)
        threads = f"{thread_count} thread{'s' * (thread_count > 1)}"
        mode = " with fastmath" * self.options.fastmath
        title = f"@{self._name} under {self._record.schedule_name}{mode}, on up to {threads}"
        lines = [*self.artifact.remarks, *explain_loops(self.loops), *self.explain_variants()]
        title, details = escape_control_characters(title), "\n".join(map(escape_control_characters, lines))
        overview = build_overview(self.loops, self.source_module)
        text = "\n".join(filter(None, [title, f"\n{overview!r}\n" if overview else "", details]))
        return FormattedText.create(text, lambda: render_explanation(title, overview, details))


def _create_rank_variant(arguments: Sequence[Any], global_store: GlobalStore, function: Op) -> CompiledFunction:
    *_, module = function.iter_ancestors()
    variant = CompiledFunction(Module(module), *arguments)
    variant.share_globals(global_store)
    return variant


def check_threads(threads: int | None, hint: str = "") -> None:
    if threads is not None and (not isinstance(threads, numbers.Integral) or threads < 1):
        raise ArgumentError(f"threads must be a positive integer, but is {threads!r}{hint}")


def check_fastmath(fastmath: object) -> None:
    if not isinstance(fastmath, bool):
        raise ArgumentError(f"fastmath must be True or False, got {fastmath!r}")


def _resolve_donated_arguments(function: Op, donate_argnums: int | Sequence[int]) -> tuple[int, ...]:
    arguments = function.body.arguments
    indices = donate_argnums if isinstance(donate_argnums, Sequence) else [donate_argnums]
    for index in indices:
        if not isinstance(index, numbers.Integral) or not -len(arguments) <= index < len(arguments):
            message = f"donate_argnums must hold argument indices below {len(arguments)}, got {donate_argnums!r}"
            raise ArgumentError(message, function.location)
        if not isinstance(type_ := arguments[index].type, TensorType):
            message = f"cannot donate {describe_argument(function, index)}: it is {type_}, not a tensor"
            raise ArgumentError(message, function.location)
    return tuple(sorted({int(index) % len(arguments) for index in indices}))


def _compile_traced(options: dict[str, Any], module: Module, donated_indices: Sequence[int]) -> CompiledFunction:
    return jit(module, donate_argnums=donated_indices, **options)


@overload
def jit(source: ModuleSource, name: str | None = None, **options: Any) -> CompiledFunction: ...
@overload
def jit(source: Callable[..., Any], **options: Any) -> TracedFunction: ...
@overload
def jit(**options: Any) -> Callable[[Callable[..., Any]], TracedFunction]: ...


def jit(  # type: ignore[misc]
    source: ModuleSource | Callable[..., Any] | None = None,
    name: str | None = None,
    *,
    schedule: ScheduleSource = None,
    threads: int | None = None,
    externs: Externs | None = None,
    fastmath: bool = False,
    donate_argnums: int | Sequence[int] = (),
) -> Any:
    """Compile a function of `source`, which is a `Module`, a path or MLIR text, or a Python function on NumPy arrays.

    Without `source`, return a decorator with these options.

    `name` may be left out where there is one public function with a body, or a `main`. `schedule` is "as-written",
    "script", "unfused", "auto" or a transform script; the default is the file's script if it has one, and else "auto".
    `threads` limits the threads, which are otherwise as many as Numba has. `externs` maps the names of declared
    functions and of unregistered ops to callables. `fastmath` lets the planner apply rewrites that change rounding or
    assume finite values. A call may overwrite the tensor arguments in `donate_argnums`, and return their memory.
    """
    check_threads(threads)
    check_fastmath(fastmath)
    if source is None or callable(source):
        if name is not None or externs:
            raise ArgumentError("name and externs apply only to MLIR, and not to a Python function")
        compile_module = partial(_compile_traced, {"schedule": schedule, "threads": threads, "fastmath": fastmath})
        decorator = partial(TracedFunction, compile_module=compile_module, donate_argnums=donate_argnums)
        return decorator if source is None else decorator(source)
    with pause_gc(), show_progress("Scheduling and lowering"):
        module = open_module(source, name, frozenset(externs or ()))
        return CompiledFunction(
            module, name, resolve_schedule(module, schedule), threads, externs or {}, fastmath, donate_argnums
        )
