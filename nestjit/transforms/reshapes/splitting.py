"""Reshape fusion by expansion: splits the loops of a `linalg.generic` to read or produce the expanded tensor."""

import math
from collections.abc import Callable, Mapping, Sequence

from nestjit.analysis.indices import compute_shape, compute_size, get_symbol_value, linearize
from nestjit.analysis.structured import has_memref_operand
from nestjit.dialects.shaped import get_reassociation
from nestjit.dialects.structured import StructuredOp, as_structured_op
from nestjit.ir.affine import AffineMap
from nestjit.ir.builder import Builder
from nestjit.ir.core import Op, Value
from nestjit.ir.index import Index
from nestjit.transforms import build
from nestjit.transforms.insertion_point import InsertionPoint
from nestjit.transforms.reshapes.chains import get_unit_dimensions
from nestjit.transforms.rewrite_utils import get_defining_op, replace_index_ops, replace_with_value
from nestjit.transforms.rewriter import PatternSet, Rewriter, fail_match


def split_loops(
    op: Op,
    factors: Mapping[int, Sequence[Index]],
    rewriter: Rewriter,
    expanded_operands: Mapping[int, Value] | None = None,
) -> Op:
    """Split each loop in `factors` into loops of the listed sizes, whose product is its extent. Return the new op.

    Operands are expanded to match, except those in `expanded_operands`, keyed by position. Results are collapsed.
    """
    view = as_structured_op(op)
    if view is None or not _can_split(view):
        fail_match(op, "expected a structured op on tensors whose indexing maps are projected permutations")
    insertion_point = InsertionPoint(op)
    expanded_operands = expanded_operands or {}
    sizes = [factors.get(loop, [compute_size(*source)]) for loop, source in enumerate(view.get_loop_bound_sources())]
    new_loops = build.build_consecutive_groups(map(len, sizes))
    is_reduction = [
        is_reduction_loop for is_reduction_loop, loop_sizes in zip(view.is_reduction, sizes) for _ in loop_sizes
    ]
    operands, maps, group_lengths = [], [], []
    for position, (operand, map_) in enumerate(zip(view.operands, view.maps)):
        loops = map_.positions or ()
        group_lengths.append([len(sizes[loop]) for loop in loops])
        maps.append(
            AffineMap.create_projection(len(is_reduction), (new_loop for loop in loops for new_loop in new_loops[loop]))
        )
        if position in expanded_operands or sum(group_lengths[-1]) == len(loops):
            operands.append(expanded_operands.get(position, operand))
        else:
            operands.append(
                insertion_point.create_expand_shape(
                    operand, [size for loop in loops for size in sizes[loop]], group_lengths[-1]
                )
            )

    body = view.body.clone({})
    input_count = len(view.inputs)
    split_op = build.create_generic(
        insertion_point.builder, operands[:input_count], operands[input_count:], maps, is_reduction, body
    )

    def build_original_index(builder: Builder, loop: int) -> Index:
        return linearize(
            [build.create_symbolic_linalg_index(builder, new_loop) for new_loop in new_loops[loop]], sizes[loop]
        )

    replace_index_ops(split_op, build_original_index, rewriter)
    results = [
        build.create_cast(
            insertion_point.builder,
            insertion_point.create_collapse_shape(expanded, groups) if sum(groups) > len(groups) else expanded,
            result.type,
        )
        for result, expanded, groups in zip(op.results, split_op.results, group_lengths[input_count:])
    ]
    rewriter.replace_results(op, split_op, results)
    return split_op


def _can_split(view: StructuredOp) -> bool:
    return not has_memref_operand(view) and all(map_.positions is not None for map_ in view.maps)


def _get_loop_factors(reshape: Op, expanded: Value, map_: AffineMap) -> dict[int, Sequence[Index]]:
    sizes = compute_shape(expanded)
    groups = zip(map_.positions or (), get_reassociation(reshape))
    return {loop: [sizes[dimension] for dimension in group] for loop, group in groups if len(group) > 1}


def _infer_dynamic_factor(extent: Index, sizes: Sequence[Index]) -> Sequence[Index]:
    """Return `sizes` with a single dynamic size derived from `extent`, since its value may not dominate the op."""
    static_sizes = [size.offset for size in sizes if size.constant]
    if len(static_sizes) != len(sizes) - 1 or 0 in sizes:
        return sizes
    return [size if size.constant else extent // math.prod(static_sizes) for size in sizes]


def _create_splitting_patterns(should_fuse: Callable[[Op], bool]) -> PatternSet:
    """Return patterns that fuse the reshapes for which `should_fuse` holds into their consumers or producers."""
    patterns = PatternSet()

    @patterns.register("linalg.generic")
    def fuse_collapse_into_consumer(op: Op, rewriter: Rewriter) -> bool:
        view = as_structured_op(op)
        if view is None or not _can_split(view):
            return False
        for position, (operand, map_) in enumerate(zip(view.operands, view.maps)):
            collapse = get_defining_op(operand, "tensor.collapse_shape")
            if collapse is not None and should_fuse(collapse):
                source = collapse.get_operand("source")
                if factors := _get_loop_factors(collapse, source, map_):
                    split_loops(op, factors, rewriter, {position: source})
                    return True
        return False

    @patterns.register("tensor.expand_shape")
    def fuse_expansion_into_producer(op: Op, rewriter: Rewriter) -> bool:
        source = op.get_operand("source")
        producer = get_defining_op(source, "linalg.generic")
        view = as_structured_op(producer) if producer and should_fuse(op) else None
        if view is None or not _can_split(view):
            return False
        position = source.position
        factors = _get_loop_factors(op, op.result, view.output_maps[position])
        for loop, sizes in factors.items():
            factors[loop] = _infer_dynamic_factor(compute_size(*view.get_loop_bound_sources()[loop]), sizes)
        symbols = {symbol for sizes in factors.values() for size in sizes for symbol in size.symbols}
        if not factors or not all(get_symbol_value(symbol).dominates(view.op) for symbol in symbols):
            return False
        return replace_with_value(op, split_loops(view.op, factors, rewriter).results[position], rewriter)

    return patterns


def _is_single_use(reshape: Op) -> bool:
    if reshape.name == "tensor.expand_shape":
        return len(reshape.get_operand("source").users) == 1
    [first_user, *other_users] = reshape.result.users
    return not other_users and reshape.result not in first_user.get_values("outputs")


def _has_no_unit_dimensions(reshape: Op) -> bool:
    return not get_unit_dimensions(reshape.result) and not get_unit_dimensions(reshape.get_operand("source"))


SINGLE_USE_SPLITTING = _create_splitting_patterns(_is_single_use)
EAGER_SPLITTING = _create_splitting_patterns(_has_no_unit_dimensions)
