"""The parts of complex numbers. A complex number is stored as an integer of twice the width, real part first."""

from dataclasses import replace
from functools import partial

from nestjit.backend.intrinsics.arithmetic.fallbacks import Primitive
from nestjit.backend.intrinsics.vector_value import VectorValue, get_llvm_type
from nestjit.ir.types import IntegerType, ScalarType


def _reinterpret(vector: VectorValue, type_: ScalarType) -> VectorValue:
    lane_count = vector.lane_count * vector.type.width // type_.width
    value = vector.builder.bitcast(vector.value, get_llvm_type(type_, lane_count))
    return replace(vector, value=value, type=type_, lane_count=lane_count)


def _extract_part(number: VectorValue, type_: ScalarType, *, index: int) -> VectorValue:
    return _reinterpret(number, type_).shuffle(None, range(index, 2 * number.lane_count, 2))


def _create_complex(real: VectorValue, imaginary: VectorValue) -> VectorValue:
    lanes = (lane + offset for lane in range(real.lane_count) for offset in (0, real.lane_count))
    return _reinterpret(real.shuffle(imaginary, lanes), IntegerType(2 * real.type.width))


PRIMITIVES: dict[str, Primitive] = {
    "complex_re": partial(_extract_part, index=0),
    "complex_im": partial(_extract_part, index=1),
    "complex_create": _create_complex,
}
