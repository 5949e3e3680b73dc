"""Constant folding and deduplication. Folding uses the interpreter's scalar semantics, so both give equal results."""

from collections.abc import Hashable
from itertools import takewhile

from nestjit.analysis.effects import RECURSIVE_EFFECT_DIALECTS
from nestjit.dialects import Trait, has_trait
from nestjit.ir.builder import Builder
from nestjit.ir.core import Block, Op
from nestjit.ir.errors import ExecutionError, UnsupportedError
from nestjit.ir.types import get_shape
from nestjit.transforms.constants import compact_splat, create_constant_from_array, get_constant_array, is_constant
from nestjit.transforms.rewriter import PatternSet, Rewriter
lazy from nestjit.semantics.scalars import evaluate_op

CONSTANT_FOLDS = PatternSet()


@CONSTANT_FOLDS.register("arith.*", "math.*", "index.*")
def fold_constant_operands(op: Op, rewriter: Rewriter) -> bool:
    if not op.operands or not all(map(is_constant, op.operands)) or not has_trait(op, Trait.ELEMENTWISE):
        return False
    arrays = [compact_splat(array) for array in map(get_constant_array, op.operands) if array is not None]
    if len(arrays) != len(op.operands) or any(None in get_shape(result.type) for result in op.results):
        return False
    try:
        results = evaluate_op(op, arrays)
    except ExecutionError, UnsupportedError:
        return False
    if op.name == "arith.bitcast" and any((array != array).any() for array in arrays + results):
        return False  # A float attribute does not preserve the payload bits of a NaN.
    builder = Builder.create_before(op)
    rewriter.replace(
        op, [create_constant_from_array(builder, array, result.type) for array, result in zip(results, op.results)]
    )
    return True


def deduplicate_constants(root: Op, rewriter: Rewriter) -> bool:
    """Hoist the constants within `root` to their function's entry, and merge equal ones. Return whether any moved."""
    changed = False
    constants_by_block: dict[Block, dict[Hashable, Op]] = {}
    for op in [op for op in root.walk() if has_trait(op, Trait.CONSTANT_LIKE) and op is not root]:
        entry_block = _find_insertion_block(op)
        if entry_block not in constants_by_block:
            leading_constants = takewhile(lambda constant: has_trait(constant, Trait.CONSTANT_LIKE), entry_block)
            constants_by_block[entry_block] = {
                _get_constant_key(constant): constant for constant in reversed(list(leading_constants))
            }
        existing_op = constants_by_block[entry_block].get(_get_constant_key(op))
        changed |= existing_op is not op
        if existing_op is None:
            constants_by_block[entry_block][_get_constant_key(op)] = entry_block.insert(op, entry_block.first)
        elif existing_op is not op:
            rewriter.replace(op, existing_op)
    return changed


def _get_constant_key(constant: Op) -> Hashable:
    return constant.name, constant.result.type, constant.attributes["value"]


def _find_insertion_block(op: Op) -> Block:
    """Return the outermost block whose values `op` may use. An unregistered op may be isolated from above."""
    while (parent := op.parent_op) is not None and parent.name.startswith(RECURSIVE_EFFECT_DIALECTS):
        op = parent
    return op.block
