#map = affine_map<(d0, d1) -> (d0, d1)>
#map1 = affine_map<(d0, d1) -> (d0)>
#map2 = affine_map<(d0, d1, d2) -> (d2, d0)>
#map3 = affine_map<(d0, d1, d2) -> (d2, d1)>
#map4 = affine_map<(d0, d1, d2) -> (d0, d1)>
#map5 = affine_map<(d0, d1) -> (d1)>
module {
  func.func @linalg(%arg0: tensor<4x4xf32>, %arg1: tensor<4x4xi8>, %arg2: tensor<4xf32>, %arg3: f32, %arg4: tensor<2x4x3xf32>, %arg5: memref<4x4xf32>) {
    %0:2 = linalg.generic {doc = "two", indexing_maps = [#map, #map, #map1], iterator_types = ["parallel", "reduction"]} ins(%arg0 : tensor<4x4xf32>) outs(%arg0, %arg2 : tensor<4x4xf32>, tensor<4xf32>) attrs = {tag} {
    ^bb0(%in: f32, %out: f32, %out_2: f32):
      %7 = linalg.index 1 : index
      linalg.yield %in, %out_2 : f32, f32
    } -> (tensor<4x4xf32>, tensor<4xf32>)
    %1 = linalg.matmul indexing_maps = [#map2, #map3, #map4] {cast = #linalg.type_fn<cast_unsigned>} ins(%arg1, %arg0 : tensor<4x4xi8>, tensor<4x4xf32>) outs(%arg0 : tensor<4x4xf32>) -> tensor<4x4xf32>
    %2 = linalg.contract indexing_maps = [#map2, #map3, #map4] ins(%arg0, %arg0 : tensor<4x4xf32>, tensor<4x4xf32>) outs(%arg0 : tensor<4x4xf32>) -> tensor<4x4xf32>
    %3 = linalg.elementwise kind=#linalg.elementwise_kind<sub> indexing_maps = [#map, #map5, #map] ins(%arg0, %arg2 : tensor<4x4xf32>, tensor<4xf32>) outs(%arg0 : tensor<4x4xf32>) -> tensor<4x4xf32>
    %4 = linalg.reciprocal ins(%arg0 : tensor<4x4xf32>) outs(%arg0 : tensor<4x4xf32>) -> tensor<4x4xf32>
    %mapped = linalg.map { arith.addf {fastmath = #arith.fastmath<fast>} } ins(%arg0, %arg0 : tensor<4x4xf32>, tensor<4x4xf32>) outs(%arg0 : tensor<4x4xf32>)
    %mapped_0 = linalg.map ins(%arg0 : tensor<4x4xf32>) outs(%arg0 : tensor<4x4xf32>)
      (%in: f32, %init: f32) {
      linalg.yield %in : f32
    }
    %reduced = linalg.reduce { arith.subf } ins(%arg0 : tensor<4x4xf32>) outs(%arg2 : tensor<4xf32>) dimensions = [1]
    %reduced_1 = linalg.reduce ins(%arg0 : tensor<4x4xf32>) outs(%arg2 : tensor<4xf32>) dimensions = [0]
      (%in: f32, %init: f32) {
      %7 = arith.subf %in, %init : f32
      linalg.yield %7 : f32
    }
    %transposed = linalg.transpose ins(%arg0 : tensor<4x4xf32>) outs(%arg0 : tensor<4x4xf32>) permutation = [1, 0]
    %broadcasted = linalg.broadcast ins(%arg2 : tensor<4xf32>) outs(%arg0 : tensor<4x4xf32>) dimensions = [1]
    %5 = linalg.copy ins(%arg1 : tensor<4x4xi8>) outs(%arg0 : tensor<4x4xf32>) -> tensor<4x4xf32>
    linalg.fill ins(%arg3 : f32) outs(%arg5 : memref<4x4xf32>)
    %6 = linalg.softmax dimension(1) ins(%arg0 : tensor<4x4xf32>) outs(%arg0 : tensor<4x4xf32>) -> tensor<4x4xf32>
    %pack = linalg.pack %arg0 padding_value(%arg3 : f32) outer_dims_perm = [1, 0] inner_dims_pos = [1] inner_tiles = [3] into %arg4 : tensor<4x4xf32> -> tensor<2x4x3xf32>
    %unpack = linalg.unpack %pack outer_dims_perm = [1, 0] inner_dims_pos = [1] inner_tiles = [3] into %arg0 : tensor<2x4x3xf32> -> tensor<4x4xf32>
    return
  }
}
