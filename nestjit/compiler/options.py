"""The options of one compilation."""

from dataclasses import dataclass

from nestjit.ir.core import Op


@dataclass(frozen=True)
class CompileOptions:
    schedule: str | Op = "auto"
    """One of `NAMED_SCHEDULES`, or the module of a transform script."""
    thread_count: int | None = None
    """The maximum number of threads in a call; by default, all. It does not change the generated code."""
    extern_names: frozenset[str] = frozenset()
    """The declared functions and unregistered ops for which the caller supplies Python callables."""
    is_instrumented: bool = False
    """Whether each loop nest records its time and its work, for the profiler."""
    fastmath: bool = False
    """Whether the planner may apply rewrites that change rounding or assume finite values."""
    donated_arguments: tuple[int, ...] = ()
    """The indices of the tensor arguments that a call may overwrite, and whose memory it may return."""
