"""`numba_source` is readable, stands alone, and has the calling convention and the results of the compiled function."""

import ast

import numpy as np
import pytest

import nestjit
from nestjit.cli import main as run_cli
from nestjit.support.pass_manager import PassInstrumentation, instrument_passes
from tests.compiling import EXAMPLES, as_list, generate_arguments
from tests.plain_numba import create_plain_function, load_main

SMALL_SIZES = {
    "1500x2000": "15x20",
    "3001": "9",
    "1000": "130",
    "1024": "64",
    "960": "48",
    "500": "10",
    "300": "12",
    "4096": "8",
    "640": "32",
}

DIVISION = """func.func @main(%lambda: i32, %np: i32) -> i32 {
  %quotient = arith.divsi %lambda, %np : i32
  return %quotient : i32
}"""

STRIDED = """!strided = memref<?x2xf32, strided<[?, ?], offset: ?>>
func.func @main(%x: !strided, %value: f32) {
  linalg.fill ins(%value : f32) outs(%x : !strided)
  return
}"""

GLOBAL = """memref.global @counts : memref<2xi64> = dense<[1, 2]>
func.func @main(%size: index) -> (tensor<?xi64>, tensor<2xf32>) {
  %c1 = arith.constant 1 : index
  %counts = memref.get_global @counts : memref<2xi64>
  %old = memref.load %counts[%c1] : memref<2xi64>
  %new = arith.addi %old, %old : i64
  memref.store %new, %counts[%c1] : memref<2xi64>
  %filled = tensor.splat %new[%size] : tensor<?xi64>
  %limits = arith.constant dense<[0x7F800000, 0.1]> : tensor<2xf32>
  return %filled, %limits : tensor<?xi64>, tensor<2xf32>
}"""


def read_small_example(path):
    text = path.read_text().replace("f16", "f32").replace("arith.truncf", "arith.bitcast")
    for size, small_size in SMALL_SIZES.items():
        text = text.replace(size, small_size)
    return text


@pytest.mark.parametrize("schedule", [None, "auto"])
@pytest.mark.parametrize("path", sorted(EXAMPLES.rglob("*.mlir")), ids=lambda path: path.stem)
def test_example_matches_interpreter(path, schedule):
    text = read_small_example(path)
    arguments, expected_arguments = generate_arguments(text), generate_arguments(text)
    actual = as_list(create_plain_function(text, schedule)(*arguments)) + arguments
    expected = as_list(nestjit.interpret(text)(*expected_arguments)) + expected_arguments
    for pair in zip(actual, expected, strict=True):
        np.testing.assert_allclose(*pair, rtol=1e-5, strict=True)


def test_source_has_subscripts_and_imports_only_numba_and_numpy(capsys):
    assert run_cli(["emit", str(EXAMPLES / "softmax.mlir"), "--stage", "numba"]) == 0
    source = capsys.readouterr().out
    imports = [node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Import | ast.ImportFrom)]
    assert [ast.unparse(node) for node in imports] == ["import math", "import numba", "import numpy as np"]
    assert "numba.prange(" in source
    assert "np.exp(x_0[" in source


@pytest.mark.parametrize("name", ["softmax", "linear_relu", "tiled_matmul", "loops/gemm", "loops/jacobi_2d"])
def test_example_has_no_linear_offset(name):
    assert ".flat[" not in nestjit.jit(EXAMPLES / f"{name}.mlir").numba_source


def test_compiled_main_is_a_variant_of_compare():
    text = read_small_example(EXAMPLES / "softmax.mlir")
    main, [x] = create_plain_function(text, None, is_compiled=True), generate_arguments(text)
    out = np.empty_like(x)
    assert main(x=x, out=out) is out
    np.testing.assert_allclose(out, nestjit.interpret(text)(x), rtol=1e-5)
    assert " ok" in str(nestjit.compare(text, variants={"plain": main}))


def test_compiled_check_raises_with_its_line():
    main = create_plain_function(DIVISION, is_compiled=True)
    assert repr(main(-7, 2)) == "np.int32(-3)"
    with pytest.raises(nestjit.ExecutionError, match="line 2: integer division by zero"):
        main(1, 0)


def test_wrong_argument_is_rejected():
    main = create_plain_function(read_small_example(EXAMPLES / "softmax.mlir"))
    with pytest.raises(nestjit.ArgumentError, match=r"x must have shape \(9, 130\), got \(2, 2\)"):
        main(np.ones((2, 2), np.float32))
    with pytest.raises(nestjit.ArgumentError, match="x must have dtype float32, got float64"):
        main(np.ones((9, 130)))


@pytest.mark.parametrize("number", [2**32, -(2**31) - 1, 1.5])
def test_number_that_does_not_fit_is_rejected(number):
    with pytest.raises(nestjit.ArgumentError, match="must hold integers that fit in int32"):
        create_plain_function(DIVISION)(number, 1)


def test_overlapping_memrefs_are_rejected():
    array = np.ones((5, 5))
    with pytest.raises(nestjit.ArgumentError, match="A and B must not overlap"):
        create_plain_function(EXAMPLES / "loops/jacobi_2d.mlir")(array, array)


def test_strided_memref_is_updated_in_place():
    array, expected = np.zeros((2, 5, 4), np.float32)
    create_plain_function(STRIDED)(array[::-2, 1::2], 3)
    expected[::-2, 1::2] = 3
    np.testing.assert_array_equal(array, expected)


def test_global_persists_between_calls():
    main = create_plain_function(GLOBAL)
    assert main(2)[0].tolist() == [4, 4]
    filled, limits = main(3)
    assert (filled.tolist(), limits.tolist()) == ([8, 8, 8], [np.inf, np.float32(0.1)])


def test_assertion_message_stays_text():
    text = r"""func.func @main(%ok: i1) {
      cf.assert %ok, "'\"\n{0} \\ \1B\"\"\" + str(1)"
      return
    }"""
    source = nestjit.jit(text).numba_source
    assert source.replace("\n", "").isprintable()
    with pytest.raises(nestjit.ExecutionError) as caught:
        load_main(source)(False)
    assert caught.value.message == 'line 2: assertion failed: \'"\n{0} \\ \x1b""" + str(1)'


def test_source_is_the_same_after_a_cache_hit():
    with instrument_passes(PassInstrumentation()):  # The session's pass verification bypasses the cache.
        first = nestjit.jit(DIVISION).compile()
        second = nestjit.jit(DIVISION)
    assert "compilation" not in vars(second)
    assert second.numba_source == first.numba_source


def test_traced_function_has_source():
    traced, x = nestjit.jit(lambda x: np.sqrt(x).sum(axis=1)), np.arange(6.0).reshape(2, 3)
    np.testing.assert_allclose(traced(x), load_main(traced.numba_source)(x))


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("%half = arith.truncf %x : f32 to f16\n%y = arith.extf %half : f16 to f32", "has no type for f16"),
        ("vector.print %x : f32\n%y = arith.negf %x : f32", "cannot call the extern"),
    ],
)
def test_unsupported_op_is_reported_with_its_line(body, message):
    compiled = nestjit.jit(f"func.func @main(%x: f32) -> f32 {{\n{body}\nreturn %y : f32\n}}", schedule="as-written")
    with pytest.raises(nestjit.UnsupportedError, match=message) as caught:
        _ = compiled.numba_source
    assert caught.value.location.line == 2
