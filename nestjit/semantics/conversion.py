"""Converting one Python value to an array of an MLIR type, without changing its logical value."""

import math
import numbers
from collections.abc import Buffer, Sequence
from fractions import Fraction
from typing import Any

import ml_dtypes
import numpy as np

from nestjit.ir.dtypes import Array, get_dtype
from nestjit.ir.types import (
    FloatType,
    MemRefType,
    ShapedType,
    Type,
    get_element_type,
    get_signless_type,
)
from nestjit.semantics.complex import create_complex
from nestjit.semantics.dlpack import import_tensor
from nestjit.semantics.floats import get_float_limits, round_to_nearest
from nestjit.semantics.layouts import has_layout
from nestjit.support.float_environment import use_default_float_environment

_PYTHON_NUMBERS = frozenset([bool, int, float])
_MAX_RANK = 64
"""NumPy's limit. It also ends the traversal of a list that contains itself."""
_MAX_EXACT_INTEGER = 2**53
_READ_ERRORS = (BufferError, OverflowError, RuntimeError, TypeError, ValueError)


class ConversionError(Exception):
    """A failed conversion, with its cause and its fix. The exception handler adds which value it was."""


def convert_value(value: object, type_: Type) -> Array:
    """Return `value` as an array of the dtype and shape of `type_`. For a memref, the array is a view of `value`."""
    if isinstance(type_, MemRefType):
        array = _check_dtype(_view_in_place(value), type_)
        _check_shape(array, type_)
        _check_memref(array, type_)
        return array
    array = read_array(value)
    if not isinstance(type_, ShapedType) or array.dtype == object or _is_untyped(value):
        array = _convert_numbers(array, type_)
    else:
        array = _check_dtype(array, type_)
    _check_shape(array, type_)
    return array


def convert_output(value: object, type_: Type) -> Array:
    """Return a writable view of `value`, with any strides, that has the dtype of `type_`."""
    array = _view_in_place(value)
    if not (array.flags.writeable and array.dtype.isnative):
        raise ConversionError("the array is read-only or byte-swapped; pass one such as np.empty returns")
    return _check_dtype(array, type_)


def read_array(value: object, copy: bool | None = None) -> Array:
    """Return the logical elements of `value`. Numbers that no NumPy dtype holds exactly have dtype object."""
    try:
        array = value if type(value) is np.ndarray else _read_value(value, copy)
    except _READ_ERRORS as error:
        action = "read as an array" if copy is None else "updated in place"
        raise ConversionError(f"the {type(value).__name__} given cannot be {action}: {error}") from None
    is_numeric = array.dtype.kind in "biufc" or array.dtype == ml_dtypes.bfloat16
    if not is_numeric and not (array.dtype == object and all(map(_is_real_number, array.flat))):
        actual = f"an array of {array.dtype}" if isinstance(value, np.ndarray) else f"a {type(value).__name__}"
        raise ConversionError(f"was given {actual}; pass real numbers, or complex ones for a complex type")
    return array


def _is_real_number(value: object) -> bool:
    return isinstance(value, numbers.Real | np.bool_ | ml_dtypes.bfloat16)


def _is_nested_list(value: object) -> bool:
    return not isinstance(value, Buffer | str) and isinstance(value, Sequence)


def _is_untyped(value: object) -> bool:
    """Return whether `value` is a number or a nested list, which has no dtype that must match the element type."""
    return type(value) is not np.ndarray and (isinstance(value, numbers.Number | np.generic) or _is_nested_list(value))


def _read_value(value: Any, copy: bool | None) -> Array:
    if type(value) in _PYTHON_NUMBERS or isinstance(value, np.generic):
        return np.asarray(value)
    if _is_nested_list(value):
        items = _read_items(value, 0)
        with use_default_float_environment():  # NumPy converts the items to a common dtype.
            array = np.asarray(items)
        return np.array(items, object) if _may_have_rounded_integers(array) else array
    if _has_missing_elements(value):
        raise ValueError("it has masked or missing elements; replace them, as x.filled(0) or x.fillna(0) does")
    if hasattr(value, "__dlpack__") and not isinstance(value, np.ndarray):
        return import_tensor(value, copy)
    return np.asarray(value, copy=copy)


