"""Choosing the decorator of each kernel, which sets how much LLVM optimizes it."""

import math
from collections import Counter
from collections.abc import Set
from functools import cached_property

from nestjit.codegen.loop_profile import LoopProfile, profile_loops
from nestjit.codegen.segments import LAUNCH_TYPES
from nestjit.ir.index import Symbol
from nestjit.loop_ir import ast
from nestjit.loop_ir.walk import find_nodes, walk_statements

_MIN_LAUNCH_COUNT = 16
_MAX_OPTIMIZED_CHECKS = 100
"""LLVM's loop passes take cubic time in the number of exits of a loop."""
_MAX_OPTIMIZABLE_SHARE = 0.03
"""Of the instructions of a kernel."""
_NEGLIGIBLE_SHARE = 0.001
"""Of the instructions of a whole function."""
_MAX_COLD_INSTRUCTIONS = 1 << 19
"""Optimizing so few would take longer than running them once."""


class DecoratorSelector:
    """Kernels get less optimization if they need no more, are huge, or are minor parts of a sequence of launches."""

    def __init__(self, program: ast.Program, memoized_buffers: Set[Symbol]) -> None:
        self._entry, self._memoized_buffers = program.functions[-1], memoized_buffers
        others = tuple(each for each in self._entry.body if not isinstance(each, LAUNCH_TYPES))
        has_loops = any(isinstance(statement, ast.For | ast.While) for statement in walk_statements(others))
        self.is_launch_sequence = len(self._entry.body) - len(others) >= _MIN_LAUNCH_COUNT and not has_loops

    def select_for_function(self, function: ast.Function, inline_statements: ast.Body) -> str:
        """`inline_statements` are those of `function` that have not been outlined."""
        has_sections = any(isinstance(statement, ast.Section) for statement in inline_statements)
        if self.is_launch_sequence and function is self._entry and not has_sections:
            return "cold_kernel"
        body = tuple(each for each in inline_statements if not isinstance(each, ast.ParallelFor))
        return _select_by_loops(body, profile_loops(body, counts_short_loops=not self.is_launch_sequence))

    def select_for_statement(self, statement: ast.Statement) -> str:
        return self._select_for_outlined(statement, self._memoized_buffers)

    def select_for_instance(self, instance: ast.TemplateInstance) -> str:
        bindings = instance.bindings.items()
        memoized = {parameter for parameter, argument in bindings if argument in self._memoized_buffers}
        return self._select_for_outlined(instance.template.statement, memoized)

    def _select_for_outlined(self, statement: ast.Statement, memoized_buffers: Set[object]) -> str:
        if not self.is_launch_sequence:
            return _select_by_loops((statement,), profile_loops((statement,), counts_short_loops=True))
        profile, launch_count = self._launches.get(id(statement)) or (_profile_launch(statement), math.inf)
        if any(store.access.buffer in memoized_buffers for store in find_nodes(statement, ast.Store)):
            is_small = profile.maximum <= _MAX_COLD_INSTRUCTIONS and not find_nodes(statement, ast.Once)
            return "cold_kernel" if is_small else "vector_kernel"  # It runs in the first call only.
        decorator = _select_by_loops((statement,), profile)
        if decorator != "kernel":
            return decorator
        if profile.optimizable_maximum * launch_count <= _NEGLIGIBLE_SHARE * self._min_instruction_count:
            return "vector_kernel"
        return "kernel" if find_nodes(statement, ast.Apply) else "compact_kernel"

    @cached_property
    def _launches(self) -> dict[int, tuple[LoopProfile, int]]:
        """By the `id` of each statement that the entry function launches, its profile and its launch count."""
        launches = [each for each in self._entry.body if isinstance(each, LAUNCH_TYPES)]
        loops = [each.template.statement if isinstance(each, ast.TemplateInstance) else each for each in launches]
        launch_counts, distinct_loops = Counter(map(id, loops)), {id(loop): loop for loop in loops}
        return {key: (_profile_launch(loop), launch_counts[key]) for key, loop in distinct_loops.items()}

    @cached_property
    def _min_instruction_count(self) -> int:
        return sum(profile.minimum * launch_count for profile, launch_count in self._launches.values())


def _profile_launch(statement: ast.Statement) -> LoopProfile:
    # Unrolling the window loops of each layer would double LLVM's time on a network, which runs no faster.
    return profile_loops((statement,), counts_short_loops=False)


def _select_by_loops(body: ast.Body, profile: LoopProfile) -> str:
    loops = (statement for statement in walk_statements(body) if isinstance(statement, ast.For | ast.ParallelFor))
    check_counts = (sum(isinstance(statement, ast.Check) for statement in loop.body) for loop in loops)
    if max(check_counts, default=0) > _MAX_OPTIMIZED_CHECKS:
        return "large_kernel"
    return "vector_kernel" if profile.optimizable_share <= _MAX_OPTIMIZABLE_SHARE else "kernel"
