"""`compare` names the first wrong value of a program, and the first wrong step of a script."""

import nestjit
from tests.cli.test_debugging import format_function

SCRIPT = """module attributes {transform.with_named_sequence} {
  transform.named_sequence @__transform_main(%root: !transform.any_op) {
    %first = transform.structured.match ops{["linalg.mul"]} in %root : (!transform.any_op) -> !transform.any_op
    %tile, %loop = transform.structured.tile_using_for %first tile_sizes [2]
        : (!transform.any_op) -> (!transform.any_op, !transform.any_op)
    %second = transform.structured.match ops{["linalg.add"]} in %root : (!transform.any_op) -> !transform.any_op
    %generic = transform.structured.generalize %second : (!transform.any_op) -> !transform.any_op
    transform.yield
  }
}"""


def test_the_first_value_that_differs_is_named():
    report = nestjit.compare(format_function(), variants={"edited": nestjit.parse(format_function("sub"))}, seconds=0)
    assert "the first value that differs is %sum, from linalg.sub at" in str(report["edited"].agreement)


def test_the_first_wrong_step_is_named(monkeypatch, tmp_path):
    def drop_addition(op, rewriter):
        op.result.replace_uses(op.operands[0])
        return op

    monkeypatch.setattr("nestjit.script.pass_steps.generalize_named_op", drop_addition)
    monkeypatch.setenv("NESTJIT_CACHE_DIR", str(tmp_path))  # The wrong code must not be cached for other runs.
    report = nestjit.compare(format_function() + SCRIPT, variants=["script"], seconds=0)
    assert "the first wrong step is step 4, transform.structured.generalize" in str(report["script"].agreement)
