"""Python functions on arrays under `nestjit.jit`, beside NumPy, `numba.njit(parallel=True)` and `jax.jit`.

Each function takes the array library as `xp`. Numba has a version of its own, since it lacks `keepdims` and more.
Run with `-s` for the geometric means.
"""

from collections import defaultdict
from functools import partial
from statistics import geometric_mean

import numba
import numpy as np
import pytest

import nestjit

LIBRARIES = ["numpy", "nestjit", "numba", "jax"]


def apply_rms_norm(xp, x, weight):
    return x / xp.sqrt((x * x).mean(-1, keepdims=True) + 1e-6) * weight


def apply_rms_norm_in_numba(x, weight):
    return x / np.sqrt((x * x).sum(axis=1) / np.float32(x.shape[1]) + np.float32(1e-6)).reshape(-1, 1) * weight


def apply_softmax(xp, x):
    exponentials = xp.exp(x - x.max(-1, keepdims=True))
    return exponentials / exponentials.sum(-1, keepdims=True)


def apply_softmax_in_numba(x):
    result = np.empty_like(x)
    for row in numba.prange(len(x)):
        exponentials = np.exp(x[row] - x[row].max())
        result[row] = exponentials / exponentials.sum()
    return result


def apply_jacobi_steps(xp, u):
    u = u.copy()
    for _ in range(4):
        interior = 0.25 * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:])
        if hasattr(u, "at"):
            u = u.at[1:-1, 1:-1].set(interior)
        else:
            u[1:-1, 1:-1] = interior
    return u


def apply_jacobi_steps_in_numba(u):
    u = u.copy()
    for _ in range(4):
        u[1:-1, 1:-1] = 0.25 * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:])
    return u


def compute_haversine(xp, lat1, lon1, lat2, lon2):
    a = xp.sin((lat2 - lat1) / 2) ** 2 + xp.abs(xp.cos(lat1) * xp.cos(lat2)) * xp.sin((lon2 - lon1) / 2) ** 2
    return 2 * 6371 * xp.arcsin(xp.sqrt(xp.minimum(a, 0.99)))


def compute_haversine_in_numba(lat1, lon1, lat2, lon2):
    a = np.sin((lat2 - lat1) / 2) ** 2 + np.abs(np.cos(lat1) * np.cos(lat2)) * np.sin((lon2 - lon1) / 2) ** 2
    return 2 * 6371 * np.arcsin(np.sqrt(np.minimum(a, 0.99)))


def find_nearest_centroid(xp, x, centroids):
    return ((x[:, None] - centroids[None]) ** 2).sum(-1).argmin(1)


def find_nearest_centroid_in_numba(x, centroids):
    labels = np.empty(len(x), np.int64)
    for row in numba.prange(len(x)):
        labels[row] = ((x[row] - centroids) ** 2).sum(axis=1).argmin()
    return labels


def standardize_columns(xp, x):
    return (x - x.mean(0)) / x.std(0)


def standardize_columns_in_numba(x):
    deviations = x - x.sum(axis=0) / len(x)
    return deviations / np.sqrt((deviations * deviations).sum(axis=0) / len(x))


def divide_integers(xp, a, b):
    return xp.where(a > b, a // 7, a % (2 * b + 1))


def divide_integers_in_numba(a, b):
    return np.where(a > b, a // 7, a % (2 * b + 1))


def convert_to_grayscale(xp, image):
    return (image @ xp.array([0.25, 0.5, 0.25])).astype(xp.uint8)


def convert_to_grayscale_in_numba(image):
    return (0.25 * image[:, :, 0] + 0.5 * image[:, :, 1] + 0.25 * image[:, :, 2]).astype(np.uint8)


def apply_mlp(xp, x, weights, bias, projection):
    return xp.maximum(x @ weights.T + bias, 0) @ projection


def apply_mlp_in_numba(x, weights, bias, projection):
    return np.maximum(x @ weights.T + bias, np.float32(0)) @ projection


CASES = [
    (apply_rms_norm, apply_rms_norm_in_numba, "f4", [(2000, 768), 768]),
    (apply_softmax, apply_softmax_in_numba, "f4", [(2000, 1000)]),
    (apply_jacobi_steps, apply_jacobi_steps_in_numba, "f8", [(1000, 1000)]),
    (compute_haversine, compute_haversine_in_numba, "f8", [500_000] * 4),
    (find_nearest_centroid, find_nearest_centroid_in_numba, "f8", [(5000, 16), (32, 16)]),
    (standardize_columns, standardize_columns_in_numba, "f8", [(5000, 200)]),
    (divide_integers, divide_integers_in_numba, "i4", [500_000] * 2),
    (convert_to_grayscale, convert_to_grayscale_in_numba, "u1", [(720, 1280, 3)]),
    (apply_mlp, apply_mlp_in_numba, "f4", [(128, 512), (1024, 512), 1024, (1024, 10)]),
]


@pytest.fixture(scope="module")
def seconds_by_library():
    """Collects the median times, and prints each library's time over nestjit's."""
    seconds = defaultdict(dict)
    yield seconds
    own_seconds = seconds.pop("nestjit", {})
    for library, times in seconds.items():
        if ratios := [time / own_seconds[name] for name, time in times.items() if name in own_seconds]:
            print(f"\n{library}: {geometric_mean(ratios):.2f} in {len(ratios)} functions, at least {min(ratios):.2f}")


def prepare_call(library, function, numba_function, arrays):
    if library == "numba":
        if function is apply_mlp:
            pytest.importorskip("scipy", reason="Numba's matmul calls SciPy's BLAS")
        return partial(numba.njit(numba_function, parallel=True), *arrays)
    if library == "jax":
        jax = pytest.importorskip("jax")
        jax.config.update("jax_enable_x64", True)
        compiled, device_arrays = jax.jit(partial(function, jax.numpy)), [jax.numpy.asarray(array) for array in arrays]
        return lambda: compiled(*device_arrays).block_until_ready()
    return partial(nestjit.jit(partial(function, np)) if library == "nestjit" else partial(function, np), *arrays)


@pytest.mark.parametrize("library", LIBRARIES)
@pytest.mark.parametrize("case", CASES, ids=lambda case: case[0].__name__)
def test_numpy_function(benchmark, seconds_by_library, case, library):
    (function, numba_function, dtype, shapes), rng = case, np.random.default_rng(0)
    draw = rng.standard_normal if dtype[0] == "f" else partial(rng.integers, -99, 99)
    arrays = [draw(shape).astype(dtype) for shape in shapes]
    call, expected = prepare_call(library, function, numba_function, arrays), function(np, *arrays)
    np.testing.assert_allclose(call(), expected, rtol=0, atol=1e-4 * np.abs(expected).max())
    benchmark.group = function.__name__
    benchmark(call)
    if benchmark.stats:
        seconds_by_library[library][function.__name__] = benchmark.stats["median"]
