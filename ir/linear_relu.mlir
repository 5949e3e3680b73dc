// A linear layer with a ReLU and a dynamic batch size: one compilation serves any number of rows.

#element = affine_map<(m, n) -> (m, n)>
#column = affine_map<(m, n) -> (n)>

func.func @main(%x: tensor<?x300xf32>, %weights: tensor<500x300xf32>, %bias: tensor<500xf32>) -> tensor<?x500xf32> {
  %c0 = arith.constant 0 : index
  %zero = arith.constant 0.0 : f32
  %batch = tensor.dim %x, %c0 : tensor<?x300xf32>
  %flipped = tensor.empty() : tensor<300x500xf32>
  %transposed = linalg.transpose ins(%weights : tensor<500x300xf32>) outs(%flipped : tensor<300x500xf32>) permutation = [1, 0]
  %empty = tensor.empty(%batch) : tensor<?x500xf32>
  %cleared = linalg.fill ins(%zero : f32) outs(%empty : tensor<?x500xf32>) -> tensor<?x500xf32>
  %product = linalg.matmul ins(%x, %transposed : tensor<?x300xf32>, tensor<300x500xf32>)
      outs(%cleared : tensor<?x500xf32>) -> tensor<?x500xf32>
  %result = linalg.generic {indexing_maps = [#element, #column, #element], iterator_types = ["parallel", "parallel"]}
      ins(%product, %bias : tensor<?x500xf32>, tensor<500xf32>) outs(%empty : tensor<?x500xf32>) {
  ^bb0(%value: f32, %offset: f32, %unused: f32):
    %shifted = arith.addf %value, %offset : f32
    %clipped = arith.maximumf %shifted, %zero : f32
    linalg.yield %clipped : f32
  } -> tensor<?x500xf32>
  return %result : tensor<?x500xf32>
}
