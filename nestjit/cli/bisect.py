"""`nestjit bisect`: finding the first pass of a pipeline that changes a function's results."""

import argparse
import json
import sys
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from nestjit.cli import options as shared
from nestjit.cli.files import load_module, read_input
from nestjit.ir.core import Op
from nestjit.ir.errors import ArgumentError, ExecutionError, NestjitError, NestjitWarning
from nestjit.support.text import escape_control_characters
lazy from nestjit.api.module import Module
lazy from nestjit.benchmark.localization import find_difference
lazy from nestjit.benchmark.oracle import Oracle, ReferenceCase
lazy from nestjit.cli.npz import load_arguments
lazy from nestjit.debugging.dumps import Stage, iter_stages, read_logs
lazy from nestjit.debugging.sanitizer import find_undefined_behavior
lazy from nestjit.syntax import parse_module

SUMMARY = "find the first wrong pass in mlir-opt's dumps"
DESCRIPTION = """\
Interprets each stage in DUMP, and stops at the first whose results differ from the reference's.
DUMP is a log of -mlir-print-ir-after-all, or the directory of -mlir-print-ir-tree-dir.
The exit status is 1 if a stage differs.

examples:
  mlir-opt input.mlir PASSES -mlir-print-ir-after-all 2> passes.log
  nestjit bisect passes.log --reference input.mlir"""


class _Outcome(NamedTuple):
    pass_name: str | None
    status: str
    detail: str | None = None


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("dump", metavar="DUMP", help="a log file or a directory")
    parser.add_argument("--reference", metavar="FILE", help="the correct program (default: the first stage)")
    shared.add_function_name_option(parser)
    parser.add_argument("--tolerance", type=float, metavar="T", help="the relative tolerance of floating-point results")
    parser.add_argument("--json", action="store_true", help="print the outcome as JSON")
    shared.add_input_options(parser)


def run_command(options: argparse.Namespace) -> int:
    outcomes = []
    for number, outcome in enumerate(_check_stages(options), 1):
        outcomes.append(outcome)
        if not options.json:
            headline, *details = f"{outcome.status}{f': {outcome.detail}' if outcome.detail else ''}".split("\n")
            lines = f"{number}. {outcome.pass_name or 'input'}: {headline}", *details * (outcome.status == "differs")
            print("\n".join(map(escape_control_characters, lines)), flush=True)
    failure = outcomes[-1] if outcomes[-1].status == "differs" else None
    skipped_count = sum(outcome.status == "skipped" for outcome in outcomes)
    if options.json:
        stages = [{"pass": name, "status": status, "detail": detail} for name, status, detail in outcomes]
        json.dump({"first_failing_pass": failure and failure.pass_name, "stages": stages}, sys.stdout, indent=2)
        print()
    elif failure:
        is_uncertain = len(outcomes) > 1 and outcomes[-2].status == "skipped"
        suffix = ", or one of the skipped passes just before it" * is_uncertain
        print(escape_control_characters(f"The first wrong pass is {failure.pass_name or 'before the dumps'}{suffix}."))
    else:
        print(f"No stage differs; {skipped_count} of {len(outcomes)} were skipped.")
    return int(failure is not None)


def _check_stages(options: argparse.Namespace) -> Iterator[_Outcome]:
    """Yield the outcome of each stage, up to the first that differs."""
    module = load_module(options.reference) if options.reference else None
    reference = module and _create_reference(module.function(options.function), options)
    logs = [read_input("-")] if options.dump == "-" else read_logs(Path(options.dump))
    previous_text, outcome = None, _Outcome(None, "skipped")
    for stage in iter_stages(logs, str(module or "")):
        if stage.source.text == previous_text:
            outcome = _Outcome(stage.pass_name, "skipped" if outcome.status == "skipped" else "ok", "no change")
        elif reference:
            outcome = _check_stage(stage, *reference)
        else:
            try:
                function = Module(parse_module(stage.source)).function(options.function)
            except NestjitError as error:
                outcome = _Outcome(stage.pass_name, "skipped", error.message)
            else:
                reference, outcome = _create_first_reference(function, options), _Outcome(stage.pass_name, "reference")
        previous_text = stage.source.text
        yield outcome
        if outcome.status == "differs":
            return
    if reference is None:
        raise ArgumentError(f"no stage of {options.dump} can be run; the last one: {outcome.detail}")


def _create_reference(function: Op, options: argparse.Namespace) -> tuple[Oracle, ReferenceCase]:
    oracle = Oracle(function, tolerance=options.tolerance, seed=options.seed)
    arguments = load_arguments(options.inputs, function) if options.inputs else None
    case = oracle.create_case(arguments, shared.resolve_shape_options(function, options.shape))
    if error := find_undefined_behavior(function, case.arguments):
        message = f"stages are only compared by value, because the reference has {error.message}"
        warnings.warn(NestjitWarning(message, error.location), stacklevel=1)
    return oracle, case


def _create_first_reference(function: Op, options: argparse.Namespace) -> tuple[Oracle, ReferenceCase]:
    try:
        return _create_reference(function, options)
    except ExecutionError as error:
        hint = "The first stage is the reference. To check its pass too, give the pipeline's input as --reference."
        raise ExecutionError(f"{error.message}\n{hint}", error.location) from None


def _check_stage(stage: Stage, oracle: Oracle, case: ReferenceCase) -> _Outcome:
    try:
        function = Module(parse_module(stage.source)).function(oracle.function.get_attribute("sym_name", str))
        difference = find_difference(oracle, case, function)
    except NestjitError as error:
        return _Outcome(stage.pass_name, "skipped", error.message)
    return _Outcome(stage.pass_name, "differs" if difference else "ok", difference)
