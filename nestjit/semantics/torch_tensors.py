"""Borrowed NumPy views of PyTorch tensors, in under a microsecond and without importing PyTorch.

A borrowed view does not keep its tensor alive, so it must not outlive the call that has the tensor as an argument.
`Tensor.numpy()` is no substitute: it rejects bf16, and makes the tensor's storage non-resizable for good.
"""

import ctypes
import functools
import sys
from collections.abc import Sequence
from typing import Any

import ml_dtypes
import numpy as np

from nestjit.ir.dtypes import Array

FIRST_ADDRESS = 4096
ADDRESS_SPACE = np.frombuffer((ctypes.c_char * (sys.maxsize >> 1)).from_address(FIRST_ADDRESS), np.uint8)
"""The base of every borrowed view. Its own elements are never accessed."""
DTYPES: tuple[np.dtype[Any], ...] = (*map(np.dtype, "?bBhHiIlLefdFD"), np.dtype(ml_dtypes.bfloat16))


@functools.cache
def get_numpy_dtypes() -> dict[Any, np.dtype[Any]]:
    """Return the NumPy dtype for each `torch.dtype` that has one. PyTorch must have been imported."""
    return {getattr(sys.modules["torch"], dtype.name): dtype for dtype in DTYPES}


def is_borrowed(array: Array) -> bool:
    base: object = array
    while isinstance(base, np.ndarray) and base is not ADDRESS_SPACE:
        base = base.base
    return base is ADDRESS_SPACE


def borrow_tensors(args: Sequence[Any]) -> list[Any] | None:
    """Return `args` with each tensor replaced by a borrowed view, if all are arrays or plain row-major CPU tensors."""
    tensor_type = getattr(sys.modules.get("torch"), "Tensor", None)
    if tensor_type is None:
        return None
    views, dtypes, has_tensor = [], get_numpy_dtypes(), False
    try:
        for arg in args:
            if type(arg) is tensor_type:
                is_plain = (
                    arg.is_cpu and arg.is_contiguous() and not (arg.requires_grad or arg.is_neg() or arg.is_conj())
                )
                if not (is_plain and (address := arg.data_ptr())):
                    return None
                arg = np.ndarray(arg.shape, dtypes[arg.dtype], ADDRESS_SPACE, address - FIRST_ADDRESS)
                has_tensor = True
            elif type(arg) is not np.ndarray:
                return None
            views.append(arg)
    except KeyError, RuntimeError, ValueError:  # Another dtype, no strided storage, or too high a rank
        return None
    return views if has_tensor else None
