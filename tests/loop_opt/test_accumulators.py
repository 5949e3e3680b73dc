"""Long sums are accurate, and f16 and bf16 accumulate in f32, under every schedule and in the interpreter."""

import math

import ml_dtypes
import numpy as np
import pytest

import nestjit
from nestjit.loop_ir.ast import Apply, ParallelFor
from tests.compiling import (
    as_list,
    assert_matches_interpreter,
    build_generic_program,
    find_loop_nodes,
    generate_arguments,
)

DTYPES = {"f16": np.float16, "bf16": ml_dtypes.bfloat16, "f32": np.float32, "f64": np.float64}
SUM = "%r = arith.addf %x, %a : T; %r"
SQUARES = "%p = arith.mulf %a, %a : T; %r = arith.addf %x, %p : T; %r"
PRODUCTS = "%p = arith.mulf %a, %b : T; %r = arith.addf %x, %p : T; %r"
TWO_SUMS = "%r = arith.addf %x, %a : T; %s = arith.addf %y, %a : T; %r, %s"
# The loop prevents vectorization of the body, in the compiler and in the interpreter.
LOOP_THEN_SUM = """%c0 = arith.constant 0 : index; %c1 = arith.constant 1 : index; %c2 = arith.constant 2 : index;
    %v = scf.for %n = %c0 to %c2 step %c1 iter_args(%u = %a) -> T { %w = arith.negf %u : T; scf.yield %w : T };
    %r = arith.addf %x, %v : T; %r"""

# Each case has the indexing maps, the loop sizes, the body, and an einsum of the inputs for each output.
REDUCTIONS = {
    "full reduction": ("i -> _", {"i": 300_007}, SUM, ["i->"]),
    "rows": ("i,j -> i", {"i": 3, "j": 100_003}, SUM, ["ij->i"]),
    "narrow columns": ("i,j -> j", {"i": 50_001, "j": 3}, SUM, ["ij->j"]),
    "wide columns": ("i,j -> j", {"i": 5_003, "j": 141}, SUM, ["ij->j"]),
    "outer and inner axes": ("i,j,k -> j", {"i": 9_001, "j": 2, "k": 19}, SUM, ["ijk->j"]),
    "two outer axes": ("k,i,j -> j", {"i": 21, "k": 301, "j": 141}, SUM, ["kij->j"]),
    "squares": ("i -> _", {"i": 200_003}, SQUARES, ["i,i->"]),
    "dot": ("i i -> _", {"i": 200_003}, PRODUCTS, ["i,i->"]),
    "matvec": ("i,j j -> i", {"i": 5, "j": 100_003}, PRODUCTS, ["ij,j->i"]),
    "matmul": ("m,k k,n -> m,n", {"m": 7, "n": 19, "k": 20_011}, PRODUCTS, ["mk,kn->mn"]),
    "two-axis matmul": ("b,m,k n,b,k -> m,n", {"m": 7, "n": 9, "b": 3, "k": 7_001}, PRODUCTS, ["bmk,nbk->mn"]),
    "rows and columns": ("i,j -> i j", {"i": 9_001, "j": 5}, TWO_SUMS, ["ij->i", "ij->j"]),
}


def create_program(name, element_type, *, is_dynamic=False):
    spec, sizes, body, _ = REDUCTIONS[name]
    text, shapes = build_generic_program(
        spec, sizes, body.replace("T", element_type), element_type, "".join(sizes) * is_dynamic
    )
    if name == "rows and columns":  # both loops are reductions of one output
        text = text.replace('"parallel"', '"reduction"')
    return text, shapes


def create_arguments(name, element_type, shapes, distribution):
    generator, input_count = np.random.default_rng(5), len(shapes) - len(REDUCTIONS[name][3])
    inputs = [np.full(shape, 0.1) if distribution == "constant" else generator.random(shape) for shape in shapes]
    return [
        array.astype(DTYPES[element_type]) for array in inputs[:input_count] + list(map(np.ones, shapes[input_count:]))
    ]


def compute_expected(subscripts, inputs):
    """Return 1 plus the einsum `subscripts` of `inputs`, summed pairwise in long double."""
    sources, result = subscripts.split("->")
    loops = result + "".join(sorted(set(sources) - set(result + ",")))
    operands = [array.astype(np.longdouble) for array in (inputs * 2)[: sources.count(",") + 1]]
    terms = np.einsum(f"{sources}->{loops}", *operands)
    return 1 + np.ascontiguousarray(terms).reshape(*terms.shape[: len(result)], -1).sum(-1)


