"""The normal form of index arithmetic, shared by the IR and the loop-nest AST.

An `Index` is a polynomial with integer coefficients over atoms: symbols, divisions, and minima and maxima. It is a
polynomial rather than a linear form because a dynamic stride times an induction variable is a common subscript. Its
text is canonical, so the equality and the ordering of atoms are those of their text.
"""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import lru_cache, reduce
from typing import Literal

type DivisionKind = Literal["floordiv", "ceildiv", "mod"]


class Atom:
    __slots__ = ("symbols", "text")
    text: str
    symbols: frozenset[Symbol]
    extremum_depth = 0
    """The number of minima and maxima that are nested in this atom, including itself."""

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Atom) and self.text == other.text

    def __hash__(self) -> int:
        return hash(self.text)

    def __lt__(self, other: Atom) -> bool:
        return self.text < other.text

    def __repr__(self) -> str:
        return self.text

    @property
    def index(self) -> Index:
        return _wrap_terms({(self,): 1})

    @property
    def operands(self) -> Sequence[Index]:
        """The operands of a division, minimum or maximum."""
        return ()

    def with_operands(self, parts: Sequence[Index]) -> Index:
        return self.index


class Symbol(Atom):
    """An unknown integer. Its name identifies it. `definition` is optional data of its creator, such as an IR value."""

    __slots__ = ("definition",)

    def __init__(self, name: str, definition: object = None) -> None:
        self.text, self.definition = name, definition
        self.symbols = frozenset([self])

    def __reduce__(self) -> tuple[type[Symbol], tuple[str, object]]:
        return Symbol, (self.text, self.definition)


class Division(Atom):
    __slots__ = ("dividend", "divisor", "kind")

    def __init__(self, kind: DivisionKind, dividend: Index, divisor: Index) -> None:
        self.kind, self.dividend, self.divisor = kind, dividend, divisor
        lhs, rhs = dividend.as_operand(), divisor.as_operand()
        texts = {"floordiv": f"({lhs} // {rhs})", "mod": f"({lhs} % {rhs})"}
        self.text = texts.get(kind, f"(-(-{lhs} // {rhs}))")
        self.symbols = dividend.symbols | divisor.symbols

    @property
    def operands(self) -> Sequence[Index]:
        return self.dividend, self.divisor

    def with_operands(self, parts: Sequence[Index]) -> Index:
        return divide(self.kind, *parts)


class Extremum(Atom):
    __slots__ = ("extremum_depth", "kind", "options")

    def __init__(self, kind: Literal["min", "max"], options: tuple[Index, ...]) -> None:
        self.kind, self.options = kind, options
        self.text = f"{kind}({', '.join(option.text for option in options)})"
        self.symbols = frozenset().union(*(option.symbols for option in options))
        self.extremum_depth = 1 + max(option.extremum_depth for option in options)

    @property
    def operands(self) -> Sequence[Index]:
        return self.options

    def with_operands(self, parts: Sequence[Index]) -> Index:
        return create_extremum(self.kind, parts)


type Monomial = tuple[Atom, ...]
"""A sorted product of atoms. The empty one is the constant term's."""
type IndexLike = Index | int


