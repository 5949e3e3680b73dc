"""The kernels that every parallel function needs. As a script, it compiles them into the cache."""

import numba

from nestjit.backend.kernel import launcher
from nestjit.backend.loader import has_code, load_resident_kernel
from nestjit.backend.precompilation import start_precompilation
from nestjit.runtime.host_callback import call_host
from nestjit.runtime.parallel_loops import begin_once, claim_chunk, get_team_size, launch_parallel_loop, run_worker
from nestjit.runtime.thread_pool import launch_on_pool
from nestjit.runtime.trampoline import enter_function


@launcher
def launch_with_prange(workspace: int) -> None:
    # Each emitted launcher has this bytecode, and so shares the machine code.
    for thread in numba.prange(get_team_size(workspace)):
        run_worker(workspace, thread)


def precompile_resident_kernels() -> None:
    """In an empty cache they take a sixth of a network's compile time, which another core can spend meanwhile."""
    if not has_code(launch_with_prange):
        start_precompilation(__name__)


if __name__ == "__main__":
    callees = [*launch_parallel_loop.callees, *claim_chunk.callees, *begin_once.callees]
    for kernel in (launch_with_prange, *callees, launch_on_pool, call_host, enter_function):
        load_resident_kernel(kernel)
