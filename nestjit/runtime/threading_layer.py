"""Choosing the threads of parallel loops: Numba's threading layer, or nestjit's pool where that layer is unsafe."""

import contextlib
import os
import sys
import threading
from functools import cache
from pathlib import Path

import numba

from nestjit.backend import compat
from nestjit.backend.loader import load_resident_kernel
from nestjit.runtime.blocks import view_words
from nestjit.runtime.parallel_loops import POOL_IS_BUSY, POOL_LAUNCHER, POOL_SPAWN_TASK
from nestjit.runtime.thread_pool import (
    MAILBOX_BYTES,
    call_python_api,
    initialize_task_mailbox,
    launch_on_pool,
    start_worker_thread,
)
from nestjit.target.host import get_host_target

_PF_FORKNOEXEC = 0x40
"""The Linux process flag for a child that has not called `exec`."""


@cache
def get_max_thread_count() -> int:
    """Return the size of Numba's pool. It is fixed, even if Numba reloads its settings."""
    return int(numba.config.NUMBA_NUM_THREADS)


def resolve_thread_count(requested: int | None) -> int:
    """Return the number of threads for a call: `requested`, or by default one for each available CPU."""
    if requested is None and get_max_thread_count() == numba.config.NUMBA_DEFAULT_NUM_THREADS:
        requested = get_host_target().core_count  # Numba's default ignores the cgroup quota.
    return min(requested or get_max_thread_count(), get_max_thread_count())


class _SharedThreads:
    """The threads of the process. They run one loop at a time, and any other loop runs on its caller's thread."""

    def __init__(self) -> None:
        # Never freed: a worker may read its mailbox while Python shuts down.
        memory = call_python_api("PyMem_RawCalloc", get_max_thread_count() + 1, MAILBOX_BYTES)
        self._address = memory + -memory % MAILBOX_BYTES
        self._words = view_words(self._address, POOL_SPAWN_TASK + 1)
        self.reset_state(_is_forked_process())

    def reset_state(self, is_forked: bool = True) -> None:
        """Forget any worker threads, which a child does not inherit. Loops run serially until `prepare` is called."""
        self._lock, self._is_prepared = threading.Lock(), False
        self._unstarted_workers = list(range(1, get_max_thread_count()))
        self._words[[POOL_IS_BUSY, POOL_LAUNCHER, POOL_SPAWN_TASK]] = 1, 0, 0
        self._has_inherited_layer = is_forked and compat.is_threading_layer_started()
        self._has_inherited_openmp = is_forked and _is_gnu_openmp_loaded()

    def prepare(self) -> int:
        """Make the threads available, and return the address for `THREAD_POOL`. A launcher must have been loaded."""
        with self._lock:
            if not self._is_prepared:
                if not self._is_numba_layer_safe():
                    self._start_pool()
                elif numba.threading_layer() == "tbb" and get_host_target().core_count > 1:
                    self._enable_tbb_tasks()
                self._is_prepared = True
                self._words[POOL_IS_BUSY] = 0
        return self._address

    def _is_numba_layer_safe(self) -> bool:
        """Return whether a `prange` can neither abort the process nor hang.

        The workqueue layer aborts if two threads use it at once. GNU OpenMP does not survive a fork, even if only
        PyTorch has used it. TBB survives one only from the thread that started it, and while no loop is running.
        """
        layer = numba.threading_layer()
        return not (
            layer == "workqueue" or self._has_inherited_layer or (layer == "omp" and self._has_inherited_openmp)
        )

    def _enable_tbb_tasks(self) -> None:
        """TBB must have a worker thread, which it lacks on one core, or the tasks would never start."""
        for worker_index in self._unstarted_workers:
            initialize_task_mailbox(self._address, worker_index)
        self._words[POOL_SPAWN_TASK] = compat.get_tbb_spawn_task()
        self._words[POOL_LAUNCHER] = load_resident_kernel(launch_on_pool)

    def _start_pool(self) -> None:
        # A loop never waits for a worker to start, so a worker that fails to start costs only speed.
        with contextlib.suppress(RuntimeError):
            while self._unstarted_workers:
                start_worker_thread(self._address, self._unstarted_workers.pop(0))
        self._words[POOL_LAUNCHER] = load_resident_kernel(launch_on_pool)


def _is_forked_process() -> bool:
    """Detect a fork from before this module was imported."""
    with contextlib.suppress(OSError):
        flags = Path("/proc/self/stat").read_bytes().rpartition(b")")[2].split()[6]
        return bool(int(flags) & _PF_FORKNOEXEC)
    return False


def _is_gnu_openmp_loaded() -> bool:
    with contextlib.suppress(OSError):
        return b"libgomp" in Path("/proc/self/maps").read_bytes()
    return sys.platform == "linux"


SHARED_THREADS = _SharedThreads()

if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=SHARED_THREADS.reset_state)
