"""Random vector programs give the interpreter's results when they are compiled or simplified."""

import pytest

import nestjit
from tests.properties.vector_programs import VectorProgram, assert_same_outcome


@pytest.mark.parametrize("seed", range(24))
def test_compiled_program_matches_interpreter(seed):
    program = VectorProgram(seed)
    assert_same_outcome(program, nestjit.jit(program.text, schedule="auto" if seed % 2 else "as-written"))


@pytest.mark.parametrize("seed", range(100, 140))
def test_simplified_program_matches_interpreter(seed):
    program = VectorProgram(seed)
    assert_same_outcome(program, nestjit.interpret(str(nestjit.parse(program.text).run_passes("canonicalize", "cse"))))
