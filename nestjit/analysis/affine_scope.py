"""MLIR's rules for which values may be the dimensions and symbols of an affine op."""

from nestjit.dialects import Trait, has_trait, is_speculatable
from nestjit.ir.core import Value
from nestjit.ir.types import INDEX

ISOLATED_FROM_ABOVE = Trait.ISOLATED_FROM_ABOVE.op_names

_MAX_DEPTH = 8


def is_affine_symbol(value: Value, depth: int = 0) -> bool:
    """Return whether `value` is an index that depends on no induction variable or loop-carried value."""
    if value.type != INDEX:
        return False
    if _is_top_level(value):
        return True
    op = value.producer
    if op is None or op.blocks or depth > _MAX_DEPTH:
        return False
    if has_trait(op, Trait.SHAPED_DIM):
        return _is_top_level(op.get_operand("source"))
    return is_speculatable(op) and all(is_affine_symbol(operand, depth + 1) for operand in op.operands)


def is_affine_dimension(value: Value, depth: int = 0) -> bool:
    """Return whether `value` is a valid symbol, an affine induction variable, or an `affine.apply` of those."""
    if is_affine_symbol(value):
        return True
    op = value.producer
    loop = value.block.parent_op
    if op is None:
        name = loop.name if loop else None
        return name == "affine.parallel" or (name == "affine.for" and value.position == 0)
    if op.name not in ("affine.apply", "affine.delinearize_index", "affine.linearize_index") or depth > _MAX_DEPTH:
        return False
    return all(is_affine_dimension(operand, depth + 1) for operand in op.operands)


def _is_top_level(value: Value) -> bool:
    parent = value.block.parent_op
    return parent is not None and has_trait(parent, Trait.ISOLATED_FROM_ABOVE)
