"""The layout through which `linalg.pack` and `linalg.unpack` relate an unpacked tensor to a packed one."""

from collections.abc import Sequence
from dataclasses import dataclass

from nestjit.analysis.indices import expand_index
from nestjit.ir.attributes import as_integers
from nestjit.ir.core import Op
from nestjit.ir.index import ONE, Index


@dataclass(frozen=True)
class PackLayout:
    """The packed tensor has an outer dimension for each unpacked one, followed by an inner dimension for each tile."""

    outer_permutation: tuple[int, ...]
    """The unpacked dimension that each outer dimension corresponds to."""
    tile_sizes: dict[int, Index]
    """The tile size of each tiled unpacked dimension, in the order of the inner dimensions."""

    @staticmethod
    def from_op(op: Op) -> PackLayout:
        rank = min(op.get_operand(group).shaped_type.rank for group in ("source", "dest"))
        permutation = as_integers(op.attributes.get("outer_dims_perm", ())) or tuple(range(rank))
        tiled_dimensions = as_integers(op.attributes["inner_dims_pos"])
        return PackLayout(
            permutation, dict(zip(tiled_dimensions, map(expand_index, op.get_mixed_values("inner_tiles"))))
        )

    @property
    def rank(self) -> int:
        return len(self.outer_permutation)

    def is_same_layout(self, other: PackLayout) -> bool:
        return self.outer_permutation == other.outer_permutation and list(self.tile_sizes.items()) == list(
            other.tile_sizes.items()
        )

    def get_tile_size(self, dimension: int) -> Index:
        return self.tile_sizes.get(dimension, ONE)

    def to_outer_order[Item](self, unpacked_items: Sequence[Item]) -> tuple[Item, ...]:
        return tuple(unpacked_items[dimension] for dimension in self.outer_permutation)

    def to_unpacked_order[Item](self, outer_items: Sequence[Item]) -> tuple[Item, ...]:
        return tuple(outer_items[self.outer_permutation.index(dimension)] for dimension in range(self.rank))

    def get_packed_dimensions(self) -> list[list[int]]:
        """Return, for each unpacked dimension, the packed dimensions that it is split into."""
        groups = [[outer_dimension] for outer_dimension in self.to_unpacked_order(range(self.rank))]
        for inner_dimension, dimension in enumerate(self.tile_sizes, start=self.rank):
            groups[dimension].append(inner_dimension)
        return groups
