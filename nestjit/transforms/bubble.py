"""Bubbling a `tensor.extract_slice` up through the slice, cast or reshape that it reads, to expose the producer."""

from collections.abc import Callable, Sequence

from nestjit.analysis.hyperrectangles import (
    HyperRectangle,
    Interval,
    create_full_region,
    get_slice_region,
    is_at_most,
    is_multiple,
    simplify_index,
)
from nestjit.analysis.indices import compute_shape, delinearize, get_dropped_dimensions, linearize
from nestjit.dialects import get_property
from nestjit.dialects.shaped import get_reassociation
from nestjit.ir.attributes import UNIT
from nestjit.ir.core import Op, Operands, Value
from nestjit.ir.index import ONE, ZERO, Index, product
from nestjit.ir.types import INDEX
from nestjit.transforms import build
from nestjit.transforms.insertion_point import InsertionPoint
from nestjit.transforms.rewriter import PatternSet, Rewriter

BUBBLE_THROUGH_RESHAPES = PatternSet()


def bubble_up_slice(slice_op: Op, insertion_point: InsertionPoint, rewriter: Rewriter) -> Op | None:
    """Swap `slice_op` with its producer. Return the new slice op, or `None` if it is not hyperrectangular."""
    view_op = slice_op.get_operand("source").producer
    if (
        view_op is None
        or view_op.name not in _BUBBLE_RULES
        or (swapped := _BUBBLE_RULES[view_op.name](slice_op, view_op, insertion_point)) is None
    ):
        return None
    new_slice, value = swapped
    rewriter.replace(slice_op, [build.create_cast(insertion_point.builder, value, slice_op.result.type)])
    return new_slice.producer


@BUBBLE_THROUGH_RESHAPES.register("tensor.extract_slice")
def _bubble_through_reshape(op: Op, rewriter: Rewriter) -> bool:
    view_op = op.get_operand("source").producer
    if view_op is None or get_property(view_op, "reassociation") is None:
        return False
    insertion_point = InsertionPoint(op)
    insertion_point.cache_slice_operands(op)
    return bubble_up_slice(op, insertion_point, rewriter) is not None


def _bubble_through_cast(slice_op: Op, cast: Op, insertion_point: InsertionPoint) -> tuple[Value, Value]:
    new_slice = insertion_point.create_slice(
        cast.get_operand("source"), get_slice_region(slice_op), get_dropped_dimensions(slice_op)
    )
    return new_slice, new_slice


def _bubble_through_slice(slice_op: Op, producer_slice: Op, insertion_point: InsertionPoint) -> tuple[Value, Value]:
    intervals = list(get_slice_region(producer_slice))
    dropped_dimensions = get_dropped_dimensions(producer_slice)
    kept_dimensions = [dimension for dimension in range(len(intervals)) if dimension not in dropped_dimensions]
    for dimension, inner_interval in zip(kept_dimensions, get_slice_region(slice_op)):
        outer_interval = intervals[dimension]
        intervals[dimension] = Interval(
            outer_interval.offset + inner_interval.offset * outer_interval.stride,
            inner_interval.size,
            inner_interval.stride * outer_interval.stride,
        )
    new_slice = insertion_point.create_slice(
        producer_slice.get_operand("source"),
        tuple(intervals),
        [*dropped_dimensions, *(kept_dimensions[index] for index in get_dropped_dimensions(slice_op))],
    )
    return new_slice, new_slice


def _get_reassociation_groups(reshape: Op) -> list[slice]:
    return [slice(group[0], group[-1] + 1) for group in get_reassociation(reshape)]


def _get_unit_stride_region(slice_op: Op, reshape: Op) -> HyperRectangle | None:
    """Return the region of `slice_op`, or `None` if it is strided or rank-reducing, or `reshape` has a rank-0 side."""
    region = get_slice_region(slice_op)
    return (
        None
        if get_dropped_dimensions(slice_op)
        or not _get_reassociation_groups(reshape)
        or any(interval.stride != 1 for interval in region)
        else region
    )


