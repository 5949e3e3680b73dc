"""`vector.print` and the runner utilities. Each expected text is what mlir-runner 22 prints."""

import re

import numpy as np
import pytest

import nestjit
from tests.faults import create_runner

parametrize_modes = pytest.mark.parametrize("mode", ["interpreter", "auto"])

SCALARS = r"""
func.func private @printI64(i64)
func.func private @printU64(i64)
func.func private @printF64(f64)
func.func private @printComma()
func.func private @printNewline()
func.func @main() {
  %true = arith.constant true
  %byte = arith.constant -2 : i8
  %index = arith.constant -1 : index
  %word = arith.constant -3 : i64
  %half = arith.constant 0.1 : f16
  %nan = arith.constant 0x7FC00000 : f32
  %large = arith.constant 1234567.0 : f64
  %matrix = arith.constant dense<[[1.5, -0.0], [1.0e-5, 100000.0]]> : vector<2x2xf32>
  %point = arith.constant dense<7> : vector<i32>
  vector.print punctuation <open>
  vector.print %true : i1 punctuation <comma>
  vector.print %byte : i8 punctuation <close>
  vector.print str " {0} '''\"\n"
  vector.print %index : index
  vector.print %half : f16 punctuation <no_punctuation>
  vector.print
  vector.print %nan : f32
  call @printI64(%word) : (i64) -> ()
  call @printComma() : () -> ()
  call @printU64(%word) : (i64) -> ()
  call @printComma() : () -> ()
  call @printF64(%large) : (f64) -> ()
  call @printNewline() : () -> ()
  vector.print %matrix : vector<2x2xf32>
  vector.print %point : vector<i32>
  return
}"""
SCALARS_OUTPUT = """\
( 1, -2 ) {0} '''"
18446744073709551615
0.0999756
nan
-3, 18446744073709551613, 1.23457e+06
( ( 1.5, -0 ), ( 1e-05, 100000 ) )
( 7 )
"""

MEMREFS = """
func.func private @printMemrefI32(memref<*xi32>)
func.func private @printMemrefF32(tensor<*xf32>)
func.func private @printMemrefShapeI32(memref<*xi32>) attributes {llvm.emit_c_interface}
func.func private @printMemref1dI32(memref<?xi32, strided<[?], offset: ?>>) attributes {llvm.emit_c_interface}
memref.global "private" constant @cube : memref<2x2x3xi32> = dense<[[[0, 1, 2], [3, 4, 5]], [[6, 7, 8], [9, 10, 11]]]>
func.func @main() {
  %c1 = arith.constant 1 : index
  %c2 = arith.constant 2 : index
  %cube = memref.get_global @cube : memref<2x2x3xi32>
  %unranked_cube = memref.cast %cube : memref<2x2x3xi32> to memref<*xi32>
  call @printMemrefI32(%unranked_cube) : (memref<*xi32>) -> ()
  %column = memref.subview %cube[%c1, 0, %c2] [1, %c2, 1] [1, %c1, 1]
      : memref<2x2x3xi32> to memref<?xi32, strided<[?], offset: ?>>
  call @printMemref1dI32(%column) : (memref<?xi32, strided<[?], offset: ?>>) -> ()
  %unranked_column = memref.cast %column : memref<?xi32, strided<[?], offset: ?>> to memref<*xi32>
  call @printMemrefShapeI32(%unranked_column) : (memref<*xi32>) -> ()
  %scalar = arith.constant dense<2.5> : tensor<f32>
  %unranked_scalar = tensor.cast %scalar : tensor<f32> to tensor<*xf32>
  call @printMemrefF32(%unranked_scalar) : (tensor<*xf32>) -> ()
  return
}"""
MEMREFS_OUTPUT = """\
Unranked Memref base@ = 0x0 rank = 3 offset = 0 sizes = [2, 2, 3] strides = [6, 3, 1] data = $
[[[0,    1,    2], $
  [3,    4,    5]], $
 [[6,    7,    8], $
  [9,    10,    11]]]
Memref base@ = 0x0 rank = 1 offset = 8 sizes = [2] strides = [3] data = $
[8,  11]
Unranked Memref base@ = 0x0 rank = 1 offset = 8 sizes = [2] strides = [3]
Unranked Memref base@ = 0x0 rank = 0 offset = 0 sizes = [] strides = [] data = $
[2.5]
""".replace("$", "")

