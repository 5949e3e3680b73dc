import numpy as np
import pytest
from numpy.lib.array_utils import byte_bounds
from numpy.lib.stride_tricks import as_strided, sliding_window_view

from nestjit.compiler.dense_views import find_dense_view


def test_a_view_lies_within_the_base_and_contains_the_array():
    rng, sliced_count = np.random.default_rng(0), 0
    for _ in range(2000):
        shape = rng.integers(1, 7, rng.integers(1, 5))
        base = np.arange(shape.prod(), dtype=np.int32).reshape(shape).copy(rng.choice(["C", "F"]))
        starts = rng.integers(0, shape) * rng.integers(0, 2, len(shape))
        stops = np.maximum(rng.integers(starts, shape) + 1, shape * rng.integers(0, 2, len(shape)))
        steps = rng.choice([1, 1, 1, 1, 2, -1], len(shape))
        array = base[tuple(map(slice, starts, stops))][tuple(slice(None, None, step) for step in steps)]
        array = array.transpose(rng.permutation(len(shape)))
        if (view := find_dense_view(array)) is None:
            continue
        slices = [slice(None)] * array.ndim
        for dimension, offset, size in zip(
            view.layout.sliced_dimensions, view.slice_operands[::2], view.slice_operands[1::2]
        ):
            slices[dimension] = slice(offset, offset + size)
        assert view.array.flags.c_contiguous
        assert byte_bounds(base)[0] <= byte_bounds(view.array)[0] <= byte_bounds(view.array)[1] <= byte_bounds(base)[1]
        assert np.array_equal(view.array[tuple(slices)], array.transpose(view.layout.permutation))
        sliced_count += bool(view.slice_operands)
    assert sliced_count > 200


@pytest.mark.parametrize(
    "array",
    [
        np.zeros((5, 4))[::2],
        np.zeros((4, 4))[:, ::2],
        np.zeros((4, 4))[::-1],
        np.broadcast_to(np.zeros(4), (3, 4)),
        sliding_window_view(np.zeros(9), 3),
        as_strided(np.zeros(16), (2, 2), (32, 8)),
    ],
    ids=["beyond_base", "inner_stride", "reversed", "broadcast", "overlapping", "unknown_base"],
)
def test_other_arrays_have_no_view(array):
    assert find_dense_view(array) is None
