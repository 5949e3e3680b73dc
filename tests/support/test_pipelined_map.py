import sys
import threading

import pytest

from nestjit.support.pipelined_map import map_pipelined


def test_an_item_is_consumed_while_the_next_is_produced():
    finished = threading.Event()

    def generate_items():
        yield 1
        assert finished.wait(60)
        yield 2

    assert map_pipelined(lambda item: finished.set() or -item, generate_items()) == [-1, -2]


@pytest.mark.parametrize("thread_count", [1, 3])
def test_all_threads_consume_items_and_the_order_is_kept(thread_count):
    barrier = threading.Barrier(thread_count, timeout=60)

    def negate(item):
        barrier.wait()
        return -item

    assert map_pipelined(negate, range(6), thread_count) == [0, -1, -2, -3, -4, -5]


@pytest.mark.parametrize("failing", ["making", "finishing"])
def test_a_failure_reaches_the_caller_and_leaves_nothing_behind(failing):
    def fail_if(stage):
        if stage == failing:
            raise KeyboardInterrupt
        return 1

    before = sys.getswitchinterval()
    with pytest.raises(KeyboardInterrupt):
        map_pipelined(lambda _: fail_if("finishing"), (fail_if("making") for _ in range(3)))
    assert sys.getswitchinterval() == before
    assert "nestjit-worker" not in [thread.name for thread in threading.enumerate()]
