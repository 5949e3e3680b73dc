"""The arguments and results of functions and of externs."""

import ml_dtypes
import numpy as np
import pytest

import nestjit


def build_identity(type_):
    return nestjit.interpret(f"func.func @same(%x: {type_}) -> {type_} {{ return %x : {type_} }}")


class DlpackArray:
    """An array that implements only the DLPack protocol."""

    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


VALUES = np.arange(6, dtype=np.int32).reshape(2, 3)
UNALIGNED = np.frombuffer(bytearray(b"\0" + VALUES.tobytes()), np.int32, offset=1).reshape(2, 3)
READ_ONLY = np.broadcast_to(VALUES, (2, 3))


@pytest.mark.parametrize(
    "value",
    [
        VALUES.tolist(),
        np.asfortranarray(VALUES),
        VALUES[::-1].copy()[::-1],
        VALUES.astype(">i4"),
        VALUES.astype(np.uint32),
        DlpackArray(VALUES),
        UNALIGNED,
        READ_ONLY,
    ],
)
def test_tensor_argument_accepts_any_array_layout(value):
    result = build_identity("tensor<2x?xi32>")(value)
    np.testing.assert_array_equal(result, VALUES, strict=True)
    assert result.flags.writeable
    assert result.flags.owndata


def test_bf16_tensor_is_imported_through_dlpack():
    torch = pytest.importorskip("torch")
    result = build_identity("tensor<2xbf16>")(torch.tensor([1.5, -3], dtype=torch.bfloat16))
    np.testing.assert_array_equal(result, np.array([1.5, -3], ml_dtypes.bfloat16), strict=True)


@pytest.mark.parametrize(
    ("type_", "value", "expected"),
    [
        ("f32", 0.1, np.float32(0.1)),
        ("f64", 10**30, np.float64(1e30)),
        ("bf16", np.float64(3), ml_dtypes.bfloat16(3)),
        ("i8", 255, np.int8(-1)),
        ("i64", 2**64 - 1, np.int64(-1)),
        ("index", np.array(7, np.int16), np.int64(7)),
        ("i1", 1, np.True_),
    ],
)
def test_scalar_argument_accepts_any_number_in_range(type_, value, expected):
    result = build_identity(type_)(value)
    assert (type(result), result) == (type(expected), expected)


@pytest.mark.parametrize(
    ("type_", "value", "message"),
    [
        ("tensor<2x3xf32>", VALUES, r"dtype int32; pass x.astype\(np.float32\)"),
        ("tensor<?x2xi32>", VALUES, r"shape \(2, 3\); pass one of shape \(any, 2\)"),
        ("tensor<?xi32>", VALUES, "pass one of shape"),
        ("tensor<?xi32>", [1.5], "pass integers"),
        ("tensor<?x?xi32>", [[1], [2, 3]], "cannot be read as an array"),
        ("tensor<?xf32>", None, "NoneType"),
        ("f32", "1", "pass real numbers"),
        ("f32", 1j, "pass real numbers"),
        ("f32", [1], "pass one number"),
        ("i8", 256, "from -128 to 255"),
        ("i64", 2**70, "pass integers"),
        ("i1", 2, "from 0 to 1"),
        ("memref<2x3xi32>", VALUES.tolist(), "pass a NumPy array"),
        ("memref<2x3xi32>", READ_ONLY, "read-only"),
        ("memref<2x3xi32>", UNALIGNED, "not aligned"),
        ("memref<2x3xi32>", VALUES.astype(">i4"), "byte-swapped"),
        ("memref<3x2xi32>", VALUES.T, "np.ascontiguousarray"),
        ("memref<3x2xi32, strided<[?, 1]>>", VALUES.T, r"strides are \(1, 3\)"),
    ],
)
def test_conversion_error_names_argument_and_fix(type_, value, message):
    with pytest.raises(nestjit.ArgumentError, match=rf"argument 0 \(%x\) of @same is .*{message}"):
        build_identity(type_)(value)


