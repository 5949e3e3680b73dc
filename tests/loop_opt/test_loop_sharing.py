"""Repeated layers share their optimized loops, and layers that differ in any respect do not."""

import re

import numpy as np
import pytest

import nestjit
from benchmarks.scaling import format_function
from nestjit.loop_opt import loop_sharing
from nestjit.lowering import loop_templates
from nestjit.support.lru_cache import LruCache

LAYER_COUNT = 10
MATRIX = "tensor<96x96xf32>"
RNG = np.random.default_rng(0)


def create_permutation():
    return np.eye(96, dtype=np.float32)[RNG.permutation(96)]


def format_matmul(index, weights):
    return (
        f"%v{index + 1} = linalg.matmul ins(%v{index}, {weights} : {MATRIX}, {MATRIX}) outs(%z : {MATRIX}) -> {MATRIX}"
    )


def format_weights(name):
    return f'{name} = arith.constant dense<"0x{create_permutation().tobytes().hex()}"> : {MATRIX}'


def format_layers(lines, parameters=(), type_=MATRIX):
    zeros = f"%z = arith.constant dense<0.0> : {MATRIX}"
    return format_function([f"%v0: {type_}", *parameters], type_, [zeros, *lines], f"%v{LAYER_COUNT}")


def format_dense_layers():
    indices = range(LAYER_COUNT)
    return format_layers([*(format_weights(f"%w{i}") for i in indices), *(format_matmul(i, f"%w{i}") for i in indices)])


def format_map(index, body, type_=MATRIX):
    return (
        f"%v{index + 1} = linalg.map ins(%v{index} : {type_}) outs(%v{index} : {type_}) (%x: f32, %o: f32) "
        f"{{ {body} linalg.yield %r : f32 }}"
    )


def check_results(source, schedule, *arguments):
    function = nestjit.jit(source, schedule=schedule)
    assert function(*arguments).tobytes() == nestjit.interpret(source)(*arguments).tobytes()
    return function


def test_repeated_layers_are_emitted_once_and_keep_their_own_weights_and_lines():
    source = format_dense_layers()
    function = check_results(source, "unfused", RNG.integers(1, 9, (96, 96)).astype(np.float32))
    assert len(re.findall(r"^def \w+_worker", function.kernel_source, re.MULTILINE)) <= 3
    expected = [number for number, line in enumerate(source.splitlines(), 1) if "linalg.matmul" in line]
    assert list(map(int, re.findall(r"linalg.matmul at line (\d+)", str(function.loops)))) == expected


def test_an_argument_is_not_packed_once_like_the_weights_of_an_equal_layer():
    lines = [format_weights("%w"), *(format_matmul(i, "%u" if i == 4 else "%w") for i in range(LAYER_COUNT))]
    source, inputs = format_layers(lines, [f"%u: {MATRIX}"]), RNG.integers(1, 9, (96, 96)).astype(np.float32)
    function = check_results(source, "unfused", inputs, create_permutation())
    weights = create_permutation()
    np.testing.assert_array_equal(function(inputs, weights), nestjit.interpret(source)(inputs, weights))


@pytest.mark.parametrize("factors", [("0.0", "-0.0"), ("1.0", "2.0")])
def test_layers_that_differ_in_a_literal_are_distinct(factors):
    bodies = (f"%c = arith.constant {factors[i == 4]} : f32 %r = arith.mulf %x, %c : f32" for i in range(LAYER_COUNT))
    check_results(format_layers(map(format_map, range(LAYER_COUNT), bodies)), "as-written", create_permutation())


def test_dynamic_layers_are_shared():
    type_ = "tensor<?xf32>"
    lines = [format_map(index, "%r = arith.addf %x, %x : f32", type_) for index in range(LAYER_COUNT)]
    function = check_results(format_layers(lines, type_=type_), "unfused", RNG.random(100_003, np.float32))
    assert len(re.findall(r"^def \w+_worker", function.kernel_source, re.MULTILINE)) <= 3


def test_a_failed_check_reports_its_own_layer():
    body = (
        "%i = arith.fptosi %x : f32 to i32 %j = arith.index_cast %i : i32 to index "
        "%r = tensor.extract %table[%j] : tensor<5xf32>"
    )
    source = format_layers([format_map(index, body) for index in range(LAYER_COUNT)], ["%table: tensor<5xf32>"])
    arguments, errors = (np.zeros((96, 96), np.float32), np.arange(1, 6, dtype=np.float32)), []
    for function in nestjit.jit(source, schedule="as-written"), nestjit.interpret(source):
        with pytest.raises(nestjit.ExecutionError) as failure:
            function(*arguments)
        errors.append(failure.value.location.line)
    assert errors[0] == errors[1]


def test_the_source_does_not_depend_on_earlier_compilations(monkeypatch):
    source = format_dense_layers()
    nestjit.jit("\n\n" + source)
    after_another = nestjit.jit(source).source
    monkeypatch.setattr(loop_sharing, "_optimized_loops", LruCache(capacity=8))
    monkeypatch.setattr(loop_templates, "_lowered_loops", LruCache(capacity=8))
    assert nestjit.jit(source).source == after_another
