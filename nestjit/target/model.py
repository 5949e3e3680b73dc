"""The description of the CPU that the planner and the loop optimizer compile for."""

from dataclasses import dataclass

from nestjit.target.dot_products import DotProduct

CACHE_LINE_BYTES = 64
TRANSPOSE_BYTES = 16
"""The width of an in-register transpose. No vector instruction set restricts shuffles within this width."""


@dataclass(frozen=True)
class Target:
    vector_bytes: int
    vector_register_count: int
    dot_products: tuple[DotProduct, ...]
    l1_bytes: int
    l2_bytes: int
    """L2 cache capacity per core, in bytes."""
    l3_bytes: int
    core_count: int
    """The number of CPUs available to the process. The order of a floating-point reduction must not depend on it."""

    def get_lane_count(self, element_bytes: int) -> int:
        return self.vector_bytes // element_bytes
