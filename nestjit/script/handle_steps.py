"""The transform ops that match and navigate payload ops, and that split and merge handles."""

import difflib
from collections.abc import Callable, Hashable, Iterator

from nestjit.analysis.guards import GUARD
from nestjit.dialects import Trait, has_trait
from nestjit.dialects.definition import DEFINITIONS
from nestjit.dialects.scalar import FASTMATH_FLAGS, parse_flags
from nestjit.ir.attributes import Attribute, DialectAttr, Dictionary
from nestjit.ir.core import Op
from nestjit.script.diagnostics import format_op_reference
from nestjit.script.handles import PayloadItem
from nestjit.script.steps import StepContext, StepResults, register_step
from nestjit.syntax.generic import PROPERTIES_KEY, get_flat_operands, to_generic
from nestjit.transforms.rewriter import emit_warning
from nestjit.transforms.tiling import is_tileable

_INTERFACE_PREDICATES: list[Callable[[Op], bool]] = [
    lambda op: has_trait(op, Trait.STRUCTURED),
    is_tileable,
    lambda op: has_trait(op, Trait.LOOP_LIKE),
]
"""`LinalgOp`, `TilingInterface` and `LoopLikeInterface`, indexed by MLIR's enum values."""


@register_step("structured.match")
def match_ops(context: StepContext) -> StepResults:
    matched_ops = [op for root in context.get_ops() for op in walk_post_order(root) if _is_match(context, op)]
    if not matched_ops and "ops" in context.op.attributes:
        for name in context.op.get_attribute("ops", tuple):
            if name not in DEFINITIONS and (suggestions := difflib.get_close_matches(name, DEFINITIONS, 1, 0.85)):
                emit_warning(context.op, f"there is no op {name!r}; did you mean {suggestions[0]!r}?")
    return [matched_ops]


def walk_post_order(op: Op) -> Iterator[Op]:
    """Yield `op` and its nested payload ops in post-order, which is the order of `structured.match`."""
    if op.name != GUARD and not has_trait(op, Trait.TRANSFORM):
        for block in op.blocks:
            for nested_op in block:
                yield from walk_post_order(nested_op)
        yield op


def _is_match(context: StepContext, op: Op) -> bool:
    filters = context.op.attributes
    if "ops" in filters and op.name not in context.op.get_attribute("ops", tuple):
        return False
    if "interface" in filters and not _INTERFACE_PREDICATES[context.get_integer("interface")](op):
        return False
    if "filter_result_type" in filters and [result.type for result in op.results] != [filters["filter_result_type"]]:
        return False
    if "filter_operand_types" in filters and not _has_operand_types(
        op, context.op.get_attribute("filter_operand_types", tuple)
    ):
        return False
    entries = context.op.get_attribute("op_attrs", Dictionary).entries if "op_attrs" in filters else ()
    actual = _get_all_attributes(op) if entries else {}
    return all(name in actual and _normalize_flags(actual[name]) == _normalize_flags(value) for name, value in entries)


def _get_all_attributes(op: Op) -> dict[str, Attribute]:
    """Return the attributes of the generic form, which include defaults, static lists and `operandSegmentSizes`."""
    attributes = to_generic(op).attributes
    properties = attributes.pop(PROPERTIES_KEY, None)
    return attributes | dict(properties.entries if isinstance(properties, Dictionary) else ())


def _normalize_flags(attribute: Attribute) -> Hashable:
    """Return a key under which all spellings of one set of fastmath or overflow flags are equal."""
    if not isinstance(attribute, DialectAttr) or attribute.name not in ("arith.fastmath", "arith.overflow"):
        return attribute
    flags = parse_flags(attribute)
    return attribute.name, frozenset(FASTMATH_FLAGS) if "fast" in flags else flags


def _has_operand_types(op: Op, types: tuple[Attribute, ...]) -> bool:
    """Return whether the operands of `op` have `types`. A single type applies to every operand."""
    actual = tuple(value.type for value in get_flat_operands(op))
    return actual == (types * len(actual) if len(types) == 1 else types)


