"""Benchmarks of the parser, the printer, rewrites, the interpreter, `compare` and the CLI.

Benchmarks whose time depends on the program length run at two lengths, in a ratio of 10, to show the scaling.
"""

import subprocess
import sys

import numba
import numpy as np
import pytest

import nestjit
from benchmarks import programs
from benchmarks.engines import prepare_numpy_call
from benchmarks.payloads import PASS_PAYLOADS, STEPS, build_elementwise_chain, repeat_snippet
from benchmarks.programs import Program
from benchmarks.suite import create_program
from nestjit.transforms.passes import PASSES

parametrize_length = pytest.mark.parametrize("length", [20, 200], ids=["short", "long"])


@pytest.mark.parametrize("length", [200, 2000], ids=["short", "long"])
@pytest.mark.parametrize("form", ["custom", "generic"])
class TestText:
    def test_parse(self, benchmark, form, length):
        text = nestjit.parse(build_elementwise_chain(length)).text(generic=form == "generic")
        benchmark.extra_info["lines"] = text.count("\n")
        assert str(benchmark(nestjit.parse, text)).count("linalg.generic") == length

    def test_print(self, benchmark, form, length):
        module = nestjit.parse(build_elementwise_chain(length))
        assert benchmark(module.text, generic=form == "generic").count("linalg.generic") == length


@parametrize_length
@pytest.mark.parametrize("name", PASSES)
def test_pass(benchmark, name, length):
    module = nestjit.parse(PASS_PAYLOADS[name](length))
    benchmark.group = "passes"
    assert str(benchmark(module.run_passes, name)) != str(module)


@parametrize_length
@pytest.mark.parametrize("name", STEPS)
def test_transform_step(benchmark, name, length):
    step = STEPS[name]
    module, script = nestjit.parse(repeat_snippet(step.payload, length)), nestjit.parse(step.script)
    benchmark.group = "transform steps"
    assert str(benchmark(module.transform, script)) != str(module)


@parametrize_length
@pytest.mark.parametrize("schedule", ["as-written", "unfused", "auto"])
def test_schedule_lower_and_emit(benchmark, schedule, length):
    module = nestjit.parse(build_elementwise_chain(length))
    benchmark.group = "from IR to Python"
    assert "def " in benchmark(lambda: nestjit.jit(module, schedule=schedule).source)


@pytest.mark.parametrize("engine_name", ["interpreter", "numpy"])
@pytest.mark.parametrize(
    "benchmark_program",
    [
        create_program(programs.build_add_mul, 8, 8),
        create_program(programs.build_add_mul, 1000, 1024),
        create_program(programs.build_matmul, 500, 512, 520),
        create_program(programs.build_softmax, 1000, 1024),
        create_program(programs.build_conv_relu, 56, 32, 32, 1),
    ],
    ids=lambda benchmark_program: benchmark_program.name,
)
def test_interpret(benchmark, benchmark_program: Program, engine_name):
    arrays, interpreted = benchmark_program.generate_inputs(), nestjit.interpret(benchmark_program.mlir)
    peer = prepare_numpy_call(benchmark_program, arrays)
    np.testing.assert_allclose(
        interpreted(*arrays), peer(), rtol=0, atol=benchmark_program.tolerance * np.abs(peer()).max()
    )
    benchmark.group = f"interpret {benchmark_program.name}"
    benchmark(peer if engine_name == "numpy" else lambda: interpreted(*arrays))


@pytest.mark.parametrize("parallel", [False, True], ids=["serial", "parallel"])
def test_numba_first_call(benchmark, parallel):
    """Time plain `numba.njit` on a one-line loop over arrays, to compare with nestjit's first calls."""

    def add_arrays(lhs, rhs, result):
        for index in numba.prange(len(result)):
            result[index] = lhs[index] + rhs[index]

    ones, result = np.ones(1000, np.float32), np.zeros(1000, np.float32)
    benchmark.pedantic(lambda: numba.njit(parallel=parallel)(add_arrays)(ones, ones, result), rounds=7, warmup_rounds=1)
    assert (result == 2).all()


def test_interpret_plain_loops(benchmark):
    a, b = np.random.default_rng(0).random((2, 64, 64))
    gemm, c = nestjit.interpret(nestjit.example("gemm")), np.zeros((64, 64))
    benchmark(gemm, 1.0, 0.0, c, a, b)
    np.testing.assert_allclose(c, a @ b)


@pytest.mark.parametrize("name", ["linear_relu", "softmax"])
def test_compare(benchmark, name):
    """Time `compare` with a warm kernel cache and the minimum measurement time."""
    options = {"shapes": 256, "seconds": 0}
    report = benchmark.pedantic(nestjit.compare, [nestjit.example(name)], options, rounds=3, warmup_rounds=1)
    assert all(variant.matches for variant in report)


@pytest.mark.parametrize("cache", ["warm", "cold"])
@pytest.mark.parametrize(
    ("command", "expected_output"),
    [
        ("--help", "commands"),
        ("examples", "softmax"),
        ("cache", "entr"),
        ("opt example:softmax -transform-interpreter -canonicalize", "scf.forall"),
        ("emit example:softmax --stage python", "def "),
        ("run example:softmax", "out0"),
        ("compare example:softmax --seconds 0", "unfused"),
        ("tune example:softmax --seconds 1 -o -", "transform.named_sequence"),
    ],
    ids=lambda text: text.split()[0],
)
def test_command(benchmark, monkeypatch, tmp_path_factory, command, expected_output, cache):
    def reset_cache():
        monkeypatch.setenv("NESTJIT_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))

    def run_command():
        return subprocess.check_output([sys.executable, "-m", "nestjit", *command.split()], text=True)

    reset_cache()
    benchmark.group = f"commands, {cache} cache"
    benchmark_options = {"setup": reset_cache} if cache == "cold" else {"warmup_rounds": 1}
    assert expected_output in benchmark.pedantic(run_command, rounds=3, **benchmark_options)
