import numpy as np
import pytest

import nestjit
from tests.lowering.linalg_ext.programs import format_type


def build_attention(inputs, output, is_dynamic):
    *types, result = (format_type(array, is_dynamic=is_dynamic) for array in [*inputs, output])
    names = [f"%p{position}" for position in range(len(inputs))]
    return f"""
    func.func @main({", ".join(map(": ".join, zip(names, types)))}, %out: {result}) -> {result} {{
      %r = tm_tensor.attention ins({", ".join(names)} : {", ".join(types)}) outs(%out : {result}) -> {result}
      return %r : {result}
    }}"""


@pytest.mark.parametrize(
    ("backend", "dtype", "mask_kind", "is_dynamic"),
    [
        (nestjit.interpret, np.float64, None, True),
        (nestjit.interpret, np.float16, "additive", False),
        (nestjit.jit, np.float32, "boolean", True),
    ],
)
def test_attention_matches_its_formula(backend, dtype, mask_kind, is_dynamic):
    rng = np.random.default_rng(0)
    query, key, value = (rng.standard_normal(shape).astype(dtype) for shape in [(2, 3, 8), (2, 5, 8), (2, 5, 4)])
    scores, masks = query.astype(float) @ key.astype(float).mT / 8**0.5, []
    if mask_kind == "additive":
        masks.append(rng.standard_normal((1, 3, 5)).astype(dtype))
        scores += masks[0]
    elif mask_kind == "boolean":
        masks.append((rng.random(scores.shape) < 0.7) & (np.arange(3)[:, None] > 0))
        scores[~masks[0]] = -np.inf
    weights = np.exp(scores)
    expected = weights / np.maximum(weights.sum(-1, keepdims=True), 1e-300) @ value.astype(float)
    inputs, output = [query, key, value, *masks], np.ones(expected.shape, dtype)
    actual = backend(build_attention(inputs, output, is_dynamic))(*inputs, output)
    np.testing.assert_allclose(actual, expected, atol=8 * np.finfo(dtype).eps)


def test_static_sizes_must_agree():
    inputs = [np.zeros(shape, np.float32) for shape in [(3, 8), (5, 7), (5, 4)]]
    with pytest.raises(nestjit.VerifyError, match="expected dimension 1 of tensor<5x7xf32> to be 8"):
        nestjit.parse(build_attention(inputs, np.zeros((3, 4), np.float32), is_dynamic=False))
