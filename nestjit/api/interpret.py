"""`interpret`: running a function on the reference interpreter."""

from nestjit.analysis.functions import find_function, has_unranked_arguments
from nestjit.api.module import ModuleSource, as_module
from nestjit.api.unranked import RankDispatcher
from nestjit.ir.core import Op
from nestjit.ir.dtypes import Array
from nestjit.reference.interpreted_function import InterpretedFunction
from nestjit.semantics.arguments import Externs
from nestjit.transforms.buffer_aliases import resolve_buffer_aliases
from nestjit.transforms.legalize import legalize_function


def interpret(
    source: ModuleSource, name: str | None = None, *, externs: Externs | None = None
) -> InterpretedFunction | RankDispatcher:
    """Return a callable that interprets a function of `source` op by op in NumPy, ignoring any transform script.

    `source` is a `Module`, a path or MLIR text. `name` is optional if there is a `main` or exactly one public function
    with a body. `externs` maps the names of declared functions and of unregistered ops to callables.
    """
    global_arrays: dict[str, Array] = {}

    def create_interpreter(legalized_function: Op) -> InterpretedFunction:
        return InterpretedFunction(resolve_buffer_aliases(legalized_function), externs, global_arrays)

    function = find_function(as_module(source, frozenset(externs or ())).op, name)
    if has_unranked_arguments(function):
        return RankDispatcher(function, create_interpreter)
    return create_interpreter(legalize_function(function))
