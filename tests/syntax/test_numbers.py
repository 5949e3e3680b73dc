import ml_dtypes
import numpy as np
import pytest

import nestjit
from nestjit.ir.types import BF16, F16, F32, F64
from nestjit.syntax.numbers import float_from_bits, float_to_bits, format_scalar, parse_bits
from tests.syntax.mlir_text import get_parse_error, parse_body_ops, wrap_in_function

FLOAT_TYPES = [(F16, np.float16), (BF16, ml_dtypes.bfloat16), (F32, np.float32), (F64, np.float64)]


def generate_bit_patterns(type_):
    random_bits = np.random.default_rng(0).integers(0, 2**type_.width, 2000, dtype=np.uint64)
    return [0, 1, 1 << (type_.width - 1), 2**type_.width - 1, *map(int, random_bits)]


@pytest.mark.parametrize(("type_", "dtype"), FLOAT_TYPES)
def test_floats_round_trip_bit_exactly(type_, dtype):
    for bits in generate_bit_patterns(type_):
        value = float_from_bits(bits, type_)
        assert parse_bits(format_scalar(value, type_), type_) == bits
        assert np.isnan(value) or value == float(np.array(bits, f"u{type_.width // 8}").view(dtype))


@pytest.mark.parametrize(("type_", "dtype"), FLOAT_TYPES[:3])
def test_float_rounding_matches_numpy(type_, dtype):
    with np.errstate(all="ignore"):
        values = np.array(generate_bit_patterns(F32), np.uint32).view(np.float32)
        for value in [*values[~np.isnan(values)], 65519.9, 65520.0, 2.0**-25, 1e39]:
            assert float_to_bits(float(value), type_) == np.array(value).astype(dtype).view(f"u{type_.width // 8}")


@pytest.mark.parametrize(
    ("literal", "type_", "expected"),
    [
        ("dense<[[1, -2], [0xFF, 4]]>", "2x2xi8", [[1, -2], [-1, 4]]),
        ('dense<"0x0100FEFF">', "2xi16", [1, -2]),
        ('dense<"0x0000803F">', "3xf32", [1, 1, 1]),
        ('dense<"0x05">', "3xi1", [True, False, True]),
        ("dense<[1.5, // -> 7\n -0.25]>", "2xbf16", [1.5, -0.25]),
        ("dense<7>", "0xi32", []),
        ("dense_resource<blob>", "2xi8", [3, -1]),
    ],
)
def test_elements_literal_parses_to_expected_values(literal, type_, expected):
    blobs = '{-# external_resources: {a: {b: "c", d: true}}, dialect_resources: {builtin: {blob: "0x0100000003FF"}} #-}'
    [op] = parse_body_ops(wrap_in_function(f"%0 = arith.constant {literal} : tensor<{type_}>") + blobs)
    assert op.attributes["value"].to_array().tolist() == expected


def test_elements_above_the_threshold_print_as_hexadecimal():
    printed = str(nestjit.parse(wrap_in_function(f"%0 = arith.constant dense<{list(range(101))}> : tensor<101xi8>")))
    assert f'dense<"0x{bytes(range(101)).hex().upper()}">' in printed


def test_splat_stores_one_element():
    [op] = parse_body_ops(wrap_in_function("%0 = arith.constant dense<1.0> : tensor<1000000x1000000xf32>"))
    assert len(op.attributes["value"].data) == 4


def test_elided_resource_parses_but_has_no_data():
    [op] = parse_body_ops(wrap_in_function("%0 = arith.constant dense_resource<__elided__> : tensor<2xf32>"))
    with pytest.raises(nestjit.UnsupportedError, match="does not hold the data"):
        op.attributes["value"].to_array()


def test_blob_size_mismatch_is_rejected():
    text = wrap_in_function("%0 = arith.constant dense_resource<b> : tensor<2xf32>")
    error = get_parse_error(nestjit.ParseError, text + '{-# dialect_resources: {builtin: {b: "0x0400000000"}} #-}')
    assert "expected a blob of 8 bytes for tensor<2xf32>, but got 1" in error.message
