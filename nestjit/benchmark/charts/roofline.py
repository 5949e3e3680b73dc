"""The roofline chart: each variant's rate against arithmetic intensity, below the host's ceilings."""

from collections.abc import Mapping

from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import StrMethodFormatter

from nestjit.benchmark.charts.figure import (
    GRAY,
    create_chart,
    format_variant_name,
    get_background_color,
    get_foreground_color,
    get_series_style,
    label_log_axis,
)
from nestjit.benchmark.environment import describe_environment
from nestjit.benchmark.peaks import Peaks, measure_peaks
from nestjit.benchmark.report import ReportData, format_significant
from nestjit.benchmark.tables import describe_machine, format_signature, get_rate_unit
from nestjit.benchmark.work import Work
from nestjit.ir.errors import ArgumentError

_LEVEL_STYLES = ((0, (1, 3)), (0, (2, 2)), (0, (5, 2)), "solid")


def draw_roofline(reports: Mapping[str, ReportData], peaks: Peaks | None) -> Figure:
    """Return the roofline chart of `reports`, whose keys label the points of a sweep."""
    if len({report.environment["threads"] for report in reports.values()}) > 1:
        raise ArgumentError("a roofline requires a single thread count; select one, as in sweep[2].plot_roofline()")
    points = {
        label: (report, work)
        for label, report in reports.items()
        if (work := report.work) and work.flops and work.bytes and report.winner
    }
    if not points:
        raise ArgumentError("a roofline requires nonzero FLOP and byte counts, and a matching variant")
    last_label, (last_report, last_work) = [*points.items()][-1]
    peaks = peaks or _measure_report_peaks(last_report)
    intensities = [work.flops / work.bytes for _, work in points.values()]
    bounds = [work.flops / peaks.compute_minimum_seconds(work) / 1e9 for _, work in points.values()]

    caption = f"{format_signature(last_report)} on {describe_machine(last_report.environment)}"
    chart, axes = create_chart(_format_title(last_label, last_report, last_work, peaks), caption, 4.6)
    legend: list[tuple[Artist, str]] = []
    for index, name in enumerate(variant.name for variant in last_report):
        rates = [report[name].gflops or float("nan") for report, _ in points.values()]
        if any(report[name].matches for report, _ in points.values()):
            [line] = axes.plot(intensities, rates, linewidth=int(len(points) > 1), **get_series_style(index))
            rate_text = f", {format_significant(rates[0])} {get_rate_unit(last_report)}" if len(points) == 1 else ""
            legend.append((line, format_variant_name(name) + rate_text))
    [bound_markers] = axes.plot(
        intensities, bounds, "_", color=get_foreground_color(), markersize=14, markeredgewidth=2
    )
    legend += [
        (bound_markers, "bound at this size"),
        *_draw_ceilings(axes, peaks, last_work, min(intensities), max(intensities)),
    ]
    if len(points) > 1:
        for point_index in (0, -1):
            label_position = intensities[point_index], bounds[point_index]
            annotation = axes.annotate(
                [*points][point_index], label_position, (0, 8), textcoords="offset points", ha="center", size="small"
            )
            annotation.set_bbox({"color": get_background_color(), "pad": 1})

    measured_rates = [variant.gflops for report, _ in points.values() for variant in report if variant.gflops]
    axes.set_ylim(
        min(*measured_rates, *bounds) / 3, 2 * max(*measured_rates, peaks.get_arithmetic_rate(last_work.element) / 1e9)
    )
    axes.set(xlabel=f"{last_work.unit}s for each byte of inputs and outputs", ylabel=get_rate_unit(last_report))
    for axis in (axes.xaxis, axes.yaxis):
        label_log_axis(axis, StrMethodFormatter("{x:g}"))
    axes.grid(alpha=0.2)
    chart.add_legend(legend)
    return chart


def _measure_report_peaks(report: ReportData) -> Peaks:
    cpu_name, thread_count = report.environment["cpu"], report.environment["threads"]
    if (
        cpu_name != describe_environment(None)["cpu"]
        or (peaks := measure_peaks(thread_count)).thread_count != thread_count
    ):
        raise ArgumentError(f"cannot measure the peaks of another machine ({cpu_name}, {thread_count} threads)")
    return peaks


def _format_title(label: str, report: ReportData, work: Work, peaks: Peaks) -> str:
    winner, minimum_seconds = report.winner, peaks.compute_minimum_seconds(work)
    assert winner and winner.timing
    bottleneck = "memory bandwidth" if minimum_seconds == peaks.compute_memory_seconds(work.bytes) else "arithmetic"
    title = f"{winner.name} reaches {minimum_seconds / winner.timing.median:.0%} of the bound that {bottleneck} sets."
    title = f"At {label}, {title}" if label else title
    return title + " The CPU was contended, so the peaks are likely underestimated." * peaks.is_disturbed


def _draw_ceilings(
    axes: Axes, peaks: Peaks, work: Work, min_intensity: float, max_intensity: float
) -> list[tuple[Artist, str]]:
    """Draw the ceilings, and return their legend entries. The x range covers all ridge points and intensities."""
    peak = peaks.get_arithmetic_rate(work.element) / 1e9
    ridge_points = [peak * 1e9 / level.bandwidth for level in peaks.levels]
    x_min, x_max = min(min_intensity, *ridge_points) / 4, max(max_intensity, *ridge_points) * 4
    axes.set(xscale="log", yscale="log", xlim=(x_min, x_max))
    [arithmetic_line] = axes.plot(
        [min(ridge_points), x_max], [peak, peak], color=get_foreground_color(), linewidth=1, zorder=1
    )
    legend: list[tuple[Artist, str]] = [
        (arithmetic_line, f"{work.element} peak, {format_significant(peak)} G{work.unit}/s")
    ]
    for level, ridge_point, style in zip(peaks.levels, ridge_points, _LEVEL_STYLES):
        [bandwidth_line] = axes.plot(
            [x_min, ridge_point], [peak * x_min / ridge_point, peak], color=GRAY, lw=1, linestyle=style, zorder=1
        )
        legend.append((bandwidth_line, f"{level.name}, {format_significant(level.bandwidth / 1e9)} GB/s"))
    return legend
