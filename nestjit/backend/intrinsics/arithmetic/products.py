"""The accumulation primitives of a contraction: multiply-add, and the dot products of `target/dot_products.py`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from llvmlite import ir

from nestjit.backend.intrinsics.arithmetic import floats
from nestjit.backend.intrinsics.arithmetic.fallbacks import Primitive, apply_in_chunks
from nestjit.backend.intrinsics.arithmetic.half_precision import HALF_TYPES
from nestjit.backend.intrinsics.vector_value import VectorValue, call_pure_function
from nestjit.ir.types import F32
from nestjit.target.dot_products import DOT_BF16, DOT_I8, DOT_I16, DOT_U8_I8, DotProduct


class _BFloatType(ir.Type):  # type: ignore[misc]
    """LLVM's `bfloat`, which llvmlite lacks."""

    def __str__(self) -> str:
        return "bfloat"


@dataclass(frozen=True)
class _Instruction:
    feature: str
    lane_count: int
    intrinsic: str
    accumulates: bool = True


def _multiply_add(lhs: VectorValue, rhs: VectorValue, accumulator: VectorValue) -> VectorValue:
    if lhs.type in HALF_TYPES:
        return floats.PRIMITIVES["addf"](floats.PRIMITIVES["mulf"](lhs, rhs), accumulator)
    return lhs.multiply_add(rhs, accumulator) if lhs.is_float else lhs * rhs + accumulator


def _define_dot_product(
    dot_product: DotProduct,
    instructions: Sequence[_Instruction],
    extract_lhs: Callable[[VectorValue, int, int], VectorValue],
    extract_rhs: Callable[[VectorValue, int, int], VectorValue],
) -> Primitive:
    """`instructions` are narrowest first. Without one, `extract_lhs(lanes, first_bit, width)` widens each element."""
    width = dot_product.factor_type.width
    factor_type = _BFloatType() if dot_product == DOT_BF16 else ir.IntType(width)

    def emit_dot_product(lhs: VectorValue, rhs: VectorValue, accumulator: VectorValue) -> VectorValue:
        available = [instruction for instruction in instructions if instruction.feature in lhs.features]
        if not available:
            for bit in range(0, 32, width):
                accumulator = _multiply_add(extract_lhs(lhs, bit, width), extract_rhs(rhs, bit, width), accumulator)
            return accumulator
        instruction = next((entry for entry in available if entry.lane_count >= lhs.lane_count), available[-1])
        group_type = ir.VectorType(factor_type, instruction.lane_count * dot_product.group_size)

        def emit_instruction(lhs: VectorValue, rhs: VectorValue, accumulator: VectorValue) -> VectorValue:
            builder, operands = accumulator.builder, [accumulator.value] * instruction.accumulates
            operands += [builder.bitcast(factor.value, group_type) for factor in (lhs, rhs)]
            value = call_pure_function(builder, instruction.intrinsic, accumulator.value.type, operands)
            result = accumulator.with_value(value)
            return result if instruction.accumulates else accumulator + result

        return apply_in_chunks(instruction.lane_count, emit_instruction, lhs, rhs, accumulator)

    return emit_dot_product


def _extract_signed(lanes: VectorValue, first_bit: int, width: int) -> VectorValue:
    return (lanes << (32 - width - first_bit)) >> (32 - width)


def _extract_unsigned(lanes: VectorValue, first_bit: int, width: int) -> VectorValue:
    return (lanes >> first_bit) & ((1 << width) - 1)


def _extract_bf16(lanes: VectorValue, first_bit: int, width: int) -> VectorValue:
    return ((lanes.bits >> first_bit) << width).bitcast(F32)


_PMADDWD = (  # With VNNI, LLVM combines it and the addition into vpdpwssd.
    _Instruction("sse2", 4, "llvm.x86.sse2.pmadd.wd", accumulates=False),
    _Instruction("avx2", 8, "llvm.x86.avx2.pmadd.wd", accumulates=False),
    _Instruction("avx512bw", 16, "llvm.x86.avx512.pmaddw.d.512", accumulates=False),
)
_SDOT = (_Instruction("dotprod", 4, "llvm.aarch64.neon.sdot.v4i32.v16i8"),)
_VPDPBUSD = (
    _Instruction("avxvnni", 8, "llvm.x86.avx512.vpdpbusd.256"),
    _Instruction("avx512vnni", 16, "llvm.x86.avx512.vpdpbusd.512"),
)
_VDPBF16PS = (_Instruction("avx512bf16", 16, "llvm.x86.avx512bf16.dpbf16ps.512"),)

PRIMITIVES: dict[str, Primitive] = {
    "multiply_add": _multiply_add,
    DOT_I16.primitive: _define_dot_product(DOT_I16, _PMADDWD, _extract_signed, _extract_signed),
    DOT_I8.primitive: _define_dot_product(DOT_I8, _SDOT, _extract_signed, _extract_signed),
    DOT_U8_I8.primitive: _define_dot_product(DOT_U8_I8, _VPDPBUSD, _extract_unsigned, _extract_signed),
    DOT_BF16.primitive: _define_dot_product(DOT_BF16, _VDPBF16PS, _extract_bf16, _extract_bf16),
}
