"""The type in which a linalg reduction accumulates."""

from nestjit.ir.types import BF16, F16, F32, ScalarType, Type


def get_accumulator_type[Element: Type](combiner: str, element: Element) -> Element | ScalarType:
    """Return f32 for a sum or product of f16 or bf16, else `element`. The dialect prefix of `combiner` is optional."""
    return F32 if element in (F16, BF16) and combiner.removeprefix("arith.") in ("addf", "mulf") else element
