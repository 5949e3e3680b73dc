"""The transform ops that run named sequences as matchers and as actions."""

from collections.abc import Sequence

from nestjit.dialects import lookup_symbol
from nestjit.ir.attributes import SymbolRef
from nestjit.ir.core import Op, Value
from nestjit.ir.types import FunctionType
from nestjit.script.diagnostics import ScriptError, format_op_reference
from nestjit.script.handle_steps import walk_post_order
from nestjit.script.handles import PayloadItem
from nestjit.script.steps import STEPS, StepContext, StepResults, register_step


def _get_sequence(context: StepContext, symbol: SymbolRef, argument_count: int, result_count: int | None = None) -> Op:
    sequence = lookup_symbol(context.op, symbol.name)
    if sequence is None or sequence.name != "transform.named_sequence" or sequence.body.is_empty:
        context.fail(f"there is no named sequence @{symbol.name} with a body")
    type_ = sequence.get_attribute("function_type", FunctionType)
    if len(type_.inputs) != argument_count:
        context.fail(f"expected @{symbol.name} to have {argument_count} argument(s), got {len(type_.inputs)}")
    if result_count not in (None, len(type_.results)):
        context.fail(f"expected @{symbol.name} to have {result_count} result(s), got {len(type_.results)}")
    return sequence


def _get_matcher(context: StepContext, symbol: SymbolRef, result_count: int | None = None) -> Op:
    matcher = _get_sequence(context, symbol, len(context.op.operands), result_count)
    for op in matcher.walk():
        if op.name in STEPS and STEPS[op.name].consumed_groups:
            context.fail(f"the matcher @{symbol.name} must not rewrite the payload, but has {format_op_reference(op)}")
    return matcher


def _run_matcher(context: StepContext, matcher: Op, arguments: StepResults) -> StepResults | None:
    """Return what `matcher` yields, or None if one of its ops fails."""
    try:
        return context.run_block(matcher.body, arguments, False)
    except ScriptError:
        return None


def _append_results(
    context: StepContext, results: Sequence[list[PayloadItem]], yielded: StepResults, allows_any_count: bool = False
) -> None:
    for position, (items, yielded_items) in enumerate(zip(results, yielded)):
        if len(yielded_items) != 1 and not allows_any_count:
            context.fail(f"expected each match to yield 1 item for result {position}, got {len(yielded_items)}")
        items += yielded_items


@register_step("foreach_match", consumes=["root"], expects_payload=False)
def apply_actions_to_matches(context: StepContext) -> StepResults:
    """Run, on each op in post-order, the action of the first matcher that accepts it."""
    results: list[list[PayloadItem]] = [[] for _ in context.op.results[1:]]
    matchers = [_get_matcher(context, symbol) for symbol in context.op.get_attribute("matchers", tuple)]
    actions = [
        _get_sequence(context, symbol, len(matcher.body.terminator.operands), len(results))
        for symbol, matcher in zip(context.op.get_attribute("actions", tuple), matchers)
    ]
    roots = context.get_ops("root")
    for op in [
        op for root in roots for op in walk_post_order(root) if op is not root or context.get_flag("restrict_root")
    ]:
        if not context.handles.root.contains(op):
            continue
        forwarded_items = [context.get_payload(handle) for handle in context.op.get_values("forwarded_inputs")]
        for matcher, action in zip(matchers, actions):
            if (matched := _run_matcher(context, matcher, [[op], *forwarded_items])) is not None:
                _append_results(
                    context,
                    results,
                    context.run_block(action.body, matched, False),
                    context.get_flag("flatten_results"),
                )
                break
    return [roots, *results]


@register_step("collect_matching")
def collect_matches(context: StepContext) -> StepResults:
    results: list[list[PayloadItem]] = [[] for _ in context.op.results]
    matcher = _get_matcher(context, context.op.get_attribute("matcher", SymbolRef), len(results))
    for op in (op for root in context.get_ops("root") for op in walk_post_order(root)):
        if (matched := _run_matcher(context, matcher, [[op]])) is not None:
            _append_results(context, results, matched)
    return results


@register_step("match.operation_name", expects_payload=False)
def match_operation_name(context: StepContext) -> StepResults:
    op, names = context.get_single_op("operand_handle"), context.op.get_attribute("op_names", tuple)
    if op.name not in names:
        context.fail(f"expected one of {', '.join(names)}, got {format_op_reference(op)}")
    return []


@register_step("get_defining_op")
def get_defining_op(context: StepContext) -> StepResults:
    producers = []
    for value in context.get_payload(context.op.get_operand("target")):
        if not isinstance(value, Value) or value.producer is None:
            context.fail("expected a result of an op, got a block argument")
        producers.append(value.producer)
    return [producers]
