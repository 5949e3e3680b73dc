"""The cost model of the planner and the loop optimizer. Its estimates rank alternatives, and do not predict times."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

DYNAMIC_EXTENT = 1024
"""The estimate for an extent that is known only at run time."""
THREAD_START_CYCLES = 5_000
"""The approximate latency of starting work on another thread, and so the minimum profitable work per thread."""
UNLIMITED_THREAD_COUNT = 2048
"""The thread limit of a loop whose work is very large or unknown."""
MAX_SHORT_TRIP_COUNT = 16
"""LLVM may unroll a loop of so few iterations completely."""
INSTRUCTIONS_PER_CYCLE = 2
"""The throughput of vector arithmetic on one core."""

_INSTRUCTION_COUNTS = {
    name: count
    for names, count in [
        ("maximumf minimumf maxnumf minnumf divf sqrt fptosi fptoui", 4),
        ("rsqrt remf divsi divui remsi remui ceildivsi ceildivui floordivsi gather", 8),
        ("exp exp2 expm1 log log2 log10 log1p tanh erf sinh cosh", 24),
        ("sin cos tan asin acos atan atan2 asinh acosh atanh cbrt erfc powf fpowi ipowi", 48),
    ]
    for name in names.split()
}


_ASSUMED_EXTENT = ContextVar("assumed_extent", default=DYNAMIC_EXTENT)


@contextmanager
def assume_dynamic_extent(extent: int) -> Iterator[None]:
    """Use `extent` in place of `DYNAMIC_EXTENT` in the current thread."""
    with _ASSUMED_EXTENT.set(extent):
        yield


def estimate_extent(extent: int | None) -> int:
    """Return `extent`, or the estimate for a dynamic extent if it is None."""
    return _ASSUMED_EXTENT.get() if extent is None else extent


def estimate_instruction_count(operation: str) -> int:
    """Estimate the instructions per vector of `operation`: "gather", or an arith or math op without its dialect."""
    return _INSTRUCTION_COUNTS.get(operation, 1)


def estimate_body_instructions(operations: Iterable[str]) -> int:
    """Estimate the instructions per vector of a loop body that consists of `operations`."""
    return sum(map(estimate_instruction_count, operations))


def estimate_loop_cycles(vector_count: float, instructions_per_vector: int, stream_count: int) -> float:
    """Estimate the cycles of a vectorized loop that accesses `stream_count` cached operands per vector."""
    return vector_count * (instructions_per_vector / INSTRUCTIONS_PER_CYCLE + stream_count)
