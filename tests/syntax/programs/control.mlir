#map = affine_map<(d0)[s0] -> (d0, s0)>
#map1 = affine_map<()[s0] -> (s0, 3)>
#map2 = affine_map<(d0, d1)[s0] -> (d0 + d1 - (s0 ceildiv 4) * 2 + 3)>
#set = affine_set<(d0)[s0] : (-d0 + s0 >= 0, d0 - 3 == 0)>
module {
  func.func @affine(%arg0: index, %arg1: memref<?x?xf32>) {
    %0:2 = affine.parallel (%arg2, %arg3) = (0, max(%arg0, 1)) to (min(symbol(%arg0), 8), 4) step (2, 1) reduce ("addf", "maximumf") -> (f32, f32) {
      %6 = affine.load %arg1[%arg2 + symbol(%arg0), %arg3 - %arg2] : memref<?x?xf32>
      affine.store %6, %arg1[%arg3 floordiv 2, 0] : memref<?x?xf32>
      affine.yield %6, %6 : f32, f32
    }
    affine.if #set(%arg0)[%arg0] {
    } else {
    } {tag}
    affine.for %arg2 = max #map(%arg0)[%arg0] to %arg0 step 2 {
    } {lower}
    %1 = affine.for %arg2 = -2 to 7 iter_args(%arg3 = %arg0) -> (index) {
      affine.yield %arg3 : index
    }
    %2 = affine.linearize_index disjoint [%arg0, %arg0] by (4, %arg0) : index
    %3:2 = affine.delinearize_index %arg0 into (4, %arg0) : index, index
    %4 = affine.min #map1()[%arg0]
    %5 = affine.apply #map2(%arg0, %arg0)[%arg0]
    return
  }
  func.func @scf(%arg0: index, %arg1: i1, %arg2: tensor<?xf32>, %arg3: i32) {
    %0 = scf.index_switch %arg0 -> index
    case 2 {
      scf.yield %arg0 : index
    }
    case -1 {
      scf.yield %arg0 : index
    }
    default {
      scf.yield %arg0 : index
    }
    %1 = scf.execute_region -> index no_inline {
      scf.yield %arg0 : index
    }
    %2 = scf.while (%arg4 = %arg0) : (index) -> index {
      scf.condition(%arg1) %arg4 : index
    } do {
    ^bb0(%arg4: index):
      scf.yield %arg4 : index
    } attributes {tag}
    scf.for unsigned %arg4 = %arg3 to %arg3 step %arg3 : i32 {
    } {step = 3 : i64}
    %3 = scf.for %arg4 = %arg0 to %arg0 step %arg0 iter_args(%arg5 = %arg3) -> (i32) {
      scf.yield %arg5 : i32
    }
    scf.forall (%arg4) in (%arg0) {
    }
    %4 = scf.forall (%arg4, %arg5) = (1, %arg0) to (%arg0, 8) step (2, 1) shared_outs(%arg6 = %arg2) -> (tensor<?xf32>) {
      scf.forall.in_parallel {
        tensor.parallel_insert_slice %arg2 into %arg6[%arg4] [%arg5] [1] : tensor<?xf32> into tensor<?xf32>
      }
    }
    scf.parallel (%arg4) = (%arg0) to (%arg0) step (%arg0) {
      scf.reduce
    }
    %5 = scf.parallel (%arg4) = (%arg0) to (%arg0) step (%arg0) init (%arg0) -> index {
      scf.reduce(%arg4 : index) {
      ^bb0(%arg5: index, %arg6: index):
        scf.reduce.return %arg5 : index
      }
    }
    scf.if %arg1 {
    }
    %6 = scf.if %arg1 -> (i32) {
      scf.yield %arg3 : i32
    } else {
      scf.yield %3 : i32
    }
    return
  }
}
