"""The pass instrumentation that `opt` and `emit` share."""

import argparse
import sys
import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager

from nestjit.ir.errors import NestjitError
from nestjit.support.pass_manager import PassInstrumentation, instrument_passes
lazy from nestjit.transforms.passes import check_pass_name


def parse_pass_names(text: str, valid_names: Collection[str]) -> list[str]:
    """Split the comma-separated pass names of a command-line option, and check that each is in `valid_names`."""
    names = text.split(",")
    try:
        for name in names:
            check_pass_name(name, valid_names)
    except NestjitError as error:
        raise argparse.ArgumentTypeError(error.message) from None
    return names


@contextmanager
def instrument_command(instrumentation: PassInstrumentation) -> Iterator[None]:
    """Apply `instrumentation`, and print its timing report, if any, to standard error on exit."""
    start = time.perf_counter()
    try:
        with instrument_passes(instrumentation):
            yield
    finally:
        if instrumentation.timer:
            print(instrumentation.timer.format_report(time.perf_counter() - start), file=sys.stderr)


@contextmanager
def include_error_notes() -> Iterator[None]:
    """Append the notes of a `NestjitError`, which name the failing pass, to its message. Only tracebacks show notes."""
    try:
        yield
    except NestjitError as error:
        error.message = "\n".join([error.message, *getattr(error, "__notes__", ())])
        raise
