"""The plan for scans, scatters, sorts and top-k ops: they may use threads, and their producers are inlined."""

import math
from functools import partial

from nestjit.analysis.inlined_producers import Reads, find_inlinable_producers
from nestjit.dialects import Trait, has_trait
from nestjit.dialects.linalg_ext.operands import INLINED_ATTRIBUTE, PARALLEL_ATTRIBUTE, get_dimension
from nestjit.ir.affine import AffineMap
from nestjit.ir.attributes import UNIT
from nestjit.ir.builder import Builder
from nestjit.ir.core import Block, Op
from nestjit.ir.errors import TransformError
from nestjit.ir.types import get_byte_size
from nestjit.planner.decisions import format_op
from nestjit.planner.op_cost import OpCostModel
from nestjit.target.cost_model import estimate_instruction_count
from nestjit.target.model import Target
from nestjit.transforms.linalg_ext import create_empty_like
from nestjit.transforms.rewriter import Rewriter
from nestjit.transforms.tiling.fuse import tile_and_fuse
from nestjit.transforms.tiling.nest import TilingOptions

_MAX_SCALAR_INSTRUCTIONS = 8
"""An op that costs more, such as an exponential, is too slow for the scalar loop of a scatter."""
_MAX_RECOMPUTED_OP_COUNT = 4
_MIN_TILE_COUNT = 16


def plan_linalg_ext_ops(block: Block, target: Target, remarks: list[str], should_fuse: bool) -> None:
    for op in block:
        if not has_trait(op, Trait.LINALG_EXT):
            continue
        _drop_unread_outputs(op)
        if should_fuse and has_trait(op, Trait.SCAN):
            op = _fuse_with_consumer(op, target, remarks)
        op.attributes[PARALLEL_ATTRIBUTE] = UNIT
        producers = _find_producers(op) if should_fuse else []
        for producer in producers:
            op.block.insert(producer, op).attributes[INLINED_ATTRIBUTE] = UNIT
        labels = dict.fromkeys(format_op(producer) for producer in producers if producer.regions)
        remarks += [f"inlined {label} into {format_op(op)}" for label in labels]


def _find_producers(op: Op) -> list[Op]:
    return find_inlinable_producers(op, partial(_is_profitable, op))


def _fuse_with_consumer(scan: Op, target: Target, remarks: list[str]) -> Op:
    """Tile a large `scan` and its elementwise consumer by rows, so that the prefixes stay in cache. Return the scan."""
    if not scan.results or scan.results[1].is_used or len(scan.results[0].users) != 1 or get_dimension(scan) == 0:
        return scan
    prefixes, type_ = scan.results[0], scan.results[0].shaped_type
    consumer = OpCostModel.from_tensor_op(prefixes.users[0])
    if consumer is None or not (consumer.is_elementwise and consumer.op.block is scan.block and type_.is_static):
        return scan
    view, identity = consumer.view, AffineMap.create_identity(type_.rank)
    row_count, row_bytes = type_.static_shape[0], math.prod(type_.static_shape[1:]) * get_byte_size(type_.element)
    tile_size = max(1, target.l1_bytes // 2 // max(row_bytes, 1))
    is_profitable = (
        row_bytes < target.l2_bytes < row_count * row_bytes
        and row_count >= _MIN_TILE_COUNT * tile_size
        and prefixes not in view.outputs
        and all(map_ == identity for operand, map_ in zip(view.operands, view.maps) if operand is prefixes)
        # A transposed operand needs tiles of many rows.
        and all(list(map_.positions or ()) == sorted(map_.positions or ()) for map_ in view.maps)
    )
    if not is_profitable:
        return scan
    fused_ops, label = [scan, *_find_producers(scan)], format_op(consumer.op)
    try:
        result = tile_and_fuse(
            consumer.op, TilingOptions([tile_size], parallel=True), Rewriter(),
            should_fuse=lambda producer, _: producer in fused_ops,
        )  # fmt: skip
    except TransformError as error:
        remarks.append(f"{format_op(scan)} not fused into {label}: {error.message}")
        return scan
    remarks.append(f"fused {format_op(scan)} and {label} into scf.forall, tile_sizes=[{tile_size}]")
    return dict(result.producers).get(scan, scan)


def _drop_unread_outputs(op: Op) -> None:
    """Replace the outputs that `op` only overwrites by empty tensors. Front ends fill them with zeros."""
    outputs = list(op.get_values("outputs"))
    if has_trait(op, Trait.SCAN):
        positions = [0, 1] if op.attributes["inclusive"] and op.results and not op.results[1].is_used else [0]
    else:
        positions = list(range(len(outputs))) if has_trait(op, Trait.SORT) and op.get_values("inputs") else []
    producers = [outputs[position].producer for position in positions]
    for position, producer in zip(positions, producers):
        if op.results and producer is not None and producer.name != "tensor.empty":
            outputs[position] = create_empty_like(Builder.create_before(op), outputs[position])
    op.set_operands(outputs=outputs)
    Rewriter().erase_if_dead(*producers)


def _is_profitable(consumer: Op, producer: Op, reads: Reads) -> bool:
    costs = [estimate_instruction_count(op.name.partition(".")[2]) for block in producer.blocks for op in block.walk()]
    if reads.is_broadcast and sum(costs) > _MAX_RECOMPUTED_OP_COUNT:
        return False
    if has_trait(consumer, Trait.SCATTER):
        return max(costs, default=0) <= _MAX_SCALAR_INSTRUCTIONS
    # Subscripts with divisions are not vectorized, and a reshape of a buffer costs nothing.
    return not has_trait(producer, Trait.RESHAPE)
