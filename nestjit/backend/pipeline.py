"""Numba's pipeline for a kernel: only the passes that emitted code needs."""

from types import FunctionType, SimpleNamespace
from typing import Any

import numba

from nestjit.backend import compat
from nestjit.backend.bytecode import KernelTranslation
from nestjit.backend.intrinsics.definition import get_numba_type
from nestjit.backend.kernel import Kernel, KernelKind
from nestjit.backend.kernel_lowering import OPTIONS_ATTRIBUTE, KernelLower, LauncherLower
from nestjit.backend.library import KernelLibrary
from nestjit.backend.type_inference import KernelTyping
from nestjit.ir.errors import UnsupportedError


@compat.register_pass(mutates_CFG=True, analysis_only=False)
class _KernelLowering(compat.LoweringPass):  # type: ignore[misc]
    """Lowers to LLVM IR only. Numba's native lowering pass would also generate machine code."""

    _name = "nestjit_kernel_lowering"

    def __init__(self) -> None:
        super().__init__()

    def run_pass(self, state: Any) -> bool:
        context = state.targetctx
        _, optimization = vars(state.func_id.func)[OPTIONS_ATTRIBUTE]
        state["library"] = KernelLibrary(context.codegen(), state.func_id.func_qualname, optimization)
        descriptor = compat.funcdesc.PythonFunctionDescriptor.from_specialized_function(
            state.func_ir, state.typemap, state.return_type, state.calltypes, context.mangler, False, False, ()
        )
        lower_class = LauncherLower if state.flags.auto_parallel.enabled else KernelLower
        with context.push_code_library(state.library):
            lower = lower_class(context, state.library, descriptor, state.func_ir, metadata=state.metadata)
            lower.lower()
        # The dispatcher requires a builtin as `cfunc`, although it is never called.
        state["cr"] = compat.LowerResult(descriptor, lower.call_helper, cfunc=id, env=lower.env)
        return True


def _complete_pipeline(manager: Any, *pass_classes: Any) -> list[Any]:
    for pass_class in (*pass_classes, _KernelLowering, compat.typed_passes.NoPythonBackend):
        manager.add_pass(pass_class, pass_class.name())
    manager.finalize()
    return [manager]


class _LauncherCompiler(compat.CompilerBase):  # type: ignore[misc]
    def define_pipelines(self) -> list[Any]:
        manager = compat.PassManager("nestjit")
        manager.passes += compat.DefaultPassBuilder.define_untyped_pipeline(self.state).passes
        manager.passes += compat.DefaultPassBuilder.define_typed_pipeline(self.state).passes
        return _complete_pipeline(manager, compat.typed_passes.IRLegalization)


class _KernelCompiler(compat.CompilerBase):  # type: ignore[misc]
    """Emitted code has no closures, arrays or type-unstable variables, so most of Numba's passes would be no-ops."""

    def __init__(self, typing_context: Any, target_context: Any, *arguments: Any) -> None:
        # The first refresh imports all of Numba's overloads. A pass that needs them refreshes the contexts itself.
        unrefreshed = SimpleNamespace(
            refresh=lambda: None, subtarget=target_context.subtarget, call_conv=target_context.call_conv
        )
        super().__init__(unrefreshed, unrefreshed, *arguments)
        self.state["typingctx"] = typing_context

    def compile_extra(self, function: FunctionType) -> Any:
        """Skip Numba's decoding of the bytecode."""
        self.state.func_id, self.state.lifted = compat.FunctionIdentity.from_function(function), ()
        return self._compile_bytecode()

    def define_pipelines(self) -> list[Any]:
        passes = KernelTranslation, compat.untyped_passes.FixupArgs, KernelTyping
        return _complete_pipeline(compat.PassManager("nestjit"), *passes)


def translate_kernel(kernel: Kernel, symbol: str) -> KernelLibrary:
    """Run Numba on `kernel` as far as LLVM IR, with `symbol` as the name of the entry point."""
    if numba.config.DISABLE_JIT:
        raise UnsupportedError("NUMBA_DISABLE_JIT is set, so nothing can be compiled; nestjit.interpret needs no JIT")
    function = FunctionType(kernel.function.__code__, kernel.function.__globals__, symbol)
    function.__qualname__, vars(function)[OPTIONS_ATTRIBUTE] = symbol, (kernel.kind, kernel.optimization)
    is_launcher = kernel.kind is KernelKind.LAUNCHER
    with compat.global_compiler_lock, compat.disable_instrumentation():
        dispatcher = numba.njit(
            numba.void(*map(get_numba_type, kernel.parameter_types)),
            pipeline_class=_LauncherCompiler if is_launcher else _KernelCompiler,
            error_model="numpy",
            no_cpython_wrapper=True,
            no_cfunc_wrapper=True,
            **({"parallel": {"fusion": False}} if is_launcher else compat.NO_REFERENCE_COUNTING),
        )(function)
    [result] = dispatcher.overloads.values()
    library: KernelLibrary = result.library
    return library
