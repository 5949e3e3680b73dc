"""Compare `auto` with 60 s of `tune`, which starts from a slow schedule and may change only its knobs."""

import pytest

import nestjit
from benchmarks import programs
from benchmarks.suite import create_program
from nestjit import Knob, Schedule


def build_slow_schedule(*tile_sizes):
    """Return a single-threaded schedule with tunable `tile_sizes`."""
    knobs = [size and Knob(size) for size in tile_sizes]
    return Schedule().returned().tile(knobs, parallel=Knob(False)).fuse_producers()


CASES = {
    program.name: (program, schedule)
    for program, schedule in [
        (create_program(programs.build_matmul, 700, 900, 500), build_slow_schedule(2, 8)),
        (create_program(programs.build_linear_gelu, 300, 1500, 640), build_slow_schedule(2, 8)),
        (create_program(programs.build_softmax, 3000, 1100), build_slow_schedule(1500, 0)),
        (create_program(programs.build_transpose_add_mul, 1500, 1700), build_slow_schedule(1, 4)),
    ]
}


@pytest.mark.parametrize("name", CASES)
def test_tuning_from_slow_schedule(benchmark, name):
    program, schedule = CASES[name]
    tuning_result = benchmark.pedantic(nestjit.tune, [program.mlir], {"schedule": schedule, "seconds": 60})
    report = nestjit.compare(
        program.mlir, variants={"start": schedule, "tuned": tuning_result.schedule, "auto": "auto"}
    )
    ratios = {name: report[name].median_seconds / report["auto"].median_seconds for name in ("start", "tuned")}
    benchmark.extra_info.update(ratios, trials=len(tuning_result.trials))
    print(f"\n{name}: time relative to auto {ratios}, after {len(tuning_result.trials)} trials")
    assert report["tuned"].matches
