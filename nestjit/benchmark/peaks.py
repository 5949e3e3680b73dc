"""The ceilings of a roofline: the host's measured arithmetic throughput and bandwidth per memory level."""

import ctypes
import statistics
import threading
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from nestjit.backend.intrinsics.memory import load, store, store_nontemporal
from nestjit.backend.intrinsics.values import ELEMENTWISE
from nestjit.backend.kernel import Kernel, resident_kernel
from nestjit.backend.loader import load_resident_kernel
from nestjit.benchmark.work import Work
from nestjit.ir.types import F32, I32
from nestjit.loop_ir.ast import VectorType
from nestjit.runtime.blocks import MemoryBlock
from nestjit.runtime.threading_layer import resolve_thread_count
from nestjit.support.progress import show_progress
from nestjit.target.host import get_host_target
from nestjit.target.model import CACHE_LINE_BYTES

_SAMPLE_COUNT = 4
_MIN_SAMPLE_SECONDS = 0.005
_MIN_CPU_UTILIZATION = 0.7
_MAX_WORKING_SET_BYTES = 1 << 30
_FILL_BYTE = 0x3C
"""Four such bytes form a normal f32. Zeros are unsuitable, because hardware has fast paths for them."""


class MemoryLevel(NamedTuple):
    name: str
    bandwidth: float
    """In bytes per second."""
    inner_cache_bytes: int
    """The total capacity of the cache levels between this level and the cores."""


@dataclass(frozen=True)
class Peaks:
    thread_count: int
    flops: float
    """The FLOP/s of f32 multiply-adds."""
    levels: tuple[MemoryLevel, ...]
    dot_group: int
    """The number of narrow-integer multiply-adds that have the cost of one f32 multiply-add."""
    is_disturbed: bool = False
    """Whether CPU contention was high during the measurement, so that the peaks are likely underestimated."""

    def get_arithmetic_rate(self, element: str) -> float:
        return self.flops * {"f64": 0.5, "i64": 0.5, "i16": 2, "i8": self.dot_group}.get(element, 1)

    def compute_memory_seconds(self, size_bytes: int) -> float:
        """Return the lower bound on the time to access `size_bytes` bytes in repeated calls.

        Even with optimal reuse, the bytes that exceed the capacity of the inner caches are transferred from each level.
        """
        return max((size_bytes - level.inner_cache_bytes) / level.bandwidth for level in self.levels)

    def compute_minimum_seconds(self, work: Work) -> float:
        return max(work.flops / self.get_arithmetic_rate(work.element), self.compute_memory_seconds(work.bytes))


def measure_peaks(thread_count: int | None = None) -> Peaks:
    """Measure the peaks on `thread_count` threads (default: all).

    This takes a few seconds. The result is cached unless `is_disturbed` is set.
    """
    thread_count = resolve_thread_count(thread_count)
    if thread_count not in _peaks_by_thread_count or _peaks_by_thread_count[thread_count].is_disturbed:
        _peaks_by_thread_count[thread_count] = _run_microbenchmarks(thread_count)
    return _peaks_by_thread_count[thread_count]


_peaks_by_thread_count: dict[int, Peaks] = {}


