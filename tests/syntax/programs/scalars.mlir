module {
  func.func @scalars(%arg0: f32, %arg1: i32, %arg2: index, %arg3: i1, %arg4: tensor<4xf32>, %arg5: tensor<4xi1>) {
    %0 = arith.addf %arg0, %arg0 fastmath<nnan,ninf> {note = "kept"} : f32
    %1 = arith.addi %arg1, %arg1 overflow<nsw, nuw> : i32
    %2 = arith.divsi %arg1, %arg1 exact : i32
    %3 = arith.cmpf ugt, %arg4, %arg4 fastmath<fast> : tensor<4xf32>
    %4 = arith.cmpi ule, %arg2, %arg2 : index
    %5 = arith.select %arg3, %arg4, %arg4 : tensor<4xf32>
    %6 = arith.select %arg5, %arg4, %arg4 : tensor<4xi1>, tensor<4xf32>
    %sum, %overflow = arith.addui_extended %arg1, %arg1 : i32, i1
    %low, %high = arith.mulsi_extended %arg1, %arg1 : i32
    %sin, %cos = math.sincos %arg0 : f32
    %7 = math.clampf %arg0 to [%0, %arg0] : f32
    %8 = math.fpowi %arg0, %arg1 : f32, i32
    %9 = math.fma %arg0, %arg0, %arg0 : f32
    %10 = math.isnan %arg4 : tensor<4xf32>
    %11 = arith.truncf %arg0 toward_zero : f32 to bf16
    %12 = arith.extf %11 fastmath<contract> : bf16 to f64
    %13 = arith.trunci %arg1 overflow<nsw> : i32 to i8
    %14 = arith.index_castui %arg1 : i32 to index
    %15 = arith.bitcast %arg0 : f32 to i32
    %16 = index.cmp uge(%arg2, %arg2)
    %17 = index.floordivs %arg2, %arg2
    %18 = index.casts %arg2 : index to i32
    %idx-3 = index.constant -3
    %false = index.bool.constant false
    %19 = index.sizeof
    %20 = ub.poison : f32
    %c-1_i8 = arith.constant -1 : i8
    %cst = arith.constant 0x7FC00001 : f32
    %cst_0 = arith.constant 9.9999999999999998E-13 : f64
    %cst_1 = arith.constant dense<[[1.500000e+00, -0.000000e+00], [9.997550e-02, 0xFC00]]> : tensor<2x2xf16>
    %cst_2 = arith.constant dense<[true, false]> : tensor<2xi1>
    %cst_3 = arith.constant dense<> : tensor<0x2xindex>
    %cst_4 = arith.constant dense_resource<weights> : tensor<2xi16>
    cf.assert %arg3, "a \22quoted\22 line\0A"
    %21 = call @"a b"(%arg1) : (i32) -> f32
    %22 = "other.op"(%arg1) <{kind = 1 : i32}> ({
    ^bb0(%arg6: f32):
      "other.end"(%arg6) : (f32) -> ()
    }) {all = [1, 2.000000e+00, 3 : si8, unit, @a::@b, {x}, array<i1: true>, array<f32>, (i32) -> (), strided<[?, 1], offset: 2>, #other.thing<"a>", [1]>]} : (i32) -> !other.type<2>
    return
  }
  func.func private @"a b"(i32 {other.flag}) -> (f32 {other.size = 2 : index}) attributes {no_inline}
  module @inner attributes {other.flag} {
  }
}

{-#
  dialect_resources: {
    builtin: {
      weights: "0x020000000100FFFF"
    }
  }
#-}
