module attributes {transform.with_named_sequence} {
  transform.named_sequence @look(%arg0: !transform.any_op {transform.readonly}) -> !transform.any_op {
    transform.yield %arg0 : !transform.any_op
  }
  transform.named_sequence @steps(%arg0: !transform.any_op {transform.consumed}) {
    %0 = transform.param.constant 4 : i64 -> !transform.param<i64>
    %1 = transform.include @look failures(propagate) (%arg0) : (!transform.any_op) -> !transform.any_op
    %fused_consumer, %result_loops = transform.test.fuse_consumer %arg0 into(%arg0, %arg0) : (!transform.any_op, !transform.any_op, !transform.any_op) -> (!transform.any_op, !transform.any_op)
    %consumer, %fused_consumer_0 = transform.test.fuse_consumer_using_slice %arg0, %arg0 in(%arg0) num_consumer_to_fuse = 2 : (!transform.any_op, !transform.any_op, !transform.any_op) -> (!transform.any_op, !transform.any_op)
    %tiled_ops, %loops = transform.test.fuse_using_forall %arg0 [1, 2] interchange [1, 0] mapping = [#gpu.block<x>] : (!transform.any_op) -> (!transform.any_op, !transform.any_op)
    %transfomed, %loops_1 = transform.test.fuse_and_yield %arg0 [1] interchange [0] use_forall true : (!transform.any_op) -> (!transform.any_op, !transform.any_op)
    %tiled_op, %loops_2 = transform.test.tile_using_forall %arg0 [1, 2] interchange = [1, 0] : (!transform.any_op) -> (!transform.any_op, !transform.any_op)
    %2 = transform.structured.split %arg0 after 4 {dimension = 0 : i64} : !transform.any_op
    %3 = transform.structured.split %arg0 after %0 {dimension = 0 : i64} : !transform.any_op, !transform.param<i64>
    %4 = transform.apply_registered_pass "canonicalize" with options = {"max-iterations" = %0, "top-down" = false} to %arg0 : (!transform.any_op, !transform.param<i64>) -> !transform.any_op
    %5 = transform.get_result %arg0[except(0, 1)] : (!transform.any_op) -> !transform.any_value
    %6 = transform.structured.match ops{["scf.for"]} interface{LoopLikeInterface} attributes {tag} filter_result_type = f32 in %arg0 : (!transform.any_op) -> !transform.any_op
    %tiled_linalg_op, %loops_3:2 = transform.structured.tile_using_for %arg0 tile_sizes [%0, 0, 2] interchange = [1, 0] : (!transform.any_op, !transform.param<i64>) -> (!transform.any_op, !transform.any_op, !transform.any_op)
    %tiled_op_4, %forall_op = transform.structured.tile_using_forall %arg0 num_threads [2, %0] : (!transform.any_op, !transform.param<i64>) -> (!transform.any_op, !transform.any_op)
    %transformed, %loops_5 = transform.structured.fuse %arg0 tile_sizes [1] interchange [0] {apply_cleanup} : (!transform.any_op) -> (!transform.any_op, !transform.any_op)
    %padded, %pad, %copy = transform.structured.pad %arg0 pad_to_multiple_of [2] {padding_dimensions = [0], padding_values = [0.000000e+00 : f32]} : (!transform.any_op) -> (!transform.any_op, !transform.any_op, !transform.any_op)
    %fill_op, %split_op, %combining_op, %forall_op_6 = transform.structured.tile_reduction_using_forall %arg0 by num_threads = [1] tile_sizes = [2] : (!transform.any_op) -> (!transform.any_op, !transform.any_op, !transform.any_op, !transform.any_op)
    %fill_op_7:2, %split_op_8, %combining_op_9, %for_op = transform.structured.tile_reduction_using_for %arg0 reduction_dims = [1] by tile_sizes = [0, 2] : (!transform.any_op) -> (!transform.any_op, !transform.any_op, !transform.any_op, !transform.any_op, !transform.any_op)
    %7 = transform.structured.interchange %arg0 iterator_interchange = [1, 0] : (!transform.any_op) -> !transform.any_op
    %8 = transform.get_parent_op %arg0 {nth_parent = 2 : i64} : (!transform.any_op) -> !transform.any_op
    %9:2 = transform.split_handle %arg0 {overflow_result = 1 : i64} : (!transform.any_op) -> (!transform.any_op, !transform.any_op)
    %10 = transform.merge_handles deduplicate %arg0, %1 : !transform.any_op
    %11 = transform.cast %arg0 : !transform.any_op to !transform.op<"scf.for">
    %peeled_loop, %remainder_loop = transform.loop.peel %11 {peel_front = true} : (!transform.op<"scf.for">) -> (!transform.any_op, !transform.any_op)
    %12 = transform.loop.fuse_sibling %arg0 into %1 : (!transform.any_op, !transform.any_op) -> !transform.any_op
    %13:2 = transform.loop.forall_to_for %arg0 : (!transform.any_op) -> (!transform.any_op, !transform.any_op)
    %fused_op, %new_containing_op = transform.structured.fuse_into_containing_op %arg0 into %1 : (!transform.any_op, !transform.any_op) -> (!transform.any_op, !transform.any_op)
    %14 = transform.get_producer_of_operand %arg0[1] : (!transform.any_op) -> !transform.any_op
    %15 = transform.get_result %arg0[0] : (!transform.any_op) -> !transform.any_value
    transform.loop.unroll %arg0 {factor = 2 : i64} : !transform.any_op
    transform.debug.emit_remark_at %arg0, "here" : !transform.any_op
    transform.sequence %arg0, %0 : (!transform.any_op, !transform.param<i64>) failures(suppress) {
    ^bb0(%arg1: !transform.any_op, %arg2: !transform.param<i64>):
      apply_cse to %arg1 : !transform.any_op
    }
    transform.foreach %arg0 : !transform.any_op {
    ^bb0(%arg1: !transform.any_op):
      transform.print %arg1 {name = "a"} : !transform.any_op
    }
    transform.apply_patterns to %arg0 {
      transform.apply_patterns.canonicalization
    } {apply_cse} : !transform.any_op
    transform.yield 
  }
}
