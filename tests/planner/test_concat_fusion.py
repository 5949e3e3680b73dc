import numpy as np
import pytest

import nestjit

ROTATION = """
func.func @main(%x: tensor<ROWSxWIDTHxT>, %scale: tensor<ROWSxWIDTHxT>) -> tensor<ROWSxWIDTHxT> {
  %c0 = arith.constant 0 : index
  %rows = tensor.dim %x, %c0 : tensor<ROWSxWIDTHxT>
  %first = tensor.extract_slice %x[0, 0] [SIZE, FIRST] [1, 1] : tensor<ROWSxWIDTHxT> to tensor<ROWSxFIRSTxT>
  %second = tensor.extract_slice %x[0, FIRST] [SIZE, SECOND] [1, 1] : tensor<ROWSxWIDTHxT> to tensor<ROWSxSECONDxT>
  %negated = arith.negf %second : tensor<ROWSxSECONDxT>
  %rotated = tensor.concat dim(1) %negated, %first
    : (tensor<ROWSxSECONDxT>, tensor<ROWSxFIRSTxT>) -> tensor<ROWSxWIDTHxT>
  %scaled = arith.mulf %rotated, %scale : tensor<ROWSxWIDTHxT>
  return RESULT : tensor<ROWSxWIDTHxT>
}"""


def compile_rotation(rows, first, second, element="f32", result="%scaled"):
    text = ROTATION.replace("RESULT", result).replace("SIZE", "%rows" if rows == "?" else str(rows))
    for name, value in {"ROWS": rows, "WIDTH": first + second, "FIRST": first, "SECOND": second, "T": element}.items():
        text = text.replace(name, str(value))
    return nestjit.jit(text)


@pytest.mark.parametrize(
    ("rows", "half", "element"), [(1001, 32, "f32"), ("?", 11, "f32"), (1, 64, "f64"), ("?", 20, "f16")]
)
def test_short_halves_are_fused_into_their_consumer(rows, half, element):
    function = compile_rotation(rows, half, half, element)
    for row_count in (0, 1, 777) if rows == "?" else (rows,):
        x, scale = np.random.default_rng(0).standard_normal((2, row_count, 2 * half)).astype(f"float{element[1:]}")
        x[:1, [0, 1, -1]] = np.nan, -0.0, np.inf
        np.testing.assert_array_equal(function(x, scale), np.hstack([-x[:, half:], x[:, :half]]) * scale)
        assert function.temporary_bytes == 0
    assert "as a select between its halves" in function.explain()


@pytest.mark.parametrize(
    ("first", "second", "result"), [(32, 16, "%scaled"), (2, 2, "%scaled"), (512, 512, "%scaled"), (32, 32, "%rotated")]
)
def test_other_concats_stay(first, second, result):
    assert "tensor.concat" in str(compile_rotation(100, first, second, result=result).ir)
