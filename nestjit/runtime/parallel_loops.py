"""Running a parallel loop.

The loop body is a kernel of its own, and a `numba.prange` only starts that kernel on each thread. The `prange` is thus
the same for every loop, and Numba's slow parallel pipeline runs once. Each worker starts on its own range of the
iterations, for locality, and then steals chunks from the other ranges, which compensates for a busy core.
"""

import os
from typing import Any

from llvmlite import ir

from nestjit.backend.intrinsics.cpu_state import reset_float_mode, restore_float_mode, spin_pause
from nestjit.backend.intrinsics.definition import WORD, CodegenContext, define_intrinsic
from nestjit.backend.intrinsics.words import (
    atomic_add,
    atomic_exchange,
    atomic_load,
    call_indirect,
    compare_and_swap,
    create_frame,
    declare_c_function,
    fail_if_nonzero,
    load_word,
    store_word,
)
from nestjit.backend.kernel import resident_kernel
from nestjit.runtime.intrinsics import poll_interrupt
from nestjit.runtime.workspace_layout import (
    ACTIVE_WORKERS,
    CALLER_THREAD,
    CANCELLATION_FLAG,
    CANCELLED,
    CHUNK_SIZE,
    CHUNK_START,
    CHUNK_STOP,
    END_ITERATION,
    LOOP_WORK,
    NEXT_ITERATION,
    POLL_ADDRESS,
    PRANGE_LAUNCHER,
    ROW_BYTES,
    STACK_LIMIT,
    TASK,
    TASK_FRAME,
    TASK_STATUS,
    TEAM_SIZE,
    THREAD_COUNT,
    THREAD_POOL,
    WORKER_INDEX,
)

POOL_IS_BUSY, POOL_LAUNCHER, POOL_SPAWN_TASK = range(3)
"""The words at `THREAD_POOL`. The threads run one loop at a time. `thread_pool.py` uses the other two, if nonzero."""
CHUNKS_PER_WORKER = 32
SPINS_PER_YIELD = 128
ONCE_NOT_STARTED, ONCE_RUNNING, ONCE_DONE = range(3)

get_thread_id = declare_c_function("PyThread_get_thread_ident")
yield_thread = declare_c_function("SwitchToThread" if os.name == "nt" else "sched_yield")


@resident_kernel
def _wait_for_workers(workspace: int) -> None:
    """Keep handling signals while other threads finish, which a wait inside the threading layer would not."""
    spin_count = 0
    while atomic_load(workspace, ACTIVE_WORKERS):
        poll_interrupt(workspace)
        spin_pause()
        spin_count += 1
        if spin_count % SPINS_PER_YIELD == 0:
            yield_thread()


@resident_kernel
def run_task(workspace: int, worker_index: int) -> None:
    """Store the task's status in the worker's row, and never fail: an exception in a `prange` can be lost."""
    worker = workspace + (worker_index + 1) * load_word(workspace, ROW_BYTES)
    # TBB gives even the calling thread the floating-point mode that it captured when it created its task group.
    float_mode = reset_float_mode()
    if get_thread_id() == load_word(workspace, CALLER_THREAD):
        store_word(worker, POLL_ADDRESS, load_word(workspace, POLL_ADDRESS))
        status = call_indirect(load_word(worker, TASK), worker, load_word(worker, TASK_FRAME))
        if status == 0:
            status = call_indirect(_wait_for_workers, workspace, 0)
        if status != 0:
            atomic_exchange(workspace, CANCELLATION_FLAG, CANCELLED)
        store_word(worker, TASK_STATUS, status)
    else:
        atomic_add(workspace, ACTIVE_WORKERS, 1)
        store_word(worker, POLL_ADDRESS, workspace + 8 * CANCELLATION_FLAG)
        store_word(worker, TASK_STATUS, call_indirect(load_word(worker, TASK), worker, load_word(worker, TASK_FRAME)))
        atomic_add(workspace, ACTIVE_WORKERS, -1)
    restore_float_mode(float_mode)


