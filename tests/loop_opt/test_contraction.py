import numpy as np
import pytest

import nestjit
from nestjit.loop_ir.ast import Apply, CompilerBarrier, For, If, Once, ParallelFor, Prefetch, RowWrap
from nestjit.loop_opt.gemm.contraction import split_rows
from tests.compiling import (
    EXAMPLES,
    assert_matches_interpreter,
    build_generic_program,
    find_loop_nodes,
    generate_arguments,
    override_target,
)


def format_multiply_add(element, source=None, extension="extsi"):
    add, multiply = ("addf", "mulf") if element[0] == "f" else ("addi", "muli")
    names, casts = ("a", "b"), ""
    if source:
        casts = "".join(f"%{name}w = arith.{extension} %{name} : {source} to {element};" for name in names)
        names = ("aw", "bw")
    return (
        f"{casts} %p = arith.{multiply} %{names[0]}, %{names[1]} : {element}; %r = arith.{add} %x, %p : {element}; %r"
    )


def find_tile_updates(compiled):
    return [node for node in find_loop_nodes(compiled, Apply) if "_add" in node.primitive]


def find_register_tile(compiled):
    update = max(find_tile_updates(compiled), key=lambda node: node.type.row_count)
    return "dot_add" if update.primitive.startswith("dot_add") else update.primitive, update.type


ELEMENT_CASES = {
    "f32": (format_multiply_add("f32"), "f32", "multiply_add"),
    "f64": (format_multiply_add("f64"), "f64", "multiply_add"),
    "i32": (format_multiply_add("i32"), "i32", "multiply_add"),
    "f16 to f32": (format_multiply_add("f32", "f16", "extf"), "f16 f16 f32", "multiply_add"),
    "i8 to i32": (format_multiply_add("i32", "i8"), "i8 i8 i32", "dot_add"),
}
LAYOUTS = ["m,k k,n -> m,n", "m,k n,k -> m,n", "k,m k,n -> m,n", "m,k k,n -> n,m"]


@pytest.mark.parametrize(
    ("spec", "kind"),
    [
        *((LAYOUTS[0], kind) for kind in ELEMENT_CASES),
        *((spec, kind) for spec in LAYOUTS[1:] for kind in ("f32", "i8 to i32")),
    ],
)
def test_matmuls_are_register_tiled(spec, kind):
    body, elements, primitive = ELEMENT_CASES[kind]
    text, _ = build_generic_program(spec, {"m": 29, "n": 53, "k": 31}, body, elements)
    assert find_register_tile(assert_matches_interpreter(text))[0] == primitive


@pytest.mark.parametrize("kind", ["f32", "i8 to i32"])
def test_dynamic_sizes_may_span_several_cache_blocks(kind):
    body, elements, _ = ELEMENT_CASES[kind]
    text, _ = build_generic_program(LAYOUTS[1], {"m": 1, "n": 1, "k": 1}, body, elements, dynamic="mnk")
    compiled, interpreted = nestjit.jit(text, schedule="as-written"), nestjit.interpret(text)
    for m, n, k in [(0, 4, 4), (4, 4, 0), (1, 1, 1), (6, 16, 2), (7, 17, 3), (13, 301, 4603)]:
        args = generate_arguments(text, [(m, k), (n, k), (m, n)])
        np.testing.assert_array_equal(compiled(*args), interpreted(*args))


@pytest.mark.parametrize("extension", ["extsi", "extui"])
def test_i8_dot_products_handle_extreme_values(extension):
    text, shapes = build_generic_program(
        LAYOUTS[0], {"m": 8, "n": 16, "k": 9}, format_multiply_add("i32", "i8", extension), "i8 i8 i32"
    )
    rng = np.random.default_rng(1)
    lhs, rhs = (rng.choice(np.array([-128, -1, 127], np.int8), shape) for shape in shapes[:2])
    assert_matches_interpreter(text, [lhs, rhs, np.full(shapes[2], 2**31 - 1, np.int32)])


