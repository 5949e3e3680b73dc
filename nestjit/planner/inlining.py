"""Elementwise fusion: which producers are inlined into their consumers' bodies, so that no result is materialized."""

import contextlib

from nestjit.analysis.hyperrectangles import get_slice_region
from nestjit.ir.core import Block, Op
from nestjit.ir.errors import TransformError
from nestjit.ir.types import TensorType
from nestjit.planner.decisions import Decisions, format_op
from nestjit.planner.op_cost import OpCostModel, estimate_element_count
from nestjit.target.model import Target
from nestjit.transforms import build
from nestjit.transforms.elementwise.extraction import can_fuse_into_extract, fuse_into_extract
from nestjit.transforms.elementwise.fusion import ElementwiseFusion, fuse_elementwise, fuse_producers
from nestjit.transforms.insertion_point import rollback_on_failure
from nestjit.transforms.rewriter import Rewriter
from nestjit.transforms.tiling.registry import get_structured_tiling_model

_MAX_REMATERIALIZED_INSTRUCTIONS = 3
"""Up to this many instructions are cheaper to recompute than to store and load."""
_MAX_REDUNDANT_INSTRUCTIONS = 12
"""The instructions per element that a stencil may spend on recomputing overlapping slices."""
_MAX_BODY_INSTRUCTIONS = 256
_MIN_GATHER_SPARSITY = 16
"""A gather computes an inlined producer in scalars, so it must skip more elements than a vector has."""

type _Remarks = dict[tuple[str, str], str]
"""The latest remark for each pair of a producer's and a consumer's label."""


def inline_producers(block: Block, target: Target, decisions: Decisions) -> None:
    """Visit the ops in reverse order, so that each body is cloned once, before its own producers are inlined."""
    op, remarks = block.last, dict[tuple[str, str], str]()
    while op is not None:
        consumer = OpCostModel.from_tensor_op(op)
        if consumer and (gather := _find_sparse_gather(consumer)):
            labels = format_op(op), format_op(gather)
            remarks[labels] = f"inlined {labels[0]} into {labels[1]}, which reads few of its elements"
            fuse_into_extract(consumer.view, *op.result.users)
            op = op.next or gather
            consumer.op.erase()
        elif consumer:
            op = _inline_into_consumer(consumer, target, decisions, remarks)
        elif op.name == "tensor.extract_slice":
            op = _bubble_up_slices(op)
        op = op.previous
    for op in block:
        if (
            (consumer := OpCostModel.from_tensor_op(op))
            and not consumer.is_elementwise
            and not consumer.contraction_dims
        ):
            _fuse_reduction_with_producer(consumer, remarks)
    decisions.remarks += [remark for labels, remark in reversed(remarks.items()) if labels[0] != labels[1]]


def _find_sparse_gather(producer: OpCostModel) -> Op | None:
    """Return the structured op whose `tensor.extract` is the only user of `producer`, if it reads a small part."""
    match producer.op.results[0].users:
        case [extract] if extract.name == "tensor.extract" and can_fuse_into_extract(producer.view):
            gather = OpCostModel.from_tensor_op(extract.parent_op)
            is_sparse = gather and gather.iteration_count * _MIN_GATHER_SPARSITY <= producer.iteration_count
            return gather.op if gather and is_sparse and gather.op.block is producer.op.block else None
    return None


def _inline_into_consumer(consumer: OpCostModel, target: Target, decisions: Decisions, remarks: _Remarks) -> Op:
    """Inline the profitable producers of `consumer`, and return the op that replaces it."""
    rejections: dict[Op, str | None] = {}
    body_instructions = consumer.instruction_count

    def should_inline(fusion: ElementwiseFusion, op: Op) -> bool:
        nonlocal body_instructions
        producer = OpCostModel.from_tensor_op(op)
        if producer is None or not producer.is_elementwise:
            return False
        rejection = _check_profitability(fusion, producer, consumer)
        if rejection is None and body_instructions > _MAX_BODY_INSTRUCTIONS:
            rejection = f"body has {body_instructions} instructions, above the limit of {_MAX_BODY_INSTRUCTIONS}"
        rejections[op] = decisions.decide_fusion(op, "inline", rejection, producer.estimate_cycles(target))
        body_instructions += 0 if rejections[op] else producer.instruction_count
        return rejections[op] is None

    op = consumer.op
    while True:  # Inlining one producer may expose slices of another.
        for value in op.get_values("inputs"):
            if value.producer is not None and value.producer.name == "tensor.extract_slice":
                _bubble_up_slices(value.producer)
        fused_op, errors = fuse_producers(op, Rewriter(), should_inline)
        if fused_op is op:
            break
        op = fused_op
    rejections |= {producer: error.message for producer, error in errors.items()}
    for producer, rejection in rejections.items():
        labels = producer_label, consumer_label = format_op(producer), format_op(op)
        if rejection is None:
            remarks[labels] = f"inlined {producer_label} into {consumer_label}"
        elif producer.parent:
            remarks[labels] = f"{producer_label} not inlined into {consumer_label}: {rejection}"
    return op


