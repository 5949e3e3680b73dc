"""The transform ops that tile, with or without fusing producers."""

from collections.abc import Callable, Sequence
from functools import partial

from nestjit.dialects import get_property
from nestjit.ir.attributes import as_integers
from nestjit.ir.core import Mixed, Op
from nestjit.ir.errors import UnsupportedError
from nestjit.ir.limits import MAX_REGION_DEPTH
from nestjit.script.steps import ResultOps, StepContext, StepResults, register_step, register_step_per_target
from nestjit.transforms.rewriter import Rewriter, fail_match
from nestjit.transforms.tiling import (
    TileAndFuseResult,
    TiledOp,
    TilingOptions,
    get_tiling_interface,
    split_op,
    tile_and_fuse,
    tile_op,
    tile_reduction,
)

type _Rewrite = Callable[[Op, TilingOptions, Rewriter], TiledOp | TileAndFuseResult]


def _get_sizes(context: StepContext, name: str, target_index: int) -> list[Mixed]:
    """Return the sizes in the operand group `name`, or those in the single handle `packed_<name>`."""
    packed_sizes = [
        context.convert_to_size(item)
        for handle in context.op.get_values(f"packed_{name}")
        for item in context.get_payload(handle)
    ]
    return packed_sizes or context.get_sizes(name, target_index)


def _check_nesting_depth(op: Op, tiling: TilingOptions) -> None:
    """Raise `UnsupportedError` if tiling `op` would nest regions deeper than the parser accepts."""
    new_loop_count = 1 if tiling.parallel else sum(size != 0 for size in tiling.sizes)
    if len(list(op.iter_ancestors())) + new_loop_count >= MAX_REGION_DEPTH:
        raise UnsupportedError(f"tiling {op.name} would nest regions more than {MAX_REGION_DEPTH} deep", op.location)


def _tile_targets(
    context: StepContext, get_tiling: Callable[[int], TilingOptions], rewrite: _Rewrite = tile_op
) -> StepResults:
    """Tile each target by `get_tiling(index)`. Read all sizes first, since a rewrite can replace their producers."""

    def tile_target(op: Op, tiling: TilingOptions) -> list[ResultOps]:
        loop_count = len(get_tiling_interface(op).extents)
        if not tiling.parallel and any(size != 0 for size in tiling.sizes[loop_count:]):
            fail_match(op, f"expected at most {loop_count} tile sizes, one per loop, got {len(tiling.sizes)}")
        _check_nesting_depth(op, tiling)
        tiled = rewrite(op, tiling, context.rewriter)
        # A result stays empty if its loop was not created, as for a size parameter of zero.
        missing_loop_count = len(context.op.results) - 1 - len(tiled.loops)
        return [tiled.op, *tiled.loops, *[None] * missing_loop_count]

    targets = context.get_targets()
    tilings = [get_tiling(target_index) for target_index in range(len(targets))]
    return context.concatenate_results(map(tile_target, targets, tilings))


def _build_forall_tiling(context: StepContext, thread_counts: Sequence[Mixed], sizes: Sequence[Mixed]) -> TilingOptions:
    return TilingOptions(
        thread_counts or sizes,
        parallel=True,
        by_count=bool(thread_counts),
        mapping=context.op.attributes.get("mapping"),
    )


@register_step("structured.tile_using_for", consumes=["target"])
def tile_using_for(context: StepContext) -> StepResults:
    return _tile_targets(
        context,
        lambda target_index: TilingOptions(
            context.get_sizes("tile_sizes", target_index), interchange=context.get_integers("interchange")
        ),
    )


@register_step("structured.tile_using_forall", consumes=["target"])
def tile_using_forall(context: StepContext) -> StepResults:
    def get_tiling(target_index: int) -> TilingOptions:
        return _build_forall_tiling(
            context, _get_sizes(context, "num_threads", target_index), _get_sizes(context, "tile_sizes", target_index)
        )

    return _tile_targets(context, get_tiling)


