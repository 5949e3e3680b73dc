"""Code motion that makes the operands of a consumer dominate the loop that it is fused into."""

from collections.abc import Sequence
from functools import cmp_to_key

from nestjit.analysis.indices import find_shape_source
from nestjit.dialects import is_pure
from nestjit.ir.core import Op, Value
from nestjit.transforms.rewriter import fail_match


def _compare_program_order(lhs: Op, rhs: Op) -> int:
    while (rhs_ancestor := rhs.find_ancestor_in(lhs.block)) is None:
        lhs = next(lhs.iter_ancestors())
    return 1 if rhs_ancestor.is_before(lhs) else -1


program_order_key = cmp_to_key(_compare_program_order)
"""A sort key for ops of one module, none of which is an ancestor of another."""


def make_operands_dominate_loop(loop: Op, consumer: Op) -> None:
    """Move ops so that the other operands of `consumer` dominate `loop`, or raise `TransformError` and move nothing."""
    if consumer.parent is not loop.parent:
        fail_match(consumer, f"it is not in the same block as the {loop.name}")
    other_operands = [value for value in consumer.operands if value.producer is not loop]
    backward_slice, dim_sources = _compute_backward_slice(
        loop, consumer, [*other_operands, *consumer.get_captured_values()]
    )
    if all(map(is_pure, backward_slice)):
        for op in sorted(backward_slice, key=program_order_key):
            loop.block.insert(op, loop)
    else:
        users = (user.find_ancestor_in(loop.block) for result in loop.results for user in result.users)
        if not is_pure(loop) or any(user and user not in dim_sources and user.is_before(consumer) for user in users):
            fail_match(consumer, f"an op with side effects defines an operand, and the {loop.name} cannot sink past it")
        loop.block.insert(loop, consumer)
    for dim_op, source in dim_sources.items():
        dim_op.set_operands(source=source)


def _compute_backward_slice(loop: Op, consumer: Op, values: Sequence[Value]) -> tuple[set[Op], dict[Op, Value]]:
    """Return the ops after `loop` that `values` depend on, and a new source for each `tensor.dim` of a loop result."""
    backward_slice: set[Op] = set()
    dim_sources = {}
    worklist = list(values)
    while worklist:
        op = worklist.pop().producer
        if op is loop:
            fail_match(consumer, f"an operand or captured value depends on a full result of the {loop.name}")
        if op is None or op in backward_slice or op.parent is not loop.parent or op.is_before(loop):
            continue
        backward_slice.add(op)
        is_dim_of_result = op.name == "tensor.dim" and op.get_operand("source").producer is loop
        if is_dim_of_result and (source := find_shape_source(op.get_operand("source"))) is not None:
            dim_sources[op] = source
            worklist.append(op.get_operand("index"))
        else:
            worklist += op.operands + op.get_captured_values()
    return backward_slice, dim_sources
