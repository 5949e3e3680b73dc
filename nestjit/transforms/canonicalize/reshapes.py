"""Simplifying `expand_shape` and `collapse_shape`, and `memref.transpose`."""

import math
from collections.abc import Sequence

from nestjit.analysis.indices import compute_shape
from nestjit.dialects import Trait, has_trait
from nestjit.dialects.shaped import get_reassociation
from nestjit.dialects.slices import get_static_sizes
from nestjit.ir.affine import AffineMap
from nestjit.ir.builder import Builder
from nestjit.ir.core import Op, Operands, Value
from nestjit.ir.types import MemRefType
from nestjit.transforms import build
from nestjit.transforms.constants import (
    create_constant_from_array,
    get_constant_array,
    get_splat_value,
    replace_with_splat,
)
from nestjit.transforms.rewrite_utils import (
    fold_constant_indices,
    get_defining_op,
    replace_with_value,
    skip_generalizing_cast,
    try_update_op,
)
from nestjit.transforms.rewriter import PatternSet, Rewriter

RESHAPE_PATTERNS = PatternSet()


def _has_layout(*values: Value) -> bool:
    return any(isinstance(value.type, MemRefType) and value.type.layout is not None for value in values)


@RESHAPE_PATTERNS.register(*Trait.RESHAPE.op_names)
def fold_noop_reshape(op: Op, rewriter: Rewriter) -> bool:
    source = op.get_operand("source")
    return source.type == op.result.type and replace_with_value(op, source, rewriter)


@RESHAPE_PATTERNS.register("tensor.expand_shape", "tensor.collapse_shape")
def fold_reshape_of_constant(op: Op, rewriter: Rewriter) -> bool:
    source = op.get_operand("source")
    if (number := get_splat_value(source)) is not None:
        return replace_with_splat(op, number, rewriter)
    array = get_constant_array(source) if op.result.shaped_type.is_static and len(source.users) == 1 else None
    return array is not None and replace_with_value(
        op, create_constant_from_array(Builder.create_before(op), array, op.result.type), rewriter
    )


@RESHAPE_PATTERNS.register(*Trait.RESHAPE.op_names)
def compose_same_kind_reshapes(op: Op, rewriter: Rewriter) -> bool:
    producer = get_defining_op(op.get_operand("source"), op.name)
    if producer is None or _has_layout(*producer.operands, producer.result):
        return False
    coarse_groups, fine_groups = map(
        get_reassociation, (producer, op) if has_trait(op, Trait.EXPAND_SHAPE) else (op, producer)
    )
    groups = [
        [dimension for intermediate_dimension in group for dimension in fine_groups[intermediate_dimension]]
        for group in coarse_groups
    ]
    return try_update_op(
        op, {"source": producer.get_operand("source")}, attributes=build.build_reassociation_attribute(groups)
    )


def _find_nested_groups(
    fine_groups: Sequence[Sequence[int]], coarse_groups: Sequence[Sequence[int]]
) -> list[list[int]]:
    """Return, for each of `coarse_groups`, the indices of the `fine_groups` that it contains."""
    return [
        [index for index, fine_group in enumerate(fine_groups) if set(fine_group) <= set(group)]
        for group in coarse_groups
    ]


