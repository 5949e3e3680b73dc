"""Factoring stacks of small matrices. The loop over the columns is unrolled, and each step is an array operation."""

import operator
from typing import Any

import numpy as np

from nestjit.frontends.numpy import tensors
from nestjit.frontends.numpy.elements import FLOAT64
from nestjit.frontends.numpy.locations import raise_unsupported
from nestjit.frontends.numpy.operands import as_array, as_tensor, implements, require_real

_MAX_ORDER = 16
"""The compile time grows with the order of the matrices."""


def _convert_matrices(a: Any) -> tuple[Any, int]:
    """Return `a` in f64, in which NumPy computes for every dtype, and the order of its matrices."""
    array = as_array(a)
    require_real(array.dtype)
    if array.ndim < 2 or array.shape[-1] != array.shape[-2]:
        raise np.linalg.LinAlgError(f"expected a stack of square matrices, got shape {array.shape}")
    if not 0 < (order := operator.index(array.shape[-1])) <= _MAX_ORDER:
        raise_unsupported(f"cannot trace the factorization of a matrix of order {order}, outside 1 to {_MAX_ORDER}")
    return array.astype(FLOAT64), order


def _get_result_dtype(*values: Any) -> Any:
    return np.float32 if all(as_array(value).dtype == np.float32 for value in values) else FLOAT64


def _eliminate_columns(matrices: Any, order: int) -> tuple[list[Any], Any]:
    """Run Gaussian elimination with partial pivoting.

    Return the rows of the triangular factor, each from its diagonal element on, and the sign of the permutation.
    """
    rows = []
    sign: Any = 1
    for _ in range(order - 1):
        pivot_index = abs(matrices[..., 0]).argmax(-1)
        row_index = np.expand_dims(pivot_index, (-1, -2))
        pivot_row = np.take_along_axis(matrices, row_index, -2)
        is_swapped = np.arange(1, matrices.shape[-2])[:, None] == row_index
        others = np.where(is_swapped, matrices[..., :1, :], matrices[..., 1:, :])
        pivot = pivot_row[..., :1]
        matrices = others[..., 1:] - others[..., :1] / np.where(pivot == 0, 1, pivot) * pivot_row[..., 1:]
        rows.append(pivot_row[..., 0, :])
        sign = np.where(pivot_index == 0, sign, -sign)
    return [*rows, matrices[..., 0, :]], sign


@implements(np.linalg.solve)
def _solve_systems(a: Any, b: Any) -> Any:
    (matrices, order), sides = _convert_matrices(a), as_array(b)
    require_real(sides.dtype)
    columns = sides[:, None] if sides.ndim == 1 else sides
    if columns.ndim < 2 or columns.shape[-2] != order:
        raise ValueError(f"b of shape {sides.shape} does not match a of shape {matrices.shape}")
    batch_shape = tensors.broadcast_shapes(matrices.shape[:-2], columns.shape[:-2])
    parts = [np.broadcast_to(part, batch_shape + part.shape[-2:]) for part in (matrices, columns)]
    solutions: list[Any] = []
    for row in reversed(_eliminate_columns(np.concatenate(parts, -1), order)[0]):
        tensors.require_true(as_tensor((row[..., 0] != 0).all()), "Singular matrix")
        terms = (row[..., index, None] * solution for index, solution in enumerate(solutions, 1))
        solutions.insert(0, (row[..., len(solutions) + 1 :] - sum(terms)) / row[..., :1])
    result = np.stack(solutions, -2)
    return (result[..., 0] if sides.ndim == 1 else result).astype(_get_result_dtype(a, b))


@implements(np.linalg.inv)
def _invert_matrices(a: Any) -> Any:
    return _solve_systems(a, np.eye(_convert_matrices(a)[1], dtype=np.float32))


@implements(np.linalg.det)
def _compute_determinants(a: Any) -> Any:
    rows, product = _eliminate_columns(*_convert_matrices(a))
    for row in rows:
        product = product * row[..., 0]
    return product.astype(_get_result_dtype(a))


@implements(np.linalg.cholesky)
def _compute_cholesky_factors(a: Any, /) -> Any:
    (matrices, order), columns = _convert_matrices(a), []
    for index in range(order):
        tensors.require_true(as_tensor((matrices[..., 0, 0] > 0).all()), "Matrix is not positive definite")
        column = matrices[..., :1] / np.sqrt(matrices[..., :1, :1])
        columns.append(np.pad(column, [*[(0, 0)] * (column.ndim - 2), (index, 0), (0, 0)]))
        matrices = matrices[..., 1:, 1:] - column[..., 1:, :] * column[..., 1:, :].mT
    return np.concatenate(columns, -1).astype(_get_result_dtype(a))
