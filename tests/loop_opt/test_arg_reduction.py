import numpy as np
import pytest

import nestjit
from nestjit.loop_ir.ast import VectorReduce
from tests.compiling import assert_matches_interpreter, build_generic_program, find_loop_nodes, generate_arguments

COMPUTE_INDEX = "%k = linalg.index 1 : index; %index = arith.index_cast %k : index to i64;"
SELECT_INDEX = "%best_index = arith.select %cmp, %index, %y : i64; %best, %best_index"
SELECT_EXTREMUM = "%best = arith.select %cmp, %a, %x : T;"
ARG_REDUCTIONS = {
    "selected": ("f32", f"%cmp = arith.cmpf ogt, %a, %x : T; {SELECT_EXTREMUM}"),
    "swapped operands": ("f64", f"%cmp = arith.cmpf ogt, %x, %a : T; {SELECT_EXTREMUM}"),
    "combined": ("f32", "%cmp = arith.cmpf ogt, %a, %x : T; %best = arith.maximumf %a, %x : T;"),
    "combined minimum": ("f16", "%cmp = arith.cmpf olt, %a, %x : T; %best = arith.minimumf %x, %a : T;"),
    "integers": ("i8", "%cmp = arith.cmpi sgt, %a, %x : T; %best = arith.maxsi %a, %x : T;"),
    "unsigned": ("i32", f"%cmp = arith.cmpi ult, %a, %x : T; {SELECT_EXTREMUM}"),
}


def build_tie_break(comparison, equality, index_predicate):
    return f"""%better = arith.{comparison}, %a, %x : T; %equal = arith.{equality}, %a, %x : T;
        %closer = arith.cmpi {index_predicate}, %index, %y : i64; %tie = arith.andi %equal, %closer : i1;
        %cmp = arith.ori %better, %tie : i1; {SELECT_EXTREMUM}"""


def build_nan_test(predicate, operand, update=SELECT_EXTREMUM):
    return f"""%better = arith.cmpf {predicate}, %a, %x : T; %nan = arith.cmpf une, {operand}, {operand} : T;
        %cmp = arith.ori %better, %nan : i1; {update}"""


FIRST_NAN = """%better = arith.cmpf ugt, %a, %x : T; %number = arith.cmpf ord, %x, %x : T;
    %cmp = arith.andi %better, %number : i1;"""
EQUIVALENT_FORMS = {
    "last maximum": ("f32", f"%cmp = arith.cmpf oge, %a, %x : T; {SELECT_EXTREMUM}"),
    "last integer minimum": ("i16", "%cmp = arith.cmpi sle, %a, %x : T; %best = arith.minsi %a, %x : T;"),
    "unordered comparison": ("f32", f"%cmp = arith.cmpf ugt, %a, %x : T; {SELECT_EXTREMUM}"),
    "first NaN": ("f32", FIRST_NAN + SELECT_EXTREMUM),
    "first NaN with combiner": ("f64", FIRST_NAN + "%best = arith.maximumf %a, %x : T;"),
    "last NaN": ("f32", build_nan_test("olt", "%a")),
    "replaced initial NaN": ("f32", build_nan_test("ogt", "%x")),
    "different tie for the extremum": (
        "f32",
        "%cmp = arith.cmpf oge, %a, %x : T; %gt = arith.cmpf ogt, %a, %x : T; %best = arith.select %gt, %a, %x : T;",
    ),
    "changed extremum": ("i32", "%best = arith.maxsi %a, %x : T; %cmp = arith.cmpi ne, %best, %x : T;"),
    "lowest index": ("f32", build_tie_break("cmpf ogt", "cmpf oeq", "slt")),
    "highest index": ("i32", build_tie_break("cmpi slt", "cmpi eq", "sgt")),
    "lowest unsigned index": ("i8", build_tie_break("cmpi ugt", "cmpi eq", "ule")),
}
NON_MATCHING_REDUCTIONS = {
    "inequality": ("f32", f"%cmp = arith.cmpf one, %a, %x : T; {SELECT_EXTREMUM}"),
    "mixed signedness": ("i32", "%cmp = arith.cmpi ugt, %a, %x : T; %best = arith.maxsi %a, %x : T;"),
    "mismatched combiner": ("i32", "%cmp = arith.cmpi sgt, %a, %x : T; %best = arith.minsi %a, %x : T;"),
    "mismatched selected value": (
        "i32",
        "%cmp = arith.cmpi sgt, %a, %x : T; %b = arith.addi %a, %a : T;" + SELECT_EXTREMUM.replace("%a", "%b"),
    ),
}