@register_step("get_parent_op")
def get_parent_op(context: StepContext) -> StepResults:
    name = context.op.attributes.get("op_name")
    parent_depth = context.get_integer("nth_parent", 1)
    parents = []
    for op in context.get_ops():
        candidates = [parent for parent in op.iter_ancestors() if name in (None, parent.name)]
        if context.get_flag("isolated_from_above"):
            candidates = [parent for parent in candidates if has_trait(parent, Trait.ISOLATED_FROM_ABOVE)]
        if parent_depth > len(candidates):
            if context.get_flag("allow_empty_results"):
                return [[]]
            context.fail(
                f"{format_op_reference(op)} has {len(candidates)} matching ancestors, expected at least {parent_depth}"
            )
        parents.append(candidates[parent_depth - 1])
    return [list(dict.fromkeys(parents)) if context.get_flag("deduplicate") else parents]


@register_step("get_producer_of_operand")
def get_producer_of_operand(context: StepContext) -> StepResults:
    index = context.get_integer("operand_number")
    producers = []
    for op in context.get_ops():
        operands = get_flat_operands(op)
        producer = operands[index].producer if index < len(operands) else None
        if producer is None:
            context.fail(f"operand {index} of {format_op_reference(op)} has no defining op")
        producers.append(producer)
    return [producers]


@register_step("get_consumers_of_result")
def get_consumers_of_result(context: StepContext) -> StepResults:
    """Return the users in the order of MLIR's use list: one entry per use, the most recently created first."""
    index = context.get_integer("result_number")
    users = []
    for op in context.get_ops():
        if index >= len(op.results):
            context.fail(f"{format_op_reference(op)} has {len(op.results)} results, so {index} is out of range")
        result = op.results[index]
        users += [user for user in reversed(result.users) for operand in user.operands if operand is result]
    return [[user for user in users if user.name != GUARD]]


@register_step("get_result")
def get_result(context: StepContext) -> StepResults:
    indices = context.get_integers("raw_position_list")
    values = []
    for op in context.get_ops():
        result_count = len(op.results)
        if not all(-result_count <= index < result_count for index in indices):
            context.fail(f"{format_op_reference(op)} has {result_count} results, so {list(indices)} is out of range")
        selected = [op.results[index] for index in indices]
        is_inverted = context.get_flag("is_all") or context.get_flag("is_inverted")
        values += [result for result in op.results if result not in selected] if is_inverted else selected
    return [values]


@register_step("cast", expects_payload=False)
def cast_handle(context: StepContext) -> StepResults:
    return [context.get_payload(context.op.operands[0])]


@register_step("param.constant")
def create_constant_param(context: StepContext) -> StepResults:
    return [[context.op.attributes["value"]]]


@register_step("merge_handles", expects_payload=False)
def merge_handles(context: StepContext) -> StepResults:
    items = [item for handle in context.op.operands for item in context.get_payload(handle)]
    return [list(dict.fromkeys(items)) if context.get_flag("deduplicate") else items]


@register_step("split_handle", expects_payload=False)
def split_handle(context: StepContext) -> StepResults:
    items = context.get_payload(context.op.operands[0])
    result_count = len(context.op.results)
    overflow_index = context.get_integer("overflow_result", -1)
    allows_fewer_items = not context.get_flag("fail_on_payload_too_small", True)
    allows_fewer_items |= not items and context.get_flag("pass_through_empty_handle", True)
    if (len(items) < result_count and not allows_fewer_items) or (
        len(items) > result_count and not 0 <= overflow_index < result_count
    ):
        context.fail(f"expected a handle of {result_count} items, one per result, got {len(items)}")
    results: list[list[PayloadItem]] = [[] for _ in range(result_count)]
    for index, item in enumerate(items):
        results[index if index < result_count else overflow_index].append(item)
    return results
