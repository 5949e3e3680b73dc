"""A long entry function is split into segments, of which an edit recompiles one."""

import numpy as np
import pytest

import nestjit
from benchmarks.scaling import format_function
from nestjit.backend.kernel import sort_callees_first
from nestjit.compiler.driver import define_kernels

LAYER_COUNT = 40
VALUES = np.arange(250, dtype=np.float32)


def format_layers(type_, last_op="arith.addf", skip_distance=1):
    """Each layer also reads the result of the layer `skip_distance` before it."""
    lines = [
        f"%v{index + 1} = {last_op if index == LAYER_COUNT - 1 else 'arith.addf'} "
        f"%v{index}, %v{max(0, index - skip_distance)} : {type_}"
        for index in range(LAYER_COUNT)
    ]
    return lines, [f"%v0: {type_}"]


def compile_and_check(lines, parameters, type_, *arguments, result=f"%v{LAYER_COUNT}"):
    source = format_function(parameters, type_, lines, result)
    function = nestjit.jit(source, schedule="as-written")
    for _ in range(2):
        np.testing.assert_array_equal(function(*arguments), nestjit.interpret(source)(*arguments))
    return function


def count_segments(function):
    return function.kernel_source.count("\ndef part")


@pytest.mark.parametrize("type_", ["tensor<250xf32>", "tensor<?xf32>"])
@pytest.mark.parametrize("skip_distance", [1, 30])
def test_a_buffer_stays_live_across_segments(type_, skip_distance):
    function = compile_and_check(*format_layers(type_, skip_distance=skip_distance), type_, VALUES)
    assert count_segments(function) == 4


def test_a_live_scalar_prevents_a_split():
    lines, parameters = format_layers(type_ := "tensor<250xf32>")
    lines.insert(1, "%i = arith.constant 7 : index %x = tensor.extract %v1[%i] : tensor<250xf32>")
    lines.insert(30, f"%u = tensor.insert %x into %v20[%i] : {type_}")
    lines.append(f"%r = arith.subf %v{LAYER_COUNT}, %u : {type_}")
    assert count_segments(compile_and_check(lines, parameters, type_, VALUES, result="%r")) == 2


def test_an_edit_of_one_layer_changes_one_segment():
    type_ = "tensor<250xf32>"
    functions = (compile_and_check(*format_layers(type_, op), type_, VALUES) for op in ("arith.addf", "arith.subf"))
    before, after = (sort_callees_first(define_kernels(function.artifact)) for function in functions)
    symbols = {kernel.symbol for kernel in before}
    changed = [kernel.name for kernel in after if kernel.symbol not in symbols]
    assert [name for name in changed if name.startswith("part")] == ["part3"]
