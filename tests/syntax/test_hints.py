"""Errors for input that nestjit does not read. The conversions run only if their tools are on the PATH."""

import shlex
import shutil
import subprocess

import numpy as np
import pytest

import nestjit
from nestjit.dialects.definition import DEFINITIONS
from nestjit.syntax.hints import find_misspelled_name

STABLEHLO = """
func.func @main(%x: tensor<2x3xf32>) -> tensor<2x3xf32> {
  %sorted = "stablehlo.sort"(%x) <{dimension = 1 : i64, is_stable = true}> ({
  ^bb0(%a: tensor<f32>, %b: tensor<f32>):
    %less = stablehlo.compare LT, %a, %b, TOTALORDER : (tensor<f32>, tensor<f32>) -> tensor<i1>
    stablehlo.return %less : tensor<i1>
  }) : (tensor<2x3xf32>) -> tensor<2x3xf32>
  %y = stablehlo.tanh %sorted : tensor<2x3xf32>
  return %y : tensor<2x3xf32>
}"""
TOSA = """
func.func @main(%x: tensor<2x3xf32>) -> tensor<6xf32> {
  %one = "tosa.const"() <{values = dense<1.0> : tensor<1x1xf32>}> : () -> tensor<1x1xf32>
  %sum = tosa.add %x, %one : (tensor<2x3xf32>, tensor<1x1xf32>) -> tensor<2x3xf32>
  %shape = tosa.const_shape {values = dense<6> : tensor<1xindex>} : () -> !tosa.shape<1>
  %y = tosa.reshape %sum, %shape : (tensor<2x3xf32>, !tosa.shape<1>) -> tensor<6xf32>
  return %y : tensor<6xf32>
}"""
TORCH = """
!t = !torch.vtensor<[2,3],f32>
func.func @main(%x: !t) -> !t {
  %one = torch.constant.int 1
  %none = torch.constant.none
  %y = torch.aten.cumsum %x, %one, %none : !t, !torch.int, !torch.none -> !t
  return %y : !t
}"""
ONNX = """
!t = !torch.vtensor<[2,3],f32>
func.func @main(%x: !t) -> !t attributes {torch.onnx_meta.opset_version = 17 : si64} {
  %y = torch.operator "onnx.Relu"(%x) : (!t) -> !t
  return %y : !t
}"""
ROUTES = {
    "stablehlo": (STABLEHLO, "iree-opt", lambda x: np.tanh(np.sort(x))),
    "tosa": (TOSA, "mlir-opt", lambda x: x.ravel() + 1),
    "torch": (TORCH, "torch-mlir-opt", lambda x: x.cumsum(1)),
    "onnx": (ONNX, "torch-mlir-opt", lambda x: np.maximum(x, 0)),
}
parametrize_route = pytest.mark.parametrize(("text", "tool", "reference"), ROUTES.values(), ids=ROUTES)


def get_load_error(path, text):
    path.write_text(text)
    with pytest.raises(nestjit.UnsupportedError) as caught:
        nestjit.load(path)
    return caught.value


@parametrize_route
def test_error_lists_a_dialect_once_and_ends_in_its_command(tmp_path, text, tool, reference):
    path = tmp_path / "my model; v2.mlir"
    message = get_load_error(path, text).message
    command = shlex.split(message.splitlines()[-1])
    assert (command[0], command[-3]) == (tool, str(path))
    assert message.count("unsupported") == 1 and "allow_unregistered" not in message


@parametrize_route
def test_command_in_the_error_converts_the_file(tmp_path, text, tool, reference):
    executable = shutil.which(f"{tool}-22") or shutil.which(tool) or pytest.skip(f"{tool} is not installed")
    _, *arguments = shlex.split(get_load_error(tmp_path / "model.mlir", text).message.splitlines()[-1])
    subprocess.run([executable, *arguments], cwd=tmp_path, check=True)
    values = np.float32([[3, -1, 2], [0.5, 0.25, -4]])
    np.testing.assert_allclose(nestjit.jit(nestjit.load(tmp_path / arguments[-1]))(values), reference(values), 1e-6)


def test_types_within_attributes_are_not_obstacles(tmp_path):
    text = """module attributes {dlti.dl_spec = #dlti.dl_spec<#dlti.dl_entry<!llvm.ptr<270>, f80>>} {
      func.func @main() {
        gpu.barrier
        return {layout = #other.layout<!llvm.ptr>}
      }
    }"""
    error = get_load_error(tmp_path / "model.mlir", text)
    assert error.message == "unsupported: the op 'gpu.barrier' (line 3)"
    assert (error.location.line, error.location.column) == (3, 9)


@pytest.mark.parametrize(
    ("spelling", "expected"),
    [
        ("linalg.matmull", "linalg.matmul"),
        ("lianlg.generic", "linalg.generic"),
        ("tensor.extractSlice", "tensor.extract_slice"),
        ("tensor.emty", "tensor.empty"),
        *((name, None) for name in ("arith.add", "arith.shri", "math.sinc", "math.exp22", "linalg.pooling_ncw_min")),
    ],
)
def test_only_typing_errors_get_a_suggestion(spelling, expected):
    assert find_misspelled_name(spelling, DEFINITIONS) == expected


def test_no_op_is_suggested_for_another():
    for dialect in "arith.", "math.", "linalg.":
        names = {name for name in DEFINITIONS if name.startswith(dialect)}
        assert not any(find_misspelled_name(name, names - {name}) for name in names)


def test_error_for_an_llvm_string_names_the_alternative(tmp_path):
    text = 'llvm.mlir.global internal constant @message("done")'

    assert "use vector.print str" in str(get_load_error(tmp_path / "program.mlir", text))
