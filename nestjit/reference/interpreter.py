"""The interpreter's entry point: resolves the handlers of a function and its callees, and runs it on arrays."""

from collections.abc import Sequence

import numpy as np

from nestjit.dialects import Trait, has_trait, is_registered
from nestjit.dialects.constraints import get_types
from nestjit.dialects.func import get_extern_name
from nestjit.dialects.vector.memory import may_leave_row
from nestjit.ir.core import Op
from nestjit.ir.dtypes import Array
from nestjit.ir.errors import ExecutionError, UnsupportedError
from nestjit.ir.types import FunctionType, MemRefType, TensorType, Type
from nestjit.reference import affine, control, lanes, linalg_ext, packing, printing, shaped, vector
from nestjit.reference.allocations import isolate_allocation
from nestjit.reference.elementwise import create_elementwise_handler
from nestjit.reference.frame import HANDLERS, Frame, Handler, Program, create_read_only_view
from nestjit.reference.functions import lookup_callee, run_unregistered_op
from nestjit.reference.linalg import run_structured_op
from nestjit.semantics.arguments import Externs, call_extern
from nestjit.semantics.runner_utilities import resolve_extern
from nestjit.support.float_environment import use_default_float_environment

_HANDLER_MODULES = (printing, affine, control, lanes, linalg_ext, packing, shaped, vector)
"""Importing these registers their handlers. The reference forces the import under `-X lazy_imports=all`."""


class Interpreter:
    """Runs one `func.func`. The module's globals keep their contents from one call to the next."""

    def __init__(self, function: Op, externs: Externs, global_arrays: dict[str, Array]) -> None:
        self._function, self._externs = function, externs
        self._program = Program(global_arrays)
        errors: dict[str, Op] = {}
        worklist = [function]
        while worklist:
            callee = worklist.pop()
            if callee.body not in self._program.dispatch_tables:
                worklist += self._prepare_function(callee, errors)
        ops = (op for table in self._program.dispatch_tables.values() for op, _ in table)
        self._reads_allocations = any(has_trait(op, Trait.READS_ALLOCATION) or may_leave_row(op) for op in ops)
        if errors:
            lines = [
                f"{message}{f' (line {op.location.line})' if op.location else ''}" for message, op in errors.items()
            ]
            raise UnsupportedError("\n".join(lines), next(iter(errors.values())).location)

    def _prepare_function(self, function: Op, errors: dict[str, Op]) -> list[Op]:
        """Resolve the handler of each op of `function`, and return its callees. Add unsupported ops to `errors`."""
        self._program.lifetimes.analyze_block(function.body)
        callees = []
        for op in function.walk():
            self._program.dispatch_tables.update({region: [] for region in op.blocks})
            if op is function:
                continue
            try:
                self._program.dispatch_tables[op.block].append((op, self._resolve_handler(op)))
            except UnsupportedError as error:
                errors.setdefault(error.message, op)
            if op.name == "func.call" and not lookup_callee(op).body.is_empty:
                callees.append(lookup_callee(op))
        return callees

    def _resolve_handler(self, op: Op) -> Handler:
        if op.name == "func.call" and (callee := lookup_callee(op)).body.is_empty:
            name = get_extern_name(callee)
            self._bind_extern(op, name, f"@{name} has no body")
        if op.name in HANDLERS:
            return HANDLERS[op.name]
        if not is_registered(op.name) and not op.blocks:
            self._bind_extern(op, op.name, f"{op.name} is not a known op")
            return run_unregistered_op
        if has_trait(op, Trait.ELEMENTWISE):
            return create_elementwise_handler(op)
        if not has_trait(op, Trait.STRUCTURED):
            raise UnsupportedError(f"the interpreter does not support {op.name}")
        return run_structured_op

    def _bind_extern(self, op: Op, name: str, reason: str) -> None:
        type_ = FunctionType(tuple(get_types(op.operands)), tuple(get_types(op.results)))
        if (extern := resolve_extern(name, type_, self._externs, op.location)) is None:
            raise UnsupportedError(f"{reason}; to run it, pass externs={{{name!r}: function}}")
        self._program.externs[op] = lambda _, operands: call_extern(name, extern, type_.inputs, operands, type_.results)

    @use_default_float_environment()
    def __call__(self, arguments: Sequence[Array]) -> list[Array]:
        """Run the function. Each argument and each result is an array of its type's dtype, of rank 0 for a scalar."""
        body = self._function.body
        memref_indices = {
            value: index for index, value in enumerate(body.arguments) if isinstance(value.type, MemRefType)
        }
        memref_arrays = [arguments[index] for index in memref_indices.values()]
        values = [
            _import_argument(array, parameter.type, memref_arrays)
            for parameter, array in zip(body.arguments, arguments)
        ]
        if self._reads_allocations:
            for argument, index in memref_indices.items():
                values[index] = isolate_allocation(values[index], argument.shaped_type)
        try:
            with np.errstate(all="ignore"):
                results = Frame(self._program, memref_indices).run_block(body, values)
            return [_export_result(array, result.type) for result, array in zip(body.terminator.operands, results)]
        except MemoryError:
            raise ExecutionError("cannot allocate the memory for a result", body.terminator.location) from None


def _import_argument(argument: Array, type_: Type, memrefs: Sequence[Array]) -> Array:
    """Return the frame value for `argument`. A tensor is copied if it may overlap one of `memrefs`."""
    if isinstance(type_, TensorType):
        may_be_written = any(np.may_share_memory(argument, memref) for memref in memrefs)
        return argument.copy() if may_be_written else create_read_only_view(argument)
    return argument if isinstance(type_, MemRefType) else argument[()]


def _export_result(result: Array, type_: Type) -> Array:
    """Return `result` as a writable array for the caller. Only a memref may alias other memory."""
    if isinstance(type_, MemRefType) and result.flags.writeable:
        return result
    return np.require(result, requirements=["C_CONTIGUOUS", "OWNDATA", "WRITEABLE", "ENSUREARRAY"])
