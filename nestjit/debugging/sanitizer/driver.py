"""The sanitizer's entry point."""

import math
from collections.abc import Sequence

from nestjit.debugging.sanitizer.deallocation import DeallocationChecker, may_invalidate_memory
from nestjit.debugging.sanitizer.execution import Instrument, OpLimitError, Runner, UndefinedBehaviorError
from nestjit.debugging.sanitizer.race_freedom import may_race
from nestjit.debugging.sanitizer.races import RaceDetector
from nestjit.debugging.sanitizer.structured_races import find_conflicting_operands, instrument_parallel_iterators
from nestjit.debugging.sanitizer.undefined_sources import find_undefined_sources
from nestjit.debugging.sanitizer.uninitialized import check_uninitialized_data
from nestjit.ir.core import Op
from nestjit.ir.dtypes import Array
from nestjit.ir.errors import NestjitError
from nestjit.semantics.arguments import Externs
from nestjit.transforms.buffer_aliases import resolve_buffer_aliases
from nestjit.transforms.buffer_aliases.accesses import collect_reachable_functions
from nestjit.transforms.legalize import legalize_function


def find_undefined_behavior(
    function: Op, arguments: Sequence[Array], externs: Externs | None = None, *, max_op_count: float = math.inf
) -> UndefinedBehaviorError | None:
    """Return the first undefined behavior of a call of `function` on `arguments`, which are not modified.

    Return None if there is none before the call ends, fails for another reason, or has run `max_op_count` ops.
    """
    try:
        _check_function(resolve_buffer_aliases(legalize_function(function)), arguments, externs or {}, max_op_count)
    except UndefinedBehaviorError as error:
        return error.with_traceback(None)
    except NestjitError, OpLimitError:
        pass
    return None


def _check_function(function: Op, arguments: Sequence[Array], externs: Externs, max_op_count: float) -> None:
    functions = [
        callee
        for callee in dict.fromkeys([function, *collect_reachable_functions(function)])
        if not callee.body.is_empty
    ]
    ops = [op for callee in functions for op in callee.walk()]
    instruments: list[Instrument] = []
    if loops := set(filter(may_race, ops)):
        instruments.append(RaceDetector(loops).instrument)
    if any(map(find_conflicting_operands, ops)):
        instruments.append(instrument_parallel_iterators)
    if any(map(may_invalidate_memory, ops)):
        instruments.append(DeallocationChecker().instrument)
    sources = [source for callee in functions for source in find_undefined_sources(callee)]
    if instruments or sources:
        runner = Runner(function, arguments, externs)
        baseline = runner.run(instruments, max_op_count)
        if sources:
            check_uninitialized_data(runner, baseline, sources)
