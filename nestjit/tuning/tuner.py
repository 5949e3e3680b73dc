"""The tuning driver: a search within a time budget, followed by confirmation of the best candidate."""

import contextlib
import math
import random
import signal
import threading
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import Executor

from nestjit.benchmark.report import format_seconds
from nestjit.ir.core import Op
from nestjit.script.builder import ScheduleBuilder
from nestjit.support.progress import show_progress
from nestjit.tuning.result import Tuned
from nestjit.tuning.search import HillClimber, Search
from nestjit.tuning.spaces import KnobSpace, PlanSpace, SearchSpace
from nestjit.tuning.trials import Evaluator, TuningJob

_CONFIRMATION_FRACTION, _MAX_CONFIRMATION_SECONDS = 0.15, 6.0
_CONFIRMATION_CALL_COUNT = 8
_FINALIST_COUNT = 2
"""The number of final states to remeasure per climber, because noise may have caused the last step."""


type InitialSchedule = str | Op | ScheduleBuilder
"""A named schedule, a transform script, or a schedule with knobs."""


def run_tuning(
    job: TuningJob,
    schedule: InitialSchedule,
    seconds: float,
    start_time: float,
    executor: Executor | None,
    concurrency: int,
) -> Tuned:
    """Search from `schedule` until about `seconds` after `start_time`, which is a `time.perf_counter` reading."""
    name = job.name
    with show_progress(f"Tuning @{name}", math.ceil(seconds)) as advance:
        evaluator, rng = Evaluator(job), random.Random(job.seed)
        climbers = [HillClimber(space, evaluator, rng) for space in _create_spaces(evaluator, schedule)]
        search, reported_seconds = Search(evaluator, climbers, executor, concurrency), 0
        confirmation_seconds = min(_CONFIRMATION_FRACTION * seconds, _MAX_CONFIRMATION_SECONDS)

        def should_continue() -> bool:
            nonlocal reported_seconds
            elapsed_seconds, best_seconds = (
                time.perf_counter() - start_time,
                min(climber.best.seconds for climber in climbers),
            )
            description = f"Tuning @{name}: {len(search.trials)} tried, best {format_seconds(best_seconds)}"
            advance(int(elapsed_seconds) - reported_seconds, description)
            reported_seconds = int(elapsed_seconds)
            reserved_seconds = confirmation_seconds + _CONFIRMATION_CALL_COUNT * (
                climbers[0].path[0].seconds + best_seconds
            )
            return elapsed_seconds < seconds - reserved_seconds and not interrupted.is_set()

        with _defer_interrupt() as interrupted:
            search.run(should_continue)
        advance(0, f"Tuning @{name}: confirming the best candidate")
        try:
            return _confirm_best(evaluator, climbers, search, confirmation_seconds, interrupted.is_set())
        except KeyboardInterrupt:
            best_state = min((climber.best for climber in climbers), key=lambda state: state.seconds)
            return Tuned(best_state.script, None, None, tuple(search.trials), was_interrupted=True)


def _create_spaces(evaluator: Evaluator, schedule: InitialSchedule) -> list[SearchSpace]:
    """Return the spaces to search. The first one starts at `schedule`."""
    module, name = evaluator.job.module.op, evaluator.job.name
    limit = max([1, *(size for array in (*evaluator.case.arguments, *evaluator.case.expected) for size in array.shape)])
    if isinstance(schedule, ScheduleBuilder):
        return [KnobSpace.from_schedule(schedule, limit)]
    plan_space = PlanSpace(module, name, limit, evaluator.job.fastmath)
    if schedule == "auto":
        return [plan_space]
    if isinstance(schedule, Op) or schedule == "script":
        return [KnobSpace.from_script(schedule if isinstance(schedule, Op) else module, limit), plan_space]
    fixed_schedule = ScheduleBuilder().plan(name, {"fuse": False}) if schedule == "unfused" else ScheduleBuilder()
    return [KnobSpace.from_schedule(fixed_schedule, limit), plan_space]


def _confirm_best(
    evaluator: Evaluator, climbers: Sequence[HillClimber], search: Search, seconds: float, was_interrupted: bool
) -> Tuned:
    """Select the best finalist in one measurement, and compare it with the initial schedule in another.

    The minimum of many noisy timings is biased low, so the two measurements must be independent.
    """
    initial_script = climbers[0].path[0].script
    finalists = [state.script for climber in climbers for state in climber.path[-_FINALIST_COUNT:]]
    finalists = [script for script in dict.fromkeys(finalists) if script != initial_script] or [initial_script]
    winner = finalists[0]
    if len(finalists) > 1:
        timings = evaluator.time_schedules({script: script for script in finalists}, seconds / 2 / len(finalists))
        winner = min(finalists, key=lambda script: timings[script].median)
    timings = evaluator.time_schedules({initial_script: initial_script, winner: winner}, seconds / 4)
    if timings[winner].median > timings[initial_script].median or timings[winner].is_within_noise_of(
        timings[initial_script]
    ):
        winner = initial_script
    return Tuned(winner, timings[winner], timings[initial_script], tuple(search.trials), was_interrupted)


@contextlib.contextmanager
def _defer_interrupt() -> Iterator[threading.Event]:
    """Yield an event that the first SIGINT sets instead of raising, so that the running trial completes."""
    interrupted = threading.Event()

    def handle_interrupt(*_: object) -> None:
        if interrupted.is_set():
            raise KeyboardInterrupt
        interrupted.set()

    is_main_thread = threading.current_thread() is threading.main_thread()
    should_install_handler = is_main_thread and signal.getsignal(signal.SIGINT) is signal.default_int_handler
    if should_install_handler:
        signal.signal(signal.SIGINT, handle_interrupt)
    try:
        yield interrupted
    except KeyboardInterrupt:
        interrupted.set()
    finally:
        if should_install_handler:
            signal.signal(signal.SIGINT, signal.default_int_handler)
