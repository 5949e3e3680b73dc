"""The call from compiled code into Python, for the requests that a `Workspace` handles.

A ctypes callback cannot replace it. A pending `KeyboardInterrupt` is raised on entry to the callback, before any `try`,
and ctypes would then discard the exception and return an undefined value.
"""

from functools import partial
from typing import Any

from nestjit.backend import compat
from nestjit.backend.intrinsics.definition import CodegenContext, define_intrinsic
from nestjit.backend.intrinsics.words import call_c_function, fail_if_nonzero, load_word
from nestjit.backend.kernel import resident_kernel
from nestjit.runtime.workspace_layout import EXCEPTIONS, REQUEST_HANDLER


@define_intrinsic(lambda _: None)
def _call_request_handler(context: CodegenContext, row: Any) -> None:
    builder, call_python = context.builder, partial(call_c_function, context)
    gil_state, row_object = call_python("PyGILState_Ensure"), call_python("PyLong_FromLongLong", row)
    result = call_python("PyObject_CallOneArg", load_word.build(context, row, REQUEST_HANDLER), row_object)
    has_raised = compat.is_null(builder, result)
    with builder.if_then(has_raised):
        exception = call_python("PyErr_GetRaisedException")
        call_python("PyList_Append", load_word.build(context, row, EXCEPTIONS), exception)
        call_python("Py_DecRef", exception)
    for reference in (result, row_object):
        call_python("Py_DecRef", reference)
    call_python("PyGILState_Release", gil_state)
    fail_if_nonzero.build(context, has_raised)


@resident_kernel
def call_host(row: int) -> None:
    """The code at `HOST_CALLBACK`."""
    _call_request_handler(row)
