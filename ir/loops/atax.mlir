// y += transpose(A) * (A * x), with t = A * x. Reductions are not reassociated, so each vector lane has its own sum.
func.func @atax(%A: memref<?x?xf64>, %x: memref<?xf64>, %y: memref<?xf64>, %t: memref<?xf64>) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %zero = arith.constant 0.0 : f64
  %rows = memref.dim %A, %c0 : memref<?x?xf64>
  %columns = memref.dim %A, %c1 : memref<?x?xf64>
  scf.for %i = %c0 to %rows step %c1 {
    memref.store %zero, %t[%i] : memref<?xf64>
    scf.for %j = %c0 to %columns step %c1 {
      %a = memref.load %A[%i, %j] : memref<?x?xf64>
      %weight = memref.load %x[%j] : memref<?xf64>
      %term = arith.mulf %a, %weight : f64
      %old = memref.load %t[%i] : memref<?xf64>
      %sum = arith.addf %old, %term : f64
      memref.store %sum, %t[%i] : memref<?xf64>
    }
    scf.for %j = %c0 to %columns step %c1 {
      %a = memref.load %A[%i, %j] : memref<?x?xf64>
      %weight = memref.load %t[%i] : memref<?xf64>
      %term = arith.mulf %a, %weight : f64
      %old = memref.load %y[%j] : memref<?xf64>
      %sum = arith.addf %old, %term : f64
      memref.store %sum, %y[%j] : memref<?xf64>
    }
  }
  return
}
