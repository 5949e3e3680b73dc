"""Check that `compare` distinguishes noise from a real difference. Run on an idle machine, with `-s`."""

import time

import numpy as np
import pytest

import nestjit
from nestjit.benchmark.peaks import measure_peaks

TRIAL_COUNT, MIN_SUCCESS_COUNT = 20, 18


def linear_relu(x, weights, bias):
    return np.maximum(x @ weights.T + bias, 0)


CASES = {
    "tiny": ("linear_relu", {"shapes": 1, "variants": ["auto", "auto"]}),
    "in-cache": ("linear_relu", {"shapes": 128, "variants": ["auto", "auto"]}),
    "temporaries": ("softmax", {"variants": ["unfused", "unfused"]}),
    "openmp": ("softmax", {"variants": ["script", "script"]}),
    "openblas": ("linear_relu", {"shapes": 256, "variants": [linear_relu, linear_relu]}),
}


@pytest.mark.parametrize("case", CASES)
def test_a_variant_is_within_noise_of_itself(case):
    example, options = CASES[case]
    verdicts = [
        nestjit.compare(nestjit.example(example), seconds=0.5, seed=seed, **options).verdict
        for seed in range(TRIAL_COUNT)
    ]
    tie_count = sum("within noise" in verdict for verdict in verdicts)
    print(f"\n{case}: within noise in {tie_count} of {TRIAL_COUNT}")
    assert tie_count >= MIN_SUCCESS_COUNT, verdicts


def test_ten_percent_difference_is_detected():
    def create_busy_wait_variant(seconds):
        def identity(x):
            deadline = time.perf_counter() + seconds
            while time.perf_counter() < deadline:
                pass
            return x

        return identity

    program = "func.func @f(%x: f32) -> f32 { return %x : f32 }"
    variants = {"a": create_busy_wait_variant(1e-3), "b": create_busy_wait_variant(1.1e-3)}
    detection_count = sum(
        nestjit.compare(program, variants=variants, seconds=0.5).fastest_names == ("a",) for _ in range(TRIAL_COUNT)
    )
    print(f"\n10% difference: detected in {detection_count} of {TRIAL_COUNT}")
    assert detection_count >= MIN_SUCCESS_COUNT


def test_spinning_blas_threads_do_not_slow_the_next_variant():
    def measure_auto_seconds(*other_variants):
        report = nestjit.compare(nestjit.example("linear_relu"), shapes=512, variants=["auto", *other_variants])
        return report["auto"].median_seconds

    baseline_seconds, after_blas_seconds = measure_auto_seconds(), measure_auto_seconds(linear_relu)
    print(f"\nafter OpenBLAS: {after_blas_seconds / baseline_seconds:.2f} times the baseline")
    assert after_blas_seconds < 1.1 * baseline_seconds


@pytest.mark.parametrize("size", [1 << exponent for exponent in range(12, 27, 2)])
@pytest.mark.parametrize("op", ["linalg.add ins(%x, %y : T, T)", "linalg.copy ins(%x : T)"], ids=["add", "copy"])
def test_throughput_does_not_exceed_roofline(op, size):
    program = f"func.func @f(%x: T, %y: T) -> T {{ %z = {op} outs(%x : T) -> T\n return %z : T }}"
    report = nestjit.compare(program.replace("T", "tensor<?xf32>"), shapes=size, variants=["auto"], seconds=0.3)
    roofline_fraction = measure_peaks().compute_minimum_seconds(report.work) / report["auto"].median_seconds
    print(f"\n{report.work.bytes:,} bytes: {roofline_fraction:.0%} of the roofline")
    assert roofline_fraction < 1.05