def _read_items(items: Sequence[Any], depth: int) -> Sequence[Any]:
    """Read each array within a nested list separately, because `np.asarray` would drop its mask."""
    if depth == _MAX_RANK:
        raise ValueError(f"it is nested more than {_MAX_RANK} deep")
    if _PYTHON_NUMBERS.issuperset(map(type, items)):
        return items
    return [
        _read_items(item, depth + 1) if _is_nested_list(item) else _unwrap_scalar(_read_value(item, None))
        for item in items
    ]


def _unwrap_scalar(array: Array) -> Any:
    """Return an integer scalar as an `int`, because NumPy promotes uint64 with a signed integer to float64."""
    return array if array.ndim else int(array) if array.dtype.kind in "iu" else array[()]


def _may_have_rounded_integers(array: Array) -> bool:
    """Return whether NumPy may have rounded integers when it promoted a list to the float64 `array`.

    It promotes a list that mixes integers with floats, or int64 values with uint64 values.
    """
    return array.dtype == np.float64 and bool((np.isfinite(array) & (np.abs(array) >= _MAX_EXACT_INTEGER)).any())


def _has_missing_elements(value: Any) -> bool:
    """Detect the mask of `numpy.ma` and the NA of pandas' extension dtypes. A NaN in a NumPy dtype is a value."""
    if isinstance(mask := getattr(value, "_mask", None), np.ndarray | np.bool_):
        return bool(mask.any())
    if not hasattr(value, "isna"):
        return False
    columns = [column for _, column in value.items()] if value.ndim == 2 else [value]
    return any(not isinstance(column.dtype, np.dtype) and column.isna().any() for column in columns)


def _view_in_place(value: object) -> Array:
    if _is_untyped(value):
        raise ConversionError(f"a {type(value).__name__} cannot be updated in place; pass a NumPy array")
    array = read_array(value, copy=False)
    # A producer may ignore copy=False. Two copies that are both alive have different addresses.
    if not isinstance(value, np.ndarray) and array.size and not np.may_share_memory(array, read_array(value, False)):
        name = type(value).__name__
        raise ConversionError(f"the {name} given exports a copy, so it cannot be updated in place; pass a NumPy array")
    return array


def _convert_numbers(array: Array, type_: Type) -> Array:
    dtype = get_dtype(type_)
    if array.dtype == dtype or not array.size:
        return array.astype(dtype, copy=False)
    if dtype.kind == "c":
        part_dtype = get_float_limits(dtype).dtype
        return create_complex(*(_convert_to_floats(part, part_dtype) for part in (array.real, array.imag)))
    if array.dtype.kind == "c":
        raise ConversionError(f"was given {array.dtype} values; pass real numbers")
    if isinstance(get_element_type(type_), FloatType):
        return _convert_to_floats(array, dtype)
    return _convert_to_integers(array, dtype, get_element_type(type_))


@use_default_float_environment()
def _convert_to_floats(array: Array, dtype: np.dtype[Any]) -> Array:
    if array.dtype == object:
        doubles = [_round_to_double(number, dtype) for number in array.flat]
        array = np.array(doubles).reshape(array.shape)
    with np.errstate(all="ignore"):
        rounded = np.asarray(round_to_nearest(array, dtype))
        if np.isinf(rounded).any() if rounded.ndim else math.isinf(rounded):
            overflowed = array[np.isinf(rounded) & np.isfinite(array)]
            if overflowed.size:
                raise _create_overflow_error(str(overflowed[0]), dtype)
    return rounded


def _round_to_double(number: Any, dtype: np.dtype[Any]) -> Any:
    """Round a rational `number` to f64. If `dtype` is narrower, round to odd, which avoids double rounding."""
    if not isinstance(number, numbers.Rational):
        return number if isinstance(number, np.longdouble) else float(number)
    exact = Fraction(int(number.numerator), int(number.denominator))
    try:
        nearest = float(exact)
    except OverflowError:
        raise _create_overflow_error(_format_integer(int(exact)), dtype) from None
    if dtype == np.float64 or nearest == exact or np.float64(nearest).view(np.int64) & 1:
        return nearest
    return math.nextafter(nearest, math.inf if exact > nearest else -math.inf)


