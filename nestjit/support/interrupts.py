"""Deferring SIGINT while Numba and LLVM run.

Their locks are acquired and released in Python, so a `KeyboardInterrupt` at the wrong point leaves one held, and the
next compilation deadlocks. One that is raised inside a destructor is discarded.
"""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from types import FrameType


@contextmanager
def defer_interrupts() -> Iterator[Callable[[], None]]:
    """Yield a function that delivers a deferred SIGINT, to call at safe points. A second SIGINT is not deferred."""
    handler, pending = signal.getsignal(signal.SIGINT), list[Callable[[], object]]()

    def deliver_signal() -> None:
        if pending and threading.current_thread() is threading.main_thread():
            pending.pop()()

    if not callable(handler) or threading.current_thread() is not threading.main_thread():
        yield deliver_signal
        return

    def defer_signal(signal_number: int, frame: FrameType | None) -> None:
        deliver_signal()
        pending.append(partial(handler, signal_number, frame))

    try:
        signal.signal(signal.SIGINT, defer_signal)
        yield deliver_signal
    finally:
        signal.signal(signal.SIGINT, handler)
        deliver_signal()
