"""The layer names in trailing `loc(...)` annotations, which `explain()` and profiles show."""

import bisect
import re
from collections.abc import Callable
from pathlib import PurePath

from nestjit.syntax.strings import STRING_PATTERN, unquote_string

_PART = re.compile(rf"(?P<string>{STRING_PATTERN})(?:\s*:\s*(?P<line>\d+))?|(?P<alias>#[\w$.-]+)", re.ASCII)
_MAX_ALIAS_DEPTH = 16


class LocationNames:
    def __init__(self, get_alias_text: Callable[[str], str]) -> None:
        """`get_alias_text` returns the text of a location alias such as `#loc3`, or "" if it is undefined."""
        self._get_alias_text = get_alias_text
        self._names_by_alias: dict[str, str] = {}
        self.annotations: list[tuple[int, str]] = []
        """The offset and text of each annotation, in source order."""

    def find_name(self, start: int, stop: int) -> str:
        """Return the name in the last annotation between the offsets `start` and `stop`, or ""."""
        index = bisect.bisect_left(self.annotations, (stop, "")) - 1
        if index < 0 or self.annotations[index][0] < start:
            return ""
        return self._parse_name(self.annotations[index][1], _MAX_ALIAS_DEPTH)

    def _parse_name(self, text: str, depth: int) -> str:
        """Return the first name or `file:line` in `text`. That is the callee of a call site."""
        for part in _PART.finditer(text):
            if alias := part["alias"]:
                if depth and alias not in self._names_by_alias:
                    self._names_by_alias[alias] = ""  # Terminates a cycle of aliases.
                    self._names_by_alias[alias] = self._parse_name(self._get_alias_text(alias), depth - 1)
                name = self._names_by_alias.get(alias, "")
            else:
                name = unquote_string(part["string"])
                name = f"{PurePath(name).name}:{part['line']}" if part["line"] else name
            if name:
                return name
        return ""
