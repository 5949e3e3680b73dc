import importlib.metadata
import os
import platform
import subprocess
import sys

import pytest

from tests.compiling import EXAMPLES
from tests.processes import run_python

HAS_TBB = any(importlib.metadata.distributions(name="tbb"))
LAYERS = ["tbb"] * HAS_TBB + ["omp", "workqueue"]
DEFINE_FUNCTION = """
    import ctypes, threading, time
    import numba, numpy as np, nestjit
    text = "func.func @main(%x: T) -> T { %r = arith.addf %x, %x : T  return %r : T }".replace("T", "tensor<?xf32>")
    function, subnormals = nestjit.jit(text), np.full(1 << 20, 77, np.int32).view(np.float32)
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="requires fork")
@pytest.mark.parametrize("layer", LAYERS)
def test_threads_forks_and_process_pools(layer):
    environment = os.environ | {"NUMBA_THREADING_LAYER": layer, "NUMBA_NUM_THREADS": "3"}
    command = [sys.executable, "-m", "tests.runtime.sharing", "loky" if layer == "tbb" else "threading"]
    subprocess.run(command, env=environment, cwd=EXAMPLES.parent, check=True, timeout=300)


@pytest.mark.skipif(not HAS_TBB, reason="requires the tbb wheel")
def test_the_default_layer_is_tbb_and_needs_no_pool():
    source = (
        DEFINE_FUNCTION
        + """
    function(subnormals)
    print(numba.threading_layer(), threading.active_count())
    """
    )
    assert run_python(source, NUMBA_THREADING_LAYER="default", NUMBA_NUM_THREADS=2, LD_LIBRARY_PATH="") == "tbb 1"


@pytest.mark.parametrize("layer", LAYERS)
def test_set_num_threads_limits_the_threads_that_run_iterations(layer):
    source = (
        DEFINE_FUNCTION
        + """
    from nestjit.runtime.workspace_layout import POLL_ADDRESS
    numba.set_num_threads(1)
    [executable] = function.compile()._executables.values()
    poll_addresses = set()
    for _ in range(100):
        function(subnormals)
        poll_addresses.update(executable.workspace.teams[0][:, POLL_ADDRESS].tolist())
    print(len(poll_addresses - {0}))  # A row that another thread has run on polls another address.
    """
    )
    assert run_python(source, NUMBA_THREADING_LAYER=layer, NUMBA_NUM_THREADS=2) == "1"


@pytest.mark.skipif((sys.platform, platform.machine()) != ("linux", "x86_64"), reason="uses glibc's fenv_t for x86-64")
@pytest.mark.parametrize("layer", LAYERS)
def test_the_floating_point_mode_of_the_caller_is_ignored_and_preserved(layer):
    source = (
        DEFINE_FUNCTION
        + """
    libm, environment = ctypes.CDLL("libm.so.6"), (ctypes.c_uint32 * 8)()
    libm.fegetenv(environment)
    environment[7] |= 0x8040  # MXCSR's flush-to-zero and denormals-are-zero bits, which new threads inherit.
    libm.fesetenv(environment)
    results = {int(bits) for _ in range(20) for bits in np.unique(function(subnormals).view(np.int32))}
    print(results, (subnormals + subnormals).view(np.int32).max())
    """
    )
    assert run_python(source, NUMBA_THREADING_LAYER=layer, NUMBA_NUM_THREADS=2) == "{154} 0"


@pytest.mark.skipif(not HAS_TBB or os.process_cpu_count() < 2, reason="requires the tbb wheel and 2 CPUs")
def test_a_long_loop_starts_its_prange_and_a_short_one_spawns_a_task_also_after_a_fork():
    source = (
        DEFINE_FUNCTION
        + """
    import os
    from nestjit.runtime import parallel_loops, thread_pool, threading_layer
    from nestjit.runtime.blocks import view_words

    pool = function.compile() and threading_layer.SHARED_THREADS.prepare()
    words, mailbox = view_words(pool, 3), view_words(pool + thread_pool.MAILBOX_BYTES, 1)
    prototype = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * 5)
    spawn_task, spawns = prototype(int(words[parallel_loops.POOL_SPAWN_TASK])), []
    recorder = prototype(lambda *arguments: (spawns.append(None), spawn_task(*arguments))[1])
    words[parallel_loops.POOL_SPAWN_TASK] = ctypes.cast(recorder, ctypes.c_void_p).value
    for size in (1 << 26, 1 << 17, 1 << 26, 1 << 17):
        assert (function(np.ones(size, "f")) == 2).all()
        print(len(spawns), flush=True)
        while mailbox[thread_pool.MAILBOX_STATE] != thread_pool.ASLEEP:
            time.sleep(0.001)
        if (child := os.fork()) == 0:
            os._exit(0)
        os.waitpid(child, 0)
    """
    )
    output = run_python(source, timeout_seconds=120, NUMBA_THREADING_LAYER="tbb", NUMBA_NUM_THREADS=2)
    assert output.split() == ["0", "1", "1", "2"]
