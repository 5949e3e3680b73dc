"""Patterns that fold slices, subviews and reshapes into the ops that access memory through them."""

from collections.abc import Sequence

from nestjit.analysis.hyperrectangles import HyperRectangle, Interval, are_regions_equal, get_slice_region
from nestjit.analysis.indices import compute_shape, delinearize, expand_index, linearize
from nestjit.analysis.subsets import Subset
from nestjit.dialects import Trait, has_trait
from nestjit.dialects.shaped import get_reassociation
from nestjit.dialects.slices import SLICE_OPERANDS, get_dropped_dims
from nestjit.dialects.vector.memory import TRANSFER_OPS
from nestjit.ir.affine import AffineMap, Dim
from nestjit.ir.core import Op, Value
from nestjit.ir.index import ONE, ZERO, Index, maximum
from nestjit.transforms.insertion_point import InsertionPoint
from nestjit.transforms.rewrite_utils import get_defining_op, try_update_op
from nestjit.transforms.rewriter import PatternSet, Rewriter

TRANSFER_SLICE_PATTERNS = PatternSet()
NESTED_INSERTION_PATTERNS = PatternSet()
MEMREF_ALIAS_PATTERNS = PatternSet()


def _get_kept_dimensions(slice_op: Op) -> list[int]:
    """Return the dimension of the container that each dimension of the slice corresponds to."""
    value = slice_op.get_operand("source") if has_trait(slice_op, Trait.INSERT_SLICE) else slice_op.result
    sizes = slice_op.get_mixed_values("sizes")
    dropped_dimensions = get_dropped_dims(sizes, value.shaped_type.shape)
    return [dimension for dimension in range(len(sizes)) if dimension not in dropped_dimensions]


def _compose_regions(slice_op: Op, inner_region: HyperRectangle) -> HyperRectangle:
    """Return `inner_region`, a region of the slice of `slice_op`, as a region of the container."""
    region = list(get_slice_region(slice_op))
    for dimension, inner in zip(_get_kept_dimensions(slice_op), inner_region):
        outer = region[dimension]
        region[dimension] = Interval(
            outer.offset + inner.offset * outer.stride, inner.size, inner.stride * outer.stride
        )
    return tuple(region)


def _redirect_transfer(transfer: Op, subset: Subset, slice_op: Op, base: Value) -> None:
    """Make `transfer`, which accesses `subset` of the slice of `slice_op`, access the container `base`."""
    insertion_point, kept_dimensions = InsertionPoint(transfer), _get_kept_dimensions(slice_op)
    indices = [
        insertion_point.materialize_value(interval.offset) for interval in _compose_regions(slice_op, subset.region)
    ]
    results = tuple(0 if dimension is None else Dim(kept_dimensions[dimension]) for dimension in subset.dimensions)
    transfer.set_operands(indices=indices, **{"dest" if subset.is_write else "source": base})
    transfer.attributes.update(permutation_map=AffineMap(len(indices), 0, results), in_bounds=(True,) * len(results))


def _is_foldable(subset: Subset, slice_op: Op) -> bool:
    return not subset.clipped_dimensions and all(interval.stride == 1 for interval in get_slice_region(slice_op))


def _fold_slice_into_transfer(op: Op, slice_name: str) -> bool:
    subset = Subset.from_op(op)
    slice_op = get_defining_op(subset.base, slice_name) if subset else None
    if subset is None or slice_op is None or not _is_foldable(subset, slice_op):
        return False
    _redirect_transfer(op, subset, slice_op, slice_op.get_operand("source"))
    return True


@TRANSFER_SLICE_PATTERNS.register("vector.transfer_read")
def fold_extract_slice_into_read(op: Op, _: Rewriter) -> bool:
    return _fold_slice_into_transfer(op, "tensor.extract_slice")


@MEMREF_ALIAS_PATTERNS.register(*TRANSFER_OPS)
def fold_subview_into_transfer(op: Op, _: Rewriter) -> bool:
    return _fold_slice_into_transfer(op, "memref.subview")


@TRANSFER_SLICE_PATTERNS.register("tensor.insert_slice")
def fold_insert_slice_into_write(op: Op, rewriter: Rewriter) -> bool:
    write = get_defining_op(op.get_operand("source"), "vector.transfer_write")
    subset = Subset.from_op(write) if write else None
    if write is None or subset is None or not _is_foldable(subset, op) or not _defines_inserted_slice(subset, op):
        return False
    new_write = InsertionPoint(op).builder.insert(write.clone())
    _redirect_transfer(new_write, subset, op, op.get_operand("dest"))
    new_write.result.type = op.result.type
    rewriter.replace(op, new_write)
    return True


def _defines_inserted_slice(subset: Subset, insertion: Op) -> bool:
    """Return whether the elements that `insertion` changes are all in `subset`, which its source is an update of."""
    if subset.is_complete and all(
        interval.is_full_extent(size) for interval, size in zip(subset.region, compute_shape(subset.base))
    ):
        return True
    extraction = get_defining_op(subset.base, "tensor.extract_slice")
    return (
        extraction is not None
        and extraction.get_operand("source") is insertion.get_operand("dest")
        and are_regions_equal(get_slice_region(extraction), get_slice_region(insertion))
    )


@NESTED_INSERTION_PATTERNS.register(*Trait.INSERT_SLICE.op_names)
def fold_nested_insertions(op: Op, _: Rewriter) -> bool:
    inner = get_defining_op(op.get_operand("source"), "tensor.insert_slice")
    subset = Subset.from_op(inner) if inner else None
    if subset is None or not _defines_inserted_slice(subset, op):
        return False
    region = _compose_regions(op, subset.region)
    if tuple(size.constant for size in compute_shape(subset.value)) != subset.value.shaped_type.shape:
        return False
    anchor = op if op.results else op.parent_op
    assert anchor is not None
    operands = InsertionPoint(anchor).materialize_slice_operands(region, op.get_operand("dest"))
    return try_update_op(op, {"source": subset.value, **dict(zip(SLICE_OPERANDS, operands))})


@MEMREF_ALIAS_PATTERNS.register("memref.load", "memref.store")
def fold_view_into_access(op: Op, _: Rewriter) -> bool:
    group = "source" if has_trait(op, Trait.LOAD) else "dest"
    view = get_defining_op(op.get_operand(group), "memref.subview", "memref.expand_shape", "memref.collapse_shape")
    if view is None:
        return False
    insertion_point = InsertionPoint(op)
    subscripts = _map_subscripts_to_source(view, list(map(expand_index, op.get_values("indices"))))
    op.set_operands(
        indices=list(map(insertion_point.materialize_value, subscripts)), **{group: view.get_operand("source")}
    )
    return True


def _map_subscripts_to_source(view: Op, subscripts: Sequence[Index]) -> list[Index]:
    source_sizes = compute_shape(view.get_operand("source"))
    if has_trait(view, Trait.EXTRACT_SLICE):
        return [
            interval.offset for interval in _compose_regions(view, tuple(Interval(index, ONE) for index in subscripts))
        ]
    groups = get_reassociation(view)
    if has_trait(view, Trait.EXPAND_SHAPE):
        sizes = compute_shape(view.result)
        return [
            linearize([subscripts[dimension] for dimension in group], [sizes[dimension] for dimension in group])
            for group in groups
        ]
    return [
        index
        for subscript, group in zip(subscripts, groups)
        for index in delinearize(subscript, [maximum(source_sizes[dimension], 1) for dimension in group])
    ] or [ZERO] * len(source_sizes)
