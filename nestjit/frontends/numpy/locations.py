"""The location in the user's Python code of the operation that is being traced."""

import itertools
import linecache
import sys
import sysconfig
from collections.abc import Mapping
from types import FrameType
from typing import Any, NoReturn

from nestjit.ir.errors import Location, Source, UnsupportedError

_LIBRARY_PACKAGES = frozenset(["ml_dtypes", "nestjit", "numpy", "scipy"])


def is_library_namespace(namespace: Mapping[str, Any]) -> bool:
    """Return whether `namespace` holds the globals of a module whose state is assumed not to change."""
    package, file_name = str(namespace.get("__name__")).partition(".")[0], namespace.get("__file__")
    if package in sys.stdlib_module_names:
        return not file_name or file_name.startswith(sysconfig.get_path("stdlib"))
    return package in _LIBRARY_PACKAGES


def find_user_frame() -> FrameType | None:
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and is_library_namespace(frame.f_globals):
        frame = frame.f_back
    return frame


def create_location(file_name: str, line: int, byte_offset: int = 0) -> Location:
    text = linecache.getline(file_name, line)
    offset = len(text.encode()[:byte_offset].decode(errors="ignore"))
    return Source(file_name, text, line).locate(offset)


def find_user_location() -> Location | None:
    """Return the start of the expression that the innermost frame of user code is evaluating."""
    if (frame := find_user_frame()) is None:
        return None
    line, _, byte_offset, _ = next(itertools.islice(frame.f_code.co_positions(), frame.f_lasti // 2, None))
    return create_location(frame.f_code.co_filename, line or frame.f_lineno, byte_offset or 0)


def raise_unsupported(message: str) -> NoReturn:
    raise UnsupportedError(message, find_user_location())
