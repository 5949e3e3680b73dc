"""Proofs that two iterations of a parallel loop access one element only if certain induction variables are equal."""

from collections.abc import Iterable, Iterator, Sequence, Set

from nestjit.ir.bounds import Bounds, Range
from nestjit.ir.index import ONE, ZERO, Atom, Division, Index, Symbol
from nestjit.loop_ir.ranges import SymbolRanges, get_range_bounds
from nestjit.lowering.dependence.access_regions import SubscriptRange

_DISTANCE = Symbol("a distance")


class DependenceProver:
    """`local_names` are defined per iteration, and `subscript_ranges` include those of every later query.

    A coalesced loop delinearizes its induction variable, so the proofs are about each variable's mixed-radix digits.
    """

    def __init__(
        self,
        ranges: SymbolRanges,
        induction_variables: Sequence[Symbol],
        local_names: Set[object],
        subscript_ranges: Iterable[SubscriptRange],
    ) -> None:
        endpoints = [endpoint for subscript_range in subscript_ranges for endpoint in subscript_range]
        self._ranges = ranges.collect_transitive_ranges(
            [*endpoints, *(variable.index for variable in induction_variables)]
        )
        self._digits = {variable: [variable] for variable in induction_variables}
        self._varying_symbols = {symbol for symbol in self._ranges if symbol in local_names} | {*induction_variables}
        self._endpoints = {endpoint: endpoint for endpoint in endpoints}
        """Each endpoint of a subscript range, rewritten in terms of the digits."""
        self._bounds = Bounds()
        self._rebuild_bounds()
        for digits in self._digits.values():
            while split := next(((digit, base) for digit in digits if (base := self._find_radix(digit))), None):
                digits.remove(split[0])
                digits += self._split_digit(*split)

    def assume_positive_factors(self) -> list[Symbol]:
        """Assume that each loop-invariant factor of a loop-varying symbol is at least 1, and return those factors."""
        products = (atoms for index in self._walk_indices() for atoms in index.terms)
        varying_products = (atoms for atoms in products if any(atom.symbols & self._varying_symbols for atom in atoms))
        factors = sorted(
            {atom for atoms in varying_products for atom in atoms if isinstance(atom, Symbol)} - self._varying_symbols
        )
        self._ranges.update({factor: Range(ONE, self._ranges[factor].upper) for factor in factors})
        self._rebuild_bounds()
        return factors

    def find_equal_variables(self, lhs: Sequence[SubscriptRange], rhs: Sequence[SubscriptRange]) -> set[Symbol]:
        """Return the induction variables that are equal in any two iterations where `lhs` and `rhs` overlap."""
        digits = [digit for digits in self._digits.values() for digit in digits]
        equal_digits = {digit for digit in digits if self._bounds.can_prove_le(digit.index, 0)}
        if self._are_disjoint(lhs, rhs, equal_digits, None):
            return set(self._digits)
        orders = {(tuple(lhs), tuple(rhs)), (tuple(rhs), tuple(lhs))}
        while proved_digits := {
            digit
            for digit in digits
            if digit not in equal_digits and all(self._are_disjoint(*order, equal_digits, digit) for order in orders)
        }:
            equal_digits |= proved_digits
        return {variable for variable, digits in self._digits.items() if equal_digits.issuperset(digits)}

    def _are_disjoint(
        self,
        lhs: Sequence[SubscriptRange],
        rhs: Sequence[SubscriptRange],
        equal_digits: Set[Symbol],
        greater_digit: Symbol | None,
    ) -> bool:
        """Return whether `lhs` is disjoint from `rhs` in all iterations with `equal_digits` and a `greater_digit`."""
        bounds, renamed = self._bounds, {greater_digit: greater_digit.index + _DISTANCE.index} if greater_digit else {}
        for symbol, range_ in self._ranges.items():
            if symbol in self._varying_symbols and symbol not in equal_digits and symbol != greater_digit:
                renamed_symbol = Symbol(f"other {symbol}")
                renamed_range = _substitute_range(range_, renamed)
                bounds.declare_symbol(
                    renamed_symbol, renamed_range.lower, renamed_range.upper, renamed_range.multiple_of
                )
                renamed[symbol] = renamed_symbol.index
        for subscript_range, rhs_range in zip(lhs, rhs):
            low, high = (self._endpoints[endpoint] for endpoint in subscript_range)
            rhs_low, rhs_high = (self._endpoints[endpoint].substitute(renamed) for endpoint in rhs_range)
            if bounds.can_prove_le(high + 1, rhs_low) or bounds.can_prove_le(rhs_high + 1, low):
                return True
        return False

    def _rebuild_bounds(self) -> None:
        """Declare the renamed symbols in the order of their originals, because a proof eliminates the newest first."""
        self._bounds = bounds = Bounds()
        for symbol, range_ in self._ranges.items():
            bounds.declare_symbol(symbol, range_.lower, range_.upper, range_.multiple_of)
        bounds.declare_symbol(_DISTANCE, 1)
        for symbol in self._ranges:
            bounds.declare_symbol(Symbol(f"other {symbol}"))

    def _walk_indices(self) -> Iterator[Index]:
        """Yield every endpoint and range bound, and recursively the operands of their divisions, minima and maxima."""
        worklist = [
            *self._endpoints.values(),
            *(limit for range_ in self._ranges.values() for limit in get_range_bounds(range_)),
        ]
        while worklist:
            yield (index := worklist.pop())
            worklist += (operand for atom in index.atoms for operand in atom.operands)

    def _find_radix(self, digit: Symbol) -> Index | None:
        """Return the loop-invariant divisor of `digit` that is a multiple of all its other divisors, or None."""
        atoms: set[Atom] = {atom for index in self._walk_indices() for atom in index.atoms}
        divisions = (atom for atom in atoms if isinstance(atom, Division) and atom.dividend.atom == digit)
        divisions = (atom for atom in divisions if atom.kind != "ceildiv")
        bases = {atom.divisor for atom in divisions if self._varying_symbols.isdisjoint(atom.divisor.symbols)}
        candidates = (base for base in bases if len(base.terms) == 1 and base.offset >= 0)
        return next((base for base in candidates if all(base % divisor == 0 for divisor in bases)), None)

    def _split_digit(self, digit: Symbol, base: Index) -> list[Symbol]:
        high, low = Symbol(f"high {digit}"), Symbol(f"low {digit}")
        upper_bound = self._ranges[digit].upper
        assert upper_bound is not None
        substitution = {digit: high.index * base + low.index}
        # The symbols of `base` are loop-invariant, so they can be declared before all loop-varying symbols.
        ranges = {symbol: range_ for symbol, range_ in self._ranges.items() if symbol not in self._varying_symbols}
        for symbol, range_ in self._ranges.items():
            if symbol == digit:
                ranges |= {high: Range(ZERO, (upper_bound + 1).ceildiv(base) - 1), low: Range(ZERO, base - 1)}
            elif symbol in self._varying_symbols:
                ranges[symbol] = _substitute_range(range_, substitution)
        self._ranges, self._varying_symbols = ranges, self._varying_symbols | {high, low}
        self._rebuild_bounds()
        simplify = self._bounds.simplify
        self._endpoints = {
            endpoint: simplify(index.substitute(substitution)) for endpoint, index in self._endpoints.items()
        }
        self._ranges = {
            symbol: Range(
                range_.lower and simplify(range_.lower), range_.upper and simplify(range_.upper), range_.multiple_of
            )
            for symbol, range_ in ranges.items()
        }
        self._rebuild_bounds()
        return [high, low]


def _substitute_range(range_: Range, values: dict[Symbol, Index]) -> Range:
    lower, upper = (limit and limit.substitute(values) for limit in (range_.lower, range_.upper))
    return Range(lower, upper, range_.multiple_of)
