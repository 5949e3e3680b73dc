import numpy as np
import pytest

import nestjit
from nestjit.analysis.sort_keys import match_sort_key
from nestjit.loop_ir.ast import While
from tests.compiling import find_loop_nodes
from tests.lowering.linalg_ext.programs import build_program, format_comparator

BACKENDS = pytest.mark.parametrize("backend", [nestjit.interpret, nestjit.jit])
NAN_FIRST = """%less = arith.cmpf ult, %a, %b : $; %is_number = arith.cmpf ord, %b, %b : $;
    %y = arith.andi %less, %is_number : i1"""
BY_MAGNITUDE = "%p = math.absf %a : $; %q = math.absf %b : $; %y = arith.cmpf ogt, %q, %p : $"
BY_KEY_THEN_DESCENDING_INDEX = """%less = arith.cmpi slt, %a, %b : $; %tie = arith.cmpi eq, %a, %b : $;
    %later = arith.cmpi sgt, %i, %j : i64; %y = arith.select %tie, %later, %less : i1"""
UNSIGNED = """%p = builtin.unrealized_conversion_cast %a : ui8 to i8;
    %q = builtin.unrealized_conversion_cast %b : ui8 to i8; %y = arith.cmpi ult, %p, %q : i8"""


def generate_keys(shape, dtype):
    """Return keys with many ties and the extremes of `dtype`."""
    rng = np.random.default_rng(0)
    if np.dtype(dtype).kind == "f":
        pool = [*rng.standard_normal(40), 0.0, -0.0, np.inf, -np.inf, np.nan, -np.nan]
    else:
        pool = [*rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, 40), np.iinfo(dtype).min, np.iinfo(dtype).max]
    return rng.choice(np.array(pool, dtype), shape)


def create_positions(keys, dimension):
    return np.ascontiguousarray(np.indices(keys.shape)[dimension])


def assert_sorted(results, keys, order, dimension):
    np.testing.assert_array_equal(results[1], order)
    assert results[0].tobytes() == np.take_along_axis(keys, order, dimension).tobytes()


def rank_keys(keys):
    """Return integers that are ordered like `keys`, with NaN as the greatest."""
    return np.unique(keys, return_inverse=True)[1].reshape(keys.shape)


@pytest.mark.parametrize(
    ("dtype", "comparison", "get_key"),
    [
        (np.float32, "%y = arith.cmpf ole, %a, %b : $", rank_keys),
        (np.float64, "%y = arith.cmpf ogt, %a, %b : $", lambda keys: -rank_keys(keys)),
        (np.float16, NAN_FIRST, lambda keys: np.where(np.isnan(keys), -1, rank_keys(keys))),
        (np.float32, BY_MAGNITUDE, np.abs),
        (np.int64, "%y = arith.cmpi uge, %a, %b : $", lambda keys: ~keys.view(np.uint64)),
        (np.uint8, UNSIGNED, rank_keys),
        (np.int16, BY_KEY_THEN_DESCENDING_INDEX, lambda keys: rank_keys(keys) * 2**20 - np.arange(keys.shape[1])),
    ],
)
def test_sort_is_stable_at_every_size(dtype, comparison, get_key):
    outputs = [np.zeros((1, 1), dtype), np.zeros((1, 1), np.int64)]
    text = build_program("tm_tensor.sort dimension(1)", [], outputs, format_comparator(comparison), dynamic=range(2))
    [sort] = (op for op in nestjit.parse(text).op.walk() if op.name == "tm_tensor.sort")
    assert (match_sort_key(sort) is None) == (comparison == BY_KEY_THEN_DESCENDING_INDEX)
    compiled, interpreted = nestjit.jit(text), nestjit.interpret(text)
    for shape in [(2, 0), (0, 2), (3, 1), (5, 17), (2, 192), (90, 193), (1, 40_001)]:
        keys = generate_keys(shape, dtype)
        order = np.argsort(get_key(keys), 1, kind="stable")
        for function in [compiled, interpreted][: 2 if keys.size < 1000 else 1]:
            assert_sorted(function(keys, create_positions(keys, 1)), keys, order, 1)


