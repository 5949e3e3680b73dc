"""Selecting and loading the executable for each call of a function."""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from operator import attrgetter
from typing import TYPE_CHECKING, Any, Self

from nestjit.analysis.functions import find_function
from nestjit.compiler.artifact import Artifact
from nestjit.compiler.driver import Compilation, compile_function, load_artifact, run_pipeline
from nestjit.compiler.function_cache import FunctionCache, FunctionRecord
from nestjit.compiler.module_handle import ModuleHandle
from nestjit.compiler.options import CompileOptions
from nestjit.compiler.schedules import apply_schedule
from nestjit.compiler.specializer import Specializer, VariantPolicy
from nestjit.ir.core import Op
from nestjit.ir.errors import NestjitWarning
from nestjit.runtime.executable import Executable
from nestjit.runtime.global_store import GlobalStore
from nestjit.semantics.arguments import Externs
lazy from nestjit.compiler.numba_calls import NumbaCaller
lazy from nestjit.runtime.resident_kernels import precompile_resident_kernels


@dataclass(frozen=True)
class Guard:
    """The properties of a call that select an executable."""

    has_overlapping_memrefs: bool = False
    """Whether memref arguments overlap that the planner assumed to be disjoint."""


_DEFAULT_GUARD = Guard()
_MIN_NETWORK_OP_COUNT = 300
"""From this size, compiling a function takes as long as a new process needs for the resident kernels."""


