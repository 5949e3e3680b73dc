"""Promotion: copying the subviews that a structured op accesses to contiguous temporary buffers."""

from collections.abc import Collection, Hashable, Mapping
from dataclasses import dataclass, replace

from nestjit.analysis.hyperrectangles import create_full_region
from nestjit.analysis.indices import compute_bounds, compute_shape, compute_size
from nestjit.dialects.structured import StructuredOp
from nestjit.ir.attributes import IntegerAttr
from nestjit.ir.builder import Builder
from nestjit.ir.core import Op, Value
from nestjit.ir.errors import TransformError
from nestjit.ir.index import Index
from nestjit.ir.types import MemRefType
from nestjit.transforms import build, named_ops
from nestjit.transforms.insertion_point import InsertionPoint
from nestjit.transforms.padding import check_extra_iterations
from nestjit.transforms.poison_flags import drop_poison_flags
from nestjit.transforms.rewrite_utils import get_defining_op
from nestjit.transforms.rewriter import Rewriter, fail_match
from nestjit.transforms.tiling.interface import clone_with_operands
from nestjit.transforms.tiling.registry import get_structured_tiling_model


@dataclass(frozen=True)
class PromotionOptions:
    operands: Collection[int] = ()
    """The positions of the operands to promote. If empty, every operand that is a subview."""
    full_tile_operands: Collection[int] = ()
    """The operands whose buffer is zero-filled, so that the op may compute on all of it."""
    use_upper_bounds: bool = True
    """Whether a buffer has the static upper bound of a dynamic size."""
    use_alloca: bool = False
    alignment: int | None = None
    memory_space: Hashable | None = None


def promote_operands(op: Op, options: PromotionOptions, rewriter: Rewriter) -> Op:
    """Make `op` work on copies of its subview operands, and copy the outputs back."""
    interface = get_structured_tiling_model(op)
    view = interface.view
    if op.results:
        fail_match(op, "promotion requires memref operands, got tensors")
    if invalid_positions := sorted(set(options.operands).difference(range(len(view.operands)))):
        fail_match(op, f"expected operand positions below {len(view.operands)}, got {invalid_positions[0]}")
    if options.alignment is not None and (options.alignment < 1 or options.alignment.bit_count() != 1):
        fail_match(op, f"expected an alignment that is a power of two, got {options.alignment}")
    buffer_shapes = {
        position: [_get_buffer_size(size, options) for size in compute_shape(operand)]
        for position, operand in enumerate(view.operands)
        if get_defining_op(operand, "memref.subview") and (position in options.operands or not options.operands)
    }
    if not buffer_shapes:
        fail_match(op, "none of the operands to promote is a memref.subview")
    interface.check_no_overlap()
    uses_full_tiles = _can_compute_on_full_tiles(view, buffer_shapes, options.full_tile_operands)

    insertion_point, operands = InsertionPoint(op), list(view.operands)
    builder, builder_after = insertion_point.builder, Builder.create_after(op)
    for position, shape in buffer_shapes.items():
        source, buffer = (
            view.operands[position],
            _allocate_buffer(insertion_point, shape, view.operands[position], options),
        )
        if position in options.full_tile_operands:
            named_ops.build_fill(builder, build.create_constant(builder, 0, buffer.shaped_type.element), buffer)
        sizes = compute_shape(source)
        partial_tile = buffer if sizes == shape else insertion_point.create_slice(buffer, create_full_region(sizes))
        named_ops.build_copy(builder, source, partial_tile)
        operands[position] = buffer if uses_full_tiles else partial_tile
        if position >= len(view.inputs):
            named_ops.build_copy(builder_after, partial_tile, source)
        if not options.use_alloca:
            builder_after.create("memref.dealloc", {"source": buffer})
    promoted = clone_with_operands(
        insertion_point, op, [], inputs=operands[: len(view.inputs)], outputs=operands[len(view.inputs) :]
    )
    for body_op in promoted.body.walk() if uses_full_tiles else ():
        drop_poison_flags(body_op)
    rewriter.replace(op, promoted)
    return promoted


def _get_buffer_size(size: Index, options: PromotionOptions) -> Index:
    upper_bound = compute_bounds([size]).compute_upper_bound(size) if options.use_upper_bounds else None
    return size if upper_bound is None else Index.from_value(max(upper_bound, 0))


def _allocate_buffer(
    insertion_point: InsertionPoint, sizes: list[Index], source: Value, options: PromotionOptions
) -> Value:
    name = "memref.alloca" if options.use_alloca else "memref.alloc"
    mixed_sizes = insertion_point.materialize_indices(sizes)
    buffer = build.create_alloc(insertion_point.builder, mixed_sizes, source.shaped_type.element, name)
    assert isinstance(buffer.type, MemRefType) and buffer.producer is not None
    buffer.type = replace(buffer.type, memory_space=options.memory_space)
    if options.alignment is not None:
        buffer.producer.attributes["alignment"] = IntegerAttr(options.alignment)
    return buffer


def _can_compute_on_full_tiles(
    view: StructuredOp, buffer_shapes: Mapping[int, list[Index]], full_tile_operands: Collection[int]
) -> bool:
    """Return whether the whole buffers agree on the loop ranges, and their zero padding keeps the results."""
    if not buffer_shapes.keys() <= set(full_tile_operands) or any(map_.positions is None for map_ in view.maps):
        return False
    extents, padded_loops = dict[int, Index](), set[int]()
    for position, (operand, map_) in enumerate(zip(view.operands, view.maps)):
        for dimension, loop in enumerate(map_.positions or ()):
            size = compute_size(operand, dimension)
            buffer_size = buffer_shapes[position][dimension] if position in buffer_shapes else size
            if extents.setdefault(loop, buffer_size) != buffer_size:
                return False
            if buffer_size != size:
                padded_loops.add(loop)
    try:
        check_extra_iterations(view, padded_loops, [0] * len(view.operands))
    except TransformError:
        return False
    return bool(padded_loops)
