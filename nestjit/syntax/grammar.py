"""The grammar: core.lark, and a rule for each distinct format of the op table."""

import re
from pathlib import Path

from nestjit.dialects.definition import DEFINITIONS
from nestjit.syntax.formats import Field, Format, get_generic_format, get_op_format

_LITERAL = re.compile(r"->|\w+|\S")


class _RuleBuilder:
    """Formats that differ only in the names of their fields share their rules, which keeps the tables small."""

    def __init__(self) -> None:
        self.optional_rules: dict[str, str] = {}
        self._expansions: dict[Format, str] = {}

    def expand_format(self, format: Format) -> str:
        if format not in self._expansions:
            self._expansions[format] = " ".join(filter(None, map(self._expand_element, format.elements)))
        return self._expansions[format]

    def _expand_element(self, element: str | Field | Format) -> str:
        if isinstance(element, str):
            return " ".join(f'"{literal}"' for literal in _LITERAL.findall(element))
        if isinstance(element, Field):
            return element.directive.symbol
        expansion = self.expand_format(element)
        return self.optional_rules.setdefault(expansion, f"optional_{len(self.optional_rules)}")


def build_grammar_text() -> tuple[str, dict[str, str]]:
    """Return the grammar text, and the terminal that follows each op's name in it."""
    rules, format_terminals, terminals = _RuleBuilder(), dict[str, str](), dict[str, str]()
    for name in sorted(DEFINITIONS):
        terminals[f"op {name}"] = format_terminals.setdefault(
            rules.expand_format(get_op_format(name)), f"_FORMAT_{len(format_terminals)}"
        )
    lines = [
        Path(__file__).with_name("core.lark").read_text(encoding="utf-8"),
        f"%declare {' '.join(format_terminals.values())}",
        f"generic_form: {rules.expand_format(get_generic_format())} -> items",
        "custom_form: "
        + "\n  | ".join(f"{terminal} {expansion} -> items" for expansion, terminal in format_terminals.items()),
        *(f"{name}: {expansion} -> items\n  | -> absent" for expansion, name in rules.optional_rules.items()),
    ]
    return "\n".join(lines), terminals
