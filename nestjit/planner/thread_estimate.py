"""The number of threads that a plan provides work for, wherever the plan can affect a floating-point result.

The order of a reduction follows from its part count and from its vectorization, which follows from the tile sizes and
so from the fusion groups. Results must be the same for any affinity mask or CPU quota, so these decisions use an
estimate from the amount of work in place of the target's core count.
"""

from collections.abc import Iterable

from nestjit.planner.op_cost import OpCostModel
from nestjit.target.model import Target

MIN_THREAD_COUNT = 2
_MAX_THREAD_COUNT = 64
_CYCLES_PER_THREAD = 1 << 23
"""Large enough that the additional tiles cost little on a target with fewer cores."""


def estimate_thread_count(models: Iterable[OpCostModel], target: Target) -> int:
    """Return the power of two of threads to plan for. Ops with a dynamic extent may be small, so they do not count."""
    cycles = sum(model.estimate_cycles(target) for model in models if None not in model.static_extents)
    thread_count = MIN_THREAD_COUNT
    while thread_count < _MAX_THREAD_COUNT and cycles >= 2 * thread_count * _CYCLES_PER_THREAD:
        thread_count *= 2
    return thread_count
