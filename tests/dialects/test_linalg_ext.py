import numpy as np
import pytest

import nestjit
from tests.lowering.linalg_ext.programs import build_program, format_binary_body

SCAN = "tm_tensor.scan dimension(1) inclusive(true)"
SCATTER = "iree_linalg_ext.scatter dimension_map = [0] unique_indices(true)"
SORT, TOPK = "iree_linalg_ext.sort dimension(0) is_stable(true)", "tm_tensor.topk dimension(0)"
SUM, LESS = format_binary_body("arith.addf"), "%a: $, %b: $; %y = arith.cmpf olt, %a, %b : $; %y : i1"


def floats(*shape):
    return np.zeros(shape, np.float32)


def integers(*shape):
    return np.zeros(shape, np.int32)


@pytest.mark.parametrize("kind", ["tensor", "memref"])
@pytest.mark.parametrize(
    ("header", "inputs", "outputs", "body"),
    [
        (SCAN, [floats(2, 3)], [floats(2, 3), floats(2)], SUM),
        (SCATTER, [floats(4, 2, 3), integers(4, 2, 1), np.zeros((4, 2), bool)], [floats(5, 3)], SUM),
        (SCATTER, [floats(4, 2, 3), integers(4, 1)], [floats(5, 3)], SUM),
        (SORT, [floats(3)], [floats(3)], LESS),
        (TOPK, [floats(5), integers(5)], [floats(2), integers(2)], LESS),
    ],
)
def test_custom_and_generic_forms_round_trip(kind, header, inputs, outputs, body):
    module = nestjit.parse(build_program(header, inputs, outputs, body, kind))
    assert f"{header} ins(" in str(module)
    assert str(nestjit.parse(module.text(generic=True))) == str(nestjit.parse(str(module))) == str(module)


@pytest.mark.parametrize(
    ("header", "inputs", "outputs", "body", "message"),
    [
        (SCAN, [floats(3)], [floats(3), floats()], SUM, "dimension below the rank 1, but got 1"),
        (SCAN, [floats(2, 3)], [floats(2, 3), floats(3)], SUM, "dimension 0 of operand 2 has size 3, but"),
        (SCAN, [floats(2, 3)], [integers(2, 3), floats(2)], SUM, "equal element types"),
        (SCAN, [floats(2, 3)], [floats(2, 3), floats(2)], LESS, r"operands of types \(f32\), but got \(i1\)"),
        (SCATTER, [floats(4), floats(4, 1)], [floats(5)], SUM, "expected integer indices"),
        (SCATTER, [floats(4), integers(4, 2)], [floats(5)], SUM, "a last dimension of size 1"),
        (SCATTER, [floats(4), integers(4, 1)], [floats(5, 3, 2)], SUM, "to cover each dimension"),
        (SCATTER, [floats(4, 4), integers(4, 1)], [floats(5, 3)], SUM, "updates of size 4 for dimension 1"),
        (SCATTER, [floats(), integers()], [floats(5, 3)], SUM, "batch dimension"),
        (SCATTER.replace("[0]", "[1]"), [floats(4), integers(4, 1)], [floats(5)], SUM, "distinct dimensions"),
        (SORT, [floats(3)], [floats(3), floats(3)], LESS, r"expected 2 input\(s\), but got 1"),
        (SORT, [], [floats(3), floats(3)], LESS, "block arguments"),
        (TOPK, [floats(5)], [floats(2), integers(3)], LESS, "dimension 0 of operand 2 has size 3, but"),
    ],
)
def test_invalid_ops_are_rejected(header, inputs, outputs, body, message):
    with pytest.raises(nestjit.VerifyError, match=message):
        nestjit.parse(build_program(header, inputs, outputs, body))