class Index:
    __slots__ = ("_symbols", "_text", "terms")

    def __init__(self, terms: Mapping[Monomial, int]) -> None:
        self.terms = {monomial: factor for monomial, factor in terms.items() if factor}
        self._text: str | None = None
        self._symbols: frozenset[Symbol] | None = None

    @staticmethod
    def from_value(value: IndexLike) -> Index:
        return value if isinstance(value, Index) else _get_constant(value)

    @property
    def constant(self) -> int | None:
        """The value, if it depends on no symbol."""
        terms = self.terms
        return terms.get(()) if len(terms) == 1 else None if terms else 0

    @property
    def offset(self) -> int:
        return self.terms.get((), 0)

    @property
    def atom(self) -> Atom | None:
        """The atom, if the index is a single atom with coefficient 1."""
        if len(self.terms) == 1:
            [(monomial, factor)] = self.terms.items()
            if factor == 1 and len(monomial) == 1:
                return monomial[0]
        return None

    @property
    def atoms(self) -> set[Atom]:
        return {atom for monomial in self.terms for atom in monomial}

    @property
    def extremum_depth(self) -> int:
        return max([atom.extremum_depth for monomial in self.terms for atom in monomial], default=0)

    @property
    def symbols(self) -> frozenset[Symbol]:
        if self._symbols is None:
            self._symbols = _NO_SYMBOLS.union(*[atom.symbols for monomial in self.terms for atom in monomial])
        return self._symbols

    @property
    def text(self) -> str:
        if self._text is None:
            parts = []
            for monomial, factor in sorted(self.terms.items(), key=lambda term: (term[1] < 0, not term[0], term[0])):
                factors = [atom.text for atom in monomial] + [str(abs(factor))] * (abs(factor) != 1 or not monomial)
                parts.append(f"{' - ' if factor < 0 else ' + '}{' * '.join(factors)}")
            text = "".join(parts) or " + 0"
            self._text = text[3:] if text[1] == "+" else f"-{text[3:]}"
        return self._text

    def as_operand(self) -> str:
        is_simple = self.atom is not None or (self.constant is not None and self.offset >= 0)
        return self.text if is_simple else f"({self.text})"

    def __repr__(self) -> str:
        return self.text

    def __eq__(self, other: object) -> bool:
        if isinstance(other, int):
            return self.constant == other
        return isinstance(other, Index) and self.terms == other.terms

    def __hash__(self) -> int:
        return hash(self.text if self.constant is None else self.offset)

    def __add__(self, other: IndexLike) -> Index:
        other_terms = other.terms if isinstance(other, Index) else {(): other} if other else None
        if not other_terms:
            return self
        terms = self.terms.copy()
        for monomial, factor in other_terms.items():
            if total := terms.get(monomial, 0) + factor:
                terms[monomial] = total
            else:
                del terms[monomial]
        return _wrap_terms(terms)

    __radd__ = __add__

    def __neg__(self) -> Index:
        return self * -1

    def __sub__(self, other: IndexLike) -> Index:
        return self + -other

    def __rsub__(self, other: int) -> Index:
        return -self + other

    def __mul__(self, other: IndexLike) -> Index:
        if (scale := other if isinstance(other, int) else other.constant) is not None:
            if scale == 1:
                return self
            return _wrap_terms({monomial: factor * scale for monomial, factor in self.terms.items() if scale})
        assert isinstance(other, Index)
        terms: dict[Monomial, int] = {}
        for lhs, lhs_factor in self.terms.items():
            for rhs, rhs_factor in other.terms.items():
                monomial = tuple(sorted(lhs + rhs)) if lhs and rhs else lhs or rhs
                terms[monomial] = terms.get(monomial, 0) + lhs_factor * rhs_factor
        return Index(terms)

    __rmul__ = __mul__

    def __floordiv__(self, divisor: IndexLike) -> Index:
        return divide("floordiv", self, Index.from_value(divisor))

    def __mod__(self, divisor: IndexLike) -> Index:
        return divide("mod", self, Index.from_value(divisor))

    def ceildiv(self, divisor: IndexLike) -> Index:
        return divide("ceildiv", self, Index.from_value(divisor))

    def split(self, atom: Atom) -> tuple[Index, Index]:
        """Return `(factor, remainder)` with `self == factor * atom + remainder`, and no `atom` in `remainder`."""
        factor, other_terms = {}, {}
        for monomial, coefficient in self.terms.items():
            if atom in monomial:
                position = monomial.index(atom)
                factor[monomial[:position] + monomial[position + 1 :]] = coefficient
            else:
                other_terms[monomial] = coefficient
        return _wrap_terms(factor), _wrap_terms(other_terms)

    def get_stride(self, symbol: Symbol) -> Index | None:
        """Return the coefficient of `symbol`, or None if the index is not linear in it."""
        if symbol not in self.symbols:
            return ZERO
        factor, other_terms = self.split(symbol)
        return None if symbol in factor.symbols or symbol in other_terms.symbols else factor

    def map_atoms(self, replace_atom: Callable[[Atom], Index]) -> Index:
        terms: dict[Monomial, int] = {}
        for monomial, factor in self.terms.items():
            replacement = replace_atom(monomial[0]) if len(monomial) == 1 else product(map(replace_atom, monomial))
            for new_monomial, coefficient in replacement.terms.items():
                terms[new_monomial] = terms.get(new_monomial, 0) + coefficient * factor
        return Index(terms)

    def rebuild(self, replace_atom: Callable[[Atom], Index]) -> Index:
        """Return the index with `replace_atom` applied to each atom, bottom-up."""

        def rebuild_atom(atom: Atom) -> Index:
            if type(atom) is Symbol:
                return replace_atom(atom)
            inner = atom.with_operands([operand.rebuild(replace_atom) for operand in atom.operands])
            # A compound atom may have collapsed to one of its parts, which has been replaced already.
            return replace_atom(inner.atom) if inner.atom is not None and type(inner.atom) is type(atom) else inner

        return self.map_atoms(rebuild_atom)

    def substitute(self, values: Mapping[Symbol, IndexLike]) -> Index:
        if self.symbols.isdisjoint(values):
            return self
        return self.rebuild(
            lambda atom: Index.from_value(values.get(atom, atom.index)) if type(atom) is Symbol else atom.index
        )


