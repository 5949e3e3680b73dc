"""The loop nest over the tiles of an op, and its loop-carried tensors."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from nestjit.analysis.hyperrectangles import HyperRectangle, Interval, create_full_region, is_at_most, simplify_index
from nestjit.analysis.indices import expand_index
from nestjit.analysis.loops import get_carried_arguments, get_induction_variables
from nestjit.ir.attributes import Attribute
from nestjit.ir.core import Mixed, Op, Value
from nestjit.ir.index import ONE, ZERO, Index, maximum, minimum
from nestjit.transforms import build
from nestjit.transforms.insertion_point import InsertionPoint
from nestjit.transforms.rewriter import fail_match
from nestjit.transforms.tiling.interface import TilingInterface


@dataclass(frozen=True)
class TilingOptions:
    """The options for tiling an op."""

    sizes: Sequence[Mixed]
    """The tile size of each loop. A zero or missing entry leaves the loop untiled."""
    parallel: bool = False
    """Whether to create one `scf.forall` instead of an `scf.for` for each tiled loop."""
    by_count: bool = False
    """Whether `sizes` are tile counts (MLIR's `num_threads`) instead of tile sizes."""
    interchange: Sequence[int] = ()
    """The loop order, outermost first. Omitted loops follow in their original order."""
    mapping: Attribute | None = None
    """The `mapping` attribute of the `scf.forall`."""


class TiledLoop(NamedTuple):
    """One strip-mined loop of an op."""

    loop: int
    extent: Index
    tile_size: Index
    tile_count: Index | None
    """The number of tiles, if the tiling specifies it. Trailing tiles may then be empty."""

    @property
    def is_single_tile(self) -> bool:
        if self.tile_count is not None:
            return self.tile_count == 1
        return self.extent.constant is not None and is_at_most(self.extent, self.tile_size)

    @property
    def upper_bound(self) -> Index:
        """The upper bound of the new loop: an element count, or `tile_count` if that is set."""
        return self.extent if self.tile_count is None else self.tile_count

    @property
    def step(self) -> Index:
        return self.tile_size if self.tile_count is None else ONE

    def get_interval(self, induction_variable: Index) -> Interval:
        """Return the iterations of the original loop in the tile at `induction_variable`."""
        if self.is_single_tile:
            return Interval(ZERO, self.extent)
        if self.tile_count is None:
            return Interval(induction_variable, minimum(self.tile_size, self.extent - induction_variable)).simplify()
        offset = induction_variable * self.tile_size
        return Interval(
            minimum(offset, self.extent), maximum(0, minimum(self.tile_size, self.extent - offset))
        ).simplify()


def get_tiled_loops(interface: TilingInterface, tiling: TilingOptions) -> list[TiledLoop]:
    """Return the loops that `tiling` tiles, outermost first."""
    op = interface.op
    loop_count = len(interface.extents)
    order = [*tiling.interchange, *range(len(tiling.interchange), loop_count)]
    if sorted(order) != list(range(len(order))):
        fail_match(op, f"the interchange {list(tiling.interchange)} is not a permutation")
    tiled_loops = []
    for loop in order:
        size = tiling.sizes[loop] if loop < min(loop_count, len(tiling.sizes)) else 0
        if isinstance(size, Value) and not size.dominates(op):
            fail_match(op, f"the tile size of loop {loop} does not dominate the op")
        if isinstance(size, int) and size < 0:
            fail_match(op, f"expected a non-negative tile size for loop {loop}, got {size}")
        if size != 0:
            # A dynamic size may be zero at run time.
            size_or_count = simplify_index(maximum(expand_index(size), 1))
            extent = simplify_index(interface.extents[loop])
            tile_size = extent.ceildiv(size_or_count) if tiling.by_count else size_or_count
            tiled_loops.append(TiledLoop(loop, extent, tile_size, size_or_count if tiling.by_count else None))
    if isinstance(tiling.mapping, tuple) and tiled_loops and len(tiling.mapping) not in (0, len(tiled_loops)):
        fail_match(op, f"expected {len(tiled_loops)} mapping entries, one per tiled loop, got {len(tiling.mapping)}")
    return tiled_loops


def check_tile_order(interface: TilingInterface, tiled_loops: Sequence[TiledLoop], parallel: bool) -> list[int]:
    """Raise `TransformError` if the tile order is illegal. Return the outputs whose reductions it reassociates."""
    multi_tile_loops = [tiled_loop for tiled_loop in tiled_loops if not tiled_loop.is_single_tile]
    if parallel:
        interface.check_parallel([tiled_loop.loop for tiled_loop in multi_tile_loops])
        return []
    return interface.check_sequential_order(
        [(tiled_loop.loop, tiled_loop.tile_size) for tiled_loop in multi_tile_loops]
    )


@dataclass(frozen=True)
class TileLoopNest:
    """Nested loops, outermost first. Only the innermost may be an `scf.forall`."""

    loops: Sequence[Op]

    @staticmethod
    def create(
        insertion_point: InsertionPoint, tiled_loops: Sequence[TiledLoop], tiling: TilingOptions
    ) -> TileLoopNest:
        """Create the loops for `get_tiled_loops`, without iter_args."""
        upper_bounds = insertion_point.materialize_indices(tiled_loop.upper_bound for tiled_loop in tiled_loops)
        steps = insertion_point.materialize_indices(tiled_loop.step for tiled_loop in tiled_loops)
        if tiling.parallel:
            loop = build.create_forall_loop(insertion_point.builder, [0] * len(tiled_loops), upper_bounds, steps)
            if tiling.mapping:
                loop.attributes["mapping"] = tiling.mapping
            return TileLoopNest([loop])
        loop_bounds = [
            [build.materialize_value(insertion_point.builder, bound) for bound in (0, *upper_and_step)]
            for upper_and_step in zip(upper_bounds, steps)
        ]
        loops = []
        for lower, upper, step in loop_bounds:
            loops.append(build.create_for_loop(insertion_point.builder, lower, upper, step))
            insertion_point = insertion_point.move_before(loops[-1].body.terminator)
        return TileLoopNest(loops)

    @property
    def innermost_terminator(self) -> Op:
        """The terminator of the innermost loop."""
        return self.loops[-1].body.terminator

    @property
    def induction_variables(self) -> list[Index]:
        return [
            expand_index(induction_variable)
            for loop in self.loops
            for induction_variable in get_induction_variables(loop)
        ]

    def get_tile(self, interface: TilingInterface, tiled_loops: Sequence[TiledLoop]) -> HyperRectangle:
        """Return the tile of the iteration domain that the current iteration computes."""
        intervals = list(create_full_region(interface.extents))
        for tiled_loop, induction_variable in zip(tiled_loops, self.induction_variables):
            intervals[tiled_loop.loop] = tiled_loop.get_interval(induction_variable)
        return tuple(intervals)

    def add_iter_arg(self, init: Value) -> tuple[Value, Value]:
        """Add an iter_arg with initial value `init` to every loop.

        Return the block argument of the innermost loop and the result of the outermost loop.
        """
        argument = init
        results = []
        for loop in self.loops:
            loop.set_operands(inits=[*loop.get_values("inits"), argument])
            argument = loop.body.add_argument(init.type)
            results.append(loop.add_result(init.type))
        for loop, yielded in zip(self.loops, [*results[1:], argument]):
            if loop.name == "scf.for":
                loop.body.terminator.set_operands(operands=[*loop.body.terminator.operands, yielded])
        return argument, results[0]

    def insert_tile(
        self, insertion_point: InsertionPoint, tile: Value, iter_arg: Value, region: HyperRectangle
    ) -> None:
        """Insert `tile` into `region` of `iter_arg`, which `add_iter_arg` returned, in each iteration."""
        loop = self.loops[-1]
        insertion_point = insertion_point.move_before(self.innermost_terminator)
        if loop.name == "scf.forall":
            build.create_parallel_insert_slice(
                loop,
                insertion_point.cast_to_slice_type(tile, region),
                iter_arg,
                *insertion_point.materialize_slice_operands(region, iter_arg),
            )
        else:
            yielded = self.innermost_terminator.operands
            yielded[get_carried_arguments(loop).index(iter_arg)] = insertion_point.create_insert_slice(
                tile, iter_arg, region
            )
            self.innermost_terminator.set_operands(operands=yielded)
