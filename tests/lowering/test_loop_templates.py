"""Each distinct `scf.forall` is lowered once, and loops that differ in any respect are lowered separately."""

import re

import numpy as np
import pytest

import nestjit
from benchmarks.scaling import format_function
from nestjit.lowering import loop_templates
from nestjit.support.lru_cache import LruCache

LAYER_COUNT = 10
MATRIX, TILE = "tensor<16x16xf32>", "tensor<4x16xf32>"
INPUT = np.arange(256, dtype=np.float32).reshape(16, 16)


def format_layer(index, *, operands="%x, %y", other="%v0", scale="%two", init="%empty", trip_count=4, step=4):
    return f"""%v{index + 1} = scf.forall (%i) in ({trip_count}) shared_outs(%out = {init}) -> ({MATRIX}) {{
      %row = affine.apply affine_map<(i) -> (i * {step})>(%i)
      %a = tensor.extract_slice %v{index}[%row, 0] [4, 16] [1, 1] : {MATRIX} to {TILE}
      %b = tensor.extract_slice {other}[%row, 0] [4, 16] [1, 1] : {MATRIX} to {TILE}
      %o = tensor.extract_slice %out[%row, 0] [4, 16] [1, 1] : {MATRIX} to {TILE}
      %t = linalg.map ins(%a, %b : {TILE}, {TILE}) outs(%o : {TILE}) (%x: f32, %y: f32, %z: f32) {{
        %d = arith.subf {operands} : f32
        %r = arith.mulf %d, {scale} : f32
        linalg.yield %r : f32
      }}
      scf.forall.in_parallel {{
        tensor.parallel_insert_slice %t into %out[%row, 0] [4, 16] [1, 1] : {TILE} into {MATRIX}
      }}
    }}"""


def format_layers(special_indices=(), **options):
    lines = [
        "%two = arith.constant 2.0 : f32 %three = arith.constant 3.0 : f32",
        f"%empty = tensor.empty() : {MATRIX} %ones = arith.constant dense<1.0> : {MATRIX}",
        f"%strided = tensor.extract_slice %wide[0, 1] [16, 16] [1, 2] : tensor<16x32xf32> to {MATRIX}",
        *(format_layer(index, **options if index in special_indices else {}) for index in range(LAYER_COUNT)),
    ]
    parameters = [f"%v0: {MATRIX}", "%wide: tensor<16x32xf32>", "%scalar: f32"]
    return format_function(parameters, MATRIX, lines, f"%v{LAYER_COUNT}")


ARGUMENTS = INPUT, np.hstack([INPUT, -INPUT]), np.float32(5)


@pytest.fixture
def lowered_loops(monkeypatch):
    """Returns the list of the templates that have been created."""
    templates, create_template = [], loop_templates._create_template

    def record_template(*arguments):
        templates.append(create_template(*arguments))
        return templates[-1]

    monkeypatch.setattr(loop_templates, "_lowered_loops", LruCache(capacity=16))
    monkeypatch.setattr(loop_templates, "_create_template", record_template)
    return templates


def compile_and_check(source):
    function = nestjit.jit(source, schedule="as-written")
    np.testing.assert_array_equal(function(*ARGUMENTS), nestjit.interpret(source)(*ARGUMENTS))
    return function


def test_equal_loops_are_lowered_once_and_keep_their_lines(lowered_loops):
    function = compile_and_check(source := format_layers())
    expected = [number for number, line in enumerate(source.splitlines(), 1) if "linalg.map" in line]
    assert list(map(int, re.findall(r"linalg.map at line (\d+)", str(function.loops)))) == expected
    assert len(lowered_loops) == 2  # The first layer reads one tensor twice.


def test_an_edit_lowers_only_the_edited_loop(lowered_loops):
    compile_and_check(format_layers())
    lowered_loops.clear()
    compile_and_check(format_layers([4], scale="%three"))
    assert len(lowered_loops) == 1


@pytest.mark.parametrize(
    "options",
    [
        {"operands": "%y, %x"},
        {"operands": "%x, %z", "init": "%ones"},
        {"scale": "%scalar"},
        {"other": "%strided"},
        {"other": "%ones"},
        {"other": "%v4"},
        {"init": "%v4"},
        {"init": "%ones", "trip_count": 3},
        {"init": "%ones", "step": 2},
    ],
    ids=str,
)
def test_a_loop_that_differs_is_lowered_separately(options):
    compile_and_check(format_layers([4, 6], **options))


@pytest.mark.parametrize("index", [3, 7])
def test_a_failed_check_reports_its_own_loop(index):
    source, lines = format_layers([index, 8], step=5), []
    for function in nestjit.jit(source, schedule="as-written"), nestjit.interpret(source):
        with pytest.raises(nestjit.ExecutionError) as failure:
            function(*ARGUMENTS)
        lines.append(failure.value.location.line)
    assert lines[0] == lines[1]
