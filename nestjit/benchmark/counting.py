"""Counting the work of one call of the untransformed program, with the profiler's counters."""

import time
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

from nestjit.analysis.functions import find_function
from nestjit.benchmark.inputs import copy_arguments
from nestjit.benchmark.profile import profile_call
from nestjit.benchmark.work import Work
from nestjit.compiler.dispatcher import Dispatcher
from nestjit.compiler.options import CompileOptions
from nestjit.dialects import lookup_symbol
from nestjit.ir.attributes import DenseElements, SymbolRef
from nestjit.ir.core import Op
from nestjit.ir.dtypes import Array
from nestjit.ir.errors import UnsupportedError
from nestjit.ir.index import ZERO, Index, Symbol
from nestjit.ir.types import F64, FloatType, ShapedType, get_byte_size, get_element_type, get_shape
from nestjit.loop_ir.ast import Count, Let, Program
from nestjit.loop_ir.walk import find_nodes
from nestjit.loop_opt.instrumentation import instrument_program
from nestjit.lowering.program import lower_program
from nestjit.semantics.arguments import Externs


class _Counters(NamedTuple):
    """Counter values, summed over all loop nests."""

    flop_count: int
    byte_count: int
    integer_op_count: int


class WorkCounter:
    def __init__(self, module: Op, name: str, externs: Externs | None) -> None:
        self._module, self._name, self._externs = module, name, externs
        self._function = find_function(module, name)

    def count_work(self, arguments: Sequence[Array], outputs: Sequence[Array]) -> Work | None:
        """Return the work of one call, or None if the function cannot be lowered. `outputs` start with the results."""
        try:
            counters = self._evaluate_counters(arguments) or self._measure_counters(arguments)
        except UnsupportedError:
            return None
        ops = _collect_reachable_ops(self._function)
        output_bytes = sum(array.nbytes for array in outputs[: len(self._function.body.terminator.operands)])
        input_bytes = sum(
            array.nbytes for array, value in zip(arguments, self._function.body.arguments) if value.is_used
        )
        constants = (
            attribute for op in ops for attribute in op.attributes.values() if isinstance(attribute, DenseElements)
        )
        footprint_bytes = (
            output_bytes + input_bytes + sum(len(constant.data) for constant in constants if not constant.is_splat)
        )
        # A gather or a slice may access only a small subset of its source.
        byte_count = max(output_bytes, min(footprint_bytes, counters.byte_count))

        types = {value.type for op in ops for value in (*op.operands, *op.results)}
        if counters.integer_op_count > counters.flop_count:
            element_sizes = (get_byte_size(type_.element) for type_ in types if isinstance(type_, ShapedType))
            return Work(counters.integer_op_count, byte_count, f"i{8 * min(element_sizes, default=8)}")
        float_types = {element for element in map(get_element_type, types) if isinstance(element, FloatType)}
        return Work(counters.flop_count, byte_count, "f64" if float_types == {F64} else "f32")

    @cached_property
    def _instrumented(self) -> tuple[Program, list[Symbol]]:
        """The instrumented program, and the symbols of its arguments' dynamic sizes, in order."""
        function = find_function(self._module.clone(), self._name)
        program, linkage = lower_program(function, has_externs=bool(self._externs))
        parameters = program.functions[-1].parameters
        size_symbols = [
            parameter
            for parameter in parameters
            if isinstance(parameter, Symbol) and parameter in linkage.argument_sizes
        ]
        return instrument_program(program)[0], size_symbols

    def _evaluate_counters(self, arguments: Sequence[Array]) -> _Counters | None:
        """Evaluate the counters from the shapes of `arguments`, or return None if they depend on more than shapes.

        This avoids compiling the program again, which takes seconds for a model.
        """
        program, symbols = self._instrumented
        body = program.functions[-1].body
        counts = [statement for statement in body if isinstance(statement, Count)]
        if len(counts) < len(find_nodes([function.body for function in program.functions], Count)):
            return None
        shapes = (
            (get_shape(value.type), array.shape) for value, array in zip(self._function.body.arguments, arguments)
        )
        sizes = [
            size
            for declared_shape, shape in shapes
            for static_size, size in zip(declared_shape, shape)
            if static_size is None
        ]
        bindings = dict(zip(symbols, map(Index.from_value, sizes), strict=True))
        for let in body:
            if isinstance(let, Let) and isinstance(let.target, Symbol) and isinstance(let.value, Index):
                bindings[let.target] = let.value.substitute(bindings)
        totals = [
            sum((getattr(count, name).substitute(bindings) for count in counts), ZERO) for name in _Counters._fields
        ]
        return (
            None if any(total.constant is None for total in totals) else _Counters(*(total.offset for total in totals))
        )

    @cached_property
    def _as_written_dispatcher(self) -> Dispatcher:
        return Dispatcher(self._module, self._name, CompileOptions("as-written"), self._externs)

    def _measure_counters(self, arguments: Sequence[Array]) -> _Counters:
        if not hasattr(time, "clock_gettime"):
            raise UnsupportedError("profiling counters require clock_gettime, which is unavailable on Windows")
        rows = profile_call(self._as_written_dispatcher, copy_arguments(self._function, arguments)).rows
        return _Counters(
            sum(row.flops for row in rows), sum(row.bytes for row in rows), sum(row.integer_ops for row in rows)
        )


def _collect_reachable_ops(function: Op) -> list[Op]:
    """Return the ops of `function`, and of the functions and globals that it references transitively."""
    symbols, ops = [function], list[Op]()
    for symbol in symbols:
        for op in symbol.walk():
            ops.append(op)
            names = (attribute.name for attribute in op.attributes.values() if isinstance(attribute, SymbolRef))
            symbols += [
                referenced for name in names if (referenced := lookup_symbol(op, name)) and referenced not in symbols
            ]
    return ops
