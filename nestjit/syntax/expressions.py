"""Conversion of parsed affine expressions, whose leaves are identifiers, to `AffineExpr`."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from nestjit.ir import limits
from nestjit.ir.affine import AffineExpr, AffineMap, Binary, Dim, Sym, collect_dims
from nestjit.support.text import shorten_text
from nestjit.syntax.tree import TextError, Token, create_limit_error

type Operator = Literal["+", "*", "floordiv", "ceildiv", "mod"]


@dataclass(slots=True)
class ParsedBinaryExpr:
    kind: Operator
    lhs: ParsedExpr
    rhs: ParsedExpr
    offset: int
    depth: int
    term_count: int
    """An upper bound on the number of terms after expanding all products."""


type ParsedExpr = ParsedBinaryExpr | Token
"""A token is an INTEGER, an ID, a VALUE, or a SYMBOL_VALUE for `symbol(%n)`."""


def build_binary_expr(kind: Operator, lhs: ParsedExpr, rhs: ParsedExpr) -> ParsedBinaryExpr:
    depths, term_counts = zip(
        *(
            (operand.depth, operand.term_count) if isinstance(operand, ParsedBinaryExpr) else (0, 1)
            for operand in (lhs, rhs)
        )
    )
    depth, term_count = 1 + max(depths), sum(term_counts) if kind == "+" else math.prod(term_counts)
    if depth > limits.MAX_AFFINE_DEPTH:
        raise create_limit_error("the depth of an affine expression", limits.MAX_AFFINE_DEPTH, rhs.offset)
    if term_count > limits.MAX_AFFINE_TERMS:
        raise create_limit_error("the expanded term count of an affine expression", limits.MAX_AFFINE_TERMS, rhs.offset)
    return ParsedBinaryExpr(kind, lhs, rhs, lhs.offset, depth, term_count)


def build_negation(operand: ParsedExpr) -> ParsedBinaryExpr:
    return build_binary_expr("*", operand, Token("INTEGER", -1, operand.offset))


def resolve_expr(text: ParsedExpr, resolve_leaf: Callable[[Token], Dim | Sym]) -> AffineExpr:
    if isinstance(text, Token):
        return int(text.value) if text.type == "INTEGER" else resolve_leaf(text)
    lhs, rhs = resolve_expr(text.lhs, resolve_leaf), resolve_expr(text.rhs, resolve_leaf)
    if text.kind != "+" and collect_dims(rhs) and (text.kind != "*" or collect_dims(lhs)):
        operand_description = "one operand" if text.kind == "*" else "the right operand"
        raise TextError(
            f"non-affine expression: {operand_description} of '{text.kind}' must be constant or symbolic", text.offset
        )
    result = _simplify_binary(text.kind, lhs, rhs)
    constant = result.rhs if isinstance(result, Binary) else result
    if isinstance(constant, int) and abs(constant) >= 2**63:
        raise TextError("constant {constant} in affine expression overflows 64 bits", text.offset)
    return result


def _simplify_binary(kind: Operator, lhs: AffineExpr, rhs: AffineExpr) -> AffineExpr:
    """Build a binary expression with the basic simplifications of MLIR's parser: `1 * d0 + 0` becomes `d0`."""
    if kind not in ("+", "*"):
        if isinstance(lhs, int) and isinstance(rhs, int) and rhs > 0:
            return {"floordiv": lhs // rhs, "ceildiv": -(-lhs // rhs), "mod": lhs % rhs}[kind]
        return (0 if kind == "mod" else lhs) if rhs == 1 else Binary(kind, lhs, rhs)
    if isinstance(lhs, int) and isinstance(rhs, int):
        return lhs + rhs if kind == "+" else lhs * rhs
    are_leaves_reversed = isinstance(lhs, Dim | Sym) and type(lhs) is type(rhs) and lhs.position > rhs.position
    if isinstance(lhs, int) or (collect_dims(rhs) and not collect_dims(lhs)) or are_leaves_reversed:
        lhs, rhs = rhs, lhs
    if rhs == (0 if kind == "+" else 1):
        return lhs
    if rhs == 0:
        return 0
    if isinstance(lhs, Binary) and lhs.kind == kind and isinstance(lhs.rhs, int):
        if isinstance(rhs, int):
            return _simplify_binary(kind, lhs.lhs, _simplify_binary(kind, lhs.rhs, rhs))
        if kind == "+":
            return _simplify_binary(kind, _simplify_binary(kind, lhs.lhs, rhs), lhs.rhs)
    return Binary(kind, lhs, rhs)


def build_affine_map(dims: list[Token], symbols: list[Token], results: list[ParsedExpr]) -> AffineMap:
    leaves: dict[str, Dim | Sym] = {}
    for kind, names in (Dim, dims), (Sym, symbols):
        for position, name in enumerate(names):
            if name.value in leaves:
                raise TextError(f"redefinition of '{shorten_text(name.value)}'", name.offset)
            leaves[name.value] = kind(position)

    def resolve_leaf(name: Token) -> Dim | Sym:
        if name.type != "ID" or name.value not in leaves:
            raise TextError(f"use of undeclared dimension or symbol '{shorten_text(name.value)}'", name.offset)
        return leaves[name.value]

    return AffineMap(len(dims), len(symbols), tuple(resolve_expr(result, resolve_leaf) for result in results))
