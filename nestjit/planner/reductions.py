"""Splitting a long reduction into parallel partial reductions, where its result is too small to be tiled.

The split changes the rounding of a floating-point sum, so nothing here depends on the target's core count.
"""

import math

from nestjit.ir.affine import collect_dims
from nestjit.planner.op_cost import OpCostModel, estimate_element_count, estimate_size_bytes
from nestjit.planner.thread_estimate import estimate_thread_count
from nestjit.target.cost_model import THREAD_START_CYCLES
from nestjit.target.model import Target
from nestjit.transforms.rewriter import Rewriter
from nestjit.transforms.tiling.nest import TilingOptions
from nestjit.transforms.tiling.reduction import tile_reduction

_BASE_PART_COUNT = 8
_MIN_PART_SIZE = 64
"""The minimum number of terms in each element of a partial result."""
_MAX_PART_COUNT = 256
_AMORTIZED_PART_SIZE, _AMORTIZED_PART_CYCLES = 512, 100_000
"""With this many terms and cycles in each part, the cost of scheduling and merging more parts is negligible."""
_CONTRACTION_TILE_ELEMENTS = 1024
"""The number of output elements in the smallest efficient tile of a contraction."""


def find_split_loop(model: OpCostModel, target: Target) -> int | None:
    """Return the reduction loop to split, or None if the op has no combiner or too little work."""
    view = model.view
    loops = [loop for loop in range(view.loop_count) if view.is_reduction[loop] and loop not in model.parallel_loops]
    has_combiners = all(
        view.find_combiner(index) and map_ == view.output_maps[0] for index, map_ in enumerate(view.output_maps)
    )
    if not loops or not model.op.results or not has_combiners:
        return None
    if model.estimate_cycles(target) < 4 * THREAD_START_CYCLES and not _reduces_unbounded_rows(model, loops[0]):
        return None
    long_loops = (loop for loop in loops if model.extents[loop] >= _BASE_PART_COUNT)
    return next(long_loops, max(loops, key=model.extents.__getitem__))


def _reduces_unbounded_rows(model: OpCostModel, loop: int) -> bool:
    """Return whether `loop` is the dynamic leading dimension of an input. Few columns often come with many rows."""
    leading_loops = (map_.positions[0] for map_ in model.view.input_maps if map_.positions and map_.positions[1:])
    return model.static_extents[loop] is None and loop in leading_loops and not model.is_in_loop


def choose_part_count(model: OpCostModel, target: Target) -> int:
    """Return the number of partial reductions, which depends only on the op's sizes, the vector width and L2."""
    loop = find_split_loop(model, target)
    if loop is None or (result_bytes := estimate_size_bytes(model.view.outputs[0])) > target.l2_bytes // 4:
        return 1
    if _count_result_tiles(model) >= 2 * estimate_thread_count([model], target):
        return 1
    max_part_count = min(
        _MAX_PART_COUNT,
        model.reduction_size // _AMORTIZED_PART_SIZE,
        model.estimate_cycles(target) // _AMORTIZED_PART_CYCLES,
        target.l2_bytes // max(1, result_bytes),
    )
    part_count = _BASE_PART_COUNT
    # A power of two is a multiple of the common thread counts. A dynamic reduction may be too short for more parts.
    while 2 * part_count <= max_part_count and None not in model.static_extents:
        part_count *= 2
    return max(1, min(part_count, model.extents[loop], model.reduction_size // _MIN_PART_SIZE))


def _count_result_tiles(model: OpCostModel) -> int:
    """Return the number of efficient tiles that the parallel loops provide without splitting the reduction."""
    view = model.view
    if model.contraction_dims:
        return estimate_element_count(view.outputs[0]) // _CONTRACTION_TILE_ELEMENTS
    input_map = max(view.input_maps, key=lambda map_: len(map_.used_dims), default=None)
    # Tiling the contiguous dimension of the largest input would make each thread read a segment of every row.
    contiguous_loops = collect_dims(input_map.results[-1]) if input_map and input_map.results else set()
    return math.prod(model.extents[loop] for loop in model.parallel_loops if loop not in contiguous_loops)


def split_reduction(model: OpCostModel, split_loop: int, part_count: int) -> None:
    tile_counts = [part_count if loop == split_loop else 0 for loop in range(model.view.loop_count)]
    tile_reduction(model.op, TilingOptions(tile_counts, parallel=True, by_count=True), Rewriter(), partials_first=True)