@resident_kernel
def _run_team(workspace: int, launcher: int, task: int, frame: int, iteration_count: int, max_threads: int) -> None:
    team_size = min(load_word(workspace, THREAD_COUNT), iteration_count, max(max_threads, 1))
    row_bytes = load_word(workspace, ROW_BYTES)
    store_word(workspace, TEAM_SIZE, team_size)
    store_word(workspace, CALLER_THREAD, get_thread_id())
    if load_word(workspace, CANCELLATION_FLAG):
        store_word(workspace, CANCELLATION_FLAG, 0)
    for worker_index in range(team_size):
        worker = workspace + (worker_index + 1) * row_bytes
        store_word(worker, TASK_STATUS, 0)
        store_word(worker, STACK_LIMIT, 0)
        store_word(worker, TASK, task)
        store_word(worker, TASK_FRAME, frame)
        store_word(worker, TEAM_SIZE, team_size)
        store_word(worker, WORKER_INDEX, worker_index)
        store_word(worker, CHUNK_SIZE, max(1, iteration_count // (team_size * CHUNKS_PER_WORKER)))
        quotient, remainder = iteration_count // team_size, iteration_count % team_size
        store_word(worker, NEXT_ITERATION, quotient * worker_index + remainder * worker_index // team_size)
        store_word(worker, END_ITERATION, quotient * (worker_index + 1) + remainder * (worker_index + 1) // team_size)
    pool = load_word(workspace, THREAD_POOL)
    if team_size > 1 and compare_and_swap(pool, POOL_IS_BUSY, 0, 1):
        store_word(workspace, PRANGE_LAUNCHER, launcher)
        store_word(workspace, LOOP_WORK, max_threads)
        if load_word(pool, POOL_LAUNCHER):
            launcher = load_word(pool, POOL_LAUNCHER)
        status = call_indirect(launcher, workspace, 0)
        atomic_exchange(pool, POOL_IS_BUSY, 0)
        fail_if_nonzero(status)
    elif team_size > 0:
        run_task(workspace, 0)
    for worker_index in range(team_size):
        fail_if_nonzero(load_word(workspace + (worker_index + 1) * row_bytes, TASK_STATUS))


@resident_kernel
def _claim_chunk(worker: int) -> None:
    team_size, worker_index = load_word(worker, TEAM_SIZE), load_word(worker, WORKER_INDEX)
    chunk_size = load_word(worker, CHUNK_SIZE)
    for distance in range(team_size):
        victim = worker + ((worker_index + distance) % team_size - worker_index) * load_word(worker, ROW_BYTES)
        start = atomic_add(victim, NEXT_ITERATION, chunk_size)
        store_word(worker, CHUNK_START, start)
        store_word(worker, CHUNK_STOP, min(start + chunk_size, load_word(victim, END_ITERATION)))
        if start < load_word(victim, END_ITERATION):
            return


@define_intrinsic(lambda *_: None, callees=[_run_team])
def launch_parallel_loop(
    context: CodegenContext,
    launcher: Any,
    task: Any,
    workspace: Any,
    iteration_count: Any,
    max_threads: Any,
    *arguments: Any,
) -> None:
    """Run `task(worker, *arguments)` on up to `max_threads` threads, which share `iteration_count` iterations."""
    frame = create_frame(context, arguments)
    _run_team.emit_call(context, workspace, launcher, task, frame, iteration_count, max_threads)


@define_intrinsic(lambda *_: None, callees=[run_task])
def run_worker(context: CodegenContext, workspace: Any, worker_index: Any) -> None:
    """The body of the `prange`. Numba's own pipeline compiles that, and can call an intrinsic but not a kernel."""
    run_task.emit_call(context, workspace, worker_index)


@define_intrinsic(lambda _: int)
def get_team_size(context: CodegenContext, workspace: Any) -> ir.Value:
    return load_word.build(context, workspace, TEAM_SIZE)


@define_intrinsic(lambda _: bool, callees=[_claim_chunk])
def claim_chunk(context: CodegenContext, worker: Any) -> ir.Value:
    """Take the iterations from `get_chunk_start(worker)` to `get_chunk_stop(worker)`. Return False if none is left."""
    _claim_chunk.emit_call(context, worker)
    return context.builder.icmp_signed(
        "<", get_chunk_start.build(context, worker), get_chunk_stop.build(context, worker)
    )


@define_intrinsic(lambda _: int)
def get_chunk_start(context: CodegenContext, worker: Any) -> ir.Value:
    return load_word.build(context, worker, CHUNK_START)


@define_intrinsic(lambda _: int)
def get_chunk_stop(context: CodegenContext, worker: Any) -> ir.Value:
    return load_word.build(context, worker, CHUNK_STOP)


@resident_kernel
def _acquire_once_flag(flags: int, index: int, is_owner_address: int) -> None:
    store_word(is_owner_address, 0, compare_and_swap(flags, index, ONCE_NOT_STARTED, ONCE_RUNNING) + 0)
    while not load_word(is_owner_address, 0) and atomic_load(flags, index) != ONCE_DONE:
        spin_pause()


@define_intrinsic(lambda *_: bool, callees=[_acquire_once_flag])
def begin_once(context: CodegenContext, flags: Any, index: Any) -> ir.Value:
    """Return True to the one thread that must do the work, and False to the others once it is done."""
    builder, is_owner_address = context.builder, create_frame(context, [0])
    is_pending = builder.icmp_signed("!=", atomic_load.build(context, flags, index), WORD(ONCE_DONE))
    with builder.if_then(is_pending, likely=False):
        _acquire_once_flag.emit_call(context, flags, index, is_owner_address)
    return builder.icmp_signed("!=", load_word.build(context, is_owner_address, 0), WORD(0))


@define_intrinsic(lambda *_: None)
def end_once(context: CodegenContext, flags: Any, index: Any) -> None:
    atomic_exchange.build(context, flags, index, ONCE_DONE)
