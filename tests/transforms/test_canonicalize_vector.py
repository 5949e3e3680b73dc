"""Canonicalization and CSE of vector ops."""

import re

import pytest

import nestjit

PARAMETERS = "%a: vector<4x8xf32>, %s: f32, %k: vector<4x8xi1>, %t: tensor<6x8xf32>"
VECTOR = "vector<4x8xf32>"
READ = f"vector.transfer_read %t[%c0, %c0], %s : tensor<6x8xf32>, {VECTOR}"


def simplify(body):
    text = (
        f"func.func @main({PARAMETERS}) -> {VECTOR} {{ %c0 = arith.constant 0 : index\n{body}\nreturn %r : {VECTOR} }}"
    )
    return str(nestjit.parse(text).run_passes("canonicalize", "cse"))


@pytest.mark.parametrize(
    ("body", "expected_ops"),
    [
        (f"%0 = vector.shape_cast %a : {VECTOR} to vector<32xf32>\n"
         f"%r = vector.shape_cast %0 : vector<32xf32> to {VECTOR}", []),
        (f"%0 = vector.transpose %a, [1, 0] : {VECTOR} to vector<8x4xf32>\n"
         f"%r = vector.transpose %0, [1, 0] : vector<8x4xf32> to {VECTOR}", []),
        (f"%0 = vector.insert %s, %a[%c0, 1] : f32 into {VECTOR}\n%1 = vector.extract %0[0, 1] : f32 from {VECTOR}\n"
         f"%r = vector.broadcast %1 : f32 to {VECTOR}", ["broadcast"]),
        (f"%0 = arith.constant 1.0 : f32\n%1 = vector.broadcast %0 : f32 to {VECTOR}\n"
         f"%r = arith.mulf %a, %1 : {VECTOR}", []),
        (f"%0 = vector.constant_mask [4, 8] : vector<4x8xi1>\n"
         f"%r = vector.mask %0 {{ {READ} }} : vector<4x8xi1> -> {VECTOR}", ["transfer_read"]),
        (f"%0 = vector.constant_mask [4, 7] : vector<4x8xi1>\n"
         f"%r = vector.mask %0 {{ {READ} }} : vector<4x8xi1> -> {VECTOR}", ["constant_mask", "mask", "transfer_read"]),
        (f"%0 = {READ}\n%1 = vector.mask %k {{ {READ} }} : vector<4x8xi1> -> {VECTOR}\n"
         f"%r = arith.addf %0, %1 : {VECTOR}", ["transfer_read", "mask", "transfer_read"]),
    ],
)  # fmt: skip
def test_remaining_vector_ops(body, expected_ops):
    assert re.findall(r"vector\.(\w+)", simplify(body)) == expected_ops


def test_in_bounds_is_inferred_only_where_it_holds():
    assert "in_bounds = [true, true]" in simplify(f"%r = {READ}")
    shifted_read = f"%c3 = arith.constant 3 : index\n%r = {READ.replace('[%c0', '[%c3')}"
    assert "in_bounds = [false, true]" in simplify(shifted_read)
