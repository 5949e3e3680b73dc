"""Passing tensors of any strides to functions on row-major arrays, and back, without copies.

A tensor is passed with its dimensions in memory order, and without its broadcast ones. The permutation and the
broadcast are part of the compiled function, where they fuse.
"""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.fx.experimental.symbolic_shapes import optimization_hint

from nestjit.frontends.torch.primitives import NUMPY_DTYPES, Argument, TracedTensor, create_tensor, is_equal
from nestjit.ir.dtypes import Array
from nestjit.semantics.torch_tensors import ADDRESS_SPACE, FIRST_ADDRESS


def find_dimension_order(tensor: Tensor) -> list[int]:
    """Return the dimensions by decreasing stride. Unit and broadcast dimensions keep their positions."""
    strides = [optimization_hint(stride) for stride in tensor.stride()]
    moving = [d for d, size in enumerate(tensor.shape) if strides[d] and not is_equal(size, 1)]
    sources = dict(zip(moving, sorted(moving, key=strides.__getitem__, reverse=True)))
    return [sources.get(dimension, dimension) for dimension in range(tensor.ndim)]


def invert_order(order: list[int]) -> list[int]:
    return sorted(range(len(order)), key=order.__getitem__)


def is_dense(tensor: Tensor) -> bool:
    """Return whether the elements of `tensor` are distinct and fill a range of memory."""
    order = find_dimension_order(tensor)
    sizes = [optimization_hint(tensor.shape[dimension]) for dimension in order]
    return all(
        size == 1 or optimization_hint(tensor.stride(dimension)) == math.prod(sizes[position + 1 :])
        for position, (dimension, size) in enumerate(zip(order, sizes))
    )


def spans_storage(tensor: Tensor) -> bool:
    byte_count = tensor.untyped_storage().nbytes()
    return is_dense(tensor) and is_equal(byte_count, tensor.numel() * tensor.itemsize)


def view_tensor(tensor: Tensor) -> Array:
    """Return a view of `tensor`, which is borrowed unless its storage does not hold its logical elements."""
    dtype = NUMPY_DTYPES[tensor.dtype]
    if not tensor.numel() or tensor._is_zerotensor():
        return np.zeros(tensor.shape, dtype)
    if tensor.is_neg() or tensor.is_conj():
        resolved = tensor.resolve_neg().resolve_conj()
        return view_tensor(resolved).copy()
    # The storage is the base, in which a variant can find a row-major array around a slice.
    storage = tensor.untyped_storage()
    start = storage.data_ptr() - FIRST_ADDRESS
    memory = np.frombuffer(ADDRESS_SPACE.data, np.uint8, storage.nbytes(), start)
    strides = [stride * dtype.itemsize for stride in tensor.stride()]
    return np.ndarray(tensor.shape, dtype, memory, tensor.storage_offset() * dtype.itemsize, strides)


class Layout:
    """The conversions between tensors with the strides of `example` and arrays. A complex number becomes a pair."""

    def __init__(self, example: Tensor) -> None:
        self._shape, self._dtype, self._is_complex = list(example.shape), example.dtype, example.dtype.is_complex
        self._order = find_dimension_order(example)
        self._inverse_order = invert_order(self._order)
        is_broadcast = [is_equal(stride, 0) for stride in example.stride()]
        self._stored_index = tuple(slice(1 if is_broadcast[d] else None) for d in self._order)
        self._stored_shape = tuple(1 if is_broadcast[d] else example.shape[d] for d in self._order)
        self._numpy_dtype = NUMPY_DTYPES[example.dtype]
        is_static = all(isinstance(size, int) for size in (*example.shape, *example.stride()))
        has_fast_path = is_static and not self._is_complex and is_dense(example)
        self._static_strides = example.stride() if has_fast_path else None
        self._static_byte_strides = has_fast_path and [stride * example.itemsize for stride in example.stride()]
        self._is_row_major = self._order == sorted(self._order) and not self._is_complex
        if has_fast_path:
            self._is_row_major = example.stride() == torch._prims_common.make_contiguous_strides_for(example.shape)

    def create_argument(self, key: Any) -> tuple[TracedTensor, TracedTensor]:
        """Return the function's argument, and the tensor that it stands for."""
        shape, dtype = self._stored_shape + (2,) * self._is_complex, self._dtype.to_real()
        argument = create_tensor(Argument(key), shape, dtype)
        stored = torch.view_as_complex(argument) if self._is_complex else argument
        return argument, stored.permute(self._inverse_order).expand(self._shape)

    def create_result(self, tensor: TracedTensor) -> TracedTensor:
        stored: TracedTensor = tensor.permute(self._order)
        return torch.view_as_real(stored) if self._is_complex else stored

    def convert_to_array(self, tensor: Tensor) -> Array:
        """Return a borrowed view. Other strides than the example's cost a copy in the call."""
        if tensor.stride() == self._static_strides and not tensor.is_neg() and (address := tensor.data_ptr()):
            return np.ndarray(self._stored_shape, self._numpy_dtype, ADDRESS_SPACE, address - FIRST_ADDRESS)
        array = view_tensor(tensor).transpose(self._order)[(*self._stored_index, ...)]
        return array[..., np.newaxis].view(array.real.dtype) if self._is_complex else array

    def convert_to_tensor(self, array: Array) -> Tensor:
        if not self._is_row_major:
            if self._static_byte_strides:
                array = np.ndarray(self._shape, array.dtype, array, 0, self._static_byte_strides)
            else:
                stored = array.view(self._numpy_dtype)[..., 0] if self._is_complex else array
                array = stored.transpose(self._inverse_order)
        if self._dtype is torch.bfloat16:
            return torch.from_numpy(array.view(np.uint16)).view(torch.bfloat16)
        return torch.from_numpy(array)
