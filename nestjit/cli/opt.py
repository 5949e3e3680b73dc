"""`nestjit opt`: rewriting MLIR text, with the flags of mlir-opt."""

import argparse
import re
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

from nestjit.api.module import Module
from nestjit.cli.diagnostics import as_diagnostic, print_diagnostic
from nestjit.cli.expectations import verify_diagnostics
from nestjit.cli.files import load_module, read_input, write_text
from nestjit.cli.instrumentation import include_error_notes, instrument_command, parse_pass_names
from nestjit.dialects import verify
from nestjit.ir.core import Op
from nestjit.ir.errors import Diagnostic, NestjitError, NestjitWarning, Source, TransformError
from nestjit.support.pass_manager import Pass, PassInstrumentation, PassTimer
from nestjit.syntax import parse_module
from nestjit.syntax.clauses import DEFAULT_LLVM_VERSION, LLVM_VERSIONS
lazy from nestjit.planner.plan_pass import PlannerPass
lazy from nestjit.planner.steps import PLANNER_PASSES
lazy from nestjit.script import apply_script, find_entry_point
lazy from nestjit.transforms.buffer_aliases import resolve_all_buffer_aliases
lazy from nestjit.transforms.llvm_versions import print_module
lazy from nestjit.transforms.pass_pipeline import PassSpec, parse_pass_flag
lazy from nestjit.transforms.passes import OP_PASS_MANAGER, PASSES, PLAN_PASS_NAME, check_pass_name, create_pass
lazy from nestjit.transforms.rewriter import Rewriter

SUMMARY = "rewrite a file and print it, as mlir-opt does"
DESCRIPTION = """\
Parses and verifies FILE, runs the passes in the order given, and prints the result.
Flags have the same names as in mlir-opt, with one dash or two.

example:
  nestjit opt kernel.mlir -transform-interpreter -canonicalize -cse -o tiled.mlir"""

_SCRIPT_PASS = "transform-interpreter"
_LIBRARY_PASS = "transform-preload-library"
_SPLIT_MARKER = "// -----"
_BOOLEAN_FLAGS = {
    "split-input-file": f"process each chunk between '{_SPLIT_MARKER}' lines independently",
    "verify-diagnostics": "check errors, warnings and remarks against 'expected-error {{...}}' comments",
    "allow-unregistered-dialect": "accept ops of unknown dialects",
    "mlir-print-local-scope": "print affine maps inline instead of as aliases",
    "mlir-print-op-generic": "print every op in generic form",
}


def normalize_flags(args: Sequence[str]) -> list[str]:
    """Give each long flag two dashes. Otherwise argparse parses -one-shot-bufferize as -o and a file name."""
    flags = (re.sub(r"^--?o(?=$|=)", "--output", re.sub(r"^-(?=\w\w)", "--", arg)) for arg in args)
    # An optional value would consume the FILE of `-cse FILE`, so a pass with options becomes a pipeline.
    return [f"--pass-pipeline={flag}" if _has_pass_options(flag) else flag for flag in flags]


def _has_pass_options(flag: str) -> bool:
    name, equals, _ = flag.partition("=")
    return bool(equals) and name.startswith("--") and name[2:] in (_SCRIPT_PASS, *PASSES)


def _parse_pipeline(text: str) -> list[PassSpec]:
    try:
        specs = parse_pass_flag(text)
        for spec in specs:
            check_pass_name(spec.name, [_SCRIPT_PASS, _LIBRARY_PASS, *PASSES])
    except TransformError as error:
        raise argparse.ArgumentTypeError(error.message) from None
    return specs


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [FILE] [passes] [options]"
    parser.add_argument("file", nargs="?", default="-", metavar="FILE", help="MLIR text (default: standard input)")
    parser.add_argument("-o", "--output", default="-", metavar="FILE", help="output file, written only on success")
    for name, description in _BOOLEAN_FLAGS.items():
        parser.add_argument(f"--{name}", action="store_true", help=description)
    parser.add_argument(
        "--transform-preload-library",
        dest="library",
        type=lambda text: text.removeprefix("transform-library-paths="),
        metavar="SCRIPT",
        help="a file with the transform script, for a FILE that has none",
    )
    parser.add_argument(
        "--llvm-version",
        type=int,
        choices=LLVM_VERSIONS,
        default=DEFAULT_LLVM_VERSION,
        help="the release of LLVM to print for (default: %(default)s)",
    )
    _add_instrumentation_arguments(parser)
    passes = parser.add_argument_group(
        "passes", f"--{_SCRIPT_PASS} applies the transform script. --PASS='a=1 b' sets options."
    )
    passes.add_argument(
        "--pass-pipeline",
        dest="passes",
        action="extend",
        type=_parse_pipeline,
        metavar="PIPELINE",
        help="passes in mlir-opt's syntax, such as 'builtin.module(func.func(canonicalize,cse))'",
    )
    for name in (_SCRIPT_PASS, *PASSES):
        passes.add_argument(f"--{name}", dest="passes", action="append_const", const=PassSpec(name))