@pytest.mark.parametrize(
    ("spec", "sizes"),
    [
        ("b,m,k b,k,n -> b,m,n", {"b": 3, "m": 9, "n": 20, "k": 5}),
        ("h*2+r,w*2+s,c r,s,c,f -> h,w,f", {"h": 4, "w": 7, "f": 19, "r": 3, "s": 3, "c": 5}),
        ("c,h+r,w+s f,c,r,s -> f,h,w", {"f": 10, "h": 3, "w": 21, "c": 4, "r": 3, "s": 2}),
    ],
    ids=["batch", "strided nhwc", "nchw"],
)
@pytest.mark.parametrize("kind", ["f32", "i8 to i32"])
def test_batched_and_windowed_contractions_are_register_tiled(spec, sizes, kind):
    body, elements, primitive = ELEMENT_CASES[kind]
    assert (
        find_register_tile(assert_matches_interpreter(build_generic_program(spec, sizes, body, elements)[0]))[0]
        == primitive
    )


@pytest.mark.parametrize(("height", "width", "step_count"), [(2, 2, 4), (3, 3, 9), (5, 5, 5), (1, 11, 0)])
def test_small_windows_are_unrolled_with_a_barrier_before_each_step(height, width, step_count):
    sizes = {"f": 16, "h": 4, "w": 4, "c": 7, "r": height, "s": width}
    text, _ = build_generic_program("c,h+r,w+s c,r,s,f -> h,w,f", sizes, format_multiply_add("f32"))
    loops = find_loop_nodes(assert_matches_interpreter(text), For)
    assert max(loop.body.count(CompilerBarrier()) for loop in loops) == step_count


def test_two_outputs_are_not_swapped():
    body = """%p = arith.mulf %a, %b : f32; %q = arith.mulf %c, %a : f32;
        %r = arith.addf %x, %p : f32; %s = arith.addf %q, %y : f32; %r, %s"""
    text, _ = build_generic_program("m,k k,n n,k -> m,n m,n", {"m": 13, "n": 21, "k": 8}, body)
    assert find_register_tile(assert_matches_interpreter(text))


@pytest.mark.parametrize(("vector_bytes", "register_count"), [(16, 16), (16, 32), (64, 32)])
@pytest.mark.parametrize("kind", ["f32", "i8 to i32"])
def test_register_tiles_fit_other_register_files_and_small_caches(monkeypatch, vector_bytes, register_count, kind):
    override_target(
        monkeypatch,
        vector_bytes=vector_bytes,
        vector_register_count=register_count,
        l1_bytes=2048,
        l2_bytes=16384,
    )
    body, elements, _ = ELEMENT_CASES[kind]
    _, tile = find_register_tile(
        assert_matches_interpreter(build_generic_program(LAYOUTS[0], {"m": 23, "n": 150, "k": 301}, body, elements)[0])
    )
    assert (tile.row_count + 1) * tile.lane_count * 4 < vector_bytes * register_count


def test_packing_is_memoized_across_tiles_but_not_across_calls():
    compiled = nestjit.jit(EXAMPLES / "tiled_matmul.mlir", schedule="as-written")
    [loop] = find_loop_nodes(compiled, ParallelFor)
    assert loop.thread_prologue and find_loop_nodes(compiled, If)
    assert [axis.extent for axis in loop.axes] == [16, 11]
    lhs, rhs = np.random.default_rng(2).integers(-3, 4, (2, 1024, 1024)).astype("f")
    for _ in range(2):
        np.testing.assert_array_equal(compiled(lhs, rhs), lhs @ rhs)
        rhs += 1


def test_a_loop_variant_operand_is_repacked():
    assert_matches_interpreter("""
    func.func @main(%a: tensor<16x16xi32>, %b: tensor<16x16xi32>) -> tensor<16x16xi32> {
      %c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index
      %c3 = arith.constant 3 : index
      %power = scf.for %i = %c0 to %c3 step %c1 iter_args(%accumulator = %b) -> tensor<16x16xi32> {
        %next = linalg.matmul ins(%a, %accumulator : tensor<16x16xi32>, tensor<16x16xi32>)
            outs(%b : tensor<16x16xi32>) -> tensor<16x16xi32>
        scf.yield %next : tensor<16x16xi32>
      }
      return %power : tensor<16x16xi32>
    }""")


@pytest.mark.parametrize("schedule", ["as-written", "auto"])
def test_constant_weights_are_packed_once(schedule):
    weights = np.random.default_rng(3).integers(-3, 4, (300, 700)).astype("f")
    text = f"""
    func.func @main(%x: tensor<150x300xf32>) -> tensor<150x700xf32> {{
      %w = arith.constant dense<"0x{weights.tobytes().hex()}"> : tensor<300x700xf32>
      %zeros = arith.constant dense<0.0> : tensor<150x700xf32>
      %y = linalg.matmul ins(%x, %w : tensor<150x300xf32>, tensor<300x700xf32>)
          outs(%zeros : tensor<150x700xf32>) -> tensor<150x700xf32>
      return %y : tensor<150x700xf32>
    }}"""
    assert find_loop_nodes(assert_matches_interpreter(text, schedule=schedule), Once)


