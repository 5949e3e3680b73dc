"""The transform ops for control flow and diagnostics."""

import re
import warnings

from nestjit.dialects import lookup_symbol
from nestjit.ir.attributes import SymbolRef
from nestjit.ir.core import Op, Value
from nestjit.script.diagnostics import Remark
from nestjit.script.handles import PayloadItem
from nestjit.script.steps import StepContext, StepResults, register_step
from nestjit.support.text import escape_control_characters
from nestjit.syntax import print_op

_SUPPRESS_FAILURES = 2
"""MLIR's enum value for `failures(suppress)`."""
_REGION_PATTERN = re.compile(r"\{\n.*?^\}", re.DOTALL | re.MULTILINE)
"""A region of a printed op. The closing braces of nested regions are indented."""


def _should_suppress_failures(context: StepContext) -> bool:
    return context.get_integer("failure_propagation_mode") == _SUPPRESS_FAILURES


@register_step("sequence", expects_payload=False)
def run_sequence(context: StepContext) -> StepResults:
    handles = context.op.get_values("root") + context.op.get_values("extra_bindings")
    arguments: StepResults = [context.get_payload(handle) for handle in handles] or [[context.handles.root]]
    return context.run_block(context.op.body, arguments, _should_suppress_failures(context))


@register_step("include", expects_payload=False)
def run_include(context: StepContext) -> StepResults:
    name = context.op.get_attribute("target", SymbolRef).name
    callee = lookup_symbol(context.op, name)
    if callee is None or callee.name != "transform.named_sequence" or callee.body.is_empty:
        context.fail(f"there is no named sequence @{name} with a body")
    results = context.run_block(
        callee.body, [context.get_payload(handle) for handle in context.op.operands], _should_suppress_failures(context)
    )
    for handle, parameter in zip(context.op.operands, callee.body.arguments):
        if context.handles.is_consumed(parameter):
            context.handles.consume(handle, context.op)
    return results


@register_step("foreach")
def run_foreach(context: StepContext) -> StepResults:
    payloads = [context.get_payload(handle) for handle in context.op.get_values("targets")]
    if len(set(map(len, payloads))) > 1 and not context.get_flag("with_zip_shortest"):
        context.fail(f"expected handles of equal length, got lengths {[len(items) for items in payloads]}")
    results: list[list[PayloadItem]] = [[] for _ in context.op.results]
    for items in zip(*payloads):
        for result_items, yielded_items in zip(
            results, context.run_block(context.op.body, [[item] for item in items], False)
        ):
            result_items += yielded_items
    return results


@register_step("print", expects_payload=False)
def print_payload(context: StepContext) -> StepResults:
    has_target = bool(context.op.get_values("target"))
    labels = [context.op.attributes.get("name"), None if has_target else "top-level"]
    print("[[[ IR printer:", *(escape_control_characters(str(label)) for label in labels if label), "]]]")
    for op in context.get_ops() if has_target else [context.handles.root]:
        text = print_op(op, local_scope=context.get_flag("use_local_scope") or context.get_flag("skip_regions"))
        print(_REGION_PATTERN.sub("{...}", text) if context.get_flag("skip_regions") else text, end="")
    return []


@register_step("debug.emit_remark_at")
def emit_remark_at(context: StepContext) -> StepResults:
    for item in context.get_payload(context.op.get_operand("at")):
        op = (item.producer or item.block.parent_op) if isinstance(item, Value) else item
        location = op.location if isinstance(op, Op) else context.op.location
        warnings.warn(Remark(context.op.get_attribute("message", str), location), stacklevel=1)
    return []
