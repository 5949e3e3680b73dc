"""String literals, bare identifiers, and bracketed text that remains unparsed."""

import re

from nestjit.support.text import shorten_text
from nestjit.syntax.tree import TextError

_ESCAPE = re.compile(rb"\\([0-9a-fA-F]{2}|.)")
_NAMED_ESCAPES = {b"n": b"\n", b"t": b"\t", b'"': b'"', b"\\": b"\\"}
_NEEDS_ESCAPE = re.compile(rb"[^ !#-\[\]-~]")
BARE_IDENTIFIER_PATTERN = r"[A-Za-z_][\w$.]*+"
_BARE_NAME = re.compile(BARE_IDENTIFIER_PATTERN, re.ASCII)
STRING_PATTERN = r'"(?:[^"\\\n]++|\\["\\nt]|\\[0-9a-fA-F]{2})*+"'
UNTERMINATED_STRING_MESSAGE = "unterminated string literal, or unknown escape sequence"
_BRACKETED_TOKEN = re.compile(rf'({STRING_PATTERN})|->|>=|["<(\[{{}}\])>]|[^ -~]')
_CLOSING_BRACKETS = dict(zip("<([{", ">)]}"))


def unquote_string(literal: str) -> str:
    if "\\" not in literal:
        return literal[1:-1]
    data = _ESCAPE.sub(
        lambda match: _NAMED_ESCAPES.get(match[1]) or bytes([int(match[1], 16)]), _encode_utf8(literal[1:-1])
    )
    return data.decode(errors="surrogateescape")


def quote_string(text: str) -> str:
    data = _NEEDS_ESCAPE.sub(
        lambda match: b"\\\\" if match[0] == b"\\" else b"\\%02X" % match[0][0], _encode_utf8(text)
    )
    return f'"{data.decode()}"'


def quote_if_needed(name: str) -> str:
    return name if _BARE_NAME.fullmatch(name) else quote_string(name)


def unquote_if_needed(spelling: str) -> str:
    return unquote_string(spelling) if spelling.startswith('"') else spelling


def read_bracketed(text: str, start: int) -> tuple[str, int]:
    """Return the text from the bracket at `start` to its matching bracket, and the end offset.

    The printer emits the text verbatim, so newlines become spaces and control characters are escaped or rejected.
    """
    fragments, expected_closers, position = list[str](), [], start
    for match in _BRACKETED_TOKEN.finditer(text, start):
        token = match[0]
        if match[1]:
            token = token if token.isprintable() else quote_string(unquote_string(token))
        elif token in _CLOSING_BRACKETS:
            expected_closers.append(_CLOSING_BRACKETS[token])
        elif token == expected_closers[-1]:
            expected_closers.pop()
        elif token.isspace():
            token = "" if text.startswith("\r\n", match.start()) else " "
        elif token in '">)]}' or not token.isprintable():
            raise TextError(
                UNTERMINATED_STRING_MESSAGE if token == '"' else f"unexpected '{shorten_text(token)}'", match.start()
            )
        fragments += text[position : match.start()], token
        position = match.end()
        if not expected_closers:
            return "".join(fragments), position
    raise TextError("unbalanced '{text[start]}': expected a closing bracket", start)


def _encode_utf8(text: str) -> bytes:
    try:
        return text.encode(errors="surrogateescape")
    except UnicodeEncodeError:  # a lone surrogate, which only a Python string can hold
        return text.encode(errors="backslashreplace")
