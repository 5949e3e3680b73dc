"""The handlers of the scf dialect and of terminators. Parallel loops run their iterations in order."""

import dataclasses
from collections.abc import Iterator

import numpy as np

from nestjit.ir.attributes import as_integers
from nestjit.ir.core import Op
from nestjit.ir.dtypes import Array, get_dtype
from nestjit.ir.types import ShapedType
from nestjit.reference.frame import Frame, Results, register_op_handler
from nestjit.reference.iteration import create_loop_range, iter_loop_iterations
from nestjit.semantics.integers import as_signed, as_unsigned, wrap_integer


@register_op_handler(
    "func.return", "scf.yield", "scf.reduce", "scf.reduce.return", "affine.yield", "linalg.yield", "tensor.yield"
)
def _run_yield(op: Op, frame: Frame) -> Results:
    return frame.share_operands(op, "operands")


@register_op_handler("scf.condition")
def _run_condition(op: Op, frame: Frame) -> Results:
    return [frame.get_operand(op, "condition"), *frame.share_operands(op, "operands")]


def _iter_parallel_iterations(op: Op, frame: Frame) -> Iterator[tuple[Array, ...]]:
    bounds = (frame.get_integer_operands(op, group) for group in ("lower", "upper", "step"))
    return iter_loop_iterations(op, frame, list(map(create_loop_range, *bounds)))


@register_op_handler("scf.for")
def _run_for(op: Op, frame: Frame) -> Results:
    to_integer = as_unsigned if "unsignedCmp" in op.attributes else as_signed
    lower, upper, step = (to_integer(frame.get_operand(op, group)) for group in ("lower", "upper", "step"))
    dtype, loop_range = get_dtype(op.body.arguments[0].type), create_loop_range(int(lower), int(upper), int(step))
    iter_args: Results = frame.share_operands(op, "inits")
    for [induction_variable] in iter_loop_iterations(op, frame, [loop_range]):
        iter_args = frame.run_block(op.body, [wrap_integer(induction_variable, dtype), *iter_args])
    return iter_args


@register_op_handler("scf.forall")
def _run_forall(op: Op, frame: Frame) -> Results:
    shared_outputs = op.body.arguments[len(op.get_mixed_values("upper")) :]
    frame.values.update(zip(shared_outputs, frame.share_operands(op, "inits")))
    for induction_variables in _iter_parallel_iterations(op, frame):
        frame.run_block(op.body, induction_variables)
    return [frame.values.pop(output) for output in shared_outputs]


@register_op_handler("scf.execute_region", "scf.forall.in_parallel")
def _run_body(op: Op, frame: Frame) -> Results:
    return frame.run_block(op.body)


@register_op_handler("scf.parallel")
def _run_parallel(op: Op, frame: Frame) -> Results:
    accumulators = frame.share_operands(op, "inits")
    for induction_variables in _iter_parallel_iterations(op, frame):
        terms = frame.run_block(op.body, induction_variables)
        accumulators = [
            frame.run_block(reducer, pair)[0] for reducer, *pair in zip(op.body.terminator.blocks, accumulators, terms)
        ]
    return accumulators


@register_op_handler("scf.while")
def _run_while(op: Op, frame: Frame) -> Results:
    before, after = op.blocks
    condition, *iter_args = frame.run_block(before, frame.share_operands(op, "inits"))
    while condition:
        condition, *iter_args = frame.run_block(before, frame.run_block(after, iter_args))
    return iter_args


@register_op_handler("scf.index_switch")
def _run_index_switch(op: Op, frame: Frame) -> Results:
    default, *cases = op.blocks
    blocks_by_case = dict(zip(as_integers(op.attributes["cases"]), cases))
    return frame.run_block(blocks_by_case.get(int(frame.get_operand(op, "index")), default))


@register_op_handler("scf.if")
def _run_if(op: Op, frame: Frame) -> Results:
    return run_branch(op, frame, frame.get_operand(op, "condition"))


def run_branch(op: Op, frame: Frame, condition: Array) -> Results:
    """Run the then or the else region of `op`. If `condition` has lanes, run each region under its mask."""
    if not condition.ndim:
        return frame.run_block(op.blocks[0 if condition else 1])

    # Each branch runs only on its active lanes, because an inactive lane may fault in it.
    captured_values = {value: frame.values[value] for value in frame.program.memoize(Op.get_captured_values, op)}
    varying_values = {
        value: lanes
        for value, lanes in captured_values.items()
        if lanes.ndim and not isinstance(value.type, ShapedType)
    }
    condition = np.broadcast_arrays(condition, *varying_values.values())[0]
    results = [np.empty(condition.shape, get_dtype(result.type)) for result in op.results]
    for branch, mask in zip(op.blocks, (condition, ~condition)):
        if mask.any():
            active_lanes = {value: np.broadcast_to(lanes, mask.shape)[mask] for value, lanes in varying_values.items()}
            masked_frame = dataclasses.replace(frame, values=captured_values | active_lanes)
            for result, lanes in zip(results, masked_frame.run_block(branch)):
                result[mask] = lanes
    return results