def _check_profitability(fusion: ElementwiseFusion, producer: OpCostModel, consumer: OpCostModel) -> str | None:
    """Return why inlining `producer` into `consumer` is unprofitable, or None."""
    if producer.op.block is not fusion.consumer.op.block and producer.view.inputs:
        return "it would be recomputed in each iteration of a loop"
    if producer.is_data_movement:
        return None
    if consumer.contraction_dims:
        is_profitable = _should_inline_into_packing(producer, consumer)
        return None if is_profitable else "a contraction reads each element multiple times"
    if producer.iteration_count * 2 <= consumer.iteration_count and not _has_full_dynamic_rank(fusion, producer):
        return "result is broadcast, so each element would be recomputed"
    has_other_users = any(map(fusion.has_external_use, producer.op.results))
    large_inputs = {
        value
        for value in producer.view.inputs
        if isinstance(value.type, TensorType) and estimate_element_count(value) * 2 > producer.iteration_count
    }
    if has_other_users and (producer.instruction_count > _MAX_REMATERIALIZED_INSTRUCTIONS or len(large_inputs) > 1):
        return "result has other users"
    return None


def _has_full_dynamic_rank(fusion: ElementwiseFusion, producer: OpCostModel) -> bool:
    """Return whether `producer` is dynamic and has its consumer's rank, in which case it is not broadcast."""
    return None in producer.static_extents and producer.view.loop_count >= fusion.consumer.loop_count


def _should_inline_into_packing(producer: OpCostModel, contraction: OpCostModel) -> bool:
    """Return whether `producer` is cheap enough to compute during packing, which may run once per tile."""
    has_only_external_inputs = all(OpCostModel.from_tensor_op(value.producer) is None for value in producer.view.inputs)
    has_one_user = all(len(result.users) == 1 for result in producer.op.results)
    is_cheap = producer.instruction_count <= _MAX_REMATERIALIZED_INSTRUCTIONS
    return is_cheap and has_only_external_inputs and has_one_user and not contraction.is_windowed


def _bubble_up_slices(slice_op: Op) -> Op:
    """Replace the slices of an elementwise op's result by that op on slices, if little is recomputed.

    Return the op from which a reverse traversal continues.
    """
    source = slice_op.get_operand("source")
    producer, users = OpCostModel.from_tensor_op(source.producer), source.users
    if producer is None or not producer.is_elementwise or len(producer.op.results) > 1:
        return slice_op
    if not all(user.block is producer.op.block and _is_unit_stride_slice(user) for user in users):
        return slice_op
    redundancy = sum(estimate_element_count(user.result) for user in users) / max(1, estimate_element_count(source)) - 1
    if redundancy * (producer.instruction_count + len(producer.view.inputs)) > _MAX_REDUNDANT_INSTRUCTIONS:
        return slice_op
    tileable, successor = get_structured_tiling_model(producer.op), slice_op
    for user in users:
        with contextlib.suppress(TransformError), rollback_on_failure(user) as point:
            tiled = tileable.compute_slices(tileable.get_tile_for_result(0, get_slice_region(user))).emit_tile(
                point, tileable.operands
            )
            user.result.replace_uses(build.create_cast(point.builder, tiled.tiled_values[0], user.result.type))
            successor = user.next if user is slice_op and user.next else successor
            user.erase()
    if not source.is_used:
        producer.op.erase()
    return successor


def _is_unit_stride_slice(op: Op) -> bool:
    """Return whether `op` is a `tensor.extract_slice` with unit strides and no rank reduction."""
    if op.name != "tensor.extract_slice":
        return False
    return op.result.shaped_type.rank == len(op.get_mixed_values("sizes")) and all(
        stride == 1 for stride in op.get_mixed_values("strides")
    )


def _fuse_reduction_with_producer(reduction: OpCostModel, remarks: _Remarks) -> None:
    """Reduce a materialized result in the loop nest that stores it, as for the exponentials of a softmax."""
    for value in reduction.view.inputs:
        producer = OpCostModel.from_tensor_op(value.producer)
        if producer and producer.is_elementwise and producer.op.block is reduction.op.block:
            with contextlib.suppress(TransformError):
                fuse_elementwise(producer.op, reduction.op, Rewriter(), yield_results=True)
                labels = format_op(producer.op), format_op(reduction.op)
                remarks[labels] = f"inlined {labels[0]} into {labels[1]}, which also stores its result"
                return
