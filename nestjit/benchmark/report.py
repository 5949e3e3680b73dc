"""The measurements of `compare`, and their formatting."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, Self

from nestjit.benchmark.checking import Agreement
from nestjit.benchmark.timing import Timing
from nestjit.benchmark.work import Work
from nestjit.ir.errors import NestjitError

FORMAT_VERSION = 1
"""The version of the JSON format. Adding a field does not change it."""


def format_seconds(seconds: float, reference_seconds: float | None = None) -> str:
    """Format `seconds` in the unit that suits `reference_seconds`, which defaults to `seconds`."""
    scale, unit = select_time_unit(reference_seconds or seconds)
    return f"{format_significant(seconds / scale)} {unit}"


def select_time_unit(seconds: float) -> tuple[float, str]:
    return (1, "s") if seconds >= 1 else (1e-3, "ms") if seconds >= 1e-3 else (1e-6, "us")


def format_significant(number: float) -> str:
    """Format `number` with three significant digits, or two if it is below 1."""
    if 0 < number < 0.1:
        return f"{number:.{1 - math.floor(math.log10(number))}f}"
    return f"{number:.{0 if number >= 100 else 1 if number >= 10 else 2}f}"


def format_list(items: Sequence[object]) -> str:
    *leading_items, last_item = map(str, items)
    return f"{', '.join(leading_items)} and {last_item}" if leading_items else last_item


class RecordedError(Exception):
    """A variant's error, restored from the message in a saved report."""


@dataclass(frozen=True)
class Variant:
    """One implementation of the function. Missing measurements are None, as are the rates of a mismatching variant."""

    name: str
    agreement: Agreement | None = None
    timing: Timing | None = None
    compile_seconds: float | None = None
    temporary_bytes: int | None = None
    error: Exception | None = None
    """The exception that compiling or running the variant raised."""
    speedup: float | None = None
    """The baseline's median time divided by this variant's."""
    gflops: float | None = None
    gbps: float | None = None

    @property
    def matches(self) -> bool:
        return self.agreement is not None and self.agreement.difference is None

    @property
    def median_seconds(self) -> float | None:
        return self.timing.median if self.timing else None

    @property
    def problem(self) -> str | None:
        if self.agreement:
            return self.agreement.difference
        is_diagnostic = isinstance(self.error, NestjitError | RecordedError)
        return str(self.error) if is_diagnostic else f"raised {type(self.error).__name__}: {self.error}"

    def add_rates(self, work: Work | None, baseline: Timing | None) -> Variant:
        if not (self.matches and self.timing):
            return self
        median = self.timing.median
        return replace(
            self,
            speedup=baseline.median / median if baseline else None,
            gflops=work.flops / median / 1e9 if work else None,
            gbps=work.bytes / median / 1e9 if work else None,
        )

    def to_dict(self) -> dict[str, Any]:
        agreement, timing = self.agreement, self.timing
        return {
            "name": self.name,
            "matches": self.matches,
            "bit_exact": bool(agreement and agreement.bit_exact),
            "max_error": agreement.max_error if agreement and math.isfinite(agreement.max_error) else None,
            "median_seconds": self.median_seconds,
            "interval_seconds": [timing.low, timing.high] if timing else None,
            "rounds": timing.rounds if timing else 0,
            "speedup": self.speedup,
            "gflops": self.gflops,
            "gbps": self.gbps,
            "compile_seconds": self.compile_seconds,
            "temporary_bytes": self.temporary_bytes,
            "problem": self.problem,
            "samples_seconds": list(timing.samples) if timing else [],
        }


@dataclass(frozen=True)
class FusionSaving:
    """One fusion group of `auto`, compared with the loop nests that compute the same under `unfused`."""

    kinds: tuple[str, ...]
    """The kind of each of those nests, in program order."""
    shape: str
    line: int | None
    """The source line of the group's last op."""
    saved_bytes: int | None
    """The size of the intermediate results that are no longer stored, or None if it depends on the data."""
    unfused_seconds: float | None
    fused_seconds: float | None


