from dataclasses import replace

import pytest

import nestjit
from nestjit.ir.index import ONE, ZERO, Symbol
from nestjit.ir.types import F32, F64, I1, I32, I64
from nestjit.loop_ir import ast
from nestjit.loop_ir.ast import Access, Apply, Assign, Axis, If, Let, Load, Output, Store, Variable, VectorType
from nestjit.loop_ir.builder import Scope, build_apply, build_constant
from nestjit.loop_ir.unit import LoopUnit
from nestjit.loop_ir.verifier import verify_unit
from nestjit.loop_opt import pipeline
from nestjit.support.pass_manager import PassInstrumentation, PassTimer, instrument_passes

BUFFER, SIZE, INDEX, SCRATCH = map(Symbol, ["buffer", "size", "i", "scratch"])
X, VECTOR = Variable("x", VectorType(F32)), VectorType(F32, 1, 8)
FLOAT, INTEGER, BOOLEAN = build_constant(F32, 1.0), build_constant(I32, 1), build_constant(I1, 1)
SCALAR_ACCESS, VECTOR_ACCESS = Access(VectorType(F32), BUFFER, ZERO), Access(VECTOR, BUFFER, ZERO)
INDEXED_ACCESS = Access(VectorType(F32), BUFFER, INDEX.index)
CONDITION, ORIGIN = ast.Compare("<", ZERO, SIZE.index), ast.Origin("scf.forall", None)
AXES = (Axis(INDEX, SIZE.index),)
LET_X, ASSIGN_X, USE_X = Let(X, FLOAT), Assign(X, FLOAT), Store(SCALAR_ACCESS, X)


def verify_body(body, **invariants):
    verify_unit(LoopUnit(ast.Function("main", (BUFFER, SIZE), tuple(body)), Scope(), ("main",), **invariants))


def create_loop(*body):
    return ast.For(INDEX, ZERO, SIZE.index, ONE, body)


def create_store(value):
    return Store(Access(value.type, BUFFER, ZERO), value)


