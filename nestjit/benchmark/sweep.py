"""The measurements of `sweep`: a report per size, or per thread count."""

import itertools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from nestjit.benchmark.report import FORMAT_VERSION, ReportData, format_list


@dataclass(frozen=True, repr=False)
class SweepData[Report: ReportData](Mapping[int, Report]):
    """The measurements of one sweep. `sweep[256]` is the report at that point."""

    over: str
    """The swept parameter: "size" or "threads"."""
    reports: Mapping[int, Report]

    def __getitem__(self, point: int) -> Report:
        return self.reports[point]

    def __iter__(self) -> Iterator[int]:
        return iter(self.reports)

    def __len__(self) -> int:
        return len(self.reports)

    @property
    def first_report(self) -> Report:
        return next(iter(self.values()))

    def format_points(self, *points: int) -> str:
        """Return a label for `points`, such as "size 64", "sizes 64 to 512" or "2 threads"."""
        points_text = f"{points[0]} to {points[-1]}" if len(points) > 2 else format_list(points)
        if self.over == "size":
            return f"size{'s' * (len(points) > 1)} {points_text}"
        return f"{points_text} thread{'s' * (points != (1,))}"

    @property
    def verdict(self) -> str:
        """A sentence for each run of consecutive points that have the same fastest variants."""
        sentences = []
        for fastest_names, points in itertools.groupby(self, lambda point: self[point].fastest_names):
            label = self.format_points(*points)
            if len(fastest_names) > 1:
                sentences.append(f"At {label}, {format_list(fastest_names)} are within noise of each other.")
            elif fastest_names:
                predicate = "is fastest" if len(self.first_report.variants) > 1 else "matches the reference"
                sentences.append(f"At {label}, {fastest_names[0]} {predicate}.")
            else:
                sentences.append(f"At {label}, no variant matches the reference.")
        return " ".join(sentences)

    def to_dict(self) -> dict[str, Any]:
        return {
            "format_version": FORMAT_VERSION,
            "function": self.first_report.function,
            "over": self.over,
            "points": [{self.over: point, **report.to_dict()} for point, report in self.items()],
            "verdict": self.verdict,
        }

    def rows(self) -> list[dict[str, Any]]:
        return [{self.over: point, **row} for point, report in self.items() for row in report.rows()]
