"""The fuzzer reports each kind of failure and then continues."""

import os
import signal
import time
from unittest.mock import patch

import pytest

from fuzz.cases import Case
from fuzz.programs import Worker
from nestjit.transforms.rewriter import PatternSet

PASSES, RAISES, CRASHES, HANGS = range(4)


def inject_failure(seed, log):
    log(f"case {seed}")
    if seed == RAISES:
        raise KeyError("injected")
    if seed == CRASHES:
        os.kill(os.getpid(), signal.SIGKILL)
    if seed == HANGS:
        time.sleep(600)
    return ["passed"]


def test_worker_recovers_from_exception_crash_and_timeout():
    worker = Worker(inject_failure, timeout_seconds=60)
    try:
        assert "KeyError: 'injected'" in worker.run(RAISES).failure
        assert worker.run(CRASHES)[1:] == ("crash: worker process exited with code -9", "case 2")
        assert worker.run(PASSES) == (["passed"], None, "case 0")
        worker.timeout_seconds = 0.2
        assert worker.run(HANGS).failure.startswith("hang")
        worker.timeout_seconds = 60
        assert worker.run(PASSES).failure is None
    finally:
        worker.stop()


@pytest.mark.filterwarnings("ignore::nestjit.NestjitWarning")
def test_injected_miscompilation_is_detected():
    def swap_operands(op, rewriter):
        if "swapped" in op.attributes:
            return False
        op.set_operands(operands=op.operands[::-1])
        op.attributes["swapped"] = True
        return True

    def get_faulty_patterns(self, name, original=PatternSet.get_patterns):
        return [swap_operands] if name in ("arith.subi", "arith.subf") else original(self, name)

    with (
        patch.object(PatternSet, "get_patterns", get_faulty_patterns),
        pytest.raises(AssertionError, match="Arrays are not equal"),
    ):
        for seed in range(100):
            Case(seed, print).run()
