"""Tiling and fusion. Each function checks legality first, then rewrites or raises `TransformError` with no change."""

from nestjit.transforms.tiling.consumers import fuse_consumer
from nestjit.transforms.tiling.fuse import TileAndFuseResult, fuse_producers_into, tile_and_fuse
from nestjit.transforms.tiling.loops import TiledOp, split_op, tile_op
from nestjit.transforms.tiling.nest import TilingOptions
from nestjit.transforms.tiling.reduction import TiledReduction, tile_reduction
from nestjit.transforms.tiling.registry import get_tiling_interface, is_tileable

__all__ = [
    "TileAndFuseResult",
    "TiledOp",
    "TiledReduction",
    "TilingOptions",
    "fuse_consumer",
    "fuse_producers_into",
    "get_tiling_interface",
    "is_tileable",
    "split_op",
    "tile_and_fuse",
    "tile_op",
    "tile_reduction",
]  # fmt: skip
