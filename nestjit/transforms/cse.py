"""Common subexpression elimination, and dead code elimination."""

from collections import ChainMap
from collections.abc import Hashable

from nestjit.analysis.effects import get_effects
from nestjit.analysis.guards import is_removable
from nestjit.dialects import Trait, has_trait, is_registered, is_terminator
from nestjit.ir.core import Block, Op, Value
from nestjit.transforms.rewriter import Rewriter


def eliminate_dead_code(root: Op, rewriter: Rewriter) -> None:
    """Erase the ops within `root` that have no side effects and no users."""
    for nested_block in root.blocks:
        for op in reversed(list(nested_block)):
            if is_removable(op):
                rewriter.erase(op)
            else:
                eliminate_dead_code(op, rewriter)


def eliminate_common_subexpressions(root: Op, rewriter: Rewriter) -> None:
    """Replace each op within `root` with an equivalent dominating op, unless a write may occur between the two."""
    for nested_block in root.blocks:
        _merge_equivalent_ops(nested_block, ChainMap(), rewriter)


def _merge_equivalent_ops(block: Block, available_ops: ChainMap[Hashable, Op], rewriter: Rewriter) -> None:
    available_reads: dict[Hashable, Op] = {}
    for op in block:
        if is_removable(op):
            rewriter.erase(op)
            continue
        # A masked op differs from an equal op outside of its mask.
        is_isolated = has_trait(op, Trait.ISOLATED_FROM_ABOVE) or not is_registered(op.name) or op.name == "vector.mask"
        for nested_block in op.blocks:
            _merge_equivalent_ops(nested_block, ChainMap() if is_isolated else available_ops.new_child(), rewriter)
        effect_kinds = {effect.kind for effect in get_effects(op)}
        if effect_kinds - {"read", "allocate"}:
            available_reads.clear()
        elif op.results and "allocate" not in effect_kinds and not is_terminator(op):
            # An identical `linalg.index` in a nested body refers to a loop of a different op.
            key = _compute_structural_key(op, {}), block if op.name == "linalg.index" else None
            existing_op = (available_reads if effect_kinds else available_ops).setdefault(key, op)
            if existing_op is not op:
                rewriter.replace(op, existing_op)


def _compute_structural_key(op: Op, local_numbers: dict[Value, int]) -> Hashable:
    """Return a key that is equal for equivalent ops. `local_numbers` numbers the values defined within the op."""

    def number_values(values: list[Value]) -> Hashable:
        local_numbers.update((value, len(local_numbers)) for value in values)
        return tuple(value.type for value in values)

    groups = {
        name: tuple(
            ("local", local_numbers[operand]) if isinstance(operand, Value) and operand in local_numbers else operand
            for operand in group
        )
        for name, group in op.groups.items()
        if group
    }
    operands = frozenset(groups["operands"] if has_trait(op, Trait.COMMUTATIVE) else groups.items())
    regions = tuple(
        (number_values(block.arguments), *(_compute_structural_key(nested_op, local_numbers) for nested_op in block))
        for block in op.blocks
    )
    return op.name, operands, frozenset(op.attributes.items()), regions, number_values(op.results)
