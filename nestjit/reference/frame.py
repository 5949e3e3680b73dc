"""The activation frame of a function: its SSA values, and the dispatch loop that runs a block.

A scalar is a NumPy scalar or, in a vectorized body, an array with one lane per iteration. A memref is a view of its
buffer. A tensor is an array that is writable only while a single value owns it, so the last use of that value can
update it in place.
"""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from nestjit.ir.core import Block, Op, Value
from nestjit.ir.dtypes import Array
from nestjit.ir.errors import ArgumentError, ExecutionError
from nestjit.ir.types import TensorType
from nestjit.reference.lifetimes import Lifetimes

Results = Sequence[Any]
Handler = Callable[[Op, "Frame"], Results]
"""Runs an op and returns its results. For a terminator, it returns the yielded values."""
Extern = Callable[[Op, Sequence[Array]], Results]

HANDLERS: dict[str, Handler] = {}


def register_op_handler(*op_names: str) -> Callable[[Handler], Handler]:
    """Return a decorator that registers a function as the handler of the ops `op_names`."""

    def register_handler(handler: Handler) -> Handler:
        HANDLERS.update(dict.fromkeys(op_names, handler))
        return handler

    return register_handler


class SizeMismatchError(Exception):
    """A mismatch of dynamic sizes. `Frame.run_block` converts it to an `ArgumentError` at the op's location."""


class FaultError(Exception):
    """A run-time fault. `Frame.run_block` converts it to an `ExecutionError` at the op's location."""


@dataclass
class Program:
    """The state that all calls of an interpreted function share."""

    globals: dict[str, Array]
    """The memory of each `memref.global` that has been used, by name."""
    externs: dict[Op, Extern] = field(default_factory=dict)
    """The implementation for each op that calls an extern."""
    dispatch_tables: dict[Block, list[tuple[Op, Handler]]] = field(default_factory=dict)
    lifetimes: Lifetimes = field(default_factory=Lifetimes)
    _cache: dict[Hashable, Any] = field(default_factory=dict)

    def memoize[Argument: Hashable, Result](self, compute: Callable[[Argument], Result], argument: Argument) -> Result:
        """Return `compute(argument)`, which is computed only on the first call."""
        key = compute, argument
        if key not in self._cache:
            self._cache[key] = compute(argument)
        result: Result = self._cache[key]
        return result


@dataclass
class Frame:
    program: Program
    entry_argument_indices: Mapping[Value, int]
    """For each memref parameter that is a view of an argument of the entry function, the index of that argument."""
    call_depth: int = 0
    values: dict[Value, Array] = field(default_factory=dict)
    linalg_indices: Sequence[Array] = ()
    """The induction variables of the linalg op whose body is running."""
    lane_shape: tuple[int, ...] = ()
    """The lane count of each enclosing vectorized scf or affine loop, innermost first."""

    def run_block(
        self, block: Block, arguments: Iterable[Any] = (), skipped_ops: frozenset[Op] = frozenset()
    ) -> Results:
        """Run the ops of `block` except `skipped_ops`, and return the results of the last op that runs."""
        values, dead_values = self.values, self.program.lifetimes.dead_after
        values.update(zip(block.arguments, arguments))
        results: Results = ()
        for op, handler in self.program.dispatch_tables[block]:
            if op in skipped_ops:
                continue
            try:
                results = handler(op, self)
            except SizeMismatchError as error:
                raise ArgumentError(f"size mismatch in {op.name}: {error}", op.location) from None
            except FaultError as error:
                raise ExecutionError(str(error), op.location) from None
            except MemoryError:
                raise ExecutionError(f"cannot allocate the memory for {op.name}", op.location) from None
            values.update(zip(op.results, results))
            for value in dead_values[op]:
                values.pop(value, None)
        return results

    def get_operand(self, op: Op, group: str) -> Array:
        """Return the operand `group` for reading. If a result will alias the operand, use `share_operand`."""
        return self.values[op.get_operand(group)]

    def get_operands(self, op: Op, group: str) -> list[Array]:
        return [
            self.values[item] if isinstance(item, Value) else _create_index(item) for item in op.get_mixed_values(group)
        ]

    def get_integer_operands(self, op: Op, group: str) -> list[int]:
        return [int(self.values[item]) if isinstance(item, Value) else item for item in op.get_mixed_values(group)]

    def is_borrowed(self, op: Op, value: Value) -> bool:
        """Return whether `value` is a tensor that an op after `op` may still update in place."""
        is_writable = isinstance(value.type, TensorType) and self.values[value].flags.writeable
        return is_writable and value not in self.program.lifetimes.movable_operands[op]

    def share_operand(self, op: Op, value: Value) -> Array:
        """Return the operand `value` for a result to alias. A borrowed tensor becomes read-only."""
        if self.is_borrowed(op, value):
            self.values[value].flags.writeable = False
        return self.values[value]

    def share_operands(self, op: Op, group: str) -> list[Array]:
        return [self.share_operand(op, value) for value in op.get_values(group)]

    def get_writable_operand(self, op: Op, value: Value) -> Array:
        """Return the operand `value` for writing: a memref itself, or a uniquely owned tensor, copied if necessary."""
        array = self.values[value]
        if isinstance(value.type, TensorType):
            return array if array.flags.writeable and not self.is_borrowed(op, value) else np.array(array, order="C")
        if not array.flags.writeable:
            raise FaultError(f"{op.name} writes to a constant global")
        return array


def _create_index(number: int) -> Any:
    return np.int64(number)


def create_read_only_view(array: Array) -> Array:
    view = array.view()
    view.flags.writeable = False
    return view


def require_shape(array: Array, expected_shape: Sequence[int | None], description: str) -> None:
    """Raise `SizeMismatchError` unless `array` has `expected_shape`, in which None matches any size."""
    if array.ndim != len(expected_shape) or any(
        size not in (None, actual_size) for size, actual_size in zip(expected_shape, array.shape)
    ):
        expected = str(tuple(expected_shape)).replace("None", "?")
        raise SizeMismatchError(f"{description} has shape {array.shape}, expected {expected}")
