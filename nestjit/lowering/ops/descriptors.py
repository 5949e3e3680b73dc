"""Lowering the ops that expose or replace the descriptor of a memref. Each new view is checked against its memory."""

from dataclasses import replace

from nestjit.dialects import Trait, has_trait
from nestjit.dialects.memref import get_strides_and_offset
from nestjit.ir.core import Op
from nestjit.ir.index import ZERO, Index, product
from nestjit.ir.types import MemRefType
from nestjit.loop_ir.ast import Let, VectorType
from nestjit.loop_ir.builder import build_and, build_or
from nestjit.loop_ir.ranges import MAX_ELEMENT_COUNT
from nestjit.lowering.buffers.views import View, get_storage_type
from nestjit.lowering.context import Lowering, register_lowering
from nestjit.lowering.ops.memrefs import may_escape
from nestjit.lowering.ops.shapes import lower_result_sizes
from nestjit.transforms.inline_and_decompose import get_callee

_MAX_SMALL_FACTOR = 2**28
"""A sum of products of such factors, one for each dimension, cannot overflow."""


def _get_base_buffer(lowering: Lowering, view: View) -> View:
    return View(view.buffer, view.element, lowering.allocation_bounds[view.buffer].aligned_pointer, (), ())


@register_lowering("memref.extract_strided_metadata")
def _lower_extract_metadata(lowering: Lowering, op: Op) -> None:
    source = op.get_operand("source")
    view = lowering.get_memref(source)
    assert isinstance(source.type, MemRefType)
    base_buffer, (static_strides, static_offset) = (
        _get_base_buffer(lowering, view),
        get_strides_and_offset(source.type) or ((), None),
    )
    layout = zip((static_offset, *static_strides), (view.offset - base_buffer.offset, *view.strides))
    offset, *strides = (actual if static is None else Index.from_value(static) for static, actual in layout)
    lowering.bind_all(op.results, [base_buffer, offset, *view.sizes, *strides])


@register_lowering("memref.extract_aligned_pointer_as_index")
def _lower_extract_pointer(lowering: Lowering, op: Op) -> None:
    view = lowering.get_memref(op.get_operand("source"))
    # No other buffer may get this address while the program compares it.
    lowering.lifetimes.setdefault(view.buffer, "site")
    lowering.bind(op.result, _get_base_buffer(lowering, view).address)


@register_lowering("memref.reinterpret_cast")
def _lower_reinterpret_cast(lowering: Lowering, op: Op) -> None:
    source, scope = lowering.get_memref(op.get_operand("source")), lowering.scope
    sizes = lowering.check_sizes(lowering.get_indices(op.get_mixed_values("sizes")), op)
    (offset,), strides = (
        tuple(map(lowering.wrap_index, lowering.get_indices(op.get_mixed_values(group))))
        for group in ("offsets", "strides")
    )
    aligned_pointer, start, end = lowering.allocation_bounds[source.buffer]
    view = View(source.buffer, source.element, offset, sizes, strides)
    low, high = view.compute_offset_range(scope.bounds)
    start, end = (lowering.substitute_equalities(bound - aligned_pointer) for bound in (start, end))
    # The terms of `low` and `high` are bounded first, because overflow could wrap them into the allocation.
    conditions = [scope.build_less_equal(-MAX_ELEMENT_COUNT, offset), scope.build_less_equal(offset, MAX_ELEMENT_COUNT)]
    for size, stride in zip(sizes, strides):
        alternatives = [scope.build_less_equal(size, 1)]
        for max_size in _MAX_SMALL_FACTOR // 2**12, _MAX_SMALL_FACTOR, _MAX_SMALL_FACTOR * 2**12:
            max_stride = _MAX_SMALL_FACTOR**2 // max_size
            limits = (size, max_size), (stride, max_stride), (-max_stride, stride)
            alternatives.append(build_and(scope.build_less_equal(*pair) for pair in limits))
        conditions.append(build_or(alternatives))
    conditions += scope.build_less_equal(start, low), scope.build_less_equal(high, end)
    is_valid = build_or([build_and(conditions), *(scope.build_equal(size, 0) for size in sizes)])
    message = "elements {} to {} are out of bounds for an allocation of elements [{}, {})"
    lowering.emit_check(is_valid, op, message, low, high - 1, start, end)

    view = replace(view, offset=aligned_pointer + offset)
    if lowering.is_parallel:
        # The view may differ in each iteration, so the dependence test must use one that does not.
        whole_view = View.create_contiguous(view.buffer, view.element, [end - start])
        view = replace(view, parent=replace(whole_view, offset=aligned_pointer + start))
    lowering.bind(op.result, view)


@register_lowering("memref.view")
def _lower_view(lowering: Lowering, op: Op) -> None:
    source, scope = lowering.get_memref(op.get_operand("source")), lowering.scope
    sizes, element = lower_result_sizes(lowering, op), get_storage_type(op.result.type)
    lowering.require_element_count(sizes, op)
    shift = lowering.wrap_index(lowering.get_index(op.get_operand("byte_shift")))
    byte_count, [source_size] = product(sizes) * VectorType(element).element_bytes, source.sizes
    limits = (ZERO, shift), (shift, source_size), (byte_count, source_size - shift)
    message = "a view of {} bytes at byte {} is out of bounds for {} bytes"
    lowering.emit_check(
        build_and(scope.build_less_equal(*pair) for pair in limits), op, message, byte_count, shift, source_size
    )
    # Offsets count elements, so the view needs a buffer symbol of its own. Liveness does not track that symbol.
    buffer = scope.create_symbol(op.result.name or "view")
    lowering.emit(Let(buffer, source.address + shift))
    if may_escape(op.result):
        lowering.lifetimes[source.buffer] = "call"
    lowering.lifetimes.setdefault(source.buffer, "site")
    scope.aliased_buffers.add(buffer)
    if source.buffer in lowering.read_only_buffers:
        lowering.read_only_buffers.add(buffer)
    lowering.bind(op.result, View.create_contiguous(buffer, element, sizes))


def check_base_buffer_operands(lowering: Lowering, op: Op) -> None:
    """Check each memref of rank 0 that `op` may access. The base buffer of an empty memref has no element."""
    is_internal_call = op.name == "func.call" and not get_callee(op).body.is_empty
    is_forwarding = has_trait(op, Trait.REGION_BRANCH) or op.name in ("arith.select", "memref.cast", "memref.dealloc")
    if is_internal_call or is_forwarding or has_trait(op, Trait.READS_ALLOCATION):
        return
    for operand in op.operands:
        if isinstance(operand.type, MemRefType) and not operand.type.rank:
            view, scope = lowering.get_memref(operand), lowering.scope
            _, start, end = lowering.allocation_bounds[view.buffer]
            is_valid = build_and(
                [scope.build_less_equal(start, view.offset), scope.build_less_equal(view.offset + 1, end)]
            )
            if view.parent is None:  # A slice has been checked against its source.
                lowering.emit_check(is_valid, op, "the base buffer is outside the elements of its allocation")
