"""Decides which ops and types the parser accepts, and reports all unsupported features in one error."""

import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache

from nestjit.dialects.definition import DEFINITIONS, RENAMED_OPS
from nestjit.ir.errors import Source, UnsupportedError
from nestjit.support.text import shorten_text
from nestjit.syntax.hints import CONVERTIBLE_DIALECTS, find_misspelled_name, format_conversion_hint
from nestjit.syntax.strings import read_bracketed
from nestjit.syntax.tree import TextError
from nestjit.syntax.types import UNSUPPORTED_TYPE_PATTERN

_DIALECTS = frozenset(name.partition(".")[0] for name in DEFINITIONS) - {
    "iree_linalg_ext", "llvm", "ml_program", "tm_tensor", "util",
}  # fmt: skip
"""The dialects whose other ops cannot be unregistered. nestjit reads only a few ops of the excluded ones."""
_MAX_LISTED_LINES, _MAX_SUGGESTIONS = 8, 20
_ALTERNATIVES = {
    "llvm.mlir.global": 'to print a string, use vector.print str "..."',
    "llvm.func": "declare a runner utility with func.func private, and call it with func.call",
}


@lru_cache(maxsize=1024)
def resolve_op_name(spelling: str) -> str | None:
    """Return the registered op that `spelling` names in custom form, where a default dialect may be omitted."""
    names = (RENAMED_OPS.get(spelling, spelling), f"func.{spelling}", f"builtin.{spelling}", f"transform.{spelling}")
    return next((name for name in names if name in DEFINITIONS and not DEFINITIONS[name].variant_of), None)


@dataclass(frozen=True)
class SupportPolicy:
    allow_unregistered: bool | Collection[str]
    """Whether unregistered ops are allowed in generic form, or the names of the allowed ops."""

    def allows_op(self, name: str) -> bool:
        if definition := DEFINITIONS.get(RENAMED_OPS.get(name, name)):
            return not definition.variant_of
        if not isinstance(self.allow_unregistered, bool):
            return name in self.allow_unregistered
        return self.allow_unregistered and not ("." in name and name.partition(".")[0] in _DIALECTS)

    def allows_type(self, spelling: str) -> bool:
        return bool(self.allow_unregistered) or spelling.startswith(("!transform.", "!pdl.operation"))


# The custom form of an unregistered op cannot be parsed, so the remaining text is scanned with a regex.
_FEATURE_PATTERN = re.compile(
    rf"""//[^\n]*+ | (?P<stop>\{{-\#)
    | (?<!torch\.operator\ )"(?P<generic>[\w$.-]++)"\s*+\( | "(?:[^"\\\n]++|\\.)*+"?
    | (?:^|[={{])[ \t]*+(?P<custom>[A-Za-z_]\w*+\.[\w$.]++)(?![ \t]*+[=,}}])
    | (?P<encoding>\#sparse_tensor\.encoding)
    | \#[\w$.-]++(?P<attribute_body><)
    | (?P<dialect_type>![A-Za-z_]\w*+\.[\w$.]++)
    | (?:(?<![\w$.%@\#!^-])|(?<=[\d?]x))(?P<type>{UNSUPPORTED_TYPE_PATTERN})(?![ \t]*+=)""",
    re.VERBOSE | re.MULTILINE | re.ASCII,
)
_FEATURE_DESCRIPTIONS = {
    "encoding": "tensor encodings",
}


def _scan_unsupported_features(text: str, support: SupportPolicy, stop_offset: int) -> Iterator[tuple[str, int]]:
    """Yield each feature and its offset. The parser has accepted all but the generic ops before `stop_offset`."""
    position = 0
    while match := _FEATURE_PATTERN.search(text, position):
        kind, position = match.lastgroup, match.end()
        if kind == "stop":
            return
        if kind == "attribute_body":  # The parser keeps it as text.
            with suppress(TextError):
                _, position = read_bracketed(text, match.start(kind))
            continue
        if kind is None or (position <= stop_offset and kind not in ("generic", "encoding")):
            continue
        name, offset = match[kind], match.start(kind)
        if kind in _FEATURE_DESCRIPTIONS:
            yield _FEATURE_DESCRIPTIONS[kind], offset
        elif (kind == "generic" and not support.allows_op(name)) or (kind == "custom" and not resolve_op_name(name)):
            yield f"the op '{shorten_text(name)}'", offset - (kind == "generic")
        elif kind == "type" or (kind == "dialect_type" and not support.allows_type(name)):
            yield f"the type {shorten_text(name)}", offset


def _find_convertible_dialect(feature: str) -> str | None:
    dialect = feature.removeprefix("the op '").removeprefix("the type !").partition(".")[0]
    return dialect if dialect in CONVERTIBLE_DIALECTS else None


def _format_hint(feature: str, is_generic: bool) -> str:
    name = feature.removeprefix("the op '").removesuffix("'")
    if suggestion := find_misspelled_name(name, filter(resolve_op_name, DEFINITIONS)):
        return f"; did you mean '{suggestion}'?"
    if name in _ALTERNATIVES:
        return f"; {_ALTERNATIVES[name]}"
    if is_generic and SupportPolicy(True).allows_op(name):
        return "; allow it with allow_unregistered=True or -allow-unregistered-dialect, or bind it to an extern"
    return ""


def build_unsupported_report(source: Source, first_error: TextError, support: SupportPolicy) -> UnsupportedError:
    """Return one error for `first_error`, where parsing stopped, and all other unsupported features in `source`."""
    lines_by_feature: dict[str, dict[int, None]] = {}
    first_offsets: dict[str, int] = {}
    line, previous_offset = source.first_line, 0
    for feature, offset in sorted(
        {
            (first_error.message, first_error.offset),
            *_scan_unsupported_features(source.text, support, first_error.offset),
        },
        key=lambda occurrence: occurrence[1],
    ):
        line, previous_offset = line + source.text.count("\n", previous_offset, offset), offset
        lines_by_feature.setdefault(feature, {})[line] = None
        first_offsets.setdefault(feature, offset)
    entries: list[str] = []
    conversion_hints: dict[str, str] = {}
    for feature, line_numbers in lines_by_feature.items():
        # One command converts all ops and types of a dialect, so only the first of them is listed.
        dialect = _find_convertible_dialect(feature)
        if dialect and CONVERTIBLE_DIALECTS[dialect] in conversion_hints:
            continue
        if dialect:
            conversion_hints[CONVERTIBLE_DIALECTS[dialect]] = format_conversion_hint(dialect, source.name, source.text)
        line_list = ", ".join(map(str, list(line_numbers)[:_MAX_LISTED_LINES])) + ", ..." * (
            len(line_numbers) > _MAX_LISTED_LINES
        )
        has_hint = feature.startswith("the op") and not dialect and len(entries) < _MAX_SUGGESTIONS
        hint = _format_hint(feature, source.text.startswith('"', first_offsets[feature])) if has_hint else ""
        entries.append(f"{feature} (line{'s' * (len(line_numbers) > 1)} {line_list}){hint}")
    message = f"unsupported: {entries[0]}" + "".join(f"\nalso unsupported: {entry}" for entry in entries[1:])
    return UnsupportedError(
        "\n".join([message, *conversion_hints.values()]), source.locate(min(first_offsets.values()))
    )
