"""The rows of a profile, and their summary by kind and shape."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from nestjit.benchmark.report import format_seconds
from nestjit.benchmark.work import Work
from nestjit.debugging.overview import MAX_SUMMARY_ROWS, format_group_count
from nestjit.debugging.source_ops import format_layer_names, format_line_numbers
from nestjit.display.table import TextTable
from nestjit.ir.errors import Location
lazy from nestjit.benchmark.peaks import Peaks

_HEADINGS = ("time", "share", "count", "kind", "shape", "GFLOP/s", "GB/s", "roofline", "layer", "lines")


class ProfileRow(NamedTuple):
    """The measurements of one loop nest during one call."""

    op: str
    line: int | None
    seconds: float
    flops: int
    bytes: int
    location: Location | None
    integer_ops: int
    kind: str
    shape: str
    layer: str
    element: str
    """The type of the op's first input, which selects the peak rate."""
    execution_count: int
    """The number of times that the nest ran, over all threads. Each tile is one execution."""
    thread_count: int

    def compute_minimum_seconds(self, peaks: Peaks) -> float:
        """Return the roofline bound. The working set is that of the concurrent tiles, which may fit in a cache."""
        round_count = max(1, self.execution_count // self.thread_count)
        is_integer = self.integer_ops > self.flops
        element = self.element if self.element.startswith("i") == is_integer else "f32"
        work = Work(max(self.flops, self.integer_ops) // round_count, self.bytes // round_count, element)
        return round_count * peaks.compute_minimum_seconds(work)


class ProfileGroup(NamedTuple):
    """The rows with the same kind and shape, such as one op of each repeated layer."""

    kind: str
    shape: str
    seconds: float
    rows: tuple[ProfileRow, ...]

    def compute_roofline_share(self, peaks: Peaks) -> float:
        return sum(row.compute_minimum_seconds(peaks) for row in self.rows) / self.seconds if self.seconds else 0


def group_rows(rows: Iterable[ProfileRow]) -> list[ProfileGroup]:
    """Group the rows that ran, slowest group first."""
    rows_by_key = defaultdict[tuple[str, str], list[ProfileRow]](list)
    for row in rows:
        if row.execution_count:
            rows_by_key[row.kind, row.shape].append(row)
    groups = (ProfileGroup(*key, sum(row.seconds for row in rows), tuple(rows)) for key, rows in rows_by_key.items())
    return sorted(groups, key=lambda group: group.seconds, reverse=True)


def format_rate(count: int, seconds: float) -> str:
    return f"{count / seconds / 1e9:.1f}" if count and seconds else ""


def build_summary_table(groups: Sequence[ProfileGroup], call_seconds: float, peaks: Peaks) -> TextTable:
    cells = [
        [
            format_seconds(group.seconds),
            f"{group.seconds / call_seconds:.1%}",
            str(len(group.rows)),
            group.kind,
            group.shape,
            format_rate(sum(row.flops for row in group.rows), group.seconds),
            format_rate(sum(row.bytes for row in group.rows), group.seconds),
            f"{group.compute_roofline_share(peaks):.0%}",
            format_layer_names(row.layer for row in group.rows),
            format_line_numbers([row.line for row in group.rows]),
        ]
        for group in groups[:MAX_SUMMARY_ROWS]
    ]
    counts = format_group_count(sum(len(group.rows) for group in groups), len(groups))
    caption = f"{counts} A whole call takes {format_seconds(call_seconds)}."
    caption += " The CPU was contended, so roofline shares are likely overestimated." * peaks.is_disturbed
    fractions = [group.seconds / call_seconds for group in groups]
    return TextTable(_HEADINGS, cells, ("kind", "shape", "layer", "lines"), caption, fractions)
