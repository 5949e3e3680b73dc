"""Dropping unit-extent loops and unit dimensions. Reshapes around the op restore the original types."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from nestjit.analysis.indices import compute_size
from nestjit.analysis.structured import find_unit_loops, has_memref_operand
from nestjit.dialects.structured import StructuredOp
from nestjit.ir.affine import AffineMap, Dim, collect_dims
from nestjit.ir.attributes import Attribute, IntegerAttr, as_integer
from nestjit.ir.builder import Builder
from nestjit.ir.core import Block, Op, Operands, Value
from nestjit.ir.index import ZERO, Index
from nestjit.ir.types import get_shape
from nestjit.transforms import build
from nestjit.transforms.insertion_point import InsertionPoint
from nestjit.transforms.reshapes.chains import collapse_unit_dimensions, expand_unit_dimensions, get_unit_dimensions
from nestjit.transforms.rewrite_utils import replace_index_ops, replace_with_value, require_structured_view
from nestjit.transforms.rewriter import PatternSet, Rewriter

UNIT_PATTERNS = PatternSet()


def _build_loop_map(view: StructuredOp, dropped_loops: Collection[int]) -> AffineMap:
    """Return the map from the remaining loops to the original loops, with 0 for each of `dropped_loops`."""
    remaining_loops = [loop for loop in range(view.loop_count) if loop not in dropped_loops]
    results = tuple(
        Dim(remaining_loops.index(loop)) if loop in remaining_loops else 0 for loop in range(view.loop_count)
    )
    return AffineMap(len(remaining_loops), 0, results)


def _find_droppable_loops(view: StructuredOp) -> set[int]:
    """Return the unit loops, except where a subscript `i + 0` would tie loop `i` to an operand of a different size."""
    droppable_loops = find_unit_loops(view)
    if not droppable_loops or all(isinstance(expr, Dim | int) for map_ in view.maps for expr in map_.results):
        return droppable_loops
    loop_map = _build_loop_map(view, droppable_loops)
    sources = view.get_loop_bound_sources()
    for operand, map_ in zip(view.operands, view.maps):
        for dimension, (original_expr, new_expr) in enumerate(zip(map_.results, map_.compose(loop_map).results)):
            if isinstance(new_expr, Dim) and not isinstance(original_expr, Dim):
                source = sources[loop_map.results.index(new_expr)]
                if compute_size(operand, dimension) != compute_size(*source):
                    droppable_loops -= collect_dims(original_expr)
    return droppable_loops


@UNIT_PATTERNS.register("linalg.generic")
def drop_unit_loops(op: Op, rewriter: Rewriter) -> bool:
    view = require_structured_view(op)
    if not any(1 in get_shape(operand.type) for operand in view.operands) or has_memref_operand(view):
        return False
    dropped_loops = _find_droppable_loops(view)
    loop_map = _build_loop_map(view, dropped_loops)
    maps = [map_.compose(loop_map) if dropped_loops else map_ for map_ in view.maps]
    unit_dims = [_find_unindexed_unit_dimensions(operand, map_) for operand, map_ in zip(view.operands, maps)]
    if not dropped_loops and not any(unit_dims):
        return False
    insertion_point = InsertionPoint(op)
    input_count = len(view.inputs)
    operands = [
        collapse_unit_dimensions(insertion_point, operand, operand_unit_dims)
        for operand, operand_unit_dims in zip(view.operands, unit_dims)
    ]
    maps = [
        replace(map_, results=tuple(_drop_positions(map_.results, operand_unit_dims)))
        for map_, operand_unit_dims in zip(maps, unit_dims)
    ]
    is_reduction = _drop_positions(view.is_reduction, dropped_loops)
    body = view.body
    op.set_regions([])
    reduced_op = build.create_generic(
        insertion_point.builder, operands[:input_count], operands[input_count:], maps, is_reduction, body
    )

    def build_original_index(builder: Builder, loop: int) -> Index:
        expr = loop_map.results[loop]
        return build.create_symbolic_linalg_index(builder, expr.position) if isinstance(expr, Dim) else ZERO

    replace_index_ops(reduced_op, build_original_index, rewriter)
    results = [
        expand_unit_dimensions(insertion_point, result, operand_unit_dims)
        for result, operand_unit_dims in zip(reduced_op.results, unit_dims[input_count:])
    ]
    rewriter.replace_results(
        op,
        reduced_op,
        [build.create_cast(insertion_point.builder, value, result.type) for result, value in zip(op.results, results)],
    )
    return True


def _find_unindexed_unit_dimensions(operand: Value, map_: AffineMap) -> list[int]:
    """Return the unit dimensions of `operand` that `map_` indexes with the constant 0."""
    return [
        dimension
        for dimension, size in enumerate(get_shape(operand.type))
        if size == 1 and map_.results[dimension] == 0
    ]


def _drop_positions[Item](items: Sequence[Item], positions: Collection[int]) -> list[Item]:
    return [item for position, item in enumerate(items) if position not in positions]


def _replace_with_rank_reduced(
    op: Op, operands: Operands, unit_dims: Collection[int], rewriter: Rewriter,
    attributes: Mapping[str, Attribute] | None = None, regions: Sequence[Block] = (),
) -> bool:  # fmt: skip
    """Replace `op` with an op of the same name whose result omits `unit_dims`."""
    insertion_point = InsertionPoint(op)
    type_ = op.result.shaped_type
    result_type = type_.with_shape(_drop_positions(type_.shape, unit_dims))
    reduced_op = insertion_point.builder.create(
        op.name, operands, [result_type], {**op.attributes, **(attributes or {})}, regions
    )
    return replace_with_value(op, expand_unit_dimensions(insertion_point, reduced_op.result, unit_dims), rewriter)


@UNIT_PATTERNS.register("tensor.pad")
def drop_pad_unit_dimensions(op: Op, rewriter: Rewriter) -> bool:
    source = op.get_operand("source")
    unit_dims = [
        dimension
        for dimension in get_unit_dimensions(source)
        if op.get_mixed_values("low")[dimension] == op.get_mixed_values("high")[dimension] == 0
    ]
    if (
        not unit_dims
        or len(unit_dims) == source.shaped_type.rank
        or any(op.body.arguments[dimension].is_used for dimension in unit_dims)
    ):
        return False
    body = op.body.clone({})
    body.arguments = _drop_positions(body.arguments, unit_dims)
    padding = {side: _drop_positions(op.get_mixed_values(side), unit_dims) for side in ("low", "high")}
    operands: Operands = {"source": collapse_unit_dimensions(InsertionPoint(op), source, unit_dims), **padding}
    return _replace_with_rank_reduced(op, operands, unit_dims, rewriter, regions=[body])


@UNIT_PATTERNS.register("tensor.concat")
def drop_concat_unit_dimensions(op: Op, rewriter: Rewriter) -> bool:
    axis = as_integer(op.attributes["dim"])
    unit_dims = set.intersection(*(set(get_unit_dimensions(value)) for value in (*op.operands, op.result))) - {axis}
    if not unit_dims:
        return False
    inputs = [collapse_unit_dimensions(InsertionPoint(op), value, unit_dims) for value in op.operands]
    new_axis = axis - sum(dimension < axis for dimension in unit_dims)
    return _replace_with_rank_reduced(op, {"inputs": inputs}, unit_dims, rewriter, {"dim": IntegerAttr(new_axis)})


@UNIT_PATTERNS.register("tensor.extract_slice")
def drop_slice_unit_dimensions(op: Op, rewriter: Rewriter) -> bool:
    source = op.get_operand("source")
    unit_dims = get_unit_dimensions(op.result)
    source_unit_dims = [
        dimension
        for dimension in get_unit_dimensions(source)
        if (op.get_mixed_values("offsets")[dimension], op.get_mixed_values("sizes")[dimension]) == (0, 1)
    ]
    if not unit_dims and not source_unit_dims:
        return False
    groups = {
        name: _drop_positions(op.get_mixed_values(name), source_unit_dims) for name in ("offsets", "sizes", "strides")
    }
    return _replace_with_rank_reduced(
        op,
        {"source": collapse_unit_dimensions(InsertionPoint(op), source, source_unit_dims), **groups},
        unit_dims,
        rewriter,
    )
