module {
  func.func private @g(i32) -> i32
  func.func @f(%arg0: i32, %arg1: i1, %arg2: memref<?x4xf32, strided<[?, 1], offset: ?>>, %arg3: memref<64xi8>, %arg4: index, %arg5: f32, %arg6: memref<*xf32, 1>, %arg7: memref<2xindex>, %arg8: tensor<*xf32>, %arg9: tensor<3xf32>) {
    %f = constant {a} @g : (i32) -> i32
    %0 = call_indirect %f(%arg0) {a} : (i32) -> i32
    %base_buffer, %offset, %sizes:2, %strides:2 = memref.extract_strided_metadata %arg2 : memref<?x4xf32, strided<[?, 1], offset: ?>> -> memref<f32>, index, index, index, index, index
    %base_buffer_0, %offset_1 = memref.extract_strided_metadata %base_buffer : memref<f32> -> memref<f32>, index
    %reinterpret_cast = memref.reinterpret_cast %base_buffer to offset: [%arg4], sizes: [2, %arg4], strides: [%arg4, 1] : memref<f32> to memref<2x?xf32, strided<[?, 1], offset: ?>>
    %view = memref.view %arg3[%arg4][%arg4] : memref<64xi8> to memref<?x2xf32>
    %1 = memref.realloc %arg3(%arg4) {alignment = 8 : i64} : memref<64xi8> to memref<?xi8>
    %2 = memref.atomic_rmw addf %arg5, %arg2[%arg4, %arg4] : (f32, memref<?x4xf32, strided<[?, 1], offset: ?>>) -> f32
    %memspacecast = memref.memory_space_cast %arg6 : memref<*xf32, 1> to memref<*xf32>
    %reshape = memref.reshape %memspacecast(%arg7) : (memref<*xf32>, memref<2xindex>) -> memref<?x?xf32>
    %intptr = memref.extract_aligned_pointer_as_index %memspacecast : memref<*xf32> -> index
    %3 = memref.alloca_scope  -> (f32) {
      memref.alloca_scope.return %arg5 : f32
    }
    memref.alloca_scope  {
      vector.print str "a\0A"
    }
    %4 = bufferization.dealloc (%arg3, %view : memref<64xi8>, memref<?x2xf32>) if (%arg1, %arg1) retain (%arg7 : memref<2xindex>)
    bufferization.dealloc
    %5 = bufferization.clone %arg3 : memref<64xi8> to memref<64xi8>
    bufferization.dealloc_tensor %arg9 : tensor<3xf32>
    vector.print %arg0 : i32 punctuation <comma>
    vector.print
    vector.print punctuation <no_punctuation>
    vector.print punctuation <open>
    vector.print %arg5 : f32
    %rank = tensor.rank %arg8 : tensor<*xf32>
    cf.cond_br %arg1 weights([1, 2]), ^bb1(%arg0 : i32), ^bb2 {x}
  ^bb1(%6: i32):  // 3 preds: ^bb0, ^bb1, ^bb2
    cf.switch %6 : i32, [
      default: ^bb2,
      4294967295: ^bb1(%arg0 : i32),
      4: ^bb3(%arg0, %arg1 : i32, i1)
    ]
  ^bb2:  // 2 preds: ^bb0, ^bb1
    cf.switch %arg0 : i32, [
      default: ^bb1(%arg0 : i32)] {y}
  ^bb3(%7: i32, %8: i1):  // pred: ^bb1
    cf.br ^bb4
  ^bb4:  // pred: ^bb3
    return
  }
}
