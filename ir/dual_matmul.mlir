// Two int8 matmuls that share their lhs operand, and an f16 consumer of both.
//
// As written, both i32 products are materialized. The script fuses the consumer into the loop, which reduces them to
// one tile in each thread's workspace. The weights differ and the consumer subtracts, so swapping the two results
// changes the output. The tile sizes divide neither 4096 nor 640.

#left    = affine_map<(b, m, n, k) -> (b, m, k)>
#weights = affine_map<(b, m, n, k) -> (b, n, k)>
#product = affine_map<(b, m, n, k) -> (b, m, n)>
#each    = affine_map<(b, m, n) -> (b, m, n)>

func.func @main(%x: tensor<2x4096x640xi8>, %w: tensor<2x640x640xi8>, %v: tensor<2x640x640xi8>) -> tensor<2x4096x640xf16> {
  %zero = arith.constant 0 : i32
  %half = arith.constant 0.5 : f16
  %wide = tensor.empty() : tensor<2x4096x640xi32>
  %products:2 = scf.forall (%b, %m, %n) = (0, 0, 0) to (2, 4096, 640) step (1, 60, 112)
      shared_outs(%all_xw = %wide, %all_xv = %wide) -> (tensor<2x4096x640xi32>, tensor<2x4096x640xi32>) {
    %rows = affine.min affine_map<(m) -> (60, 4096 - m)>(%m)
    %columns = affine.min affine_map<(n) -> (112, 640 - n)>(%n)
    %x_tile = tensor.extract_slice %x[%b, %m, 0] [1, %rows, 640] [1, 1, 1] : tensor<2x4096x640xi8> to tensor<1x?x640xi8>
    %w_tile = tensor.extract_slice %w[%b, %n, 0] [1, %columns, 640] [1, 1, 1] : tensor<2x640x640xi8> to tensor<1x?x640xi8>
    %v_tile = tensor.extract_slice %v[%b, %n, 0] [1, %columns, 640] [1, 1, 1] : tensor<2x640x640xi8> to tensor<1x?x640xi8>
    %xw_place = tensor.extract_slice %all_xw[%b, %m, %n] [1, %rows, %columns] [1, 1, 1] : tensor<2x4096x640xi32> to tensor<1x?x?xi32>
    %xv_place = tensor.extract_slice %all_xv[%b, %m, %n] [1, %rows, %columns] [1, 1, 1] : tensor<2x4096x640xi32> to tensor<1x?x?xi32>
    %xw_zero = linalg.fill ins(%zero : i32) outs(%xw_place : tensor<1x?x?xi32>) -> tensor<1x?x?xi32>
    %xv_zero = linalg.fill ins(%zero : i32) outs(%xv_place : tensor<1x?x?xi32>) -> tensor<1x?x?xi32>
    %tiles:2 = linalg.generic {indexing_maps = [#left, #weights, #weights, #product, #product],
                               iterator_types = ["parallel", "parallel", "parallel", "reduction"]}
        ins(%x_tile, %w_tile, %v_tile : tensor<1x?x640xi8>, tensor<1x?x640xi8>, tensor<1x?x640xi8>)
        outs(%xw_zero, %xv_zero : tensor<1x?x?xi32>, tensor<1x?x?xi32>) {
    ^bb0(%x8: i8, %w8: i8, %v8: i8, %xw_sum: i32, %xv_sum: i32):
      %x32 = arith.extsi %x8 : i8 to i32
      %w32 = arith.extsi %w8 : i8 to i32
      %v32 = arith.extsi %v8 : i8 to i32
      %xw = arith.muli %x32, %w32 : i32
      %xv = arith.muli %x32, %v32 : i32
      %xw_next = arith.addi %xw_sum, %xw : i32
      %xv_next = arith.addi %xv_sum, %xv : i32
      linalg.yield %xw_next, %xv_next : i32, i32
    } -> (tensor<1x?x?xi32>, tensor<1x?x?xi32>)
    scf.forall.in_parallel {
      tensor.parallel_insert_slice %tiles#0 into %all_xw[%b, %m, %n] [1, %rows, %columns] [1, 1, 1] : tensor<1x?x?xi32> into tensor<2x4096x640xi32>
      tensor.parallel_insert_slice %tiles#1 into %all_xv[%b, %m, %n] [1, %rows, %columns] [1, 1, 1] : tensor<1x?x?xi32> into tensor<2x4096x640xi32>
    }
  }
  %narrow = tensor.empty() : tensor<2x4096x640xf16>
  %result = linalg.generic {indexing_maps = [#each, #each, #each], iterator_types = ["parallel", "parallel", "parallel"]}
      ins(%products#1, %products#0 : tensor<2x4096x640xi32>, tensor<2x4096x640xi32>)
      outs(%narrow : tensor<2x4096x640xf16>) attrs = {consumer} {
  ^bb0(%xv: i32, %xw: i32, %unused: f16):
    %xv32 = arith.sitofp %xv : i32 to f32
    %xw32 = arith.sitofp %xw : i32 to f32
    %xv16 = arith.truncf %xv32 : f32 to f16
    %xw16 = arith.truncf %xw32 : f32 to f16
    %scaled = arith.mulf %xv16, %half : f16
    %difference = arith.subf %xw16, %scaled : f16
    linalg.yield %difference : f16
  } -> tensor<2x4096x640xf16>
  return %result : tensor<2x4096x640xf16>
}

module attributes {transform.with_named_sequence} {
  transform.named_sequence @__transform_main(%root: !transform.any_op {transform.readonly}) {
    %loop = transform.structured.match ops{["scf.forall"]} in %root : (!transform.any_op) -> !transform.any_op
    %consumer = transform.structured.match attributes {consumer} in %root : (!transform.any_op) -> !transform.any_op
    %fused, %new_loop = transform.test.fuse_consumer %consumer into (%loop)
        : (!transform.any_op, !transform.any_op) -> (!transform.any_op, !transform.any_op)
    transform.yield
  }
}