@register_step("structured.fuse", consumes=["target"])
def tile_and_fuse_producers(context: StepContext) -> StepResults:
    def get_tiling(target_index: int) -> TilingOptions:
        entries = _get_sizes(context, "tile_interchange", target_index)
        order = [entry for entry in entries if isinstance(entry, int)]
        if len(order) != len(entries):
            context.fail("interchange must contain only integers or parameters, got a handle to payload IR")
        return TilingOptions(
            _get_sizes(context, "tile_sizes", target_index), context.get_flag("use_forall"), interchange=order
        )

    return _tile_targets(context, get_tiling, partial(tile_and_fuse, through_views=context.get_flag("apply_cleanup")))


def _tile_with_static_sizes(context: StepContext, rewrite: _Rewrite, parallel: bool) -> StepResults:
    """Tile all targets with the sizes in the op's attributes, as the ops of MLIR's test dialect do."""
    order = as_integers(get_property(context.op, "interchange") or get_property(context.op, "tile_interchange") or ())
    tiling = TilingOptions(
        context.get_integers("tile_sizes"), parallel, interchange=order, mapping=get_property(context.op, "mapping")
    )
    return _tile_targets(context, lambda _: tiling, rewrite)


@register_step("test.tile_using_forall", consumes=["target"])
def tile_using_static_forall(context: StepContext) -> StepResults:
    return _tile_with_static_sizes(context, tile_op, parallel=True)


@register_step("test.fuse_using_forall", consumes=["target"])
def fuse_using_forall(context: StepContext) -> StepResults:
    return _tile_with_static_sizes(context, tile_and_fuse, parallel=True)


@register_step("test.fuse_and_yield", consumes=["target"])
def fuse_and_yield_producers(context: StepContext) -> StepResults:
    return _tile_with_static_sizes(
        context, partial(tile_and_fuse, yield_producers=True), parallel=context.get_flag("use_forall")
    )


def _tile_reduction(context: StepContext, op: Op, tiling: TilingOptions) -> list[ResultOps]:
    _check_nesting_depth(op, tiling)
    tiled = tile_reduction(op, tiling, context.rewriter, reduction_dims=context.get_integers("reduction_dims"))
    return [*tiled.fills, tiled.op, *tiled.merges, tiled.loops[0]]


@register_step_per_target("structured.tile_reduction_using_for")
def tile_reduction_using_for(context: StepContext, op: Op) -> list[ResultOps]:
    return _tile_reduction(context, op, TilingOptions(context.get_integers("tile_sizes")))


@register_step_per_target("structured.tile_reduction_using_forall")
def tile_reduction_using_forall(context: StepContext, op: Op) -> list[ResultOps]:
    return _tile_reduction(
        context,
        op,
        _build_forall_tiling(context, context.get_integers("num_threads"), context.get_integers("tile_sizes")),
    )


@register_step("structured.split", consumes=["target"])
def split_targets(context: StepContext) -> StepResults:
    dimension = context.get_integer("dimension")
    targets = context.get_targets()
    split_points = [
        context.convert_to_size(item)
        for handle in context.op.get_values("dynamic_chunk_sizes")
        for item in context.get_payload(handle)
    ]
    if not context.op.get_values("dynamic_chunk_sizes"):
        split_points = [context.get_integer("static_chunk_sizes")] * len(targets)
    if not targets:
        return [[]]
    if context.get_flag("multiway"):
        split_ops = [context.get_single_op()]
        for length in split_points:
            split_ops[-1:] = split_op(split_ops[-1], dimension, length, context.rewriter)
        return [split_ops]
    if len(split_points) != len(targets):
        context.fail(f"expected {len(targets)} split points, one per target, got {len(split_points)}")
    split_ops_per_target = [
        split_op(op, dimension, split_point, context.rewriter) for op, split_point in zip(targets, split_points)
    ]
    return [
        [split_ops[0] for split_ops in split_ops_per_target]
        + [upper_op for split_ops in split_ops_per_target for upper_op in split_ops[1:]]
    ]
