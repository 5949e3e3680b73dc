"""Lowering a scan: across the inner dimensions if there are any, and otherwise with prefix sums in registers."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from nestjit.analysis.strided_views import SliceSpec
from nestjit.dialects import Trait
from nestjit.dialects.linalg_ext.operands import (
    find_scan_combiner,
    get_dimension,
    get_operands,
    get_scan_accumulator_type,
)
from nestjit.dialects.structured import get_identity_element
from nestjit.ir.core import Op
from nestjit.ir.index import ONE, ZERO, Index, product
from nestjit.loop_ir.ast import Assign, Expr, Output, Shuffle, Variable, VectorType
from nestjit.loop_ir.builder import FALSE, build_and, build_apply, build_broadcast, build_constant, convert_float
from nestjit.lowering.buffers.views import View
from nestjit.lowering.context import Lowering, as_expr, register_lowering
from nestjit.lowering.ops.linalg_ext.loops import LoopBuilder, load_lanes
from nestjit.lowering.ops.linalg_ext.sources import InlinedTensor, OperandReader, Row
from nestjit.target.cost_model import estimate_extent

# These determine the order of a float sum, so none depends on the CPU.
_LANE_COUNT = 8
_CHUNK_SIZE = 1 << 14
_MIN_CHUNKED_SIZE = 4 * _CHUNK_SIZE

_STAGING_SIZE = 1024
_MIN_BLOCK_WIDTH, _MAX_BLOCK_WIDTH = 64, 1024
_MIN_BLOCK_COUNT = 4


@register_lowering(*Trait.SCAN.op_names)
def _lower_scan(lowering: Lowering, op: Op) -> None:
    operands, (source, _, accumulator) = OperandReader(lowering, op), get_operands(op)
    output = operands.emit_target(0)
    is_accumulator_read = not op.results or lowering.liveness.is_read(op.results[1])
    last_prefixes = operands.emit_target(1) if is_accumulator_read else None
    dimension, size = get_dimension(op), output.sizes[get_dimension(op)]
    loops = LoopBuilder(lowering, op, [output])
    with operands.isolate_from([source, accumulator], [output]):
        with loops.emit_if(lowering.scope.build_less_equal(1, size)):
            _ScanEmitter(loops, operands, output).emit_scan()
        if last_prefixes is not None:
            offsets = [size - 1 if dim == dimension else ZERO for dim in range(len(output.sizes))]
            last_slice = SliceSpec(tuple(offsets), output.sizes, (ONE,) * len(offsets), (dimension,))
            for has_run_body in loops.iter_branches(lowering.scope.build_less_equal(2, size)):
                elements = output.slice(last_slice) if has_run_body else lowering.get_shaped(accumulator)
                lowering.emit_copy(elements, last_prefixes, op)
    if op.results:
        lowering.bind_all(op.results, [output, last_prefixes or operands.create_unread_result(1)])


class _ScanEmitter:
    def __init__(self, loops: LoopBuilder, operands: OperandReader, output: View) -> None:
        self._loops, self._lowering, self._op, self._output = loops, loops.lowering, loops.op, output
        source, _, accumulator = get_operands(self._op)
        self._source, self._accumulator = operands[source], operands[accumulator]
        self._dimension, self._combiner = get_dimension(self._op), find_scan_combiner(self._op)
        self._size = output.sizes[self._dimension]
        self._shift = 0 if self._op.attributes["inclusive"] else 1
        """The distance from an element of the source to the first prefix that includes it."""
        self._wide_type = get_scan_accumulator_type(self._combiner, output.element)
        self._cycles = product(output.sizes)

    def emit_scan(self) -> None:
        if any(size != 1 for size in self._output.sizes[self._dimension + 1 :]):
            self._emit_column_scan()
            return
        row_sizes = [size for dimension, size in enumerate(self._output.sizes) if dimension != self._dimension]
        # A reassociated product could overflow where the sequential one does not.
        if self._combiner in (None, "mulf"):
            with self._loops.emit_tasks(row_sizes, self._cycles * 4) as position:
                self._emit_sequential_scan(position)
            return
        scope = self._loops.scope
        is_long = build_and(
            [
                scope.build_less_equal(_MIN_CHUNKED_SIZE, self._size),
                scope.build_less_equal(product(row_sizes), 1),  # Several rows occupy threads without a second pass.
            ]
        )
        for is_chunked in self._loops.iter_branches(is_long if self._loops.may_use_threads else FALSE):
            if is_chunked:
                self._emit_chunked_scan(row_sizes)
                continue
            with self._loops.emit_tasks(row_sizes, self._cycles) as position:
                self._emit_vector_scan(position, ZERO, self._size - self._shift, self._emit_row_start(position))

    def _combine(self, prefix: Expr, element: Expr) -> Expr:
        if self._combiner is None:
            return as_expr(self._lowering.lower_block(self._op.body, [prefix, element])[0])
        operands = [prefix, convert_float(element, self._wide_type)]
        is_reversed = self._op.body.first is not None and self._op.body.first.operands != self._op.body.arguments
        return self._lowering.materialize_expr(build_apply(self._combiner, *operands[:: -1 if is_reversed else 1]))

    def _narrow(self, prefix: Expr) -> Expr:
        return convert_float(prefix, self._output.element)

    def _get_rows(self, position: Sequence[Index]) -> tuple[Row, Row]:
        return Row(self._source, self._dimension, position), Row(self._output, self._dimension, position)

    def _read_first_prefix(self, position: Sequence[Index]) -> Expr:
        source, _ = self._get_rows(position)
        return self._lowering.materialize_expr(
            self._accumulator.read_element(position) if self._shift else source.read_element(ZERO)
        )

    # Vectors across rows

    def _emit_column_scan(self) -> None:
        """Scan blocks of the inner dimensions, with the prefixes of a block in a buffer that stays in L1."""
        loops, sizes = self._loops, [size for dim, size in enumerate(self._output.sizes) if dim != self._dimension]
        estimates = [max(1, estimate_extent(size.constant)) for size in sizes]
        split = len(sizes) - 1
        while split > self._dimension and math.prod(estimates[split:]) < _MAX_BLOCK_WIDTH:
            split -= 1
        width = min(max(math.prod(estimates) // _MIN_BLOCK_COUNT, _MIN_BLOCK_WIDTH), _MAX_BLOCK_WIDTH)
        block_size = max(1, width // _MIN_BLOCK_WIDTH * _MIN_BLOCK_WIDTH // math.prod(estimates[split + 1 :]))
        with loops.emit_tasks([*sizes[:split], sizes[split].ceildiv(block_size)], self._cycles) as (*outer, block):
            start, length = loops.get_block_range(block, block_size, sizes[split])
            prefixes = loops.allocate("prefixes", self._wide_type, block_size, *sizes[split + 1 :])

            def emit_step(index: Index) -> None:
                with loops.emit_nest([length, *sizes[split + 1 :]]) as (indices, outputs):
                    position = [*outer, start + indices[0], *indices[1:]]
                    (source, output), access = self._get_rows(position), prefixes.create_access(indices)
                    old_prefix = None if index == 0 else loops.scope.create_variable("prefix", access.type)
                    if old_prefix is None:
                        prefix = convert_float(self._read_first_prefix(position), self._wide_type)
                    else:
                        prefix = self._combine(old_prefix, source.read_element(index - self._shift))
                    outputs.append(Output(access, prefix, accumulator=old_prefix))
                    outputs.append(
                        Output(self._output.create_access(output.get_subscripts(index)), self._narrow(prefix))
                    )

            emit_step(ZERO)
            with loops.emit_for(1, self._size, hint="k") as index:
                emit_step(index)

    # One row at a time

    def _emit_sequential_scan(self, position: Sequence[Index]) -> None:
        loops, (source, output) = self._loops, self._get_rows(position)
        prefix = loops.create_variable("prefix", convert_float(self._read_first_prefix(position), self._wide_type))
        loops.store_lanes(output, ZERO, self._narrow(prefix))
        with (
            self._emit_blocks(source, ONE - self._shift, self._size - self._shift) as (row, start, stop),
            loops.emit_for(start, stop, hint="k") as index,
        ):
            self._lowering.emit(Assign(prefix, self._combine(prefix, row.read_element(index))))
            loops.store_lanes(output, index + self._shift, self._narrow(prefix))

    @contextmanager
    def _emit_blocks(self, row: Row, start: Index, stop: Index) -> Iterator[tuple[Row, Index, Index]]:
        """Yield a row in memory and a range. An inlined producer is computed in blocks, so that it is vectorized."""
        if not isinstance(row.source, InlinedTensor):
            yield row, start, stop
            return
        with self._loops.emit_for(0, (stop - start).ceildiv(_STAGING_SIZE), hint="block") as block:
            offset, length = self._loops.get_block_range(block, _STAGING_SIZE, stop - start)
            yield self._loops.stage_row(row, length, start + offset), start + offset, start + offset + length

    def _build_identity(self) -> Expr:
        assert self._combiner is not None
        return build_constant(self._wide_type, get_identity_element(self._combiner, self._wide_type))

    def _emit_row_start(self, position: Sequence[Index]) -> Expr:
        """Store the first prefix of an exclusive scan, and return the prefix that precedes the first element."""
        if not self._shift:
            return self._build_identity()
        first_prefix = self._read_first_prefix(position)
        self._loops.store_lanes(self._get_rows(position)[1], ZERO, first_prefix)
        return convert_float(first_prefix, self._wide_type)

    def _emit_vector_scan(
        self, position: Sequence[Index], start: Index, stop: Index, initial_value: Expr,
        offset: Expr | None = None, *, should_store: bool = True,
    ) -> Variable:  # fmt: skip
        """Scan from `start` to `stop`, and return the last prefix. Only the stored prefixes include `offset`."""
        loops, lowering, (source, output) = self._loops, self._lowering, self._get_rows(position)
        vector_type = VectorType(self._wide_type, 1, _LANE_COUNT)

        def store_prefixes(index: Index, prefixes: Expr) -> None:
            if should_store:
                prefixes = prefixes if offset is None else self._combine(offset, prefixes)
                loops.store_lanes(output, index + self._shift, self._narrow(prefixes))

        prefix = loops.create_variable("prefix", initial_value)
        with self._emit_blocks(source, start, stop) as (row, block_start, block_stop):
            vector_stop = block_start + (block_stop - block_start) // _LANE_COUNT * _LANE_COUNT
            carry = loops.create_variable("carry", build_broadcast(prefix, vector_type))
            with loops.emit_for(block_start, vector_stop, _LANE_COUNT, "k") as index:
                lanes = self._scan_lanes(convert_float(load_lanes(row, index, _LANE_COUNT), self._wide_type))
                store_prefixes(index, self._combine(carry, lanes))
                # Adding the vector's total, and not broadcasting its last prefix, keeps one op on the critical path.
                lowering.emit(Assign(carry, self._combine(carry, Shuffle((lanes,), (_LANE_COUNT - 1,) * _LANE_COUNT))))
            lowering.emit(Assign(prefix, Shuffle((carry,), (0,))))
            with loops.emit_for(vector_stop, block_stop, hint="k") as index:
                lowering.emit(Assign(prefix, self._combine(prefix, row.read_element(index))))
                store_prefixes(index, prefix)
        return prefix

    def _scan_lanes(self, lanes: Expr) -> Expr:
        """Return the prefixes of `lanes`, by Sklansky's network. Its sums of non-negative floats never decrease."""
        lanes, identity = self._lowering.materialize_expr(lanes), build_broadcast(self._build_identity(), lanes.type)
        for half in (1 << step for step in range(_LANE_COUNT.bit_length() - 1)):
            mask = (lane // half * half - 1 if lane & half else _LANE_COUNT + lane for lane in range(_LANE_COUNT))
            lanes = self._combine(Shuffle((lanes, identity), tuple(mask)), lanes)
        return lanes

    def _emit_chunked_scan(self, row_sizes: Sequence[Index]) -> None:
        """Scan a long row on threads: compute the total of each chunk, scan the totals, and then scan each chunk."""
        loops, element_count = self._loops, self._size - self._shift
        chunk_count = element_count.ceildiv(_CHUNK_SIZE)
        offsets = loops.allocate("offsets", self._wide_type, *row_sizes, chunk_count)
        with loops.emit_tasks([*row_sizes, chunk_count - 1], self._cycles) as (*position, chunk):
            start = chunk * _CHUNK_SIZE
            total = self._emit_vector_scan(
                position, start, start + _CHUNK_SIZE, self._build_identity(), should_store=False
            )
            loops.store(offsets, [*position, chunk + 1], total)
        with loops.emit_tasks(row_sizes, 0) as position:
            offset = loops.create_variable("offset", self._emit_row_start(position))
            loops.store(offsets, [*position, ZERO], offset)
            with loops.emit_for(1, chunk_count, hint="chunk") as chunk:
                self._lowering.emit(Assign(offset, self._combine(offset, offsets.read_element([*position, chunk]))))
                loops.store(offsets, [*position, chunk], offset)
        with loops.emit_tasks([*row_sizes, chunk_count], self._cycles) as (*position, chunk):
            start, length = loops.get_block_range(chunk, _CHUNK_SIZE, element_count)
            chunk_offset = self._lowering.materialize_expr(offsets.read_element([*position, chunk]), "offset")
            self._emit_vector_scan(position, start, start + length, self._build_identity(), chunk_offset)
