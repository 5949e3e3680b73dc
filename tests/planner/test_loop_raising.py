"""Raised and parallelized loops are bitwise equivalent to serial execution."""

import random
import re
import shutil
import subprocess

import numpy as np
import pytest

import nestjit
from nestjit.ir.types import get_shape
from nestjit.planner.loop_raising import steps
from tests.compiling import EXAMPLES, assert_matches_interpreter

PROGRAMS = {path.stem: path.read_text() for path in sorted((EXAMPLES / "loops").glob("*.mlir"))}
RAISED = r"raised \w+\.for \(line \d+\) to linalg\.generic"


def generate_arguments(text, size):
    """Return random arguments that expose any reassociation. Each dynamic dimension has `size` elements."""
    rng, parameters = np.random.default_rng(5), nestjit.parse(text).function(None).body.arguments
    return [rng.standard_normal([extent or size for extent in get_shape(parameter.type)]) for parameter in parameters]


def compile_auto(text):
    return nestjit.jit(text, schedule="auto")


@pytest.mark.parametrize("name", PROGRAMS)
@pytest.mark.parametrize("schedule", ["unfused", "auto"])
def test_the_examples_are_bitwise_equivalent(name, schedule):
    text = PROGRAMS[name]
    for size in (0, 1, 9):
        compiled = assert_matches_interpreter(text, generate_arguments(text, size), schedule)
    actual, expected = generate_arguments(text, 203), generate_arguments(text, 203)
    compiled(*actual)
    nestjit.jit(text, schedule="as-written")(*expected)
    assert all(map(np.array_equal, actual, expected))
    assert re.search(RAISED, compiled.explain()) and "parallel, trip counts" in compiled.explain()


@pytest.mark.skipif(not shutil.which("mlir-opt-22"), reason="requires LLVM 22")
@pytest.mark.parametrize("name", PROGRAMS)
def test_llvm_accepts_the_plan(name):
    subprocess.run(
        ["mlir-opt-22"], input=str(compile_auto(PROGRAMS[name]).ir), text=True, check=True, capture_output=True
    )


def test_overlapping_arguments_run_as_written():
    text = PROGRAMS["gemm"]
    alpha, beta, actual, _, rhs = generate_arguments(text, 9)
    expected = actual.copy()
    compile_auto(text)(alpha, beta, actual, actual, rhs)
    nestjit.interpret(text)(alpha, beta, expected, expected, rhs)
    np.testing.assert_array_equal(actual, expected)


def test_an_out_of_bounds_access_raises_only_if_executed():
    compiled = compile_auto(PROGRAMS["gemm"])
    with pytest.raises(nestjit.ExecutionError, match=r"affine\.load %B"):
        compiled(1.0, 1.0, np.ones((9, 9)), np.ones((9, 9)), np.ones((8, 9)))
    assert compiled(1.0, 1.0, np.ones((0, 9)), np.ones((9, 9)), np.ones((8, 9))) is None


def test_an_iter_args_reduction_is_raised_with_its_enclosing_loops():
    text = """
    func.func @main(%image: memref<12x12xf64>, %filter: memref<3x3xf64>, %out: memref<10x10xf64>) {
      %zero = arith.constant 0.0 : f64
      affine.for %i = 0 to 10 {
        affine.for %j = 0 to 10 {
          %total = affine.for %u = 0 to 3 iter_args(%outer_sum = %zero) -> f64 {
            %row = affine.for %v = 0 to 3 iter_args(%accumulator = %outer_sum) -> f64 {
              %pixel = affine.load %image[%i + %u, %j + %v] : memref<12x12xf64>
              %weight = affine.load %filter[%u, %v] : memref<3x3xf64>
              %term = arith.mulf %pixel, %weight : f64
              %sum = arith.addf %accumulator, %term : f64
              affine.yield %sum : f64
            }
            affine.yield %row : f64
          }
          affine.store %total, %out[%i, %j] : memref<10x10xf64>
        }
      }
      return
    }"""
    planned_ir = str(assert_matches_interpreter(text, generate_arguments(text, None), "auto").ir)
    assert planned_ir.count("linalg.generic") == 2 and "affine.for" not in planned_ir


