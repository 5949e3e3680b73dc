"""The `fastmath` option of the Python functions and of the command line."""

import pickle

import numpy as np
import pytest

import nestjit
from nestjit.api.jit import CompiledFunction
from nestjit.cli import main

SOURCE = """
func.func @main(%x: tensor<64xf32>, %divisor: f32) -> tensor<64xf32> {
  %y = linalg.map ins(%x : tensor<64xf32>) outs(%x : tensor<64xf32>) (%a: f32, %old: f32) {
    %quotient = arith.divf %a, %divisor : f32
    linalg.yield %quotient : f32
  }
  return %y : tensor<64xf32>
}
"""
INPUTS = [np.arange(64, dtype=np.float32), np.float32(3)]
EXACT, REASSOCIATED = INPUTS[0] / INPUTS[1], INPUTS[0] * (1 / INPUTS[1])


def test_default_keeps_division():
    assert not np.array_equal(EXACT, REASSOCIATED)
    np.testing.assert_array_equal(nestjit.jit(SOURCE)(*INPUTS), EXACT)


def test_pickle_keeps_option():
    compiled = pickle.loads(pickle.dumps(nestjit.jit(SOURCE, fastmath=True)))
    assert "under auto with fastmath" in compiled.explain()
    np.testing.assert_array_equal(compiled(*INPUTS), REASSOCIATED)


def test_pickle_without_option_loads():
    compiled = CompiledFunction(nestjit.parse(SOURCE), "main", "auto", None, {})
    np.testing.assert_array_equal(compiled(*INPUTS), EXACT)


@pytest.mark.parametrize("fastmath", [False, True])
def test_compare_applies_option(fastmath):
    report = nestjit.compare(SOURCE, variants=["auto"], inputs=INPUTS, seconds=0, tolerance=0, fastmath=fastmath)
    assert report["auto"].matches != fastmath


def test_tune_applies_option():
    assert nestjit.tune(SOURCE, inputs=INPUTS, seconds=0, fastmath=True).schedule
    with pytest.raises(nestjit.NestjitError, match="does not match the interpreter"):
        nestjit.tune(SOURCE, inputs=INPUTS, seconds=0, tolerance=0, fastmath=True)


@pytest.mark.parametrize("function", [nestjit.jit, nestjit.compare, nestjit.sweep, nestjit.tune])
def test_rejects_non_boolean(function):
    with pytest.raises(nestjit.ArgumentError, match="fastmath must be True or False, got 'no'"):
        function(SOURCE, fastmath="no")


def test_command_line_flag(tmp_path, capsys):
    path = tmp_path / "divide.mlir"
    path.write_text(SOURCE)
    for flags in ([], ["--fastmath"]):
        main(["emit", str(path), "--stage", "ir", *flags])
        assert ("arith.mulf" in capsys.readouterr().out) == bool(flags)
