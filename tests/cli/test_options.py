import argparse

import pytest

import nestjit
from nestjit.cli import options

FUNCTION = nestjit.parse("func.func @f(%a: tensor<?x?xf32>, %b: tensor<?xf32>) { return }").function()


def parse_shapes(*texts):
    parser = argparse.ArgumentParser(exit_on_error=False)
    options.add_input_options(parser)
    return options.resolve_shape_options(FUNCTION, parser.parse_args([f"--shape={text}" for text in texts]).shape)


@pytest.mark.parametrize(
    ("texts", "expected"),
    [
        (["8"], {"?": 8}),
        (["3x4", "5"], {0: (3, 4), 1: (5,)}),
        (["%a=3,4", "5"], {"a": (3, 4), "?": 5}),
        (["a=?x4", "b=?", "5"], {"a": (None, 4), "b": (None,), "?": 5}),
    ],
)
def test_shape_options_resolve_to_a_mapping(texts, expected):
    assert parse_shapes(*texts) == expected


@pytest.mark.parametrize("text", ["", "a=", "3x", "-1", "??", "3?"])
def test_malformed_shape_is_rejected(text):
    with pytest.raises(argparse.ArgumentError, match="expected a size"):
        parse_shapes(text)
