"""The attribute aliases (`#name`) and type aliases (`!name`) of a source file."""

from collections.abc import Iterable
from dataclasses import dataclass

from nestjit.ir import limits
from nestjit.ir.attributes import Attribute, DenseElements, Dictionary, LocationAttr
from nestjit.ir.types import FunctionType, MemRefType, Type
from nestjit.support.text import shorten_text
from nestjit.syntax.tree import TextError, create_limit_error


@dataclass(frozen=True, slots=True)
class _ExpandedSize:
    value: object
    """Keeps the value alive, so that its `id` is not reused."""
    character_count: int
    bracket_depth: int


class AliasTable:
    """An alias table. Nested aliases can expand exponentially, so each use counts toward an expansion limit."""

    def __init__(self, text_length: int) -> None:
        self._values: dict[str, Attribute] = {}
        self._sizes: dict[int, _ExpandedSize] = {}
        self._character_count = 0
        self._max_character_count = max(limits.MAX_ALIAS_EXPANSION, limits.MAX_ALIAS_EXPANSION_RATIO * text_length)

    def define(self, name: str, offset: int, value: Attribute) -> None:
        if name in self._values:
            raise TextError(f"redefinition of alias {shorten_text(name)}", offset)
        if name.startswith("!") and not isinstance(value, Type):
            raise TextError(f"expected a type as the value of type alias {shorten_text(name)}", offset)
        self._values[name] = value

    def lookup(self, name: str, offset: int, depth: int) -> Attribute:
        if name not in self._values:
            raise TextError(f"undefined alias {shorten_text(name)}; an alias must be defined before its use", offset)
        self.count_use(self._values[name], offset, depth)
        return self._values[name]

    def get_location_text(self, name: str) -> str:
        """Return the text of the location alias `name`, or "" if there is none."""
        value = self._values.get(name)
        return value.text if isinstance(value, LocationAttr) else ""

    def count_use(self, value: Attribute, offset: int, depth: int) -> None:
        """Check the limits as if the already parsed `value` were written out at bracket depth `depth`."""
        size = self._compute_size(value)
        self._character_count += size.character_count
        if self._character_count > self._max_character_count:
            raise create_limit_error("the character count of alias expansions", self._max_character_count, offset)
        if depth + size.bracket_depth > limits.MAX_BRACKET_DEPTH:
            raise create_limit_error("the nesting of brackets", limits.MAX_BRACKET_DEPTH, offset)

    def _compute_size(self, value: object) -> _ExpandedSize:
        if id(value) not in self._sizes:
            child_sizes = [self._compute_size(child) for child in _get_children(value)]
            if child_sizes:
                size = _ExpandedSize(
                    value,
                    sum(child.character_count + 2 for child in child_sizes),
                    1 + max(child.bracket_depth for child in child_sizes),
                )
            else:
                size = _ExpandedSize(
                    value, 2 * len(value.data) if isinstance(value, DenseElements) else len(str(value)), 0
                )
            self._sizes[id(value)] = size
        return self._sizes[id(value)]


def _get_children(value: object) -> Iterable[object]:
    if isinstance(value, Dictionary):
        return [child for entry in value.entries for child in entry]
    if isinstance(value, FunctionType):
        return value.inputs + value.results
    if isinstance(value, MemRefType) and value.memory_space is not None:
        return [value.element, value.layout, value.memory_space]
    return value if isinstance(value, tuple) else ()
