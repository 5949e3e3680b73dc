"""The steps that run named sequences as matchers."""

import pytest

import nestjit
from tests.script.scripts import transform_and_check
from tests.transforms.rewriting import find_ops

LIBRARY = """
transform.named_sequence @fill_of_matmul(%op: H) -> H {
  transform.match.operation_name %op ["linalg.matmul"] : H
  %fill = transform.get_producer_of_operand %op[2] -> 1
  transform.yield %fill : H
}
transform.named_sequence @fill_or_sub(%op: H) -> H {
  transform.match.operation_name %op ["linalg.sub", "linalg.fill"] : H
  transform.yield %op : H
}
transform.named_sequence @generalize(%op: H) -> H {
  %generic = transform.structured.generalize %op -> 1
  transform.yield %generic : H
}
transform.named_sequence @tile(%op: H) -> H {
  %tile, %loop = transform.structured.tile_using_for %op tile_sizes [2] -> 2
  transform.yield %loop : H
}"""


def test_foreach_match_runs_the_action_of_the_first_matcher_and_forwards_its_results():
    steps = """%updated, %loops = transform.foreach_match in %root
        @fill_or_sub -> @tile, @fill_or_sub -> @generalize -> 2
    transform.loop.unroll %loops {factor = 3} : H"""
    after = transform_and_check(steps, LIBRARY)
    assert [len(find_ops(after, name)) for name in ("linalg.sub", "linalg.fill", "linalg.generic")] == [3, 3, 0]


def test_collect_matching_returns_what_the_matcher_yields():
    steps = """%fills = transform.collect_matching @fill_of_matmul in %root -> 1
    %generic = transform.structured.generalize %fills -> 1"""
    after = transform_and_check(steps, LIBRARY)
    assert [len(find_ops(after, name)) for name in ("linalg.fill", "linalg.matmul", "linalg.generic")] == [0, 1, 1]


def test_get_defining_op_inverts_get_result():
    steps = """%op = match(linalg.sub)
    %value = transform.get_result %op[0] : (H) -> !transform.any_value
    %same = transform.get_defining_op %value : (!transform.any_value) -> H
    %generic = transform.structured.generalize %same -> 1"""
    assert not find_ops(transform_and_check(steps), "linalg.sub")


@pytest.mark.parametrize(
    ("steps", "reason"),
    [
        ("%ops = transform.collect_matching @missing in %root -> 1", "no named sequence @missing"),
        ("%ops:2 = transform.collect_matching @fill_or_sub in %root -> 2", r"to have 2 result\(s\), got 1"),
        ("%ops = transform.collect_matching @tile in %root -> 1", "must not rewrite the payload"),
        ('transform.match.operation_name %root ["func.func"] : H', "expected one of func.func, got builtin.module"),
    ],
)
def test_step_fails_with_its_reason(steps, reason):
    with pytest.raises(nestjit.TransformError, match=reason):
        transform_and_check(steps, LIBRARY)
