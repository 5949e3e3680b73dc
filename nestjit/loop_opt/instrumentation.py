"""Instrumentation that measures each loop nest at run time.

It runs before nests are lowered, so the counts exclude operand packing and masked lanes.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from nestjit.ir.index import ONE, ZERO, Division, Index, maximum, minimum, product
from nestjit.ir.types import I1, FloatType, ScalarType
from nestjit.loop_ir.ast import (
    Access,
    Apply,
    Body,
    Clock,
    Count,
    For,
    Load,
    Nest,
    Origin,
    ParallelFor,
    Program,
    Section,
    Statement,
    Store,
    While,
)
from nestjit.loop_ir.primitives import CONVERSIONS
from nestjit.loop_ir.walk import Name, collect_definitions, find_nodes, get_bodies, iter_names, map_bodies


@dataclass(frozen=True)
class _WorkCounts:
    flop_count: Index = ZERO
    byte_count: Index = ZERO
    integer_op_count: Index = ZERO

    def __add__(self, other: _WorkCounts) -> _WorkCounts:
        return _WorkCounts(
            self.flop_count + other.flop_count,
            self.byte_count + other.byte_count,
            self.integer_op_count + other.integer_op_count,
        )

    def __mul__(self, factor: Index) -> _WorkCounts:
        return _WorkCounts(self.flop_count * factor, self.byte_count * factor, self.integer_op_count * factor)

    def can_hoist(self, loop_variant_names: set[Name]) -> bool:
        """Return whether the counts use none of `loop_variant_names`, and no divisor that needs a zero check."""
        counts = (self.flop_count, self.byte_count, self.integer_op_count)
        return all(loop_variant_names.isdisjoint(count.symbols) and not _may_divide_by_zero(count) for count in counts)

    def build_count(self, counter_index: int) -> Body:
        return (
            ()
            if self == _WorkCounts()
            else (Count(counter_index, self.flop_count, self.byte_count, self.integer_op_count),)
        )


def instrument_program(program: Program) -> tuple[Program, list[Origin]]:
    """Add a profile counter to each section, and to each outermost loop that contains no section.

    Return the instrumented program and the origin of each counter.
    """
    origins: list[Origin] = []

    def instrument_statement(statement: Statement) -> Body:
        origin = statement.origin if isinstance(statement, Section | For | ParallelFor | While) else None
        if origin is None or (not isinstance(statement, Section) and find_nodes(statement, Section)):
            return (map_bodies(statement, instrument_body),)
        counter_index = len(origins)
        origins.append(origin)
        statement, work = _insert_counts(statement, counter_index)
        return (
            Clock(counter_index, is_start=True),
            statement,
            Clock(counter_index, is_start=False),
            *work.build_count(counter_index),
        )

    def instrument_body(body: Body) -> Body:
        return tuple(instrumented for statement in body for instrumented in instrument_statement(statement))

    return Program(
        tuple(replace(function, body=instrument_body(function.body)) for function in program.functions)
    ), origins


def _insert_counts(statement: Statement, counter_index: int) -> tuple[Statement, _WorkCounts]:
    """Return `statement` with a `Count` for work that cannot be hoisted out of it, and the remaining work.

    Counts are hoisted as far as possible, so that inner loops are unchanged.
    """
    if not get_bodies(statement):
        return statement, _count_arithmetic(statement) + _WorkCounts(
            byte_count=Index.from_value(_sum_element_bytes(_iter_accesses(statement)))
        )
    trip_count, loop_variant_names, body_totals = (
        _compute_trip_count(statement),
        collect_definitions(statement),
        list[_WorkCounts](),
    )

    def instrument_body(body: Body) -> Body:
        new_body, hoisted_work = list[Statement](), _WorkCounts()
        for nested in body:
            nested, work = _insert_counts(nested, counter_index)
            if isinstance(statement, Nest) and not get_bodies(nested):
                work = replace(work, byte_count=ZERO)  # counted by `_count_nest_work`
            new_body.append(nested)
            if work.can_hoist(loop_variant_names):
                hoisted_work += work
            else:
                new_body += work.build_count(counter_index)
        if trip_count is None:
            return *new_body, *hoisted_work.build_count(counter_index)
        body_totals.append(hoisted_work * trip_count)
        return tuple(new_body)

    instrumented = map_bodies(statement, instrument_body)
    return instrumented, sum(body_totals, _count_nest_work(statement) if isinstance(statement, Nest) else _WorkCounts())


def _compute_trip_count(statement: Statement) -> Index | None:
    """Return the number of executions of the body of `statement`, or None if it is unknown on entry."""
    match statement:
        case Section():
            return ONE
        case Nest(axes) | ParallelFor(axes):
            return product(maximum(axis.extent, 0) for axis in axes)
        case For(_, start, stop, step) if step.constant:
            return maximum((stop - start).ceildiv(step), 0)
    return None


def _count_nest_work(nest: Nest) -> _WorkCounts:
    """Return the operations of the outputs of `nest`, and the bytes of the distinct elements it reads and writes."""
    leaf_statements = [statement for statement in nest.body if not get_bodies(statement)]
    reads = {load.access for load in find_nodes([leaf_statements, nest.outputs], Load)}
    writes = {store.access for store in find_nodes(leaf_statements, Store)}
    iteration_work = _WorkCounts()
    for output in nest.outputs:
        iteration_work += _count_arithmetic(output.value) + _count_operations(
            output.access.type.element_type, int(bool(output.combiner))
        )
        writes.add(output.access)
        if output.initial_value is None and (
            output.combiner or output.accumulator in {*iter_names([nest.body, output.value])}
        ):
            reads.add(output.access)
    trip_count = _compute_trip_count(nest) or ZERO
    footprint_bytes = sum(
        (_bound_element_count(access, nest) * access.type.element_bytes for access in (*reads, *writes)), ZERO
    )
    return iteration_work * trip_count + _WorkCounts(byte_count=footprint_bytes)


def _bound_element_count(access: Access, nest: Nest) -> Index:
    """Return an upper bound on the number of distinct elements that `access` addresses in `nest`."""
    is_gather = not collect_definitions(nest.body).isdisjoint(access.offset.symbols)
    axes = [axis for axis in nest.axes if is_gather or axis.induction_variable in access.offset.symbols]
    iteration_count = product(maximum(axis.extent, 0) for axis in axes)
    # Sliding windows overlap, so the address span may be smaller than the iteration count.
    address_span, induction_variables = ONE, {axis.induction_variable for axis in axes}
    for axis in axes:
        stride = access.offset.get_stride(axis.induction_variable)
        if is_gather or stride is None or not induction_variables.isdisjoint(stride.symbols):
            return iteration_count
        address_span += maximum(stride, -stride) * maximum(axis.extent - 1, 0)
    return minimum(iteration_count, address_span)


def _count_arithmetic(node: object) -> _WorkCounts:
    operations = (
        operation for operation in find_nodes(node, Apply) if operation.primitive not in {"select", *CONVERSIONS}
    )
    return sum(
        (
            _count_operations(
                operation.type.element_type,
                operation.type.element_count * (1 + (operation.primitive in ("fma", "multiply_add"))),
            )
            for operation in operations
        ),
        _WorkCounts(),
    )


def _count_operations(element_type: ScalarType, count: int) -> _WorkCounts:
    """Return `count` operations of `get_element_type`. Comparisons and logic, whose type is i1, are not counted."""
    if isinstance(element_type, FloatType):
        return _WorkCounts(flop_count=Index.from_value(count))
    return _WorkCounts(integer_op_count=ZERO if element_type == I1 else Index.from_value(count))


def _iter_accesses(statement: Statement) -> Iterator[Access]:
    yield from (load.access for load in find_nodes(statement, Load))
    if isinstance(statement, Store):
        yield statement.access


def _sum_element_bytes(accesses: Iterable[Access]) -> int:
    return sum(access.type.element_bytes * access.type.element_count for access in accesses)


def _may_divide_by_zero(index: Index) -> bool:
    return any(
        (isinstance(atom, Division) and not atom.divisor.constant) or any(map(_may_divide_by_zero, atom.operands))
        for atom in index.atoms
    )
