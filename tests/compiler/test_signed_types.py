"""Signed and unsigned integer types, compiled and interpreted."""

import numpy as np
import pytest

import nestjit

parametrize_backends = pytest.mark.parametrize("build_function", [nestjit.jit, nestjit.interpret])

MAXIMUM = """
func.func @main(%a: tensor<?xT>, %b: T) -> (tensor<?xT>, T) {
  %bits = builtin.unrealized_conversion_cast %b : T to BITS
  %result = linalg.generic {indexing_maps = [affine_map<(i) -> (i)>], iterator_types = ["parallel"]}
      outs(%a : tensor<?xT>) {
  ^bb0(%element: T):
    %0 = builtin.unrealized_conversion_cast %element : T to BITS
    %1 = arith.maxui %0, %bits : BITS
    %2 = builtin.unrealized_conversion_cast %1 : BITS to T
    linalg.yield %2 : T
  } -> tensor<?xT>
  return %result, %b : tensor<?xT>, T
}"""


def create_maximum_program(type_name):
    return MAXIMUM.replace("BITS", type_name[1:]).replace("T", type_name)


@parametrize_backends
@pytest.mark.parametrize("width", [8, 64])
def test_unsigned_arguments_and_results(build_function, width):
    dtype = np.dtype(f"uint{width}")
    values = np.random.default_rng(0).integers(0, 2**width, 70, dtype)
    threshold = 2 ** (width - 1) + 5

    result, scalar = build_function(create_maximum_program(f"ui{width}"))(values, threshold)

    assert (result.dtype, scalar.dtype, scalar) == (dtype, dtype, threshold)
    np.testing.assert_array_equal(result, np.maximum(values, threshold))


CONSTANTS = """
func.func @main(%a: tensor<3xui64>) -> (tensor<3xui64>, tensor<3xsi64>, ui8, tensor<3xui64>, tensor<3xi64>) {
  %c1 = arith.constant 1 : index
  %splat = arith.constant dense<18446744073709551615> : tensor<3xui64>
  %table = arith.constant dense<[1, 200]> : tensor<2xui8>
  %element = tensor.extract %table[%c1] : tensor<2xui8>
  %signed = tensor.bitcast %splat : tensor<3xui64> to tensor<3xsi64>
  %copy = linalg.copy ins(%splat : tensor<3xui64>) outs(%a : tensor<3xui64>) -> tensor<3xui64>
  %bits = builtin.unrealized_conversion_cast %a : tensor<3xui64> to tensor<3xi64>
  return %splat, %signed, %element, %copy, %bits : tensor<3xui64>, tensor<3xsi64>, ui8, tensor<3xui64>, tensor<3xi64>
}"""


@parametrize_backends
@pytest.mark.parametrize("is_canonicalized", [False, True])
def test_constants_and_tensor_casts(build_function, is_canonicalized):
    module = nestjit.parse(CONSTANTS)
    module = nestjit.parse(str(module.run_passes("canonicalize") if is_canonicalized else module))

    results = build_function(module)(np.array([1, 2**63, 2**64 - 1], np.uint64))

    maximum = [2**64 - 1] * 3
    assert [result.tolist() for result in results] == [maximum, [-1] * 3, 200, maximum, [1, -(2**63), -1]]


@pytest.mark.parametrize(
    ("type_name", "arguments", "message"),
    [
        ("ui8", ([1], -1), "pass integers from 0 to 255"),
        ("si8", ([1], 128), "pass integers from -128 to 127"),
        ("ui8", (np.ones(1, np.int8), 1), r"pass x.astype\(np.uint8\)"),
        ("si8", (np.ones(1, np.uint8), 1), r"pass x.astype\(np.int8\)"),
    ],
)
@parametrize_backends
def test_argument_of_other_signedness_is_rejected(build_function, type_name, arguments, message):
    with pytest.raises(nestjit.ArgumentError, match=message):
        build_function(create_maximum_program(type_name))(*arguments)


@parametrize_backends
def test_result_has_the_type_of_its_iree_encoding(build_function):
    text = """func.func @main(%a: tensor<2xi8>) -> (tensor<2xi8> {iree.abi.encoding = tensor<2xui8>}, tensor<2xi8>) {
      return %a, %a : tensor<2xi8>, tensor<2xi8>
    }"""
    assert [result.tolist() for result in build_function(text)([1, 200])] == [[1, 200], [1, -56]]


def test_cast_that_changes_the_width_is_rejected():
    with pytest.raises(nestjit.UnsupportedError, match="cannot cast ui8 to i16"):
        nestjit.parse("func.func @main(%a: ui8) { %0 = builtin.unrealized_conversion_cast %a : ui8 to i16 \n return }")
