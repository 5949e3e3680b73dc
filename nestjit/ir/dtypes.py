"""The NumPy dtype of each scalar type. A separate module, so that rewriting text does not import NumPy."""

from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from nestjit.ir.errors import UnsupportedError
from nestjit.ir.types import (
    BF16,
    COMPLEX64,
    COMPLEX128,
    F16,
    F32,
    F64,
    I1,
    I8,
    I16,
    I32,
    I64,
    INDEX,
    IntegerType,
    Type,
    get_element_type,
    get_lane_type,
)

type Array = NDArray[Any]

_DTYPES: dict[Type, Any] = {
    I1: np.bool_, I8: np.int8, I16: np.int16, I32: np.int32, I64: np.int64, INDEX: np.int64,
    F16: np.float16, BF16: ml_dtypes.bfloat16, F32: np.float32, F64: np.float64,
    COMPLEX64: np.complex64, COMPLEX128: np.complex128,
    **{IntegerType(width, "u"): f"uint{width}" for width in (8, 16, 32, 64)},
    **{IntegerType(width, "s"): f"int{width}" for width in (8, 16, 32, 64)},
    IntegerType(1, "u"): np.bool_, IntegerType(1, "s"): np.bool_,
}  # fmt: skip


def is_runnable(type_: Type) -> bool:
    return get_lane_type(get_element_type(type_)) in _DTYPES


def get_dtype(type_: Type) -> np.dtype[Any]:
    """Return the dtype of a scalar type, or of the scalars in a tensor, memref or vector."""
    element = get_lane_type(get_element_type(type_))
    if element not in _DTYPES:
        raise UnsupportedError(f"values of type {element} cannot be run")
    dtype: np.dtype[Any] = np.dtype(_DTYPES[element])
    return dtype
