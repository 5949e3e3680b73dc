"""The tiling interface: the iteration domain of an op, and the operand slices that a tile accesses.

A tile is a `HyperRectangle` in the iteration domain.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from nestjit.analysis.hyperrectangles import HyperRectangle, Interval
from nestjit.analysis.indices import compute_shape, get_unexpanded_index, get_value_symbol
from nestjit.analysis.structured import SAME_STATIC_SHAPE_OPS
from nestjit.ir.affine import AffineExpr
from nestjit.ir.builder import Builder
from nestjit.ir.core import Mixed, Op, Value
from nestjit.ir.index import Index
from nestjit.transforms import build
from nestjit.transforms.insertion_point import InsertionPoint
from nestjit.transforms.rewrite_utils import require_structured_view
from nestjit.transforms.rewriter import fail_match


class TilingResult(NamedTuple):
    """The tiled op, and the tile of each result that it computes."""

    op: Op
    tiled_values: Sequence[Value]


@dataclass(frozen=True)
class TileSlices:
    """The operand slices of one tile. Computing them does not modify the IR, and emitting the tile cannot fail."""

    input_slices: Sequence[HyperRectangle | None]
    """The slice of each input, or `None` to pass the input unsliced."""
    output_slices: Sequence[HyperRectangle]
    """The slice of each result or memref output."""
    build_op: Callable[[InsertionPoint, list[Value]], TilingResult]
    """Builds the tiled op from the sliced inputs and outputs."""

    def slice_operands(
        self, insertion_point: InsertionPoint, operands: Sequence[Value], precomputed: Mapping[int, Value] | None = None
    ) -> list[Value]:
        """Return a slice of each operand. `precomputed` maps operand positions to slices that already exist."""
        tiled_operands = list(operands)
        for position, (operand, region) in enumerate(zip(operands, [*self.input_slices, *self.output_slices])):
            if precomputed and position in precomputed:
                tiled_operands[position] = precomputed[position]
            elif region is not None:
                tiled_operands[position] = insertion_point.create_slice(operand, region)
        return tiled_operands

    def emit_tile(
        self, insertion_point: InsertionPoint, operands: Sequence[Value], precomputed: Mapping[int, Value] | None = None
    ) -> TilingResult:
        return self.build_op(insertion_point, self.slice_operands(insertion_point, operands, precomputed))


class TilingInterface(ABC):
    """MLIR's `TilingInterface`. The defaults describe an op with one loop per dimension of its single result."""

    def __init__(self, op: Op, inputs: Sequence[Value], outputs: Sequence[Value], extents: Iterable[Index]) -> None:
        self.op = op
        self.inputs = tuple(inputs)
        self.outputs = tuple(outputs)
        self.extents = list(extents)

    @property
    def operands(self) -> tuple[Value, ...]:
        return self.inputs + self.outputs

    def get_operands_with_destinations(self, destinations: Sequence[Value]) -> tuple[Value, ...]:
        """Return the operands, with the tensor outputs replaced by `destinations`."""
        return self.inputs + (tuple(destinations) if self.op.results and self.outputs else self.outputs)

    def build_destinations(self, insertion_point: InsertionPoint) -> Sequence[Value]:
        """Return the tensors that the result tiles are inserted into."""
        if self.outputs:
            return self.outputs if self.op.results else ()
        return [
            insertion_point.create_empty(compute_shape(result), result.shaped_type.element)
            for result in self.op.results
        ]

    def build_consumer_destinations(self, insertion_point: InsertionPoint, slices: TileSlices) -> Sequence[Value]:
        """Return the destinations for consumer fusion, initialized with the result elements that no tile writes."""
        return self.build_destinations(insertion_point)

    def get_equal_sizes(self) -> Iterable[Sequence[Index]]:
        """Return the groups of sizes that the op requires to be equal."""
        return ()

    def get_tiled_loops(self, tile: HyperRectangle) -> list[int]:
        return [
            loop
            for loop, (interval, extent) in enumerate(zip(tile, self.extents))
            if not interval.is_full_extent(extent)
        ]

    @abstractmethod
    def compute_slices(self, tile: HyperRectangle) -> TileSlices: ...

    def check_parallel(self, loops: Collection[int]) -> None:  # noqa: B027
        """Raise `TransformError` unless tiles that differ in `loops` are independent."""

    def check_sequential_order(self, tile_order: Sequence[tuple[int, Index]]) -> list[int]:
        """Raise `TransformError` unless tiles may run in `tile_order`: (loop, tile size) pairs, outermost first.

        Return the indices of the outputs whose reductions that order reassociates.
        """
        return []

    def get_tile_for_result(self, result_index: int, region: HyperRectangle) -> HyperRectangle:
        """Return a tile that computes at least `region` of the result. `region` has unit strides."""
        return region

    def get_tile_for_operands(self, operand_intervals: Mapping[int, Mapping[int, Interval]]) -> HyperRectangle:
        """Return the tile that reads exactly `operand_intervals`, keyed by operand position and then dimension.

        A dimension without an entry is untiled.
        """
        fail_match(self.op, "cannot infer an iteration-domain tile from a tile of its operand")

    def compute_slices_for_operands(self, operand_intervals: Mapping[int, Mapping[int, Interval]]) -> TileSlices:
        """Return the slices of the tile that reads exactly `operand_intervals`."""
        return self.compute_slices(self.get_tile_for_operands(operand_intervals))


def clone_with_operands(
    insertion_point: InsertionPoint, op: Op, destinations: Sequence[Value], /, **operands: Sequence[Value]
) -> Op:
    """Clone `op` with new `operands`. The results take the types of `destinations`."""
    clone = insertion_point.builder.insert(op.clone())
    clone.set_operands(**operands)
    for result, output in zip(clone.results, destinations):
        result.type = output.type
    if op.name in SAME_STATIC_SHAPE_OPS:
        _match_static_sizes(clone)
    return clone


def _match_static_sizes(op: Op) -> None:
    """Cast the inputs of `op` so that all operands are dynamic in the same loops."""
    view = require_structured_view(op)
    loop_sizes: dict[AffineExpr, int | None] = {}
    for operand, map_ in zip(view.operands, view.maps):  # The output is last, so it keeps its type.
        loop_sizes.update(zip(map_.results, operand.shaped_type.shape))
    builder = Builder.create_before(op)
    inputs = [
        build.create_cast(builder, operand, operand.shaped_type.with_shape(loop_sizes[loop] for loop in map_.results))
        for operand, map_ in zip(view.inputs, view.input_maps)
    ]
    op.set_operands(inputs=inputs)


def add_offset_to_uses(index: Value, offset: Mixed) -> None:
    """Replace the uses of the tile-relative `index` with `index + offset`."""
    if offset == 0 or not index.is_used:
        return
    users, producer = index.users, index.producer
    builder = Builder.create_after(producer) if producer else Builder(index.block, index.block.first)
    shifted = build.materialize_value(builder, get_value_symbol(index).index + get_unexpanded_index(offset))
    for user in users:
        user.remap_operands({index: shifted})
