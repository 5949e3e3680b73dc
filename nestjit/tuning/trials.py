"""Compiling, checking and timing one candidate, in this process or on a worker."""

import math
import statistics
import threading
import time
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache, partial
from typing import Protocol

from nestjit.analysis.functions import find_function
from nestjit.benchmark.inputs import Shapes, collect_outputs, copy_arguments
from nestjit.benchmark.oracle import Oracle
from nestjit.benchmark.timing import Timing, time_variants
from nestjit.compiler.dispatcher import Dispatcher
from nestjit.compiler.module_handle import ModuleHandle
from nestjit.compiler.options import CompileOptions
from nestjit.ir.core import Op
from nestjit.ir.dtypes import Array
from nestjit.ir.errors import NestjitError, Source
from nestjit.semantics.arguments import Externs
from nestjit.support.program_output import redirect_output
from nestjit.syntax import parse_module

MIN_GAIN = 1.02
_DECISIVE_RATIO = 1.5
"""A time ratio of this size is significant even with two calls per schedule."""
_LONG_CALL_SECONDS = 0.1
_REMEASURE_SECONDS = 0.25
_timing_lock = threading.Lock()
"""Serializes timing between the threads of one process. Compilation may run concurrently."""


class PicklableModule(Protocol):
    """A holder of a module that an executor can send to a worker. An `Op` itself does not pickle."""

    @property
    def op(self) -> Op: ...


@dataclass(frozen=True)
class TuningJob:
    """The data that a worker needs. A worker generates seeded inputs itself, which avoids transferring them."""

    module: PicklableModule
    name: str
    inputs: Sequence[Array] | None
    shapes: Shapes | None
    seed: int
    thread_count: int | None
    externs: Externs | None
    tolerance: float | None
    fastmath: bool = False
    token: uuid.UUID = field(default_factory=uuid.uuid4)


@dataclass(frozen=True)
class Trial:
    """One candidate of a search."""

    schedule: str
    seconds: float = math.inf
    """The approximate time of one call."""
    gain: float = 0.0
    """The time of the baseline, which was the best schedule so far, divided by this candidate's."""
    problem: str | None = None
    """The error message, if the schedule failed to apply or its outputs mismatch."""


class Evaluator:
    """Evaluates candidates on a job's inputs and expected outputs. It caches the most recently compiled ones."""

    def __init__(self, job: TuningJob) -> None:
        self.job, self._function = job, find_function(job.module.op, job.name)
        self._handle = ModuleHandle(lambda: job.module.op)
        self._oracle = Oracle(self._function, job.externs, job.tolerance, job.seed)
        self.case = self._oracle.create_case(job.inputs, job.shapes)
        self.compile_and_check = lru_cache(maxsize=4)(self._compile_and_check)

    def _compile_and_check(self, schedule: str) -> tuple[Dispatcher, float]:
        """Compile `schedule`, and return it with its approximate time in seconds. Raise if its outputs mismatch."""
        job, script = self.job, parse_module(Source("<schedule>", schedule), allow_unregistered=False)
        options = CompileOptions(script, job.thread_count, fastmath=job.fastmath)
        compiled = Dispatcher(self._handle, job.name, options, job.externs).compile()
        with _timing_lock:
            start = time.perf_counter()
            outputs = collect_outputs(self._function, compiled, self.case.arguments)
            seconds = time.perf_counter() - start
            if seconds < 10 * _LONG_CALL_SECONDS:
                seconds = min(self._time_call(compiled) for _ in range(1 if seconds > _LONG_CALL_SECONDS else 5))
        if difference := self._oracle.check_outputs(self.case, outputs).difference:
            raise NestjitError(f"the schedule does not match the interpreter: {difference}")
        return compiled, seconds

    def _time_call(self, compiled: Dispatcher) -> float:
        arguments = copy_arguments(self._function, self.case.arguments)
        start = time.perf_counter()
        compiled(*arguments)
        return time.perf_counter() - start

    @redirect_output()
    def time_schedules(self, schedules: Mapping[str, str], seconds: float) -> dict[str, Timing]:
        dispatchers = {name: self.compile_and_check(schedule)[0] for name, schedule in schedules.items()}
        with _timing_lock:
            return time_variants(dispatchers, partial(copy_arguments, self._function, self.case.arguments), seconds)

    @redirect_output()
    def evaluate_candidate(self, candidate: str, baseline: str) -> Trial:
        """Time `candidate` interleaved with `baseline`, because speed varies between hosts and over time."""
        compiled_baseline, baseline_seconds = self.compile_and_check(baseline)
        try:
            compiled_candidate, seconds = self.compile_and_check(candidate)
        except NestjitError as error:
            return Trial(candidate, problem=error.message)
        if compiled_candidate.artifact.source == compiled_baseline.artifact.source:
            return Trial(candidate, baseline_seconds, 1.0)
        gain = baseline_seconds / seconds
        if gain < 1 / _DECISIVE_RATIO or (gain > _DECISIVE_RATIO and baseline_seconds > _LONG_CALL_SECONDS):
            return Trial(candidate, seconds, gain)
        for budget_seconds in (0, _REMEASURE_SECONDS):
            candidate_timing, baseline_timing = self.time_schedules(
                {"candidate": candidate, "baseline": baseline}, budget_seconds
            ).values()
            gain = statistics.median(
                baseline_sample / candidate_sample
                for baseline_sample, candidate_sample in zip(baseline_timing.samples, candidate_timing.samples)
            )
            if not MIN_GAIN < gain < _DECISIVE_RATIO:
                break
        return Trial(candidate, candidate_timing.median, gain)


_evaluators: dict[uuid.UUID, Evaluator] = {}
_evaluators_lock = threading.Lock()


def run_trial(job: TuningJob, candidate: str, baseline: str) -> Trial:
    """Evaluate `candidate` on an executor's worker, which caches the evaluator of the most recent job."""
    with _evaluators_lock:
        if job.token not in _evaluators:
            _evaluators.clear()
            _evaluators[job.token] = Evaluator(job)
        evaluator = _evaluators[job.token]
    return evaluator.evaluate_candidate(candidate, baseline)


def release_evaluator(job: TuningJob) -> None:
    """Release the evaluator that an executor's threads have cached for `job` in this process."""
    _evaluators.pop(job.token, None)
