import pytest

import nestjit


@pytest.mark.parametrize(("name", "summary"), nestjit.examples().items())
def test_each_example_is_a_program_with_a_summary_of_one_line(name, summary):
    assert not nestjit.load(nestjit.example(name)).function().body.is_empty
    assert 10 < len(summary) < 100


def test_examples_in_subdirectories_are_found_by_file_stem():
    assert nestjit.examples()["gemm"] == "C = alpha * A * B + beta * C"


@pytest.mark.parametrize("name", ["sofmax", "", "../ir/softmax"])
def test_unknown_name_raises_with_the_valid_names(name):
    with pytest.raises(nestjit.ArgumentError, match=r"unknown example .*; expected one of .*softmax"):
        nestjit.example(name)
