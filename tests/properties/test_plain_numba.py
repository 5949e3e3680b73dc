"""The `numba_source` of a random program, run as Python, gives the interpreter's results and errors."""

from random import Random

import pytest

import nestjit
from tests import plain_numba
from tests.properties.control_flow_graphs import check_graph
from tests.properties.programs import assert_results_equal, run_program
from tests.properties.size_errors import assert_same_outcomes, generate_size_error_cases
from tests.properties.test_rewrites import generate_program_and_script
from tests.properties.vector_programs import VectorProgram, assert_same_outcome

pytestmark = pytest.mark.filterwarnings("ignore::nestjit.NestjitWarning")


def create_plain_function(text, schedule):
    try:
        return plain_numba.create_plain_function(text, schedule)
    except nestjit.UnsupportedError as error:
        if "has no type for" not in error.message:
            raise
        pytest.skip(error.message)


@pytest.mark.parametrize("template", ["after_tiling", "loops"])
@pytest.mark.parametrize("seed", range(8))
def test_scheduled_program_matches_interpreter(seed, template):
    program, writer = generate_program_and_script(template, Random(seed))
    expected = run_program(nestjit.interpret(program.text), program)
    for schedule in ("auto", writer.script):
        actual = run_program(create_plain_function(program.text, schedule), program)
        assert_results_equal(actual, expected, program.is_exact)


@pytest.mark.parametrize("seed", range(4))
def test_size_errors_match_interpreter(seed):
    cases = generate_size_error_cases(Random(seed))
    assert_same_outcomes(create_plain_function(cases[0].text, "auto"), cases)


@pytest.mark.parametrize("seed", range(10))
def test_vector_program_matches_interpreter(seed):
    program = VectorProgram(seed)
    assert_same_outcome(program, create_plain_function(program.text, "as-written"))


def test_control_flow_graphs_match_direct_evaluation():
    assert sum(check_graph(seed, lambda text: create_plain_function(text, "auto")) for seed in range(4)) > 0
