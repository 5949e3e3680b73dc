"""Building the result table of a report or of a sweep."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from rich import filesize

from nestjit.benchmark.report import ReportData, Variant, format_seconds, format_significant
from nestjit.benchmark.sweep import SweepData
from nestjit.display.result_table import ResultRow, ResultTable
lazy from nestjit.benchmark.fusion_table import build_fusion_table

_MAX_LISTED_INPUTS = 6
_NOISE_WARNING_RATIO = 1.15


def build_report_table(report: ReportData) -> ResultTable:
    problems = [f"{variant.name}: {variant.problem}" for variant in report if not variant.matches]
    notes = [
        *_build_noise_notes([report]),
        *_build_baseline_notes([report]),
        *_build_work_notes(report),
        *_build_environment_notes(report.environment),
    ]
    fusion_table = build_fusion_table(report.fusion_savings) if report.fusion_savings else None
    return ResultTable(
        format_signature(report),
        _build_headings(report),
        1,
        [_build_rows(report)],
        problems,
        report.verdict,
        notes,
        fusion_table,
    )


def build_sweep_table[Report: ReportData](sweep: SweepData[Report]) -> ResultTable:
    reports = list(sweep.values())
    groups = [
        [replace(row, cells=["" if index else str(point), *row.cells]) for index, row in enumerate(_build_rows(report))]
        for point, report in sweep.items()
    ]
    problems = []
    for name in (variant.name for variant in sweep.first_report):
        if points := [point for point, report in sweep.items() if not report[name].matches]:
            suffix = f" (and {len(points) - 1} more)" * (len(points) > 1)
            problems.append(f"{name}, at {sweep.format_points(points[0])}{suffix}: {sweep[points[0]][name].problem}")
    title = "\nto ".join(dict.fromkeys([format_signature(reports[0]), format_signature(reports[-1])]))
    environment = sweep.first_report.environment | ({"threads": None} if sweep.over == "threads" else {})
    notes = [*_build_noise_notes(reports), *_build_baseline_notes(reports), *_build_environment_notes(environment)]
    return ResultTable(title, [sweep.over, *_build_headings(reports[-1])], 2, groups, problems, sweep.verdict, notes)


def format_signature(report: ReportData) -> str:
    inputs = report.inputs
    if len(inputs) > _MAX_LISTED_INPUTS:
        inputs = (*inputs[: _MAX_LISTED_INPUTS - 1], f"and {len(inputs) - _MAX_LISTED_INPUTS + 1} more")
    return f"@{report.function}({', '.join(inputs)})"


def describe_machine(environment: dict[str, Any]) -> str:
    thread_count = environment["threads"]
    return (
        f"{environment['cpu']}, {thread_count} thread{'s' * (thread_count > 1)}"
        if thread_count
        else str(environment["cpu"])
    )


def get_rate_unit(report: ReportData) -> str:
    return f"G{report.work.unit if report.work else 'FLOP'}/s"


def _build_headings(report: ReportData) -> list[str]:
    timing_headings = ["median", "95% interval", "speed-up"]
    return ["variant", "result", *timing_headings, get_rate_unit(report), "GB/s", "temporaries", "compile"]


def _build_rows(report: ReportData) -> list[ResultRow]:
    fastest_names, max_seconds = (
        report.fastest_names,
        max((variant.median_seconds or 0 for variant in report), default=0),
    )
    return [
        ResultRow(
            [variant.name, _format_check_result(variant), *_format_measurements(variant)],
            "fastest" if variant.name in fastest_names else "slower" if variant.matches else "mismatch",
            variant.timing.median / max_seconds if variant.timing else None,
        )
        for variant in report
    ]


def _format_check_result(variant: Variant) -> str:
    if variant.agreement is None:
        return "FAILED"
    if not variant.matches:
        return "DIFFERS"
    return "bit-exact" if variant.agreement.bit_exact else f"ok, error {variant.agreement.max_error:.1e}"


def _format_measurements(variant: Variant) -> list[str]:
    median = interval = ""
    if timing := variant.timing:
        low, median, high = (
            format_seconds(seconds, timing.median) for seconds in (timing.low, timing.median, timing.high)
        )
        interval = f"{low.split()[0]}-{high}"
    return [
        median,
        interval,
        f"{format_significant(variant.speedup)}x" if variant.speedup else "",
        *(format_significant(rate) if rate else "" for rate in (variant.gflops, variant.gbps)),
        "" if variant.temporary_bytes is None else filesize.decimal(variant.temporary_bytes),
        "" if variant.compile_seconds is None else format_seconds(variant.compile_seconds),
    ]


def _build_noise_notes(reports: Sequence[ReportData]) -> list[str]:
    tied_medians = ([report[name].median_seconds or 0 for name in report.fastest_names] for report in reports)
    if any(max(medians) > _NOISE_WARNING_RATIO * min(medians) for medians in tied_medians if medians):
        return ["Timing variance may mask a large difference. Increase seconds, or use an idle machine."]
    return []


def _build_baseline_notes(reports: Sequence[ReportData]) -> list[str]:
    names = dict.fromkeys(report.baseline for report in reports if report.baseline is not None)
    return [f"Speed-ups are relative to {', or else '.join(names)}."] if names else []


def _build_work_notes(report: ReportData) -> list[str]:
    if (work := report.work) is None:
        return []
    scale, prefix = filesize.pick_unit_and_suffix(work.flops, ["", "k", "M", "G", "T"], 1000)
    work_text = f"{work.flops / scale:.3g} {prefix}{work.unit}s as written, and {filesize.decimal(work.bytes)}"
    return [f"Rates count {work_text} of inputs and outputs."]


def _build_environment_notes(environment: dict[str, Any]) -> list[str]:
    versions = ", ".join(f"{package} {version}" for package, version in environment["versions"].items())
    return [f"Timed on {describe_machine(environment)}.", versions]
