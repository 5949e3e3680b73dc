"""Differential tests of compiled code against the interpreter, for each scalar op and type, on edge values."""

import pytest

import nestjit
from tests.scalar_cases import GROUPS, find_mismatches, format_mismatch


@pytest.mark.parametrize("group", GROUPS, ids=str)
def test_compiled_ops_agree_with_the_interpreter(group):
    module, inputs = nestjit.parse(group.build_program()), group.generate_inputs()
    results = [run(*inputs) for run in (nestjit.jit(module, schedule="as-written"), nestjit.interpret(module))]
    compiled, interpreted = (result if isinstance(result, tuple) else [result] for result in results)
    mismatch_messages = []
    for (case, _), actual, expected in zip(group.outputs, compiled, interpreted, strict=True):
        is_mismatch = find_mismatches(case, actual, expected)
        if is_mismatch.any():
            mismatch_messages.append(format_mismatch(case, inputs, actual, expected, is_mismatch))
    assert not mismatch_messages, "\n".join(mismatch_messages)
