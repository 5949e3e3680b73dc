"""Directives for an affine map together with its operands."""

import itertools
import re
import struct
from collections.abc import Sequence

from nestjit.dialects.constraints import require
from nestjit.ir.affine import AffineMap, Dim, IntegerSet, Sym
from nestjit.ir.attributes import Attribute, DenseElements, as_integers
from nestjit.ir.core import Value
from nestjit.ir.types import I32, TensorType
from nestjit.support.text import shorten_text
from nestjit.syntax.directives.directive import Directive, OpParser, OpPrinter
from nestjit.syntax.expressions import ParsedExpr, resolve_expr
from nestjit.syntax.tree import TextError, Token

type MapAndOperands = tuple[Attribute, list[Token], list[Token] | None]
_SYMBOL_IDENTITY_MAP = AffineMap(0, 1, (Sym(0),))
_LEAF = re.compile(r"\b([ds])(\d+)")


def _get_affine_map(attribute: Attribute) -> AffineMap | None:
    if isinstance(attribute, IntegerSet):
        return attribute.constraints
    return attribute if isinstance(attribute, AffineMap) else None


def _parse_map_and_operands(
    parser: OpParser, name: str, map_and_operands: MapAndOperands, group: str = "operands"
) -> None:
    attribute, dims, symbols = map_and_operands
    map_, counts = _get_affine_map(attribute), (len(dims), len(symbols or ()))
    if map_ is not None:
        expected_counts = map_.dim_count, map_.symbol_count
        require(
            counts == expected_counts,
            "expected {} dimension and {} symbol operand(s), but got {} and {}",
            *expected_counts,
            *counts,
        )
    parser.state.attributes[name] = attribute
    parser.state.operands[group] = [parser.resolve_value(token) for token in dims + (symbols or [])]


def _print_map_and_operands(printer: OpPrinter, name: str, group: str = "operands") -> str:
    attribute, values = printer.op.attributes[name], printer.op.get_values(group)
    map_ = _get_affine_map(attribute)
    assert map_ is not None
    symbols = f"[{printer.format_operands(values[map_.dim_count :])}]" if map_.symbol_count else ""
    return (
        f"{printer.formatter.format_attribute(attribute)}({printer.format_operands(values[: map_.dim_count])}){symbols}"
    )


def _get_bound_group(name: str) -> str:
    return "lower" if name.startswith("lower") else "upper"


def _check_min_max_keyword(name: str, keyword: Token | None, result_count: int) -> None:
    is_valid = keyword.value == _get_min_max_keyword(name) if keyword else result_count <= 1
    require(
        is_valid,
        "expected the '{}' prefix on a multi-result {} bound",
        _get_min_max_keyword(name),
        _get_bound_group(name),
    )


def _parse_bound(parser: OpParser, name: str, bound: int | Token | tuple[Token | None, MapAndOperands]) -> None:
    map_and_operands: MapAndOperands
    if isinstance(bound, int):
        map_and_operands = AffineMap(0, 0, (bound,)), [], []
    elif isinstance(bound, Token):
        map_and_operands = _SYMBOL_IDENTITY_MAP, [], [bound]
    else:
        keyword, map_and_operands = bound
        _check_min_max_keyword(
            name, keyword, len(map_and_operands[0].results) if isinstance(map_and_operands[0], AffineMap) else 0
        )
    _parse_map_and_operands(parser, name, map_and_operands, _get_bound_group(name))


def _print_bound(printer: OpPrinter, name: str) -> str:
    map_, values = printer.op.get_attribute(name, AffineMap), printer.op.get_values(_get_bound_group(name))
    if map_ == _SYMBOL_IDENTITY_MAP:
        return printer.format_operands(values)
    if len(map_.results) == 1 and isinstance(map_.results[0], int) and not values:
        return str(map_.results[0])
    return f"{_get_min_max_keyword(name)} " * (len(map_.results) > 1) + _print_map_and_operands(
        printer, name, _get_bound_group(name)
    )


