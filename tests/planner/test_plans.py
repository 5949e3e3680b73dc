"""The planner's decisions for representative kernels."""

import shutil
import subprocess
from dataclasses import replace

import numpy as np
import pytest

import nestjit
from benchmarks import programs
from benchmarks.suite import create_program
from nestjit.loop_ir.ast import Allocate, ParallelFor, Section, VectorReduce
from nestjit.planner.decisions import Decisions
from nestjit.planner.steps import plan_function
from nestjit.target.host import get_host_target
from tests.compiling import (
    EXAMPLES,
    assert_matches_interpreter,
    build_generic_program,
    find_loop_nodes,
    generate_arguments,
    override_target,
)

FULLY_FUSIBLE_KERNELS = [
    create_program(programs.build_dual_int8, 2, 301, 150, 77),
    create_program(programs.build_transpose_add_mul, 512, 1024),
    create_program(programs.build_abs_expand_exp, 301, 8, 33),
    create_program(programs.build_linear_gelu, 197, 300, 129),
    create_program(programs.build_linear_gelu, 197, 300, 129, dynamic=True),
    create_program(programs.build_softmax, 601, 1003),
    create_program(programs.build_layernorm, 601, 1003, element="f64"),
    create_program(programs.build_attention, 16, 131, 40),
    create_program(programs.build_attention, 16, 131, 40, dynamic=True),
    create_program(programs.build_conv_relu, 29, 19, 35, 2),
    create_program(programs.build_nearest, 999, 500, 32),
    create_program(programs.build_blur, 403, 1001),
]


@pytest.fixture(params=[1, 2, 4])
def core_count(request, monkeypatch):
    override_target(monkeypatch, core_count=request.param)


@pytest.mark.usefixtures("core_count")
@pytest.mark.parametrize("program", FULLY_FUSIBLE_KERNELS, ids=lambda program: program.name)
def test_a_kernel_fuses_into_one_parallel_loop_without_temporaries(program):
    [function] = nestjit.jit(program.mlir).loops.functions
    assert [
        type(statement) for statement in function.body if isinstance(statement, ParallelFor | Section | Allocate)
    ] == [ParallelFor]


@pytest.mark.parametrize("program", FULLY_FUSIBLE_KERNELS, ids=lambda program: program.name)
def test_results_are_correct_and_independent_of_the_thread_count(program):
    args = program.generate_inputs()
    compiled = assert_matches_interpreter(program.mlir, args, "auto", rtol=1e-4 if program.tolerance else 0)
    np.testing.assert_array_equal(compiled(*args), nestjit.jit(program.mlir, threads=1)(*args))


@pytest.mark.skipif(not shutil.which("mlir-opt-22"), reason="requires LLVM 22")
@pytest.mark.parametrize("program", FULLY_FUSIBLE_KERNELS, ids=lambda program: program.name)
def test_llvm_accepts_the_plan(program):
    subprocess.run(["mlir-opt-22"], input=str(nestjit.jit(program.mlir).ir), text=True, check=True, capture_output=True)


def test_unfused_keeps_a_loop_for_each_op():
    program = create_program(programs.build_add_mul, 700, 900)
    assert (
        len(
            find_loop_nodes(assert_matches_interpreter(program.mlir, program.generate_inputs(), "unfused"), ParallelFor)
        )
        == 2
    )


def test_a_small_op_is_not_parallelized():
    compiled = nestjit.jit(create_program(programs.build_add_mul, 64, 64).mlir)
    assert not find_loop_nodes(compiled, ParallelFor)
    assert "cycles, below the threshold of 10000" in compiled.explain()


@pytest.mark.parametrize("spec", ["i,j -> j", "i,j -> _"])
def test_a_long_reduction_is_split(spec):
    text, _ = build_generic_program(spec, {"i": 5003, "j": 61}, "%r = arith.addi %a, %x : i32; %r", "i32")
    assert "partial reductions" in assert_matches_interpreter(text, schedule="auto").explain()


