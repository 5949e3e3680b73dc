"""The `run`, `compare` and `emit` commands."""

import json
from pathlib import Path

import numpy as np
import pytest

from tests.api.test_compare import SCRIPT, SQUARE

COPY = """func.func @main(%from: tensor<?xbf16>, %to: memref<?xbf16, strided<[2]>>) {
  bufferization.materialize_in_destination %from in writable %to : (tensor<?xbf16>, memref<?xbf16, strided<[2]>>) -> ()
  return
}"""


def test_run_prints_a_profile(cli):
    result = cli("run a.mlir --shape 500 --profile", a=SQUARE)
    assert result.status == 0
    (total_row,) = (line.split() for line in result.out.splitlines() if "whole call" in line)
    assert total_row[4:6] == ["100.0%", "500"]


@pytest.mark.parametrize("key", ["arg0", "x", "arr_0"])
def test_run_reads_and_writes_npz(cli, key):
    np.savez("in.npz", **{key: np.array([1, 2, 3], np.float16)})
    result = cli("run a.mlir --inputs in.npz --output out.npz --check", a=SQUARE)
    assert (result.status, result.out) == (0, "out0: float32[3]\ncheck: bit-exact\n")
    assert np.load("out.npz")["out0"].tolist() == [1, 4, 9]


def test_saved_bf16_memref_round_trips(cli):
    assert cli("run a.mlir --shape 3 --shape to=3 --output out.npz", a=COPY).status == 0
    saved = np.load("out.npz")["arg1"]
    np.savez("in.npz", arg0=saved[::-1], arg1=saved)
    assert cli("run a.mlir --inputs in.npz --output out.npz").status == 0
    assert np.load("out.npz")["arg1"].tobytes() == saved[::-1].tobytes()


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"other": [1]}, "no array arg0 for argument 0 (%x) of @main; available arrays: other"),
        ({"arg0": np.ones(2)}, "dtype float64"),
        ({"arg0": np.array([{}])}, "as an .npz file of numeric arrays"),
    ],
)
def test_run_rejects_invalid_inputs_and_preserves_the_output_file(cli, arrays, message):
    np.savez("in.npz", **arrays)
    Path("out.npz").write_text("original")
    result = cli("run a.mlir --inputs in.npz --output out.npz", a=SQUARE)
    assert (result.status, Path("out.npz").read_text()) == (1, "original")
    assert message in result.err


@pytest.mark.parametrize("command", ["run", "compare"])
def test_missing_dynamic_sizes_error_suggests_the_shape_option(cli, command):
    result = cli(f"{command} a.mlir", a=SQUARE)
    assert result.status == 1
    assert "--shape x=N" in result.err


@pytest.mark.parametrize(
    "option", ["--shape big", "--schedule fastest", "--seconds nan", "--plot a.txt", "--threads x"]
)
def test_invalid_option_is_a_usage_error(cli, option):
    result = cli(f"compare a.mlir {option}", a=SQUARE)
    assert result.status == 2
    assert repr(option.split()[1]) in result.err


def test_compare_prints_json_for_the_requested_schedules(cli):
    result = cli("compare a.mlir --shape 9 --seconds 0 --json --schedule auto --schedule s.mlir", a=SQUARE, s=SCRIPT)
    variants = json.loads(result.out)["variants"]
    assert [(variant["name"], variant["matches"]) for variant in variants] == [("auto", True), ("s.mlir", True)]
    assert all({"median_seconds", "compile_seconds", "temporary_bytes"} <= variant.keys() for variant in variants)


def test_compare_fails_when_a_file_differs_from_the_first(cli):
    result = cli("compare a.mlir b.mlir --shape 9 --seconds 0", a=SQUARE, b=SQUARE.replace("linalg.mul", "linalg.add"))
    assert result.status == 1
    assert "b.mlir: output 0 differs" in result.out


def test_compare_saves_a_plot(cli):
    pytest.importorskip("matplotlib")
    assert cli("compare a.mlir --shape 9 --seconds 0 --schedule auto --plot times.png", a=SQUARE).status == 0
    assert Path("times.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("stage", "expected_text"),
    [("ir", "scf.for"), ("loops", "for "), ("python", "def "), ("llvm", "fmul"), ("asm", "mul")],
)
def test_emit_prints_the_requested_stage(cli, stage, expected_text):
    assert expected_text in cli(f"emit a.mlir --stage {stage}", a=SQUARE + SCRIPT).out
