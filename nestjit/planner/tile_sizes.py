"""Tile size selection for a fusion group: small enough for the cache and for load balance, large enough to be fast."""

import itertools
import math
from collections import Counter
from collections.abc import Sequence
from operator import attrgetter

from nestjit.ir.affine import AffineMap, collect_dims
from nestjit.ir.core import Value
from nestjit.planner.constants import is_constant_expression
from nestjit.planner.fusion_groups import FusionGroup, GroupMember
from nestjit.planner.op_cost import estimate_element_count, estimate_size_bytes, get_element_bytes
from nestjit.planner.thread_estimate import MIN_THREAD_COUNT, estimate_thread_count
from nestjit.target.cost_model import THREAD_START_CYCLES, assume_dynamic_extent, estimate_extent
from nestjit.target.model import CACHE_LINE_BYTES, Target

MIN_PARALLEL_CYCLES = 2 * THREAD_START_CYCLES
_MIN_TILE_CYCLES = 4_000
_NARROW_GROUP_CYCLES = 1_000_000
"""The assumed cost of a group that would be too cheap for threads at the default dynamic extent."""
_TILES_PER_THREAD = 32
_MAX_CONTRACTION_ROWS = 96
_ROW_MULTIPLE = 24
"""A multiple of the common row counts of a register tile."""
_MASKED_ROWS = 6
"""The typical height of a register tile, all of which is computed even if the last rows are masked."""
_TILE_OVERHEAD_CYCLES = 200
_PLAUSIBLE_ITERATION_COUNT = 1 << 21
_MIN_ESTIMATED_EXTENT = 2
_PAGE_BYTES = 4096
_UNROLL_AND_JAM_ROWS = 4


def choose_tile_sizes(group: FusionGroup, target: Target) -> dict[int, int]:
    """Return the tile size for each tiled axis. If there is none, `group` runs serially."""
    cycles = group.estimate_cycles(target)
    if not cycles or not all(map(group.get_extent, group.axes)):
        return {}
    if cycles >= MIN_PARALLEL_CYCLES:
        return _choose_parallel_sizes(group, target)
    if group.root.is_in_loop or all(_is_static_axis(group, axis) for axis in group.axes):
        return {}
    # Few columns often come with many rows. A call with few rows runs its single tile on the calling thread.
    with assume_dynamic_extent(math.ceil(estimate_extent(None) * _NARROW_GROUP_CYCLES / max(1, cycles))):
        return _choose_parallel_sizes(group.refresh_estimates(), target)


def _is_static_axis(group: FusionGroup, axis: int) -> bool:
    return any(member.model.static_extents[member.loops[axis]] is not None for member in group.members.values())


def _choose_parallel_sizes(group: FusionGroup, target: Target) -> dict[int, int]:
    members = group.members.values()
    if contractions := [member for member in members if member.model.contraction_dims]:
        selector = _TileSizeSelector(group, target)
        selector.tile_contraction(max(contractions, key=lambda member: member.model.iteration_count))
    else:
        with assume_dynamic_extent(_estimate_streaming_extent(group)):
            group = group.refresh_estimates()
            selector = _TileSizeSelector(group, target)
            selector.tile_streaming_ops()
    return {
        axis: size
        for axis, size in selector.tile_sizes.items()
        if size < selector.extents[axis] or (not _is_static_axis(group, axis) and axis in selector.bounded_axes)
    }


def _estimate_streaming_extent(group: FusionGroup) -> int:
    """Estimate each dynamic extent so that the largest op has a plausible size. A batch of images is then small."""
    extents = max((member.model for member in group.members.values()), key=attrgetter("iteration_count")).static_extents
    dynamic_volume = _PLAUSIBLE_ITERATION_COUNT / max(1, math.prod(filter(None, extents)))
    extent = round(dynamic_volume ** (1 / max(1, extents.count(None))))
    return min(estimate_extent(None), max(_MIN_ESTIMATED_EXTENT, extent)) if len(extents) > 2 else estimate_extent(None)


