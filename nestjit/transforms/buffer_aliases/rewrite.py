"""Rewriting functions so that copying `to_tensor` and `to_buffer` ops behave like MLIR's aliasing ones."""

from collections.abc import Iterator, Sequence

from nestjit.analysis.effects import MATERIALIZE, SNAPSHOT_ATTRIBUTE, TO_BUFFER, TO_TENSOR, trace_destination
from nestjit.analysis.tensor_views import VIEW_OPS, filter_tensors
from nestjit.ir.attributes import UNIT
from nestjit.ir.builder import Builder
from nestjit.ir.core import Op, Value
from nestjit.ir.errors import UnsupportedError
from nestjit.transforms.buffer_aliases.accesses import (
    collect_reachable_functions,
    find_write,
    get_defined_callee,
    is_last_access,
    is_write_only,
)
from nestjit.transforms.buffer_aliases.backing import Backing
from nestjit.transforms.buffer_aliases.tracking import UNKNOWN_VIEW, BackingTracker, raise_alias_error
from nestjit.transforms.build import create_cast
from nestjit.transforms.memref_packing import convert_relayout_to_tensors, is_memref_relayout
from nestjit.transforms.rewriter import Rewriter
lazy from nestjit.transforms.legalize import lift_control_flow

_MAX_INLINED_OP_COUNT = 100_000


def resolve_buffer_aliases(function: Op) -> Op:
    """Return `function` rewritten in a copy of its module, or `function` itself if it and its callees need no change.

    Raises `UnsupportedError` for a write to a memref that the rewrite cannot preserve. The rewrite is idempotent.
    """
    if not _check_functions([function], [function, *collect_reachable_functions(function)]):
        return function
    *_, module = function, *function.iter_ancestors()
    clone = next(clone for op, clone in zip(module.walk(), module.clone().walk()) if op is function)
    _resolve_functions([clone])
    return clone


def resolve_all_buffer_aliases(root: Op) -> None:
    """Rewrite every function within `root` in place. Other rewrites assume value semantics, so this one comes first.

    It lifts branches to structured control flow, which its analysis and all other rewrites require.
    """
    lift_control_flow(root)
    functions = [op for op in root.walk() if op.name == "func.func" and not op.body.is_empty]
    public_functions = [op for op in functions if op.attributes.get("sym_visibility", "public") == "public"]
    if _check_functions(public_functions, functions):
        _resolve_functions(functions)


def _check_functions(entry_functions: Sequence[Op], functions: Sequence[Op]) -> bool:
    """Raise for a write to read-only memory, and return whether `functions` need the rewrite."""
    ops = [
        op
        for function in functions
        for op in function.walk()
        if op.name in (TO_TENSOR, TO_BUFFER, MATERIALIZE) or is_memref_relayout(op)
    ]
    for op in ops:
        _check_read_only_write(op, entry_functions)
    return any(map(_is_unresolved, ops))


def _resolve_functions(entry_functions: Sequence[Op]) -> None:
    trackers: dict[Op, BackingTracker] = {}
    worklist = list(entry_functions)
    while worklist:
        if (function := worklist.pop()) not in trackers:
            for callee in function, *collect_reachable_functions(function):
                for op in filter(is_memref_relayout, list(callee.walk())):
                    convert_relayout_to_tensors(op)
            trackers[function] = _inline_and_track(function)
            worklist += filter(None, map(get_defined_callee, function.walk()))
    # Only after all inlining, which must copy callees as they were written.
    for function, tracker in trackers.items():
        _rewrite_function(function, tracker)


def _is_unresolved(op: Op) -> bool:
    if is_memref_relayout(op):
        return True
    return op.name == TO_TENSOR and SNAPSHOT_ATTRIBUTE not in op.attributes and not is_last_access(op)


def _check_read_only_write(op: Op, entry_functions: Sequence[Op]) -> None:
    """Reject a write through a `read_only` buffer, and one that only a tensor argument of `entries` could receive."""
    if op.name == TO_BUFFER and (writer := find_write(op.result)):
        if "read_only" in op.attributes:
            raise UnsupportedError(f"{writer.name} writes the result of a `read_only` {TO_BUFFER}", writer.location)
        tensor = op.get_operand("source") if is_write_only(op.result) else None
    else:
        is_discarded = op.name == MATERIALIZE and op.results and not op.result.is_used
        tensor = op.get_operand("dest") if is_discarded else None
    if tensor is not None and (root := trace_destination(tensor)).owner in [entry.body for entry in entry_functions]:
        raise UnsupportedError(
            f"{op.name} is used only to write tensor argument {root.position}, which is read-only; "
            "return the updated tensor, or make the argument a memref",
            op.location,
        )


