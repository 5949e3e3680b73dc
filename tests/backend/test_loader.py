import gc
import sys
import weakref

import numpy as np
import pytest

import nestjit
from nestjit.backend.kernel import Kernel, KernelKind
from tests.processes import run_python

MEASURE_GROWTH = """
    import ctypes, gc, nestjit
    from pathlib import Path

    def measure_bytes():
        gc.collect()
        ctypes.CDLL(None).malloc_trim(0)
        mappings = [line.split() for line in Path("/proc/self/maps").read_text().splitlines()]
        bounds = [[int(address, 16) for address in fields[0].split("-")] for fields in mappings if "x" in fields[1]]
        return 4096 * int(Path("/proc/self/statm").read_text().split()[1]), sum(end - start for start, end in bounds)

    def compile_functions(addends):
        for addend in addends:
            body = f"%c = arith.constant {addend} : i64  %r = arith.addi %x, %c : i64  return %r : i64"
            assert nestjit.jit("func.func @f(%x: i64) -> i64 {" + body + "}")(1) == addend + 1
            gc.collect()

    compile_functions(range(10))
    before = measure_bytes()
    compile_functions(range(100, 130))
    print(*((after - before) // 30 for before, after in zip(before, measure_bytes())))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_dropping_a_function_frees_its_machine_code_and_compiler_state(tmp_path):
    resident_bytes, executable_bytes = map(int, run_python(MEASURE_GROWTH, NESTJIT_CACHE_DIR=tmp_path).split())
    assert resident_bytes < 30_000
    assert executable_bytes == 0


def test_a_function_is_freed_without_the_cycle_collector_and_leaves_no_kernel():
    def count_emitted_kernels():
        gc.collect()
        return sum(type(each) is Kernel and each.kind is KernelKind.EMITTED for each in gc.get_objects())

    initial_count = count_emitted_kernels()
    function = nestjit.jit("example:linear_relu")
    function(np.ones((200, 300), "f"), np.ones((500, 300), "f"), np.ones(500, "f"))
    [executable] = map(weakref.ref, function._executables.values())
    del function
    assert executable() is None
    assert count_emitted_kernels() <= initial_count


def test_dropping_a_function_does_not_unload_an_equal_one():
    text = "func.func @main(%x: f32) -> f32 { %r = arith.negf %x : f32  return %r : f32 }"
    first, second = nestjit.jit(text).compile(), nestjit.jit(text).compile()
    del first
    gc.collect()
    assert second(2) == -2
