"""The typing rules of the loop-nest AST's expressions. Each check looks at one node and the types of its operands."""

from dataclasses import replace

from nestjit.ir.index import Index
from nestjit.ir.types import I1, I32, I64, FloatType, ScalarType
from nestjit.loop_ir import ast
from nestjit.loop_ir.ast import VectorType
from nestjit.loop_ir.primitives import CONVERSIONS, infer_result_type


class InvariantViolation(Exception):
    """A node breaks a rule of the AST. The verifier adds the enclosing statement to the message."""


def check_type(actual: VectorType | ScalarType, expected: VectorType | ScalarType, subject: str) -> None:
    if actual != expected:
        raise InvariantViolation(f"expected type {expected} for {subject}, got {actual}")


def check_broadcast(source: VectorType, target: VectorType, subject: str) -> None:
    """Check that a value of type `source` broadcasts to `target`."""
    if (
        source.element_type != target.element_type
        or source.row_count not in (1, target.row_count)
        or source.lane_count not in (1, target.lane_count)
    ):
        raise InvariantViolation(f"{subject} has type {source}, which does not broadcast to {target}")


def check_node_types(node: object) -> None:
    match node:
        case ast.Apply():
            _check_apply(node)
        case ast.Constant(type_, value):
            if isinstance(type_.element_type, FloatType) == isinstance(value, Index):
                raise InvariantViolation(f"a constant of type {type_} cannot have the {type(value).__name__} {value}")
        case ast.Broadcast(operand, type_):
            check_broadcast(operand.type, type_, "the operand of a broadcast")
        case ast.Gather(access, offsets, window_lanes):
            check_type(access.type, VectorType(access.type.element_type, access.type.row_count), "the base of a gather")
            check_type(offsets.type, VectorType(I64, 1, offsets.type.lane_count), "the offsets of a gather")
            if window_lanes:
                check_type(window_lanes.type, VectorType(I32, 1, offsets.type.lane_count), "the lanes of a window")
        case ast.MaskedLoad() | ast.MaskedStore():
            _check_masked_access(node)
        case ast.Shuffle():
            _check_shuffle(node)
        case ast.AsIndex(operand):
            check_type(operand.type, VectorType(I64), "a value used as an index")
        case ast.AllLanes(operand):
            check_type(operand.type.element_type, I1, "a condition")


def _check_masked_access(node: ast.MaskedLoad | ast.MaskedStore) -> None:
    type_ = node.access.type
    check_broadcast(node.mask.type, replace(type_, element_type=I1), "a mask")
    if node.offsets:
        check_broadcast(node.offsets.type, replace(type_, element_type=I64), "the offsets of a masked access")
    if isinstance(node, ast.MaskedLoad):
        check_broadcast(node.passthrough.type, type_, "the passthrough of a masked load")


def _check_shuffle(node: ast.Shuffle) -> None:
    for index, operand in enumerate(node.operands):
        check_type(operand.type.element_type, node.type.element_type, f"operand {index} of a shuffle")
    source_count = sum(operand.type.element_count for operand in node.operands)
    if len(node.mask) != node.type.element_count or max(node.mask) >= source_count:
        raise InvariantViolation(
            f"expected {node.type.element_count} shuffle indices below {source_count}, got {node.mask}"
        )


def _check_apply(node: ast.Apply) -> None:
    primitive, element_types = node.primitive, [operand.type.element_type for operand in node.operands]
    expected_count = 1 if primitive in CONVERSIONS else 3 if primitive == "select" else None
    if not element_types or expected_count not in (None, len(element_types)):
        raise InvariantViolation(
            f"expected {expected_count or 'at least 1'} operand(s) for {primitive}, got {len(element_types)}"
        )
    if primitive == "select":
        check_type(element_types[0], I1, "the condition of select")
        check_type(element_types[2], element_types[1], "operand 2 of select")
    elif primitive != "fpowi":  # its exponent is an integer
        for index, element_type in enumerate(element_types):
            check_type(element_type, element_types[0], f"operand {index} of {primitive}")
    row_count = max(operand.type.row_count for operand in node.operands)
    lane_count = max(operand.type.lane_count for operand in node.operands)
    for index, operand in enumerate(node.operands):
        check_broadcast(
            operand.type, VectorType(element_types[index], row_count, lane_count), f"operand {index} of {primitive}"
        )
    element_type = node.type.element_type if primitive in CONVERSIONS else infer_result_type(primitive, element_types)
    check_type(node.type, VectorType(element_type, row_count, lane_count), f"the result of {primitive}")
