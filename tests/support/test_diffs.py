import difflib
import re

from hypothesis import given, settings
from hypothesis import strategies as st

from nestjit.support.diffs import compute_unified_diff

lines = st.lists(st.sampled_from("abcdefghijklmnop"), max_size=25)


def apply_diff(before, diff):
    after, position = [], 0
    for line in diff:
        if header := re.match(r"@@ -(\d+)", line):
            after += before[position : int(header[1]) - 1]
            position = int(header[1]) - 1
            continue
        if line[0] != "+":
            assert before[position] == line[1:]
            position += 1
        after += [line[1:]] * (line[0] != "-")
    return after + before[position:]


@given(lines, lines, lines, lines)
@settings(derandomize=True, deadline=None)
def test_a_diff_turns_one_text_into_the_other(head, old, new, tail):
    before, after = head + old + tail, head + new + tail
    diff = list(compute_unified_diff(before, after))
    assert apply_diff(before, diff) == after
    assert bool(diff) == (before != after)


def test_simple_changes_match_difflib():
    before = [f"line {number}" for number in range(30)]
    after = [*before[:3], "new", *before[4:20], *before[22:], before[20]]
    assert list(compute_unified_diff(before, after)) == list(difflib.unified_diff(before, after, n=2, lineterm=""))[2:]


def test_scattered_changes_in_a_long_text_affect_no_other_line():
    before = [line for number in range(5000) for line in (f"kept {number}", f"dead {number}", "}")]
    after = [line for line in before if not line.startswith("dead")]
    changed = [line for line in compute_unified_diff(before, after) if line[0] in "+-"]
    assert changed == [f"-dead {number}" for number in range(5000)]
