"""The pipeline from a scheduled module to plain Numba: the compiler's lowering, without vectorization."""

from dataclasses import replace

from nestjit.analysis.functions import find_function
from nestjit.codegen.plain.module import emit_plain_module
from nestjit.compiler.schedules import ScheduledModule
from nestjit.ir.core import Op
from nestjit.ir.errors import UnsupportedError
from nestjit.ir.types import BF16, F16
from nestjit.loop_opt.scalar.dead_code import eliminate_dead_code
from nestjit.loop_opt.scalar.literals import wrap_literals
from nestjit.loop_opt.scalar.scalarize import scalarize_body
from nestjit.lowering.buffers.views import get_storage_type
from nestjit.lowering.interface import Linkage
from nestjit.lowering.program import lower_program
from nestjit.semantics.disjoint_arguments import get_disjoint_pairs
from nestjit.support.float_environment import use_default_float_environment
from nestjit.support.garbage_collection import pause_gc


@pause_gc()
@use_default_float_environment()
def format_numba_module(scheduled: ScheduledModule, name: str) -> str:
    """Return a module whose `main` is the function `name`, and which imports only math, numpy and numba."""
    function, entry = find_function(scheduled.module, name), find_function(scheduled.copy_guarded_module(), name)
    program, linkage = lower_program(entry, has_externs=False)
    _check_supported(entry, linkage)
    [lowered] = program.functions
    body = wrap_literals(eliminate_dead_code(scalarize_body(eliminate_dead_code(lowered.body), linkage.scope)))
    disjoint_arguments = linkage.interface.no_alias_pairs | dict.fromkeys(get_disjoint_pairs(function), False)
    return emit_plain_module(function, replace(lowered, body=body), linkage, disjoint_arguments)


def _check_supported(entry: Op, linkage: Linkage) -> None:
    hint = "; `source` has the Python that nestjit compiles"
    if externs := linkage.interface.externs:
        raise UnsupportedError(f"plain Numba cannot call the extern {externs[0].name!r}{hint}", externs[0].location)
    if linkage.callees:
        message = f"plain Numba is not emitted for a function that is recursive or too large to inline{hint}"
        raise UnsupportedError(message, next(iter(linkage.callees)).location)
    for op in entry.walk():
        for value in (*op.results, *(argument for block in op.blocks for argument in block.arguments)):
            if (element_type := get_storage_type(value.type)) in (F16, BF16):
                raise UnsupportedError(f"plain Numba has no type for {element_type}{hint}", op.location)
