"""The layout of a workspace, on which compiled code and its Python side agree.

A workspace has a row of 64-bit words for the calling thread, followed by a row for each worker of a parallel loop. Each
row ends in its slots: an address and a capacity in bytes for each temporary buffer. The fields are plain integers,
which Numba treats as constants.
"""

from enum import IntEnum

MAX_FAULT_VALUES = 4
ROW_ALIGNMENT_WORDS = 16

HOST_CALLBACK = 0
"""The code that calls the Python object `REQUEST_HANDLER`, and appends its exception to the list `EXCEPTIONS`."""
REQUEST_HANDLER = 1
EXCEPTIONS = 2
ROW_BYTES = 3
THREAD_COUNT = 4
FUNCTION_TABLE = 5
"""The addresses of the functions that are called rather than inlined."""
CALLEE_ROW = 6
CALL_DEPTH = 7
FAULT = 8
"""One plus the index of the failed check in the error table. The check's values follow."""
SIGNATURE_TABLE = 13
SIGNATURE_MISMATCH = 14
THREAD_POOL = 15

# Other threads write the next fields, so these have cache lines of their own.
NEXT_ITERATION = 16
END_ITERATION = 17
ACTIVE_WORKERS = 18
CANCELLATION_FLAG = 24
"""`CANCELLED` once the workers of this row's parallel loop must stop, and otherwise zero."""
CANCELLED = -1

TASK = 32
TASK_FRAME = 33
TEAM_SIZE = 34
CHUNK_SIZE = 35
WORKER_INDEX = 36
CHUNK_START = 37
CHUNK_STOP = 38
TASK_STATUS = 39
STACK_LIMIT = 40
"""Zero until the thread that runs on this row has requested its own limit."""
REQUEST = 41
"""Two operands follow. The response overwrites it."""
POLL_ADDRESS = 44
"""The word that long loops poll: CPython's eval breaker on the calling thread, a `CANCELLATION_FLAG` on any other."""
CALLER_THREAD = 45
CALL_COUNT = 46
NEXT_TRIM_CALL = 47
"""The value of `CALL_COUNT` at which to send `Request.TRIM_MEMORY`."""
PRANGE_LAUNCHER = 48
LOOP_WORK = 49
"""The estimated work of the current parallel loop, as the number of threads that it could amortize."""
FIRST_SLOT = 50


class Request(IntEnum):
    GROW_SLOT = 0
    ALLOCATE = 1
    ADD_CALLEE_ROW = 2
    GET_STACK_LIMIT = 3
    CALL_EXTERN = 4
    RELEASE = 5
    HANDLE_SIGNALS = 6
    TRIM_MEMORY = 7
