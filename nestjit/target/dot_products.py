"""The instructions that multiply groups of narrow elements, and add each group's products to one 32-bit lane."""

from dataclasses import dataclass

from nestjit.ir.types import BF16, I8, I16, ScalarType


@dataclass(frozen=True)
class DotProduct:
    primitive: str
    """Its name in the loop-nest AST. The back end emulates it on a CPU without the instruction."""
    factor_type: ScalarType

    @property
    def group_size(self) -> int:
        return 32 // self.factor_type.width


DOT_I16 = DotProduct("dot_add_i16", I16)
DOT_I8 = DotProduct("dot_add_i8", I8)
DOT_U8_I8 = DotProduct("dot_add_u8_i8", I8)
"""The lhs is unsigned."""
DOT_BF16 = DotProduct("dot_add_bf16", BF16)
"""The instruction flushes subnormal factors and sums to zero."""
DOT_PRODUCTS = DOT_I8, DOT_U8_I8, DOT_I16, DOT_BF16


def find_dot_products(cpu_features: frozenset[str]) -> tuple[DotProduct, ...]:
    """Return the instructions to use on a CPU with `cpu_features`, fastest first."""
    is_available = {
        DOT_I8: "dotprod" in cpu_features,
        DOT_U8_I8: not cpu_features.isdisjoint({"avx512vnni", "avxvnni"}),
        DOT_I16: "dotprod" not in cpu_features,
        DOT_BF16: "avx512bf16" in cpu_features,
    }
    return tuple(dot_product for dot_product in DOT_PRODUCTS if is_available[dot_product])
