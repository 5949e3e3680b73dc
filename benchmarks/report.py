"""Time a suite with each engine in a separate process, and print the times relative to nestjit as Markdown.

python -m benchmarks.report [SUITE] [ENGINE ...]
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import geometric_mean

from benchmarks.suite import get_suite
from nestjit.benchmark.peaks import measure_peaks
from nestjit.benchmark.work import Work

PEERS = ["numpy", "pytorch", "inductor", "xla", "iree", "iree_tiled"]


def measure_suite(suite_name: str, engine: str) -> dict[str, dict]:
    """Return the measurements by program name, omitting programs on which `engine` fails or is incorrect."""
    with tempfile.TemporaryDirectory() as directory:
        json_path, test_path = Path(directory, "results.json"), Path(__file__).with_name("test_suite.py")
        options = [
            f"--suite={suite_name}",
            f"--engine={engine}",
            f"--benchmark-json={json_path}",
            "--benchmark-max-time=0.5",
        ]
        # A minimum round of 50 us amortizes the timer overhead for the shortest calls.
        options += ["--benchmark-min-time=0.00005", "--benchmark-quiet", "-q", "--tb=line"]
        subprocess.run([sys.executable, "-m", "pytest", test_path, *options], stdout=sys.stderr)
        rows = json.loads(json_path.read_text() or '{"benchmarks": []}')["benchmarks"]
    return {row["group"]: {"seconds": row["stats"]["median"], **row["extra_info"]} for row in rows}


def main(suite_name: str = "core", *engines: str) -> None:
    nestjit_results, ratios_by_peer = measure_suite(suite_name, "nestjit"), dict[str, dict[str, float]]()
    for engine in engines or PEERS:
        ratios = ratios_by_peer.setdefault(engine.removesuffix("_tiled"), {})  # report IREE's faster configuration
        for name, row in measure_suite(suite_name, engine).items():
            ratios[name] = min(row["seconds"] / nestjit_results[name]["seconds"], ratios.get(name, float("inf")))
    rows = [["program", "ms", "roofline", *ratios_by_peer], ["---"] * (3 + len(ratios_by_peer))]
    peaks = measure_peaks()
    for program in get_suite(suite_name):
        row = nestjit_results[program.name]
        work = Work(program.flops, row["bytes"], program.writer.arguments[0].element)
        roofline_fraction = peaks.compute_minimum_seconds(work) / row["seconds"]
        cells = [f"{ratios[program.name]:.2f}" if program.name in ratios else "-" for ratios in ratios_by_peer.values()]
        rows.append([program.name, f"{row['seconds'] * 1e3:.3g}", f"{roofline_fraction:.0%}", *cells])
    rows.append(
        [
            "geometric mean",
            "",
            "",
            *(f"{geometric_mean(ratios.values()):.2f}" if ratios else "-" for ratios in ratios_by_peer.values()),
        ]
    )
    print("\n".join(f"| {' | '.join(row)} |" for row in rows))
    print(f"\nThe measured f32 peak is {peaks.flops / 1e9:.0f} GFLOP/s.")


if __name__ == "__main__":
    main(*sys.argv[1:])
