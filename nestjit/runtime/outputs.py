"""The arrays that receive the results whose shapes are known before a call."""

import math
from collections.abc import Callable, Sequence
from operator import itemgetter
from typing import Any

import numpy as np

from nestjit.ir.dtypes import Array
from nestjit.lowering.interface import Size
from nestjit.runtime.trampoline import Parameter
from nestjit.runtime.workspace import Workspace

type OutputAllocator = Callable[[Sequence[Any]], Array]

_MIN_POOLED_BYTES = 32 << 10
"""NumPy allocates smaller results faster. Larger ones gain more from alignment and reuse."""


def create_output_allocator(
    workspace: Workspace, dtype: np.dtype[Any], shape: tuple[Size, ...], parameters: Sequence[Parameter]
) -> OutputAllocator:
    """Return a function from the arguments to an output. It precomputes all it can, as this is half of a small call."""
    static_sizes = tuple(size for size in shape if isinstance(size, int))
    source_indices = sorted({size[0] for size in shape if isinstance(size, tuple)})
    empty, prod, min_pooled_elements = np.empty, math.prod, _MIN_POOLED_BYTES // dtype.itemsize
    if not source_indices and prod(static_sizes) < min_pooled_elements:
        return lambda _: empty(static_sizes, dtype)
    dynamic_sizes = ((index, axis) for index in source_indices for axis in range(len(parameters[index].shape)))
    candidates = [*static_sizes, *dynamic_sizes]
    indices = [candidates.index(size) for size in shape]
    select_sizes = itemgetter(*indices) if len(shape) > 1 else itemgetter(slice(indices[0], indices[0] + 1))

    def allocate_output(args: Sequence[Any]) -> Array:
        sizes = static_sizes
        for index in source_indices:
            sizes += args[index].shape
        sizes = select_sizes(sizes)
        if prod(sizes) < min_pooled_elements:
            return empty(sizes, dtype)
        return workspace.take_pooled_block(prod(sizes) * dtype.itemsize).view_array(sizes, dtype)

    return allocate_output


def create_alias_getter(argument_index: int, dtype: np.dtype[Any], shape: tuple[Size, ...]) -> OutputAllocator:
    """Return a function from the arguments to the output that is stored in the donated argument `argument_index`."""

    def get_alias(args: Sequence[Any]) -> Array:
        array: Array = args[argument_index]
        sizes = _evaluate_shape(shape, args)
        return array if array.shape == sizes and array.dtype == dtype else array.view(dtype).reshape(sizes)

    return get_alias


def can_write_output(array: Array, shape: tuple[Size, ...], args: Sequence[Array]) -> bool:
    """Return whether the kernels can store a result of `shape` in `array`, which they assume overlaps no argument."""
    if not array.flags.carray or array.shape != _evaluate_shape(shape, args):
        return False
    for argument in args:  # noqa: SIM110  A generator would double the cost.
        if type(argument) is not np.ndarray or np.may_share_memory(array, argument):
            return False
    return True


def _evaluate_shape(shape: tuple[Size, ...], args: Sequence[Array]) -> tuple[int, ...]:
    return tuple([size if isinstance(size, int) else args[size[0]].shape[size[1]] for size in shape])