UNDEFINED_X = "x is not defined on every path"
INVALID_BODIES = {
    "use before definition": ([USE_X, LET_X], UNDEFINED_X),
    "self reference": ([Let(X, build_apply("negf", X))], UNDEFINED_X),
    "let escapes a loop": ([create_loop(LET_X), USE_X], UNDEFINED_X),
    "let escapes both branches": ([If(CONDITION, (LET_X,), (LET_X,)), USE_X], UNDEFINED_X),
    "assignment in one branch": ([If(CONDITION, (ASSIGN_X,)), USE_X], UNDEFINED_X),
    "assignment in a loop": ([create_loop(ASSIGN_X), USE_X], UNDEFINED_X),
    "assignment in a while body": ([ast.While((), CONDITION, (ASSIGN_X,)), USE_X], UNDEFINED_X),
    "assignment in a section": ([ast.Section(ORIGIN, (ASSIGN_X,)), USE_X], UNDEFINED_X),
    "assignment in a once body": ([ast.Once(BUFFER, ZERO, (ASSIGN_X,)), USE_X], UNDEFINED_X),
    "induction variable escapes": ([create_loop(), Store(INDEXED_ACCESS, FLOAT)], "i is not defined"),
    "induction variable in setup": ([ast.ParallelFor(AXES, (), ORIGIN, (ast.Prefetch(INDEXED_ACCESS),))], "i is not"),
    "undefined loop bound": ([ast.For(INDEX, ZERO, INDEX.index // 2, ONE, ())], "i is not defined"),
    "undefined buffer": ([ast.Release(SCRATCH)], "scratch is not defined"),
    "undefined function": ([ast.Call("missing", BUFFER)], "undefined function missing"),
    "second let": ([LET_X, LET_X], "redefinition of x"),
    "let of a mutable name": ([create_loop(ASSIGN_X), LET_X], "redefinition of x"),
    "shadowed induction variable": ([create_loop(create_loop())], "redefinition of i"),
    "assignment to a let": ([LET_X, ASSIGN_X], "immutable name x"),
    "assignment to a parameter": ([Assign(SIZE, ONE)], "immutable name size"),
    "assignment across threads": ([ASSIGN_X, ast.ParallelFor(AXES, (ASSIGN_X,), ORIGIN)], "outside the parallel loop"),
    "assignment of another type": ([Assign(X, INTEGER)], "expected type f32 for the value of x, got i32"),
    "data as an index": ([Let(INDEX, INTEGER)], "expected type index for the value of i, got i32"),
    "two types of one name": ([ASSIGN_X, Assign(Variable("x", VectorType(I32)), INTEGER)], "as both f32 and i32"),
    "use with another type": ([LET_X, create_store(Variable("x", VECTOR))], "defined as f32 but used as f32x8"),
    "store of another element": ([Store(SCALAR_ACCESS, INTEGER)], "i32, which does not broadcast to f32"),
    "store of a wider value": ([Store(SCALAR_ACCESS, Load(VECTOR_ACCESS))], "f32x8, which does not broadcast to f32"),
    "operand elements": (
        [create_store(build_apply("addf", FLOAT, build_constant(F64, 1.0)))],
        "f32 for operand 1 of addf, got f64",
    ),
    "operand lanes": (
        [
            create_store(
                build_apply("addf", Load(VECTOR_ACCESS), Load(replace(VECTOR_ACCESS, type=VectorType(F32, 1, 4))))
            )
        ],
        "operand 1 of addf has type f32x4",
    ),
    "result type": (
        [create_store(Apply("cmpf_olt", (FLOAT, FLOAT), VectorType(F32)))],
        "i1 for the result of cmpf_olt",
    ),
    "operand count": ([create_store(Apply("select", (BOOLEAN, FLOAT), VectorType(F32)))], "expected 3 operand"),
    "select condition": ([create_store(build_apply("select", INTEGER, FLOAT, FLOAT))], "the condition of select"),
    "select operands": ([create_store(build_apply("select", BOOLEAN, FLOAT, INTEGER))], "operand 2 of select"),
    "broadcast": ([create_store(ast.Broadcast(INTEGER, VECTOR))], "the operand of a broadcast"),
    "constant": ([create_store(ast.Constant(VectorType(I32), 1.5))], "i32 cannot have the float 1.5"),
    "narrow index": ([Let(INDEX, ast.AsIndex(INTEGER))], "expected type i64 for a value used as an index"),
    "condition": ([If(ast.AllLanes(INTEGER), ())], "expected type i1 for a condition"),
    "output value": ([ast.Nest(AXES, (), (Output(INDEXED_ACCESS, INTEGER),))], "the value of an output"),
    "output initial": (
        [ast.Nest(AXES, (), (Output(INDEXED_ACCESS, FLOAT, initial_value=INTEGER),))],
        "the initial value",
    ),
}


@pytest.mark.parametrize(("body", "message"), INVALID_BODIES.values(), ids=INVALID_BODIES)
def test_invalid_body_is_rejected(body, message):
    with pytest.raises(nestjit.VerifyError, match=message):
        verify_body(body)


@pytest.mark.parametrize(
    "definition",
    [
        [If(CONDITION, (ASSIGN_X,), (ASSIGN_X,))],
        [ast.While((LET_X,), CONDITION, (USE_X,))],
        [ASSIGN_X, create_loop(Assign(X, build_apply("addf", X, FLOAT)))],
        [create_loop(LET_X), create_loop(LET_X), Let(X, build_apply("fpowi", FLOAT, build_constant(I64, 2)))],
    ],
)
def test_use_is_accepted_only_after_its_definition(definition):
    verify_body([*definition, USE_X])
    with pytest.raises(nestjit.VerifyError, match=UNDEFINED_X):
        verify_body([USE_X, *definition])


def test_only_a_dead_let_of_a_nest_may_read_an_undefined_accumulator():
    definition = Let(X, build_apply("negf", Variable("accumulator", VectorType(F32))))
    verify_body([ast.Nest(AXES, (definition,), (Output(INDEXED_ACCESS, FLOAT),))])
    with pytest.raises(nestjit.VerifyError, match="accumulator is not defined"):
        verify_body([ast.Nest(AXES, (definition,), (Output(INDEXED_ACCESS, X),))])


@pytest.mark.parametrize(
    ("statement", "invariant", "message"),
    [
        (ast.Nest(AXES, (), (Output(INDEXED_ACCESS, X, accumulator=X),)), "has_lowered_nests", "a Nest remains"),
        (ast.Allocate(SCRATCH, F32, (SIZE.index,)), "has_assigned_slots", "scratch has no slot"),
    ],
)
def test_invariant_applies_once_established(statement, invariant, message):
    body = [ast.Section(ORIGIN, (statement,))]
    verify_body(body)
    with pytest.raises(nestjit.VerifyError, match=message):
        verify_body(body, **{invariant: True})


def test_faulty_pass_is_named_with_the_statement_and_source_location(monkeypatch):
    monkeypatch.setattr(pipeline, "lower_nests", lambda body, *_, **__: body)
    with instrument_passes(PassInstrumentation(verify_each=True)), pytest.raises(nestjit.VerifyError) as error_info:
        nestjit.jit("example:add_mul", schedule="as-written")
    assert "in: nest " in error_info.value.message
    assert "linalg." in error_info.value.location.format_excerpt()
    assert error_info.value.__notes__ == ["note: the IR is invalid after pass 'lower-nests'"]


@pytest.mark.parametrize("name", nestjit.examples())
def test_example_verifies_after_each_pass_under_every_schedule(name):
    module = nestjit.load(f"example:{name}")
    for schedule in ["as-written", "unfused", "auto", *["script"] * module.has_script]:
        timer = PassTimer()
        with instrument_passes(PassInstrumentation(verify_each=True, timer=timer)):
            nestjit.jit(module, schedule=schedule)
        assert {(loop_pass.name,) for loop_pass in pipeline.LOOP_PASSES} <= timer.seconds.keys()
