"""The tensors that share each buffer, and the read-after-write conflicts that a write to the buffer would cause."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from nestjit.analysis.liveness import Liveness
from nestjit.analysis.strided_views import StridedView
from nestjit.ir.bounds import Bounds
from nestjit.ir.core import Op, Value
from nestjit.ir.index import Symbol

type ConflictKind = Literal["read-after-write", "operand-overlap", "read-only", "no-buffer", "data-race"]


@dataclass(frozen=True)
class Conflict:
    """The reason that an op cannot write a buffer."""

    kind: ConflictKind
    value: Value
    """The tensor whose elements the write would overwrite."""
    reader: Op | None = None
    """For "read-after-write" and "operand-overlap", the op that still needs those elements."""

    def __str__(self) -> str:
        name = f"%{self.value.name}" if self.value.name else f"a value of type {self.value.type}"
        if self.reader is not None:
            line = f" (line {self.reader.location.line})" if self.reader.location else ""
            when = "after" if self.kind == "read-after-write" else "during"
            return f"{self.reader.name}{line} reads {name} {when} the write"
        if self.kind == "data-race":
            return f"{name} is shared by the iterations of a parallel loop"
        return f"{name} is read-only" if self.kind == "read-only" else f"{name} has no buffer"


class AliasSets:
    """Requires queries in program order, because it discards the values that are dead at a query.

    `skips_region(reader, value, region)` returns whether `reader` reads none of the elements of `value` in `region`.
    """

    def __init__(
        self, liveness: Liveness, bounds: Bounds, skips_region: Callable[[Op, Value, StridedView], bool]
    ) -> None:
        self._liveness, self._bounds, self._skips_region = liveness, bounds, skips_region
        self._members: dict[Symbol, dict[Value, StridedView]] = defaultdict(dict)

    def add(self, value: Value, view: StridedView) -> None:
        if self._liveness.is_read(value):
            self._members[view.buffer][value] = view

    def find_raw_conflict(self, region: StridedView, writer: Op) -> Conflict | None:
        """Return a read of the current contents of `region` that may execute after `writer`, or None."""
        members, dead_values, conflict = self._members[region.buffer], [], None
        for value, view in members.items():
            if self._liveness.is_dead_at(value, writer):
                dead_values.append(value)
            elif (reader := self._find_later_reader(value, region, writer)) and view.may_overlap(region, self._bounds):
                conflict = Conflict("read-after-write", value, reader)
                break
        # Discarding dead values keeps a long chain of updates linear in time.
        for value in dead_values:
            del members[value]
        return conflict

    def _find_later_reader(self, value: Value, region: StridedView, writer: Op) -> Op | None:
        for reader in reversed(self._liveness.get_readers(value)):
            if self._liveness.may_execute_in_later_iteration(reader, writer, value):
                return reader
            if self._liveness.may_execute_after(reader, writer) and not self._skips_region(reader, value, region):
                return reader
        return None
