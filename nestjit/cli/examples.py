"""`nestjit examples`: listing and printing the example programs bundled with nestjit."""

import argparse

from nestjit.api.examples import example, examples

SUMMARY = "list the example programs, or print one"
DESCRIPTION = """\
Lists the example programs bundled with nestjit. Every command accepts example:NAME as its FILE.

examples:
  nestjit compare example:softmax
  nestjit examples softmax > mine.mlir"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", nargs="?", metavar="NAME", help="print the MLIR of this example")


def run_command(options: argparse.Namespace) -> int:
    if options.name is not None:
        print(example(options.name).read_text("utf-8"), end="")
        return 0
    summaries = examples()
    name_width = max(map(len, summaries))
    for name, summary in summaries.items():
        print(f"{name:{name_width}}  {summary}")
    return 0