def _get_min_max_keyword(name: str) -> str:
    return "max" if _get_bound_group(name) == "lower" else "min"


def _build_map_of_ssa_ids(parser: OpParser, results: Sequence[ParsedExpr]) -> tuple[AffineMap, list[Value]]:
    """Return the map and the operands of expressions such as `%i + symbol(%n)`."""
    dims: dict[Value, int] = {}
    symbols: dict[Value, int] = {}

    def resolve_leaf(token: Token) -> Dim | Sym:
        if token.type == "ID":
            raise TextError(f"expected a value such as %i, but got '{shorten_text(token.value)}'", token.offset)
        kind, positions = (Dim, dims) if token.type == "VALUE" else (Sym, symbols)
        return kind(positions.setdefault(parser.resolve_value(token), len(positions)))

    exprs = tuple(resolve_expr(result, resolve_leaf) for result in results)
    return AffineMap(len(dims), len(symbols), exprs), [*dims, *symbols]


def _format_map_of_ssa_ids(printer: OpPrinter, map_: AffineMap, values: Sequence[Value]) -> list[str]:
    def format_leaf(match: re.Match[str]) -> str:
        position = int(match[2])
        return (
            printer.get_value_name(values[position])
            if match[1] == "d"
            else f"symbol({printer.get_value_name(values[map_.dim_count + position])})"
        )

    return [_LEAF.sub(format_leaf, str(result)) for result in map_.results]


def _parse_subscripts(parser: OpParser, name: str, results: list[ParsedExpr]) -> None:
    parser.state.attributes[name], parser.state.operands["indices"] = _build_map_of_ssa_ids(parser, results)


def _print_subscripts(printer: OpPrinter, name: str) -> str:
    return ", ".join(
        _format_map_of_ssa_ids(printer, printer.op.get_attribute(name, AffineMap), printer.op.get_values("indices"))
    )


def _parse_bounds(parser: OpParser, name: str, bounds: list[tuple[Token | None, list[ParsedExpr]]]) -> None:
    for keyword, group in bounds:
        _check_min_max_keyword(name, keyword, len(group))
    groups = [group for _, group in bounds]
    state, sizes = parser.state, [len(group) for group in groups]
    state.attributes[name], values = _build_map_of_ssa_ids(parser, list(itertools.chain(*groups)))
    state.operands["operands"] = [*state.operands.get("operands", ()), *values]
    packed = struct.pack(f"<{len(sizes)}i", *sizes)
    state.attributes[name.replace("Map", "Groups")] = DenseElements(TensorType((len(sizes),), I32), packed)


def _print_bounds(printer: OpPrinter, name: str) -> str:
    map_, values = printer.op.get_attribute(name, AffineMap), printer.op.get_values("operands")
    start = 0 if _get_bound_group(name) == "lower" else len(values) - map_.dim_count - map_.symbol_count
    results = iter(_format_map_of_ssa_ids(printer, map_, values[start:]))
    groups = [
        list(itertools.islice(results, size))
        for size in as_integers(printer.state.attributes.pop(name.replace("Map", "Groups")))
    ]
    return ", ".join(
        group[0] if len(group) == 1 else f"{_get_min_max_keyword(name)}({', '.join(group)})" for group in groups
    )


DIRECTIVES = {
    # `#map(%dimension, ...)[%symbol, ...]`
    "applied": Directive("applied", _parse_map_and_operands, _print_map_and_operands),
    # An affine.for bound: an integer, an SSA value, or a map with operands.
    "bound": Directive("bound", _parse_bound, _print_bound),
    # `%i + 1, symbol(%n)`
    "subscripts": Directive("expressions", _parse_subscripts, _print_subscripts),
    # The bounds of affine.parallel: each is an expression, or the `min` or `max` of several.
    "bounds": Directive("bounds", _parse_bounds, _print_bounds),
}
