import functools

import numpy as np
import pytest

import nestjit
from nestjit.benchmark.inputs import generate_inputs


def generate_inputs_for_text(text, shapes=None, seed=0):
    module = nestjit.parse(text)
    return generate_inputs(module.function(None), functools.partial(nestjit.interpret, module), shapes, seed)


DYNAMIC = "func.func @f(%a: tensor<?x3xf32>, %b: memref<?xi8, strided<[2]>>, %n: index) { return }"


@pytest.mark.parametrize(
    ("shapes", "expected"),
    [(5, [(5, 3), (5,), ()]), ({"a": (2, 3), 1: 4}, [(2, 3), (4,), ()]), ({"%b": [0], "?": 6}, [(6, 3), (0,), ()])],
)
def test_shapes_option_sets_dynamic_sizes(shapes, expected):
    assert [array.shape for array in generate_inputs_for_text(DYNAMIC, shapes)[0]] == expected


def test_shapes_option_sets_integer_argument():
    assert generate_inputs_for_text(DYNAMIC, {"?": 2, "n": 77})[0][2] == 77


@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        (None, "--shape a=Nx3 --shape b=N"),
        ({"a": (2, 4)}, "incompatible with shape"),
        ({"z": 1, "?": 1}, "unknown argument z"),
    ],
)
def test_missing_or_incompatible_sizes_raise(shapes, message):
    with pytest.raises(nestjit.ArgumentError, match=message):
        generate_inputs_for_text(DYNAMIC, shapes)


def test_seed_determines_values():
    values, same_seed_values, other_seed_values = (
        generate_inputs_for_text(DYNAMIC, 4, seed)[0][0] for seed in (1, 1, 2)
    )
    assert (values == same_seed_values).all()
    assert (values != other_seed_values).all()


def test_indices_are_in_range_and_divisors_are_not_zero():
    [_, ids], _ = (
        generate_inputs_for_text("""func.func @f(%table: tensor<20xi32>, %ids: tensor<300xi32>) -> tensor<300xi32> {
      %r = tensor.generate {
      ^bb0(%i: index):
        %id = tensor.extract %ids[%i] : tensor<300xi32>
        %row = arith.index_cast %id : i32 to index
        %x = tensor.extract %table[%row] : tensor<20xi32>
        %q = arith.divsi %x, %id : i32
        tensor.yield %q : i32
      } : tensor<300xi32>
      return %r : tensor<300xi32>
    }""")
    )
    assert set(ids.tolist()) == set(range(1, 20))


@pytest.mark.parametrize(("op_name", "is_signed"), [("exp", True), ("log", False)])
def test_floats_are_positive_only_if_required(op_name, is_signed):
    [x], [y] = generate_inputs_for_text(f"""func.func @f(%x: tensor<9x9xf32>) -> tensor<9x9xf32> {{
      %y = math.{op_name} %x : tensor<9x9xf32>
      return %y : tensor<9x9xf32>
    }}""")
    assert np.isfinite(y).all()
    assert (x < 0).any() == is_signed


def test_integers_are_small_enough_for_finite_results():
    [x], [y] = generate_inputs_for_text("""func.func @f(%x: tensor<99xi8>) -> tensor<99xf16> {
      %real = arith.sitofp %x : tensor<99xi8> to tensor<99xf16>
      %y = math.exp %real : tensor<99xf16>
      return %y : tensor<99xf16>
    }""")
    assert np.isfinite(y).all()
    assert len(set(x.tolist())) > 10


def test_error_on_generated_inputs_has_a_hint():
    with pytest.raises(nestjit.ExecutionError, match="generated inputs"):
        generate_inputs_for_text('func.func @f(%n: i32) { %no = arith.constant false\ncf.assert %no, "never"\nreturn }')


def build_gather(subscript, element="i32", table="50000", epilogue=""):
    """Return a gather in which `subscript` computes %row from %id. `epilogue` may use a second integer, %other."""
    ids_type, table = f"tensor<2000x{element}>", f"tensor<{table}xf32>"
    return f"""func.func @f(%table: {table}, %ids: {ids_type}, %others: tensor<2000xi8>) -> tensor<2000xf32> {{
      %empty = tensor.empty() : tensor<2000xf32>
      %r = linalg.map ins(%ids, %others : {ids_type}, tensor<2000xi8>) outs(%empty : tensor<2000xf32>)
          (%id: {element}, %other: i8, %out: f32) {{
        {subscript}
        %x = tensor.extract %table[%row] : {table}
        {epilogue or "%y = arith.negf %x : f32"}
        linalg.yield %y : f32
      }}
      return %r : tensor<2000xf32>
    }}
    func.func private @widen(%id: i32) -> index {{
      %row = arith.index_cast %id : i32 to index
      return %row : index
    }}"""


DIRECT = "%row = arith.index_cast %id : i32 to index"
SCALED = "%i = arith.index_cast %id : i32 to index\n%row = affine.apply affine_map<(i) -> (i * 100 + 7)>(%i)"
WRAPPED = "%i = arith.index_cast %id : i32 to index\n%row = affine.apply affine_map<(i) -> (i mod 50000)>(%i)"
DIVISION = "%q = arith.divsi %other, %other : i8\n%y = arith.sitofp %q : i8 to f32"
OVERFLOWING_EXP = "%real = arith.sitofp %other : i8 to f32\n%y = math.exp %real : f32"


@pytest.mark.parametrize(
    ("text", "row_count", "distinct_count"),
    [
        (build_gather(DIRECT), 50000, 256),
        (build_gather(DIRECT, table="?"), 7000, 256),
        (build_gather(WRAPPED), 50000, 256),
        (build_gather("%row = func.call @widen(%id) : (i32) -> index"), 50000, 256),
        (build_gather(SCALED), 500, 256),
        (build_gather(DIRECT, epilogue=DIVISION), 50000, 127),
        (build_gather(DIRECT, epilogue=OVERFLOWING_EXP), 50000, 16),
        (build_gather("%row = arith.index_castui %id : i8 to index", "i8"), 256, 256),
        (build_gather("%row = arith.index_cast %id : i8 to index", "i8"), 128, 256),
    ],
    ids=["direct", "dynamic", "wrapped", "call", "scaled", "divisor", "overflow", "unsigned", "signed"],
)
def test_gather_subscripts_cover_source_independently_of_other_ranges(text, row_count, distinct_count):
    [_, ids, other_values], [result] = generate_inputs_for_text(text, 7000)
    assert np.isfinite(result).all()
    assert np.histogram(ids.view(f"u{ids.itemsize}"), 8, (0, row_count))[0].min() > 50
    assert 0.9 * distinct_count < len(set(other_values.tolist())) <= distinct_count


def test_scatter_subscripts_are_unique():
    [_, ids], _ = generate_inputs_for_text("""func.func @f(%out: memref<300xindex>, %ids: memref<300xindex>) {
      scf.forall (%i) in (300) {
        %id = memref.load %ids[%i] : memref<300xindex>
        memref.store %i, %out[%id] : memref<300xindex>
      }
      return
    }""")
    assert sorted(ids.tolist()) == list(range(300)) != ids.tolist()
