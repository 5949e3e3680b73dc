"""The elements that one execution of an op reads and writes."""

from collections.abc import Callable, Iterator
from typing import Any, Literal, NamedTuple

import numpy as np

from nestjit.dialects import Trait, has_trait
from nestjit.dialects.structured import as_structured_op
from nestjit.ir.affine import AffineMap
from nestjit.ir.core import Op, Value
from nestjit.ir.dtypes import Array
from nestjit.ir.types import MemRefType
from nestjit.reference.access import get_induction_variables
from nestjit.reference.affine import apply_map
from nestjit.reference.frame import Frame
from nestjit.reference.linalg import infer_loop_sizes
from nestjit.reference.vector.memory import compute_subscript

type AccessKind = Literal["reads", "writes", "atomically updates"]
type GetMemory = Callable[[Value], Array | None]
"""Returns the memory of an operand, or None if iterations cannot share it."""

_SCALAR_ACCESS_OPS = Trait.LOAD.op_names | Trait.STORE.op_names | {"tensor.extract", "memref.atomic_rmw"}
_VECTOR_ACCESS_OPS = Trait.VECTOR_LOAD.op_names | Trait.VECTOR_STORE.op_names
_WHOLE_OPERAND_OPS = (
    Trait.RELAYOUT.op_names
    | Trait.INSERT_SLICE.op_names
    | (Trait.LINALG_EXT.op_names - Trait.SCATTER.op_names)
    | {"memref.copy", "linalg.softmax", "bufferization.clone", "bufferization.materialize_in_destination"}
)


class Access(NamedTuple):
    kind: AccessKind
    memory: Array
    subscript: tuple[Any, ...] = ()
    """The accessed elements of `memory`. The default selects all."""


def has_accesses(op: Op) -> bool:
    return has_trait(op, Trait.STRUCTURED) or any(
        op.name in names for names in (_SCALAR_ACCESS_OPS, _VECTOR_ACCESS_OPS, _WHOLE_OPERAND_OPS)
    )


def iter_accesses(op: Op, frame: Frame, get_memory: GetMemory) -> Iterator[Access]:
    """Yield the accesses of `op`, which has just run without a fault. An op that updates a tensor writes no memory."""
    if has_trait(op, Trait.STRUCTURED):
        yield from _iter_structured_accesses(op, frame, get_memory)
        return
    for group in op.groups.keys() & ("source", "inputs", "dest", "outputs"):
        is_write = group in ("dest", "outputs")
        kind: AccessKind = "atomically updates" if op.name == "memref.atomic_rmw" else "writes" if is_write else "reads"
        for operand in op.get_values(group):
            if (memory := get_memory(operand)) is None or (is_write and not isinstance(operand.type, MemRefType)):
                continue
            if op.name in _VECTOR_ACCESS_OPS:
                yield Access(kind, *compute_subscript(op, frame, memory)[1:])
            elif op.name in _SCALAR_ACCESS_OPS:
                indices = frame.get_operands(op, "indices")
                if has_trait(op, Trait.AFFINE_MAP_ACCESS):
                    indices = apply_map(op.get_attribute("map", AffineMap), indices)
                yield Access(kind, memory, tuple(indices))
            else:
                yield Access(kind, memory)


def compute_loop_sizes(op: Op, frame: Frame) -> list[int]:
    view = frame.program.memoize(as_structured_op, op)
    assert view is not None
    return infer_loop_sizes(view, [np.asarray(frame.values[operand]) for operand in view.operands])


def _iter_structured_accesses(op: Op, frame: Frame, get_memory: GetMemory) -> Iterator[Access]:
    view, sizes = frame.program.memoize(as_structured_op, op), compute_loop_sizes(op, frame)
    assert view is not None
    if not all(sizes):
        return
    for index, (operand, map_, element) in enumerate(zip(view.operands, view.maps, view.body.arguments)):
        is_write = index >= len(view.inputs) and isinstance(operand.type, MemRefType)
        if (memory := get_memory(operand)) is None or not (is_write or element.is_used):
            continue
        subscript: tuple[Any, ...] = ()
        if map_.positions is None or len(map_.used_dims) < memory.ndim:
            subscript = tuple(apply_map(map_, get_induction_variables(tuple(slice(0, size) for size in sizes))))
        yield Access("writes" if is_write else "reads", memory, subscript)
