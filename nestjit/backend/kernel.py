"""Kernels: Python functions that Numba compiles once for each distinct body, and that call each other by symbol.

Numba would optimize a callee again inside every caller. A call by symbol adds no compile time, and lets each kernel be
cached on its own.
"""

import hashlib
from collections.abc import Callable, Sequence
from enum import Enum, auto
from functools import cached_property, partial
from types import FunctionType, LazyImportType
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import models, register_model, typeof_impl

from nestjit.backend import compat
from nestjit.backend.cache import compute_environment_key
from nestjit.backend.intrinsics.definition import WORD, CodegenContext, Intrinsic
from nestjit.backend.intrinsics.words import STATUS, call_indirect, create_frame, fail_if_nonzero
from nestjit.backend.library import Optimization
from nestjit.loop_ir.ast import VectorType


class KernelKind(Enum):
    EMITTED = auto()
    """Part of one compiled function, and unloaded with it. The other kinds stay loaded until the process exits."""
    RESIDENT = auto()
    LAUNCHER = auto()
    """Has a `numba.prange`, and is compiled with `parallel=True`."""
    PYTHON_ENTRY = auto()
    """A `PyCFunction` that runs without the GIL. Takes its `self` as an integer, its tuple, and the thread state."""


class Kernel:
    """A function whose parameters are integers, unless they are annotated with a scalar type."""

    def __init__(
        self, function: Callable[..., None], kind: KernelKind, optimization: Optimization = Optimization.FULL
    ) -> None:
        assert isinstance(function, FunctionType)
        self.function, self.name, self.kind = function, function.__name__, kind
        self.optimization = optimization

    def __call__(self, *arguments: object) -> None:
        raise TypeError(f"{self.name} can only be called from a kernel")

    @cached_property
    def parameter_types(self) -> list[VectorType | type]:
        code, annotations = self.function.__code__, self.function.__annotations__
        annotated = (annotations.get(name) for name in code.co_varnames[: code.co_argcount])
        return [type_ if isinstance(type_, VectorType) else int for type_ in annotated]

    def _get_referenced_globals(self) -> list[object]:
        namespace, names = self.function.__globals__, self.function.__code__.co_names
        for name in names:
            if isinstance(namespace.get(name), LazyImportType):  # Numba reads the dictionary, which resolves none.
                namespace[name] = namespace[name].resolve()
        return [namespace.get(name, name) for name in names]

    @cached_property
    def callees(self) -> list[Kernel]:
        references = (
            reference
            for value in self._get_referenced_globals()
            for reference in (value.callees if isinstance(value, Intrinsic) else [value])
        )
        return [reference for reference in references if isinstance(reference, Kernel)]

    @cached_property
    def symbol(self) -> str:
        """The name of the machine code. Kernels that differ only in the names of their locals share it."""
        code = self.function.__code__
        references = [
            value.symbol if isinstance(value, Kernel) else getattr(value, "__name__", value)
            for value in (*self._get_referenced_globals(), *self.callees)
        ]
        options = self.parameter_types, self.kind, self.optimization
        key = compute_environment_key(), code.co_code, code.co_consts, references, options
        return f"nestjit_{hashlib.sha256(repr(key).encode()).hexdigest()[:32]}"

    def emit_address(self, builder: ir.IRBuilder) -> ir.Value:
        function = compat.get_or_insert_function(builder.module, ir.FunctionType(STATUS, [WORD, WORD]), self.symbol)
        return builder.ptrtoint(function, WORD)

    def emit_call(self, context: CodegenContext, *arguments: Any) -> None:
        emit_kernel_call(context, self.emit_address(context.builder), *arguments)


def emit_kernel_call(context: CodegenContext, address: ir.Value, first: Any, *others: Any) -> None:
    """Emit a call that passes `others` in a frame on the stack, and that propagates a failure."""
    fail_if_nonzero.build(context, call_indirect.build(context, address, first, create_frame(context, others)))


def sort_callees_first(kernels: Sequence[Kernel]) -> list[Kernel]:
    """Return `kernels` and their transitive callees in post-order, with one kernel for each symbol."""
    ordered: dict[str, Kernel] = {}

    def visit_kernel(current: Kernel) -> None:
        if current.symbol not in ordered:
            for callee in current.callees:
                visit_kernel(callee)
            ordered[current.symbol] = current

    for root in kernels:
        visit_kernel(root)
    return list(ordered.values())


kernel = partial(Kernel, kind=KernelKind.EMITTED)
compact_kernel = partial(kernel, optimization=Optimization.NO_UNROLLING)
vector_kernel = partial(kernel, optimization=Optimization.BASIC)
large_kernel = partial(kernel, optimization=Optimization.NO_LOOP_PASSES)
cold_kernel = partial(kernel, optimization=Optimization.MINIMAL)
resident_kernel = partial(Kernel, kind=KernelKind.RESIDENT, optimization=Optimization.BASIC)
launcher = partial(Kernel, kind=KernelKind.LAUNCHER)
python_entry = partial(Kernel, kind=KernelKind.PYTHON_ENTRY, optimization=Optimization.BASIC)


class _KernelType(types.Callable):  # type: ignore[misc]
    """The type of all kernels, whose value is an address. Numba never frees a type, so none may refer to a kernel."""

    def get_call_type(self, context: Any, arguments: Sequence[Any], keywords: object) -> Any:
        return compat.signature(types.none, *arguments)

    def get_call_signatures(self) -> tuple[list[object], bool]:
        return [], True

    def get_impl_key(self, signature: object) -> object:
        return self


KERNEL_TYPE = _KernelType("kernel")
register_model(_KernelType)(lambda manager, type_: models.PrimitiveModel(manager, type_, WORD))
typeof_impl.register(Kernel)(lambda value, _: KERNEL_TYPE)
compat.lower_constant(_KernelType)(lambda context, builder, type_, value: value.emit_address(builder))
