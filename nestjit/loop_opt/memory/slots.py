"""Assignment of allocations to workspace slots. Buffers with disjoint live intervals share a slot.

A slot retains its memory across calls, so the steady state has no allocations or page faults. Each thread of a parallel
loop has private slots.
"""

import math
from dataclasses import dataclass, replace

from nestjit.ir.index import Symbol, product
from nestjit.loop_ir.ast import Allocate, Body, For, ParallelFor, Statement, VectorType, While
from nestjit.loop_ir.builder import Scope
from nestjit.loop_ir.walk import get_bodies, iter_names, map_bodies


@dataclass
class _LiveInterval:
    allocation: Allocate
    start: int
    end: float


def assign_slots(body: Body, scope: Scope) -> Body:
    slots: dict[Symbol, int] = {}
    slot_ends: list[float] = []
    capacities: list[int] = []
    for interval in _Liveness(body).intervals.values():
        allocation = interval.allocation
        size_bytes = (scope.bounds.compute_upper_bound(product(allocation.sizes)) or 1 << 24) * VectorType(
            allocation.element_type
        ).element_bytes
        free_slots = [
            slot for slot, end in enumerate(slot_ends) if end < interval.start and allocation.lifetime != "site"
        ]
        slot = min(
            free_slots,
            key=lambda slot: (capacities[slot] < size_bytes, abs(capacities[slot] - size_bytes)),
            default=len(slot_ends),
        )
        if not free_slots:
            slot_ends.append(0)
            capacities.append(0)
        slots[allocation.buffer], slot_ends[slot], capacities[slot] = (
            slot,
            interval.end,
            max(size_bytes, capacities[slot]),
        )

    def assign_slot(statement: Statement) -> Statement:
        if isinstance(statement, Allocate):
            return replace(statement, slot=slots.get(statement.buffer))
        if isinstance(statement, ParallelFor):
            return replace(statement, body=assign_slots(statement.body, scope))
        return map_bodies(statement, lambda nested_body: tuple(map(assign_slot, nested_body)))

    return tuple(map(assign_slot, body))


class _Liveness:
    def __init__(self, body: Body) -> None:
        self.intervals: dict[Symbol, _LiveInterval] = {}
        self._position = 0
        self._visit_body(body)

    def _visit_body(self, body: Body) -> set[Symbol]:
        """Extend the live intervals over `body`, and return the buffers that it uses."""
        used_buffers: set[Symbol] = set()
        for statement in body:
            self._position += 1
            start = self._position
            if isinstance(statement, Allocate) and statement.lifetime != "call":
                end = start if statement.lifetime == "last use" else math.inf
                self.intervals.setdefault(statement.buffer, _LiveInterval(statement, start, end))
            is_leaf = isinstance(statement, ParallelFor)
            header = statement if is_leaf else map_bodies(statement, lambda _: ())
            direct_uses = self.intervals.keys() & iter_names(header) if self.intervals else set()
            nested_uses = set[Symbol]().union(
                *(self._visit_body(nested_body) for nested_body in get_bodies(statement) if not is_leaf)
            )
            # A buffer that is allocated before a loop and used in it is live throughout the loop.
            live_in_buffers = (
                {buffer for buffer in nested_uses if self.intervals[buffer].start < start}
                if isinstance(statement, For | While)
                else set()
            )
            for buffer in direct_uses | live_in_buffers:
                self.intervals[buffer].end = max(self.intervals[buffer].end, self._position)
            used_buffers |= direct_uses | nested_uses
        return used_buffers