class Dispatcher:
    """A callable function of `module`, with an executable for each `Guard` and one `GlobalStore` for all of them.

    It holds no lock, so a child process can use it whatever other threads were doing at the fork. Threads that race
    to load the same executable get the same one.
    """

    def __init__(
        self, module: Op | ModuleHandle, name: str, options: CompileOptions, externs: Externs | None = None
    ) -> None:
        """Only a handle with a digest uses the function cache."""
        handle = module if isinstance(module, ModuleHandle) else ModuleHandle(lambda: module)
        self._get_module = partial(handle.get_legal_module, name)
        self._handle, self._name, self._externs = handle, name, dict(externs or {})
        self.options = replace(options, extern_names=frozenset(self._externs))
        self._cache = FunctionCache(handle, name, self.options)
        self._may_save_slots, self._must_save_slots = True, False
        self._record = self._cache.read_record() or self._create_record()
        self._global_store = GlobalStore()
        self._executables: dict[Guard, Executable] = {}
        self._specializer = None
        if policy := self._record.variant_policy:
            signature = self.artifact.signature
            self._specializer = Specializer(self._get_module, signature, policy, self.options, self._global_store)

    def _create_record(self) -> FunctionRecord:
        warning_count, module, schedule = NestjitWarning.instance_count, self._get_module(), self.options.schedule
        if schedule != "as-written" and len(list(find_function(module, self._name).body)) >= _MIN_NETWORK_OP_COUNT:
            precompile_resident_kernels()
        scheduled, policy = self.compilation.scheduled, None
        if schedule in ("auto", "unfused"):
            policy = VariantPolicy.from_function(find_function(module, self._name), self.options.fastmath)
        # Few of the variants in a series of edits are loaded again, and each has its own packed weights.
        self._may_save_slots = not scheduled.is_edit
        # A cache hit would not repeat the warnings and the output of the schedule.
        if NestjitWarning.instance_count != warning_count or _may_print(module, schedule):
            self._cache.disable()
        return FunctionRecord(self.compilation.artifact, scheduled.schedule_name, scheduled.is_planned, policy)

    @cached_property
    def compilation(self) -> Compilation:
        """After a cache hit, the intermediate forms are computed on first use."""
        module, options = self._get_module(), self.options
        scheduled = apply_schedule(module, self._name, options.schedule, options.fastmath, self._handle.checkpoints)
        return run_pipeline(module, self._name, options, scheduled)

    @property
    def source_module(self) -> Op:
        """The legalized module, before its schedule."""
        return self._get_module()

    @property
    def artifact(self) -> Artifact:
        """The artifact for the default guard."""
        return self._record.artifact

    if TYPE_CHECKING:

        def __call__(self, /, *args: object, **keywords: object) -> Any: ...

    else:
        __call__ = property(attrgetter("_dispatch"))  # A method's extra frame would add 10% to a small call.

    def _dispatch(self, /, *args: object, **keywords: object) -> Any:
        executable = self._get_executable(_DEFAULT_GUARD)
        if self._record.is_planned and self.artifact.abi.disjoint_arguments:
            results = executable.call_or_fall_back(args, keywords, self._get_overlap_executable)
        else:
            # No guard can fail, so an instance attribute shadows this method for later calls.
            caller = vars(self)["_dispatch"] = executable.get_caller()
            results = caller(*args, **keywords)
        if self._must_save_slots:
            self._must_save_slots = False
            self._cache.write_slots(executable.snapshot_memoized_slots())
        return results

    def _get_overlap_executable(self) -> Executable:
        return self._get_executable(Guard(has_overlapping_memrefs=True))

    def share_globals(self, global_store: GlobalStore) -> None:
        """Use the globals of another dispatcher, and no variants. This must precede the first call."""
        self._global_store, self._specializer = global_store, None

    @cached_property
    def _numba_type_(self) -> Any:
        """Numba reads this attribute to type a value, so a `numba.njit` function can call this one."""
        return NumbaCaller(self, self.artifact, self._get_executable(_DEFAULT_GUARD)).get_numba_type()

    def compile(self) -> Self:
        """Generate the machine code now, rather than in the first call."""
        self._get_executable(_DEFAULT_GUARD)
        return self

    def _get_executable(self, guard: Guard) -> Executable:
        if guard in self._executables:
            return self._executables[guard]
        if guard.has_overlapping_memrefs:
            artifact = compile_function(self._get_module(), self._name, replace(self.options, schedule="as-written"))
            executable = load_artifact(artifact, self._global_store, self._externs, self.options.thread_count)
        else:
            executable = self._load_general_executable()
        return self._executables.setdefault(guard, executable)

    def _load_general_executable(self) -> Executable:
        artifact, machine_code = self.artifact, self._record.machine_code
        executable = load_artifact(artifact, self._global_store, self._externs, self.options.thread_count, machine_code)
        if machine_code is None:
            self._cache.write_record(replace(self._record, machine_code=executable.machine_code))
        if artifact.abi.memoized_slots:
            if slots := self._cache.read_slots():
                executable.workspace.set_slot_contents(slots)
            self._must_save_slots = self._may_save_slots and not slots
        if self._specializer:
            executable.set_variant_selector(self._specializer)
        return executable

    def explain_variants(self) -> list[str]:
        """Return a line for each variant that calls so far have compiled."""
        return list(self._specializer.explain_variants()) if self._specializer else []

    def _collect_executables(self) -> list[Executable]:
        variants = list(self._specializer.variants.values()) if self._specializer else []
        return [*self._executables.values(), *filter(None, variants)]

    @cached_property
    def instrumented_artifact(self) -> Artifact:
        options = replace(self.options, is_instrumented=True)
        return run_pipeline(self._get_module(), self._name, options, self.compilation.scheduled).artifact

    def load_instrumented(self) -> Executable:
        """Return a new executable with counters. It runs on a snapshot of the globals, and so leaves them unchanged."""
        artifact, global_store = self.instrumented_artifact, self._global_store.copy()
        return load_artifact(artifact, global_store, self._externs, self.options.thread_count)

    @property
    def temporary_bytes(self) -> int:
        """The memory that is held for temporaries after the last call, over all threads."""
        return sum(executable.temporary_bytes for executable in self._collect_executables())

    def release_memory(self) -> None:
        """Free the memory that is held for temporaries and dropped results. The next call allocates it again."""
        for executable in self._collect_executables():
            executable.release_memory()


def _may_print(module: Op, schedule: str | Op) -> bool:
    scripts = [module, schedule] if isinstance(schedule, Op) else [module] if schedule == "script" else []
    return any(op.name == "transform.print" for script in scripts for op in script.walk_all_blocks())
