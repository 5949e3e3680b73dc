"""Keyword arguments, `out` and `donate_argnums`."""

import pickle

import numpy as np
import pytest

import nestjit
from nestjit.loop_ir.ast import Section
from tests.compiling import find_loop_nodes

TRANSPOSE_AND_ADD = """
func.func @main(%x: tensor<?x?xf32>, %self: tensor<?x?xf32>) -> (tensor<?x?xf32>, tensor<?x?xf32>) {
  %t = linalg.transpose ins(%x : tensor<?x?xf32>) outs(%self : tensor<?x?xf32>) permutation = [1, 0]
  %sum = arith.addf %t, %self : tensor<?x?xf32>
  return %t, %sum : tensor<?x?xf32>, tensor<?x?xf32>
}"""
CONCAT = """
func.func @main(%x: tensor<?xi32>) -> tensor<?xi32> {
  %r = tensor.concat dim(0) %x, %x : (tensor<?xi32>, tensor<?xi32>) -> tensor<?xi32>
  return %r : tensor<?xi32>
}"""
UPDATE_CACHE = """
func.func @main(%cache: tensor<?x8xf32>, %row: tensor<1x8xf32>, %position: index) -> tensor<?x8xf32> {
  %r = tensor.insert_slice %row into %cache[%position, 0] [1, 8] [1, 1] : tensor<1x8xf32> into tensor<?x8xf32>
  return %r : tensor<?x8xf32>
}"""
ACCUMULATE = """
func.func @main(%c: tensor<6x6xf32>, %a: tensor<6x6xf32>) -> tensor<6x6xf32> {
  %r = linalg.matmul ins(%a, %a : tensor<6x6xf32>, tensor<6x6xf32>) outs(%c : tensor<6x6xf32>) -> tensor<6x6xf32>
  return %r : tensor<6x6xf32>
}"""


def create_matrix(seed, size=6):
    return np.random.default_rng(seed).integers(-9, 9, (size, size)).astype(np.float32)


@pytest.fixture(scope="module", params=[nestjit.jit, nestjit.interpret])
def transpose_and_add(request):
    return request.param(TRANSPOSE_AND_ADD)


def test_arguments_bind_by_name(transpose_and_add):
    x, y = create_matrix(0), create_matrix(1)
    for results in (transpose_and_add(x, self=y), transpose_and_add(self=y, x=x, out=None)):
        np.testing.assert_array_equal(results, (x.T, x.T + y))


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"y": 1}, "no argument named 'y'; its names are: x, self"),
        ({"x": 1}, "two values for %x"),
        ({"out": None}, r"no value for argument 1 \(%self\)"),
    ],
)
def test_invalid_keywords_raise(transpose_and_add, keywords, message):
    with pytest.raises(nestjit.ArgumentError, match=message):
        transpose_and_add(create_matrix(0), **keywords)


@pytest.mark.parametrize(
    "select_out",
    [
        lambda x, y: (np.empty_like(x), np.empty_like(x)),
        lambda x, y: (x, y),
        lambda x, y: (y, x.T),
        lambda x, y: (None, np.empty((12, 12), np.float32)[::2, ::-2]),
    ],
)
def test_out_receives_the_results_even_if_it_overlaps_an_argument(transpose_and_add, select_out):
    x, y = create_matrix(0), create_matrix(1)
    expected, out = (x.T.copy(), x.T + y), select_out(x, y)
    results = transpose_and_add(x, y, out=out)
    assert all(target is None or result is target for result, target in zip(results, out))
    np.testing.assert_array_equal(results, expected)


def test_disjoint_out_is_written_without_a_copy(monkeypatch):
    function, a, c, out = nestjit.jit(ACCUMULATE).compile(), create_matrix(0), create_matrix(1), create_matrix(2)
    monkeypatch.delattr(np, "copyto")
    assert function(c, a, out=out) is out
    assert (out == a @ a + c).all()


@pytest.mark.parametrize(
    ("out", "message"),
    [
        (create_matrix(0), "has 2 results, but out has 1"),
        ((create_matrix(0),) * 2, r"out\[0\] and out\[1\], which overlap"),
        ((np.zeros((6, 6)), None), "dtype float64"),
        ((np.zeros((1, 6, 6), np.float32), None), r"shape \(6, 6\), but out has shape \(1, 6, 6\)"),
        ((np.broadcast_to(np.float32(0), (6, 6)), None), "read-only"),
        (([0.0], None), "a list cannot be updated in place"),
    ],
)
def test_invalid_out_raises(transpose_and_add, out, message):
    with pytest.raises(nestjit.ArgumentError, match=message):
        transpose_and_add(create_matrix(0), create_matrix(1), out=out)


def test_out_receives_a_result_that_the_kernel_allocates():
    out = np.zeros(4, np.int32)
    assert nestjit.jit(CONCAT)([1, 2], out=out) is out
    assert out.tolist() == [1, 2, 1, 2]


def test_argument_named_out_takes_the_keyword():
    function = nestjit.jit(ACCUMULATE.replace("%a", "%out"))
    a, c = create_matrix(0), create_matrix(1)
    np.testing.assert_array_equal(function(c, out=a), create_matrix(0) @ create_matrix(0) + c)


def test_donated_cache_is_updated_without_a_copy():
    function = pickle.loads(pickle.dumps(nestjit.jit(UPDATE_CACHE, donate_argnums=0)))
    cache = np.zeros((5, 8), np.float32)
    result = function(cache, np.ones((1, 8), np.float32), 3)
    assert np.shares_memory(result, cache)
    assert result.sum(1).tolist() == [0, 0, 0, 8, 0]
    assert len(find_loop_nodes(function, Section)) == 1


def test_donated_argument_is_copied_if_it_is_shared_or_read_only():
    function, a = nestjit.jit(ACCUMULATE, donate_argnums=(0,)), create_matrix(0)
    expected, read_only = a @ a + a, a.copy()
    read_only.flags.writeable = False
    for result in (function(a, a), function(read_only, a), function(np.asfortranarray(a), a)):
        np.testing.assert_array_equal(result, expected)
    function.profile(a, read_only)
    np.testing.assert_array_equal([a, read_only], [create_matrix(0)] * 2)
    donated = a.copy()
    assert function(donated, a) is donated


def test_out_may_swap_donated_arguments():
    function, x, y = nestjit.jit(TRANSPOSE_AND_ADD, donate_argnums=(0, 1)), create_matrix(0), create_matrix(1)
    expected = (x.T.copy(), x.T + y)
    np.testing.assert_array_equal(function(x, y, out=(x, y)), expected)


@pytest.mark.parametrize(("indices", "message"), [(3, "below 3"), ("0", "below 3"), ([2], "index, not a tensor")])
def test_invalid_donate_argnums_raises(indices, message):
    with pytest.raises(nestjit.ArgumentError, match=message):
        nestjit.jit(UPDATE_CACHE, donate_argnums=indices)
