"""Viewing another library's CPU tensor as a NumPy array."""

import ctypes
import inspect
from typing import Any

import ml_dtypes
import numpy as np

from nestjit.ir.dtypes import Array

_UNSIGNED_CODE, _BFLOAT_CODE = 1, 4
_TENSOR_OFFSETS = {b"dltensor": 0, b"dltensor_versioned": 32}
"""The byte offset of the `DLTensor` in each of the two capsule structures of dlpack.h."""
_TYPE_CODE_OFFSET = 20

_get_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_get_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class _TensorExporter:
    """A tensor whose bf16 elements are exported as unsigned integers, because NumPy cannot import bf16."""

    def __init__(self, tensor: Any) -> None:
        self._tensor = tensor
        self.is_bfloat = self.has_null_data = False

    def __dlpack_device__(self) -> Any:
        return self._tensor.__dlpack_device__()

    def __dlpack__(self, **options: Any) -> Any:
        capsule = self._tensor.__dlpack__(**options)
        name = _get_capsule_name(capsule)
        address = _get_capsule_pointer(capsule, name) + _TENSOR_OFFSETS[name]
        self.has_null_data = not ctypes.c_void_p.from_address(address).value
        type_code = ctypes.c_uint8.from_address(address + _TYPE_CODE_OFFSET)
        if type_code.value == _BFLOAT_CODE:
            type_code.value, self.is_bfloat = _UNSIGNED_CODE, True
        return capsule


def import_tensor(tensor: Any, copy: bool | None = None) -> Array:
    """Return the logical elements of `tensor`, or raise `BufferError`. With `copy=False`, return a view."""
    exporter = _TensorExporter(_resolve_torch_tensor(tensor, copy) if hasattr(tensor, "__torch_dispatch__") else tensor)
    array = np.from_dlpack(exporter, copy=copy)
    if exporter.has_null_data and array.size:  # NumPy substitutes uninitialized memory
        raise BufferError("its data pointer is null")
    return array.view(ml_dtypes.bfloat16) if exporter.is_bfloat else array


def _resolve_torch_tensor(tensor: Any, copy: bool | None) -> Any:
    """Handle the tensors whose storage PyTorch exports even though it does not hold their logical elements."""
    if inspect.ismethod(tensor.__torch_dispatch__):
        raise BufferError("it overrides __torch_dispatch__, so its storage may not hold its elements")
    if tensor._is_zerotensor():
        raise BufferError("it is a ZeroTensor, which has no storage; pass x.clone()")
    if not tensor.is_neg():
        return tensor
    if copy is False:
        raise BufferError("its negative bit is set; pass x.resolve_neg()")
    return tensor.resolve_neg()
