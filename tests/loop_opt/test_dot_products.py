"""Contractions with each dot-product instruction. The back end emulates those that the host lacks."""

import re

import numpy as np
import pytest
from ml_dtypes import bfloat16

import nestjit
from nestjit.loop_ir.ast import Apply, Once
from nestjit.target.dot_products import DOT_BF16, DOT_I8, DOT_I16, DOT_U8_I8
from nestjit.target.host import get_llvm_target
from tests.compiling import (
    assert_matches_interpreter,
    build_generic_program,
    find_loop_nodes,
    generate_arguments,
    override_target,
)
from tests.processes import run_python

MATMUL = "i,k k,j -> i,j"


def select_dot_products(monkeypatch, *dot_products):
    override_target(monkeypatch, dot_products=dot_products, l1_bytes=2048, l2_bytes=16384)


def find_dot_primitives(compiled):
    return {node.primitive for node in find_loop_nodes(compiled, Apply) if node.primitive.startswith("dot_add")}


def format_quantized_body(lhs_extension, lhs_zero_point, rhs_extension, rhs_zero_point):
    return f"""%y = arith.constant {lhs_zero_point} : i32; %z = arith.constant {rhs_zero_point} : i32;
        %u = arith.{lhs_extension} %a : i8 to i32; %s = arith.{rhs_extension} %b : i8 to i32;
        %l = arith.subi %u, %y : i32; %r = arith.subi %s, %z : i32; %p = arith.muli %l, %r : i32;
        %t = arith.addi %x, %p : i32; %t"""


@pytest.mark.parametrize(
    ("dot_products", "factors", "expected"),
    [
        ((DOT_U8_I8, DOT_I16), ("extsi", 0, "extsi", 0), DOT_U8_I8),
        ((DOT_U8_I8, DOT_I16), ("extui", 0, "extsi", 0), DOT_U8_I8),
        ((DOT_U8_I8, DOT_I16), ("extsi", -77, "extui", 128), DOT_U8_I8),
        ((DOT_U8_I8, DOT_I16), ("extui", -256, "extsi", 127), DOT_I16),
        ((DOT_I8,), ("extsi", 0, "extui", 128), DOT_I8),
        ((DOT_I8,), ("extsi", 1, "extsi", 0), None),
        ((DOT_I16,), ("extui", 40_000, "extsi", 0), None),
    ],
)
def test_quantized_matmuls_use_the_fastest_exact_instruction(monkeypatch, dot_products, factors, expected):
    select_dot_products(monkeypatch, *dot_products)
    sizes = {"i": 13, "j": 70, "k": 611}
    text, shapes = build_generic_program(MATMUL, sizes, format_quantized_body(*factors), "i8 i8 i32")
    rng = np.random.default_rng(0)
    arguments = [rng.integers(-128, 128, shape).astype(dtype) for shape, dtype in zip(shapes, ("i1", "i1", "i4"))]
    assert find_dot_primitives(assert_matches_interpreter(text, arguments)) == (
        {expected.primitive} if expected else set()
    )


def test_constant_i8_weights_are_packed_once(monkeypatch):
    select_dot_products(monkeypatch, DOT_U8_I8)
    weights = np.random.default_rng(3).integers(-128, 128, (301, 200)).astype("i1")
    text = f"""
    func.func @main(%x: tensor<50x301xi8>, %init: tensor<50x200xi32>) -> tensor<50x200xi32> {{
      %w = arith.constant dense<"0x{weights.tobytes().hex()}"> : tensor<301x200xi8>
      %y = linalg.matmul ins(%x, %w : tensor<50x301xi8>, tensor<301x200xi8>)
          outs(%init : tensor<50x200xi32>) -> tensor<50x200xi32>
      return %y : tensor<50x200xi32>
    }}"""
    assert find_loop_nodes(assert_matches_interpreter(text, schedule="auto"), Once)


@pytest.mark.parametrize("dynamic", ["", "ijk"])
def test_bf16_dot_products_fall_back_to_f32_for_tiny_values(monkeypatch, dynamic):
    select_dot_products(monkeypatch, DOT_BF16)
    body = """%u = arith.extf %a : bf16 to f32; %v = arith.extf %b : bf16 to f32;
        %p = arith.mulf %u, %v : f32; %t = arith.addf %x, %p : f32; %t"""
    text, shapes = build_generic_program(MATMUL, {"i": 13, "j": 70, "k": 301}, body, "bf16 bf16 f32", dynamic)
    lhs, rhs, init = generate_arguments(text, shapes)
    compiled = assert_matches_interpreter(text, [lhs, rhs, init], schedule="auto")
    assert find_dot_primitives(compiled) == {DOT_BF16.primitive}
    tiny_lhs, tiny_rhs = lhs * bfloat16(2.0**-70), rhs * bfloat16(2.0**-70)
    subnormal_init = init * np.float32(2.0**-140)
    for arguments in ([tiny_lhs, tiny_rhs, 0 * init], [0 * lhs, rhs, subnormal_init]):
        np.testing.assert_array_equal(compiled(*arguments), nestjit.interpret(text)(*arguments))
    assert np.signbit(compiled(np.full_like(lhs, -0.0), abs(rhs), np.full_like(init, -0.0))).all()


@pytest.mark.parametrize(("element", "instruction"), [("i8", "vpdpbusd"), ("bf16", "vdpbf16ps"), ("f32", "vfmadd")])
def test_avx512_register_tiles_do_not_spill(element, instruction):
    if "x86_64" not in get_llvm_target()[0]:
        pytest.skip("the features are those of x86")
    output = "i32" if element == "i8" else "f32"
    types = f"tensor<96x512x{element}>", f"tensor<512x192x{element}>", f"tensor<96x192x{output}>"
    text = f"""func.func @main(%a: {types[0]}, %b: {types[1]}, %c: {types[2]}) -> {types[2]} {{
      %r = linalg.matmul ins(%a, %b : {types[0]}, {types[1]}) outs(%c : {types[2]}) -> {types[2]}
      return %r : {types[2]} }}"""
    features = [
        "sse2",
        "avx",
        "avx2",
        "fma",
        "f16c",
        "avx512f",
        "avx512vl",
        "avx512bw",
        "avx512dq",
        "avx512vnni",
        "avx512bf16",
    ]
    environment = {"NUMBA_CPU_NAME": "znver5", "NUMBA_CPU_FEATURES": ",".join(f"+{name}" for name in features)}
    assembly = run_python(f"import nestjit; print(nestjit.jit({text!r}).assembly)", **environment)
    loops = re.findall(r"^(\.LBB\w+):\n((?:\t.*\n)*?)\tj\w+\t\1$", assembly, re.MULTILINE)
    body = max((body for _, body in loops), key=lambda body: body.count(instruction))
    assert body.count(instruction) >= 24 and not re.search(r"zmm.*\(%rsp\)|\(%rsp\).*zmm", body)
