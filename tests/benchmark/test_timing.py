"""Timing tests. They use a fake clock, so that they are independent of the host."""

import random

import pytest

from nestjit.benchmark import timing
from nestjit.benchmark.timing import Timing, time_variants


class FakeClock:
    """A fake `time` module, for a process in which another thread spins until `spin_deadline`."""

    def __init__(self):
        self.now = self.cpu_seconds = self.spin_deadline = 0

    def perf_counter(self):
        return self.now

    def process_time(self):
        return self.cpu_seconds

    def sleep(self, seconds):
        self.cpu_seconds += min(seconds, max(0, self.spin_deadline - self.now))
        self.now += seconds


@pytest.fixture
def clock(monkeypatch):
    monkeypatch.setattr(timing, "time", fake_clock := FakeClock())
    return fake_clock


@pytest.mark.parametrize(("sample_count", "low", "high"), [(6, 1, 6), (9, 2, 8), (20, 6, 15), (100, 40, 61)])
def test_confidence_interval_matches_the_sign_test(sample_count, low, high):
    assert Timing.from_samples(range(sample_count, 0, -1)) == Timing((sample_count + 1) / 2, low, high, sample_count)


@pytest.mark.parametrize(("ratio", "is_noise"), [(1.01, True), (1.05, False)])
def test_paired_samples_detect_a_difference_despite_drift(ratio, is_noise):
    drift = [1 + step / 10 for step in range(20)]
    fast, slow = Timing.from_samples(drift), Timing.from_samples([ratio * seconds for seconds in drift])
    assert slow.low < fast.high
    assert fast.is_within_noise_of(slow) == slow.is_within_noise_of(fast) == is_noise


@pytest.mark.parametrize("round_count", [6, 10, 50])
def test_noise_is_rarely_significant(round_count):
    rng = random.Random(0)
    timings = [Timing.from_samples([rng.lognormvariate(0, 0.3) for _ in range(round_count)]) for _ in range(1000)]
    assert sum(not lhs.is_within_noise_of(rhs) for lhs, rhs in zip(timings[::2], timings[1::2])) < 25


def test_spinning_threads_do_not_slow_the_next_variant(clock):
    def run_blas():
        clock.now += 0.001
        clock.spin_deadline = clock.now + 0.1

    def run_kernel():
        clock.now += 0.002 if clock.now < clock.spin_deadline else 0.001

    assert time_variants({"blas": run_blas, "kernel": run_kernel}, list, 1)["kernel"].high == pytest.approx(0.001)


def test_permanently_spinning_thread_times_out_only_once(clock):
    clock.spin_deadline = 1e9
    time_variants({"a": lambda: clock.sleep(0.001)}, list, 0)
    assert clock.now < 1


def test_buffer_placement_is_not_a_significant_difference(clock):
    rng = random.Random(0)

    class FakeCompiledFunction:
        def __init__(self):
            self.seconds = None

        def __call__(self):
            clock.now += self.seconds or 0.05  # page faults
            self.seconds = self.seconds or rng.uniform(0.002, 0.003)

        def release_memory(self):
            self.seconds = None

    pairs = [
        time_variants({"a": FakeCompiledFunction(), "b": FakeCompiledFunction()}, list, 1).values() for _ in range(20)
    ]
    assert sum(lhs.is_within_noise_of(rhs) for lhs, rhs in pairs) >= 18
    assert max(lhs.high for lhs, _ in pairs) <= 0.003


def test_a_long_call_is_not_repeated_to_warm_up(clock):
    fractions = []
    assert time_variants({"a": lambda: clock.sleep(10)}, list, 1, on_round=fractions.append)["a"].rounds == 6
    assert clock.now < 61
    assert fractions == pytest.approx([round_count / 6 for round_count in range(1, 7)])
