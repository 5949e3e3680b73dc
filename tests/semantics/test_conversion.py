"""A converted value is the logical value, or an error that names the cause."""

import array
import collections
import ctypes
import math
from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest

import nestjit

FILL = """func.func @main(%m: memref<?xf64>) {
  %value = arith.constant 7.0 : f64
  linalg.fill ins(%value : f64) outs(%m : memref<?xf64>)
  return
}"""
MASKED = np.ma.masked_equal([1.0, -9.0], -9.0)


def build_identity(type_, build_function=nestjit.interpret):
    return build_function(f"func.func @main(%x: {type_}) -> {type_} {{ return %x : {type_} }}")


@pytest.mark.parametrize(
    ("type_", "value"),
    [
        ("tensor<2xf64>", MASKED),
        ("memref<2xf64>", MASKED),
        ("tensor<1x1x2xf64>", [(MASKED,)]),
        ("tensor<1x2xf64>", collections.deque([MASKED])),
        ("tensor<2xf64>", [1.0, np.ma.masked]),
        ("f64", np.ma.masked),
    ],
)
def test_missing_elements_are_rejected(type_, value):
    with pytest.raises(nestjit.ArgumentError, match="masked or missing elements"):
        build_identity(type_)(value)


def test_missing_elements_are_rejected_by_jit_externs_and_compare():
    text = """func.func private @source() -> tensor<2xf64>
    func.func @main(%x: tensor<2xf64>) -> tensor<2xf64> {
      %result = call @source() : () -> tensor<2xf64>
      return %result : tensor<2xf64>
    }"""
    externs = {"source": lambda: MASKED}
    with pytest.raises(nestjit.ArgumentError, match=r"argument 0 .* masked"):
        build_identity("tensor<2xf64>", nestjit.jit)(MASKED)
    with pytest.raises(nestjit.ArgumentError, match=r"result 0 of the extern .* masked"):
        nestjit.jit(text, externs=externs)(np.ones(2))
    with pytest.raises(nestjit.ArgumentError, match=r"argument 0 .* masked"):
        nestjit.compare(text, inputs=[MASKED], externs=externs)


@pytest.mark.parametrize(
    ("type_", "value", "expected"),
    [
        ("tensor<2xf64>", np.ma.array([1.0, 2.0], mask=False), np.array([1.0, 2.0])),
        ("tensor<2xi64>", np.array([2**53 + 1, 2], object), np.array([2**53 + 1, 2])),
        ("tensor<2xi64>", [2**63 + 1, 1], np.array([-(2**63) + 1, 1])),
        ("tensor<2xi64>", [np.uint64(5), -1], np.array([5, -1])),
        ("tensor<3xf16>", [math.inf, math.nan, 65519], np.array([np.inf, np.nan, 65504], np.float16)),
        # Rounding these to f64 first would give a tie, which then rounds down.
        ("tensor<2xf32>", [2**60 + 2**36 + 1, 0.5], np.array([2**60 + 2**37, 0.5], np.float32)),
        ("f32", 2**70 + 2**46 + 1, np.float32(2.0**70 + 2.0**47)),
        ("bf16", Fraction(257, 256) + Fraction(1, 2**80), ml_dtypes.bfloat16(1 + 2**-7)),
    ],
)
def test_conversion_gives_logical_value(type_, value, expected):
    np.testing.assert_array_equal(build_identity(type_)(value), expected, strict=True)


@pytest.mark.parametrize(
    ("type_", "value"),
    [
        ("f16", 65520),
        ("f16", np.float32(-70000)),
        ("bf16", 3.4e38),
        ("f32", 1e300),
        ("f32", 10**40),
        pytest.param("tensor<2xf64>", [0.5, 10**5000], id="huge"),
        ("tensor<1x2xf16>", [[math.inf, 70000.0]]),
        ("tensor<1x1xf32>", [np.array([1e300])]),
    ],
)
def test_float_overflow_is_rejected(type_, value):
    with pytest.raises(nestjit.ArgumentError, match="overflows"):
        build_identity(type_)(value)


