"""Rectangular regions of a tensor, a memref or an iteration space."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from nestjit.analysis.indices import compute_bounds, expand_index
from nestjit.ir.core import Op
from nestjit.ir.index import ONE, ZERO, Index, IndexLike, Symbol, maximum, minimum


@dataclass(frozen=True, slots=True)
class Interval:
    """The indices `offset + i * stride` for `0 <= i < size`."""

    offset: Index
    size: Index
    stride: Index = ONE

    @property
    def end(self) -> Index:
        """The exclusive upper bound, for a stride of 1."""
        return self.offset + self.size

    @property
    def symbols(self) -> frozenset[Symbol]:
        return self.offset.symbols | self.size.symbols | self.stride.symbols

    def is_full_extent(self, extent: Index) -> bool:
        return self.offset == 0 and self.stride == 1 and are_equal(self.size, extent)

    def simplify(self) -> Interval:
        return Interval(simplify_index(self.offset), simplify_index(self.size), self.stride)

    def substitute(self, values: Mapping[Symbol, Index]) -> Interval:
        return Interval(self.offset.substitute(values), self.size.substitute(values), self.stride.substitute(values))

    def clamp(self, extent: Index) -> Interval:
        """Return this interval clamped to `[0, extent]`. An empty one may have any offset and a negative size."""
        offset = clamp_index(self.offset, extent)
        return Interval(offset, clamp_index(self.size, extent - offset))

    def compute_hull(self) -> Interval:
        """Return the unit-stride interval from the first index to the last."""
        if self.stride == 1:
            return self
        return Interval(self.offset, simplify_index(maximum(0, (self.size - 1) * self.stride + 1)))


type HyperRectangle = tuple[Interval, ...]


def create_full_region(sizes: Iterable[Index]) -> HyperRectangle:
    return tuple(Interval(ZERO, size) for size in sizes)


def get_slice_region(op: Op) -> HyperRectangle:
    """Return the region that the offsets, sizes and strides of `op` select."""
    triples = zip(op.get_mixed_values("offsets"), op.get_mixed_values("sizes"), op.get_mixed_values("strides"))
    return tuple(Interval(*map(expand_index, triple)).simplify() for triple in triples)


def compute_relative_region(region: HyperRectangle, enclosing: HyperRectangle) -> HyperRectangle:
    """Return `region` relative to the offsets of `enclosing`, which contains it and has unit strides."""
    return tuple(
        Interval(interval.offset - base.offset, interval.size, interval.stride)
        for interval, base in zip(region, enclosing)
    )


def are_regions_equal(lhs: HyperRectangle, rhs: HyperRectangle) -> bool:
    return lhs == rhs or all(
        lhs_interval.stride == rhs_interval.stride
        and are_equal(lhs_interval.offset, rhs_interval.offset)
        and are_equal(lhs_interval.size, rhs_interval.size)
        for lhs_interval, rhs_interval in zip(lhs, rhs, strict=True)
    )


def simplify_index(index: Index) -> Index:
    if all(isinstance(atom, Symbol) for atom in index.atoms):
        return index
    return compute_bounds([index]).simplify(index)


def clamp_index(index: Index, limit: Index) -> Index:
    """Return `index` clamped to `[0, limit]`."""
    return simplify_index(maximum(0, minimum(index, limit)))


def is_at_most(lhs: IndexLike, rhs: IndexLike) -> bool:
    difference = Index.from_value(rhs) - lhs
    return compute_bounds([difference]).can_prove_le(0, difference)


def is_in_bounds(index: Index, size: Index) -> bool:
    return is_at_most(0, index) and is_at_most(index + 1, size)


def are_equal(lhs: Index, rhs: Index) -> bool:
    return lhs == rhs or compute_bounds([lhs, rhs]).can_prove_equal(lhs, rhs)


def is_multiple(index: Index, factor: Index) -> bool:
    return factor != 0 and simplify_index(index % factor) == 0
