"""The table of what each fusion group saved."""

from collections import defaultdict
from collections.abc import Sequence

from rich import filesize

from nestjit.benchmark.report import FusionSaving, format_seconds
from nestjit.debugging.overview import MAX_SUMMARY_ROWS
from nestjit.debugging.source_ops import format_line_numbers
from nestjit.display.table import TextTable

_HEADINGS = ("fusion group", "shape", "count", "nests", "bytes saved", "unfused", "auto", "time saved", "lines")


def build_fusion_table(savings: Sequence[FusionSaving]) -> TextTable:
    """Return a row for each set of identical groups, with their totals, largest saving first."""
    repeats = defaultdict[tuple[tuple[str, ...], str], list[FusionSaving]](list)
    for saving in savings:
        repeats[saving.kinds, saving.shape].append(saving)

    def sum_fields(group: Sequence[FusionSaving]) -> tuple[float, float, int]:
        return (
            sum(saving.unfused_seconds or 0 for saving in group),
            sum(saving.fused_seconds or 0 for saving in group),
            sum(saving.saved_bytes or 0 for saving in group),
        )

    def compute_rank(group: Sequence[FusionSaving]) -> tuple[float, int]:
        unfused_seconds, fused_seconds, saved_bytes = sum_fields(group)
        return unfused_seconds - fused_seconds, saved_bytes

    is_timed, rows = any(saving.fused_seconds is not None for saving in savings), []
    for group in sorted(repeats.values(), key=compute_rank, reverse=True)[:MAX_SUMMARY_ROWS]:
        (unfused_seconds, fused_seconds, saved_bytes), first = sum_fields(group), group[0]
        times = unfused_seconds, fused_seconds, unfused_seconds - fused_seconds
        rows.append(
            [
                ", ".join(dict.fromkeys(kind.partition(" (")[0] for kind in first.kinds)),
                first.shape,
                str(len(group)) if len(repeats) < len(savings) else "",
                str(len(first.kinds)),
                "?" if first.saved_bytes is None else filesize.decimal(saved_bytes),
                *("-" * (time < 0) + format_seconds(abs(time), max(times)) if is_timed else "" for time in times),
                format_line_numbers([saving.line for saving in group]),
            ]
        )
    caption = "Bytes saved are the intermediates that auto does not store."
    caption += f" {len(repeats) - len(rows)} more rows are in the JSON." * (len(repeats) > len(rows))
    caption += " To time each group, pass profile=True or --profile." * (not is_timed)
    return TextTable(_HEADINGS, rows, ("fusion group", "shape", "lines"), caption)
