"""Atomic file writes: a failure leaves the previous file intact."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO


@contextmanager
def _open_temporary_file(target: Path) -> Iterator[BinaryIO]:
    temporary_path = target.with_name(f".nestjit-{os.urandom(8).hex()}.partial")
    try:
        with temporary_path.open("xb") as stream:
            if target.exists():
                shutil.copymode(target, temporary_path)
            yield stream
        temporary_path.replace(target)
    finally:
        temporary_path.unlink(missing_ok=True)


@contextmanager
def write_atomically(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """Yield a temporary file that replaces `path`, with its permissions, if the block raises no exception."""
    # A device or a pipe must be written, not replaced.
    is_special_file = os.path.exists(path) and not os.path.isfile(path)
    with open(path, "wb") if is_special_file else _open_temporary_file(Path(os.path.realpath(path))) as stream:
        yield stream
