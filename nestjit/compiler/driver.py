"""The compiler driver: `CompileOptions` to `Artifact` to `Executable`."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from nestjit.analysis.functions import find_function
from nestjit.backend.kernel import Kernel, sort_callees_first
from nestjit.backend.loader import KernelImage, MachineCode, load_kernels
from nestjit.compiler.artifact import Artifact
from nestjit.compiler.options import CompileOptions
from nestjit.compiler.schedules import ScheduledModule, apply_schedule
from nestjit.ir.core import Op
from nestjit.ir.errors import UnsupportedError
from nestjit.ir.types import I64, ScalarType
from nestjit.loop_ir.ast import Allocate, Body, Origin, ParallelFor, Program
from nestjit.loop_ir.builder import Scope
from nestjit.loop_ir.walk import get_bodies
from nestjit.lowering.interface import ExternCall
from nestjit.runtime.abi import FunctionAbi, Signature
from nestjit.runtime.counters import count_counter_slots
from nestjit.runtime.executable import Executable
from nestjit.runtime.global_store import GlobalStore
from nestjit.runtime.threading_layer import resolve_thread_count
from nestjit.semantics.arguments import Externs
from nestjit.semantics.disjoint_arguments import get_disjoint_pairs
from nestjit.semantics.runner_utilities import is_builtin_extern
from nestjit.support.float_environment import use_default_float_environment
from nestjit.support.garbage_collection import pause_gc
from nestjit.support.progress import show_progress
from nestjit.target.host import get_host_target
lazy from nestjit.codegen.emitter import emit_module
lazy from nestjit.loop_ir.templates import expand_templates
lazy from nestjit.loop_opt.instrumentation import instrument_program
lazy from nestjit.loop_opt.loop_pass import run_loop_passes
lazy from nestjit.loop_opt.parallel.copies import PARALLELIZE_COPIES
lazy from nestjit.loop_opt.pipeline import LOOP_PASSES
lazy from nestjit.lowering.program import lower_program
lazy from nestjit.transforms.donation import reuse_donated_arguments


@dataclass(frozen=True)
class Compilation:
    """An artifact, with the intermediate forms that users can inspect."""

    scheduled: ScheduledModule
    program: Program
    scope: Scope
    artifact: Artifact

    @cached_property
    def loops(self) -> Program:
        return expand_templates(self.program, self.scope)


def compile_function(module: Op, name: str, options: CompileOptions) -> Artifact:
    """Compile the function `name` of `module` to Python source. `module` is not modified."""
    return run_pipeline(module, name, options).artifact


@pause_gc()
@use_default_float_environment()
def run_pipeline(
    module: Op, name: str, options: CompileOptions, scheduled: ScheduledModule | None = None
) -> Compilation:
    """Schedule, lower, optimize and emit. `scheduled` is an earlier result of the first stage, to be reused."""
    target = get_host_target()
    scheduled = scheduled or apply_schedule(module, name, options.schedule, options.fastmath)
    entry = find_function(scheduled.copy_guarded_module(), name)
    signature, disjoint_pairs = Signature.from_function(entry), get_disjoint_pairs(entry)
    reuse_donated_arguments(entry, options.donated_arguments)
    program, linkage = lower_program(
        entry, bool(options.extern_names), options.donated_arguments, allows_templates=not options.is_instrumented
    )
    interface = linkage.interface
    _check_externs(interface.externs, options.extern_names)

    if scheduled.is_planned:
        program = run_loop_passes([PARALLELIZE_COPIES], program, linkage.scope, target)
    profiled_ops: Sequence[Origin] = ()
    if options.is_instrumented:
        program, profiled_ops = instrument_program(program)
    program = run_loop_passes(LOOP_PASSES, program, linkage.scope, target)

    emitted = emit_module(program, linkage.scope.memoized_buffers)
    memoized_slots = dict(_iter_memoized_slots(program.functions[-1].body, linkage.scope))
    abi = FunctionAbi(
        tuple(interface.result_shapes),
        tuple(interface.constants),
        tuple(interface.externs),
        interface.no_alias_pairs | dict.fromkeys(disjoint_pairs, False),
        emitted.faults,
        emitted.slot_count + count_counter_slots(len(profiled_ops)),
        options.donated_arguments,
        interface.result_aliases,
        tuple(memoized_slots),
        tuple(slot for slot, element_type in memoized_slots.items() if element_type == I64),
    )
    artifact = Artifact(
        signature,
        abi,
        emitted.source,
        emitted.kernel_names,
        scheduled.remarks,
        tuple(profiled_ops),
    )
    return Compilation(scheduled, program, linkage.scope, artifact)


def _iter_memoized_slots(body: Body, scope: Scope) -> Iterator[tuple[int, ScalarType]]:
    for statement in body:
        if isinstance(statement, Allocate) and statement.buffer in scope.memoized_buffers:
            assert statement.slot is not None
            yield statement.slot, statement.element_type
        elif not isinstance(statement, ParallelFor):  # Its slots are those of the workers.
            for nested_body in get_bodies(statement):
                yield from _iter_memoized_slots(nested_body, scope)


def _check_externs(calls: Sequence[ExternCall], extern_names: frozenset[str]) -> None:
    if missing := [call for call in calls if call.name not in extern_names and not is_builtin_extern(call.name)]:
        names = ", ".join(dict.fromkeys(repr(call.name) for call in missing))
        raise UnsupportedError(f"no definition for {names}; pass a callable for each in `externs`", missing[0].location)


def define_kernels(artifact: Artifact) -> list[Kernel]:
    """Execute the artifact's source, and return its kernels. They are not compiled yet."""
    namespace: dict[str, Any] = {"__name__": __name__}
    exec(compile(artifact.source, "<nestjit>", "exec", dont_inherit=True), namespace)
    return [namespace[name] for name in artifact.kernel_names]


@pause_gc()
def load_artifact(
    artifact: Artifact,
    global_store: GlobalStore,
    externs: Externs,
    thread_count: int | None = None,
    code: Sequence[Kernel] | MachineCode | None = None,
) -> Executable:
    """Compile the kernels with Numba, or load them from the cache. `code` replaces the kernels of `artifact.source`."""
    _check_externs(artifact.abi.externs, frozenset(externs))
    if isinstance(code, MachineCode):
        image = KernelImage(code)
    else:
        kernels = code or define_kernels(artifact)
        with show_progress(f"Compiling @{artifact.signature.name}", len(sort_callees_first(kernels))) as advance:
            image = load_kernels(kernels, advance)
    return Executable(
        artifact.signature, artifact.abi, image, global_store, externs, resolve_thread_count(thread_count)
    )
