"""The policy of the in-place analysis: choosing the buffer for one tensor result, given the choices made so far."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Literal

from nestjit.analysis.alias_sets import AliasSets, Conflict
from nestjit.analysis.liveness import Liveness
from nestjit.analysis.placement import PAD_CONCAT_OPS, Placement, find_placement
from nestjit.analysis.strided_views import SliceSpec, StridedView
from nestjit.analysis.tensor_views import TensorViews
from nestjit.ir.core import Op, Value
from nestjit.ir.index import Index, Symbol

type Storage = Literal["destination", "consumer", "preallocated", "new", "unchanged", "unused"]


@dataclass(frozen=True)
class InPlaceDecision:
    """Where an op stores one tensor result.

    | `storage` | The result is |
    | --- | --- |
    | "destination" | written in place, to the buffer of `destination` |
    | "consumer" | written to the slice that `placement` would otherwise copy it to |
    | "preallocated" | a pad or concat, completed in the buffer that one of its operands was placed in |
    | "new" | written to a new buffer |
    | "unchanged" | already in a buffer: a slice reinserted where it is, or the one view that all branches yield |
    | "unused" | never read, and has no buffer |
    """

    storage: Storage
    destination: Value | None = None
    """The destination operand that is tied to the result, if the op has one."""
    conflict: Conflict | None = None
    """The reason that the op may not write `destination` in place, or None if it may."""
    placement: Placement | None = None


type OperandOverlap = Callable[[StridedView], Value | None]
"""Returns an operand that the op could no longer read correctly if it wrote the given view."""


class BufferAssignment(TensorViews):
    """Requires calls in program order."""

    def __init__(self, liveness: Liveness) -> None:
        super().__init__()
        self.decisions: dict[Value, InPlaceDecision] = {}
        self.preallocated: dict[Op, StridedView] = {}
        """The result buffer of each pad or concat that an operand was placed in."""
        self.placement_buffers: set[Symbol] = set()
        """The buffers that hold a result with the storage "consumer"."""
        self._liveness = liveness
        self._alias_sets = AliasSets(liveness, self.bounds, self.overwrites_region)
        self._splats: set[Symbol] = set()
        self._parallel_depths: dict[Symbol, int] = {}
        """For each writable buffer, the number of parallel loops around its allocation."""
        self._shared_outputs: list[dict[Symbol, Value]] = []
        """For each enclosing parallel loop, the block argument of each `shared_outs` buffer."""

    def bind(self, value: Value, view: StridedView) -> None:
        self.views[value] = view
        self._alias_sets.add(value, view)

    def allocate_buffer(self, sizes: Sequence[Index]) -> StridedView:
        view = self.create_buffer(sizes)
        self._parallel_depths[view.buffer] = len(self._shared_outputs)
        return view

    def create_splat(self, sizes: Sequence[Index]) -> StridedView:
        """Return the view of a tensor that is one scalar and needs no memory, such as `tensor.empty`."""
        view = self.create_buffer(sizes)
        self._splats.add(view.buffer)
        return view

    def is_splat(self, view: StridedView) -> bool:
        return view.buffer in self._splats

    @contextmanager
    def enter_parallel_loop(self, shared_outputs: dict[Value, StridedView]) -> Iterator[None]:
        """Enter a loop whose iterations may write only private buffers and their own slices of `shared_outputs`."""
        self._shared_outputs.append({view.buffer: argument for argument, view in shared_outputs.items()})
        yield
        self._shared_outputs.pop()

    def find_overlap(self, view: StridedView, values: Iterable[Value]) -> Value | None:
        return next((value for value in values if view.may_overlap(self.views[value], self.bounds)), None)

    def find_conflict(self, region: StridedView, value: Value, writer: Op) -> Conflict | None:
        """Return the reason that `writer` may not write `region`, which is a part of `value`, or None."""
        if region.buffer not in self._parallel_depths:
            return Conflict("no-buffer" if self.is_splat(region) else "read-only", value)
        if self._parallel_depths[region.buffer] < len(self._shared_outputs):
            shared_argument = self._shared_outputs[-1].get(region.buffer)
            if shared_argument is None or not any(
                self.overwrites_region(user, shared_argument, region) for user in shared_argument.users
            ):
                return Conflict("data-race", value)
        return self._alias_sets.find_raw_conflict(region, writer)

    def assign_destination(
        self,
        op: Op,
        result: Value,
        destination: Value,
        find_operand_overlap: OperandOverlap,
        *,
        reads_destination: bool,
        written_slice: SliceSpec | None = None,
    ) -> StridedView:
        """Choose the buffer for `result`, an update of `destination` within `written_slice`, and return its view.

        Writing in place saves the copy of the destination, and a placement saves the copy of the result. So a placement
        has priority only if the op does not read the destination.
        """
        destination_view = self.views[destination]
        written_view = destination_view.slice(written_slice) if written_slice else destination_view
        conflict = self.find_conflict(written_view, destination, op)
        if conflict is None and (operand := find_operand_overlap(written_view)):
            conflict = Conflict("operand-overlap", operand, op)

        def find_any_overlap(view: StridedView) -> Value | None:
            return self.find_overlap(view, [destination] * reads_destination) or find_operand_overlap(view)

        decision, view = InPlaceDecision("destination", destination, conflict), destination_view
        if conflict is not None or not reads_destination:
            candidate = self._find_legal_placement(
                op, result, destination_view.sizes, find_any_overlap, allow_unproved_sizes=bool(conflict)
            )
            if candidate is not None and (conflict is not None or candidate[1] != destination_view):
                decision, view = replace(decision, storage="consumer", placement=candidate[0]), candidate[1]
            elif conflict is not None:
                decision, view = replace(decision, storage="new"), self.allocate_buffer(destination_view.sizes)
        self.decisions[result] = decision
        return view

    def assign_new_result(self, op: Op, sizes: Sequence[Index], operands: Sequence[Value]) -> StridedView:
        """Choose the buffer for the result of an op that has no destination operand and reads `operands`."""
        candidate = self._find_legal_placement(
            op, op.result, sizes, lambda view: self.find_overlap(view, operands), allow_unproved_sizes=True
        )
        self.decisions[op.result] = (
            InPlaceDecision("consumer", placement=candidate[0]) if candidate else InPlaceDecision("new")
        )
        return candidate[1] if candidate else self.allocate_buffer(sizes)

    def _find_legal_placement(
        self, op: Op, result: Value, sizes: Sequence[Index], find_overlap: OperandOverlap, *, allow_unproved_sizes: bool
    ) -> tuple[Placement, StridedView] | None:
        """Return the placement of `result` and its view in the consumer's buffer, or None.

        If `allow_unproved_sizes`, accept a slice whose sizes are not proved equal to `sizes`, as they are in a valid
        program. A client that cannot prove it allocates a new buffer, which is safe and is the only alternative.
        """
        placement = find_placement(op, result, self._liveness)
        if placement is None:
            return None
        consumer = placement.consumer
        if consumer.name in PAD_CONCAT_OPS:
            if (layout := placement.compute_padded_layout(sizes)) is None:
                return None
            target, spec = self.preallocated.get(consumer) or self.allocate_buffer(layout[0]), layout[1]
        elif (inserted_spec := self.evaluate_slice_early(consumer)) and consumer.get_operand("dest") in self.views:
            target, spec = self.views[consumer.get_operand("dest")], inserted_spec
        else:
            return None
        view = placement.invert_reshapes(target.slice(spec), sizes)
        if view is None or not (allow_unproved_sizes or all(map(self.bounds.can_prove_equal, sizes, view.sizes))):
            return None
        if find_overlap(view) or self.find_conflict(view, result, op):
            return None
        if consumer.name in PAD_CONCAT_OPS:
            self.preallocated[consumer] = target
        self.placement_buffers.add(view.buffer)
        return placement, view
