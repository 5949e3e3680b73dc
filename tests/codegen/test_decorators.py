"""Large programs are split into kernels that are cheap to compile, and still give the interpreter's results."""

import re
from collections import Counter

import numpy as np
import pytest

import nestjit
from benchmarks import scaling
from nestjit.ir.bounds import Bounds

VALUES = np.linspace(-1, 1, 250, dtype=np.float32)


def compile_and_check(source, schedule, *args):
    function = nestjit.jit(source, schedule=schedule)
    np.testing.assert_array_equal(function(*args), nestjit.interpret(source)(*args))
    return function, Counter(re.findall(r"^@(\w*kernel)$", function.artifact.source, re.MULTILINE))


@pytest.mark.parametrize(("size", "expected"), [("4096", "vector_kernel"), ("64", "kernel"), ("?", "kernel")])
def test_only_long_vector_loops_skip_the_loop_passes(size, expected):
    type_ = f"tensor<{size}xf32>"
    source = scaling.format_chain(1, type_, lambda _, value: f"arith.mulf {value}, {value} : {type_}")
    _, decorators = compile_and_check(source, "as-written", np.resize(VALUES, int(size.replace("?", "250"))))
    assert set(decorators) == {expected}


def test_a_scalar_loop_is_fully_optimized():
    _, decorators = compile_and_check(*scaling.create_unrolled_loop(2), VALUES, 250)
    assert set(decorators) == {"kernel"}


def test_only_the_entry_of_a_long_sequence_of_nests_and_its_segments_are_cold():
    function, decorators = compile_and_check(scaling.create_elementwise_chain(20)[0], "as-written", VALUES)
    assert decorators.keys() == {"vector_kernel", "cold_kernel"}
    assert re.findall(r"@cold_kernel\ndef ([a-z]+)", function.kernel_source) == ["part", "part", "main"]


@pytest.mark.parametrize(("size", "expected"), [("3", "vector_kernel"), ("5000", "kernel"), ("?", "kernel")])
def test_a_scalar_nest_skips_the_loop_passes_only_if_its_share_is_negligible(size, expected):
    large, small = "tensor<65536xf32>", f"tensor<{size}xf32>"
    lines = [f"%v{index + 1} = arith.addf %v{index}, %v{index} : {large}" for index in range(20)]
    lines += [
        f"%r = linalg.generic {{indexing_maps = [affine_map<(i) -> (i)>, affine_map<(i) -> (0)>], "
        f'iterator_types = ["reduction"]}} ins(%x : {small}) outs(%v20 : {large}) {{',
        "^bb0(%a: f32, %b: f32): %c = arith.subf %a, %b : f32 linalg.yield %c : f32",
        f"}} -> {large}",
    ]
    source = scaling.format_function([f"%v0: {large}", f"%x: {small}"], large, lines, "%r")
    arguments = np.resize(VALUES, 65536), np.resize(VALUES, int(size.replace("?", "3")))
    function, _ = compile_and_check(source, "as-written", *arguments)
    assert re.findall(r"@(\w+)\ndef generic", function.kernel_source)[-1] == expected


def test_many_equal_loops_share_machine_code():
    function, decorators = compile_and_check(*scaling.create_tiled_chain(12), VALUES)
    assert decorators.total() == 13
    assert function.llvm.count("\ndefine ") <= 4


def test_a_loop_with_many_checks_skips_the_loop_passes_and_keeps_the_checks():
    function, decorators = compile_and_check(*scaling.create_unrolled_loop(110), VALUES, 250)
    assert decorators["large_kernel"] == 1
    with pytest.raises(nestjit.ExecutionError, match="250"):
        function(VALUES, 330)


def test_deep_tiling_takes_few_proof_steps(monkeypatch):
    steps, compute_lower_bound = [], Bounds._compute_lower_bound

    def count_step(*args, **keywords):
        steps.append(None)
        return compute_lower_bound(*args, **keywords)

    monkeypatch.setattr(Bounds, "_compute_lower_bound", count_step)
    compile_and_check(*scaling.create_repeated_tiling(14), np.tile(VALUES, 9))
    assert len(steps) < 80_000, len(steps)
