"""The entry into compiled code from other machine code, which may run on several threads and may not hold the GIL."""

import ctypes
from typing import NoReturn

import numpy as np

from nestjit.backend.intrinsics.cpu_state import reset_float_mode, restore_float_mode
from nestjit.backend.intrinsics.words import (
    atomic_exchange,
    call_indirect,
    compare_and_swap,
    declare_c_function,
    fail_if_nonzero,
    load_word,
    store_word,
)
from nestjit.backend.kernel import resident_kernel
from nestjit.backend.loader import load_resident_kernel
from nestjit.runtime.executable import Executable
from nestjit.runtime.threading_layer import get_max_thread_count
from nestjit.runtime.trampoline import ENTRY_POINT, FRAME_ADDRESS
from nestjit.runtime.workspace_layout import POLL_ADDRESS, SIGNATURE_TABLE, STACK_LIMIT, THREAD_COUNT

# The table has a row for each workspace, on a cache line of its own. The last row has no workspace.
_IS_BUSY, _WORKSPACE, _NO_INTERRUPT, _ROW_WORDS = 0, 1, 2, 16
NO_WORKSPACE = -1

_get_thread_state = declare_c_function("PyThreadState_GetUnchecked")
_release_gil, _acquire_gil = declare_c_function("PyEval_SaveThread"), declare_c_function("PyEval_RestoreThread")


@resident_kernel
def _enter_natively(table: int, frame: int) -> None:
    row, index = table, 0
    store_word(frame, 0, NO_WORKSPACE)
    while not compare_and_swap(row, _IS_BUSY, 0, 1):
        row, index = row + 8 * _ROW_WORDS, index + 1
        fail_if_nonzero((load_word(row, _WORKSPACE) == 0) + 0)
    workspace = load_word(row, _WORKSPACE)
    signature_table = load_word(workspace, SIGNATURE_TABLE)
    store_word(frame, 0, load_word(load_word(signature_table, FRAME_ADDRESS), 0))
    store_word(workspace, STACK_LIMIT, 0)
    store_word(workspace, POLL_ADDRESS, row + 8 * _NO_INTERRUPT)
    # A worker thread takes the GIL to allocate memory.
    thread_state = _get_thread_state() if load_word(workspace, THREAD_COUNT) > 1 else 0
    if thread_state:
        _release_gil()
    float_mode = reset_float_mode()
    status = call_indirect(load_word(signature_table, ENTRY_POINT), workspace, frame)
    restore_float_mode(float_mode)
    if thread_state:
        _acquire_gil(thread_state)
    store_word(frame, 0, index)
    fail_if_nonzero(status)
    atomic_exchange(row, _IS_BUSY, 0)


class NativeEntry:
    """`function(table_address, address of a pointer to the frame)` runs the executable, and returns 0 on success.

    The frame has one spare word, and then the entry kernel's arguments and outputs. After a failure, that word is the
    index for `raise_failure`, or `NO_WORKSPACE` if nothing ran because other threads hold all workspaces.
    """

    def __init__(self, executable: Executable) -> None:
        self._executable = executable
        self._workspaces = [executable.create_workspace() for _ in range(get_max_thread_count() + 1)]
        self._table = np.zeros((len(self._workspaces) + 1, _ROW_WORDS), np.int64)
        self._table[:-1, _WORKSPACE] = [workspace.address for workspace in self._workspaces]
        self.table_address = self._table.ctypes.data
        prototype = ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.c_int64, ctypes.c_int64)
        self.function = prototype(load_resident_kernel(_enter_natively))

    def raise_failure(self, index: int) -> NoReturn:
        error = self._executable.take_error(self._workspaces[index])
        self._workspaces[index] = self._executable.create_workspace()
        self._table[index, _WORKSPACE] = self._workspaces[index].address
        self._table[index, _IS_BUSY] = 0
        raise error
