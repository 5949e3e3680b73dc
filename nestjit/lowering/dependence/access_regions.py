"""The regions of shared memory that the iterations of a parallel loop read and write."""

import itertools
from collections.abc import Iterator, Mapping, Sequence, Set
from typing import NamedTuple

from nestjit.analysis.effects import get_effects
from nestjit.analysis.strided_views import SliceSpec
from nestjit.dialects import lookup_symbol
from nestjit.ir.attributes import SymbolRef
from nestjit.ir.core import Op, Value
from nestjit.ir.index import ONE, ZERO, Index, maximum
from nestjit.ir.types import MemRefType
from nestjit.loop_ir.ast import Compare, Condition
from nestjit.loop_ir.builder import TRUE, Scope, build_and, build_or
from nestjit.lowering.buffers.destinations import get_slice_spec
from nestjit.lowering.buffers.views import View
from nestjit.lowering.context import Lowering

type SubscriptRange = tuple[Index, Index]
"""The first and the last subscript along one dimension."""


class AccessRegion(NamedTuple):
    """A rectangular region of `base`, which is loop-invariant unless its buffer is defined in the loop."""

    base: View
    ranges: tuple[SubscriptRange, ...]
    is_written: bool


def collect_access_regions(
    lowering: Lowering, loop: Op, shared_outputs: Mapping[Value, View], local_names: Set[object]
) -> dict[AccessRegion, Op]:
    """Return the regions that `loop` accesses, each with an accessing op.

    The body of `loop` must have just been lowered. `local_names` are the names that it defines.
    """
    regions: dict[AccessRegion, Op] = {}
    for op, view, is_written in (
        *_get_tensor_accesses(lowering, loop, shared_outputs),
        *_get_memref_accesses(lowering, loop),
    ):
        if op in lowering.subscripts:
            view = view.slice(SliceSpec.create_unit_strided(lowering.subscripts[op], [ONE] * len(view.sizes)))
        view = lowering.accessed_views.get(op, view)
        base, ranges = _map_to_base_view(lowering.substitute_view_sizes(view), local_names)
        substituted_ranges = tuple(
            (lowering.substitute_equalities(low), lowering.substitute_equalities(high)) for low, high in ranges
        )
        regions.setdefault(AccessRegion(base, substituted_ranges, is_written), op)
    return regions


def _get_tensor_accesses(
    lowering: Lowering, loop: Op, shared_outputs: Mapping[Value, View]
) -> Iterator[tuple[Op, View, bool]]:
    for argument, output_view in shared_outputs.items():
        for insertion in loop.body.terminator.body:
            if insertion.get_operand("dest") is argument:
                yield insertion, output_view.slice(get_slice_spec(lowering, insertion)), True
        for reader in lowering.liveness.get_readers(argument):
            yield (
                reader,
                lowering.get_memref(reader.result) if reader.name == "tensor.extract_slice" else output_view,
                False,
            )


def _get_memref_accesses(lowering: Lowering, loop: Op) -> Iterator[tuple[Op, View, bool]]:
    for effect in get_effects(loop):
        if effect.kind == "unknown":
            memrefs = (value for value in effect.op.operands if isinstance(value.type, MemRefType))
            yield from ((effect.op, lowering.get_memref(memref), True) for memref in memrefs)
        elif effect.memref is not None and effect.op.name != "memref.dealloc":
            yield effect.op, lowering.get_memref(effect.memref), effect.kind == "write"


def _map_to_base_view(view: View, local_names: Set[object]) -> tuple[View, list[SubscriptRange]]:
    ranges = _get_full_ranges(view)
    while view.parent is not None:
        if view.slice_spec is not None and all(stride.constant is not None for stride in view.slice_spec.strides):
            ranges = _map_ranges_to_parent(ranges, view.slice_spec)
        elif all(local_names.isdisjoint(index.symbols) for index in (view.offset, *view.sizes, *view.strides)):
            break
        else:
            ranges = _get_full_ranges(view.parent)
        view = view.parent
    return view, ranges


def _get_full_ranges(view: View) -> list[SubscriptRange]:
    return [(ZERO, size - 1) for size in view.sizes]


def _map_ranges_to_parent(ranges: Sequence[SubscriptRange], spec: SliceSpec) -> list[SubscriptRange]:
    range_iterator = iter(ranges)
    full_rank_ranges = [
        (ZERO, ZERO) if dimension in spec.dropped_dimensions else next(range_iterator)
        for dimension in range(len(spec.sizes))
    ]
    ordered_ranges = [
        (low, high) if stride.offset >= 0 else (high, low)
        for (low, high), stride in zip(full_rank_ranges, spec.strides)
    ]
    return [
        (offset + low * stride, offset + high * stride)
        for (low, high), offset, stride in zip(ordered_ranges, spec.offsets, spec.strides)
    ]


def has_mutable_global_use(function: Op) -> bool:
    """Return whether `function` references a non-constant `memref.global`."""
    names = (op.get_attribute("name", SymbolRef).name for op in function.walk() if op.name == "memref.get_global")
    return any(
        (global_op := lookup_symbol(function, name)) and "constant" not in global_op.attributes for name in names
    )


def build_no_self_overlap_condition(view: View, scope: Scope) -> Condition:
    """Return a sufficient run-time condition for distinct subscripts of `view` to address distinct elements."""

    def build_nonzero_stride_condition(size: Index, stride: Index) -> Condition:
        return TRUE if stride.constant else build_or([scope.build_less_equal(size, 1), Compare("!=", stride, ZERO)])

    if view.parent is not None:
        stride_conditions = (
            map(build_nonzero_stride_condition, view.slice_spec.sizes, view.slice_spec.strides)
            if view.slice_spec
            else ()
        )
        return build_and([build_no_self_overlap_condition(view.parent, scope), *stride_conditions])
    if view.is_contiguous:
        return TRUE
    dimensions = [(size, maximum(stride, -stride)) for size, stride in zip(view.sizes, view.strides) if size != 1]

    def build_nesting_condition(size: Index, stride: Index, outer_stride: Index) -> Condition:
        # With more than two dimensions, another one could be interleaved within the last stride.
        extent = size * stride if len(dimensions) > 2 else (size - 1) * stride + 1
        return build_or([scope.build_less_equal(size, 1), scope.build_less_equal(extent, outer_stride)])

    pairs = itertools.combinations(dimensions, 2)
    nesting_conditions = (
        build_or([build_nesting_condition(*lhs, rhs[1]), build_nesting_condition(*rhs, lhs[1])]) for lhs, rhs in pairs
    )
    return build_and([*(build_nonzero_stride_condition(*dimension) for dimension in dimensions), *nesting_conditions])
