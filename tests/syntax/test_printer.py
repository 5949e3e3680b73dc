import pytest

import nestjit
from nestjit.syntax import print_op
from tests.syntax.mlir_text import PROGRAMS, parse_body_ops, requires_llvm, run_mlir_opt, wrap_in_function

parametrize_programs = pytest.mark.parametrize("path", PROGRAMS, ids=lambda path: path.stem)


@parametrize_programs
@pytest.mark.parametrize("generic", [False, True])
@pytest.mark.parametrize("local_scope", [False, True])
def test_every_printed_form_round_trips(path, generic, local_scope):
    printed = nestjit.load(path, True).text(generic=generic, local_scope=local_scope)
    assert str(nestjit.parse(printed, True)) == path.read_text()


@requires_llvm
@parametrize_programs
def test_custom_form_matches_llvm_up_to_whitespace(path):
    assert path.read_text().split() == run_mlir_opt(path.read_text()).split()


@requires_llvm
@parametrize_programs
def test_generic_form_round_trips_through_llvm(path):
    expected = run_mlir_opt(path.read_text(), "--mlir-print-op-generic")
    assert run_mlir_opt(nestjit.load(path, True).text(generic=True), "--mlir-print-op-generic") == expected
    assert str(nestjit.parse(expected, True)) == path.read_text()


def test_names_are_unique_in_a_scope_and_reused_by_its_siblings():
    branch = "{ %b = arith.constant 2.0 : f32\n%i = arith.addf %a, %b : f32 }"
    printed = str(
        nestjit.parse(wrap_in_function(f"%a = arith.constant 1.0 : f32\nscf.if %c {branch} else {branch}", "%c: i1"))
    )
    assert printed.count("%0 = arith.addf %cst, %cst_0 : f32") == 2


def test_nested_op_prints_with_function_scope_names_and_inline_maps():
    _, apply_op = parse_body_ops(
        wrap_in_function("%a = index.add %n, %n\n%b = affine.apply affine_map<(i) -> (i + 1)>(%a)", "%n: index")
    )
    assert print_op(apply_op) == "%1 = affine.apply affine_map<(d0) -> (d0 + 1)>(%0)\n"


def test_locations_are_parsed_and_discarded():
    text_with_locations = (
        '#here = loc("a.py":1:2)\nfunc.func @f(%a: i1 loc(#here)) { return loc(callsite("f)" at #later)) } loc(unknown)'
    )
    assert str(nestjit.parse(text_with_locations + '\n#later = loc("b")')) == str(
        nestjit.parse(wrap_in_function("", "%a: i1"))
    )


def test_results_used_as_affine_subscripts_get_separate_names():
    body = "%i:2 = affine.delinearize_index %n into (2, 3) : index, index affine.load %m[%i#0, %i#1] : memref<2x3xf32>"
    printed = str(nestjit.parse(wrap_in_function(body, "%n: index, %m: memref<2x3xf32>")))
    assert "%0, %1 = affine.delinearize_index" in printed
    assert "affine.load %arg1[%0, %1]" in printed


def test_location_may_follow_an_attribute_dictionary():
    text = "memref.global @g : memref<2xf32> = dense<1.0> {alignment = 64 : i64}"
    assert str(nestjit.parse(f"{text} loc(unknown)")) == str(nestjit.parse(text))