def _create_overflow_error(number: str, dtype: np.dtype[Any]) -> ConversionError:
    maximum = float(get_float_limits(dtype).max)
    return ConversionError(f"{number} overflows {dtype}; pass numbers from {-maximum:g} to {maximum:g}, or inf")


def _format_integer(number: int) -> str:
    """Format `number`, or only its bit length if it is large, because `str` raises above 4,300 digits."""
    return str(number) if number.bit_length() <= 128 else f"an integer of {number.bit_length()} bits"


def _get_integer_range(dtype: np.dtype[Any], element: Type) -> tuple[int, int]:
    """Return the minimum and maximum. A signless `element` accepts both its signed and its unsigned values."""
    if dtype.kind == "b":
        return 0, 1
    limits = np.iinfo(dtype)
    return limits.min, limits.max if get_signless_type(element) != element else 2**limits.bits - 1


def _convert_to_integers(array: Array, dtype: np.dtype[Any], element: Type) -> Array:
    minimum, maximum = _get_integer_range(dtype, element)
    if array.dtype.kind not in "biu":
        for number in array.flat:
            if not isinstance(number, numbers.Integral | np.bool_):
                raise ConversionError(f"was given {number}; pass integers from {minimum} to {maximum}")
        array = np.array([int(number) for number in array.flat], object).reshape(array.shape)
    for extreme in (int(array.min()), int(array.max())):
        if not minimum <= extreme <= maximum:
            raise ConversionError(f"{_format_integer(extreme)} does not fit; pass integers from {minimum} to {maximum}")
    return (np.array(array % 2**64, np.uint64) if array.dtype == object else array).astype(dtype)


def _check_dtype(array: Array, type_: Type) -> Array:
    """Return `array` in native byte order, viewed as the dtype of `type_`."""
    dtype = get_dtype(type_)
    if not array.dtype.isnative:
        if isinstance(type_, MemRefType):
            raise ConversionError(f"the array is byte-swapped; pass x.astype({_format_dtype(dtype)})")
        array = array.astype(array.dtype.newbyteorder())
    if array.dtype.kind == "c" and dtype.kind != "c":
        raise ConversionError(f"was given an array of {array.dtype}; pass real numbers")
    is_unsigned_counterpart = array.dtype.kind == "u" and dtype.kind == "i" and array.itemsize == dtype.itemsize
    is_signless = get_signless_type(element := get_element_type(type_)) == element
    if array.dtype != dtype and not (is_unsigned_counterpart and is_signless):
        raise ConversionError(f"the array has dtype {array.dtype}; pass x.astype({_format_dtype(dtype)})")
    return array.view(dtype)


def _format_dtype(dtype: np.dtype[Any]) -> str:
    return f"{'ml_dtypes' if dtype == ml_dtypes.bfloat16 else 'np'}.{dtype}"


def _check_shape(array: Array, type_: Type) -> None:
    if not isinstance(type_, ShapedType):
        if array.ndim:
            raise ConversionError(f"was given an array of shape {array.shape}; pass one number")
    elif array.ndim != type_.rank or any(
        size not in (None, actual_size) for size, actual_size in zip(type_.shape, array.shape)
    ):
        expected = str(type_.shape).replace("None", "any")
        raise ConversionError(f"the array has shape {array.shape}; pass one of shape {expected}")


def _check_memref(array: Array, type_: MemRefType) -> None:
    if not array.flags.writeable:
        raise ConversionError("the array is read-only; pass a writable one, such as x.copy()")
    if not array.flags.aligned:
        raise ConversionError("the array is not aligned to its elements; pass x.copy()")
    if not has_layout(array, type_):
        if type_.layout is None:
            raise ConversionError("the array is not row-major; pass np.ascontiguousarray(x), or give the type a layout")
        strides = tuple(stride // array.itemsize for stride in array.strides)
        raise ConversionError(f"the array's strides are {strides} elements; pass a view with the layout's strides")
