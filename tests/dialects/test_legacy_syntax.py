import pytest

import nestjit
from tests.syntax.mlir_text import requires_llvm, run_mlir_opt, wrap_in_function, wrap_in_sequence

ALIASES = """!T = tensor<4x4xf32> !I = tensor<4x4xi8> !M = memref<4x4xf32> !P = tensor<2x4x2xf32>
#id = affine_map<(i, j) -> (i, j)>"""
ARGUMENTS = "%t: !T, %i: !I, %m: !M, %p: !P, %d: tensor<?xf32>, %w: f64"
BINARY_OPERANDS = "ins(%t, %t : !T, !T) outs(%t : !T) -> !T"
PACK = "pack %t inner_dims_pos = [0] inner_tiles = [2] into %p : !T -> !P"
MAPS = ", ".join(f"affine_map<(m, n, k) -> ({results})>" for results in ("m, k", "n, k", "m, n"))

PAYLOAD_PAIRS = [
    (f"linalg.matmul_transpose_b {BINARY_OPERANDS}", f"linalg.matmul indexing_maps = [{MAPS}] {BINARY_OPERANDS}"),
    (
        f"linalg.elemwise_binary {{fun = #linalg.binary_fn<max_signed>}} {BINARY_OPERANDS}",
        f"linalg.elementwise kind=#linalg.elementwise_kind<max_signed> {BINARY_OPERANDS}",
    ),
    (
        "linalg.elemwise_unary {cast = #linalg.type_fn<cast_unsigned>} ins(%i : !I) outs(%t : !T) -> !T",
        """linalg.generic {indexing_maps = [#id, #id], iterator_types = ["parallel", "parallel"]}
        ins(%i : !I) outs(%t : !T) {
        ^bb0(%x: i8, %y: f32): %0 = arith.uitofp %x : i8 to f32 %1 = math.exp %0 : f32 linalg.yield %1 : f32 } -> !T""",
    ),
    (
        "linalg.fill ins(%w : f64) outs(%m : !M)",
        "%0 = arith.truncf %w : f64 to f32 linalg.fill ins(%0 : f32) outs(%m : !M)",
    ),
    (
        "linalg.map ins(%t : !T) outs(%t : !T) (%x: f32) { linalg.yield %x : f32 }",
        "linalg.map ins(%t : !T) outs(%t : !T) (%x: f32, %y: f32) { linalg.yield %x : f32 }",
    ),
    (f"tensor.{PACK}", f"linalg.{PACK}"),
    ("bufferization.to_memref %t : !M", "bufferization.to_buffer %t : !T to !M"),
    ("bufferization.to_tensor %m restrict : !M", "bufferization.to_tensor %m restrict : !M to !T"),
    (
        "tensor.expand_shape %d [[0, 1]] : tensor<?xf32> into tensor<4x?xf32>",
        """%c0 = arith.constant 0 : index %n = tensor.dim %d, %c0 : tensor<?xf32>
        %c4 = arith.constant 4 : index %q = arith.divsi %n, %c4 : index
        tensor.expand_shape %d [[0, 1]] output_shape [4, %q] : tensor<?xf32> into tensor<4x?xf32>""",
    ),
]
TWO_RESULTS, THREE_RESULTS = ": (!H) -> (!H, !H)", ": (!H) -> (!H, !H, !H)"
TRANSFORM_PAIRS = [
    (
        f"structured.tile_using_for %x [0, 4] {TWO_RESULTS}",
        f"structured.tile_using_for %x tile_sizes [0, 4] {TWO_RESULTS}",
    ),
    (
        f"structured.fuse %x [0, 5] interchange [1, 0] apply_cleanup = true {TWO_RESULTS}",
        f"structured.fuse %x tile_sizes [0, 5] interchange [1, 0] {{apply_cleanup}} {TWO_RESULTS}",
    ),
    (
        f"structured.fuse %x {{tile_sizes = [5], tile_interchange = [0], apply_cleanup = false}} {TWO_RESULTS}",
        f"structured.fuse %x tile_sizes [5] interchange [0] {TWO_RESULTS}",
    ),
    (f"test.fuse_consumer %x {TWO_RESULTS}", f"test.fuse_consumer_using_slice %x in () {TWO_RESULTS}"),
    (
        "test.fuse_consumer %x in (%x) num_consumer_to_fuse = 2 : (!H, !H) -> (!H, !H)",
        "test.fuse_consumer_using_slice %x in (%x) num_consumer_to_fuse = 2 : (!H, !H) -> (!H, !H)",
    ),
    (
        "structured.tile_reduction_using_forall %x by num_threads = [2], tile_sizes = [3] : (!H) -> (!H, !H, !H, !H)",
        "structured.tile_reduction_using_forall %x by num_threads = [2] tile_sizes = [3] : (!H) -> (!H, !H, !H, !H)",
    ),
    (
        "structured.pad %x {pack_paddings = [1], padding_dimensions = [0], pad_to_multiple_of = [2]}" + THREE_RESULTS,
        "structured.pad %x pad_to_multiple_of [2] {nofold_flags = [1], padding_dimensions = [0]}" + THREE_RESULTS,
    ),
    (
        'apply_registered_pass "canonicalize" to %x {options = "top-down=false"} : (!H) -> !H',
        'apply_registered_pass "canonicalize" with options = {"top-down" = "false"} to %x : (!H) -> !H',
    ),
]
SPLIT = "transform.structured.split %x after 2 {dimension = 0} : !H"
CASES = [
    *([ALIASES + "\n" + wrap_in_function(body, ARGUMENTS) for body in pair] for pair in PAYLOAD_PAIRS),
    *([wrap_in_sequence(f"transform.{step}") for step in pair] for pair in TRANSFORM_PAIRS),
    [
        wrap_in_sequence(f"%a, %b = {SPLIT} transform.print %b : !H"),
        wrap_in_sequence(f"%0 = {SPLIT} %1:2 = transform.split_handle %0 {TWO_RESULTS} transform.print %1#1 : !H"),
    ],
]


@pytest.mark.parametrize(("legacy", "current"), CASES, ids=range(len(CASES)))
def test_legacy_syntax_parses_to_the_same_ir_as_current_syntax(legacy, current):
    assert nestjit.parse(legacy).text(generic=True) == nestjit.parse(current).text(generic=True)


@requires_llvm
def test_llvm_accepts_upgraded_legacy_syntax():
    printed = "// -----\n".join(str(nestjit.parse(legacy)) for legacy, _ in CASES)
    printed = printed.replace("module {", "module attributes {transform.with_named_sequence} {")
    printed = printed.replace("%arg0: !transform.any_op)", "%arg0: !transform.any_op {transform.consumed})")
    assert run_mlir_opt(printed, "--split-input-file").count("module") == len(CASES)
