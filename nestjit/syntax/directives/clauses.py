"""Directives for the syntax that differs between LLVM 22 and LLVM 24. Each parses both, and prints the selected one."""

from collections.abc import Sequence

from nestjit.dialects.constraints import require
from nestjit.ir.attributes import UNIT, Attribute, DenseArray, DialectAttr, Dictionary, IntegerAttr, as_integers
from nestjit.support.text import shorten_text
from nestjit.syntax.clauses import CLAUSES, ClauseStyle
from nestjit.syntax.directives.directive import Directive, OpParser, OpPrinter
from nestjit.syntax.tree import TextError, Token

_TILE_ALIGNMENTS = ("Unknown", "Multiple", "Equal")
_DELIMITERS = {
    ClauseStyle.ASSIGNMENT: ("", " ", ""),
    ClauseStyle.CALL: ("", " ", ""),
    ClauseStyle.LIST: ("", ", ", ""),
    ClauseStyle.BRACKETED: ("<", ", ", ">"),
    ClauseStyle.DICTIONARY: ("<{", ", ", "}>"),
}
"""The prefix, the separator and the suffix."""

type _ClauseValue = Attribute | int | list[Token] | None


def _parse_tile_alignment(token: Token) -> int:
    if token.value not in _TILE_ALIGNMENTS:
        message = f"expected one of {', '.join(_TILE_ALIGNMENTS)}, but got '{shorten_text(token.value)}'"
        raise TextError(message, token.offset)
    return _TILE_ALIGNMENTS.index(token.value)


def _build_attribute(value: _ClauseValue) -> Attribute:
    if isinstance(value, list):
        return DenseArray(tuple(map(_parse_tile_alignment, value)))
    if isinstance(value, bool) or not isinstance(value, int):
        return UNIT if value is None else value
    return IntegerAttr(value)


def _parse_clauses(parser: OpParser, _: str, parsed: Dictionary | Sequence[tuple[Token, _ClauseValue]]) -> None:
    state = parser.state
    names = CLAUSES[state.name].names
    if isinstance(parsed, Dictionary):
        for name, _value in parsed.entries:
            require(name in names, "does not define the property '{}'", name)
        state.attributes.update(parsed.entries)
        return
    for key, value in parsed:
        if key.value not in names:
            message = f"expected one of the clauses {', '.join(names)}, but got '{shorten_text(key.value)}'"
            raise TextError(message, key.offset)
        if key.value in state.attributes:
            raise TextError(f"duplicate clause '{key.value}'", key.offset)
        state.attributes[key.value] = _build_attribute(value)


def _format_clause(printer: OpPrinter, name: str, value: Attribute, style: ClauseStyle) -> str:
    if value == UNIT:
        return name
    if name == "inner_tile_alignments":
        text = f"[{', '.join(_TILE_ALIGNMENTS[alignment] for alignment in as_integers(value))}]"
    else:
        text = printer.formatter.format_attribute(value, may_omit_type=True)
    return f"{name}({text})" if style is ClauseStyle.CALL else f"{name} = {text}"


def _print_clauses(printer: OpPrinter, _: str) -> str | None:
    if printer.formatter.llvm_version < 24:
        return None
    clauses, attributes = CLAUSES[printer.state.name], printer.state.attributes
    prefix, separator, suffix = _DELIMITERS[clauses.style]
    text = separator.join(
        _format_clause(printer, name, attributes.pop(name), clauses.style)
        for name in clauses.names
        if name in attributes
    )
    return f"{prefix}{text}{suffix}" if text else None


def _parse_kind(parser: OpParser, name: str, parsed: Attribute | Token) -> None:
    kind = DialectAttr("linalg.elementwise_kind", parsed.value) if isinstance(parsed, Token) else parsed
    parser.state.attributes[name] = kind


def _print_kind(printer: OpPrinter, name: str) -> str:
    kind = printer.state.attributes.pop(name)
    assert isinstance(kind, DialectAttr)
    return f"<{kind.body}>" if printer.formatter.llvm_version >= 24 else f"kind={kind}"


DIRECTIVES = {
    "clauses": Directive("clauses", _parse_clauses, _print_clauses),
    "bracketed_clauses": Directive("bracketed_clauses", _parse_clauses, _print_clauses),
    "elementwise_kind": Directive("elementwise_kind", _parse_kind, _print_kind),
}
