"""Time a network from its file to its first result: `python -m benchmarks.first_result MODEL.mlir...`.

`MODEL.npz` holds the arguments as `arg0`, `arg1` and so on. Each figure is the best of several processes.
"""

import argparse
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import geometric_mean

import numpy as np

import nestjit
lazy from nestjit.analysis.functions import find_function
lazy from nestjit.planner.plan_pass import PlannerPass


def choose_edit(path):
    """Return the name of the tiled op of median cost, its tile sizes, and those with the largest one changed."""
    planner = PlannerPass()
    planner.run(find_function(nestjit.load(path).op.clone(), "main"), fuse=True)
    records = planner.runs[0].records.items()
    tiled = sorted(
        (each.cycles, name, each.setting) for (name, kind), each in records if kind == "tiles" and any(each.setting)
    )
    _, name, sizes = tiled[len(tiled) // 2]
    position = sizes.index(max(sizes))
    return name, sizes, [(size // 2 or 2) if index == position else size for index, size in enumerate(sizes)]


def measure_in_process(path, edit):
    """Return the seconds to the first result, the peak bytes, and the seconds to the result after `edit`."""
    data, jit = np.load(path.with_suffix(".npz")), nestjit.jit
    arguments = [data[name] for name in data if name.startswith("arg")]
    schedules = [nestjit.Schedule().plan("main", {edit[0]: {"tiles": sizes}}) for sizes in edit[1:]] if edit else [None]
    start, figures = time.perf_counter(), []
    source = nestjit.load(path) if edit else path
    for schedule in schedules:
        (function := jit(source, schedule=schedule))(*arguments)
        figures += time.perf_counter() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
        function(*arguments)
        start = time.perf_counter()
    return figures[:3]


def run_worker(cache_directory, *arguments):
    command = [sys.executable, "-m", "benchmarks.first_result", *map(str, arguments)]
    return json.loads(subprocess.check_output(command, env=os.environ | {"NESTJIT_CACHE_DIR": cache_directory}))


def measure_network(path):
    with tempfile.TemporaryDirectory() as directory:
        cold_seconds, peak_bytes = run_worker(directory, path, "--worker", "null")
        warm_seconds, _ = run_worker(directory, path, "--worker", "null")
        edit = run_worker(directory, path, "--choose-edit")
    with tempfile.TemporaryDirectory() as directory:
        scheduled_seconds, _, edit_seconds = run_worker(directory, path, "--worker", json.dumps(edit))
    return cold_seconds, warm_seconds, scheduled_seconds, edit_seconds, peak_bytes / 2**20


def main():
    parser = argparse.ArgumentParser("python -m benchmarks.first_result", description=__doc__)
    parser.add_argument("paths", nargs="+", type=Path)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--worker", help=argparse.SUPPRESS)
    parser.add_argument("--choose-edit", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.worker or options.choose_edit:
        [path] = options.paths
        print(
            json.dumps(
                choose_edit(path) if options.choose_edit else measure_in_process(path, json.loads(options.worker))
            )
        )
        return
    print(f"{'':20}", *(f"{label:>14}" for label in ("cold, s", "warm, s", "cold script, s", "edit, s", "peak, MiB")))
    shares = []
    for path in options.paths:
        figures = np.min([measure_network(path) for _ in range(options.rounds)], axis=0)
        shares.append(figures[3] / figures[2])
        print(f"{path.stem:20}", *(f"{figure:14.2f}" for figure in figures), flush=True)
    print(f"edit / cold script: geometric mean {geometric_mean(shares):.2f}")


if __name__ == "__main__":
    main()
