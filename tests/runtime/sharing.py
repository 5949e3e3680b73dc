"""The child process of test_threading_layer.py: compiled functions among threads, processes and other Numba code."""

import multiprocessing
import os
import sys
from concurrent.futures import ThreadPoolExecutor

import joblib
import numba
import numpy as np

from tests.compiling import build_generic_program
from tests.faults import create_runner

TEXT, _ = build_generic_program("i i -> i", {"i": 1}, "%r = arith.addi %a, %b : i32; %r", "i32", dynamic="i")
X = np.arange(300_000, dtype=np.int32)


@numba.njit(parallel=True, nogil=True)
def sum_with_user_prange(count):
    total = 0
    for number in numba.prange(count):
        total += number % 3
    return total


def check_result(function, shift=0):
    return np.array_equal(function(X, X + shift, X), 2 * X + shift)


def compile_and_check(schedule):
    return check_result(create_runner(schedule, TEXT))


def run_in_child(action):
    if not (child := os.fork()):
        os._exit(not action())
    return os.waitpid(child, 0)[1] == 0


def get_settings():
    return {name: value for name, value in vars(numba.config).items() if name.isupper()}, dict(os.environ)


def main():
    numba.set_num_threads(2)
    multiprocessing.set_start_method(None, force=True)
    sum_with_user_prange(1000)
    assert "nestjit.runtime.threading_layer" not in sys.modules
    assert run_in_child(lambda: compile_and_check("script"))

    before, functions = get_settings(), [create_runner(schedule, TEXT) for schedule in ("script", "auto")]
    with ThreadPoolExecutor(7) as pool:
        other = pool.submit(lambda: [sum_with_user_prange(3_000_000) for _ in range(20)])
        assert all(pool.map(check_result, functions * 30, range(60)))
        assert other.result() == [3_000_000] * 20
    assert (get_settings(), numba.get_num_threads()) == (before, 2)
    assert multiprocessing.get_start_method(allow_none=True) is None

    assert run_in_child(lambda: all(map(check_result, functions)) and compile_and_check("script"))
    with multiprocessing.get_context("fork").Pool(2) as pool:
        assert all(pool.map(check_result, functions * 2))
    for backend in sys.argv[1:]:
        assert all(joblib.Parallel(2, backend)(joblib.delayed(check_result)(function) for function in functions * 2))
    assert all(map(check_result, functions))


if __name__ == "__main__":
    main()
