import ml_dtypes
import numpy as np
import pytest

import nestjit
from nestjit.loop_ir.ast import Allocate, ParallelFor, Shuffle
from tests.compiling import find_loop_nodes
from tests.lowering.linalg_ext.programs import build_program, format_binary_body

BACKENDS = pytest.mark.parametrize("backend", [nestjit.interpret, nestjit.jit])


def build_scan(values, dimension, name="arith.addf", inclusive=True, **options):
    """Return the text and the arguments of a scan whose accumulator starts as ones."""
    outputs = [np.zeros_like(values), np.ones(np.delete(values.shape, dimension), values.dtype)]
    header = f"tm_tensor.scan dimension({dimension}) inclusive({str(inclusive).lower()})"
    return build_program(header, [values], outputs, format_binary_body(name), **options), [values, *outputs]


@BACKENDS
@pytest.mark.parametrize(("shape", "dimension"), [((300_001,), 0), ((9, 2051), 1), ((700, 3, 37), 0)])
def test_f32_sum_is_as_accurate_as_one_in_f64(backend, shape, dimension):
    values = np.random.default_rng(0).random(shape, np.float32)
    text, arguments = build_scan(values, dimension)
    prefixes, last_prefixes = backend(text)(*arguments)
    np.testing.assert_array_max_ulp(prefixes, values.cumsum(dimension, np.float64).astype(np.float32), 1)
    np.testing.assert_array_equal(last_prefixes, prefixes.take(-1, dimension))


def test_long_f64_sum_is_monotonic_and_independent_of_the_thread_count():
    values = np.random.default_rng(0).random(100_000) * (np.arange(100_000) % 8192 > 5)
    text, arguments = build_scan(values, 0)
    compiled = nestjit.jit(text)
    prefixes, _ = compiled(*arguments)
    assert find_loop_nodes(compiled, ParallelFor) and find_loop_nodes(compiled, Shuffle)
    assert (np.diff(prefixes) >= 0).all()
    np.testing.assert_array_equal(nestjit.jit(text, threads=1)(*arguments)[0], prefixes)


@BACKENDS
@pytest.mark.parametrize("name", ["arith.addi", "arith.subi"])
def test_exclusive_scan_starts_from_the_accumulator_at_every_size(backend, name):
    text, _ = build_scan(np.zeros((1, 1), np.int32), 1, name, inclusive=False, dynamic=range(3))
    function, sign = backend(text), 1 if name == "arith.addi" else -1
    for shape in [(2, 0), (0, 3), (2, 1), (3, 9), (1, 70_001 if sign > 0 else 17)]:
        values = np.random.default_rng(0).integers(-9, 9, shape, np.int32)
        prefixes, last_prefixes = function(values, np.zeros_like(values), np.full(shape[0], 7, np.int32))
        expected = 7 + sign * (values.cumsum(1) - values)
        np.testing.assert_array_equal(prefixes, expected)
        np.testing.assert_array_equal(last_prefixes, expected[:, -1] if shape[1] else 7)
    with pytest.raises(nestjit.ArgumentError, match="dimension 0 of operand 2 has size 2, but"):
        function(values, values, np.zeros(2, np.int32))


@BACKENDS
@pytest.mark.parametrize(
    ("name", "values", "expected"),
    [
        ("arith.mulf", np.array([1e-300, 1e300, 1e300, 0] + [1e300] * 8), np.cumprod),
        ("arith.maximumf", np.array([-0.0, 3, 1, 4, 1, 5, 9, 2, 6, np.nan, 7], np.float32), np.maximum.accumulate),
        ("arith.addf", np.ones(600, ml_dtypes.bfloat16), lambda values: np.arange(1, 601).astype(values.dtype)),
        ("complex.add", np.arange(11, dtype=np.complex64) * (1 + 2j), np.cumsum),
    ],
)
def test_combiners(backend, name, values, expected):
    text, arguments = build_scan(values, 0, name)
    np.testing.assert_array_equal(backend(text)(*arguments)[0].astype(complex), expected(values).astype(complex))


@BACKENDS
def test_memref_scan_reads_its_input_before_it_writes(backend):
    memory = np.arange(20, dtype=np.float32)
    text, (*_, accumulator) = build_scan(memory[:19], 0, kind="memref")
    backend(text)(memory[:19], memory[1:], accumulator)
    np.testing.assert_array_equal(memory[1:], np.arange(19).cumsum())
    assert accumulator == memory[-1]


def test_producer_and_consumer_are_fused_and_unread_fills_are_dropped():
    text = """
    func.func @main(%x: tensor<1201x3001xf32>) -> tensor<1201x3001xf32> {
      %zero = arith.constant 0.0 : f32
      %squares = arith.mulf %x, %x : tensor<1201x3001xf32>
      %empty = tensor.empty() : tensor<1201x3001xf32>
      %zeros = linalg.fill ins(%zero : f32) outs(%empty : tensor<1201x3001xf32>) -> tensor<1201x3001xf32>
      %accumulator = tensor.empty() : tensor<1201xf32>
      %r:2 = iree_linalg_ext.scan dimension(1) inclusive(true)
          ins(%squares : tensor<1201x3001xf32>) outs(%zeros, %accumulator : tensor<1201x3001xf32>, tensor<1201xf32>) {
      ^bb0(%a: f32, %b: f32):
        %y = arith.addf %a, %b : f32
        iree_linalg_ext.yield %y : f32
      } -> tensor<1201x3001xf32>, tensor<1201xf32>
      %roots = math.sqrt %r#0 : tensor<1201x3001xf32>
      return %roots : tensor<1201x3001xf32>
    }"""
    values, compiled = np.random.default_rng(0).integers(0, 9, (1201, 3001)).astype(np.float32), nestjit.jit(text)
    np.testing.assert_array_equal(compiled(values), np.sqrt((values * values).cumsum(1)))
    assert len(find_loop_nodes(compiled, ParallelFor)) == 1
    assert not any(isinstance(statement, Allocate) for statement in compiled.loops.functions[0].body)