RANDOM = """
func.func private @rtsrand(i64) -> i64
func.func private @rtrand(i64, i64) -> i64
func.func private @rtdrand(i64)
func.func private @shuffle(memref<?xi64>, i64) attributes {llvm.emit_c_interface}
func.func private @stdSortI64(index, memref<?xi64>) attributes {llvm.emit_c_interface}
func.func @main() {
  %c0 = arith.constant 0 : index
  %c3 = arith.constant 3 : index
  %c6 = arith.constant 6 : index
  %seed = arith.constant 42 : i64
  %large = arith.constant 1000000000000 : i64
  %generator = call @rtsrand(%seed) : (i64) -> i64
  %small_number = call @rtrand(%generator, %seed) : (i64, i64) -> i64
  %large_number = call @rtrand(%generator, %large) : (i64, i64) -> i64
  vector.print %small_number : i64
  vector.print %large_number : i64
  %buffer = memref.alloc(%c6) : memref<?xi64>
  call @shuffle(%buffer, %generator) : (memref<?xi64>, i64) -> ()
  call @stdSortI64(%c3, %buffer) : (index, memref<?xi64>) -> ()
  %permutation = vector.load %buffer[%c0] : memref<?xi64>, vector<6xi64>
  vector.print %permutation : vector<6xi64>
  call @rtdrand(%generator) : (i64) -> ()
  return
}"""
RANDOM_OUTPUT = "16\n798652236636\n( 0, 2, 3, 4, 1, 5 )\n"


def read_output(capsys):
    return re.sub("0x[0-9a-f]+", "0x0", capsys.readouterr().out)


@parametrize_modes
@pytest.mark.parametrize(
    ("text", "expected"),
    [(SCALARS, SCALARS_OUTPUT), (MEMREFS, MEMREFS_OUTPUT), (RANDOM, RANDOM_OUTPUT)],
    ids=["scalars", "memrefs", "random"],
)
def test_output_is_that_of_mlir_runner(capsys, mode, text, expected):
    create_runner(mode, text)()
    assert read_output(capsys) == expected


@parametrize_modes
def test_parallel_loops_and_linalg_bodies_print_in_order(capsys, mode):
    text = """
    func.func @main(%values: tensor<?x2xi32>, %count: index) {
      scf.forall (%i) in (%count) {
        vector.print %i : index
      }
      %unused = linalg.map outs(%values : tensor<?x2xi32>) (%old: i32) {
        %i = linalg.index 0 : index
        vector.print %i : index
        linalg.yield %old : i32
      }
      return
    }"""
    create_runner(mode, text)(np.zeros((300, 2), np.int32), 1000)
    assert read_output(capsys).split() == [str(number) for number in (*range(1000), *np.arange(300).repeat(2))]


@parametrize_modes
def test_verify_memref_counts_and_reports_mismatches(capsys, mode):
    text = """
    func.func private @verifyMemRefF32(memref<*xf32>, memref<*xf32>) -> i64
    func.func @main(%actual: memref<*xf32>, %expected: memref<*xf32>) -> i64 {
      %count = call @verifyMemRefF32(%actual, %expected) : (memref<*xf32>, memref<*xf32>) -> i64
      return %count : i64
    }"""
    function, expected = create_runner(mode, text), np.array([[1, 2], [np.inf, 4]], np.float32)
    assert function(np.array([[1 + 1e-7, 2.5], [np.inf, 4]], np.float32), expected) == 2
    assert capsys.readouterr() == ("", "2.5 != 2 offset = 1\ninf != inf offset = 2\n")
    assert function(np.zeros((2, 3), np.float32), expected) == -1


def test_clock_advances_and_flops_go_to_standard_error(capsys):
    text = """
    func.func private @rtclock() -> f64
    func.func private @printFlops(f64)
    func.func @main(%flops: f64) -> (f64, f64) {
      %start = call @rtclock() : () -> f64
      call @printFlops(%flops) : (f64) -> ()
      %end = call @rtclock() : () -> f64
      return %start, %end : f64, f64
    }"""
    start, end = nestjit.jit(text)(2.5e9)
    assert 1e9 < start < end
    assert capsys.readouterr() == ("", "2.500000 GFLOPS\n")


@parametrize_modes
def test_extern_overrides_a_utility(capsys, mode):
    shapes = []
    create_runner(mode, MEMREFS, externs={"printMemrefI32": lambda array: shapes.append(array.shape)})()
    assert shapes == [(2, 2, 3)]
    assert read_output(capsys).startswith("Memref")


@parametrize_modes
def test_wrong_declaration_of_a_utility_is_an_error_at_its_call(mode):
    text = "func.func private @printF32(f64)\nfunc.func @main(%x: f64) { call @printF32(%x) : (f64) -> () return }"
    with pytest.raises(nestjit.UnsupportedError, match=r"2:28: .*@printF32 expects \(f32\) -> \(\), but is called as"):
        create_runner(mode, text)(1.0)
