"""Producer fusion: replacing a slice of a tensor with a tile of the op that produces the tensor."""

from dataclasses import dataclass

from nestjit.analysis.coverage import SizeEquivalences, match_tile_write
from nestjit.analysis.hyperrectangles import (
    HyperRectangle,
    are_regions_equal,
    compute_relative_region,
    get_slice_region,
)
from nestjit.analysis.indices import compute_shape, compute_size, expand_index, get_dropped_dimensions, get_symbol_value
from nestjit.analysis.loops import TILE_LOOPS, find_tied_loop_init
from nestjit.dialects import Trait, has_trait, is_pure
from nestjit.ir.core import Op, Value
from nestjit.transforms import build
from nestjit.transforms.insertion_point import InsertionPoint
from nestjit.transforms.rewrite_utils import get_defining_op
from nestjit.transforms.rewriter import Rewriter, fail_match
from nestjit.transforms.tiling.code_motion import program_order_key
from nestjit.transforms.tiling.interface import TileSlices, TilingInterface, TilingResult
from nestjit.transforms.tiling.nest import TileLoopNest
from nestjit.transforms.tiling.registry import get_tiling_interface


@dataclass(frozen=True)
class ProducerTile:
    interface: TilingInterface
    tile: HyperRectangle
    tile_slices: TileSlices
    tiled: TilingResult
    slice_ops: list[Op]
    """The slice ops that the tiled op reads, through which further producers can be fused."""

    @property
    def producer(self) -> Op:
        return self.interface.op


