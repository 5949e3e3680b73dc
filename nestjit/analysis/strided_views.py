"""Symbolic strided views of a buffer. A slice or a reshape is arithmetic on an offset, sizes and strides."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

from nestjit.analysis.indices import compute_row_major_strides
from nestjit.dialects.slices import get_dropped_dims
from nestjit.dialects.traits import Trait, has_trait
from nestjit.ir.affine import AffineMap
from nestjit.ir.bounds import Bounds
from nestjit.ir.core import Mixed, Op
from nestjit.ir.index import ONE, ZERO, Index, Symbol, maximum, minimum
from nestjit.ir.types import ScalarType


@dataclass(frozen=True)
class SliceSpec:
    """The offsets, sizes and strides of a slice, and the unit dimensions that it drops."""

    offsets: tuple[Index, ...]
    sizes: tuple[Index, ...]
    strides: tuple[Index, ...]
    dropped_dimensions: tuple[int, ...] = ()

    @staticmethod
    def create_unit_strided(offsets: Sequence[Index], sizes: Sequence[Index]) -> SliceSpec:
        return SliceSpec(tuple(offsets), tuple(sizes), (ONE,) * len(sizes))

    @staticmethod
    def from_op(op: Op, evaluate: Callable[[Mixed], Index]) -> SliceSpec:
        """Return the slice that `op` extracts or inserts."""
        slice_value = op.get_operand("source") if has_trait(op, Trait.INSERT_SLICE) else op.result
        offsets, sizes, strides = (
            tuple(map(evaluate, op.get_mixed_values(group))) for group in ("offsets", "sizes", "strides")
        )
        return SliceSpec(
            offsets, sizes, strides, get_dropped_dims(op.get_mixed_values("sizes"), slice_value.shaped_type.shape)
        )

    def is_disjoint_from(self, other: SliceSpec, bounds: Bounds) -> bool:
        """Return whether one slice provably ends before the other starts along some dimension."""
        return any(
            lower.strides[dimension] == upper.strides[dimension] == 1
            and bounds.can_prove_le(lower.offsets[dimension] + lower.sizes[dimension], upper.offsets[dimension])
            for lower, upper in ((self, other), (other, self))
            for dimension in range(len(self.offsets))
        )

    def is_full_slice(self, sizes: Sequence[Index]) -> bool:
        """Return whether this slice, if in bounds, contains every element of a source of shape `sizes`."""
        return self.sizes == tuple(sizes) and all(stride == 1 for stride in self.strides)

    def drop_dimensions(self, indices: Sequence[Index]) -> tuple[Index, ...]:
        return tuple(index for dimension, index in enumerate(indices) if dimension not in self.dropped_dimensions)


@dataclass(frozen=True)
class StridedView:
    """A view of `buffer`. `offset` and `strides` are in elements."""

    buffer: Symbol
    element: ScalarType
    offset: Index
    sizes: tuple[Index, ...]
    strides: tuple[Index, ...]
    parent: Self | None = field(default=None, compare=False)
    """A view that contains all elements of this one."""
    slice_spec: SliceSpec | None = field(default=None, compare=False)
    """The slice of `parent`, if this view is one."""

    @classmethod
    def create_contiguous(cls, buffer: Symbol, element: ScalarType, sizes: Sequence[Index]) -> Self:
        return cls(buffer, element, ZERO, tuple(sizes), tuple(compute_row_major_strides(sizes)))

    def linearize(self, indices: Sequence[Index]) -> Index:
        return sum((index * stride for index, stride in zip(indices, self.strides, strict=True)), self.offset)

    def slice(self, spec: SliceSpec) -> Self:
        strides = spec.drop_dimensions([stride * step for stride, step in zip(self.strides, spec.strides)])
        offset, sizes = self.linearize(spec.offsets), spec.drop_dimensions(spec.sizes)
        return type(self)(self.buffer, self.element, offset, sizes, strides, self, spec)

    def expand(self, groups: Sequence[Sequence[int]], sizes: Sequence[Index]) -> Self:
        strides = [ZERO] * len(sizes)
        for group, stride in zip(groups, self.strides):
            for dimension, group_stride in zip(
                group, compute_row_major_strides([sizes[dimension] for dimension in group])
            ):
                strides[dimension] = group_stride * stride
        return replace(self, sizes=tuple(sizes), strides=tuple(strides), parent=self, slice_spec=None)

    def collapse(self, groups: Sequence[Sequence[int]], sizes: Sequence[Index]) -> Self:
        """Return this view with each of `groups` collapsed. Valid only if expanding the result yields this view."""
        innermost_dimensions = [
            max(group, key=lambda dimension: (self.sizes[dimension] != 1, dimension)) for group in groups
        ]
        return replace(
            self,
            sizes=tuple(sizes),
            strides=tuple(self.strides[dimension] for dimension in innermost_dimensions),
            parent=self,
            slice_spec=None,
        )

    @property
    def is_contiguous(self) -> bool:
        return self.is_same_as(replace(self, strides=tuple(compute_row_major_strides(self.sizes))))

    def compute_offset_range(self, bounds: Bounds) -> tuple[Index, Index]:
        """Return the half-open range of element offsets of a non-empty view."""
        low, high = self.offset, self.offset + 1
        for size, stride in zip(self.sizes, self.strides):
            distance = (size - 1) * stride
            if bounds.can_prove_le(0, stride):
                high += distance
            else:
                low, high = low + minimum(distance, 0), high + maximum(distance, 0)
        return low, high

    def is_same_as(self, other: StridedView) -> bool:
        """Return whether both views have the same elements in the same order, ignoring unit dimensions."""
        is_same_start = (self.buffer, self.offset) == (other.buffer, other.offset)
        return is_same_start and self._get_non_unit_dims() == other._get_non_unit_dims()

    def _get_non_unit_dims(self) -> list[tuple[Index, Index]]:
        return [(size, stride) for size, stride in zip(self.sizes, self.strides) if size != 1]

    def is_within(self, other: StridedView) -> bool:
        return any(view.is_same_as(other) for view in self._walk_ancestors())

    def _walk_ancestors(self) -> Iterator[StridedView]:
        view: StridedView | None = self
        while view is not None:
            yield view
            view = view.parent

    def may_overlap(self, other: StridedView, bounds: Bounds) -> bool:
        """Return False only if the views are provably disjoint. Distinct buffers are assumed not to alias."""
        if self.buffer != other.buffer:
            return False
        for lhs, rhs in itertools.product(self._walk_ancestors(), other._walk_ancestors()):
            if (
                lhs.slice_spec
                and rhs.slice_spec
                and lhs.parent == rhs.parent
                and lhs.slice_spec.is_disjoint_from(rhs.slice_spec, bounds)
            ):
                return False
        (start, end), (other_start, other_end) = self.compute_offset_range(bounds), other.compute_offset_range(bounds)
        return not (bounds.can_prove_le(end, other_start) or bounds.can_prove_le(other_end, start))


def is_elementwise_access(
    read_view: StridedView, read_map: AffineMap, written_view: StridedView, written_map: AffineMap
) -> bool:
    """Return whether each iteration of a structured op reads exactly the offset that it alone writes."""
    is_same_layout = (read_view.offset, read_view.strides) == (written_view.offset, written_view.strides)
    return is_same_layout and read_map == written_map and written_map.is_permutation
