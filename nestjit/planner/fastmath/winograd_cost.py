"""The cost model that selects between direct convolution and the Winograd algorithms."""

import math
from dataclasses import dataclass

from nestjit.analysis.contraction import MIN_REUSE_COUNT
from nestjit.planner.fastmath.winograd_transforms import ALGORITHMS, FILTER_SIZE, WinogradAlgorithm
from nestjit.target.cost_model import INSTRUCTIONS_PER_CYCLE
from nestjit.target.model import Target

_ELEMENT_BYTES = 4
_MEMORY_BYTES_PER_CYCLE = 5
"""The rate at which one core streams weights. Those of a whole network do not stay in cache between calls."""
_TRANSFORM_CYCLES_PER_VECTOR = 7
"""The cycles to compute a vector of a transformed tensor, and to pass it through the L3 cache."""
_MIN_SPEEDUP = 1.15
_MIN_SAVED_CYCLES = 20_000
"""A smaller gain would not pay for the additional loop nests."""


@dataclass(frozen=True)
class ConvolutionSizes:
    batch_size: int
    height: int
    width: int
    channel_count: int
    feature_count: int
    has_constant_filter: bool


def select_algorithm(sizes: ConvolutionSizes, target: Target) -> tuple[WinogradAlgorithm | None, float, float]:
    """Return the fastest algorithm or None for direct convolution, then the best Winograd and the direct cycles."""
    row_count = sizes.batch_size * sizes.height * sizes.width
    direct_cycles = _estimate_contraction_cycles(sizes, FILTER_SIZE**2, row_count, target)
    cycles = {algorithm: _estimate_winograd_cycles(sizes, algorithm, target) for algorithm in ALGORITHMS}
    best = min(cycles, key=cycles.__getitem__)
    is_profitable = cycles[best] * _MIN_SPEEDUP + _MIN_SAVED_CYCLES < direct_cycles
    return best if is_profitable else None, cycles[best], direct_cycles


def _estimate_contraction_cycles(sizes: ConvolutionSizes, matrix_count: int, row_count: int, target: Target) -> float:
    weight_vectors = matrix_count * sizes.channel_count * _count_vectors(sizes.feature_count, target)
    compute_cycles = weight_vectors * row_count / INSTRUCTIONS_PER_CYCLE
    memory_cycles = weight_vectors * target.vector_bytes / _MEMORY_BYTES_PER_CYCLE
    # Hardware prefetching overlaps the two only in part.
    return max(compute_cycles, memory_cycles) + min(compute_cycles, memory_cycles) / 2


def _estimate_winograd_cycles(sizes: ConvolutionSizes, algorithm: WinogradAlgorithm, target: Target) -> float:
    tile_count = sizes.batch_size * math.prod(-(-size // algorithm.tile_size) for size in (sizes.height, sizes.width))
    if tile_count < MIN_REUSE_COUNT:
        return math.inf
    channel_vectors, feature_vectors = (
        _count_vectors(count, target) for count in (sizes.channel_count, sizes.feature_count)
    )
    transformed_vectors = tile_count * (channel_vectors + feature_vectors)
    if not sizes.has_constant_filter:
        transformed_vectors += 2 * sizes.channel_count * feature_vectors  # It is transformed, and then packed.
    matrix_count = algorithm.window_size**2
    transform_cycles = matrix_count * transformed_vectors * _TRANSFORM_CYCLES_PER_VECTOR
    return transform_cycles + _estimate_contraction_cycles(sizes, matrix_count, tile_count, target)


def _count_vectors(element_count: int, target: Target) -> int:
    return -(-element_count // target.get_lane_count(_ELEMENT_BYTES))
