"""Reading a command's input and writing its output, where `-` is a standard stream."""

import contextlib
import io
import sys
from collections.abc import Iterator
from typing import BinaryIO

from nestjit.api.examples import resolve_example_path
from nestjit.api.module import Module
from nestjit.ir.errors import NestjitError, Source
from nestjit.syntax import decode_source, parse_module, read_source
from nestjit.syntax.output_files import open_output_file


def read_input(path: str) -> Source:
    return decode_source("<stdin>", sys.stdin.buffer.read()) if path == "-" else read_source(resolve_example_path(path))


def open_input(path: str) -> BinaryIO:
    """Return a seekable stream for `path`. Standard input is buffered, because a pipe cannot seek."""
    return io.BytesIO(sys.stdin.buffer.read()) if path == "-" else open(path, "rb")


def load_module(path: str) -> Module:
    return Module(parse_module(read_input(path), allow_unregistered=False))


@contextlib.contextmanager
def open_output(path: str) -> Iterator[BinaryIO]:
    """Yield a stream whose contents replace `path` atomically on success."""
    if path == "-":
        buffer = io.BytesIO()
        yield buffer
        _write_standard_output(buffer)
    else:
        with open_output_file(path) as stream:
            yield stream


def _write_standard_output(buffer: io.BytesIO) -> None:
    try:
        sys.stdout.flush()
        sys.stdout.buffer.write(buffer.getbuffer())
        sys.stdout.flush()
    except BrokenPipeError:
        raise
    except OSError as error:
        raise NestjitError(f"cannot write to standard output: {error.strerror}") from None


def write_text(path: str, text: str) -> None:
    with open_output(path) as stream:
        stream.write(text.encode(errors="surrogateescape"))
