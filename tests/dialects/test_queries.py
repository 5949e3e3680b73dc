import pytest

from nestjit.dialects import is_pure, is_speculatable
from nestjit.dialects.memref import get_strides_and_offset
from nestjit.dialects.scalar import FASTMATH_FLAGS, get_constant_value, get_fastmath_flags, get_predicate
from nestjit.dialects.slices import get_dropped_dims
from tests.syntax.mlir_text import parse_body_ops, wrap_in_function

ARGUMENTS = "%f: f32, %n: index, %t: tensor<4xf32>, %m: memref<4xf32>"
FORALL = """scf.forall (%i) in (1) shared_outs(%o = %t) -> tensor<4xf32> { scf.forall.in_parallel {
  tensor.parallel_insert_slice %t into %o[0] [4] [1] : tensor<4xf32> into tensor<4xf32> } }"""


def parse_op(text):
    return parse_body_ops(wrap_in_function(f"%two = arith.constant 2 : index\n{text}", ARGUMENTS))[-1]


@pytest.mark.parametrize(
    ("text", "pure", "speculatable"),
    [
        ("arith.divf %f, %f : f32", True, True),
        ("arith.divsi %n, %two : index", True, True),
        ("arith.divsi %two, %n : index", True, False),
        ("affine.apply affine_map<()[n] -> (4 mod n)>()[%n]", True, False),
        ("tensor.extract %t[%n] : tensor<4xf32>", True, False),
        ("tensor.dim %t, %two : tensor<4xf32>", True, False),
        ("linalg.fill ins(%f : f32) outs(%t : tensor<4xf32>) -> tensor<4xf32>", True, True),
        ("linalg.fill ins(%f : f32) outs(%m : memref<4xf32>)", False, False),
        ("scf.for %i = %n to %n step %n {}", True, False),
        ("scf.for %i = %n to %n step %two { memref.load %m[%i] : memref<4xf32> }", False, False),
        (FORALL, True, True),
        ('"other.op"() : () -> ()', False, False),
    ],
)
def test_purity_and_speculatability(text, pure, speculatable):
    assert (is_pure(parse_op(text)), is_speculatable(parse_op(text))) == (pure, speculatable)


def test_parallel_insert_slice_alone_is_not_pure():
    assert not is_pure(parse_op(FORALL).body.terminator.body.first)


def test_predicate_fastmath_and_constant_queries():
    assert get_predicate(parse_op("arith.cmpf ugt, %f, %f : f32")) == "ugt"
    assert get_predicate(parse_op("index.cmp sle(%n, %n)")) == "sle"
    assert get_fastmath_flags(parse_op("arith.negf %f fastmath<fast> : f32")) == set(FASTMATH_FLAGS)
    assert get_fastmath_flags(parse_op("arith.negf %f fastmath<none> : f32")) == set()
    assert list(map(get_constant_value, parse_op("index.add %two, %n").operands)) == [2, None]


@pytest.mark.parametrize(
    ("type_", "expected"),
    [
        ("2x?x3xf32", ((None, 3, 1), 0)),
        ("2xf32, strided<[-1], offset: ?>", ((-1,), None)),
        ("2x3xf32, affine_map<(i, j)[n] -> (i * n + j * 2 + 5)>", ((None, 2), 5)),
        ("2x3xf32, affine_map<(i, j) -> (j, i)>", None),
        ("4xf32, affine_map<(i) -> (i mod 2)>", None),
    ],
)
def test_strides_and_offset_are_derived_from_the_layout(type_, expected):
    assert get_strides_and_offset(parse_op(f'"other.op"() : () -> memref<{type_}>').result.type) == expected


def test_rank_reducing_slice_keeps_trailing_unit_dimensions():
    assert get_dropped_dims((1, 4, 1, 1), (4, 1)) == (0, 2)
