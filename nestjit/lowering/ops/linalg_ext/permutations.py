"""Stable sorting algorithms. Each computes the permutation of one row: the source index of each sorted position."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from nestjit.dialects.structured import get_identity_element
from nestjit.ir.index import ONE, ZERO, Index, IndexLike, minimum
from nestjit.ir.types import I32, I64, ScalarType
from nestjit.loop_ir.ast import Assign, Constant, Expr, Output, VectorType
from nestjit.loop_ir.builder import FALSE, build_apply, build_constant
from nestjit.lowering.buffers.views import View
from nestjit.lowering.ops.linalg_ext.heap import Heap
from nestjit.lowering.ops.linalg_ext.loops import LoopBuilder, load_lanes, resize_unsigned
from nestjit.lowering.ops.linalg_ext.sources import Row
from nestjit.target.host import get_host_target

_DIGIT_BITS = 8
_DIGIT_COUNT = 1 << _DIGIT_BITS
_RADIX_PASS_CYCLES = 4
_MERGE_STEP_CYCLES = 16


class RowSorter:
    """Sorts a row of `size` elements. If `is_threaded`, each of its steps is a parallel loop over chunks of the row."""

    def __init__(self, loops: LoopBuilder, size: Index, is_threaded: bool) -> None:
        self._loops, self._lowering, self._size, self._is_threaded = loops, loops.lowering, size, is_threaded
        self._chunk_count = get_host_target().core_count if is_threaded else 1

    @contextmanager
    def emit_chunks(self, size: Index | None = None) -> Iterator[tuple[Index, Index, Index]]:
        """Yield the index, the start and the length of each chunk of the row, or of its first `size` elements."""
        size = self._size if size is None else size
        if not self._is_threaded:
            yield ZERO, ZERO, size
            return
        with self._loops.emit_tasks([Index.from_value(self._chunk_count)], size * _RADIX_PASS_CYCLES) as [chunk]:
            start, stop = ((chunk + side) * size // self._chunk_count for side in (0, 1))
            yield chunk, start, stop - start

    def _count_bits(self, value: Expr) -> Index:
        """Return the number of significant bits of the unsigned `value`."""
        width = value.type.element_type.width
        return width - self._loops.define_index("zeros", build_apply("ctlz", value), 0, width)

    def emit_rank_sort(self, compute_key: Callable[[Index], Expr], element: ScalarType) -> Row:
        """Count the keys that precede each key. The work is quadratic, but it is vectorized and has no branches."""
        loops, lowering, size = self._loops, self._lowering, self._size
        lane_count = get_host_target().get_lane_count(VectorType(element).element_bytes)
        lane_count *= 1 if loops.scope.bounds.can_prove_le(size, lane_count) else 2
        vector_type, capacity = VectorType(element, 1, lane_count), size.ceildiv(lane_count) * lane_count
        keys, ranks = (loops.allocate(hint, element, capacity) for hint in ("keys", "ranks"))
        with loops.emit_nest([size]) as ([index], outputs):
            outputs.append(Output(keys.create_access([index]), compute_key(index)))
        with loops.emit_for(0, size, lane_count, "block") as start:
            block = lowering.materialize_expr(load_lanes(Row(keys), start, lane_count), "block")
            counts, stop = (
                loops.create_variable("counts", Constant(vector_type, ZERO)),
                minimum(start + lane_count, size),
            )

            def count_preceding(precedes: Expr) -> None:
                lowering.emit(
                    Assign(counts, build_apply("subi", counts, build_apply("extsi", precedes, target_type=element)))
                )

            with loops.emit_for(0, start, hint="j") as index:
                count_preceding(build_apply("cmpi_sle", keys.read_element([index]), block))
            with loops.emit_for(start, stop, hint="j") as index:
                key = lowering.materialize_expr(keys.read_element([index]), "key")
                is_earlier = build_apply(
                    "cmpi_slt", build_constant(element, index), Constant(vector_type, start, lane_step=ONE)
                )
                is_earlier_tie = build_apply("andi", is_earlier, build_apply("cmpi_eq", key, block))
                count_preceding(build_apply("ori", is_earlier_tie, build_apply("cmpi_slt", key, block)))
            with loops.emit_for(stop, size, hint="j") as index:
                count_preceding(build_apply("cmpi_slt", keys.read_element([index]), block))
            loops.store(ranks, [start], counts)
        with loops.emit_for(0, size) as index:  # The keys are dead, so their buffer receives the permutation.
            loops.store(keys, [loops.define_index("rank", ranks.read_element([index]))], build_constant(element, index))
        return Row(keys)

    def emit_partial_sort(self, compute_key: Callable[[Index], Expr], element: ScalarType, count: Index) -> Row:
        """Compute only the first `count` positions of the permutation."""
        loops = self._loops

        def precedes(lhs: Expr, rhs: Expr, tie_breaker: Expr | None) -> Expr:
            is_less = build_apply("cmpi_slt", lhs, rhs)
            if tie_breaker is None:  # The filter compares the root with later keys, which lose a tie.
                return build_apply("cmpi_sle", lhs, rhs)
            return build_apply("select", build_apply("cmpi_eq", lhs, rhs), tie_breaker, is_less)

        keys = loops.allocate("keys", element, self._size)
        indices, permutation = (loops.allocate(hint, I32, count) for hint in ("indices", "permutation"))
        with loops.emit_nest([self._size]) as ([index], outputs):
            outputs.append(Output(keys.create_access([index]), compute_key(index)))
        with loops.emit_for(0, count) as index:
            loops.store(indices, [index], build_constant(I32, index))
        heap = Heap(loops, Row(keys), Row(indices), count, precedes)
        heap.emit_insertions(Row(keys), None, count, self._size, can_filter=True)
        heap.emit_extraction({1: Row(permutation)})
        return Row(permutation)

    def iter_radix_sorts(
        self, compute_key: Callable[[Index], Expr], element: ScalarType, may_narrow: bool
    ) -> Iterator[Row]:
        """Sort (key, index) records by one digit after another, skipping the high digits that all keys share.

        If `may_narrow`, a run-time branch uses 32-bit records for keys that are close together. Each branch yields.
        """
        loops, keys = self._loops, self._loops.allocate("keys", element, self._size)
        least, greatest = self._emit_keys(compute_key, keys)
        bit_count = self._count_bits(build_apply("subi", greatest, least))
        pass_count = bit_count.ceildiv(_DIGIT_BITS)
        for is_narrow in loops.iter_branches(
            loops.scope.build_less_equal(bit_count, I32.width) if may_narrow else FALSE
        ):
            records = loops.allocate("records", I32 if is_narrow else element, 2, self._size, 2)
            offsets = loops.allocate("offsets", I32, self._chunk_count, _DIGIT_COUNT)
            with self.emit_chunks() as (_, start, length), loops.emit_for(start, start + length) as index:
                difference = build_apply("subi", keys.read_element([index]), least)
                loops.store(records, [ZERO, index, ZERO], resize_unsigned(difference, records.element))
                loops.store(records, [ZERO, index, ONE], build_constant(records.element, index))
            with loops.emit_for(0, pass_count, hint="pass") as pass_index:
                self._emit_radix_pass(records, offsets, pass_index)
            yield Row(records, 1, [pass_count % 2, ONE])

    def _emit_keys(self, compute_key: Callable[[Index], Expr], keys: View) -> tuple[Expr, Expr]:
        """Fill `keys`, and return the least and the greatest of them."""
        loops, lowering, element = self._loops, self._lowering, keys.element
        extrema = loops.allocate("extrema", element, self._chunk_count, 2)
        reductions = [
            (column, combiner, build_constant(element, get_identity_element(combiner, element)))
            for column, combiner in ((ZERO, "minsi"), (ONE, "maxsi"))
        ]
        with self.emit_chunks() as (chunk, start, length), loops.emit_nest([length]) as ([index], outputs):
            key = lowering.materialize_expr(compute_key(start + index), "key")
            outputs.append(Output(keys.create_access([start + index]), key))
            for column, combiner, identity in reductions:
                outputs.append(Output(extrema.create_access([chunk, column]), key, combiner, initial_value=identity))
        least, greatest = (loops.create_variable("extremum", identity) for _, _, identity in reductions)
        with loops.emit_for(0, self._chunk_count, hint="chunk") as chunk:
            for extremum, (column, combiner, _) in zip((least, greatest), reductions):
                lowering.emit(Assign(extremum, build_apply(combiner, extremum, extrema.read_element([chunk, column]))))
        return least, greatest

    def _emit_radix_pass(self, records: View, offsets: View, pass_index: Index) -> None:
        loops, lowering, element = self._loops, self._lowering, records.element
        source_half, target_half = pass_index % 2, (pass_index + 1) % 2

        def increment_offset(chunk: Index, index: Index) -> Expr:
            """Increment the offset for the digit of record `index`, and return its old value."""
            shift = build_constant(element, pass_index * _DIGIT_BITS)
            shifted_key = build_apply("shrui", records.read_element([source_half, index, ZERO]), shift)
            digit = loops.define_index(
                "digit", build_apply("andi", shifted_key, build_constant(element, _DIGIT_COUNT - 1))
            )
            offset = lowering.materialize_expr(offsets.read_element([chunk, digit]), "offset")
            loops.store(offsets, [chunk, digit], build_apply("addi", offset, build_constant(I32, 1)))
            return offset

        with self.emit_chunks() as (chunk, start, length):
            with loops.emit_nest([Index.from_value(_DIGIT_COUNT)]) as ([digit], outputs):
                outputs.append(Output(offsets.create_access([chunk, digit]), build_constant(I32, 0)))
            with loops.emit_for(start, start + length) as index:
                increment_offset(chunk, index)
        total = loops.create_variable("total", build_constant(I32, 0))
        with loops.emit_for(0, _DIGIT_COUNT, hint="digit") as digit, loops.emit_for(0, self._chunk_count) as chunk:
            count = lowering.materialize_expr(offsets.read_element([chunk, digit]), "count")
            loops.store(offsets, [chunk, digit], total)
            lowering.emit(Assign(total, build_apply("addi", total, count)))
        with self.emit_chunks() as (chunk, start, length), loops.emit_for(start, start + length) as index:
            position = loops.define_index("position", increment_offset(chunk, index))
            loops.store(
                records, [target_half, position, ZERO], load_lanes(Row(records, 2, [source_half, index]), ZERO, 2)
            )

    def emit_merge_sort(self, precedes: Callable[[Index, Index], Expr]) -> Row:
        """Merge runs of doubling length. The result is a permutation even if `precedes` is no strict weak order."""
        loops, size = self._loops, self._size
        orders = loops.allocate("orders", I32, 2, size)
        with self.emit_chunks() as (_, start, length), loops.emit_nest([length]) as ([index], outputs):
            outputs.append(Output(orders.create_access([ZERO, start + index]), build_constant(I32, start + index)))
        pass_count = self._count_bits(build_constant(I64, size - 1))
        with loops.emit_for(0, pass_count, hint="pass") as pass_index:
            shifted = build_apply("shli", build_constant(I64, 1), build_constant(I64, pass_index))
            run_length = loops.define_index("run_length", shifted, 1)
            with self._emit_runs(size.ceildiv(run_length * 2)) as run:
                start, middle, stop = (minimum((run * 2 + part) * run_length, size) for part in range(3))
                source, target = (Row(orders, 1, [(pass_index + side) % 2]) for side in (0, 1))
                self._emit_merge(source, target, start, middle, stop, precedes)
        return Row(orders, 1, [pass_count % 2])

    @contextmanager
    def _emit_runs(self, run_count: Index) -> Iterator[Index]:
        if self._is_threaded:
            with self._loops.emit_tasks([run_count], self._size * _MERGE_STEP_CYCLES) as [run]:
                yield run
        else:
            with self._loops.emit_for(0, run_count, hint="run") as run:
                yield run

    def _emit_merge(
        self,
        source: Row,
        target: Row,
        start: Index,
        middle: Index,
        stop: Index,
        precedes: Callable[[Index, Index], Expr],
    ) -> None:
        def as_word(index: IndexLike) -> Expr:
            return build_constant(I64, index)

        loops = self._loops
        left_cursor = loops.create_variable("left", as_word(start))
        with loops.emit_for(start, stop) as index:
            left = loops.define_index("left", left_cursor)
            right = middle + index - left
            # An exhausted run yields its last element again, so that the loop has no branch.
            left_index, right_index = (
                loops.define_index("source", source.read_element(minimum(cursor, end - 1)))
                for cursor, end in ((left, middle), (right, stop))
            )
            is_right_first = build_apply(
                "andi", precedes(right_index, left_index), build_apply("cmpi_slt", as_word(right), as_word(stop))
            )
            takes_right = self._lowering.materialize_expr(
                build_apply("ori", is_right_first, build_apply("cmpi_sge", as_word(left), as_word(middle)))
            )
            selected = build_apply("select", takes_right, as_word(right_index), as_word(left_index))
            loops.store_lanes(target, index, resize_unsigned(selected, I32))
            self._lowering.emit(
                Assign(left_cursor, build_apply("subi", as_word(left + 1), resize_unsigned(takes_right, I64)))
            )
