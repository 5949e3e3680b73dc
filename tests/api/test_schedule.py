import pickle
import shutil
import subprocess

import numpy as np
import pytest

import nestjit
from nestjit import Knob, Schedule

LAYER = """
func.func @main(%a: tensor<37x20xf32>, %b: tensor<20x29xf32>) -> tensor<37x29xf32> {
  %zero = arith.constant 0.0 : f32
  %empty = tensor.empty() : tensor<37x29xf32>
  %cleared = linalg.fill ins(%zero : f32) outs(%empty : tensor<37x29xf32>) -> tensor<37x29xf32>
  %product = linalg.matmul ins(%a, %b : tensor<37x20xf32>, tensor<20x29xf32>)
      outs(%cleared : tensor<37x29xf32>) -> tensor<37x29xf32>
  %size = linalg.abs {stage = "size", last = false} ins(%product : tensor<37x29xf32>)
      outs(%empty : tensor<37x29xf32>) -> tensor<37x29xf32>
  %result = linalg.negf {last} ins(%size : tensor<37x29xf32>) outs(%empty : tensor<37x29xf32>) -> tensor<37x29xf32>
  return %result : tensor<37x29xf32>
}"""
LHS, RHS = (np.random.default_rng(0).integers(-4, 5, shape).astype("f") for shape in [(37, 20), (20, 29)])
MATMUL, LAST = Schedule().match("linalg.matmul"), Schedule().match(attributes="last")

# Each case: the schedule, the expected count of some ops inside loops, and the expected loop count.
CASES = {
    "for": (MATMUL.tile([8, 0, 4], order=[2, 0, 1]), {"linalg.matmul": 1, "linalg.fill": 0}, 2),
    "forall": (MATMUL.tile([8, 16], parallel=True), {"linalg.matmul": 1}, 1),
    "two levels": (MATMUL.tile([16, 16], parallel=True).tile([0, 0, 5]), {"linalg.matmul": 1}, 2),
    "all producers": (LAST.tile([8, 8], parallel=True).fuse_producers(), {"linalg.matmul": 1, "linalg.fill": 1}, 1),
    "one producer": (
        Schedule().returned().tile([8, 8]).fuse_producers(attributes={"stage": "size"}, loop=0),
        {"linalg.abs": 1, "linalg.matmul": 0},
        2,
    ),
    "consumers": (
        MATMUL.tile([8, 8], parallel=True).fuse_consumer().fuse_consumer("linalg.negf"),
        {"linalg.abs": 1, "linalg.negf": 1},
        1,
    ),
    "by position": (
        Schedule().match("linalg.abs", "linalg.negf", at=1).tile([4]),
        {"linalg.negf": 1, "linalg.abs": 0},
        1,
    ),
    "the first": (Schedule().match("linalg.abs", at=0).tile([4]), {"linalg.abs": 1}, 1),
    "producer": (Schedule().returned(function="main").producer().tile([4]), {"linalg.abs": 1, "linalg.negf": 0}, 1),
    "interchange": (MATMUL.interchange([2, 0, 1]).tile([5]), {"linalg.generic": 1}, 1),
    "coalesce": (MATMUL.tile([8, 8]).coalesce(), {"linalg.matmul": 1}, 1),
    "unroll": (MATMUL.tile([0, 0, 5]).unroll(2), {"linalg.matmul": 2}, 1),
    "peel": (MATMUL.tile([8]).peel().unroll(2).run_pass("canonicalize"), {"linalg.matmul": 2}, 1),
    "a matched loop": (MATMUL.tile([0, 0, 5]).match("scf.for").unroll(2), {"linalg.matmul": 2}, 1),
}


@pytest.mark.parametrize("name", CASES)
def test_schedule_generates_the_expected_loops_and_preserves_the_result(name):
    schedule, expected_op_counts, expected_loop_count = CASES[name]
    compiled = nestjit.jit(LAYER, schedule=schedule)
    ops = list(compiled.ir.op.walk())
    nested_op_names = [
        op.name for op in ops if any(parent.name.startswith("scf.for") for parent in op.iter_ancestors())
    ]
    assert {name: nested_op_names.count(name) for name in expected_op_counts} == expected_op_counts
    assert sum(op.name in ("scf.for", "scf.forall") for op in ops) == expected_loop_count
    np.testing.assert_array_equal(compiled(LHS, RHS), -abs(LHS @ RHS))


@pytest.mark.skipif(not shutil.which("mlir-opt-22"), reason="needs LLVM's tools")
@pytest.mark.parametrize("name", CASES)
def test_llvm_runs_the_script(name):
    text = f"{LAYER}\n{CASES[name][0]}"
    process = subprocess.run(["mlir-opt-22", "-transform-interpreter"], input=text, text=True, capture_output=True)
    assert process.returncode == 0, process.stderr
    assert "scf.for" in process.stdout


