"""The contraction matcher, which the planner applies to structured ops and the loop optimizer to loop nests.

A contraction sums `lhs * rhs`, where one parallel loop indexes only `lhs` and another only `rhs`. The factors may be
any expressions, so casts, transposes and convolution windows need no special cases. A `Loop` is any hashable key.
"""

import math
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

MIN_REUSE_COUNT = 5
"""Packing a factor is profitable only if each packed element is used at least this many times."""
_MULTIPLY_OF_COMBINER = {"addf": "mulf", "addi": "muli"}


@dataclass(frozen=True)
class ContractionDims[Loop]:
    """The parallel loops of a contraction, by the factors that depend on them. The remaining ones are batch loops."""

    rows: tuple[Loop, ...]
    """The M dimensions, on which only the lhs depends."""
    columns: tuple[Loop, ...]
    """The N dimensions, on which only the rhs depends. One of them is vectorized."""
    broadcasts: tuple[Loop, ...]
    """The dimensions on which neither factor depends."""

    def swap_factors(self) -> ContractionDims[Loop]:
        return replace(self, rows=self.columns, columns=self.rows)


def match_multiply_accumulate[Term](
    combiner: str | None, terms: Iterable[Term], get_operands: Callable[[Term, str], Sequence[Term] | None]
) -> tuple[Term, Term] | None:
    """Return the factors of the first product among `terms`, if `combiner` is the matching addition.

    Operations are named without their dialect. `get_operands(term, name)` is None unless `name` defines `term`.
    """
    if multiply := _MULTIPLY_OF_COMBINER.get(combiner or ""):
        for term in terms:
            if operands := get_operands(term, multiply):
                lhs, rhs = operands
                return lhs, rhs
    return None


def match_contraction[Loop](
    parallel_extents: Mapping[Loop, int], lhs_loops: Container[Loop], rhs_loops: Container[Loop]
) -> ContractionDims[Loop] | None:
    """Classify the loops of a multiply-accumulate, or return None unless the rhs is reused enough to be packed.

    `parallel_extents` has the estimated extent of each loop on which the output depends. Its order is preserved.
    """

    def select_loops(*, in_lhs: bool, in_rhs: bool) -> tuple[Loop, ...]:
        return tuple(loop for loop in parallel_extents if (loop in lhs_loops, loop in rhs_loops) == (in_lhs, in_rhs))

    dims = ContractionDims(
        rows=select_loops(in_lhs=True, in_rhs=False),
        columns=select_loops(in_lhs=False, in_rhs=True),
        broadcasts=select_loops(in_lhs=False, in_rhs=False),
    )
    return dims if dims.columns and has_enough_reuse(parallel_extents, dims.rows + dims.broadcasts) else None


def has_enough_reuse[Loop](extents: Mapping[Loop, int], loops: Iterable[Loop]) -> bool:
    """Return whether a factor that is invariant in `loops` is used at least `MIN_REUSE_COUNT` times."""
    return math.prod(extents[loop] for loop in loops) >= MIN_REUSE_COUNT
