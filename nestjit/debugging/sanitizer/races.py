"""Detection of data races, with shadow memory that holds the first access of each kind to each element."""

from collections.abc import Sequence, Set
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.lib.array_utils import byte_bounds

from nestjit.analysis.loops import get_induction_variables
from nestjit.debugging.sanitizer.accesses import Access, AccessKind, has_accesses, iter_accesses
from nestjit.debugging.sanitizer.allocation_map import AllocationMap
from nestjit.debugging.sanitizer.execution import UndefinedBehaviorError, describe_op
from nestjit.debugging.sanitizer.race_freedom import get_shared_outputs
from nestjit.dialects import Trait, has_trait
from nestjit.ir.core import Op, Value
from nestjit.ir.dtypes import Array
from nestjit.ir.types import MemRefType
from nestjit.reference.allocations import find_memory_owner
from nestjit.reference.frame import Frame, Handler, Results
from nestjit.reference.memory import create_slice_view

_TIMESTAMP_DTYPE = np.dtype(np.int32)


@dataclass
class _ActiveLoop:
    op: Op
    start_timestamp: int
    iteration_timestamp: int = 0
    """An access with a timestamp from `start_timestamp` up to this one belongs to an earlier iteration."""
    iteration: Sequence[Array] = ()


class _Event(NamedTuple):
    op: Op
    iterations: list[Sequence[Array]]
    """The induction variables of each active loop, outermost first."""


class Shadow:
    """The timestamps for one allocation, by the depth of the parallel loop and the kind of access."""

    def __init__(self, owner: Array) -> None:
        (self._start, end), self._element_size = byte_bounds(owner), owner.itemsize
        self._size = (end - self._start) // owner.itemsize
        self.timestamps: dict[tuple[int, AccessKind], Array] = {}

    def create_view(self, depth: int, kind: AccessKind, memory: Array) -> Array:
        """Return the timestamps of `memory`. The extra last axis is for a `memref.view`, whose elements are wider."""
        if (depth, kind) not in self.timestamps:
            self.timestamps[depth, kind] = np.zeros(self._size, _TIMESTAMP_DTYPE)
        offset, *strides = (
            byte_count // self._element_size * _TIMESTAMP_DTYPE.itemsize
            for byte_count in (memory.ctypes.data - self._start, *memory.strides, self._element_size)
        )
        shape = *memory.shape, memory.itemsize // self._element_size
        return np.ndarray(shape, _TIMESTAMP_DTYPE, self.timestamps[depth, kind], offset, strides)


