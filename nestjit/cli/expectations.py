"""Verifying errors, warnings and remarks against a file's `expected-error` comments."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from nestjit.ir.errors import Diagnostic, Location, NestjitError, Source

_EXPECTATION = re.compile(
    r"expected-(?P<severity>error|warning|remark|note)(?P<regex>-re)? *"
    r"(?:@(?P<designator>[+-]\d{1,9}|above|below|unknown))? *\{\{(?:(?P<text>.*)\}\}|.*)"
)


@dataclass(frozen=True)
class _Expectation:
    comment: re.Match[str]
    location: Location
    line: int | None

    def matches_diagnostic(self, diagnostic: Diagnostic) -> bool:
        line = diagnostic.location.line if diagnostic.location else None
        if (diagnostic.severity, line) != (self.comment["severity"], self.line):
            return False
        text = self.comment["text"]
        if not self.comment["regex"]:
            return text in diagnostic.message
        # Within the text, each {{...}} is a regular expression.
        segments = re.split(r"\{\{(.*?)\}\}", text)
        pattern = "".join(
            f"(?:{segment})" if index % 2 else re.escape(segment) for index, segment in enumerate(segments)
        )
        try:
            return re.search(pattern, diagnostic.message) is not None
        except (re.error, OverflowError, RecursionError) as error:
            raise NestjitError(f"invalid regular expression: {error}", self.location) from None


def _parse_expectations(source: Source) -> Iterator[_Expectation]:
    comments_by_line = {}
    offset, line = 0, source.first_line
    for comment in filter(lambda match: match["text"] is not None, _EXPECTATION.finditer(source.text)):
        line, offset = line + source.text.count("\n", offset, comment.start()), comment.start()
        comments_by_line[line] = comment
    for line, comment in comments_by_line.items():
        designator, target_line = comment["designator"] or "+0", line
        if designator in ("above", "below"):
            while target_line in comments_by_line:
                target_line += 1 if designator == "below" else -1
        elif designator != "unknown":
            target_line += int(designator)
        location = source.create_location(
            comment.start(), line, comment.start() - source.text.rfind("\n", 0, comment.start())
        )
        yield _Expectation(comment, location, None if designator == "unknown" else target_line)


def verify_diagnostics(source: Source, emitted: Iterable[Diagnostic]) -> list[NestjitError]:
    """Return an error for each unexpected diagnostic in `emitted`, and for each unmatched expectation in `source`.

    nestjit attaches no notes to its diagnostics, so `expected-note` is ignored.
    """
    expected = [expectation for expectation in _parse_expectations(source) if expectation.comment["severity"] != "note"]
    unmatched, errors = list(expected), []
    for diagnostic in emitted:
        matched = [expectation for expectation in expected if expectation.matches_diagnostic(diagnostic)]
        unmatched = [expectation for expectation in unmatched if expectation not in matched]
        if not matched:
            errors.append(NestjitError(f"unexpected {diagnostic.severity}: {diagnostic.message}", diagnostic.location))
    for expectation in unmatched:
        message = f'expected {expectation.comment["severity"]} "{expectation.comment["text"]}" was not produced'
        errors.append(NestjitError(message, expectation.location))
    return errors
