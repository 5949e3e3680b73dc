import pytest

from nestjit.transforms.bubble import BUBBLE_THROUGH_RESHAPES
from nestjit.transforms.fold_empty import create_fold_empty_patterns
from nestjit.transforms.rewriter import apply_patterns
from tests.transforms.payloads import build_function, find_last_op, rewrite_and_compare
from tests.transforms.rewriting import find_ops

COLLAPSED, EXPANDED = "tensor<48xi64>", "tensor<2x4x6xi64>"


def create_pattern_rewrite(patterns):
    return lambda module, rewriter: apply_patterns(module.op, patterns, rewriter)


def is_slice_bubbled_to_argument(source, reshape, slice_, result):
    module = build_function(
        f"%a: {source}, %n: index", f"{reshape}\n%r = tensor.extract_slice {slice_} to {result}", result
    )
    after = rewrite_and_compare(module, create_pattern_rewrite(BUBBLE_THROUGH_RESHAPES), dynamic_sizes=(0, 1))
    return find_last_op(after, "tensor.extract_slice").get_operand("source").producer is None


@pytest.mark.parametrize(
    ("offsets", "sizes", "is_bubbled"),
    [
        ("1, %n, 2", (1, 1, 3), True),
        ("%n, 1, 0", (1, 2, 6), True),
        ("0, 1, 0", (2, 2, 6), False),
        ("0, 0, 0", (1, 2, 3), False),
    ],
)
def test_contiguous_slice_bubbles_through_expand_shape(offsets, sizes, is_bubbled):
    expand = f"%v = tensor.expand_shape %a [[0, 1, 2]] output_shape [2, 4, 6] : {COLLAPSED} into {EXPANDED}"
    result = f"tensor<{'x'.join(map(str, sizes))}xi64>"
    assert (
        is_slice_bubbled_to_argument(COLLAPSED, expand, f"%v[{offsets}] {list(sizes)} [1, 1, 1] : {EXPANDED}", result)
        == is_bubbled
    )


@pytest.mark.parametrize(
    ("offset", "size", "stride", "is_bubbled"),
    [
        ("n * 3", 3, 1, True), ("n * 12", 12, 1, True), ("n * 7", 1, 1, True), ("31", 5, 1, True),
        ("n * 4", 4, 1, False), ("18", 12, 1, False), ("0", 3, 2, False),
    ],
)  # fmt: skip
def test_rectangular_slice_bubbles_through_collapse_shape(offset, size, stride, is_bubbled):
    collapse = f"""%v = tensor.collapse_shape %a [[0, 1, 2]] : {EXPANDED} into {COLLAPSED}
      %offset = affine.apply affine_map<()[n] -> ({offset})>()[%n]"""
    assert (
        is_slice_bubbled_to_argument(
            EXPANDED, collapse, f"%v[%offset] [{size}] [{stride}] : {COLLAPSED}", f"tensor<{size}xi64>"
        )
        == is_bubbled
    )


def test_discardable_reassociation_attribute_does_not_make_a_reshape():
    cast = f"%v = tensor.cast %a {{reassociation = [[0]]}} : {COLLAPSED} to tensor<?xi64>"
    assert not is_slice_bubbled_to_argument(COLLAPSED, cast, "%v[%n] [3] [1] : tensor<?xi64>", "tensor<3xi64>")


def test_views_of_tensor_empty_fold_to_tensor_empty():
    body = f"""%e = tensor.empty() : {EXPANDED}
      %v = tensor.collapse_shape %e [[0, 1, 2]] : {EXPANDED} into {COLLAPSED}
      %r = tensor.extract_slice %v[1] [%n] [2] : {COLLAPSED} to tensor<?xi64>"""
    after = rewrite_and_compare(
        build_function("%n: index", body, "tensor<?xi64>"), create_pattern_rewrite(create_fold_empty_patterns())
    )
    assert [str(op.result.type) for op in find_ops(after, "tensor.empty")] == ["tensor<?xi64>"]
