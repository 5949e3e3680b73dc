// Softmax along rows, decomposed as a frontend emits it. The script tiles the last op by rows and fuses its producers
// into its loop, so that each row is read from memory once.

#element = affine_map<(i, j) -> (i, j)>
#row = affine_map<(i, j) -> (i)>

func.func @main(%x: tensor<3001x1000xf32>) -> tensor<3001x1000xf32> {
  %zero = arith.constant 0.0 : f32
  %lowest = arith.constant 0xFF800000 : f32
  %vector = tensor.empty() : tensor<3001xf32>
  %matrix = tensor.empty() : tensor<3001x1000xf32>
  %no_peak = linalg.fill ins(%lowest : f32) outs(%vector : tensor<3001xf32>) -> tensor<3001xf32>
  %peak = linalg.reduce { arith.maximumf } ins(%x : tensor<3001x1000xf32>) outs(%no_peak : tensor<3001xf32>) dimensions = [1]
  %powers = linalg.generic {indexing_maps = [#element, #row, #element], iterator_types = ["parallel", "parallel"]}
      ins(%x, %peak : tensor<3001x1000xf32>, tensor<3001xf32>) outs(%matrix : tensor<3001x1000xf32>) {
  ^bb0(%value: f32, %top: f32, %unused: f32):
    %shifted = arith.subf %value, %top : f32
    %power = math.exp %shifted : f32
    linalg.yield %power : f32
  } -> tensor<3001x1000xf32>
  %no_total = linalg.fill ins(%zero : f32) outs(%vector : tensor<3001xf32>) -> tensor<3001xf32>
  %total = linalg.reduce { arith.addf } ins(%powers : tensor<3001x1000xf32>) outs(%no_total : tensor<3001xf32>) dimensions = [1]
  %result = linalg.generic {indexing_maps = [#element, #row, #element], iterator_types = ["parallel", "parallel"]}
      ins(%powers, %total : tensor<3001x1000xf32>, tensor<3001xf32>) outs(%matrix : tensor<3001x1000xf32>) {
  ^bb0(%power: f32, %sum: f32, %unused: f32):
    %share = arith.divf %power, %sum : f32
    linalg.yield %share : f32
  } -> tensor<3001x1000xf32>
  return %result : tensor<3001x1000xf32>
}

module attributes {transform.with_named_sequence} {
  transform.named_sequence @__transform_main(%root: !transform.any_op {transform.readonly}) {
    %ops = transform.structured.match interface{LinalgOp} in %root : (!transform.any_op) -> !transform.any_op
    %producer:5, %last = transform.split_handle %ops : (!transform.any_op) -> (!transform.any_op, !transform.any_op,
        !transform.any_op, !transform.any_op, !transform.any_op, !transform.any_op)
    %tiled, %loop = transform.structured.tile_using_forall %last tile_sizes [4, 0]
        : (!transform.any_op) -> (!transform.any_op, !transform.any_op)
    %producers = transform.merge_handles %producer#4, %producer#3, %producer#2, %producer#1, %producer#0
        : !transform.any_op
    %fused, %new_loop = transform.structured.fuse_into_containing_op %producers into %loop
        : (!transform.any_op, !transform.any_op) -> (!transform.any_op, !transform.any_op)
    %function = transform.structured.match ops{["func.func"]} in %root : (!transform.any_op) -> !transform.any_op
    transform.apply_cse to %function : !transform.any_op
    transform.yield
  }
}
