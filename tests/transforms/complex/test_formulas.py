"""The compiled complex functions against the interpreter, and the interpreter against NumPy and known values."""

import functools

import numpy as np
import pytest

import nestjit
from nestjit.semantics.complex import create_complex

UNARY_OPS = "neg conj sign sqrt rsqrt exp expm1 log log1p sin cos tan tanh abs angle".split()  # noqa: SIM905
BINARY_OPS = ["add", "sub", "mul", "div", "pow", "atan2"]
DTYPES = {"f32": np.float32, "f64": np.float64}


def create_program(part):
    """Return a function with one result for each op."""
    element, functions, results = f"complex<{part}>", [], []
    tensor = f"tensor<?x{element}>"
    for name in UNARY_OPS + BINARY_OPS:
        result = part if name in ("abs", "angle") else element
        inputs = f"%a : {tensor}" if name in UNARY_OPS else f"%a, %b : {tensor}, {tensor}"
        results.append(f"tensor<?x{result}>")
        functions.append(f"%empty_{name} = tensor.empty(%size) : {results[-1]}")
        functions.append(f"%{name} = linalg.map {{ complex.{name} }} ins({inputs}) outs(%empty_{name} : {results[-1]})")
    return f"""func.func @main(%a: {tensor}, %b: {tensor}) -> ({", ".join(results)}) {{
      %c0 = arith.constant 0 : index
      %size = tensor.dim %a, %c0 : {tensor}
      {"\n".join(functions)}
      return {", ".join(f"%{name}" for name in UNARY_OPS + BINARY_OPS)} : {", ".join(results)}
    }}"""


@functools.cache
def build_function(part, is_compiled):
    text = create_program(part)
    function = nestjit.jit(text, schedule="as-written") if is_compiled else nestjit.interpret(text)
    return lambda lhs, rhs: dict(zip(UNARY_OPS + BINARY_OPS, function(lhs, rhs), strict=True))


def sample_numbers(dtype, max_exponent, seed):
    rng = np.random.default_rng(seed)
    exponents = rng.uniform(-max_exponent, max_exponent, 3000) + rng.uniform(-3, 0, (2, 3000))
    return create_complex(*(rng.choice([-1, 1], (2, 3000)) * 2.0**exponents).astype(dtype))


@np.errstate(all="ignore")
def assert_close(actual, expected, max_ulps, operands, name):
    """Compare the parts that are not finite exactly, and the others relative to the larger part."""
    limits, parts = np.finfo(expected.dtype), [np.array([z.real, z.imag]) for z in (actual, expected)]
    magnitude = np.abs(np.nan_to_num(parts[1])).max(axis=0)
    is_close = np.abs(parts[0] - parts[1]) <= max_ulps * (limits.eps * magnitude + limits.smallest_subnormal)
    indices = np.flatnonzero(~(is_close | (parts[0] == parts[1]) | (np.isnan(parts[0]) & np.isnan(parts[1]))).all(0))
    assert not [(name, *(z[index] for z in (*operands, actual, expected))) for index in indices[:3]]


@pytest.mark.parametrize("part", DTYPES)
@pytest.mark.parametrize("is_full_range", [False, True])
def test_accuracy(part, is_full_range):
    max_exponent = np.finfo(DTYPES[part]).maxexp - 0.001 if is_full_range else 7
    operands = [sample_numbers(DTYPES[part], max_exponent, seed) for seed in (0, 1)]

    actual, expected = (build_function(part, is_compiled)(*operands) for is_compiled in (True, False))

    for name in actual.keys() - {"mul", "pow", "atan2"}:
        assert_close(actual[name], expected[name], 6, operands, name)


@pytest.mark.parametrize("part", DTYPES)
def test_ops_match_numpy(part):
    lhs, rhs = (sample_numbers(DTYPES[part], 1.5, seed) for seed in (0, 1))
    a, b = lhs.astype(np.clongdouble), rhs.astype(np.clongdouble)
    expected = {
        "neg": -a, "rsqrt": 1 / np.sqrt(a), "add": a + b, "sub": a - b, "mul": a * b, "div": a / b, "pow": a**b,
        "atan2": -1j * np.log((b + 1j * a) / np.sqrt(a * a + b * b)),
        **{name: getattr(np, name)(a) for name in UNARY_OPS if name not in ("neg", "rsqrt")},
    }  # fmt: skip

    for is_compiled in True, False:
        for name, actual in build_function(part, is_compiled)(lhs, rhs).items():
            assert_close(actual, expected[name].astype(actual.dtype), 100, (lhs, rhs), name)


@pytest.mark.parametrize("part", DTYPES)
def test_special_values(part):
    values = np.array([0, -0.0, 1, -2, np.inf, -np.inf, np.nan], DTYPES[part])
    grids = [grid.ravel() for grid in np.meshgrid(*[values] * 4)]
    operands = [create_complex(*grids[:2]), create_complex(*grids[2:])]

    actual, expected = (build_function(part, is_compiled)(*operands) for is_compiled in (True, False))

    is_finite = np.isfinite(operands[0])
    for name in actual.keys() - {"atan2"}:
        if name in ("sin", "cos"):  # C99 leaves the sign of an infinity beside a NaN unspecified.
            for results in actual, expected:
                results[name].imag[np.isnan(results[name].real)] = np.abs(
                    results[name].imag[np.isnan(results[name].real)]
                )
        assert_close(actual[name], expected[name], 20, operands, name)
        if name in UNARY_OPS:
            signs = (
                np.signbit(results[name][is_finite & np.isfinite(results[name])].imag) for results in (actual, expected)
            )
            np.testing.assert_array_equal(*signs, name)


@pytest.mark.parametrize("is_compiled", [True, False])
def test_rsqrt_keeps_conjugate_symmetry_and_zero_has_no_negative_power(is_compiled):
    bases = create_complex(np.float32([4, 4, 0, 0]), np.float32([0, -0.0, 0, 0]))

    results = build_function("f32", is_compiled)(bases, np.complex64([1, 1, -1, 1j]))

    assert results["rsqrt"][:2].tolist() == [0.5, 0.5]
    assert np.signbit(results["rsqrt"][:2].imag).tolist() == [True, False]
    assert np.isnan([results["pow"][2:].real, results["pow"][2:].imag]).all()