def assert_accurate(function, name, element_type, shapes, tolerance):
    all_subscripts = REDUCTIONS[name][3]
    for distribution in ("constant", "uniform"):
        args = create_arguments(name, element_type, shapes, distribution)
        for actual, subscripts in zip(as_list(function(*args)), all_subscripts, strict=True):
            expected = compute_expected(subscripts, args[: -len(all_subscripts)])
            if expected.max() < ml_dtypes.finfo(DTYPES[element_type]).max:
                error = np.abs(np.asarray(actual).astype(np.float64) / expected - 1).max()
                assert error <= tolerance * float(ml_dtypes.finfo(DTYPES[element_type]).eps), distribution


def get_tolerance(name, element_type):
    """Return the relative tolerance in units of epsilon. One rounding to f16 or bf16 contributes 0.5."""
    return 0.51 if element_type in ("f16", "bf16") else 24 if "matmul" in name else 12


@pytest.mark.parametrize("name", REDUCTIONS)
@pytest.mark.parametrize(
    ("element_type", "schedule", "is_dynamic"),
    [("f32", "as-written", False), ("f64", "as-written", True), ("bf16", "as-written", True), ("bf16", "auto", False)],
)
def test_compiled_sum_is_accurate(name, element_type, schedule, is_dynamic):
    text, shapes = create_program(name, element_type, is_dynamic=is_dynamic)
    assert_accurate(nestjit.jit(text, schedule=schedule), name, element_type, shapes, get_tolerance(name, element_type))


@pytest.mark.parametrize("name", REDUCTIONS)
@pytest.mark.parametrize("element_type", ["bf16", "f32", "f64"])
def test_interpreted_sum_is_accurate(name, element_type):
    text, shapes = create_program(name, element_type)
    assert_accurate(nestjit.interpret(text), name, element_type, shapes, get_tolerance(name, element_type))


@pytest.mark.parametrize("name", ["rows", "wide columns", "outer and inner axes", "two outer axes", "rows and columns"])
def test_dynamic_sizes_around_block_ends_add_each_term_once(name):
    spec, sizes, body, _ = REDUCTIONS[name]
    text, _ = create_program(name, "f32", is_dynamic=True)
    compiled, interpreted = nestjit.jit(text, schedule="as-written"), nestjit.interpret(text)
    generator = np.random.default_rng(3)
    for _ in range(40):
        extents = generator.choice([0, 1, 7, 8, 9, 63, 64, 65, 129], len(sizes))
        extents[generator.integers(len(sizes))] *= generator.choice([1, 1, 32] if len(sizes) < 3 else [1])
        args = generate_arguments(text, build_generic_program(spec, dict(zip(sizes, extents.tolist())), body)[1])
        np.testing.assert_equal(compiled(*args), interpreted(*args))


@pytest.mark.parametrize("element_type", ["f16", "f32"])
def test_dynamic_matmul_depths_add_each_term_once(element_type):
    text, _ = create_program("matmul", element_type, is_dynamic=True)
    compiled, interpreted = nestjit.jit(text, schedule="as-written"), nestjit.interpret(text)
    for depth in (0, 1, 255, 256, 257, 8192, 8193, 9000):
        args = generate_arguments(text, [(13, depth), (depth, 37), (13, 37)])
        np.testing.assert_equal(compiled(*args), interpreted(*args))


def create_functions(text):
    return [nestjit.jit(text, schedule="as-written"), nestjit.interpret(text)]


@pytest.mark.parametrize("element_type", ["bf16", "f32"])
def test_body_with_loop_is_accurate(element_type):
    text, shapes = build_generic_program(
        "i,j -> j", {"i": 1500, "j": 2}, LOOP_THEN_SUM.replace("T", element_type), element_type
    )
    for function in create_functions(text):
        assert_accurate(function, "narrow columns", element_type, shapes, get_tolerance("", element_type))


def test_long_sum_keeps_infinity_nan_and_negative_zero():
    text, [shape, _] = build_generic_program("i,j -> i", {"i": 4, "j": 20_000}, SUM.replace("T", "f32"))
    terms = np.full(shape, -0.0, np.float32)
    terms[1:, 5], terms[2, 15_000], terms[3, 5] = np.inf, -np.inf, np.nan
    for function in create_functions(text):
        actual = function(terms, np.full(4, -0.0, np.float32))
        np.testing.assert_equal(actual.tolist(), [-0.0, math.inf, math.nan, math.nan])


def test_f16_product_has_no_intermediate_overflow():
    text, _ = build_generic_program("i -> _", {"i": 4}, "%r = arith.mulf %x, %a : f16; %r", "f16")
    for function in create_functions(text):
        assert function(np.array([1024, 2**-10, 1024, 2**-10], np.float16), np.array(1024, np.float16)) == 1024


