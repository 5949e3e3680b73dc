"""Partial reduction tiling: tiles reduce into partial results, which are merged after the loops."""

from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from nestjit.analysis.hyperrectangles import HyperRectangle, Interval
from nestjit.analysis.indices import compute_shape
from nestjit.dialects.linalg.bodies import are_bodies_equivalent
from nestjit.dialects.linalg.named import create_named_op
from nestjit.dialects.scalar import get_fastmath_flags
from nestjit.dialects.structured import get_identity_element
from nestjit.ir.affine import AffineExpr, AffineMap, Dim
from nestjit.ir.attributes import DenseArray
from nestjit.ir.builder import Builder
from nestjit.ir.core import Block, Op, Value
from nestjit.ir.index import ONE, ZERO, Index
from nestjit.ir.types import ScalarType
from nestjit.semantics.accumulation import get_accumulator_type
from nestjit.transforms import build, named_ops
from nestjit.transforms.insertion_point import InsertionPoint, rollback_on_failure
from nestjit.transforms.poison_flags import drop_poison_flags
from nestjit.transforms.rewrite_utils import require_structured_view
from nestjit.transforms.rewriter import Rewriter, fail_match
from nestjit.transforms.tiling.nest import TiledLoop, TileLoopNest, TilingOptions, get_tiled_loops
from nestjit.transforms.tiling.registry import get_structured_tiling_model
from nestjit.transforms.tiling.structured import StructuredTilingModel
from nestjit.transforms.widen_reduction import widen_reduction


class TiledReduction(NamedTuple):
    fills: Sequence[Op]
    op: Op
    merges: Sequence[Op]
    loops: Sequence[Op]


def get_combiner_identity(combiner: Op) -> float:
    """Return the identity element of `combiner`."""
    type_ = combiner.result.type
    name = combiner.name.removeprefix("arith.")
    assert isinstance(type_, ScalarType)
    if not get_fastmath_flags(combiner).isdisjoint(["nnan", "fast"]):
        name = {"maxnumf": "maximumf", "minnumf": "minimumf"}.get(name, name)
    return get_identity_element(name, type_)


def _join_dimensions[Item](
    output_items: Iterable[Item], partial_items: Iterable[Item], partials_first: bool
) -> tuple[Item, ...]:
    """Concatenate per-dimension items of the output and of the partial dimensions, in the partial result's order."""
    return (*partial_items, *output_items) if partials_first else (*output_items, *partial_items)


def tile_reduction(
    op: Op,
    tiling: TilingOptions,
    rewriter: Rewriter,
    *,
    partials_first: bool = False,
    reduction_dims: Collection[int] = (),
) -> TiledReduction:
    """Tile `op`, adding a dimension of partial results for each tiled reduction loop, and merge them after the loops.

    The new dimensions are innermost, or outermost with `partials_first`. In an `scf.forall`, each tile reduces into its
    own element. In `scf.for` loops, each index within a tile does, so the tiled op is parallel along that loop.
    If `reduction_dims` is not empty, only those loops get a partial dimension.

    Sums and products of f16 and bf16 have partial results and merges in f32, and are rounded once after the merge.
    """
    interface = get_structured_tiling_model(op)
    tiled_loops = get_tiled_loops(interface, tiling)
    reduction_loops = [loop for loop, is_reduction in enumerate(interface.view.is_reduction) if is_reduction]
    if invalid_loops := sorted(set(reduction_dims).difference(reduction_loops)):
        fail_match(op, f"expected one of the reduction loops {reduction_loops}, got loop {invalid_loops[0]}")
    split_loops = [tiled_loop for tiled_loop in tiled_loops if tiled_loop.loop in (reduction_dims or reduction_loops)]
    combiners = _check_legality(interface, tiled_loops, split_loops, tiling.parallel)
    with rollback_on_failure(op) as outer_point:
        partial_sizes = [
            _compute_tile_count(tiled_loop) if tiling.parallel else tiled_loop.tile_size for tiled_loop in split_loops
        ]
        inits = [
            build_identity_tensor(
                outer_point, _join_dimensions(compute_shape(output), partial_sizes, partials_first), combiner
            )
            for output, combiner in zip(interface.outputs, combiners)
        ]
        nest = TileLoopNest.create(outer_point, tiled_loops, tiling)
        tile = nest.get_tile(interface, tiled_loops)
        body_point = outer_point.move_before(nest.innermost_terminator)
        slices = interface.compute_slices(tile)
    if (widened := _widen_accumulators(op, rewriter)) is not op:
        op, outer_point, interface = widened, outer_point.move_before(widened), get_structured_tiling_model(widened)
        slices = interface.compute_slices(tile)
    induction_variables = dict(zip(tiled_loops, nest.induction_variables))
    partial_intervals = [
        _get_partial_interval(tiled_loop, induction_variables[tiled_loop], tile, tiling.parallel)
        for tiled_loop in split_loops
    ]
    regions = [_join_dimensions(region, partial_intervals, partials_first) for region in slices.output_slices]
    partial_dimensions = [
        range(len(partial_intervals)) if partials_first else range(len(region) - len(partial_intervals), len(region))
        for region in regions
    ]
    arguments, results = zip(*map(nest.add_iter_arg, inits))
    # A tile of an scf.forall has one partial element, so a rank-reducing slice keeps the rank of the outputs.
    partial_slices = [
        body_point.create_slice(argument, region, dimensions if tiling.parallel else ())
        for argument, region, dimensions in zip(arguments, regions, partial_dimensions)
    ]
    partial_op = slices.emit_tile(
        body_point, interface.operands, dict(enumerate(partial_slices, start=len(interface.inputs)))
    ).op
    if not tiling.parallel:
        partial_op = _convert_to_parallel_loops(
            partial_op, [tiled_loop.loop for tiled_loop in split_loops], partials_first
        )
    # The combiners get new operands: the identity, and partial results that the original order never computed.
    for yielded in partial_op.body.terminator.operands:
        assert yielded.producer is not None
        drop_poison_flags(yielded.producer)
    for value, argument, region in zip(partial_op.results, arguments, regions):
        nest.insert_tile(body_point, value, argument, region)
    merges = [
        build_merge(outer_point, *merge_arguments)
        for merge_arguments in zip(results, partial_dimensions, interface.outputs, combiners)
    ]
    rewriter.replace_results(op, partial_op, [merge.result for merge in merges])
    return TiledReduction([init.producer for init in inits if init.producer], partial_op, merges, nest.loops)


