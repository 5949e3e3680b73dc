"""Running a function on the interpreter with instrumented handlers."""

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from nestjit.ir.core import Op
from nestjit.ir.dtypes import Array
from nestjit.ir.errors import ExecutionError
from nestjit.ir.types import MemRefType
from nestjit.reference.frame import Frame, Handler, Results
from nestjit.reference.interpreter import Interpreter
from nestjit.reference.memory import copy_to_layout
from nestjit.semantics.arguments import Externs, convert_arguments
from nestjit.support.program_output import redirect_output

type Instrument = Callable[[Op, Handler], Handler]
"""Returns the handler that replaces the given handler of an op."""


class UndefinedBehaviorError(ExecutionError):
    """A call whose outputs MLIR does not define, although nestjit does."""

    @classmethod
    def from_op(cls, op: Op, description: str) -> UndefinedBehaviorError:
        return cls(f"undefined behavior: {description}", op.location)


class OpLimitError(Exception):
    """A run has exceeded its `max_op_count`."""


def describe_op(op: Op) -> str:
    return f"{op.name} at {op.location}" if op.location else op.name


@dataclass(frozen=True)
class Observation:
    """The observable behavior of one run."""

    outputs: dict[str, Array]
    """The results, the memref arguments and the printed text, by description."""
    op_count: int
    max_dynamic_size: int
    """The largest element count of a result of an op with dynamic sizes."""


class _InstrumentedInterpreter(Interpreter):
    def __init__(self, function: Op, externs: Externs, instruments: Sequence[Instrument], max_op_count: float) -> None:
        self._instruments, self._max_op_count, self.op_count = instruments, max_op_count, 0
        self.max_dynamic_size = 0
        super().__init__(function, externs, {})

    def _resolve_handler(self, op: Op) -> Handler:
        handler = super()._resolve_handler(op)
        for instrument in self._instruments:
            handler = instrument(op, handler)
        if op.get_values("dynamic_sizes"):
            handler = self._instrument_size(handler)
        return handler if op.next else self._instrument_op_count(handler, sum(1 for _ in op.block))

    def _instrument_size(self, handler: Handler) -> Handler:
        def record_size(op: Op, frame: Frame) -> Results:
            results = handler(op, frame)
            self.max_dynamic_size = max(self.max_dynamic_size, results[0].size)
            return results

        return record_size

    def _instrument_op_count(self, handler: Handler, block_size: int) -> Handler:
        def count_block(op: Op, frame: Frame) -> Results:
            self.op_count += block_size
            if self.op_count > self._max_op_count:
                raise OpLimitError
            return handler(op, frame)

        return count_block


@dataclass(frozen=True)
class Runner:
    """Runs `function` repeatedly, each time on new copies of the memref arguments and with new globals."""

    function: Op
    arguments: Sequence[Array]
    externs: Externs

    def run(self, instruments: Sequence[Instrument] = (), max_op_count: float = math.inf) -> Observation:
        arguments, memref_indices = list(self.arguments), []
        for index, (parameter, argument) in enumerate(zip(self.function.body.arguments, self.arguments)):
            if isinstance(parameter.type, MemRefType) and np.ndim(argument) == parameter.type.rank:
                arguments[index] = copy_to_layout(np.asarray(argument), parameter.type)
                memref_indices.append(index)
        interpreter = _InstrumentedInterpreter(self.function, self.externs, instruments, max_op_count)
        printed: list[str] = []
        with redirect_output(printed.append):
            results = interpreter(convert_arguments(self.function, arguments))
        outputs = {f"result {index}": result for index, result in enumerate(results)}
        outputs |= {f"argument {index}": arguments[index] for index in memref_indices}
        outputs["the printed text"] = np.array(re.sub(r"base@ = 0x\w+", "", "".join(printed)))
        return Observation(outputs, interpreter.op_count, interpreter.max_dynamic_size)
