"""Lowering the ops that load and store vectors, and `vector.mask`."""

from collections.abc import Sequence
from functools import partial, reduce

from nestjit.analysis.strided_views import SliceSpec
from nestjit.dialects.vector.masks import get_enclosing_mask, get_masked_op
from nestjit.dialects.vector.memory import (
    TRANSFER_OPS,
    get_base,
    get_base_dimensions,
    get_in_bounds,
    get_vector,
)
from nestjit.ir.core import Op
from nestjit.ir.index import Index
from nestjit.ir.types import I1, get_lane_shape
from nestjit.loop_ir.builder import TRUE, build_constant
from nestjit.lowering.buffers.destinations import emit_destination
from nestjit.lowering.buffers.views import Splat, View
from nestjit.lowering.context import Lowering, register_lowering
from nestjit.lowering.ops.memrefs import build_disjoint_condition
from nestjit.lowering.ops.shapes import lower_indices
from nestjit.lowering.vectors.assembly import reshape_vector
from nestjit.lowering.vectors.bounds import (
    Footprint,
    check_footprint,
    clip_to_base,
    intersect_masks,
    normalize_strides,
)
from nestjit.lowering.vectors.deferral import bind_vector, get_reusable_vector
from nestjit.lowering.vectors.storage import emit_store, materialize_vector
from nestjit.lowering.vectors.tiles import Vector
from nestjit.lowering.vectors.values import (
    BoxMask,
    MemoryVector,
    align_vector,
    create_full_mask,
    create_splat,
    is_all_true,
    select_elements,
)


def get_masks(lowering: Lowering, op: Op) -> list[Vector]:
    """Return the mask operand of `op` and the mask around it, where they exist."""
    values = (*op.get_values("mask"), get_enclosing_mask(op))
    masks = [get_reusable_vector(lowering, lowering.get_vector(value), op) for value in values if value is not None]
    return [mask for mask in masks if not is_all_true(mask)]


def _get_mask_dimensions(op: Op) -> Sequence[int | None]:
    """Return the dimension of the base for each dimension of a mask of `op`."""
    dimensions = get_base_dimensions(op)
    if op.name not in TRANSFER_OPS:
        return dimensions
    return sorted(dimension for dimension in dimensions if dimension is not None) or [None]


def _align_mask(mask: Vector, shape: Sequence[int], dimensions: Sequence[int | None]) -> Vector:
    """Return `align_vector` of the arguments, as a `BoxMask` if possible."""
    if not isinstance(mask, BoxMask) or any(pair[0] is None and pair[1] != 1 for pair in zip(dimensions, mask.limits)):
        return align_vector(mask, shape, dimensions)
    limits = dict(zip(dimensions, mask.limits))
    return BoxMask(
        tuple(shape), I1, tuple(limits.get(dimension, Index.from_value(size)) for dimension, size in enumerate(shape))
    )


def _lower_footprint(lowering: Lowering, op: Op) -> Footprint:
    """Return the checked footprint of the load or store `op`, whose elements are contiguous along each dimension."""
    sizes, dimensions = lowering.get_shaped(get_base(op)).sizes, get_base_dimensions(op)
    extents = dict(zip(dimensions, get_lane_shape(get_vector(op).type)))
    shape = [extents.get(dimension, 1) for dimension in range(len(sizes))]
    masks = (_align_mask(mask, shape, _get_mask_dimensions(op)) for mask in get_masks(lowering, op))
    full_mask: Vector = create_full_mask(shape)
    indices = tuple(lowering.as_index(lowering.wrap_index(index)) for index in lower_indices(lowering, op))
    footprint = Footprint(indices, sizes, reduce(partial(intersect_masks, lowering), masks, full_mask))
    if op.name in TRANSFER_OPS:
        pairs = zip(dimensions, get_in_bounds(op))
        clipped_dimensions = [dimension for dimension, in_bounds in pairs if dimension is not None and not in_bounds]
        footprint = clip_to_base(lowering, footprint, clipped_dimensions)
    check_footprint(lowering, op, footprint)
    return footprint


def _get_accessed_view(view: View, footprint: Footprint) -> View:
    sizes = list(map(Index.from_value, footprint.mask.shape))
    return view.slice(SliceSpec.create_unit_strided(footprint.indices, sizes))