def _check_legality(
    interface: StructuredTilingModel, tiled_loops: Sequence[TiledLoop], split_loops: Sequence[TiledLoop], parallel: bool
) -> list[Op]:
    """Raise `TransformError` unless the op can be tiled into partial results. Return the combiner of each output."""
    op, view = interface.op, interface.view
    if not op.results:
        fail_match(op, "partial reduction tiling requires tensor outputs, got memrefs")
    if not split_loops:
        fail_match(op, "none of its reduction loops is tiled")
    if parallel:
        interface.check_parallel(
            [
                tiled_loop.loop
                for tiled_loop in tiled_loops
                if tiled_loop not in split_loops and not tiled_loop.is_single_tile
            ]
        )
    combiners = [combiner for output in range(len(view.outputs)) if (combiner := view.find_combiner(output))]
    if len(combiners) < len(view.outputs):
        fail_match(op, "an output has no recognized combiner, so partial results cannot be merged")
    return combiners


def _widen_accumulators(op: Op, rewriter: Rewriter) -> Op:
    """Apply `widen_reduction`, but keep the name and attributes of `op` if that op can express the widened body."""
    name, attributes = op.name, dict(op.attributes)
    generic = widen_reduction(op, rewriter)
    if generic is op:
        return op
    builder = Builder.create_before(generic)
    if name in ("linalg.generic", "linalg.reduce"):
        types = [result.type for result in generic.results]
        named_op = builder.create(name, generic.groups, types, attributes, [generic.body.clone({})])
    else:
        named_op = create_named_op(
            builder, name, generic.get_values("inputs"), generic.get_values("outputs"), attributes
        )
        if not are_bodies_equivalent(named_op.body, generic.body):
            named_op.erase()
            return generic
    rewriter.replace(generic, named_op)
    return named_op


def _compute_tile_count(tiled_loop: TiledLoop) -> Index:
    return tiled_loop.extent.ceildiv(tiled_loop.tile_size) if tiled_loop.tile_count is None else tiled_loop.tile_count


def _get_partial_interval(
    tiled_loop: TiledLoop, induction_variable: Index, tile: HyperRectangle, parallel: bool
) -> Interval:
    if not parallel:
        return Interval(ZERO, tile[tiled_loop.loop].size)
    return Interval(induction_variable // tiled_loop.step, ONE)


def build_identity_tensor(insertion_point: InsertionPoint, sizes: Sequence[Index], combiner: Op) -> Value:
    element_type = get_accumulator_type(combiner.name, combiner.result.type)
    empty = insertion_point.create_empty(sizes, element_type)
    return named_ops.build_fill(
        insertion_point.builder,
        build.create_constant(insertion_point.builder, get_combiner_identity(combiner), element_type),
        empty,
    )


def _convert_to_parallel_loops(op: Op, loops: Sequence[int], partials_first: bool) -> Op:
    """Rebuild `op`, whose outputs have a new dimension for each of `loops`, as a generic with those loops parallel."""
    view = require_structured_view(op)
    partial_exprs: list[AffineExpr] = [Dim(loop) for loop in loops]
    maps = [
        AffineMap(view.loop_count, 0, _join_dimensions(map_.results, partial_exprs, partials_first))
        for map_ in view.output_maps
    ]
    is_reduction = [is_reduction_loop and loop not in loops for loop, is_reduction_loop in enumerate(view.is_reduction)]
    maps = [*view.input_maps, *maps]
    generic = build.create_generic(
        Builder.create_before(op), view.inputs, view.outputs, maps, is_reduction, op.body.clone({})
    )
    op.erase()
    return generic


def build_merge(
    insertion_point: InsertionPoint, partials: Value, partial_dimensions: range, output: Value, combiner: Op
) -> Op:
    element_type = output.shaped_type.element
    body = Block([element_type, element_type])
    body_builder = Builder(body, None, combiner.location)
    combined = body_builder.create(combiner.name, {"operands": body.arguments}, [element_type], combiner.attributes)
    drop_poison_flags(combined)
    body_builder.create("linalg.yield", {"operands": combined.results})
    shape = list(output.shaped_type.shape)
    shape[partial_dimensions.start : partial_dimensions.start] = partials.shaped_type.shape[
        partial_dimensions.start : partial_dimensions.stop
    ]
    partials = build.create_cast(insertion_point.builder, partials, output.shaped_type.with_shape(shape))
    attributes = {"dimensions": DenseArray(tuple(partial_dimensions))}
    operands = {"inputs": partials, "outputs": output}
    return insertion_point.builder.create("linalg.reduce", operands, [output.type], attributes, [body])
