"""The declarative assembly format of an op definition.

    $source[$offsets] [$sizes] [$strides] $attributes : $source:type to $results:type

- `$name:directive` is a field. `nestjit.syntax.directives` defines the directives. Without a directive, a field is the
  operand group of that name, or else an attribute.
- A name with a leading underscore is a temporary, which the `on_parse` hook consumes and the `on_print` hook produces.
- `(? ... ?)` is an optional group. It is printed if its first field, the anchor, is present.
- `$attributes` is the optional dictionary of all attributes that no other field prints.
- All other text is literal, and is printed with its spaces and line breaks.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, cached_property

from nestjit.dialects.definition import DEFINITIONS, ValueGroup
from nestjit.syntax.clauses import add_clause_field
from nestjit.syntax.directives import DIRECTIVES
from nestjit.syntax.directives.directive import Directive

_FORMAT_TOKEN = re.compile(r"(\(\?|\?\)|\$\w+(?::\w+)?)")
_GENERIC_FORMAT = (
    "($operands:values)(?[$successors:successors]?)(? <$properties:properties>?)(? ($regions:regions)?)"
    " $attributes : $operands:signature"
)


@dataclass(frozen=True)
class Field:
    name: str
    directive: Directive


@dataclass(frozen=True, eq=False)
class Format:
    """An assembly format, or an optional group within one."""

    elements: tuple[str | Field | Format, ...]

    @cached_property
    def variable_elements(self) -> tuple[Field | Format, ...]:
        return tuple(element for element in self.elements if not isinstance(element, str))

    @cached_property
    def names(self) -> frozenset[str]:
        """The names of all fields, including those of nested groups."""
        name_sets = (
            {element.name} if isinstance(element, Field) else element.names for element in self.variable_elements
        )
        return frozenset().union(*name_sets)


@cache
def get_op_format(op_name: str) -> Format:
    definition = DEFINITIONS[op_name]
    text = definition.format if definition.format.startswith(("(", " ")) else f" {definition.format}"
    return _parse_format(
        add_clause_field(op_name, text),
        tuple((name, _get_default_directive(group)) for name, group in definition.operands.items()),
    )


def get_generic_format() -> Format:
    return _parse_format(_GENERIC_FORMAT, ())


def _get_default_directive(group: ValueGroup) -> str:
    return "mixed" if group.static_attribute else "value" if group.max_count == 1 else "values"


@cache
def _parse_format(text: str, operand_directives: tuple[tuple[str, str], ...]) -> Format:
    defaults = dict(operand_directives)

    def parse_group(tokens: Iterator[str]) -> Format:
        elements: list[str | Field | Format] = []
        for token in tokens:
            if token == "?)":
                break
            if token == "(?":
                elements.append(parse_group(tokens))
            elif token.startswith("$"):
                name, _, directive = token[1:].partition(":")
                elements.append(Field(name, DIRECTIVES[directive or defaults.get(name, "attribute")]))
            elif token:
                elements.append(token)
        return Format(tuple(elements))

    return parse_group(iter(_FORMAT_TOKEN.split(re.sub(r" \$attributes(?!:)", "(? $attributes:dictionary?)", text))))
