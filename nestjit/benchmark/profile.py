"""`f.profile(*args)`: the time, FLOPs and bytes of each loop nest."""

import json
import os
import statistics
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import ClassVar

import numpy as np
from rich import filesize
from rich.console import Group
from rich.text import Text

from nestjit.benchmark.chrome_trace import CallTrace, build_chrome_trace
from nestjit.benchmark.inputs import copy_arguments
from nestjit.benchmark.profile_rows import ProfileGroup, ProfileRow, build_summary_table, format_rate, group_rows
from nestjit.benchmark.report import format_seconds
from nestjit.compiler.dispatcher import Dispatcher
from nestjit.debugging.overview import MIN_SUMMARIZED_NESTS
from nestjit.debugging.source_ops import SourceOps, format_layer_names
from nestjit.display.table import TEXT_WIDTH, TextTable
from nestjit.display.terminal import render_plain_text
from nestjit.ir.dtypes import Array
from nestjit.runtime.counters import EventLog, read_counters
from nestjit.semantics.arguments import convert_arguments
from nestjit.support.program_output import redirect_output
from nestjit.syntax.output_files import write_output_text
lazy from nestjit.benchmark.peaks import Peaks, measure_peaks
lazy from nestjit.display.views import render_profile

_MAX_CALLS = 100
_TIME_BUDGET_SECONDS = 0.25


@dataclass(frozen=True, repr=False)
class Profile:
    HEADINGS: ClassVar = ("line", "op", "time", "share", "FLOPs", "GFLOP/s", "bytes", "GB/s", "kind", "shape", "layer")

    rows: tuple[ProfileRow, ...]
    """The loop nests, in program order."""
    seconds: float
    """The median wall time of a complete call."""
    call_count: int
    """The number of calls over which the medians are taken."""
    thread_count: int | None
    _trace: CallTrace = field(compare=False)

    def __iter__(self) -> Iterator[ProfileRow]:
        return iter(self.rows)

    @property
    def groups(self) -> list[ProfileGroup]:
        """The rows grouped by kind and shape, slowest first."""
        return group_rows(self.rows)

    def summarize(self, peaks: Peaks | None = None) -> TextTable:
        """Return the table of `groups`, with their shares of the roofline. `peaks` are measured by default."""
        return build_summary_table(self.groups, self.seconds, peaks or measure_peaks(self.thread_count))

    def save_trace(self, path: str | os.PathLike[str]) -> None:
        """Write the events of the call with the median time to `path`, as JSON for Perfetto or chrome://tracing."""
        nests = [
            (f"{row.kind} {row.shape}".strip(), {"op": row.op, "line": row.line, "layer": row.layer}) for row in self
        ]
        write_output_text(path, json.dumps(build_chrome_trace(self._trace, nests)) + "\n")

    def format_cells(self) -> list[list[str]]:
        """Return the cells under `HEADINGS`: a row per loop nest, and a last row for the complete call."""
        nest_rows = [
            [
                str(row.line or ""),
                row.op,
                *self._format_measurements(row.seconds, row.flops, row.bytes),
                "" if row.op.rpartition(".")[2] == row.kind or row.op == row.kind else row.kind,
                row.shape,
                format_layer_names([row.layer]),
            ]
            for row in self.rows
        ]
        flops, byte_count = sum(row.flops for row in self.rows), sum(row.bytes for row in self.rows)
        return [*nest_rows, ["", "whole call", *self._format_measurements(self.seconds, flops, byte_count), "", "", ""]]

    @cached_property
    def _summary(self) -> TextTable | None:
        return self.summarize() if len(self.rows) >= MIN_SUMMARIZED_NESTS else None

    def _build_details(self) -> TextTable:
        *nest_rows, total_row = self.format_cells()
        caption = f"Times are medians of {self.call_count} call{'s' * (self.call_count > 1)}."
        fractions = [row.seconds / self.seconds for row in self.rows]
        return TextTable(self.HEADINGS, nest_rows, ("op", "kind", "shape", "layer"), caption, fractions, total_row)

    def __rich__(self) -> Group:
        details = self._build_details()
        return Group(self._summary, Text(), details) if self._summary else Group(details)

    def _repr_html_(self) -> str:
        return render_profile(self._summary, self._build_details())

    def __repr__(self) -> str:
        return render_plain_text(self, TEXT_WIDTH)

    def _format_measurements(self, seconds: float, flops: int, byte_count: int) -> list[str]:
        return [
            format_seconds(seconds),
            f"{seconds / self.seconds:.1%}",
            _format_count(flops),
            format_rate(flops, seconds),
            filesize.decimal(byte_count),
            format_rate(byte_count, seconds),
        ]


def _format_count(count: int) -> str:
    unit, suffix = filesize.pick_unit_and_suffix(count, ["", "k", "M", "G", "T"], 1000)
    return f"{count / unit:.1f} {suffix}" if suffix else str(count)


@redirect_output()
def profile_call(dispatcher: Dispatcher, args: Sequence[object]) -> Profile:
    """Call an instrumented variant of `dispatcher` repeatedly, on copies of its memref arguments and globals."""
    artifact, executable = dispatcher.instrumented_artifact, dispatcher.load_instrumented()
    function, origins = artifact.signature.create_declaration(), artifact.profiled_ops
    arguments, call = convert_arguments(function, args), executable.get_caller()

    def copy_written_arguments() -> list[Array]:
        copies = enumerate(copy_arguments(function, arguments))
        return [array.copy() if index in artifact.abi.donated_arguments else array for index, array in copies]

    call(*copy_written_arguments())  # Warm-up: starts the threads and allocates the slots.
    teams = executable.workspace.teams
    event_log = EventLog(teams, len(origins))
    read_counters(teams, len(origins))
    traces, nest_seconds = list[CallTrace](), []
    deadline = time.perf_counter() + _TIME_BUDGET_SECONDS
    while not traces or (len(traces) < _MAX_CALLS and time.perf_counter() < deadline):
        copies = copy_written_arguments()
        start = time.clock_gettime_ns(time.CLOCK_MONOTONIC)
        call(*copies)
        duration = time.clock_gettime_ns(time.CLOCK_MONOTONIC) - start
        counters, events = read_counters(teams, len(origins)), event_log.take_events()
        dropped_count = int(counters.execution_counts.sum()) - len(events)
        traces.append(CallTrace(artifact.signature.name, start, duration, events, dropped_count))
        nest_seconds.append(counters.seconds)
    source_ops, medians, rows = SourceOps(dispatcher.source_module), np.median(nest_seconds, axis=0).tolist(), []
    for index, (origin, median) in enumerate(zip(origins, medians)):
        location, (flops, byte_count, integer_ops) = origin.location, counters.work[index].tolist()
        rows.append(
            ProfileRow(
                origin.op_name,
                location.line if location else None,
                median,
                flops,
                byte_count,
                location,
                integer_ops,
                *source_ops.describe_nest(origin),
                int(counters.execution_counts[index]),
                int(counters.thread_counts[index]),
            )
        )
    traces.sort(key=lambda trace: trace.duration_nanoseconds)
    seconds = 1e-9 * statistics.median(trace.duration_nanoseconds for trace in traces)
    return Profile(tuple(rows), seconds, len(traces), dispatcher.options.thread_count, traces[len(traces) // 2])
