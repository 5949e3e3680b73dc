"""`bisect`, `reduce` and `run --expected`."""

import json
import shlex
import sys

import numpy as np
import pytest

import nestjit
from nestjit.cli import main
from nestjit.debugging.reducer import count_ops, reduce_module

TENSOR = "tensor<4xi32>"
MEMREF = "memref<4xi32>"


def format_function(op="add", name="main"):
    return f"""func.func @{name}(%a: {TENSOR}, %b: {TENSOR}) -> {TENSOR} {{
  %square = linalg.mul ins(%a, %a : {TENSOR}, {TENSOR}) outs(%a : {TENSOR}) -> {TENSOR}
  %sum = linalg.{op} ins(%square, %b : {TENSOR}, {TENSOR}) outs(%a : {TENSOR}) -> {TENSOR}
  %result = linalg.max ins(%sum, %b : {TENSOR}, {TENSOR}) outs(%a : {TENSOR}) -> {TENSOR}
  return %result : {TENSOR}
}}
"""


def format_out_parameter_function(destination):
    return f"""func.func @main(%a: {MEMREF}, %b: {MEMREF}, %out: {MEMREF}) {{
  linalg.mul ins(%a, %a : {MEMREF}, {MEMREF}) outs(%a : {MEMREF})
  linalg.add ins(%a, %b : {MEMREF}, {MEMREF}) outs(%a : {MEMREF})
  linalg.max ins(%a, %b : {MEMREF}, {MEMREF}) outs({destination} : {MEMREF})
  return
}}
"""


def format_dump(pass_name, text):
    return f"// -----// IR Dump After SomePass ({pass_name}) //----- //\n{text}\n"


def run_bisect(capsys, *args):
    status = main(["bisect", *map(str, args), "--json"])
    report = json.loads(capsys.readouterr().out)
    assert status == (report["first_failing_pass"] is not None)
    return report["first_failing_pass"], [stage["status"] for stage in report["stages"]]


@pytest.mark.parametrize(("destination", "expected"), [("%out", None), ("%a", "results-to-out-params")])
def test_bisect_follows_results_into_out_parameters(tmp_path, capsys, destination, expected):
    stages = {
        "cse": format_function() + "input.mlir:1:1: remark: text between two dumps\n",
        "unknown-dialect": "module {\n  other.op\n}",
        "results-to-out-params": f"module {{\n{format_out_parameter_function(destination)}}}".replace(
            "\n}\n}", "\n  }\n}"
        ),
    }
    (log := tmp_path / "passes.log").write_text(
        "".join(format_dump(*stage) for stage in stages.items()), newline="\r\n"
    )
    assert run_bisect(capsys, log) == (expected, ["reference", "skipped", "differs" if expected else "ok"])


def test_bisect_merges_the_dump_of_a_callee_into_its_module(tmp_path, capsys):
    caller = f"""func.func @main(%a: {TENSOR}) -> {TENSOR} {{
      %r = call @callee(%a, %a) : ({TENSOR}, {TENSOR}) -> {TENSOR}
      return %r : {TENSOR} }}"""
    (reference := tmp_path / "input.mlir").write_text(format_function(name="callee") + caller)
    directory = tmp_path / "tree" / "func_func_callee"
    directory.mkdir(parents=True)
    for counter, name, op in [(9, "harmless", "add"), (10, "wrong", "sub")]:
        header = f"// -----// IR Dump After SomePass: {name}{{option=(1)}} ('func.func' operation) //----- //\n"
        (directory / f"0_{counter}_{name}.mlir").write_text(header + format_function(op, "callee"))
    assert run_bisect(capsys, directory.parent, "--reference", reference) == ("wrong", ["ok", "differs"])


def test_bisect_finds_a_pass_that_drops_a_fill(tmp_path, capsys):
    text = f"""func.func @main() -> {TENSOR} {{
      %zero = arith.constant 0 : i32
      %empty = tensor.empty() : {TENSOR}
      %filled = linalg.fill ins(%zero : i32) outs(%empty : {TENSOR}) -> {TENSOR}
      return %filled : {TENSOR}\n}}"""
    dumps = format_dump("cse", text), format_dump("fold", text.replace("return %filled", "return %empty"))
    (log := tmp_path / "passes.log").write_text("".join(dumps))
    assert run_bisect(capsys, log) == ("fold", ["reference", "differs"])


