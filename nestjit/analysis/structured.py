"""Queries on the loops of a structured op: their ranges, and the `linalg.index` ops that read them."""

from collections.abc import Iterable

from nestjit.dialects.structured import StructuredOp
from nestjit.ir.affine import AffineMap, Dim
from nestjit.ir.attributes import as_integer
from nestjit.ir.core import Op
from nestjit.ir.types import MemRefType, get_shape

SAME_STATIC_SHAPE_OPS = ("linalg.transpose", "linalg.broadcast", "linalg.map", "linalg.reduce")
"""MLIR rejects these ops if the size of a loop is static in one operand and dynamic in another."""


def get_operand_loops(maps: Iterable[AffineMap]) -> list[int]:
    """Return the loops whose range is an operand dimension under one of `maps`, with duplicates."""
    return [result.position for map_ in maps for result in map_.results if isinstance(result, Dim)]


def get_static_loop_ranges(view: StructuredOp) -> dict[int, int]:
    return {
        result.position: size
        for operand, map_ in zip(view.operands, view.maps)
        for result, size in zip(map_.results, get_shape(operand.type))
        if isinstance(result, Dim) and size is not None
    }


def find_unit_loops(view: StructuredOp) -> set[int]:
    return {loop for loop, size in get_static_loop_ranges(view).items() if size == 1}


def find_index_ops(op: Op) -> dict[Op, int]:
    """Return each `linalg.index` in the body of `op`, mapped to the loop that it reads."""
    return {body_op: as_integer(body_op.attributes["dim"]) for body_op in op.body if body_op.name == "linalg.index"}


def has_memref_operand(view: StructuredOp) -> bool:
    return any(isinstance(operand.type, MemRefType) for operand in view.operands)
