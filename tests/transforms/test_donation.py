"""Results are computed in donated arguments, with no temporary, wherever that changes no value."""

import numpy as np
import pytest

import nestjit
from nestjit.loop_ir.ast import Allocate
from tests.compiling import find_loop_nodes
from tests.frontends.numpy.checking import assert_matches_numpy, create_array


def update_with_momentum(weights, gradient, momentum):
    momentum *= 3
    momentum += gradient
    weights -= momentum


def write_product(x, y, out):
    out[...] = x * y


def increment_slice(x, y, z):
    x[1:] += y[1:]


def swap_and_shift(x, y, z):
    x[...], y[...] = y + z, x[::-1] + z
    z[1:] += z[:-1]


@pytest.mark.parametrize(
    ("function", "dtype"), [(update_with_momentum, "f4"), (write_product, "u2"), (increment_slice, "f8")]
)
def test_update_runs_in_place_for_static_and_dynamic_sizes(function, dtype):
    compiled = nestjit.jit(function)
    for shape in [(300, 400), (310, 420)]:
        assert_matches_numpy(compiled, *(create_array(shape, dtype, seed) for seed in range(3)))
        assert compiled.compiled_functions[0].artifact.abi.result_aliases
        assert compiled.temporary_bytes < 100_000


def test_update_that_reads_other_elements_is_correct():
    assert_matches_numpy(nestjit.jit(swap_and_shift), *(create_array((300, 400), "f4", seed) for seed in range(3)))


def test_elementwise_result_reuses_a_donated_argument():
    x = create_array((300, 400))
    expected, compiled = x * 2 + 1, nestjit.jit(nestjit.trace(lambda x: x * 2 + 1, x), donate_argnums=0)
    assert compiled(x) is x
    assert not find_loop_nodes(compiled, Allocate)
    np.testing.assert_array_equal(x, expected)
