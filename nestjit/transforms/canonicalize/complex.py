"""Folds of complex numbers that are taken apart and put together again."""

from nestjit.ir.core import Op
from nestjit.transforms.rewrite_utils import get_defining_op, replace_with_value
from nestjit.transforms.rewriter import PatternSet, Rewriter

COMPLEX_FOLDS = PatternSet()
_PART_OPS = ("complex.re", "complex.im")


@COMPLEX_FOLDS.register(*_PART_OPS)
def fold_part_of_create(op: Op, rewriter: Rewriter) -> bool:
    producer = get_defining_op(op.operands[0], "complex.create")
    return producer is not None and replace_with_value(op, producer.operands[_PART_OPS.index(op.name)], rewriter)


@COMPLEX_FOLDS.register("complex.create")
def fold_create_of_parts(op: Op, rewriter: Rewriter) -> bool:
    real, imaginary = map(get_defining_op, op.operands, _PART_OPS)
    if real is None or imaginary is None or real.operands != imaginary.operands:
        return False
    return replace_with_value(op, real.operands[0], rewriter)
