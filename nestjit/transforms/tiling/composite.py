"""The tiling interfaces of the ops without indexing maps: softmax, pad, pack and unpack."""

from collections.abc import Iterable, Mapping, Sequence
from functools import partial

from nestjit.analysis.hyperrectangles import (
    HyperRectangle,
    Interval,
    clamp_index,
    compute_relative_region,
    create_full_region,
    is_at_most,
    is_multiple,
    simplify_index,
)
from nestjit.analysis.indices import compute_shape, expand_index
from nestjit.analysis.packing import PackLayout
from nestjit.ir.attributes import as_integer
from nestjit.ir.core import Op, Value
from nestjit.ir.index import ZERO, Index, minimum
from nestjit.transforms import build, named_ops
from nestjit.transforms.insertion_point import InsertionPoint
from nestjit.transforms.rewriter import fail_match
from nestjit.transforms.tiling.interface import (
    TileSlices,
    TilingInterface,
    TilingResult,
    add_offset_to_uses,
    clone_with_operands,
)


def _get_source_region(
    op: Op, operand_intervals: Mapping[int, Mapping[int, Interval]], sizes: Iterable[Index]
) -> HyperRectangle:
    if list(operand_intervals) != [0]:
        fail_match(op, "consumer fusion supports only the source operand, but the loop produces its destination")
    return tuple(
        operand_intervals[0].get(dimension, interval) for dimension, interval in enumerate(create_full_region(sizes))
    )


class SoftmaxTilingModel(TilingInterface):
    def __init__(self, op: Op) -> None:
        super().__init__(
            op, op.get_values("inputs"), op.get_values("outputs"), compute_shape(op.get_operand("outputs"))
        )
        self._axis = as_integer(op.attributes["dimension"])

    def get_equal_sizes(self) -> Iterable[Sequence[Index]]:
        return zip(*map(compute_shape, self.operands))

    def get_tile_for_result(self, result_index: int, region: HyperRectangle) -> HyperRectangle:
        return (*region[: self._axis], Interval(ZERO, self.extents[self._axis]), *region[self._axis + 1 :])

    def get_tile_for_operands(self, operand_intervals: Mapping[int, Mapping[int, Interval]]) -> HyperRectangle:
        return _get_source_region(self.op, operand_intervals, self.extents)

    def compute_slices(self, tile: HyperRectangle) -> TileSlices:
        if self._axis in self.get_tiled_loops(tile):
            fail_match(self.op, f"cannot tile dimension {self._axis}, which is the softmax reduction dimension")
        return TileSlices([tile], [tile], self._build_tiled_op)

    def _build_tiled_op(self, insertion_point: InsertionPoint, tiled_operands: list[Value]) -> TilingResult:
        op = clone_with_operands(
            insertion_point, self.op, tiled_operands[1:], inputs=tiled_operands[:1], outputs=tiled_operands[1:]
        )
        return TilingResult(op, op.results)


class PadTilingModel(TilingInterface):
    """A tile of a pad is a pad of a slice of the source. That slice may be empty."""

    def __init__(self, op: Op) -> None:
        super().__init__(op, op.get_values("source"), (), compute_shape(op.result))

    def compute_slices(self, tile: HyperRectangle) -> TileSlices:
        intervals, low_padding = [], []
        for interval, low, high, size in zip(
            tile, self.op.get_mixed_values("low"), self.op.get_mixed_values("high"), compute_shape(self.inputs[0])
        ):
            low_index = expand_index(low)
            if low == 0 and high == 0:
                intervals.append(interval)
            else:
                start = clamp_index(interval.offset - low_index, size)
                intervals.append(Interval(start, clamp_index(interval.end - low_index, size) - start))
            low_padding.append(ZERO if low == 0 else clamp_index(low_index - interval.offset, interval.size))
        return TileSlices([tuple(intervals)], [tile], partial(self._build_tiled_op, tile, low_padding))

    def _build_tiled_op(
        self,
        tile: HyperRectangle,
        low_padding: list[Index],
        insertion_point: InsertionPoint,
        tiled_operands: list[Value],
    ) -> TilingResult:
        body = self.op.body.clone({})
        offsets = [
            insertion_point.materialize_index(interval.offset) if index.is_used else 0
            for interval, index in zip(tile, body.arguments)
        ]
        op = named_ops.build_pad(
            insertion_point, tiled_operands[0], low_padding, [interval.size for interval in tile], body
        )
        op.attributes.update(self.op.attributes)
        for index, offset in zip(body.arguments, offsets):
            add_offset_to_uses(index, offset)
        return TilingResult(op, op.results)


