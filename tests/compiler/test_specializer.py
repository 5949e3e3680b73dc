import ml_dtypes
import numpy as np
import pytest

import nestjit
from nestjit.compiler import specializer

ADD = """
func.func @main(%x: T, %y: T) -> T {
  %r = arith.addf %x, %y : T
  return %r : T
}"""
COLUMN_REDUCTION = """
func.func @main(%x: tensor<?x?xf32>, %init: tensor<?xf32>) -> tensor<?xf32> {
  %r = linalg.reduce { COMBINER } ins(%x : tensor<?x?xf32>) outs(%init : tensor<?xf32>) dimensions = [0]
  return %r : tensor<?xf32>
}"""
COLUMN_SUM, COLUMN_MAX = (COLUMN_REDUCTION.replace("COMBINER", name) for name in ("arith.addf", "arith.maximumf"))
LONG_SIZE = (1 << 20) + 3


def create_array(*shape, dtype=np.float32):
    return np.random.default_rng(0).standard_normal(shape, np.float32).astype(dtype)


def get_error(function, *args):
    with pytest.raises(nestjit.NestjitError) as raised:
        function(*args)
    return type(raised.value), str(raised.value)


@pytest.mark.parametrize("schedule", ["auto", "unfused"])
@pytest.mark.parametrize("sizes", ["3x35x51x53", "?x?x?x?"])
def test_a_channels_last_argument_is_not_copied(sizes, schedule):
    function = nestjit.jit(ADD.replace("T", f"tensor<{sizes}xf32>"), schedule=schedule)
    x, y = create_array(3, 51, 53, 35).transpose(0, 3, 1, 2), create_array(3, 35, 51, 53)
    x[0, :3, 0, 0] = np.nan, np.inf, -0.0
    result = function(x, y)
    np.testing.assert_array_equal(result, x + y)
    assert result.flags.c_contiguous
    assert function.explain_variants() == ["compiled a variant for argument 0 with dimension order [0, 2, 3, 1]"]
    assert (function.temporary_bytes >= x.nbytes) == (schedule == "unfused")
    function.release_memory()
    assert function.temporary_bytes == 0


@pytest.mark.parametrize(
    ("type_", "dtype"), [("tensor<601x515xf32>", np.float32), ("tensor<?x?xbf16>", ml_dtypes.bfloat16)]
)
def test_slices_with_any_offset_and_pitch_share_a_variant(type_, dtype):
    function = nestjit.jit(ADD.replace("T", type_))
    y = create_array(515, 700, dtype=dtype)[:, 9:610].T
    wide, tall = create_array(601, 600, dtype=dtype), create_array(1202, 515, dtype=dtype)
    for x in wide[:, :515], wide[:, 40:555], wide[:, 85:], tall[::2], tall[1::2]:
        assert function(x, y).tobytes() == (x + y).tobytes()
    [line] = function.explain_variants()
    assert line.count("sliced in dimensions [1]") == 2


def test_ordinary_calls_compile_no_variant():
    function = nestjit.jit(COLUMN_MAX)
    for x in create_array(3, 90).T, create_array(90, 3), create_array(1100, 1000), create_array(0, 3):
        expected = x.max(0, initial=0)
        assert np.array_equal(function(x, np.zeros_like(expected)), expected)
    assert function.explain_variants() == []


def test_a_function_as_written_has_no_variants():
    function, x = nestjit.jit(COLUMN_MAX, schedule="as-written"), create_array(3, LONG_SIZE).T
    assert np.array_equal(function(x, x[0]), x.max(0))
    assert function.explain_variants() == []


@pytest.mark.parametrize("schedule", ["auto", "unfused"])
@pytest.mark.parametrize("dimension", [0, 1])
def test_a_thin_dimension_becomes_static_and_the_long_one_stays_dynamic(dimension, schedule):
    function = nestjit.jit(COLUMN_MAX, schedule=schedule)
    for long_size in LONG_SIZE, LONG_SIZE // 2:
        x = create_array(long_size, 3) if dimension else create_array(3, long_size)
        x[1, 1] = np.nan
        np.testing.assert_array_equal(function(x, x[0]), x.max(0))
    assert function.explain_variants() == [f"compiled a variant for argument 0 with dimension {dimension} of size 3"]


