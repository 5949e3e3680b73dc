"""The bar chart of one report."""

from matplotlib.figure import Figure

from nestjit.benchmark.charts.figure import (
    MISMATCH_COLOR,
    SLOWER_COLOR,
    create_chart,
    format_variant_name,
    get_background_color,
    get_foreground_color,
)
from nestjit.benchmark.report import ReportData, Variant, format_seconds, format_significant, select_time_unit
from nestjit.benchmark.tables import describe_machine, format_signature

_FASTEST_COLOR = "#3d9bd9"


def draw_bar_chart(report: ReportData) -> Figure:
    variant_count, fastest_names = len(report.variants), report.fastest_names
    caption = f"{format_signature(report)} on {describe_machine(report.environment)}"
    chart, axes = create_chart(report.verdict, caption, 1.5 + 0.4 * variant_count)
    scale, unit = select_time_unit(max((variant.median_seconds or 0 for variant in report), default=0))
    for row, variant in enumerate(report):
        if timing := variant.timing:
            color = (
                _FASTEST_COLOR if variant.name in fastest_names else SLOWER_COLOR if variant.matches else MISMATCH_COLOR
            )
            axes.barh(
                row,
                timing.median / scale,
                0.6,
                color=color,
                hatch=None if variant.matches else "//",
                ec=get_background_color(),
            )
            axes.plot(
                [timing.low / scale, timing.high / scale], [row, row], "|-", color=get_foreground_color(), linewidth=1
            )
        label_position, label_color = (
            (timing.high / scale if timing else 0, row),
            get_foreground_color() if variant.matches else MISMATCH_COLOR,
        )
        axes.annotate(
            _format_label(variant, report),
            label_position,
            (6, 0),
            textcoords="offset points",
            va="center",
            color=label_color,
        )
    axes.set_yticks(range(variant_count), [format_variant_name(variant.name) for variant in report])
    axes.tick_params(axis="y", length=0)
    axes.set_ylim(variant_count - 0.5, -0.5)
    axes.set_xlim(0, 1.3 * max((variant.timing.high / scale for variant in report if variant.timing), default=1))
    axes.set_xlabel(f"median time of a call in {unit}, with its 95% interval")
    return chart


def _format_label(variant: Variant, report: ReportData) -> str:
    if variant.timing is None:
        return "failed"
    median = format_seconds(variant.timing.median)
    if not variant.matches:
        return f"{median}, differs"
    if variant.name == report.baseline:
        return f"{median}, baseline"
    return f"{median}, {format_significant(variant.speedup)}x" if variant.speedup else median
