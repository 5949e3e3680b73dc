"""Which elements a vector load or store accesses, and the run-time checks that those are in bounds."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import NamedTuple

from nestjit.analysis.indices import compute_row_major_strides
from nestjit.analysis.strided_views import SliceSpec
from nestjit.dialects.vector.memory import get_base, may_leave_row
from nestjit.ir.core import Op
from nestjit.ir.index import ONE, ZERO, Index, maximum, minimum, product
from nestjit.ir.types import I1, I64, MemRefType
from nestjit.loop_ir.ast import AllLanes, Condition
from nestjit.loop_ir.builder import TRUE, build_and, build_apply, build_constant, build_if, build_or
from nestjit.lowering.buffers.views import View
from nestjit.lowering.context import Lowering
from nestjit.lowering.vectors.storage import emit_for_each_tile
from nestjit.lowering.vectors.tiles import Tile, Vector
from nestjit.lowering.vectors.values import BoxMask, IotaVector, apply_primitive, create_splat, is_all_true


@dataclass(frozen=True)
class Footprint:
    """The elements of a base of `sizes` that `mask` selects in the box at `indices`. All three have the same rank."""

    indices: tuple[Index, ...]
    sizes: tuple[Index, ...]
    mask: Vector
    clipped_dimensions: Sequence[int] = ()
    """The dimensions in which `mask` excludes the elements past the end of the base."""

    @property
    def extents(self) -> tuple[Index, ...]:
        """The sizes of a box at `indices` that contains every accessed element."""
        return self.mask.limits if isinstance(self.mask, BoxMask) else tuple(map(Index.from_value, self.mask.shape))


def intersect_masks(lowering: Lowering, lhs: Vector, rhs: Vector) -> Vector:
    if isinstance(lhs, BoxMask) and isinstance(rhs, BoxMask):
        return replace(lhs, limits=tuple(lowering.as_index(minimum(*pair)) for pair in zip(lhs.limits, rhs.limits)))
    return lhs if is_all_true(rhs) else rhs if is_all_true(lhs) else apply_primitive("andi", lhs, rhs)


def clip_to_base(lowering: Lowering, footprint: Footprint, dimensions: Sequence[int]) -> Footprint:
    """Mask out the elements that are past the end of the base in `dimensions`."""
    limits = list(map(Index.from_value, footprint.mask.shape))
    for dimension in dimensions:
        remaining = footprint.sizes[dimension] - maximum(footprint.indices[dimension], 0)
        limits[dimension] = lowering.as_index(minimum(maximum(remaining, 0), limits[dimension]))
    mask = intersect_masks(lowering, footprint.mask, BoxMask(footprint.mask.shape, I1, tuple(limits)))
    return replace(footprint, mask=mask, clipped_dimensions=dimensions)


def build_range_condition(lowering: Lowering, start: Index, extent: Index, size: Index) -> Condition:
    return build_and([lowering.scope.build_less_equal(0, start), lowering.scope.build_less_equal(start, size - extent)])


def check_active_indices(lowering: Lowering, op: Op, mask: Vector, indices: Vector, size: Index, subject: str) -> None:
    """Check that each of the i64 `indices` is in `range(size)` where `mask` is true."""

    def check_tile(tile: Tile, mask: Vector, indices: Vector) -> None:
        is_valid = build_apply("cmpi_ult", indices.read_tile(tile), build_constant(I64, size))
        is_valid = build_apply("select", mask.read_tile(tile), is_valid, build_constant(I1, 1))
        lowering.emit_check(AllLanes(is_valid), op, f"an unmasked index is out of bounds for {subject}", size)

    emit_for_each_tile(lowering, op, [mask, indices], check_tile)


def _check_range(
    lowering: Lowering, op: Op, footprint: Footprint, start: Index, strides: Sequence[Index], size: Index, subject: str
) -> None:
    """Check that `start + subscript * strides` is in `range(size)` for each subscript that `footprint` accesses."""
    mask, extents = footprint.mask, footprint.extents
    span = sum(((extent - 1) * stride for extent, stride in zip(extents, strides)), ONE)
    is_in_range = build_range_condition(lowering, start, span, size)
    if is_in_range == TRUE:
        return
    if isinstance(mask, BoxMask):
        is_valid = build_or([is_in_range, *(lowering.scope.build_equal(extent, 0) for extent in extents)])
        message = f"an access of {{}} element(s) at index {{}} is out of bounds for {subject}"
        lowering.emit_check(is_valid, op, message, span, start, size)
        return
    terms = [
        apply_primitive(
            "muli", IotaVector(mask.shape, I64, dimension), create_splat(mask.shape, build_constant(I64, stride))
        )
        for dimension, stride in enumerate(strides)
        if stride != 0
    ]
    indices: Vector = create_splat(mask.shape, build_constant(I64, start))
    with lowering.enter_region() as element_checks:
        check_active_indices(
            lowering, op, mask, reduce(partial(apply_primitive, "addi"), terms, indices), size, subject
        )
    lowering.emit(*build_if(is_in_range, (), element_checks))


def _check_dimensions(lowering: Lowering, op: Op, footprint: Footprint, dimension_count: int) -> None:
    for dimension, (index, size) in enumerate(zip(footprint.indices[:dimension_count], footprint.sizes)):
        if dimension not in footprint.clipped_dimensions or not lowering.scope.bounds.can_prove_le(0, index):
            strides = [Index.from_value(int(other == dimension)) for other in range(len(footprint.sizes))]
            _check_range(lowering, op, footprint, index, strides, size, f"dimension {dimension} of size {{}}")


def normalize_strides(op: Op, base: View) -> View:
    """Give a memref whose rows `op` may leave the strides of its type, from which a unit dimension may deviate."""
    if isinstance(get_base(op).type, MemRefType) and may_leave_row(op):
        return replace(base, strides=tuple(compute_row_major_strides(base.sizes)))
    return base


class LinearRange(NamedTuple):
    """The elements along which the last dimension of an access may run."""

    size: Index
    start: Index
    """The position of the element at the indices of the access."""
    description: str


def lower_linear_range(lowering: Lowering, op: Op, footprint: Footprint) -> LinearRange:
    """Return the row of `footprint`, or else the tensor or the allocation in which that row continues."""
    indices, sizes, base = footprint.indices, footprint.sizes, lowering[get_base(op)]
    if not may_leave_row(op):
        return LinearRange(sizes[-1], indices[-1], f"dimension {len(sizes) - 1} of size {{}}")
    start, size = sum(map(Index.__mul__, indices, compute_row_major_strides(sizes)), ZERO), product(sizes)
    if isinstance(base, View) and isinstance(get_base(op).type, MemRefType):
        _, lower, upper = lowering.allocation_bounds[base.buffer]
        start, size = start + base.offset - lower, upper - lower
        lowering.accessed_views[op] = View(base.buffer, base.element, lower, (size,), (ONE,))
    return LinearRange(size, lowering.wrap_index(start), "{} elements")


def check_footprint(lowering: Lowering, op: Op, footprint: Footprint) -> None:
    """Check that `footprint` is in bounds, and record it for the dependence tests."""
    indices, sizes, extents = footprint.indices, footprint.sizes, footprint.extents
    is_box = not may_leave_row(op) or build_range_condition(lowering, indices[-1], extents[-1], sizes[-1]) == TRUE
    _check_dimensions(lowering, op, footprint, len(sizes) if is_box else len(sizes) - 1)
    base, is_tensor_update = lowering[get_base(op)], op.get_values("dest") and op.results
    if not is_box:
        size, start, description = lower_linear_range(lowering, op, footprint)
        _check_range(lowering, op, footprint, start, compute_row_major_strides(sizes), size, description)
    elif isinstance(base, View) and not is_tensor_update:  # An update may copy the whole tensor.
        lowering.accessed_views[op] = base.slice(SliceSpec.create_unit_strided(indices, extents))
