"""Check that the op families cover all ops and detect wrong results. `python -m benchmarks.families` times them."""

from dataclasses import replace

from benchmarks.families import CASES
from benchmarks.families.measure import measure_case
from nestjit.dialects.definition import DEFINITIONS
from nestjit.dialects.linalg.bodies import ARITIES

# These ops are covered by other families: they occur inside other ops, or their body is a single scalar op.
NOT_TIMED = {"linalg.generic", "linalg.index", "linalg.yield", "linalg.elemwise_unary", "linalg.elemwise_binary"}
NOT_TIMED |= {f"linalg.{name.removesuffix('_signed')}" for name in ARITIES}


def test_every_linalg_and_math_op_has_a_family():
    ops = {name for name in DEFINITIONS if name.startswith(("linalg.", "math."))}
    assert ops - NOT_TIMED - {case.name.partition("-")[0] for case in CASES} == set()


def test_a_wrong_result_is_reported_and_not_timed():
    [case] = [case for case in CASES if case.name == "math.exp-f32-small-static"]
    assert measure_case(case, ["numpy"], 0.001).ratios.keys() == {"numpy"}

    def build_with_wrong_reference(*args):
        return replace(case.family.builder(*args), reference=lambda xp, x: xp.expm1(x))

    outcome = measure_case(
        replace(case, family=replace(case.family, builder=build_with_wrong_reference)), ["numpy"], 0.001
    )
    assert "differs" in outcome.fault and not outcome.seconds
