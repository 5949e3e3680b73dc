"""The tiling interface of a scatter. A tile applies some of the updates to the columns that they cover."""

from collections.abc import Collection, Sequence

from nestjit.analysis.effects import get_allocation_root
from nestjit.analysis.hyperrectangles import HyperRectangle, create_full_region
from nestjit.analysis.indices import compute_shape
from nestjit.dialects.linalg_ext.operands import ScatterOperands
from nestjit.ir.core import Op
from nestjit.ir.index import ONE, Index
from nestjit.transforms.rewriter import fail_match
from nestjit.transforms.tiling.interface import TileSlices
from nestjit.transforms.tiling.rows import LinalgExtTilingModel


class ScatterTilingModel(LinalgExtTilingModel):
    """The loops are the dimensions of the updates: first the batch, and then the window."""

    def __init__(self, op: Op) -> None:
        super().__init__(op)
        self._scatter = ScatterOperands.from_op(op)
        self._column_loops = {
            dimension: loop
            for loop, dimension in enumerate(self._scatter.window_dimensions, self._scatter.batch_rank)
            if dimension not in self._scatter.dimension_map
        }
        """The loop of each dimension of the destination that no index offsets."""

    def check_parallel(self, loops: Collection[int]) -> None:
        if batch_loops := [loop for loop in loops if loop < self._scatter.batch_rank]:
            fail_match(self.op, f"cannot tile batch loop {batch_loops[0]} in parallel: each tile writes all rows")

    def check_sequential_order(self, tile_order: Sequence[tuple[int, Index]]) -> list[int]:
        batch_order = [(loop, size) for loop, size in tile_order if loop < self._scatter.batch_rank]
        if batch_order and not self.op.attributes["unique_indices"]:
            *outer_order, (inner_loop, _) = batch_order
            row_major_order = [(loop, ONE) for loop in range(inner_loop) if self.extents[loop] != 1]
            if [entry for entry in outer_order if self.extents[entry[0]] != 1] != row_major_order:
                fail_match(
                    self.op,
                    f"tiling batch loop {inner_loop} would reorder updates with equal indices; "
                    "tile the batch loops before it by 1, in order",
                )
        return []

    def get_tile_for_result(self, result_index: int, region: HyperRectangle) -> HyperRectangle:
        sizes = compute_shape(self._scatter.dest)
        # A window that is narrower than the destination does not intersect every region.
        return self._complete_tile({
            loop: region[dimension]
            for dimension, loop in self._column_loops.items()
            if self.extents[loop] == sizes[dimension]
        })  # fmt: skip

    def compute_slices(self, tile: HyperRectangle) -> TileSlices:
        batch_rank, tiled_loops = self._scatter.batch_rank, self.get_tiled_loops(tile)
        if not self.op.results and get_allocation_root(self._scatter.dest) in map(get_allocation_root, self.inputs):
            fail_match(self.op, "the destination may overlap an input, so a tile could read what another writes")
        for loop in tiled_loops:
            if loop >= batch_rank and loop not in self._column_loops.values():
                fail_match(self.op, f"cannot tile window loop {loop}, whose dimension the indices offset")
        dest_slice = tuple(
            tile[loop] if (loop := self._column_loops.get(dimension, -1)) in tiled_loops else full
            for dimension, full in enumerate(create_full_region(compute_shape(self._scatter.dest)))
        )
        batch_slices = [
            (*tile[:batch_rank], *create_full_region(compute_shape(operand)[batch_rank:]))
            for operand in self.inputs[1:]
        ]
        return TileSlices([tile, *batch_slices], [dest_slice], self._build_tiled_op)
