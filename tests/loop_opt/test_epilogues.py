"""Elementwise ops that are applied to a reduction's results in registers."""

import numpy as np
import pytest

import nestjit
from tests.compiling import override_target

IN_REGISTERS = "an epilogue in those registers"


def apply_bias_relu(x, weights, bias, residual):
    return np.maximum(x @ weights + bias, 0) + residual


def keep_product(x, weights, bias, residual):
    product = x @ weights
    return product, product * residual[:, :1] - bias


def narrow_result(x, weights, bias, residual):
    return x @ weights > bias


def transpose_result(x, weights, bias, residual):
    return np.ascontiguousarray((x @ weights + bias).T)


def apply_costly_function(x, weights, bias, residual):
    return np.tanh(x @ weights / 64)


def create_arguments(row_count, depth, column_count):
    shapes = (row_count, depth), (depth, column_count), column_count, (row_count, column_count)
    rng = np.random.default_rng(0)
    return [rng.integers(-3, 4, shape).astype("f") for shape in shapes]


@pytest.mark.parametrize(
    ("function", "is_fused"),
    [
        (apply_bias_relu, True),
        (keep_product, True),
        (narrow_result, True),
        (transpose_result, None),
        (apply_costly_function, False),
    ],
)
def test_cheap_epilogues_run_in_registers(monkeypatch, function, is_fused):
    override_target(monkeypatch, l1_bytes=2048)  # Each tile is visited for several blocks of the reduction.
    arguments = create_arguments(503, 150, 43)
    compiled = nestjit.jit(nestjit.trace(function, *arguments))
    np.testing.assert_allclose(compiled(*arguments), function(*arguments), rtol=1e-5)
    assert is_fused in (None, IN_REGISTERS in compiled.explain())


def test_the_unfused_schedule_has_no_epilogues():
    module = nestjit.trace(apply_bias_relu, *create_arguments(503, 150, 43))
    assert IN_REGISTERS not in nestjit.jit(module, schedule="unfused").explain()


def test_an_epilogue_does_not_overwrite_an_operand_of_its_reduction():
    def apply_layers(x, weights, bias, residual):
        hidden = x @ weights
        return (hidden @ weights + hidden) @ weights

    arguments = create_arguments(900, 40, 40)
    np.testing.assert_array_equal(nestjit.jit(apply_layers)(*arguments), apply_layers(*arguments))