def test_bisect_rejects_a_file_without_dumps(tmp_path, capsys):
    (path := tmp_path / "input.mlir").write_text(format_function())
    assert main(["bisect", str(path)]) == 1 and "has no IR dumps" in capsys.readouterr().err


def test_reduction_needs_few_tests_and_only_valid_candidates():
    def apply_layers(x, weights):
        for index in range(40):
            x = np.tanh(x @ weights) + (np.cos(x) if index == 17 else x)
        return x

    candidates = []

    def is_interesting(text):
        candidates.append(nestjit.parse(text))
        return "math.cos" in text

    module = nestjit.trace(apply_layers, np.ones((3, 5)), np.ones((5, 5)))
    assert count_ops(reduce_module(module.op, is_interesting, lambda *_: None)) == 3 and len(candidates) < 30


def test_reduce_runs_the_command_on_each_candidate(tmp_path, capsys):
    (path := tmp_path / "input.mlir").write_text(format_function("sub"))
    test = shlex.join(
        [sys.executable, "-S", "-c", "import sys; sys.exit('linalg.sub' not in open(sys.argv[1]).read())"]
    )
    assert main(["reduce", str(path), "--test", test, "-o", str(output := tmp_path / "small.mlir")]) == 0
    assert "linalg.sub" in output.read_text() and "linalg.m" not in output.read_text()
    path.write_text(format_function())
    assert main(["reduce", str(path), "--test", test, "-o", str(output)]) == 1
    assert "must exit with 0" in capsys.readouterr().err


def test_an_extracted_op_runs_on_the_inputs_that_it_got(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    a, b = np.arange(8, dtype="i4").reshape(2, 4)
    for name, array in {"a": a, "b": b, "y": a * a + b}.items():
        np.save(name, array)
    (tmp_path / "input.mlir").write_text(format_function())
    assert main(["reduce", "--inputs", "a.npy", "b.npy", "input.mlir", "--extract", "3", "-o", "op.mlir"]) == 0
    assert main(["run", "op.mlir", "--inputs", "op.npz", "--expected", "y.npy", "--output", "z.npy"]) == 0
    np.testing.assert_array_equal(np.load("z.npy"), a * a + b)
    assert main(["run", "op.mlir", "--inputs", "op.npz", "--expected", "a.npy"]) == 1
    assert "differs in 4 of 4 elements" in capsys.readouterr().err


def test_bisect_merges_functions_in_the_generic_form(tmp_path, capsys):
    caller = "func.func @main(%a: i32) -> i32 {\n  %r = call @callee(%a) : (i32) -> i32\n  return %r : i32\n}\n"
    callee = """"func.func"() <{function_type = (i32) -> i32, sym_name = "callee", sym_visibility = "private"}> ({
^bb0(%a: i32):
  %r = "arith.OP"(%a, %a) : (i32, i32) -> i32
  "func.return"(%r) : (i32) -> ()
}) : () -> ()
"""
    (reference := tmp_path / "input.mlir").write_text(caller + callee.replace("OP", "andi"))
    dumps = (format_dump(name, callee.replace("OP", op)) for name, op in [("harmless", "ori"), ("wrong", "xori")])
    (log := tmp_path / "passes.log").write_text("".join(dumps))
    assert run_bisect(capsys, log, "--reference", reference) == ("wrong", ["ok", "differs"])


def test_bisect_does_not_blame_a_pass_for_undefined_behavior_of_the_reference(tmp_path, capsys):
    text = f"func.func @main() -> {TENSOR} {{\n  %e = tensor.empty() : {TENSOR}\n  return %e : {TENSOR}\n}}"
    (log := tmp_path / "passes.log").write_text(format_dump("cse", text) + format_dump("dce", text.replace("%e", "%0")))
    assert main(["bisect", str(log)]) == 0
    assert "the reference has undefined behavior" in capsys.readouterr().err
