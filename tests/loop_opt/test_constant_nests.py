import numpy as np
import pytest

from nestjit.loop_ir.ast import Allocate, Once
from tests.compiling import assert_matches_interpreter, find_loop_nodes

WEIGHTS = np.random.default_rng(3).integers(-3, 4, (300, 400)).astype("f")


def create_program(final_ops):
    return f"""
    func.func @main(%x: T) -> T {{
      %w = arith.constant dense<"0x{WEIGHTS.tobytes().hex()}"> : T
      %empty = tensor.empty() : T
      %squares = linalg.mul ins(%w, %w : T, T) outs(%empty : T) -> T
      {final_ops}
      return %y : T
    }}""".replace("T", "tensor<300x400xf32>")


@pytest.mark.parametrize("schedule", ["as-written", "unfused"])
def test_nest_with_constant_inputs_is_memoized(schedule):
    compiled = assert_matches_interpreter(
        create_program("%y = linalg.add ins(%x, %squares : T, T) outs(%empty : T) -> T"), schedule=schedule
    )
    assert {allocation.lifetime for allocation in find_loop_nodes(compiled, Allocate)} == {"site"}


def test_memoized_result_is_packed_once():
    final_ops = """%lhs = tensor.extract_slice %x[0, 0] [300, 300] [1, 1] : T to tensor<300x300xf32>
        %y = linalg.matmul ins(%lhs, %squares : tensor<300x300xf32>, T) outs(%empty : T) -> T"""
    assert find_loop_nodes(assert_matches_interpreter(create_program(final_ops)), Once)


def test_result_updated_in_place_is_recomputed():
    assert_matches_interpreter(
        create_program("""%sum = linalg.add ins(%x, %squares : T, T) outs(%squares : T) -> T
            %y = linalg.mul ins(%x, %sum : T, T) outs(%empty : T) -> T""")
    )
