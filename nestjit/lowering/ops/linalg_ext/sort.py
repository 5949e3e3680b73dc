"""Lowering a sort: the permutation of each row, and then a gather of each operand whose result is read."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack

from nestjit.analysis.sort_keys import SortKey, find_read_prefix_size, match_sort_key
from nestjit.dialects import Trait
from nestjit.dialects.linalg_ext.operands import get_dimension, get_sorted_operands
from nestjit.ir.core import Op
from nestjit.ir.index import Index, minimum, product
from nestjit.ir.types import I64, INDEX
from nestjit.loop_ir.ast import Condition, Expr, Output
from nestjit.loop_ir.builder import FALSE, TRUE, build_and, build_constant
from nestjit.lowering.buffers.views import View
from nestjit.lowering.context import Lowering, register_lowering
from nestjit.lowering.ops.linalg_ext.comparators import emit_integer_key, emit_precedes, get_integer_key_type
from nestjit.lowering.ops.linalg_ext.loops import LoopBuilder
from nestjit.lowering.ops.linalg_ext.permutations import RowSorter
from nestjit.lowering.ops.linalg_ext.sources import InlinedTensor, OperandReader, Row
from nestjit.target.host import get_host_target

_MAX_ROW_SIZE = 2**31 - 1
"""A permutation holds 32-bit indices."""
_MAX_RANK_SORT_SIZE = 192
_PARTIAL_SORT_RATIO = 16
"""A heap is faster than a full sort if at most one in this many elements of the results is read."""
_MIN_THREADED_ROW_SIZE = 1 << 15
_CYCLES_PER_ELEMENT = 24
_IOTA_OP_COUNT = 3
"""An index, its cast and the terminator."""


@register_lowering(*Trait.SORT.op_names)
def _lower_sort(lowering: Lowering, op: Op) -> None:
    operands, dimension, scope = OperandReader(lowering, op), get_dimension(op), lowering.scope
    targets, values, key = operands.emit_used_targets(), get_sorted_operands(op), match_sort_key(op)
    sizes = operands[values[0]].sizes
    size, row_sizes = sizes[dimension], sizes[:dimension] + sizes[dimension + 1 :]
    message = f"cannot sort {{}} elements along one dimension: the maximum is {_MAX_ROW_SIZE:,}"
    lowering.emit_check(scope.build_less_equal(size, _MAX_ROW_SIZE), op, message, size)
    loops = LoopBuilder(lowering, op, list(targets.values()))
    read_count = find_read_prefix_size(op)
    is_mostly_read = TRUE if read_count is None else scope.build_less_equal(size + 1, read_count * _PARTIAL_SORT_RATIO)
    has_few_long_rows = build_and(
        [
            scope.build_less_equal(_MIN_THREADED_ROW_SIZE, size),
            scope.build_less_equal(product(row_sizes) + 1, get_host_target().core_count),
            is_mostly_read if key else TRUE,
        ]
    )
    with operands.isolate_from(values, list(targets.values())), loops.emit_if(scope.build_less_equal(1, size)):
        for is_threaded in loops.iter_branches(has_few_long_rows if loops.may_use_threads else FALSE):
            with ExitStack() as stack:
                if is_threaded:
                    position = [stack.enter_context(loops.emit_for(0, row_size)) for row_size in row_sizes]
                else:
                    position = stack.enter_context(loops.emit_tasks(row_sizes, product(sizes) * _CYCLES_PER_ELEMENT))
                rows = [Row(operands[value], dimension, position) for value in values]
                target_rows = {index: Row(target, dimension, position) for index, target in targets.items()}
                _RowEmitter(loops, size, rows, target_rows, is_threaded).emit_sort(key, read_count)


def _is_slow_to_gather(row: Row) -> bool:
    if isinstance(row.source, InlinedTensor):
        # An iota is cheaper to recompute than to load.
        producer = row.source.op
        return not producer.regions or bool(producer.get_values("inputs")) or len(list(producer.body)) > _IOTA_OP_COUNT
    return isinstance(row.source, View) and row.source.strides[row.dimension] not in (1, -1)


class _RowEmitter:
    def __init__(
        self, loops: LoopBuilder, size: Index, rows: Sequence[Row], targets: Mapping[int, Row], is_threaded: bool
    ) -> None:
        self._loops, self._size, self._targets, self._is_threaded = loops, size, targets, is_threaded
        self._sorter, arguments = RowSorter(loops, size, is_threaded), loops.op.body.arguments
        self._is_compared = [lhs.is_used or rhs.is_used for lhs, rhs in zip(arguments[::2], arguments[1::2])]
        self._rows = [
            self._stage_row(row) if (is_compared or position in targets) and _is_slow_to_gather(row) else row
            for position, (row, is_compared) in enumerate(zip(rows, self._is_compared))
        ]

    def _stage_row(self, row: Row) -> Row:
        buffer = self._loops.allocate("row", row.source.element, self._size)
        with self._sorter.emit_chunks() as (_, start, length), self._loops.emit_nest([length]) as ([index], outputs):
            outputs.append(Output(buffer.create_access([start + index]), row.read_element(start + index)))
        return Row(buffer)

    def _read_record(self, index: Index) -> list[Expr]:
        return [
            row.read_element(index) if is_compared else build_constant(row.source.element, 0)
            for row, is_compared in zip(self._rows, self._is_compared)
        ]

    def _emit_gathers(self, permutation: Row, count: Index) -> None:
        loops = self._loops
        with self._sorter.emit_chunks(count) as (_, start, length), loops.emit_for(start, start + length) as index:
            source_index = loops.define_index("source", permutation.read_element(index), 0, self._size - 1)
            for position, target in self._targets.items():
                loops.store_lanes(target, index, self._rows[position].read_element(source_index))

    def emit_sort(self, key: SortKey | None, read_count: int | None) -> None:
        """Sort the row. Unless `read_count` is None, only that many leading elements of the results are needed."""
        loops, sorter, size, op = self._loops, self._sorter, self._size, self._loops.op
        count = size if read_count is None else minimum(size, read_count)
        if key is None:
            permutation = sorter.emit_merge_sort(
                lambda lhs, rhs: emit_precedes(loops.lowering, op, self._read_record(lhs), self._read_record(rhs))
            )
            self._emit_gathers(permutation, count)
            return

        def compute_key(index: Index) -> Expr:
            return emit_integer_key(loops.lowering, op, key, self._read_record(index))

        key_type = get_integer_key_type(key)
        is_partial: Condition = FALSE
        is_short: Condition = FALSE
        if not self._is_threaded:
            is_short = loops.scope.build_less_equal(size, _MAX_RANK_SORT_SIZE)
            is_partial = loops.scope.build_less_equal(read_count * _PARTIAL_SORT_RATIO, size) if read_count else FALSE
        for should_select in loops.iter_branches(is_partial):
            if should_select:
                self._emit_gathers(sorter.emit_partial_sort(compute_key, key_type, count), count)
                continue
            for should_count_ranks in loops.iter_branches(is_short):
                permutations = (
                    [sorter.emit_rank_sort(compute_key, key_type)]
                    if should_count_ranks
                    else sorter.iter_radix_sorts(compute_key, key_type, may_narrow=key.value.type in (I64, INDEX))
                )
                for permutation in permutations:
                    self._emit_gathers(permutation, count)
