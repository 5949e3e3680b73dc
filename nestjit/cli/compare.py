"""`nestjit compare`: checking and timing the schedules of one file, or several files."""

import argparse
import importlib
import math
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

lazy import rich

from nestjit.api.module import Module
from nestjit.cli import options as shared
from nestjit.cli.files import load_module, write_text
from nestjit.ir.errors import ArgumentError
lazy from nestjit.api.compare import Report, Sweep, compare, load_report, sweep
lazy from nestjit.api.variants import VariantSources, uniquify_names
lazy from nestjit.cli.npz import load_arguments

SUMMARY = "check and time the schedules of a file, or several files"
DESCRIPTION = """\
With one FILE, runs its function under every schedule that applies. With several, runs the function
of each as it is written, after the file's own script if it has one. A FILE that ends in .json is a
saved report, which is shown or plotted again.

Every variant is first checked against the reference interpreter's run of the first FILE. The exit
status is 1 if any differs or fails.

examples:
  nestjit compare kernel.mlir --shape 512 --plot times.png --roofline roofline.png
  nestjit compare kernel.mlir --schedule as-written --schedule tiles.mlir
  nestjit compare kernel.mlir --sweep-sizes 64,256,1024 --plot rates.png --metric gflops
  nestjit compare unfused.mlir fused.mlir --json > report.json
  nestjit compare report.json --html report.html"""

_PLOT_SUFFIXES = (".png", ".svg", ".pdf")
_MEASUREMENT_OPTIONS = (
    "function", "threads", "schedule", "baseline", "seconds", "tolerance", "inputs", "shape", "seed", "sweep_sizes",
    "sweep_threads", "fastmath", "profile",
)  # fmt: skip


def _parse_non_negative_float(text: str) -> float:
    try:
        value = float(text)
    except ValueError:
        value = math.nan
    if not 0 <= value < math.inf:
        raise argparse.ArgumentTypeError(f"expected a finite non-negative number, got {text!r}")
    return value


def _parse_integer_list(text: str) -> list[int]:
    if not re.fullmatch(r"\d+(,\d+)*", text):
        raise argparse.ArgumentTypeError(f"expected comma-separated integers such as 1,2,4, got {text!r}")
    return [int(number) for number in text.split(",")]


def _parse_plot_path(text: str) -> str:
    if Path(text).suffix.lower() not in _PLOT_SUFFIXES:
        raise argparse.ArgumentTypeError(f"expected one of the suffixes {', '.join(_PLOT_SUFFIXES)}, got {text!r}")
    return text


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("files", nargs="+", metavar="FILE", help="MLIR text, or a saved report")
    shared.add_function_options(parser)
    parser.add_argument(
        "--schedule", type=shared.parse_schedule, action="append", help=f"{shared.SCHEDULE_HELP} (may be repeated)"
    )
    parser.add_argument("--profile", action="store_true", help="also measure the time that each fusion group saves")
    parser.add_argument(
        "--baseline", metavar="NAME", help="the reference variant for speed-ups (default: the first that matches)"
    )
    parser.add_argument(
        "--seconds",
        type=_parse_non_negative_float,
        help="the timing budget per variant (default: 1, or 0.5 at each point of a sweep)",
    )
    parser.add_argument(
        "--tolerance",
        type=_parse_non_negative_float,
        help="the relative tolerance (default: sqrt(epsilon) of the narrowest float type that flows into an output)",
    )
    shared.add_input_options(parser)

    sweep_group = parser.add_argument_group("sweeps").add_mutually_exclusive_group()
    sweep_group.add_argument(
        "--sweep-sizes",
        type=_parse_integer_list,
        metavar="N,N,...",
        help="sweep the dynamic sizes that --shape does not set",
    )
    sweep_group.add_argument(
        "--sweep-threads", type=_parse_integer_list, metavar="N,N,...", help="sweep the thread count"
    )

    output_group = parser.add_argument_group("outputs (plots require matplotlib)")
    output_group.add_argument("--json", action="store_true", help="print JSON instead of a table")
    output_group.add_argument("--html", metavar="X.html", help="save the table as an HTML page")
    output_group.add_argument(
        "--plot", type=_parse_plot_path, metavar="X.png", help="save a bar chart, or the curves of a sweep"
    )
    output_group.add_argument(
        "--metric",
        choices=("seconds", "speedup", "gflops", "gbps"),
        help="the metric of a sweep's plot (default: seconds)",
    )
    output_group.add_argument(
        "--roofline", type=_parse_plot_path, metavar="X.png", help="measure the host's peak rates, and save a roofline"
    )


