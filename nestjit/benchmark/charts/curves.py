"""The line chart of a sweep, with a curve per variant."""

import math
import statistics
from collections.abc import Sequence

from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from nestjit.benchmark.charts.figure import create_chart, format_variant_name, get_series_style, label_log_axis
from nestjit.benchmark.report import ReportData, Variant
from nestjit.benchmark.sweep import SweepData
from nestjit.benchmark.tables import describe_machine, get_rate_unit
from nestjit.ir.errors import ArgumentError

_MAX_TICKS = 10


def draw_curves[Report: ReportData](sweep: SweepData[Report], metric: str) -> Figure:
    first_report, points = sweep.first_report, list(sweep)
    axis_labels = {
        "seconds": "median time of a call",
        "speedup": f"speed-up over {format_variant_name(first_report.baseline or 'the baseline')}",
        "gflops": get_rate_unit(sweep[points[-1]]),
        "gbps": "GB/s",
    }
    if metric not in axis_labels:
        raise ArgumentError(f"unknown metric {metric!r}; expected one of {', '.join(map(repr, axis_labels))}")
    host_description = (
        first_report.environment["cpu"] if sweep.over == "threads" else describe_machine(first_report.environment)
    )
    chart, axes = create_chart(
        sweep.verdict, f"@{first_report.function} on {host_description}. Bands are 95% intervals.", 4.4
    )
    legend: list[tuple[Artist, str]] = []
    for index, name in enumerate(variant.name for variant in first_report):
        values, lower_bounds, upper_bounds = zip(
            *(_compute_metric_interval(report[name], metric) for report in sweep.values())
        )
        [line] = axes.plot(points, values, **get_series_style(index))
        axes.fill_between(points, lower_bounds, upper_bounds, color=line.get_color(), alpha=0.2, linewidth=0)
        has_mismatch = not all(report[name].matches for report in sweep.values())
        legend.append((line, format_variant_name(name) + "\n(mismatches omitted)" * has_mismatch))
    chart.add_legend(legend)
    _configure_x_axis(axes, points)
    axes.set(xlabel=sweep.over, ylabel=axis_labels[metric])
    if metric == "seconds" and sweep.over == "size" and any(report.winner for report in sweep.values()):
        axes.set_yscale("log")
        label_log_axis(axes.yaxis, EngFormatter("s"))
    else:
        axes.set_ylim(bottom=0)
        axes.yaxis.set_major_formatter(EngFormatter("s") if metric == "seconds" else "{x:g}")
    axes.grid(alpha=0.3)
    return chart


def _compute_metric_interval(variant: Variant, metric: str) -> tuple[float, float, float]:
    """Return the value of `metric` and the bounds of its interval. NaN leaves a gap in the curve."""
    timing, value = variant.timing, variant.median_seconds if metric == "seconds" else getattr(variant, metric)
    if not variant.matches or timing is None or value is None:
        return math.nan, math.nan, math.nan
    if metric == "seconds":
        return value, timing.low, timing.high
    return value, value * timing.median / timing.high, value * timing.median / timing.low


def _configure_x_axis(axes: Axes, points: Sequence[int]) -> None:
    """Set the ticks of the x axis, and a logarithmic scale if that spaces `points` more evenly."""
    if len(points) > 2 and points[0] > 0:
        median = statistics.median(points)
        if abs(median - statistics.geometric_mean(points)) < abs(median - statistics.mean(points)):
            axes.set_xscale("log")
    ticks = points[:: math.ceil(len(points) / _MAX_TICKS)]
    axes.set_xticks(ticks, [f"{tick:,}" for tick in ticks])
    axes.set_xticks([], minor=True)
