"""Packing the operands of a structured op into blocks, and permuting the dimensions of those blocks."""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from nestjit.analysis.hyperrectangles import is_multiple
from nestjit.analysis.indices import compute_shape, expand_index
from nestjit.analysis.packing import PackLayout
from nestjit.analysis.structured import has_memref_operand
from nestjit.dialects import Trait, has_trait
from nestjit.dialects.structured import StructuredOp
from nestjit.ir.affine import AffineMap, Dim, collect_dims
from nestjit.ir.attributes import DenseArray
from nestjit.ir.builder import Builder
from nestjit.ir.core import Mixed, Op, Operands, Value
from nestjit.ir.errors import TransformError
from nestjit.ir.index import ZERO, Index, maximum
from nestjit.ir.types import FloatType, Type, get_element_type
from nestjit.transforms import build
from nestjit.transforms.generalize import generalize_named_op
from nestjit.transforms.insertion_point import InsertionPoint
from nestjit.transforms.interchange import interchange_generic_op
from nestjit.transforms.padding import check_extra_iterations
from nestjit.transforms.poison_flags import drop_poison_flags, drop_reassociated_flags
from nestjit.transforms.rewrite_utils import get_defining_op, replace_index_ops, require_structured_view
from nestjit.transforms.rewriter import Rewriter, fail_match
from nestjit.transforms.tiling.reduction import get_combiner_identity
from nestjit.transforms.tiling.registry import get_structured_tiling_model


class TransposedPack(NamedTuple):
    op: Op
    pack: Op
    unpack: Op | None


class _PackingPlan(NamedTuple):
    packed_dimensions: list[dict[int, int]]
    """For each operand, the dimension that each packed loop indexes."""
    padded_loops: list[int]
    padding_values: list[float]
    reassociated_outputs: list[int]


def pack_operands(op: Op, sizes: Sequence[Mixed], rewriter: Rewriter) -> Op:
    """Split each loop with a nonzero size into an outer loop and a new innermost one, over packed operands."""
    loop_count = require_structured_view(op).loop_count
    if len(sizes) != loop_count:
        fail_match(op, f"expected {loop_count} packed sizes, one per loop, got {len(sizes)}")
    tile_sizes = _get_tile_sizes(op, dict(enumerate(sizes)))
    return _apply_packing(op, tile_sizes, _plan_packing(op, tile_sizes), rewriter)


def pack_contraction(
    op: Op, sizes: Sequence[Mixed], multiples: Sequence[int], order: Sequence[int], rewriter: Rewriter
) -> Op:
    """Make the innermost M, N and K loops of `op` its last three, at the positions `order`, and pack them by `sizes`.

    A loop with a nonzero entry in `multiples` becomes one block, whose size is rounded up to that multiple.
    """
    interface = get_structured_tiling_model(op)
    loops = _find_matmul_loops(interface.view)
    tile_sizes = _get_tile_sizes(op, dict(zip(loops, sizes)))
    for loop, multiple in zip(loops, multiples):
        if multiple < 0:
            fail_match(op, f"expected a non-negative padding multiple for loop {loop}, got {multiple}")
        if multiple:
            tile_sizes[loop] = maximum(interface.extents[loop].ceildiv(multiple), 1) * multiple
    _plan_packing(op, tile_sizes)  # A failure must leave the IR unchanged.
    permutation = [loop for loop in range(interface.view.loop_count) if loop not in loops]
    permutation += [loops[order.index(position)] for position in range(len(loops))]
    interface.check_reassociation(lambda nested: [loop for loop in permutation if loop in nested] == nested)
    generic = generalize_named_op(op, rewriter)
    interchange_generic_op(generic, permutation)
    tile_sizes = {position: tile_sizes[loop] for position, loop in enumerate(permutation) if loop in tile_sizes}
    return _apply_packing(generic, tile_sizes, _plan_packing(generic, tile_sizes), rewriter)


def _find_matmul_loops(view: StructuredOp) -> list[int]:
    if (len(view.inputs), len(view.outputs)) != (2, 1):
        fail_match(view.op, f"expected 2 inputs and 1 output, got {len(view.inputs)} and {len(view.outputs)}")
    lhs, rhs, output = ({expr.position for expr in map_.results if isinstance(expr, Dim)} for map_ in view.maps)
    candidates = {"M": (lhs & output) - rhs, "N": (rhs & output) - lhs, "K": (lhs & rhs) - output}
    for name, loops in candidates.items():
        if not loops:
            fail_match(view.op, f"no loop indexes the operands as the {name} loop of a matmul does")
    return [max(loops) for loops in candidates.values()]


