"""Time cumsum, index_add, sort and topk, as torch-mlir exports them, beside eager PyTorch. Run with `-s`."""

from functools import partial

import numpy as np
import pytest

import nestjit
from nestjit.benchmark.timing import time_variants

SHAPES = [
    ((100,), 0), ((8, 16), 1), ((8, 16), 0), ((10_000,), 0), ((64, 256), 1), ((2_000_000,), 0), ((512, 2048), 1),
    ((512, 2048), 0), ((100_000, 10), 1), ((100_000, 10), 0), ((16_384, 64), 1), ((16_384, 64), 0), ((32, 256, 128), 1),
]  # fmt: skip
SECONDS = 0.3


def create_case(torch, operator, shape, axis, dtype):
    """Return a function on tensors, and its arguments."""
    generator = torch.Generator().manual_seed(0)
    x = (torch.randn(shape, generator=generator) * 1000).to(getattr(torch, dtype))
    if operator == "index_add":
        indices = torch.randint(shape[axis], [shape[axis]], generator=generator)
        return (lambda x, indices, updates: x.index_add(axis, indices, updates)), [x, indices, x.flip(0)]
    functions = {
        "cumsum": lambda x: x.cumsum(axis),
        "sort": lambda x: tuple(x.sort(axis)),
        "topk": lambda x: x.topk(5, axis).values,
    }
    return functions[operator], [x]


def export_function(torch, function, tensors):
    class Wrapper(torch.nn.Module):
        def forward(self, *arguments):
            return function(*arguments)

    fx = pytest.importorskip("torch_mlir.fx")
    return str(fx.export_and_import(Wrapper(), *tensors, output_type="linalg-on-tensors"))


@pytest.mark.parametrize(("shape", "axis"), SHAPES, ids=str)
@pytest.mark.parametrize("dtype", ["float32", "int64"])
@pytest.mark.parametrize("operator", ["cumsum", "index_add", "sort", "topk"])
def test_against_pytorch(operator, dtype, shape, axis):
    torch = pytest.importorskip("torch")
    function, tensors = create_case(torch, operator, shape, axis, dtype)
    compiled = nestjit.jit(export_function(torch, function, tensors))
    calls = {
        "nestjit": partial(compiled, *(tensor.numpy() for tensor in tensors)),
        "pytorch": partial(function, *tensors),
    }
    actual, expected = (
        (result if isinstance(result, tuple) else (result,)) for result in (call() for call in calls.values())
    )
    if operator == "sort":  # PyTorch's default leaves the order of ties unspecified.
        expected = tensors[0].sort(dim=axis, stable=True)
    for actual_array, expected_tensor in zip(actual, expected, strict=True):
        np.testing.assert_allclose(actual_array, expected_tensor.numpy(), rtol=1e-6, atol=1e-2)
    seconds = {name: timing.median for name, timing in time_variants(calls, tuple, SECONDS).items()}
    print(
        f"\n{operator:10}{dtype:8}{shape!s:16}axis {axis}  nestjit {seconds['nestjit'] * 1e6:10.1f} µs"
        f"  PyTorch {seconds['pytorch'] * 1e6:10.1f} µs  speedup {seconds['pytorch'] / seconds['nestjit']:6.2f}",
        end="",
    )