def test_adding_a_step_does_not_modify_the_schedule():
    sizes, original_text = [8, 8], str(MATMUL)
    tiled = MATMUL.tile(sizes)
    sizes[0] = 99
    assert str(MATMUL) == original_text
    assert tiled == MATMUL.tile(np.array([8, 8]))
    assert "[8, 8]" in str(tiled)


@pytest.mark.parametrize(
    ("build_schedule", "message"),
    [
        (lambda: Schedule().tile([4]), "has no target op"),
        (lambda: Schedule().match(), "needs the name"),
        (lambda: MATMUL.tile(4), "must be a list"),
        (lambda: MATMUL.tile([4.5]), "must be an integer"),
        (lambda: MATMUL.tile([-1]), "must be an integer"),
        (lambda: MATMUL.tile([0, 0]), "not 0"),
        (lambda: MATMUL.tile([4]).unroll(2, loop=1), "tiling created 1 loops"),
        (lambda: MATMUL.tile([4]).unroll(2).tile([2]), "has no target op"),
        (lambda: MATMUL.fuse_producers(), "follows tile"),
        (lambda: MATMUL.tile([4, 4], parallel=True, order=[1, 0]), "have no order"),
        (lambda: Knob("a"), "needs choices"),
    ],
)
def test_invalid_step_arguments_raise_immediately(build_schedule, message):
    with pytest.raises(nestjit.ArgumentError, match=message):
        build_schedule()


def test_illegal_step_raises_with_the_reason():
    with pytest.raises(nestjit.TransformError, match=r"tile_using_forall .* linalg.matmul: iterations of loop 2"):
        nestjit.parse(LAYER).transform(MATMUL.tile([0, 0, 4], parallel=True))


def test_names_are_escaped_in_the_script():
    with pytest.warns(nestjit.NestjitWarning, match="matched nothing"):
        nestjit.parse(LAYER).transform(Schedule().match('a"]} in', attributes={'"\n}': '"'}).tile([4]))


def test_knobs_start_at_their_first_value_and_may_be_shared():
    size = Knob(4)
    schedule = MATMUL.tile([size, size], parallel=Knob(True))
    assert str(schedule) == str(MATMUL.tile([4, 4], parallel=True))
    assert len(pickle.loads(pickle.dumps(schedule)).knobs) == 2
    assert str(schedule.with_values({size: 16})) == str(MATMUL.tile([16, 16], parallel=True))


def test_a_compiled_function_pickles_without_its_files(tmp_path):
    CASES["forall"][0].save(path := tmp_path / "tiles.mlir")
    compiled = nestjit.jit(LAYER, schedule=path)
    compiled(LHS, RHS)
    path.unlink()
    restored = pickle.loads(pickle.dumps(compiled))
    assert restored.source == compiled.source
    np.testing.assert_array_equal(restored(LHS, RHS), -abs(LHS @ RHS))


def build_plan_schedule(**settings):
    return Schedule().plan("main", {f"linalg.{name}#0": setting for name, setting in settings.items()})


def test_planner_pass_in_a_script_matches_the_named_schedules():
    assert nestjit.jit(LAYER, schedule=build_plan_schedule()).source == nestjit.jit(LAYER, schedule="auto").source
    unfused = Schedule().plan("main", {"fuse": False})
    assert nestjit.jit(LAYER, schedule=unfused).source == nestjit.jit(LAYER, schedule="unfused").source


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"negf": {"tiles": [8, 16]}}, "step (8, 16)"),
        ({"negf": {"tiles": [8, 16], "order": [1, 0]}}, "step (16, 8)"),
        (
            {"abs": {"inline": False}},
            "linalg.abs (line 8) not inlined into linalg.negf (line 10): the schedule sets inline = false",
        ),
        (
            {"matmul": {"share": False}},
            "linalg.matmul (line 6) not fused with linalg.negf (line 10): the schedule sets share = false",
        ),
    ],
)
def test_script_settings_override_planner_decisions(settings, expected):
    compiled = nestjit.jit(LAYER, schedule=str(build_plan_schedule(**settings)))
    assert expected in f"{compiled.ir}{compiled.explain()}"
    np.testing.assert_array_equal(compiled(LHS, RHS), -abs(LHS @ RHS))


@pytest.mark.parametrize("settings", [{"negf": {"tiles": [8]}}, {"exp": {"inline": False}}])
def test_unused_planner_setting_warns(settings):
    with pytest.warns(nestjit.NestjitWarning, match="does not fit the plan"):
        nestjit.jit(LAYER, schedule=build_plan_schedule(**settings))


@pytest.mark.parametrize("setting", [{"tiles": 8}, {"tiles": [-1, 2]}, {"order": [0, 0]}, {"inline": 1}, {"tile": []}])
def test_malformed_planner_setting_raises(setting):
    with pytest.raises(nestjit.TransformError, match=r"setting"):
        nestjit.jit(LAYER, schedule=build_plan_schedule(negf=setting))