def _add_instrumentation_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("instrumentation", "Dumps and the timing report go to standard error.")
    for position in ("before", "after"):
        group.add_argument(
            f"--mlir-print-ir-{position}",
            type=_parse_pass_names,
            action="extend",
            default=[],
            metavar="PASS",
            help=f"print the IR {position} these passes (comma-separated, or repeated)",
        )
        group.add_argument(
            f"--mlir-print-ir-{position}-all", action="store_true", help=f"print the IR {position} each pass"
        )
    group.add_argument("--mlir-timing", action="store_true", help="report the wall time of each pass")
    # An optional value would consume the FILE of `-verify-each FILE`, so each value is a flag of its own.
    for flags, value, description in (
        (["--verify-each", "--verify-each=true"], True, "also verify after each nested pass, such as the planner's"),
        (["--verify-each=false"], False, "do not verify after each pass of the command line"),
    ):
        group.add_argument(*flags, dest="verify_each", action="store_const", const=value, help=description)


def _parse_pass_names(text: str) -> list[str]:
    """A transform script can run the planner, so the names of its passes are valid too."""
    return parse_pass_names(text, dict.fromkeys([_SCRIPT_PASS, *PASSES, *(pass_.name for pass_ in PLANNER_PASSES)]))


def run_command(options: argparse.Namespace) -> int:
    instrumentation = PassInstrumentation(
        verify_each=options.verify_each,
        print_before=options.mlir_print_ir_before,
        print_before_all=options.mlir_print_ir_before_all,
        print_after=options.mlir_print_ir_after,
        print_after_all=options.mlir_print_ir_after_all,
        timer=PassTimer() if options.mlir_timing else None,
    )
    with instrument_command(instrumentation):
        return _process_file(options)


def _process_file(options: argparse.Namespace) -> int:
    input_source = read_input(options.file)
    library_specs = (spec for spec in options.passes or () if spec.name == _LIBRARY_PASS)
    library_path = next((spec.options.get("transform-library-paths") for spec in library_specs), options.library)
    library = load_module(library_path) if library_path else None
    outputs, has_failed = [], False
    for source in _split_source(input_source) if options.split_input_file else [input_source]:
        text, diagnostics = _process_chunk(source, library, options)
        outputs.append(text)
        for diagnostic in verify_diagnostics(source, diagnostics) if options.verify_diagnostics else diagnostics:
            print_diagnostic(diagnostic)
            has_failed |= diagnostic.severity == "error"
    if options.output == "-" or not has_failed:
        write_text(options.output, f"{_SPLIT_MARKER}\n".join(outputs))
    return int(has_failed)


def _split_source(input_source: Source) -> Iterator[Source]:
    line = input_source.first_line
    for text in re.split(rf"^[ \t]*{_SPLIT_MARKER}.*", input_source.text, flags=re.MULTILINE):
        yield replace(input_source, text=text, first_line=line)
        line += text.count("\n")


def _create_script_pass(spec: PassSpec, library: Module | None) -> Pass[Op, Rewriter | None]:
    """The pass applies the script of its module, or else that of `library`, which is the precedence in mlir-opt."""
    options = dict(spec.options)
    entry_name = options.pop("entry-point", "__transform_main")
    options.pop("disable-expensive-checks", None)
    if options or spec.anchors:
        problem = f"has no option {', '.join(options)}" if options else "must run on the top-level module"
        raise TransformError(f"nestjit's {_SCRIPT_PASS} {problem}")

    def run_script(module: Op, _: Rewriter | None) -> None:
        has_script = find_entry_point(module, entry_name) is not None
        if library is None and not has_script:
            message = f"entry point @{entry_name} not found; use --transform-preload-library=SCRIPT to load one"
            raise TransformError(message, module.location)
        if library is not None and has_script:
            warnings.warn(NestjitWarning(f"the input defines @{entry_name}, so the library is not used"), stacklevel=1)
        script = None if has_script or library is None else library.op
        apply_script(module, script, {PLAN_PASS_NAME: PlannerPass()}, entry_name=entry_name)
        verify(module)

    return Pass(_SCRIPT_PASS, run_script, "InterpreterPass")


def _run_pipeline(module: Op, library: Module | None, options: argparse.Namespace) -> str:
    """Run the passes of the command line on `module`, and return the printed result."""
    print_ir = partial(
        print_module,
        generic=options.mlir_print_op_generic,
        local_scope=options.mlir_print_local_scope,
        llvm_version=options.llvm_version,
    )
    passes = [
        _create_script_pass(spec, library) if spec.name == _SCRIPT_PASS else create_pass(spec)
        for spec in options.passes or ()
        if spec.name != _LIBRARY_PASS
    ]
    with include_error_notes():
        if passes:
            resolve_all_buffer_aliases(module)
        return print_ir(replace(OP_PASS_MANAGER, print_ir=print_ir).run(passes, module, None, verify_by_default=True))


def _process_chunk(source: Source, library: Module | None, options: argparse.Namespace) -> tuple[str, list[Diagnostic]]:
    """Return the rewritten text of `source`, which is empty after an error, and the emitted diagnostics."""
    text, errors = "", list[Diagnostic]()
    with warnings.catch_warnings(record=True) as caught_warnings:
        warnings.simplefilter("always", NestjitWarning)
        try:
            module = parse_module(source, options.allow_unregistered_dialect)
            text = _run_pipeline(module, library, options).rstrip() + "\n"
        except NestjitError as error:
            errors.append(error)
    return text, [as_diagnostic(warning.message) for warning in caught_warnings] + errors
