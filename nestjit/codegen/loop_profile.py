"""A static estimate of how much of a kernel's work LLVM's loop passes could speed up."""

import math
import operator
from dataclasses import dataclass
from typing import NamedTuple

from nestjit.ir.bounds import Bounds
from nestjit.ir.index import product
from nestjit.loop_ir import ast
from nestjit.loop_ir.walk import get_bodies, walk
from nestjit.target.cost_model import MAX_SHORT_TRIP_COUNT, estimate_extent

_REGISTER_BYTES = 32
_MIN_BODY_INSTRUCTIONS = 12
"""A loop body with this many vector instructions hides the cost of its branch."""


class _Count(NamedTuple):
    """A number of executions. The bounds differ if a trip count is not a constant."""

    estimate: int
    minimum: int
    maximum: float


@dataclass
class LoopProfile:
    """Numbers of executed instructions. Optimizable ones are in scalar, masked or small loops."""

    estimate: int = 0
    minimum: int = 0
    maximum: float = 0
    optimizable_estimate: int = 0
    optimizable_maximum: float = 0

    @property
    def optimizable_share(self) -> float:
        return self.optimizable_estimate / max(1, self.estimate)

    def add_instructions(self, size: int, count: _Count, is_optimizable: bool) -> None:
        self.estimate += size * count.estimate
        self.minimum += size * count.minimum
        self.maximum += size * count.maximum
        if is_optimizable:
            self.optimizable_estimate += size * count.estimate
            self.optimizable_maximum += size * count.maximum


def profile_loops(body: ast.Body, *, counts_short_loops: bool) -> LoopProfile:
    """If `counts_short_loops`, innermost loops of few or unknown iterations are optimizable."""
    profile = LoopProfile()

    def count_instructions(statements: ast.Body, count: _Count, is_short: bool) -> None:
        nodes, is_innermost = list[object](), True
        for statement in statements:
            if not (nested_bodies := get_bodies(statement)):
                nodes += walk(statement)
            elif not isinstance(statement, ast.Once):
                is_innermost, nested_count, is_nested_short = False, count, is_short
                if isinstance(statement, ast.If):  # It may never run.
                    nested_count = count._replace(minimum=0)
                if isinstance(statement, ast.For | ast.ParallelFor | ast.While):
                    trip_count = _count_iterations(statement)
                    nested_count = _Count(
                        *map(operator.mul, count._replace(estimate=max(1, count.estimate)), trip_count)
                    )
                    is_constant = isinstance(statement, ast.For) and trip_count.minimum == trip_count.maximum
                    is_long = is_constant and trip_count.minimum > MAX_SHORT_TRIP_COUNT
                    is_nested_short = counts_short_loops and not is_long
                for nested_body in nested_bodies:
                    count_instructions(nested_body, nested_count, is_nested_short)
        types = [node.type for node in nodes if isinstance(node, ast.Access | ast.Apply)]
        size = sum(each.count_registers(_REGISTER_BYTES) for each in types)
        is_optimizable = (
            (is_innermost and (is_short or size < _MIN_BODY_INSTRUCTIONS))
            or all(type_.lane_count == 1 for type_ in types)
            or any(map(_has_implicit_branch, nodes))
        )
        profile.add_instructions(size + 1, count, is_optimizable)

    count_instructions(body, _Count(0, 1, 1), False)  # The estimates omit the code outside loops.
    return profile


def _count_iterations(loop: ast.For | ast.ParallelFor | ast.While) -> _Count:
    if isinstance(loop, ast.While):
        return _Count(estimate_extent(None), 1, math.inf)
    if isinstance(loop, ast.For):
        trip_count = (loop.stop - loop.start).ceildiv(loop.step)
        estimate = max(1, estimate_extent(trip_count.constant))
    else:  # A parallel loop encloses all of a kernel, so its estimate affects no share.
        trip_count, estimate = product(axis.extent for axis in loop.axes), 1
    minimum, maximum = max(1, trip_count.constant or 1), Bounds().compute_upper_bound(trip_count)
    return _Count(estimate, minimum, math.inf if maximum is None else max(1, maximum))


def _has_implicit_branch(node: object) -> bool:
    if isinstance(node, ast.Access):
        return node.active_lanes is not None and node.active_lanes.constant is None
    return isinstance(node, ast.Check | ast.MaskedLoad | ast.MaskedStore)
