"""Canonicalization patterns for all structured ops."""

from collections.abc import Callable

from nestjit.analysis.structured import (
    SAME_STATIC_SHAPE_OPS,
    find_index_ops,
    find_unit_loops,
    get_static_loop_ranges,
    has_memref_operand,
)
from nestjit.dialects.structured import StructuredOp, as_structured_op
from nestjit.ir.builder import Builder
from nestjit.ir.core import Op, Value
from nestjit.ir.types import Shape, ShapedType, TensorType, get_shape
from nestjit.transforms import build
from nestjit.transforms.constants import replace_with_splat
from nestjit.transforms.rewrite_utils import join_shapes, skip_generalizing_cast, try_update_op
from nestjit.transforms.rewriter import PatternSet, Rewriter

type _ViewPattern = Callable[[StructuredOp, Rewriter], bool]

STRUCTURED_PATTERNS = PatternSet()
_VIEW_PATTERNS: list[_ViewPattern] = []


def _register_structured_pattern(pattern: _ViewPattern) -> _ViewPattern:
    _VIEW_PATTERNS.append(pattern)
    return pattern


@STRUCTURED_PATTERNS.register("linalg.*")
def _apply_view_patterns(op: Op, rewriter: Rewriter) -> bool:
    view = as_structured_op(op)
    return view is not None and any(pattern(view, rewriter) for pattern in _VIEW_PATTERNS)


def _set_operands(view: StructuredOp, operands: list[Value]) -> bool:
    inputs = operands[: len(view.inputs)]
    outputs = operands[len(view.inputs) :]
    types = [output.type for output in outputs if isinstance(output.type, TensorType)]
    return try_update_op(view.op, {"inputs": inputs, "outputs": outputs}, types)


@_register_structured_pattern
def erase_zero_trip_op(view: StructuredOp, rewriter: Rewriter) -> bool:
    if view.op.results or 0 not in get_static_loop_ranges(view).values():
        return False
    rewriter.erase(view.op)
    return True


@_register_structured_pattern
def erase_identity_op(view: StructuredOp, rewriter: Rewriter) -> bool:
    """Erase an op that only copies its operands elementwise."""
    yielded = view.body.terminator.operands
    arguments = view.body.arguments
    if view.body.first is not view.body.last or not all(value in arguments for value in yielded):
        return False
    sources = [view.operands[value.position] for value in yielded]
    maps = [view.maps[value.position] for value in yielded]
    if tuple(maps) != view.output_maps or not all(map_.is_permutation for map_ in maps):
        return False
    # A `linalg.copy` of a tensor explicitly requests a separate buffer.
    if tuple(sources) != view.outputs and (view.op.name == "linalg.copy" or not view.has_tensor_semantics):
        return False
    if not view.has_tensor_semantics:
        rewriter.erase(view.op)
        return True
    if not all(isinstance(source.type, TensorType) for source in sources):
        return False
    builder = Builder.create_before(view.op)
    rewriter.replace(
        view.op, [build.create_cast(builder, source, result.type) for source, result in zip(sources, view.op.results)]
    )
    return True


@_register_structured_pattern
def fold_operand_casts(view: StructuredOp, rewriter: Rewriter) -> bool:
    if view.op.name in SAME_STATIC_SHAPE_OPS and has_memref_operand(view):
        return False  # `propagate_static_sizes` restores compatible operand types only on tensors.
    operands = [skip_generalizing_cast(operand) for operand in view.operands]
    return tuple(operands) != view.operands and _set_operands(view, operands)


@_register_structured_pattern
def propagate_static_sizes(view: StructuredOp, rewriter: Rewriter) -> bool:
    """Propagate the static loop ranges that one operand determines to the types of the other operands."""
    if has_memref_operand(view) or all(None not in get_shape(operand.type) for operand in view.operands):
        return False
    ranges = get_static_loop_ranges(view)
    builder = Builder.create_before(view.op)
    operands = list(view.operands)
    if not ranges or any(map_.positions is None for map_ in view.maps):
        return False
    for index, (operand, map_) in enumerate(zip(view.operands, view.maps)):
        if isinstance(operand.type, ShapedType):
            shape = join_shapes(operand.type.shape, tuple(map(ranges.get, map_.positions or ())))
            if _is_compatible_shape(operand, shape):
                operands[index] = build.create_cast(builder, operand, operand.type.with_shape(shape))
    casts = [
        new_operand.producer
        for old_operand, new_operand in zip(view.operands, operands)
        if new_operand is not old_operand
    ]
    if casts and _set_operands(view, operands):
        return True
    for cast in casts:
        if cast is not None:
            cast.erase()
    return False


def _is_compatible_shape(value: Value, shape: Shape) -> bool:
    """Return whether `shape` is compatible with the static sizes of `value`, looking through a cast."""
    source_shape = skip_generalizing_cast(value).shaped_type.shape
    return join_shapes(source_shape, shape) == join_shapes(shape, source_shape)


@STRUCTURED_PATTERNS.register("tensor.cast")
def fold_result_cast(op: Op, rewriter: Rewriter) -> bool:
    """Move a cast that makes the result of a structured op more static to the op's destination operand."""
    result = op.get_operand("source")
    type_ = op.result.shaped_type
    view = as_structured_op(result.producer) if result.producer and result.block is op.block else None
    if view is None or type_ == result.type or join_shapes(type_.shape, result.shaped_type.shape) != type_.shape:
        return False
    operands = list(view.operands)
    operand_index = len(view.inputs) + result.position
    if not _is_compatible_shape(operands[operand_index], type_.shape):
        return False
    operands[operand_index] = dest = build.create_cast(Builder.create_before(view.op), operands[operand_index], type_)
    if _set_operands(view, operands):
        return True
    assert dest.producer is not None
    dest.producer.erase()
    return False


@_register_structured_pattern
def fold_indices_of_unit_loops(view: StructuredOp, rewriter: Rewriter) -> bool:
    index_ops = [index_op for index_op, loop in find_index_ops(view.op).items() if loop in find_unit_loops(view)]
    for index_op in index_ops:
        replace_with_splat(index_op, 0, rewriter)
    return bool(index_ops)
