"""Comparing the text that two runs of a program print."""

import math
import re
from itertools import zip_longest

_TOKEN = re.compile(r"[^\s,()\[\]]+")
_ADDRESS = re.compile(r"base@ = 0x[0-9a-f]+")
_PRINTED_PRECISION = 2e-5
"""Floats are printed with six significant digits."""


def find_printed_difference(actual: str, expected: str, tolerance: float) -> str | None:
    """Describe the first line that differs, ignoring addresses. `tolerance` is relative to the line's largest float."""
    lines = zip_longest(*(_ADDRESS.sub("", text).splitlines() for text in (actual, expected)))
    for number, (actual_line, expected_line) in enumerate(lines, 1):
        if actual_line is None or expected_line is None or not _are_lines_close(actual_line, expected_line, tolerance):
            return f"printed line {number} is {actual_line!r}, expected {expected_line!r}"
    return None


def _parse_number(token: str) -> float:
    try:
        return float(token)
    except ValueError:
        return math.nan


def _are_lines_close(actual: str, expected: str, tolerance: float) -> bool:
    actual_tokens, expected_tokens = (_TOKEN.findall(line.replace("-nan", "nan")) for line in (actual, expected))
    scale = max((abs(number) for number in map(_parse_number, expected_tokens) if math.isfinite(number)), default=0)

    def are_tokens_close(lhs: str, rhs: str) -> bool:
        is_float = bool(re.search("[.e]", lhs + rhs))
        error = abs(_parse_number(lhs) - _parse_number(rhs))
        return lhs == rhs or (is_float and error <= (tolerance + _PRINTED_PRECISION) * scale)

    return len(actual_tokens) == len(expected_tokens) and all(map(are_tokens_close, actual_tokens, expected_tokens))
