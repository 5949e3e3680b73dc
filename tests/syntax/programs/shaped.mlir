#map = affine_map<(d0)[s0] -> (d0 + s0)>
module {
  memref.global "private" constant @table : memref<2xf32> = dense<[1.000000e+00, 2.000000e+00]> {alignment = 64 : i64}
  memref.global @state : memref<i32> = uninitialized
  func.func @tensors(%arg0: tensor<?x6xf32>, %arg1: index, %arg2: f32, %arg3: tensor<1xindex>) {
    %0 = tensor.empty(%arg1) : tensor<?x6xf32>
    %dim = tensor.dim %arg0, %arg1 : tensor<?x6xf32>
    %rank = tensor.rank %arg0 : tensor<?x6xf32>
    %extracted = tensor.extract %arg0[%arg1, %arg1] : tensor<?x6xf32>
    %inserted = tensor.insert %arg2 into %arg0[%arg1, %arg1] : tensor<?x6xf32>
    %extracted_slice = tensor.extract_slice %arg0[%arg1, 1] [1, 3] [1, 2] {source} : tensor<?x6xf32> to tensor<3xf32>
    %inserted_slice = tensor.insert_slice %extracted_slice into %arg0[0, %arg1] [1, 3] [1, 1] : tensor<3xf32> into tensor<?x6xf32>
    %expanded = tensor.expand_shape %arg0 [[0], [1, 2]] output_shape [%arg1, 2, 3] : tensor<?x6xf32> into tensor<?x2x3xf32>
    %collapsed = tensor.collapse_shape %arg0 [[0, 1]] : tensor<?x6xf32> into tensor<?xf32>
    %reshape = tensor.reshape %arg0(%arg3) : (tensor<?x6xf32>, tensor<1xindex>) -> tensor<?xf32>
    %cast = tensor.cast %arg0 : tensor<?x6xf32> to tensor<2x?xf32>
    %1 = tensor.bitcast %extracted_slice : tensor<3xf32> to tensor<3xi32>
    %splat = tensor.splat %arg2[%arg1] : tensor<?xf32>
    %from_elements = tensor.from_elements %arg2, %extracted : tensor<2xf32>
    %concat = tensor.concat dim(0) %extracted_slice, %from_elements : (tensor<3xf32>, tensor<2xf32>) -> tensor<5xf32>
    %generated = tensor.generate %arg1 {
    ^bb0(%arg4: index):
      tensor.yield %arg4 : index
    } : tensor<?xindex>
    %padded = tensor.pad %extracted_slice nofold low[1] high[%arg1] {
    ^bb0(%arg4: index):
      tensor.yield %arg2 : f32
    } : tensor<3xf32> to tensor<?xf32>
    %2 = shape.shape_of %arg0 : tensor<?x6xf32> -> tensor<2xindex>
    %3 = shape.to_extent_tensor %2 : tensor<2xindex> -> tensor<2xindex>
    %4 = bufferization.alloc_tensor() copy(%arg0) size_hint=%arg1 : tensor<?x6xf32>
    %5 = bufferization.to_buffer %extracted_slice read_only : tensor<3xf32> to memref<3xf32>
    %6 = bufferization.to_tensor %5 restrict writable : memref<3xf32> to tensor<3xf32>
    %7 = bufferization.materialize_in_destination %extracted_slice in %6 : (tensor<3xf32>, tensor<3xf32>) -> tensor<3xf32>
    return
  }
  func.func @memrefs(%arg0: memref<4x6xf32, 1>, %arg1: index, %arg2: f32) {
    %alloc = memref.alloc(%arg1)[%arg1] : memref<?xf32, #map>
    %alloca = memref.alloca() {alignment = 16 : i64} : memref<4x6xf32>
    %0 = memref.load %arg0[%arg1, %arg1] : memref<4x6xf32, 1>
    memref.store %arg2, %alloca[%arg1, %arg1] : memref<4x6xf32>
    memref.copy %arg0, %alloca : memref<4x6xf32, 1> to memref<4x6xf32>
    %subview = memref.subview %alloca[1, 0] [2, 6] [2, 1] : memref<4x6xf32> to memref<2x6xf32, strided<[12, 1], offset: 6>>
    %expand_shape = memref.expand_shape %subview [[0], [1, 2]] output_shape [2, 2, 3] : memref<2x6xf32, strided<[12, 1], offset: 6>> into memref<2x2x3xf32, strided<[12, 3, 1], offset: 6>>
    %collapse_shape = memref.collapse_shape %alloca [[0, 1]] : memref<4x6xf32> into memref<24xf32>
    %transpose = memref.transpose %alloca (d0, d1) -> (d1, d0) : memref<4x6xf32> to memref<6x4xf32, strided<[1, 6]>>
    %cast = memref.cast %collapse_shape : memref<24xf32> to memref<?xf32, strided<[?], offset: ?>>
    %assume_align = memref.assume_alignment %alloca, 16 : memref<4x6xf32>
    %1 = memref.get_global @table : memref<2xf32>
    %dim = memref.dim %alloca, %arg1 : memref<4x6xf32>
    %2 = memref.rank %alloca : memref<4x6xf32>
    memref.dealloc %alloc : memref<?xf32, #map>
    return
  }
}