def test_the_part_count_grows_with_the_reduction_size():
    for extent, part_count in [(1 << 18, 8), (1 << 24, 16), (1 << 30, 256)]:
        text, _ = build_generic_program("i -> _", {"i": extent}, "%r = arith.addf %a, %x : f32; %r")
        function = nestjit.parse(text).function(None)
        decisions = Decisions(function)
        plan_function(function, replace(get_host_target(), vector_bytes=32), decisions, fuse=True)
        assert decisions.records["linalg.generic#0", "parts"].setting == part_count


FLOAT_SUM = "%r = arith.addf %a, %x : f32; %r"
FLOAT_DOT = "%p = arith.mulf %a, %b : f32; %r = arith.addf %p, %x : f32; %r"
FLOAT_REDUCTIONS = {
    "full sum": build_generic_program("i -> _", {"i": 300_007}, FLOAT_SUM)[0],
    "column sums": build_generic_program("i,j -> j", {"i": 5003, "j": 61}, FLOAT_SUM)[0],
    "few row sums": build_generic_program("i,j -> i", {"i": 6, "j": 50_021}, FLOAT_SUM)[0],
    "matvec": build_generic_program("i,j j -> i", {"i": 40, "j": 20_011}, FLOAT_DOT)[0],
    "deep matmul": build_generic_program("i,k k,j -> i,j", {"i": 70, "j": 70, "k": 9001}, FLOAT_DOT)[0],
    "softmax": create_program(programs.build_softmax, 12, 20_011).mlir,
}


@pytest.mark.parametrize("name", FLOAT_REDUCTIONS)
def test_float_reductions_are_bitwise_identical_for_any_core_count(name, monkeypatch):
    text, rng = FLOAT_REDUCTIONS[name], np.random.default_rng(0)
    args = [rng.standard_normal(array.shape, np.float32) for array in generate_arguments(text)]
    results = set()
    for core_count in (1, 2, 3, 64):
        override_target(monkeypatch, core_count=core_count)
        results.add(nestjit.jit(text)(*args).tobytes())
    assert len(results) == 1


def test_a_non_associative_reduction_is_not_split():
    text, _ = build_generic_program("i -> _", {"i": 500_000}, "%r = arith.subi %a, %x : i32; %r", "i32")
    compiled = nestjit.jit(text)
    assert not find_loop_nodes(compiled, ParallelFor) and not find_loop_nodes(compiled, VectorReduce)


def test_a_rejected_fusion_has_a_remark():
    assert "result has other users" in nestjit.jit(create_program(programs.build_softmax, 64, 2000).mlir).explain()


def test_a_consumer_is_fused_into_an_existing_forall():
    [function] = nestjit.jit(EXAMPLES / "dual_matmul.mlir", schedule="auto").loops.functions
    assert [type(statement) for statement in function.body] == [ParallelFor]


def test_ops_on_memrefs_are_parallelized_unless_operands_may_alias():
    type_, subview_type = "memref<900x700xi32>", "memref<899x700xi32, strided<[700, 1], offset: ?>>"
    text = f"""
    func.func @main(%a: {type_}, %b: {type_}, %i: index) {{
      linalg.add ins(%a, %b : {type_}, {type_}) outs(%b : {type_})
      %c0 = arith.constant 0 : index
      %upper = memref.subview %a[%c0, 0] [899, 700] [1, 1] : {type_} to {subview_type}
      %lower = memref.subview %a[%i, 0] [899, 700] [1, 1] : {type_} to {subview_type}
      linalg.add ins(%upper, %lower : {subview_type}, {subview_type}) outs(%lower : {subview_type})
      return
    }}"""
    assert (
        len(find_loop_nodes(assert_matches_interpreter(text, [*generate_arguments(text)[:2], 1], "auto"), ParallelFor))
        == 1
    )
