"""Reduction of a tile of terms with a recognized combiner, reassociated for NumPy's efficiency."""

import functools
import math
import threading
from collections.abc import Sequence
from typing import Any

import numpy as np
from threadpoolctl import ThreadpoolController

from nestjit.ir.dtypes import Array
from nestjit.reference.access import IterationTile, OperandAccess
from nestjit.semantics.floats import round_to_nearest
from nestjit.semantics.integers import wrap_integer
from nestjit.semantics.scalars import KERNELS, Kernel

ROUNDED_SUMS = ("arith.addf", "complex.add")
_MAX_EXACT_INTEGER = 1 << 53
_F64_BLOCK_DEPTH = 128
"""The maximum term count per BLAS call in an f64 contraction, which has no wider accumulator type."""
_blas_lock = threading.Lock()
_get_threadpool_controller = functools.cache(ThreadpoolController)


class Accumulator:
    """The partial result of `output` in `dtype`, across the tiles of a reduction. Sums use Kahan compensation."""

    def __init__(self, output: OperandAccess, combiner: str, dtype: np.dtype[Any]) -> None:
        self._output, self._combiner = output, combiner
        self._partial_results, self._compensations = (
            OperandAccess(output.operand_index, array, output.map, output.sizes)
            for array in (output.array.astype(dtype), np.full(output.array.shape, -0.0, dtype))
        )

    def accumulate(self, tile: IterationTile, terms: Array) -> None:
        previous = self._partial_results.read_tile(tile)
        if self._combiner in ROUNDED_SUMS:
            terms = terms + self._compensations.read_tile(tile)
            compensations = terms - ((previous + terms) - previous)
            self._compensations.write_tile(tile, np.where(np.isfinite(compensations), compensations, -0.0))
        self._partial_results.write_tile(tile, KERNELS[self._combiner](previous, terms))

    def store_result(self) -> None:
        self._output.array[...] = self._partial_results.array


def _broadcast_terms(terms: Array, extents: Sequence[int], axes: Sequence[int]) -> Array:
    """Return `terms` with one axis per loop, broadcast to `extents` along `axes`."""
    shape = terms.shape or (1,) * len(extents)
    return np.broadcast_to(terms, [extents[axis] if axis in axes else size for axis, size in enumerate(shape)])


def reduce_pairwise(combine: Kernel, terms: Array, extents: Sequence[int], axes: Sequence[int]) -> Array:
    """Combine `terms` pairwise along `axes`, rounding after each step. Those axes have size 1 in the result."""
    terms = _broadcast_terms(terms, extents, axes)
    for axis in axes:
        terms = terms.swapaxes(0, axis)
        while (half := len(terms) // 2) > 0:
            combined = combine(terms[:half], terms[half : 2 * half])
            if len(terms) % 2:
                combined[-1:] = combine(combined[-1:], terms[-1:])
            terms = combined
        terms = terms.swapaxes(0, axis)
    return terms


def select_last_term(terms: Array, extents: Sequence[int], axes: Sequence[int]) -> Array:
    """Return the last of `terms` along `axes`, which is the result if each term overwrites the previous one."""
    key = (slice(-1, None) if axis in axes else slice(None) for axis in range(len(extents)))
    return _broadcast_terms(terms, extents, axes)[*key]


def compute_contraction(lhs: Array, rhs: Array, extents: Sequence[int], axes: Sequence[int]) -> Array:
    """Return the sum of `lhs * rhs` along `axes`, as a batched matmul. Those axes have size 1 in the result."""
    lhs, rhs = _broadcast_terms(lhs, extents, axes), _broadcast_terms(rhs, extents, axes)
    parallel_axes = [axis for axis in range(len(extents)) if axis not in axes]
    row_axes = [axis for axis in parallel_axes if rhs.shape[axis] == 1]
    column_axes = [axis for axis in parallel_axes if axis not in row_axes and lhs.shape[axis] == 1]
    batch_axes = [axis for axis in parallel_axes if axis not in row_axes + column_axes]
    depth = math.prod(extents[axis] for axis in axes)
    is_inexact_in_f64 = lhs.dtype.kind in "bi" and not _is_exact_in_f64(lhs, rhs, depth)
    compute_dtype = np.int64 if is_inexact_in_f64 else np.complex128 if lhs.dtype.kind == "c" else np.float64

    def to_matrices(factor: Array, free_axes: list[int], broadcast_axes: list[int]) -> Array:
        transposed = factor.transpose([*batch_axes, *free_axes, *broadcast_axes, *axes]).astype(
            compute_dtype, order="C"
        )
        return transposed.reshape(math.prod(factor.shape[axis] for axis in batch_axes), -1, depth)

    block_depth = _F64_BLOCK_DEPTH if lhs.dtype in (np.float64, np.complex128) else depth
    sums = _multiply_single_threaded(
        to_matrices(lhs, row_axes, column_axes), to_matrices(rhs, column_axes, row_axes).mT, block_depth
    )
    permutation = [*batch_axes, *row_axes, *column_axes, *axes]
    shape = [1 if axis in axes else max(lhs.shape[axis], rhs.shape[axis]) for axis in permutation]
    sums = sums.reshape(shape).transpose(np.argsort(permutation))
    return (
        wrap_integer(sums.astype(np.int64), lhs.dtype) if lhs.dtype.kind in "bi" else round_to_nearest(sums, lhs.dtype)
    )


def _multiply_single_threaded(lhs: Array, rhs: Array, block_depth: int) -> Array:
    """Return `lhs @ rhs`, computed on one thread.

    No sum then depends on the core count, and small tiles do not wait for BLAS threads on a loaded machine.
    """
    with _blas_lock, _get_threadpool_controller().limit(limits=1, user_api="blas"):
        return _multiply_pairwise(lhs, rhs, block_depth)


def _multiply_pairwise(lhs: Array, rhs: Array, block_depth: int) -> Array:
    """Return `lhs @ rhs`, as a pairwise sum of matmuls that each have at most `block_depth` terms."""
    if lhs.shape[-1] <= block_depth:
        return np.asarray(lhs @ rhs)
    half = lhs.shape[-1] // 2
    sums = _multiply_pairwise(lhs[..., :half], rhs[..., :half, :], block_depth)
    sums += _multiply_pairwise(lhs[..., half:], rhs[..., half:, :], block_depth)
    return sums


def _is_exact_in_f64(lhs: Array, rhs: Array, depth: int) -> bool:
    """Return whether every partial sum of `depth` integer products is exact in f64, for which BLAS is much faster."""
    return depth * math.prod(max(-int(factor.min()), int(factor.max())) for factor in (lhs, rhs)) < _MAX_EXACT_INTEGER
