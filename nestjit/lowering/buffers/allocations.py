"""The allocation behind each buffer symbol, for the ops that address memory relative to an aligned pointer.

A memref that a loop, a branch or a call passes gets a new buffer symbol, which is the address of its first element.
Its bounds are passed with it, in programs that have an op with `Trait.READS_ALLOCATION`.
"""

from typing import NamedTuple

from nestjit.dialects.memref import get_strides_and_offset
from nestjit.ir.bounds import Bounds
from nestjit.ir.index import Index, minimum, product
from nestjit.ir.types import MemRefType
from nestjit.loop_ir.builder import Scope
from nestjit.lowering.buffers.views import View


class AllocationBounds(NamedTuple):
    """Offsets in elements from the address in a buffer symbol."""

    aligned_pointer: Index
    start: Index
    end: Index
    """The elements from `start` up to `end` are accessible."""

    @staticmethod
    def create_symbolic(scope: Scope) -> AllocationBounds:
        return AllocationBounds(*(scope.create_symbol(name).index for name in AllocationBounds._fields))

    @staticmethod
    def from_view(view: View, type_: MemRefType, bounds: Bounds) -> AllocationBounds:
        """Return the bounds of an allocation that is only the memory that `view` spans."""
        _, static_offset = get_strides_and_offset(type_) or ((), 0)
        aligned_pointer = view.offset - (static_offset or 0)
        if view.is_contiguous:
            return AllocationBounds(aligned_pointer, view.offset, view.offset + product(view.sizes))
        start, end = view.compute_offset_range(bounds)
        is_nonempty = bounds.simplify(minimum(1, *view.sizes))
        return AllocationBounds(aligned_pointer, start, start + (end - start) * is_nonempty)

    def shift_origin(self, offset: Index) -> AllocationBounds:
        """Return these bounds relative to the element at `offset`."""
        return AllocationBounds(*(bound - offset for bound in self))
