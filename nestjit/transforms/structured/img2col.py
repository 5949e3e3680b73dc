"""Rewriting a convolution as a copy of its windows to the columns of a matrix, and a contraction with that matrix."""

from collections.abc import Sequence
from typing import NamedTuple

from nestjit.analysis.indices import delinearize
from nestjit.analysis.loop_order import create_loop_symbols
from nestjit.analysis.structured import find_index_ops, has_memref_operand
from nestjit.dialects.structured import StructuredOp
from nestjit.ir.affine import AffineMap, Dim, collect_dims
from nestjit.ir.core import Op, Value
from nestjit.ir.index import ZERO, Index, product
from nestjit.transforms import build
from nestjit.transforms.insertion_point import InsertionPoint
from nestjit.transforms.poison_flags import drop_reassociated_flags
from nestjit.transforms.rewriter import Rewriter, fail_match
from nestjit.transforms.tiling.registry import get_structured_tiling_model

type _LoopGroup = tuple[int, ...]
"""Loops of the convolution that become one loop of the contraction."""


class Img2ColResult(NamedTuple):
    copy: Op
    result_op: Op
    """The op that replaces the convolution: the reshape of the contraction's result, as in MLIR."""


def convert_to_img2col(op: Op, rewriter: Rewriter) -> Img2ColResult:
    interface = get_structured_tiling_model(op)
    view, extents = interface.view, interface.extents
    filter_groups, output_groups, spatial_group, reduction_group = _group_loops(view)
    for loop in spatial_group + reduction_group:
        if not extents[loop].constant:
            fail_match(op, f"expected a positive static size for loop {loop}, which is spatial or a reduction")
    reassociated = interface.check_reassociation(
        lambda loops: [loop for loop in reduction_group if loop in loops] == loops
    )

    image, filter_, *zero_points = view.inputs
    image_map, insertion_point = view.maps[0], InsertionPoint(op)
    column_groups = [group for group in output_groups if set(group) <= image_map.used_dims]
    # With the spatial dimensions last in the output, as in NCHW, they are also last in the matrix.
    column_groups.insert(len(column_groups) - (output_groups[-1] == spatial_group), reduction_group)
    columns = insertion_point.create_empty(
        [product(extents[loop] for loop in group) for group in column_groups], image.shaped_type.element
    )
    maps = [_build_window_map(image_map, column_groups, extents), AffineMap.create_identity(len(column_groups))]
    copy = build.create_generic(
        insertion_point.builder, [image], [columns], maps, [False] * len(column_groups), lambda _, values: values[:1]
    )

    loops = [*output_groups, reduction_group]
    [output] = view.outputs
    operand_groups = [column_groups, filter_groups, *([] for _ in zero_points), output_groups]
    contraction = build.create_generic(
        insertion_point.builder,
        [copy.result, _collapse_groups(insertion_point, filter_, filter_groups), *zero_points],
        [_collapse_groups(insertion_point, output, output_groups)],
        [AffineMap.create_projection(len(loops), map(loops.index, groups)) for groups in operand_groups],
        [group == reduction_group for group in loops],
        view.body.clone({}),
    )
    drop_reassociated_flags(contraction, reassociated)
    sizes = [extents[loop] for group in output_groups for loop in group]
    result = insertion_point.create_expand_shape(contraction.result, sizes, list(map(len, output_groups)))
    result_op = result.producer or contraction
    rewriter.replace_results(op, result_op, [build.create_cast(insertion_point.builder, result, output.type)])
    return Img2ColResult(copy, result_op)


def _group_loops(view: StructuredOp) -> tuple[list[_LoopGroup], list[_LoopGroup], _LoopGroup, _LoopGroup]:
    """Return the groups of the filter's dimensions and of the output's, the spatial group and the reduction group."""
    op = view.op
    if has_memref_operand(view):
        fail_match(op, "img2col requires tensor operands, got memrefs")
    if (
        len(view.inputs) < 2
        or len(view.outputs) != 1
        or any(map_.results for map_ in view.input_maps[2:])
        or find_index_ops(op)
    ):
        fail_match(op, "expected a convolution: an image, a filter, optional scalars and one output")
    filter_loops, output_loops = view.maps[1].positions or (), view.maps[-1].positions or ()
    window_loops = {loop for expr in view.maps[0].results if not isinstance(expr, Dim) for loop in collect_dims(expr)}
    spatial_group = tuple(loop for loop in output_loops if loop in window_loops)
    reduction_group = tuple(loop for loop in filter_loops if loop not in output_loops)
    is_complete = len(output_loops) + len(reduction_group) == view.loop_count
    if not (spatial_group and reduction_group and is_complete) or set(spatial_group) & set(filter_loops):
        fail_match(op, f"expected a convolution, whose image has sliding windows, got the map {view.maps[0]}")

    def merge_group(loops: tuple[int, ...], group: _LoopGroup, operand_name: str) -> list[_LoopGroup]:
        start = loops.index(group[0])
        if loops[start : start + len(group)] != group:
            fail_match(op, f"loops {list(group)} do not index adjacent dimensions of the {operand_name}")
        return [group if loop == group[0] else (loop,) for loop in loops if loop not in group[1:]]

    filter_groups = merge_group(filter_loops, reduction_group, "filter")
    return filter_groups, merge_group(output_loops, spatial_group, "output"), spatial_group, reduction_group


def _build_window_map(image_map: AffineMap, column_groups: Sequence[_LoopGroup], extents: Sequence[Index]) -> AffineMap:
    """Return the map from an element of the matrix to the element of the image that it holds."""
    symbols, indices = create_loop_symbols(len(column_groups)), [ZERO] * image_map.dim_count
    for symbol, group in zip(symbols, column_groups):
        for loop, index in zip(group, delinearize(symbol.index, [extents[loop] for loop in group])):
            indices[loop] = index
    return AffineMap.from_indices(image_map.apply(indices), symbols)


def _collapse_groups(insertion_point: InsertionPoint, source: Value, groups: Sequence[_LoopGroup]) -> Value:
    if len(groups) == source.shaped_type.rank:
        return source
    return insertion_point.create_collapse_shape(source, list(map(len, groups)))
