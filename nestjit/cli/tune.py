"""`nestjit tune`: searching for a faster schedule, and saving it as a script."""

import argparse
import sys

from nestjit.cli import options as shared
from nestjit.cli.files import load_module, open_output
lazy from nestjit.api.tune import tune
lazy from nestjit.cli.npz import load_arguments

SUMMARY = "search for a faster schedule"
DESCRIPTION = """\
Searches tile sizes, loop orders and fusions for a function of FILE, checks each candidate against the interpreter, and
writes the fastest as a transform script. Ctrl-C ends the search early, and keeps the best so far.

example:
  nestjit tune kernel.mlir --seconds 60 -o tuned.mlir && nestjit run kernel.mlir --schedule tuned.mlir"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE", help="MLIR text")
    parser.add_argument("-o", "--output", default="-", metavar="SCRIPT.mlir", help="the output file of the script")
    parser.add_argument("--seconds", type=float, default=30.0, metavar="S", help="the time budget (default: 30)")
    shared.add_function_options(parser)
    parser.add_argument(
        "--schedule", type=shared.parse_schedule, help=f"initial schedule: {shared.SCHEDULE_HELP} (default: auto)"
    )
    shared.add_input_options(parser)


def run_command(options: argparse.Namespace) -> int:
    module = load_module(options.file)
    function = module.function(options.function)
    with open_output(options.output) as output:  # Opened first, so that an invalid path fails before the search.
        result = tune(
            module,
            options.function,
            seconds=options.seconds,
            schedule=options.schedule,
            inputs=load_arguments(options.inputs, function) if options.inputs else None,
            shapes=shared.resolve_shape_options(function, options.shape),
            threads=options.threads,
            fastmath=options.fastmath,
            seed=options.seed,
        )
        output.write(result.schedule.encode())
    print(result, file=sys.stderr if options.output == "-" else sys.stdout)
    return 0
