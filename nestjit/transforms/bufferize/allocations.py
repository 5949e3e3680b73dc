"""Rewrites that remove, move or change the allocations of tensors and memrefs."""

import math

from nestjit.analysis.indices import get_tied_destination
from nestjit.dialects import Trait, has_trait, is_terminator
from nestjit.dialects.definition import UNRANKED_VARIANTS
from nestjit.dialects.slices import SLICE_OPERANDS
from nestjit.dialects.structured import as_structured_op
from nestjit.ir.builder import Builder
from nestjit.ir.core import Op, Value
from nestjit.ir.types import MemRefType, ScalarType, TensorType, UnrankedMemRefType, get_byte_size
from nestjit.transforms import build
from nestjit.transforms.loops.invariants import find_invariant_definitions, is_proved_nonempty
from nestjit.transforms.rewrite_utils import get_defining_op
from nestjit.transforms.rewriter import PatternSet, Rewriter, fail_match


def convert_empty_to_alloc_tensor(op: Op, rewriter: Rewriter) -> Op:
    if op.name != "tensor.empty":
        fail_match(op, "expected tensor.empty")
    allocation = Builder.create_before(op).create("bufferization.alloc_tensor", op.groups, [op.result.type])
    rewriter.replace(op, allocation)
    return allocation


def convert_all_empties_to_alloc_tensors(root: Op, rewriter: Rewriter) -> None:
    for op in root.walk():
        if op.name == "tensor.empty":
            convert_empty_to_alloc_tensor(op, rewriter)


def eliminate_empty_tensors(root: Op, rewriter: Rewriter) -> None:
    """Make an op that overwrites a `tensor.empty` write to the slice that its result is later inserted into."""
    for op in reversed(list(root.walk())):
        is_insertion = has_trait(op, Trait.INSERT_SLICE) or op.name == "bufferization.materialize_in_destination"
        if not is_insertion or not isinstance(op.get_operand("dest").type, TensorType):
            continue
        source = op.get_operand("source")
        if (result := _find_overwritten_empty(source)) is None or (writer := result.producer) is None:
            continue
        # The slice is checked at the writer, so the insertion must not be conditional.
        insertion = op.parent_op if op.name == "tensor.parallel_insert_slice" else op
        is_unconditional = insertion is not None and insertion.parent is writer.parent
        if not is_unconditional or not all(value.dominates(writer) for value in op.operands if value is not source):
            continue
        builder, dest, outputs = (
            Builder.create_before(writer),
            op.get_operand("dest"),
            list(writer.get_values("outputs")),
        )
        if has_trait(op, Trait.INSERT_SLICE):
            groups = {name: op.get_mixed_values(name) for name in SLICE_OPERANDS}
            dest = builder.create_value("tensor.extract_slice", {"source": dest, **groups}, source.type)
        empty, outputs[result.position] = outputs[result.position], build.create_cast(builder, dest, result.type)
        writer.set_operands(outputs=outputs)
        rewriter.erase_if_dead(empty.producer)


def _find_overwritten_empty(tensor: Value) -> Value | None:
    """Return the first result in the chain of updates that ends in `tensor`, if it overwrites a `tensor.empty`."""
    block = tensor.block
    while (destination := get_tied_destination(tensor)) is not None and tensor.block is block:
        if get_defining_op(destination, "tensor.empty"):
            view = as_structured_op(tensor.producer) if tensor.producer else None
            return tensor if view is not None and view.overwrites_output(tensor.position) else None
        tensor = destination
    return None


def hoist_allocations(root: Op, rewriter: Rewriter) -> None:
    """Move each allocation of invariant sizes that no iteration passes on out of the sequential loops around it."""
    for op in list(root.walk()):
        if op.name not in ("memref.alloc", "memref.alloca") or _may_escape(op.result):
            continue
        deallocations = [user for user in op.result.users if user.name == "memref.dealloc"]
        while (loop := op.parent_op) is not None and has_trait(loop, Trait.COUNTED_LOOP) and loop is not root:
            is_freed_here = [user.parent for user in deallocations] in ([], [op.parent])
            # A dynamic size may be negative, or too large, in a loop that runs zero times.
            is_executed = not op.operands or is_proved_nonempty(loop)
            definitions = find_invariant_definitions(op.operands, loop)
            if not (is_freed_here and is_executed) or definitions is None:
                break
            for hoisted_op in *definitions, op:
                Builder.create_before(loop).insert(hoisted_op)
            for deallocation in deallocations:
                Builder.create_after(loop).insert(deallocation)


def insert_deallocations(root: Op, _: Rewriter) -> None:
    """Free each `memref.alloc` that does not escape its block at the end of that block, unless an op may free it."""
    module = [root, *root.iter_ancestors()][-1]
    freed_memrefs = [memref for op in module.walk_all_blocks() if _is_deallocation(op) for memref in op.operands]
    # Such a memref may be an argument, and so an alias of any allocation.
    if not all(get_defining_op(memref, "memref.alloc") for memref in freed_memrefs):
        return
    for op in list(root.walk()):
        is_allocation = op.name == "memref.alloc" and is_terminator(op.block.terminator)
        if is_allocation and not any(map(_is_deallocation, op.result.users)) and not _may_escape(op.result):
            Builder.create_before(op.block.terminator).create("memref.dealloc", {"source": op.result})


def _is_deallocation(op: Op) -> bool:
    return op.name in ("memref.dealloc", "memref.realloc", "bufferization.dealloc", UNRANKED_VARIANTS["memref.dealloc"])


def _may_escape(memref: Value) -> bool:
    """Return whether a use of `memref` may outlive its block, or free it through an alias."""
    for user in memref.users:
        if has_trait(user, Trait.VIEW_LIKE) or user.name == UNRANKED_VARIANTS["memref.cast"]:
            if any(map(_is_deallocation, user.results[0].users)) or _may_escape(user.results[0]):
                return True
        elif (
            is_terminator(user)
            or user.name.startswith("bufferization.")
            or memref in user.get_values("value")
            or any(isinstance(result.type, MemRefType | UnrankedMemRefType) for result in user.results)
        ):
            return True
    return False


def create_alloca_patterns(size_limit: int | None) -> PatternSet:
    """Return a pattern that moves an allocation that its block frees to the stack, if below `size_limit` bytes."""
    patterns = PatternSet()

    @patterns.register("memref.alloc")
    def convert_alloc_to_alloca(op: Op, rewriter: Rewriter) -> bool:
        type_ = op.result.shaped_type
        deallocations = [user for user in op.result.users if user.name == "memref.dealloc"]
        if [user.parent for user in deallocations] != [op.parent]:
            return False
        if size_limit and not (
            type_.is_static
            and isinstance(type_.element, ScalarType)
            and math.prod(type_.static_shape) * get_byte_size(type_.element) < size_limit
        ):
            return False
        rewriter.erase(deallocations[0])
        rewriter.replace(op, Builder.create_before(op).create("memref.alloca", op.groups, [type_], op.attributes))
        return True

    return patterns
