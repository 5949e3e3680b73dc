import math

import pytest

from nestjit.benchmark.peaks import MemoryLevel, Peaks, measure_peaks
from nestjit.benchmark.work import Work

PEAKS = Peaks(1, 100, (MemoryLevel("L1", 100, 0), MemoryLevel("memory", 10, 1000)), 4)


@pytest.mark.parametrize(
    ("work", "expected_seconds"),
    [
        (Work(0, 1000), 10),
        (Work(0, 1050), 10.5),
        (Work(0, 3000), 200),
        (Work(4000, 1000), 40),
        (Work(4000, 0, "f64"), 80),
        (Work(4000, 0, "i8"), 10),
    ],
)
def test_memory_level_bounds_only_bytes_that_exceed_inner_caches(work, expected_seconds):
    assert PEAKS.compute_minimum_seconds(work) == expected_seconds


def test_every_peak_is_positive_and_finite():
    peaks = measure_peaks(1)
    assert [level.name for level in peaks.levels] == ["L1", "L2", "L3", "memory"]
    assert all(0 < rate < math.inf for rate in (peaks.flops, *(level.bandwidth for level in peaks.levels)))
