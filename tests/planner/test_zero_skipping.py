"""Convolutions that skip their products with inserted zeros or with padding."""

import random

import numpy as np
import pytest

import nestjit
from tests.compiling import assert_matches_interpreter, format_shaped_type, generate_arguments

TRANSPOSED = {"size": 6, "taps": 4, "insertion_stride": 2, "low": 2, "high": 2}
DILATED = {"size": 14, "taps": 3, "dilation": 5, "low": 5, "high": 5}


@pytest.fixture
def no_size_threshold(monkeypatch):
    monkeypatch.setattr("nestjit.planner.zero_skipping._MIN_SKIPPED_PRODUCTS_PER_PART", 0)


def build_convolution(
    size, taps, low, high, insertion_stride=1, stride=1, dilation=1, *, rank=1, batch=2, channels=3, filters=9,
    groups=1, element="f32", result_element=None, background=0, init=None, weight=None,
):  # fmt: skip
    """Return a grouped convolution of an embedded input. `init` and `weight` are constants, or None for arguments."""
    result_element = result_element or element
    input_size = low + (size - 1) * insertion_stride + 1 + high
    output_size = (input_size - (taps - 1) * dilation - 1) // stride + 1
    source_shape, grouped_shape = (
        [batch, groups * channels, *[size] * rank],
        [batch, groups, channels, *[input_size] * rank],
    )
    source, embedded, grouped, weights = (
        format_shaped_type(shape, element)
        for shape in (
            source_shape,
            source_shape[:2] + [input_size] * rank,
            grouped_shape,
            [groups, filters, channels, *[taps] * rank],
        )
    )
    result = format_shaped_type([batch, groups, filters, *[output_size] * rank], result_element)
    suffix = "i" if element[0] == "i" else "f"
    if insertion_stride == 1:
        embedding = f"""tensor.pad %source low{[0, 0] + [low] * rank} high{[0, 0] + [high] * rank} {{
          ^bb0({", ".join(f"%i{index}: index" for index in range(rank + 2))}):
            tensor.yield %background : {element}
        }} : {source} to {embedded}"""
    else:
        embedding = f"""tensor.insert_slice %source into %filled{[0, 0] + [low] * rank} {source_shape}
            {[1, 1] + [insertion_stride] * rank} : {source} into {embedded}"""
    outputs, windows = (", ".join(f"{name}{index}" for index in range(rank)) for name in "ok")
    subscripts = ", ".join(f"o{index} * {stride} + k{index} * {dilation}" for index in range(rank))
    maps = ", ".join(
        f"affine_map<(n, g, f, {outputs}, c, {windows}) -> ({results})>"
        for results in (f"n, g, c, {subscripts}", f"g, f, c, {windows}", f"n, g, f, {outputs}")
    )
    iterators = ", ".join(['"parallel"'] * (rank + 3) + ['"reduction"'] * (rank + 1))
    extension = "arith.extsi" if suffix == "i" else "arith.extf"
    casts = [f"%{name}_wide = {extension} %{name} : {element} to {result_element}" for name in "ab"]
    factors, casts = ("%a, %b", []) if element == result_element else ("%a_wide, %b_wide", casts)
    return f"""
    func.func @main(%source: {source}, %weights: {weights}, %init: {result}) -> {result} {{
      %background = arith.constant {background if suffix == "i" else float(background)} : {element}
      %empty = tensor.empty() : {embedded}
      %filled = linalg.fill ins(%background : {element}) outs(%empty : {embedded}) -> {embedded}
      %embedded = {embedding}
      %grouped = tensor.expand_shape %embedded {[[0], [1, 2], *([index + 3] for index in range(rank))]}
          output_shape {grouped_shape} : {embedded} into {grouped}
      {"" if weight is None else f"%constant = arith.constant dense<{weight}> : {weights}"}
      {"" if init is None else f"%scalar = arith.constant {init} : {result_element}"}
      {"" if init is None else f"%splat = tensor.splat %scalar : {result}"}
      %result = linalg.generic {{indexing_maps = [{maps}], iterator_types = [{iterators}]}}
          ins(%grouped, {"%weights" if weight is None else "%constant"} : {grouped}, {weights})
          outs({"%init" if init is None else "%splat"} : {result}) {{
      ^bb0(%a: {element}, %b: {element}, %x: {result_element}):
        {" ".join(casts)}
        %product = arith.mul{suffix} {factors} : {result_element}
        %sum = arith.add{suffix} %x, %product : {result_element}
        linalg.yield %sum : {result_element}
      }} -> {result}
      return %result : {result}
    }}"""


def explain_program(text):
    return str(nestjit.jit(text).explain())


@pytest.mark.usefixtures("no_size_threshold")
@pytest.mark.parametrize("schedule", ["auto", "unfused"])
@pytest.mark.parametrize(
    ("options", "remark"),
    [
        (TRANSPOSED | {"rank": 2, "batch": 1, "init": 0.0}, "4 phases, skipping 75%"),
        (TRANSPOSED | {"taps": 3, "groups": 2, "element": "f16"}, "2 phases"),
        (TRANSPOSED | {"taps": 2, "insertion_stride": 3, "element": "i8", "result_element": "i32"}, "3 phases"),
        (TRANSPOSED | {"groups": 5, "channels": 1, "filters": 1, "element": "bf16"}, "2 phases"),
        (DILATED | {"rank": 2, "batch": 1, "element": "f64"}, "9 regions, skipping 42%"),
        (DILATED | {"size": 4, "init": 1.0}, "1 region, skipping 67%"),
    ],
)
def test_decomposition_matches_interpreter(options, remark, schedule):
    compiled = assert_matches_interpreter(build_convolution(**options), schedule=schedule)
    assert remark in str(compiled.explain())


