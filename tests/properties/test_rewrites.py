"""Every script either fails or preserves the program's results, both interpreted and compiled."""

from random import Random

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import nestjit
from nestjit.syntax import print_op
from tests.properties.plain_loops import generate_loop_program
from tests.properties.programs import assert_results_equal, generate_tensor_program, run_program
from tests.properties.scripts import SCRIPT_TEMPLATES, STEP_GENERATORS, ScriptWriter, append_fuse_siblings
from tests.properties.size_errors import assert_same_outcomes, generate_size_error_cases
from tests.properties.writer import SMALL, Program

pytestmark = pytest.mark.filterwarnings("ignore::nestjit.NestjitWarning")

RANDOMS = st.randoms(use_true_random=True)


def create_seeded_settings(example_count):
    return settings(
        max_examples=example_count,
        derandomize=True,
        database=None,
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )


def generate_program_and_script(template, random) -> tuple[Program, ScriptWriter]:
    program = (generate_loop_program if template == "loops" else generate_tensor_program)(random, SMALL)
    print(program)
    writer = ScriptWriter(random, program.text)
    for generators in SCRIPT_TEMPLATES[template]:
        writer.try_step(writer.choose(generators))
    return program, writer


@pytest.mark.parametrize("template", SCRIPT_TEMPLATES)
@create_seeded_settings(25)
@given(random=RANDOMS)
def test_scripts_preserve_results(template, random):
    program, writer = generate_program_and_script(template, random)
    original, transformed = nestjit.interpret(program.text), nestjit.interpret(print_op(writer.payload))
    assert_results_equal(run_program(transformed, program), run_program(original, program), program.is_exact)


@pytest.mark.parametrize("template", ["after_tiling", "loops"])
@create_seeded_settings(4)
@given(random=RANDOMS)
def test_compiled_code_preserves_results(template, random):
    program, writer = generate_program_and_script(template, random)
    expected = run_program(nestjit.interpret(program.text), program)
    for schedule in ("as-written", "unfused", "auto", writer.script):
        assert_results_equal(
            run_program(nestjit.jit(program.text, schedule=schedule), program), expected, program.is_exact
        )


@pytest.mark.parametrize("template", ["after_tiling", "passes"])
@create_seeded_settings(3)
@given(random=RANDOMS)
def test_every_schedule_raises_the_error_class_of_the_interpreter(template, random):
    cases = generate_size_error_cases(random)
    print(cases[0])
    writer = ScriptWriter(random, cases[0].text)
    for generators in SCRIPT_TEMPLATES[template]:
        writer.try_step(writer.choose(generators))
    for schedule in ("as-written", "unfused", "auto", writer.script):
        assert_same_outcomes(nestjit.jit(cases[0].text, schedule=schedule), cases)


@pytest.mark.parametrize("generator", dict.fromkeys(STEP_GENERATORS), ids=lambda generator: generator.__name__)
def test_every_step_generator_succeeds_for_some_seed(generator):
    def is_accepted(seed):
        _, writer = generate_program_and_script(
            "siblings" if generator is append_fuse_siblings else "after_tiling", Random(seed)
        )
        writer.try_step(generator)
        return generator.__name__ in writer.applied_steps

    assert any(map(is_accepted, range(200)))