class ProducerFusion:
    """Fuses producers into `container`. Equal slices of one producer share a tile."""

    def __init__(self, container: Op, rewriter: Rewriter) -> None:
        self.container = container
        self.rewriter = rewriter
        self.equal_sizes = SizeEquivalences()
        self.tiles: list[ProducerTile] = []
        self._insertion_point = InsertionPoint(container)
        self._tile_cache: dict[tuple[Op, HyperRectangle], ProducerTile] = {}

    def get_insertion_point(self, slice_op: Op) -> InsertionPoint:
        insertion_point = self._insertion_point.move_before(slice_op)
        insertion_point.cache_slice_operands(slice_op)
        return insertion_point

    def get_untiled_source(self, slice_op: Op) -> Value:
        """Return the source of `slice_op`. For an iter_arg of a loop in the container, return its initial value."""
        value = slice_op.get_operand("source")
        while (loop_init := find_tied_loop_init(value)) is not None and self.container.contains(loop_init[0]):
            loop, position = loop_init
            value = loop.get_values("inits")[position]
        return value

    def fuse_slice(self, slice_op: Op, allow_surplus: bool = False) -> ProducerTile | None:
        """Replace `slice_op` with a tile of its producer. Return the tile, or `None` if an existing tile was reused.

        Unless `allow_surplus` is set, raise `TransformError` if the producer must compute more than the slice.
        """
        result = self.get_untiled_source(slice_op)
        slice_region = get_slice_region(slice_op)
        assert result.producer is not None
        interface = get_tiling_interface(result.producer)
        check_movable(interface.op)
        hull = tuple(interval.compute_hull() for interval in slice_region)
        tile = interface.get_tile_for_result(result.position, hull)
        slices = interface.compute_slices(tile)
        is_iter_arg = result is not slice_op.get_operand("source")
        if (is_iter_arg or not allow_surplus) and not are_regions_equal(slices.output_slices[result.position], hull):
            fail_match(interface.op, "fusion would compute more than the extracted slice in each iteration")
        self.equal_sizes.merge_classes(interface.get_equal_sizes())
        precomputed = self._fuse_through_iter_arg(slice_op, interface, result) if is_iter_arg else {}
        insertion_point = self.get_insertion_point(slice_op)
        cached_tile = None if is_iter_arg else self._find_cached_tile(interface.op, tile, slice_op)
        producer_tile = cached_tile or self._emit_tile(insertion_point, interface, tile, slices, precomputed)
        if not is_iter_arg:
            self._tile_cache[interface.op, tile] = producer_tile
        self._replace_slice(
            slice_op,
            slice_region,
            producer_tile.tiled.tiled_values[result.position],
            slices.output_slices[result.position],
            insertion_point,
        )
        return None if cached_tile else producer_tile

    def _find_cached_tile(self, producer: Op, tile: HyperRectangle, user: Op) -> ProducerTile | None:
        producer_tile = self._tile_cache.get((producer, tile))
        return producer_tile if producer_tile and producer_tile.tiled.tiled_values[0].dominates(user) else None

    def _emit_tile(
        self,
        insertion_point: InsertionPoint,
        interface: TilingInterface,
        tile: HyperRectangle,
        slices: TileSlices,
        precomputed: dict[int, Value],
    ) -> ProducerTile:
        for position, (output, region) in enumerate(
            zip(interface.outputs, slices.output_slices), start=len(interface.inputs)
        ):
            if position not in precomputed and get_defining_op(output, "tensor.empty"):
                precomputed[position] = insertion_point.create_empty(
                    (interval.size for interval in region), output.shaped_type.element
                )
        tiled_operands = slices.slice_operands(insertion_point, interface.operands, precomputed)
        tiled = slices.build_op(insertion_point, tiled_operands)
        self.tiles.append(
            ProducerTile(interface, tile, slices, tiled, find_slice_ops(tiled_operands, interface.operands))
        )
        return self.tiles[-1]

    def _replace_slice(
        self,
        slice_op: Op,
        slice_region: HyperRectangle,
        value: Value,
        tile_region: HyperRectangle,
        insertion_point: InsertionPoint,
    ) -> None:
        dropped_dimensions = get_dropped_dimensions(slice_op)
        if dropped_dimensions or not are_regions_equal(slice_region, tile_region):
            value = insertion_point.create_slice(
                value, compute_relative_region(slice_region, tile_region), dropped_dimensions
            )
        self.rewriter.replace(slice_op, [build.create_cast(insertion_point.builder, value, slice_op.result.type)])

    def _fuse_through_iter_arg(self, slice_op: Op, interface: TilingInterface, result: Value) -> dict[int, Value]:
        """Initialize the loops with the producer's destination instead of its result, and slice that for the tile.

        This is sound only if each element is read by `slice_op` before it is written, and is written exactly once.
        """
        argument = slice_op.get_operand("source")
        region = get_slice_region(slice_op)
        while (loop_init := find_tied_loop_init(argument)) is not None and argument is not result:
            outermost, position = loop_init
            argument = outermost.get_values("inits")[position]
        write = match_tile_write(outermost.results[position])
        if (
            write is None
            or write.arguments[-1] is not slice_op.get_operand("source")
            or not are_regions_equal(write.region, region)
        ):
            fail_match(interface.op, "it initializes a loop whose inserted slice differs from the extracted slice")
        if not self.equal_sizes.is_partition(region, write.loops, compute_shape(result)):
            fail_match(interface.op, "it initializes a loop that is not proved to write each element exactly once")
        expected_users = {slice_op, write.insertion, *write.loops}
        for iter_arg in write.arguments:
            other_users = [
                user for user in iter_arg.users if user not in expected_users and not has_trait(user, Trait.SHAPED_DIM)
            ]
            if other_users or any(loop.get_values("inits").count(iter_arg) > 1 for loop in write.loops):
                fail_match(interface.op, "it initializes an iter_arg that has uses other than the extracted slice")
        outer_point = self._insertion_point.move_before(outermost)
        inits = list(outermost.get_values("inits"))
        inits[position] = build.create_cast(
            outer_point.builder, interface.build_destinations(outer_point)[result.position], result.type
        )
        outermost.set_operands(inits=inits)
        if not interface.outputs:
            return {}
        return {
            len(interface.inputs) + result.position: self.get_insertion_point(slice_op).create_slice(
                write.arguments[-1], region
            )
        }

    def yield_results(self, producer_tile: ProducerTile) -> None:
        """Yield from the loops each producer result that has later users, if its tiles provably cover it."""
        loops = [op for op in producer_tile.tiled.op.iter_ancestors() if self.container.contains(op)][::-1]
        if loops[-1].name not in TILE_LOOPS or any(loop.name != "scf.for" for loop in loops[:-1]):
            return
        for result, value, region in zip(
            producer_tile.producer.results, producer_tile.tiled.tiled_values, producer_tile.tile_slices.output_slices
        ):
            later_users = [
                user
                for user in result.users
                if _is_after(user, self.container) and not has_trait(user, Trait.SHAPED_DIM)
            ]
            is_complete = bool(later_users) and are_regions_equal(
                producer_tile.interface.get_tile_for_result(result.position, region), producer_tile.tile
            )
            if is_complete and self.equal_sizes.is_partition(region, loops, compute_shape(result)):
                outer_point = self._insertion_point.move_before(self.container)
                nest = TileLoopNest(loops)
                empty = outer_point.create_empty(compute_shape(result), result.shaped_type.element)
                argument, loop_result = nest.add_iter_arg(build.create_cast(outer_point.builder, empty, result.type))
                nest.insert_tile(outer_point, value, argument, region)
                for user in later_users:
                    user.remap_operands({result: loop_result})

    def erase_unused_producers(self, ops: list[Op]) -> None:
        """Erase the fused `ops` whose elements are no longer read, and redirect their handles to the tiled ops."""
        tiled_ops = {producer_tile.producer: producer_tile.tiled.op for producer_tile in reversed(self.tiles)}
        candidates = set(ops)
        worklist = list(ops)
        while worklist:
            op = worklist.pop()
            if op.parent is not None and is_pure(op) and self._fold_dim_users(op):
                sources = [value.producer for value in op.operands + op.get_captured_values()]
                worklist += [source for source in sources if source is not None and source in candidates]
                self.rewriter.replace_results(op, tiled_ops.get(op), op.results)
                self.rewriter.erase_if_dead(*(source for source in sources if source not in candidates))

    def _fold_dim_users(self, op: Op) -> bool:
        """Fold the `tensor.dim` users of `op` to operand sizes and return True, unless `op` has other users."""
        sizes = {}
        for result in op.results:
            for user in result.users:
                dimension = expand_index(user.get_operand("index")).constant if user.name == "tensor.dim" else None
                if dimension is None or not 0 <= dimension < result.shaped_type.rank:
                    return False
                sizes[user] = compute_size(result, dimension)
                if any(get_symbol_value(symbol) is result for symbol in sizes[user].symbols):
                    return False
        for user, size in sizes.items():
            self.rewriter.replace(user, [InsertionPoint(user).materialize_value(size)])
        return True


def check_movable(producer: Op) -> None:
    if not is_pure(producer):
        fail_match(producer, "it has side effects, which fusion would reorder or repeat")


def find_slice_ops(tiled_operands: list[Value], operands: tuple[Value, ...]) -> list[Op]:
    """Return the `tensor.extract_slice` ops that define `tiled_operands` and not `operands`, in program order."""
    ops = dict.fromkeys(value.producer for value in tiled_operands if value not in operands)
    return sorted((op for op in ops if op is not None and op.name == "tensor.extract_slice"), key=program_order_key)


def _is_after(user: Op, op: Op) -> bool:
    ancestor = user.find_ancestor_in(op.block)
    return ancestor is not None and op.is_before(ancestor)
