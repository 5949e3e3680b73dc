"""The text that mlir-runner prints for scalars, vectors and memrefs."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from nestjit.ir.dtypes import Array
from nestjit.ir.types import ComplexType, FloatType, IndexType, IntegerType, RankedType, Type


def format_float(number: float) -> str:
    """Return what C's `%g` prints."""
    return "-nan" if math.isnan(number) and math.copysign(1, number) < 0 else f"{number:g}"


def format_complex(number: complex) -> str:
    return f"({format_float(number.real)},{format_float(number.imag)})"


def format_scalar(value: Any, type_: Type) -> str:
    if isinstance(type_, FloatType):
        return format_float(float(value))
    if isinstance(type_, ComplexType):
        return format_complex(value)
    assert isinstance(type_, IntegerType | IndexType), type_
    is_unsigned = isinstance(type_, IndexType) or type_.signedness == "u" or type_.width == 1
    return str(int(value) % 2**type_.width if is_unsigned else int(value))


def format_printed_value(value: Any, type_: Type) -> str:
    """Return the text of `vector.print` for a scalar, or for the elements of a vector."""
    if not isinstance(type_, RankedType):
        return format_scalar(value, type_)

    def format_row(row: Array) -> str:
        items = map(format_row, row) if row.ndim > 1 else (format_scalar(item, type_.element) for item in row)
        return f"( {', '.join(items)} )"

    return format_row(np.atleast_1d(value))


class Descriptor(NamedTuple):
    """A memref as a runner utility sees it. `offset` and `strides` are in elements."""

    array: Array
    offset: int
    strides: Sequence[int]

    def __str__(self) -> str:
        address = (self.array.ctypes.data - self.offset * self.array.itemsize) % 2**64
        layout = f"offset = {self.offset} sizes = {list(self.array.shape)} strides = {list(self.strides)}"
        return f"base@ = {address:#x} rank = {self.array.ndim} {layout}"


def format_memref_data(array: Array, format_element: Callable[[Any], str]) -> str:
    def format_dimension(view: Array, depth: int) -> str:
        if view.ndim == 1:
            items, separator = list(map(format_element, view.tolist())), ", "
        else:
            items, separator = [format_dimension(row, depth + 1) for row in view], ", \n"
        return f"[{(separator + ' ' * depth).join(items)}]"

    return format_dimension(np.atleast_1d(array), 1)
