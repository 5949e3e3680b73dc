"""Starting a loop's workers through mailboxes, in the two cases where its `prange` cannot be used.

- Where Numba's threading layer is unsafe, the workers are threads of nestjit's own.
- Numba creates a TBB arena for each `prange`, which takes about 8 microseconds and can double the time of a short loop.
  The workers of such a loop are tasks on the same TBB threads, and poll briefly for another loop before they return.

The caller posts the loop to each worker's mailbox, and withdraws it from any worker that has not started by the time
that the iterations run out.
"""

import ctypes
import threading

from llvmlite import ir

from nestjit.backend.intrinsics.cpu_state import spin_pause
from nestjit.backend.intrinsics.words import (
    atomic_exchange,
    atomic_load,
    call_indirect,
    compare_and_swap,
    declare_c_function,
    fail_if_nonzero,
    load_word,
)
from nestjit.backend.kernel import resident_kernel
from nestjit.backend.loader import load_resident_kernel
from nestjit.runtime.blocks import view_words
from nestjit.runtime.parallel_loops import POOL_SPAWN_TASK, SPINS_PER_YIELD, run_task, yield_thread
from nestjit.runtime.workspace_layout import LOOP_WORK, PRANGE_LAUNCHER, TEAM_SIZE, THREAD_POOL
from nestjit.target.cost_model import UNLIMITED_THREAD_COUNT

MAILBOX_BYTES = 128
"""Mailbox `n` of the pool belongs to worker `n`. The calling thread is worker 0, and needs none."""
MAILBOX_STATE, MAILBOX_WORKER_INDEX, MAILBOX_LOCK = range(3)
IDLE, BUSY, ASLEEP = range(3)
"""The states of a mailbox. Any other value is the address of a workspace whose loop has been posted."""
THREAD_SPIN_COUNT = 1 << 15
"""About a millisecond."""
TASK_SPIN_COUNT = 1 << 12
"""About a tenth of a millisecond, during which the TBB thread is not available to other code."""
MIN_PRANGE_WORK = UNLIMITED_THREAD_COUNT
"""The `LOOP_WORK` from which starting a `prange` and waking its threads, up to 40 microseconds, costs 2% or less."""

# CPython's locks are a portable way to sleep and wake without the GIL.
_acquire_lock = declare_c_function("PyThread_acquire_lock")
_release_lock = declare_c_function("PyThread_release_lock")
_get_numba_thread_count = declare_c_function("get_num_threads", ir.IntType(32))


@resident_kernel
def _run_worker_loop(mailbox: int) -> None:
    """Poll for a while after each loop, since another usually follows. Then a thread sleeps, and a task returns."""
    lock, spin_count = load_word(mailbox, MAILBOX_LOCK), 0
    max_spin_count = TASK_SPIN_COUNT  # A conditional expression could fall back to Numba's slower front end.
    if lock:
        max_spin_count = THREAD_SPIN_COUNT
    while True:
        state = atomic_load(mailbox, MAILBOX_STATE)
        spin_count += 1
        if state > ASLEEP:
            if compare_and_swap(mailbox, MAILBOX_STATE, state, BUSY):
                run_task(state, load_word(mailbox, MAILBOX_WORKER_INDEX))
                atomic_exchange(mailbox, MAILBOX_STATE, IDLE)
                spin_count = 0
        elif spin_count % SPINS_PER_YIELD:
            spin_pause()
        elif spin_count < max_spin_count:
            yield_thread()
        elif compare_and_swap(mailbox, MAILBOX_STATE, IDLE, ASLEEP):
            if not lock:
                return
            _acquire_lock(lock, 1)
            spin_count = 0


@resident_kernel
def launch_on_pool(workspace: int) -> None:
    """Run the loop on the workers. On TBB, use its `prange` instead if it is long and no task is already polling."""
    pool = load_word(workspace, THREAD_POOL)
    spawn_task, is_long = load_word(pool, POOL_SPAWN_TASK), load_word(workspace, LOOP_WORK) >= MIN_PRANGE_WORK
    if spawn_task and is_long and atomic_load(pool + MAILBOX_BYTES, MAILBOX_STATE) == ASLEEP:
        fail_if_nonzero(call_indirect(load_word(workspace, PRANGE_LAUNCHER), workspace, 0))
        return
    end = pool + min(load_word(workspace, TEAM_SIZE), _get_numba_thread_count()) * MAILBOX_BYTES
    for mailbox in range(pool + MAILBOX_BYTES, end, MAILBOX_BYTES):
        if atomic_exchange(mailbox, MAILBOX_STATE, workspace) == ASLEEP:
            if spawn_task:
                call_indirect(spawn_task, _run_worker_loop, mailbox, 0, 0, 0)
            else:
                _release_lock(load_word(mailbox, MAILBOX_LOCK))
    run_task(workspace, 0)
    for mailbox in range(pool + MAILBOX_BYTES, end, MAILBOX_BYTES):
        spin_count = 0
        compare_and_swap(mailbox, MAILBOX_STATE, workspace, IDLE)
        while atomic_load(mailbox, MAILBOX_STATE) == BUSY:
            spin_count += 1
            spin_pause()
            if spin_count % SPINS_PER_YIELD == 0:
                yield_thread()


def call_python_api(name: str, *arguments: int) -> int:
    prototype = ctypes.PYFUNCTYPE(ctypes.c_size_t, *[ctypes.c_size_t] * len(arguments))
    return int(prototype((name, ctypes.pythonapi))(*arguments))


def initialize_task_mailbox(pool_address: int, worker_index: int) -> None:
    view_words(pool_address + worker_index * MAILBOX_BYTES, MAILBOX_LOCK + 1)[:] = ASLEEP, worker_index, 0


def start_worker_thread(pool_address: int, worker_index: int) -> None:
    mailbox, lock = pool_address + worker_index * MAILBOX_BYTES, call_python_api("PyThread_allocate_lock")
    call_python_api("PyThread_acquire_lock", lock, 1)
    view_words(mailbox, MAILBOX_LOCK + 1)[:] = IDLE, worker_index, lock
    prototype = ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.c_int64, ctypes.c_int64)
    run_worker_loop = prototype(load_resident_kernel(_run_worker_loop))
    threading.Thread(target=run_worker_loop, args=(mailbox, 0), name=f"nestjit-{worker_index}", daemon=True).start()
