"""A kernel's LLVM IR, and its optimization and translation to machine code."""

import contextlib
from collections import defaultdict
from collections.abc import Iterator
from enum import Enum, auto
from functools import cache
from typing import Any

import numba
from llvmlite import binding, ir

from nestjit.backend import compat
from nestjit.target.host import get_llvm_target


class Optimization(Enum):
    FULL = auto()
    NO_UNROLLING = auto()
    """For loops that are bound by memory. Unrolling them would more than double LLVM's time."""
    BASIC = auto()
    """For loops that gain nothing from unrolling or vectorization. It takes a third of the time of `FULL`."""
    NO_LOOP_PASSES = auto()
    """For a loop with so many exits that those passes would take seconds."""
    MINIMAL = auto()
    """For code that takes a negligible part of the run time. It compiles five times as fast."""


_PASS_LISTS = {
    Optimization.BASIC: "always_inliner sroa simplify_cfg instruction_combine loop_rotate simplify_cfg",
    Optimization.NO_LOOP_PASSES: "always_inliner sroa simplify_cfg",
    Optimization.MINIMAL: "always_inliner sroa",
}
"""The other levels run LLVM's default pipeline."""


def create_target_machine(optimization_level: int = 0) -> binding.TargetMachine:
    triple, cpu_name, features = get_llvm_target()
    relocation_model = "static" if triple.startswith("x86") else "default"
    return binding.Target.from_triple(triple).create_target_machine(
        cpu_name, features, opt=optimization_level, reloc=relocation_model, codemodel="jitdefault", jit=True
    )


_idle_target_machines = defaultdict[int, list[binding.TargetMachine]](list)
"""By optimization level. A target machine caches its tables, and serves one thread at a time."""


@contextlib.contextmanager
def _acquire_target_machine(optimization_level: int) -> Iterator[binding.TargetMachine]:
    idle_machines = _idle_target_machines[optimization_level]
    try:
        machine = idle_machines.pop()
    except IndexError:
        machine = create_target_machine(optimization_level)
    yield machine
    idle_machines.append(machine)


@cache
def _get_data_layout(codegen: Any) -> str:
    return str(codegen.target_data)


class KernelLibrary:
    """Replaces Numba's `CodeLibrary`. It defers all LLVM work, so that other threads can do it.

    It runs the optimizer once. Numba's two additional rounds prune reference counts, and kernels have none.
    """

    def __init__(self, codegen: Any, name: str, optimization: Optimization) -> None:
        self.codegen, self.name, self.optimization = codegen, name, optimization
        self._module_texts: list[str] = []
        self._linked_libraries: dict[Any, None] = {}

    # Called by Numba

    def create_ir_module(self, name: str) -> ir.Module:
        module = ir.Module(compat.normalize_ir_text(name))
        module.triple, module.data_layout = get_llvm_target()[0], _get_data_layout(self.codegen)
        return module

    def add_ir_module(self, module: ir.Module) -> None:
        self._module_texts.append(compat.normalize_ir_text(str(module)))

    def add_linking_library(self, library: Any) -> None:
        compat.finalize_library(library)
        self._linked_libraries[library] = None

    # Outputs

    def emit_object_file(self) -> bytes:
        """Several threads may call this at once, while one of them holds `global_compiler_lock` for all."""
        is_isolated = not self._linked_libraries
        with self._build_optimized_module(is_isolated) as (module, machine):
            return compat.emit_object_unlocked(machine, module) if is_isolated else bytes(machine.emit_object(module))

    def emit_llvm_ir(self) -> str:
        with self._build_optimized_module() as (module, _):
            return str(module)

    def emit_assembly(self) -> str:
        with self._build_optimized_module() as (module, machine):
            return str(machine.emit_assembly(module))

    @contextlib.contextmanager
    def _build_optimized_module(
        self, is_unlocked: bool = False
    ) -> Iterator[tuple[binding.ModuleRef, binding.TargetMachine]]:
        with contextlib.ExitStack() as stack:
            level = 0 if self.optimization is Optimization.MINIMAL else numba.config.OPT
            machine = stack.enter_context(_acquire_target_machine(level))
            # A context keeps its constants and types until it is destroyed. Numba's libraries are in the global one.
            context = None if self._linked_libraries else stack.enter_context(binding.create_context())
            module, *others = (
                stack.enter_context(binding.parse_assembly(text, context)) for text in self._module_texts
            )
            for other in [*others, *map(compat.get_module_for_linking, self._linked_libraries)]:
                module.link_in(other)
            module.verify()
            self._optimize_module(module, machine, is_unlocked)
            yield module, machine

    def _optimize_module(self, module: binding.ModuleRef, machine: binding.TargetMachine, is_unlocked: bool) -> None:
        options = binding.create_pipeline_tuning_options(numba.config.OPT)
        options.loop_vectorization, options.slp_vectorization = numba.config.LOOP_VECTORIZE, numba.config.SLP_VECTORIZE
        if self.optimization is Optimization.NO_UNROLLING:
            options.loop_unrolling = False
        with binding.create_pass_builder(machine, options) as builder:
            if pass_names := _PASS_LISTS.get(self.optimization):
                manager = binding.create_new_module_pass_manager()
                for name in pass_names.split():
                    getattr(manager, f"add_{name}_pass")()
            else:
                manager = builder.getModulePassManager()
            try:
                if is_unlocked:
                    compat.run_passes_unlocked(manager, module, builder)
                else:
                    manager.run(module, builder)
            finally:
                compat.dispose_pass_manager(manager)
