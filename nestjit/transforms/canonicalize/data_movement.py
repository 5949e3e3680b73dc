"""Canonicalization of the linalg ops that only move data: fills, copies, transposes and broadcasts."""

from nestjit.analysis.indices import compute_shape
from nestjit.ir.attributes import DenseArray, as_integers
from nestjit.ir.builder import Builder
from nestjit.ir.core import Op, Value
from nestjit.ir.types import get_element_type
from nestjit.transforms import build, named_ops
from nestjit.transforms.canonicalize.elements import get_fill_value
from nestjit.transforms.constants import get_splat_value, replace_with_splat
from nestjit.transforms.rewrite_utils import get_defining_op, replace_with_value, try_update_op
from nestjit.transforms.rewriter import PatternSet, Rewriter

DATA_MOVEMENT_PATTERNS = PatternSet()


def replace_with_fill(op: Op, scalar: Value | None, dest: Value, rewriter: Rewriter) -> bool:
    if scalar is None or not op.results or scalar.type != get_element_type(dest.type):
        return False
    return replace_with_value(op, named_ops.build_fill(Builder.create_before(op), scalar, dest), rewriter)


@DATA_MOVEMENT_PATTERNS.register("linalg.copy", "linalg.transpose")
def fold_copy_of_fill(op: Op, rewriter: Rewriter) -> bool:
    return replace_with_fill(op, get_fill_value(op.get_operand("inputs")), op.get_operand("outputs"), rewriter)


@DATA_MOVEMENT_PATTERNS.register("tensor.expand_shape", "tensor.collapse_shape")
def fold_reshape_of_fill(op: Op, rewriter: Rewriter) -> bool:
    fill = get_defining_op(op.get_operand("source"), "linalg.fill")
    if fill is None or (scalar := get_fill_value(fill.result)) is None:
        return False
    reshaped = Builder.create_before(op).insert(op.clone({fill.result: fill.get_operand("outputs")}))
    return replace_with_fill(op, scalar, reshaped.result, rewriter)


@DATA_MOVEMENT_PATTERNS.register("tensor.pad")
def fold_pad_of_fill(op: Op, rewriter: Rewriter) -> bool:
    scalar = get_fill_value(op.get_operand("source"))
    if scalar is None or op.body.terminator.operands != [scalar] or op.body.first is not op.body.last:
        return False
    dest = build.create_empty(Builder.create_before(op), compute_shape(op.result), scalar.type)
    return replace_with_fill(op, scalar, dest, rewriter)


@DATA_MOVEMENT_PATTERNS.register("tensor.concat")
def fold_concat_of_fills(op: Op, rewriter: Rewriter) -> bool:
    fills = {
        value: fill.get_operand("outputs") for value in op.operands if (fill := get_defining_op(value, "linalg.fill"))
    }
    scalar, *other_scalars = {get_fill_value(value) for value in op.operands}
    if other_scalars or scalar is None or fills.keys() != set(op.operands):
        return False
    return replace_with_fill(op, scalar, Builder.create_before(op).insert(op.clone(fills)).result, rewriter)


@DATA_MOVEMENT_PATTERNS.register("linalg.copy", "linalg.unpack")
def drop_overwritten_fill(op: Op, rewriter: Rewriter) -> bool:
    group = "outputs" if op.name == "linalg.copy" else "dest"
    fill = get_defining_op(op.get_operand(group), "linalg.fill")
    return fill is not None and try_update_op(op, {group: fill.get_operand("outputs")})


@DATA_MOVEMENT_PATTERNS.register("linalg.transpose", "linalg.broadcast")
def fold_transpose_or_broadcast_of_splat(op: Op, rewriter: Rewriter) -> bool:
    return bool(op.results) and replace_with_splat(op, get_splat_value(op.get_operand("inputs")), rewriter)


@DATA_MOVEMENT_PATTERNS.register("linalg.transpose")
def merge_transposes(op: Op, rewriter: Rewriter) -> bool:
    producer = get_defining_op(op.get_operand("inputs"), op.name)
    if producer is None:
        return False
    producer_dims, consumer_dims = (as_integers(transpose.attributes["permutation"]) for transpose in (producer, op))
    composed = DenseArray(tuple(producer_dims[dimension] for dimension in consumer_dims))
    return try_update_op(op, {"inputs": producer.get_operand("inputs")}, attributes={"permutation": composed})


@DATA_MOVEMENT_PATTERNS.register("linalg.broadcast")
def merge_broadcasts(op: Op, rewriter: Rewriter) -> bool:
    producer = get_defining_op(op.get_operand("inputs"), op.name)
    if producer is None:
        return False
    producer_dims, consumer_dims = (as_integers(broadcast.attributes["dimensions"]) for broadcast in (producer, op))
    input_dims = [
        dimension for dimension in range(op.get_operand("outputs").shaped_type.rank) if dimension not in consumer_dims
    ]
    composed = DenseArray(tuple(sorted([*consumer_dims, *(input_dims[dimension] for dimension in producer_dims)])))
    return try_update_op(op, {"inputs": producer.get_operand("inputs")}, attributes={"dimensions": composed})
