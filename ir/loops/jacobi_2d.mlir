// Ten steps of a five-point stencil, from A to B and back. The time loop is serial, and each sweep is parallelized.
#last = affine_map<()[n] -> (n - 1)>
func.func @jacobi_2d(%A: memref<?x?xf64>, %B: memref<?x?xf64>) {
  %c0 = arith.constant 0 : index
  %fifth = arith.constant 0.2 : f64
  %n = memref.dim %A, %c0 : memref<?x?xf64>
  affine.for %round = 0 to 10 {
    affine.for %i = 1 to #last()[%n] {
      affine.for %j = 1 to #last()[%n] {
        %here = affine.load %A[%i, %j] : memref<?x?xf64>
        %west = affine.load %A[%i, %j - 1] : memref<?x?xf64>
        %east = affine.load %A[%i, %j + 1] : memref<?x?xf64>
        %south = affine.load %A[%i + 1, %j] : memref<?x?xf64>
        %north = affine.load %A[%i - 1, %j] : memref<?x?xf64>
        %two = arith.addf %here, %west : f64
        %three = arith.addf %two, %east : f64
        %four = arith.addf %three, %south : f64
        %five = arith.addf %four, %north : f64
        %mean = arith.mulf %five, %fifth : f64
        affine.store %mean, %B[%i, %j] : memref<?x?xf64>
      }
    }
    affine.for %i = 1 to #last()[%n] {
      affine.for %j = 1 to #last()[%n] {
        %here = affine.load %B[%i, %j] : memref<?x?xf64>
        %west = affine.load %B[%i, %j - 1] : memref<?x?xf64>
        %east = affine.load %B[%i, %j + 1] : memref<?x?xf64>
        %south = affine.load %B[%i + 1, %j] : memref<?x?xf64>
        %north = affine.load %B[%i - 1, %j] : memref<?x?xf64>
        %two = arith.addf %here, %west : f64
        %three = arith.addf %two, %east : f64
        %four = arith.addf %three, %south : f64
        %five = arith.addf %four, %north : f64
        %mean = arith.mulf %five, %fifth : f64
        affine.store %mean, %A[%i, %j] : memref<?x?xf64>
      }
    }
  }
  return
}
