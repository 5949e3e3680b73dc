"""Each scalar op has the interpreter's result on edge values."""

from dataclasses import replace

import pytest

import nestjit
from tests.compiling import as_list
from tests.plain_numba import create_plain_function
from tests.scalar_cases import GROUPS, find_mismatches, format_mismatch

HALF_TYPES = frozenset(["f16", "bf16"])
SUPPORTED_GROUPS = [
    replace(group, cases=cases)
    for group in GROUPS
    if HALF_TYPES.isdisjoint(group.operands)
    and (cases := tuple(case for case in group.cases if HALF_TYPES.isdisjoint(case.results)))
]


def assert_group_matches_interpreter(group, is_compiled):
    text, inputs = group.build_program(), group.generate_inputs()
    results = as_list(create_plain_function(text, "as-written", is_compiled=is_compiled)(*inputs))
    for (case, _), actual, expected in zip(group.outputs, results, as_list(nestjit.interpret(text)(*inputs))):
        is_mismatch = find_mismatches(case, actual, expected)
        assert not is_mismatch.any(), format_mismatch(case, inputs, actual, expected, is_mismatch)


@pytest.mark.parametrize("group", SUPPORTED_GROUPS, ids=str)
def test_ops_match_interpreter_in_python(group):
    assert_group_matches_interpreter(group, is_compiled=False)


@pytest.mark.parametrize("group", [each for each in SUPPORTED_GROUPS if str(each) == "dividing-i32"], ids=str)
def test_ops_match_interpreter_under_numba(group):
    assert_group_matches_interpreter(group, is_compiled=True)
