"""The elements of an operand that the iterations of a linalg op access."""

import functools
import itertools
import math
from collections.abc import Iterable, Iterator, Sequence, Set
from typing import Any

import numpy as np

from nestjit.ir.affine import AffineExpr, AffineMap, Binary, Dim, collect_dims
from nestjit.ir.dtypes import Array
from nestjit.reference.affine import apply_map
from nestjit.reference.frame import SizeMismatchError
from nestjit.reference.lanes import MAX_LANES
from nestjit.reference.memory import create_strided_view

IterationTile = tuple[int | slice, ...]
"""An index or a range per loop. An array over a tile has one axis per range, of size 1 if it is invariant there."""


def iter_tiles(
    sizes: Sequence[int], vectorized_loops: Set[int], footprints: Iterable[Set[int]]
) -> Iterator[IterationTile]:
    """Yield tiles that cover the iteration space `sizes` in order, with a range for each of `vectorized_loops`.

    Each of `footprints` is the set of loops along which a temporary varies. None exceeds `MAX_LANES` elements.
    """
    extents = [size if loop in vectorized_loops else 1 for loop, size in enumerate(sizes)]
    for footprint in footprints:
        while math.prod(extents[loop] for loop in footprint) > MAX_LANES:
            longest_loop = max(sorted(footprint), key=extents.__getitem__)
            extents[longest_loop] = -(-extents[longest_loop] // 2)
    for offsets in itertools.product(*(range(0, size, extent) for size, extent in zip(sizes, extents))):
        yield tuple(
            slice(start, min(start + extents[loop], sizes[loop])) if loop in vectorized_loops else start
            for loop, start in enumerate(offsets)
        )


def get_induction_variables(tile: IterationTile) -> list[Any]:
    """Return the induction variables of `tile`, as NumPy values that broadcast together."""
    grids = iter(
        np.ix_(*(np.arange(subscript.start, subscript.stop) for subscript in tile if isinstance(subscript, slice)))
    )
    return [next(grids) if isinstance(subscript, slice) else np.int64(subscript) for subscript in tile]


def _is_linear(expr: AffineExpr) -> bool:
    if not isinstance(expr, Binary) or not collect_dims(expr):
        return True
    return expr.kind in "+*" and _is_linear(expr.lhs) and _is_linear(expr.rhs)


@functools.lru_cache(maxsize=1024)
def _compute_linear_form(map_: AffineMap) -> list[tuple[int, list[int]]] | None:
    """Return the constant and the per-loop coefficients of each result of `map_`, or None if it is not linear."""
    if not all(map(_is_linear, map_.results)):
        return None
    origin_and_unit_vectors = list(np.eye(map_.dim_count, map_.dim_count + 1, 1, dtype=np.int64))
    samples = (np.broadcast_to(sample, map_.dim_count + 1) for sample in apply_map(map_, origin_and_unit_vectors))
    return [(int(sample[0]), (sample[1:] - sample[0]).tolist()) for sample in samples]


class OperandAccess:
    """An operand and its indexing map. Every loop size in `sizes` must be positive."""

    def __init__(self, operand_index: int, array: Array, map_: AffineMap, sizes: Sequence[int]) -> None:
        self.operand_index, self.array, self.map, self.sizes = operand_index, array, map_, sizes
        self.loops = map_.used_dims
        linear_form = _compute_linear_form(map_)
        self._view = None if linear_form is None else self._create_strided_view(linear_form)

    def _create_strided_view(self, linear_form: Sequence[tuple[int, Sequence[int]]]) -> Array:
        """Return a bounds-checked view of the operand with one axis per loop."""
        strides = [0] * len(self.sizes)
        for axis, (constant, coefficients) in enumerate(linear_form):
            min_index = max_index = constant
            for loop, (coefficient, size) in enumerate(zip(coefficients, self.sizes)):
                if coefficient and size > 1:
                    min_index, max_index = (
                        min_index + min(coefficient, 0) * (size - 1),
                        max_index + max(coefficient, 0) * (size - 1),
                    )
                    strides[loop] += coefficient * self.array.strides[axis]
            self._check_bounds(axis, min_index, max_index)
        shape = [size if loop in self.loops else 1 for loop, size in enumerate(self.sizes)]
        return create_strided_view(self.array, [constant for constant, _ in linear_form], shape, strides)

    def _check_bounds(self, axis: int, min_index: int, max_index: int) -> None:
        size = self.array.shape[axis]
        if min_index < 0 or max_index >= size:
            index = min_index if min_index < 0 else max_index
            raise SizeMismatchError(
                f"dimension {axis} of operand {self.operand_index} has size {size}, but the loops reach index {index}"
            )

    def _resolve_tile(self, tile: IterationTile) -> tuple[Array, tuple[Any, ...]]:
        """Return an array and the subscript that selects the elements of `tile` in it."""
        if self._view is not None:
            return self._view, tuple(
                subscript if loop in self.loops else slice(None) if isinstance(subscript, slice) else 0
                for loop, subscript in enumerate(tile)
            )
        indices = apply_map(self.map, get_induction_variables(tile))
        for axis, index in enumerate(indices):
            self._check_bounds(axis, index.min(), index.max())
        return self.array, tuple(indices)

    def read_tile(self, tile: IterationTile) -> Any:
        array, key = self._resolve_tile(tile)
        return array[key]

    def write_tile(self, tile: IterationTile, elements: Array) -> None:
        array, key = self._resolve_tile(tile)
        array[key] = elements

    def find_injective_loops(self) -> set[int]:
        """Return loops such that iterations that differ in any of them access different elements."""
        injective_loops = {result.position for result in self.map.results if isinstance(result, Dim)}
        injective_loops.update(loop for loop, size in enumerate(self.sizes) if size == 1)
        compound_loops = {
            loop for result in self.map.results if not isinstance(result, Dim) for loop in collect_dims(result)
        }
        iteration_count = math.prod(self.sizes[loop] for loop in compound_loops)
        if compound_loops <= injective_loops or iteration_count > self.array.size:
            return injective_loops
        tile = tuple(slice(0, size) if loop in compound_loops else 0 for loop, size in enumerate(self.sizes))
        linear_indices = np.ravel_multi_index(
            apply_map(self.map, get_induction_variables(tile)), self.array.shape, mode="clip"
        )
        return (
            injective_loops | compound_loops if np.unique(linear_indices).size == iteration_count else injective_loops
        )

    def must_alias(self, other: OperandAccess) -> bool:
        """Return whether every iteration accesses the same address through `self` and `other`."""
        if self._view is None or other._view is None:
            return self.map == other.map and _get_memory_layout(self.array) == _get_memory_layout(other.array)
        return _get_memory_layout(self._view) == _get_memory_layout(other._view)


def _get_memory_layout(array: Array) -> object:
    return array.ctypes.data, array.itemsize, array.shape, array.strides
