"""Consumer fusion: moving an op into the loops that produce its operands tile by tile."""

from collections.abc import Sequence
from typing import NamedTuple

from nestjit.analysis.coverage import (
    LoopRange,
    SizeEquivalences,
    TileWrite,
    compute_covered_region,
    get_loop_ranges,
    match_tile_write,
    substitute_single_iteration_loops,
)
from nestjit.analysis.hyperrectangles import (
    HyperRectangle,
    Interval,
    are_regions_equal,
    compute_relative_region,
    create_full_region,
)
from nestjit.analysis.indices import compute_shape, get_symbol_value
from nestjit.dialects import is_pure
from nestjit.ir.core import Op, Value
from nestjit.ir.index import Index
from nestjit.transforms import build
from nestjit.transforms.insertion_point import InsertionPoint
from nestjit.transforms.poison_flags import drop_reassociated_flags
from nestjit.transforms.rewriter import Rewriter, fail_match
from nestjit.transforms.tiling.code_motion import make_operands_dominate_loop
from nestjit.transforms.tiling.interface import TileSlices, TilingInterface
from nestjit.transforms.tiling.nest import TileLoopNest
from nestjit.transforms.tiling.registry import get_tiling_interface, is_tileable


class _YieldedTile(NamedTuple):
    """The tile of a loop result that is complete at the end of each iteration of `loops`."""

    write: TileWrite
    loops: list[Op]
    region: HyperRectangle


def fuse_consumer(consumer: Op, loop: Op, rewriter: Rewriter) -> Op:
    """Fuse `consumer` into the nest under `loop`, which then also yields its results. Return the tiled consumer.

    `consumer` may read any number of results of `loop`, each of whose elements must be written exactly once.
    """
    if not is_tileable(consumer) or not is_pure(consumer):
        fail_match(consumer, "expected a tileable consumer on tensors without side effects")
    interface = get_tiling_interface(consumer)
    yielded_tiles = {
        position: _find_yielded_tile(consumer, value)
        for position, value in enumerate(interface.operands)
        if value.producer is loop
    }
    if not yielded_tiles:
        fail_match(consumer, f"it reads no result of the {loop.name}")
    nest = TileLoopNest(next(iter(yielded_tiles.values())).loops)
    equal_sizes = SizeEquivalences()
    equal_sizes.merge_classes(interface.get_equal_sizes())
    for position, yielded_tile in yielded_tiles.items():
        if yielded_tile.loops != nest.loops:
            fail_match(consumer, "its operand tiles are complete in different loops of the nest")
        if not equal_sizes.is_partition(yielded_tile.region, nest.loops, compute_shape(interface.operands[position])):
            fail_match(
                consumer, f"the {loop.name} is not proved to write each element of operand {position} exactly once"
            )
    induction_variables = get_loop_ranges(nest.loops) or []
    operand_intervals = {
        position: _get_tiled_intervals(yielded_tile.region, induction_variables)
        for position, yielded_tile in yielded_tiles.items()
    }
    tile = interface.get_tile_for_operands(operand_intervals)
    reassociated = _check_tile_order(interface, tile, nest)
    slices = interface.compute_slices_for_operands(operand_intervals)
    make_operands_dominate_loop(loop, consumer)
    tiled_op = _emit_tiled_consumer(interface, slices, nest, yielded_tiles, equal_sizes, rewriter)
    drop_reassociated_flags(tiled_op, reassociated)
    return tiled_op


def _find_yielded_tile(consumer: Op, result: Value) -> _YieldedTile:
    if (write := match_tile_write(result)) is None or (induction_variables := get_loop_ranges(write.loops)) is None:
        fail_match(consumer, f"the loop does not compute result {result.position} by inserting one tile per iteration")
    region = substitute_single_iteration_loops(write.region, induction_variables)
    loops = write.loops
    # Innermost loops in which the tile is invariant are reductions. The tile is complete only after them.
    while len(loops) > 1 and not _is_loop_variant(write.region, loops[-1]):
        loops.pop()
    return _YieldedTile(write, loops, region)


def _is_loop_variant(region: HyperRectangle, loop: Op) -> bool:
    return any(loop.defines(get_symbol_value(symbol)) for interval in region for symbol in interval.symbols)


def _get_tiled_intervals(region: HyperRectangle, induction_variables: Sequence[LoopRange]) -> dict[int, Interval]:
    """Return, by dimension, the intervals of `region` that depend on `induction_variables`."""
    symbols = {induction_variable.symbol for induction_variable in induction_variables}
    return {dimension: interval for dimension, interval in enumerate(region) if interval.symbols & symbols}


