"""Running Python code in the default floating-point environment.

A library such as PyTorch can make the calling thread flush subnormals to zero. That would change the constants that
are parsed and folded, and the results of the interpreter. Compiled code resets the mode itself.
"""

import contextlib
import sys
from collections.abc import Iterator
from functools import cache
lazy import ctypes

_FENV_WORDS = 8
"""Enough for the `fenv_t` of any architecture."""
_FE_DFL_ENV = -1
"""The value of the pointer in glibc and musl."""


@cache
def _load_c_library() -> ctypes.CDLL:
    return ctypes.PyDLL(None)


@contextlib.contextmanager
def use_default_float_environment() -> Iterator[None]:
    """Round to nearest and keep subnormals within the block. It has no effect outside Linux."""
    if sys.platform != "linux":
        yield
        return
    library, previous = _load_c_library(), (ctypes.c_int64 * _FENV_WORDS)()
    library.fegetenv(previous)
    try:
        library.fesetenv(ctypes.c_void_p(_FE_DFL_ENV))
        yield
    finally:
        library.fesetenv(previous)
