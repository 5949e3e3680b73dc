module attributes {transform.with_named_sequence} {
  transform.named_sequence @m(%arg0: !transform.any_op {transform.readonly}) -> !transform.any_op {
    transform.match.operation_name %arg0 ["linalg.matmul"] : !transform.any_op
    transform.yield %arg0 : !transform.any_op
  }
  transform.named_sequence @n(%arg0: !transform.any_op {transform.readonly}) -> !transform.any_op {
    transform.yield %arg0 : !transform.any_op
  }
  transform.named_sequence @a(%arg0: !transform.any_op {transform.readonly}) {
    transform.yield 
  }
  transform.named_sequence @steps(%arg0: !transform.any_op {transform.consumed}, %arg1: !transform.param<i64> {transform.readonly}, %arg2: !transform.any_value {transform.readonly}) {
    %0 = transform.collect_matching @m in %arg0 : (!transform.any_op) -> !transform.any_op
    %1 = transform.get_defining_op %arg2 : (!transform.any_value) -> !transform.any_op
    %updated_root = transform.foreach_match restrict_root flatten_results in %arg0 @m -> @a, @n -> @a : (!transform.any_op) -> !transform.any_op
    %2 = transform.structured.pack %updated_root packed_sizes = [4, %0, 0] : (!transform.any_op, !transform.any_op) -> !transform.any_op
    %3 = transform.structured.pack_greedily %2 matmul_packed_sizes = [8, 0, 4] matmul_padded_sizes_next_multiple_of = [0, 16, 0] matmul_inner_dims_order = [1, 2, 0] : (!transform.any_op) -> !transform.any_op
    %4 = transform.structured.pack_greedily %3 matmul_packed_sizes = [8, 0, 4] matmul_inner_dims_order = [1, 2, 0] : (!transform.any_op) -> !transform.any_op
    %packed_op, %pack_op, %un_pack_op = transform.structured.pack_transpose %0 with_compute_op(%4) inner_perm = [1, 0] : (!transform.any_op, !transform.any_op) -> (!transform.any_op, !transform.any_op, !transform.any_op)
    %5 = transform.structured.promote %packed_op {alignment = 32 : i64, operands_to_promote = [0], use_alloca} : (!transform.any_op) -> !transform.any_op
    %init_or_alloc_op, %fill_op, %split_linalg_op, %combining_linalg_op = transform.structured.split_reduction %5 {inner_parallel, split_factor = 4 : i64} : (!transform.any_op) -> (!transform.any_op, !transform.any_op, !transform.any_op, !transform.any_op)
    %img2col_tensor, %transformed = transform.structured.convert_conv2d_to_img2col %init_or_alloc_op : (!transform.any_op) -> (!transform.any_op, !transform.any_op)
    %6 = transform.structured.convert_to_loops %img2col_tensor : (!transform.any_op) -> !transform.any_op
    %7 = transform.structured.specialize %6 : (!transform.any_op) -> !transform.any_op
    %8 = transform.structured.flatten_elementwise %7 : (!transform.any_op) -> !transform.any_op
    %function, %call = transform.loop.outline %8 {func_name = "f"} : (!transform.any_op) -> (!transform.any_op, !transform.any_op)
    transform.structured.vectorize %fill_op : !transform.any_op
    transform.structured.vectorize %split_linalg_op vector_sizes [4, %arg1] {vectorize_nd_extract} : !transform.any_op, !transform.param<i64>
    %9 = transform.structured.vectorize_children_and_apply_patterns %function {vectorize_padding} : (!transform.any_op) -> !transform.any_op
    %10 = transform.structured.hoist_redundant_vector_transfers %9 {verify_non_zero_trip} : (!transform.any_op) -> !transform.any_op
    transform.loop.hoist_loop_invariant_subsets %10 : !transform.any_op
    transform.bufferization.eliminate_empty_tensors %10 : !transform.any_op
    transform.bufferization.buffer_loop_hoisting %10 : !transform.any_op
    %11 = transform.cast %1 : !transform.any_op to !transform.op<"tensor.empty">
    %12 = transform.bufferization.empty_tensor_to_alloc_tensor %11 : (!transform.op<"tensor.empty">) -> !transform.op<"bufferization.alloc_tensor">
    %13 = transform.bufferization.one_shot_bufferize layout{IdentityLayoutMap} %10 {bufferize_function_boundaries = true} : (!transform.any_op) -> !transform.any_op
    transform.apply_patterns to %13 {
      transform.apply_patterns.memref.alloc_to_alloca size_limit(32)
      transform.apply_patterns.vector.lower_contraction
      transform.apply_patterns.vector.lower_contraction lowering_strategy = dot
      transform.apply_patterns.vector.lower_multi_reduction lowering_strategy = innerreduction
      transform.apply_patterns.vector.lower_transfer max_transfer_rank = 2
      transform.apply_patterns.vector.lower_transpose lowering_strategy = shuffle_1d avx2_lowering_strategy = true
      transform.apply_patterns.vector.transfer_to_scf max_transfer_rank = 2 full_unroll = true
      transform.apply_patterns.vector.lower_shape_cast
    } : !transform.any_op
    transform.yield 
  }
}
