"""Structured control flow for the lowering rules that emit their own loops."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from nestjit.dialects import is_pure
from nestjit.dialects.linalg_ext.operands import PARALLEL_ATTRIBUTE
from nestjit.ir.core import Op
from nestjit.ir.index import ONE, ZERO, Index, IndexLike, minimum, product
from nestjit.ir.types import I64, ScalarType
from nestjit.loop_ir.ast import (
    Access,
    AsIndex,
    Assign,
    Condition,
    Expr,
    For,
    Let,
    Load,
    Nest,
    Origin,
    Output,
    ParallelFor,
    Section,
    Store,
    Variable,
    VectorType,
)
from nestjit.loop_ir.builder import FALSE, TRUE, build_apply, build_broadcast, build_if, build_loops
from nestjit.lowering.buffers.views import Splat, View
from nestjit.lowering.context import Lowering
from nestjit.lowering.dependence.access_regions import build_no_self_overlap_condition
from nestjit.lowering.ops.linalg_ext.sources import InlinedTensor, Row
from nestjit.target.cost_model import THREAD_START_CYCLES


class LoopBuilder:
    """Emits the loops of `op`. Each context manager collects the statements of one body."""

    def __init__(self, lowering: Lowering, op: Op, targets: Sequence[View]) -> None:
        self.lowering, self.scope, self.op = lowering, lowering.scope, op
        self.origin = Origin(op.name, op.location)
        has_disjoint_targets = bool(op.results) or (
            len(targets) == 1 and build_no_self_overlap_condition(targets[0], self.scope) == TRUE
        )
        self.may_reorder = has_disjoint_targets and all(map(is_pure, op.body))
        """Whether the updates of distinct elements may run in any order."""
        self.may_use_threads = self.may_reorder and PARALLEL_ATTRIBUTE in op.attributes and not lowering.is_parallel

    def should_use_threads(self, cycles: IndexLike) -> bool:
        """Return whether threads are allowed, and a loop of `cycles` in total may be long enough for two."""
        return self.may_use_threads and not self.scope.bounds.can_prove_le(cycles, 2 * THREAD_START_CYCLES - 1)

    @contextmanager
    def emit_for(self, start: IndexLike, stop: IndexLike, step: IndexLike = ONE, hint: str = "i") -> Iterator[Index]:
        start, stop, step = map(Index.from_value, (start, stop, step))
        induction_variable = self.scope.create_induction_variable(hint, start, stop, step)
        with self.lowering.enter_region() as body:
            yield induction_variable.index
        if not self.scope.bounds.can_prove_le(stop, start):
            self.lowering.emit(For(induction_variable, start, stop, step, tuple(body)))

    @contextmanager
    def emit_if(self, condition: Condition, *, negate: bool = False) -> Iterator[None]:
        with self.lowering.enter_region() as body:
            yield
        self.lowering.emit(*(build_if(condition, (), body) if negate else build_if(condition, body)))

    def iter_branches(self, condition: Condition) -> Iterator[bool]:
        """Yield each value that `condition` can have, and emit the statements of that iteration as its branch."""
        bodies = {}
        for is_true in True, False:
            with self.lowering.enter_region() as bodies[is_true]:
                if condition != (FALSE if is_true else TRUE):
                    yield is_true
        self.lowering.emit(*build_if(condition, bodies[True], bodies[False]))

    @contextmanager
    def emit_nest(self, extents: Sequence[Index]) -> Iterator[tuple[list[Index], list[Output]]]:
        """Yield the induction variables of a nest of independent iterations, and a list for its outputs."""
        axes, outputs = [self.scope.create_axis("i", extent) for extent in extents], list[Output]()
        with self.lowering.enter_region() as body:
            yield [axis.induction_variable.index for axis in axes], outputs
            outputs = [replace(output, value=self.lowering.materialize_expr(output.value)) for output in outputs]
        self.lowering.emit(Nest(tuple(axes), tuple(body), tuple(outputs), is_ordered=not self.may_reorder))

    @contextmanager
    def emit_tasks(self, extents: Sequence[Index], cycles: IndexLike) -> Iterator[list[Index]]:
        """Emit independent iterations, on threads if that is allowed and their total `cycles` can repay it."""
        axes = [self.scope.create_axis("task", extent) for extent in extents]
        with self.lowering.enter_region() as body:
            yield [axis.induction_variable.index for axis in axes]
        if self.should_use_threads(cycles) and not self.scope.bounds.can_prove_le(product(extents), 1):
            section, max_threads = Section(self.origin, tuple(body)), Index.from_value(cycles) // THREAD_START_CYCLES
            self.lowering.emit(ParallelFor(tuple(axes), (section,), self.origin, max_threads=max_threads))
        else:
            self.lowering.emit(Section(self.origin, build_loops(axes, body)))

    def get_block_range(self, block: Index, block_size: IndexLike, size: Index) -> tuple[Index, Index]:
        """Return the start and the length of the block with index `block`, of `size` elements in total."""
        start = block * block_size
        return start, self.scope.bounds.simplify(minimum(block_size, size - start))

    # Values

    def allocate(self, hint: str, element: ScalarType, *sizes: IndexLike) -> View:
        return self.lowering.allocate_buffer(hint, element, list(map(Index.from_value, sizes)), self.op)

    def store(self, view: View, indices: Sequence[Index], value: Expr) -> None:
        access = view.create_access(indices)
        self.lowering.emit(Store(replace(access, type=replace(access.type, lane_count=value.type.lane_count)), value))

    def create_variable(self, hint: str, initial_value: Expr) -> Variable:
        variable = self.scope.create_variable(hint, initial_value.type)
        self.lowering.emit(Assign(variable, initial_value))
        return variable

    def define_index(
        self, hint: str, value: Expr, lower: IndexLike | None = 0, upper: IndexLike | None = None
    ) -> Index:
        """Return the unsigned integer `value` as an index, which the caller guarantees to be within the bounds."""
        symbol = self.scope.create_symbol(hint, lower, upper)
        self.lowering.emit(Let(symbol, AsIndex(resize_unsigned(value, I64))))
        return symbol.index

    # Rows

    def stage_row(self, row: Row, size: Index, start: Index = ZERO) -> Row:
        """Compute `size` elements of `row` from `start` into a contiguous buffer, and return them at their indices."""
        buffer = self.allocate("row", row.source.element, size)
        with self.emit_nest([size]) as ([index], outputs):
            outputs.append(Output(buffer.create_access([index]), row.read_element(start + index)))
        return Row(replace(buffer, offset=-start))

    def store_lanes(self, row: Row, index: Index, value: Expr) -> None:
        self.lowering.emit(Store(get_lane_access(row, index, value.type.lane_count), value))


def get_lane_access(row: Row, index: Index, lane_count: int) -> Access:
    view = row.source
    assert isinstance(view, View)
    access, type_ = view.create_access(row.get_subscripts(index)), VectorType(view.element, 1, lane_count)
    return replace(access, type=type_, lane_stride=view.strides[row.dimension] if lane_count > 1 else ONE)


def load_lanes(row: Row, index: Index, lane_count: int) -> Expr:
    """Return `lane_count` consecutive elements of `row`, which must not be inlined."""
    assert not isinstance(row.source, InlinedTensor)
    if isinstance(row.source, Splat):
        return build_broadcast(row.source.value, VectorType(row.source.element, 1, lane_count))
    return Load(get_lane_access(row, index, lane_count))


def resize_unsigned(value: Expr, element: ScalarType) -> Expr:
    width = value.type.element_type.width
    if width == element.width:
        return value
    return build_apply("extui" if width < element.width else "trunci", value, target_type=element)
