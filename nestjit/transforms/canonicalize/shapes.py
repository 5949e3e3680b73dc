"""Canonicalization of casts and shape queries: static sizes move into types, and `dim` moves to the earliest source."""

from nestjit.analysis.guards import GUARD, has_constraint
from nestjit.analysis.indices import find_shape_source, get_explicit_sizes
from nestjit.analysis.reified_sizes import SizeReifier
from nestjit.dialects import Trait
from nestjit.dialects.slices import get_static_sizes
from nestjit.ir.builder import Builder
from nestjit.ir.core import Mixed, Op, Value
from nestjit.ir.types import MemRefType
from nestjit.transforms import build
from nestjit.transforms.constants import get_constant_integer, replace_with_splat
from nestjit.transforms.guards import reify_guard
from nestjit.transforms.rewrite_utils import (
    fold_constant_indices,
    get_defining_op,
    join_shapes,
    replace_with_value,
    skip_generalizing_cast,
    try_update_op,
)
from nestjit.transforms.rewriter import PatternSet, Rewriter

SHAPE_FOLDS, SHAPE_PATTERNS = PatternSet(), PatternSet()


def _get_constant_dimension(op: Op) -> int | None:
    dimension = get_constant_integer(op.get_operand("index"))
    return dimension if dimension is not None and 0 <= dimension < op.get_operand("source").shaped_type.rank else None


@SHAPE_FOLDS.register(*Trait.SHAPED_DIM.op_names)
def fold_dim(op: Op, rewriter: Rewriter) -> bool:
    source = op.get_operand("source")
    dimension = _get_constant_dimension(op)
    if dimension is None:
        return False
    size: Mixed | None = source.shaped_type.shape[dimension]
    if size is None and (sizes := get_explicit_sizes(source)):
        size = sizes[dimension]
    return size is not None and replace_with_value(
        op, build.materialize_value(Builder.create_before(op), size), rewriter
    )


@SHAPE_PATTERNS.register(*Trait.SHAPED_DIM.op_names)
def forward_dim_source(op: Op, rewriter: Rewriter) -> bool:
    source = op.get_operand("source")
    dimension = _get_constant_dimension(op)
    while (
        dimension is not None
        and source.shaped_type.shape[dimension] is None
        and (equivalent := find_shape_source(source))
    ):
        source = equivalent
    return try_update_op(op, {"source": source})


@SHAPE_FOLDS.register(GUARD)
def forward_guard_operands(op: Op, rewriter: Rewriter) -> bool:
    """Reify a guard on earlier values. After inlining it may use an intermediate tensor, which would prevent fusion."""
    replacement = reify_guard(op, SizeReifier()) if has_constraint(op) else None
    if replacement is not None:
        rewriter.replace(op, replacement)
    return replacement is not None


@SHAPE_FOLDS.register("tensor.rank", "memref.rank")
def fold_rank(op: Op, rewriter: Rewriter) -> bool:
    return replace_with_splat(op, op.get_operand("source").shaped_type.rank, rewriter)


@SHAPE_FOLDS.register(*Trait.CAST_LIKE.op_names, "tensor.bitcast")
def fold_noop_cast(op: Op, rewriter: Rewriter) -> bool:
    return op.get_operand("source").type == op.result.type and replace_with_value(
        op, op.get_operand("source"), rewriter
    )


@SHAPE_FOLDS.register(*Trait.CAST_LIKE.op_names)
def merge_casts(op: Op, rewriter: Rewriter) -> bool:
    """Bypass an intermediate cast if the source and result types imply every size that it checks."""
    intermediate = op.get_operand("source")
    producer = get_defining_op(intermediate, op.name)
    if producer is None:
        return False
    joined_shape = join_shapes(producer.get_operand("source").shaped_type.shape, op.result.shaped_type.shape)
    return join_shapes(joined_shape, intermediate.shaped_type.shape) == joined_shape and try_update_op(
        op, {"source": producer.get_operand("source")}
    )


@SHAPE_PATTERNS.register(*Trait.DYNAMIC_SIZES.op_names)
def fold_constant_sizes(op: Op, rewriter: Rewriter) -> bool:
    type_ = op.result.shaped_type
    if not op.get_values("dynamic_sizes") or (isinstance(type_, MemRefType) and type_.layout is not None):
        return False
    sizes = fold_constant_indices(get_explicit_sizes(op.result) or [], minimum=0)
    dynamic_sizes = [size for size in sizes if isinstance(size, Value)]
    return try_update_op(op, {"dynamic_sizes": dynamic_sizes}, [type_.with_shape(get_static_sizes(sizes))])


@SHAPE_PATTERNS.register("tensor.cast")
def fold_cast_of_empty(op: Op, rewriter: Rewriter) -> bool:
    source = op.get_operand("source")
    type_ = op.result.shaped_type
    if not get_defining_op(source, "tensor.empty") or join_shapes(type_.shape, source.shaped_type.shape) != type_.shape:
        return False
    pairs = list(zip(type_.shape, get_explicit_sizes(source) or []))
    if any(size is not None and get_constant_integer(operand) not in (None, size) for size, operand in pairs):
        return False
    sizes = [operand if size is None else size for size, operand in pairs]
    return replace_with_value(op, build.create_empty(Builder.create_before(op), sizes, type_.element), rewriter)


@SHAPE_PATTERNS.register(*Trait.LOAD.op_names, *Trait.STORE.op_names, "tensor.extract", "memref.copy", "memref.dealloc")
def fold_operand_casts(op: Op, rewriter: Rewriter) -> bool:
    groups = ["source"] if op.results else ["source", "dest"]
    return try_update_op(
        op, {group: skip_generalizing_cast(op.get_operand(group)) for group in groups if op.get_values(group)}
    )


@SHAPE_PATTERNS.register("tensor.insert", "tensor.insert_slice")
def fold_destination_cast(op: Op, rewriter: Rewriter) -> bool:
    dest = skip_generalizing_cast(op.get_operand("dest"))
    return try_update_op(op, {"dest": dest}, [dest.type] * len(op.results))
