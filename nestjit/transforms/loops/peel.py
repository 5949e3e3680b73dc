"""Loop peeling and index-set splitting."""

from nestjit.analysis.indices import compute_bounds, expand_index, get_value_symbol
from nestjit.ir.builder import Builder
from nestjit.ir.core import Op
from nestjit.ir.index import Extremum, Index, maximum, minimum
from nestjit.transforms import build
from nestjit.transforms.loops.counted import CountedLoop
from nestjit.transforms.rewriter import Rewriter, fail_match


def split_loop_at(loop: CountedLoop, boundary: Index) -> Op:
    """End `loop` at `boundary`, and return a new loop over the remaining iterations.

    `boundary - loop.lower` must be a multiple of the step. It may be negative if the loop is empty.
    """
    start = boundary if loop.is_provably_at_most(loop.lower, loop.upper) else maximum(boundary, loop.lower)
    remainder = loop.append_clone()
    if loop.is_affine:
        loop.set_bounds(upper=boundary)
        remainder.set_bounds(lower=start)
    else:
        loop.set_bounds(upper=start)
        remainder.op.set_operands(lower=loop.op.get_operand("upper"))
    return remainder.op


def peel_last_iteration(op: Op, rewriter: Rewriter, fail_if_divisible: bool = False) -> tuple[Op, Op]:
    """Peel the partial last iteration and simplify min/max ops. Return the main loop and the remainder loop."""
    loop = CountedLoop.from_op(op)
    loop.check_affine_bounds()
    partial_step = (loop.upper - loop.lower) % loop.step
    if fail_if_divisible and loop.is_provably_at_most(partial_step, 0):
        fail_match(op, f"its step {loop.step} already divides its range")
    loop.reserve_clones(1, rewriter)
    partial_loop = split_loop_at(loop, loop.upper - partial_step)
    _simplify_min_max_ops(op, loop.lower, loop.upper - loop.step, rewriter)
    _simplify_min_max_ops(partial_loop, loop.upper - loop.step + 1, loop.upper - 1, rewriter)
    return op, partial_loop


def peel_first_iteration(op: Op, rewriter: Rewriter) -> tuple[Op, Op]:
    """Peel the first iteration, if any, into a preceding loop. Return the main loop and the peeled loop."""
    loop = CountedLoop.from_op(op)
    loop.check_affine_bounds()
    if loop.is_provably_at_most(loop.trip_count, 1):
        fail_match(op, "it has at most one iteration")
    loop.reserve_clones(1, rewriter)
    second_iteration = loop.lower + loop.step
    remainder = loop.append_clone()
    loop.set_bounds(upper=minimum(second_iteration, loop.upper))
    if loop.is_affine:
        remainder.set_bounds(lower=second_iteration)
    else:
        remainder.op.set_operands(lower=op.get_operand("upper"))
    return remainder.op, op


def _simplify_min_max_ops(loop: Op, min_index: Index, max_index: Index, rewriter: Rewriter) -> None:
    """Fold the `affine.min` and `affine.max` ops in `loop`, given `min_index <= induction variable <= max_index`."""
    induction_variable = get_value_symbol(loop.body.arguments[0])
    for op in loop.body.walk():
        if op.name in ("affine.min", "affine.max") and induction_variable in (index := expand_index(op.result)).symbols:
            bounds = compute_bounds([min_index, max_index, index])
            bounds.declare_symbol(induction_variable, min_index, max_index)
            simplified = bounds.simplify(index)
            if not isinstance(simplified.atom, Extremum):
                rewriter.replace(op, [build.materialize_value(Builder.create_before(op), simplified)])
