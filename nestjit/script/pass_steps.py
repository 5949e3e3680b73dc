"""The transform ops that run a pass, or the rewrite of a pass, on their targets."""

from nestjit.ir.attributes import Attribute, Dictionary, IntegerAttr, UnitAttr
from nestjit.ir.core import Op
from nestjit.script.steps import ResultOps, StepContext, register_step_per_target
from nestjit.transforms.cse import eliminate_common_subexpressions, eliminate_dead_code
from nestjit.transforms.generalize import generalize_named_op
from nestjit.transforms.loops import hoist_invariants
from nestjit.transforms.passes import OP_PASS_MANAGER, PASSES, get_pass


@register_step_per_target("apply_cse", consumes=False)
def apply_cse(context: StepContext, op: Op) -> list[ResultOps]:
    eliminate_common_subexpressions(op, context.rewriter)
    return []


@register_step_per_target("apply_dce", consumes=False)
def apply_dce(context: StepContext, op: Op) -> list[ResultOps]:
    eliminate_dead_code(op, context.rewriter)
    return []


@register_step_per_target("apply_licm", consumes=False)
def apply_licm(context: StepContext, op: Op) -> list[ResultOps]:
    hoist_invariants(op)
    return []


def _format_option(value: Attribute) -> str:
    if isinstance(value, bool | UnitAttr):
        return "true" if value else "false"
    return str(value.value if isinstance(value, IntegerAttr) else value)


@register_step_per_target("apply_registered_pass")
def apply_registered_pass(context: StepContext, op: Op) -> list[ResultOps]:
    name = context.op.get_attribute("pass_name", str)
    options = context.op.get_attribute("options", Dictionary) if "options" in context.op.attributes else Dictionary(())
    if name in PASSES:
        texts = {key: _format_option(value) for key, value in options.entries}
        OP_PASS_MANAGER.run([get_pass(name, texts, context.op.location)], op, context.rewriter)
    elif name in context.outer_passes:
        context.outer_passes[name](op, options)
    else:
        context.fail(f"there is no pass {name!r}; the passes are {', '.join([*PASSES, *context.outer_passes])}")
    return [op]


@register_step_per_target("structured.generalize")
def generalize_op(context: StepContext, op: Op) -> list[ResultOps]:
    return [generalize_named_op(op, context.rewriter)]
