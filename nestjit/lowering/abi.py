"""The calling convention of externs and non-inlined functions: values are passed in a frame of 64-bit words.

A scalar is stored at the start of one word, and a `complex<f64>` in two. The descriptor of a tensor, which is
contiguous, is its address and its sizes. That of a memref is its address, its sizes and its strides. The results of a
call follow its operands.
"""

from collections.abc import Iterable, Sequence
from itertools import batched

from nestjit.dialects.memref import get_strides_and_offset
from nestjit.ir.core import Op
from nestjit.ir.errors import ArgumentError
from nestjit.ir.index import ZERO, Index, Symbol
from nestjit.ir.types import COMPLEX128, F64, I64, INDEX, MemRefType, ShapedType, Type, get_shape
from nestjit.loop_ir.ast import Access, AsIndex, Let, Load, Store, VectorType
from nestjit.loop_ir.builder import build_apply, build_or
from nestjit.lowering.buffers.allocations import AllocationBounds
from nestjit.lowering.buffers.views import Lowered, Shaped, View, get_storage_type
from nestjit.lowering.context import Lowering, as_expr


def count_words(types: Iterable[Type]) -> int:
    return sum(
        1 + (type_ == COMPLEX128) + len(get_shape(type_)) * (1 + isinstance(type_, MemRefType)) for type_ in types
    )