@dataclass(frozen=True, repr=False)
class ReportData:
    """The measurements of one comparison. `report["auto"]` is the variant of that name."""

    function: str
    inputs: tuple[str, ...]
    variants: tuple[Variant, ...]
    tolerance: float
    """The largest of `tolerances`."""
    environment: dict[str, Any]
    work: Work | None = None
    baseline: str | None = None
    """The name of the variant that speedups are relative to."""
    tolerances: tuple[float, ...] = ()
    """The relative tolerance of each result, and then of each memref argument."""
    fusion_savings: tuple[FusionSaving, ...] = ()

    def add_rates(self) -> Self:
        """Return a copy with each variant's rates and speedup. The baseline defaults to the first matching variant."""
        timings = {variant.name: variant.timing for variant in self if variant.matches}
        baseline = next(iter(timings), None) if self.baseline is None else self.baseline
        baseline_timing = None if baseline is None else timings.get(baseline)
        return replace(
            self, variants=tuple(variant.add_rates(self.work, baseline_timing) for variant in self), baseline=baseline
        )

    def __getitem__(self, name: str) -> Variant:
        return {variant.name: variant for variant in self.variants}[name]

    def __iter__(self) -> Iterator[Variant]:
        return iter(self.variants)

    def _rank_variants(self) -> list[tuple[Variant, Timing]]:
        """Return the matching variants with their timings, fastest first."""
        timed_variants = [(variant, variant.timing) for variant in self.variants if variant.matches and variant.timing]
        return sorted(timed_variants, key=lambda pair: pair[1].median)

    @property
    def winner(self) -> Variant | None:
        """The fastest variant that matches."""
        return next((variant for variant, _ in self._rank_variants()), None)

    @property
    def within_noise(self) -> list[Variant]:
        """The other matching variants whose time does not differ significantly from the winner's."""
        ranking = self._rank_variants()
        return [variant for variant, timing in ranking[1:] if timing.is_within_noise_of(ranking[0][1])]

    @property
    def fastest_names(self) -> tuple[str, ...]:
        """The names of the winner and of those within noise of it, in the order of the variants."""
        fastest_variants = [self.winner, *self.within_noise]
        return tuple(variant.name for variant in self if variant in fastest_variants)

    @property
    def verdict(self) -> str:
        ranking, fastest_names = self._rank_variants(), self.fastest_names
        if not ranking:
            return "No variant matches the reference."
        (winner, winner_timing), *runners_up = ranking
        if not runners_up:
            predicate = "matches" if len(self.variants) == 1 else "is the only variant that matches"
            return f"{winner.name} {predicate} the reference."
        comparisons = [
            f"{format_significant(timing.median / winner_timing.median)}x as fast as {variant.name}"
            for variant, timing in runners_up
            if variant.name not in fastest_names
        ]
        if len(fastest_names) == 1:
            return f"{winner.name} is fastest: {', '.join(comparisons)}."
        tie_text = f"{format_list(fastest_names)} are within noise of each other"
        return f"{tie_text}; {winner.name} is {', '.join(comparisons)}." if comparisons else f"{tie_text}."

    def to_dict(self) -> dict[str, Any]:
        return {
            "format_version": FORMAT_VERSION,
            "function": self.function,
            "inputs": list(self.inputs),
            "work": asdict(self.work) if self.work else None,
            "variants": [variant.to_dict() for variant in self.variants],
            "baseline": self.baseline,
            "winner": self.winner.name if self.winner else None,
            "within_noise": [variant.name for variant in self.within_noise],
            "verdict": self.verdict,
            "tolerance": self.tolerance,
            "tolerances": list(self.tolerances),
            "environment": self.environment,
            "fusion_savings": [asdict(saving) | {"kinds": list(saving.kinds)} for saving in self.fusion_savings],
        }

    def rows(self) -> list[dict[str, Any]]:
        rows, fastest_names = [], self.fastest_names
        for variant in self:
            fields = variant.to_dict()
            del fields["samples_seconds"]
            low, high = fields.pop("interval_seconds") or (None, None)
            rows.append(fields | {"low_seconds": low, "high_seconds": high, "leads": variant.name in fastest_names})
        return rows
