"""Lowering the ops that allocate or update memrefs, and those that convert between memrefs and tensors."""

from dataclasses import replace

from nestjit.analysis.effects import is_alias_of_source
from nestjit.analysis.indices import compute_row_major_strides
from nestjit.dialects import Trait, has_trait
from nestjit.dialects.structured import as_structured_op
from nestjit.ir.affine import AffineMap
from nestjit.ir.core import Op, Value
from nestjit.ir.index import ZERO, Index, maximum
from nestjit.ir.types import MemRefType
from nestjit.loop_ir.ast import Condition, Let, Release, Store
from nestjit.loop_ir.builder import TRUE, build_if, build_or
from nestjit.lowering.abi import create_symbolic_view, get_symbol_positions
from nestjit.lowering.buffers.views import Shaped, View, get_storage_type
from nestjit.lowering.context import Lowering, register_lowering
from nestjit.lowering.ops.shapes import bind_shaped_result, lower_result_sizes, lower_subscripts, require_same_sizes
from nestjit.lowering.ops.tensors import create_zero_splat

_NON_CAPTURING_DIALECTS = ("memref.", "linalg.", "vector.", "bufferization.")


def build_disjoint_condition(lowering: Lowering, lhs: View, rhs: View) -> Condition:
    """Return a sufficient run-time condition for the memrefs `lhs` and `rhs` to be disjoint."""
    scope = lowering.scope
    if lhs.buffer != rhs.buffer and not {lhs.buffer, rhs.buffer} <= scope.aliased_buffers:
        return TRUE
    (lhs_start, lhs_end), (rhs_start, rhs_end) = (
        lhs.compute_address_range(scope.bounds),
        rhs.compute_address_range(scope.bounds),
    )
    return build_or([scope.build_less_equal(lhs_end, rhs_start), scope.build_less_equal(rhs_end, lhs_start)])


def _allocate_memref(lowering: Lowering, op: Op, contents: Shaped | None, sizes: tuple[Index, ...]) -> View:
    """Allocate a memref with the layout of the result type of `op`, and copy `contents` to it unless that is None."""
    declared_view, descriptor = create_symbolic_view(lowering, None, op.result.shaped_type)
    contiguous_strides = compute_row_major_strides(sizes)
    substitutions = {
        symbol: [ZERO, *sizes, *contiguous_strides][position]
        for symbol, position in get_symbol_positions(descriptor).items()
    }
    strides = tuple(stride.substitute(substitutions) for stride in declared_view.strides)
    if list(strides) == contiguous_strides:
        view = lowering.allocate_buffer(op.result.name, get_storage_type(op.result.type), sizes, op)
    else:
        extents = [maximum(size - 1, 0) * stride for size, stride in zip(sizes, strides)]
        negative_extent, positive_extent = (
            sum((maximum(0, extent * sign) for extent in extents), ZERO) for sign in (-1, 1)
        )
        allocation = lowering.allocate_buffer(
            op.result.name, get_storage_type(op.result.type), [negative_extent + positive_extent + 1], op
        )
        view = View(allocation.buffer, allocation.element, negative_extent, sizes, strides)
    if may_escape(op.result):
        lowering.scope.aliased_buffers.add(view.buffer)
    if contents is not None:
        lowering.emit_copy(contents, view, op)
    return view


def may_escape(memref: Value) -> bool:
    """Return whether `memref` may get an alias with another buffer symbol, which earlier ops can access too."""
    return any(
        user.name == "memref.view" or may_escape(user.results[0])
        if is_alias_of_source(user)
        else not (user.name.startswith(_NON_CAPTURING_DIALECTS) or has_trait(user, Trait.AFFINE_MAP_ACCESS))
        for user in memref.users
    )


@register_lowering(*Trait.ALLOCATION.op_names)
def _lower_alloc(lowering: Lowering, op: Op) -> None:
    sizes = lower_result_sizes(lowering, op)
    zeros = None if _is_overwritten_before_read(op.result) else create_zero_splat(op, sizes)
    lowering.bind(op.result, _allocate_memref(lowering, op, zeros, sizes))


