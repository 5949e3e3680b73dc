"""Simplifying `scf.if`, `scf.index_switch`, `scf.execute_region` and assertions."""

from nestjit.ir.attributes import as_integers
from nestjit.ir.builder import Builder
from nestjit.ir.core import Block, Op
from nestjit.ir.types import ScalarType
from nestjit.transforms import build
from nestjit.transforms.canonicalize.arith import get_negated_operand
from nestjit.transforms.constants import get_constant_integer
from nestjit.transforms.rewrite_utils import move_body
from nestjit.transforms.rewriter import PatternSet, Rewriter

BRANCH_PATTERNS = PatternSet()


def inline_region(op: Op, region: Block, rewriter: Rewriter) -> bool:
    """Replace `op` with the contents of `region`, which is the region that it is known to execute."""
    rewriter.replace_results(op, None, [] if region.is_empty else move_body(Builder.create_before(op), region, []))
    return True


@BRANCH_PATTERNS.register("scf.if")
def fold_constant_condition(op: Op, rewriter: Rewriter) -> bool:
    constant = get_constant_integer(op.get_operand("condition"))
    return constant is not None and inline_region(op, op.blocks[0 if constant else 1], rewriter)


@BRANCH_PATTERNS.register("scf.index_switch")
def fold_constant_switch(op: Op, rewriter: Rewriter) -> bool:
    constant = get_constant_integer(op.get_operand("index"))
    cases = as_integers(op.attributes["cases"])
    if constant is None:
        return False
    default, *regions = op.blocks
    return inline_region(op, dict(zip(cases, regions)).get(constant, default), rewriter)


@BRANCH_PATTERNS.register("scf.execute_region")
def inline_execute_region(op: Op, rewriter: Rewriter) -> bool:
    return "no_inline" not in op.attributes and inline_region(op, op.body, rewriter)


@BRANCH_PATTERNS.register("scf.if", "scf.index_switch")
def convert_trivial_results_to_select(op: Op, rewriter: Rewriter) -> bool:
    """Replace each result whose yielded values are all defined outside `op` with a select, or with the common value."""
    changed = False
    for result, *yielded_values in zip(op.results, *(region.terminator.operands for region in op.blocks if op.results)):
        if not result.is_used or any(map(op.defines, yielded_values)):
            continue
        if len(set(yielded_values)) == 1:
            result.replace_uses(yielded_values[0])
            changed = True
        elif op.name == "scf.if" and isinstance(result.type, ScalarType):
            result.replace_uses(
                build.create_scalar_op(
                    Builder.create_before(op), "arith.select", op.get_operand("condition"), *yielded_values
                )
            )
            changed = True
    return changed


@BRANCH_PATTERNS.register("scf.if", "scf.index_switch", "affine.if")
def drop_unused_results(op: Op, rewriter: Rewriter) -> bool:
    used_indices = [index for index, result in enumerate(op.results) if result.is_used]
    if len(used_indices) == len(op.results):
        return False
    op.results = [op.results[index] for index in used_indices]
    for region in op.blocks:
        region.terminator.set_operands(operands=[region.terminator.operands[index] for index in used_indices])
    return True


@BRANCH_PATTERNS.register("scf.if", "affine.if")
def drop_empty_else(op: Op, rewriter: Rewriter) -> bool:
    else_block = op.blocks[1]
    if op.results or else_block.is_empty or else_block.first is not else_block.last:
        return False
    rewriter.erase(else_block.terminator)
    return True


@BRANCH_PATTERNS.register("scf.if")
def swap_negated_branches(op: Op, rewriter: Rewriter) -> bool:
    original = get_negated_operand(op.get_operand("condition"))
    if original is None or op.blocks[1].is_empty:
        return False
    op.set_operands(condition=original)
    op.regions.reverse()
    return True


@BRANCH_PATTERNS.register("cf.assert")
def drop_true_assertion(op: Op, rewriter: Rewriter) -> bool:
    if not get_constant_integer(op.get_operand("condition")):
        return False
    rewriter.erase(op)
    return True
