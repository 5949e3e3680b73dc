"""The memory that a function retains between calls."""

import time
import weakref

import numpy as np

import nestjit
from nestjit.runtime import idle_memory
from nestjit.runtime.workspace import CALLS_PER_TRIM

CENTER = """
func.func @main(%x: tensor<?xi32>) -> tensor<?xi32> {
  %doubled = arith.addi %x, %x : tensor<?xi32>
  %squared = arith.muli %x, %x : tensor<?xi32>
  %result = arith.subi %squared, %doubled : tensor<?xi32>
  return %result : tensor<?xi32>
}"""
LARGE, SMALL = np.full(10 << 20, 5, np.int32), np.full(3, 5, np.int32)


def call_and_watch_result(function, argument):
    """Return a weak reference to the memory of the result, which the caller has dropped."""
    result = function(argument)
    assert (result == 15).all()
    return weakref.ref(result.base)


def test_small_calls_free_the_memory_of_an_earlier_large_call():
    function = nestjit.jit(CENTER, schedule="as-written")
    memory = call_and_watch_result(function, LARGE)
    assert memory() is not None and function.temporary_bytes >= LARGE.nbytes
    for _ in range(2 * CALLS_PER_TRIM + 1):
        assert function(SMALL).tolist() == [15] * 3
    assert memory() is None and function.temporary_bytes < 1000
    call_and_watch_result(function, LARGE)


def test_memory_that_calls_keep_using_is_not_reallocated():
    function, argument = nestjit.jit(CENTER, schedule="as-written"), LARGE[: 1 << 19]
    memory = call_and_watch_result(function, argument)
    [executable] = function._executables.values()
    slots = dict(executable.workspace._slot_blocks)
    for _ in range(3 * CALLS_PER_TRIM):
        assert function(argument).base is memory()
    assert slots and executable.workspace._slot_blocks == slots


def test_an_idle_function_frees_a_large_pooled_result(monkeypatch):
    monkeypatch.setattr(idle_memory, "POLL_INTERVAL_SECONDS", 0.01)
    function = nestjit.jit(CENTER)
    kept, memory = function(LARGE), call_and_watch_result(function, LARGE)
    deadline = time.monotonic() + 60
    while memory() is not None and time.monotonic() < deadline:
        time.sleep(0.01)
    assert memory() is None and (kept == 15).all()


def test_the_contexts_of_concurrent_calls_are_dropped_once_idle():
    text = "func.func private @hook(i32)\nfunc.func @main(%n: i32) { call @hook(%n) : (i32) -> ()  return }"
    function = nestjit.jit(text, externs={"hook": lambda depth: depth and function(depth - 1)})
    function(3)
    [executable] = function._executables.values()
    for _ in range(2):
        has_more = executable.release_idle_memory()
    assert not has_more and len(executable._idle_contexts) == 1
