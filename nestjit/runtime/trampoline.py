"""The entry from Python into compiled code, in about a microsecond.

One kernel serves every function. It reads the argument tuple and NumPy's array objects directly, checks each against
the function's signature table, and calls the function. On a mismatch it returns to Python, which converts the argument
or raises an error.
"""

import ctypes
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from nestjit.backend.compat import (
    ARRAY_DATA,
    ARRAY_DTYPE,
    ARRAY_FLAGS,
    ARRAY_RANK,
    ARRAY_SHAPE,
    ARRAY_STRIDES,
    DTYPE_KIND,
    EVAL_BREAKER_BYTE_OFFSET,
    OBJECT_TYPE,
    TUPLE_ITEMS,
    TUPLE_SIZE,
)
from nestjit.backend.intrinsics.cpu_state import reset_float_mode, restore_float_mode
from nestjit.backend.intrinsics.words import call_indirect, fail_if_nonzero, load_word, store_word
from nestjit.backend.kernel import python_entry
from nestjit.backend.loader import load_resident_kernel
from nestjit.ir.dtypes import Array
from nestjit.ir.types import Shape
from nestjit.runtime.intrinsics import send_request
from nestjit.runtime.workspace import Workspace
from nestjit.runtime.workspace_layout import (
    CALL_COUNT,
    NEXT_TRIM_CALL,
    POLL_ADDRESS,
    SIGNATURE_MISMATCH,
    SIGNATURE_TABLE,
    STACK_LIMIT,
    Request,
)

_NPY_C_CONTIGUOUS, _NPY_ALIGNED, _NPY_WRITEABLE = 0x1, 0x100, 0x400
_METH_VARARGS = 0x1
_LOW_32_BITS = 0xFFFFFFFF
_TRIM_MEMORY = int(Request.TRIM_MEMORY)

# The signature table has a header and then an entry for each parameter. An entry ends in its sizes and its strides.
ENTRY_POINT, NDARRAY_TYPE, ARGUMENT_COUNT, OUTPUT_COUNT, FRAME_ADDRESS, RANGES_ADDRESS, DONATED_COUNT = range(7)
HEADER_WORDS = 7
PARAMETER_DTYPE, PARAMETER_FLAGS, PARAMETER_RANK, PARAMETER_ITEM_SIZE, PARAMETER_SIZES = range(5)
# After the entries come the indices of the donated arguments, which must overlap no other argument.
DYNAMIC = -1


@dataclass(frozen=True)
class Parameter:
    dtype: np.dtype[np.generic]
    shape: Shape
    is_written: bool = False
    strides: Shape | None = None
    """`None` if the array must be row-major. Otherwise Python has already checked the static strides."""
    is_donated: bool = False


