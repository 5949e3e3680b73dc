import os
import runpy
import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import nestjit
from tests.compiling import EXAMPLES, assert_matches_interpreter, generate_arguments

DOUBLE = """
func.func @double(%a: tensor<?x?xi32>) -> tensor<?x?xi32> {
  %r = arith.addi %a, %a : tensor<?x?xi32>
  return %r : tensor<?x?xi32>
}"""
MATRIX = np.arange(600 * 500, dtype=np.int32).reshape(600, 500)


def create_unaligned_copy(array):
    copy = np.zeros(array.nbytes + 1, np.uint8)[1:].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


@pytest.mark.parametrize(
    "argument",
    [MATRIX, MATRIX.T, MATRIX[::-3, ::2], MATRIX[:0], np.broadcast_to(MATRIX[0], (3, 500)), MATRIX.astype(">i4"),
     MATRIX.view(np.uint32), create_unaligned_copy(MATRIX), [[1, 2], [3, 4]], np.ma.array(MATRIX)],
    ids=["dense", "transposed", "strided", "empty", "broadcast", "swapped", "unsigned", "unaligned", "list", "masked"],
)  # fmt: skip
def test_tensor_argument_accepts_any_array_layout(argument):
    np.testing.assert_array_equal(nestjit.jit(DOUBLE)(argument), np.asarray(argument) * 2)


@pytest.mark.parametrize("args", [(), (MATRIX, MATRIX), (MATRIX[0],), (MATRIX.astype("f"),), (None,), ("text",)])
def test_call_that_mismatches_the_signature_raises(args):
    with pytest.raises(nestjit.ArgumentError, match="@double"):
        nestjit.jit(DOUBLE)(*args)


@pytest.mark.parametrize("options", [{"schedule": "fastest"}, {"threads": 0}, {"threads": 1.5}])
def test_invalid_options_raise_argument_error(options):
    with pytest.raises(nestjit.ArgumentError):
        nestjit.jit(DOUBLE, **options)


def test_the_script_schedule_needs_a_script():
    with pytest.raises(nestjit.TransformError, match="__transform_main"):
        nestjit.jit(DOUBLE, schedule="script")


def test_result_buffer_is_not_reused_while_a_view_is_live():
    compiled = nestjit.jit(DOUBLE)
    rows = [compiled(MATRIX + offset)[7] for offset in range(6)]
    for offset, row in enumerate(rows):
        np.testing.assert_array_equal(row, (MATRIX[7] + offset) * 2)


def test_repeated_calls_do_not_leak_memory():
    compiled = nestjit.jit(DOUBLE)
    compiled(MATRIX)
    tracemalloc.start()
    for _ in range(200):
        compiled(MATRIX)
    traced_bytes, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert traced_bytes < MATRIX.nbytes


def test_concurrent_calls_return_correct_results():
    compiled = nestjit.jit(DOUBLE)
    with ThreadPoolExecutor(6) as pool:
        assert all(pool.map(lambda offset: np.array_equal(compiled(MATRIX + offset), (MATRIX + offset) * 2), range(60)))


@pytest.mark.parametrize("name", sorted(path.name for path in EXAMPLES.glob("*.mlir") if "matmul" not in path.name))
@pytest.mark.parametrize("schedule", [None, "as-written", "unfused", "auto"])
def test_examples_match_the_interpreter(name, schedule):
    assert_matches_interpreter((EXAMPLES / name).read_text(), schedule=schedule, rtol=1e-5)


def test_each_stage_includes_source_line_numbers():
    compiled = nestjit.jit(EXAMPLES / "tiled_matmul.mlir", schedule="as-written")
    for stage in (compiled.source, str(compiled.loops), compiled.explain()):
        assert "linalg.matmul at line 13" in stage
    assert "define" in compiled.llvm and "forall" in compiled.assembly


def test_emitted_python_runs_standalone_and_embeds_no_weights(tmp_path):
    weights = np.arange(1000, dtype="f")
    text = f"""
    func.func @scale(%a: tensor<1000xf32>, %i: index) -> (tensor<1000xf32>, f32) {{
      %large = arith.constant dense<"0x{weights.tobytes().hex()}"> : tensor<1000xf32>
      %small = arith.constant dense<[1.5, 2.5]> : tensor<2xf32>
      %r = arith.mulf %a, %large : tensor<1000xf32>
      %x = tensor.extract %small[%i] : tensor<2xf32>
      return %r, %x : tensor<1000xf32>, f32
    }}"""
    (path := tmp_path / "it's {here}.mlir").write_text(text)
    (module := tmp_path / "emitted.py").write_text(nestjit.jit(path).source)
    assert module.stat().st_size < weights.nbytes
    main, [argument, _] = runpy.run_path(str(module))["main"], generate_arguments(text)
    np.testing.assert_equal(main(argument, 1), (argument * weights, 2.5))
    with pytest.raises(nestjit.ExecutionError, match=r"\{here\}.mlir:6:12: error: index 2 is out of bounds"):
        main(argument, 2)


SUBPROCESS_SOURCE = """
import os, sys
from concurrent.futures import ThreadPoolExecutor
from tests.compiling import EXAMPLES, assert_matches_interpreter, build_generic_program, generate_arguments
text = (EXAMPLES / "linear_relu.mlir").read_text()
args = generate_arguments(text, [(333, 300), (500, 300), (500,)])
compiled = assert_matches_interpreter(text, args, "auto")
expected = compiled(*args)
with ThreadPoolExecutor(4) as pool:
    assert all(pool.map(lambda _: (compiled(*args) == expected).all(), range(20)))
if hasattr(os, "fork"):
    if not (child := os.fork()):
        os._exit(int(not (compiled(*args) == expected).all()))
    assert os.waitpid(child, 0)[1] == 0
body = "%p = arith.extsi %a : i8 to i32; %q = arith.extsi %b : i8 to i32; %s = arith.muli %p, %q : i32;"
body += "%r = arith.addi %x, %s : i32; %r"
assert_matches_interpreter(build_generic_program("m,k n,k -> m,n", dict(m=9, n=21, k=7), body, "i8 i8 i32")[0])
body = "%r = arith.mulf %a, %b : f16; %r"
assert_matches_interpreter(build_generic_program("i i -> i", dict(i=1), body, "f16", "i")[0])
"""


@pytest.mark.parametrize(
    "setting", ["NUMBA_CPU_NAME=generic", "NUMBA_THREADING_LAYER=workqueue", "NUMBA_NUM_THREADS=5"]
)
def test_threads_and_fork_work_under_each_numba_setting(setting):
    environment = os.environ | dict([setting.split("=")])
    subprocess.run([sys.executable, "-c", SUBPROCESS_SOURCE], env=environment, cwd=EXAMPLES.parent, check=True)
