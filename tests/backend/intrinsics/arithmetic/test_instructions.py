"""Tests of instruction selection, by cross-compiling the primitives for several CPUs."""

import re

import pytest

from nestjit.backend.intrinsics.arithmetic import PRIMITIVES
from nestjit.ir.types import BF16, F16, F32, F64, I8, I32, I64
from nestjit.target.dot_products import DOT_BF16, DOT_I8, DOT_I16, DOT_U8_I8, find_dot_products
from tests.backend.intrinsics.harness import Cpu, emit_assembly, get_primitive


def create_x86_cpu(features):
    return Cpu("x86_64-unknown-linux-gnu", "generic", frozenset(features.split()))


def create_arm_cpu(features):
    return Cpu("aarch64-unknown-linux-gnu", "generic", frozenset(features.split()))


AVX2 = "sse2 avx2 fma f16c"
AVX512 = f"{AVX2} avx512f avx512vl avx512bw avx512dq"
CPUS = {
    "x86": create_x86_cpu(""),
    "avx2": create_x86_cpu(AVX2),
    "avx512": create_x86_cpu(f"{AVX512} avx512fp16 avx512bf16"),
    "arm": create_arm_cpu("neon"),
    "arm-fp16": create_arm_cpu("neon fullfp16 bf16"),
}


def emit_assembly_or_skip(cpu, operation, types, lane_count):
    try:
        cpu.create_target_machine()
    except RuntimeError:
        pytest.skip(f"this llvmlite has no {cpu.triple}")
    return emit_assembly(operation, types, lane_count, cpu)


@pytest.mark.parametrize(
    ("cpu", "dot_product", "lane_count", "instruction", "expected_count"),
    [
        (create_x86_cpu("sse2"), DOT_I16, 8, r"pmaddwd.*xmm", 2),
        (create_x86_cpu(AVX2), DOT_I16, 4, r"vpmaddwd.*xmm", 1),
        (create_x86_cpu(AVX2), DOT_I16, 24, r"vpmaddwd.*ymm", 3),
        (create_x86_cpu(f"{AVX2} avxvnni"), DOT_I16, 16, r"(vpdpwssd|vpmaddwd).*ymm", 2),
        (create_x86_cpu(AVX512), DOT_I16, 32, r"vpmaddwd.*zmm", 2),
        (create_x86_cpu(f"{AVX512} avx512vnni"), DOT_I16, 32, r"(vpdpwssd|vpmaddwd).*zmm", 2),
        (create_x86_cpu(f"{AVX2} avxvnni"), DOT_U8_I8, 24, r"vpdpbusd.*ymm", 3),
        (create_x86_cpu(f"{AVX512} avx512vnni"), DOT_U8_I8, 48, r"vpdpbusd.*zmm", 3),
        (create_x86_cpu(f"{AVX512} avx512bf16"), DOT_BF16, 48, r"vdpbf16ps.*zmm", 3),
        (create_arm_cpu("neon dotprod"), DOT_I8, 8, r"sdot", 2),
    ],
)
def test_dot_products_select_their_instructions(cpu, dot_product, lane_count, instruction, expected_count):
    assert dot_product in find_dot_products(cpu.features)
    types = [F32 if dot_product == DOT_BF16 else I32] * 3
    assembly = emit_assembly_or_skip(cpu, PRIMITIVES[dot_product.primitive], types, lane_count)
    assert len(re.findall(instruction, assembly)) == expected_count


@pytest.mark.parametrize("cpu", CPUS.values(), ids=CPUS)
@pytest.mark.parametrize("lane_count", [1, 8])
def test_primitives_do_not_call_compiler_rt(cpu, lane_count):
    cases = [(get_primitive("mulsi_high"), [I64, I64]), (get_primitive("fpowi"), [F32, I32])]
    for half_type in (F16, BF16):
        cases += [(get_primitive(name), [half_type] * 2) for name in ("addf", "remf", "maximumf", "cmpf_olt")]
        cases += [(get_primitive("fma"), [half_type] * 3), (get_primitive("floor"), [half_type])]
        cases += [(get_primitive("truncf", half_type), [F64]), (get_primitive("extf", F64), [half_type])]
        cases += [(get_primitive("sitofp", half_type), [I8]), (get_primitive("uitofp", half_type), [I64])]
        cases += [(get_primitive("fptosi", I64), [half_type])]
    for operation, types in cases:
        assert not re.findall(r"\b__\w+", emit_assembly_or_skip(cpu, operation, types, lane_count))


@pytest.mark.parametrize("cpu", ["avx2", "avx512", "arm"])
@pytest.mark.parametrize("name", ["exp", "expm1", "log", "log1p", "tanh", "erf", "atan"])
def test_math_functions_contain_no_calls(cpu, name):
    for type_ in (F32, F64):
        assert not re.findall(r"\t(callq?|blr?)\t", emit_assembly_or_skip(CPUS[cpu], PRIMITIVES[name], [type_], 8))


def test_integer_division_is_not_scalarized():
    variable_assembly = emit_assembly_or_skip(CPUS["avx2"], PRIMITIVES["divsi"], [I32, I32], 8)
    constant_assembly = emit_assembly_or_skip(
        CPUS["avx2"], lambda lhs: PRIMITIVES["divsi"](lhs, lhs.coerce_operand(7)), [I32], 8
    )
    assert set(re.findall(r"\w*div\w*", variable_assembly)) == {"vdivpd"}
    assert "div" not in constant_assembly
