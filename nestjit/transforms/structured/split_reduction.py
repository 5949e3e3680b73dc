"""Splitting a reduction loop into a parallel loop of partial results and a shorter reduction."""

from typing import NamedTuple

from nestjit.analysis.indices import compute_shape
from nestjit.analysis.structured import has_memref_operand
from nestjit.dialects.structured import StructuredOp
from nestjit.ir.affine import AffineExpr, AffineMap, Binary, Dim, collect_dims
from nestjit.ir.builder import Builder
from nestjit.ir.core import Op, Value
from nestjit.ir.index import Index
from nestjit.ir.types import I1
from nestjit.transforms import build
from nestjit.transforms.generalize import generalize_named_op
from nestjit.transforms.insertion_point import InsertionPoint
from nestjit.transforms.poison_flags import drop_poison_flags
from nestjit.transforms.rewrite_utils import replace_index_ops, require_structured_view
from nestjit.transforms.rewriter import Rewriter, fail_match
from nestjit.transforms.tiling.reduction import build_identity_tensor, build_merge
from nestjit.transforms.tiling.registry import get_structured_tiling_model
from nestjit.transforms.widen_reduction import widen_reduction


class SplitReduction(NamedTuple):
    empties: list[Op]
    fills: list[Op]
    op: Op
    merges: list[Op]


class _LoopSplit(NamedTuple):
    """Loop `loop` of the original op is `outer * inner_size + inner`, in the loops of the split op."""

    loop: int
    outer: int
    inner: int
    outer_size: int
    inner_size: int
    loop_map: AffineMap
    """From the loops of the split op to those of the original op."""


