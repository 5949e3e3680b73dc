"""Pausing Python's cycle collector."""

import gc
import os
from collections.abc import Iterator
from contextlib import contextmanager

_MANY_OBJECTS = 50_000
_active_pauses: list[object] = []
"""A token for each pause that must enable the collector again."""


@contextmanager
def pause_gc() -> Iterator[None]:
    """Parsing and compiling create many objects and little garbage, so collections would take a fifth of the time."""
    if not gc.isenabled():
        yield
        return
    _active_pauses.append(token := object())
    try:
        gc.disable()
        yield
    finally:
        if gc.get_count()[0] > _MANY_OBJECTS:
            gc.collect(1)  # An automatic collection would promote the survivors only after visiting them twice.
        gc.enable()
        _active_pauses[:] = [other for other in _active_pauses if other is not token]


def collect_young_garbage() -> None:
    """During a pause, free the cycles that were created since the last collection."""
    if _active_pauses:
        gc.collect(0)


def _resume_after_fork() -> None:
    """The thread that paused the collector may not exist in the child."""
    if _active_pauses:
        _active_pauses.clear()
        gc.enable()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_resume_after_fork)
