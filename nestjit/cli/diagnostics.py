"""Printing errors, warnings, remarks and usage errors."""

import argparse
import sys
from typing import Any, NoReturn

from nestjit.ir.errors import Diagnostic, NestjitWarning
from nestjit.support.text import escape_control_characters


def as_diagnostic(event: Exception | str) -> Diagnostic:
    """Return `event` as a diagnostic. A warning from another library is wrapped in `NestjitWarning`."""
    return event if isinstance(event, Diagnostic) else NestjitWarning(str(event))


def print_diagnostic(event: Exception | str) -> None:
    print(as_diagnostic(event), file=sys.stderr)


class ArgumentParser(argparse.ArgumentParser):
    def parse_known_args(self, args: Any = None, namespace: Any = None) -> Any:
        """Reject unknown arguments here, so that the subcommand's usage is printed instead of the top-level usage."""
        options, unknown_args = super().parse_known_args(args, namespace)
        if unknown_args:
            self.error(f"unrecognized arguments: {' '.join(unknown_args)}")
        return options, unknown_args

    def error(self, message: str) -> NoReturn:
        """Exit with `message`, with control characters escaped, because it may contain file names."""
        super().error(escape_control_characters(message))
