"""Detection of uses after free, invalid frees, and uses of a `memref.alloca` after its function has returned."""

from collections import defaultdict

from nestjit.analysis.effects import is_alias_of_source
from nestjit.debugging.sanitizer.allocation_map import AllocationMap
from nestjit.debugging.sanitizer.execution import UndefinedBehaviorError, describe_op
from nestjit.dialects import Trait, has_trait, is_terminator
from nestjit.ir.core import Op, Value
from nestjit.ir.dtypes import Array
from nestjit.ir.types import MemRefType, TensorType
from nestjit.reference.allocations import find_memory_owner
from nestjit.reference.frame import Frame, Handler, Results
from nestjit.reference.functions import lookup_callee

_FREEING_OPS = ("memref.dealloc", "memref.realloc", "bufferization.dealloc")
_DESCRIPTOR_TRAITS = (Trait.SHAPE_QUERY, Trait.READS_ALLOCATION, Trait.REGION_BRANCH, Trait.ELEMENTWISE)
"""Ops with these traits use only the descriptor of a memref operand."""


def _filter_memrefs(values: list[Value]) -> list[Value]:
    return [value for value in values if isinstance(value.type, MemRefType)]


def _is_tensor_view(value: Value) -> bool:
    return value.producer is not None and value.producer.name == "bufferization.to_tensor"


def _find_earlier_tensor_dealloc(op: Op) -> Op | None:
    """Return a `bufferization.dealloc_tensor` of an operand of `op` that has run whenever `op` runs."""
    if has_trait(op, Trait.SHAPE_QUERY):
        return None
    tensors = (value for value in op.operands if isinstance(value.type, TensorType))
    for dealloc in (user for value in tensors for user in value.users if user.name == "bufferization.dealloc_tensor"):
        if (anchor := op.find_ancestor_in(dealloc.block)) is not None and dealloc.is_before(anchor):
            return dealloc
    return None


def may_invalidate_memory(op: Op) -> bool:
    """Return whether `op` may end the lifetime of memory that is used or freed later, or uses a freed tensor."""
    if op.name == "memref.alloca":
        function = next(ancestor for ancestor in op.iter_ancestors() if ancestor.name == "func.func")
        return bool(_filter_memrefs(function.body.terminator.operands))
    if op.name != "memref.dealloc":
        return op.name in _FREEING_OPS or _find_earlier_tensor_dealloc(op) is not None
    [memref] = op.operands
    is_local = memref.producer is not None and memref.producer.name == "memref.alloc" and memref.block is op.block
    return not (is_local and _are_uses_before(memref, op))


def _are_uses_before(memref: Value, dealloc: Op) -> bool:
    """Return whether `memref` does not escape, and all other uses of it and of its views precede `dealloc`."""
    for user in memref.users:
        if user is dealloc:
            continue
        anchor = user.find_ancestor_in(dealloc.block)
        aliases = [value for value in user.results if isinstance(value.type, MemRefType) or _is_tensor_view(value)]
        may_escape = is_terminator(user) or has_trait(user, Trait.CALL_LIKE) or has_trait(user, Trait.REGION_BRANCH)
        if anchor is None or not anchor.is_before(dealloc) or may_escape or user.name in _FREEING_OPS:
            return False
        if not all(_are_uses_before(alias, dealloc) for alias in aliases):
            return False
    return True


def _accesses_memory(op: Op) -> bool:
    if op.name == "func.call":
        return lookup_callee(op).body.is_empty
    return not (is_alias_of_source(op) or is_terminator(op) or any(has_trait(op, t) for t in _DESCRIPTOR_TRAITS))


class DeallocationChecker:
    """The instrumentation for one run."""

    def __init__(self) -> None:
        self._freeing_ops, self._non_heap_ops = AllocationMap[Op](), AllocationMap[Op]()
        self._stack_allocations = defaultdict[int, list[tuple[Array, Op]]](list)
        """The results of `memref.alloca` in each active call, by call depth."""
        self._tensor_owners: dict[tuple[int, Value], Array] = {}
        """The allocation behind each result of `bufferization.to_tensor`, by call depth and value."""

    def instrument(self, op: Op, handler: Handler) -> Handler:
        memrefs = _filter_memrefs(op.operands) if op.name == "func.return" or _accesses_memory(op) else []
        tensors = [] if has_trait(op, Trait.SHAPE_QUERY) else list(filter(_is_tensor_view, op.operands))

        def run_allocation(op: Op, frame: Frame) -> Results:
            results = handler(op, frame)
            self._non_heap_ops.set(owner := find_memory_owner(results[0]), op)
            if op.name == "memref.alloca":
                self._stack_allocations[frame.call_depth].append((owner, op))
            return results

        def run_return(op: Op, frame: Frame) -> Results:
            for owner, alloca in self._stack_allocations.pop(frame.call_depth, []):
                self._freeing_ops.set(owner, alloca)
            return handler(op, frame) if frame.call_depth else run_access(op, frame)

        def run_free(op: Op, frame: Frame) -> Results:
            for owner in _find_freed_owners(op, frame):
                self._check_live(op, owner, "frees")
                if origin := self._non_heap_ops.get(owner):
                    problem = f"the memory of {describe_op(origin)}, which is not on the heap"
                    raise UndefinedBehaviorError.from_op(op, f"{op.name} frees {problem}")
                self._freeing_ops.set(owner, op)
            return handler(op, frame)

        def run_access(op: Op, frame: Frame) -> Results:
            for memref in memrefs:
                self._check_live(op, owner := find_memory_owner(frame.values[memref]), "uses")
                self._tensor_owners |= {(frame.call_depth, view): owner for view in filter(_is_tensor_view, op.results)}
            for tensor in tensors:
                self._check_live(op, self._tensor_owners[frame.call_depth, tensor], "uses")
            return handler(op, frame)

        def report_freed_tensor(op: Op, frame: Frame) -> Results:
            raise _create_error(op, "uses", tensor_dealloc or op)

        if tensor_dealloc := _find_earlier_tensor_dealloc(op):
            return report_freed_tensor
        if op.name in ("memref.alloca", "memref.get_global"):
            return run_allocation
        if op.name == "func.return":
            return run_return
        if op.name in _FREEING_OPS:
            return run_free
        return run_access if memrefs or tensors else handler

    def _check_live(self, op: Op, owner: Array, verb: str) -> None:
        if (freeing_op := self._freeing_ops.get(owner)) is not None:
            raise _create_error(op, verb, freeing_op)


def _create_error(op: Op, verb: str, freeing_op: Op) -> UndefinedBehaviorError:
    if freeing_op.name == "memref.alloca":
        problem = f"the memory of {describe_op(freeing_op)} beyond the end of its function"
    else:
        problem = f"memory that {describe_op(freeing_op)} has already freed"
    return UndefinedBehaviorError.from_op(op, f"{op.name} {verb} {problem}")


def _find_freed_owners(op: Op, frame: Frame) -> list[Array]:
    if op.name != "bufferization.dealloc":
        return [find_memory_owner(frame.values[op.operands[0]])]
    memrefs = zip(frame.get_operands(op, "memrefs"), frame.get_operands(op, "conditions"))
    owners = {id(owner): owner for memref, is_owned in memrefs if is_owned for owner in [find_memory_owner(memref)]}
    retained_ids = {id(find_memory_owner(memref)) for memref in frame.get_operands(op, "retained")}
    return [owner for key, owner in owners.items() if key not in retained_ids]
