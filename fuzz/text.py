"""Fuzz the parser, the verifier and the printer with atheris, seeded with the programs in ir/ and tests/.

    python -m fuzz.text WORK_DIRECTORY --seconds 600

WORK_DIRECTORY stores the inputs that increased coverage, for the next run, and the shortest input for each failure.
"""

import argparse
import hashlib
import os
import re
import signal
import time
import traceback
from pathlib import Path
from random import Random

import atheris

with atheris.instrument_imports(include=["nestjit"]):
    from fuzz.text_checks import check_text
    from fuzz.text_mutations import Mutator, collect_seed_programs

_ROOT = Path(__file__).parent.parent
_MAX_INPUT_BYTES = 4096
_CPU_TIMEOUT_SECONDS = 2


class Campaign:
    """Records failures and continues, whereas libFuzzer stops at the first failure."""

    def __init__(self, mutator: Mutator, failure_directory: Path, duration_seconds: float) -> None:
        self._mutator = mutator
        self._failure_directory = failure_directory
        self._deadline = time.monotonic() + duration_seconds
        self._input_count = self._valid_count = 0
        self._min_size_by_failure: dict[str, int] = {}

    def mutate(self, data: bytes, max_size: int, seed: int) -> bytes:
        random = Random(seed)
        if random.random() < 0.1:
            return bytes(atheris.Mutate(data, max_size))
        return self._mutator.mutate(_decode_input(data), random).encode(errors="surrogateescape")[:max_size]

    def test_input(self, data: bytes) -> None:
        self._input_count += 1
        signal.setitimer(signal.ITIMER_VIRTUAL, _CPU_TIMEOUT_SECONDS)
        try:
            self._valid_count += check_text(_decode_input(data))
        except Exception as error:
            self._record_failure(data, error)
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        if time.monotonic() > self._deadline:
            failure_count = len(self._min_size_by_failure)
            print(
                f"{self._input_count} inputs, {self._valid_count} valid programs, {failure_count} failures", flush=True
            )
            os._exit(bool(failure_count))  # libFuzzer never returns, and reports a normal exit as a crash

    def _record_failure(self, data: bytes, error: Exception) -> None:
        *_, frame = traceback.extract_tb(error.__traceback__)
        words = re.findall(r"\b[A-Za-z]+\b", str(error))[:10]
        signature = f"{type(error).__name__} at {Path(frame.filename).name}:{frame.lineno}: {' '.join(words)}"
        path = self._failure_directory / f"{hashlib.sha256(signature.encode()).hexdigest()[:12]}.mlir"
        if signature not in self._min_size_by_failure:
            print(f"{path}: {signature}", flush=True)
        if len(data) < self._min_size_by_failure.get(signature, _MAX_INPUT_BYTES + 1):
            self._min_size_by_failure[signature] = len(data)
            path.write_bytes(data)


def _decode_input(data: bytes) -> str:
    return data.decode(errors="surrogateescape")


def _raise_timeout(*_: object) -> None:
    raise TimeoutError(f"input exceeded the CPU time limit of {_CPU_TIMEOUT_SECONDS} s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("work_directory", type=Path, metavar="WORK_DIRECTORY")
    parser.add_argument("--seconds", type=float, default=600)
    parser.add_argument("--seeds", type=Path, nargs="+", default=[], help="additional directories of .mlir files")
    options = parser.parse_args()

    corpus_directory, failure_directory = options.work_directory / "inputs", options.work_directory / "failures"
    for directory in corpus_directory, failure_directory:
        directory.mkdir(parents=True, exist_ok=True)
    seeds = [
        text
        for text in collect_seed_programs([_ROOT / "ir", _ROOT / "tests", *options.seeds])
        if len(text) <= _MAX_INPUT_BYTES
    ]
    for seed in seeds:
        data = seed.encode(errors="surrogateescape")
        (corpus_directory / hashlib.sha1(data).hexdigest()).write_bytes(data)

    campaign = Campaign(Mutator(seeds), failure_directory, options.seconds)
    signal.signal(signal.SIGVTALRM, _raise_timeout)
    flags = [f"-max_len={_MAX_INPUT_BYTES}", "-len_control=0", "-mutate_depth=1", "-timeout=60", "-verbosity=0"]
    flags += ["-cross_over=0", f"-artifact_prefix={failure_directory}/"]
    atheris.Setup([parser.prog, str(corpus_directory), *flags], campaign.test_input, custom_mutator=campaign.mutate)
    atheris.Fuzz()


if __name__ == "__main__":
    main()
