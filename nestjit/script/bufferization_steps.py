"""The transform ops that bufferize tensors, and that remove or move allocations."""

import warnings

from nestjit.analysis.in_place import analyze_in_place
from nestjit.dialects.transform.lowering import LAYOUT_MAP_OPTIONS
from nestjit.ir.core import Op
from nestjit.script.diagnostics import Remark
from nestjit.script.steps import ResultOps, StepContext, register_step_per_target
from nestjit.transforms import bufferize
from nestjit.transforms.bufferize.buffers import COPY_OPS


@register_step_per_target("bufferization.one_shot_bufferize")
def bufferize_op(context: StepContext, op: Op) -> list[ResultOps]:
    copy_op = str(context.op.attributes.get("memcpy_op", COPY_OPS[0]))
    if copy_op not in COPY_OPS:
        context.fail(f"memcpy_op must be one of {', '.join(COPY_OPS)}, got {copy_op}")
    if context.get_flag("print_conflicts"):
        _emit_conflict_remarks(op)
    if not context.get_flag("test_analysis_only"):
        layout = context.op.attributes.get("function_boundary_type_conversion")
        options = bufferize.BufferizationOptions(
            context.get_flag("bufferize_function_boundaries"),
            layout == LAYOUT_MAP_OPTIONS["IdentityLayoutMap"],
            copy_op,
        )
        bufferize.bufferize(op, context.rewriter, options)
    return [op]


def _emit_conflict_remarks(root: Op) -> None:
    for function in (op for op in root.walk() if op.name == "func.func" and not op.body.is_empty):
        for result, decision in analyze_in_place(function).decisions.items():
            if decision.conflict is not None and decision.conflict.kind != "no-buffer" and (op := result.producer):
                warnings.warn(Remark(f"{op.name} is not in place: {decision.conflict}", op.location), stacklevel=1)


@register_step_per_target("bufferization.eliminate_empty_tensors", consumes=False)
def eliminate_empty_tensors(context: StepContext, op: Op) -> list[ResultOps]:
    bufferize.eliminate_empty_tensors(op, context.rewriter)
    return []


@register_step_per_target("bufferization.empty_tensor_to_alloc_tensor")
def convert_empty_tensor(context: StepContext, op: Op) -> list[ResultOps]:
    return [bufferize.convert_empty_to_alloc_tensor(op, context.rewriter)]


@register_step_per_target("bufferization.buffer_loop_hoisting", consumes=False)
def hoist_allocations(context: StepContext, op: Op) -> list[ResultOps]:
    bufferize.hoist_allocations(op, context.rewriter)
    return []
