"""A background thread that frees the memory which idle functions retain. It runs only while some function does."""

import contextlib
import os
import threading
import time
import weakref
from typing import Protocol

POLL_INTERVAL_SECONDS = 2.0


class MemoryOwner(Protocol):
    def release_idle_memory(self) -> bool:
        """Free what has not been used since the previous call, and return whether more may be freed later."""


class _Reclaimer:
    def __init__(self) -> None:
        self.reset_state()

    def reset_state(self) -> None:
        self._lock, self._is_running = threading.Lock(), False
        self._owners: list[weakref.ref[MemoryOwner]] = []

    def watch_owner(self, owner: MemoryOwner) -> None:
        with self._lock:
            if (reference := weakref.ref(owner)) not in self._owners:
                self._owners.append(reference)
            if not self._is_running:
                with contextlib.suppress(RuntimeError):  # No thread can be started while Python shuts down.
                    threading.Thread(target=self._run_loop, name="nestjit-idle-memory", daemon=True).start()
                    self._is_running = True

    def _run_loop(self) -> None:
        is_running = True
        while is_running:
            time.sleep(POLL_INTERVAL_SECONDS)
            with self._lock:
                self._owners = [reference for reference in self._owners if _release_memory(reference())]
                is_running = self._is_running = bool(self._owners)


def _release_memory(owner: MemoryOwner | None) -> bool:
    return owner is not None and owner.release_idle_memory()


RECLAIMER = _Reclaimer()

if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=RECLAIMER.reset_state)
