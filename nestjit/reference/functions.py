"""The handlers of calls to functions in the module and to externs."""

import contextlib
import sys
import threading
from collections.abc import Iterator

import numpy as np

from nestjit.dialects import lookup_symbol
from nestjit.ir.attributes import SymbolRef
from nestjit.ir.core import Op, Value
from nestjit.ir.errors import NestjitError
from nestjit.ir.limits import MAX_CALL_DEPTH
from nestjit.ir.types import MemRefType, TensorType
from nestjit.reference.frame import FaultError, Frame, Results, create_read_only_view, register_op_handler

_SAFE_CALL_DEPTH = 8
"""The call depth that fits within Python's default recursion limit."""
_EXTRA_PYTHON_FRAME_COUNT = 40 * MAX_CALL_DEPTH
_recursion_limit_lock = threading.Lock()


def lookup_callee(call: Op) -> Op:
    function = lookup_symbol(call, call.get_attribute("callee", SymbolRef).name)
    assert function is not None
    return function


def find_entry_argument(memref: Value, frame: Frame) -> int | None:
    """Return the index of the entry function's argument that `memref` is a view of, or None if it is unknown."""
    while isinstance(memref.type, MemRefType) and memref.producer and memref.producer.get_values("source"):
        memref = memref.producer.get_operand("source")
    return frame.entry_argument_indices.get(memref)


@register_op_handler("func.call")
def _run_call(op: Op, frame: Frame) -> Results:
    callee, operands = frame.program.memoize(lookup_callee, op), op.operands
    if callee.body.is_empty:
        return frame.program.externs[op](op, frame.get_operands(op, "operands"))
    if frame.call_depth >= MAX_CALL_DEPTH:
        raise FaultError(f"calls are nested more than {MAX_CALL_DEPTH} deep")

    # The callee gets a read-only view of a tensor that is live after the call, so the caller keeps its ownership.
    borrowed_views = {
        value: create_read_only_view(frame.values[value]) for value in operands if frame.is_borrowed(op, value)
    }
    argument_indices = {
        parameter: find_entry_argument(value, frame) for parameter, value in zip(callee.body.arguments, operands)
    }
    callee_frame = Frame(
        frame.program,
        {parameter: index for parameter, index in argument_indices.items() if index is not None},
        frame.call_depth + 1,
    )
    with _increase_recursion_limit() if frame.call_depth == _SAFE_CALL_DEPTH else contextlib.nullcontext():
        try:
            results = callee_frame.run_block(
                callee.body, [borrowed_views.get(value, frame.values[value]) for value in operands]
            )
        except NestjitError as error:
            # Python frees a traceback recursively, so one through thousands of calls would overflow a small stack.
            raise error.with_traceback(None) from error.__cause__
        except RecursionError:  # Under a frame evaluation hook, such as TorchDynamo's, each call uses the C stack.
            raise FaultError(f"calls are nested more than {frame.call_depth} deep, which overflows the stack") from None
    return [
        array.copy()
        if isinstance(result.type, TensorType)
        and any(np.may_share_memory(array, view) for view in borrowed_views.values())
        else array
        for result, array in zip(op.results, results)
    ]


def run_unregistered_op(op: Op, frame: Frame) -> Results:
    return frame.program.externs[op](op, frame.get_operands(op, "operands"))


@contextlib.contextmanager
def _increase_recursion_limit() -> Iterator[None]:
    """Raise Python's recursion limit within the block. Python-to-Python calls do not use the C stack."""
    with _recursion_limit_lock:
        sys.setrecursionlimit(sys.getrecursionlimit() + _EXTRA_PYTHON_FRAME_COUNT)
    try:
        yield
    finally:
        with _recursion_limit_lock:
            sys.setrecursionlimit(sys.getrecursionlimit() - _EXTRA_PYTHON_FRAME_COUNT)
