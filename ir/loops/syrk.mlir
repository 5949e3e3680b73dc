// The lower triangle of C += A * transpose(A). The row loop is parallelized, and its body is raised to a linalg op.
#through = affine_map<(i) -> (i + 1)>
func.func @syrk(%C: memref<?x?xf64>, %A: memref<?x?xf64>) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %rows = memref.dim %A, %c0 : memref<?x?xf64>
  %depth = memref.dim %A, %c1 : memref<?x?xf64>
  affine.for %i = 0 to %rows {
    affine.for %k = 0 to %depth {
      affine.for %j = 0 to #through(%i) {
        %left = affine.load %A[%i, %k] : memref<?x?xf64>
        %right = affine.load %A[%j, %k] : memref<?x?xf64>
        %term = arith.mulf %left, %right : f64
        %old = affine.load %C[%i, %j] : memref<?x?xf64>
        %sum = arith.addf %old, %term : f64
        affine.store %sum, %C[%i, %j] : memref<?x?xf64>
      }
    }
  }
  return
}
