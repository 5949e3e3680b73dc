"""Lowering guards to run-time checks."""

from nestjit.analysis.guards import GUARD, Predicate, get_constraint, get_operand_dimensions, has_constraint
from nestjit.analysis.size_constraints import split_slice_indices
from nestjit.analysis.strided_views import SliceSpec
from nestjit.ir.builder import Builder
from nestjit.ir.core import Op
from nestjit.ir.errors import ArgumentError
from nestjit.loop_ir.builder import build_and, build_or
from nestjit.lowering.buffers.destinations import check_slice_bounds
from nestjit.lowering.context import Lowering, register_lowering
from nestjit.transforms import build


def prepare_guards(function: Op) -> None:
    """Leave guards with index operands only, so that buffer assignment does not count a guard as a tensor read."""
    for op in function.walk():
        if has_constraint(op):
            builder, pairs = Builder.create_before(op), get_operand_dimensions(op)
            sizes = [
                value if dimension is None else build.create_dim(builder, value, dimension)
                for value, dimension in pairs
            ]
            op.set_operands(operands=[build.materialize_value(builder, size) for size in sizes])
        elif op.name == GUARD:
            op.erase()


@register_lowering(GUARD)
def _lower_guard(lowering: Lowering, op: Op) -> None:
    constraint, scope = get_constraint(op, lambda value, _: lowering.get_index(value)), lowering.scope
    indices, message = [scope.bounds.simplify(index) for index in constraint.indices], constraint.message
    match constraint.predicate:
        case Predicate.EQUAL:
            lowering.require_equal(indices[0], indices[1], op, message)
        case Predicate.AT_MOST:
            size, capacity = map(lowering.wrap_index, indices)
            lowering.emit_check(
                scope.build_less_equal(size, capacity), op, message, size, capacity, error=ArgumentError
            )
        case Predicate.AT_LEAST:
            size, minimum = map(lowering.wrap_index, indices)
            lowering.emit_check(scope.build_less_equal(minimum, size), op, message, size)
        case Predicate.IN_RANGE:
            subscript, size, *trip_counts = indices
            in_range = build_and([scope.build_less_equal(0, subscript), scope.build_less_equal(subscript + 1, size)])
            condition = build_or([in_range, build_or(scope.build_equal(trip_count, 0) for trip_count in trip_counts)])
            lowering.emit_check(condition, op, message, subscript, size, error=ArgumentError)
        case Predicate.SLICE_IN_BOUNDS:
            offsets, sizes, strides, source_sizes = split_slice_indices(indices)
            spec = SliceSpec(
                offsets, tuple(map(lowering.wrap_index, sizes)), tuple(map(lowering.wrap_index, strides)), ()
            )
            check_slice_bounds(lowering, op, spec, source_sizes)
