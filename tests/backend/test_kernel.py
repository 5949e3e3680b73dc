import numpy as np

import nestjit

STRIDED_CHECKS = """
func.func @main(%a: memref<?xi8>, %bound: index, %b: i8, %c: memref<?xi8>) {
  %zero = arith.constant 0 : index
  %seven = arith.constant 7 : index
  %n = memref.dim %c, %zero : memref<?xi8>
  scf.for %i = %zero to %n step %seven {
    %view = memref.subview %a[%i] [7] [1] : memref<?xi8> to memref<7xi8, strided<[1], offset: ?>>
    scf.for %j = %zero to %bound step %seven {
      memref.store %b, %view[%zero] : memref<7xi8, strided<[1], offset: ?>>
    }
  }
  return
}"""


def test_loop_with_128_bit_llvm_trip_count_compiles_and_runs():
    compiled, array = nestjit.jit(STRIDED_CHECKS, schedule="as-written"), np.zeros(14, "i1")
    compiled(array, 0, 3, np.zeros(14, "i1"))
    compiled(array, 1, 5, np.zeros(14, "i1"))
    assert list(array) == [5, 0, 0, 0, 0, 0, 0] * 2
