"""Every private name of Numba, llvmlite and CPython that nestjit uses.

No other module imports from `numba.core`, `numba.np` or `numba.parfors`. tests/backend/test_compat.py states what is
assumed of each name, so an upgrade of a dependency fails there first.
"""

import contextlib
import ctypes
import opcode
import os
from collections.abc import Iterator
from typing import Any

import numba
from llvmlite import binding
from llvmlite.binding import ffi
from numba.core import funcdesc, typed_passes, untyped_passes
from numba.core import ir as numba_ir
from numba.core.bytecode import FunctionIdentity
from numba.core.cgutils import (
    alloca_once,
    alloca_once_value,
    for_range,
    get_or_insert_function,
    if_unlikely,
    is_not_null,
    is_null,
    make_anonymous_struct,
    normalize_ir_text,
    unpack_tuple,
)
from numba.core.compiler import CompilerBase, DefaultPassBuilder, run_frontend
from numba.core.compiler import _LowerResult as LowerResult
from numba.core.compiler_lock import global_compiler_lock
from numba.core.compiler_machinery import FunctionPass, LoweringPass, PassManager, register_pass
from numba.core.imputils import lower_constant
from numba.core.lowering import Lower
from numba.core.registry import cpu_target
from numba.core.runtime import rtsys
from numba.core.typing import signature
from numba.core.utils import BINOPS_TO_OPERATORS
from numba.np.ufunc import parallel
from numba.parfors.parfor_lowering import ParforLower
lazy from numba.np.ufunc import tbbpool

__all__ = [
    "BINOPS_TO_OPERATORS", "CompilerBase", "DefaultPassBuilder", "FunctionIdentity", "FunctionPass", "Lower",
    "LowerResult", "LoweringPass", "ParforLower", "PassManager", "alloca_once", "alloca_once_value", "for_range",
    "funcdesc", "get_or_insert_function", "global_compiler_lock", "if_unlikely", "is_not_null", "is_null",
    "lower_constant", "make_anonymous_struct", "normalize_ir_text", "numba_ir", "register_pass", "run_frontend",
    "signature", "typed_passes", "unpack_tuple", "untyped_passes",
]  # fmt: skip

# Offsets, in 64-bit words, into CPython's objects and NumPy's `PyArrayObject_fields`.
_OBJECT_HEAD = object.__basicsize__ // 8
OBJECT_TYPE, TUPLE_SIZE, TUPLE_ITEMS = _OBJECT_HEAD - 1, _OBJECT_HEAD, tuple.__basicsize__ // 8
ARRAY_DATA, ARRAY_RANK, ARRAY_SHAPE, ARRAY_STRIDES = range(_OBJECT_HEAD, _OBJECT_HEAD + 4)
ARRAY_DTYPE, ARRAY_FLAGS = _OBJECT_HEAD + 5, _OBJECT_HEAD + 6
DTYPE_KIND = _OBJECT_HEAD + 1
"""The kind, byte order and type number. The address of a dtype does not identify it: unpickling makes a copy."""
EVAL_BREAKER_BYTE_OFFSET = 24
"""Of `PyThreadState.eval_breaker`."""
SIGNALS_PENDING_BIT = 1 << 1
"""`_PY_SIGNALS_PENDING_BIT`, which CPython's signal handler sets in the main thread's eval breaker."""

BINARY_OPERATOR_SYMBOLS: list[str] = [symbol for _, symbol in vars(opcode)["_nb_ops"]]
"""By the argument of the opcode `BINARY_OP`."""
COMMON_CONSTANTS: list[object] = vars(opcode)["_common_constants"]
"""By the argument of the opcode `LOAD_COMMON_CONSTANT`."""

NO_REFERENCE_COUNTING = {"_nrt": False}
"""The option of `numba.njit` that disables Numba's runtime."""
_INSTRUMENTATION_SETTINGS = ("DEBUGINFO_DEFAULT", "DEBUG_ARRAY_OPT_RUNTIME")
"""The first needs Numba's own variable allocation, and the second embeds the addresses of Python objects."""


