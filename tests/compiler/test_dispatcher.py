import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import nestjit
from tests.processes import run_python

COUNTING_COPY = """
memref.global "private" @calls : memref<1xi32> = dense<10>
func.func @main(%source: memref<?xi32>, %target: memref<?xi32>) -> i32 {
  %c0 = arith.constant 0 : index
  %one = arith.constant 1 : i32
  %size = memref.dim %source, %c0 : memref<?xi32>
  affine.for %i = 0 to %size {
    %value = affine.load %source[%i] : memref<?xi32>
    %next = arith.addi %value, %one : i32
    affine.store %next, %target[%i] : memref<?xi32>
  }
  %calls = memref.get_global @calls : memref<1xi32>
  %previous = memref.load %calls[%c0] : memref<1xi32>
  %count = arith.addi %previous, %one : i32
  memref.store %count, %calls[%c0] : memref<1xi32>
  return %count : i32
}"""


def create_disjoint_arguments():
    return np.zeros(5, np.int32), np.zeros(5, np.int32)


def test_all_executables_share_the_globals():
    function, memory = nestjit.jit(COUNTING_COPY), np.zeros(6, np.int32)
    counts = [
        function(memory[:-1], memory[1:]),
        function(*create_disjoint_arguments()),
        function(memory[:-1], memory[1:]),
    ]
    assert len(function._executables) == 2
    assert (counts, memory.tolist()) == ([11, 12, 13], [0, 1, 2, 3, 4, 5])


def test_profiling_and_releasing_memory_leave_the_globals_unchanged():
    function = nestjit.jit(COUNTING_COPY)
    assert function(*create_disjoint_arguments()) == 11
    function.profile(*create_disjoint_arguments())
    function.release_memory()
    assert function(*create_disjoint_arguments()) == 12


def test_threads_that_compile_concurrently_share_the_globals():
    function = nestjit.jit(COUNTING_COPY)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: function.compile(), range(4)))
        assert [pool.submit(function, *create_disjoint_arguments()).result() for _ in range(4)] == [11, 12, 13, 14]


def test_an_overlap_error_from_an_extern_does_not_repeat_the_call():
    copy = nestjit.jit(
        "func.func @main(%a: T, %b: T) { linalg.copy ins(%a : T) outs(%b : T) return }".replace("T", "memref<5xi32>")
    )
    calls, memory = [], np.zeros(6, np.int32)

    def copy_with_overlap():
        calls.append(None)
        copy(memory[1:], memory[:-1])

    text = "func.func private @hook()\n" + COUNTING_COPY.replace("  return", "  call @hook() : () -> ()\n  return")
    with pytest.raises(nestjit.ArgumentError, match="overlap"):
        nestjit.jit(text, externs={"hook": copy_with_overlap})(*create_disjoint_arguments())
    assert len(calls) == 1


FORK_WHILE_COMPILING = """
    import gc, os, signal, threading
    import nestjit
    from nestjit.backend import loader

    function = nestjit.jit("func.func @main(%x: i32) -> i32 { %r = arith.muli %x, %x : i32  return %r : i32 }")
    is_compiling, translate_kernel = threading.Event(), loader.translate_kernel
    loader.translate_kernel = lambda *arguments: (is_compiling.set(), translate_kernel(*arguments))[1]
    threading.Thread(target=function.compile).start()
    is_compiling.wait()
    if (child := os.fork()) == 0:
        signal.alarm(120)
        os._exit(not (function(7) == 49 and gc.isenabled()))
    print(os.waitpid(child, 0)[1])
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="requires fork")
def test_a_child_that_is_forked_during_compilation_can_call_the_function(tmp_path):
    assert run_python(FORK_WHILE_COMPILING, NESTJIT_CACHE_DIR=tmp_path) == "0"
