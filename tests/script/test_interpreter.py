import warnings

import pytest

import nestjit
from tests.script.scripts import PAYLOAD, build_script, transform_and_check
from tests.transforms.rewriting import find_ops

TILE_USING_FOR = "transform.structured.tile_using_for"


def get_payload_lines(steps, handle="%result"):
    """Run `steps`, and return the source line of each payload op in `handle`."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        transform_and_check(f'{steps}\ntransform.debug.emit_remark_at {handle}, "here" : H')
    return [warning.message.location.line for warning in caught if warning.message.severity == "remark"]


def test_error_reports_transform_op_payload_line_and_reason():
    with pytest.raises(nestjit.TransformError) as caught:
        transform_and_check(
            "%m = match(linalg.matmul)\n%t:2 = transform.structured.tile_using_forall %m tile_sizes [0, 0, 2] -> 2"
        )
    assert caught.value.location.line == 4
    assert "tile_using_forall (line 4) cannot rewrite linalg.matmul: iterations of loop 2" in caught.value.message


def test_use_of_consumed_handle_raises():
    with pytest.raises(nestjit.TransformError, match=r"uses %m, which .*tile_using_for \(line 4\) has consumed"):
        transform_and_check(
            f"%m = match(linalg.matmul)\n%t:2 = {TILE_USING_FOR} %m tile_sizes [2] -> 2\n"
            f"%u:2 = {TILE_USING_FOR} %m tile_sizes [1] -> 2"
        )


def test_aliasing_handle_tracks_the_replacement_op():
    steps = f"""%m = match(linalg.matmul)
      %same = match(linalg.matmul)
      %t:2 = {TILE_USING_FOR} %m tile_sizes [2] -> 2
      %u:2 = {TILE_USING_FOR} %same tile_sizes [0, 3] -> 2"""
    assert find_ops(transform_and_check(steps), "linalg.matmul")[0].result.type.shape == (2, 3)


def test_empty_handle_warns():
    with pytest.warns(nestjit.NestjitWarning, match="tile_using_for has a handle that matched nothing"):
        after = transform_and_check(f"%m = match(linalg.dot)\n%t:2 = {TILE_USING_FOR} %m tile_sizes [2] -> 2")
    assert str(after) == str(PAYLOAD)


def test_typed_handle_rejects_other_ops():
    with pytest.raises(nestjit.TransformError, match=r"cannot hold linalg\.matmul \(line 4\)"):
        transform_and_check('%m = match(linalg.matmul)\n%c = transform.cast %m : H to !transform.op<"scf.for">')


def test_missing_entry_point_raises():
    with pytest.raises(nestjit.TransformError, match="__transform_main"):
        PAYLOAD.transform()


def test_embedded_script_is_preserved():
    text = str(PAYLOAD) + build_script(f"%m = match(linalg.matmul)\n%t:2 = {TILE_USING_FOR} %m tile_sizes [2] -> 2")
    after = nestjit.parse(text).transform()
    assert after.has_script and len(find_ops(after, "scf.for")) == 1


@pytest.mark.parametrize(
    ("steps", "expected_lines"),
    [
        ("%result = transform.structured.match interface{LinalgOp} in %root -> 1", [3, 4, 5]),
        ("%result = transform.structured.match attributes {marked} in %root -> 1", [4]),
        ('%result = transform.structured.match ops{["arith.constant"]} filter_result_type = i64 in %root -> 1', [2]),
        ("%m = match(linalg.matmul)\n%result = transform.get_producer_of_operand %m[2] -> 1", [3]),
        ("%m = match(linalg.matmul)\n%result = transform.get_consumers_of_result %m[0] -> 1", [5]),
        ("%m = match(arith.muli)\n%result = transform.get_parent_op %m {isolated_from_above} -> 1", [1]),
        (
            "%m = match(linalg.sub)\n%n = match(linalg.fill)\n"
            "%result = transform.merge_handles deduplicate %m, %n, %m : H",
            [5, 3],
        ),
        (
            "%all = transform.structured.match interface{TilingInterface} in %root -> 1\n"
            "%first, %result = transform.split_handle %all {overflow_result = 1} -> 2",
            [4, 5],
        ),
    ],
)
def test_navigation_ops_return_the_expected_payload(steps, expected_lines):
    assert get_payload_lines(steps) == expected_lines


def test_split_handle_rejects_a_length_mismatch():
    with pytest.raises(nestjit.TransformError, match="expected a handle of 2 items, one per result, got 1"):
        transform_and_check("%m = match(linalg.matmul)\n%parts:2 = transform.split_handle %m -> 2")


def test_foreach_runs_an_included_sequence_on_each_op():
    library = f"""transform.named_sequence @rows(%op: H {{transform.consumed}}) -> H {{
      %t:2 = {TILE_USING_FOR} %op tile_sizes [4] -> 2
      transform.yield %t#1 : H
    }}"""
    steps = """%all = transform.structured.match interface{LinalgOp} in %root -> 1
      %loops = transform.foreach %all : H -> H {
      ^bb0(%op: H):
        %loop = transform.include @rows failures(propagate) (%op) -> 1
        transform.yield %loop : H
      }
      %each:3 = transform.split_handle %loops -> 3"""
    assert len(find_ops(transform_and_check(steps, library), "scf.for")) == 3


def test_sequence_continues_after_a_suppressed_failure():
    steps = f"""transform.sequence %root : H failures(suppress) {{
      ^bb0(%same: H):
        %m = match(linalg.matmul)
        %f:2 = transform.structured.tile_using_forall %m tile_sizes [0, 0, 2] -> 2
        %s = match(linalg.sub)
        %t:2 = {TILE_USING_FOR} %s tile_sizes [2] -> 2
      }}"""
    after = transform_and_check(steps)
    assert (len(find_ops(after, "scf.forall")), len(find_ops(after, "scf.for"))) == (0, 1)


def test_print_writes_header_and_op(capsys):
    transform_and_check('%m = match(linalg.fill)\ntransform.print %m {name = "the fill"} : H')
    header, op = capsys.readouterr().out.splitlines()[:2]
    assert header == "[[[ IR printer: the fill ]]]" and "linalg.fill" in op
