"""Attributes. A string, a boolean and an array are a `str`, a `bool` and a `tuple`. Types and maps are not wrapped."""

import math
import struct
import sys
from dataclasses import dataclass, field

lazy import numpy as np

from nestjit.ir.affine import AffineMap, IntegerSet
from nestjit.ir.errors import UnsupportedError
from nestjit.ir.types import I64, FloatType, RankedType, ScalarType, StridedLayout, Type, get_byte_size
from nestjit.support.text import shorten_text
lazy from nestjit.ir.dtypes import Array, get_dtype


@dataclass(frozen=True, slots=True)
class UnitAttr:
    pass


UNIT = UnitAttr()
DYNAMIC = -(2**63)
"""MLIR's `ShapedType::kDynamic`: in a static list of integers, it marks an entry that is an operand."""


@dataclass(frozen=True, slots=True)
class IntegerAttr:
    """An integer, held as its signed value. Those of type i1 are `bool` instead."""

    value: int
    type: ScalarType = I64

    def __str__(self) -> str:
        return str(self.value) if self.type == I64 else f"{self.value} : {self.type}"


@dataclass(frozen=True, slots=True, eq=False)
class FloatAttr:
    """A float that its type holds exactly. Equality is by bits, so that 0.0 and -0.0 differ and NaN equals itself."""

    value: float
    type: FloatType

    def _get_key(self) -> tuple[bytes, FloatType]:
        return struct.pack("d", self.value), self.type

    def __eq__(self, other: object) -> bool:
        return isinstance(other, FloatAttr) and self._get_key() == other._get_key()

    def __hash__(self) -> int:
        return hash(self._get_key())


@dataclass(frozen=True, slots=True)
class DenseArray:
    """`array<i64: 1, 2>`."""

    values: tuple[int | float, ...]
    type: ScalarType = I64


@dataclass(frozen=True, slots=True)
class DenseElements:
    """`dense<...>` or `dense_resource<...>`: row-major little-endian elements, with a byte for each i1."""

    type: RankedType
    data: bytes | memoryview = field(repr=False)
    """A memoryview is flat, read-only and of bytes."""
    is_splat: bool = False
    """Whether `data` is a single element that is repeated."""
    resource: str | None = None
    alignment: int = field(default=8, compare=False)
    """The alignment of a resource blob, in bytes. It is used only for printing."""

    def __hash__(self) -> int:
        """Hash only the ends of `data`, which may be hundreds of MB."""
        return hash((self.type, self.resource, len(self.data), bytes(self.data[:256]), bytes(self.data[-256:])))

    def get_stored_elements(self) -> Array:
        """Return a flat, read-only view of `data`: one element for a splat of any size."""
        if self.resource is not None and not self.data and 0 not in self.type.shape:
            raise UnsupportedError(f"the file does not hold the data of dense_resource<{shorten_text(self.resource)}>")
        return np.frombuffer(self.data, get_dtype(self.type.element))

    def to_array(self) -> Array:
        """Return a read-only array of the elements. A splat is broadcast, and allocates no memory."""
        elements, shape = self.get_stored_elements(), self.type.static_shape
        if math.prod(filter(None, shape)) * elements.itemsize > sys.maxsize:
            raise UnsupportedError(f"{self.type} exceeds the maximum array size of {sys.maxsize} bytes")
        return np.broadcast_to(elements[0], shape) if self.is_splat else elements.reshape(shape)


@dataclass(frozen=True, slots=True)
class SymbolRef:
    name: str
    nested: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class Dictionary:
    entries: tuple[tuple[str, Attribute], ...]


@dataclass(frozen=True, slots=True)
class LocationAttr:
    """`loc(...)` as the value of an attribute, kept as text."""

    text: str

    def __str__(self) -> str:
        return self.text


@dataclass(frozen=True, slots=True)
class DialectAttr:
    """`#name<body>`, such as `#arith.fastmath<nnan,ninf>`. The body is kept as text."""

    name: str
    body: str | None = None

    def __str__(self) -> str:
        return f"#{self.name}" if self.body is None else f"#{self.name}<{self.body}>"


type Attribute = (
    str | bool | tuple[Attribute, ...] | Type | AffineMap | IntegerSet | StridedLayout | UnitAttr | IntegerAttr
    | FloatAttr | DenseArray | DenseElements | SymbolRef | Dictionary | DialectAttr | LocationAttr
)  # fmt: skip


def as_integer(attribute: Attribute) -> int:
    if isinstance(attribute, bool):
        return int(attribute)
    assert isinstance(attribute, IntegerAttr), attribute
    return attribute.value


def as_integers(attribute: Attribute) -> tuple[int, ...]:
    """Return the integers of a dense array, dense elements or array attribute."""
    if isinstance(attribute, DenseArray):
        return tuple(int(value) for value in attribute.values)
    if isinstance(attribute, DenseElements):
        data, item_size = attribute.data, get_byte_size(attribute.type.element)
        values = tuple(
            int.from_bytes(data[offset : offset + item_size], "little", signed=True)
            for offset in range(0, len(data), item_size)
        )
        return values * math.prod(attribute.type.static_shape) if attribute.is_splat else values
    assert isinstance(attribute, tuple), attribute
    return tuple(as_integer(item) for item in attribute)
