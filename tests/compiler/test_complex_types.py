"""Programs on complex numbers, compiled and interpreted, against NumPy."""

import numpy as np
import pytest

import nestjit
from tests.syntax.mlir_text import get_parse_error, wrap_in_function

DTYPES = {"f32": np.complex64, "f64": np.complex128}
parametrize_parts = pytest.mark.parametrize("part", DTYPES)
parametrize_backends = pytest.mark.parametrize("build_function", [nestjit.jit, nestjit.interpret])


def specialize(text, part):
    return f"!c = complex<{part}>\n{text.replace('PART', part)}"


def sample_array(part, *shape):
    """Return small Gaussian integers, whose sums and products are exact."""
    real, imaginary = np.random.default_rng(shape).integers(-4, 5, (2, *shape))
    return (real + 1j * imaginary).astype(DTYPES[part])


MATMUL = """
!matrix = tensor<?x?x!c>
func.func @main(%a: !matrix, %b: !matrix, %c: !matrix) -> (!matrix, tensor<!c>) {
  %product = linalg.matmul ins(%a, %b : !matrix, !matrix) outs(%c : !matrix) -> !matrix
  %init = arith.constant dense<(1.0, -2.0)> : tensor<!c>
  %sum = linalg.reduce { complex.add } ins(%a : !matrix) outs(%init : tensor<!c>) dimensions = [0, 1]
  return %product, %sum : !matrix, tensor<!c>
}"""


@parametrize_parts
@parametrize_backends
def test_matmul_and_sum(build_function, part):
    a, b, c = sample_array(part, 37, 45), sample_array(part, 45, 29), sample_array(part, 37, 29)

    product, total = build_function(specialize(MATMUL, part))(a, b, c)

    assert (product.dtype, total) == (DTYPES[part], a.sum() + (1 - 2j))
    np.testing.assert_array_equal(product, a @ b + c)


MEMREFS = """
func.func private @rotate(!c, tensor<2x!c>) -> !c
func.func @main(%x: memref<?x!c, strided<[?]>>, %m: memref<3x5x!c>, %t: memref<5x3x!c>, %z: !c) -> (!c, i1) {
  %table = arith.constant dense<[(1.0, 2.0), (3.0, -4.0)]> : tensor<2x!c>
  %c0 = arith.constant 0 : index
  %size = memref.dim %x, %c0 : memref<?x!c, strided<[?]>>
  %one = complex.constant [1.0 : PART, 0.0 : PART] : !c
  %product = affine.for %i = 0 to %size iter_args(%accumulator = %one) -> !c {
    %element = affine.load %x[%i] : memref<?x!c, strided<[?]>>
    %next = complex.mul %accumulator, %element : !c
    affine.yield %next : !c
  }
  linalg.transpose ins(%m : memref<3x5x!c>) outs(%t : memref<5x3x!c>) permutation = [1, 0]
  %row = memref.subview %m[0, 0] [1, 5] [1, 1] : memref<3x5x!c> to memref<5x!c, strided<[1]>>
  linalg.matvec ins(%t, %x : memref<5x3x!c>, memref<?x!c, strided<[?]>>) outs(%row : memref<5x!c, strided<[1]>>)
  %rotated = call @rotate(%product, %table) : (!c, tensor<2x!c>) -> !c
  %is_equal = complex.eq %rotated, %z : !c
  %three = arith.constant 3 : i32
  %cube = complex.powi %z, %three : !c, i32
  %selected = arith.select %is_equal, %cube, %one : !c
  return %selected, %is_equal : !c, i1
}"""


@parametrize_parts
@parametrize_backends
def test_memrefs_scalars_and_externs(build_function, part):
    x, m, t = sample_array(part, 6)[::2], sample_array(part, 3, 5), sample_array(part, 5, 3)
    original, z = m.copy(), complex(x.prod()) * (3 - 4j)
    function = build_function(specialize(MEMREFS, part), externs={"rotate": lambda number, table: number * table[1]})

    cube, is_equal = function(x, m, t, z)

    assert is_equal and cube.dtype == DTYPES[part]
    np.testing.assert_allclose(cube, z**3, rtol=1e-7)
    np.testing.assert_array_equal(t, original.T)
    np.testing.assert_array_equal(m[0], original[0] + x @ original)


SCALE = """
func.func @main(%a: tensor<?x!c>, %factor: !c, %offset: !c) -> tensor<?x!c> {
  %scaled = linalg.mul ins(%a, %factor : tensor<?x!c>, !c) outs(%a : tensor<?x!c>) -> tensor<?x!c>
  %0 = linalg.add ins(%scaled, %offset : tensor<?x!c>, !c) outs(%a : tensor<?x!c>) -> tensor<?x!c>
  return %0 : tensor<?x!c>
}"""


