"""Check and time one benchmark case."""

import statistics
import time
from dataclasses import dataclass, field

import numpy as np

import nestjit
from benchmarks.engines import ENGINES, Call, to_numpy
from benchmarks.families.family import Case
from nestjit.benchmark.checking import compare_outputs
from nestjit.benchmark.timing import wait_until_idle

_MIN_CALL_COUNT = 3


@dataclass
class CaseResult:
    name: str
    seconds: dict[str, float] = field(default_factory=dict)
    """The median call duration, by engine name."""
    fault: str | None = None

    @property
    def ratios(self) -> dict[str, float]:
        """Each peer's duration divided by nestjit's."""
        return {
            peer: duration / self.seconds["nestjit"] for peer, duration in self.seconds.items() if peer != "nestjit"
        }


def _measure_median_seconds(call: Call, seconds: float) -> float:
    durations, deadline = [], time.perf_counter() + seconds
    while len(durations) < _MIN_CALL_COUNT or time.perf_counter() < deadline:
        start_time = time.perf_counter()
        call()
        durations.append(time.perf_counter() - start_time)
    return statistics.median(durations)


def measure_case(case: Case, peers: list[str], seconds: float) -> CaseResult:
    """Check `case` against `peers` and time each engine for about `seconds`. If `seconds` is 0, only check."""
    program, outcome, results = case.build_program(), CaseResult(case.name), {}
    arrays = program.generate_inputs()
    for engine in ["nestjit", *peers]:
        try:
            call = ENGINES[engine](program, arrays)
            with np.errstate(all="ignore"):
                results[engine] = to_numpy(call())
                if seconds:
                    outcome.seconds[engine] = _measure_median_seconds(call, seconds)
                    wait_until_idle()
        except nestjit.NestjitError as error:
            return CaseResult(case.name, fault=error.message)
    for peer in peers:
        if difference := compare_outputs([results["nestjit"]], [results[peer]], program.tolerance).difference:
            return CaseResult(case.name, fault=f"mismatch with {peer}: {difference}")
    return outcome
