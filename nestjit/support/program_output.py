"""The destination of what a running program prints."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_SINK = ContextVar[Callable[[str], object] | None]("program_output_sink", default=None)


def write_output(text: str) -> None:
    """Write to the current `sys.stdout`. MLIR strings are bytes, which need not be valid UTF-8."""
    if sink := _SINK.get():
        sink(text)
    else:
        encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
        text = text.encode(errors="surrogateescape").decode(errors="replace")
        print(text.encode(encoding, "replace").decode(encoding), end="")


def write_diagnostic(text: str) -> None:
    """Write to the current `sys.stderr`, unless the output is redirected."""
    if not _SINK.get():
        print(end="", flush=True)  # This keeps the order if both streams are one file.
        print(text, end="", file=sys.stderr)


@contextmanager
def redirect_output(sink: Callable[[str], object] = len) -> Iterator[None]:
    """Pass what programs print in the current context to `sink`. The default discards it."""
    with _SINK.set(sink):
        yield