class _TileSizeSelector:
    def __init__(self, group: FusionGroup, target: Target) -> None:
        self._group, self._target, self._cycles = group, target, group.estimate_cycles(target)
        models = [member.model for member in group.members.values()]
        if any(model.is_order_sensitive for model in models):
            # Tile sizes determine how a reduction is vectorized, so they must not depend on the core count.
            self._thread_count = estimate_thread_count(models, target)
            max_tile_count = _TILES_PER_THREAD * MIN_THREAD_COUNT
        else:
            self._thread_count, max_tile_count = target.core_count, _TILES_PER_THREAD * target.core_count
        self._desired_tile_count = min(max_tile_count, int(self._cycles // _MIN_TILE_CYCLES))
        self.extents = {axis: group.get_extent(axis) for axis in group.axes}
        self.tile_sizes = dict(self.extents)
        self._untiled_volumes: dict[int, int] = {}
        self.bounded_axes = set(group.axes[:1])
        """The axes that are tiled if they are dynamic, even if their estimated extent fits in one tile."""

    @property
    def _tile_count(self) -> int:
        return math.prod(-(-self.extents[axis] // size) for axis, size in self.tile_sizes.items())

    def _compute_volume(self, axes: Sequence[int]) -> int:
        return math.prod(self.tile_sizes[axis] * self._untiled_volumes.get(axis, 1) for axis in axes)

    def _limit_volume(self, axes: Sequence[int], max_volume: int, multiple: int = 1) -> None:
        """Reduce the tile's volume over `axes` to about `max_volume`, outermost axis first."""
        for position, axis in enumerate(axes):
            inner_volume = self._compute_volume(axes[position:]) // self.tile_sizes[axis]
            # A longer inner axis is register-tiled separately, so the outer size needs no alignment.
            step = multiple // math.gcd(multiple, inner_volume) if inner_volume < 4 else 1
            size = _choose_balanced_size(self.extents[axis], max(1, max_volume // inner_volume), step)
            self.tile_sizes[axis] = min(self.tile_sizes[axis], size)
            if inner_volume <= max_volume:
                return

    def _try_halve_volume(self, axes: Sequence[int], multiple: int, min_volume: int = 1) -> bool:
        old_volume = self._compute_volume(axes)
        if old_volume >= 2 * max(multiple, min_volume):
            self._limit_volume(axes, old_volume // 2, multiple)
        return self._compute_volume(axes) < old_volume

    def tile_contraction(self, anchor: GroupMember) -> None:
        """Choose the sizes for `anchor`, the largest contraction of the group."""
        model, dims, target, all_axes = anchor.model, anchor.model.contraction_dims, self._target, self._group.axes
        assert dims is not None
        rows, columns = (
            [axis for axis in all_axes if anchor.loops[axis] in loops] for loops in (dims.rows, dims.columns)
        )
        batches = [axis for axis in all_axes if axis not in rows + columns]
        # Every tile has all iterations of the loops that are not axes of the group, such as those within a head.
        tiled_loops = {anchor.loops[axis] for axis in all_axes}
        for axes, loops in ((rows, dims.rows), (columns, dims.columns)):
            if axes:
                self._untiled_volumes[axes[-1]] = math.prod(model.extents[i] for i in set(loops) - tiled_loops)
        self.bounded_axes.update(all_axes)
        self._limit_volume(batches, int(_MIN_TILE_CYCLES * 4 * self._compute_volume(batches) // self._cycles))
        column_multiple = 2 * target.get_lane_count(get_element_bytes(model.view.outputs[0]))
        column_bytes = (
            max(1, model.reduction_size) * max(2, get_element_bytes(model.view.inputs[-1])) * len(model.view.outputs)
        )
        min_columns = 2 * column_multiple if model.is_windowed else 64  # A windowed lhs is not packed for each tile.
        max_columns = max(min_columns, min(2048, target.l2_bytes // 2 // column_bytes))
        is_skinny = self._compute_volume(rows) <= _ROW_MULTIPLE and not is_constant_expression(model.view.inputs[-1])
        if is_skinny:  # Packing the rhs dominates, and long contiguous rows load fastest.
            max_columns = _PAGE_BYTES // get_element_bytes(model.view.inputs[-1])
        elif any(map_.positions and map_.positions[-1] in dims.rows for map_ in model.view.input_maps):
            max_columns = max(max_columns, 256)  # A column-major lhs is packed for each tile, so prefer wide tiles.
        self._limit_volume(columns, max_columns, column_multiple)
        # Image rows are rarely a multiple of a register tile's, but equal tiles are static, and need no masked rows.
        is_static = all(model.static_extents)
        row_multiple = 1 if len(rows) > 1 and is_static else _ROW_MULTIPLE
        self._limit_volume(rows, _MAX_CONTRACTION_ROWS, row_multiple)
        while self._exceeds_cache() and (
            self._try_halve_volume(batches, 1) or self._try_halve_volume(rows, row_multiple, _ROW_MULTIPLE)
        ):
            pass
        # Threads that share columns each pack them, which is significant unless there are many more rows than columns.
        is_tall = math.prod(self.extents[axis] for axis in rows) >= 2 * self._compute_volume(columns)
        column_split = columns, 2 * column_multiple * (4 if is_skinny else 1), 4
        row_split = rows, _ROW_MULTIPLE, 8 if is_tall else 4
        splits = [row_split, column_split] if is_tall else [column_split, row_split]
        for axes, multiple, tiles_per_thread in [(batches, 1, 8), *splits, (columns, column_multiple, 2)]:
            min_tile_count = min(self._desired_tile_count // 2, tiles_per_thread * self._thread_count)
            while self._tile_count < min_tile_count and self._try_halve_volume(axes, multiple):
                pass
        if is_static and not is_skinny:
            self._refine_sizes(rows, columns, column_multiple // 2)

    def _exceeds_cache(self) -> bool:
        return self._estimate_live_bytes() > self._target.l2_bytes // 4

    def _refine_sizes(self, rows: list[int], columns: list[int], lane_count: int) -> None:
        """Replace the sizes by nearby divisors of the extents, if that saves masked work or idle threads."""
        initial_sizes, initial_volume = dict(self.tile_sizes), self._compute_volume(self._group.axes)
        column_split = self._find_split_axis(columns)
        choices = {
            axis: [initial_sizes[axis], *_find_divisors(self.extents[axis], initial_sizes[axis], max_growth)]
            for axis, max_growth in ((self._find_split_axis(rows), 4), (column_split, 1))
            if axis is not None
        }

        def estimate_relative_time(sizes: tuple[int, ...]) -> float:
            self.tile_sizes = initial_sizes | dict(zip(choices, sizes))
            if self._compute_volume(self._group.axes) > initial_volume and self._exceeds_cache():
                return math.inf
            tile_count, thread_count = self._tile_count, self._thread_count
            # The threads rarely finish at the same time, and each tile has a fixed cost.
            time = (math.ceil(tile_count / thread_count) + 0.1) * thread_count / tile_count
            time += tile_count * _TILE_OVERHEAD_CYCLES / self._cycles
            for axes, multiples in ((rows, (1, _MASKED_ROWS)), (columns, (lane_count, 2 * lane_count))):
                if axes:  # The other factor is read once for each tile along `axes`.
                    time *= self._estimate_padding(axes, *multiples)
                    time += 1 / self._compute_volume(axes)
            distance = sum(abs(math.log2(size / initial_sizes[axis])) for axis, size in zip(choices, sizes))
            return time + 0.01 * distance

        best_sizes = min(itertools.product(*choices.values()), key=estimate_relative_time)
        self.tile_sizes = initial_sizes | dict(zip(choices, best_sizes))

    def _find_split_axis(self, axes: list[int]) -> int | None:
        """Return the innermost of `axes` that is tiled, or else the outermost."""
        return next(
            (axis for axis in reversed(axes) if self.tile_sizes[axis] < self.extents[axis]), next(iter(axes), None)
        )

    def _estimate_padding(self, axes: list[int], static_multiple: int, masked_multiple: int) -> float:
        """Estimate the ratio of computed to useful iterations along `axes`. Unequal tiles have masked registers."""
        axis = self._find_split_axis(axes)
        assert axis is not None
        size, volume = self.tile_sizes[axis], self._compute_volume(axes)
        full_count, remainder = divmod(self.extents[axis], size)
        multiple, remainder_volume = masked_multiple if remainder else static_multiple, remainder * volume // size
        padded_volume = full_count * _round_up(volume, multiple) + _round_up(remainder_volume, multiple)
        return padded_volume / (full_count * volume + remainder_volume) + 0.02 * bool(remainder or volume % multiple)

    def tile_streaming_ops(self) -> None:
        """Choose the sizes for a group without a contraction."""
        min_sizes, max_live_bytes = self._compute_min_sizes(), self._target.l1_bytes // 2
        # Tiling an axis that indexes no large operand would read that operand once per tile.
        axes = sorted(self._group.axes, key=lambda axis: not self._indexes_large_operand(axis))
        for axis in axes:
            min_size = min_sizes[axis]
            while self._tile_count < self._desired_tile_count or self._estimate_live_bytes() > max_live_bytes:
                if self.tile_sizes[axis] < 2 * min_size or not self._try_halve_volume(
                    [axis], min(min_size, CACHE_LINE_BYTES)
                ):
                    break
            if not self._indexes_large_operand(axis) or (min_size > 1 and self._tile_count >= 4 * self._thread_count):
                break
        min_tile_count = min(self._desired_tile_count, self._thread_count)
        for axis in axes:  # An idle thread costs more than short contiguous accesses do.
            while self._tile_count < min_tile_count and self._try_halve_volume([axis], min(min_sizes[axis], 16)):
                pass
        if self._tile_count > 1 and self.extents[axes[-1]] <= min_sizes[axes[-1]]:
            # Rows share pages, so narrower strips cost no TLB misses.
            while (self._exceeds_cache() or self._is_unbalanced()) and self._try_halve_volume(axes[-1:], 16):
                pass

    def _is_unbalanced(self) -> bool:
        return self._tile_count < 4 * self._thread_count and self._tile_count % self._thread_count > 0

    def _find_large_operands(self) -> list[tuple[GroupMember, Value, AffineMap]]:
        """Return the operands that have at least an eighth of the elements of the largest."""
        operands = [
            (member, value, map_)
            for member in self._group.members.values()
            for value, map_ in zip(member.model.view.operands, member.model.view.maps)
            if map_.used_dims
        ]
        max_volume = max((estimate_element_count(value) for _, value, _ in operands), default=0)
        return [
            (member, value, map_) for member, value, map_ in operands if estimate_element_count(value) * 8 >= max_volume
        ]

    def _indexes_large_operand(self, axis: int) -> bool:
        return any(member.loops[axis] in map_.used_dims for member, _, map_ in self._find_large_operands())

    def _compute_min_sizes(self) -> dict[int, int]:
        """Return the minimum tile size for each axis at which contiguous accesses remain efficient."""
        min_sizes = dict.fromkeys(self._group.axes, 1)
        for member, operand, map_ in self._find_large_operands():
            contiguous_loops = [loops for expr in map_.results if (loops := collect_dims(expr))][-1]
            for axis in (axis for axis in min_sizes if member.loops[axis] in contiguous_loops):
                is_innermost = axis == self._group.axes[-1] and member.loops[axis] == member.model.parallel_loops[-1]
                min_bytes = _PAGE_BYTES if is_innermost else 2 * CACHE_LINE_BYTES
                min_sizes[axis] = max(min_sizes[axis], min_bytes // get_element_bytes(operand))
        # The vectorizer unrolls and jams rows that share loads.
        return {
            axis: max(size, _UNROLL_AND_JAM_ROWS * self._has_shared_loads(axis)) for axis, size in min_sizes.items()
        }

    def _has_shared_loads(self, axis: int) -> bool:
        slice_counts = Counter(
            value.producer.get_operand("source")
            for _, value, _ in self._find_large_operands()
            if value.producer is not None and value.producer.name == "tensor.extract_slice"
        )
        return not self._indexes_large_operand(axis) or any(count > 1 for count in slice_counts.values())

    def _estimate_live_bytes(self) -> float:
        """Estimate the size of the largest tile that must stay in cache between two ops of the group."""
        group = self._group
        reads = {
            (member.model.op, value)
            for member, value, _ in self._find_large_operands()
            if value in member.model.view.inputs and not member.model.contraction_dims
        }
        shared_inputs = [value for value, count in Counter(value for _, value in reads).items() if count > 1]
        tile_fraction = math.prod(size / max(1, self.extents[axis]) for axis, size in self.tile_sizes.items())
        return tile_fraction * max(map(estimate_size_bytes, group.intermediates + shared_inputs), default=0)


def _choose_balanced_size(extent: int, max_size: int, multiple: int) -> int:
    """Return a multiple of `multiple` near `max_size`, preferring a divisor of `extent` above two thirds of it."""
    max_size = max(multiple, max_size // multiple * multiple)
    if max_size >= extent:
        return extent
    divisors = (size for size in range(max_size, max_size * 2 // 3, -multiple) if extent % size == 0)
    return next(divisors, math.ceil(extent / math.ceil(extent / max_size) / multiple) * multiple)


def _find_divisors(extent: int, size: int, max_growth: int) -> list[int]:
    """Return the divisors of `extent` from a quarter of `size` to `max_growth` times it."""
    return [divisor for divisor in range(math.ceil(size / 4), size * max_growth + 1) if extent % divisor == 0]


def _round_up(size: int, multiple: int) -> int:
    return math.ceil(size / multiple) * multiple
