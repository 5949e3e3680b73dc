"""Finding the tensors of one function that live in a memref, and the updates of them that write that memref."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NoReturn

from nestjit.analysis.alias_sets import AliasSets, Conflict
from nestjit.analysis.effects import MATERIALIZE, SNAPSHOT_ATTRIBUTE, TO_BUFFER, TO_TENSOR
from nestjit.analysis.indices import get_tied_destination
from nestjit.analysis.liveness import Liveness, get_carried_argument
from nestjit.analysis.strided_views import StridedView, is_elementwise_access
from nestjit.analysis.tensor_views import VIEW_OPS, TensorViews, filter_tensors
from nestjit.dialects.structured import as_structured_op
from nestjit.dialects.traits import Trait, has_trait
from nestjit.ir.core import Block, Op, Value
from nestjit.ir.errors import UnsupportedError
from nestjit.ir.types import MemRefType
from nestjit.transforms.buffer_aliases.accesses import MemoryAccesses, find_write, is_last_access
from nestjit.transforms.buffer_aliases.backing import Backing


def raise_alias_error(op: Op, backing: Backing, action: str, reason: str) -> NoReturn:
    line = f" (line {backing.origin.location.line})" if backing.origin.location else ""
    raise UnsupportedError(f"{op.name} cannot {action} the memref of {TO_TENSOR}{line}: {reason}", op.location)


UNKNOWN_VIEW = "control flow or a reshape makes it unknown whether the tensor aliases that memref"


def _is_updated(tensor: Value) -> bool:
    results = (result for user in tensor.users for result in filter_tensors(user.results))
    return any(get_tied_destination(result) is tensor for result in results) or any(
        tensor in user.get_values("inits") for user in tensor.users
    )


class BackingTracker(TensorViews):
    """Walks a function in program order, without modifying it."""

    def __init__(self, function: Op) -> None:
        super().__init__()
        # An update whose result is unused still writes the memref, so it still reads its destination.
        self.liveness = Liveness(function, assume_results_read=True)
        self.memory = MemoryAccesses()
        self.backings: dict[Value, Backing] = {}
        self.updates: list[Value] = []
        """The results that are written in place, and so must be copied to their memref."""
        self.lost_updates: list[tuple[Op, Backing, str]] = []
        """The updates that may have to write a memref but cannot, each with the reason."""
        self.aliasing_buffers: dict[Op, Backing] = {}
        """The `to_buffer` ops that return a view of a memref."""
        self._alias_sets = AliasSets(self.liveness, self.bounds, self._is_region_unread)
        self._function, self._writes = function, dict[Op, list[Op]]()
        self._visit_block(function.body)

    def find_later_writes(self, backing: Backing) -> list[Op]:
        """Return the ops that may change the memref after `backing.origin`, other than by updating its tensor."""
        origin, memref = backing.origin, backing.memref
        if origin not in self._writes:
            accesses = self.memory.find_accesses(self._function, memref)
            writes = [access.op for access in accesses if access.kind != "read" and not self._is_self_copy(access.op)]
            for result in self.updates:
                update_backing = self.backings[result]
                if (
                    result.producer
                    and update_backing.origin is not origin
                    and self.memory.may_alias(update_backing.memref, memref)
                ):
                    writes.append(result.producer)
            self._writes[origin] = [write for write in writes if self.liveness.may_execute_after(write, origin)]
        return self._writes[origin]

    def _is_self_copy(self, op: Op) -> bool:
        backing = self.backings.get(op.get_operand("source")) if op.name == MATERIALIZE else None
        return backing is not None and backing.view_ops == () and backing.memref is op.get_operand("dest")

    def _is_region_unread(self, reader: Op, value: Value, region: StridedView) -> bool:
        if reader.name == "tensor.extract_slice" and (slice_spec := self.evaluate_slice_early(reader)):
            return not self.views[value].slice(slice_spec).may_overlap(region, self.bounds)
        return self.overwrites_region(reader, value, region)

    def _bind_backing(self, value: Value, backing: Backing, view: StridedView) -> None:
        self.backings[value], self.views[value] = backing, view
        self._alias_sets.add(value, view)

    def _bind_may_alias(self, value: Value, sources: Sequence[Value]) -> None:
        if source := next((source for source in sources if source in self.backings), None):
            view = self.create_may_alias_view(self.views[source], self.compute_sizes(value))
            self._bind_backing(value, replace(self.backings[source], view_ops=None), view)

    def _visit_block(self, block: Block) -> None:
        self.define_index_arguments(block)
        for op in block:
            if op.name == TO_TENSOR and SNAPSHOT_ATTRIBUTE not in op.attributes and not is_last_access(op):
                self._bind_backing(op.result, Backing(op, op.result), self.create_buffer(self.compute_sizes(op.result)))
            elif op.name == TO_BUFFER and op.get_operand("source") in self.backings:
                self._visit_to_buffer(op)
            elif op.name in VIEW_OPS and (source := op.get_operand("source")) in self.backings:
                view = self.apply_view_op(op) or self.create_may_alias_view(
                    self.views[source], self.compute_view_sizes(op)
                )
                self._bind_backing(op.result, self.backings[source].apply_view_op(op), view)
            elif has_trait(op, Trait.COUNTED_LOOP) or op.name == "scf.forall":
                self._visit_loop(op)
            elif has_trait(op, Trait.REGION_BRANCH):
                self._visit_region_branch(op)
            else:
                self._visit_destination_style(op)
            self.define_index_results(op)

    def _visit_to_buffer(self, op: Op) -> None:
        source, type_ = op.get_operand("source"), op.result.type
        assert isinstance(type_, MemRefType)
        backing, reason = self.backings[source], None
        if backing.view_ops is None or backing.is_loop_carried:
            reason = "a loop carries the tensor" if backing.is_loop_carried else UNKNOWN_VIEW
        elif not backing.is_castable_to(type_):
            reason = f"the tensor has the layout of {backing.infer_type()}, which cannot be cast to {type_}"
        elif "read_only" not in op.attributes:
            if not backing.is_writable:
                reason = "the tensor is not `writable`"
            elif conflict := self._alias_sets.find_raw_conflict(self.views[source], op):
                reason = str(conflict)
        if reason is None:
            self.aliasing_buffers[op] = backing
            self.memory.aliases[op.result] = backing.memref
        elif find_write(op.result):
            raise_alias_error(op, backing, "return a writable view of", reason)

    def _visit_destination_style(self, op: Op) -> None:
        for result in filter_tensors(op.results):
            destination = get_tied_destination(result)
            if destination is not None and self._is_in_place(op, result, destination):
                self._bind_update(result, destination)
        for block in op.blocks:
            self._visit_block(block)

    def _bind_update(self, result: Value, destination: Value) -> None:
        backing = replace(self.backings[destination], version=result)
        self._bind_backing(result, backing, self.views[destination])
        if not backing.is_loop_carried:
            self.updates.append(result)

    def _is_in_place(self, op: Op, result: Value, destination: Value) -> bool:
        """Return whether `op` writes a memref. On a conflict it updates a copy, as in One-Shot Bufferize."""
        backing = self.backings.get(destination)
        if backing is None or not backing.is_writable:
            if backing is not None and op.name == MATERIALIZE:
                raise_alias_error(op, backing, "write", "the tensor is not `writable`")
            return False
        if backing.view_ops is None:
            reason, is_optional = UNKNOWN_VIEW, False
        elif conflict := self._find_conflict(op, result, destination):
            # Which of two conflicting updates is done in place depends on One-Shot Bufferize's heuristic.
            is_optional = result.is_used and self.backings[conflict.value].version is backing.version
            reason = str(conflict)
        elif backing.is_loop_carried and not result.is_used:
            reason, is_optional = "a loop carries the tensor, but does not yield the result", False
        else:
            return True
        if op.name == MATERIALIZE:
            raise_alias_error(op, backing, "write", reason)
        if not is_optional:
            self.lost_updates.append((op, backing, reason))
        return False

    def _find_conflict(self, op: Op, result: Value, destination: Value) -> Conflict | None:
        region = self.views[destination]
        if op.name == "tensor.insert_slice":
            region = region.slice(self.get_slice_spec(op))
            if (source := op.get_operand("source")) in self.views and self.views[source].is_same_as(region):
                return None
        elif view := as_structured_op(op):
            output_map = view.output_maps[result.position]
            for value, map_ in zip(view.inputs, view.maps):
                is_overlapping = value in self.views and self.views[value].may_overlap(region, self.bounds)
                if is_overlapping and not is_elementwise_access(self.views[value], map_, region, output_map):
                    return Conflict("operand-overlap", value, op)
        return self._alias_sets.find_raw_conflict(region, op)

    def _visit_loop(self, loop: Op) -> None:
        inits, is_forall = loop.get_values("inits"), loop.name == "scf.forall"
        arguments = [get_carried_argument(loop, index) for index in range(len(inits))]
        yielded, updated_results = arguments if is_forall else loop.body.terminator.operands, set[Value]()
        for init, argument, result, next_value in zip(inits, arguments, loop.results, yielded):
            if init not in self.backings:
                continue
            if next_value is argument and not is_forall:
                self._bind_backing(argument, self.backings[init], self.views[init])
            elif self._is_in_place(loop, result, init):
                self._bind_backing(
                    argument, replace(self.backings[init], version=argument, is_loop_carried=True), self.views[init]
                )
                updated_results.add(result)
            elif not (is_forall or _is_updated(argument)):
                self._bind_may_alias(argument, [init])
        self._visit_block(loop.body)
        for init, argument, result, next_value in zip(inits, arguments, loop.results, yielded):
            if result not in updated_results:
                if next_value is argument and not is_forall and init in self.backings:
                    self._bind_backing(result, self.backings[init], self.views[init])
                elif not is_forall:
                    self._bind_may_alias(result, [next_value, argument])
                continue
            backing = self.backings[init]
            if access := next(self.memory.find_accesses(loop, backing.memref), None):
                raise_alias_error(loop, backing, "carry a tensor in", f"{access} accesses that memref within the loop")
            if self.views.get(next_value) == self.views[init]:
                self._bind_update(result, init)
                continue
            if _is_updated(argument):
                self.lost_updates.append((loop, backing, "the loop does not yield an in-place update of its argument"))
            self._bind_may_alias(result, [init])

    def _visit_region_branch(self, op: Op) -> None:
        # One-Shot Bufferize copies a read-only init that the loop updates.
        is_updated = any(_is_updated(argument) for block in op.blocks for argument in block.arguments)
        inits = (init for init in op.get_values("inits") if init in self.backings)
        sources = [init for init in inits if self.backings[init].is_writable or not is_updated]
        for block in op.blocks:
            for argument in filter_tensors(block.arguments):
                self._bind_may_alias(argument, sources)
            self._visit_block(block)
            sources += [] if block.is_empty else block.terminator.operands
        for result in filter_tensors(op.results):
            if not has_trait(op, Trait.NON_REPETITIVE_REGIONS):
                self._bind_may_alias(result, sources)
                continue
            yielded = [block.terminator.operands[result.position] for block in op.blocks]
            first_backing = self.backings.get(yielded[0])
            is_same_view = all(self.views.get(value) == self.views.get(yielded[0]) for value in yielded)
            if (
                first_backing
                and is_same_view
                and not any(map(op.contains, (first_backing.origin, *(first_backing.view_ops or ()))))
            ):
                self._bind_backing(result, replace(first_backing, version=result), self.views[yielded[0]])
            else:
                self._bind_may_alias(result, yielded)
