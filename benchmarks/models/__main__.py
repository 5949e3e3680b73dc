"""Time PyTorch networks beside ONNX Runtime and OpenVINO, or operators beside eager PyTorch and torch.compile.

Each engine runs each case in its own process. A ratio is the fastest peer's time divided by nestjit's. Set
ONNXRUNTIME_PYTHON if ONNX Runtime is installed for another interpreter.
"""

import argparse
import json
import os
import subprocess
import sys
from pathlib import Path
from statistics import geometric_mean

from benchmarks.models.networks import NETWORKS
from benchmarks.models.operators import OPERATORS

_SUITES = {
    "networks": (NETWORKS, ["nestjit", "nestjit_fastmath"], ["onnxruntime", "openvino"]),
    "operators": (OPERATORS, ["nestjit"], ["torch", "inductor"]),
}


def run_worker(engine, path):
    python = os.environ.get("ONNXRUNTIME_PYTHON") if engine == "onnxruntime" else None
    command = [python or sys.executable, "-m", "benchmarks.models.worker", engine, path]
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True, text=True).stdout.splitlines()[-1])


def print_row(label, cells):
    print(f"{label:20}", *(f"{cell:>24}" for cell in cells), flush=True)


def main():
    parser = argparse.ArgumentParser("python -m benchmarks.models", description=__doc__)
    parser.add_argument("suite", choices=_SUITES)
    parser.add_argument("names", nargs="*", help="only these cases")
    parser.add_argument("--rounds", type=int, default=2, help="each time is the best of this many processes")
    parser.add_argument("--export-directory", type=Path, default=Path("build/models"))
    options = parser.parse_args()
    cases, variants, peers = _SUITES[options.suite]
    options.export_directory.mkdir(parents=True, exist_ok=True)
    ratios = {variant: [] for variant in variants}
    print_row("ms", [*variants, *peers, *(f"ratio of {variant}" for variant in variants)])
    for name in options.names or cases:
        path = options.export_directory / name
        if not path.with_suffix(".npz").exists():
            run_worker("export", path)
        rounds = [{engine: run_worker(engine, path) for engine in variants + peers} for _ in range(options.rounds)]
        seconds = {engine: min(times[engine] for times in rounds) for engine in variants + peers}
        for variant in variants:
            ratios[variant].append(min(map(seconds.get, peers)) / seconds[variant])
        times = (f"{value * 1e3:.3f}" for value in seconds.values())
        print_row(name, [*times, *(f"{column[-1]:.2f}" for column in ratios.values())])
    print_row("geometric mean", [""] * len(variants + peers) + [f"{geometric_mean(r):.2f}" for r in ratios.values()])


if __name__ == "__main__":
    main()
