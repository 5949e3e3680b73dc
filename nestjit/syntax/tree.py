"""The syntax tree. SSA names are still unresolved, since an LALR parser reduces a region before its op."""

from dataclasses import dataclass
from typing import Any

from nestjit.ir.errors import NestjitError, ParseError, UnsupportedError
from nestjit.ir.types import Type


@dataclass(slots=True)
class Token:
    type: str
    value: Any
    offset: int


@dataclass(slots=True)
class ParsedOp:
    results: Token | None
    name: Token
    is_generic: bool
    fields: list[Any]
    """The parsed value of each field and optional group of the format."""


@dataclass(slots=True)
class ParsedBlock:
    label: Token | None
    arguments: list[tuple[Token, Type]]
    ops: list[ParsedOp]

    def find_successor_labels(self) -> list[str]:
        """Return the labels that the last op names, excluding those within its regions."""
        labels, worklist = [], list(self.ops[-1].fields) if self.ops else []
        while worklist:
            field = worklist.pop()
            if isinstance(field, list):
                worklist += field
            elif isinstance(field, Token) and field.type == "LABEL":
                labels.append(field.value)
        return labels


@dataclass(slots=True)
class ParsedRegion:
    blocks: list[ParsedBlock]
    """Never empty. The entry block is first."""


class TextError(Exception):
    """An error at a character offset, raised by code that has no access to the `Source`."""

    def __init__(self, message: str, offset: int, kind: type[NestjitError] = ParseError) -> None:
        super().__init__(message)
        self.message, self.offset, self.error_class = message, offset, kind


def create_unsupported_error(feature: str, offset: int) -> TextError:
    return TextError(feature, offset, UnsupportedError)


def create_limit_error(quantity: str, limit: int, offset: int) -> TextError:
    return create_unsupported_error(f"{quantity} exceeds the limit of {limit:,}", offset)