def _get_word_access(frame: Symbol, position: int, type_: Type = I64) -> Access:
    word_type = VectorType(get_storage_type(type_))
    return Access(word_type, frame, Index.from_value(position * 8 // word_type.element_bytes))


def create_symbolic_view(lowering: Lowering, name_hint: str | None, type_: ShapedType) -> tuple[View, list[Index]]:
    """Return a view of `type_` with new symbols for its address, dynamic sizes and strides, and its descriptor."""
    scope = lowering.scope
    sizes = [
        scope.create_symbol(f"{name_hint or ''} size", 0).index if size is None else Index.from_value(size)
        for size in type_.shape
    ]
    view = View.create_contiguous(scope.create_symbol(name_hint or "buffer"), get_storage_type(type_), sizes)
    if isinstance(type_, MemRefType):
        scope.aliased_buffers.add(view.buffer)
        if type_.layout is not None and (layout := get_strides_and_offset(type_)):
            strides = [
                scope.create_symbol("stride").index if stride is None else Index.from_value(stride)
                for stride in layout[0]
            ]
            view = View(view.buffer, view.element, ZERO, view.sizes, tuple(strides))
    return view, get_descriptor(view, type_)


def get_descriptor(view: View, type_: Type) -> list[Index]:
    return [view.address, *view.sizes, *(view.strides if isinstance(type_, MemRefType) else ())]


def get_symbol_positions(descriptor: Sequence[Index]) -> dict[Symbol, int]:
    """Return the position of the first occurrence of each symbol in `descriptor`."""
    positions: dict[Symbol, int] = {}
    for position, index in enumerate(descriptor):
        if isinstance(index.atom, Symbol):
            positions.setdefault(index.atom, position)
    return positions


def require_strides(lowering: Lowering, view: View, type_: ShapedType, op: Op) -> None:
    """Check that `view` has the strides that `type_` declares, except for unit dimensions and empty memrefs."""
    declared_view, descriptor = create_symbolic_view(lowering, None, type_)
    actual_descriptor, scope = get_descriptor(view, type_), lowering.scope
    substitutions = {
        symbol: actual_descriptor[position] for symbol, position in get_symbol_positions(descriptor).items()
    }
    is_empty = build_or(scope.build_equal(size, 0) for size in view.sizes)
    for size, stride, declared_stride in zip(view.sizes, view.strides, declared_view.strides):
        expected = declared_stride.substitute(substitutions)
        condition = build_or([scope.build_equal(stride, expected), scope.build_less_equal(size, 1), is_empty])
        message = "the memref has stride {}, but its type requires stride {}"
        lowering.emit_check(condition, op, message, stride, expected, error=ArgumentError)


def mark_escaping(lowering: Lowering, view: View, type_: Type, op: Op) -> list[Index]:
    """Return the descriptor of the memref `view`, which escapes through `op`, and extend its lifetime if necessary."""
    assert isinstance(type_, MemRefType)
    # The memref does not outlive a call that returns no memref, so a loop around the call can reuse the buffer.
    is_borrowed = (
        op.name != "func.return"
        and not op.blocks
        and not any(isinstance(result.type, MemRefType) for result in op.results)
    )
    if not is_borrowed:
        lowering.lifetimes[view.buffer] = "call"
    require_strides(lowering, view, type_, op)
    return get_descriptor(view, type_)


def write_frame(
    lowering: Lowering, frame: Symbol, start: int, values: Sequence[Lowered], types: Sequence[Type], op: Op
) -> None:
    for value, type_ in zip(values, types, strict=True):
        if type_ == COMPLEX128 and not isinstance(value, Shaped):
            parts = [build_apply(name, as_expr(value), target_type=F64) for name in ("complex_re", "complex_im")]
            write_frame(lowering, frame, start, parts, [F64, F64], op)
        elif not isinstance(value, Shaped):
            lowering.emit(Store(_get_word_access(frame, start, type_), as_expr(value)))
        else:
            is_memref = isinstance(value, View) and isinstance(type_, MemRefType)
            view = value if isinstance(value, View) and is_memref else lowering.make_contiguous(value, op)
            descriptor = mark_escaping(lowering, view, type_, op) if is_memref else get_descriptor(view, type_)
            # The liveness analysis does not track the address that the frame holds.
            lowering.lifetimes.setdefault(view.buffer, "site")
            lowering.emit(
                *(
                    Store(_get_word_access(frame, start + position), as_expr(index))
                    for position, index in enumerate(descriptor)
                )
            )
        start += count_words([type_])


def read_frame(lowering: Lowering, frame: Symbol, start: int, types: Sequence[Type]) -> list[Lowered]:
    values: list[Lowered] = []
    for type_ in types:
        if isinstance(type_, ShapedType):
            view, descriptor = create_symbolic_view(lowering, None, type_)
            for symbol, position in get_symbol_positions(descriptor).items():
                lowering.emit(Let(symbol, AsIndex(Load(_get_word_access(frame, start + position)))))
            values.append(view)
        elif type_ == COMPLEX128:
            parts = (Load(_get_word_access(frame, position, F64)) for position in (start, start + 1))
            values.append(lowering.materialize_expr(build_apply("complex_create", *parts)))
        else:
            values.append(lowering.materialize_expr(Load(_get_word_access(frame, start, type_))))
        start += count_words([type_])
    return values


# Calls between functions of the program


def add_bounds_types(lowering: Lowering, types: Sequence[Type]) -> list[Type]:
    """Return `types`, followed by those of the `AllocationBounds` of each memref if the program tracks them."""
    memref_count = sum(isinstance(type_, MemRefType) for type_ in types) * lowering.linkage.tracks_allocations
    return [*types, *[INDEX] * (memref_count * len(AllocationBounds._fields))]


def write_frame_with_bounds(
    lowering: Lowering, frame: Symbol, start: int, values: Sequence[Lowered], types: Sequence[Type], op: Op
) -> None:
    bounds: list[Index] = []
    for value, type_ in zip(values, types):
        if lowering.linkage.tracks_allocations and isinstance(value, View) and isinstance(type_, MemRefType):
            bounds += lowering.get_relative_bounds(value)
    write_frame(lowering, frame, start, [*values, *bounds], add_bounds_types(lowering, types), op)


def read_frame_with_bounds(lowering: Lowering, frame: Symbol, start: int, types: Sequence[Type]) -> list[Lowered]:
    values = read_frame(lowering, frame, start, add_bounds_types(lowering, types))
    memrefs = (value for value, type_ in zip(values, types) if isinstance(type_, MemRefType))
    for view, bounds in zip(memrefs, batched(values[len(types) :], len(AllocationBounds._fields), strict=True)):
        assert isinstance(view, View)
        lowering.allocation_bounds[view.buffer] = AllocationBounds(*map(lowering.as_index, bounds))
    return values[: len(types)]
