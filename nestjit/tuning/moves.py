"""The neighboring values of one tunable parameter."""

import bisect
from collections.abc import Sequence

_SIZES = sorted({factor << shift for factor in (1, 3) for shift in range(40)})
"""Two sizes per power of two. From 24 up, they suit both the row and the lane counts of register tiles."""
STRIDES = (4, -4, 2, -2, 1, -1)
"""Step distances in `_SIZES`, longest first."""


def step_size(size: int, stride: int, limit: int) -> int:
    """Return the entry of `_SIZES` that is `stride` steps from `size`, at most `limit`. A `size` of 0 means `limit`."""
    size = min(size or limit, limit)
    index = bisect.bisect_right(_SIZES, size) - 1 if stride > 0 else bisect.bisect_left(_SIZES, size)
    return min(_SIZES[min(max(0, index + stride), len(_SIZES) - 1)], limit)


def list_neighbor_orders(order: Sequence[int]) -> list[tuple[int, ...]]:
    """Return the permutations of `order` that move one dimension to another index."""
    orders = []
    for source_index, dimension in enumerate(order):
        remaining = [*order[:source_index], *order[source_index + 1 :]]
        orders += [
            (*remaining[:target_index], dimension, *remaining[target_index:])
            for target_index in range(len(order))
            if target_index != source_index
        ]
    return list(dict.fromkeys(orders))
