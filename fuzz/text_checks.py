"""Invariants of the parser and the printer that hold for arbitrary input text."""

import re
from itertools import zip_longest

import nestjit

_MAX_LINE_LENGTH = 20_000
_OPERAND_REORDERING_OPS = re.compile(r'"affine\.(load|store|parallel)"')
"""As in MLIR, the custom form of these ops keeps only the operands that their maps use, in the order of use."""


def check_text(text: str) -> bool:
    """Return whether `text` parses. Assert that it round-trips in both forms or gets a well-formed diagnostic."""
    try:
        module = nestjit.parse(text, allow_unregistered=True)
    except nestjit.NestjitError as error:
        assert error.location is not None, "diagnostic has no location"
        lines = str(error).split("\n")
        assert all(line.isprintable() for line in lines), "diagnostic contains a control character"
        assert max(map(len, lines)) <= _MAX_LINE_LENGTH, f"diagnostic line exceeds {_MAX_LINE_LENGTH} characters"
        return False
    custom, generic = module.text(), module.text(generic=True, local_scope=True)
    _check_round_trip(custom, generic, generic=True, local_scope=True)
    _check_round_trip(generic, custom)
    return True


def _check_round_trip(printed: str, expected: str, **print_options: bool) -> None:
    """Assert that parsing `printed` and printing it with `print_options` gives `expected`."""
    try:
        actual = nestjit.parse(printed, allow_unregistered=True).text(**print_options)
    except nestjit.NestjitError as error:
        # The generic form prints regions and brackets that the custom form elides, so it may exceed the nesting limit.
        assert "unsupported: the nesting of" in error.message, f"printed text does not parse: {error.message}"
        return
    for expected_line, actual_line in zip_longest(expected.split("\n"), actual.split("\n")):
        if expected_line != actual_line:
            assert _OPERAND_REORDERING_OPS.search(expected_line), (
                f"round trip: expected {expected_line}, got {actual_line}"
            )