class _RelayoutTilingModel(TilingInterface):
    """Converts between regions of the unpacked tensor and of the outer dimensions of the packed tensor.

    A block is one of the op's inner tiles.
    """

    def __init__(self, op: Op, unpacked: Value, packed: Value, loop_count: int) -> None:
        super().__init__(
            op, op.get_values("source"), op.get_values("dest"), compute_shape(op.get_operand("dest"))[:loop_count]
        )
        self.packing = PackLayout.from_op(op)
        self.unpacked_sizes = compute_shape(unpacked)
        self.outer_sizes = compute_shape(packed)[: self.packing.rank]
        self.inner_region = create_full_region(compute_shape(packed)[self.packing.rank :])

    def _has_no_padding(self, dimension: int) -> bool:
        """Return whether the blocks along the unpacked `dimension` provably hold no padding, so none is surplus."""
        block_count = self.packing.to_unpacked_order(self.outer_sizes)[dimension]
        return is_at_most(block_count * self.packing.get_tile_size(dimension), self.unpacked_sizes[dimension])

    def _compute_unpacked_region(self, outer_region: HyperRectangle, may_be_padded: bool) -> HyperRectangle:
        """Return the region of the unpacked tensor that the blocks in `outer_region` contain."""
        intervals = []
        for dimension, interval in enumerate(self.packing.to_unpacked_order(outer_region)):
            block_size = self.packing.get_tile_size(dimension)
            size = self.unpacked_sizes[dimension]
            if interval.is_full_extent(self.packing.to_unpacked_order(self.outer_sizes)[dimension]):
                intervals.append(Interval(ZERO, size))
            elif (
                may_be_padded
                and not self._has_no_padding(dimension)
                and not is_at_most(interval.end * block_size, size)
            ):
                offset = simplify_index(minimum(interval.offset * block_size, size))
                intervals.append(Interval(offset, simplify_index(minimum(interval.size * block_size, size - offset))))
            else:
                intervals.append(Interval(interval.offset * block_size, interval.size * block_size))
        return tuple(intervals)

    def _compute_outer_region(self, unpacked_region: HyperRectangle) -> HyperRectangle:
        """Return the outer region of the blocks that intersect `unpacked_region`."""
        intervals = []
        for dimension, (interval, outer_size) in enumerate(
            zip(unpacked_region, self.packing.to_unpacked_order(self.outer_sizes))
        ):
            block_size = self.packing.get_tile_size(dimension)
            first_block = interval.offset // block_size
            block_count = (
                interval.size.ceildiv(block_size)
                if is_multiple(interval.offset, block_size)
                else interval.end.ceildiv(block_size) - first_block
            )
            is_full_dimension = interval.is_full_extent(self.unpacked_sizes[dimension])
            intervals.append(
                Interval(ZERO, outer_size) if is_full_dimension else Interval(first_block, block_count).simplify()
            )
        return self.packing.to_outer_order(intervals)

    def _is_block_aligned(self, unpacked_region: HyperRectangle) -> bool:
        return all(
            is_multiple(unpacked_region[dimension].offset, block_size)
            for dimension, block_size in self.packing.tile_sizes.items()
        )

    def _build_tiled_op(self, insertion_point: InsertionPoint, tiled_operands: list[Value]) -> TilingResult:
        source, dest = tiled_operands
        op = clone_with_operands(
            insertion_point,
            self.op,
            [dest],
            source=[self._erase_conflicting_sizes(insertion_point, source, dest)],
            dest=[dest],
        )
        return TilingResult(op, op.results)

    def _erase_conflicting_sizes(self, insertion_point: InsertionPoint, source: Value, dest: Value) -> Value:
        """Cast `source` to a dynamic size where a tile has surplus blocks, which static types cannot express."""
        is_pack = self.op.name == "linalg.pack"
        unpacked, packed = (source, dest) if is_pack else (dest, source)
        shape = list(source.shaped_type.shape)
        for outer_dimension, dimension in enumerate(self.packing.outer_permutation):
            size, block_count = unpacked.shaped_type.shape[dimension], packed.shaped_type.shape[outer_dimension]
            block_size = self.packing.get_tile_size(dimension).constant
            if size is not None and block_size and block_count not in (None, -(-size // block_size)):
                shape[dimension if is_pack else outer_dimension] = None
        return build.create_cast(insertion_point.builder, source, source.shaped_type.with_shape(shape))


class PackTilingModel(_RelayoutTilingModel):
    """The iteration domain is the outer dimensions of the result."""

    def __init__(self, op: Op) -> None:
        source = op.get_operand("source")
        super().__init__(op, source, op.get_operand("dest"), source.shaped_type.rank)

    def get_tile_for_result(self, result_index: int, region: HyperRectangle) -> HyperRectangle:
        return region[: self.packing.rank]

    def get_tile_for_operands(self, operand_intervals: Mapping[int, Mapping[int, Interval]]) -> HyperRectangle:
        unpacked_region = _get_source_region(self.op, operand_intervals, self.unpacked_sizes)
        if not self._is_block_aligned(unpacked_region):
            fail_match(self.op, "cannot prove that the source tile offsets are multiples of the inner tile sizes")
        return self._compute_outer_region(unpacked_region)

    def build_consumer_destinations(self, insertion_point: InsertionPoint, slices: TileSlices) -> Sequence[Value]:
        """Fill the blocks of a dynamic destination that lie beyond the source with the padding value."""
        [dest], [output_slice] = self.outputs, slices.output_slices
        if not self.op.get_values("padding_value"):
            return [dest]
        region = create_full_region(compute_shape(dest))
        for outer_dimension, dimension in enumerate(self.packing.outer_permutation):
            block_count = self.outer_sizes[outer_dimension]
            used_count = self.unpacked_sizes[dimension].ceildiv(self.packing.get_tile_size(dimension))
            if not output_slice[outer_dimension].is_full_extent(block_count) and not is_at_most(
                block_count, used_count
            ):
                start = simplify_index(minimum(used_count, block_count))
                surplus_region = (
                    *region[:outer_dimension],
                    Interval(start, block_count - start),
                    *region[outer_dimension + 1 :],
                )
                padding = named_ops.build_fill(
                    insertion_point.builder,
                    self.op.get_operand("padding_value"),
                    insertion_point.create_slice(dest, surplus_region),
                )
                dest = insertion_point.create_insert_slice(padding, dest, surplus_region)
        return [dest]

    def compute_slices(self, tile: HyperRectangle) -> TileSlices:
        return TileSlices(
            [self._compute_unpacked_region(tile, bool(self.op.get_values("padding_value")))],
            [tile + self.inner_region],
            self._build_tiled_op,
        )


class UnpackTilingModel(_RelayoutTilingModel):
    def __init__(self, op: Op) -> None:
        dest = op.get_operand("dest")
        super().__init__(op, dest, op.get_operand("source"), dest.shaped_type.rank)

    def get_tile_for_operands(self, operand_intervals: Mapping[int, Mapping[int, Interval]]) -> HyperRectangle:
        outer_region = _get_source_region(self.op, operand_intervals, self.outer_sizes)
        if any(dimension >= self.packing.rank for dimension in operand_intervals[0]):
            fail_match(self.op, "the loop tiles an inner dimension of its source, expected only outer dimensions")
        return self._compute_unpacked_region(outer_region, may_be_padded=True)

    def compute_slices_for_operands(self, operand_intervals: Mapping[int, Mapping[int, Interval]]) -> TileSlices:
        """Take the blocks from `operand_intervals`: an empty tile may be unaligned, so it does not determine them."""
        outer_region = _get_source_region(self.op, operand_intervals, self.outer_sizes)
        return TileSlices(
            [outer_region + self.inner_region], [self.get_tile_for_operands(operand_intervals)], self._build_tiled_op
        )

    def compute_slices(self, tile: HyperRectangle) -> TileSlices:
        outer_region = self._compute_outer_region(tile)
        build_op = (
            self._build_tiled_op
            if self._is_block_aligned(tile)
            else partial(self._build_unaligned_tile, tile, outer_region)
        )
        return TileSlices([outer_region + self.inner_region], [tile], build_op)

    def _build_unaligned_tile(
        self,
        tile: HyperRectangle,
        outer_region: HyperRectangle,
        insertion_point: InsertionPoint,
        tiled_operands: list[Value],
    ) -> TilingResult:
        """Unpack all of `outer_region` into a temporary tensor, and extract `tile` from it."""
        aligned_region = self._compute_unpacked_region(outer_region, may_be_padded=False)
        empty = insertion_point.create_empty(
            (interval.size for interval in aligned_region), self.outputs[0].shaped_type.element
        )
        op, _ = self._build_tiled_op(insertion_point, [tiled_operands[0], empty])
        return TilingResult(
            op, [insertion_point.create_slice(op.result, compute_relative_region(tile, aligned_region))]
        )
