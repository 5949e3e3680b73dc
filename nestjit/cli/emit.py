"""`nestjit emit`: printing one stage of compilation."""

import argparse
from typing import NoReturn

from nestjit.cli import options as shared
from nestjit.cli.files import load_module, write_text
from nestjit.cli.instrumentation import include_error_notes, instrument_command, parse_pass_names
from nestjit.support.pass_manager import PassInstrumentation, PassTimer
lazy from nestjit.api.jit import jit
lazy from nestjit.loop_opt.parallel.copies import PARALLELIZE_COPIES
lazy from nestjit.loop_opt.pipeline import LOOP_PASSES
lazy from nestjit.planner.steps import PLANNER_PASSES
lazy from nestjit.transforms.passes import PASSES

SUMMARY = "print one stage of compilation"
DESCRIPTION = """\
Prints a function of FILE at one compilation stage:

  ir       the MLIR after the schedule
  loops    the loop nests, with buffers assigned and vectors explicit
  numba    the loop nests before vectorization, as plain Numba that does not need nestjit
  python   the module that Numba compiles; it runs standalone if nestjit is installed
  llvm     the optimized LLVM IR
  asm      the host's assembly

examples:
  nestjit emit kernel.mlir --stage loops --schedule as-written
  nestjit emit kernel.mlir --print-after lower-nests --verify-each -o kernel.py"""

_ATTRIBUTE_BY_STAGE = {
    "ir": "ir",
    "loops": "loops",
    "numba": "numba_source",
    "python": "source",
    "llvm": "llvm",
    "asm": "assembly",
}


def _collect_pass_names() -> dict[str, list[str]]:
    """Return the names of the passes that compilation can run, by stage and in order."""
    return {
        "passes that a transform script can run": list(PASSES),
        "planner passes": [pass_.name for pass_ in PLANNER_PASSES],
        "loop passes": [pass_.name for pass_ in (PARALLELIZE_COPIES, *LOOP_PASSES)],
    }


def _parse_pass_names(text: str) -> list[str]:
    return parse_pass_names(text, dict.fromkeys(name for names in _collect_pass_names().values() for name in names))


class _ListPassesAction(argparse.Action):
    """Exits during parsing, as --help does, so that FILE is not required."""

    def __call__(self, parser: argparse.ArgumentParser, *_: object, **__: object) -> NoReturn:
        for stage, names in _collect_pass_names().items():
            print(f"{stage}:", *names, sep="\n  ")
        parser.exit()


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE", help="MLIR text")
    parser.add_argument("--stage", choices=_ATTRIBUTE_BY_STAGE, default="python", help="default: python")
    parser.add_argument("-o", "--output", default="-", metavar="FILE", help="output file (default: standard output)")
    shared.add_function_options(parser)
    shared.add_schedule_option(parser)
    group = parser.add_argument_group("instrumentation", "Dumps and the timing report go to standard error.")
    group.add_argument(
        "--print-after",
        type=_parse_pass_names,
        action="extend",
        default=[],
        metavar="PASS",
        help="print the IR after these passes (comma-separated, or repeated)",
    )
    group.add_argument("--print-after-all", action="store_true", help="print the IR after each pass")
    group.add_argument("--verify-each", action="store_true", help="verify the IR after each pass")
    group.add_argument("--time-passes", action="store_true", help="report the wall time of each pass")
    group.add_argument("--list-passes", action=_ListPassesAction, nargs=0, help="list the passes in order, and exit")


def run_command(options: argparse.Namespace) -> int:
    instrumentation = PassInstrumentation(
        verify_each=options.verify_each,
        print_after=options.print_after,
        print_after_all=options.print_after_all,
        timer=PassTimer() if options.time_passes else None,
    )
    with instrument_command(instrumentation), include_error_notes():
        compiled = jit(
            load_module(options.file),
            options.function,
            schedule=options.schedule,
            threads=options.threads,
            fastmath=options.fastmath,
        )
        text = str(getattr(compiled, _ATTRIBUTE_BY_STAGE[options.stage]))
    write_text(options.output, text.rstrip() + "\n")
    return 0
