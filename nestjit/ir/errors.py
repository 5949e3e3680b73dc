"""Source locations, and the diagnostics that refer to them."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import ClassVar, NamedTuple

from nestjit.support.text import shorten_text

_EXCERPT_WIDTH = 160
_MESSAGE_WIDTH = 2_000


class StoredTensor(NamedTuple):
    """An entry of a safetensors file."""

    dtype: str
    shape: tuple[int, ...]
    data: bytes | memoryview


@dataclass(frozen=True, eq=False)
class Source:
    """A source text, with the file name to show in diagnostics."""

    name: str
    text: str = field(repr=False)
    first_line: int = 1
    """The line at which the text starts in its file, for one case of a split file."""
    decoded_strings: tuple[bytes | memoryview, ...] = field(default=(), repr=False)
    """The contents of the long hexadecimal strings, of which `text` holds only placeholders."""
    tensors: Mapping[str, StoredTensor] | None = field(default=None, repr=False)
    """The data of the resources, if they are in a file beside the text."""

    def __getstate__(self) -> dict[str, object]:
        """A mapped file cannot be pickled, so this copies its contents."""
        tensors = {name: tensor._replace(data=bytes(tensor.data)) for name, tensor in (self.tensors or {}).items()}
        return vars(self) | {"decoded_strings": tuple(map(bytes, self.decoded_strings)), "tensors": tensors or None}

    def locate(self, offset: int) -> Location:
        """Return the location of the character at `offset`."""
        line = self.first_line + self.text.count("\n", 0, offset)
        return self.create_location(offset, line, offset - self.text.rfind("\n", 0, offset))

    def create_location(self, offset: int, line: int, column: int, op_id: OpId | None = None) -> Location:
        """Return the location of the character at `offset`, whose `line` and `column` are already known."""
        line_start = offset - column + 1
        start = max(line_start, offset - _EXCERPT_WIDTH // 2) if column > _EXCERPT_WIDTH else line_start
        excerpt, newline, _ = self.text[start : start + _EXCERPT_WIDTH + 1].partition("\n")
        prefix = "..." if start > line_start else ""
        suffix = "..." if not newline and len(excerpt) > _EXCERPT_WIDTH else ""
        return Location(self.name, line, column, prefix + excerpt + suffix, len(prefix) + offset - start, op_id)


class OpId(NamedTuple):
    """The stable identity of an op: its name in the source, and a number that is unique within its module."""

    name: str
    number: int
    source_number: int = -1
    """The `number` of the source op from which it derives. It survives the planner's renumbering."""
    layer_name: str = ""
    """The name in the source op's `loc(...)`."""


@dataclass(frozen=True, slots=True)
class Location:
    """A position in a source file, with 1-based `line` and `column`.

    It keeps an excerpt of its line and no reference to the source text, which can be hundreds of MB of weights.
    """

    file_name: str
    line: int
    column: int
    line_excerpt: str = field(default="", repr=False)
    """At most `_EXCERPT_WIDTH` characters of the line, with "..." where it is truncated."""
    caret_offset: int = field(default=0, repr=False)
    op_id: OpId | None = field(default=None, compare=False)
    """As with MLIR's `NameLoc`, a rewrite that propagates a location also propagates the identity of its op."""

    def __str__(self) -> str:
        return f"{shorten_text(self.file_name, _MESSAGE_WIDTH)}:{self.line}:{self.column}"

    def format_excerpt(self) -> str:
        """Return the source line, with a caret under the column."""
        line = "".join(c if c.isprintable() else " " for c in self.line_excerpt).rstrip()
        return f"{line}\n{' ' * self.caret_offset}^"


class Diagnostic(Exception):
    """A message for the user, with its source location."""

    severity: ClassVar[str]

    def __init__(self, message: str, location: Location | None = None) -> None:
        super().__init__(message, location)
        self.message = message
        self.location = location

    def __str__(self) -> str:
        headline, *details = (shorten_text(line, _MESSAGE_WIDTH) for line in self.message.split("\n"))
        if self.location is None:
            return "\n".join([f"{self.severity}: {headline}", *details])
        excerpt = [self.location.format_excerpt()] if self.severity == "error" else []
        return "\n".join([f"{self.location}: {self.severity}: {headline}", *excerpt, *details])


class NestjitError(Diagnostic):
    """The base of every error that nestjit reports to its user."""

    severity = "error"

    def _render_traceback_(self) -> list[str]:
        """Return the lines that IPython shows instead of a traceback through nestjit's own code."""
        return f"{type(self).__name__}: {self}".split("\n")


class ParseError(NestjitError):
    """The text does not follow MLIR's syntax."""


class VerifyError(NestjitError):
    """The text parses, but breaks a rule of one of its ops."""


class UnsupportedError(NestjitError):
    """Valid MLIR that nestjit does not handle, or input past a stated limit."""


class TransformError(NestjitError):
    """A rewrite cannot apply, or would change the result."""


class ArgumentError(NestjitError):
    """A call does not match the function's signature, or dynamic sizes disagree."""


class OverlapError(ArgumentError):
    """Two memref arguments overlap that the function requires to be disjoint. Nothing has run yet."""


class ExecutionError(NestjitError):
    """The program faulted while it ran."""


class NestjitWarning(Diagnostic, UserWarning):
    """Something that is legal but probably not meant, such as a transform step that matched nothing."""

    severity = "warning"
    instance_count: ClassVar[int] = 0
    """The number created so far, from which a cache can tell that a computation has emitted one."""

    def __init__(self, message: str, location: Location | None = None) -> None:
        super().__init__(message, location)
        NestjitWarning.instance_count += 1
