"""The stack limit for recursive calls on the current thread. The stack grows downwards."""

import ctypes
import sys
import threading

_RESERVED_BYTES = 256 << 10
"""Reserved for the frame of the innermost call, and for its callbacks into Python."""
_DEFAULT_STACK_BYTES = 512 << 10
"""The stack size to assume if the system does not report one: the smallest default of any platform."""
_ATTRIBUTE_WORDS = 16
"""Enough for a `pthread_attr_t`."""

_thread_state = threading.local()


def get_stack_limit(stack_pointer: int) -> int:
    """Return the lowest stack address at which a call is allowed."""
    if not hasattr(_thread_state, "stack"):
        _thread_state.stack = _query_stack_range()
    stack = _thread_state.stack
    if stack_pointer not in stack:
        stack = range(stack_pointer - _DEFAULT_STACK_BYTES, stack_pointer)
    return int(stack.start + min(_RESERVED_BYTES, len(stack) // 4))


def _query_stack_range() -> range:
    if sys.platform != "linux":
        return range(0)
    libc, attributes = ctypes.CDLL(None), (ctypes.c_int64 * _ATTRIBUTE_WORDS)()
    if libc.pthread_getattr_np(ctypes.c_ulong(threading.get_ident()), attributes):
        return range(0)
    start, size = ctypes.c_size_t(), ctypes.c_size_t()
    libc.pthread_attr_getstack(attributes, ctypes.byref(start), ctypes.byref(size))
    libc.pthread_attr_destroy(attributes)
    return range(start.value, start.value + size.value)
