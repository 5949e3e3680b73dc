// A 1024^3 f32 matmul, tiled explicitly with scf.forall. Each thread packs a column panel of %b once, and reuses
// it for all the tiles in those columns.

func.func @main(%a: tensor<1024x1024xf32>, %b: tensor<1024x1024xf32>) -> tensor<1024x1024xf32> {
  %zero = arith.constant 0.0 : f32
  %empty = tensor.empty() : tensor<1024x1024xf32>
  %c = scf.forall (%m, %n) = (0, 0) to (1024, 1024) step (96, 64) shared_outs(%all = %empty) -> (tensor<1024x1024xf32>) {
    %rows = affine.min affine_map<(m) -> (96, 1024 - m)>(%m)
    %a_tile = tensor.extract_slice %a[%m, 0] [%rows, 1024] [1, 1] : tensor<1024x1024xf32> to tensor<?x1024xf32>
    %b_tile = tensor.extract_slice %b[0, %n] [1024, 64] [1, 1] : tensor<1024x1024xf32> to tensor<1024x64xf32>
    %place = tensor.extract_slice %all[%m, %n] [%rows, 64] [1, 1] : tensor<1024x1024xf32> to tensor<?x64xf32>
    %cleared = linalg.fill ins(%zero : f32) outs(%place : tensor<?x64xf32>) -> tensor<?x64xf32>
    %tile = linalg.matmul ins(%a_tile, %b_tile : tensor<?x1024xf32>, tensor<1024x64xf32>)
        outs(%cleared : tensor<?x64xf32>) -> tensor<?x64xf32>
    scf.forall.in_parallel {
      tensor.parallel_insert_slice %tile into %all[%m, %n] [%rows, 64] [1, 1] : tensor<?x64xf32> into tensor<1024x1024xf32>
    }
  }
  return %c : tensor<1024x1024xf32>
}
