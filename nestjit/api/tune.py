"""`tune`: searching for a faster schedule, and confirming its speedup."""

import time
from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from typing import Any

from nestjit.api.jit import check_fastmath, check_threads
from nestjit.api.module import Module, ModuleSource, as_module
from nestjit.api.schedule import Schedule
from nestjit.api.schedule_source import ScheduleSource, resolve_schedule
from nestjit.benchmark.options import check_integer, check_number
from nestjit.benchmark.oracle import convert_inputs
from nestjit.benchmark.shapes import Shapes
from nestjit.semantics.arguments import Externs
from nestjit.transforms.legalize import legalize_module
from nestjit.tuning.result import Tuned
from nestjit.tuning.trials import TuningJob
from nestjit.tuning.tuner import InitialSchedule, run_tuning
lazy from nestjit.api.traced import trace_with_inputs

__all__ = ["Tuned", "tune"]


def tune(
    source: ModuleSource | Callable[..., Any],
    name: str | None = None,
    *,
    seconds: float = 30.0,
    schedule: ScheduleSource = None,
    inputs: Sequence[object] | None = None,
    shapes: Shapes | None = None,
    threads: int | None = None,
    externs: Externs | None = None,
    tolerance: float | None = None,
    seed: int = 0,
    executor: Executor | None = None,
    concurrency: int = 8,
    fastmath: bool = False,
) -> Tuned:
    """Search for about `seconds`, and return the fastest schedule that matches the interpreter.

    The search starts from `schedule`, which defaults to "auto". In a `Schedule` with knobs, it varies only the knobs.
    Otherwise it varies the planner's tile sizes, loop orders and fusion decisions, and the tile sizes of a script.
    `executor` runs the trials, `concurrency` at a time. Ctrl-C ends the search early. The other parameters are those of
    `compare`.
    """
    start_time = time.perf_counter()
    check_number("seconds", seconds)
    check_integer("concurrency", concurrency, 1)
    check_threads(threads)
    check_fastmath(fastmath)
    if callable(source):
        source, inputs = trace_with_inputs(source, inputs)
    module = as_module(source, frozenset(externs or ()))
    module = Module(legalize_module(module.op, name))
    function = module.function(name)
    arguments = None if inputs is None else convert_inputs(function, inputs)
    job = TuningJob(
        module, function.get_attribute("sym_name", str), arguments, shapes, seed, threads, externs, tolerance, fastmath
    )
    return run_tuning(job, _resolve_initial_schedule(module, schedule), seconds, start_time, executor, concurrency)


def _resolve_initial_schedule(module: Module, schedule: ScheduleSource) -> InitialSchedule:
    if isinstance(schedule, Schedule) and schedule.knobs:
        return schedule
    resolved = resolve_schedule(module, "auto" if schedule is None else schedule)
    return resolved.op if isinstance(resolved, Module) else resolved