def test_i64_keys_are_sorted_at_the_limits_of_32_bit_records():
    outputs, comparator = [np.zeros(500, np.int64)] * 2, format_comparator("%y = arith.cmpi slt, %a, %b : $")
    compiled = nestjit.jit(build_program("tm_tensor.sort dimension(0)", [], outputs, comparator))
    for span in 0, 255, 256, 2**32 - 1, 2**32:
        keys = np.random.default_rng(0).permutation([0, span, *np.linspace(0, span, 498, dtype=np.int64)]) - 2**40
        assert_sorted(compiled(keys, np.arange(500)), keys, np.argsort(keys, kind="stable"), 0)


@BACKENDS
def test_memrefs_are_sorted_in_place_along_an_outer_dimension(backend):
    keys = generate_keys((30, 4), np.float32)
    outputs, comparator = [keys.copy(), create_positions(keys, 0)], format_comparator("%y = arith.cmpf olt, %a, %b : $")
    backend(build_program("iree_linalg_ext.sort dimension(0)", [], outputs, comparator, "memref"))(*outputs)
    assert_sorted(outputs, keys, np.argsort(keys, 0, kind="stable"), 0)


@BACKENDS
def test_inconsistent_comparator_gives_a_permutation(backend):
    keys = generate_keys(77, np.int32)
    comparison = "%sum = arith.subi %a, %b : $; %zero = arith.constant 0 : $; %y = arith.cmpi slt, %sum, %zero : $"
    outputs = [keys, np.arange(77)]
    results = backend(build_program("tm_tensor.sort dimension(0)", [], outputs, format_comparator(comparison)))(
        *outputs
    )
    np.testing.assert_array_equal(np.sort(results[1]), np.arange(77))
    np.testing.assert_array_equal(results[0], keys[results[1]])


def test_sort_of_which_only_a_prefix_is_read_uses_a_heap():
    slices = [
        f"%{name} = tensor.extract_slice %r#{index}[0, 1] [3, 5] [1, 1] : tensor<?x?x{type_}> to tensor<3x5x{type_}>"
        for index, (name, type_) in enumerate([("keys", "f32"), ("order", "i64")])
    ]
    text = build_program(
        "tm_tensor.sort dimension(1)", [], [np.zeros((1, 1), np.float32), np.zeros((1, 1), np.int64)],
        format_comparator("%y = arith.cmpf oge, %a, %b : $"), dynamic=range(2),
        epilogue=";".join([*slices, "%keys, %order : tensor<3x5xf32>, tensor<3x5xi64>"]),
    )  # fmt: skip
    compiled = nestjit.jit(text)
    assert find_loop_nodes(compiled, While)
    for size in 6, 95, 96, 50_001:
        keys = generate_keys((3, size), np.float32)
        order = np.argsort(-rank_keys(keys), 1, kind="stable")[:, 1:6]
        assert_sorted(compiled(keys, create_positions(keys, 1)), keys, order, 1)


@BACKENDS
def test_topk_selects_the_first_of_equal_values(backend):
    def create_outputs(row_count, count):
        return [np.full((row_count, count), -np.inf, np.float32), np.full((row_count, count), 2**31 - 1, np.int32)]

    body = "%a: $, %b: $; %y = arith.cmpf ogt, %a, %b : $; %y : i1"
    inputs = [np.zeros((1, 1), np.float32)]
    text = build_program("iree_linalg_ext.topk dimension(1)", inputs, create_outputs(1, 1), body, dynamic=range(3))
    function = backend(text)
    for size, count in (1, 1), (9, 0), (9, 9), (203, 20):
        keys = generate_keys((4, size), np.float32)
        order = np.argsort(-rank_keys(keys), 1, kind="stable")[:, :count]
        assert_sorted(function(keys, *create_outputs(4, count)), keys, order, 1)
