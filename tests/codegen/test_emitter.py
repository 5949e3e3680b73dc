"""Programs that run into the limits of Python's own compiler."""

import numpy as np
import pytest

import nestjit
from tests.compiling import assert_matches_interpreter


def build_nested_loops(depth, innermost, type_="memref<3x5x2x3x2xi32>"):
    loops = "".join(f"affine.for %i{level} = 0 to 1 {{\n" for level in range(depth))
    return f"func.func @main(%a: T, %b: T) {{ {loops} {innermost} {'}' * depth} return }}".replace("T", type_)


def test_an_op_within_many_loops():
    transpose = "linalg.transpose ins(%a : T) outs(%b : T) permutation = [3, 1, 4, 0, 2]"
    a = np.arange(180, dtype=np.int32).reshape(3, 5, 2, 3, 2)
    assert_matches_interpreter(build_nested_loops(19, transpose), [a, a * 0])


def test_more_loops_than_python_can_nest():
    a = np.arange(180, dtype=np.int32).reshape(3, 5, 2, 3, 2)
    assert_matches_interpreter(build_nested_loops(45, "memref.copy %a, %b : T to T"), [a, a * 0])


def test_an_op_with_more_loops_than_python_can_nest():
    type_, order = f"tensor<{'2x' * 22}i8>", list(reversed(range(22)))
    transpose = f"%r = linalg.transpose ins(%a : T) outs(%a : T) permutation = {order}"
    f = nestjit.jit(f"func.func @main(%a: T) -> T {{ {transpose} return %r : T }}".replace("T", type_))
    a = np.random.default_rng(0).integers(-128, 128, (2,) * 22, np.int8)
    assert np.array_equal(f(a), a.T)


def test_loops_that_carry_a_value_past_the_limit():
    loops = "".join(
        f"%r{index} = affine.for %i{index} = 0 to %n iter_args(%s{index + 1} = %s{index}) -> f32 {{\n"
        for index in range(21)
    )
    ends = "".join(f"affine.yield %r{index + 1} : f32 }}\n" for index in reversed(range(21)))
    body = f"{loops} %r21 = math.cos %s21 : f32 {ends} return %r0 : f32"
    with pytest.raises(nestjit.UnsupportedError, match=r"<text>:21:\d+: error: .* at most 20 deep"):
        nestjit.jit(f"func.func @main(%s0: f32, %n: index) -> f32 {{ {body} }}", schedule="as-written")


@pytest.mark.parametrize("schedule", ["as-written", "auto"])
def test_a_loop_that_reads_very_many_values(schedule):
    count, type_ = 70, "tensor<50000xf32>"
    parameters = ", ".join(f"%a{index}: {type_}, %s{index}: f32" for index in range(count))
    steps = "".join(
        f"%k{index} = tensor.splat %s{index} : {type_}  %p{index} = arith.mulf %a{index}, %k{index} : {type_}\n"
        f"%t{index + 1} = arith.subf %p{index}, %t{index} : {type_}\n"
        for index in range(count)
    )
    text = f"func.func @main(%t0: {type_}, {parameters}) -> {type_} {{ {steps} return %t{count} : {type_} }}"
    assert_matches_interpreter(text, schedule=schedule)


def test_a_type_that_cannot_be_run():
    with pytest.raises(nestjit.UnsupportedError, match=r"1:33: error: cannot execute values of type f8E5M2"):
        nestjit.jit("func.func @main(%a: f32) { %b = arith.truncf %a : f32 to f8E5M2  return }", schedule="as-written")