@RESHAPE_PATTERNS.register(*Trait.COLLAPSE_SHAPE.op_names)
def compose_collapse_of_expand(op: Op, rewriter: Rewriter) -> bool:
    """Replace the pair with its source, or with one reshape if one op's reassociation refines the other's."""
    producer = get_defining_op(op.get_operand("source"), *Trait.EXPAND_SHAPE.op_names)
    if producer is None or _has_layout(*producer.operands, producer.result):
        return False
    source = producer.get_operand("source")
    expand_groups = get_reassociation(producer)
    if get_reassociation(op) == expand_groups or (source.type == op.result.type and source.shaped_type.is_static):
        return replace_with_value(op, source, rewriter)
    groups = _find_nested_groups(expand_groups, get_reassociation(op))
    if sum(map(len, groups)) == len(expand_groups) and all(groups):
        return try_update_op(op, {"source": source}, attributes=build.build_reassociation_attribute(groups))
    groups = _find_nested_groups(get_reassociation(op), expand_groups)
    if sum(map(len, groups)) != op.result.shaped_type.rank or not all(groups):
        return False
    builder = Builder.create_before(op)
    pairs = zip(op.result.shaped_type.shape, compute_shape(op.result))
    sizes = [build.materialize_value(builder, index) if size is None else size for size, index in pairs]
    operands: Operands = {"source": source, "output_shape": sizes}
    rewriter.replace(
        op, builder.create(producer.name, operands, [op.result.type], build.build_reassociation_attribute(groups))
    )
    return True


@RESHAPE_PATTERNS.register(*Trait.EXPAND_SHAPE.op_names)
def fold_expand_of_collapse(op: Op, rewriter: Rewriter) -> bool:
    """Fold an expand_shape that inverts a collapse_shape. A group of two dynamic sizes may factor differently."""
    producer = get_defining_op(op.get_operand("source"), *Trait.COLLAPSE_SHAPE.op_names)
    if producer is None or (source := producer.get_operand("source")).type != op.result.type:
        return False
    group_shapes = [[source.shaped_type.shape[dimension] for dimension in group] for group in get_reassociation(op)]
    has_unique_factorization = all(group_shape.count(None) < 2 and 0 not in group_shape for group_shape in group_shapes)
    is_inverse = has_unique_factorization and get_reassociation(op) == get_reassociation(producer)
    return (is_inverse or source.shaped_type.is_static) and replace_with_value(op, source, rewriter)


@RESHAPE_PATTERNS.register(*Trait.COLLAPSE_SHAPE.op_names)
def refine_collapse_type(op: Op, rewriter: Rewriter) -> bool:
    source = skip_generalizing_cast(op.get_operand("source"))
    if _has_layout(source, op.result):
        return False
    return try_update_op(
        op, {"source": source}, [build.infer_collapsed_type(source.shaped_type, get_reassociation(op))]
    )


@RESHAPE_PATTERNS.register(*Trait.EXPAND_SHAPE.op_names)
def refine_expand_type(op: Op, rewriter: Rewriter) -> bool:
    source = skip_generalizing_cast(op.get_operand("source"))
    if op.operands == [source] and source.shaped_type.is_static and op.result.shaped_type.is_static:
        return False
    sizes = fold_constant_indices(op.get_mixed_values("output_shape"), minimum=0)
    shape = list(get_static_sizes(sizes))
    for source_size, group in zip(source.shaped_type.shape, get_reassociation(op)):
        group_shape = [shape[dimension] for dimension in group]
        if source_size is not None and group_shape.count(None) == 1 and 0 not in group_shape:
            shape[group[group_shape.index(None)]] = source_size // math.prod(filter(None, group_shape))
    sizes = tuple(operand if size is None else size for operand, size in zip(sizes, shape))
    type_ = source.shaped_type.with_shape(shape)
    if _has_layout(source, op.result) or build.infer_collapsed_type(type_, get_reassociation(op)) != source.type:
        return False
    return try_update_op(op, {"source": source, "output_shape": sizes}, [type_])


@RESHAPE_PATTERNS.register("memref.transpose")
def fold_memref_transpose(op: Op, rewriter: Rewriter) -> bool:
    source = op.get_operand("source")
    permutation = op.get_attribute("permutation", AffineMap)
    if permutation == AffineMap.create_identity(permutation.dim_count):
        return replace_with_value(op, source, rewriter)
    producer = get_defining_op(source, op.name)
    if producer is None:
        return False
    composed = permutation.compose(producer.get_attribute("permutation", AffineMap))
    return try_update_op(op, {"source": producer.get_operand("source")}, attributes={"permutation": composed})
