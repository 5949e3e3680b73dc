// (a + b) * c, as two ops. Without fusion, the sum is materialized in a temporary buffer.

!matrix = tensor<1500x2000xf32>

func.func @main(%a: !matrix, %b: !matrix, %c: !matrix) -> !matrix {
  %empty = tensor.empty() : !matrix
  %sum = linalg.map { arith.addf } ins(%a, %b : !matrix, !matrix) outs(%empty : !matrix)
  %product = linalg.map { arith.mulf } ins(%sum, %c : !matrix, !matrix) outs(%empty : !matrix)
  return %product : !matrix
}
