"""`Directive`, and the parser and printer contexts that its functions receive."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

from nestjit.dialects.constraints import require
from nestjit.dialects.definition import DEFINITIONS, OperationState, Property
from nestjit.ir.core import Block, Mixed, Op, Region, Value
from nestjit.ir.types import Type
from nestjit.syntax.formatter import AttributeFormatter
from nestjit.syntax.tree import ParsedRegion, Token


@dataclass(slots=True)
class OpParser:
    """The context for converting one op from the syntax tree to an `OperationState`."""

    state: OperationState
    resolve_value: Callable[[Token], Value]
    get_block: Callable[[Token], Block]
    successors: list[Block] = field(default_factory=list)
    arguments: list[tuple[Token, Type]] = field(default_factory=list)
    """The entry block arguments that the op's custom syntax has declared for its next region."""
    regions: list[tuple[Region, ParsedRegion]] = field(default_factory=list)
    """Regions whose blocks have arguments but no ops yet."""

    def add_region(self, text: ParsedRegion) -> None:
        entry = text.blocks[0]
        require(
            not (self.arguments and entry.arguments),
            "declares its entry block arguments, so its region cannot redeclare them in a block label",
        )
        entry.arguments, self.arguments = self.arguments or entry.arguments, []
        region = Region(Block(type_ for _, type_ in block.arguments) for block in text.blocks)
        self.state.regions.append(region)
        self.regions.append((region, text))


@dataclass(slots=True)
class OpPrinter:
    """The context for printing one op. A directive removes the attributes and regions that it prints from `state`."""

    op: Op
    state: OperationState
    elided_attributes: frozenset[str]
    """The attributes that have their own field, and are therefore elided from the attribute dictionary."""
    get_value_name: Callable[[Value], str]
    get_label: Callable[[Block], str]
    formatter: AttributeFormatter
    format_region: Callable[[Region, bool, bool], str]
    """Formats a region, given whether to print its entry label and whether to print an implicit terminator."""
    indent: str
    has_named_arguments: bool = False
    """Whether the op's custom syntax has printed the arguments of its next region."""

    def format_operands(self, items: Iterable[Mixed]) -> str:
        return ", ".join([str(item) if isinstance(item, int) else self.get_value_name(item) for item in items])


@dataclass(frozen=True, slots=True)
class Directive:
    symbol: str
    """A rule or terminal of core.lark, or the empty string for a field that consumes no text."""
    parse: Callable[[OpParser, str, Any], None]
    print: Callable[[OpPrinter, str], str | None]
    """Returns `None` if the field is absent."""


def get_property_definition(state: OperationState, name: str) -> Property:
    return DEFINITIONS[state.name].properties[name]