@pytest.mark.parametrize("shape", [(LONG_SIZE, 3), (1 << 18, 7), (700, 600)])
def test_the_bits_of_a_sum_depend_on_neither_the_layout_nor_the_variant_limit(shape, monkeypatch):
    x, function = create_array(*shape), nestjit.jit(COLUMN_SUM)
    init, column_major = np.zeros(shape[1], np.float32), np.asfortranarray(x)
    expected = function(x, init)
    np.testing.assert_allclose(expected, x.sum(0, np.float64), atol=0.01)
    assert function(column_major, init).tobytes() == expected.tobytes()
    assert "row-major copy" in function.explain_variants()[-1]
    monkeypatch.setattr(specializer, "MAX_OPTIONAL_VARIANTS", 0)
    assert nestjit.jit(COLUMN_SUM)(column_major, init).tobytes() == expected.tobytes()


def test_the_number_of_optional_variants_is_bounded(monkeypatch):
    monkeypatch.setattr(specializer, "MAX_OPTIONAL_VARIANTS", 2)
    function = nestjit.jit(COLUMN_MAX)
    for size in range(5, 10):
        x = create_array(1 << 18, size)
        assert np.array_equal(function(x, x[0]), x.max(0))
    assert len(function.explain_variants()) == 2


@pytest.mark.parametrize("order", ["C", "F"])
def test_a_variant_raises_the_errors_of_the_general_code(order):
    function, general = nestjit.jit(COLUMN_MAX), nestjit.jit(COLUMN_MAX, schedule="as-written")
    x = np.zeros((LONG_SIZE, 3), np.float32, order)
    for args in (x, np.zeros(4, np.float32)), (x, np.zeros(3)), (x,), (x[None], x[0]), (x.ravel(), x[0]), (), (1, 2):
        assert get_error(function, *args) == get_error(general, *args)
    assert function.explain_variants()


def test_a_variant_keeps_the_check_of_an_unused_op():
    text = COLUMN_MAX.replace("return %r", "return %init")
    args = np.zeros((LONG_SIZE, 3), np.float32), np.zeros(4, np.float32)
    assert get_error(nestjit.jit(text), *args) == get_error(nestjit.jit(text, schedule="as-written"), *args)


def test_a_thin_size_that_contradicts_a_static_size_raises_the_general_error():
    text, args = COLUMN_MAX.replace("<?xf32>", "<4xf32>"), (np.zeros((LONG_SIZE, 3), np.float32), [0] * 4)
    assert get_error(nestjit.jit(text), *args) == get_error(nestjit.jit(text, schedule="as-written"), *args)


def test_a_function_with_side_effects_runs_once_on_a_compiled_copy():
    text = "func.func private @hook()\n" + COLUMN_MAX.replace("  %r =", "  call @hook() : () -> ()\n  %r =")
    calls, x = [], create_array(3, LONG_SIZE).T
    function = nestjit.jit(text, externs={"hook": lambda: calls.append(None)})
    assert np.array_equal(function(x, x[0]), x.max(0))
    [line] = function.explain_variants()
    assert "row-major copy" in line
    assert len(calls) == 1


def test_a_returned_argument_is_a_row_major_copy_that_later_calls_do_not_overwrite():
    function = nestjit.jit("func.func @main(%x: T) -> T { return %x : T }".replace("T", "tensor<?x?xi8>"))
    x = np.random.default_rng(0).integers(-128, 128, (600, 700), np.int8)
    arrays = [x.T, (~x).T, x[:, 5:]]
    for array, result in zip(arrays, [function(array) for array in arrays]):
        assert np.array_equal(result, array)
        assert result.flags.c_contiguous
        assert not np.shares_memory(result, array)
    assert len(function.explain_variants()) == 2


def test_a_thin_variant_is_parallel_and_is_reported(monkeypatch):
    artifacts, compile_function = [], specializer.compile_function

    def record_artifact(*args):
        artifacts.append(compile_function(*args))
        return artifacts[-1]

    monkeypatch.setattr(specializer, "compile_function", record_artifact)
    function, x = nestjit.jit(COLUMN_MAX), create_array(LONG_SIZE, 3)
    assert np.array_equal(function(x, x[0]), x.max(0))
    assert any("partial reductions" in remark for remark in artifacts[0].remarks)
    assert function.explain().endswith("argument 0 with dimension 1 of size 3")