def _inline_and_track(function: Op) -> BackingTracker:
    """Inline the calls through which a tensor may alias a memref, because the tracker is intraprocedural."""
    while True:
        tracker = BackingTracker(function)
        ops = list(function.walk())
        calls = [
            (op, callee) for op in ops if (callee := get_defined_callee(op)) and _may_pass_alias(op, callee, tracker)
        ]
        if not calls:
            return tracker
        op_count = len(ops)
        for call, callee in calls:
            op_count += sum(1 for _ in callee.walk())
            is_recursive = callee in collect_reachable_functions(callee)
            if is_recursive or op_count > _MAX_INLINED_OP_COUNT:
                reason = "is recursive" if is_recursive else f"would exceed {_MAX_INLINED_OP_COUNT:,} ops when inlined"
                message = f"func.call passes a tensor that aliases the memref of a {TO_TENSOR}, but the callee {reason}"
                raise UnsupportedError(message, call.location)
            Rewriter().replace(call, Builder.create_before(call).inline_block(callee.body, call.operands))


def _may_pass_alias(call: Op, callee: Op, tracker: BackingTracker) -> bool:
    backings = (tracker.backings[value] for value in call.operands if value in tracker.backings)
    if any(backing.is_writable or tracker.find_later_writes(backing) for backing in backings):
        return True
    if not filter_tensors(call.results):
        return False
    return any(
        _is_unresolved(op) for function in (callee, *collect_reachable_functions(callee)) for op in function.walk()
    )


def _rewrite_function(function: Op, tracker: BackingTracker) -> None:
    stale_reads = list(_find_stale_reads(tracker))
    write_backs: dict[Op, Backing] = {}
    # In reverse, so that only the last update of a chain is copied and the chain can still be fused.
    for result in reversed(tracker.updates):
        backing, producer = tracker.backings[result], result.producer
        assert producer is not None
        if not _is_overwritten_after(producer, backing, tracker, write_backs):
            builder = Builder.create_after(producer)
            operands = {"source": result, "dest": backing.build_view(builder)}
            write_backs[builder.create(MATERIALIZE, operands, [], {"writable": UNIT})] = backing
    for op, backing, reason in tracker.lost_updates:
        scopes = (
            scope for scope in op.iter_ancestors() if not any(tracker.memory.find_accesses(scope, backing.memref))
        )
        if not any(_is_overwritten_after(anchor, backing, tracker, write_backs) for anchor in (op, *scopes)):
            raise_alias_error(op, backing, "write", reason)
    for reader, value in stale_reads:
        _reload_operand(reader, value, tracker.backings[value])
    for op, backing in tracker.aliasing_buffers.items():
        builder = Builder.create_before(op)
        Rewriter().replace(op, [create_cast(builder, backing.build_view(builder), op.result.type)])
    for op in function.walk():
        if op.name == TO_TENSOR:
            op.attributes.pop("writable", None)
            op.attributes[SNAPSHOT_ATTRIBUTE] = UNIT


def _find_stale_reads(tracker: BackingTracker) -> Iterator[tuple[Op, Value]]:
    """Yield each read of a tensor whose memref may have been written since the tensor's elements were defined."""
    liveness = tracker.liveness
    for value, backing in tracker.backings.items():
        definition = backing.version.producer
        if definition is None or backing.is_loop_carried:
            continue
        writes = [
            write for write in tracker.find_later_writes(backing) if liveness.may_execute_after(write, definition)
        ]
        for reader in liveness.get_readers(value):
            if reader.name in VIEW_OPS or reader in tracker.aliasing_buffers:
                continue
            for write in writes:
                if backing.view_ops is None and write.name == MATERIALIZE and write.get_operand("source") is value:
                    continue
                if liveness.may_execute_after(reader, write) or liveness.may_execute_in_later_iteration(
                    reader, write, backing.version
                ):
                    if backing.view_ops is None:
                        raise_alias_error(reader, backing, f"observe the write of {write.name} to", UNKNOWN_VIEW)
                    yield reader, value
                    break


def _is_overwritten_after(op: Op, backing: Backing, tracker: BackingTracker, write_backs: dict[Op, Backing]) -> bool:
    """Return whether the next access of the memref in the block of `op` overwrites the entire view of `backing`."""
    next_op = op.next
    while next_op is not None and not (accesses := list(tracker.memory.find_accesses(next_op, backing.memref))):
        next_op = next_op.next
    if next_op is None or next_op.name not in (MATERIALIZE, "memref.copy") or len(accesses) > 1:
        return False
    next_backing = write_backs.get(next_op)
    is_same_view = next_backing is not None and (next_backing.origin, next_backing.view_ops) == (
        backing.origin,
        backing.view_ops,
    )
    return is_same_view or next_op.get_operand("dest") is backing.memref


def _reload_operand(reader: Op, value: Value, backing: Backing) -> None:
    anchor = reader.parent_op if reader.name == "tensor.parallel_insert_slice" else reader
    assert anchor is not None
    builder = Builder.create_before(anchor)
    view = backing.build_view(builder)
    if reader.name == "tensor.extract":
        load = builder.create_value(
            "memref.load", {"source": view, "indices": reader.get_mixed_values("indices")}, reader.result.type
        )
        Rewriter().replace(reader, [load])
    else:
        reader.remap_operands(
            {value: builder.create_value(TO_TENSOR, {"source": view}, value.type, {"restrict": UNIT})}
        )
