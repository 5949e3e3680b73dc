"""Index expressions in Python's syntax, with `ceildiv` and without redundant parentheses."""

from nestjit.ir.index import Atom, Division, Extremum, Index

_OPERATORS = {"floordiv": "//", "mod": "%"}


def format_index(index: Index) -> str:
    """Return `index` as Python. Positive terms come first, and the constant last."""
    if index.atom is not None:
        return _format_atom(index.atom)
    text = ""
    for monomial, coefficient in sorted(index.terms.items(), key=lambda term: (term[1] < 0, not term[0], term[0])):
        is_single_factor = len(monomial) == 1 and abs(coefficient) == 1 and (coefficient > 0 or bool(text))
        factors = [_format_atom(atom) if is_single_factor else format_operand(atom.index) for atom in monomial]
        factors += [str(abs(coefficient))] * (abs(coefficient) != 1 or not monomial)
        sign = (" - " if coefficient < 0 else " + ") if text else "-" * (coefficient < 0)
        text += sign + " * ".join(factors)
    return text or "0"


def _format_atom(atom: Atom) -> str:
    if isinstance(atom, Extremum):
        return f"{atom.kind}({', '.join(map(format_index, atom.options))})"
    if isinstance(atom, Division) and atom.kind in _OPERATORS:
        return f"{format_operand(atom.dividend)} {_OPERATORS[atom.kind]} {format_operand(atom.divisor)}"
    if isinstance(atom, Division):
        return f"ceildiv({format_index(atom.dividend)}, {format_index(atom.divisor)})"
    return atom.text


def format_operand(index: Index) -> str:
    atom = index.atom
    is_primary = atom is not None and not (isinstance(atom, Division) and atom.kind in _OPERATORS)
    is_primary |= index.constant is not None and index.offset >= 0
    return format_index(index) if is_primary else f"({format_index(index)})"