def _bubble_through_expand(slice_op: Op, expand: Op, insertion_point: InsertionPoint) -> tuple[Value, Value] | None:
    region = _get_unit_stride_region(slice_op, expand)
    sizes = compute_shape(expand.result)
    groups = _get_reassociation_groups(expand)
    if region is None or not all(_is_contiguous(region[group], sizes[group]) for group in groups):
        return None
    new_slice = insertion_point.create_slice(
        expand.get_operand("source"),
        tuple(_linearize_intervals(insertion_point, region[group], sizes[group]) for group in groups),
    )
    return new_slice, insertion_point.create_expand_shape(
        new_slice, [interval.size for interval in region], [group.stop - group.start for group in groups]
    )


def _is_contiguous(intervals: HyperRectangle, sizes: Sequence[Index]) -> bool:
    """Return whether `intervals` are of unit size, then any one interval, then full dimensions of `sizes`."""
    first_non_unit = next(
        (dimension for dimension, interval in enumerate(intervals) if interval.size != 1), len(intervals)
    )
    return all(
        interval.is_full_extent(size)
        for interval, size in zip(intervals[first_non_unit + 1 :], sizes[first_non_unit + 1 :])
    )


def _linearize_intervals(
    insertion_point: InsertionPoint, intervals: HyperRectangle, sizes: Sequence[Index]
) -> Interval:
    """Merge contiguous `intervals` into one. As in MLIR, an `affine.linearize_index` computes its offset."""
    offset = linearize((interval.offset for interval in intervals), sizes)
    if len(intervals) > 1 and offset.constant is None:
        operands: Operands = {
            "indices": [insertion_point.materialize_value(interval.offset) for interval in intervals],
            "basis": insertion_point.materialize_indices(sizes),
        }
        # An empty interval may start at the end of its dimension, which `disjoint` forbids.
        attributes = {"disjoint": UNIT} if all(is_at_most(1, interval.size) for interval in intervals) else {}
        insertion_point.cache_index(
            offset, insertion_point.builder.create_value("affine.linearize_index", operands, INDEX, attributes)
        )
    return Interval(offset, product(interval.size for interval in intervals))


def _bubble_through_collapse(slice_op: Op, collapse: Op, insertion_point: InsertionPoint) -> tuple[Value, Value] | None:
    source = collapse.get_operand("source")
    groups = _get_reassociation_groups(collapse)
    if (region := _get_unit_stride_region(slice_op, collapse)) is None:
        return None
    rectangles = [
        _delinearize_interval(interval, compute_shape(source)[group]) for interval, group in zip(region, groups)
    ]
    if None in rectangles:
        return None
    new_slice = insertion_point.create_slice(
        source, tuple(interval for rectangle in rectangles for interval in rectangle or ())
    )
    return new_slice, insertion_point.create_collapse_shape(new_slice, [group.stop - group.start for group in groups])


def _delinearize_interval(interval: Interval, sizes: Sequence[Index]) -> HyperRectangle | None:
    """Return the hyperrectangle within `sizes` that equals the row-major `interval`, or `None`."""
    if interval.is_full_extent(product(sizes)):
        return create_full_region(sizes)
    *outer_sizes, inner_size = sizes
    if all(outer_size == 1 for outer_size in outer_sizes):
        return (*create_full_region(outer_sizes), interval)
    if not is_at_most(1, inner_size):
        return None
    if is_multiple(interval.offset, inner_size) and is_multiple(interval.size, inner_size):
        outer_region = _delinearize_interval(
            Interval(interval.offset // inner_size, interval.size // inner_size).simplify(), outer_sizes
        )
        return None if outer_region is None else (*outer_region, Interval(ZERO, inner_size))
    if is_at_most(1, interval.size) and is_at_most(interval.offset % inner_size + interval.size, inner_size):
        *outer_indices, inner_index = map(simplify_index, delinearize(interval.offset, sizes))
        return (*(Interval(index, ONE) for index in outer_indices), Interval(inner_index, interval.size))
    return None


_BUBBLE_RULES: dict[str, Callable[[Op, Op, InsertionPoint], tuple[Value, Value] | None]] = {
    "tensor.cast": _bubble_through_cast,
    "tensor.extract_slice": _bubble_through_slice,
    "tensor.expand_shape": _bubble_through_expand,
    "tensor.collapse_shape": _bubble_through_collapse,
}
