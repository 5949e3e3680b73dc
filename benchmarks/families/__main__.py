"""Time every op family against NumPy and PyTorch, and print the ratios in ascending order.

A ratio is the peer's time divided by nestjit's, so above 1 nestjit is faster. Results are checked against each peer,
and the exit status is 1 if any differs. A peer that is not installed is skipped.

examples:
  python -m benchmarks.families --large --static --json times.json
  python -m benchmarks.families 'transpose.*f32' argmax --peer numpy
  python -m benchmarks.families math.exp-f32 --large --static --mlir
"""

import argparse
import json
import re
import sys
from dataclasses import asdict
from importlib.util import find_spec
from pathlib import Path
from statistics import geometric_mean

from rich.console import Console
from rich.progress import track

from benchmarks.families import CASES
from benchmarks.families.family import Case
from benchmarks.families.measure import CaseResult, measure_case

_PACKAGES = {"numpy": "numpy", "pytorch": "torch"}


def _create_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "python -m benchmarks.families", description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add_argument = parser.add_argument
    add_argument(
        "patterns", nargs="*", type=re.compile, metavar="PATTERN", help="select cases whose name matches a regex"
    )
    for destination, choices in {"size": ("small", "large"), "form": ("static", "dynamic")}.items():
        for choice in choices:
            add_argument(
                f"--{choice}", dest=destination, action="append_const", const=choice, help=f"only the {choice} cases"
            )
    add_argument("--peer", choices=_PACKAGES, action="append", help="only this peer and the cases that it supports")
    add_argument("--seconds", type=float, default=0.03, help="time per engine and case; 0 only checks (default: 0.03)")
    add_argument("--json", type=Path, metavar="FILE", help="also write all timings to FILE")
    add_argument("--list", action="store_true", help="print the cases' names, and run nothing")
    add_argument("--mlir", action="store_true", help="print the cases' programs, and run nothing")
    return parser


def _is_selected(case: Case, options: argparse.Namespace) -> bool:
    matches_pattern = not options.patterns or any(pattern.search(case.name) for pattern in options.patterns)
    return (
        matches_pattern
        and case.size_class in (options.size or [case.size_class])
        and case.shape_kind in (options.form or [case.shape_kind])
    )


def _print_table(outcomes: list[CaseResult], peers: list[str]) -> None:
    rows = [["case", "nestjit, us", *peers]]
    for outcome in sorted(outcomes, key=lambda outcome: min(outcome.ratios.values())):
        cells = (f"{outcome.ratios[peer]:.2f}" if peer in outcome.ratios else "" for peer in peers)
        rows.append([outcome.name, f"{outcome.seconds['nestjit'] * 1e6:.1f}", *cells])
    columns = [[outcome.ratios[peer] for outcome in outcomes if peer in outcome.ratios] for peer in peers]
    rows.append(["geometric mean", "", *(f"{geometric_mean(column):.2f}" if column else "" for column in columns)])
    rows.append(["slower", "", *(f"{sum(ratio < 1 for ratio in column)}/{len(column)}" for column in columns)])
    width = max(len(row[0]) for row in rows)
    for name, *cells in rows:
        print(name.ljust(width), *(cell.rjust(11) for cell in cells))


def main() -> int:
    parser = _create_parser()
    options = parser.parse_intermixed_args()
    peers = [peer for peer in options.peer or _PACKAGES if find_spec(_PACKAGES[peer])]
    cases = [case for case in CASES if _is_selected(case, options) and set(peers) & set(case.family.peers)]
    if not cases:
        parser.error(f"no case matches the filters for the installed peers {peers}")
    if options.list or options.mlir:
        for case in cases:
            print(f"// {case.name}\n{case.build_program().mlir}" if options.mlir else case.name)
        return 0
    # Disable `auto_refresh`, because the progress bar's refresh thread would disturb the timings.
    outcomes = [
        measure_case(case, [peer for peer in peers if peer in case.family.peers], options.seconds)
        for case in track(cases, "", console=Console(stderr=True), transient=True, auto_refresh=False)
    ]
    if options.json:
        options.json.write_text(json.dumps([asdict(outcome) | {"ratios": outcome.ratios} for outcome in outcomes]))
    if timed_outcomes := [outcome for outcome in outcomes if outcome.seconds]:
        _print_table(timed_outcomes, peers)
    failures = [f"{outcome.name}: {outcome.fault}" for outcome in outcomes if outcome.fault]
    print(*failures, f"{len(cases) - len(failures)} of {len(cases)} cases agree with their peers.", sep="\n")
    return int(bool(failures))


if __name__ == "__main__":
    sys.exit(main())
