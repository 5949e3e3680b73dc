"""The one module that emitted Python imports. Only `require_version` is stable across releases."""

from math import inf, nan

from nestjit.backend.intrinsics.indices import ceildiv
from nestjit.backend.intrinsics.masked_memory import masked_load, masked_store
from nestjit.backend.intrinsics.memory import (
    compiler_barrier,
    gather,
    gather_windows,
    load,
    prefetch,
    store,
    store_nontemporal,
)
from nestjit.backend.intrinsics.shuffles import ShuffleMask, shuffle
from nestjit.backend.intrinsics.values import ELEMENTWISE, all_lanes, as_index, broadcast, constant, reduce_lanes
from nestjit.backend.kernel import cold_kernel, compact_kernel, kernel, large_kernel, launcher, vector_kernel
from nestjit.ir.errors import UnsupportedError
from nestjit.ir.types import BF16, F16, F32, F64, I1, I8, I16, I32, I64, I128
from nestjit.loop_ir.ast import VectorType
from nestjit.runtime.counters import count_work, start_clock, stop_clock
from nestjit.runtime.intrinsics import (
    allocate_buffer,
    call_extern,
    call_function,
    check,
    poll_interrupt,
    release_buffer,
    reserve_buffer,
)
from nestjit.runtime.parallel_loops import (
    begin_once,
    claim_chunk,
    end_once,
    get_chunk_start,
    get_chunk_stop,
    get_team_size,
    launch_parallel_loop,
    run_worker,
)
from nestjit.support.version import VERSION
lazy from nestjit.api.standalone import StandaloneFunction

__all__ = [
    "ShuffleMask",
    "StandaloneFunction",
    "all_lanes",
    "allocate_buffer",
    "as_index",
    "begin_once",
    "broadcast",
    "call_extern",
    "call_function",
    "ceildiv",
    "check",
    "claim_chunk",
    "cold_kernel",
    "compact_kernel",
    "compiler_barrier",
    "constant",
    "count_work",
    "end_once",
    "gather",
    "gather_windows",
    "get_chunk_start",
    "get_chunk_stop",
    "get_team_size",
    "inf",
    "kernel",
    "large_kernel",
    "launch_parallel_loop",
    "launcher",
    "load",
    "masked_load",
    "masked_store",
    "nan",
    "poll_interrupt",
    "prefetch",
    "reduce_lanes",
    "release_buffer",
    "require_version",
    "reserve_buffer",
    "run_worker",
    "shuffle",
    "start_clock",
    "stop_clock",
    "store",
    "store_nontemporal",
    "vector_kernel",
    "vector_type",
]


def require_version(version: str) -> None:
    """Raise `UnsupportedError` unless this is the release of nestjit that emitted the calling module."""
    if version != VERSION:
        raise UnsupportedError(
            f"this module was emitted by nestjit {version}, but nestjit {VERSION} is installed; "
            "emit it again from its MLIR with `nestjit emit`"
        )


def vector_type(element: VectorType, rows: int, lanes: int) -> VectorType:
    return VectorType(element.element_type, rows, lanes)


globals().update({str(element): VectorType(element) for element in (I1, I8, I16, I32, I64, I128, F16, BF16, F32, F64)})
globals().update(ELEMENTWISE)
