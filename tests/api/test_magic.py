import warnings

import pytest
from IPython.core.interactiveshell import InteractiveShell
from traitlets.config import Config

import nestjit

PROGRAM = "func.func @main(%x: i32) -> i32 {\n  %y = arith.addi %x, %x : i32\n  return %x : i32\n}"
SCRIPT = """transform.named_sequence @__transform_main(%root: !transform.any_op) {
  transform.apply_dce to %root : !transform.any_op
  transform.yield
}"""


@pytest.fixture
def shell(tmp_path, monkeypatch):
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    shell = InteractiveShell.instance(config=Config({"HistoryManager": {"enabled": False}}), colors="nocolor")
    yield shell
    shell.restore_sys_module_state()
    InteractiveShell.clear_instance()


@pytest.fixture
def run_cell(shell):
    """The `run_cell` method of a shell that has loaded the extension."""
    shell.run_cell("%load_ext nestjit").raise_error()
    return shell.run_cell


def test_a_cell_is_bound_to_its_name_and_shown(shell, run_cell):
    result = run_cell(f"%%mlir program\n{PROGRAM}").result
    assert result is shell.user_ns["program"]
    assert str(result) == str(nestjit.parse(PROGRAM))


def test_the_name_and_the_output_are_optional(shell, run_cell):
    assert isinstance(run_cell(f"%%mlir\n{PROGRAM}").result, nestjit.Module)
    assert run_cell(f"%%mlir -q program\n{PROGRAM}").result is None
    assert isinstance(shell.user_ns["program"], nestjit.Module)


def test_a_cell_may_be_only_a_script(run_cell):
    run_cell(f"%%mlir program\n{PROGRAM}")
    run_cell(f"%%mlir script\n{SCRIPT}")
    assert "addi" not in str(run_cell("program.transform(script)").result)


def test_unregistered_ops_require_allow_unregistered(run_cell):
    text = '"my.op"() : () -> ()'
    assert isinstance(run_cell(f"%%mlir\n{text}").error_in_exec, nestjit.NestjitError)
    assert text in str(run_cell(f"%%mlir --allow-unregistered\n{text}").result)


@pytest.mark.parametrize("line", ["3x", "a.b", "class", "a b", "--loud"])
def test_invalid_magic_arguments_raise_usage_error(run_cell, capsys, line):
    assert not run_cell(f"%%mlir {line}\n{PROGRAM}").success
    assert capsys.readouterr().err.startswith("UsageError: ")


def test_invalid_cell_reports_its_line_and_preserves_the_variable(shell, run_cell, capsys):
    original_module = run_cell(f"%%mlir program\n{PROGRAM}").result
    capsys.readouterr()
    run_cell(f"%%mlir program\n{PROGRAM.replace('%x, %x', '%x, %z')}")
    headline, source, caret = capsys.readouterr().out.splitlines()
    assert headline.startswith("ParseError: <program>:3:23: error: ")
    assert source[caret.index("^") :].startswith("%z")
    assert shell.user_ns["program"] is original_module


def test_an_error_has_no_traceback_without_the_extension_either(shell, capsys):
    shell.run_cell(f"import nestjit\nnestjit.parse({PROGRAM!r}).run_passes('none')")
    [line] = capsys.readouterr().out.splitlines()
    assert line.startswith("TransformError: error: there is no pass 'none'")


def test_warning_prints_as_a_diagnostic_on_every_run(shell, capsys):
    cell = f"import nestjit\nnestjit.parse({PROGRAM!r}).transform(nestjit.Schedule().match('scf.for').unroll(2));"
    with warnings.catch_warnings():
        warnings.resetwarnings()
        for text in ("%load_ext nestjit", cell, cell):
            shell.run_cell(text).raise_error()
    expected_warning = "<schedule>:5:5: warning: transform.loop.unroll has a handle that matched nothing"
    assert capsys.readouterr().err.splitlines() == [expected_warning] * 2


def test_run_calls_the_main_function(run_cell, capsys):
    program = "func.func @main() -> i32 { %0 = arith.constant 7 : i32 vector.print %0 : i32 return %0 : i32 }"
    assert run_cell(f"%%mlir --run\n{program}").result == 7
    assert capsys.readouterr().out.startswith("7\n")
