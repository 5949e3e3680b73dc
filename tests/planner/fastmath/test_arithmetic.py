"""Reciprocals and affine chains under `fastmath`."""

import numpy as np
import pytest

import nestjit

SCHEDULES = ["auto", "unfused"]


def build_stage(result, operation, lhs, operand, subscripts="j", rows="6", element="f32"):
    """Return a generic that applies `operation` to `%a` of the matrix `lhs` and `%b` of the broadcast `operand`."""
    matrix = f"tensor<{rows}x8x{element}>"
    operand_type = {"j": f"tensor<8x{element}>", "i": f"tensor<{rows}x{element}>", "i, j": matrix}[subscripts]
    return f"""
      %{result} = linalg.generic {{
          indexing_maps = [affine_map<(i, j) -> (i, j)>, affine_map<(i, j) -> ({subscripts})>,
                           affine_map<(i, j) -> (i, j)>],
          iterator_types = ["parallel", "parallel"]}}
          ins(%{lhs}, %{operand} : {matrix}, {operand_type}) outs(%x : {matrix}) {{
        ^bb0(%a: {element}, %b: {element}, %old: {element}):
          {operation} : {element}
          linalg.yield %r : {element}
      }} -> {matrix}"""


def check_program(source, schedule, *shapes, dtype=np.float32):
    """Check `source` against the interpreter, and return the explanation."""
    rng = np.random.default_rng(0)
    arguments = [rng.uniform(0.5, 2, shape).astype(dtype) for shape in shapes]
    compiled = nestjit.jit(source, schedule=schedule, fastmath=True)
    np.testing.assert_allclose(compiled(*arguments), nestjit.interpret(source)(*arguments), rtol=1e-5, atol=1e-5)
    return compiled.explain()


@pytest.mark.parametrize("schedule", SCHEDULES)
@pytest.mark.parametrize(("rows", "row_count"), [("6", 6), ("?", 5), ("?", 0)])
def test_division_by_row_invariant_expression(schedule, rows, row_count):
    body = "%root = math.sqrt %b : f32\n %r = arith.divf %a, %root"
    source = f"""
    func.func @main(%x: tensor<{rows}x8xf32>, %d: tensor<{rows}xf32>) -> tensor<{rows}x8xf32> {{
      {build_stage("y", body, "x", "d", "i", rows)}
      return %y : tensor<{rows}x8xf32>
    }}"""
    assert "hoisted reciprocal" in check_program(source, schedule, (row_count, 8), row_count)
    assert "reciprocal" not in nestjit.jit(source, schedule=schedule).explain()


@pytest.mark.parametrize(
    ("operation", "subscripts", "element"),
    [("%a, %b", "i, j", "f32"), ("%b, %a", "j", "f32"), ("%a, %old", "j", "f32"), ("%a, %b", "j", "f16")],
)
def test_keeps_other_divisions(operation, subscripts, element):
    divisor = f"tensor<{'6x' * (subscripts != 'j')}8x{element}>"
    source = f"""
    func.func @main(%x: tensor<6x8x{element}>, %d: {divisor}) -> tensor<6x8x{element}> {{
      {build_stage("y", f"%r = arith.divf {operation}", "x", "d", subscripts, element=element)}
      return %y : tensor<6x8x{element}>
    }}"""
    assert "reciprocal" not in nestjit.jit(source, fastmath=True).explain()


@pytest.mark.parametrize("schedule", SCHEDULES)
@pytest.mark.parametrize(
    ("operations", "folded_count"),
    [
        (["subf %a, %b", "divf %a, %b", "mulf %b, %a", "addf %b, %a"], 4),
        (["mulf %a, %b", "mulf %a, %b"], 2),
        (["subf %a, %b", "addf %a, %b", "subf %a, %b"], 3),
        (["mulf %a, %b", "subf %a, %b", "subf %b, %a"], 2),
        (["mulf %a, %scalar", "addf %a, %scalar"], 2),
        (["mulf %a, %scalar", "addf %a, %b"], 2),
    ],
)
def test_affine_chain(schedule, operations, folded_count):
    stages = [
        f"%c{index} = arith.constant dense<{[(index + column) / 4 + 1 for column in range(8)]}> : tensor<8xf32>"
        + build_stage(f"y{index}", f"%r = arith.{operation}", f"y{index - 1}" if index else "x", f"c{index}")
        for index, operation in enumerate(operations)
    ]
    source = f"""
    func.func @main(%x: tensor<6x8xf32>) -> tensor<6x8xf32> {{
      %scalar = arith.constant 1.5 : f32
      {"\n".join(stages)}
      return %y{len(stages) - 1} : tensor<6x8xf32>
    }}"""
    assert f"folded {folded_count} operations" in check_program(source, schedule, (6, 8))


def test_keeps_chain_on_arguments():
    source = f"""
    func.func @main(%x: tensor<6x8xf32>, %mean: tensor<8xf32>) -> tensor<6x8xf32> {{
      {build_stage("y", "%r = arith.subf %a, %b", "x", "mean")}
      {build_stage("z", "%r = arith.mulf %a, %b", "y", "mean")}
      return %z : tensor<6x8xf32>
    }}"""
    assert "folded" not in check_program(source, "auto", (6, 8), 8)
