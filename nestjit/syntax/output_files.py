"""Writing the user's output files atomically, with failures reported as `NestjitError`."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import BinaryIO

from nestjit.ir.errors import NestjitError
from nestjit.support.atomic_write import write_atomically


@contextmanager
def open_output_file(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    try:
        with write_atomically(path) as stream:
            yield stream
    except OSError as error:
        raise NestjitError(f"cannot write {os.fspath(path)}: {error.strerror or error}") from None


def write_output_text(path: str | os.PathLike[str], text: str) -> None:
    with open_output_file(path) as stream:
        stream.write(text.encode(errors="surrogateescape"))
