"""Affine maps and sets as attributes.

An expression here is a tree that keeps the form it was written in, so that it prints back as the same attribute.
To reason about one, `apply` it to get the normal form of `nestjit.ir.index`.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache, reduce
from typing import Literal

from nestjit.ir.index import Atom, Division, Index, IndexLike, Symbol, divide


@dataclass(frozen=True, slots=True)
class Dim:
    position: int

    def __str__(self) -> str:
        return f"d{self.position}"


@dataclass(frozen=True, slots=True)
class Sym:
    position: int

    def __str__(self) -> str:
        return f"s{self.position}"


@dataclass(frozen=True, slots=True)
class Binary:
    """As in MLIR, a difference is a sum with a product by -1."""

    kind: Literal["+", "*", "floordiv", "ceildiv", "mod"]
    lhs: AffineExpr
    rhs: AffineExpr

    def __str__(self) -> str:
        lhs, rhs = self.lhs, self.rhs
        if self.kind == "*" and rhs == -1:
            return f"-{_format_factor(lhs)}"
        if self.kind != "+":
            return f"{_format_factor(lhs)} {self.kind} {_format_factor(rhs)}"
        if isinstance(rhs, int) and -(2**63) < rhs < 0:
            return f"{lhs} - {-rhs}"
        if isinstance(rhs, Binary) and rhs.kind == "*" and isinstance(rhs.rhs, int) and rhs.rhs < 0:
            if rhs.rhs == -1:
                return f"{lhs} - {_format_summand(rhs.lhs)}"
            return f"{lhs} - {_format_factor(rhs.lhs)} * {-rhs.rhs}"
        return f"{lhs} + {_format_summand(rhs)}"


type AffineExpr = int | Dim | Sym | Binary


def _format_factor(expr: AffineExpr) -> str:
    return f"({expr})" if isinstance(expr, Binary) else str(expr)


def _format_summand(expr: AffineExpr) -> str:
    return f"({expr})" if isinstance(expr, Binary) and expr.kind == "+" else str(expr)


def evaluate_expression(expr: AffineExpr, dims: Sequence[IndexLike], symbols: Sequence[IndexLike] = ()) -> Index:
    if isinstance(expr, int):
        return Index.from_value(expr)
    if isinstance(expr, Dim | Sym):
        return Index.from_value((dims if isinstance(expr, Dim) else symbols)[expr.position])
    lhs, rhs = evaluate_expression(expr.lhs, dims, symbols), evaluate_expression(expr.rhs, dims, symbols)
    if expr.kind == "+":
        return lhs + rhs
    return lhs * rhs if expr.kind == "*" else divide(expr.kind, lhs, rhs)


def convert_index_to_expression(index: Index, leaves: Mapping[Atom, Dim | Sym]) -> AffineExpr:
    """Return `index` with terms in MLIR's order: dimensions, symbols, constant. `leaves` maps symbols and extrema."""

    def convert_atom(atom: Atom) -> AffineExpr:
        if atom in leaves:
            return leaves[atom]
        assert isinstance(atom, Division), atom
        return Binary(
            atom.kind,
            convert_index_to_expression(atom.dividend, leaves),
            convert_index_to_expression(atom.divisor, leaves),
        )

    terms: list[AffineExpr] = []
    for monomial, coefficient in index.terms.items():
        factors = sorted(map(convert_atom, monomial), key=_get_sort_key)
        if coefficient != 1 or not factors:
            factors.append(coefficient)
        terms.append(reduce(lambda lhs, rhs: Binary("*", lhs, rhs), factors))
    return reduce(lambda lhs, rhs: Binary("+", lhs, rhs), sorted(terms, key=_get_sort_key) or [0])


def _get_sort_key(expr: AffineExpr) -> tuple[int, int]:
    if isinstance(expr, Binary):
        return min(_get_sort_key(expr.lhs), _get_sort_key(expr.rhs))
    return (2, 0) if isinstance(expr, int) else (isinstance(expr, Sym), expr.position)


def collect_dims(expr: AffineExpr) -> set[int]:
    if isinstance(expr, Binary):
        return collect_dims(expr.lhs) | collect_dims(expr.rhs)
    return {expr.position} if isinstance(expr, Dim) else set()


def _format_parameters(dim_count: int, symbol_count: int) -> str:
    symbols = f"[{', '.join(f's{i}' for i in range(symbol_count))}]" if symbol_count else ""
    return f"({', '.join(f'd{i}' for i in range(dim_count))}){symbols}"


@dataclass(frozen=True, slots=True)
class AffineMap:
    dim_count: int
    symbol_count: int
    results: tuple[AffineExpr, ...]

    @staticmethod
    def create_projection(dim_count: int, positions: Iterable[int]) -> AffineMap:
        return AffineMap(dim_count, 0, tuple(map(Dim, positions)))

    @staticmethod
    def create_identity(rank: int) -> AffineMap:
        return AffineMap.create_projection(rank, range(rank))

    @staticmethod
    def from_indices(results: Iterable[Index], dims: Sequence[Atom], symbols: Sequence[Atom] = ()) -> AffineMap:
        leaves: dict[Atom, Dim | Sym] = {atom: Dim(position) for position, atom in enumerate(dims)}
        leaves.update((atom, Sym(position)) for position, atom in enumerate(symbols))
        return AffineMap(
            len(dims), len(symbols), tuple(convert_index_to_expression(result, leaves) for result in results)
        )

    def __str__(self) -> str:
        return f"{_format_parameters(self.dim_count, self.symbol_count)} -> ({', '.join(map(str, self.results))})"

    def apply(self, operands: Sequence[IndexLike]) -> list[Index]:
        """Return the results for `operands`: the dimensions followed by the symbols."""
        return [evaluate_expression(result, operands, operands[self.dim_count :]) for result in self.results]

    def compose(self, inner: AffineMap) -> AffineMap:
        """Return the map that applies `inner` and then this one. Neither may have symbols."""
        return _compose_maps(self, inner)

    @property
    def used_dims(self) -> set[int]:
        return {position for result in self.results for position in collect_dims(result)}

    @property
    def positions(self) -> tuple[int, ...] | None:
        """The dimension of each result if this is a projected permutation, and otherwise None."""
        positions = tuple(result.position for result in self.results if isinstance(result, Dim))
        return positions if len(set(positions)) == len(self.results) else None

    @property
    def is_permutation(self) -> bool:
        return self.positions is not None and len(self.results) == self.dim_count


@lru_cache(maxsize=4096)
def _compose_maps(outer: AffineMap, inner: AffineMap) -> AffineMap:
    """A network has thousands of ops, but few distinct maps."""
    dims = [Symbol(f"d{position}") for position in range(inner.dim_count)]
    return AffineMap.from_indices(outer.apply(inner.apply([dim.index for dim in dims])), dims)


@dataclass(frozen=True, slots=True)
class IntegerSet:
    """The points at which each result of `constraints` is `== 0` or `>= 0`, according to `is_equality`."""

    constraints: AffineMap
    is_equality: tuple[bool, ...]

    def __str__(self) -> str:
        pairs = zip(self.constraints.results, self.is_equality)
        constraints = ", ".join(f"{expr} {'==' if is_equality else '>='} 0" for expr, is_equality in pairs)
        return f"{_format_parameters(self.constraints.dim_count, self.constraints.symbol_count)} : ({constraints})"