def compile_and_check(case, length, dynamic=""):
    """Compile `case`, and check it bitwise against the interpreter on ties, signed zeros, infinities and NaNs."""
    element_type, comparison = case
    body = (COMPUTE_INDEX + comparison + SELECT_INDEX).replace(": T", f": {element_type}")
    text, shapes = build_generic_program(
        "i,j -> i i", {"i": 12, "j": length}, body, f"{element_type} {element_type} i64", dynamic
    )
    keys, extrema, indices = generate_arguments(text, shapes)
    keys[1, -1:], keys[2, -1:], keys[3], extrema[4], extrema[5] = 9, -9, 0, 100, -100
    extrema[11], indices[11] = keys[11].max(initial=0), length // 2
    if "f" in element_type:
        keys[0], keys[0, -3:], keys[7, 1::5], extrema[0] = np.nan, -np.inf, np.nan, -np.inf
        keys[3, ::2], keys[6, length // 2 :: 3], extrema[7], keys[8], keys[9] = -0.0, np.nan, np.nan, -np.inf, np.inf
        keys[10], extrema[10], extrema[3], extrema[8] = 0, -0.0, -1, -np.inf
    compiled = nestjit.jit(text, schedule="as-written")
    for actual, expected in zip(compiled(keys, extrema, indices), nestjit.interpret(text)(keys, extrema, indices)):
        np.testing.assert_array_equal(actual, expected)
        np.testing.assert_array_equal(np.signbit(actual[actual == 0]), np.signbit(expected[actual == 0]))
    return compiled


@pytest.mark.parametrize("name", ARG_REDUCTIONS)
@pytest.mark.parametrize(("length", "dynamic"), [(45, ""), (1100, ""), (1100, "ij"), (1, "j"), (0, "j")])
def test_arg_reduction_is_vectorized_and_returns_first_extremum(name, length, dynamic):
    assert find_loop_nodes(compile_and_check(ARG_REDUCTIONS[name], length, dynamic), VectorReduce)


@pytest.mark.parametrize("name", EQUIVALENT_FORMS)
@pytest.mark.parametrize(("length", "dynamic"), [(45, ""), (1100, "ij")])
def test_arg_reduction_is_recognized_by_its_behavior(name, length, dynamic):
    assert find_loop_nodes(compile_and_check(EQUIVALENT_FORMS[name], length, dynamic), VectorReduce)


@pytest.mark.parametrize("name", NON_MATCHING_REDUCTIONS)
def test_non_matching_reduction_is_not_reordered(name):
    assert not find_loop_nodes(compile_and_check(NON_MATCHING_REDUCTIONS[name], 600), VectorReduce)


def test_minimum_of_tied_truncated_indices():
    body = """%k = linalg.index 1 : index; %index = arith.index_cast %k : index to i32;
        %cmp = arith.cmpf oge, %x, %a : f32; %best = arith.select %cmp, %x, %a : f32;
        %equal = arith.cmpf oeq, %x, %a : f32; %lowest = arith.minsi %y, %index : i32;
        %untied = arith.select %cmp, %y, %index : i32; %best_index = arith.select %equal, %lowest, %untied : i32;
        %best, %best_index"""
    text, shapes = build_generic_program("i,j -> i i", {"i": 40, "j": 600}, body, "f32 f32 i32", "j")
    assert find_loop_nodes(assert_matches_interpreter(text, generate_arguments(text, shapes)), VectorReduce)


def generate_selection_body(rng):
    """Return a random body of comparisons and selects. Many are argmax or argmin reductions."""
    direction = rng.choice(["g", "l"])
    combiner = {"g": "max", "l": "min"}[direction] + rng.choice(["imumf", "numf"])
    statements = [
        f"%c0 = arith.cmpf {rng.choice(['o', 'u'])}{direction}{rng.choice(['t', 'e'])}, %a, %x : f32",
        f"%nan = arith.cmpf uno, {rng.choice(['%a, %a', '%x, %x', '%a, %x'])} : f32",
        "%number = arith.cmpf ord, %x, %x : f32",
        f"%equal = arith.cmpf {rng.choice(['oeq', 'ueq'])}, %a, %x : f32",
        f"%closer = arith.cmpi {rng.choice(['slt', 'sle', 'sgt', 'uge', 'ne'])}, %index, %y : i64",
        "%tie = arith.andi %equal, %closer : i1",
    ]
    for step, operation in enumerate(rng.choice(["ori %nan", "ori %tie", "andi %number"], 2)):
        statements.append(f"%c{step + 1} = arith.{operation}, %c{step} : i1")
    update = rng.choice([f"{combiner} %a, %x", "select %c2, %a, %x", "select %c2, %a, %x", "select %c1, %a, %x"])
    statements.append(f"%best = arith.{update} : f32")
    return COMPUTE_INDEX + ";".join(statements) + ";" + SELECT_INDEX.replace("%cmp", "%c2")


@pytest.mark.parametrize("seed", range(8))
def test_random_selection_body_matches_interpreter(seed):
    rng, row_count, length = np.random.default_rng(seed), 300, 530
    text, _ = build_generic_program(
        "i,j -> i i", {"i": row_count, "j": length}, generate_selection_body(rng), "f32 f32 i64"
    )
    values = np.array([np.nan, -np.inf, np.inf, -1, 0, 1], np.float32)
    keys = np.stack([rng.choice(values, length, p=rng.dirichlet([0.1] * len(values))) for _ in range(row_count)])
    arguments = keys, rng.choice(values, row_count), rng.integers(-100, 700, row_count)
    for actual, expected in zip(nestjit.jit(text)(*arguments), nestjit.interpret(text)(*arguments)):
        np.testing.assert_array_equal(actual, expected)
