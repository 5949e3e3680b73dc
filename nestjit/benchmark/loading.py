"""Deserializing the JSON of a report or of a sweep."""

import json
import math
import os
from pathlib import Path
from typing import Any

from nestjit.benchmark.checking import Agreement
from nestjit.benchmark.outputs import FilePath, Report, Sweep
from nestjit.benchmark.report import FORMAT_VERSION, FusionSaving, RecordedError, Variant
from nestjit.benchmark.timing import Timing
from nestjit.benchmark.work import Work
from nestjit.ir.errors import ArgumentError, UnsupportedError


def load_report(path: FilePath) -> Report | Sweep:
    """Read a file written by `save` or `nestjit compare --json`. The result prints and plots like the original."""
    file_name = os.fspath(path)
    try:
        fields = _check_type(dict, json.loads(Path(path).read_bytes()))
        if (version := fields.get("format_version", 1)) > FORMAT_VERSION:
            raise UnsupportedError(f"{file_name} has format version {version}, expected at most {FORMAT_VERSION}")
        return _parse_sweep(fields) if "points" in fields else _parse_report(fields)
    except OSError as error:
        raise ArgumentError(f"cannot read {file_name}: {error.strerror or error}") from None
    except KeyError as error:
        raise ArgumentError(f"{file_name} is not a saved report: missing field {error}") from None
    except (OverflowError, RecursionError, TypeError, ValueError) as error:
        raise ArgumentError(f"{file_name} is not a saved report: {error}") from None


def _parse_sweep(fields: dict[str, Any]) -> Sweep:
    over = fields["over"]
    reports = {_check_type(int, point[over]): _parse_report(point) for point in fields["points"]}
    if over not in ("size", "threads"):
        raise ValueError(f"expected 'size' or 'threads' for the field 'over', got {over!r}")
    variant_names = {tuple(variant.name for variant in report) for report in reports.values()}
    if len(variant_names) != 1:
        raise ValueError(f"expected the same variants at every point of the sweep, got {sorted(variant_names)}")
    return Sweep(over, reports)


def _parse_report(fields: dict[str, Any]) -> Report:
    environment, work, baseline = fields["environment"], fields.get("work"), fields.get("baseline")
    for key, expected_type in (("cpu", str), ("threads", int), ("versions", dict)):
        _check_type(expected_type, environment[key])
    return Report(
        _check_type(str, fields["function"]),
        tuple(_check_type(str, input_type) for input_type in fields["inputs"]),
        tuple(_parse_variant(_check_type(dict, variant_fields)) for variant_fields in fields["variants"]),
        _parse_number(fields["tolerance"]),
        environment,
        None
        if work is None
        else Work(_parse_count(work["flops"]), _parse_count(work["bytes"]), _check_type(str, work["element"])),
        None if baseline is None else _check_type(str, baseline),
        tuple(map(_parse_number, fields.get("tolerances", ()))),
        tuple(map(_parse_fusion_saving, fields.get("fusion_savings", ()))),
    ).add_rates()


def _parse_variant(fields: dict[str, Any]) -> Variant:
    name = _check_type(str, fields["name"])
    problem = None if fields["matches"] else _check_type(str, fields["problem"])
    if fields["median_seconds"] is None:
        return Variant(name, error=RecordedError(problem))
    max_error, compile_seconds, temporary_bytes = (
        fields["max_error"],
        fields["compile_seconds"],
        fields["temporary_bytes"],
    )
    low, high = map(_parse_seconds, fields["interval_seconds"])
    samples = tuple(map(_parse_seconds, fields.get("samples_seconds", ())))
    return Variant(
        name,
        Agreement(
            _check_type(bool, fields["bit_exact"]), math.inf if max_error is None else _parse_number(max_error), problem
        ),
        Timing(_parse_seconds(fields["median_seconds"]), low, high, _parse_count(fields["rounds"]), samples),
        None if compile_seconds is None else _parse_number(compile_seconds),
        None if temporary_bytes is None else _parse_count(temporary_bytes),
    )


def _parse_fusion_saving(fields: dict[str, Any]) -> FusionSaving:
    line, saved_bytes = (None if fields[key] is None else _parse_count(fields[key]) for key in ("line", "saved_bytes"))
    times = (
        None if fields[key] is None else _parse_number(fields[key]) for key in ("unfused_seconds", "fused_seconds")
    )
    kinds = tuple(_check_type(str, kind) for kind in fields["kinds"])
    return FusionSaving(kinds, _check_type(str, fields["shape"]), line, saved_bytes, *times)


def _check_type[T](expected_type: type[T], value: object) -> T:
    if not isinstance(value, expected_type):
        raise TypeError(f"expected a value of type {expected_type.__name__}, got {type(value).__name__}")
    return value


def _parse_number(value: Any) -> float:
    if not 0 <= float(value) < math.inf:
        raise ValueError(f"expected a finite non-negative number, got {value}")
    return float(value)


def _parse_count(value: Any) -> int:
    _parse_number(value)
    return _check_type(int, value)


def _parse_seconds(value: Any) -> float:
    if not _parse_number(value):
        raise ValueError(f"expected a positive time in seconds, got {value}")
    return float(value)
