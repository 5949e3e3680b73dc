"""Variables that several control-flow paths assign: loop-carried values and the results of a branch."""

from collections.abc import Sequence
from dataclasses import dataclass

from nestjit.ir import types
from nestjit.ir.core import Op, Value
from nestjit.ir.index import Index, Symbol
from nestjit.ir.types import INDEX, MemRefType, ShapedType, Type
from nestjit.loop_ir.ast import Allocate, Assign, Expr, Let, Variable, VectorType
from nestjit.loop_ir.walk import iter_names
from nestjit.lowering.abi import create_symbolic_view, get_descriptor, get_symbol_positions, mark_escaping
from nestjit.lowering.buffers.allocations import AllocationBounds
from nestjit.lowering.buffers.views import Lowered, Shaped, Splat, View, get_storage_type
from nestjit.lowering.context import Lowering, as_expr
from nestjit.lowering.vectors.storage import create_vector_variable, evaluate_in_registers, store_to_buffer
from nestjit.lowering.vectors.tiles import Vector
from nestjit.lowering.vectors.values import MemoryVector, RegisterVector


@dataclass(frozen=True)
class CarriedVariable:
    type: Type
    current: Lowered
    """The value that reads the variable. A `Splat` represents a tensor whose elements are never read."""
    is_resized: bool = False
    """Whether it is a tensor that each assignment reallocates, with the sizes of the assigned value."""


def create_carried_variable(lowering: Lowering, value: Value) -> CarriedVariable:
    """Create unassigned variables that can hold `value`."""
    type_ = value.type
    if type_ == INDEX:
        return CarriedVariable(type_, lowering.scope.create_symbol(value.name).index)
    if isinstance(type_, types.VectorType):
        return CarriedVariable(type_, create_vector_variable(lowering, value))
    if not isinstance(type_, ShapedType):
        return CarriedVariable(type_, lowering.scope.create_variable(value.name, VectorType(get_storage_type(type_))))
    view, _ = create_symbolic_view(lowering, value.name, type_)
    if lowering.linkage.tracks_allocations and isinstance(type_, MemRefType):
        lowering.allocation_bounds[view.buffer] = AllocationBounds.create_symbolic(lowering.scope)
    return CarriedVariable(type_, view, not isinstance(type_, MemRefType))


def emit_parallel_assignment(
    lowering: Lowering, targets: Sequence[CarriedVariable], values: Sequence[Lowered], op: Op
) -> None:
    """Emit a parallel assignment of `values` to `targets`: all values are read before any target is written."""
    assignments = [
        (target, value)
        for target, value in [_unwrap_vector(lowering, *pair, op) for pair in zip(targets, values, strict=True)]
        if not isinstance(target.current, Splat) and _substitute_equalities(lowering, target.current) != value
    ]
    tensors = [
        (target, target.current, value)
        for target, value in assignments
        if isinstance(target.current, View) and not isinstance(target.type, MemRefType)
    ]
    overwritten_buffers = {view.buffer for _, view, _ in tensors}
    sources = [
        lowering.copy_to_new_buffer(value, op)
        if isinstance(value, View) and value.buffer in overwritten_buffers
        else value
        for _, _, value in tensors
    ]
    for (target, view, _), source in zip(tensors, sources):
        assert isinstance(source, Shaped)
        if target.is_resized:
            lowering.emit(Allocate(view.buffer, view.element, source.sizes))
            view = View.create_contiguous(view.buffer, view.element, source.sizes)
        lowering.emit_copy(source, view, op)
    _assign_scalars(
        lowering,
        [pair for target, value in assignments for pair in _get_scalar_assignments(lowering, target, value, op)],
    )


def _unwrap_vector(
    lowering: Lowering, target: CarriedVariable, value: Lowered, op: Op
) -> tuple[CarriedVariable, Lowered]:
    """Return the assignment of a vector as that of its register value or of its buffer."""
    if not isinstance(value, Vector):
        return target, value
    if isinstance(target.current, RegisterVector):
        return CarriedVariable(target.type, target.current.value), evaluate_in_registers(lowering, value)
    assert isinstance(target.current, MemoryVector)
    return CarriedVariable(target.type, target.current.view), store_to_buffer(lowering, value, op)


def _substitute_equalities(lowering: Lowering, lowered: Lowered) -> Lowered:
    return lowering.substitute_view_sizes(lowered) if isinstance(lowered, View) else lowered


def _get_scalar_assignments(
    lowering: Lowering, target: CarriedVariable, value: Lowered, op: Op
) -> list[tuple[Symbol | Variable, Index | Expr]]:
    current = target.current
    if isinstance(current, Variable):
        return [(current, as_expr(value))]
    if isinstance(current, Index):
        [symbol] = current.symbols
        return [(symbol, lowering.as_index(value))]
    assert isinstance(current, View) and isinstance(value, Shaped)
    if isinstance(value, View) and isinstance(target.type, MemRefType):
        descriptor, actual_descriptor = (
            get_descriptor(current, target.type),
            mark_escaping(lowering, value, target.type, op),
        )
        if lowering.linkage.tracks_allocations:
            descriptor += lowering.allocation_bounds[current.buffer]
            actual_descriptor += lowering.get_relative_bounds(value)
    else:
        descriptor, actual_descriptor = list(current.sizes if target.is_resized else ()), list(value.sizes)
    return [(symbol, actual_descriptor[position]) for symbol, position in get_symbol_positions(descriptor).items()]


def _assign_scalars(lowering: Lowering, pairs: list[tuple[Symbol | Variable, Index | Expr]]) -> None:
    assignments, assigned_targets = [], set[Symbol | Variable]()
    for target, value in pairs:
        if not assigned_targets.isdisjoint(iter_names(value)):
            temporary = (
                lowering.scope.create_symbol("next")
                if isinstance(value, Index)
                else lowering.scope.create_variable("next", value.type)
            )
            lowering.emit(Let(temporary, value))
            value = temporary.index if isinstance(temporary, Symbol) else temporary
        assignments.append(Assign(target, value))
        assigned_targets.add(target)
    lowering.emit(*assignments)
