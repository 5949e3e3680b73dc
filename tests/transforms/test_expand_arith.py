"""The arith ops and rounding modes of LLVM 24: the compiled expansions against the interpreter and known values."""

import numpy as np
import pytest

import nestjit
from nestjit.ir.dtypes import get_dtype
from nestjit.syntax.types import parse_type_keyword

MODES = ["downward", "upward", "toward_zero", "to_nearest_away"]


def create_program(element, ops):
    """Return a function that applies each of `ops`, such as "arith.addf %a, %b upward", to three tensors."""
    type_ = f"tensor<?x{element}>"
    body = "\n".join(f"%{index} = {op} : {type_}" for index, op in enumerate(ops))
    results, types = ", ".join(f"%{index}" for index in range(len(ops))), ", ".join([type_] * len(ops))
    return f"func.func @main(%a: {type_}, %b: {type_}, %c: {type_}) -> ({types}) {{ {body} return {results} : {types}}}"


def sample_operands(element):
    """Return all pairs of special values, and random bit patterns with few significant bits, which cause ties."""
    dtype = get_dtype(parse_type_keyword(element))
    bits_dtype, rng = np.dtype(f"u{dtype.itemsize}"), np.random.default_rng(0)
    infinity_bits = int(np.array(np.inf, dtype).view(bits_dtype))
    extremes = np.array([1, 3, infinity_bits - 1], bits_dtype).view(dtype)
    one_ulp = np.nextafter(np.array(1, dtype), np.array(2, dtype)) - np.array(1, dtype)
    specials = np.concatenate(
        [extremes, np.array([0, 0.5, 1, 1.5, 2, 1 + one_ulp, one_ulp / 2, np.inf, np.nan], dtype)]
    )
    lhs, rhs = (grid.ravel() for grid in np.meshgrid(*[np.concatenate([specials, -specials])] * 2))
    random = rng.integers(0, 256**dtype.itemsize, (3, 300), bits_dtype).view(dtype)
    return [np.concatenate(parts) for parts in zip((lhs, rhs, rng.permutation(lhs)), random)]


def assert_same_floats(actual, expected):
    with np.errstate(invalid="ignore"):
        actual, expected = actual.astype(np.float64), expected.astype(np.float64)
    np.testing.assert_array_equal(actual, expected)
    np.testing.assert_array_equal(np.signbit(actual[actual == 0]), np.signbit(expected[expected == 0]))


@pytest.mark.parametrize("element", ["bf16", "f32", "f64"])
def test_compiled_code_matches_the_interpreter(element):
    ops = [f"arith.{name}f %a, %b {mode}" for name in ("add", "sub", "mul", "div") for mode in MODES]
    ops += [f"math.fma %a, %b, %c {mode}" for mode in MODES if element != "f64"]
    ops += ["arith.maximumnumf %a, %b", "arith.minimumnumf %a, %b", "arith.flush_denormals %a"]
    text, operands = create_program(element, ops), sample_operands(element)

    for actual, expected in zip(nestjit.jit(text)(*operands), nestjit.interpret(text)(*operands), strict=True):
        assert_same_floats(actual, expected)


def test_known_results():
    ops = [f"arith.addf %a, %b {mode}" for mode in MODES] + ["arith.flush_denormals %c"]
    ulp = 2.0**-23
    operands = [[1, -1, 1], [ulp / 2, -ulp / 4, -1], [-1e-40, 2.0**-126, np.inf]]
    expected_results = [
        [1, -1 - ulp, -0.0], [1 + ulp, -1, 0], [1, -1, 0], [1 + ulp, -1, 0], [-0.0, 2.0**-126, np.inf],
    ]  # fmt: skip

    results = nestjit.interpret(create_program("f32", ops))(*operands)

    assert_same_floats(np.array(results), np.array(expected_results))


UPWARD_SUM = """
func.func @main(%x: tensor<100xf32>, %init: tensor<f32>) -> tensor<f32> {
  %sum = linalg.reduce ins(%x : tensor<100xf32>) outs(%init : tensor<f32>) dimensions = [0]
    (%element: f32, %accumulator: f32) {
      %0 = arith.addf %element, %accumulator upward : f32
      linalg.yield %0 : f32
    }
  return %sum : tensor<f32>
}"""


@pytest.mark.parametrize("build_function", [nestjit.jit, nestjit.interpret])
def test_reduction_rounds_each_step(build_function):
    assert build_function(UPWARD_SUM)(np.full(100, 1e-20, np.float32), 1) == 1 + 100 * 2.0**-23


CASTS = """
func.func @main(%a: i8, %b: i8, %x: bf16) -> (i8, i1, f16, f16, i32) {
  %difference, %borrow = arith.subui_extended %a, %b : i8, i1
  %nearest = arith.convertf %x : bf16 to f16
  %truncated = arith.convertf %x toward_zero : bf16 to f16
  %wide = arith.extui %b : i8 to i16
  %wider = arith.extui %wide nneg : i16 to i32
  return %difference, %borrow, %nearest, %truncated, %wider : i8, i1, f16, f16, i32
}"""


@pytest.mark.parametrize("build_function", [nestjit.jit, nestjit.interpret])
def test_casts_and_borrow(build_function):
    assert build_function(CASTS)(1, 255, 1e6) == (2, True, np.inf, 65504, 255)


def test_merged_extension_drops_nneg():
    assert not any("nonNeg" in op.attributes for op in nestjit.parse(CASTS).run_passes("canonicalize").op.walk())


def test_f64_fma_with_a_rounding_mode_is_not_compiled():
    with pytest.raises(nestjit.UnsupportedError, match="rounding mode upward"):
        nestjit.jit(create_program("f64", ["math.fma %a, %b, %c upward"]))
