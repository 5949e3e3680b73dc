import pytest

from nestjit.benchmark.printed_output import find_printed_difference


@pytest.mark.parametrize(
    ("actual", "expected", "line"),
    [
        ("base@ = 0x1f rank = 1\n[100.001, 1e-09, -nan]", "base@ = 0x2e rank = 1\n[100, 0, nan]", None),
        ("1\n( 100.5 )", "1\n( 100 )", 2),
        ("1000001", "1000000", 1),
        ("1\n2", "1", 2),
        ("nan", "1.5", 1),
    ],
)
def test_only_addresses_and_rounding_may_differ(actual, expected, line):
    difference = find_printed_difference(actual, expected, 1e-4)
    assert difference is None if line is None else difference.startswith(f"printed line {line} is")
