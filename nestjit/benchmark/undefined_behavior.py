"""Rejecting a program whose behavior is undefined, as written or after its transform script."""

from collections.abc import Sequence

from nestjit.analysis.functions import find_function
from nestjit.compiler.dispatcher import Dispatcher
from nestjit.debugging.sanitizer import UndefinedBehaviorError, find_undefined_behavior
from nestjit.ir.core import Op
from nestjit.ir.dtypes import Array
from nestjit.semantics.arguments import Externs

_MAX_OP_COUNT_AFTER_SCRIPT = 50_000
"""A script can turn one linalg op into millions of iterations, which would take minutes to interpret."""


def require_defined_behavior(function: Op, arguments: Sequence[Array], externs: Externs | None = None) -> None:
    if error := find_undefined_behavior(function, arguments, externs):
        raise error


def require_defined_behavior_after_script(
    dispatcher: Dispatcher, function_name: str, arguments: Sequence[Array], externs: Externs | None = None
) -> None:
    """Check the function that the script of `dispatcher` produces, if its schedule is a script."""
    if dispatcher.options.schedule in ("as-written", "unfused", "auto"):
        return
    function = find_function(dispatcher.compilation.scheduled.module, function_name)
    if error := find_undefined_behavior(function, arguments, externs, max_op_count=_MAX_OP_COUNT_AFTER_SCRIPT):
        raise UndefinedBehaviorError(f"after the script, {error.message}", error.location)
