"""Lowering `tensor.pad` and `tensor.concat`. An operand that was computed into its slice is not copied."""

from collections.abc import Sequence
from dataclasses import replace

from nestjit.analysis.placement import compute_border_slices, compute_concat_slices
from nestjit.analysis.strided_views import SliceSpec
from nestjit.ir.attributes import as_integer
from nestjit.ir.core import Op
from nestjit.ir.index import ZERO, Index
from nestjit.loop_ir.ast import Let, Origin, Section
from nestjit.loop_ir.walk import get_bodies
from nestjit.lowering.buffers.views import Shaped, View
from nestjit.lowering.context import Lowering, register_lowering
from nestjit.lowering.ops.shapes import bind_shaped_result
from nestjit.lowering.ops.tensors import emit_result_buffer, generate_slice

_MAXIMUM_INLINE_OFFSETS = 4


def _emit_result(
    lowering: Lowering,
    op: Op,
    sizes: Sequence[Index],
    operands: Sequence[tuple[Shaped, SliceSpec]],
    borders: Sequence[SliceSpec] = (),
) -> None:
    is_preallocated = lowering.in_place.get_decision(op.result).storage == "preallocated"
    result_view = lowering.preallocated.get(op) if is_preallocated else None
    result_view = result_view and lowering.substitute_view_sizes(result_view)
    if result_view is None or result_view.sizes != tuple(sizes):
        result_view = emit_result_buffer(lowering, op, sizes)
    if sum(any(offset.symbols for offset in spec.offsets) for _, spec in operands) > _MAXIMUM_INLINE_OFFSETS:
        _copy_at_cumulative_offsets(lowering, op, result_view, operands)
        bind_shaped_result(lowering, op, result_view)
        return
    with lowering.enter_region() as sections:
        for spec in borders:
            generate_slice(lowering, op, result_view, spec)
        for operand, spec in operands:
            lowering.emit_copy(operand, result_view.slice(spec), op)
    nests = tuple(nest for section in sections for body in get_bodies(section) for nest in body)
    lowering.emit(Section(Origin(op.name, op.location), nests))
    bind_shaped_result(lowering, op, result_view)


def _copy_at_cumulative_offsets(
    lowering: Lowering, op: Op, result_view: View, operands: Sequence[tuple[Shaped, SliceSpec]]
) -> None:
    """Copy each operand of a concat in a separate section, at an offset that is computed from the previous offset.

    Offsets written as full sums make the source size quadratic. Named offsets also let the sections share a kernel.
    """
    axis, start = as_integer(op.attributes["dim"]), ZERO
    target = replace(
        result_view, strides=tuple(_materialize_sum(lowering, stride, "stride") for stride in result_view.strides)
    )
    for operand, spec in operands:
        start = _materialize_sum(lowering, start, "offset")
        if operand != result_view.slice(spec):
            offsets = [start if dimension == axis else ZERO for dimension in range(len(spec.sizes))]
            lowering.emit_copy(operand, target.slice(SliceSpec.create_unit_strided(offsets, spec.sizes)), op)
        start += spec.sizes[axis]


def _materialize_sum(lowering: Lowering, index: Index, name_hint: str) -> Index:
    """Return a symbol for the non-negative `index` if it has several terms, or else `index`."""
    if len(index.terms) <= 1:
        return index
    symbol = lowering.scope.create_symbol(name_hint, 0)
    lowering.emit(Let(symbol, index))
    return symbol.index


def _sum_sizes(lowering: Lowering, op: Op, sizes: Sequence[Index]) -> Index:
    total = sum(sizes, ZERO)
    if not lowering.is_overflow_free(total):
        for size in sizes:
            lowering.require_element_count([size], op)
    return lowering.scope.bounds.simplify(total)


@register_lowering("tensor.pad")
def _lower_pad(lowering: Lowering, op: Op) -> None:
    source = lowering.get_shaped(op.get_operand("source"))
    lows, highs = (
        [lowering.wrap_index(lowering.get_index(amount)) for amount in op.get_mixed_values(side)]
        for side in ("low", "high")
    )
    for amount in lows + highs:
        lowering.emit_check(
            lowering.scope.build_less_equal(0, amount), op, "expected non-negative padding, got {}", amount
        )
    sizes = [_sum_sizes(lowering, op, terms) for terms in zip(lows, source.sizes, highs)]
    borders = compute_border_slices(lows, source.sizes, highs, sizes)
    _emit_result(lowering, op, sizes, [(source, SliceSpec.create_unit_strided(lows, source.sizes))], borders)


@register_lowering("tensor.concat")
def _lower_concat(lowering: Lowering, op: Op) -> None:
    axis, inputs = as_integer(op.attributes["dim"]), op.get_values("inputs")
    for value in inputs[1:]:
        for dimension, (size, expected) in enumerate(
            zip(lowering.get_shaped(value).sizes, lowering.get_shaped(inputs[0]).sizes)
        ):
            if dimension != axis:
                lowering.require_equal(
                    size, expected, op, f"the inputs have sizes {{}} and {{}} in dimension {dimension}"
                )
    operands = [lowering.get_shaped(value) for value in inputs]
    specs = compute_concat_slices(op, [operand.sizes for operand in operands])
    length = _sum_sizes(lowering, op, [operand.sizes[axis] for operand in operands])
    sizes = [length if dimension == axis else size for dimension, size in enumerate(operands[0].sizes)]
    _emit_result(lowering, op, sizes, list(zip(operands, specs)))
