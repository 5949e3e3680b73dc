"""Unbiased timing of variants, on a host whose speed drifts and depends on memory placement."""

import math
import random
import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from nestjit.support.garbage_collection import pause_gc

_MIN_ROUNDS = 6
"""The minimum number of samples whose range contains the true median with 95% confidence."""
_MAX_ROUNDS = 200
_MIN_BURST_SECONDS, _MAX_BURST_SECONDS = 0.002, 0.01
_LONG_CALL_SECONDS = 0.1
"""A call of this duration needs no warm-up, and accesses too much memory for placement to matter."""
_IDLE_POLL_SECONDS = 0.01
"""The granularity at which the OS may update the CPU time of a running thread."""
_BUSY_CPU_FRACTION = 0.3
_IDLE_TIMEOUT_SECONDS = 0.5
"""Workers spin after a call: nestjit's for 1 ms, OpenBLAS's for up to 100 ms, and Intel OpenMP's for 200 ms."""
_INTERVAL_CONFIDENCE, _VERDICT_CONFIDENCE = 0.95, 0.99
_MIN_SIGNIFICANT_RATIO = 1.02
"""Code placement changes a time by about this ratio, identically in every round."""


@dataclass(frozen=True)
class Timing:
    """A median time in seconds, and its 95% confidence interval."""

    median: float
    low: float
    high: float
    rounds: int
    samples: tuple[float, ...] = field(default=(), compare=False, repr=False)
    """The time of each round in seconds, in order."""

    @staticmethod
    def from_samples(samples: Sequence[float]) -> Timing:
        low, high = _compute_median_interval(samples, _INTERVAL_CONFIDENCE)
        return Timing(statistics.median(samples), low, high, len(samples), tuple(samples))

    def is_within_noise_of(self, other: Timing) -> bool:
        """Return whether the difference from `other` is insignificant. Samples are paired by round to cancel drift."""
        fast, slow = sorted((self, other), key=lambda timing: timing.median)
        if slow.median <= fast.median * _MIN_SIGNIFICANT_RATIO:
            return True
        if not (fast.samples and slow.samples):
            return slow.low <= fast.high
        ratios = [slow_seconds / fast_seconds for fast_seconds, slow_seconds in zip(fast.samples, slow.samples)]
        return _compute_median_interval(ratios, _VERDICT_CONFIDENCE)[0] <= _MIN_SIGNIFICANT_RATIO


def _compute_median_interval(samples: Sequence[float], confidence: float) -> tuple[float, float]:
    """Return a distribution-free confidence interval from order statistics; with too few `samples`, their range."""
    sorted_samples, sample_count = sorted(samples), len(samples)
    trimmed_count, tail_weight = 0, 1 + sample_count
    while 2 * tail_weight / 2**sample_count <= 1 - confidence:
        trimmed_count += 1
        tail_weight += math.comb(sample_count, trimmed_count + 1)
    return sorted_samples[trimmed_count], sorted_samples[-1 - trimmed_count]


def time_variants(
    variants: Mapping[str, Callable[..., Any]],
    create_arguments: Callable[[], Sequence[Any]],
    seconds: float,
    *,
    on_round: Callable[[float], None] = lambda _: None,
    on_failure: Callable[[str, Exception], None] | None = None,
) -> dict[str, Timing]:
    """Time each of `variants` for about `seconds`, in rounds of shuffled order. Each must have been called before.

    `on_round` receives the completed fraction. A variant that raises is passed to `on_failure`, if set, and omitted
    from the result.
    """
    samples: dict[str, list[float]] = {name: [] for name in variants}
    rng, start, budget_seconds = random.Random(0), time.perf_counter(), seconds * len(variants)
    timeout_seconds = _IDLE_TIMEOUT_SECONDS
    burst_seconds = min(max(seconds / _MIN_ROUNDS, _MIN_BURST_SECONDS), _MAX_BURST_SECONDS)
    for round_count in range(1, _MAX_ROUNDS + 1):
        for name in rng.sample(list(samples), len(samples)):
            if not wait_until_idle(timeout_seconds):
                timeout_seconds = 0  # A thread that spins permanently slows all variants equally.
            try:
                samples[name].append(_measure_sample(variants[name], create_arguments, samples[name], burst_seconds))
            except Exception as error:
                if on_failure is None:
                    raise
                on_failure(name, error)
                del samples[name]
        elapsed_fraction = (time.perf_counter() - start) / budget_seconds if budget_seconds else 1
        completed_fraction = min(round_count / _MIN_ROUNDS, max(elapsed_fraction, round_count / _MAX_ROUNDS), 1)
        on_round(completed_fraction)
        if completed_fraction == 1 or not samples:
            break
    return {name: Timing.from_samples(call_seconds) for name, call_seconds in samples.items()}


def wait_until_idle(timeout_seconds: float = _IDLE_TIMEOUT_SECONDS) -> bool:
    """Sleep until no thread of this process spins, as the previous variant's may. Return False on timeout."""
    deadline = time.perf_counter() + timeout_seconds
    while True:
        cpu_start = time.process_time()
        time.sleep(_IDLE_POLL_SECONDS)
        if time.process_time() - cpu_start < _BUSY_CPU_FRACTION * _IDLE_POLL_SECONDS:
            return True
        if time.perf_counter() >= deadline:
            return False


@pause_gc()
def _measure_sample(
    function: Callable[..., Any],
    create_arguments: Callable[[], Sequence[Any]],
    previous_samples: list[float],
    burst_seconds: float,
) -> float:
    """Return the median time of consecutive calls, after a warm-up call that wakes threads and refills caches."""

    def time_call() -> float:
        arguments = create_arguments()
        start = time.perf_counter()
        function(*arguments)
        return time.perf_counter() - start

    first_seconds = time_call()
    was_reallocated = bool(previous_samples) and previous_samples[-1] < _LONG_CALL_SECONDS
    if first_seconds >= _LONG_CALL_SECONDS and not was_reallocated:
        return first_seconds
    call_seconds, deadline = list[float](), time.perf_counter() + burst_seconds
    while not call_seconds or time.perf_counter() < deadline:
        call_seconds.append(time_call())
    median = statistics.median(call_seconds)
    # Reallocate the buffers: a fixed placement would bias every round equally and appear significant.
    if median < _LONG_CALL_SECONDS and hasattr(function, "release_memory"):
        function.release_memory()
    return median
