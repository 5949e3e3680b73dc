"""The elements of a tensor or memref that a slice op or a vector transfer reads or writes."""

from collections.abc import Hashable
from dataclasses import dataclass

from nestjit.analysis.hyperrectangles import HyperRectangle, Interval, are_regions_equal, get_slice_region, is_at_most
from nestjit.analysis.indices import compute_size, expand_index
from nestjit.dialects.vector.masks import get_enclosing_mask
from nestjit.dialects.vector.memory import TRANSFER_OPS, get_base, get_base_dimensions, get_in_bounds, get_vector
from nestjit.ir.core import Op, Value
from nestjit.ir.index import ONE, Index
from nestjit.ir.types import VectorType, get_lane_shape


@dataclass(frozen=True)
class Subset:
    """MLIR's `SubsetOpInterface`."""

    op: Op
    value: Value
    """The slice or vector that is read or written."""
    region: HyperRectangle
    """It contains the accessed elements."""
    dimensions: tuple[int | None, ...] = ()
    """For a transfer, the dimension of the base along which each vector dimension runs."""
    clipped_dimensions: frozenset[int] = frozenset()
    """The dimensions in which a transfer may reach beyond its base, and skips those lanes."""
    mask: Hashable = None
    """A key that is equal for equal masks."""

    @staticmethod
    def from_op(op: Op) -> Subset | None:
        if op.name in ("tensor.extract_slice", "tensor.insert_slice"):
            return Subset(op, op.get_operand("source") if op.get_values("dest") else op.result, get_slice_region(op))
        if (
            op.name not in TRANSFER_OPS
            or get_enclosing_mask(op)
            or isinstance(get_base(op).shaped_type.element, VectorType)
        ):
            return None
        vector, dimensions = get_vector(op), get_base_dimensions(op)
        sizes = dict(zip(dimensions, map(Index.from_value, get_lane_shape(vector.type))))
        region = tuple(
            Interval(expand_index(index), sizes.get(dimension, ONE))
            for dimension, index in enumerate(op.get_values("indices"))
        )
        clipped_dimensions = frozenset(
            dimension
            for dimension, is_in_bounds in zip(dimensions, get_in_bounds(op))
            if dimension is not None
            and not is_in_bounds
            and not is_at_most(region[dimension].end, compute_size(get_base(op), dimension))
        )
        return Subset(op, vector, region, dimensions, clipped_dimensions, *map(_get_mask_key, op.get_values("mask")))

    @property
    def is_write(self) -> bool:
        return bool(self.op.get_values("dest"))

    @property
    def base(self) -> Value:
        return self.op.get_operand("dest" if self.is_write else "source")

    @property
    def is_complete(self) -> bool:
        """Whether every element of `value` is transferred."""
        return self.mask is None and not self.clipped_dimensions

    def is_equivalent(self, other: Subset) -> bool:
        """Return whether both map each element of their value to the same element of bases of equal shapes."""
        has_same_lanes = (self.value.type, self.dimensions, self.mask, self.clipped_dimensions) == (
            other.value.type, other.dimensions, other.mask, other.clipped_dimensions
        )  # fmt: skip
        return has_same_lanes and are_regions_equal(self.region, other.region)

    def is_disjoint(self, other: Subset) -> bool:
        return any(
            all((interval.stride.constant or 0) > 0 for interval in pair)
            and any(is_at_most(first.compute_hull().end, second.offset) for first, second in (pair, pair[::-1]))
            for pair in zip(self.region, other.region)
        )


def _get_mask_key(mask: Value) -> Hashable:
    producer = mask.producer
    is_created = producer is not None and producer.name == "vector.create_mask"
    return tuple(map(expand_index, producer.operands)) if producer and is_created else mask