def _run_microbenchmarks(thread_count: int) -> Peaks:
    target = get_host_target()
    l1_bytes, l2_bytes = target.l1_bytes * thread_count, target.l2_bytes * thread_count
    total_cache_bytes = l1_bytes + l2_bytes + target.l3_bytes
    # Each level is timed on a working set that fits in it, but exceeds the inner levels.
    working_sets = [
        ("L1", l1_bytes // 2, 0),
        ("L2", min(4 * l1_bytes, l2_bytes // 2), l1_bytes),
        ("L3", min(3 * l2_bytes, total_cache_bytes // 2), l1_bytes + l2_bytes),
        ("memory", min(4 * total_cache_bytes, _MAX_WORKING_SET_BYTES), total_cache_bytes),
    ]
    levels = []
    with (
        ThreadPoolExecutor(thread_count) as pool,
        show_progress("Measuring the host's peak rates", len(working_sets)) as advance,
    ):
        timer = _KernelTimer(pool, thread_count, max(size_bytes for _, size_bytes, _ in working_sets))
        flops = max(
            timer.measure_peak_rate(
                _run_multiply_adds, (), 2 * _ACCUMULATOR_VECTOR.row_count * _ACCUMULATOR_VECTOR.lane_count
            )
            for _ in range(_SAMPLE_COUNT)
        )
        for name, size_bytes, inner_cache_bytes in working_sets:
            levels.append(MemoryLevel(name, max(timer.measure_bandwidths(size_bytes)), inner_cache_bytes))
            advance()
    is_disturbed = statistics.mean(timer.cpu_utilizations) < _MIN_CPU_UTILIZATION
    dot_group = max(dot_product.group_size for dot_product in target.dot_products)
    return Peaks(thread_count, flops, tuple(levels), dot_group, is_disturbed)


class _KernelTimer:
    """Runs a microbenchmark kernel on several threads, each with a private memory block."""

    def __init__(self, pool: ThreadPoolExecutor, thread_count: int, size_bytes: int) -> None:
        self._pool, self._blocks = pool, [MemoryBlock(size_bytes // thread_count) for _ in range(thread_count)]
        for block in self._blocks:
            block.storage[:] = _FILL_BYTE
        self.cpu_utilizations: list[float] = []
        """For each thread in each sample, its CPU time divided by the wall time."""

    def measure_bandwidths(self, working_set_bytes: int) -> Iterator[float]:
        """Yield the bandwidth of each access pattern, since the fastest mix of loads and stores depends on the CPU."""
        word_count = (
            working_set_bytes
            // (len(self._blocks) * _STREAM_COUNT * CACHE_LINE_BYTES)
            * _STREAM_COUNT
            * _WORDS_PER_LINE
        )
        size_bytes = 4 * word_count
        yield self.measure_peak_rate(
            _read_memory, (word_count, _STREAM_COUNT * _WORDS_PER_LINE, _WORDS_PER_LINE), size_bytes
        )
        yield self.measure_peak_rate(
            _read_memory, (word_count // _STREAM_COUNT, _WORDS_PER_LINE, word_count // _STREAM_COUNT), size_bytes
        )
        for is_nontemporal in (False, True):
            yield self.measure_peak_rate(_fill_memory, (word_count, is_nontemporal), size_bytes)
            yield self.measure_peak_rate(_copy_memory, (word_count // 2, is_nontemporal), size_bytes)
            yield self.measure_peak_rate(_add_arrays, (word_count // _STREAM_COUNT, is_nontemporal), size_bytes)

    def measure_peak_rate(self, kernel: Kernel, parameters: Sequence[int], work_per_pass: int) -> float:
        """Return the peak rate of `kernel`. `work_per_pass` is the FLOPs or bytes of one pass on one thread."""
        pass_count, samples = 1, list[float]()
        while len(samples) < _SAMPLE_COUNT:
            samples.append(self._time_kernel(kernel, pass_count, parameters))
            if samples[-1] < _MIN_SAMPLE_SECONDS:
                pass_count, samples = pass_count * 3, []
        return work_per_pass * pass_count * len(self._blocks) / min(samples)

    def _time_kernel(self, kernel: Kernel, pass_count: int, parameters: Sequence[int]) -> float:
        call = ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.c_int64, ctypes.c_int64)(load_resident_kernel(kernel))
        frame, barrier = np.array([pass_count, *parameters], np.int64), threading.Barrier(len(self._blocks))

        def run_kernel(block: MemoryBlock) -> tuple[float, float, float]:
            barrier.wait()
            cpu_start, start = time.thread_time(), time.perf_counter()
            call(block.address, frame.ctypes.data)
            return start, time.perf_counter(), time.thread_time() - cpu_start

        starts, ends, cpu_times = zip(*self._pool.map(run_kernel, self._blocks))
        seconds: float = max(ends) - min(starts)
        if seconds >= _MIN_SAMPLE_SECONDS:
            self.cpu_utilizations += [cpu_seconds / seconds for cpu_seconds in cpu_times]
        return seconds


_STREAM_COUNT, _WORDS_PER_LINE = 4, CACHE_LINE_BYTES // 4
_LINE_VECTOR, _STREAMS_VECTOR = VectorType(I32, 1, _WORDS_PER_LINE), VectorType(I32, _STREAM_COUNT, _WORDS_PER_LINE)
_OPERAND_VECTOR = VectorType(F32, 1, get_host_target().get_lane_count(4))
_ACCUMULATOR_VECTOR = VectorType(F32, get_host_target().vector_register_count * 3 // 4, _OPERAND_VECTOR.lane_count)
_multiply_add, _addi = ELEMENTWISE["multiply_add"], ELEMENTWISE["addi"]


@resident_kernel
def _run_multiply_adds(memory: int, pass_count: int) -> None:
    accumulators, operand = (
        load(_ACCUMULATOR_VECTOR, memory, 0, row_stride=_WORDS_PER_LINE),
        load(_OPERAND_VECTOR, memory, 0),
    )
    for _ in range(pass_count):
        accumulators = _multiply_add(operand, operand, accumulators)
    store(accumulators, _ACCUMULATOR_VECTOR, memory, 0, row_stride=_WORDS_PER_LINE)


@resident_kernel
def _read_memory(memory: int, pass_count: int, stop: int, step: int, stream_stride: int) -> None:
    accumulators = load(_STREAMS_VECTOR, memory, 0, row_stride=_WORDS_PER_LINE)
    for _ in range(pass_count):
        for offset in range(0, stop, step):
            accumulators = _addi(accumulators, load(_STREAMS_VECTOR, memory, offset, row_stride=stream_stride))
    store(accumulators, _STREAMS_VECTOR, memory, 0, row_stride=_WORDS_PER_LINE)


@resident_kernel
def _fill_memory(memory: int, pass_count: int, word_count: int, is_nontemporal: int) -> None:
    line = load(_LINE_VECTOR, memory, 0)
    for _ in range(pass_count):
        for offset in range(0, word_count, _WORDS_PER_LINE):
            store_nontemporal(line, _LINE_VECTOR, memory, offset, condition=is_nontemporal != 0)


@resident_kernel
def _copy_memory(memory: int, pass_count: int, array_words: int, is_nontemporal: int) -> None:
    for _ in range(pass_count):
        for offset in range(0, array_words, _WORDS_PER_LINE):
            store_nontemporal(
                load(_LINE_VECTOR, memory, offset),
                _LINE_VECTOR,
                memory,
                array_words + offset,
                condition=is_nontemporal != 0,
            )


@resident_kernel
def _add_arrays(memory: int, pass_count: int, array_words: int, is_nontemporal: int) -> None:
    for _ in range(pass_count):
        for offset in range(0, array_words, _WORDS_PER_LINE):
            total = _addi(load(_LINE_VECTOR, memory, offset), load(_LINE_VECTOR, memory, array_words + offset))
            total = _addi(total, load(_LINE_VECTOR, memory, 2 * array_words + offset))
            store_nontemporal(total, _LINE_VECTOR, memory, 3 * array_words + offset, condition=is_nontemporal != 0)
