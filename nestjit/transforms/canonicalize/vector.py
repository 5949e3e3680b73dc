"""Simplifications of vector ops: redundant casts, transposes and masks, and extractions of known elements."""

import math

from nestjit.dialects.vector.masks import get_masked_op
from nestjit.dialects.vector.memory import TRANSFER_OPS, get_base, get_base_dimensions, get_in_bounds, get_vector
from nestjit.ir.attributes import DenseArray, as_integers
from nestjit.ir.builder import Builder
from nestjit.ir.core import Op, Value
from nestjit.ir.types import get_lane_shape
from nestjit.transforms.constants import get_constant_integer, get_splat_value, replace_with_splat
from nestjit.transforms.rewrite_utils import (
    fold_constant_indices,
    get_defining_op,
    replace_with_value,
    skip_generalizing_cast,
    try_update_op,
)
from nestjit.transforms.rewriter import PatternSet, Rewriter

VECTOR_PATTERNS = PatternSet()


@VECTOR_PATTERNS.register("vector.broadcast", "vector.shape_cast", "vector.bitcast", "vector.extract_strided_slice")
def fold_identity_cast(op: Op, rewriter: Rewriter) -> bool:
    source = op.get_operand("source")
    return source.type == op.result.type and replace_with_value(op, source, rewriter)


@VECTOR_PATTERNS.register("vector.broadcast", "vector.shape_cast", "vector.bitcast")
def merge_casts(op: Op, rewriter: Rewriter) -> bool:
    producer = get_defining_op(op.get_operand("source"), op.name)
    return producer is not None and try_update_op(op, {"source": producer.get_operand("source")})


@VECTOR_PATTERNS.register("vector.broadcast", "vector.shape_cast", "vector.transpose", "vector.extract_strided_slice")
def fold_splat_source(op: Op, rewriter: Rewriter) -> bool:
    number = get_splat_value(op.get_operand("source"))
    return number is not None and not math.isnan(number) and replace_with_splat(op, number, rewriter)


@VECTOR_PATTERNS.register("vector.transpose")
def merge_transposes(op: Op, rewriter: Rewriter) -> bool:
    source, permutation = op.get_operand("source"), as_integers(op.attributes["permutation"])
    if list(permutation) == sorted(permutation):
        return replace_with_value(op, source, rewriter)
    if (producer := get_defining_op(source, op.name)) is None:
        return False
    inner_permutation = as_integers(producer.attributes["permutation"])
    op.attributes["permutation"] = DenseArray(tuple(inner_permutation[dimension] for dimension in permutation))
    op.set_operands(source=producer.get_operand("source"))
    return True


@VECTOR_PATTERNS.register("vector.extract", "vector.insert")
def fold_constant_position(op: Op, rewriter: Rewriter) -> bool:
    return try_update_op(op, {"position": fold_constant_indices(op.get_mixed_values("position"))})


@VECTOR_PATTERNS.register("vector.extract")
def fold_extract(op: Op, rewriter: Rewriter) -> bool:
    source, position = op.get_operand("source"), op.get_mixed_values("position")
    if not all(isinstance(index, int) and index >= 0 for index in position):
        return False
    candidate: Value | None = None if position else source
    if broadcast := get_defining_op(source, "vector.broadcast"):
        candidate = broadcast.get_operand("source")
    elif (insert := get_defining_op(source, "vector.insert")) and insert.get_mixed_values("position") == position:
        candidate = insert.get_operand("value")
    return candidate is not None and candidate.type == op.result.type and replace_with_value(op, candidate, rewriter)


def _is_all_true(mask: Value) -> bool:
    if (op := get_defining_op(mask, "vector.create_mask", "vector.constant_mask")) is None:
        return bool(get_splat_value(mask))
    sizes = map(get_constant_integer, op.operands or as_integers(op.attributes["mask_dim_sizes"]))
    return all(size is not None and size >= extent for size, extent in zip(sizes, get_lane_shape(mask.type) or (1,)))


@VECTOR_PATTERNS.register("vector.mask")
def remove_all_true_mask(op: Op, rewriter: Rewriter) -> bool:
    if not _is_all_true(op.get_operand("mask")):
        return False
    if masked_op := get_masked_op(op):
        rewriter.replace(op, Builder.create_before(op).insert(masked_op.clone()))
    else:
        rewriter.replace(op, op.body.terminator.operands)
    return True


@VECTOR_PATTERNS.register(*TRANSFER_OPS)
def drop_all_true_mask_operand(op: Op, rewriter: Rewriter) -> bool:
    return any(map(_is_all_true, op.get_values("mask"))) and try_update_op(op, {"mask": ()})


@VECTOR_PATTERNS.register("vector.transfer_read")
def fold_source_cast(op: Op, rewriter: Rewriter) -> bool:
    return try_update_op(op, {"source": skip_generalizing_cast(op.get_operand("source"))})


@VECTOR_PATTERNS.register(*TRANSFER_OPS)
def infer_in_bounds(op: Op, rewriter: Rewriter) -> bool:
    shape, indices = get_base(op).shaped_type.shape, list(map(get_constant_integer, op.get_values("indices")))

    def fits_in_base(dimension: int | None, size: int) -> bool:
        if dimension is None:
            return True
        index, extent = indices[dimension], shape[dimension]
        return index is not None and extent is not None and 0 <= index <= extent - size

    is_proved = map(fits_in_base, get_base_dimensions(op), get_lane_shape(get_vector(op).type))
    in_bounds = tuple(map(any, zip(get_in_bounds(op), is_proved)))
    if in_bounds == get_in_bounds(op):
        return False
    op.attributes["in_bounds"] = in_bounds
    return True
