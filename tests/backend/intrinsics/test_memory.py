"""Vector code accesses no memory out of bounds: arguments, results and scratch buffers adjoin guard pages."""

import sys

import numpy as np
import pytest

import nestjit
from nestjit.loop_ir.ast import Store
from nestjit.runtime import outputs
from nestjit.runtime.blocks import MemoryBlock
from nestjit.target.host import get_host_target
from tests.compiling import as_list, build_generic_program, find_loop_nodes, generate_arguments
from tests.faults import EXECUTION_MODES, allocate_guarded_bytes, copy_with_guard_pages, create_runner

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs mprotect")


@pytest.fixture(autouse=True)
def guarded_blocks(monkeypatch):
    def initialize_block(block, size, location=None, *, is_zeroed=False):
        block.storage, block.size, block._padding = allocate_guarded_bytes(size), size, 0
        block.address, block._free_reference_count = block.storage.ctypes.data, None

    monkeypatch.setattr(MemoryBlock, "__init__", initialize_block)
    monkeypatch.setattr(outputs, "_MIN_POOLED_BYTES", 1)


def assert_in_bounds(compiled, interpreted, args):
    expected_results = as_list(interpreted(*args))
    for at_end in (True, False):
        for actual, expected in zip(
            as_list(compiled(*(copy_with_guard_pages(arg, at_end=at_end) for arg in args))),
            expected_results,
            strict=True,
        ):
            np.testing.assert_array_equal(np.asarray(actual, np.float64), np.asarray(expected, np.float64))


def format_add_body(element_type):
    op_name = "ori" if element_type == "i1" else "addi" if element_type[0] == "i" else "addf"
    return f"%r = arith.{op_name} %a, %b : {element_type}; %r"


def format_product_body(element_type):
    suffix = element_type[0]
    return f"%p = arith.mul{suffix} %a, %b : {element_type}; %r = arith.add{suffix} %x, %p : {element_type}; %r"


WIDENING_PRODUCT = """%c = arith.extsi %a : i8 to i32; %d = arith.extsi %b : i8 to i32; %p = arith.muli %c, %d : i32;
%r = arith.addi %x, %p : i32; %r"""
DIVISION = "%n = arith.constant 9 : i32; %d = arith.addi %b, %n : i32; %r = arith.divsi %a, %d : i32; %r"
SUM = "%r = arith.addf %x, %a : f32; %r"
CASES = {
    **{
        f"remainder of {element_type}": ("i i -> i", format_add_body(element_type), element_type)
        for element_type in ("i1", "i8", "f16", "bf16", "f32", "i64")
    },
    "widening": ("i -> i", "%r = arith.sitofp %a : i8 to f64; %r", "i8 f64"),
    "stride 2": ("i 2*i -> i", format_add_body("i16"), "i16"),
    "stride 3": ("i 3*i -> i", format_add_body("f32"), "f32"),
    "checked division": ("i i -> i", DIVISION, "i32"),
    "transpose": ("i,j j,i -> i,j", format_add_body("f32"), "f32"),
    "narrow transpose": ("j,i -> i,j", "%a", "i8"),
    "row sums": ("i,j -> i", SUM, "f32"),
    "column sums": ("j,i -> i", SUM, "f32"),
    "matvec": ("i,k k -> i", format_product_body("f64"), "f64"),
    "packing": ("i,k k,j -> i,j", format_product_body("f32"), "f32"),
    "transposed packing": ("k,i j,k -> i,j", format_product_body("f32"), "f32"),
    "dot products": ("i,k j,k -> i,j", WIDENING_PRODUCT, "i8 i8 i32"),
    "sliding window": ("i,j+k k -> i,j", format_product_body("f32"), "f32"),
}  # fmt: skip
SIZES = [(1, 1, 1), (3, 2, 5), (7, 17, 3), (31, 9, 33), (33, 47, 18), (65, 131, 7), (130, 33, 66), (257, 259, 5)]


def get_loop_sizes(spec, extents):
    return {name: extent for name, extent in zip("ijk", extents) if name in spec}


def check_case(name, execution_mode):
    spec, body, element_types = CASES[name]
    text, _ = build_generic_program(spec, get_loop_sizes(spec, (2, 2, 2)), body, element_types, dynamic="ijk")
    compiled, interpreted = create_runner(execution_mode, text), nestjit.interpret(text)
    for extents in SIZES:
        _, shapes = build_generic_program(spec, get_loop_sizes(spec, extents), body, element_types)
        assert_in_bounds(compiled, interpreted, generate_arguments(text, shapes))


@pytest.mark.parametrize(("case_index", "name"), list(enumerate(CASES)))
def test_dynamic_remainders_stay_in_bounds(case_index, name):
    """The innermost loops are the same under every schedule, so schedules are assigned to cases round-robin."""
    check_case(name, EXECUTION_MODES[1 + case_index % 4])


@pytest.mark.parametrize("name", ["remainder of i8", "stride 3", "row sums", "transposed packing"])
def test_static_remainders_stay_in_bounds(name):
    spec, body, element_types = CASES[name]
    text, shapes = build_generic_program(spec, get_loop_sizes(spec, (139, 37, 11)), body, element_types)
    assert_in_bounds(create_runner("as-written", text), nestjit.interpret(text), generate_arguments(text, shapes))


def test_reversed_access_stays_in_bounds():
    text, shapes = build_generic_program("i 76-i -> i", {"i": 77}, format_add_body("i16"), "i16")
    assert_in_bounds(nestjit.jit(text), nestjit.interpret(text), generate_arguments(text, shapes))


def test_gather_of_last_row_stays_in_bounds():
    text = """
    func.func @main(%table: tensor<?x37xf16>, %ids: tensor<3xindex>) -> tensor<3x37xf16> {
      %r = tensor.generate {
      ^bb0(%i: index, %j: index):
        %row = tensor.extract %ids[%i] : tensor<3xindex>
        %x = tensor.extract %table[%row, %j] : tensor<?x37xf16>
        tensor.yield %x : f16
      } : tensor<3x37xf16>
      return %r : tensor<3x37xf16>
    }"""
    table = np.arange(5 * 37, dtype=np.float16).reshape(5, 37)
    assert_in_bounds(nestjit.jit(text), nestjit.interpret(text), [table, np.array([4, 0, 4])])


@pytest.mark.parametrize("remainder", [0, 5])
def test_nontemporal_stores_stay_in_bounds(remainder):
    compiled = nestjit.jit("""
    func.func @main(%a: tensor<?xf32>) -> tensor<?xf32> {
      %r = arith.negf %a : tensor<?xf32>
      return %r : tensor<?xf32>
    }""")
    assert any(store.nontemporal_condition for store in find_loop_nodes(compiled, Store))
    array = copy_with_guard_pages(np.arange(get_host_target().l3_bytes // 8 + remainder, dtype=np.float32))
    assert np.array_equal(compiled(array), -array)
