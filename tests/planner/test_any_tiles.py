"""Fusion groups preserve results for arbitrary tile sizes."""

from contextlib import contextmanager
from dataclasses import replace
from unittest.mock import patch

import pytest
from hypothesis import given
from hypothesis import strategies as st

import nestjit
from nestjit.target.host import get_host_target
from nestjit.tuning.spaces import PlanSpace
from tests.properties.programs import create_program_strategy
from tests.properties.test_rewrites import assert_results_equal, create_seeded_settings, run_program


@contextmanager
def use_random_tiles(draw):
    """Plan with drawn tile sizes, and with the parallelization thresholds disabled."""

    def draw_tile_sizes(group, target):
        return {axis: size for axis in group.axes if (size := draw(st.integers(0, 4)))}

    with (
        patch("nestjit.planner.tile_and_fuse.choose_tile_sizes", draw_tile_sizes),
        patch("nestjit.planner.reductions.THREAD_START_CYCLES", draw(st.sampled_from([0, 10**9]))),
        patch("nestjit.planner.reductions._MIN_PART_SIZE", 1),
        patch("nestjit.loop_opt.parallel.thread_count.THREAD_START_CYCLES", 1),
        patch("nestjit.compiler.schedules.get_host_target", lambda: replace(get_host_target(), core_count=1)),
    ):
        yield


@pytest.mark.parametrize("schedule", ["unfused", "auto"])
@create_seeded_settings(80)
@given(program=create_program_strategy(), data=st.data())
def test_random_tile_sizes_preserve_interpreted_results(schedule, program, data):
    with use_random_tiles(data.draw):
        text = str(nestjit.jit(program.text, schedule=schedule).ir)
    assert_results_equal(
        run_program(nestjit.interpret(text), program), run_program(nestjit.interpret(program.text), program)
    )


@create_seeded_settings(15)
@given(program=create_program_strategy(), data=st.data())
def test_random_tile_sizes_preserve_compiled_results(program, data):
    with use_random_tiles(data.draw):
        compiled = nestjit.jit(program.text, schedule="auto")
    assert_results_equal(run_program(compiled, program), run_program(nestjit.interpret(program.text), program))


@pytest.mark.filterwarnings("error::nestjit.NestjitWarning")
@create_seeded_settings(40)
@given(program=create_program_strategy(), rng=st.randoms(use_true_random=False))
def test_random_overrides_preserve_results(program, rng):
    module = nestjit.parse(program.text)
    space = PlanSpace(module.op, "main", limit=8)
    point = space.start
    for _ in range(4):
        point = rng.choice(space.list_neighbors(point, rng) or [point])
    overridden = nestjit.interpret(module.transform(space.build_script(point)))
    assert_results_equal(run_program(overridden, program), run_program(nestjit.interpret(module), program))