def _get_tile_sizes(op: Op, sizes: Mapping[int, Mixed]) -> dict[int, Index]:
    tile_sizes = {}
    for loop, size in sizes.items():
        if isinstance(size, Value) and not size.dominates(op):
            fail_match(op, f"the packed size of loop {loop} is not defined before it")
        index = expand_index(size)
        if (index.constant or 0) < 0:
            fail_match(op, f"expected a non-negative packed size for loop {loop}, got {index.constant}")
        if index != ZERO:
            tile_sizes[loop] = maximum(index, 1)
    return tile_sizes


def _plan_packing(op: Op, tile_sizes: Mapping[int, Index]) -> _PackingPlan:
    """Raise `TransformError` unless the loops in `tile_sizes` can be packed."""
    interface = get_structured_tiling_model(op)
    view = interface.view
    if not op.results or has_memref_operand(view):
        fail_match(op, "packing requires tensor operands, got memrefs")
    packed_dimensions = []
    for position, map_ in enumerate(view.maps):
        dimensions = {}
        for loop in tile_sizes:
            exprs = [expr for expr in map_.results if loop in collect_dims(expr)]
            if exprs == [Dim(loop)]:
                dimensions[loop] = map_.results.index(Dim(loop))
            elif exprs:
                fail_match(
                    op, f"cannot pack loop {loop}: operand {position} is indexed by {map_}, expected a single d{loop}"
                )
        packed_dimensions.append(dimensions)
    padded_loops = [loop for loop, size in tile_sizes.items() if not is_multiple(interface.extents[loop], size)]
    reassociated = interface.check_reassociation(lambda loops: tile_sizes.keys().isdisjoint(loops[:-1]))
    return _PackingPlan(packed_dimensions, padded_loops, _choose_padding_values(view, padded_loops), reassociated)


def _choose_padding_values(view: StructuredOp, padded_loops: Collection[int]) -> list[float]:
    """Return a padding value for each operand that keeps the results: zero, or else the identity of a combiner."""
    zeros: list[float] = [0] * len(view.operands)
    combiner = view.find_combiner(0)
    try:
        check_extra_iterations(view, padded_loops, zeros)
    except TransformError:
        if combiner is None:
            raise
    else:
        return zeros
    identities = [_get_identity_as(combiner, get_element_type(operand.type)) for operand in view.operands]
    check_extra_iterations(view, padded_loops, identities)
    return identities


def _get_identity_as(combiner: Op, type_: Type) -> float:
    """Return the identity of `combiner` if `type_` can represent it, or else zero."""
    both_floats = isinstance(type_, FloatType) and isinstance(combiner.result.type, FloatType)
    return get_combiner_identity(combiner) if both_floats or type_ == combiner.result.type else 0


def _apply_packing(op: Op, tile_sizes: Mapping[int, Index], plan: _PackingPlan, rewriter: Rewriter) -> Op:
    view, insertion_point = require_structured_view(op), InsertionPoint(op)
    inner_loops = {loop: view.loop_count + position for position, loop in enumerate(tile_sizes)}
    is_reduction = [*view.is_reduction, *(view.is_reduction[loop] for loop in tile_sizes)]
    operands, maps = [], []
    for operand, map_, dimensions, padding in zip(
        view.operands, view.maps, plan.packed_dimensions, plan.padding_values
    ):
        layout = {dimension: tile_sizes[loop] for loop, dimension in dimensions.items()}
        is_padded = not dimensions.keys().isdisjoint(plan.padded_loops)
        operands.append(
            _create_pack(insertion_point, operand, layout, padding if is_padded else None) if layout else operand
        )
        maps.append(AffineMap(len(is_reduction), 0, (*map_.results, *(Dim(inner_loops[loop]) for loop in dimensions))))
    input_count = len(view.inputs)
    packed = build.create_generic(
        insertion_point.builder, operands[:input_count], operands[input_count:], maps, is_reduction, view.body.clone({})
    )
    drop_reassociated_flags(packed, plan.reassociated_outputs)
    for body_op in packed.body.walk() if plan.padded_loops else ():
        drop_poison_flags(body_op)

    def build_original_index(builder: Builder, loop: int) -> Index:
        outer = build.create_symbolic_linalg_index(builder, loop)
        if loop not in tile_sizes:
            return outer
        return outer * tile_sizes[loop] + build.create_symbolic_linalg_index(builder, inner_loops[loop])

    replace_index_ops(packed, build_original_index, rewriter)
    results = [
        result if init is output else _create_unpack(insertion_point.builder, result, init, output)
        for result, init, output in zip(packed.results, operands[input_count:], view.outputs)
    ]
    rewriter.replace_results(op, packed, results)
    return packed


