"""The handling of input and output files by every command."""

import io
import os
import pickle
import re
import stat
import zipfile
from pathlib import Path

import numpy as np
import pytest

from nestjit import NestjitError
from nestjit.syntax.output_files import open_output_file
from tests.api.test_compare import SQUARE

READING_COMMANDS = [
    "opt bad.mlir", "run bad.mlir", "emit bad.mlir", "compare bad.mlir", "compare a.mlir bad.mlir", "tune bad.mlir",
    "opt a.mlir -transform-preload-library=bad.mlir",
    *(f"{command} a.mlir --shape 2 --schedule bad.mlir" for command in ("run", "compare", "tune")),
    "emit a.mlir --schedule bad.mlir",
]  # fmt: skip
INVALID_FILE_CONTENTS = {
    "bytecode": b"ML\xefR\x0dMLIR22",
    "UTF-16": SQUARE.encode("utf-16"),
    "empty": b"",
    "directory": None,
}


def set_stdin(monkeypatch, data):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(data)))


@pytest.mark.parametrize("cause", INVALID_FILE_CONTENTS)
@pytest.mark.parametrize("command_line", READING_COMMANDS)
def test_non_mlir_file_error_names_the_cause(cli, command_line, cause):
    if INVALID_FILE_CONTENTS[cause] is None:
        Path("bad.mlir").mkdir()
    else:
        Path("bad.mlir").write_bytes(INVALID_FILE_CONTENTS[cause])
    result = cli(command_line, a=SQUARE)
    assert result.status == 1
    assert re.search(rf"bad\.mlir.* {cause}\b", " ".join((result.err + result.out).split()))


@pytest.mark.parametrize("cause", ["bytecode", "UTF-16", "empty"])
def test_non_mlir_stdin_error_names_the_cause(cli, monkeypatch, cause):
    set_stdin(monkeypatch, INVALID_FILE_CONTENTS[cause])
    assert cause in cli("opt -").err


@pytest.mark.parametrize("line_ending", ["\r\n", "\r"])
def test_split_markers_and_expectations_support_any_line_ending(cli, line_ending):
    chunks = (
        SQUARE,
        "// größer\n// expected-error @below {{%x}}\nreturn %x : i1\n",
        '"a.b"() {c = #a.b<1,\n2>} : () -> ()',
    )
    text = "// -----\n".join(chunks)
    Path("saved.mlir").write_bytes(text.replace("\n", line_ending).encode("utf-8-sig"))
    flags = "-split-input-file -verify-diagnostics -allow-unregistered-dialect"
    expected_result = cli(f"opt clean.mlir {flags}", clean=text)
    assert expected_result.status == 0
    assert cli(f"opt saved.mlir {flags}") == expected_result


DIVIDES_BY_ZERO = """func.func @main() -> i32 {
  %zero = arith.constant 0 : i32
  %r = arith.divsi %zero, %zero : i32
  return %r : i32
}"""


@pytest.mark.parametrize(
    "command_line",
    [
        "opt a.mlir -transform-interpreter -o output",
        "run a.mlir --output output",
        "emit a.mlir --function other -o output",
        "tune a.mlir --seconds 0.1 -o output",
    ],
)
def test_failed_command_preserves_the_output_file(cli, command_line):
    Path("output").write_text("old")
    assert cli(command_line, a=DIVIDES_BY_ZERO).status == 1
    assert (Path("output").read_text(), sorted(os.listdir())) == ("old", ["a.mlir", "output"])


@pytest.mark.parametrize(
    ("failure", "expected_error"),
    [(OSError(28, "No space left"), NestjitError), (KeyboardInterrupt(), KeyboardInterrupt)],
)
def test_interrupted_write_preserves_the_original_file(tmp_path, failure, expected_error):
    (tmp_path / "output").write_text("old")
    with pytest.raises(expected_error), open_output_file(tmp_path / "output") as stream:
        stream.write(b"partial")
        stream.flush()
        raise failure
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("output", "old")]


def test_a_file_can_be_rewritten_in_place_and_keeps_its_permissions(cli):
    expected_text = cli("opt a.mlir", a=SQUARE).out
    os.chmod("a.mlir", 0o640)
    assert cli("opt a.mlir -o a.mlir").status == 0
    assert (Path("a.mlir").read_text(), stat.S_IMODE(os.stat("a.mlir").st_mode)) == (expected_text, 0o640)


class UnpickleDetector:
    def __reduce__(self):
        return os.mkdir, ("unpickled",)


def write_npz_member(data):
    with zipfile.ZipFile("in.npz", "w") as archive:
        archive.writestr("arg0.npy", data)


INVALID_INPUTS = {
    "an array of objects": lambda: np.savez("in.npz", arg0=np.array([UnpickleDetector()])),
    "a pickle": lambda: Path("in.npz").write_bytes(pickle.dumps(UnpickleDetector())),
    "a zipped pickle": lambda: write_npz_member(pickle.dumps(UnpickleDetector())),
    "a corrupt header": lambda: write_npz_member(b"\x93NUMPY\x01\x00\x08\x00{'a': (\n"),
    "a directory": lambda: os.mkdir("in.npz"),
}


@pytest.mark.parametrize("kind", INVALID_INPUTS)
@pytest.mark.parametrize("command", ["run", "compare", "tune"])
def test_invalid_inputs_are_rejected_and_never_unpickled(cli, command, kind):
    INVALID_INPUTS[kind]()
    result = cli(f"{command} a.mlir --inputs in.npz", a=SQUARE)
    assert (result.status, sorted(os.listdir())) == (1, ["a.mlir", "in.npz"])
    assert "error: " in result.err


def test_inputs_can_come_from_standard_input(cli, monkeypatch):
    np.savez("in.npz", x=np.array([2, 3], np.float32))
    set_stdin(monkeypatch, Path("in.npz").read_bytes())
    assert cli("run a.mlir --inputs -", a=SQUARE).out == "out0: float32[2]\n[4. 9.]\n"