def _wrap_terms(terms: dict[Monomial, int]) -> Index:
    """Like `Index(terms)`, without the copy. No coefficient may be zero."""
    index = object.__new__(Index)
    index.terms, index._text, index._symbols = terms, None, None
    return index


@lru_cache(maxsize=4096, typed=True)
def _get_constant(value: int) -> Index:
    return _wrap_terms({(): value} if value else {})


_NO_SYMBOLS = frozenset[Symbol]()
ZERO, ONE = Index.from_value(0), Index.from_value(1)


def product(factors: Iterable[IndexLike]) -> Index:
    remaining = iter(factors)
    return reduce(Index.__mul__, remaining, Index.from_value(next(remaining, ONE)))


def divide(kind: DivisionKind, dividend: Index, divisor: Index) -> Index:
    """Return the quotient or remainder with Python's rounding. Multiples of `divisor` are factored out."""
    if dividend.constant is not None and divisor.constant:
        return _divide_by_constant(kind, dividend, divisor.offset)
    if len(divisor.terms) != 1 or divisor.offset < 0:
        return Division(kind, dividend, divisor).index
    [(divisor_atoms, divisor_factor)] = divisor.terms.items()
    divisible_terms, other_terms = {}, {}
    for monomial, factor in dividend.terms.items():
        remaining = _remove_atoms(monomial, divisor_atoms)
        if remaining is not None and factor % divisor_factor == 0:
            divisible_terms[remaining] = factor // divisor_factor
        else:
            other_terms[monomial] = factor
    quotient, remainder = Index(divisible_terms), Index(other_terms)
    if remainder == 0:
        division = ZERO
    elif divisor_atoms:
        division = Division(kind, remainder, divisor).index
    else:
        division = _divide_by_constant(kind, remainder, divisor_factor)
    return division if kind == "mod" else quotient + division


def _remove_atoms(monomial: Monomial, atoms: Monomial) -> Monomial | None:
    remaining = list(monomial)
    for atom in atoms:
        if atom not in remaining:
            return None
        remaining.remove(atom)
    return tuple(remaining)


def _divide_by_constant(kind: DivisionKind, dividend: Index, divisor: int) -> Index:
    if (value := dividend.constant) is not None:
        return Index.from_value(
            {"floordiv": value // divisor, "ceildiv": -(-value // divisor), "mod": value % divisor}[kind]
        )
    common_factor = math.gcd(divisor, *dividend.terms.values())
    if common_factor > 1:
        reduced = Index({monomial: factor // common_factor for monomial, factor in dividend.terms.items()})
        return _divide_by_constant(kind, reduced, divisor // common_factor) * (common_factor if kind == "mod" else 1)
    inner = dividend.atom
    if isinstance(inner, Division) and inner.kind == kind and (inner_divisor := inner.divisor.constant or 0) > 0:
        if kind != "mod" and inner_divisor * divisor < 2**63:
            return divide(kind, inner.dividend, Index.from_value(inner_divisor * divisor))
        if kind == "mod" and inner_divisor % divisor == 0:
            return inner.dividend % divisor
    return Division(kind, dividend, Index.from_value(divisor)).index


def create_extremum(kind: Literal["min", "max"], options: Iterable[IndexLike]) -> Index:
    offsets: dict[Index, int] = {}  # options that differ only by a constant are decided here
    select_extremum = min if kind == "min" else max
    for option in map(Index.from_value, options):
        atom = option.atom
        for operand in atom.options if isinstance(atom, Extremum) and atom.kind == kind else (option,):
            variable_part = operand - operand.offset
            offsets[variable_part] = select_extremum(offsets.get(variable_part, operand.offset), operand.offset)
    distinct = sorted(
        (variable_part + offset for variable_part, offset in offsets.items()), key=lambda option: option.text
    )
    return distinct[0] if len(distinct) == 1 else Extremum(kind, tuple(distinct)).index


def minimum(*options: IndexLike) -> Index:
    return create_extremum("min", options)


def maximum(*options: IndexLike) -> Index:
    return create_extremum("max", options)
