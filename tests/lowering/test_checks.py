"""A failed run-time check raises with its source location, and a provable check is not emitted."""

import numpy as np
import pytest

import nestjit
from nestjit.loop_ir.ast import Check
from tests.compiling import EXAMPLES, assert_matches_interpreter, build_generic_program, find_loop_nodes

SLICE = """
func.func @main(%a: tensor<?xf32>, %offset: index, %size: index, %stride: index) -> tensor<?xf32> {
  %r = tensor.extract_slice %a[%offset] [%size] [%stride] : tensor<?xf32> to tensor<?xf32>
  return %r : tensor<?xf32>
}"""
GATHER = """
func.func @main(%table: tensor<5x40xf32>, %ids: tensor<3xi64>) -> tensor<3x40xf32> {
  %r = tensor.generate {
  ^bb0(%i: index, %j: index):
    %id = tensor.extract %ids[%i] : tensor<3xi64>
    %row = arith.index_cast %id : i64 to index
    %x = tensor.extract %table[%row, %j] : tensor<5x40xf32>
    tensor.yield %x : f32
  } : tensor<3x40xf32>
  return %r : tensor<3x40xf32>
}"""
TEN_FLOATS = np.arange(10, dtype="f")


@pytest.mark.parametrize("spec", [(2, 3, 3), (9, 10, -1), (99, 0, 1), (4, 30, 0)])
def test_in_bounds_slice_matches_the_interpreter(spec):
    assert_matches_interpreter(SLICE, [TEN_FLOATS, *spec])


@pytest.mark.parametrize(
    "spec", [(-1, 2, 1), (8, 3, 1), (0, -1, 1), (1, 3, -1), (0, 2**62 + 1, 4), (2, 5, 2**62), (2**63 - 1, 2, 1)]
)
def test_out_of_bounds_slice_raises(spec):
    with pytest.raises(nestjit.ExecutionError, match=r":3:8: error: (a slice of size|expected a non-negative size)"):
        nestjit.jit(SLICE)(TEN_FLOATS, *spec)


@pytest.mark.parametrize("invalid_row", [-1, 5, 2**63 - 1])
def test_a_gather_checks_each_row(invalid_row):
    table = np.arange(200, dtype="f").reshape(5, 40)
    compiled = assert_matches_interpreter(GATHER, [table, np.array([4, 0, 2])])
    with pytest.raises(nestjit.ExecutionError, match=f"index {invalid_row} is out of bounds for dimension 0 of size 5"):
        compiled(table, np.array([4, 0, invalid_row]))


@pytest.mark.parametrize("schedule", ["as-written", "unfused", "auto"])
@pytest.mark.parametrize("rhs_row_count", [9, 11])
def test_dynamic_size_mismatch_raises_under_every_schedule(schedule, rhs_row_count):
    text, _ = build_generic_program(
        "i,j i,j -> i,j", {"i": 1, "j": 1}, "%r = arith.addf %a, %b : f32; %r", dynamic="ij"
    )
    lhs, rhs = np.zeros((10, 3), "f"), np.zeros((rhs_row_count, 3), "f")
    with pytest.raises(
        nestjit.ArgumentError, match=f"operand 1 has size {rhs_row_count}, but dimension 0 of operand 0 has size 10"
    ):
        nestjit.jit(text, schedule=schedule)(lhs, rhs, lhs)


@pytest.mark.parametrize(
    ("size", "message"), [(-1, "non-negative size, got -1"), (2**40, "cannot allocate"), (2**32, "cannot allocate")]
)
def test_invalid_allocation_size_raises(size, message):
    compiled = nestjit.jit("""
    func.func @main(%n: index) -> tensor<?x?xf32> {
      %r = tensor.empty(%n, %n) : tensor<?x?xf32>
      return %r : tensor<?x?xf32>
    }""")
    with pytest.raises(nestjit.ExecutionError, match=message):
        compiled(size)
    np.testing.assert_array_equal(compiled(2), np.zeros((2, 2)))


def test_assertion_message_is_escaped():
    message = r"{0} \"); import os #\n"
    compiled = nestjit.jit(f'func.func @"print"(%range: i1) {{ cf.assert %range, "{message}" return }}')
    compiled(True)
    with pytest.raises(nestjit.ExecutionError, match=r'assertion failed: \{0\} "\); import os #'):
        compiled(False)


