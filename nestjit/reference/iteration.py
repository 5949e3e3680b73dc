"""The iterations of an scf or affine loop: one at a time, or vectorized if they provably access disjoint memory."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from nestjit.dialects import Trait, has_trait
from nestjit.ir.affine import AffineMap, Dim, Sym
from nestjit.ir.core import Op, Value
from nestjit.reference.frame import FaultError, Frame
from nestjit.reference.lanes import MAX_LANES, is_vectorizable_op
from nestjit.reference.memory import is_non_overlapping

_BOUNDED_LOOPS = Trait.COUNTED_LOOP.op_names | Trait.PARALLEL_LOOP.op_names
_EXTRA_VECTORIZABLE_OPS = _BOUNDED_LOOPS | Trait.STORE.op_names | Trait.TERMINATOR.op_names
_MIN_LANES = 4


def create_loop_range(lower: int, upper: int, step: int) -> range:
    if lower >= upper:
        return range(0)
    if step <= 0:
        raise FaultError(f"loop step must be positive, got {step}")
    return range(lower, upper, step)


def iter_loop_iterations(loop: Op, frame: Frame, ranges: Sequence[range]) -> Iterator[tuple[Any, ...]]:
    """Yield the induction variables for each run of the body of `loop`. A vectorized one adds a leading lane axis."""
    independence = frame.program.memoize(_analyze_independence, loop)
    parallel_dimensions = independence.parallel_dimensions if independence.has_disjoint_memrefs(frame) else frozenset()

    def iter_dimensions(dimension_count: int) -> Iterator[tuple[Any, ...]]:
        if not dimension_count:
            yield ()
            return
        loop_range = ranges[dimension_count - 1]
        for outer_indices in iter_dimensions(dimension_count - 1):
            lane_count = MAX_LANES // math.prod(frame.lane_shape) if dimension_count - 1 in parallel_dimensions else 1
            if len(loop_range[:lane_count]) < _MIN_LANES:
                yield from ((*outer_indices, _wrap_index(number)) for number in loop_range)
                continue
            outer_lane_shape, remaining_range = frame.lane_shape, loop_range
            while chunk := remaining_range[:lane_count]:
                frame.lane_shape, remaining_range = (len(chunk), *outer_lane_shape), remaining_range[lane_count:]
                yield (
                    *outer_indices,
                    (chunk.start + chunk.step * np.arange(len(chunk))).reshape(-1, *[1] * len(outer_lane_shape)),
                )
            frame.lane_shape = outer_lane_shape

    return iter_dimensions(len(ranges)) if all(ranges) else iter(())


def _wrap_index(number: int) -> np.int64:
    """Wrap `number` to int64, because an unsigned loop may exceed the maximum signed index."""
    return np.int64(number if number < 1 << 63 else number - (1 << 64))


@dataclass(frozen=True)
class _LoopIndependence:
    parallel_dimensions: frozenset[int] = frozenset()
    """The loop dimensions whose iterations are independent, provided that the memrefs are disjoint."""
    written_memrefs: frozenset[Value] = frozenset()
    accessed_memrefs: frozenset[Value] = frozenset()

    def has_disjoint_memrefs(self, frame: Frame) -> bool:
        """Return whether each written memref overlaps neither itself nor another accessed memref."""
        arrays = frame.values
        return all(
            is_non_overlapping(arrays[memref])
            if accessed_memref is memref
            else not np.may_share_memory(arrays[memref], arrays[accessed_memref])
            for memref in self.written_memrefs
            for accessed_memref in self.accessed_memrefs
        )


def _analyze_independence(loop: Op) -> _LoopIndependence:
    """Find the dimensions of `loop` whose induction variable is one subscript of every access to a written memref."""
    body_ops = list(loop.body.walk())
    if loop.results or not all(is_vectorizable_op(op, _EXTRA_VECTORIZABLE_OPS) for op in body_ops):
        return _LoopIndependence()
    subscripts: dict[Value, list[list[Value | None]]] = {}
    for op in body_ops:
        if (is_load := has_trait(op, Trait.LOAD)) or has_trait(op, Trait.STORE):
            subscripts.setdefault(op.get_operand("source" if is_load else "dest"), []).append(_get_subscripts(op))
    written_memrefs = frozenset(op.get_operand("dest") for op in body_ops if has_trait(op, Trait.STORE))

    def is_subscript_of_all_writes(induction_variable: Value) -> bool:
        return all(
            any(set(column) == {induction_variable} for column in zip(*subscripts[memref]))
            for memref in written_memrefs
        )

    parallel_dimensions = (
        dimension
        for dimension, induction_variable in enumerate(loop.body.arguments)
        if written_memrefs
        and is_subscript_of_all_writes(induction_variable)
        and not _may_affect_loop_bounds(induction_variable, body_ops)
    )
    return _LoopIndependence(frozenset(parallel_dimensions), written_memrefs, frozenset(subscripts))


def _get_subscripts(access: Op) -> list[Value | None]:
    """Return each subscript of `access` as an SSA value, or None where it is a compound expression or a constant."""
    indices = access.get_values("indices")
    if not has_trait(access, Trait.AFFINE_MAP_ACCESS):
        return list(indices)
    map_ = access.get_attribute("map", AffineMap)
    return [
        indices[result.position + map_.dim_count * isinstance(result, Sym)] if isinstance(result, Dim | Sym) else None
        for result in map_.results
    ]


def _may_affect_loop_bounds(induction_variable: Value, body_ops: Sequence[Op]) -> bool:
    """Return whether the bounds of a loop in `body_ops` may depend on `induction_variable`, so lanes diverge."""
    varying_values = {induction_variable}
    for op in body_ops:
        if op.name in _BOUNDED_LOOPS:
            if varying_values.intersection(
                value for group in op.groups if group != "inits" for value in op.get_values(group)
            ):
                return True
            if has_trait(op, Trait.COUNTED_LOOP):
                varying_values.update(op.body.arguments[1:])
        if op.blocks or varying_values.intersection(op.operands):
            varying_values.update(op.results)
    return False
