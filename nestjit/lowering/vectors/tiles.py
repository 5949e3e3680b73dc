"""`Vector`, the lowered form of a vector of any rank, and `Tile`, the part of one that fits a 2-D register value."""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace

from nestjit.ir.index import Index
from nestjit.ir.types import ScalarType
from nestjit.loop_ir.ast import Expr, Shuffle, VectorType
from nestjit.loop_ir.builder import build_broadcast

type Subscript = tuple[Index, ...]
type SubscriptMap = Callable[[Subscript], Sequence[Index]]
"""An affine function of a subscript."""
_MAX_SHUFFLE_OPERANDS = 8


@dataclass(frozen=True)
class Tile:
    """The elements `rows[row] + lane * lane_steps` of a vector, for each row and each of `lane_count` lanes."""

    rows: tuple[Subscript, ...]
    lane_steps: tuple[int, ...]
    lane_count: int

    @staticmethod
    def create(origin: Sequence[Index], sizes: Sequence[int], lane_dimension: int | None = None) -> Tile:
        """Return the box of `sizes` at `origin`. Lanes follow the last dimension of size 2 or more by default."""
        lane_dimension = get_lane_dimension(sizes) if lane_dimension is None else lane_dimension
        ranges = [range(1 if dimension == lane_dimension else size) for dimension, size in enumerate(sizes)]
        rows = tuple(tuple(map(Index.__add__, origin, offsets)) for offsets in itertools.product(*ranges))
        lane_steps = tuple(int(dimension == lane_dimension) for dimension in range(len(sizes)))
        return Tile(rows, lane_steps, 1 if lane_dimension is None else sizes[lane_dimension])

    @staticmethod
    def create_full(shape: Sequence[int]) -> Tile:
        return Tile.create([Index.from_value(0)] * len(shape), shape)

    def get_type(self, element: ScalarType) -> VectorType:
        return VectorType(element, len(self.rows), self.lane_count)

    def get_subscript(self, row: int, lane: int) -> Subscript:
        return tuple(index + step * lane for index, step in zip(self.rows[row], self.lane_steps))

    def apply_map(self, map_subscript: SubscriptMap) -> Tile:
        """Return the image of this tile, with one row if all rows are equal, and one lane if all lanes are."""
        rows = [tuple(map_subscript(row)) for row in self.rows]
        next_lane = map_subscript(self.get_subscript(0, 1))
        lane_steps = tuple((next_index - index).offset for index, next_index in zip(rows[0], next_lane))
        return Tile(
            tuple(rows[:1] if rows.count(rows[0]) == len(rows) else rows),
            lane_steps,
            self.lane_count if any(lane_steps) else 1,
        )

    def split_rows(self, linearize: Callable[[Subscript], Index]) -> Iterator[tuple[Tile, Index, Index]]:
        """Split the rows into runs of equally spaced offsets. Yield each with its first offset and its row stride."""
        offsets, start = list(map(linearize, self.rows)), 0
        while start < len(offsets):
            stop = start + 1
            stride = offsets[min(stop, len(offsets) - 1)] - offsets[start]
            while stop < len(offsets) and offsets[stop] - offsets[stop - 1] == stride:
                stop += 1
            yield replace(self, rows=self.rows[start:stop]), offsets[start], stride
            start = stop


def get_lane_dimension(shape: Sequence[int]) -> int | None:
    return max((dimension for dimension, size in enumerate(shape) if size > 1), default=None)


@dataclass(frozen=True, eq=False)
class Vector(ABC):
    """A vector as an expression tree. No code exists for an element until a tile that contains it is read."""

    shape: tuple[int, ...]
    element: ScalarType
    operands: tuple[Vector, ...] = field(default=(), kw_only=True)

    @abstractmethod
    def read_tile(self, tile: Tile) -> Expr:
        """Return the elements of `tile`, as a value that broadcasts to its type."""

    def is_strided(self, lane_steps: Sequence[int]) -> bool:
        """Return whether a tile with `lane_steps` reads stored elements that are neither adjacent nor the same."""
        return any(operand.is_strided(lane_steps) for operand in self.operands)

    def is_uniform(self, lane_steps: Sequence[int]) -> bool:
        """Return whether all lanes of a tile with `lane_steps` are provably equal."""
        return not any(lane_steps)

    def read_exact_tile(self, tile: Tile) -> Expr:
        return build_broadcast(self.read_tile(tile), tile.get_type(self.element))

    def walk(self) -> Iterator[Vector]:
        yield self
        for operand in self.operands:
            yield from operand.walk()

    def rewrite(self, transform: Callable[[Vector], Vector]) -> Vector:
        """Apply `transform` to every node, in post-order."""
        operands = tuple(operand.rewrite(transform) for operand in self.operands)
        return transform(self if operands == self.operands else replace(self, operands=operands))


def build_shuffle(operands: Sequence[Expr], indices: Sequence[int], type_: VectorType) -> Expr:
    """Return the elements at `indices` in the row-major concatenation of `operands`."""
    if len(operands) > _MAX_SHUFFLE_OPERANDS:  # Python compiles a call with many arguments to list operations.
        groups = itertools.batched(operands, _MAX_SHUFFLE_OPERANDS, strict=False)
        return build_shuffle(list(map(_concatenate_operands, groups)), indices, type_)
    if len(operands) == 1 and operands[0].type.element_count == 1:
        return build_broadcast(operands[0], type_)
    if len(operands) == 1 and operands[0].type == type_ and list(indices) == list(range(len(indices))):
        return operands[0]
    return Shuffle(tuple(operands), tuple(indices), type_.row_count)


def _concatenate_operands(operands: Sequence[Expr]) -> Expr:
    element_count, type_ = sum(operand.type.element_count for operand in operands), operands[0].type
    has_equal_rows = type_.lane_count > 1 and all(operand.type.lane_count == type_.lane_count for operand in operands)
    lane_count = type_.lane_count if has_equal_rows else element_count
    return build_shuffle(
        operands, range(element_count), VectorType(type_.element_type, element_count // lane_count, lane_count)
    )


def concatenate_rows(parts: Sequence[Expr]) -> Expr:
    """Return the rows of `parts`, which have equal lane counts, as one value."""
    type_ = replace(parts[0].type, row_count=sum(part.type.row_count for part in parts))
    return build_shuffle(parts, range(type_.element_count), type_)
