"""Differential fuzzer of rewrites and compiled code against the interpreter: `python -m fuzz.programs --help`.

Cases run in a child process, so that a native crash or a hang is reported as a failure and the run continues.
"""

import argparse
import contextlib
import faulthandler
import multiprocessing
import os
import shlex
import signal
import sys
import tempfile
import time
import traceback
import warnings
from collections import Counter
from collections.abc import Callable
from functools import partial
from multiprocessing.connection import Connection
from typing import NamedTuple

from fuzz.cases import COMPILED_FRACTION, Case
from nestjit import NestjitWarning

type Check = Callable[[int, Callable[[str], None]], list[str]]
"""Takes a seed and a callback that logs the case text. Returns the case's statistics labels, or raises on failure."""

_CASES_PER_WORKER = 2_000
"""The worker is restarted after this many cases, because Numba never frees machine code."""


class Outcome(NamedTuple):
    labels: list[str]
    failure: str | None = None
    case_text: str = ""


def check_case(options: argparse.Namespace, seed: int, log: Callable[[str], None]) -> list[str]:
    return Case(seed, log, options.compiled, options.mlir_opt).run()


def _run_worker_loop(check: Check, connection: Connection) -> None:
    faulthandler.enable()
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    warnings.simplefilter("ignore", NestjitWarning)
    while True:
        seed = connection.recv()
        try:
            connection.send(Outcome(check(seed, connection.send)))
        except Exception:
            connection.send(Outcome([], traceback.format_exc(limit=-6)))


class Worker:
    """Runs cases in a child process, which is started on demand and restarted after it exits."""

    def __init__(self, check: Check, timeout_seconds: float) -> None:
        self.timeout_seconds = timeout_seconds
        self._check = check
        self._process: multiprocessing.process.BaseProcess | None = None

    def _start(self) -> None:
        context = multiprocessing.get_context("spawn")
        self._connection, child_connection = context.Pipe()
        self._process = context.Process(target=_run_worker_loop, args=(self._check, child_connection), daemon=True)
        self._process.start()
        child_connection.close()

    def stop(self) -> int | None:
        """Kill the child process and return its exit code, or None if there is no process."""
        process, self._process = self._process, None
        if process is None:
            return None
        process.kill()
        process.join()
        return process.exitcode

    def run(self, seed: int) -> Outcome:
        if self._process is None:
            self._start()
        case_text = ""
        try:
            self._connection.send(seed)
            while self._connection.poll(self.timeout_seconds):
                message = self._connection.recv()
                if isinstance(message, Outcome):
                    return message._replace(case_text=case_text)
                case_text = message
        except EOFError, ConnectionError:
            return Outcome([], f"crash: worker process exited with code {self.stop()}", case_text)
        self.stop()
        return Outcome([], f"hang: no response within {self.timeout_seconds:g} s", case_text)


def run_campaign(worker: Worker, first_seed: int, duration_seconds: float, replay_command: str) -> Counter[str]:
    """Run cases for `duration_seconds` or until Ctrl-C. `replay_command` followed by a seed reruns that case."""
    counts = Counter(cases=0, failures=0)
    deadline = time.monotonic() + duration_seconds
    with contextlib.suppress(KeyboardInterrupt):
        while time.monotonic() < deadline:
            seed = first_seed + counts["cases"]
            outcome = worker.run(seed)
            counts.update(["cases", *outcome.labels])
            if outcome.failure:
                counts["failures"] += 1
                print(f"=== failure: {replay_command} {seed}\n{outcome.case_text}\n{outcome.failure}", flush=True)
            if counts["cases"] % _CASES_PER_WORKER == 0:
                worker.stop()
    return counts


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m fuzz.programs", description="Fuzz programs and schedules.")
    parser.add_argument("--seed", type=int, default=0, help="seed of the first case; incremented for each case")
    parser.add_argument("--seconds", type=float, default=60, help="start no case after this time")
    parser.add_argument("--timeout", type=float, default=120, metavar="SECONDS", help="time limit for each case")
    parser.add_argument(
        "--compiled",
        type=float,
        default=COMPILED_FRACTION,
        metavar="FRACTION",
        help="fraction of cases to compile, 0 to 1",
    )
    parser.add_argument("--mlir-opt", metavar="COMMAND", help="require that COMMAND accepts each rewritten program")
    parser.add_argument("--replay", type=int, metavar="SEED", help="print and run one case, in this process")
    options = parser.parse_args()
    check = partial(check_case, options)
    with tempfile.TemporaryDirectory() as cache_directory:
        os.environ["NESTJIT_CACHE_DIR"] = cache_directory
        if options.replay is not None:
            check(options.replay, print)
            return 0
        worker = Worker(check, options.timeout)
        replay_command = f"{parser.prog} {shlex.join([*sys.argv[1:], '--replay'])}"
        try:
            counts = run_campaign(worker, options.seed, options.seconds, replay_command)
        finally:
            worker.stop()
    print(f"from seed {options.seed}:", ", ".join(f"{count:,} {label}" for label, count in counts.items()))
    return 1 if counts["failures"] else 0


if __name__ == "__main__":
    sys.exit(main())
