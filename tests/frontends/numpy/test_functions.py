"""Each expression runs with static sizes, and then with symbolic ones, which must not be traced again."""

import math
import textwrap

import numpy as np
import pytest

import nestjit
from tests.frontends.numpy.checking import assert_matches_numpy, create_array, interpret_traced

# x and y are f64 and f32 matrices of n x m, v has m elements, and i has n indices from -m to m - 1.
EXPRESSIONS = """
x.sum(), x.mean(0), y.max(1, keepdims=True), np.min(x, axis=(0, 1)), i.prod(), (x > 0).any(0), (x > 0).all(), np.ptp(x, 1)
x.var(), y.std(axis=0, ddof=1), i.mean(), i.var(), np.count_nonzero(i), x.sum(where=y > 0), x.max(0, initial=1)
np.nansum(np.log(x)), np.nanmean(np.sqrt(x)), np.nanmax(np.log(x)), np.nanstd(np.log(x * x - 1)), np.nan_to_num(y / 0)
x.argmax(), y.argmin(1), np.sqrt(x).argmax(0, keepdims=True), (x > 0).argmax(1), np.logaddexp.reduce(x, 1)
np.linalg.norm(x), np.linalg.norm(y, 1, axis=0), np.linalg.norm(v, np.inf), np.linalg.norm(x, -1), np.linalg.norm(i, 3)
np.average(x, 1, weights=abs(v) + 1), np.trace(x), np.trapezoid(x), np.cov(x), np.corrcoef(x)
x @ y.T, x @ v, v @ x.T, v @ v, x[None] @ np.stack([y.T, y.T]), np.dot(x, 2), i @ i, (x > 0) @ (y > 0).T
np.tensordot(x, y, (0, 0)), np.outer(i, v), np.inner(x, y), np.vdot(x, y), np.vecdot(x, v), np.kron(v, v), np.matvec(x, v)
np.einsum("ij,kj,k", x, y, i), np.einsum("...j->...", x), np.einsum("ii->i", x @ x.T), np.einsum("ij,j->ij", x, v)
np.cross(x[:, :3], y[:, :3]), np.linalg.matrix_power(x @ x.T, 3), np.convolve(v, [1, 2, 3]), np.correlate(v, v[:2], "same")
np.where(x > 0, y, 0.5), np.where(i, 1, 2), np.clip(y, -1, None), i.clip(-1, 2.5), np.round(x, 1), x.round(), round(x[0, 0])
np.select([x > 1, x > 0], [x, y], 7), np.isclose(x, y), np.sinc(x), np.polyval([1, 2, 3], y), np.isposinf(x / 0)
x.reshape(-1), x.T.ravel(), x.reshape(x.shape[1], -1), x.flatten("F"), x[:, None].squeeze(), np.expand_dims(v, (0, 2))
np.moveaxis(x[None], 0, 2), x.swapaxes(0, 1), x.mT, np.flip(x), np.fliplr(x), np.rot90(x), np.atleast_3d(v), x.transpose(1, 0)
np.broadcast_to(v, x.shape) + 1, np.broadcast_arrays(i[:, None], v), x.diagonal(1) + 0, np.diag(v, -1), np.triu(x), np.tril(y, -1)
np.concatenate([x, y], 1), np.stack([x, y], -1), np.vstack([x, v]), np.hstack([i, v]), np.column_stack([i, x]), np.append(v, 1)
np.pad(x, 1), np.pad(y, ((0, 2), (1, 0)), constant_values=x[0, 0]), np.pad(v, (1, 2), constant_values=(4, 5))
[np.pad(x, (2, 1), mode) for mode in ("edge", "reflect", "symmetric", "wrap")]
np.roll(x, 1, 0), np.roll(x, (-1, 2), (0, 1)), np.roll(y, 3), np.diff(x), np.diff(i, 2), np.diff(v, prepend=0), np.gradient(x)
np.tile(v, 2), np.tile(x, (2, 1, 3)), np.repeat(x, 2, 0), y.repeat(3), np.meshgrid(v, i), np.split(np.tile(x, 2), 2, 1)
np.lib.stride_tricks.sliding_window_view(x, (2, 3)).mean((-1, -2))
x[1], x[-1, -2], x[1:-1, ::2], x[::-1, :-4:-2], x[..., None, 0], x[2:1], x[:100], x[: len(x) // 2], x[0, 0, ...]
x[:, i], v[i], x[np.arange(len(x)), i], x[[0, -1]], x[[0, 1], [[1], [2]]], x[None][0, :, i], v[i[0]], x.T[i.argmax() % 2]
np.take(x, i, 1), x.take(i * 9, mode="wrap"), np.take_along_axis(x, i[:, None], 1), np.eye(x.shape[1])[i]
x[x > 0].sum(), y[x > 0].mean(), np.exp(x[y > 0]).max(), x[i >= 0].sum(0), len(x[x > 0]), x[:, v > 0].std(1)
x.cumsum(), np.cumsum(y, 1), np.cumprod(i), np.maximum.accumulate(x), (x > 0).cumsum(0)
np.sort(x), np.sort(np.log(x), 0), np.argsort(y, None, stable=True), np.median(x), np.median(y, 1, keepdims=True)
np.percentile(y, 30, 0), np.quantile(x, [0, 0.4, 1], 1), np.quantile(i, 0.5)
np.zeros(x.shape), np.ones((len(x), 2), int), np.full(i.shape, x.sum()), np.zeros_like(y), np.full_like(i, 2.5), np.identity(len(v))
np.arange(len(x)), np.arange(x.size, 2, -3), np.arange(0.5, len(v)), np.linspace(0, 1, len(x)), np.tri(*x.shape, 1), np.indices(x.shape)
np.array([x.sum(), 1]), np.array([[i, i], [i, i]]), np.asarray(y, np.float64), np.float32(x), x.astype(np.uint8), x.copy()
y / len(y), y * x.shape[1] ** -0.5, y / math.sqrt(y.size), y / np.sqrt(len(y)), x.shape, np.prod(x.shape), divmod(x, 2)
float(y.sum()), y * float(x.max()), int(x[0, 0]), x.max().item(), max(x.sum(), v[0]), math.exp(v[0]), isinstance(x, np.ndarray)
np.exp(1j * x) * y, abs(y - 2j), np.angle(x + 1j), (y + 1j) ** -3, np.sqrt(x + 1j).conj().imag + 0, (x * 1j == y).any()
(x + 1j).std(0), np.mean(y * 1j), np.linalg.norm(v + 1j), np.vdot(x + 1j, y), np.correlate(v + 1j, [1j, 2]), (x + 1j) @ y.T
np.r_[0, v, 1:3], np.c_[i, y], np.mgrid[: len(x), 0:1:3j], np.ogrid[: len(x), :2], np.unravel_index(x.argmax(), x.shape)
np.nanargmax(np.sqrt(x)), y.view(np.uint32) >> 23, np.sum(x, 1, None, None, True), x[v[0] > 0].sum(), v[True], v[False]
np.subtract.outer(v, i), np.add(y, 1, dtype=np.float64), x[:, :3] @ np.linalg.inv(np.eye(3) * 2), np.isin(i, [1, -2])
np.choose(i % 2, [i, 2.5]), np.allclose(x, y), np.array_equal(x, x), np.compress([True, False, True], x, 1)
np.histogram(x), np.histogram(y, 4, (-2, 2), weights=y), np.histogram(i, 3, density=True), np.histogram(i * 0, 2)
np.nanmedian(np.log(x), 1), np.nanmedian(i), np.nanpercentile(np.sqrt(y), [10, 75], 0, keepdims=True), np.nanquantile(x, 0.3)
[np.quantile(x, 0.4, 1, method=method) for method in ("lower", "higher", "nearest", "midpoint")]
np.median(x[x > 0]), np.median(i[i > 99]), np.percentile(y[x < 1], [20, 100]), x[x > 0] @ y[x > 0], x[i >= 0][:, 1].sum()
x[np.where(y > 0)].sum(), np.nonzero(x > 0)[1].mean(), np.flatnonzero(x > 0)[0], x[y > 0][-1], np.extract(x > 0, y).max()
v[(i * 2)[abs(i) < 2]].sum(), (2 ** i[i >= 0]).sum(), y.T[np.where(x > 0)[::-1]].sum(), x.item(3), x.item(1, 2)
np.insert(v, 0, 0), np.insert(x, -1, i, 1), np.diagflat(i), np.asfortranarray(x), np.lexsort((y[:, 0], i))
np.einsum(x, [0, 1], y, [2, 1]), np.einsum(x, [..., 1], [1, ...]), np.ravel_multi_index((i % 2, i % 3), (2, 3))
np.piecewise(x, [x < 0, x > 2], [np.negative, 5, lambda t: t * t]), np.unpackbits(i.astype(np.uint8)[:, None], 0)
""".strip().split("\n")  # noqa: E501
STATEMENTS = """
x[1:, 0] = 5; y[...] = v; return x
x[1:] += x[:-1]; x *= 2; y -= x; return x.sum()
row = x[0]; before = row + 0; x += 1; return row, before
z = x * 2; t = z.T[::-1]; t[0] = i; flat = z.reshape(-1); flat[1] = -1; return z
z = x.T.reshape(-1); z[0] = 99; w = (x.T + 1).T.ravel(); w[0] = 7; return z, w
x[x < 0] = 0; y[y > 1] *= 2; x[i > 0] = v; x[:, v > 0] = -1; y[y < 0] = np.abs(y[y < 0]); return x + y
x[:, i] = 1.5; y[np.arange(len(y)), i] += i; v[[0, -1]] = 3, 4; v[i[0]] = 9; return v * 1
np.add.at(v, i, 1); np.maximum.at(x.T, i, y.T[0]); return np.bincount(i % 3, minlength=3), np.bincount(i % 3, x[:, 0], 4)
np.multiply(x, 2, out=y); np.exp(x, x); np.sum(x, 0, out=v); np.add(x, 1, out=x, where=y > 0); np.clip(y, 0, 1, out=y)
out = np.empty_like(x); out[0] = 0; out[1:] = x[:-1]; total = x.sum(); alias = total; total += 1; return out, total, alias
z = np.zeros((3, 2)); view = z[1]; z[0, 0] = 1; z += np.ones(2); z[1] += x[0, :2]; return z, view * 1
np.fill_diagonal(x, 1); np.copyto(y, 2, where=x > 0); v.fill(3); x.sort(); np.put_along_axis(y, i[:, None], 7, 1)
x.T.flat[::3] = 0; y[:, 1:].flat[:3] = [1, 2]; old = v.flat[:2]; v.flat = 3; np.put(x, i, 7); return old
np.einsum("ii->i", x[:3, :3])[:] = v[:3]; t = np.einsum("ij->ji", y); y += 1; return t * 1, np.einsum("ii->i", y[:2, :2])
k = x[:, 0].argmax(); row = x[k]; x += 1; x[k] /= 2; y[k, 1:] *= 3; y[:, i[0]][1] = 5; return row, x[k - 1]
z = np.zeros((3, 2)); k = i[0] % 3; z[k][0] = 1; return z, z[k] + 1, np.eye(3)[k] * 2
x[np.where(x > 0)] = 0; k = np.nonzero(v < 0); v[k] += y[0][k]
y.view(np.int32)[0] &= 2**31 - 1; x[v[1] < 0] += 1
old = x.copy(); x[:] = y; y[:] = old; return {"old": old, "parts": [old[0], None, "text"]}
""".strip().split("\n")  # noqa: E501
# These loop over a size, or branch on it.
STATIC_EXPRESSIONS = """
[row.sum() for row in x], sum(v), f"{x.shape}", np.split(x, [1, 2]), np.array_split(x, 3), np.pad(v, 20, "reflect"), np.repeat(x[:2], [2, 1], 0)
np.searchsorted(np.sort(v), x), np.digitize(x, [-1, 0, 2]), np.interp(x, [-2, 0, 1], v[:3]), x[:, np.arange(len(v)) % 2 == 0]
np.insert(x, [1, 1, 3], 9, 1), np.packbits(x > 0, 1), np.packbits(i, bitorder="little"), np.histogram(x, [-3, 0, 0.5, 4])
np.apply_along_axis(lambda row: row / row.max(), 0, x), np.apply_along_axis(np.sum, 1, x), np.searchsorted(v, y, sorter=v.argsort(stable=True))
np.linalg.solve(a := x[:3, :3], v[:3]), np.linalg.inv(y[:2, :2]), np.linalg.solve(np.stack([a, a.T]), y[:3]), np.linalg.inv(x[:1, :1] + 9)
np.linalg.det(y[:3, :3]), np.linalg.det(np.stack([x[:2, :2], 0 * x[:2, :2]])), np.linalg.cholesky(x[:3] @ x[:3].T)
np.ediff1d(x, 1, [2, 3]), x.compress([True, False, True], 0)
x * np.hanning(len(v)), np.roll(v, 23), np.delete(x, 1, 0), np.vander(v, 3), np.block([[x, y]]), np.sort(np.partition(v, 2)[:2])
""".strip().split("\n")  # noqa: E501