def _check_tile_order(interface: TilingInterface, tile: HyperRectangle, nest: TileLoopNest) -> list[int]:
    tile_order: list[tuple[int, Index]] = []
    for loop in nest.loops:
        for induction_variable in get_loop_ranges([loop]) or []:
            driven_loops = [
                index for index, interval in enumerate(tile) if induction_variable.symbol in interval.symbols
            ]
            if len(driven_loops) > 1:
                fail_match(
                    interface.op,
                    f"loops {driven_loops} share one induction variable, so off-diagonal tiles would be skipped",
                )
            if loop.name == "scf.forall":
                interface.check_parallel(driven_loops)
            tile_order += [
                (index, tile[index].size) for index in driven_loops if not tile_order or tile_order[-1][0] != index
            ]
    return interface.check_sequential_order(tile_order)


def _emit_tiled_consumer(
    interface: TilingInterface,
    slices: TileSlices,
    nest: TileLoopNest,
    yielded_tiles: dict[int, _YieldedTile],
    equal_sizes: SizeEquivalences,
    rewriter: Rewriter,
) -> Op:
    outer_point = InsertionPoint(nest.loops[0])
    body_point = outer_point.move_before(nest.innermost_terminator)
    regions = [*slices.input_slices, *slices.output_slices]
    precomputed = {}
    for position, yielded_tile in yielded_tiles.items():
        body_point.cache_slice_operands(yielded_tile.write.insertion)
        precomputed[position] = _extract_operand_tile(
            body_point, yielded_tile, regions[position], interface.operands[position]
        )
    iter_args = [
        nest.add_iter_arg(_build_init(outer_point, nest, output, region, equal_sizes))
        for output, region in zip(interface.build_consumer_destinations(outer_point, slices), slices.output_slices)
    ]
    tiled = slices.emit_tile(
        body_point, interface.get_operands_with_destinations([argument for argument, _ in iter_args]), precomputed
    )
    for value, (argument, _), region in zip(tiled.tiled_values, iter_args, slices.output_slices):
        nest.insert_tile(body_point, value, argument, region)
    rewriter.replace_results(interface.op, tiled.op, [result for _, result in iter_args])
    return tiled.op


def _extract_operand_tile(
    insertion_point: InsertionPoint, yielded_tile: _YieldedTile, read_region: HyperRectangle | None, operand: Value
) -> Value:
    """Return `read_region` of `operand`, extracted from the tile that the current iteration completes."""
    results = yielded_tile.write.results
    depth = len(yielded_tile.loops)
    if depth < len(results):
        value = insertion_point.create_slice(results[depth], yielded_tile.region)
    elif (value := yielded_tile.write.insertion.get_operand("source")).shaped_type.rank < len(yielded_tile.region):
        sizes = [interval.size for interval in yielded_tile.region]
        value = insertion_point.create_insert_slice(
            value, insertion_point.create_empty(sizes, value.shaped_type.element), create_full_region(sizes)
        )
    if read_region is None:
        return build.create_cast(insertion_point.builder, value, operand.type)
    # Along a tiled dimension, the consumer's tile reads exactly the yielded interval by construction.
    read_region = tuple(
        read_interval if yielded_interval.offset == 0 else yielded_interval
        for read_interval, yielded_interval in zip(read_region, yielded_tile.region)
    )
    return (
        value
        if are_regions_equal(read_region, yielded_tile.region)
        else insertion_point.create_slice(value, compute_relative_region(read_region, yielded_tile.region))
    )


def _build_init(
    insertion_point: InsertionPoint,
    nest: TileLoopNest,
    output: Value,
    output_slice: HyperRectangle,
    equal_sizes: SizeEquivalences,
) -> Value:
    """Return the initial value of the iter_arg for the consumer's `output`."""
    if output.producer is nest.loops[0]:
        return nest.loops[0].get_values("inits")[output.position]
    # Only the consumer implies that its sizes equal the loop extents. A full slice keeps that for the next fusion.
    union = compute_covered_region(output_slice, get_loop_ranges(nest.loops) or [])
    sizes = compute_shape(output)
    if (
        union is None
        or are_regions_equal(union, create_full_region(sizes))
        or not all(map(equal_sizes.is_full_extent, union, sizes))
    ):
        return output
    return build.create_cast(insertion_point.builder, insertion_point.create_slice(output, union), output.type)
