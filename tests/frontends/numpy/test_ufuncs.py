"""Each ufunc on every dtype, at the extremes of that dtype."""

import numpy as np
import pytest

import nestjit
from nestjit.frontends.numpy.ufunc_rules import RULES
from tests.frontends.numpy.checking import assert_matches_numpy, interpret_traced

UFUNCS = sorted({getattr(np, name) for name in RULES if hasattr(np, name)}, key=str)
DTYPES = ["?", "i1", "u1", "i4", "i8", "u8", "f2", "f4", "f8"]


def create_extremes(dtype):
    if np.dtype(dtype).kind == "f":
        limits = np.finfo(dtype)
        return np.array([0, -0.0, 0.5, -1, 2.5, -7, limits.max, limits.tiny, np.inf, -np.inf, np.nan], dtype)
    if dtype == "?":
        return np.array([False, True])
    return np.append(
        np.array([np.iinfo(dtype).min, np.iinfo(dtype).max], dtype), np.array([0, 1, 2, 7, -1, -7]).astype(dtype)
    )


def create_operands(ufunc, *dtypes):
    operands = [create_extremes(dtypes[0])[:, None], create_extremes(dtypes[1])][: ufunc.nin]
    if ufunc is np.power and operands[1].dtype.kind == "i":
        operands[1] = operands[1][operands[1] >= 0]
    return [operands[0][operands[0] != 0]] if ufunc is np.reciprocal else operands  # 1 // 0 depends on the CPU.


def has_loop(ufunc, operands):
    try:
        ufunc.resolve_dtypes((*(operand.dtype for operand in operands), *[None] * ufunc.nout))
    except TypeError:
        return False
    return True


@pytest.mark.parametrize("ufunc", UFUNCS, ids=lambda ufunc: ufunc.__name__)
def test_ufunc_matches_numpy_at_the_extremes(ufunc):
    pairs = [(dtype, dtype) for dtype in DTYPES] + [("i8", "u8"), ("u1", "i1"), ("i4", "f4")] * (ufunc.nin - 1)
    cases = [operands for pair in pairs if has_loop(ufunc, operands := create_operands(ufunc, *pair))]
    assert_matches_numpy(
        interpret_traced(lambda cases: [ufunc(*operands) for operands in cases]), tuple(map(tuple, cases))
    )


def test_compiled_integer_division_has_no_fault():
    function = nestjit.jit(lambda x, y: (*divmod(x, y), np.fmod(x, y), x // -1, x % 0, x // 7, x % -7))
    assert_matches_numpy(function, create_extremes("i4")[:, None], create_extremes("i4"))


@pytest.mark.parametrize("dtype", DTYPES)
def test_python_numbers_adopt_the_dtype_of_the_array(dtype):
    function = interpret_traced(lambda x, k, a: (x + k, x * a, x / k, x > -k, x == 300 * k, x**k, x + np.float32(a)))
    for integer, real in [(1, 0.5), (2, 0.25), (3, -4.0)]:
        assert_matches_numpy(function, create_extremes(dtype), integer, real)


@pytest.mark.parametrize("source", DTYPES)
def test_casts_match_numpy(source):
    values = np.array([0, 1, -1, 2.75, -2.75, 100]).astype(source if source[0] == "f" else int).astype(source)
    assert_matches_numpy(interpret_traced(lambda x: [x.astype(dtype) for dtype in DTYPES]), values)


def test_integer_errors_are_those_of_numpy():
    with pytest.raises(OverflowError, match="300 out of bounds for uint8"):
        interpret_traced(lambda x: x + 300)(np.ones(2, np.uint8))
    with pytest.raises(nestjit.ExecutionError, match="negative integer powers"):
        interpret_traced(np.power)(np.array([2]), np.array([-1]))
    with pytest.raises(TypeError, match="Cannot cast"):
        interpret_traced(lambda x: np.add(x, 0.5, out=x))(np.ones(2, int))