def test_complex128_scalars_are_passed_to_a_parallel_loop():
    values = sample_array("f64", 100_003)
    result = nestjit.jit(specialize(SCALE, "f64"), schedule="auto")(values, 2 - 3j, 5 + 7j)
    np.testing.assert_array_equal(result, values * (2 - 3j) + (5 + 7j))


def test_reduction_into_its_own_input_runs_in_order():
    text = """func.func @main(%a: memref<3x3x!c>) {
      linalg.matmul ins(%a, %a : memref<3x3x!c>, memref<3x3x!c>) outs(%a : memref<3x3x!c>)
      return
    }"""
    actual, expected = sample_array("f64", 3, 3) / 4, sample_array("f64", 3, 3) / 4
    nestjit.jit(specialize(text, "f64"))(actual)
    nestjit.interpret(specialize(text, "f64"))(expected)
    np.testing.assert_allclose(actual, expected, rtol=1e-12)


SQUARE = """
func.func @main(%a: tensor<1000x!c>) -> tensor<1000x!c> {
  %0 = linalg.square ins(%a : tensor<1000x!c>) outs(%a : tensor<1000x!c>) -> tensor<1000x!c>
  return %0 : tensor<1000x!c>
}"""


def test_complex128_array_needs_only_the_alignment_of_its_parts():
    function, buffer = nestjit.jit(specialize(SQUARE, "f64")), np.arange(2002.0)
    for start in 0, 1:
        values = buffer[start : start + 2000].view(np.complex128)
        np.testing.assert_array_equal(function(values), values * values)


def test_compare_checks_both_parts():
    variants = {"correct": lambda a: a * a, "conjugated": lambda a: (a * a).conj()}
    report = nestjit.compare(specialize(SQUARE, "f32"), variants=variants, seconds=0)
    assert [report[name].agreement.difference is None for name in variants] == [True, False]


def test_print_shows_both_parts(capsys):
    nestjit.interpret(wrap_in_function("vector.print %z : complex<f32>", "%z: complex<f32>"))(1.5 - 2j)
    assert capsys.readouterr().out == "(1.5,-2)\n"


def test_constants_round_trip():
    text = wrap_in_function(
        "%0 = arith.constant dense<[[(1.5, -0.0)], [(0x7F800000, 2.0)]]> : tensor<2x1xcomplex<f32>>"
    )
    assert "dense<[[(1.500000e+00,-0.000000e+00)], [(0x7F800000,2.000000e+00)]]>" in str(nestjit.parse(text))


@pytest.mark.parametrize(
    ("error_class", "op", "message"),
    [
        (nestjit.ParseError, "arith.constant dense<1.0> : tensor<2xcomplex<f32>>", "expected a splat value"),
        (nestjit.ParseError, "arith.constant 1.0 : complex<f32>", "for a numeric literal"),
        (nestjit.VerifyError, "complex.constant [1.0, 2.0] : complex<f32>", "two parts of type f32"),
        (nestjit.VerifyError, "complex.create %x, %x : complex<f64>", "complex<f32>"),
        (nestjit.VerifyError, "complex.abs %x : f32", "a complex number"),
        (nestjit.VerifyError, "complex.bitcast %x : f32 to complex<f32>", "of the same width"),
        (nestjit.UnsupportedError, "tensor.empty() : tensor<2xcomplex<i128>>", "i128"),
    ],
)
def test_invalid_op_is_rejected(error_class, op, message):
    assert message in get_parse_error(error_class, wrap_in_function(op, "%x: f32")).message


def test_real_argument_rejects_a_complex_number():
    with pytest.raises(nestjit.ArgumentError, match="pass real numbers"):
        nestjit.interpret(wrap_in_function("", "%x: f32"))(1j)


@pytest.mark.parametrize("element", ["f32", "i8", "complex<f64>"])
def test_named_op_casts_its_input_to_a_complex_output(element):
    text = f"""
    !output = tensor<3xcomplex<f32>>
    func.func @main(%image: tensor<4x{element}>, %filter: tensor<2xcomplex<f32>>, %init: !output) -> !output {{
      %result = linalg.conv_1d ins(%image, %filter : tensor<4x{element}>, tensor<2xcomplex<f32>>)
          outs(%init : !output) -> !output
      return %result : !output
    }}"""
    image = {"f32": np.float32([1, -2, 3, 4]), "i8": np.int8([1, -2, 3, 4])}.get(element, np.array([1j, -2, 3 + 1j, 4]))

    for create_function in nestjit.jit, nestjit.interpret:
        result = create_function(text)(image, np.complex64([1j, 2]), np.zeros(3, np.complex64))
        assert result.tolist() == (image[:-1] * 1j + image[1:] * 2).tolist()
