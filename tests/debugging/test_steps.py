import re

import pytest

import nestjit
from nestjit import Schedule

ANY_OP = "!transform.any_op"
PROGRAM = """func.func @main(%x: tensor<8xf32>) -> tensor<8xf32> {
  %0 = linalg.exp ins(%x : tensor<8xf32>) outs(%x : tensor<8xf32>) -> tensor<8xf32>
  %1 = linalg.abs ins(%0 : tensor<8xf32>) outs(%x : tensor<8xf32>) -> tensor<8xf32>
  %2 = linalg.abs ins(%1 : tensor<8xf32>) outs(%x : tensor<8xf32>) -> tensor<8xf32>
  %last = linalg.log ins(%2 : tensor<8xf32>) outs(%x : tensor<8xf32>) -> tensor<8xf32>
  return %last : tensor<8xf32>
}"""
MODULE = nestjit.parse(PROGRAM)


def build_match(handle, op_name, parent="%root"):
    return f'{handle} = transform.structured.match ops{{["{op_name}"]}} in {parent} : ({ANY_OP}) -> {ANY_OP}'


def build_tile(handle):
    signature = f"({ANY_OP}) -> ({ANY_OP}, {ANY_OP})"
    return f"{handle}_t:2 = transform.structured.tile_using_for {handle} tile_sizes [2] : {signature}"


def build_unroll(handle):
    return f"transform.loop.unroll {handle} {{factor = 2}} : {ANY_OP}"


def build_script(*lines):
    return "\n".join([f"transform.named_sequence @__transform_main(%root: {ANY_OP}) {{", *lines, "transform.yield }"])


def build_sequence(failure_mode, root, argument, *lines):
    header = f"transform.sequence {root} : {ANY_OP} failures({failure_mode}) {{ ^bb0({argument}: {ANY_OP}):"
    return "\n".join([header, *lines, "}"])


def get_step_names(steps):
    return [step.name.rpartition(".")[2] for step in steps]


@pytest.mark.parametrize("example", ["softmax", "dual_matmul"])
def test_steps_chain_from_the_module_to_the_transform_result(example):
    module = nestjit.load(nestjit.example(example))
    text, steps = str(module), module.steps()
    assert [step.before for step in steps] == [module, *(step.after for step in steps[:-1])]
    assert [step.changed for step in steps] == [str(step.before) != str(step.after) for step in steps]
    assert str(steps.module) == str(steps[-1].after) == str(module.transform()) != text == str(module)
    assert steps.error is None


def test_a_diff_has_only_the_lines_whose_ops_changed():
    _, step = MODULE.steps(Schedule().match("linalg.exp").tile([2]))
    removed_lines = [line for line in step.diff.split("\n") if line.startswith("-")]
    assert ["linalg.exp" in line for line in removed_lines] == [True] + [False] * (len(removed_lines) - 1)
    assert len(removed_lines) <= 2  # The tiled op, and possibly its user.
    assert not any("%last" in line for line in step.diff.split("\n") if line.startswith(("+", "-")))


def test_step_describes_the_payload_of_its_handles():
    steps = MODULE.steps(
        build_script(build_match("%all", "linalg.abs"), build_match("%none", "scf.for"), build_unroll("%none"))
    )
    assert steps[0].handles == ("%all: linalg.abs (line 3), linalg.abs (line 4)",)
    assert steps[1].handles == ("%none: nothing",)
    assert [len(step.warnings) for step in steps] == [0, 0, 1]
    assert "matched nothing" in steps[2].warnings[0]


@pytest.mark.parametrize(
    "failing_step", [build_unroll("%log"), build_unroll("%exp")], ids=["illegal", "consumed handle"]
)
def test_a_failing_step_is_the_last_and_has_the_error_of_transform(failing_step):
    valid_steps = [build_match("%exp", "linalg.exp"), build_match("%log", "linalg.log"), build_tile("%exp")]
    text = build_script(*valid_steps, failing_step, build_match("%never", "scf.for"))
    steps = MODULE.steps(text)
    with pytest.raises(nestjit.TransformError) as raised:
        MODULE.transform(text)
    assert get_step_names(steps) == ["match", "match", "tile_using_for", "unroll"]
    assert steps.error is steps[-1].error
    assert str(steps.error) == str(raised.value)
    assert str(steps.module) == str(MODULE.transform(build_script(*valid_steps)))


def test_sequences_are_flattened_and_continue_after_a_suppressed_failure():
    inner_sequence = build_sequence(
        "propagate", "%a", "%b", build_match("%log", "linalg.log", "%b"), build_unroll("%log"), build_tile("%log")
    )
    outer_sequence = build_sequence(
        "suppress", "%root", "%a", inner_sequence, build_match("%exp", "linalg.exp", "%a"), build_tile("%exp")
    )
    steps = MODULE.steps(build_script(outer_sequence))
    assert get_step_names(steps) == ["match", "unroll", "match", "tile_using_for"]
    assert [step.error is not None for step in steps] == [False, True, False, False]
    assert steps.error is None


def test_a_foreach_is_one_step():
    def build_foreach_script(step):
        return build_script(
            build_match("%all", "linalg.abs"), f"transform.foreach %all : {ANY_OP} {{ ^bb0(%op: {ANY_OP}):", step, "}"
        )

    steps = MODULE.steps(build_foreach_script(build_tile("%op")))
    assert get_step_names(steps) == ["match", "foreach"]
    assert len(re.findall(r"^\+.*scf\.for ", steps[1].diff, re.MULTILINE)) == 2
    failed_steps = MODULE.steps(build_foreach_script(build_unroll("%op")))
    assert get_step_names(failed_steps) == ["match", "foreach"]
    assert "transform.loop.unroll" in failed_steps.error.message


def test_a_script_may_call_the_planner():
    schedule = Schedule().plan("main")
    assert str(MODULE.steps(schedule).module) == str(MODULE.transform(schedule)) != str(MODULE)


def test_a_missing_script_is_an_error():
    with pytest.raises(nestjit.TransformError, match="__transform_main"):
        MODULE.steps()


def test_steps_print_as_text():
    steps = MODULE.steps(build_script(build_match("%log", "linalg.log"), build_tile("%log"), build_unroll("%root")))
    lines = str(steps).split("\n")
    assert lines[:2] == ["1. transform.structured.match (line 2)", "  %log: linalg.log (line 5)"]
    assert any(line.startswith("  -    %last = linalg.log") for line in lines)
    assert any("error: transform.loop.unroll (line 4)" in line for line in lines)
    assert lines[-1] == "The script stopped at step 3."
