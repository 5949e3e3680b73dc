"""The command line. A command imports NumPy and Numba only once it runs, so that `opt` and `--help` start fast."""

import argparse
import atexit
import gc
import os
import sys
import warnings
from collections.abc import Collection, Sequence
lazy from importlib.metadata import version

from nestjit.cli import bisect, cache, compare, emit, examples, opt, reduce, run, tune
from nestjit.cli.diagnostics import ArgumentParser, print_diagnostic
from nestjit.cli.options import repeat_array_options
from nestjit.ir.errors import NestjitError, NestjitWarning

_COMMANDS = {
    "opt": opt,
    "run": run,
    "compare": compare,
    "emit": emit,
    "tune": tune,
    "bisect": bisect,
    "reduce": reduce,
    "examples": examples,
    "cache": cache,
}
_SIGINT_EXIT_STATUS = 130
_GC_THRESHOLD = 200_000
"""The net number of container allocations between collections."""


def _build_parser(args: Collection[str]) -> argparse.ArgumentParser:
    parser = ArgumentParser(
        "nestjit",
        description="Tile, fuse and run MLIR's linalg, scf and affine programs on NumPy arrays, through Numba.",
        epilog="'nestjit COMMAND --help' describes a command. A FILE of '-' is standard input, and example:NAME is one "
        "of 'nestjit examples'.",
    )
    parser.add_argument("--version", action="store_true", help="print the version and exit")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", dest="command")
    for name, command in _COMMANDS.items():
        subparser = commands.add_parser(
            name,
            help=command.SUMMARY,
            description=command.DESCRIPTION,
            formatter_class=argparse.RawDescriptionHelpFormatter,
            allow_abbrev=False,
        )
        if name in args:  # Those of `opt` would import every pass.
            command.add_arguments(subparser)
        subparser.set_defaults(execute=command.run_command)
    return parser


def _reduce_garbage_collection() -> None:
    """Imports create few cycles, and the collections at exit free only what the process is about to lose anyway."""
    gc.set_threshold(_GC_THRESHOLD)
    atexit.register(gc.freeze)


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command line `argv`, and return its exit status."""
    if argv is None:
        _reduce_garbage_collection()
    args = list(sys.argv[1:] if argv is None else argv)
    parser = _build_parser(args)
    options = parser.parse_args(opt.normalize_flags(args) if args[:1] == ["opt"] else repeat_array_options(args))
    if options.version:
        print(f"nestjit {version('nestjit')}")
        return 0
    if options.command is None:
        parser.print_help(sys.stderr)
        return 2
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("always", NestjitWarning)
            warnings.showwarning = lambda warning, *_, **__: print_diagnostic(warning)
            status: int = options.execute(options)
        sys.stdout.flush()
    except NestjitError as error:
        print_diagnostic(error)
        return 1
    except BrokenPipeError:
        # The reader closed the pipe. Redirect stdout, or the flush at interpreter exit fails again.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except KeyboardInterrupt:
        return _SIGINT_EXIT_STATUS
    return status
