"""Unified diffs that stay fast when a pass has changed many lines of a long module."""

import bisect
from collections import Counter
from collections.abc import Iterator, Sequence
from difflib import Match, SequenceMatcher

_CONTEXT_LINES = 2


def compute_unified_diff(before: Sequence[str], after: Sequence[str]) -> Iterator[str]:
    """Yield the lines of the hunks, without file headers."""
    for hunk in _AnchoredMatcher(before, after).get_grouped_opcodes(_CONTEXT_LINES):
        (_, start, _, new_start, _), (_, _, stop, _, new_stop) = hunk[0], hunk[-1]
        yield f"@@ -{start + 1},{stop - start} +{new_start + 1},{new_stop - new_start} @@"
        for kind, start, stop, new_start, new_stop in hunk:
            if kind == "equal":
                yield from (f" {line}" for line in before[start:stop])
            else:
                yield from (f"-{line}" for line in before[start:stop])
                yield from (f"+{line}" for line in after[new_start:new_stop])


class _AnchoredMatcher(SequenceMatcher[str]):
    """difflib takes quadratic time over many small changes, so it is given only the gaps between anchors."""

    def __init__(self, before: Sequence[str], after: Sequence[str]) -> None:
        super().__init__(None, before, after)
        self._before, self._after = before, after

    def get_matching_blocks(self) -> list[Match]:
        blocks: list[Match] = []
        for block in self._list_matches():
            last = blocks[-1] if blocks else None
            if last and (last.a + last.size, last.b + last.size) == (block.a, block.b):
                blocks[-1] = last._replace(size=last.size + block.size)
            else:
                blocks.append(block)
        return [*blocks, Match(len(self._before), len(self._after), 0)]

    def _list_matches(self) -> Iterator[Match]:
        start = new_start = 0
        for stop, new_stop in [*_find_anchors(self._before, self._after), (len(self._before), len(self._after))]:
            gap = SequenceMatcher(None, self._before[start:stop], self._after[new_start:new_stop])
            yield from (Match(start + a, new_start + b, size) for a, b, size in gap.get_matching_blocks() if size)
            if stop < len(self._before):
                yield Match(stop, new_stop, 1)
            start, new_start = stop + 1, new_stop + 1


def _find_anchors(before: Sequence[str], after: Sequence[str]) -> list[tuple[int, int]]:
    """Return the index pairs of a longest common subsequence of the lines that are unique on both sides."""
    counts, new_counts = Counter(before), Counter(after)
    positions = {line: index for index, line in enumerate(after) if counts[line] == new_counts[line] == 1}
    pairs = [(index, positions[line]) for index, line in enumerate(before) if line in positions]
    # A longest increasing subsequence. `ends[n]` is the lowest end of any with n + 1 pairs.
    ends: list[tuple[int, int]] = []
    previous = {}
    for pair in pairs:
        length = bisect.bisect(ends, pair[1], key=lambda end: end[1])
        previous[pair] = ends[length - 1 : length] if length else []
        ends[length : length + 1] = [pair]
    anchors = ends[-1:]
    while anchors and previous[anchors[-1]]:
        anchors += previous[anchors[-1]]
    return anchors[::-1]
