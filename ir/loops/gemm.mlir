// C = alpha * A * B + beta * C. Loop distribution separates the two statements, and each is raised to a linalg op.
func.func @gemm(%alpha: f64, %beta: f64, %C: memref<?x?xf64>, %A: memref<?x?xf64>, %B: memref<?x?xf64>) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %rows = memref.dim %C, %c0 : memref<?x?xf64>
  %columns = memref.dim %C, %c1 : memref<?x?xf64>
  %depth = memref.dim %A, %c1 : memref<?x?xf64>
  affine.for %i = 0 to %rows {
    affine.for %j = 0 to %columns {
      %old = affine.load %C[%i, %j] : memref<?x?xf64>
      %scaled = arith.mulf %old, %beta : f64
      affine.store %scaled, %C[%i, %j] : memref<?x?xf64>
    }
    affine.for %k = 0 to %depth {
      %a = affine.load %A[%i, %k] : memref<?x?xf64>
      %factor = arith.mulf %alpha, %a : f64
      affine.for %j = 0 to %columns {
        %b = affine.load %B[%k, %j] : memref<?x?xf64>
        %term = arith.mulf %factor, %b : f64
        %old = affine.load %C[%i, %j] : memref<?x?xf64>
        %sum = arith.addf %old, %term : f64
        affine.store %sum, %C[%i, %j] : memref<?x?xf64>
      }
    }
  }
  return
}
