"""Reading and creating constants. NumPy is imported only when a constant is converted to an array."""

lazy import numpy as np

from nestjit.dialects import Trait, has_trait
from nestjit.dialects.scalar import get_constant_value
from nestjit.ir.attributes import DenseElements
from nestjit.ir.builder import Builder
from nestjit.ir.core import Mixed, Op, Value
from nestjit.ir.errors import UnsupportedError
from nestjit.ir.types import (
    ComplexType,
    FloatType,
    RankedType,
    ScalarType,
    Type,
    get_element_type,
    get_lane_type,
)
from nestjit.transforms import build
from nestjit.transforms.rewriter import Rewriter
lazy from nestjit.ir.dtypes import Array, get_dtype


def is_constant(value: Value) -> bool:
    return value.producer is not None and has_trait(value.producer, Trait.CONSTANT_LIKE)


def get_constant_integer(mixed: Mixed) -> int | None:
    """Return the value of `mixed` if it is an integer or an integer constant, or else None."""
    number = mixed if isinstance(mixed, int) else get_constant_value(mixed)
    return None if number is None or isinstance(number, float) else int(number)


def _get_dense_elements(value: Value) -> DenseElements | None:
    attribute = value.producer.attributes["value"] if value.producer and is_constant(value) else None
    return attribute if isinstance(attribute, DenseElements) else None


def _create_scalar_array(number: float, type_: Type) -> Array | None:
    """Return `number` as a rank-0 array, or None if `type_` has no NumPy dtype."""
    try:
        return np.array(number).astype(get_dtype(type_))
    except UnsupportedError:
        return None


def get_inline_elements(dense: DenseElements) -> Array | None:
    """Return the elements of `dense`, or None for a resource, since folding one would inline weights into the text."""
    try:
        return dense.to_array() if dense.resource is None else None
    except UnsupportedError:
        return None


def get_constant_array(value: Value) -> Array | None:
    if dense := _get_dense_elements(value):
        return get_inline_elements(dense)
    number = get_constant_value(value)
    return None if number is None else _create_scalar_array(number, value.type)


def get_splat_value(value: Value) -> float | None:
    """Return the value of a real scalar constant or splat constant, or else None."""
    if isinstance(value.type, ScalarType):
        return get_constant_value(value)
    dense = _get_dense_elements(value)
    is_real_splat = dense and dense.is_splat and not isinstance(dense.type.element, ComplexType)
    array = get_constant_array(value) if is_real_splat else None
    return None if array is None or array.size == 0 else _to_python_scalar(array[(0,) * array.ndim], value.type)


def _to_python_scalar(element: Array, type_: Type) -> float:
    return float(element) if isinstance(get_lane_type(get_element_type(type_)), FloatType) else int(element)


def create_constant_from_array(builder: Builder, array: Array, type_: Type) -> Value:
    """Create an `arith.constant` with the elements of `array`. A single element denotes a splat."""
    if isinstance(type_, ScalarType):
        number = complex(array) if isinstance(type_, ComplexType) else _to_python_scalar(array, type_)
        return build.create_constant(builder, number, type_)
    assert isinstance(type_, RankedType), type_
    data = compact_splat(array).tobytes()
    is_splat = array.size > 0 and data == data[: array.itemsize] * (len(data) // array.itemsize)
    attribute = DenseElements(type_, data[: array.itemsize] if is_splat else data, is_splat)
    return builder.create_value("arith.constant", {}, type_, {"value": attribute})


def _create_splat_constant(builder: Builder, number: float, type_: Type) -> Value | None:
    """Create a scalar or splat constant. Return None if `type_` has dynamic sizes, which a constant cannot have."""
    if not isinstance(type_, RankedType):
        return build.create_constant(builder, number, type_)
    array = _create_scalar_array(number, type_) if type_.is_static else None
    return None if array is None else create_constant_from_array(builder, array, type_)


def replace_with_splat(op: Op, number: float | None, rewriter: Rewriter) -> bool:
    constant = None if number is None else _create_splat_constant(Builder.create_before(op), number, op.result.type)
    if constant is not None:
        rewriter.replace(op, [constant])
    return constant is not None


def compact_splat(array: Array) -> Array:
    """Return a broadcast `array` as a rank-0 array, so that folding a splat takes constant time."""
    is_splat = array.size > 0 and not any(array.strides)
    return array[(0,) * array.ndim + (...,)] if is_splat else array
