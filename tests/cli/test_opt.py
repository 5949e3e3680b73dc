import re
import subprocess
import sys
from pathlib import Path

import pytest

from nestjit.transforms.passes import PASSES, RegisteredPass
from tests.api.test_compare import SCRIPT, SQUARE

DUPLICATE_OPS = """func.func @f(%x: i32) -> (i32, i32) {
  %a = arith.muli %x, %x : i32
  %b = arith.muli %x, %x : i32
  return %a, %b : i32, i32
}
"""
UNDEFINED_VALUE = "func.func @g() -> i32 {\n  return %missing : i32\n}\n"


@pytest.mark.parametrize(("flags", "expected_count"), [("", 2), ("-cse", 1), ("--cse", 1)])
def test_a_pass_takes_one_dash_or_two(cli, flags, expected_count):
    assert cli(f"opt a.mlir {flags}", a=DUPLICATE_OPS).out.count("arith.muli") == expected_count


def test_passes_run_in_command_line_order(cli):
    tiled = cli("opt a.mlir -transform-interpreter -linalg-generalize-named-ops", a=SQUARE + SCRIPT)
    generalized_first = cli("opt a.mlir -linalg-generalize-named-ops -transform-interpreter")
    assert "scf.for" in tiled.out
    assert "scf.for" not in generalized_first.out
    assert "warning:" in generalized_first.err


@pytest.mark.parametrize("library_option", ["s.mlir", "transform-library-paths=s.mlir"])
def test_preload_library_supplies_the_script(cli, library_option):
    command_line = f"opt a.mlir -transform-preload-library={library_option} -transform-interpreter"
    assert "scf.for" in cli(command_line, a=SQUARE, s=SCRIPT).out
    assert "the library is not used" in cli(command_line, a=SQUARE + SCRIPT).err
    assert "--transform-preload-library" in cli("opt a.mlir -transform-interpreter", a=SQUARE).err


def list_dumps(text):
    return re.findall(r"^// -----// IR Dump (\w+) \w+ \((\S+)\) //----- //$", text, re.MULTILINE)


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("-mlir-print-ir-after-all", [("After", "cse"), ("After", "dce")]),
        ("-mlir-print-ir-before-all", [("Before", "cse"), ("Before", "dce")]),
        ("-mlir-print-ir-after=cse -mlir-print-ir-before=dce", [("After", "cse"), ("Before", "dce")]),
        ("-mlir-print-ir-after=dce,cse,canonicalize", [("After", "cse"), ("After", "dce")]),
    ],
)
def test_dumps_go_to_standard_error(cli, flags, expected):
    result = cli(f"opt a.mlir -cse -dce {flags}", a=DUPLICATE_OPS)
    assert list_dumps(result.err) == expected
    assert result.out == cli("opt a.mlir -cse -dce").out


def test_a_dump_has_the_header_of_mlir_opt_and_the_output_format(cli):
    result = cli("opt a.mlir -cse -mlir-print-ir-after=cse -mlir-print-op-generic", a=DUPLICATE_OPS)
    assert result.err == f"// -----// IR Dump After CSE (cse) //----- //\n{result.out}\n"


def test_timing_nests_the_passes_of_a_script(cli):
    script = """module attributes {transform.with_named_sequence} {
      transform.named_sequence @__transform_main(%root: !transform.any_op) {
        %f = transform.structured.match ops{["func.func"]} in %root : (!transform.any_op) -> !transform.any_op
        %g = transform.apply_registered_pass "dce" to %f : (!transform.any_op) -> !transform.any_op
        transform.yield
      }
    }"""
    report = cli("opt a.mlir -transform-interpreter -cse -mlir-timing", a=DUPLICATE_OPS + script).err
    assert re.findall(r"%\)  (.*)", report) == ["transform-interpreter", "  dce", "cse", "Rest", "Total"]


def test_a_dump_of_an_unknown_pass_lists_the_valid_names(cli):
    result = cli("opt a.mlir -mlir-print-ir-after=cse,bufferize", a=DUPLICATE_OPS)
    assert result.status == 2
    assert "there is no pass 'bufferize'" in result.err
    assert all(repr(name) in result.err for name in PASSES)


@pytest.mark.parametrize(("flag", "expected_status"), [("", 1), ("-verify-each", 1), ("-verify-each=false", 0)])
def test_verification_names_the_faulty_pass(cli, monkeypatch, flag, expected_status):
    def erase_terminator(module, rewriter):
        rewriter.erase(module.body.last.body.terminator)

    monkeypatch.setitem(PASSES, "dce", RegisteredPass(erase_terminator))
    result = cli(f"opt {flag} a.mlir -cse -dce", a=DUPLICATE_OPS)
    assert result.status == expected_status
    assert ("the IR is invalid after pass 'dce'" in result.err) == bool(expected_status)


