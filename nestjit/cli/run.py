"""`nestjit run`: compiling a function and calling it once."""

import argparse
import sys

lazy import numpy as np

from nestjit.cli import options as shared
from nestjit.cli.files import load_module
from nestjit.ir.errors import NestjitError
from nestjit.ir.types import FunctionType, MemRefType
from nestjit.semantics.runner_names import CLOCK_UTILITIES
from nestjit.support.program_output import redirect_output, write_output
lazy from nestjit.api.jit import jit
lazy from nestjit.benchmark.checking import compare_outputs
lazy from nestjit.benchmark.inputs import collect_outputs, copy_arguments, generate_inputs
lazy from nestjit.benchmark.oracle import Oracle
lazy from nestjit.benchmark.printed_output import find_printed_difference
lazy from nestjit.benchmark.undefined_behavior import require_defined_behavior, require_defined_behavior_after_script
lazy from nestjit.cli.npz import load_arguments, load_outputs, save_arrays
lazy from nestjit.ir.dtypes import Array
lazy from nestjit.reference.interpreted_function import InterpretedFunction

SUMMARY = "compile a function and run it"
DESCRIPTION = """\
Compiles a function of FILE, calls it once, and prints its results and its memref arguments.
A program that prints needs no lowering pipeline: vector.print and mlir-runner's utilities are built in.

examples:
  nestjit run program.mlir
  nestjit run kernel.mlir --shape 256 --check
  nestjit run model.mlir --inputs x.npz --output y.npz
  nestjit run model.mlir --inputs x.npz --profile --trace trace.json"""
_PRINTED_TOLERANCE = 1e-4


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE", help="MLIR text")
    shared.add_function_options(parser)
    shared.add_schedule_option(parser)
    parser.add_argument(
        "--check",
        action="store_true",
        help="fail if the outputs differ from the interpreter's, or on undefined behavior",
    )
    parser.add_argument("--profile", action="store_true", help="print the time, FLOPs and bytes of each loop nest")
    parser.add_argument("--trace", metavar="TRACE.json", help="save a profiled call as a Chrome trace, by thread")
    parser.add_argument(
        "--output",
        metavar="Y.npz",
        help="save results as out0, out1, ... and memref argument N as argN; an .npy file takes one",
    )
    parser.add_argument(
        "--expected",
        metavar="Y.npz",
        action="append",
        help="fail unless the outputs match these, named as for --output",
    )
    shared.add_input_options(parser)


def run_command(options: argparse.Namespace) -> int:
    module = load_module(options.file)
    function = module.function(options.function)
    settings = {"schedule": options.schedule, "threads": options.threads, "fastmath": options.fastmath}
    compiled = jit(module, options.function, **settings)
    extern_names = {call.name for call in compiled.artifact.abi.externs}
    shapes = shared.resolve_shape_options(function, options.shape)
    arguments = load_arguments(options.inputs, function) if options.inputs else None
    if not function.body.arguments:
        arguments = []
    agreement = None
    if options.check:
        oracle = Oracle(function, seed=options.seed)
        case = oracle.create_case(arguments, shapes)
        require_defined_behavior(function, case.arguments)
        require_defined_behavior_after_script(compiled, function.get_attribute("sym_name", str), case.arguments)
        arguments, printed = case.arguments, list[str]()
        try:
            with redirect_output(printed.append):
                outputs = collect_outputs(function, compiled, arguments)
        finally:
            write_output("".join(printed))
        agreement = oracle.check_outputs(case, outputs)
        if extern_names and extern_names.isdisjoint(CLOCK_UTILITIES):
            _check_printed_text(oracle, arguments, "".join(printed))
    elif arguments is None:
        with redirect_output():
            arguments, outputs = generate_inputs(function, lambda: compiled, shapes, options.seed)
        if extern_names:  # The search may call the function many times, and modify its globals.
            outputs = collect_outputs(function, jit(module, options.function, **settings), arguments)
    else:
        outputs = collect_outputs(function, compiled, arguments)

    function_type = function.get_attribute("function_type", FunctionType)
    names = [f"out{index}" for index in range(len(function_type.results))]
    names += [
        f"arg{index}" for index, input_type in enumerate(function_type.inputs) if isinstance(input_type, MemRefType)
    ]
    stream = sys.stderr if options.output == "-" else sys.stdout
    for name, output in zip(names, outputs):
        values = "" if options.output else f"\n{np.array2string(output, threshold=100)}"
        print(f"{name}: {output.dtype}{list(output.shape)}{values}", file=stream)
    if agreement:
        if agreement.difference:
            raise NestjitError(f"the compiled function does not match the interpreter: {agreement}")
        print(f"check: {agreement}", file=stream)
    if options.profile or options.trace:
        profile = compiled.profile(*copy_arguments(function, arguments))
        if options.profile:
            print(profile, file=stream)
        if options.trace:
            profile.save_trace(options.trace)
    if options.output:
        save_arrays(options.output, dict(zip(names, outputs)))
    if options.expected:
        expected = load_outputs(options.expected, names)
        agreement = compare_outputs(outputs, expected, Oracle(function).tolerances)
        if agreement.difference:
            raise NestjitError(f"the outputs do not match {', '.join(options.expected)}: {agreement}")
        print(f"expected: {agreement}", file=stream)
    return 0


def _check_printed_text(oracle: Oracle, arguments: list[Array], actual: str) -> None:
    expected: list[str] = []
    with redirect_output(expected.append):
        collect_outputs(oracle.function, InterpretedFunction(oracle.function), arguments)
    if difference := find_printed_difference(actual, "".join(expected), _PRINTED_TOLERANCE):
        raise NestjitError(f"the compiled function does not match the interpreter: {difference}")