def run_command(options: argparse.Namespace) -> int:
    if options.plot or options.roofline:
        importlib.import_module("nestjit.benchmark.charts")  # Fail before timing if matplotlib is missing.
    report = (
        _load_saved_report(options)
        if len(options.files) == 1 and options.files[0].endswith(".json")
        else _run_benchmark(options)
    )

    if options.json:
        print(report.to_json())
    else:
        rich.print(report)
    if options.html:
        write_text(options.html, report.to_html() + "\n")
    if options.plot and isinstance(report, Sweep):
        report.plot(options.plot, metric=options.metric or "seconds")
    elif options.plot:
        report.plot(options.plot)
    if options.roofline:
        report.plot_roofline(options.roofline)
    return int(not all(row["matches"] for row in report.rows()))


def _load_saved_report(options: argparse.Namespace) -> Report | Sweep:
    if conflicting_options := [name for name in _MEASUREMENT_OPTIONS if getattr(options, name)]:
        raise ArgumentError(f"--{conflicting_options[0].replace('_', '-')} does not apply to a saved report")
    report = load_report(options.files[0])
    _check_plot_options(options, report.over if isinstance(report, Sweep) else None)
    return report


def _check_plot_options(options: argparse.Namespace, swept_parameter: str | None) -> None:
    if options.metric and not (swept_parameter and options.plot):
        raise ArgumentError("--metric requires --plot and a sweep")
    if options.roofline and swept_parameter == "threads":
        raise ArgumentError("--roofline requires a single thread count, got a sweep over threads")


def _run_benchmark(options: argparse.Namespace) -> Report | Sweep:
    _check_plot_options(options, "size" if options.sweep_sizes else "threads" if options.sweep_threads else None)
    if options.sweep_threads and options.threads is not None:
        raise ArgumentError("--threads and --sweep-threads are mutually exclusive")
    if options.profile and (options.sweep_sizes or options.sweep_threads):
        raise ArgumentError("--profile does not apply to a sweep")
    modules = [(path, load_module(path)) for path in options.files]
    reference_module = modules[0][1]
    function = reference_module.function(options.function)
    settings: dict[str, Any] = {
        "variants": _build_variants(modules, options.schedule),
        "inputs": load_arguments(options.inputs, function) if options.inputs else None,
        "shapes": shared.resolve_shape_options(function, options.shape),
        "threads": options.sweep_threads or options.threads,
        "fastmath": options.fastmath,
        "baseline": options.baseline,
        "tolerance": options.tolerance,
        "seed": options.seed,
    }
    if options.seconds is not None:
        settings["seconds"] = options.seconds
    if options.sweep_sizes or options.sweep_threads:
        return sweep(reference_module, options.function, sizes=options.sweep_sizes, **settings)
    return compare(reference_module, options.function, profile=options.profile, **settings)


def _build_variants(
    modules: Sequence[tuple[str, Module]], schedules: Sequence[str | Path] | None
) -> VariantSources | None:
    if len(modules) == 1:
        return schedules
    if not schedules:
        return uniquify_names(modules)
    return uniquify_names(
        (f"{path} {schedule}", (module, schedule)) for path, module in modules for schedule in schedules
    )
