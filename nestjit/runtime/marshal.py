"""Reading and writing, from Python, the descriptors that `nestjit.lowering.abi` defines."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from nestjit.ir.dtypes import Array, get_dtype
from nestjit.ir.types import MemRefType, ShapedType, TensorType, Type
from nestjit.lowering.abi import count_words
from nestjit.lowering.interface import ExternCall
from nestjit.runtime.blocks import view_bytes, view_words
from nestjit.runtime.workspace import ExternHandler, OwnerLookup
from nestjit.semantics.arguments import Externs, call_extern
from nestjit.semantics.runner_utilities import resolve_extern


def split_words(words: Array, types: Sequence[Type]) -> Iterator[tuple[Type, Array]]:
    start = 0
    for type_ in types:
        count = count_words([type_])
        yield type_, words[start : start + count]
        start += count


def _read_value(type_: Type, words: Array, find_owner: OwnerLookup) -> Array:
    """Return a view of compiled code's memory. A memref's view keeps it alive, since an extern may store it."""
    dtype = get_dtype(type_)
    if not isinstance(type_, ShapedType):
        return words.view(dtype)[:1].reshape(())
    address, *descriptor = words.tolist()
    shape, strides = descriptor[: type_.rank], [stride * dtype.itemsize for stride in descriptor[type_.rank :]]
    if 0 in shape:
        return np.empty(shape, dtype)
    extents = [(size - 1) * stride for size, stride in zip(shape, strides)]
    start_offset = -sum(extent for extent in extents if extent < 0)
    byte_count = sum(map(abs, extents)) + dtype.itemsize if strides else int(np.prod(shape)) * dtype.itemsize
    owner = find_owner(address) if isinstance(type_, MemRefType) else None
    return np.ndarray(
        shape, dtype, view_bytes(address - start_offset, byte_count, owner), start_offset, strides or None
    )


def _write_value(type_: Type, words: Array, value: Array) -> None:
    if not isinstance(type_, ShapedType):
        words.view(value.dtype)[0] = value
        return
    strides = [stride // value.itemsize for stride in value.strides] if isinstance(type_, MemRefType) else []
    words[:] = value.ctypes.data, *value.shape, *strides


def bind_extern(call: ExternCall, externs: Externs) -> ExternHandler:
    function = resolve_extern(call.name, call.type, externs, call.location)
    assert function is not None, call
    return partial(run_extern, call, function)


def run_extern(
    call: ExternCall, function: Callable[..., Any], address: int, find_owner: OwnerLookup
) -> tuple[list[Array], list[Array]]:
    inputs, outputs = call.type.inputs, call.type.results
    descriptors = list(split_words(view_words(address, count_words(inputs + outputs)), inputs + outputs))
    operands = [_read_value(*descriptor, find_owner) for descriptor in descriptors[: len(inputs)]]
    results = call_extern(call.name, function, inputs, operands, outputs)
    for (type_, words), result in zip(descriptors[len(inputs) :], results):
        _write_value(type_, words, result)
    tensors, memrefs = (
        [r for r, t in zip(results, outputs) if isinstance(t, kind)] for kind in (TensorType, MemRefType)
    )
    return tensors, memrefs