def expose_expression_fields(expression: Any) -> None:
    """Make the fields of a Numba IR expression plain attributes, which are read ten times as fast."""
    vars(expression).update(expression._kws)


def get_numba_engine() -> binding.ExecutionEngine:
    """Return the engine that holds Numba's own machine code, including its runtime library."""
    return cpu_target.target_context.codegen()._engine._ee


def get_module_for_linking(library: Any) -> binding.ModuleRef:
    """Return a copy of the LLVM module of a Numba `CodeLibrary`."""
    return library._get_module_for_linking().clone()


def finalize_library(library: Any) -> None:
    library._ensure_finalized()


def run_passes_unlocked(
    manager: binding.ModulePassManager, module: binding.ModuleRef, builder: binding.PassBuilder
) -> None:
    """Run `manager` without llvmlite's global lock. No other thread may use the module's context or target machine."""
    ffi.lib.LLVMPY_RunNewModulePassManager._cfn(manager, module, builder)


def emit_object_unlocked(machine: binding.TargetMachine, module: binding.ModuleRef) -> bytes:
    """Like `run_passes_unlocked`, for `machine.emit_object`."""
    with ffi.OutputString() as error:
        if not (buffer := ffi.lib.LLVMPY_TargetMachineEmitToMemory._cfn(machine, module, 1, error)):
            raise RuntimeError(str(error))
    try:
        return ctypes.string_at(ffi.lib.LLVMPY_GetBufferStart(buffer), ffi.lib.LLVMPY_GetBufferSize(buffer))
    finally:
        ffi.lib.LLVMPY_DisposeMemoryBuffer(buffer)


def dispose_pass_manager(manager: binding.ModulePassManager) -> None:
    """Free an LLVM pass pipeline. Its `close()` resolves to a base class that frees nothing, leaking 60 KB."""
    ffi.lib.LLVMPY_DisposeNewModulePassManger(manager)
    manager.detach()


def is_threading_layer_started() -> bool:
    return bool(parallel._is_initialized)


def start_threading_layer() -> None:
    """Do the initialization that compiling a `prange` implies, and that loading one from the cache does not."""
    # Creating Numba's interprocess lock would fix the start method, and spawn a process that tracks the lock.
    # Forks wait for `global_compiler_lock` instead.
    with global_compiler_lock:
        vars(parallel)["_backend_init_process_lock"] = parallel._backend_init_process_lock or contextlib.nullcontext()
        parallel._launch_threads()


def initialize_runtime_library() -> None:
    rtsys.initialize(cpu_target.target_context)


def get_tbb_spawn_task() -> int:
    """Return the address of `add_task(function, a, b, c, d)`, which calls `function(a, b, c, d)` asynchronously."""
    return int(tbbpool.add_task)


@contextlib.contextmanager
def disable_instrumentation() -> Iterator[None]:
    """Turn off Numba's debugging aids that kernels cannot support. The caller holds `global_compiler_lock`."""
    numba.config.reload_config()
    previous = {name: getattr(numba.config, name) for name in _INSTRUMENTATION_SETTINGS}
    try:
        vars(numba.config).update(dict.fromkeys(previous, 0))
        yield
    finally:
        vars(numba.config).update(previous)


def _acquire_compiler_locks() -> None:
    global_compiler_lock.acquire()
    ffi.lib._lock._lock.acquire()


def _release_compiler_locks() -> None:
    ffi.lib._lock._lock.release()
    global_compiler_lock.release()


if hasattr(os, "register_at_fork"):
    # A child could never compile if another thread held one of the locks at the fork.
    os.register_at_fork(
        before=_acquire_compiler_locks, after_in_parent=_release_compiler_locks, after_in_child=_release_compiler_locks
    )