def _create_pack(
    insertion_point: InsertionPoint, source: Value, tile_sizes: Mapping[int, Index], padding: float | None
) -> Value:
    element_type, builder = source.shaped_type.element, insertion_point.builder
    outer_sizes = [size.ceildiv(tile_sizes.get(dimension, 1)) for dimension, size in enumerate(compute_shape(source))]
    dest = insertion_point.create_empty([*outer_sizes, *tile_sizes.values()], element_type)
    operands: Operands = {
        "source": source,
        "dest": dest,
        "padding_value": [] if padding is None else [build.create_constant(builder, padding, element_type)],
        "inner_tiles": insertion_point.materialize_indices(tile_sizes.values()),
    }
    return builder.create_value("linalg.pack", operands, dest.type, {"inner_dims_pos": DenseArray(tuple(tile_sizes))})


def _create_unpack(builder: Builder, source: Value, packed_init: Value, dest: Value) -> Value:
    pack = packed_init.producer
    assert pack is not None
    operands: Operands = {"source": source, "dest": dest, "inner_tiles": pack.get_mixed_values("inner_tiles")}
    return builder.create_value("linalg.unpack", operands, dest.type, pack.attributes)


def transpose_pack(
    relayout: Op, op: Op, outer_permutation: Sequence[int], inner_permutation: Sequence[int], rewriter: Rewriter
) -> TransposedPack:
    """Permute the packed dimensions of the operand of `op` that `relayout` packs, or of the result that it unpacks."""
    view = require_structured_view(op)
    pack, position = _find_packed_operand(relayout, view)
    output_index = position - len(view.inputs)
    unpack = _find_unpack(op.results[output_index], pack) if output_index >= 0 else None
    layout = PackLayout.from_op(pack)
    permutations = []
    for name, permutation, rank in (
        ("outer", outer_permutation, layout.rank),
        ("inner", inner_permutation, len(layout.tile_sizes)),
    ):
        if permutation and len(permutation) != rank:
            fail_match(relayout, f"expected an {name} permutation of {rank} dimensions, got {list(permutation)}")
        permutations.append(permutation or range(rank))
    outer, inner = permutations
    order = [*outer, *(layout.rank + dimension for dimension in inner)]

    generic = generalize_named_op(op, rewriter)
    insertion_point = InsertionPoint(pack)
    dest = pack.get_operand("dest")
    packed_type = dest.shaped_type.with_shape(_permute(dest.shaped_type.shape, order))
    empty = insertion_point.create_empty(_permute(compute_shape(dest), order), packed_type.element)
    pack.set_operands(dest=build.create_cast(insertion_point.builder, empty, packed_type))
    rewriter.erase_if_dead(dest.producer)
    pack.result.type = packed_type
    for permuted_op in filter(None, (pack, unpack)):
        permuted_op.set_operands(inner_tiles=_permute(permuted_op.get_mixed_values("inner_tiles"), inner))
        permuted_op.attributes["inner_dims_pos"] = DenseArray(_permute(list(layout.tile_sizes), inner))
        if outer_permutation:
            permuted_op.attributes["outer_dims_perm"] = DenseArray(_permute(layout.outer_permutation, outer))
    maps = list(view.maps)
    maps[position] = AffineMap(view.loop_count, 0, _permute(maps[position].results, order))
    generic.attributes["indexing_maps"] = tuple(maps)
    if unpack is not None:
        generic.results[output_index].type = packed_type
    return TransposedPack(generic, pack, unpack)


def _permute[Item](items: Sequence[Item], permutation: Sequence[int]) -> tuple[Item, ...]:
    return tuple(items[position] for position in permutation)


def _find_packed_operand(relayout: Op, view: StructuredOp) -> tuple[Op, int]:
    """Return the `linalg.pack` that corresponds to `relayout`, and its position among the operands of `view`."""
    if not has_trait(relayout, Trait.RELAYOUT) or not relayout.results:
        fail_match(relayout, "expected a linalg.pack or linalg.unpack on tensors")
    pack: Op | None = relayout
    if relayout.name == "linalg.unpack":
        source = relayout.get_operand("source")
        if source.producer is not view.op:
            fail_match(relayout, f"its source is not a result of the {view.op.name}")
        pack = get_defining_op(view.outputs[source.position], "linalg.pack")
    if pack is None:
        fail_match(view.op, "the output that is unpacked is not the result of a linalg.pack")
    if pack.result.users != [view.op] or view.operands.count(pack.result) != 1:
        fail_match(pack, f"expected a single use of its result, by the {view.op.name}")
    return pack, view.operands.index(pack.result)


def _find_unpack(result: Value, pack: Op) -> Op:
    unpack = result.users[0] if len(result.users) == 1 else None
    if unpack is None or unpack.name != "linalg.unpack" or unpack.get_operand("source") is not result:
        fail_match(pack, "it packs an output, so the result's only use must be a linalg.unpack")
    if not PackLayout.from_op(unpack).is_same_layout(PackLayout.from_op(pack)):
        fail_match(unpack, "its layout differs from that of the linalg.pack of the output")
    return unpack