@python_entry
def enter_function(workspace: int, arguments: int, thread_state: int) -> None:
    table = load_word(workspace, SIGNATURE_TABLE)
    argument_count, output_count = load_word(table, ARGUMENT_COUNT), load_word(table, OUTPUT_COUNT)
    frame, frame_size, entry = load_word(table, FRAME_ADDRESS), 1, table + 8 * HEADER_WORDS
    ranges = load_word(table, RANGES_ADDRESS)
    store_word(workspace, SIGNATURE_MISMATCH, 1)
    fail_if_nonzero(load_word(arguments, TUPLE_SIZE) - argument_count - output_count)
    for index in range(argument_count):
        array = load_word(arguments, TUPLE_ITEMS + index)
        fail_if_nonzero(load_word(array, OBJECT_TYPE) - load_word(table, NDARRAY_TYPE))
        rank = load_word(entry, PARAMETER_RANK)
        fail_if_nonzero(load_word(load_word(array, ARRAY_DTYPE), DTYPE_KIND) - load_word(entry, PARAMETER_DTYPE))
        fail_if_nonzero(load_word(entry, PARAMETER_FLAGS) & ~load_word(array, ARRAY_FLAGS))
        fail_if_nonzero((load_word(array, ARRAY_RANK) & _LOW_32_BITS) - rank)
        store_word(frame, frame_size, load_word(array, ARRAY_DATA))
        frame_size += 1
        byte_count = load_word(entry, PARAMETER_ITEM_SIZE) * (load_word(entry, PARAMETER_FLAGS) & _NPY_C_CONTIGUOUS)
        for dimension in range(rank):
            size = load_word(load_word(array, ARRAY_SHAPE), dimension)
            byte_count *= size
            if load_word(entry, PARAMETER_SIZES + dimension) == DYNAMIC:
                store_word(frame, frame_size, size)
                frame_size += 1
            else:
                fail_if_nonzero(size - load_word(entry, PARAMETER_SIZES + dimension))
        for dimension in range(rank):
            if load_word(entry, PARAMETER_SIZES + rank + dimension) == DYNAMIC:
                stride_bytes = load_word(load_word(array, ARRAY_STRIDES), dimension)
                store_word(frame, frame_size, stride_bytes // load_word(entry, PARAMETER_ITEM_SIZE))
                frame_size += 1
        store_word(ranges, 2 * index, load_word(array, ARRAY_DATA))
        store_word(ranges, 2 * index + 1, load_word(array, ARRAY_DATA) + byte_count)
        entry += 8 * (PARAMETER_SIZES + 2 * rank)
    for position in range(load_word(table, DONATED_COUNT)):
        donated = load_word(entry, position)
        for index in range(argument_count):
            start = max(load_word(ranges, 2 * index), load_word(ranges, 2 * donated))
            stop = min(load_word(ranges, 2 * index + 1), load_word(ranges, 2 * donated + 1))
            fail_if_nonzero((index - donated) * (start < stop))
    for index in range(output_count):
        array = load_word(arguments, TUPLE_ITEMS + argument_count + index)
        store_word(frame, frame_size + index, load_word(array, ARRAY_DATA))
    store_word(workspace, SIGNATURE_MISMATCH, 0)
    store_word(workspace, STACK_LIMIT, 0)
    store_word(workspace, POLL_ADDRESS, thread_state + EVAL_BREAKER_BYTE_OFFSET)
    store_word(workspace, CALL_COUNT, load_word(workspace, CALL_COUNT) + 1)
    if load_word(workspace, CALL_COUNT) == load_word(workspace, NEXT_TRIM_CALL):
        send_request(workspace, _TRIM_MEMORY)
    float_mode = reset_float_mode()
    status = call_indirect(load_word(table, ENTRY_POINT), workspace, frame)
    restore_float_mode(float_mode)
    fail_if_nonzero(status)


class _PyMethodDef(ctypes.Structure):
    _fields_ = (("name", ctypes.c_char_p), ("code", ctypes.c_void_p), ("flags", ctypes.c_int), ("doc", ctypes.c_char_p))


_METHOD_DEFINITION = _PyMethodDef(b"enter_function", None, _METH_VARARGS, None)
"""Every trampoline keeps a borrowed pointer to this structure, so it is never replaced."""


def create_trampoline(
    workspace: Workspace, entry_point: int, constant_table: int, parameters: Sequence[Parameter], output_count: int
) -> Callable[..., bool]:
    """Return a builtin that calls `entry_point` without the GIL, ten times as fast as ctypes would.

    It takes the arguments and then the outputs, which it does not check, and returns whether the call failed.
    """
    workspace.signature_table = _build_signature_table(entry_point, constant_table, parameters, output_count)
    workspace.words[SIGNATURE_TABLE] = workspace.signature_table.ctypes.data
    _METHOD_DEFINITION.code = load_resident_kernel(enter_function)
    prototype = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)
    create_builtin = prototype(("PyCFunction_NewEx", ctypes.pythonapi))
    trampoline: Callable[..., bool] = create_builtin(ctypes.addressof(_METHOD_DEFINITION), workspace.address, None)
    return trampoline


def _build_signature_table(
    entry_point: int, constant_table: int, parameters: Sequence[Parameter], output_count: int
) -> Array:
    """Return the table, followed by the space for the entry kernel's frame and for each argument's address range."""
    donated_indices = [index for index, parameter in enumerate(parameters) if parameter.is_donated]
    words = [entry_point, id(np.ndarray), len(parameters), output_count, 0, 0, len(donated_indices)]
    for parameter in parameters:
        is_writable = parameter.is_written or parameter.is_donated
        flags = (_NPY_ALIGNED | _NPY_WRITEABLE) * is_writable | _NPY_C_CONTIGUOUS * (parameter.strides is None)
        kind = ctypes.c_int64.from_address(id(parameter.dtype) + 8 * DTYPE_KIND).value
        words += [kind, flags, len(parameter.shape), parameter.dtype.itemsize]
        sizes_and_strides = (*parameter.shape, *(parameter.strides or [0] * len(parameter.shape)))
        words += [DYNAMIC if value is None else abs(value) for value in sizes_and_strides]
    words += donated_indices
    frame_words = len(words) + output_count
    table = np.array([*words, constant_table, *[0] * (frame_words + 2 * len(parameters))], np.int64)
    table[RANGES_ADDRESS] = table.ctypes.data + 8 * (len(words) + 1 + frame_words)
    table[FRAME_ADDRESS] = table[len(words) :].ctypes.data
    return table