def test_print_op_generic_prints_generic_form(cli):
    assert '"arith.muli"(' in cli("opt a.mlir -mlir-print-op-generic", a=DUPLICATE_OPS).out


def test_unregistered_ops_require_allow_unregistered_dialect(cli):
    assert cli("opt a.mlir", a='"demo.op"() : () -> ()').status == 1
    assert cli("opt a.mlir -allow-unregistered-dialect").status == 0


def test_unknown_pass_is_not_parsed_as_an_output_file(cli):
    result = cli("opt a.mlir -outline-shape-computation", a=DUPLICATE_OPS)
    assert (result.status, [path.name for path in Path().iterdir()]) == (2, ["a.mlir"])
    assert "outline-shape-computation" in result.err
    assert result.err.startswith("usage: nestjit opt")


def test_error_in_one_chunk_reports_its_line_and_other_chunks_run(cli):
    result = cli("opt a.mlir -split-input-file", a="// -----\n".join([DUPLICATE_OPS, UNDEFINED_VALUE, DUPLICATE_OPS]))
    assert (result.status, result.out.count("func.func @f"), result.out.count("// -----\n")) == (1, 2, 2)
    assert result.err.startswith("a.mlir:8:")


@pytest.mark.parametrize(
    ("comment", "expected_messages"),
    [
        ("expected-error @below {{missing}}", []),
        ("expected-error@+1 {{missing}}", []),
        ("expected-error-re @below {{mi{{s+}}ing}}", []),
        ("expected-error @below {{another}}", ["unexpected error", "was not produced"]),
        ("expected-warning @below {{missing}}", ["unexpected error", "was not produced"]),
        ("expected-error {{missing}}", ["unexpected error", "was not produced"]),
        pytest.param(f"expected-error @+{'9' * 5000} {{{{missing}}}}", ["unexpected error"], id="far below"),
        ("nothing", ["unexpected error"]),
    ],
)
def test_verify_diagnostics_matches_expected_comments(cli, comment, expected_messages):
    text = DUPLICATE_OPS + "// -----\n" + UNDEFINED_VALUE.replace("  return", f"  // {comment}\n  return")
    result = cli("opt a.mlir -split-input-file -verify-diagnostics", a=text)
    assert result.status == bool(expected_messages)
    assert [
        message for message in ("unexpected error", "was not produced") if message in result.err
    ] == expected_messages


def test_verify_diagnostics_matches_remarks(cli):
    remark = 'transform.debug.emit_remark_at %op, "found it" : !transform.any_op\n%tiled,'
    text = SQUARE.replace("  %y =", "  // expected-remark @below {{found it}}\n  %y =") + SCRIPT.replace(
        "%tiled,", remark
    )
    assert cli("opt a.mlir -transform-interpreter -verify-diagnostics", a=text).status == 0
    assert "a.mlir:3:8: remark: found it" in cli("opt a.mlir -transform-interpreter").err


def test_output_is_replaced_only_on_success(cli):
    assert cli("opt a.mlir -o out.mlir", a=UNDEFINED_VALUE, out="original").status == 1
    assert Path("out.mlir").read_text() == "original"
    Path("link.mlir").symlink_to("out.mlir")
    assert cli("opt a.mlir -o=link.mlir", a=DUPLICATE_OPS).status == 0
    assert "arith.muli" in Path("out.mlir").read_text()
    assert sorted(path.name for path in Path().iterdir()) == ["a.mlir", "link.mlir", "out.mlir"]


@pytest.mark.parametrize(
    "command_line", ["opt missing.mlir", "opt a.mlir -o missing/out.mlir", "opt .", "opt a.mlir -o ."]
)
def test_invalid_path_is_an_error_without_a_traceback(cli, command_line):
    result = cli(command_line, a=DUPLICATE_OPS)
    assert result.status == 1
    assert result.err.startswith("error: ")


def test_opt_reads_standard_input_and_does_not_import_numba():
    command = [sys.executable, "-X", "importtime", "-m", "nestjit", "opt", "-", "-canonicalize"]
    process = subprocess.run(command, input=DUPLICATE_OPS, capture_output=True, text=True, check=True)
    assert "arith.muli" in process.stdout
    assert "numba" not in process.stderr


@pytest.mark.parametrize("command_line", ["--help", "opt --help", "run --help", "cache", "cache --clear"])
def test_lightweight_commands_import_neither_numba_nor_numpy(command_line, tmp_path, monkeypatch):
    monkeypatch.setenv("NESTJIT_CACHE_DIR", str(tmp_path))
    command = [sys.executable, "-X", "importtime", "-m", "nestjit", *command_line.split()]
    report = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    imported = {row.rpartition("|")[2].strip() for row in report.splitlines()}
    assert "nestjit.cli" in imported
    assert imported.isdisjoint({"numba", "llvmlite", "numpy"})
