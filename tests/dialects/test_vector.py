"""The verifiers and the legacy syntax of the vector dialect."""

import numpy as np
import pytest

import nestjit

PARAMETERS = (
    "%a: vector<4x8xf32>, %b: vector<8xf32>, %c: vector<4xf32>, %s: f32, %i: index, %n: i32, %m: memref<?x?xf32>, "
    "%k: vector<4x8xi1>"
)
READ = "vector.transfer_read %m[%i, %i], %s"
READ_TYPES = ": memref<?x?xf32>, vector<4x8xf32>"


def parse_ops(body):
    return nestjit.parse(f"func.func @main({PARAMETERS}) {{\n{body}\nreturn\n}}")


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("vector.broadcast %c : vector<4xf32> to vector<4x8xf32>", "cannot broadcast"),
        ("vector.shape_cast %a : vector<4x8xf32> to vector<30xf32>", "a result of 32 elements"),
        ("vector.bitcast %a : vector<4x8xf32> to vector<4x8xi16>", "rows of equal size"),
        ("vector.transpose %a, [1, 1] : vector<4x8xf32> to vector<8x8xf32>", "a permutation"),
        ("vector.extract %a[4] : vector<8xf32> from vector<4x8xf32>", "index 4 is out of bounds"),
        ("vector.insert %s, %a[0] : f32 into vector<4x8xf32>", "expected vector<8xf32>"),
        ("vector.shuffle %b, %c [12] : vector<8xf32>, vector<4xf32>", "from -1 to 11"),
        ("vector.from_elements %s : vector<2xf32>", "expected 2 element"),
        ("vector.insert_strided_slice %c, %a {offsets = [0, 5], strides = [1]} : vector<4xf32> into vector<4x8xf32>",
         "at offset 5 is out of bounds"),
        ("vector.reduction <xor>, %b : vector<8xf32> into f32", "cannot combine"),
        ("vector.multi_reduction <add>, %a, %b [1] : vector<4x8xf32> to vector<4xf32>", "an accumulator"),
        ("vector.scan <add>, %a, %c {inclusive = true, reduction_dim = 2} : vector<4x8xf32>, vector<4xf32>", "below 2"),
        ("vector.contract {indexing_maps = [affine_map<(i) -> (i)>, affine_map<(i) -> (i)>, affine_map<(i) -> ()>], "
         'iterator_types = ["reduction"]} %b, %c, %s : vector<8xf32>, vector<4xf32> into f32', "lhs of shape"),
        (f"{READ} {{permutation_map = affine_map<(i, j) -> (i, i)>}} {READ_TYPES}", "distinct dimensions"),
        (f"{READ}, %k {{permutation_map = affine_map<(i, j) -> (j, i)>}} {READ_TYPES}", r"a mask of shape \(8, 4\)"),
        (f"{READ} {{in_bounds = [true]}} {READ_TYPES}", "2 in_bounds entries"),
        ("vector.load %m[%i] : memref<?x?xf32>, vector<8xf32>", "expected 2 indices"),
        ("vector.constant_mask [5, 8] : vector<4x8xi1>", "sizes within"),
        ("vector.mask %k { arith.addf %a, %a : vector<4x8xf32> } : vector<4x8xi1> -> vector<4x8xf32>", "cannot mask"),
        ("vector.mask %k { vector.reduction <add>, %b : vector<8xf32> into f32 } : vector<4x8xi1> -> f32", "a mask"),
        ("arith.extf %b : vector<8xf32> to vector<4xf64>", "cast incompatible"),
    ],
)  # fmt: skip
def test_invalid_op_is_rejected_at_its_line(body, message):
    with pytest.raises(nestjit.VerifyError, match=message) as error:
        parse_ops(body)
    assert error.value.location.line == 2


@pytest.mark.parametrize(
    ("legacy", "current"),
    [
        ("vector.splat %s : vector<4xf32>", "vector.broadcast %s : f32 to vector<4xf32>"),
        ("vector.extract %a[1] : vector<4x8xf32>", "vector.extract %a[1] : vector<8xf32> from vector<4x8xf32>"),
        ("vector.extractelement %b[%i : index] : vector<8xf32>", "vector.extract %b[%i] : f32 from vector<8xf32>"),
        ("vector.insertelement %s, %b[%n : i32] : vector<8xf32>",
         "%0 = arith.index_cast %n : i32 to index\nvector.insert %s, %b[%0] : f32 into vector<8xf32>"),
        ("vector.interleave %c, %c : vector<4xf32>", "vector.interleave %c, %c : vector<4xf32> -> vector<8xf32>"),
        ('vector.reduction "add", %b : vector<8xf32> into f32', "vector.reduction <add>, %b : vector<8xf32> into f32"),
        ("vector.reduction <maxf>, %b : vector<8xf32> into f32",
         "vector.reduction <maxnumf>, %b : vector<8xf32> into f32"),
    ],
)  # fmt: skip
def test_legacy_syntax_is_upgraded(legacy, current):
    assert str(parse_ops(legacy)) == str(parse_ops(current))


def test_legacy_matrix_ops_are_column_major():
    function = nestjit.interpret("""
    func.func @main(%a: vector<6xf32>, %b: vector<12xf32>) -> (vector<8xf32>, vector<6xf32>) {
      %0 = vector.matrix_multiply %a, %b {lhs_rows = 2 : i32, lhs_columns = 3 : i32, rhs_columns = 4 : i32}
        : (vector<6xf32>, vector<12xf32>) -> vector<8xf32>
      %1 = vector.flat_transpose %a {rows = 2 : i32, columns = 3 : i32} : vector<6xf32> -> vector<6xf32>
      return %0, %1 : vector<8xf32>, vector<6xf32>
    }""")
    lhs, rhs = np.arange(6, dtype=np.float32).reshape(2, 3), np.arange(12, dtype=np.float32).reshape(3, 4)
    product, transposed = function(lhs.ravel("F"), rhs.ravel("F"))
    np.testing.assert_array_equal(product, (lhs @ rhs).ravel("F"))
    np.testing.assert_array_equal(transposed, lhs.T.ravel("F"))


@pytest.mark.parametrize("type_", ["vector<0xf32>", "vector<2xcomplex<f32>>", "vector<2xvector<2xf32>>"])
def test_invalid_vector_type_is_rejected(type_):
    with pytest.raises(nestjit.ParseError, match="expected a vector type"):
        nestjit.parse(f"func.func private @f({type_})")
