import numpy as np
import pytest

import nestjit
from nestjit import ParseError, UnsupportedError, VerifyError
from nestjit.dialects.scalar import get_fastmath_flags
from tests.syntax.mlir_text import get_parse_error, parse_body_ops, wrap_in_function, wrap_in_sequence

ARGUMENTS = "%f: f32, %b: i8, %i: index, %m: memref<4xf32>"
PARALLEL_BODY = "({ ^bb0(%j: index): scf.reduce })"
SEGMENTS = "operandSegmentSizes = array<i32: 1, 1, 1, 0>"


def create_program(op):
    return wrap_in_sequence(op) if "transform." in op else wrap_in_function(op, ARGUMENTS)


@pytest.mark.parametrize("dictionary", ["<{%s}>", "{%s}"])
@pytest.mark.parametrize(
    ("op", "attribute"),
    [
        ('"transform.loop.peel"(%x) @ : (!H) -> (!H, !H)', "partial_as_if = true"),
        ('"transform.test.fuse_consumer"(%x, %x) @ : (!H, !H) -> (!H, !H)', "num_consumer_to_fuse = 2 : i32"),
    ],
)
def test_unimplemented_property_is_unsupported_in_either_dictionary(op, attribute, dictionary):
    error = get_parse_error(UnsupportedError, create_program(op.replace("@", dictionary % attribute)))
    assert attribute.split()[0] in error.message
    assert error.location.line == 2


@pytest.mark.parametrize(
    ("op", "message"),
    [
        ("scf.parallel (%j) = (%i) to (%i) step (%i) { scf.reduce } {unsignedCmp}", "unsignedCmp"),
        (
            f'"scf.parallel"(%i, %i, %i) <{{{SEGMENTS}, unsignedCmp}}> {PARALLEL_BODY} : (index, index, index) -> ()',
            "unsignedCmp",
        ),
        ("transform.structured.tile_using_for %x tile_sizes [[4]] : (!H) -> (!H, !H)", "scalable"),
        (
            "transform.structured.tile_using_for %x [4] {scalable_sizes = array<i1: true>} : (!H) -> (!H, !H)",
            "scalable",
        ),
    ],
)
def test_unimplemented_feature_is_unsupported_with_location(op, message):
    error = get_parse_error(UnsupportedError, create_program(op))
    assert message in error.message
    assert error.location.line == 2


@pytest.mark.parametrize(
    "op",
    [
        "arith.addf %f, %f to_nearest_even : f32",
        '"arith.divf"(%f, %f) <{roundingmode = 0 : i32}> : (f32, f32) -> f32',
        '"transform.loop.peel"(%x) <{partial_as_if = false}> : (!H) -> (!H, !H)',
    ],
)
def test_default_value_of_unimplemented_property_is_accepted(op):
    assert parse_body_ops(create_program(op))[0].attributes == {}


@pytest.mark.parametrize(
    ("op", "name"),
    [
        ('"memref.load"(%m, %i) <{invariant = true}> : (memref<4xf32>, index) -> f32', "invariant"),
        ('"memref.load"(%m, %i) <{nontemporal = true}> : (memref<4xf32>, index) -> f32', "nontemporal"),
        ("affine.load %m[0] {alignment = 8} : memref<4xf32>", "alignment"),
        ("affine.store %f, %m[0] {alignment = 8} : memref<4xf32>", "alignment"),
        ("arith.divsi %b, %b exact : i8", "isExact"),
        ("arith.addf %f, %f {my.note = 1} : f32", "my.note"),
        (
            "transform.structured.fuse_into_containing_op %x into %x {inner_tile_alignments = array<i64: 1>}"
            " : (!H, !H) -> (!H, !H)",
            "inner_tile_alignments",
        ),
    ],
)
@pytest.mark.parametrize("generic", [False, True])
def test_optional_attribute_round_trips(op, name, generic):
    text = create_program(op)
    printed = nestjit.parse(text).text(generic=generic)
    assert parse_body_ops(printed)[0].attributes[name] == parse_body_ops(text)[0].attributes[name]


@pytest.mark.parametrize(
    ("dictionaries", "message"),
    [
        ("<{saturate}>", "does not define the property 'saturate'"),
        ("<{operandSegmentSizes = array<i32: 2>}>", "does not define the property 'operandSegmentSizes'"),
        ("<{fastmath = #arith.fastmath<none>}> {fastmath = #arith.fastmath<fast>}", "different values for 'fastmath'"),
    ],
)
def test_undefined_or_conflicting_property_is_rejected(dictionaries, message):
    error = get_parse_error(ParseError, create_program(f'"arith.addf"(%f, %f) {dictionaries} : (f32, f32) -> f32'))
    assert message in error.message
    assert error.location.line == 2


def test_generic_form_prints_only_properties_of_llvm22():
    body = "arith.addf %f, %f : f32\naffine.load %m[0] {alignment = 8} : memref<4xf32>"
    printed = nestjit.parse(create_program(body)).text(generic=True)
    assert "roundingmode" not in printed
    assert "<{map = #map}> {alignment = 8 : i64}" in printed


def test_fastmath_attribute_acts_only_on_ops_that_define_it():
    flags = "{fastmath = #arith.fastmath<nnan>}"
    negation, cast = parse_body_ops(create_program(f"arith.negf %f {flags} : f32\narith.fptosi %f {flags} : f32 to i8"))
    assert (get_fastmath_flags(negation), get_fastmath_flags(cast)) == ({"nnan"}, set())


def test_static_interchange_is_read_as_interchange():
    template = "transform.structured.tile_using_for %x tile_sizes [2, 4] @ : (!H) -> (!H, !H, !H)"
    renamed, expected, both = (
        wrap_in_sequence(template.replace("@", clause))
        for clause in (
            "{static_interchange = array<i64: 1, 0>}",
            "interchange = [1, 0]",
            "interchange = [0, 1] {static_interchange = array<i64: 1, 0>}",
        )
    )
    assert str(nestjit.parse(renamed)) == str(nestjit.parse(expected))
    assert "has both" in get_parse_error(VerifyError, both).message


@pytest.mark.parametrize(
    ("name", "shapes", "expected"),
    [("matmul", ("1x1x",) * 3, 255), ("matvec", ("1x1x", "1x", "1x"), -1), ("conv_1d", ("1x",) * 3, -1)],
)
def test_cast_attribute_acts_only_on_ops_that_define_it(name, shapes, expected):
    lhs, rhs, output = (f"tensor<{shape}{element}>" for shape, element in zip(shapes, ("i8", "i8", "i32")))
    text = f"""func.func @main(%a: {lhs}, %b: {rhs}, %c: {output}) -> {output} {{
      %r = linalg.{name} {{cast = #linalg.type_fn<cast_unsigned>}} ins(%a, %b : {lhs}, {rhs})
          outs(%c : {output}) -> {output}
      return %r : {output}
    }}"""
    arguments = [
        np.full((1,) * shape.count("x"), value, dtype)
        for shape, value, dtype in zip(shapes, (-1, 1, 0), (np.int8, np.int8, np.int32))
    ]
    assert nestjit.interpret(text)(*arguments).item() == expected
