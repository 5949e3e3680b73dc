"""Lowering the ops that create or update tensors."""

import itertools
from collections.abc import Sequence

from nestjit.analysis.strided_views import SliceSpec
from nestjit.ir.core import Op
from nestjit.ir.index import ZERO, Index
from nestjit.loop_ir.ast import Expr, Store
from nestjit.loop_ir.builder import build_constant
from nestjit.lowering.buffers.destinations import check_slice_bounds, emit_destination, get_slice_spec
from nestjit.lowering.buffers.views import Shaped, Splat, View, get_storage_type
from nestjit.lowering.context import Lowering, as_expr, register_lowering
from nestjit.lowering.ops.shapes import lower_result_sizes, lower_subscripts, require_same_sizes


def create_zero_splat(op: Op, sizes: Sequence[Index], position: int = 0) -> Splat:
    return Splat(build_constant(get_storage_type(op.results[position].type), 0), tuple(sizes))


def emit_result_buffer(lowering: Lowering, op: Op, sizes: Sequence[Index]) -> View:
    """Return the buffer for the result of `op`, which has no destination operand."""
    return emit_destination(lowering, op, op.result, create_zero_splat(op, sizes), copy_initial=False)


@register_lowering("tensor.empty", "bufferization.alloc_tensor")
def _lower_empty(lowering: Lowering, op: Op) -> None:
    copy_operands = op.get_values("copy")
    lowering.bind(
        op.result,
        lowering[copy_operands[0]] if copy_operands else create_zero_splat(op, lower_result_sizes(lowering, op)),
    )


@register_lowering("tensor.splat")
def _lower_splat(lowering: Lowering, op: Op) -> None:
    lowering.bind(op.result, Splat(lowering.get_expr(op.get_operand("value")), lower_result_sizes(lowering, op)))


@register_lowering("tensor.from_elements")
def _lower_from_elements(lowering: Lowering, op: Op) -> None:
    shape = op.result.shaped_type.static_shape
    view = emit_result_buffer(lowering, op, [Index.from_value(size) for size in shape])
    for indices, element in zip(itertools.product(*map(range, shape)), op.get_values("elements")):
        lowering.emit(
            Store(view.create_access([Index.from_value(index) for index in indices]), lowering.get_expr(element))
        )
    lowering.bind(op.result, view)


def generate_slice(lowering: Lowering, op: Op, result_view: View, spec: SliceSpec) -> None:
    def compute_element(indices: list[Index]) -> Expr:
        [value] = lowering.lower_block(op.body, [index + offset for index, offset in zip(indices, spec.offsets)])
        return as_expr(value)

    lowering.emit_elementwise_nest(result_view.slice(spec), compute_element, op)


@register_lowering("tensor.generate")
def _lower_generate(lowering: Lowering, op: Op) -> None:
    view = emit_result_buffer(lowering, op, lower_result_sizes(lowering, op))
    generate_slice(lowering, op, view, SliceSpec.create_unit_strided([ZERO] * len(view.sizes), view.sizes))
    lowering.bind(op.result, view)


@register_lowering("tensor.insert")
def _lower_insert(lowering: Lowering, op: Op) -> None:
    destination = lowering.get_shaped(op.get_operand("dest"))
    indices = lower_subscripts(lowering, op, destination.sizes)
    if lowering.in_place.get_decision(op.result).storage == "unused":
        lowering.bind(op.result, create_zero_splat(op, destination.sizes))
        return
    view = emit_destination(lowering, op, op.result, destination, copy_initial=True)
    lowering.emit(Store(view.create_access(indices), lowering.get_expr(op.get_operand("value"))))
    lowering.bind(op.result, view)


def check_insertion(lowering: Lowering, op: Op) -> tuple[Shaped, SliceSpec]:
    spec = get_slice_spec(lowering, op)
    check_slice_bounds(lowering, op, spec, lowering.get_shaped(op.get_operand("dest")).sizes)
    require_same_sizes(
        lowering, op, lowering.get_shaped(op.get_operand("source")).sizes, spec.drop_dimensions(spec.sizes)
    )
    return lowering.get_shaped(op.get_operand("source")), get_slice_spec(lowering, op)


@register_lowering("tensor.insert_slice")
def _lower_insert_slice(lowering: Lowering, op: Op) -> None:
    (source, spec), destination = check_insertion(lowering, op), lowering.get_shaped(op.get_operand("dest"))
    storage = lowering.in_place.get_decision(op.result).storage
    if storage == "unused":
        lowering.bind(op.result, create_zero_splat(op, destination.sizes))
        return
    view = emit_destination(
        lowering, op, op.result, destination, copy_initial=not spec.is_full_slice(destination.sizes)
    )
    target = view.slice(spec)
    if isinstance(source, View) and source.buffer == target.buffer:
        if storage == "unchanged" or source.is_same_as(target):
            source = target
        elif source.may_overlap(target, lowering.scope.bounds):
            source = lowering.copy_to_new_buffer(source, op)
    lowering.emit_copy(source, target, op)
    lowering.bind(op.result, view)
