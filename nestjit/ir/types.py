"""MLIR's builtin types. `str()` of a type is its MLIR syntax."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass, replace
from typing import Self

from nestjit.ir.affine import AffineMap

type Shape = tuple[int | None, ...]
"""Sizes, where `None` is MLIR's `?`."""


class Type:
    __slots__ = ()


class ScalarType(Type):
    __slots__ = ()
    width: int


@dataclass(frozen=True, slots=True)
class IntegerType(ScalarType):
    width: int
    signedness: str = ""
    """Empty for the signless integers that arithmetic uses, else "s" or "u"."""

    def __str__(self) -> str:
        return f"{self.signedness}i{self.width}"


@dataclass(frozen=True, slots=True)
class IndexType(ScalarType):
    width: int = 64

    def __str__(self) -> str:
        return "index"


@dataclass(frozen=True, slots=True)
class FloatType(ScalarType):
    name: str
    width: int

    def __str__(self) -> str:
        return self.name


@dataclass(frozen=True, slots=True)
class ComplexType(ScalarType):
    element: IntegerType | FloatType
    """The type of the real part, and of the imaginary part, which follows it in memory."""

    @property
    def width(self) -> int:  # type: ignore[override]
        return 2 * self.element.width

    def __str__(self) -> str:
        return f"complex<{self.element}>"


INDEX = IndexType()
I1, I8, I16, I32, I64 = (IntegerType(width) for width in (1, 8, 16, 32, 64))
UI8, UI16, UI32, UI64 = (IntegerType(width, "u") for width in (8, 16, 32, 64))
F16, BF16, F32, F64 = FloatType("f16", 16), FloatType("bf16", 16), FloatType("f32", 32), FloatType("f64", 64)
COMPLEX64, COMPLEX128 = ComplexType(F32), ComplexType(F64)
I128 = IntegerType(128)
"""The storage type of `COMPLEX128` in compiled code."""


def _format_size(size: int | None) -> str:
    return "?" if size is None else str(size)


@dataclass(frozen=True, slots=True)
class StridedLayout:
    strides: Shape
    offset: int | None = 0

    def __str__(self) -> str:
        offset = "" if self.offset == 0 else f", offset: {_format_size(self.offset)}"
        return f"strided<[{', '.join(map(_format_size, self.strides))}]{offset}>"


@dataclass(frozen=True, slots=True)
class RankedType(Type):
    """A shape and an element type: what tensor, memref and vector types have in common."""

    shape: Shape
    element: Type

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def is_static(self) -> bool:
        return None not in self.shape

    @property
    def static_shape(self) -> tuple[int, ...]:
        assert self.is_static
        return tuple(size for size in self.shape if size is not None)

    def with_shape(self, shape: Iterable[int | None]) -> Self:
        return replace(self, shape=tuple(shape))

    def _format_type(self, keyword: str, *extras: object) -> str:
        sizes = "".join(f"{_format_size(size)}x" for size in self.shape)
        return f"{keyword}<{sizes}{self.element}{''.join(f', {extra}' for extra in extras if extra is not None)}>"


@dataclass(frozen=True, slots=True)
class ShapedType(RankedType):
    """A tensor or memref, whose elements are in memory. Unlike in MLIR, a vector is not a shaped type."""


@dataclass(frozen=True, slots=True)
class TensorType(ShapedType):
    def with_shape(self, shape: Iterable[int | None]) -> Self:
        return type(self)(tuple(shape), self.element)  # A fifth of the time of `replace`.

    def __str__(self) -> str:
        return self._format_type("tensor")


@dataclass(frozen=True, slots=True)
class VectorType(RankedType):
    """A value type, like a scalar: `get_element_type` returns it unchanged, and `get_shape` returns `()`."""

    def __str__(self) -> str:
        return self._format_type("vector")


@dataclass(frozen=True, slots=True)
class MemRefType(ShapedType):
    layout: StridedLayout | AffineMap | None = None
    memory_space: Hashable | None = None
    """An attribute. It is kept for printing, and has no effect at run time."""

    def __str__(self) -> str:
        layout = f"affine_map<{self.layout}>" if isinstance(self.layout, AffineMap) else self.layout
        return self._format_type("memref", layout, self.memory_space)


@dataclass(frozen=True, slots=True)
class UnrankedType(Type):
    """`tensor<*x...>` or `memref<*x...>`. It is not a `ShapedType`: ranks are inferred before a function runs."""

    element: Type


@dataclass(frozen=True, slots=True)
class UnrankedTensorType(UnrankedType):
    def __str__(self) -> str:
        return f"tensor<*x{self.element}>"


@dataclass(frozen=True, slots=True)
class UnrankedMemRefType(UnrankedType):
    memory_space: Hashable | None = None

    def __str__(self) -> str:
        return f"memref<*x{self.element}{'' if self.memory_space is None else f', {self.memory_space}'}>"


@dataclass(frozen=True, slots=True)
class FunctionType(Type):
    inputs: tuple[Type, ...]
    results: tuple[Type, ...]

    def __str__(self) -> str:
        results = ", ".join(map(str, self.results))
        omits_parentheses = len(self.results) == 1 and not isinstance(self.results[0], FunctionType)
        return f"({', '.join(map(str, self.inputs))}) -> {results if omits_parentheses else f'({results})'}"


@dataclass(frozen=True, slots=True)
class OpaqueType(Type):
    """A type that is kept as text, such as `!transform.any_op`."""

    text: str

    def __str__(self) -> str:
        return self.text


def get_element_type(type_: Type) -> Type:
    return type_.element if isinstance(type_, ShapedType) else type_


def get_signless_type[T: Type](type_: T) -> T:
    """Return a signed or unsigned integer type without its signedness, and any other type unchanged."""
    return replace(type_, signedness="") if isinstance(type_, IntegerType) and type_.signedness else type_


def get_shape(type_: Type) -> Shape:
    """Return the shape of a tensor or memref, and `()` for any other type."""
    return type_.shape if isinstance(type_, ShapedType) else ()


def get_byte_size(type_: Type) -> int:
    """Return the storage size of a scalar element, in bytes."""
    assert isinstance(type_, ScalarType), type_
    return max(1, -(-type_.width // 8))


def get_lane_type(type_: Type) -> Type:
    """Return the element type of a vector, and any other type unchanged."""
    return type_.element if isinstance(type_, VectorType) else type_


def get_lane_shape(type_: Type) -> tuple[int, ...]:
    """Return the shape of a vector, and `()` for any other type."""
    return type_.static_shape if isinstance(type_, VectorType) else ()
