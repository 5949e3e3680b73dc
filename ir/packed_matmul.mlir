// An f32 matmul that its script packs, tiles, vectorizes and hoists. The innermost loop is a 6x16 outer product, whose
// accumulator fills twelve of the sixteen AVX2 registers.

func.func @main(%a: tensor<960x1024xf32>, %b: tensor<1024x1024xf32>) -> tensor<960x1024xf32> {
  %zero = arith.constant 0.0 : f32
  %empty = tensor.empty() : tensor<960x1024xf32>
  %zeros = linalg.fill ins(%zero : f32) outs(%empty : tensor<960x1024xf32>) -> tensor<960x1024xf32>
  %c = linalg.matmul ins(%a, %b : tensor<960x1024xf32>, tensor<1024x1024xf32>)
      outs(%zeros : tensor<960x1024xf32>) -> tensor<960x1024xf32>
  return %c : tensor<960x1024xf32>
}

!op = !transform.any_op
module attributes {transform.with_named_sequence} {
  transform.named_sequence @__transform_main(%root: !op {transform.readonly}) {
    %function = transform.structured.match ops{["func.func"]} in %root : (!op) -> !op

    // Pack %a into panels of 6 rows and %b into panels of 16 columns. Each panel is contiguous along the reduction.
    %matmul = transform.structured.match ops{["linalg.matmul"]} in %function : (!op) -> !op
    %blocked = transform.structured.pack %matmul packed_sizes = [6, 16, 0] : (!op) -> !op
    %rows_of_b = transform.get_producer_of_operand %blocked[1] : (!op) -> !op
    %packed, %pack_b, %no_unpack = transform.structured.pack_transpose %rows_of_b with_compute_op(%blocked)
        outer_perm = [1, 0] : (!op, !op) -> (!op, !op, !op)
    transform.apply_patterns to %function { transform.apply_patterns.canonicalization } : !op

    // Run both packs in parallel.
    %pack_a = transform.get_producer_of_operand %packed[0] : (!op) -> !op
    %fill = transform.get_producer_of_operand %packed[2] : (!op) -> !op
    %unpack = transform.get_consumers_of_result %packed[0] : (!op) -> !op
    %panel_a, %loop_a = transform.structured.tile_using_forall %pack_a tile_sizes [1] : (!op) -> (!op, !op)
    %panel_b, %loop_b = transform.structured.tile_using_forall %pack_b tile_sizes [0, 16] : (!op) -> (!op, !op)

    // Each thread computes tiles of 96x64, in blocks of 6x16.
    %tile, %threads = transform.structured.tile_using_forall %unpack tile_sizes [96, 64] : (!op) -> (!op, !op)
    %tile_product, %threads_1 = transform.structured.fuse_into_containing_op %packed into %threads
        : (!op, !op) -> (!op, !op)
    %tile_fill, %threads_2 = transform.structured.fuse_into_containing_op %fill into %threads_1
        : (!op, !op) -> (!op, !op)
    %block, %rows, %columns = transform.structured.fuse %tile tile_sizes [6, 16] : (!op) -> (!op, !op, !op)

    // One step of the reduction is an outer product of vectors.
    %product = transform.structured.match ops{["linalg.generic"]} in %columns : (!op) -> !op
    %step, %reduction = transform.structured.tile_using_for %product tile_sizes [0, 0, 1] : (!op) -> (!op, !op)
    %block_fill = transform.structured.match ops{["linalg.fill"]} in %columns : (!op) -> !op
    %block_ops = transform.merge_handles %block_fill, %step, %block : !op
    transform.structured.vectorize %block_ops : !op

    // Carry the accumulator through the reduction as a vector, and not as a tensor.
    transform.apply_patterns to %function { transform.apply_patterns.canonicalization } : !op
    transform.apply_licm to %reduction : !op
    transform.loop.hoist_loop_invariant_subsets %reduction : !op
    transform.apply_patterns to %function { transform.apply_patterns.canonicalization } : !op
    transform.yield
  }
}