@pytest.mark.parametrize("tile_size", [0, 1, 3])
def test_each_matrix_of_a_constant_batch_is_packed_once(tile_size):
    weights = np.random.default_rng(3).integers(-3, 4, (7, 30, 50)).astype("f")
    text = f"""
    func.func @main(%x: tensor<7x20x30xf32>, %init: tensor<7x20x50xf32>) -> tensor<7x20x50xf32> {{
      %w = arith.constant dense<"0x{weights.tobytes().hex()}"> : tensor<7x30x50xf32>
      %y = linalg.batch_matmul ins(%x, %w : tensor<7x20x30xf32>, tensor<7x30x50xf32>)
          outs(%init : tensor<7x20x50xf32>) -> tensor<7x20x50xf32>
      return %y : tensor<7x20x50xf32>
    }}"""
    schedule = nestjit.Schedule().plan("main", {"linalg.batch_matmul#0": {"tiles": [tile_size, 0, 0]}})
    compiled = assert_matches_interpreter(text, schedule=schedule)
    assert find_loop_nodes(compiled, Once)
    x, init = generate_arguments(text)
    np.testing.assert_array_equal(compiled(-x, init), init - x @ weights)


@pytest.mark.parametrize(
    ("row_count", "expected"), [(7, [(4, 1), (3, 1)]), (12, [(6, 2)]), (28, [(6, 3), (5, 2)]), (0, [])]
)
def test_rows_are_split_into_the_fewest_tiles_of_nearly_equal_height(row_count, expected):
    assert split_rows(row_count, 6) == expected


@pytest.mark.parametrize(
    ("spec", "elements"),
    [
        ("h+r,w+s,c r,s,c,f -> h,w,f", "f32"),
        ("h*2+r,w*2+s,c r,s,c,f -> w,h,f", "f32"),
        ("h+r,w+s,c r,s,c,f -> h,w,f", "f16"),
    ],
)
def test_register_tiles_continue_on_the_next_line_of_a_narrow_image(monkeypatch, spec, elements):
    override_target(monkeypatch, vector_bytes=32, vector_register_count=16, l1_bytes=8192)
    sizes = {"h": 7, "w": 7, "f": 29, "r": 3, "s": 3, "c": 64}
    text, _ = build_generic_program(spec, sizes, format_multiply_add(elements), elements)
    compiled = assert_matches_interpreter(text)
    assert bool(find_loop_nodes(compiled, RowWrap)) == (elements == "f32")  # An f16 lhs is packed.


@pytest.mark.parametrize(("row_count", "is_prefetched"), [(20, True), ("?", True), (300, False)])
def test_constant_weights_are_prefetched_if_few_rows_use_them(monkeypatch, row_count, is_prefetched):
    override_target(monkeypatch, l1_bytes=4096, l2_bytes=32768)
    weights = np.random.default_rng(3).integers(-3, 4, (310, 210)).astype("f")
    lhs, output = f"tensor<{row_count}x310xf32>", f"tensor<{row_count}x210xf32>"
    text = f"""
    func.func @main(%x: {lhs}, %init: {output}) -> {output} {{
      %w = arith.constant dense<"0x{weights.tobytes().hex()}"> : tensor<310x210xf32>
      %y = linalg.matmul ins(%x, %w : {lhs}, tensor<310x210xf32>) outs(%init : {output}) -> {output}
      return %y : {output}
    }}"""
    assert bool(find_loop_nodes(assert_matches_interpreter(text, schedule="auto"), Prefetch)) == is_prefetched


def test_the_columns_and_channels_of_a_window_are_one_reduction_loop():
    sizes = {"h": 6, "w": 12, "f": 32, "r": 3, "s": 3, "c": 20}
    body = "%p = arith.mulf %a, %b : f32; %t = arith.addf %x, %p : f32; %t"
    text, shapes = build_generic_program("h+r,w+s,c f,c,r,s -> h,w,f", sizes, body)
    loops = find_loop_nodes(assert_matches_interpreter(text, generate_arguments(text, shapes)), For)
    assert 3 * 20 in {loop.stop.constant for loop in loops}
