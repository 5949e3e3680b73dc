"""The tiling interface of a scan, sort or top-k. Its rows are independent, and each is processed as a whole."""

from collections.abc import Iterable, Mapping, Sequence

from nestjit.analysis.hyperrectangles import HyperRectangle, Interval, create_full_region
from nestjit.analysis.indices import compute_shape
from nestjit.dialects.linalg_ext.operands import get_dimension, get_operands, iter_equal_dimensions
from nestjit.ir.core import Op, Value
from nestjit.ir.index import Index
from nestjit.transforms.insertion_point import InsertionPoint
from nestjit.transforms.rewriter import fail_match
from nestjit.transforms.tiling.interface import TileSlices, TilingInterface, TilingResult, clone_with_operands


class LinalgExtTilingModel(TilingInterface):
    """The loops are the dimensions of the first operand."""

    def __init__(self, op: Op) -> None:
        super().__init__(op, op.get_values("inputs"), op.get_values("outputs"), compute_shape(get_operands(op)[0]))

    def get_equal_sizes(self) -> Iterable[Sequence[Index]]:
        shapes = list(map(compute_shape, self.operands))
        return ([shapes[position][dim] for position, dim in pair] for pair in iter_equal_dimensions(self.op))

    def _complete_tile(self, intervals: Mapping[int, Interval]) -> HyperRectangle:
        return tuple(intervals.get(loop, full) for loop, full in enumerate(create_full_region(self.extents)))

    def _build_tiled_op(self, insertion_point: InsertionPoint, tiled_operands: list[Value]) -> TilingResult:
        inputs, outputs = tiled_operands[: len(self.inputs)], tiled_operands[len(self.inputs) :]
        op = clone_with_operands(insertion_point, self.op, outputs, inputs=inputs, outputs=outputs)
        return TilingResult(op, op.results)


class RowTilingModel(LinalgExtTilingModel):
    def __init__(self, op: Op) -> None:
        super().__init__(op)
        self._dimension = get_dimension(op)

    def _get_loops(self, operand: Value) -> list[int]:
        """Return the loop of each dimension of `operand`. The accumulator of a scan lacks the scanned one."""
        is_full_rank = operand.shaped_type.rank == len(self.extents)
        return [loop for loop in range(len(self.extents)) if is_full_rank or loop != self._dimension]

    def get_tile_for_result(self, result_index: int, region: HyperRectangle) -> HyperRectangle:
        intervals = dict(zip(self._get_loops(self.outputs[result_index]), region))
        intervals.pop(self._dimension, None)
        return self._complete_tile(intervals)

    def get_tile_for_operands(self, operand_intervals: Mapping[int, Mapping[int, Interval]]) -> HyperRectangle:
        first, *others = (
            {self._get_loops(self.operands[position])[dimension]: interval for dimension, interval in intervals.items()}
            for position, intervals in operand_intervals.items()
        )
        if any(intervals != first for intervals in others):
            fail_match(self.op, "the loop produces different rows of its operands in one iteration")
        if self._dimension in first and not first[self._dimension].is_full_extent(self.extents[self._dimension]):
            fail_match(self.op, f"the loop tiles dimension {self._dimension}, of which it needs all elements")
        return self._complete_tile(first)

    def compute_slices(self, tile: HyperRectangle) -> TileSlices:
        if self._dimension in self.get_tiled_loops(tile):
            fail_match(self.op, f"cannot tile dimension {self._dimension}, along which it operates")
        regions = [
            tuple(
                full if loop == self._dimension else tile[loop]
                for loop, full in zip(self._get_loops(operand), create_full_region(compute_shape(operand)))
            )
            for operand in self.operands
        ]
        return TileSlices(regions[: len(self.inputs)], regions[len(self.inputs) :], self._build_tiled_op)
