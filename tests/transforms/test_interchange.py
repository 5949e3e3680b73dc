from nestjit.dialects.structured import as_structured_op
from nestjit.transforms.interchange import interchange_generic_op
from tests.transforms.payloads import (
    assert_rewrite_fails,
    build_function,
    build_matmul,
    find_last_op,
    format_generic,
    rewrite_and_compare,
)

BODY = """%j = linalg.index 1 : index
  %w = arith.index_cast %j : index to i64
  %t = arith.muli %x0, %w : i64
  %y = arith.subi %t, %x1 : i64
  linalg.yield %y : i64"""


def build_alternating_sum():
    source, dest = ("%a", "tensor<2x3x4xi64>", "i, j, k"), ("%b", "tensor<2xi64>", "i")
    op = format_generic("i j:reduction k:reduction", [source], [dest], BODY)
    return build_function(f"%a: {source[1]}, %b: {dest[1]}", f"%r = {op}", dest[1])


def create_interchange(*order, name="linalg.generic"):
    return lambda module, _: interchange_generic_op(find_last_op(module, name), order)


def test_interchange_permutes_maps_iterator_types_and_index_ops():
    after = rewrite_and_compare(build_alternating_sum(), create_interchange(1, 2, 0))
    assert as_structured_op(find_last_op(after, "linalg.generic")).is_reduction == (True, True, False)


def test_illegal_interchange_fails():
    assert_rewrite_fails(build_alternating_sum(), create_interchange(0, 2, 1), "cannot be reordered")
    assert_rewrite_fails(build_alternating_sum(), create_interchange(0, 1), "not a permutation")
    assert_rewrite_fails(build_matmul(), create_interchange(1, 0, 2, name="linalg.matmul"), "generalize it first")
