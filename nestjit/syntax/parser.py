"""Parses source text into a verified module."""

import difflib
from collections.abc import Collection

from lark import UnexpectedToken

from nestjit.dialects import verify
from nestjit.dialects.definition import DEFINITIONS
from nestjit.ir.core import Op
from nestjit.ir.errors import Source, UnsupportedError
from nestjit.support.float_environment import use_default_float_environment
from nestjit.support.garbage_collection import pause_gc
from nestjit.syntax.lexer import Lexer
from nestjit.syntax.parse_tables import get_grammar
from nestjit.syntax.resolver import Resolver
from nestjit.syntax.support import SupportPolicy, build_unsupported_report
from nestjit.syntax.tree import ParsedOp, TextError, Token

_TERMINAL_DESCRIPTIONS = {
    "OP": "an op", "VALUE": "a value such as %0", "TYPE": "a type", "ATTRIBUTE": "an attribute", "NUMBER": "a number",
    "ID": "an identifier", "STRING": "a string", "SYMBOL": "a symbol such as @name", "LABEL": "a block label",
}  # fmt: skip


@use_default_float_environment()
def parse_module(source: Source, allow_unregistered: bool | Collection[str] = False) -> Op:
    """Parse and verify `source`. Return its `builtin.module`, or an implicit module around its top-level ops."""
    support = SupportPolicy(allow_unregistered)
    try:
        lexer = Lexer(source, get_grammar().terminals, support)
        with pause_gc():
            module = Resolver(source, support, lexer.blobs, lexer.location_names).build_module(_parse_ops(lexer))
    except TextError as error:
        if error.error_class is UnsupportedError:
            raise build_unsupported_report(source, error, support) from None
        raise error.error_class(error.message, source.locate(error.offset)) from None
    verify(module)
    return module


def _parse_ops(lexer: Lexer) -> list[ParsedOp]:
    parser = get_grammar().create_parser()
    feed_token, ops = parser.parser_state.feed_token, []
    for token in lexer.generate_tokens(parser.choices):
        try:
            ops = feed_token(token, token.type == "$END")  # type: ignore[arg-type]
        except UnexpectedToken:
            raise _create_unexpected_token_error(token, lexer, parser.accepts()) from None  # type: ignore[no-untyped-call]
    return ops


def _create_unexpected_token_error(token: Token, lexer: Lexer, expected: set[str]) -> TextError:
    spelling, offset = lexer.get_token_spelling(token)
    literals = sorted(text for text, name in get_grammar().terminals.items() if name in expected and " " not in text)
    if "TYPE" in expected and "VALUE" not in expected:
        choices = ["an attribute" if "ATTRIBUTE" in expected else "a type"]
    else:
        # At the start of an op, a string is a generic op name.
        terminals = expected - {"STRING", "LABEL"} if "OP" in expected else expected
        choices = [text for name, text in _TERMINAL_DESCRIPTIONS.items() if name in terminals] + [
            f"'{literal}'" for literal in literals
        ]
    actual = "end of input" if token.type == "$END" else f"'{spelling}'"
    *leading_choices, last_choice = choices or ["another token"]
    message = f"expected {', '.join(leading_choices)}{' or ' * bool(leading_choices)}{last_choice}, but got {actual}"
    if token.type == "ID" and (suggestion := _find_close_match(spelling, literals, "OP" in expected)):
        message += f"; did you mean '{suggestion}'?"
    return TextError(message, offset)


def _find_close_match(identifier: str, keywords: list[str], may_be_op: bool) -> str | None:
    ops = [name for name in DEFINITIONS if name.partition(".")[2] == identifier] if may_be_op else []
    if ops:  # Ops of several dialects can share a name, and differ in meaning.
        return ops[0] if len(ops) == 1 else None
    candidates = keywords + ["return", "call", "module"] * may_be_op
    return next(iter(difflib.get_close_matches(identifier, candidates, 1, 0.7)), None)
