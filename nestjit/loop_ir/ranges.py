"""The ranges of a program's symbols, and proofs that an index cannot overflow.

The index algebra has unbounded integers, but machine integers wrap at 64 bits. Sums and products agree modulo 2^64, so
an index that is proved in bounds is correct even if an intermediate value wraps. A comparison, a division, a minimum or
a maximum is correct only if its operands have not wrapped.
"""

import math
from collections import Counter
from collections.abc import Collection, Iterable

from nestjit.ir.bounds import Bounds, Range
from nestjit.ir.index import Atom, Division, Index, IndexLike, Monomial, Symbol

INT64_MIN, INT64_MAX = -(2**63), 2**63 - 1
MAX_ELEMENT_COUNT = 2**47
"""The maximum element count of an array: the size of a process's address space."""
MAX_SAFE_STRIDE = 2**15
"""The maximum stride whose product with any array size cannot overflow."""

ElementCounts = Collection[Monomial]
"""Products of sizes that are known to be at most `MAX_ELEMENT_COUNT`."""


class SymbolRanges(Bounds):
    def __init__(self) -> None:
        super().__init__()
        self._int64_bounds = Bounds()
        """The same ranges, with the int64 limits in place of missing bounds."""
        self._magnitudes: dict[Atom, int] = {}

    def declare_symbol(
        self, symbol: Symbol, lower: IndexLike | None = None, upper: IndexLike | None = None, multiple_of: int = 1
    ) -> None:
        super().declare_symbol(symbol, lower, upper, multiple_of)
        self._int64_bounds.declare_symbol(
            symbol, INT64_MIN if lower is None else lower, INT64_MAX if upper is None else upper, multiple_of
        )

    def declare_size(self, symbol: Symbol) -> None:
        """Declare `symbol` as the size of an allocated array. Its upper bound is used only in overflow proofs."""
        self._int64_bounds.declare_symbol(symbol, 0, MAX_ELEMENT_COUNT)
        self._magnitudes[symbol] = MAX_ELEMENT_COUNT

    def collect_transitive_ranges(self, indices: Iterable[Index]) -> dict[Symbol, Range]:
        """Return the ranges of the symbols that `indices` transitively depend on, in declaration order.

        A symbol that is defined by an index is treated as equal to that index, which is true unless it overflows.
        """
        ranges, worklist = dict[Symbol, Range](), list(indices)
        while worklist:
            for symbol in worklist.pop().symbols - ranges.keys():
                meaning = symbol.definition
                ranges[symbol] = Range(meaning, meaning) if isinstance(meaning, Index) else self._ranges[symbol]
                worklist += get_range_bounds(ranges[symbol])
        return dict(sorted(ranges.items(), key=lambda item: self._order[item[0]]))

    def prove_int64_bounds(self, index: Index, element_counts: ElementCounts) -> tuple[bool, bool]:
        """Return whether `index >= INT64_MIN` is proved, and whether `index <= INT64_MAX` is proved."""
        if self._bound_magnitude(index, element_counts) <= INT64_MAX or index.atom is not None:
            return True, True
        return self._int64_bounds.can_prove_le(INT64_MIN, index), self._int64_bounds.can_prove_le(index, INT64_MAX)

    def _bound_magnitude(self, index: Index, element_counts: ElementCounts) -> int:
        """Return an inexpensive upper bound on the absolute value of `index`."""

        def bound_product(atoms: Monomial) -> int:
            if len(atoms) > 1 and any(Counter(atoms) <= Counter(element_count) for element_count in element_counts):
                return MAX_ELEMENT_COUNT
            return math.prod(self._bound_atom_magnitude(atom, element_counts) for atom in atoms)

        return sum(abs(coefficient) * bound_product(atoms) for atoms, coefficient in index.terms.items())

    def _bound_atom_magnitude(self, atom: Atom, element_counts: ElementCounts) -> int:
        if isinstance(atom, Symbol):
            if atom not in self._magnitudes:
                limits = get_range_bounds(self._ranges[atom])
                limit_magnitudes = (
                    [self._bound_magnitude(limit, element_counts) for limit in limits]
                    if len(limits) == 2
                    else [-INT64_MIN]
                )
                self._magnitudes[atom] = min(max(limit_magnitudes), -INT64_MIN)
            return self._magnitudes[atom]
        magnitudes = [self._bound_magnitude(operand, element_counts) for operand in atom.operands]
        if isinstance(atom, Division):
            return magnitudes[1] if atom.kind == "mod" else magnitudes[0] // abs(atom.divisor.constant or 1) + 1
        return max(magnitudes)


def get_range_bounds(range_: Range) -> list[Index]:
    return [limit for limit in (range_.lower, range_.upper) if limit is not None]
