"""The memory effects of ops, and the underlying memref of a view."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from nestjit.analysis.indices import get_tied_destination
from nestjit.analysis.loops import find_tied_loop_init
from nestjit.analysis.tensor_views import VIEW_OPS, filter_tensors
from nestjit.dialects import Trait, has_trait, is_pure, is_terminator
from nestjit.dialects.definition import DEFINITIONS
from nestjit.ir.core import Op, Value
from nestjit.ir.types import MemRefType

RECURSIVE_EFFECT_DIALECTS = ("scf.", "affine.", "linalg.", "tensor.", "vector.mask")
"""The regions of their ops may capture values, and the ops add no effect to those of their nested ops."""

TO_TENSOR = "bufferization.to_tensor"
TO_BUFFER = "bufferization.to_buffer"
MATERIALIZE = "bufferization.materialize_in_destination"
SNAPSHOT_ATTRIBUTE = "nestjit.snapshot"
"""Marks a `to_tensor` whose result is a copy, because its aliasing was rewritten to explicit memref accesses."""

_MEMORY_ACCESS_OPS = (
    Trait.LOAD.op_names
    | Trait.STORE.op_names
    | Trait.VECTOR_LOAD.op_names
    | Trait.VECTOR_STORE.op_names
    | {"memref.copy", "memref.dealloc", TO_TENSOR, MATERIALIZE}
)
_ALLOCATING_OPS = Trait.ALLOCATION.op_names | {"bufferization.alloc_tensor", TO_BUFFER}
_PURE_BODY_OPS = {"linalg.yield", *(name for name in Trait.ELEMENTWISE.op_names if DEFINITIONS[name].pure is True)}


@dataclass(frozen=True)
class Effect:
    """A `write` may also read. `unknown` is an arbitrary effect: that of a call, an unregistered op or an assertion."""

    kind: Literal["read", "write", "allocate", "unknown"]
    op: Op
    memref: Value | None = None

    def __str__(self) -> str:
        return self.op.name + (f" (line {self.op.location.line})" if self.op.location else "")


def get_effects(op: Op) -> Iterator[Effect]:
    """Yield the effects of `op` and of its nested ops."""
    for nested_op in op.walk():
        if nested_op.name not in _PURE_BODY_OPS:
            yield from _get_direct_effects(nested_op)


def _get_direct_effects(op: Op) -> Iterator[Effect]:
    if op.name in _ALLOCATING_OPS:
        yield Effect("allocate", op)
    elif op.name == MATERIALIZE and op.results:
        if memref := find_updated_memref(op.result):
            yield Effect("write", op, memref)
    elif op.name in _MEMORY_ACCESS_OPS or op.name.startswith("linalg."):
        for group in ("source", "inputs", "dest", "outputs"):
            for value in op.groups.get(group, ()):
                if isinstance(value, Value) and isinstance(value.type, MemRefType):
                    is_write = group in ("dest", "outputs") or op.name == "memref.dealloc"
                    yield Effect("write" if is_write else "read", op, value)
    elif not (op.name.startswith(RECURSIVE_EFFECT_DIALECTS) or is_terminator(op) or is_pure(op)):
        yield Effect("unknown", op)


def is_read_only(op: Op) -> bool:
    return all(effect.kind == "read" for effect in get_effects(op))


def is_dead(op: Op) -> bool:
    """Return whether `op` has no used result and no observable effect."""
    for result in op.results:
        if result.is_used:
            return False
    if is_terminator(op):
        return False
    if has_trait(op, Trait.SYMBOL) or has_trait(op, Trait.TRANSFORM) or op.name == "tensor.parallel_insert_slice":
        return False
    if not all(effect.kind in ("read", "allocate") for effect in get_effects(op)):
        return False
    return not any(map(find_updated_memref, filter_tensors(op.results)))


def trace_destination(tensor: Value) -> Value:
    """Return the first tensor of the chain of views and destination-style updates that ends in `tensor`."""
    while True:
        op = tensor.producer
        if op is not None and op.name in VIEW_OPS:
            tensor = op.get_operand("source")
        elif (
            loop_init := (op, tensor.position)
            if op and has_trait(op, Trait.COUNTED_LOOP)
            else find_tied_loop_init(tensor)
        ):
            tensor = loop_init[0].get_values("inits")[loop_init[1]]
        elif (destination := get_tied_destination(tensor)) is not None:
            tensor = destination
        else:
            return tensor


def find_updated_memref(result: Value) -> Value | None:
    """Return the memref that the producer of `result` may write, because its destination is a writable `to_tensor`."""
    op = result.producer
    if op is None or (not has_trait(op, Trait.COUNTED_LOOP) and get_tied_destination(result) is None):
        return None
    origin = trace_destination(result).producer
    return (
        origin.get_operand("source")
        if origin and origin.name == TO_TENSOR and "writable" in origin.attributes
        else None
    )


def get_underlying_memref(memref: Value) -> Value:
    """Return the memref at the root of the chain of view ops that defines `memref`."""
    while memref.producer is not None and has_trait(memref.producer, Trait.VIEW_LIKE):
        memref = memref.producer.get_operand("source")
    return memref


def is_alias_of_source(op: Op) -> bool:
    """Return whether the first result of `op` is a memref in the allocation of its `source`."""
    return has_trait(op, Trait.VIEW_LIKE) or has_trait(op, Trait.REINTERPRETING_VIEW)


def get_allocation_root(memref: Value) -> Value:
    """Like `get_underlying_memref`, but also follows the views that may address any part of the allocation."""
    while memref.producer is not None and is_alias_of_source(memref.producer):
        memref = memref.producer.get_operand("source")
    return memref


def get_ops_between(first: Op, last: Op) -> Iterator[Op]:
    """Yield the ops strictly between `first` and `last`, which are in one block."""
    op = first.next
    while op is not None and op is not last:
        yield op
        op = op.next
