"""Lowering a structured op to one `Nest`, using only its indexing maps and its scalar body."""

from collections.abc import Sequence
from dataclasses import replace

from nestjit.analysis.effects import is_read_only
from nestjit.analysis.op_kinds import classify_op
from nestjit.analysis.strided_views import is_elementwise_access
from nestjit.dialects.structured import StructuredOp, as_structured_op
from nestjit.ir.affine import AffineMap, Dim
from nestjit.ir.attributes import as_integer
from nestjit.ir.core import Op
from nestjit.ir.errors import ArgumentError
from nestjit.ir.index import Index
from nestjit.ir.types import MemRefType
from nestjit.loop_ir.ast import Access, Axis, Condition, Expr, Nest, Origin, Output, Section, Variable
from nestjit.loop_ir.builder import FALSE, TRUE, build_and, build_if, build_or
from nestjit.loop_ir.ranges import MAX_SAFE_STRIDE
from nestjit.lowering.buffers.destinations import emit_destination
from nestjit.lowering.buffers.views import Lowered, Shaped, Splat, View
from nestjit.lowering.context import Lowering, register_lowering
from nestjit.lowering.dependence.access_regions import build_no_self_overlap_condition
from nestjit.lowering.ops.memrefs import build_disjoint_condition


@register_lowering("linalg.index")
def _lower_index(lowering: Lowering, op: Op) -> None:
    parent = next(ancestor for ancestor in op.iter_ancestors() if ancestor in lowering.induction_variables)
    lowering.bind(op.result, lowering.induction_variables[parent][as_integer(op.attributes["dim"])])


def lower_structured_op(lowering: Lowering, op: Op) -> None:
    view = as_structured_op(op)
    assert view is not None
    axes = [
        lowering.scope.create_axis("k" if is_reduction else "i", extent)
        for extent, is_reduction in zip(_compute_trip_counts(lowering, view), view.is_reduction)
    ]
    lowering.induction_variables[op] = induction_variables = [axis.induction_variable.index for axis in axes]
    subscripts = [
        [lowering.scope.bounds.simplify(index) for index in map_.apply(induction_variables)] for map_ in view.maps
    ]
    point_checks = _check_subscripts(lowering, view, axes, subscripts)
    targets = (
        _emit_output_buffers(lowering, view)
        if op.results
        else [lowering.get_writable_memref(output, op) for output in view.outputs]
    )
    accesses = [target.create_access(indices) for target, indices in zip(targets, subscripts[len(view.inputs) :])]

    with lowering.enter_region() as body:
        for index, size, message in point_checks:
            lowering.check_subscript(index, size, op, message, ArgumentError)
        inputs = [lowering[value] for value in view.inputs]
        elements = [
            source.read_element(indices) if isinstance(source, Shaped) else source
            for source, indices in zip(inputs, subscripts)
        ]
        outputs = _lower_body(lowering, view, elements, accesses)

    nest = Nest(tuple(axes), tuple(body), tuple(outputs))
    can_reorder = build_and(
        [
            TRUE if all(map(_is_projection, view.output_maps)) else FALSE,
            _build_no_alias_condition(lowering, view, targets),
        ]
    )
    lowering.emit(Section(_get_origin(view), build_if(can_reorder, [nest], [replace(nest, is_ordered=True)])))
    lowering.bind_all(op.results, targets if op.results else [])


def _lower_body(
    lowering: Lowering, view: StructuredOp, input_elements: Sequence[Lowered], accesses: Sequence[Access]
) -> list[Output]:
    """Lower the body of `view`, except for the combiners, which the returned outputs apply."""
    combiners = [view.find_combiner(output) if _is_reduced(view, output) else None for output in range(len(accesses))]
    lowering.bind_all(view.body.arguments[: len(view.inputs)], input_elements)
    accumulators: dict[int, Variable] = {}
    for output, (access, combiner) in enumerate(zip(accesses, combiners)):
        if combiner is None and view.get_output_argument(output).is_used:
            accumulators[output] = lowering.scope.create_variable("old", access.type)
            lowering.bind(view.get_output_argument(output), accumulators[output])
    lowering.lower_ops(op for op in view.body.without_terminator() if op not in combiners)
    outputs = []
    for output, (access, combiner, value) in enumerate(zip(accesses, combiners, view.body.terminator.operands)):
        if combiner is not None:
            [value] = [operand for operand in combiner.operands if operand is not view.get_output_argument(output)]
        name = combiner.name.removeprefix("arith.") if combiner else None
        initial = _get_splat_init(lowering, view, output)
        outputs.append(Output(access, lowering.get_expr(value), name, accumulators.get(output), initial))
    return outputs


def _get_origin(view: StructuredOp) -> Origin:
    """Return the origin of `view` under its name in the source, even if it has since been generalized."""
    op = view.op
    name = op.id.name if op.id and op.id.name.startswith("linalg.") else op.name
    return Origin(name, op.location, kind=classify_op(view))


def _is_reduced(view: StructuredOp, output: int) -> bool:
    """Return whether the op has reduction loops, and the map of `output` omits only reduction loops."""
    used_loops = view.output_maps[output].used_dims
    return any(view.is_reduction) and all(
        is_reduction or loop in used_loops for loop, is_reduction in enumerate(view.is_reduction)
    )


