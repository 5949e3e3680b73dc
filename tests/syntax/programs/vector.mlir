#map = affine_map<(d0, d1) -> (d0, d1)>
#map1 = affine_map<(d0, d1) -> (d1)>
#map2 = affine_map<(d0, d1) -> (d0)>
#map3 = affine_map<(d0, d1) -> (0, d0)>
module {
  func.func @f(%arg0: memref<?x?xf32>, %arg1: tensor<?x?xf32>, %arg2: vector<4x8xf32>, %arg3: vector<8xf32>, %arg4: vector<4xf32>, %arg5: f32, %arg6: index, %arg7: vector<4x8xi1>, %arg8: vector<8xi1>, %arg9: vector<8xi32>, %arg10: vector<f32>, %arg11: memref<4x8xf32>, %arg12: memref<?xvector<8xf32>>, %arg13: memref<f32>) {
    %0 = vector.contract {indexing_maps = [#map, #map1, #map2], iterator_types = ["parallel", "reduction"], kind = #vector.kind<add>} %arg2, %arg3, %arg4 {foo} : vector<4x8xf32>, vector<8xf32> into vector<4xf32>
    %1 = vector.reduction <add>, %arg3, %arg5 fastmath<reassoc> : vector<8xf32> into f32
    %2 = vector.multi_reduction <add>, %arg2, %arg4 {foo} [1] : vector<4x8xf32> to vector<4xf32>
    %3 = vector.broadcast %arg3 : vector<8xf32> to vector<4x8xf32>
    %4 = vector.shuffle %arg3, %arg4 [0, -1, 9] : vector<8xf32>, vector<4xf32>
    %5 = vector.interleave %arg3, %arg3 : vector<8xf32> -> vector<16xf32>
    %res1, %res2 = vector.deinterleave %arg3 : vector<8xf32> -> vector<4xf32>
    %6 = vector.extract %arg2[%arg6, 1] : f32 from vector<4x8xf32>
    %7 = vector.fma %arg3, %arg3, %arg3 : vector<8xf32>
    %8:4 = vector.to_elements %arg4 : vector<4xf32>
    %9 = vector.from_elements %arg5, %arg5 : vector<2xf32>
    %10 = vector.insert %arg3, %arg2 [%arg6] : vector<8xf32> into vector<4x8xf32>
    %11 = vector.insert_strided_slice %arg4, %arg2 {offsets = [1, 2], strides = [1]} : vector<4xf32> into vector<4x8xf32>
    %12 = vector.outerproduct %arg4, %arg3, %arg2 {kind = #vector.kind<add>} : vector<4xf32>, vector<8xf32>
    %13 = vector.outerproduct %arg4, %arg3 : vector<4xf32>, vector<8xf32>
    %14 = vector.outerproduct %arg4, %arg3, %arg2 {kind = #vector.kind<mul>} : vector<4xf32>, vector<8xf32>
    %15 = vector.extract_strided_slice %arg2 {offsets = [1], sizes = [2], strides = [1]} : vector<4x8xf32> to vector<2x8xf32>
    %16 = vector.transfer_read %arg0[%arg6, %arg6], %arg5, %arg7 : memref<?x?xf32>, vector<4x8xf32>
    %17 = vector.transfer_read %arg0[%arg6, %arg6], %arg5 {in_bounds = [true, false], permutation_map = #map3} : memref<?x?xf32>, vector<4x8xf32>
    %18 = vector.transfer_read %arg0[%arg6, %arg6], %arg5 : memref<?x?xf32>, vector<f32>
    %19 = vector.transfer_read %arg12[%arg6], %arg3 : memref<?xvector<8xf32>>, vector<4x8xf32>
    %20 = vector.transfer_write %arg2, %arg1[%arg6, %arg6], %arg7 {in_bounds = [true, true]} : vector<4x8xf32>, tensor<?x?xf32>
    %21 = vector.load %arg0[%arg6, %arg6] {alignment = 16 : i64, nontemporal = true} : memref<?x?xf32>, vector<8xf32>
    vector.store %arg3, %arg0[%arg6, %arg6] : memref<?x?xf32>, vector<8xf32>
    %22 = vector.maskedload %arg0[%arg6, %arg6], %arg8, %arg3 {alignment = 16 : i64} : memref<?x?xf32>, vector<8xi1>, vector<8xf32> into vector<8xf32>
    vector.maskedstore %arg0[%arg6, %arg6], %arg8, %arg3 : memref<?x?xf32>, vector<8xi1>, vector<8xf32>
    %23 = vector.gather %arg1[%arg6, %arg6] [%arg9], %arg8, %arg3 : tensor<?x?xf32>, vector<8xi32>, vector<8xi1>, vector<8xf32> into vector<8xf32>
    %24 = vector.scatter %arg1[%arg6, %arg6] [%arg9], %arg8, %arg3 : tensor<?x?xf32>, vector<8xi32>, vector<8xi1>, vector<8xf32> -> tensor<?x?xf32>
    %25 = vector.expandload %arg0[%arg6, %arg6], %arg8, %arg3 : memref<?x?xf32>, vector<8xi1>, vector<8xf32> into vector<8xf32>
    vector.compressstore %arg0[%arg6, %arg6], %arg8, %arg3 : memref<?x?xf32>, vector<8xi1>, vector<8xf32>
    %26 = vector.shape_cast %arg2 : vector<4x8xf32> to vector<32xf32>
    %27 = vector.bitcast %arg2 : vector<4x8xf32> to vector<4x16xi16>
    %28 = vector.type_cast %arg11 : memref<4x8xf32> to memref<vector<4x8xf32>>
    %29 = vector.constant_mask [1, 2] : vector<4x8xi1>
    %30 = vector.create_mask %arg6, %arg6 : vector<4x8xi1>
    %31 = vector.mask %arg7, %arg2 { vector.transfer_read %arg0[%arg6, %arg6], %arg5 : memref<?x?xf32>, vector<4x8xf32> } {foo} : vector<4x8xi1> -> vector<4x8xf32>
    vector.mask %arg7 { vector.transfer_write %arg2, %arg0[%arg6, %arg6] : vector<4x8xf32>, memref<?x?xf32> } : vector<4x8xi1>
    vector.mask %arg7 { vector.yield } : vector<4x8xi1>
    %32 = vector.mask %arg7 { vector.yield %arg2 : vector<4x8xf32> } : vector<4x8xi1> -> vector<4x8xf32>
    %33 = vector.transpose %arg2, [1, 0] : vector<4x8xf32> to vector<8x4xf32>
    %dest, %accumulated_value = vector.scan <add>, %arg2, %arg4 {inclusive = true, reduction_dim = 1 : i64} : vector<4x8xf32>, vector<4xf32>
    %34 = vector.step : vector<4xindex>
    %35 = affine.vector_load %arg0[%arg6, 3] : memref<?x?xf32>, vector<8xf32>
    affine.vector_store %arg3, %arg0[%arg6, 3] : memref<?x?xf32>, vector<8xf32>
    return
  }
}
