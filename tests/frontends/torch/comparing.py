"""Comparing the PyTorch front end with eager mode. Importing this module skips a test module without PyTorch."""

import logging
import math
from contextlib import contextmanager
from logging.handlers import BufferingHandler

import pytest

import nestjit
from nestjit.api.module import Module
lazy from nestjit.frontends.torch.backend import compile_aten_graph

torch = pytest.importorskip("torch")
pytest.importorskip("torch_mlir")
aot_function = pytest.importorskip("functorch.compile").aot_function

F = torch.nn.functional
FLOAT_DTYPES = [torch.float16, torch.bfloat16, torch.float32, torch.float64]
INTEGER_DTYPES = [torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64]
_TOLERANCES = {torch.float16: 4e-3, torch.bfloat16: 3e-2, torch.float32: 2e-5, torch.float64: 1e-10}


def create_extreme_values(dtype):
    if dtype == torch.bool:
        return torch.tensor([False, True])
    if dtype.is_floating_point:
        magnitudes = [0.0, 0.5, 1.0, 2.5, 3.0, 100.0, 300.75, 6e4, 3e9, torch.finfo(dtype).max, math.inf]
        return torch.tensor([*magnitudes, *(-x for x in magnitudes), math.nan], dtype=torch.float64).to(dtype)
    limits = torch.iinfo(dtype)
    values = [0, 1, 2, 7, 100, limits.max // 2 + 1, limits.max - 1, limits.max, limits.min, limits.min + 1]
    return torch.tensor(values + ([-1, -7] if limits.min else [200]), dtype=dtype)


def interpret_function(function, dynamic=False):
    """Return `function` as the back end rewrites it without fallback, but on the interpreter, which starts sooner."""

    def compile_graph(module, _inputs):
        return compile_aten_graph(module, lambda op, _donated: nestjit.interpret(Module(op)), fallback=False)

    return aot_function(function, compile_graph, dynamic=dynamic)


def collect_results(function, inputs):
    """Return the results, the gradients of the inputs that require one, and the inputs after the call."""
    inputs = [x.detach().clone().requires_grad_(x.requires_grad) for x in inputs]
    results = torch.utils._pytree.tree_leaves(function(*inputs))
    if outputs := [result for result in results if result.requires_grad]:
        cotangents = [torch.arange(x.numel()).view(x.shape).cos().to(x.dtype) for x in outputs]
        results += torch.autograd.grad(outputs, [x for x in inputs if x.requires_grad], cotangents)
    return [*results, *inputs]


def assert_matches_eager(function, *inputs, compiled=None):
    actual_results = collect_results(compiled or interpret_function(function), inputs)
    for index, (actual, expected) in enumerate(zip(actual_results, collect_results(function, inputs), strict=True)):
        tolerance = _TOLERANCES.get(expected.dtype.to_real(), 0)
        torch.testing.assert_close(
            actual, expected, rtol=tolerance, atol=tolerance, equal_nan=True, msg=f"result {index}: {{}}".format
        )


def compile_with_backend(function, dynamic=None, **options):
    torch.compiler.reset()
    options = {"fallback": False, **options}
    return torch.compile(function, backend="nestjit", fullgraph=True, dynamic=dynamic, options=options)


@contextmanager
def record_functions():
    """Yield a list that receives a log record for each function that the back end compiles."""
    logger, handler = logging.getLogger("nestjit.torch"), BufferingHandler(1000)
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    try:
        yield handler.buffer
    finally:
        logger.removeHandler(handler)
        logger.setLevel(logging.NOTSET)
