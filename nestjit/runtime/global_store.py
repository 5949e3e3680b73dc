"""The memory of a function's constants and of its `memref.global`s."""

import math

from nestjit.ir.dtypes import Array, get_dtype
from nestjit.ir.errors import UnsupportedError
from nestjit.lowering.interface import Constant
from nestjit.runtime.blocks import MemoryBlock, copy_array


class GlobalStore:
    """The mutable globals of one function. All of the function's executables share it."""

    def __init__(self, arrays: dict[str, Array] | None = None) -> None:
        self._arrays = arrays or {}

    def get_array(self, constant: Constant) -> Array:
        """Return the row-major array of `constant`. A mutable global is initialized on first use."""
        if constant.global_name is None:
            return _materialize_constant(constant)
        if constant.global_name in self._arrays:
            return self._arrays[constant.global_name]
        # `setdefault` is atomic, so threads that load executables concurrently get the same array.
        return self._arrays.setdefault(constant.global_name, _materialize_constant(constant))

    def copy(self) -> GlobalStore:
        """Return a snapshot whose updates do not affect this store."""
        return GlobalStore({name: copy_array(array, None) for name, array in list(self._arrays.items())})


def _materialize_constant(constant: Constant) -> Array:
    if constant.elements is None:
        shape, dtype = constant.type.static_shape, get_dtype(constant.type)
        return MemoryBlock(math.prod(shape) * dtype.itemsize, constant.location, is_zeroed=True).view_array(
            shape, dtype
        )
    try:
        elements = constant.elements.to_array()
    except UnsupportedError as error:
        raise UnsupportedError(error.message, constant.location) from None
    is_usable = elements.flags.c_contiguous and elements.flags.aligned and not constant.is_mutable
    return elements if is_usable else copy_array(elements, constant.location)
