"""Comparing a traced function with NumPy. The interpreter runs the module, which is much faster than compiling it."""

import copy

import numpy as np

import nestjit
from nestjit.api.traced import TracedFunction


def interpret_traced(function):
    return TracedFunction(function, lambda module, _: nestjit.interpret(module), ())


def create_array(shape, dtype="f8", seed=0):
    """Return multiples of 1/8 or small integers, so that sums are exact in any order."""
    integers = np.random.default_rng(seed).integers(-40, 40, shape)
    kind = np.dtype(dtype).kind
    return np.asarray(integers > 0 if kind == "b" else integers if kind in "iu" else integers / 8).astype(dtype)


def assert_same_values(actual, expected):
    assert type(actual) is type(expected)
    if isinstance(expected, dict):
        assert list(actual) == list(expected)
        assert_same_values(list(actual.values()), list(expected.values()))
    elif isinstance(expected, tuple | list):
        for pair in zip(actual, expected, strict=True):
            assert_same_values(*pair)
    elif np.asarray(expected).dtype.kind in "fc":
        tolerance = 100 * np.finfo(np.asarray(expected).dtype).eps
        np.testing.assert_allclose(actual, expected, rtol=min(tolerance, 0.01), atol=min(tolerance, 0.01), strict=True)
    else:
        np.testing.assert_array_equal(actual, expected, strict=True)


def assert_matches_numpy(traced, *args, **keywords):
    """Compare the results, and the arguments after the call."""
    expected_args, expected_keywords = copy.deepcopy((args, keywords))
    with np.errstate(all="ignore"):
        expected = traced.py_func(*expected_args, **expected_keywords)
    assert_same_values([traced(*args, **keywords), args, keywords], [expected, expected_args, expected_keywords])
