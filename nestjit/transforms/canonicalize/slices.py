"""Simplifying slices, subviews and pads."""

from nestjit.analysis.indices import get_dropped_dimensions
from nestjit.dialects import Trait, has_trait
from nestjit.dialects.slices import get_dropped_dims, get_static_sizes
from nestjit.ir.builder import Builder
from nestjit.ir.core import Mixed, Op, Value
from nestjit.ir.types import MemRefType, Shape, Type
from nestjit.transforms import build
from nestjit.transforms.constants import get_splat_value, replace_with_splat
from nestjit.transforms.rewrite_utils import (
    are_equal_indices,
    fold_constant_indices,
    get_defining_op,
    join_shapes,
    replace_with_value,
    skip_generalizing_cast,
    try_update_op,
)
from nestjit.transforms.rewriter import PatternSet, Rewriter

SLICE_PATTERNS = PatternSet()
_SLICE_OPERAND_GROUPS = ("offsets", "sizes", "strides")


def _fold_slice_operands(op: Op) -> dict[str, tuple[Mixed, ...]]:
    strides = [
        original if folded == 0 else folded
        for original, folded in zip(
            op.get_mixed_values("strides"), fold_constant_indices(op.get_mixed_values("strides"))
        )
    ]
    # An empty slice may start at an offset equal to the dimension size, but MLIR rejects that as a static offset.
    container_shape = skip_generalizing_cast(
        op.get_operand("dest" if has_trait(op, Trait.INSERT_SLICE) else "source")
    ).shaped_type.shape
    offsets = [
        original if isinstance(folded, int) and size is not None and folded >= size else folded
        for original, folded, size in zip(
            op.get_mixed_values("offsets"),
            fold_constant_indices(op.get_mixed_values("offsets"), minimum=0),
            container_shape,
        )
    ]
    return {
        "offsets": tuple(offsets),
        "sizes": fold_constant_indices(op.get_mixed_values("sizes"), minimum=0),
        "strides": tuple(strides),
    }


def _infer_slice_shape(op: Op, old_shape: Shape, sizes: tuple[Mixed, ...]) -> Shape:
    """Return the shape of the slice `op` with the new `sizes`, without the dimensions that `old_shape` drops."""
    dropped = get_dropped_dims(op.get_mixed_values("sizes"), old_shape)
    return get_static_sizes(size for dimension, size in enumerate(sizes) if dimension not in dropped)


def _is_same_slice(lhs: Op, rhs: Op) -> bool:
    return all(
        are_equal_indices(lhs.get_mixed_values(group), rhs.get_mixed_values(group)) for group in _SLICE_OPERAND_GROUPS
    )


@SLICE_PATTERNS.register(*Trait.EXTRACT_SLICE.op_names)
def refine_extract_slice(op: Op, rewriter: Rewriter) -> bool:
    groups = _fold_slice_operands(op)
    source = skip_generalizing_cast(op.get_operand("source"))
    old_type = op.result.shaped_type
    if source is op.get_operand("source") and all(
        entries == op.get_mixed_values(name) for name, entries in groups.items()
    ):
        return False
    type_: Type = old_type.with_shape(_infer_slice_shape(op, old_type.shape, groups["sizes"]))
    if isinstance(source.type, MemRefType):
        type_ = build.infer_subview_type(source.type, **groups, dropped_dims=get_dropped_dimensions(op))
    return try_update_op(op, {"source": source, **groups}, [type_])


@SLICE_PATTERNS.register(*Trait.INSERT_SLICE.op_names)
def refine_insert_slice(op: Op, rewriter: Rewriter) -> bool:
    """Make static each slice size that a constant operand or the source type determines."""
    groups = _fold_slice_operands(op)
    old_source = op.get_operand("source")
    source = skip_generalizing_cast(old_source)
    dropped = get_dropped_dims(op.get_mixed_values("sizes"), old_source.shaped_type.shape)
    source_sizes = iter(source.shaped_type.shape)
    shape = [None if dimension in dropped else next(source_sizes) for dimension in range(len(groups["sizes"]))]
    groups["sizes"] = tuple(
        operand if size is None or isinstance(operand, int) else size for operand, size in zip(groups["sizes"], shape)
    )
    if all(entries == op.get_mixed_values(name) for name, entries in groups.items()):
        return False
    anchor = op if op.results else op.parent_op or op
    type_ = old_source.shaped_type.with_shape(_infer_slice_shape(op, old_source.shaped_type.shape, groups["sizes"]))
    cast_source = build.create_cast(
        Builder.create_before(anchor), source if source.type == type_ else old_source, type_
    )
    changed = try_update_op(op, {"source": cast_source, **groups})
    if not changed and cast_source is not old_source and cast_source.producer and not cast_source.is_used:
        cast_source.producer.erase()
    return changed


def _is_full_slice(op: Op, container: Value, slice_value: Value) -> bool:
    is_dense = all(offset == 0 for offset in op.get_mixed_values("offsets")) and all(
        stride == 1 for stride in op.get_mixed_values("strides")
    )
    return is_dense and container.shaped_type.is_static and container.shaped_type.shape == slice_value.shaped_type.shape


@SLICE_PATTERNS.register(*Trait.EXTRACT_SLICE.op_names)
def fold_extract_slice(op: Op, rewriter: Rewriter) -> bool:
    source = op.get_operand("source")
    if _is_full_slice(op, source, op.result):
        return replace_with_value(op, source, rewriter)
    insert = get_defining_op(source, "tensor.insert_slice")
    if insert and _is_same_slice(insert, op) and insert.get_operand("source").type == op.result.type:
        return replace_with_value(op, insert.get_operand("source"), rewriter)
    return not any(map(op.get_values, _SLICE_OPERAND_GROUPS)) and replace_with_splat(
        op, get_splat_value(source), rewriter
    )


@SLICE_PATTERNS.register("tensor.insert_slice")
def fold_insert_slice(op: Op, rewriter: Rewriter) -> bool:
    source, dest = op.get_operand("source"), op.get_operand("dest")
    if _is_full_slice(op, dest, source):
        return replace_with_value(op, source, rewriter)
    extract = get_defining_op(source, "tensor.extract_slice")
    if 0 in op.get_mixed_values("sizes") or (
        extract and extract.get_operand("source") is dest and _is_same_slice(extract, op)
    ):
        return replace_with_value(op, dest, rewriter)
    overwritten = get_defining_op(dest, op.name)
    if overwritten is None or not _is_same_slice(overwritten, op):
        return False
    return try_update_op(op, {"dest": overwritten.get_operand("dest")})


@SLICE_PATTERNS.register("tensor.pad")
def refine_pad(op: Op, rewriter: Rewriter) -> bool:
    source = skip_generalizing_cast(op.get_operand("source"))
    old_type = op.result.shaped_type
    low, high = (fold_constant_indices(op.get_mixed_values(side), minimum=0) for side in ("low", "high"))
    if all(amount == 0 for amount in low + high) and "nofold" not in op.attributes:
        return replace_with_value(op, source, rewriter)
    size_terms = zip(get_static_sizes(low), source.shaped_type.shape, get_static_sizes(high))
    padded_sizes = [None if None in terms else sum(filter(None, terms)) for terms in size_terms]
    return try_update_op(
        op,
        {"source": source, "low": low, "high": high},
        [old_type.with_shape(join_shapes(old_type.shape, tuple(padded_sizes)))],
    )


@SLICE_PATTERNS.register("tensor.concat")
def fold_single_concat(op: Op, rewriter: Rewriter) -> bool:
    return len(op.operands) == 1 and replace_with_value(op, op.operands[0], rewriter)
