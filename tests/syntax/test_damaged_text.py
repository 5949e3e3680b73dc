"""Regression tests for the findings of fuzz/text.py, and a short run of its mutator."""

from random import Random

import pytest

import nestjit
from fuzz.text_checks import check_text
from fuzz.text_mutations import Mutator, collect_seed_programs
from tests.syntax.mlir_text import PROGRAMS, get_parse_error, wrap_in_function, wrap_in_sequence

ARGUMENTS = "%n: index, %t: tensor<4xf32>"
MAP = "%0 = linalg.map { math.absf } ins(%t : tensor<4xf32>) outs(%t : tensor<4xf32>)"
TILE = '%0:2 = "transform.structured.tile_using_for"(%x) <{static_sizes = array<i64: 2> EXTRA}> : (!H) -> (!H, !H)'
PASS = """%p = transform.param.constant 1 -> !transform.any_param
%0 = "transform.apply_registered_pass"(%x, %p) <{options = {a = OPTION, b = OPTION}, pass_name = "cse"}>
  : (!H, !transform.any_param) -> !H"""
INT64_MIN = -(2**63)

ROUND_TRIP_PROGRAMS = {
    "an attribute named like the properties": wrap_in_function('%0 = index.add %n, %n {"<properties>" = 1}', ARGUMENTS),
    "attributes named like parts of a format": wrap_in_function(
        MAP + " {_payload = 1, _payload_attributes}", ARGUMENTS
    ),
    "an attribute on the yield of a map": wrap_in_function(
        MAP.replace("{ math.absf }", "") + "(%x: f32) { %y = math.absf %x : f32  linalg.yield %y {a.b} : f32 }",
        ARGUMENTS,
    ),
    "segment sizes on an op without segments": wrap_in_function(
        '"func.call"() {callee = @f, operandSegmentSizes} : () -> ()'
    ),
    "empty result attributes": '"func.func"() <{function_type = () -> i1, res_attrs = [{}], sym_name = "f",'
    ' sym_visibility = "private"}> ({}) : () -> ()',
    "tiling without scalable_sizes": wrap_in_sequence(TILE.replace("EXTRA", "")),
    "the minimum index": wrap_in_function(f"%0 = index.constant {INT64_MIN}"),
    "the minimum case": wrap_in_function(f"scf.index_switch %n case {INT64_MIN} {{}} default {{}}", ARGUMENTS),
    "a vector in a declaration": "func.func private @f(vector<2xi64>)",
    "an attribute's body that ends in a minus": '"a.b"() {c = #a.b<c - >} : () -> ()',
}
REJECTED_PROGRAMS = [
    (
        wrap_in_function("%0 = tensor.extract_slice %t[0] [4] [1] {static_sizes} : !V to !V", ARGUMENTS),
        "'static_sizes' both as operands and as an attribute",
    ),
    (
        wrap_in_function(f"%0 = tensor.extract_slice %t[0] [4] [{INT64_MIN}] : !V to !V", ARGUMENTS),
        "reserved as the sentinel",
    ),
    (wrap_in_function(f"affine.for %i = 0 to {INT64_MIN} {{}}"), "reserved as the sentinel"),
    (wrap_in_function("ub.poison : vector<?xi64>"), "positive static sizes"),
    (wrap_in_function("%0 = ub.poison {value = true} : f32"), "such as #ub.poison"),
    (wrap_in_function('%0 = "tensor.concat"(%t) <{dim = 0 : ui8}> : (!V) -> !V', ARGUMENTS), "of type i64"),
    (wrap_in_sequence(TILE.replace("EXTRA", ", interchange = array<i1: false>")), "an array<i64>"),
    (
        wrap_in_sequence(TILE.replace("EXTRA", ", scalable_sizes = array<i1>")),
        "expected 1 entries in 'scalable_sizes'",
    ),
    (wrap_in_sequence("%0 = transform.cast %x : !H to !transform.op<scf.for>"), "an op handle"),
    (wrap_in_sequence(PASS.replace("OPTION", "#transform.param_operand<index = 0 : i64>")), "exactly one option"),
    *(
        (f"func.func private @f(memref<f32>, memref<f32>) attributes {{nestjit.disjoint = {pairs}}}", "to be pairs")
        for pairs in ("{}", "[[0, 0, 1]]", "[[0, 2]]")
    ),
    ('""() : () -> ()', "non-empty op name"),
    ("#a = #b.c<d}", "unexpected '}'"),
]


@pytest.mark.parametrize("name", ROUND_TRIP_PROGRAMS)
def test_edge_case_round_trips_in_custom_and_generic_form(name):
    assert check_text(ROUND_TRIP_PROGRAMS[name])


@pytest.mark.parametrize(("text", "message"), REJECTED_PROGRAMS, ids=[case[1] for case in REJECTED_PROGRAMS])
def test_unprintable_program_is_rejected(text, message):
    assert (
        message in get_parse_error(nestjit.NestjitError, "!V = tensor<4xf32> " + text, allow_unregistered=True).message
    )


def test_mutated_text_is_diagnosed_or_round_trips():
    seeds, random = [seed for seed in collect_seed_programs([PROGRAMS[0].parent]) if len(seed) < 1000], Random(0)
    mutator = Mutator(seeds)
    assert {check_text(mutator.mutate(random.choice(seeds), random)) for _ in range(1500)} == {False, True}


@pytest.mark.parametrize("path", PROGRAMS, ids=lambda path: path.stem)
def test_truncated_text_is_diagnosed(path):
    text = path.read_text()
    assert not any(check_text(text[:end]) for end in range(text.index("{") + 1, text.index("\n}"), 97))
