"""Lowering a top-k. The initial outputs are candidates, like the inputs."""

from nestjit.dialects import Trait, has_trait, is_speculatable
from nestjit.dialects.linalg_ext.operands import get_dimension, get_operands
from nestjit.ir.core import Op
from nestjit.ir.index import ZERO, product
from nestjit.ir.types import FloatType, IntegerType
from nestjit.lowering.buffers.views import View
from nestjit.lowering.context import Lowering, register_lowering
from nestjit.lowering.ops.linalg_ext.comparators import emit_precedes
from nestjit.lowering.ops.linalg_ext.heap import Heap
from nestjit.lowering.ops.linalg_ext.loops import LoopBuilder
from nestjit.lowering.ops.linalg_ext.sources import OperandReader, Row

_CYCLES_PER_ELEMENT = 4


@register_lowering(*Trait.TOP_K.op_names)
def _lower_topk(lowering: Lowering, op: Op) -> None:
    operands, dimension, values = OperandReader(lowering, op), get_dimension(op), get_operands(op)
    targets, sizes = operands.emit_used_targets(), operands[values[0]].sizes
    selected_count, loops = operands[values[-1]].sizes[dimension], LoopBuilder(lowering, op, list(targets.values()))
    with (
        operands.isolate_from(values, list(targets.values())),
        loops.emit_if(lowering.scope.build_less_equal(1, selected_count)),
        loops.emit_tasks(sizes[:dimension] + sizes[dimension + 1 :], product(sizes) * _CYCLES_PER_ELEMENT) as position,
    ):
        *inputs, initial_values, initial_indices = (Row(operands[value], dimension, position) for value in values)
        value_row, index_row = (loops.stage_row(row, selected_count) for row in (initial_values, initial_indices))
        heap = Heap(
            loops, value_row, index_row, selected_count,
            lambda lhs, rhs, tie_breaker: emit_precedes(lowering, op, [lhs], [rhs], tie_breaker),
        )  # fmt: skip
        candidates = inputs[0] if isinstance(inputs[0].source, View) else loops.stage_row(inputs[0], sizes[dimension])
        indices = inputs[1] if len(inputs) > 1 else None
        heap.emit_insertions(candidates, indices, ZERO, sizes[dimension], can_filter=_accepts_vectors(op))
        heap.emit_extraction({index: Row(target, dimension, position) for index, target in targets.items()})


def _accepts_vectors(op: Op) -> bool:
    """Return whether the comparator of `op` can be lowered with vectors as its arguments."""
    ops = op.body.without_terminator()
    values = [*op.body.arguments, *(result for nested_op in ops for result in nested_op.results)]
    return all(isinstance(value.type, IntegerType | FloatType) for value in values) and all(
        (has_trait(nested_op, Trait.ELEMENTWISE) or has_trait(nested_op, Trait.CONSTANT_LIKE))
        and is_speculatable(nested_op)
        for nested_op in ops
    )
