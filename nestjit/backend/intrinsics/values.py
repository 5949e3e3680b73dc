"""Intrinsics that create and combine vectors."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from llvmlite import ir

from nestjit.backend.intrinsics.arithmetic import PRIMITIVES
from nestjit.backend.intrinsics.definition import CodegenContext, Intrinsic, Rows, as_word, define_intrinsic
from nestjit.backend.intrinsics.vector_value import VectorValue, build_splat_constant, get_llvm_type
from nestjit.ir.types import F64, I64, I128, FloatType, ScalarType
from nestjit.loop_ir.ast import VectorType
from nestjit.loop_ir.primitives import CONVERSIONS, infer_result_type
from nestjit.target.host import get_cpu_features


def _iter_broadcast_rows(rows: Rows, row_count: int, lane_count: int) -> Iterator[VectorValue]:
    for row in rows:
        yield from [row if row.lane_count == lane_count else row.splat(lane_count)] * (row_count // len(rows))


def broadcast_rows(rows: Rows, row_count: int, lane_count: int) -> Rows:
    return list(_iter_broadcast_rows(rows, row_count, lane_count))


def _define_elementwise(primitive: str) -> Intrinsic:
    is_conversion = primitive in CONVERSIONS

    def infer_result(*argument_types: VectorType) -> VectorType:
        operands = argument_types[:1] if is_conversion else argument_types
        element_type = (
            argument_types[1].element_type
            if is_conversion
            else infer_result_type(primitive, [vector_type.element_type for vector_type in argument_types])
        )
        return VectorType(
            element_type,
            max(vector_type.row_count for vector_type in operands),
            max(vector_type.lane_count for vector_type in operands),
        )

    def build_rows(context: CodegenContext, *arguments: Any) -> Rows:
        operands: Sequence[Rows] = arguments[:1] if is_conversion else arguments
        target_types = [arguments[1].element_type] if is_conversion else []
        lane_count = max(operand[0].lane_count for operand in operands)
        row_count, build_row = max(map(len, operands)), PRIMITIVES[primitive]
        # Broadcast row by row, so that each splat is adjacent to its use and has a short live range.
        splats = [_iter_broadcast_rows(rows, row_count, lane_count) for rows in operands]
        return [build_row(*rows, *target_types) for rows in zip(*splats)]

    return Intrinsic(primitive, infer_result, build_rows)


ELEMENTWISE = {primitive: _define_elementwise(primitive) for primitive in PRIMITIVES}


def _convert_scalar(context: CodegenContext, value: int | ir.Value, element_type: ScalarType) -> VectorValue:
    number = value if isinstance(value, int) else getattr(value, "constant", None)
    if isinstance(number, int | float):
        return build_splat_constant(context.builder, number, element_type, 1, get_cpu_features())
    if isinstance(element_type, FloatType):
        wide_value, truncation = context.wrap_lanes(value, VectorType(F64)), "truncf"
    else:
        wide_value, truncation = context.wrap_lanes(as_word(value), VectorType(I64)), "trunci"
    if element_type == I128:
        return wide_value.cast("sext", I128)
    return wide_value if element_type.width == 64 else PRIMITIVES[truncation](wide_value, element_type)


@define_intrinsic(lambda vector_type, *_: vector_type)
def constant(
    context: CodegenContext, vector_type: VectorType, value: Any, row_step: Any = 0, lane_step: Any = 0
) -> Rows:
    """Return the vector whose element `(row, lane)` is `value + row * row_step + lane * lane_step`."""
    [first_row] = broadcast_rows([_convert_scalar(context, value, vector_type.element_type)], 1, vector_type.lane_count)
    if isinstance(vector_type.element_type, FloatType) or (row_step, lane_step) == (0, 0):
        return [first_row] * vector_type.row_count
    row_increment, lane_increment = (
        broadcast_rows([_convert_scalar(context, step, vector_type.element_type)], 1, vector_type.lane_count)[0]
        for step in (row_step, lane_step)
    )
    if vector_type.lane_count > 1:
        first_row += lane_increment * first_row.with_value(
            get_llvm_type(vector_type.element_type, vector_type.lane_count)(list(range(vector_type.lane_count)))
        )
    return [first_row + row_increment * row for row in range(vector_type.row_count)]


@define_intrinsic(lambda vector_type, _: vector_type)
def broadcast(context: CodegenContext, vector_type: VectorType, value: Rows) -> Rows:
    return broadcast_rows(value, vector_type.row_count, vector_type.lane_count)


@define_intrinsic(lambda _, vector_type: replace(vector_type, lane_count=1))
def reduce_lanes(context: CodegenContext, combiner: Intrinsic, value: Rows) -> Rows:
    """Reduce the lanes of each row of `value` with `combiner`, as a binary tree."""
    combine = PRIMITIVES[combiner.name]

    def reduce_row(row: VectorValue) -> VectorValue:
        half_count, is_odd = divmod(row.lane_count, 2)
        if half_count == 0:
            return row
        reduced = reduce_row(
            combine(row.shuffle(None, range(half_count)), row.shuffle(None, range(half_count, 2 * half_count)))
        )
        return combine(reduced, row.shuffle(None, [2 * half_count])) if is_odd else reduced

    return [reduce_row(row) for row in value]


@define_intrinsic(lambda _: int)
def as_index(context: CodegenContext, value: Rows) -> ir.Value:
    return value[0].value


@define_intrinsic(lambda _: bool)
def all_lanes(context: CodegenContext, value: Rows) -> ir.Value:
    mask = value[0]
    for row in value[1:]:
        mask &= row
    return context.builder.not_((~mask).reduce_or())
