"""Pass pipelines and pass options in `opt`, and programs that print in `run` and `compare`."""

import pytest

import nestjit

TWO_MODULES = """
func.func @outer(%x: tensor<2xf32>) -> tensor<2xf32> {
  %dead = arith.constant 11 : i32
  return %x : tensor<2xf32>
}
module {
  func.func @inner() {
    %dead = arith.constant 22 : i32
    return
  }
}"""
NAMED_SCRIPT = """
module attributes {transform.with_named_sequence} {
  transform.named_sequence @clean_up(%root: !transform.any_op) {
    %outer = transform.structured.match attributes {sym_name = "outer"} in %root
        : (!transform.any_op) -> !transform.any_op
    transform.apply_dce to %outer : !transform.any_op
    transform.yield
  }
}"""
PRINTS_ARGUMENT = """
func.func @helper() { return }
func.func @entry(%values: tensor<4xi32>) {
  %c0 = arith.constant 0 : index
  %value = tensor.extract %values[%c0] : tensor<4xi32>
  vector.print str "value: "
  vector.print %value : i32
  return
}"""


@pytest.mark.parametrize(
    ("flags", "remaining"),
    [
        ("-pass-pipeline=builtin.module(dce)", []),
        ("-pass-pipeline=builtin.module(func.func(cse,dce))", ["22"]),
        ("--pass-pipeline builtin.module(builtin.module(any(dce)))", ["11"]),
        ("-pass-pipeline=builtin.module()", ["11", "22"]),
        ("-transform-preload-library=script.mlir -transform-interpreter=entry-point=clean_up", ["22"]),
        (
            "-pass-pipeline=builtin.module(transform-preload-library{transform-library-paths=script.mlir},"
            "transform-interpreter{entry-point='clean_up'})",
            ["22"],
        ),
    ],
)
def test_pipeline_runs_on_the_ops_that_it_names(cli, flags, remaining):
    result = cli(f"opt input.mlir {flags}", input=TWO_MODULES, script=NAMED_SCRIPT)
    assert (result.status, result.err) == (0, "")
    assert [number for number in ("11", "22") if f"constant {number}" in result.out] == remaining


def test_options_reach_their_pass_and_unknown_ones_warn(cli):
    flags = "-one-shot-bufferize=bufferize-function-boundaries -canonicalize=top-down=false"
    result = cli(f"opt {flags} input.mlir", input=TWO_MODULES)
    assert "@outer(%arg0: memref<2xf32, strided<[?], offset: ?>>)" in result.out
    assert "canonicalize has no options; ignoring top-down" in result.err
    options = "bufferize-function-boundaries=1 function-boundary-type-conversion=identity-layout-map"
    module = nestjit.parse(TWO_MODULES).run_passes(f"one-shot-bufferize{{{options}}}")
    assert "@outer(%arg0: memref<2xf32>)" in str(module)


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("-pass-pipeline=builtin.module(cse", "expected ')' at offset 18"),
        ("-pass-pipeline=builtin.module(csee)", "did you mean 'cse'"),
        ("-pass-pipeline=builtin.module(func.fun(cse))", "cannot nest a pass pipeline under 'func.fun'"),
        ("-one-shot-bufferize=bufferize-function-boundaries=maybe", "must be one of false, true, 0, 1, got 'maybe'"),
        ("-transform-interpreter=debug-payload-root-tag=x", "has no option debug-payload-root-tag"),
    ],
)
def test_invalid_pipeline_is_an_error(cli, flag, message):
    result = cli(f"opt input.mlir {flag}", input=TWO_MODULES)
    assert result.status != 0
    assert message in result.err


@pytest.mark.parametrize(("command", "count"), [("run", 1), ("run --check --profile", 1), ("compare --seconds 0", 0)])
def test_run_prints_once_and_compare_never(cli, command, count):
    result = cli(f"{command} input.mlir", input=PRINTS_ARGUMENT)
    assert (result.status, result.out.count("value: ")) == (0, count)
