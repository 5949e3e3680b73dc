"""The cache block sizes of a contraction: the rows of the lhs fit in L1, and the packed rhs in L2."""

import math
from dataclasses import dataclass

from nestjit.ir.index import Index
from nestjit.loop_ir.builder import Scope
from nestjit.loop_opt.gemm.contraction import Contraction
from nestjit.loop_opt.vectorize.plan import estimate_trip_count, get_constant_stride
from nestjit.target.model import Target

_MAX_MEMOIZED_BYTES = 4 << 20
_MAX_SKINNY_ROWS = 32


@dataclass(frozen=True)
class BlockSizes:
    width: int
    """The block size of the lane axis."""
    depth: int
    """The block size of the outermost reduction axis."""


class BlockSizeSelector:
    def __init__(self, contraction: Contraction, scope: Scope, target: Target) -> None:
        self._contraction, self._scope, self._target = contraction, scope, target
        self._rhs_count = len({term.rhs for term in contraction.terms})
        self._depth, *inner_extents = (axis.extent for axis in contraction.reduction_axes)
        self._column_count = self._estimate_volume(contraction.lane_axis.extent)
        element_bytes = contraction.tile.element_bytes / contraction.dot_group_size
        self._step_bytes = self._estimate_volume(*inner_extents) * element_bytes
        """The packed size of one lane of one factor, per iteration of the outermost reduction axis."""

    def _estimate_volume(self, *extents: Index) -> int:
        return math.prod(estimate_trip_count(extent, self._scope) for extent in extents)

    @property
    def rhs_bytes(self) -> float:
        return self._column_count * self._estimate_volume(self._depth) * self._step_bytes * self._rhs_count

    def should_memoize(self) -> bool:
        return self.rhs_bytes <= _MAX_MEMOIZED_BYTES and not self._contraction.outer_axes

    def choose_sizes(self, *, packs_rows_of_rhs: bool, packs_lhs: bool, is_prefetched: bool = False) -> BlockSizes:
        """`packs_rows_of_rhs` means that each block is packed, from contiguous lanes, just before it is used."""
        contraction, target, step_bytes = self._contraction, self._target, self._step_bytes
        # A prefetched block shares the cache with the current one.
        capacity_bytes = target.l2_bytes / (4 if is_prefetched else 2) / self._rhs_count
        max_depth = target.l1_bytes * 3 / 4 / (contraction.tile.row_count * step_bytes)
        if get_constant_stride(contraction.terms[0].output.access, contraction.lane_axis) != 1:
            max_depth *= 4  # Each block of the reduction loads and stores the tile one element at a time.
        row_count = self._estimate_volume(*(axis.extent for axis in contraction.all_row_axes))
        if row_count <= _MAX_SKINNY_ROWS and packs_rows_of_rhs:
            # Loading the rhs dominates, so use wide, shallow blocks that read along its rows.
            max_depth = min(max_depth, max(128, target.l1_bytes / self._column_count) / step_bytes)
            capacity_bytes /= 2
        elif packs_lhs:  # The lhs is repacked for each block of lanes.
            max_depth = min(max_depth, max(1024, capacity_bytes / self._column_count) / step_bytes)
        depth = self._choose_balanced_size(
            self._depth, max_depth, 16 if max_depth >= 32 else contraction.dot_group_size
        )
        column_bytes = min(depth, self._scope.bounds.compute_upper_bound(self._depth) or depth) * step_bytes
        width = self._choose_balanced_size(
            contraction.lane_axis.extent, capacity_bytes / column_bytes, contraction.tile.lane_count
        )
        if not packs_lhs and not packs_rows_of_rhs and row_count * column_bytes <= target.l1_bytes * 0.8:
            width = contraction.tile.lane_count  # The whole lhs stays in L1, so each panel is read only once.
        return BlockSizes(width, depth)

    def _choose_balanced_size(self, extent: Index, limit: float, multiple: int) -> int:
        """Return a multiple of `multiple`, up to about `limit`, that divides `extent` into nearly equal blocks."""
        max_size = max(multiple, int(limit) // multiple * multiple)
        max_extent = self._scope.bounds.compute_upper_bound(extent)
        if max_extent is None:
            return max_size
        return math.ceil(max_extent / math.ceil(max_extent / max_size) / multiple) * multiple
