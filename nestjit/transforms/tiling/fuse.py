"""Tile-and-fuse of an op with its producers, and fusion of producers into a containing op."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext, suppress
from typing import NamedTuple

from nestjit.dialects import Trait, has_trait
from nestjit.ir.core import Op
from nestjit.ir.errors import TransformError
from nestjit.transforms.bubble import bubble_up_slice
from nestjit.transforms.rewriter import Rewriter, fail_match
from nestjit.transforms.tiling.code_motion import program_order_key
from nestjit.transforms.tiling.loops import tile_op
from nestjit.transforms.tiling.nest import TilingOptions
from nestjit.transforms.tiling.producers import ProducerFusion, check_movable, find_slice_ops
from nestjit.transforms.tiling.registry import get_tiling_interface, is_tileable


class TileAndFuseResult(NamedTuple):
    op: Op
    """The tiled root op."""
    loops: Sequence[Op]
    producers: Sequence[tuple[Op, Op]]
    """Pairs of a fused producer, which is erased unless it has other users, and its tiled op."""
    failures: Sequence[tuple[Op, TransformError]]
    """Pairs of a producer that could not be fused and the error that gives the reason."""


def tile_and_fuse(
    op: Op,
    tiling: TilingOptions,
    rewriter: Rewriter,
    *,
    through_views: bool = False,
    yield_producers: bool = False,
    should_fuse: Callable[[Op, Op], bool] = lambda producer, slice_op: True,
) -> TileAndFuseResult:
    """Tile `op`, and transitively fuse into the loops each producer for which `should_fuse` holds and fusion is legal.

    `through_views` also fuses through slices, casts and reshapes. With `yield_producers`, the loops also yield the
    producer results that later ops use, so that they are not computed twice.
    """
    interface = get_tiling_interface(op)
    root, loops = tile_op(op, tiling, rewriter)
    if not loops:
        return TileAndFuseResult(root, loops, [], [])
    fusion = ProducerFusion(loops[0], rewriter)
    view_ops = []
    failures = []
    fusion.equal_sizes.merge_classes(interface.get_equal_sizes())
    # Depth first and in program order, so that a tile dominates all the slices that could share it.
    worklist = find_slice_ops(root.operands, interface.operands)[::-1]
    while worklist:
        slice_op = worklist.pop()
        producer = fusion.get_untiled_source(slice_op).producer
        if producer is None:
            continue
        if is_tileable(producer) and should_fuse(producer, slice_op):
            try:
                producer_tile = fusion.fuse_slice(slice_op)
                worklist += producer_tile.slice_ops[::-1] if producer_tile else []
            except TransformError as refusal:
                failures.append((producer, refusal))
        elif (
            through_views
            and (new_slice := bubble_up_slice(slice_op, fusion.get_insertion_point(slice_op), rewriter)) is not None
        ):
            worklist.append(new_slice)
            view_ops.append(producer)
    if yield_producers:
        for producer_tile in fusion.tiles:
            fusion.yield_results(producer_tile)
    fusion.erase_unused_producers([producer_tile.producer for producer_tile in fusion.tiles] + view_ops)
    return TileAndFuseResult(
        root, loops, [(producer_tile.producer, producer_tile.tiled.op) for producer_tile in fusion.tiles], failures
    )


def fuse_producers_into(producers: Sequence[Op], container: Op, rewriter: Rewriter) -> list[Op]:
    """Fuse `producers` into `container`: a tile for each slice of a result, and a clone for any other use.

    Return the new ops. Producers are checked and fused one at a time.
    """
    fusion = ProducerFusion(container, rewriter)
    ordered_producers = list(dict.fromkeys(producers))
    for producer in ordered_producers:
        if container.contains(producer) or producer.contains(container):
            fail_match(producer, f"expected a producer that neither contains nor is nested in the {container.name}")
        check_movable(producer)
    # Reverse program order, because fusing a producer creates uses of its own producers in the container.
    ordered_producers.sort(key=program_order_key, reverse=True)
    consumers = {container}
    for producer in ordered_producers:
        if all(consumers.isdisjoint([user, *user.iter_ancestors()]) for user in _get_users(producer)):
            fail_match(producer, f"the {container.name} does not use it")
        consumers.add(producer)
    new_ops = [op for producer in ordered_producers for op in _fuse_uses(producer, fusion)]
    fusion.erase_unused_producers(list(producers))
    return new_ops


def _get_users(op: Op) -> list[Op]:
    return list(dict.fromkeys(user for result in op.results for user in result.users))


def _get_users_within(op: Op, container: Op) -> list[Op]:
    return [user for user in _get_users(op) if container.contains(user)]


def _fuse_uses(producer: Op, fusion: ProducerFusion) -> list[Op]:
    container = fusion.container
    previous_tile_count = len(fusion.tiles)
    users = _get_users_within(producer, container)
    if container in users:
        # If other uses can be fused, a failure here is not an error: the original producer stays for this use.
        with suppress(TransformError) if len(users) > 1 else nullcontext():
            _fuse_initial_value(producer, fusion)
    slice_ops = [user for user in users if user.name == "tensor.extract_slice" and is_tileable(producer)]
    for slice_op in sorted(slice_ops, key=program_order_key):
        with suppress(TransformError):  # On failure, the slice reads an untiled clone.
            fusion.fuse_slice(slice_op, allow_surplus=True)
    tiles = fusion.tiles[previous_tile_count:]
    for producer_tile in tiles:
        fusion.yield_results(producer_tile)
    remaining_users = [user for user in _get_users_within(producer, container) if user is not container]
    clones = [
        _clone_for_user(user, producer) for user in remaining_users if not (tiles and has_trait(user, Trait.SHAPED_DIM))
    ]
    return [producer_tile.tiled.op for producer_tile in tiles] + clones


def _fuse_initial_value(producer: Op, fusion: ProducerFusion) -> None:
    for op in fusion.container.walk():
        is_iter_arg_slice = op.name == "tensor.extract_slice" and op.get_operand("source").producer is None
        if is_iter_arg_slice and fusion.get_untiled_source(op).producer is producer:
            fusion.fuse_slice(op)
            return
    fail_match(producer, f"it is an operand of the {fusion.container.name}, which extracts no slice of it")


def _clone_for_user(user: Op, producer: Op) -> Op:
    anchor = next(user.iter_ancestors()) if user.name == "tensor.parallel_insert_slice" else user
    clone = anchor.block.insert(producer.clone(), anchor)
    user.remap_operands(dict(zip(producer.results, clone.results)))
    return clone
