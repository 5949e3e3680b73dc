"""Wrapping the long lines of emitted kernels, for display.

Numba compiles the unwrapped text. Line breaks change Python's bytecode, so equal kernels would otherwise differ.
"""

import re
from collections.abc import Iterator, Sequence

INDENT = "    "
MAX_LINE_WIDTH = 120
_STATEMENT = re.compile(r"( *)((?:if |elif |while |for \w+ in |\w+ = )?)(.*?)(:?)")
_KEYWORD_ARGUMENT = re.compile(r"\w+=(?!=)")
_OPERATORS_BY_PRECEDENCE = ((" | ",), (" & ",), (" < ", " <= ", " == ", " != "), (" + ", " - "), (" * ", " // ", " % "))


def wrap_lines(source: str) -> str:
    """Return `source`, which has one statement on each line, with lines of at most `MAX_LINE_WIDTH` where possible."""
    return "\n".join(wrapped for line in source.split("\n") for wrapped in _wrap_statement(line))


def _wrap_statement(line: str) -> Iterator[str]:
    match = _STATEMENT.fullmatch(line)
    assert match is not None
    indent, prefix, expression, suffix = match.groups()
    return iter([line]) if "#" in line else _wrap_expression(indent, prefix, expression, suffix)


def _wrap_expression(indent: str, prefix: str, expression: str, suffix: str) -> Iterator[str]:
    line = indent + prefix + expression + suffix
    if len(line) <= MAX_LINE_WIDTH:
        yield line
    elif operands := next(filter(None, (_split_before(expression, each) for each in _OPERATORS_BY_PRECEDENCE)), None):
        yield f"{indent}{prefix}("
        yield from _fill_lines(indent + INDENT, [_split_operator(operand) for operand in operands], "")
        yield f"{indent}){suffix}"
    elif expression.endswith(")"):
        callee, _, contents = expression[:-1].partition("(")
        arguments = [argument.removeprefix(", ") for argument in _split_before(contents, (", ",)) or [contents]]
        is_list = callee[-1:].isalnum() or len(arguments) > 1
        yield f"{indent}{prefix}{callee}("
        yield from _fill_lines(indent + INDENT, [_split_keyword(argument) for argument in arguments], "," * is_list)
        yield f"{indent}){suffix}"
    else:
        yield line


def _fill_lines(indent: str, items: Sequence[tuple[str, str]], suffix: str) -> Iterator[str]:
    """Put as many of the `(prefix, expression)` items on each line as fit."""
    line = ""
    for prefix, expression in items:
        text = prefix + expression + suffix
        if line and len(f"{indent}{line} {text}") > MAX_LINE_WIDTH:
            yield indent + line
            line = ""
        if len(indent + text) > MAX_LINE_WIDTH:
            yield from _wrap_expression(indent, prefix, expression, suffix)
        else:
            line = f"{line} {text}".lstrip()
    if line:
        yield indent + line


def _split_before(text: str, separators: tuple[str, ...]) -> list[str]:
    """Split `text` before each separator that is outside parentheses. Return no parts if there is none."""
    starts, depth = [], 0
    for offset, character in enumerate(text):
        depth += (character == "(") - (character == ")")
        if depth == 0 and text.startswith(separators, offset):
            starts.append(offset)
    return [text[start:stop] for start, stop in zip([0, *starts], [*starts, len(text)])] if starts else []


def _split_operator(operand: str) -> tuple[str, str]:
    operator, _, expression = operand[1:].partition(" ")
    return (f"{operator} ", expression) if operand.startswith(" ") else ("", operand)


def _split_keyword(argument: str) -> tuple[str, str]:
    match = _KEYWORD_ARGUMENT.match(argument)
    return (match[0], argument[match.end() :]) if match else ("", argument)
