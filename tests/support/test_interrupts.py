import signal

import pytest

from nestjit.support.interrupts import defer_interrupts


@pytest.mark.parametrize(("count", "expected"), [(1, ["signalled"]), (2, [])])
def test_one_interrupt_is_deferred_to_a_safe_point_and_two_are_not(count, expected):
    reached, handler = [], signal.getsignal(signal.SIGINT)
    with pytest.raises(KeyboardInterrupt), defer_interrupts() as check_interrupt:
        for _ in range(count):
            signal.raise_signal(signal.SIGINT)
        reached.append("signalled")
        check_interrupt()
        reached.append("went on")
    assert (reached, signal.getsignal(signal.SIGINT)) == (expected, handler)


def test_an_interrupt_is_never_lost():
    with pytest.raises(KeyboardInterrupt), defer_interrupts():
        signal.raise_signal(signal.SIGINT)
