"""Strip-mining of an iteration range into blocks."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from nestjit.ir.index import ZERO, Index, IndexLike, minimum
from nestjit.loop_ir.ast import Axis, Body, For, Statement
from nestjit.loop_ir.builder import Scope


@dataclass(frozen=True)
class IterationRange:
    """A non-empty range of iterations of an axis."""

    start: Index
    size: Index

    @staticmethod
    def from_axis(axis: Axis) -> IterationRange:
        return IterationRange(ZERO, axis.extent)


def build_blocked_loop(
    scope: Scope,
    hint: str,
    full_range: IterationRange,
    block_size: IndexLike,
    build_body: Callable[[IterationRange], Sequence[Statement]],
) -> Body:
    """Return a loop over the blocks of `full_range`, of which the last may be partial. One block needs no loop."""
    if scope.bounds.can_prove_le(full_range.size, block_size):
        return tuple(build_body(full_range))
    induction_variable = scope.create_induction_variable(hint, ZERO, full_range.size, Index.from_value(block_size))
    block = IterationRange(
        full_range.start + induction_variable.index,
        scope.bounds.simplify(minimum(block_size, full_range.size - induction_variable.index)),
    )
    return (For(induction_variable, ZERO, full_range.size, Index.from_value(block_size), tuple(build_body(block))),)


def peel_remainder(full_range: IterationRange, block_size: int) -> list[IterationRange]:
    """Split a static `full_range` into its whole blocks and the remainder. A dynamic one stays as it is."""
    if (size := full_range.size.constant) is None:
        return [full_range]
    sections = (0, size - size % block_size), (size - size % block_size, size % block_size)
    return [IterationRange(full_range.start + start, Index.from_value(count)) for start, count in sections if count]
