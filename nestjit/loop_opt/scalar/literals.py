"""Wrapping of index literals to int64. Numba types a larger literal as uint64, and its sum with an int64 as float64."""

from nestjit.ir.index import ZERO, Atom, Index, product
from nestjit.loop_ir.ast import Body
from nestjit.loop_ir.ranges import INT64_MAX, INT64_MIN
from nestjit.loop_ir.walk import find_nodes, rewrite_nodes


class _Int64MinLiteral(Atom):
    """`INT64_MIN` in parentheses. As the right operand of a subtraction, its magnitude would exceed int64."""

    def __init__(self) -> None:
        self.text, self.symbols = f"({INT64_MIN})", frozenset()


def wrap_literals(body: Body) -> Body:
    if not any(map(_has_large_literal, find_nodes(body, Index))):
        return body
    return rewrite_nodes(body, lambda node: _wrap_index(node) if isinstance(node, Index) else node)


def _has_large_literal(index: Index) -> bool:
    operands = (operand for atom in index.atoms for operand in atom.operands)
    return any(abs(coefficient) > INT64_MAX for coefficient in index.terms.values()) or any(
        map(_has_large_literal, operands)
    )


def _wrap_index(index: Index) -> Index:
    wrapped = ZERO
    for atoms, coefficient in index.terms.items():
        literal = (coefficient - INT64_MIN) % 2**64 + INT64_MIN
        factors = [atom.with_operands([_wrap_index(operand) for operand in atom.operands]) for atom in atoms]
        wrapped += product([*factors, _Int64MinLiteral().index if literal == INT64_MIN else literal])
    return wrapped