@pytest.mark.parametrize(
    ("body", "remark"),
    [
        ("%y = arith.index_cast %i : index to i32", RAISED),
        ("%y = arith.divsi %x, %three : i32", RAISED),
        (
            """%odd = arith.trunci %x : i32 to i1
            %y = scf.if %odd -> i32 { %z = memref.load %b[%c2] : memref<?xi32> scf.yield %z : i32 }
                 else { scf.yield %x : i32 }""",
            "parallelized scf.for",
        ),
        (
            """%private = memref.alloca() : memref<i32>
            memref.store %x, %private[] : memref<i32>
            %y = memref.load %private[] : memref<i32>""",
            "parallelized scf.for",
        ),
        (
            """%previous = memref.load %shared[] : memref<i32>
            %y = arith.addi %previous, %x : i32
            memref.store %y, %shared[] : memref<i32>""",
            "not parallelized",
        ),
    ],
)
def test_a_strided_loop_is_raised_or_parallelized_according_to_its_body(body, remark, monkeypatch):
    monkeypatch.setattr(steps, "THREAD_START_CYCLES", 0)
    text = f"""
    func.func @main(%a: memref<?xi32>, %b: memref<?xi32>, %n: index) {{
      %c2 = arith.constant 2 : index
      %three = arith.constant 3 : i32
      %shared = memref.alloc() : memref<i32>
      scf.for %i = %c2 to %n step %c2 {{
        %x = memref.load %b[%i] : memref<?xi32>
        {body}
        memref.store %y, %a[%i] : memref<?xi32>
      }}
      return
    }}"""
    arrays = [np.arange(301, dtype=np.int32) * 7 // scale for scale in (2, 3)]
    for stop in (-5, 301):
        compiled = assert_matches_interpreter(text, [*arrays, stop], "auto")
    assert re.search(remark, compiled.explain())
    with pytest.raises(nestjit.ExecutionError):
        compiled(*arrays, 303)


def format_update_loop(read_index, write_index, flags="", stop=99):
    return f"""
    func.func @main(%a: memref<100xf64>, %b: memref<100xf64>) {{
      affine.for %i = 0 to {stop} {{
        %x = affine.load %a[{read_index}] : memref<100xf64>
        %y = affine.load %b[%i] : memref<100xf64>
        %sum = arith.addf %x, %y {flags} : f64
        affine.store %sum, %a[{write_index}] : memref<100xf64>
      }}
      return
    }}"""


@pytest.mark.parametrize(
    ("text", "remark"),
    [
        (
            format_update_loop("%i", "%i + 1"),
            r"not parallelized: affine.load \(line 4\) may depend on affine.store \(line 7\)",
        ),
        (format_update_loop("0", "0"), "requires fastmath<reassoc,contract>"),
        (format_update_loop("0", "0", "fastmath<fast>"), RAISED),
        (format_update_loop("%i + 50", "%i", stop=50), RAISED),
        (format_update_loop("99 - %i", "99 - %i"), "negative or non-constant stride"),
    ],
)
def test_remarks_state_why_a_loop_is_not_transformed(text, remark):
    assert re.search(remark, assert_matches_interpreter(text, schedule="auto").explain())


def test_a_statically_out_of_bounds_loop_fails_at_run_time():
    with pytest.raises(nestjit.ExecutionError, match="index 100 is out of bounds"):
        compile_auto(format_update_loop("%i + 2", "%i + 2"))(np.ones(100), np.ones(100))


def generate_program(seed):
    """Generate imperfect, strided and triangular nests whose accesses have short dependence distances."""
    rng = random.Random(seed)
    type_, names = rng.choice(["memref<24x24xf64>", "memref<?x?xf64>"]), (f"%v{index}" for index in range(1000))

    def generate_access(induction_variables):
        def generate_subscript():
            first, second = rng.choice(induction_variables), rng.choice(induction_variables)
            return rng.choice([first] * 8 + [f"{first} + 1", f"{first} * 2", f"{first} + {second}", "3", "12"])

        return f"%{rng.choice('abcd')}[{generate_subscript()}, {generate_subscript()}] : {type_}"

    def generate_statement(induction_variables):
        target, (x, y, old, product, total) = generate_access(induction_variables), (next(names) for _ in range(5))
        return f"""
          {x} = affine.load {generate_access(induction_variables)}
          {y} = affine.load {generate_access(induction_variables)}
          {old} = affine.load {target if rng.random() < 0.7 else generate_access(induction_variables)}
          {product} = arith.mulf {x}, {y} : f64
          {total} = arith.addf {old}, {product} : f64
          affine.store {total}, {target}"""

    def generate_reduction(induction_variables):
        target, (k, start, accumulator, x, total, result) = (
            generate_access(induction_variables),
            (next(names) for _ in range(6)),
        )
        return f"""
          {start} = affine.load {rng.choice([target, generate_access(induction_variables)])}
          {result} = affine.for {k} = 0 to 7 iter_args({accumulator} = {start}) -> f64 {{
            {x} = affine.load {generate_access([*induction_variables, k, k])}
            {total} = arith.addf {accumulator}, {x} : f64
            affine.yield {total} : f64
          }}
          affine.store {result}, {target}"""

    def generate_loop(outer_variables):
        induction_variables = [*outer_variables, next(names)]
        stop = (
            f"affine_map<(i) -> (i)>({rng.choice(outer_variables)})"
            if outer_variables and rng.random() < 0.2
            else rng.choice([5, 9])
        )
        generators = [generate_statement, generate_statement, generate_reduction]
        if len(induction_variables) < 3:
            generators += [generate_loop] * 3
        body = "".join(generate(induction_variables) for generate in rng.choices(generators, k=rng.randint(1, 2)))
        start, step = rng.choice("001"), rng.choice("1112")
        return f"\naffine.for {induction_variables[-1]} = {start} to {stop} step {step} {{{body}\n}}"

    return f"func.func @main({', '.join(f'%{name}: {type_}' for name in 'abcd')}) {{{generate_loop([])}\nreturn\n}}"


@pytest.mark.parametrize("seed", range(40))
def test_random_nests_are_bitwise_equivalent(seed, monkeypatch):
    monkeypatch.setattr(steps, "THREAD_START_CYCLES", 0)
    text = generate_program(seed)
    args = [array / 8 for array in generate_arguments(text, 24)]
    compiled = assert_matches_interpreter(text, args, "auto")
    actual, expected = ([array.copy() for array in args] for _ in range(2))
    nestjit.interpret(str(compiled.ir))(*actual)
    nestjit.interpret(text)(*expected)
    np.testing.assert_array_equal(actual, expected)


@pytest.mark.parametrize("shift", [-1, 0, 1, 100])
def test_overlapping_views_give_the_serial_result(shift):
    text, actual, expected = format_update_loop("%i", "%i"), np.arange(300.0), np.arange(300.0)
    compile_auto(text)(actual[50:150], actual[50 + shift : 150 + shift])
    nestjit.interpret(text)(expected[50:150], expected[50 + shift : 150 + shift])
    np.testing.assert_array_equal(actual, expected)