def test_the_number_of_arguments_is_checked():
    with pytest.raises(nestjit.ArgumentError, match=r"takes 1 argument \(f32\), but was given 2"):
        build_identity("f32")(1, 2)


def test_memref_argument_aliases_callers_array():
    view = VALUES.astype(np.uint32).T[::-1]
    assert np.shares_memory(build_identity("memref<3x2xi32, strided<[?, 3], offset: ?>>")(view), view)


def test_results_share_no_memory():
    function = nestjit.interpret("""func.func @f(%x: tensor<2x3xi32>)
        -> (tensor<2x3xi32>, tensor<2x3xi32>, tensor<6xi32>) {
      %y = arith.addi %x, %x : tensor<2x3xi32>
      %flat = tensor.collapse_shape %y [[0, 1]] : tensor<2x3xi32> into tensor<6xi32>
      return %y, %y, %flat : tensor<2x3xi32>, tensor<2x3xi32>, tensor<6xi32>
    }""")
    first, second, third = function(VALUES)
    first[...], second[...] = 1, 2
    assert (first.sum(), second.sum(), third.sum()) == (6, 12, 30)


def test_tensor_does_not_observe_writes_to_aliasing_memref():
    clear = nestjit.interpret("""func.func @f(%t: tensor<2xi64>, %m: memref<2xi64>) -> tensor<2xi64> {
      %zero = arith.constant 0 : i64
      linalg.fill ins(%zero : i64) outs(%m : memref<2xi64>)
      return %t : tensor<2xi64>
    }""")
    x = np.array([1, 2], np.int64)
    assert (clear(x, x).tolist(), x.tolist()) == ([1, 2], [0, 0])


WITH_EXTERNS = """
func.func private @split(tensor<2xf32>, i32) -> (f32, tensor<2xf32>)
func.func @main(%x: tensor<2xf32>) -> (f32, tensor<2xf32>) {
  %n = "demo.number"() : () -> i32
  %r:2 = call @split(%x, %n) : (tensor<2xf32>, i32) -> (f32, tensor<2xf32>)
  return %r#0, %r#1 : f32, tensor<2xf32>
}"""


def build_with_extern(split):
    return nestjit.interpret(WITH_EXTERNS, externs={"split": split, "demo.number": lambda: 3})


def test_extern_operands_are_copied_and_results_converted():
    def scale_array(array, number):
        array *= number
        return 0.5, array

    x = np.ones(2, np.float32)
    number, array = build_with_extern(scale_array)(x)
    assert (type(number), array.tolist(), x.tolist()) == (np.float32, [3, 3], [1, 1])


def test_extern_results_are_checked_and_exceptions_propagate():
    with pytest.raises(nestjit.ArgumentError, match="must return a tuple of 2"):
        build_with_extern(lambda array, number: array)([1, 2])
    with pytest.raises(nestjit.ArgumentError, match="result 1 of the extern 'split' is tensor<2xf32>"):
        build_with_extern(lambda array, number: (0, np.zeros(2)))([1, 2])
    with pytest.raises(KeyError):
        build_with_extern(lambda array, number: {}[0])([1, 2])


def test_missing_externs_are_all_named_before_any_call():
    with pytest.raises(nestjit.UnsupportedError, match=r"(?s)'demo.number'.*'split'"):
        nestjit.interpret(nestjit.parse(WITH_EXTERNS, allow_unregistered=True))


def test_overlap_of_disjoint_arguments_is_rejected():
    function = nestjit.interpret("""func.func @f(%a: memref<2xi32, strided<[?]>>, %b: memref<2xi32, strided<[?]>>)
      attributes {nestjit.disjoint = [[0, 1]]} { return }""")
    x = np.zeros(4, np.int32)
    assert function(x[::2], x[1::2]) is None
    with pytest.raises(nestjit.ArgumentError, match="overlaps argument 1"):
        function(x[:2], x[1:3])