def _get_splat_init(lowering: Lowering, view: StructuredOp, output: int) -> Expr | None:
    """Return the scalar that every element of `output` starts as, or None. Such an init need not be stored first."""
    init, is_fully_written = lowering[view.outputs[output]], view.output_maps[output].positions is not None
    return init.value if isinstance(init, Splat) and is_fully_written and not view.overwrites_output(output) else None


def _is_projection(map_: AffineMap) -> bool:
    """Return whether iterations access the same element through `map_` only if they differ in loops that it omits."""
    return all(isinstance(result, Dim | int) for result in map_.results)


def _compute_trip_counts(lowering: Lowering, view: StructuredOp) -> list[Index]:
    """Check that the operand sizes along each loop are equal, and return the trip counts."""
    loop_sizes: dict[int, tuple[Index, str]] = {}
    for position, (operand, map_) in enumerate(zip(view.operands, view.maps)):
        for dimension, result in enumerate(map_.results):
            if isinstance(result, Dim):
                size, name = (
                    lowering.get_shaped(operand).sizes[dimension],
                    f"dimension {dimension} of operand {position}",
                )
                expected, expected_name = loop_sizes.setdefault(result.position, (size, name))
                lowering.require_equal(
                    size, expected, view.op, f"{name} has size {{}}, but {expected_name} has size {{}}"
                )
    return [lowering.get_shaped(operand).sizes[dimension] for operand, dimension in view.get_loop_bound_sources()]


type _PointCheck = tuple[Index, Index, str]
"""The subscript, the size and the error message of a bounds check that executes in every iteration."""


def _check_subscripts(
    lowering: Lowering, view: StructuredOp, axes: Sequence[Axis], subscripts: list[list[Index]]
) -> list[_PointCheck]:
    """Check each linear subscript that is not a bare loop index at its extrema, and return the checks of the others."""
    scope, point_checks = lowering.scope, list[_PointCheck]()
    is_empty = build_or(scope.build_equal(axis.extent, 0) for axis in axes)
    for position, (operand, map_) in enumerate(zip(view.operands, view.maps)):
        for dimension, (result, index) in enumerate(zip(map_.results, subscripts[position])):
            if isinstance(result, Dim):
                continue
            size = lowering.get_shaped(operand).sizes[dimension]
            message = f"the loops reach index {{}} in dimension {dimension} of operand {position}, whose size is {{}}"
            strides = [index.get_stride(axis.induction_variable) for axis in axes]
            if any(
                stride is None or stride.constant is None or abs(stride.offset) > MAX_SAFE_STRIDE for stride in strides
            ):
                point_checks.append((index, size, message))
                continue
            for sign in (-1, 1):
                corner = {
                    axis.induction_variable: axis.extent - 1
                    if stride and stride.offset * sign > 0
                    else Index.from_value(0)
                    for axis, stride in zip(axes, strides)
                }
                extreme = index.substitute(corner)
                in_bounds = (
                    scope.build_less_equal(0, extreme) if sign < 0 else scope.build_less_equal(extreme + 1, size)
                )
                lowering.emit_check(
                    build_or([in_bounds, is_empty]), view.op, message, extreme, size, error=ArgumentError
                )
    return point_checks


def _emit_output_buffers(lowering: Lowering, view: StructuredOp) -> list[View]:
    targets = []
    for position, (result, output) in enumerate(zip(view.op.results, view.outputs)):
        is_read = not view.overwrites_output(position) and _get_splat_init(lowering, view, position) is None
        targets.append(emit_destination(lowering, view.op, result, lowering.get_shaped(output), copy_initial=is_read))
    return targets


def _build_no_alias_condition(lowering: Lowering, view: StructuredOp, targets: list[View]) -> Condition:
    """Return the condition that no memref in `targets` overlaps itself or another operand.

    A pair of function arguments is instead recorded in the interface, and checked once per call.
    """
    if view.op.results:
        return TRUE
    memrefs = [
        (lowering.get_memref(value), map_)
        for value, map_ in zip(view.operands, view.maps)
        if isinstance(value.type, MemRefType)
    ]
    captured = [
        lowering.get_memref(value) for value in view.op.get_captured_values() if isinstance(value.type, MemRefType)
    ]
    if captured and not all(map(is_read_only, view.body)):
        return FALSE
    conditions = [build_no_self_overlap_condition(target, lowering.scope) for target in targets]
    conditions += [build_disjoint_condition(lowering, source, target) for source in captured for target in targets]
    for position in range(len(memrefs) - len(targets), len(memrefs)):
        target, written_map = memrefs[position]
        for source, map_ in memrefs[:position]:
            is_input = (source, map_) in memrefs[: -len(targets)]
            may_be_identical = is_input and is_elementwise_access(source, map_, target, written_map)
            arguments = [lowering.argument_indices.get(memref.buffer) for memref in (source, target)]
            if source.buffer == target.buffer and may_be_identical:
                continue
            if arguments[0] is None or arguments[1] is None or arguments[0] == arguments[1]:
                conditions.append(build_disjoint_condition(lowering, source, target))
            else:
                key, no_alias_pairs = (
                    (min(arguments[0], arguments[1]), max(arguments[0], arguments[1])),
                    lowering.linkage.interface.no_alias_pairs,
                )
                no_alias_pairs[key] = may_be_identical and no_alias_pairs.get(key, True)
    return build_and(conditions)
