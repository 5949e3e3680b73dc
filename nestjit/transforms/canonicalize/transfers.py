"""Patterns on a vector transfer whose tensor is the result of a write to the same elements."""

from nestjit.analysis.subsets import Subset
from nestjit.ir.core import Op
from nestjit.transforms.rewrite_utils import get_defining_op
from nestjit.transforms.rewriter import PatternSet, Rewriter

FORWARDING_PATTERNS = PatternSet()


def _find_equal_write(op: Op, group: str) -> Op | None:
    """Return the `vector.transfer_write` that defines the base of the transfer `op`, if it has the same elements."""
    write = get_defining_op(op.get_operand(group), "vector.transfer_write")
    subset, written_subset = Subset.from_op(op), Subset.from_op(write) if write else None
    return write if subset and written_subset and subset.is_equivalent(written_subset) else None


@FORWARDING_PATTERNS.register("vector.transfer_read")
def forward_written_vector(op: Op, rewriter: Rewriter) -> bool:
    write, subset = _find_equal_write(op, "source"), Subset.from_op(op)
    if write is None or subset is None or not subset.is_complete:
        return False
    rewriter.replace(op, write.get_values("value"))
    return True


@FORWARDING_PATTERNS.register("vector.transfer_write")
def skip_overwritten_write(op: Op, _: Rewriter) -> bool:
    write = _find_equal_write(op, "dest")
    if write is None or write.result.users != [op]:
        return False
    op.set_operands(dest=write.get_operand("dest"))
    return True
