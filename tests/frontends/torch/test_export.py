"""`from_torch`, and `jit` on torch-mlir's modules and on PyTorch's tensors."""

import numpy as np
import pytest

import nestjit
from tests.frontends.torch.comparing import torch
lazy from nestjit.semantics.torch_tensors import borrow_tensors


def test_weights_are_copied_into_constants():
    model, x = torch.nn.Sequential(torch.nn.Linear(8, 6), torch.nn.BatchNorm1d(6)).eval(), torch.randn(2, 8)
    module, expected = nestjit.from_torch(model, x), model(x).detach()
    with torch.no_grad():
        model[0].weight.zero_()
    for candidate in (module, nestjit.parse(str(module))):
        np.testing.assert_allclose(nestjit.jit(candidate)(x), expected, atol=1e-6)


def test_unsigned_types_and_updated_inputs():
    def brighten_image(image, amount):
        return image.add_(amount) / 255

    image = torch.tensor([100, 250], dtype=torch.uint8)
    scaled, updated = nestjit.jit(nestjit.from_torch(brighten_image, image, 100))(image)
    np.testing.assert_array_equal(updated, np.array([200, 94], np.uint8), strict=True)
    np.testing.assert_allclose(scaled, updated / 255, rtol=1e-6)
    assert image.tolist() == [100, 250]


def test_example_input_given_twice_makes_two_arguments():
    x = torch.ones(2)
    assert nestjit.interpret(nestjit.from_torch(lambda a, b: a - b, x, x))(x * 3, x).tolist() == [2, 2]


def test_dynamic_shapes():
    module = nestjit.from_torch(lambda x: x.mean(0), torch.ones(3, 2), dynamic_shapes=[{0: torch.export.Dim.DYNAMIC}])
    assert nestjit.jit(module)(torch.arange(10.0).view(5, 2)).tolist() == [4, 5]


@pytest.mark.parametrize(
    ("model", "message"),
    [(lambda x: torch.linalg.matrix_exp(x), "linalg_matrix_exp"), (torch.nn.BatchNorm1d(3), r"call eval\(\)")],
)
def test_unsupported_model(model, message):
    with pytest.raises(nestjit.UnsupportedError, match=message):
        nestjit.from_torch(model, torch.ones(3, 3))


@pytest.mark.parametrize("output_type", ["raw", "linalg-on-tensors"])
def test_jit_takes_a_torch_mlir_module(output_type):
    model, x = torch.nn.Linear(4, 3), torch.randn(2, 4)
    module = pytest.importorskip("torch_mlir.fx").export_and_import(model, x, output_type=output_type)
    text = str(module)
    np.testing.assert_allclose(nestjit.jit(module)(x), model(x).detach(), atol=1e-6)
    assert str(module) == text


def test_only_plain_tensors_are_borrowed():
    x = torch.arange(6.0).view(2, 3)
    [view] = borrow_tensors([x[1]])
    assert (view.ctypes.data, view.tolist()) == (x[1].data_ptr(), [3, 4, 5])
    others = (
        x.T,
        torch._neg_view(x),
        x.to_sparse(),
        x.to("meta"),
        torch._efficientzerotensor(3),
        x.to(torch.float8_e5m2),
    )
    assert [borrow_tensors([other]) for other in others] == [None] * len(others)


def test_jit_on_tensors_checks_types_and_returns_its_own_memory():
    x = torch.ones(2, 3)
    function = nestjit.jit(nestjit.from_torch(lambda x: x, x))
    result = function(x)
    x += 1
    assert result.sum() == 6 and function(torch._neg_view(x)).sum() == -12
    with pytest.raises(nestjit.ArgumentError, match="float64"):
        function(x.double())


def test_from_torch_imports_composite_operators():
    def attend(x):
        x = torch.nn.functional.rms_norm(x, [8])
        return torch.nn.functional.scaled_dot_product_attention(x, x, x, is_causal=True)

    x = torch.randn(1, 2, 5, 8)
    torch.testing.assert_close(torch.from_numpy(nestjit.interpret(nestjit.from_torch(attend, x))(x)), attend(x))
