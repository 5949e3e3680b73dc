"""Turning a concat of two short halves into an elementwise op, so that it fuses, as in a rotary embedding.

The new op has a loop of two iterations, in which it selects an element of either half. It loads both, which is cheap
only because the halves are innermost and short.
"""

from nestjit.analysis.indices import compute_shape
from nestjit.dialects import Trait, has_trait
from nestjit.ir.affine import AffineMap
from nestjit.ir.attributes import IntegerAttr
from nestjit.ir.builder import Builder
from nestjit.ir.core import Op, Value
from nestjit.ir.index import Index
from nestjit.planner.decisions import format_op
from nestjit.planner.op_cost import OpCostModel, get_element_bytes
from nestjit.target.model import CACHE_LINE_BYTES
from nestjit.transforms import build
from nestjit.transforms.elementwise.fusion import fuse_producers
from nestjit.transforms.insertion_point import InsertionPoint
from nestjit.transforms.rewriter import Rewriter

_HALF_BYTES = range(CACHE_LINE_BYTES // 2, 8 * CACHE_LINE_BYTES + 1)
"""A shorter half would not fill a vector."""
_MAX_INLINED_INSTRUCTIONS = 2
"""A producer that is inlined is computed for both halves."""


def convert_concats_to_selects(function: Op, remarks: list[str]) -> None:
    for op in list(function.walk()):
        if op.name == "tensor.concat" and _has_short_halves(op) and _has_only_elementwise_users(op.result):
            remarks.append(f"rewrote {format_op(op)} as a select between its halves, so that it can be inlined")
            _convert_to_select(op)


def _has_short_halves(concat: Op) -> bool:
    halves, last_dimension = concat.get_values("inputs"), concat.result.shaped_type.rank - 1
    if len(halves) != 2 or concat.get_attribute("dim", IntegerAttr).value != last_dimension:
        return False
    lhs_size, rhs_size = (half.shaped_type.shape[-1] for half in halves)
    return lhs_size == rhs_size and (lhs_size or 0) * get_element_bytes(concat.result) in _HALF_BYTES


def _has_only_elementwise_users(value: Value) -> bool:
    models = (OpCostModel.from_tensor_op(user) for user in value.users if not has_trait(user, Trait.SHAPE_QUERY))
    return all(model and model.is_elementwise and not model.is_data_movement for model in models)


def _convert_to_select(concat: Op) -> None:
    point, halves = InsertionPoint(concat), concat.get_values("inputs")
    *outer_sizes, half_size = compute_shape(halves[0])
    half_loop, loop_count = len(outer_sizes), len(outer_sizes) + 2

    def build_body(builder: Builder, elements: list[Value]) -> list[Value]:
        half_index = build.create_linalg_index(builder, half_loop)
        is_first = build.create_cmpi(builder, "eq", half_index, build.create_constant(builder, 0))
        return [build.create_scalar_op(builder, "arith.select", is_first, *elements[:2], type_=elements[0].type)]

    sizes = point.materialize_indices([*outer_sizes, Index.from_value(2), half_size])
    output = build.create_empty(point.builder, sizes, concat.result.shaped_type.element)
    half_map = AffineMap.create_projection(loop_count, [*range(half_loop), half_loop + 1])
    maps = half_map, half_map, AffineMap.create_identity(loop_count)
    select = build.create_generic(point.builder, halves, [output], maps, [False] * loop_count, build_body)
    collapsed = point.create_collapse_shape(select.result, [1] * half_loop + [2])
    Rewriter().replace(concat, [build.create_cast(point.builder, collapsed, concat.result.type)])
    fuse_producers(select, Rewriter(), lambda _, producer: _is_cheap_producer(producer, select))


def _is_cheap_producer(producer: Op, select: Op) -> bool:
    model = OpCostModel.from_tensor_op(producer)
    if model is None or not model.is_elementwise or producer.block is not select.block:
        return False
    return model.instruction_count <= _MAX_INLINED_INSTRUCTIONS and producer.results[0].users == [select]
