"""The interpreter's scalar ops against LLVM's own results, wherever MLIR defines them."""

import dataclasses
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

import nestjit
from tests.scalar_cases import DTYPES, FLOATS, GROUPS, find_mismatches, format_mismatch, get_bit_width

OPT, RUNNER = shutil.which("mlir-opt-22"), shutil.which("mlir-runner-22")
pytestmark = pytest.mark.skipif(not (OPT and RUNNER), reason="needs LLVM 22's mlir-opt and mlir-runner")

LOWERING_PASSES = [
    "--one-shot-bufferize=bufferize-function-boundaries",
    "--convert-linalg-to-loops",
    "--convert-math-to-funcs=min-width-of-fpowi-exponent=64",
    "--convert-scf-to-cf",
    "--convert-math-to-llvm",
    "--convert-math-to-libm",
    "--convert-vector-to-llvm",
    "--convert-to-llvm",
    "--reconcile-unrealized-casts",
]


def format_driver(group, inputs):
    """Return a function that calls the program of `group` on `inputs`, and prints the bits of each result element."""
    element_count, types = len(inputs[0]), [type_ for _, type_ in group.outputs]
    lines = [
        f"%{name} = arith.constant {n} : index" for name, n in {"zero": 0, "one": 1, "count": element_count}.items()
    ]
    for index, (column, type_) in enumerate(zip(inputs, group.operands)):
        literal = str(column.tolist()).lower() if type_ == "i1" else f'"0x{column.tobytes().hex()}"'
        lines.append(f"%static{index} = arith.constant dense<{literal}> : tensor<{element_count}x{type_}>")
        lines.append(f"%in{index} = tensor.cast %static{index} : tensor<{element_count}x{type_}> to tensor<?x{type_}>")
    ins, outs = (", ".join(f"tensor<?x{type_}>" for type_ in type_list) for type_list in (group.operands, types))
    operands = ", ".join(f"%in{index}" for index in range(len(inputs)))
    lines.append(f"%out:{len(types)} = func.call @main({operands}) : ({ins}) -> ({outs})")
    lines.append("scf.for %i = %zero to %count step %one {")
    for index, type_ in enumerate(types):
        lines.append(f"%x{index} = tensor.extract %out#{index}[%i] : tensor<?x{type_}>")
        if type_ in FLOATS:
            lines.append(f"%bits{index} = arith.bitcast %x{index} : {type_} to i{get_bit_width(type_)}")
            lines.append(f"vector.print %bits{index} : i{get_bit_width(type_)}")
        else:
            lines.append(f"vector.print %x{index} : {type_}")
    return "\n".join(["func.func @drive() {", *lines, "}", "return", "}"])


def run_with_llvm(group, inputs):
    def run_tool(command, text):
        process = subprocess.run(command, input=text, capture_output=True, text=True, check=False)
        assert process.returncode == 0, process.stderr[:1000]
        return process.stdout

    library = next((Path(RUNNER).resolve().parents[1] / "lib").glob("libmlir_c_runner_utils.*"))
    # Only ceildiv and floordiv need this pass, whose maximumf does not order zeros.
    expansion = ["--arith-expand"] if group.name == "dividing" else []
    lowered = run_tool([OPT, *expansion, *LOWERING_PASSES], f"{group.build_program()}\n{format_driver(group, inputs)}")
    printed = run_tool([RUNNER, "-e", "drive", "--entry-point-result=void", f"--shared-libs={library}"], lowered)
    bits = np.array([int(line) % 2**64 for line in printed.split()], np.uint64).reshape(len(inputs[0]), -1)
    dtypes = [np.dtype(DTYPES[type_]) for _, type_ in group.outputs]
    return [column.astype(f"u{dtype.itemsize}").view(dtype) for column, dtype in zip(bits.T, dtypes)]


def compute_reliable_mask(case, group, inputs, result):
    """Return the mask of lanes whose LLVM result is neither poison nor known to deviate from the op's definition."""
    name, first_operand = case.op.split(".")[1], inputs[0].astype(np.float64)
    if name.startswith(("shl", "shr")):
        return (inputs[1] >= 0) & (inputs[1] < get_bit_width(group.operands[0]))
    if name in ("fptosi", "fptoui"):
        truncated, value_count = np.trunc(first_operand), 2.0 ** get_bit_width(case.results[0])
        return (
            (truncated >= -value_count / 2) & (truncated < value_count / 2)
            if name == "fptosi"
            else (truncated >= 0) & (truncated < value_count)
        )
    if name == "ceildivs":  # It negates the dividend.
        return inputs[0] != -(2**63)
    if name in ("expm1", "log1p"):  # They become exp(x) - 1 and log(1 + x).
        return np.abs(first_operand) >= 0.5
    if name == "fpowi":  # It multiplies repeatedly, and then takes the reciprocal.
        return (inputs[1] >= -3) & (inputs[1] <= 3) & ((result != 0) | (first_operand == 0)) & ~np.isinf(result)
    if case.results == ("bf16",) and name in ("sitofp", "uitofp", "truncf", "fma"):  # They round to f32 first.
        with np.errstate(all="ignore"):
            if name == "fma":
                return np.all([np.abs(np.log2(np.abs(column.astype(float)))) < 4 for column in inputs], axis=0)
            return first_operand.astype(np.float32).astype(inputs[0].dtype) == inputs[0]
    return True


def filter_supported_cases(group):
    """Remove from `group` the ops that LLVM 22 cannot lower, clampf (it swaps the bounds), and trapping ceildivs."""
    unsupported_ops = ("math.isinf", "math.isnormal", "math.clampf", "arith.addui_extended %a, %b : index")
    cases = tuple(case for case in group.cases if not case.text.startswith(unsupported_ops))
    keep = (lambda a, b: (b != 0) & (b != -1)) if str(group) == "dividing-index" else group.keep
    return dataclasses.replace(group, cases=cases, keep=keep)


# LLVM treats a rounding mode as an assumption about the floating-point environment, and does not set it.
@pytest.mark.parametrize(
    "group", [filter_supported_cases(group) for group in GROUPS if group.name != "rounding"], ids=str
)
def test_interpreter_agrees_with_llvm(group):
    inputs = group.generate_inputs()
    results = nestjit.interpret(group.build_program())(*inputs)
    mismatches = []
    for (case, _), actual, expected in zip(
        group.outputs, results if isinstance(results, tuple) else [results], run_with_llvm(group, inputs), strict=True
    ):
        is_mismatch = find_mismatches(case, actual, expected) & compute_reliable_mask(case, group, inputs, expected)
        if is_mismatch.any():
            mismatches.append(format_mismatch(case, inputs, actual, expected, is_mismatch))
    assert not mismatches, "\n".join(mismatches)