@pytest.mark.parametrize("depth", [1, 2])
def test_products_of_f16_are_not_rounded(depth):
    text, _ = build_generic_program("i i -> _", {"i": depth}, PRODUCTS.replace("T", "f16"), "f16")
    factors = np.full(depth, 1 + 2**-10, np.float16)
    for function in create_functions(text):
        assert function(factors, factors, np.array(-depth * (1 + 2**-9), np.float16)) == depth * 2**-20


def test_sum_marked_in_order_rounds_each_step():
    text, _ = build_generic_program("i -> _", {"i": 1000}, SUM.replace("T", "bf16"), "bf16")
    for function in create_functions(text.replace("{indexing_maps", "{nestjit.in_order, indexing_maps")):
        assert function(np.ones(1000, ml_dtypes.bfloat16), np.zeros((), ml_dtypes.bfloat16)) == 256


def test_term_used_after_its_combiner_matches_interpreter():
    body = "%p = arith.mulf %a, %a : f16; %r = arith.addf %y, %p : f16; %n = arith.negf %p : f16; %n, %r"
    assert_matches_interpreter(build_generic_program("i,j -> i,j i", {"i": 3, "j": 70}, body, "f16")[0])


def test_bf16_matmul_runs_on_f32_register_tile():
    text, _ = build_generic_program(
        "m,k k,n -> m,n", {"m": 29, "n": 53, "k": 31}, PRODUCTS.replace("T", "bf16"), "bf16"
    )
    updates = [
        node for node in find_loop_nodes(assert_matches_interpreter(text), Apply) if node.primitive == "multiply_add"
    ]
    assert {str(update.type.element_type) for update in updates} == {"f32"}
    assert all(update.type.row_count > 1 for update in updates)


@pytest.mark.parametrize(("name", "sizes"), [("rows", {"i": 9, "j": 512}), ("matmul", {"m": 9, "n": 32, "k": 4608})])
def test_short_sum_is_not_compensated(name, sizes):
    spec, _, body, _ = REDUCTIONS[name]
    compiled = nestjit.jit(build_generic_program(spec, sizes, body.replace("T", "f32"))[0], schedule="as-written")
    assert "subf" not in {node.primitive for node in find_loop_nodes(compiled, Apply)}


@pytest.mark.parametrize("element_type", ["f16", "f32"])
def test_split_sum_is_accurate_and_independent_of_thread_count(element_type):
    text, [shape, _] = build_generic_program("i -> _", {"i": 1 << 21}, SUM.replace("T", element_type), element_type)
    terms = (np.random.default_rng(2).random(shape) - 0.5).astype(DTYPES[element_type])
    # the first and last partial sums overflow f16
    terms[0], terms[1:3], terms[-3:] = 60_000, 60_000, -60_000
    functions = [nestjit.jit(text, schedule="auto", threads=thread_count) for thread_count in (1, None)]
    serial, parallel = (function(terms, np.zeros((), terms.dtype)) for function in functions)
    assert find_loop_nodes(functions[1], ParallelFor)
    assert serial == parallel
    assert abs(serial - terms.sum(dtype=np.float64)) < 1


@pytest.mark.parametrize(
    ("spec", "sizes", "body", "dynamic"),
    [
        ("h+r,w+s,c r,s,c,f -> h,w,f", {"h": 3, "w": 7, "f": 19, "r": 3, "s": 3, "c": 700}, PRODUCTS, ""),
        ("h*2+r,w*2+s,c r,s -> h,w,c", {"h": 2, "w": 3, "c": 21, "r": 17, "s": 17}, SUM, ""),
        ("m,k k,n -> m,n", {"m": 8, "n": 16, "k": 9001}, PRODUCTS, "k"),
        (
            "i,j -> j j",
            {"i": 9001, "j": 70},
            "%r = arith.addf %x, %a : T; %s = arith.maximumf %y, %a : T; %r, %s",
            "ij",
        ),
    ],
    ids=["convolution", "pooling", "split matmul", "split sum and maximum"],
)
def test_bf16_sum_of_integers_is_rounded_once_under_auto(spec, sizes, body, dynamic):
    text, shapes = build_generic_program(spec, sizes, body.replace("T", "bf16"), "bf16", dynamic)
    assert_matches_interpreter(text, list(map(np.abs, generate_arguments(text, shapes))), schedule="auto")


def test_f16_softmax_sum_does_not_overflow():
    text = """func.func @main(%x: tensor<131072xf16>) -> tensor<131072xf16> {
      %r = linalg.softmax dimension(0) ins(%x : tensor<131072xf16>) outs(%x : tensor<131072xf16>) -> tensor<131072xf16>
      return %r : tensor<131072xf16>
    }"""
    for function in [*create_functions(text), nestjit.jit(text, schedule="auto")]:
        np.testing.assert_array_equal(function(np.zeros(2**17, np.float16)), 2**-17)
