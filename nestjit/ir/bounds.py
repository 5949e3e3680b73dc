"""Proofs about indices, from the ranges of their symbols. A failed proof means "unknown", never "false"."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from nestjit.ir.index import ZERO, Atom, Division, Extremum, Index, IndexLike, Symbol, create_extremum

_MAX_PROOF_STEPS = 400
_MAX_SEARCHED_DEPTH = 5
"""A failing proof is exponential in the nesting of minima, which each level of tiling deepens."""
_MAX_DEEP_PROOF_STEPS = 12


@dataclass(frozen=True, slots=True)
class Range:
    """The inclusive bounds of a symbol, in terms of symbols that were declared before it."""

    lower: Index | None = None
    upper: Index | None = None
    multiple_of: int = 1


class Bounds:
    """The ranges of symbols. A range holds wherever its symbol is in scope, so one table serves a function."""

    def __init__(self) -> None:
        self._ranges: dict[Symbol, Range] = {}
        self._order: dict[Symbol, int] = {}
        self._remaining_steps = 0

    def declare_symbol(
        self, symbol: Symbol, lower: IndexLike | None = None, upper: IndexLike | None = None, multiple_of: int = 1
    ) -> None:
        bounds = [None if bound is None else Index.from_value(bound) for bound in (lower, upper)]
        self._ranges[symbol] = Range(bounds[0], bounds[1], multiple_of)
        self._order.setdefault(symbol, len(self._order))

    def declare_induction_variable(self, symbol: Symbol, start: Index, stop: Index, step: Index) -> None:
        """Declare the induction variable of a loop with a positive step."""
        stride = step.constant
        if stride is None or stride <= 1:
            self.declare_symbol(symbol, start, stop - 1)
            return
        extent = stop - start
        if extent.constant is not None:
            last = start + (extent - 1) // stride * stride
        else:
            last = stop - math.gcd(stride, self.compute_known_factor(extent))
        self.declare_symbol(symbol, start, last, math.gcd(stride, self.compute_known_factor(start)))

    @property
    def symbols(self) -> list[Symbol]:
        """In declaration order."""
        return list(self._order)

    def get_range(self, symbol: Symbol) -> Range | None:
        return self._ranges.get(symbol)

    def sort_by_declaration(self, symbols: Iterable[Symbol]) -> list[Symbol]:
        """Return those of `symbols` that have been declared, in that order."""
        return sorted(filter(self._order.__contains__, symbols), key=self._order.__getitem__)

    def compute_known_factor(self, index: Index) -> int:
        """Return a constant that always divides `index`, or 0 if `index` is zero."""
        terms = index.terms.items()
        return math.gcd(*(factor * math.prod(map(self._compute_atom_factor, monomial)) for monomial, factor in terms))

    def _compute_atom_factor(self, atom: Atom) -> int:
        if isinstance(atom, Extremum):
            return math.gcd(*map(self.compute_known_factor, atom.options))
        if isinstance(atom, Division):
            return (
                math.gcd(self.compute_known_factor(atom.dividend), self.compute_known_factor(atom.divisor))
                * (atom.kind == "mod")
                or 1
            )
        assert isinstance(atom, Symbol)
        return self._ranges.get(atom, Range()).multiple_of

    def can_prove_le(self, lhs: IndexLike, rhs: IndexLike) -> bool:
        """Return whether `lhs <= rhs` can be proved."""
        lhs, rhs = Index.from_value(lhs), Index.from_value(rhs)
        if lhs.constant is not None and rhs.constant is not None:
            return lhs.offset <= rhs.offset
        difference = rhs - lhs
        is_deep = difference.extremum_depth > _MAX_SEARCHED_DEPTH
        self._remaining_steps = _MAX_DEEP_PROOF_STEPS if is_deep else _MAX_PROOF_STEPS
        return self._can_prove_nonnegative(difference)

    def can_prove_equal(self, lhs: IndexLike, rhs: IndexLike) -> bool:
        return lhs == rhs or (self.can_prove_le(lhs, rhs) and self.can_prove_le(rhs, lhs))

    def compute_upper_bound(self, index: Index) -> int | None:
        """Return a constant upper bound of `index`, or None if none is found."""
        self._remaining_steps = _MAX_PROOF_STEPS
        lower_bound = self._compute_lower_bound(-index)
        return None if lower_bound is None else -lower_bound

    def simplify(self, index: Index) -> Index:
        """Fold the minima, maxima and divisions whose result the ranges determine."""
        if all(isinstance(atom, Symbol) for atom in index.atoms):
            return index
        if index.extremum_depth > _MAX_SEARCHED_DEPTH:  # The inner ones were simplified when they were created.
            return index.map_atoms(self._simplify_atom)
        return index.rebuild(self._simplify_atom)

    def _simplify_atom(self, atom: Atom) -> Index:
        if isinstance(atom, Extremum):
            sign, options = (1 if atom.kind == "min" else -1), list(atom.options)
            for option in sorted(atom.options, key=lambda option: option.constant is not None):
                if any(other is not option and self.can_prove_le(other * sign, option * sign) for other in options):
                    options.remove(option)
            return create_extremum(atom.kind, options)
        if isinstance(atom, Division):
            divisor = atom.divisor.constant
            if atom.kind == "mod" and divisor and self.compute_known_factor(atom.dividend) % divisor == 0:
                return ZERO
            if (
                atom.kind != "ceildiv"
                and self.can_prove_le(0, atom.dividend)
                and self.can_prove_le(atom.dividend + 1, atom.divisor)
            ):
                return atom.dividend if atom.kind == "mod" else ZERO
        return atom.index

    def _can_prove_nonnegative(self, index: Index) -> bool:
        lower_bound = self._compute_lower_bound(index, sufficient_bound=0)
        return lower_bound is not None and lower_bound >= 0

    def _compute_lower_bound(self, index: Index, sufficient_bound: int | None = None) -> int | None:
        """Return a constant lower bound of `index`, by substituting the bounds of its most recently declared atom."""
        if index.constant is not None:
            return index.offset
        self._remaining_steps -= 1
        if self._remaining_steps < 0:
            return None
        if (linear_bound := self._compute_linear_lower_bound(index)) is not None:
            return linear_bound
        atom = max(index.atoms, key=self._get_elimination_key)
        factor, remainder = index.split(atom)
        needs_lower = self._can_prove_nonnegative(factor)
        if not needs_lower and not self._can_prove_nonnegative(-factor):
            return None
        if isinstance(atom, Extremum) and (atom.kind == "min") == needs_lower:
            cases = [
                self._compute_lower_bound(factor * option + remainder, sufficient_bound) for option in atom.options
            ]
            return None if None in cases else min(case for case in cases if case is not None)
        best_bound: int | None = None
        for bound, scale in self._list_atom_bounds(atom, needs_lower):
            scaled = self._compute_lower_bound(
                factor * bound + remainder * scale, None if sufficient_bound is None else sufficient_bound * scale
            )
            if scaled is not None:
                lower_bound = -(-scaled // scale)
                best_bound = lower_bound if best_bound is None else max(best_bound, lower_bound)
                if sufficient_bound is not None and best_bound >= sufficient_bound:
                    break
        return best_bound

    def _compute_linear_lower_bound(self, index: Index) -> int | None:
        """The usual case: each term is a multiple of a symbol whose bound is a constant."""
        total = 0
        for monomial, factor in index.terms.items():
            if not monomial:
                total += factor
                continue
            range_ = self._ranges.get(monomial[0]) if len(monomial) == 1 else None  # type: ignore[call-overload]
            bound = range_ and (range_.lower if factor > 0 else range_.upper)
            if bound is None or (constant := bound.constant) is None:
                return None
            total += factor * constant
        return total

    def _get_elimination_key(self, atom: Atom) -> tuple[int, int, str]:
        return max((self._order.get(symbol, -1) for symbol in atom.symbols), default=-1), len(atom.text), atom.text

    def _list_atom_bounds(self, atom: Atom, is_lower: bool) -> Iterator[tuple[Index, int]]:
        """Yield pairs `(bound, scale)`, each a lower or upper bound of `atom * scale`."""
        if isinstance(atom, Extremum):
            yield from ((option, 1) for option in atom.options)
        elif isinstance(atom, Division):
            yield from self._list_division_bounds(atom, is_lower)
        elif isinstance(atom, Symbol) and atom in self._ranges:
            bound = self._ranges[atom].lower if is_lower else self._ranges[atom].upper
            if bound is not None:
                yield bound, 1

    def _list_division_bounds(self, atom: Division, is_lower: bool) -> Iterator[tuple[Index, int]]:
        dividend, divisor = atom.dividend, atom.divisor.constant
        if not self._can_prove_nonnegative(atom.divisor - 1):
            return
        if atom.kind == "mod":
            if not is_lower and self._can_prove_nonnegative(dividend):
                yield dividend, 1
            yield (ZERO if is_lower else atom.divisor - math.gcd(divisor or 1, self.compute_known_factor(dividend))), 1
        elif divisor is not None:
            slack = divisor - math.gcd(divisor, self.compute_known_factor(dividend))
            rounds_down = atom.kind == "floordiv"
            yield (dividend - slack * rounds_down if is_lower else dividend + slack * (not rounds_down)), divisor
            dividend_bound = self._compute_lower_bound(dividend if is_lower else -dividend)
            if dividend_bound is not None:
                bound = Index.from_value(dividend_bound if is_lower else -dividend_bound)
                yield (bound // divisor if rounds_down else bound.ceildiv(divisor)), 1
        elif self._can_prove_nonnegative(dividend):
            yield (ZERO if is_lower else dividend), 1