@pytest.mark.usefixtures("no_size_threshold")
def test_random_geometries_match_interpreter():
    rng, decomposed_count = random.Random(3), 0
    for _ in range(15):
        taps, dilation = rng.randint(1, 5), rng.randint(1, 4)
        low = rng.randint(0, taps * dilation + 4)
        text = build_convolution(
            rng.randint(1, 9), taps, low, max(rng.randint(0, 9), taps * dilation - low), rng.randint(1, 4),
            rng.randint(1, 3), dilation, groups=rng.randint(1, 2), init=rng.choice([None, 0.0]),
        )  # fmt: skip
        decomposed_count += "skipping" in str(assert_matches_interpreter(text, schedule="auto").explain())
    assert decomposed_count >= 9


@pytest.mark.usefixtures("no_size_threshold")
@pytest.mark.parametrize("options", [TRANSPOSED | {"taps": 3}, DILATED | {"size": 10}])
def test_special_values_are_preserved(options):
    text = build_convolution(**options)
    compiled, interpreted = nestjit.jit(text), nestjit.interpret(text)
    assert "run-time check" in str(compiled.explain())
    for argument_index in (0, 1):
        for value in (np.nan, np.inf, -np.inf, 1.0):
            arguments = generate_arguments(text)
            arguments[argument_index].flat[-1] = value
            np.testing.assert_array_equal(compiled(*arguments), interpreted(*arguments))
    source, weights, init = generate_arguments(text)
    arguments = np.full_like(source, -0.0), np.ones_like(weights), np.full_like(init, -0.0)
    np.testing.assert_array_equal(np.signbit(compiled(*arguments)), np.signbit(interpreted(*arguments)))


@pytest.mark.usefixtures("no_size_threshold")
@pytest.mark.parametrize("options", [{"weight": 2.0, "init": 0.0}, {"element": "i32"}])
def test_proved_preconditions_need_no_runtime_check(options):
    compiled = assert_matches_interpreter(build_convolution(**TRANSPOSED, **options), schedule="auto")
    assert "2 phases" in str(compiled.explain())
    assert "run-time check" not in str(compiled.explain())


@pytest.mark.usefixtures("no_size_threshold")
@pytest.mark.parametrize(
    "options",
    [
        TRANSPOSED | {"weight": "0x7F800000"},
        TRANSPOSED | {"init": -0.0},
        TRANSPOSED | {"background": 1},
        TRANSPOSED | {"batch": 0},
        DILATED | {"background": 1},
        DILATED | {"dilation": 1, "low": 1, "high": 1},
    ],
)
def test_illegal_or_unprofitable_convolution_is_unchanged(options):
    assert "skipping" not in explain_program(build_convolution(**options))


def test_only_large_convolutions_are_decomposed():
    assert "would skip only" in explain_program(build_convolution(**TRANSPOSED))
    text = build_convolution(**TRANSPOSED | {"size": 19, "rank": 2, "channels": 17, "filters": 21})
    assert "4 phases" in str(assert_matches_interpreter(text, schedule="auto").explain())


@pytest.mark.usefixtures("no_size_threshold")
@pytest.mark.parametrize("schedule", ["auto", "unfused"])
@pytest.mark.parametrize(("bias_shape", "dimensions"), [([9], [0, 1, 3]), ([12], [0, 1, 2])])
def test_broadcast_init_is_preserved(bias_shape, dimensions, schedule):
    result, bias = "tensor<2x1x9x12xf32>", format_shaped_type(bias_shape)
    broadcast = f"""%bias: {bias}) -> {result} {{
      %dest = tensor.empty() : {result}
      %init = linalg.broadcast ins(%bias : {bias}) outs(%dest : {result}) dimensions = {dimensions}"""
    text = build_convolution(**TRANSPOSED).replace(f"%init: {result}) -> {result} {{", broadcast)
    assert "linalg.broadcast" in text
    arguments = generate_arguments(text)
    assert "2 phases" in str(assert_matches_interpreter(text, arguments, schedule).explain())
    arguments[1].flat[0] = np.inf
    np.testing.assert_array_equal(nestjit.jit(text, schedule=schedule)(*arguments), nestjit.interpret(text)(*arguments))


@pytest.mark.usefixtures("no_size_threshold")
@pytest.mark.parametrize("schedule", ["auto", "unfused"])
def test_error_in_a_skipped_weight_is_raised(schedule):
    weights = "tensor<1x9x3x3xi32>"
    text = build_convolution(**DILATED | {"size": 4, "element": "i32"}).replace(
        "%grouped, %weights", "%grouped, %quotient"
    )
    text = text.replace("%empty =", f"%quotient = arith.divsi %weights, %weights : {weights}\n%empty =")
    source, divisors, init = map(np.ones_like, generate_arguments(text))
    divisors.flat[0] = 0
    with pytest.raises(nestjit.ExecutionError):
        nestjit.jit(text, schedule=schedule)(source, divisors, init)
