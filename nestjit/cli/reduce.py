"""`nestjit reduce`: shrinking a failing program, or extracting one op with its inputs."""

import argparse
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

from nestjit.cli import options as shared
from nestjit.cli.files import load_module, write_text
from nestjit.ir.core import Op
from nestjit.ir.errors import ArgumentError
lazy from nestjit.benchmark.oracle import Oracle
lazy from nestjit.cli.npz import load_arguments, save_arrays
lazy from nestjit.debugging.reducer import count_ops, reduce_module
lazy from nestjit.debugging.slicing import expose_values, get_op_inputs, isolate_op
lazy from nestjit.syntax import print_op

SUMMARY = "shrink a failing program, or extract one op"
DESCRIPTION = """\
With --test, removes ops from FILE for as long as `COMMAND CANDIDATE_PATH` exits with 0. Every candidate verifies,
and OUTPUT always holds the smallest one so far.
With --extract, writes the op at LINE as a function, and the inputs that it got to OUTPUT with the suffix .npz.

examples:
  nestjit reduce model.mlir --test ./still_fails.sh -o small.mlir
  nestjit reduce model.mlir --extract 212 --inputs x.npz -o op.mlir"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE", help="MLIR text")
    mode = parser.add_mutually_exclusive_group(required=True)
    mode.add_argument("--test", metavar="COMMAND", help="a command that exits with 0 if its last argument still fails")
    mode.add_argument("--extract", type=int, metavar="LINE", help="the line of a top-level op of the function")
    parser.add_argument("-o", "--output", required=True, metavar="OUTPUT", help="the file to write")
    parser.add_argument(
        "--timeout", type=float, default=300, metavar="SECONDS", help="reject a candidate whose test takes longer"
    )
    shared.add_function_name_option(parser)
    shared.add_input_options(parser)


def run_command(options: argparse.Namespace) -> int:
    module = load_module(options.file)
    if options.test is None:
        _extract_op(module.function(options.function), options)
    else:
        with tempfile.TemporaryDirectory(prefix="nestjit-reduce-") as directory:
            _reduce_program(module.op, Path(directory, "candidate.mlir"), options)
    return 0


def _reduce_program(module: Op, candidate_path: Path, options: argparse.Namespace) -> None:
    def is_interesting(text: str) -> bool:
        write_text(str(candidate_path), text)
        try:
            command = [*shlex.split(options.test), str(candidate_path)]
            process = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=options.timeout)
        except subprocess.TimeoutExpired:
            return False
        except (OSError, ValueError) as error:
            raise ArgumentError(f"cannot run {options.test!r}: {getattr(error, 'strerror', error)}") from None
        return process.returncode == 0

    def save_candidate(candidate: Op, text: str) -> None:
        print(f"{count_ops(candidate)} ops", file=sys.stderr)
        if options.output != "-":
            write_text(options.output, text)

    if not is_interesting(text := print_op(module)):
        raise ArgumentError(f"{options.test!r} must exit with 0 on {options.file} itself, but does not")
    save_candidate(module, text)
    write_text(options.output, print_op(reduce_module(module, is_interesting, save_candidate)))


def _extract_op(function: Op, options: argparse.Namespace) -> None:
    ops = [op for op in function.body.without_terminator() if op.location and op.location.line == options.extract]
    if not ops:
        raise ArgumentError(f"no top-level op of this function starts at line {options.extract}", function.location)
    if options.output == "-":
        raise ArgumentError("--extract writes two files, so OUTPUT must be a path")
    arguments = load_arguments(options.inputs, function) if options.inputs else None
    shapes = shared.resolve_shape_options(function, options.shape)
    inputs = get_op_inputs(ops[0])
    case = Oracle(expose_values(function, inputs, ops[0]), seed=options.seed).create_case(arguments, shapes)
    *_, module = isolate_op(function, ops[0]).iter_ancestors()
    arrays = {f"arg{index}": array for index, array in enumerate(case.expected[: len(inputs)])}
    save_arrays(str(Path(options.output).with_suffix(".npz")), arrays)
    write_text(options.output, print_op(module))
