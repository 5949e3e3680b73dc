"""The run-time computation of the number of columns that a tile needs."""

from collections.abc import Mapping

from nestjit.analysis.hyperrectangles import HyperRectangle, create_full_region
from nestjit.analysis.indices import compute_shape, get_value_symbol
from nestjit.ir.affine import AffineMap
from nestjit.ir.builder import Builder
from nestjit.ir.core import Value
from nestjit.ir.index import Index, maximum, minimum
from nestjit.ir.types import I1, I32, I64, INDEX
from nestjit.planner.masking.matching import Mask, MaskedColumns
from nestjit.transforms import build, named_ops
from nestjit.transforms.insertion_point import InsertionPoint
from nestjit.transforms.zero_skipping.preconditions import Precondition, Violation, build_violation_flag

_COLUMN_MULTIPLE = 64
"""Successive tiles then often have the same extent, and reuse their packed operands."""


def build_column_count(
    columns: MaskedColumns,
    mask_region: HyperRectangle | None,
    tiles: Mapping[Value, Value],
    before_loop: InsertionPoint,
    in_loop: InsertionPoint,
) -> Index:
    """Build the extent for the tile that reads `mask_region`. `tiles` has the intermediates that precede it."""
    mask, full_region = columns.mask, create_full_region(compute_shape(columns.mask.value))
    mask_region, extent = mask_region or full_region, full_region[mask.column_dim].size
    row_region = (*mask_region[: mask.column_dim], *mask_region[mask.column_dim + 1 :])
    row_ends = in_loop.create_slice(_build_row_ends(before_loop, mask), row_region)
    builder, end_type = in_loop.builder, row_ends.shaped_type.element
    end = named_ops.build_full_reduction(
        builder,
        row_ends,
        build.create_constant(builder, 0, end_type),
        lambda body, elements: [build.create_scalar_op(body, "arith.maxsi", *elements)],
    )
    unlimited = build.create_constant(builder, 2**31 - 1 if end_type == I32 else 2**62, end_type)
    for tensor in dict.fromkeys(columns.bounded_tensors):
        precondition = Precondition(tiles.get(tensor, tensor), Violation.UNBOUNDED)
        flag = build_violation_flag((in_loop if tensor in tiles else before_loop).builder, [precondition])
        is_bounded = build.create_cmpi(builder, "eq", flag, build.create_constant(builder, 0))
        end = build.create_scalar_op(builder, "arith.select", is_bounded, end, unlimited)
    # The quotient is opaque to the index algebra, so it becomes the key of the memoized packing.
    quotient = build.create_scalar_op(
        builder, "arith.divui", end, build.create_constant(builder, _COLUMN_MULTIPLE, end_type)
    )
    block_count = get_value_symbol(build.create_scalar_op(builder, "arith.index_cast", quotient, type_=INDEX)).index
    last_block = minimum(maximum(0, block_count), maximum(0, extent - 1) // _COLUMN_MULTIPLE)
    column_count = (last_block + 1) * _COLUMN_MULTIPLE
    return column_count if extent % _COLUMN_MULTIPLE == 0 and extent.constant else minimum(extent, column_count)


def _build_row_ends(point: InsertionPoint, mask: Mask) -> Value:
    """Build, for each row of `mask`, the index after its last visible column."""
    type_, dim = mask.value.shaped_type, mask.column_dim
    index_type = I32 if (type_.shape[dim] or 2**31) < 2**31 else I64
    row_dims = [position for position in range(type_.rank) if position != dim]

    def build_body(body: Builder, arguments: list[Value]) -> list[Value]:
        element, end = arguments
        masked_value = build.create_constant(body, mask.masked_value, element.type)
        compare = build.create_cmpi if element.type == I1 else build.create_cmpf
        is_masked = compare(body, "eq" if element.type == I1 else "oeq", element, masked_value)
        column = build.create_scalar_op(
            body, "arith.index_cast", build.create_linalg_index(body, dim), type_=index_type
        )
        successor = build.create_scalar_op(body, "arith.addi", column, build.create_constant(body, 1, index_type))
        candidate = build.create_scalar_op(body, "arith.select", is_masked, zero, successor)
        return [build.create_scalar_op(body, "arith.maxsi", end, candidate)]

    sizes, zero = compute_shape(mask.value), build.create_constant(point.builder, 0, index_type)
    init = named_ops.build_fill(point.builder, zero, point.create_empty([sizes[row] for row in row_dims], index_type))
    maps = AffineMap.create_identity(type_.rank), AffineMap.create_projection(type_.rank, row_dims)
    is_reduction = [position == dim for position in range(type_.rank)]
    return build.create_generic(point.builder, [mask.value], [init], maps, is_reduction, build_body).result
