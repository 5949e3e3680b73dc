"""Selecting the first records of a row, with a binary heap whose root is the last of those selected so far."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from nestjit.ir.index import ZERO, Index, maximum, minimum
from nestjit.ir.types import I64
from nestjit.loop_ir.ast import AllLanes, Assign, Condition, Expr, Load, While
from nestjit.loop_ir.builder import FALSE, build_apply, build_constant
from nestjit.lowering.ops.linalg_ext.loops import LoopBuilder, get_lane_access
from nestjit.lowering.ops.linalg_ext.sources import Row

_FILTER_LANE_COUNT = 8

type _Record = Sequence[Expr]
"""A value and its index. Of two equivalent values, the one with the smaller index comes first."""
type Precedes = Callable[[Expr, Expr, Expr | None], Expr]
"""Returns whether a value precedes another, with the third argument as the result for a tie.

If that is None, the second value is a vector of candidates, and a false result is always allowed.
"""


class Heap:
    def __init__(self, loops: LoopBuilder, values: Row, indices: Row, size: Index, precedes: Precedes) -> None:
        """Build a heap in the rows `values` and `indices`, which hold `size` records."""
        self._loops, self._lowering, self._size, self._precedes = loops, loops.lowering, size, precedes
        self._rows = values, indices
        with loops.emit_for(0, size // 2) as step:
            parent = size // 2 - 1 - step
            self._emit_sift_down(self._read_record(parent), parent, size)

    def _read_record(self, index: Index) -> _Record:
        return [self._lowering.materialize_expr(row.read_element(index)) for row in self._rows]

    def _write_record(self, index: Index, record: _Record) -> None:
        for row, element in zip(self._rows, record):
            self._loops.store_lanes(row, index, element)

    def _emit_precedes(self, lhs: _Record, rhs: _Record) -> Expr:
        return self._precedes(lhs[0], rhs[0], build_apply("cmpi_slt", lhs[1], rhs[1]))

    def _emit_sift_down(self, record: _Record, root: Index, size: Index) -> None:
        """Replace the element at `root` by `record`, and restore the order of the first `size` elements."""
        loops, lowering = self._loops, self._lowering
        hole = loops.create_variable("hole", build_constant(I64, root))
        with lowering.enter_region() as condition_body:
            parent = loops.define_index("parent", hole)
            left, right = (minimum(parent * 2 + side, maximum(size - 1, 0)) for side in (1, 2))
            is_right_later = self._emit_precedes(self._read_record(left), self._read_record(right))
            later_child = build_apply("select", is_right_later, build_constant(I64, right), build_constant(I64, left))
            child = loops.define_index("child", later_child)
            child_record = self._read_record(child)
            has_child = build_apply("cmpi_slt", build_constant(I64, parent * 2 + 1), build_constant(I64, size))
            should_descend = AllLanes(build_apply("andi", has_child, self._emit_precedes(record, child_record)))
        with lowering.enter_region() as body:
            self._write_record(parent, child_record)
            lowering.emit(Assign(hole, build_constant(I64, child)))
        lowering.emit(While(tuple(condition_body), should_descend, tuple(body)))
        self._write_record(parent, record)

    def emit_insertions(self, values: Row, indices: Row | None, start: Index, stop: Index, *, can_filter: bool) -> None:
        """Offer the records from `start` to `stop`. Without `indices`, the index of a value is its position.

        If `can_filter`, the comparison accepts vectors, and one test rejects most vectors of `values`.
        """
        loops, lowering = self._loops, self._lowering
        with loops.emit_for(0, (stop - start).ceildiv(_FILTER_LANE_COUNT), hint="block") as block:
            offset, length = loops.get_block_range(block, _FILTER_LANE_COUNT, stop - start)
            first = start + offset
            is_rejected = self._emit_filter(values, first, length) if can_filter else FALSE
            with loops.emit_if(is_rejected, negate=True), loops.emit_for(first, first + length) as position:
                index = (
                    indices.read_element(position)
                    if indices
                    else build_constant(self._rows[1].source.element, position)
                )
                record = [lowering.materialize_expr(element) for element in (values.read_element(position), index)]
                with loops.emit_if(AllLanes(self._emit_precedes(record, self._read_record(ZERO)))):
                    self._emit_sift_down(record, ZERO, self._size)

    def _emit_filter(self, values: Row, start: Index, length: Index) -> Condition:
        """Return a sufficient condition for the root to precede `length` values from `start`."""
        active_lanes = None if length == _FILTER_LANE_COUNT else length
        lanes = Load(replace(get_lane_access(values, start, _FILTER_LANE_COUNT), active_lanes=active_lanes))
        return AllLanes(self._precedes(self._read_record(ZERO)[0], lanes, None))

    def emit_extraction(self, targets: Mapping[int, Row]) -> None:
        """Write the values to `targets[0]` and the indices to `targets[1]`, in order. Either may be absent."""
        with self._loops.emit_for(0, self._size) as step:
            last, root = self._size - 1 - step, self._read_record(ZERO)
            for position, target in targets.items():
                self._loops.store_lanes(target, last, root[position])
            self._emit_sift_down(self._read_record(last), ZERO, last)
