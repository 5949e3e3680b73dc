"""Vectorization of `tensor.pad`, `tensor.insert_slice`, `linalg.pack` and `linalg.unpack`."""

import math
from collections.abc import Sequence

from nestjit.analysis.hyperrectangles import get_slice_region
from nestjit.analysis.indices import compute_shape, expand_index
from nestjit.analysis.packing import PackLayout
from nestjit.dialects.slices import get_dropped_dims
from nestjit.ir.core import Value
from nestjit.ir.index import Index
from nestjit.transforms import build
from nestjit.transforms.decompose_patterns import get_padding_value
from nestjit.transforms.insertion_point import InsertionPoint
from nestjit.transforms.rewriter import fail_match
from nestjit.transforms.vectorize.space import Lanes, VectorSpace, check_vector_size


def _create_space(
    insertion_point: InsertionPoint, extents: Sequence[Index], sizes: Sequence[int | None]
) -> VectorSpace:
    """Return the space with one loop for each dimension of a tensor of `extents`."""
    if sizes and len(sizes) != len(extents):
        fail_match(insertion_point.anchor, f"expected {len(extents)} vector sizes, one per dimension, got {len(sizes)}")
    vector_sizes = {
        dimension: check_vector_size(
            insertion_point, f"dimension {dimension}", [extent], sizes[dimension] if sizes else None
        )
        for dimension, extent in enumerate(extents)
    }
    return VectorSpace(insertion_point, vector_sizes, dict(enumerate(extents)))


def vectorize_pad(insertion_point: InsertionPoint, sizes: Sequence[int]) -> Sequence[Value]:
    op, builder = insertion_point.anchor, insertion_point.builder
    if (padding := get_padding_value(op)) is None:
        fail_match(op, "expected a padding value that is the same for all elements")
    if op.defines(padding) and padding.producer is not None:
        padding = builder.insert(padding.producer.clone()).result
    source, extents = op.get_operand("source"), compute_shape(op.result)
    space = _create_space(insertion_point, extents, sizes)
    source_space = VectorSpace(insertion_point, space.sizes, dict(enumerate(compute_shape(source))))
    dimensions, low = range(len(extents)), [expand_index(amount) for amount in op.get_mixed_values("low")]
    lanes = source_space.read(source, dimensions, padding=padding)
    result = insertion_point.create_empty(extents, padding.type)
    if all(amount == 0 for amount in low):
        result = space.write(lanes, result, dimensions).result
    else:
        result = source_space.write(
            lanes, space.write(Lanes(padding), result, dimensions).result, dimensions, low
        ).result
    return [build.create_cast(builder, result, op.result.type)]


def vectorize_insert_slice(insertion_point: InsertionPoint, sizes: Sequence[int]) -> Sequence[Value]:
    op = insertion_point.anchor
    source, region = op.get_operand("source"), get_slice_region(op)
    if any(interval.stride != 1 for interval in region):
        fail_match(op, "expected strides of 1")
    space = _create_space(insertion_point, compute_shape(source), sizes)
    dropped_dimensions = get_dropped_dims(op.get_mixed_values("sizes"), source.shaped_type.shape)
    loops = iter(space.sizes)
    dimension_loops = [None if dimension in dropped_dimensions else next(loops) for dimension in range(len(region))]
    lanes = space.read(source, list(space.sizes))
    return space.write(lanes, op.get_operand("dest"), dimension_loops, [interval.offset for interval in region]).results


def vectorize_relayout(insertion_point: InsertionPoint, sizes: Sequence[int]) -> Sequence[Value]:
    """Vectorize a pack or an unpack. `sizes` has the rank of the packed operand, or that of the unpacked one.

    The shorter list gives the outer dimensions of a pack's result, and the dimensions of an unpack's result.
    """
    op, builder = insertion_point.anchor, insertion_point.builder
    is_pack, layout = op.name == "linalg.pack", PackLayout.from_op(op)
    source, dest = op.get_operand("source"), op.get_operand("dest")
    packed, unpacked = (dest, source) if is_pack else (source, dest)
    if not all(tile_size.constant for tile_size in layout.tile_sizes.values()):
        fail_match(op, "expected static inner tiles")
    tile_sizes = [tile_size.offset for tile_size in layout.tile_sizes.values()]
    if len(sizes) == layout.rank:
        block_counts = [-(-size // layout.get_tile_size(dimension).offset) for dimension, size in enumerate(sizes)]
        sizes = [*(sizes if is_pack else layout.to_outer_order(block_counts)), *tile_sizes]
    packed_extents = [*compute_shape(packed)[: layout.rank], *layout.tile_sizes.values()]
    packed_space = _create_space(insertion_point, packed_extents, sizes)
    if packed_space.masked_loops.difference(range(layout.rank)):
        fail_match(op, f"expected the inner tiles {tile_sizes} as the last vector sizes, got {list(sizes)}")
    groups = layout.get_packed_dimensions()
    unpacked_sizes = {
        dimension: math.prod(packed_space.sizes[loop] for loop in group) for dimension, group in enumerate(groups)
    }
    unpacked_space = VectorSpace(insertion_point, unpacked_sizes, dict(enumerate(compute_shape(unpacked))))
    expanded_loops, unpacked_loops = tuple(loop for group in groups for loop in group), tuple(unpacked_sizes)

    def reshape_vector(value: Value, space: VectorSpace, loops: tuple[int, ...]) -> Lanes:
        type_ = space.get_type(loops, source.shaped_type.element)
        return Lanes(
            value if value.type == type_ else builder.create_value("vector.shape_cast", {"source": value}, type_), loops
        )

    if is_pack:
        lanes = unpacked_space.read(source, unpacked_loops, padding=next(iter(op.get_values("padding_value")), None))
        return packed_space.write(
            reshape_vector(lanes.value, packed_space, expanded_loops), dest, list(packed_space.sizes)
        ).results
    expanded = packed_space.align(packed_space.read(source, list(packed_space.sizes)), expanded_loops)
    return unpacked_space.write(reshape_vector(expanded, unpacked_space, unpacked_loops), dest, unpacked_loops).results
