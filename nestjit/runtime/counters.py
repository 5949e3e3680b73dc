"""The profiler's counters. They are stored backwards from the end of each workspace row, so each thread has its own."""

import time
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir

from nestjit.backend.intrinsics.definition import WORD, CodegenContext, as_word, define_intrinsic
from nestjit.backend.intrinsics.words import call_c_function, create_frame, load_word, store_word
from nestjit.ir.dtypes import Array
from nestjit.runtime.workspace_layout import ROW_BYTES

_NANOSECONDS, _START, _EXECUTIONS, *_WORK_FIELDS = _FIELDS = range(6)
_EVENT_LOG, _EVENT_CURSOR, _EVENT_END = -1, 0, 1
"""A pseudo-counter precedes the counters. Its fields are the addresses of the unused part of the row's event buffer."""
_EVENT_WORDS = 4
_MAX_EVENTS_PER_ROW = 100_000


class CounterValues(NamedTuple):
    """Each array has an entry for each counter."""

    seconds: Array
    work: Array
    """FLOPs, bytes and integer ops."""
    execution_counts: Array
    thread_counts: Array


def count_counter_slots(counter_count: int) -> int:
    """Return the number of extra slots, of two words each, that hold `counter_count` counters."""
    return (counter_count + 1) * len(_FIELDS) // 2 if counter_count else 0


def _locate_field(context: CodegenContext, row: Any, counter: int, field: int) -> tuple[ir.Value, int]:
    """Return the address of the end of `row`, and the field's word index relative to it."""
    end = context.builder.add(as_word(row), load_word.build(context, row, ROW_BYTES))
    return end, -1 - (counter + 1) * len(_FIELDS) - field


def _load_field(context: CodegenContext, row: Any, counter: int, field: int) -> ir.Value:
    return load_word.build(context, *_locate_field(context, row, counter, field))


def _increment_field(context: CodegenContext, row: Any, counter: int, field: int, increment: ir.Value) -> None:
    total = context.builder.add(_load_field(context, row, counter, field), increment)
    store_word.build(context, *_locate_field(context, row, counter, field), total)


def _read_clock(context: CodegenContext) -> ir.Value:
    timespec = create_frame(context, [0, 0])
    call_c_function(context, "clock_gettime", time.CLOCK_MONOTONIC, timespec)
    seconds, nanoseconds = (load_word.build(context, timespec, index) for index in range(2))
    return context.builder.add(context.builder.mul(seconds, WORD(10**9)), nanoseconds)


@define_intrinsic(lambda *_: None)
def start_clock(context: CodegenContext, row: Any, counter: int) -> None:
    store_word.build(context, *_locate_field(context, row, counter, _START), _read_clock(context))


@define_intrinsic(lambda *_: None)
def stop_clock(context: CodegenContext, row: Any, counter: int) -> None:
    builder, stop, start = context.builder, _read_clock(context), _load_field(context, row, counter, _START)
    _increment_field(context, row, counter, _NANOSECONDS, builder.sub(stop, start))
    _increment_field(context, row, counter, _EXECUTIONS, WORD(1))
    cursor, end = (_load_field(context, row, _EVENT_LOG, field) for field in (_EVENT_CURSOR, _EVENT_END))
    with builder.if_then(builder.icmp_unsigned("<", cursor, end)):
        for index, word in enumerate((WORD(counter), start, stop, call_c_function(context, "pthread_self"))):
            store_word.build(context, cursor, index, word)
        _increment_field(context, row, _EVENT_LOG, _EVENT_CURSOR, WORD(8 * _EVENT_WORDS))


@define_intrinsic(lambda *_: None)
def count_work(context: CodegenContext, row: Any, counter: int, flops: Any, byte_count: Any, integer_ops: Any) -> None:
    for field, increment in zip(_WORK_FIELDS, (flops, byte_count, integer_ops)):
        _increment_field(context, row, counter, field, as_word(increment))


def _view_counters(rows: Array, counter_count: int) -> Array:
    """Return a view of the counters of `rows`, with the axes (row, counter, field)."""
    words = rows[:, ::-1][:, len(_FIELDS) :][:, : counter_count * len(_FIELDS)]
    return words.reshape(len(rows), counter_count, len(_FIELDS))


def read_counters(teams: Sequence[Array], counter_count: int) -> CounterValues:
    """Return the values of the counters, and reset them.

    The rows of one team run concurrently, so their times are averaged.
    """
    seconds, totals = np.zeros(counter_count), np.zeros((counter_count, len(_FIELDS)), np.int64)
    thread_counts = np.ones(counter_count, np.int64)
    for rows in teams:
        counters = _view_counters(rows, counter_count)
        active_row_counts = np.maximum(1, np.count_nonzero(counters[..., _EXECUTIONS], axis=0))
        seconds += 1e-9 * counters[..., _NANOSECONDS].sum(axis=0) / active_row_counts
        thread_counts = np.maximum(thread_counts, active_row_counts)
        totals += counters.sum(axis=0)
        counters[:] = 0
    return CounterValues(seconds, totals[:, _WORK_FIELDS], totals[:, _EXECUTIONS], thread_counts)


class EventLog:
    """A buffer for each row, in which `stop_clock` records (counter, start, stop, thread ID) until it is full.

    The rows point into the buffers, so it must outlive the last call on `teams`.
    """

    def __init__(self, teams: Sequence[Array], counter_count: int) -> None:
        """Size the buffers from the counters of a previous call, which must not have been reset."""
        self._buffers: list[tuple[Array, Array]] = []
        for rows in teams if counter_count else ():
            event_count = int(_view_counters(rows, counter_count)[..., _EXECUTIONS].sum())
            shape = min(2 * event_count, _MAX_EVENTS_PER_ROW), _EVENT_WORDS
            self._buffers += [(row[::-1], np.empty(shape, np.int64)) for row in rows]
        self._rewind_cursors()

    def _rewind_cursors(self) -> None:
        for fields, buffer in self._buffers:
            fields[_EVENT_CURSOR], fields[_EVENT_END] = buffer.ctypes.data, buffer.ctypes.data + buffer.nbytes

    def take_events(self) -> Array:
        """Return the recorded events, and clear the buffers."""
        recorded = (
            buffer[: (fields[_EVENT_CURSOR] - buffer.ctypes.data) // (8 * _EVENT_WORDS)]
            for fields, buffer in self._buffers
        )
        events = np.concatenate([np.empty((0, _EVENT_WORDS), np.int64), *recorded])
        self._rewind_cursors()
        return events
