"""The transform ops that rewrite loops."""

from nestjit.ir.core import Op
from nestjit.script.steps import ResultOps, StepContext, StepResults, register_step, register_step_per_target
from nestjit.transforms import loops


@register_step_per_target("loop.coalesce")
def coalesce_loops(context: StepContext, op: Op) -> list[ResultOps]:
    return [loops.coalesce_loops(op, context.rewriter)]


@register_step_per_target("loop.unroll")
def unroll_loop(context: StepContext, op: Op) -> list[ResultOps]:
    loops.unroll_loop(op, context.get_integer("factor"), context.rewriter)
    return []


@register_step_per_target("loop.unroll_and_jam")
def unroll_and_jam_loop(context: StepContext, op: Op) -> list[ResultOps]:
    loops.unroll_and_jam(op, context.get_integer("factor"), context.rewriter)
    return []


@register_step_per_target("loop.peel")
def peel_loop(context: StepContext, op: Op) -> list[ResultOps]:
    if context.get_flag("peel_front"):
        return list(loops.peel_first_iteration(op, context.rewriter))
    return list(loops.peel_last_iteration(op, context.rewriter, context.get_flag("fail_if_already_divisible")))


@register_step("loop.fuse_sibling", consumes=["target", "source"])
def fuse_sibling_loops(context: StepContext) -> StepResults:
    return [[loops.fuse_sibling(context.get_single_op("target"), context.get_single_op("source"), context.rewriter)]]


@register_step_per_target("loop.forall_to_for")
def convert_forall_to_for(context: StepContext, op: Op) -> list[ResultOps]:
    return list(loops.convert_forall_to_for(op, context.rewriter))


@register_step_per_target("loop.forall_to_parallel")
def convert_forall_to_parallel(context: StepContext, op: Op) -> list[ResultOps]:
    return [loops.convert_forall_to_parallel(op, context.rewriter)]
