"""Recovering the subscripts of a row-major array from the linear offset of an access."""

from collections.abc import Iterator, Sequence, Set
from dataclasses import dataclass, replace

from nestjit.ir.bounds import Bounds
from nestjit.ir.index import ZERO, Index, Symbol
from nestjit.loop_ir import ast
from nestjit.loop_ir.builder import build_or
from nestjit.loop_ir.walk import find_nodes


@dataclass(frozen=True)
class _Inequality:
    """`slack >= 0`, provided that none of `nonzero_sizes` is zero."""

    slack: Index
    nonzero_sizes: tuple[Index, ...]


@dataclass(frozen=True)
class SubscriptSolver:
    """It proves subscripts in bounds from the ranges of symbols, and from the checks that have passed."""

    bounds: Bounds
    mutable_symbols: Set[Symbol]
    equal_sizes: tuple[frozenset[Index], ...] = ()
    """Disjoint sets of indices that are known to be equal."""
    checked_subscripts: frozenset[tuple[Index, ...]] = frozenset()
    """Pairs of a subscript and a size that it is known to be below."""
    inequalities: tuple[_Inequality, ...] = ()
    induction_variables: tuple[Symbol, ...] = ()

    def enter_loop(self, induction_variables: Sequence[Symbol]) -> SubscriptSolver:
        return replace(self, induction_variables=(*self.induction_variables, *induction_variables))

    def assume_check(self, check: ast.Check) -> SubscriptSolver:
        """Return the solver for the statements after `check`."""
        if check.is_bounds_check and self._are_immutable(check.values):
            return replace(self, checked_subscripts=self.checked_subscripts | {check.values[:2]})
        match check.condition:
            case ast.Compare("==", lhs, rhs) if self._are_immutable([lhs, rhs]):
                merged = self._get_equal_sizes(lhs) | self._get_equal_sizes(rhs)
                return replace(self, equal_sizes=(merged, *(each for each in self.equal_sizes if not each & merged)))
        if not self._are_immutable(find_nodes(check.condition, Index)):
            return self
        return replace(self, inequalities=(*self.inequalities, *_iter_inequalities(check.condition)))

    def find_subscripts(self, offset: Index, shape: Sequence[Index]) -> list[Index] | None:
        """Return the subscripts of `offset`, or None. The first needs no proof, since `offset` is in bounds."""
        if len(shape) == 1:
            return [offset]
        sizes = sorted(self._get_equal_sizes(shape[-1]), key=str)
        for quotient, remainder in (pair for size in sizes for pair in _iter_divisions(offset, size)):
            is_in_bounds = any(self._is_in_bounds(remainder, size) for size in sizes)
            if is_in_bounds and (outer_subscripts := self.find_subscripts(quotient, shape[:-1])):
                return [*outer_subscripts, remainder]
        return None

    def _are_immutable(self, indices: Sequence[Index]) -> bool:
        return all(self.mutable_symbols.isdisjoint(index.symbols) for index in indices)

    def _get_equal_sizes(self, size: Index) -> frozenset[Index]:
        return next((each for each in self.equal_sizes if size in each), frozenset([size]))

    def _is_in_bounds(self, subscript: Index, size: Index) -> bool:
        if subscript == ZERO or (subscript, size) in self.checked_subscripts:
            return True
        at_most = self.bounds.can_prove_le
        relevant = (each for each in self.inequalities if each.slack.symbols & size.symbols)
        return at_most(0, subscript) and (
            at_most(subscript + 1, size)
            or any(
                at_most(subscript + 1 + each.slack, size) and all(map(self._is_positive, each.nonzero_sizes))
                for each in relevant
            )
        )

    def _is_positive(self, size: Index) -> bool:
        """A size is positive inside a loop that it bounds."""
        at_most = self.bounds.can_prove_le
        return any(at_most(0, each.index) and at_most(each.index + 1, size) for each in self.induction_variables)


def _iter_inequalities(condition: ast.Condition, nonzero_sizes: tuple[Index, ...] = ()) -> Iterator[_Inequality]:
    match condition:
        case ast.Compare("<=" | "<" as relation, lhs, rhs):
            yield _Inequality(rhs - lhs - int(relation == "<"), nonzero_sizes)
        case ast.BooleanOp("and", operands):
            for operand in operands:
                yield from _iter_inequalities(operand, nonzero_sizes)
        case ast.BooleanOp("or", (first, *others)):  # The check of a slice exempts an empty one.
            exemptions = [each for each in find_nodes(others, ast.Compare) if each.predicate == "==" and each.rhs == 0]
            if exemptions == others or (len(others) == 1 and others[0] == build_or(exemptions)):
                yield from _iter_inequalities(first, (*nonzero_sizes, *(each.lhs for each in exemptions)))


def _iter_divisions(offset: Index, size: Index) -> Iterator[tuple[Index, Index]]:
    """Yield pairs of a quotient and a remainder, such that `offset == quotient * size + remainder`."""
    if size == ZERO:
        return
    size_atoms, size_factor = max(size.terms.items(), key=lambda term: (len(term[0]), term[0]))
    quotient = ZERO
    for atoms, factor in offset.terms.items():
        if all(atoms.count(atom) >= size_atoms.count(atom) for atom in size_atoms):
            other_atoms = list(atoms)
            for atom in size_atoms:
                other_atoms.remove(atom)
            sign = 1 if factor * size_factor > 0 else -1
            quotient += Index({tuple(other_atoms): sign * (abs(factor) // abs(size_factor))})
    for carry in (0, -1, 1):  # A stencil's constant offset may belong to the previous or the next row.
        yield quotient + carry, offset - (quotient + carry) * size