def split_reduction(
    op: Op, factor: int, dimension: int, rewriter: Rewriter, *, inner_parallel: bool = False, use_scaling: bool = False
) -> SplitReduction:
    """Split the first reduction loop of `op`, with the partial results in a new `dimension` of each output.

    There are `factor` partial results, each of a contiguous range, or of every `factor`-th term if `inner_parallel`.
    With `use_scaling`, each partial result has `factor` consecutive terms, and the inputs are not reshaped.
    """
    loop, extent = _check_legality(op, factor, dimension)
    op = widen_reduction(op, rewriter)
    view, insertion_point = require_structured_view(op), InsertionPoint(op)
    inner_size = factor if inner_parallel or use_scaling else extent // factor
    is_inner_parallel = inner_parallel and not use_scaling
    new_loop = loop + 1 if is_inner_parallel else loop if use_scaling else min(dimension, view.loop_count)
    old_loops = [position for position in range(view.loop_count + 1) if position != new_loop]
    outer, inner = (old_loops[loop], new_loop) if is_inner_parallel else (new_loop, old_loops[loop])
    exprs: list[AffineExpr] = [Dim(position) for position in old_loops]
    exprs[loop] = Binary("+", Binary("*", Dim(outer), inner_size), Dim(inner))
    split = _LoopSplit(loop, outer, inner, extent // inner_size, inner_size, AffineMap(len(exprs) + 1, 0, tuple(exprs)))

    inputs, maps = _split_inputs(insertion_point, view, split, use_scaling)
    combiners = [combiner for output in range(len(view.outputs)) if (combiner := view.find_combiner(output))]
    inits = []
    for output, map_, combiner in zip(view.outputs, view.output_maps, combiners):
        sizes, results = compute_shape(output), list(map_.compose(split.loop_map).results)
        sizes.insert(dimension, Index.from_value(split.inner_size if is_inner_parallel else split.outer_size))
        results.insert(dimension, Dim(new_loop))
        inits.append(build_identity_tensor(insertion_point, sizes, combiner))
        maps.append(AffineMap(split.loop_map.dim_count, 0, tuple(results)))
    body = view.body.clone({})
    if len(inputs) > len(view.inputs):
        body.arguments.insert(len(view.inputs), Value(I1, body))
    is_reduction = [*view.is_reduction[:new_loop], False, *view.is_reduction[new_loop:]]
    split_op = build.create_generic(insertion_point.builder, inputs, inits, maps, is_reduction, body)
    for combiner in filter(None, (value.producer for value in body.terminator.operands)):
        drop_poison_flags(combiner)

    def build_original_index(builder: Builder, original_loop: int) -> Index:
        used_loops = collect_dims(exprs[original_loop])
        indices = [
            build.create_symbolic_linalg_index(builder, position) if position in used_loops else 0
            for position in range(len(is_reduction))
        ]
        return split.loop_map.apply(indices)[original_loop]

    replace_index_ops(split_op, build_original_index, rewriter)
    merges = [
        generalize_named_op(
            build_merge(insertion_point, result, range(dimension, dimension + 1), output, combiner), rewriter
        )
        for result, output, combiner in zip(split_op.results, view.outputs, combiners)
    ]
    rewriter.replace_results(op, split_op, [merge.result for merge in merges])
    fills = [init.producer for init in inits if init.producer]
    empties = [empty for fill in fills if (empty := fill.get_operand("outputs").producer)]
    return SplitReduction(empties, fills, split_op, merges)


def _check_legality(op: Op, factor: int, dimension: int) -> tuple[int, int]:
    """Raise `TransformError` unless `op` can be split. Return its first reduction loop and that loop's extent."""
    interface = get_structured_tiling_model(op)
    view = interface.view
    if has_memref_operand(view):
        fail_match(op, "splitting a reduction requires tensor operands, got memrefs")
    if not any(view.is_reduction):
        fail_match(op, "it has no reduction loop")
    if factor < 2:
        fail_match(op, f"expected a split factor of at least 2, got {factor}")
    loop = view.is_reduction.index(True)
    extent = interface.extents[loop].constant
    if not extent or extent % factor:
        actual = "a dynamic size" if extent is None else extent
        fail_match(op, f"expected the size of loop {loop} to be a positive multiple of {factor}, got {actual}")
    for output, map_ in enumerate(view.output_maps):
        if view.find_combiner(output) is None:
            fail_match(op, f"output {output} has no recognized combiner, so partial results cannot be merged")
        if loop in map_.used_dims:
            fail_match(op, f"reduction loop {loop} indexes output {output}")
        if not 0 <= dimension <= len(map_.results):
            fail_match(op, f"expected a split dimension from 0 to {len(map_.results)}, got {dimension}")
    return loop, extent


def _split_inputs(
    insertion_point: InsertionPoint, view: StructuredOp, split: _LoopSplit, use_scaling: bool
) -> tuple[list[Value], list[AffineMap]]:
    """Return the inputs of the split op and their maps, with a shape-only input if no other has the new loop sizes."""
    inputs, maps = list(view.inputs), [map_.compose(split.loop_map) for map_ in view.input_maps]
    split_exprs = (Dim(split.outer), Dim(split.inner))
    split_sizes = (Index.from_value(split.outer_size), Index.from_value(split.inner_size))
    for position, map_ in enumerate(view.input_maps):
        is_split = [expr == Dim(split.loop) for expr in map_.results]
        if use_scaling or not any(is_split):
            continue
        dimensions = list(zip(is_split, compute_shape(inputs[position]), maps[position].results))
        sizes = [new_size for flag, size, _ in dimensions for new_size in (split_sizes if flag else [size])]
        exprs = tuple(new_expr for flag, _, expr in dimensions for new_expr in (split_exprs if flag else [expr]))
        inputs[position] = insertion_point.create_expand_shape(inputs[position], sizes, [1 + flag for flag in is_split])
        maps[position] = AffineMap(split.loop_map.dim_count, 0, exprs)
    if inputs == list(view.inputs):
        inputs.append(insertion_point.create_empty(split_sizes, I1))
        maps.append(AffineMap(split.loop_map.dim_count, 0, split_exprs))
    return inputs, maps