@pytest.mark.parametrize(
    ("name", "schedule"),
    [("dual_matmul", "script"), ("tiled_matmul", "as-written"), ("softmax", "script"), ("linear_relu", "auto")],
)
def test_tiles_need_no_checks(name, schedule):
    assert not find_loop_nodes(nestjit.jit(EXAMPLES / f"{name}.mlir", schedule=schedule), Check)


FOLDABLE_OPS = {
    "elementwise ops on tensors": "%r = arith.addf %a, %b : T",
    "a call": "%r = func.call @add(%a, %b) : (T, T) -> T",
    "a cast": "%s = tensor.cast %b : T to tensor<10xf32>  %r = tensor.cast %s : tensor<10xf32> to T",
    "a size that is an argument": "%e = tensor.empty(%n) : T  %r = linalg.negf ins(%b : T) outs(%e : T) -> T",
}


@pytest.mark.parametrize("name", FOLDABLE_OPS)
def test_schedule_preserves_dynamic_size_checks(name):
    text = f"""
    func.func @main(%a: T, %b: T, %n: index) -> T {{ {FOLDABLE_OPS[name]}  return %r : T }}
    func.func private @add(%a: T, %b: T) -> T {{ %r = arith.addf %a, %b : T  return %r : T }}"""
    compiled = assert_matches_interpreter(text.replace("T", "tensor<?xf32>"), [TEN_FLOATS, TEN_FLOATS, 10], "auto")
    with pytest.raises(nestjit.ArgumentError):
        compiled(TEN_FLOATS, np.zeros(11, "f"), 10)


def test_schedule_preserves_constant_size_checks():
    text = """
    func.func @main(%a: tensor<3xf32>) -> T {
      %four = arith.constant 4 : index
      %e = tensor.empty(%four) : T
      %x = tensor.cast %a : tensor<3xf32> to T
      %r = linalg.negf ins(%x : T) outs(%e : T) -> T
      return %r : T
    }"""
    with pytest.raises(nestjit.ArgumentError, match="has size 4"):
        nestjit.jit(text.replace("T", "tensor<?xf32>"), schedule="auto")(TEN_FLOATS[:3])


def test_hoisted_bounds_check_raises_in_the_out_of_bounds_iteration():
    compiled = nestjit.jit(
        """
        func.func @main(%m: memref<?xf32>, %n: index, %x: f32) {
          affine.for %i = 0 to %n { affine.store %x, %m[2 * %i + 1] : memref<?xf32> }
          return
        }""",
        schedule="as-written",
    )
    [check] = find_loop_nodes(compiled, Check)
    assert check.condition.operands[0].rhs.text.startswith("margin")
    array = np.zeros(8, "f")
    with pytest.raises(nestjit.ExecutionError, match="index 7 is out of bounds"):
        compiled(array[:7], 4, 1)
    assert array.tolist() == [0, 1, 0, 1, 0, 1, 0, 0]


def test_chain_of_affine_maps_has_bounded_source_size():
    step = "affine.apply affine_map<(d) -> (d floordiv 3 + d mod 5)>"
    body = "".join(f"%i{index + 1} = {step}(%i{index})\n" for index in range(30))
    compiled = assert_matches_interpreter(
        f"func.func @main(%i0: index) -> index {{ {body} return %i30 : index }}", [3**39]
    )
    assert len(compiled.source) < 10_000


@pytest.mark.parametrize(
    "expression", [f"(d floordiv {2**62}) floordiv 3", f"d - {2**63 - 1}", f"(d * {2**62} + 1) mod 5"]
)
def test_a_map_with_huge_constants_wraps_as_the_interpreter_does(expression):
    text = f"""
    func.func @main(%d: index) -> index {{
      %r = affine.apply affine_map<(d) -> ({expression})>(%d)
      return %r : index
    }}"""
    for value in (7, -7, 2**63 - 1):
        assert_matches_interpreter(text, [value])


def test_affine_map_divides_the_wrapped_operand():
    text = """
    func.func @main(%x: index) -> index {
      %four = arith.constant 4 : index
      %d = arith.muli %x, %four : index
      %r = affine.apply affine_map<(d) -> (d floordiv 2)>(%d)
      return %r : index
    }"""
    assert assert_matches_interpreter(text, [2**62 + 3])(2**62 + 3) == 6
