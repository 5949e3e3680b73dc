import pytest

import nestjit
from tests.transforms.rewriting import assert_same_results, create_random_array, find_ops

PROGRAM = """
func.func @main(%a: tensor<7x5xi64>, %b: tensor<7x5xi64>) -> (tensor<7x5xi64>, tensor<7x5xi64>) {
  %sum = linalg.add ins(%a, %b : tensor<7x5xi64>, tensor<7x5xi64>) outs(%a : tensor<7x5xi64>) -> tensor<7x5xi64>
  %product = linalg.mul ins(%a, %b : tensor<7x5xi64>, tensor<7x5xi64>) outs(%a : tensor<7x5xi64>) -> tensor<7x5xi64>
  return %sum, %product : tensor<7x5xi64>, tensor<7x5xi64>
}
!op = !transform.any_op
module attributes {transform.with_named_sequence} {
  transform.named_sequence @__transform_main(%root: !op) {
    %main = transform.structured.match ops{["func.func"]} in %root : (!op) -> !op
    %add = transform.structured.match ops{["linalg.add"]} in %root : (!op) -> !op
    %mul = transform.structured.match ops{["linalg.mul"]} in %root : (!op) -> !op
    %add_tile, %adds = transform.structured.tile_using_forall %add tile_sizes [2, 3] : (!op) -> (!op, !op)
    %mul_tile, %muls = transform.structured.tile_using_forall %mul tile_sizes [2, 3] : (!op) -> (!op, !op)
    STEPS
    transform.yield
  }
}"""
FORALL_TO_FOR = "%outer, %inner = transform.loop.forall_to_for %adds : (!op) -> (!op, !op)\n"


def apply_steps(steps):
    before = nestjit.parse(PROGRAM.replace("STEPS", steps))
    after = before.transform()
    assert_same_results(before, after, create_random_array(7, 5), create_random_array(7, 5) + 2)
    return after


@pytest.mark.parametrize(
    ("steps", "name", "expected_count"),
    [
        ("%both = transform.loop.fuse_sibling %adds into %muls : (!op, !op) -> !op", "scf.forall", 1),
        (FORALL_TO_FOR + "%one = transform.loop.coalesce %outer : (!op) -> !op", "scf.for", 1),
        (FORALL_TO_FOR + "transform.loop.unroll %outer {factor = 3} : !op", "linalg.add", 4),
        (
            FORALL_TO_FOR + "%rest, %first = transform.loop.peel %outer {peel_front = true} : (!op) -> (!op, !op)",
            "scf.for",
            4,
        ),
        ("%generic = transform.structured.generalize %add_tile : (!op) -> !op", "linalg.generic", 1),
        ('%new = transform.apply_registered_pass "scf-forall-to-for" to %main : (!op) -> !op', "scf.for", 4),
    ],
)
def test_step_applies_to_tiled_loops(steps, name, expected_count):
    assert len(find_ops(apply_steps(steps), name)) == expected_count


def test_licm_hoists_invariant_ops_out_of_the_inner_loop():
    after = apply_steps(FORALL_TO_FOR + "transform.apply_licm to %inner : !op\ntransform.apply_cse to %main : !op")
    assert [[op.name for op in loop.body].count("affine.min") for loop in find_ops(after, "scf.for")] == [1, 1]


def test_registered_pass_returns_a_handle_to_its_target():
    after = apply_steps("""
    %new = transform.apply_registered_pass "linalg-generalize-named-ops" to %muls : (!op) -> !op
    %generic = transform.structured.match ops{["linalg.generic"]} in %new : (!op) -> !op
    %tile, %loop = transform.structured.tile_using_for %generic tile_sizes [1] : (!op) -> (!op, !op)""")
    assert [op.parent_op.name for op in find_ops(after, "linalg.generic")] == ["scf.for"]


@pytest.mark.parametrize(
    ("steps", "message"),
    [
        ("%one = transform.loop.coalesce %adds : (!op) -> !op", "(?s)loop.coalesce.*not an scf.for"),
        ("%loop = transform.loop.forall_to_parallel %adds : (!op) -> !op", "shared outputs"),
        ("%only = transform.loop.forall_to_for %adds : (!op) -> !op", "produces 2 handles"),
        (FORALL_TO_FOR + "transform.loop.unroll_and_jam %outer {factor = 2} : !op", "carried value"),
        ('%new = transform.apply_registered_pass "inline" to %main : (!op) -> !op', "no pass 'inline'"),
    ],
)
def test_failure_reports_its_reason(steps, message):
    with pytest.raises(nestjit.TransformError, match=message):
        apply_steps(steps)
