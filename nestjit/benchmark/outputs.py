"""`Report` and `Sweep`: measurements as tables, files and charts."""

import json
import os
from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any

lazy from matplotlib.figure import Figure

from nestjit.benchmark.report import ReportData
from nestjit.benchmark.sweep import SweepData
from nestjit.ir.errors import ArgumentError
from nestjit.syntax.output_files import write_output_text
lazy from nestjit.benchmark.charts.bars import draw_bar_chart
lazy from nestjit.benchmark.charts.curves import draw_curves
lazy from nestjit.benchmark.charts.figure import save_figure
lazy from nestjit.benchmark.charts.roofline import draw_roofline
lazy from nestjit.benchmark.peaks import Peaks
lazy from nestjit.benchmark.tables import build_report_table, build_sweep_table
lazy from nestjit.display.result_table import ResultTable
lazy from nestjit.display.terminal import render_plain_text

type FilePath = str | os.PathLike[str]


class _ExportMixin(ABC):
    @abstractmethod
    def to_dict(self) -> dict[str, Any]: ...

    @abstractmethod
    def rows(self) -> list[dict[str, Any]]:
        """Return a flat record per timing, suitable for `pandas.DataFrame` and `csv.DictWriter`."""

    @abstractmethod
    def _build_table(self) -> ResultTable: ...

    @abstractmethod
    def _draw_roofline(self, peaks: Peaks | None) -> Figure: ...

    def to_json(self) -> str:
        return json.dumps(self.to_dict(), indent=2, allow_nan=False)

    def to_html(self) -> str:
        """Return a self-contained HTML page."""
        return self._build_table().render_page()

    def save(self, path: FilePath) -> None:
        """Write a .json file, which `load_report` reads, or an .html file, depending on the suffix of `path`."""
        serialize = {".json": self.to_json, ".html": self.to_html}.get(Path(path).suffix.lower())
        if serialize is None:
            raise ArgumentError(f"expected a .json or .html path, got {os.fspath(path)!r}; for an image, use plot()")
        write_output_text(path, serialize() + "\n")

    def plot_roofline(self, path: FilePath | None = None, *, peaks: Peaks | None = None) -> Figure:
        """Plot each variant's rate on a roofline, and save it to `path`, if any. `peaks` are measured by default."""
        return save_figure(self._draw_roofline(peaks), path)

    def __rich__(self) -> ResultTable:
        return self._build_table()

    def _repr_html_(self) -> str:
        return self._build_table().render_html()

    def __repr__(self) -> str:
        return render_plain_text(self)


class Report(ReportData, _ExportMixin):
    """The result of `compare`, displayed as a table. `report["auto"]` is the variant of that name."""

    def plot(self, path: FilePath | None = None) -> Figure:
        """Plot each median and its confidence interval as a bar, and save the chart to `path`, if any."""
        return save_figure(draw_bar_chart(self), path)

    def _draw_roofline(self, peaks: Peaks | None) -> Figure:
        return draw_roofline({"": self}, peaks)

    def _build_table(self) -> ResultTable:
        return build_report_table(self)


class Sweep(SweepData[Report], _ExportMixin):
    """The result of `sweep`, displayed as a table. `sweep[256]` is the report at that point."""

    def plot(self, path: FilePath | None = None, *, metric: str = "seconds") -> Figure:
        """Plot `metric` ("seconds", "speedup", "gflops" or "gbps") per variant, and save it to `path`, if any."""
        return save_figure(draw_curves(self, metric), path)

    def _draw_roofline(self, peaks: Peaks | None) -> Figure:
        return draw_roofline({self.format_points(point): report for point, report in self.items()}, peaks)

    def _build_table(self) -> ResultTable:
        return build_sweep_table(self)
