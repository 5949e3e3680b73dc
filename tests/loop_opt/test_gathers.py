import ctypes
import mmap

import numpy as np
import pytest

import nestjit
from nestjit.ir.errors import NestjitError
from nestjit.loop_ir.ast import Gather
from tests.compiling import assert_matches_interpreter, build_generic_program, find_loop_nodes, generate_arguments

DTYPES = {"f32": np.float32, "f64": np.float64, "f16": np.float16, "i32": np.int32, "i8": np.int8, "i1": np.bool_}
COLUMN_PATTERNS = {
    "upsample": lambda count: np.arange(count) * 10 // 17 % 40,
    "reversed": lambda count: (count - 1 - np.arange(count)) * 39 // max(count - 1, 1),
    "last columns": lambda count: 37 + np.arange(count) % 3,
    "random": lambda count: np.random.default_rng(3).integers(0, 40, count),
}


def build_select_program(element="f32", height="?", width="?", reduction_axis=None):
    """Return a program that computes `source[rows[i], columns[j]]`, summed over `reduction_axis` unless None."""
    subscripts, shape = {None: ("i, j", f"{height}x{width}"), 0: ("j", width), 1: ("i", height)}[reduction_axis]
    iterators = ", ".join('"reduction"' if axis == reduction_axis else '"parallel"' for axis in range(2))
    result = f"tensor<{shape}x{element}>"
    return f"""
    func.func @main(%source: tensor<?x?x{element}>, %rows: tensor<{height}xi64>, %columns: tensor<{width}xi64>,
                    %init: {result}) -> {result} {{
      %result = linalg.generic {{
          indexing_maps = [affine_map<(i, j) -> (i)>, affine_map<(i, j) -> (j)>, affine_map<(i, j) -> ({subscripts})>],
          iterator_types = [{iterators}]}}
          ins(%rows, %columns : tensor<{height}xi64>, tensor<{width}xi64>) outs(%init : {result}) {{
      ^bb0(%a: i64, %b: i64, %old: {element}):
        %row = arith.index_cast %a : i64 to index
        %column = arith.index_cast %b : i64 to index
        %element = tensor.extract %source[%row, %column] : tensor<?x?x{element}>
        %sum = arith.add{element[0]} %old, %element : {element}
        linalg.yield {"%element" if reduction_axis is None else "%sum"} : {element}
      }} -> {result}
      return %result : {result}
    }}"""


def generate_select_arguments(element, columns, reduction_axis=None):
    rng = np.random.default_rng(5)
    source = rng.integers(-3, 4, (5, 40)).astype(DTYPES[element])
    shape = [size for axis, size in enumerate((9, len(columns))) if axis != reduction_axis]
    return [source, np.arange(9) % 5, columns, np.ones(shape, source.dtype)]


@pytest.mark.parametrize(
    ("element", "width", "reduction_axis"),
    [(element, "?", None) for element in DTYPES]
    + [("f32", 11, None), ("f32", 49, None), ("f64", 35, None), ("f32", "?", 0), ("f32", "?", 1), ("i32", 67, 1)],
)
def test_index_select_is_gathered(element, width, reduction_axis):
    text = build_select_program(element, "?", width, reduction_axis)
    compiled, interpreted = nestjit.jit(text, schedule="as-written"), nestjit.interpret(text)
    assert find_loop_nodes(compiled, Gather)
    for count in (0, 1, 7, 32, 67) if width == "?" else (width,):
        for build_columns in COLUMN_PATTERNS.values():
            arguments = generate_select_arguments(element, build_columns(count), reduction_axis)
            np.testing.assert_array_equal(compiled(*arguments), interpreted(*arguments))


def test_first_out_of_bounds_subscript_raises():
    compiled = nestjit.jit(build_select_program(), schedule="as-written")
    for row_index, column_index in [(0, 0), (0, 20), (3, 0), (3, 20), (8, None), (None, 66)]:
        arguments = generate_select_arguments("f32", COLUMN_PATTERNS["upsample"](67))
        if row_index is not None:
            arguments[1][row_index] = -7
        if column_index is not None:
            arguments[2][column_index] = 2**40
        expected_index = -7 if row_index == 0 or column_index is None else 2**40
        with pytest.raises(NestjitError, match=f"index {expected_index} is out of bounds"):
            compiled(*arguments)


@pytest.mark.parametrize("element", ["f32", "f64"])
def test_gather_reads_nothing_outside_the_source(element):
    compiled, page_bytes = nestjit.jit(build_select_program(element), schedule="as-written"), mmap.PAGESIZE
    pages = np.frombuffer(mmap.mmap(-1, 3 * page_bytes), np.uint8)
    for guard_offset in (0, 2 * page_bytes):
        assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(pages.ctypes.data + guard_offset), page_bytes, 0) == 0
    source = pages[page_bytes : 2 * page_bytes].view(DTYPES[element]).reshape(4, -1)
    source[:] = np.arange(source.size).reshape(source.shape)
    rows = np.arange(4)
    for columns in (np.arange(37) // 2, np.arange(37) % 3, np.arange(65) // 8):
        for indices in (columns, source.shape[1] - 1 - columns):
            expected = source[rows][:, indices]
            np.testing.assert_array_equal(compiled(source, rows, indices, np.zeros_like(expected)), expected)


@pytest.mark.parametrize("schedule", ["as-written", "auto"])
@pytest.mark.parametrize("subscript", ["j//2", "j%5"])
def test_non_affine_indexing_map_is_gathered(subscript, schedule):
    body = """%j = linalg.index 1 : index; %three = arith.constant 3 : index; %phase = arith.remui %j, %three : index;
        %integer = arith.index_cast %phase : index to i32; %weight = arith.sitofp %integer : i32 to f32;
        %product = arith.mulf %a, %weight : f32; %sum = arith.addf %product, %b : f32; %sum"""
    text, shapes = build_generic_program(f"i,{subscript} j,i -> i,j", {"i": 13, "j": 50}, body)
    assert find_loop_nodes(assert_matches_interpreter(text, generate_arguments(text, shapes), schedule), Gather)


@pytest.mark.parametrize("schedule", ["as-written", "auto"])
def test_contraction_factor_is_packed_with_gathers(schedule):
    body = "%product = arith.mulf %a, %b : f32; %sum = arith.addf %x, %product : f32; %sum"
    text, shapes = build_generic_program("i,k k,j//3 -> i,j", {"i": 70, "j": 101, "k": 45}, body)
    assert find_loop_nodes(assert_matches_interpreter(text, generate_arguments(text, shapes), schedule), Gather)