def test_pandas_missing_values_are_rejected():
    pd = pytest.importorskip("pandas")
    missing = pd.array([1, None], "Int64")
    for value in (missing, pd.Series(missing), pd.DataFrame({"a": missing})):
        with pytest.raises(nestjit.ArgumentError, match="masked or missing elements"):
            build_identity(f"tensor<{'?x' * value.ndim}f64>")(value)
    assert build_identity("tensor<1xi64>")(missing[:1]).tolist() == [1]
    np.testing.assert_array_equal(build_identity("tensor<2xf64>")(pd.Series([1.0, np.nan])), [1, np.nan])
    with pytest.raises(nestjit.ArgumentError, match="cannot be updated in place"):
        nestjit.interpret(FILL)(pd.arrays.SparseArray([1.0, 0.0], fill_value=0))


def test_recursive_list_is_rejected():
    recursive = []
    recursive += [recursive, recursive]
    with pytest.raises(nestjit.ArgumentError, match="nested more than 64 deep"):
        build_identity("tensor<?xf32>")(recursive)


def test_failed_allocation_is_execution_error():
    byte_swapped = np.broadcast_to(np.zeros(1, ">f4"), 2**58)
    with pytest.raises(nestjit.ExecutionError, match="cannot allocate memory to convert argument 0"):
        build_identity("tensor<?xf32>")(byte_swapped)


class CopyingProducer:
    """Ignores `copy=False`."""

    def __array__(self, dtype=None, copy=None):
        return np.ones(2)


class DlpackProducer:
    def __init__(self, values, makes_copy=False):
        self.values, self.makes_copy, self.__dlpack_device__ = values, makes_copy, values.__dlpack_device__

    def __dlpack__(self, **options):
        return (self.values.copy() if self.makes_copy else self.values).__dlpack__(**options)


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (np.array([1.0, 2.0], object), "dtype object"),
        (collections.deque([1.0]), "cannot be updated in place"),
        (CopyingProducer(), "exports a copy"),
        (DlpackProducer(np.ones(2), makes_copy=True), "exports a copy"),
    ],
)
def test_memref_that_needs_copy_is_rejected(value, message):
    with pytest.raises(nestjit.ArgumentError, match=message):
        nestjit.interpret(FILL)(value)


def test_foreign_memref_is_updated_in_place():
    buffer, values = array.array("d", [1, 2]), np.ones(2)
    nestjit.interpret(FILL)(buffer)
    nestjit.interpret(FILL)(DlpackProducer(values))
    assert buffer.tolist() == values.tolist() == [7, 7]


class NullProducer(DlpackProducer):
    def __dlpack__(self, **options):
        capsule = self.values.__dlpack__()
        prototype = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
        address = prototype(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor")
        ctypes.c_void_p.from_address(address).value = None
        return capsule


def test_null_data_pointer_is_rejected():
    with pytest.raises(nestjit.ArgumentError, match="data pointer is null"):
        build_identity("tensor<2xf64>")(NullProducer(np.ones(2)))


def test_torch_tensor_is_read_by_logical_value():
    torch = pytest.importorskip("torch")
    negated = torch.tensor([1 + 2j, 3 + 4j]).conj().imag
    assert build_identity("tensor<2xf32>")(negated).tolist() == [-2, -4]
    assert build_identity("tensor<1x2xf32>")([negated]).tolist() == [[-2, -4]]
    with pytest.raises(nestjit.ArgumentError, match="negative bit"):
        build_identity("memref<2xf32, strided<[?]>>")(negated)
    with torch._subclasses.FakeTensorMode():
        fake = torch.ones(2)
    for tensor, cause in [(fake, "__torch_dispatch__"), (torch._efficientzerotensor(2), "no storage")]:
        with pytest.raises(nestjit.ArgumentError, match=cause):
            build_identity("tensor<2xf32>")(tensor)
