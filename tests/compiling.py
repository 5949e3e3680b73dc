"""Helpers that build small programs and compare compiled results with the interpreter's."""

from dataclasses import replace
from pathlib import Path

import numpy as np

import nestjit
from nestjit.ir.dtypes import get_dtype
from nestjit.ir.types import get_shape
from nestjit.loop_ir.walk import find_nodes
from nestjit.target.host import get_host_target

EXAMPLES = Path(__file__).parent.parent / "ir"


_TARGET_READERS = (
    "planner.plan_pass",
    "tuning.spaces",
    "compiler.schedules",
    "compiler.driver",
    "compiler.function_cache",
)


def override_target(monkeypatch, **fields):
    """Plan and optimize for the host's `Target` with other `fields`. The machine code is still the host's."""
    target = replace(get_host_target(), **fields)
    for module in _TARGET_READERS:
        monkeypatch.setattr(f"nestjit.{module}.get_host_target", lambda: target)


def format_shaped_type(shape, element="f32", kind="tensor"):
    return f"{kind}<{''.join(f'{size}x' for size in shape)}{element}>"


def build_generic_program(spec, sizes, body, elements="f32", dynamic=""):
    """Return the text and argument shapes of a function with one linalg.generic. Its outputs are also arguments.

    `spec` is like "i,k k,j -> i,j", and may contain affine expressions. `body` reads the inputs %a, %b, ... and the
    outputs %x, %y, ...; its last entry lists the yielded values. Subscripts that use a loop in `dynamic` have size `?`.
    """
    inputs, outputs = ([operand.strip("_") for operand in side.split()] for side in spec.split("->"))
    operands = [[subscript for subscript in operand.split(",") if subscript] for operand in inputs + outputs]
    elements = (elements.split() * len(operands))[: len(operands)]
    last_point = {name: size - 1 for name, size in sizes.items()}
    shapes = [
        [
            max(0, max(eval(subscript, {}, point) for point in (last_point, dict.fromkeys(sizes, 0))) + 1)
            for subscript in operand
        ]
        for operand in operands
    ]
    types = [
        format_shaped_type(
            ["?" if set(subscript) & set(dynamic) else size for subscript, size in zip(operand, shape)], element
        )
        for operand, shape, element in zip(operands, shapes, elements)
    ]
    maps = ", ".join(f"affine_map<({', '.join(sizes)}) -> ({', '.join(operand)})>" for operand in operands)
    maps = maps.replace("//", " floordiv ").replace("%", " mod ").replace("-1", "- 1")
    iterator_types = ", ".join('"parallel"' if name in outputs[-1] else '"reduction"' for name in sizes)
    names, input_count = [*"abcd"[: len(inputs)], *"xyz"[: len(outputs)]], len(inputs)
    *statements, yielded = body.split(";")
    results = ", ".join(types[input_count:])
    ins = (
        f"ins({', '.join(f'%in{index}' for index in range(input_count))} : {', '.join(types[:input_count])})"
        if input_count
        else ""
    )
    text = f"""
    func.func @main({", ".join(f"%in{index}: {type_}" for index, type_ in enumerate(types))}) -> ({results}) {{
      %result:{len(outputs)} = linalg.generic {{indexing_maps = [{maps}], iterator_types = [{iterator_types}]}}
          {ins} outs({", ".join(f"%in{index}" for index in range(input_count, len(types)))} : {results}) {{
      ^bb0({", ".join(f"%{name}: {element}" for name, element in zip(names, elements))}):
        {chr(10).join(statements)}
        linalg.yield {yielded} : {", ".join(elements[input_count:])}
      }} -> ({results})
      return {", ".join(f"%result#{index}" for index in range(len(outputs)))} : {results}
    }}"""
    return text, shapes


def generate_arguments(text, shapes=None, name=None):
    """Return arguments for the function `name` in `text`. They hold small integers, so sums are exact in any order."""
    rng = np.random.default_rng(11)
    parameters = nestjit.parse(text).function(name).body.arguments
    shapes = shapes or [[7 if size is None else size for size in get_shape(parameter.type)] for parameter in parameters]
    return [
        rng.integers(-4, 5, shape).astype(get_dtype(parameter.type)) for parameter, shape in zip(parameters, shapes)
    ]


def as_list(results):
    return [] if results is None else list(results) if isinstance(results, tuple) else [results]


def assert_matches_interpreter(text, args=None, schedule="as-written", rtol=0.0, **options):
    """Assert that compiled and interpreted results and final arguments match. Return the compiled function."""
    args = generate_arguments(text) if args is None else args
    compiled = nestjit.jit(text, schedule=schedule, **options)
    interpreted = nestjit.interpret(text, externs=options.get("externs"))
    for _ in range(2):  # the second call exposes stale workspace contents
        compiled_args, interpreted_args = (
            [np.copy(arg) if isinstance(arg, np.ndarray) else arg for arg in args] for _ in range(2)
        )
        actual_values = as_list(compiled(*compiled_args)) + compiled_args
        expected_values = as_list(interpreted(*interpreted_args)) + interpreted_args
        assert len(actual_values) == len(expected_values)
        for actual, expected in zip(map(np.asarray, actual_values), map(np.asarray, expected_values)):
            assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
            if rtol and actual.dtype.kind == "f":
                np.testing.assert_allclose(actual, expected, rtol=rtol, atol=rtol * np.abs(expected).max(initial=0))
            else:
                np.testing.assert_array_equal(actual.astype(object), expected.astype(object))
    return compiled


def find_loop_nodes(compiled, node_type):
    return find_nodes(compiled.loops, node_type)