def _is_overwritten_before_read(memref: Value) -> bool:
    users = [user for user in memref.users if not has_trait(user, Trait.SHAPE_QUERY)]
    anchors = [anchor for user in users if (anchor := user.find_ancestor_in(memref.block))]
    first_user = next(
        (anchor for anchor in anchors if not any(candidate.is_before(anchor) for candidate in anchors)), None
    )
    if (
        first_user is None
        or first_user not in users
        or first_user.operands.count(memref) != 1
        or memref in first_user.get_captured_values()
    ):
        return False
    if view := as_structured_op(first_user):
        return memref in view.outputs and view.overwrites_output(view.outputs.index(memref))
    return first_user.name == "memref.copy" and first_user.get_operand("dest") is memref


@register_lowering("memref.dealloc")
def _lower_dealloc(lowering: Lowering, op: Op) -> None:
    """Emit a `Release`. It is removed later if the buffer is reclaimed after its last use, as most are."""
    buffer = lowering.get_memref(op.operands[0]).buffer
    if (bounds := lowering.allocation_bounds.get(buffer)) and bounds.start.constant is None:
        address = replace(lowering.get_memref(op.operands[0]), offset=bounds.start).address
        lowering.emit(Let(buffer := lowering.scope.create_symbol("allocation"), address))
    lowering.emit(Release(buffer))


@register_lowering(*Trait.STORE.op_names)
def _lower_store(lowering: Lowering, op: Op) -> None:
    view = lowering.get_writable_memref(op.get_operand("dest"), op)
    lowering.emit(
        Store(
            view.create_access(lower_subscripts(lowering, op, view.sizes)), lowering.get_expr(op.get_operand("value"))
        )
    )


@register_lowering("memref.transpose")
def _lower_transpose(lowering: Lowering, op: Op) -> None:
    view, permutation = (
        lowering.get_memref(op.get_operand("source")),
        op.get_attribute("permutation", AffineMap).positions or (),
    )
    sizes, strides = (
        tuple(view.sizes[dimension] for dimension in permutation),
        tuple(view.strides[dimension] for dimension in permutation),
    )
    lowering.bind(op.result, replace(view, sizes=sizes, strides=strides, parent=view, slice_spec=None))


@register_lowering("memref.copy", "bufferization.materialize_in_destination")
def _lower_copy(lowering: Lowering, op: Op) -> None:
    source_value, target_value = op.get_operand("source"), op.get_operand("dest")
    require_same_sizes(lowering, op, lowering.get_shaped(source_value).sizes, lowering.get_shaped(target_value).sizes)
    source = lowering.get_shaped(source_value)
    if op.results:
        bind_shaped_result(lowering, op, source)
        return
    target = lowering.get_writable_memref(target_value, op)
    with lowering.enter_region() as direct_copy:
        lowering.emit_copy(source, target, op)
    with lowering.enter_region() as staged_copy:
        lowering.emit_copy(lowering.copy_to_new_buffer(source, op), target, op)
    may_alias = isinstance(source, View) and isinstance(source_value.type, MemRefType)
    no_alias = build_disjoint_condition(lowering, source, target) if isinstance(source, View) and may_alias else TRUE
    lowering.emit(*build_if(no_alias, direct_copy, staged_copy))


@register_lowering("bufferization.to_tensor")
def _lower_to_tensor(lowering: Lowering, op: Op) -> None:
    bind_shaped_result(
        lowering, op, lowering.copy_to_new_buffer(lowering.get_memref(op.get_operand("source")), op, op.result.name)
    )


@register_lowering("bufferization.to_buffer")
def _lower_to_buffer(lowering: Lowering, op: Op) -> None:
    source = lowering.get_shaped(op.get_operand("source"))
    bind_shaped_result(lowering, op, _allocate_memref(lowering, op, source, source.sizes))