def _get_vector_dimensions(op: Op, base_rank: int) -> list[int | None]:
    """Return the dimension of the vector of `op` for each dimension of its base."""
    dimensions = get_base_dimensions(op)
    return [dimensions.index(dimension) if dimension in dimensions else None for dimension in range(base_rank)]


@register_lowering("vector.transfer_read", "vector.load", "vector.maskedload", "affine.vector_load")
def _lower_load(lowering: Lowering, op: Op) -> None:
    source, footprint = lowering.get_shaped(op.get_operand("source")), _lower_footprint(lowering, op)
    mask, shape = footprint.mask, footprint.mask.shape
    if op.get_values("passthru"):
        padding = align_vector(lowering.get_vector(op.get_operand("passthru")), shape, get_base_dimensions(op))
    else:
        [value] = list(map(lowering.get_expr, op.get_values("padding"))) or [build_constant(source.element, 0)]
        padding = create_splat(shape, value)
    if isinstance(source, Splat):
        result = select_elements(mask, create_splat(shape, source.value), padding)
    else:
        operands = () if is_all_true(mask) else (mask, padding)
        result = MemoryVector(
            shape,
            source.element,
            _get_accessed_view(normalize_strides(op, source), footprint),
            False,
            operands=operands,
        )
    dimensions = _get_vector_dimensions(op, len(shape))
    bind_vector(lowering, op.result, align_vector(result, get_lane_shape(op.result.type), dimensions))


def get_unaliased_vector(lowering: Lowering, vector: Vector, op: Op) -> Vector:
    """Return `vector` in a form that does not read the memory that the store `op` may write."""
    dest = lowering.get_shaped(op.get_operand("dest"))
    views = [node.view for node in vector.walk() if isinstance(node, MemoryVector) and not node.is_private]
    has_placement = any(lowering.in_place.get_decision(result).placement for result in op.results)
    may_alias = any(
        has_placement or (isinstance(dest, View) and build_disjoint_condition(lowering, view, dest) != TRUE)
        for view in views
    )
    return materialize_vector(lowering, vector, op) if may_alias else vector


def emit_store_target(lowering: Lowering, op: Op, is_overwritten: bool = False) -> View:
    """Return the memory that the store `op` writes, and bind its result if it updates a tensor."""
    dest = op.get_operand("dest")
    if not op.results:
        return normalize_strides(op, lowering.get_writable_memref(dest, op))
    view = emit_destination(lowering, op, op.result, lowering.get_shaped(dest), copy_initial=not is_overwritten)
    lowering.bind(op.result, view)
    return view


@register_lowering("vector.transfer_write", "vector.store", "vector.maskedstore", "affine.vector_store")
def _lower_store(lowering: Lowering, op: Op) -> None:
    footprint, can_prove_equal = _lower_footprint(lowering, op), lowering.scope.bounds.can_prove_equal
    value = align_vector(lowering.get_vector(op.get_operand("value")), footprint.mask.shape, get_base_dimensions(op))
    value, mask = (get_unaliased_vector(lowering, vector, op) for vector in (value, footprint.mask))
    is_overwritten = isinstance(mask, BoxMask) and all(map(can_prove_equal, mask.limits, footprint.sizes))
    emit_store(
        lowering, value, _get_accessed_view(emit_store_target(lowering, op, is_overwritten), footprint), op, mask
    )


@register_lowering("vector.mask")
def _lower_mask(lowering: Lowering, op: Op) -> None:
    results, masked_op = lowering.lower_block(op.body), get_masked_op(op)
    for passthru in op.get_values("passthru"):
        mask, shape = lowering.get_vector(op.get_operand("mask")), get_lane_shape(passthru.type)
        if masked_op is not None and masked_op.name in TRANSFER_OPS:
            dimensions, mask_dimensions = get_base_dimensions(masked_op), _get_mask_dimensions(masked_op)
            mask = align_vector(
                mask,
                shape,
                [None if dimension is None else dimensions.index(dimension) for dimension in mask_dimensions],
            )
        values = map(lowering.get_vector, (op.body.terminator.operands[0], passthru))
        results = [select_elements(reshape_vector(lowering, mask, shape, op), *values)]
    for result, lowered in zip(op.results, results):
        if isinstance(lowered, Vector):
            bind_vector(lowering, result, lowered)
        else:
            lowering.bind(result, lowered)
