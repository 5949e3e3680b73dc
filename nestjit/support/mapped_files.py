"""Memory-mapping whole files."""

import mmap
from typing import BinaryIO


def map_file(stream: BinaryIO, *, is_writable: bool = False) -> memoryview:
    """Return the contents of `stream`, which may then be closed. Writes to them do not reach the file.

    Raises `ValueError` if the file is empty.
    """
    access = mmap.ACCESS_COPY if is_writable else mmap.ACCESS_READ
    return memoryview(mmap.mmap(stream.fileno(), 0, access=access, trackfd=False))