def define_function(body):
    namespace = {"np": np, "math": math, "__name__": "example"}
    exec(f"def function(x, y, v, i):\n{textwrap.indent(body, '    ')}", namespace)
    return interpret_traced(namespace["function"])


def create_arguments(n, m):
    indices = np.random.default_rng(n).integers(-m, m, n)
    return create_array((n, m)), create_array((n, m), "f4", 1), create_array(m, seed=2), indices


@pytest.mark.parametrize("body", [*(f"return {text}" for text in EXPRESSIONS), *STATEMENTS])
def test_function_matches_numpy_and_is_not_traced_for_each_size(body):
    function = define_function(body)
    for sizes in [(4, 5), (6, 7), (8, 11)]:
        assert_matches_numpy(function, *create_arguments(*sizes))
    assert len(function.compiled_functions) <= 2


@pytest.mark.parametrize("text", STATIC_EXPRESSIONS)
def test_function_that_needs_its_sizes_matches_numpy(text):
    function = define_function(f"return {text}")
    for sizes in [(4, 5), (6, 7), (8, 11)]:
        assert_matches_numpy(function, *create_arguments(*sizes))


@pytest.mark.parametrize("name", ["inv", "cholesky"])
def test_factorization_of_singular_matrix_raises(name):
    with pytest.raises(nestjit.ExecutionError, match=r"Singular matrix|not positive definite"):
        interpret_traced(lambda x: getattr(np.linalg, name)(x))(np.ones((2, 2)))


def test_scipy_functions_match_scipy():
    special = pytest.importorskip("scipy.special")
    names = ["erf", "erfc", "expit", "ndtr", "softmax", "log_softmax", "logsumexp"]
    function = interpret_traced(lambda x: [special.xlogy(x, 2), *(getattr(special, name)(x) for name in names)])
    assert_matches_numpy(function, create_array((3, 4)))
