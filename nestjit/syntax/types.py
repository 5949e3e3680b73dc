"""Construction of builtin types from their parsed components."""

import re
from collections.abc import Sequence
from functools import lru_cache

from nestjit.ir import limits
from nestjit.ir.affine import AffineMap
from nestjit.ir.attributes import Attribute, IntegerAttr
from nestjit.ir.types import (
    BF16,
    F16,
    F32,
    F64,
    I1,
    I8,
    I16,
    I32,
    I64,
    INDEX,
    ComplexType,
    FloatType,
    IndexType,
    IntegerType,
    MemRefType,
    OpaqueType,
    RankedType,
    ScalarType,
    Shape,
    StridedLayout,
    TensorType,
    Type,
    UnrankedMemRefType,
    UnrankedTensorType,
    UnrankedType,
    VectorType,
)
from nestjit.syntax.tree import TextError, Token, create_limit_error, create_unsupported_error

_TYPES_BY_KEYWORD: dict[str, Type] = {
    str(type_): type_ for type_ in (I1, I8, I16, I32, I64, INDEX, F16, BF16, F32, F64, OpaqueType("none"))
}
_TYPES_BY_KEYWORD |= {
    name: FloatType(name, width)
    for width, names in {
        4: "f4E2M1FN",
        6: "f6E2M3FN f6E3M2FN",
        8: "f8E3M4 f8E4M3 f8E4M3FN f8E4M3FNUZ f8E4M3B11FNUZ f8E5M2 f8E5M2FNUZ f8E8M0FNU",
        19: "tf32",
        80: "f80",
        128: "f128",
    }.items()
    for name in names.split()
}
"""These floats can be read, rewritten and printed, but have no literals and cannot run."""
_INTEGER = re.compile(r"([su]?)i([1-9]\d?)")
_COMPLEX = re.compile(r"complex\s*+<\s*+(\w++)\s*+>")
UNSUPPORTED_TYPE_PATTERN = (
    r"complex(?=<(?!\s*+(?:b?f|[su]?i\d\d?\b)))|tuple(?=<)|[su]?i(?:6[5-9]|[7-9]\d|\d{3,})(?![\w$.])"
)


@lru_cache(maxsize=1024)
def parse_type_keyword(keyword: str) -> Type | None:
    if (
        keyword not in _TYPES_BY_KEYWORD
        and (match := _INTEGER.fullmatch(keyword))
        and int(match[2]) <= limits.MAX_INTEGER_WIDTH
    ):
        return IntegerType(int(match[2]), match[1])
    return _TYPES_BY_KEYWORD.get(keyword)


def parse_complex_type(text: str, start: int) -> tuple[ComplexType, int] | None:
    """Return the complex type at offset `start` of `text` and its end offset, or None if there is no supported one."""
    match = _COMPLEX.match(text, start)
    element = parse_type_keyword(match[1]) if match else None
    return (ComplexType(element), match.end()) if match and isinstance(element, IntegerType | FloatType) else None


def parse_shape(dimension_list: str, offset: int) -> Shape:
    """Parse the dimension list of a shaped type, such as `2x?x`."""
    sizes = [size.strip() for size in dimension_list.split("x")[:-1]]
    if len(sizes) > limits.MAX_RANK:
        raise create_limit_error(f"the rank {len(sizes)}", limits.MAX_RANK, offset)
    if any(size != "?" and (len(size) > 19 or int(size) >= 2**63) for size in sizes):
        raise TextError("dimension size does not fit in a signed 64-bit integer", offset)
    return tuple(None if size == "?" else int(size) for size in sizes)


def build_shaped_type(prefix: Token, element: Type, attributes: Sequence[Attribute]) -> RankedType | UnrankedType:
    """Build a shaped type. `prefix` holds the keyword and the shape, if ranked. `attributes` follow the element."""
    keyword, shape = prefix.value
    if keyword == "vector":
        return _build_vector_type(prefix, element, attributes)
    if not isinstance(element, ScalarType | VectorType | OpaqueType):
        raise create_unsupported_error(f"elements of type {element}", prefix.offset)
    if keyword != "memref":
        if attributes:
            raise create_unsupported_error("tensor encodings", prefix.offset)
        if shape is None:
            return UnrankedTensorType(element)
        return TensorType(shape, element)
    memory_spaces, layout = attributes, None
    if attributes and isinstance(attributes[0], StridedLayout | AffineMap):
        layout, memory_spaces = attributes[0], attributes[1:]
        if shape is None:
            raise TextError(f"an unranked memref cannot have a layout, but got {layout}", prefix.offset)
        if (len(layout.strides) if isinstance(layout, StridedLayout) else layout.dim_count) != len(shape):
            raise TextError(f"expected a layout of rank {len(shape)}, but got {layout}", prefix.offset)
    if len(memory_spaces) > 1 or (memory_spaces and isinstance(memory_spaces[0], StridedLayout | AffineMap)):
        raise TextError("expected at most a layout followed by a memory space in a memref type", prefix.offset)
    is_default_space = not memory_spaces or (isinstance(memory_spaces[0], IntegerAttr) and memory_spaces[0].value == 0)
    memory_space = None if is_default_space else memory_spaces[0]
    if shape is None:
        return UnrankedMemRefType(element, memory_space)
    is_identity = layout == AffineMap.create_identity(len(shape))
    return MemRefType(shape, element, None if is_identity else layout, memory_space)


def _build_vector_type(prefix: Token, element: Type, attributes: Sequence[Attribute]) -> VectorType:
    _, shape = prefix.value
    if shape is None or not all(shape) or attributes or not isinstance(element, IntegerType | IndexType | FloatType):
        raise TextError(
            "expected a vector type of positive static sizes, and integers, indices or floats", prefix.offset
        )
    return VectorType(shape, element)