class RaceDetector:
    """The instrumentation of the parallel loops `loops` for one run.

    The interpreter vectorizes only independent iterations, so one run of a body counts as one iteration.
    """

    def __init__(self, loops: Set[Op]) -> None:
        self._loops, self._active_loops = loops, list[_ActiveLoop]()
        self._shadows = AllocationMap[Shadow]()
        self._events: list[_Event | None] = [None]
        """The index is the timestamp. Zero stands for no access."""
        self._iteration_timestamps: dict[Op, int] = {}
        self._tensor_memory: dict[tuple[int, Value], Array] = {}
        """Placeholder memory for each shared output of an `scf.forall` and its slices, by call depth and value."""

    def instrument(self, op: Op, handler: Handler) -> Handler:
        if op in self._loops:
            handler = self._instrument_loop(handler)
        elif op.name == "tensor.extract_slice" and self._is_shared(op.get_operand("source")):
            handler = self._instrument_slice(handler)
        elif has_accesses(op) and any(map(self._is_shared, op.operands)):
            handler = self._instrument_accesses(handler)
            if op.name == "tensor.parallel_insert_slice" and self._is_shared(op.get_operand("dest")):
                handler = self._instrument_insertion(handler)
        if (loop := op.parent_op) and loop in self._loops and op is next(iter(op.block)):
            handler = self._instrument_iteration(handler, get_induction_variables(loop))
        return handler

    def _is_shared(self, value: Value) -> bool:
        if isinstance(value.type, MemRefType):
            return True
        while value.producer and has_trait(value.producer, Trait.EXTRACT_SLICE):
            value = value.producer.get_operand("source")
        loop = value.block.parent_op
        return loop is not None and loop in self._loops and value in get_shared_outputs(loop)

    def _instrument_loop(self, handler: Handler) -> Handler:
        def run_loop(op: Op, frame: Frame) -> Results:
            for output, init in zip(get_shared_outputs(op), op.get_values("inits")):
                self._tensor_memory[frame.call_depth, output] = np.empty(frame.values[init].shape, np.int8)
            self._active_loops.append(_ActiveLoop(op, len(self._events)))
            results = handler(op, frame)
            self._active_loops.pop()
            return results

        return run_loop

    def _instrument_iteration(self, handler: Handler, induction_variables: Sequence[Value]) -> Handler:
        def run_first_op(op: Op, frame: Frame) -> Results:
            loop = self._active_loops[-1]
            loop.iteration = [frame.values[variable] for variable in induction_variables]
            loop.iteration_timestamp = len(self._events)
            self._iteration_timestamps.clear()
            return handler(op, frame)

        return run_first_op

    def _instrument_slice(self, handler: Handler) -> Handler:
        def run_slice(op: Op, frame: Frame) -> Results:
            source = self._tensor_memory[frame.call_depth, op.get_operand("source")]
            view = create_slice_view(op, frame, source, op.result.shaped_type)
            self._tensor_memory[frame.call_depth, op.result] = view
            return handler(op, frame)

        return run_slice

    def _instrument_accesses(self, handler: Handler) -> Handler:
        def run_access(op: Op, frame: Frame) -> Results:
            def get_memory(value: Value) -> Array | None:
                if isinstance(value.type, MemRefType):
                    return frame.values[value]
                return self._tensor_memory.get((frame.call_depth, value))

            results = handler(op, frame)
            if self._active_loops:
                for access in iter_accesses(op, frame, get_memory):
                    self._record_access(op, access)
            return results

        return run_access

    def _instrument_insertion(self, handler: Handler) -> Handler:
        def run_insertion(op: Op, frame: Frame) -> Results:
            dest, source = op.get_operand("dest"), op.get_operand("source")
            old_elements = create_slice_view(op, frame, frame.values[dest], source.shaped_type).copy()
            results = handler(op, frame)
            memory = create_slice_view(op, frame, self._tensor_memory[frame.call_depth, dest], source.shaped_type)
            # Fused tiles with halos insert equal values into their overlap, and then the order does not matter.
            new_elements = frame.values[source]
            is_changed = (old_elements != new_elements) & ~(np.isnan(old_elements) & np.isnan(new_elements))
            self._record_access(op, Access("writes", memory, (is_changed,)))
            self._record_access(op, Access("writes", memory), should_check=False)
            return results

        return run_insertion

    def _record_access(self, op: Op, access: Access, *, should_check: bool = True) -> None:
        kind, memory, subscript = access
        if not memory.size:
            return
        if op not in self._iteration_timestamps:
            self._iteration_timestamps[op] = len(self._events)
            self._events.append(_Event(op, [loop.iteration for loop in self._active_loops]))
        owner = find_memory_owner(memory)
        if (shadow := self._shadows.get(owner)) is None:
            self._shadows.set(owner, shadow := Shadow(owner))
        for depth, loop in enumerate(self._active_loops):
            for other_depth, other_kind in shadow.timestamps if should_check else ():
                if other_depth == depth and (other_kind != kind or kind == "writes"):
                    timestamps = shadow.create_view(depth, other_kind, memory)[subscript]
                    is_conflict = (timestamps >= loop.start_timestamp) & (timestamps < loop.iteration_timestamp)
                    if is_conflict.any():
                        raise self._create_error(op, kind, depth, int(timestamps[is_conflict][0]), other_kind)
            view = shadow.create_view(depth, kind, memory)
            timestamps = view[subscript]
            view[subscript] = np.where(timestamps < loop.start_timestamp, self._iteration_timestamps[op], timestamps)

    def _create_error(
        self, op: Op, kind: AccessKind, depth: int, other_timestamp: int, other_kind: AccessKind
    ) -> UndefinedBehaviorError:
        loop, other = self._active_loops[depth], self._events[other_timestamp]
        assert other is not None
        return UndefinedBehaviorError.from_op(
            op,
            f"data race in {describe_op(loop.op)}: {op.name} in iteration {_format_iteration(loop.iteration)} {kind} "
            f"an element that {describe_op(other.op)} {other_kind} in iteration "
            f"{_format_iteration(other.iterations[depth])}",
        )


def _format_iteration(induction_variables: Sequence[Array]) -> str:
    """Format `induction_variables`, with `*` for a vectorized one."""
    return f"({', '.join('*' if np.ndim(variable) else str(variable) for variable in induction_variables)})"
