"""Emitting the memory that the in-place analysis chose for each tensor result, and checking slices."""

from collections.abc import Sequence
from dataclasses import replace

from nestjit.analysis.placement import PAD_CONCAT_OPS, Placement
from nestjit.analysis.strided_views import SliceSpec
from nestjit.analysis.tensor_views import evaluate_slice_early
from nestjit.ir.core import Op, Value
from nestjit.ir.index import Index, maximum, minimum
from nestjit.loop_ir.ast import Condition
from nestjit.loop_ir.builder import TRUE, Scope, build_and, build_or
from nestjit.loop_ir.ranges import MAX_SAFE_STRIDE
from nestjit.lowering.buffers.views import Shaped, View, get_storage_type
from nestjit.lowering.context import Lowering


def emit_destination(lowering: Lowering, op: Op, result: Value, initial: Shaped, *, copy_initial: bool) -> View:
    """Return the memory that `op` writes `result` to. If `copy_initial`, it holds the elements of `initial`."""
    decision, view = lowering.in_place.get_decision(result), None
    if decision.storage in ("destination", "unchanged") and isinstance(initial, View):
        view = initial
    elif decision.placement is not None:
        view = _emit_placement(lowering, decision.placement, initial.sizes)
    view = view or lowering.allocate_buffer(result.name, initial.element, initial.sizes, op, padded=True)
    if copy_initial:
        lowering.emit_copy(initial, view, op)
    return view


def _emit_placement(lowering: Lowering, placement: Placement, sizes: Sequence[Index]) -> View | None:
    """Return the consumer's slice, or None unless its sizes provably equal `sizes`: their check comes later."""
    is_padded = placement.consumer.name in PAD_CONCAT_OPS
    view = (
        _preallocate_consumer(lowering, placement, sizes)
        if is_padded
        else _emit_slice_early(lowering, placement.consumer)
    )
    view = view and placement.invert_reshapes(view, sizes)
    return view if view and all(map(lowering.scope.bounds.can_prove_equal, sizes, view.sizes)) else None


def _emit_slice_early(lowering: Lowering, insertion: Op) -> View | None:
    spec = evaluate_slice_early(
        insertion, lambda value: lowering.get_index(value) if value in lowering.values else None, lowering.as_index
    )
    target = lowering[insertion.get_operand("dest")]
    if spec is None or not isinstance(target, View):
        return None
    spec = _wrap_sizes_and_strides(lowering, spec)
    check_slice_bounds(lowering, insertion, spec, target.sizes)
    return target.slice(spec)


def _preallocate_consumer(lowering: Lowering, placement: Placement, sizes: Sequence[Index]) -> View | None:
    if (layout := placement.compute_padded_layout(sizes)) is None:
        return None
    consumer, (shape, spec) = placement.consumer, layout
    if consumer not in lowering.preallocated:
        element = get_storage_type(consumer.result.type)
        lowering.preallocated[consumer] = lowering.allocate_buffer(consumer.result.name, element, shape, consumer)
    target = lowering.substitute_view_sizes(lowering.preallocated[consumer])
    return target.slice(spec) if target.sizes == shape else None


def get_slice_spec(lowering: Lowering, op: Op) -> SliceSpec:
    """Return the slice that the extraction, insertion or subview `op` selects."""
    return _wrap_sizes_and_strides(lowering, SliceSpec.from_op(op, lowering.get_index))


def _wrap_sizes_and_strides(lowering: Lowering, spec: SliceSpec) -> SliceSpec:
    return replace(
        spec, sizes=tuple(map(lowering.wrap_index, spec.sizes)), strides=tuple(map(lowering.wrap_index, spec.strides))
    )


def check_slice_bounds(lowering: Lowering, op: Op, spec: SliceSpec, extents: Sequence[Index]) -> None:
    scope = lowering.scope
    lowering.check_sizes(spec.sizes, op)
    for dimension, (offset, size, stride, extent) in enumerate(zip(spec.offsets, spec.sizes, spec.strides, extents)):
        is_whole_dimension = offset == 0 and size == extent and stride == 1
        if is_whole_dimension or _build_endpoint_condition(scope, offset, size, stride, extent) == TRUE:
            continue
        start = lowering.wrap_index(offset)
        # Each term is also bounded separately, because overflow could wrap the last index into the bounds.
        conditions = [
            _build_endpoint_condition(scope, start, size, stride, extent),
            scope.build_less_equal(start, extent),
        ]
        conditions.append(build_or([scope.build_equal(stride, 0), scope.build_less_equal(size, extent)]))
        if stride.constant is None or abs(stride.offset) > MAX_SAFE_STRIDE:
            max_step_count = extent // maximum(stride, -stride, 1)
            has_no_overflow = build_and(
                [scope.build_less_equal(-extent, stride), scope.build_less_equal(size - 1, max_step_count)]
            )
            conditions.append(build_or([scope.build_equal(size, 1), scope.build_equal(stride, 0), has_no_overflow]))
        is_valid = build_or([build_and(conditions), *(scope.build_equal(slice_size, 0) for slice_size in spec.sizes)])
        message = "a slice of size {} at offset {} with stride {} is out of bounds"
        message += f" for dimension {dimension} of size {{}}"
        lowering.emit_check(is_valid, op, message, size, start, stride, extent)


def _build_endpoint_condition(scope: Scope, offset: Index, size: Index, stride: Index, extent: Index) -> Condition:
    last = offset + (size - 1) * stride
    low, high = (
        (offset, last) if scope.bounds.can_prove_le(0, stride) else (minimum(offset, last), maximum(offset, last))
    )
    return build_and([scope.build_less_equal(0, low), scope.build_less_equal(high + 1, extent)])
