"""A process that fills the kernel cache on an idle core. A thread could not, since Numba needs the GIL."""

import atexit
import contextlib
import os
import sys
lazy from subprocess import DEVNULL, Popen, TimeoutExpired

from nestjit.support.cache_directory import get_cache_directory
from nestjit.target.host import get_host_target

_TIMEOUT_SECONDS = 3
_SCRIPT = "import gc, os, runpy, sys; gc.disable(); runpy.run_module(sys.argv[1], run_name='__main__'); os._exit(0)"
"""Garbage collection and finalization would take a quarter of the time."""

_processes: list[Popen[bytes]] = []
"""At most one."""


def start_precompilation(module_name: str) -> None:
    """Run the module `module_name` as a script, unless that would not save time."""
    if _processes or get_host_target().core_count == 1 or not sys.executable or hasattr(sys, "frozen"):
        return
    with contextlib.suppress(OSError):
        (directory := get_cache_directory()).mkdir(parents=True, exist_ok=True, mode=0o700)
        if os.access(directory, os.W_OK):
            search_path = os.pathsep.join(map(os.path.abspath, sys.path))
            # The threads of OpenBLAS would spin on this process's core after their start.
            environment = os.environ | {"PYTHONPATH": search_path, "OPENBLAS_NUM_THREADS": "1"}
            command = sys.executable, "-P", "-c", _SCRIPT, module_name
            _processes.append(Popen(command, stdin=DEVNULL, stdout=DEVNULL, stderr=DEVNULL, env=environment))


def is_precompiling() -> bool:
    return bool(_processes)


@atexit.register
def wait_for_precompilation() -> None:
    """If the process has failed, its kernels are simply missing from the cache."""
    for process in list(_processes):
        with contextlib.suppress(TimeoutExpired):
            process.wait(_TIMEOUT_SECONDS)
        process.kill()
        process.wait()
    _processes.clear()
