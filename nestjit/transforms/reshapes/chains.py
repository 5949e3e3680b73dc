"""The canonical form of a chain of reshapes: drop unit dimensions, expand, collapse, and add unit dimensions.

In that form the expansion is adjacent to the producer and the collapse to the consumer, so each can be fused.
"""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import pairwise

from nestjit.analysis.indices import compute_shape
from nestjit.analysis.structured import find_index_ops
from nestjit.dialects import is_pure
from nestjit.dialects.structured import StructuredOp, as_structured_op
from nestjit.ir.affine import AffineMap
from nestjit.ir.core import Op, Value
from nestjit.ir.index import Index
from nestjit.transforms import build
from nestjit.transforms.canonicalize.data_movement import fold_reshape_of_fill
from nestjit.transforms.canonicalize.reshapes import fold_reshape_of_constant
from nestjit.transforms.fold_empty import create_fold_empty_patterns
from nestjit.transforms.insertion_point import InsertionPoint
from nestjit.transforms.rewrite_utils import get_defining_op, replace_with_value
from nestjit.transforms.rewriter import PatternSet, Rewriter

_EXPAND, _COLLAPSE = "tensor.expand_shape", "tensor.collapse_shape"
CHAIN_PATTERNS = PatternSet(create_fold_empty_patterns())
CHAIN_PATTERNS.register(_EXPAND, _COLLAPSE)(fold_reshape_of_constant)
CHAIN_PATTERNS.register(_EXPAND, _COLLAPSE)(fold_reshape_of_fill)


@dataclass(frozen=True)
class _Factor:
    """A dimension of the common refinement, and the source and target dimensions that it is a factor of."""

    size: Index
    source: int
    target: int


def _compute_group_lengths(rank: int, unit_dims: Collection[int]) -> list[int]:
    """Return the reassociation group lengths that join each of `unit_dims` to the next or last non-unit dimension."""
    ends = [dimension + 1 for dimension in range(rank) if dimension not in unit_dims]
    return [end - start for start, end in zip([0, *ends], [*ends[:-1], rank])] if ends else []


def get_unit_dimensions(value: Value) -> list[int]:
    return [dimension for dimension, size in enumerate(value.shaped_type.shape) if size == 1]


def collapse_unit_dimensions(insertion_point: InsertionPoint, value: Value, unit_dims: Collection[int]) -> Value:
    if not unit_dims:
        return value
    type_ = value.shaped_type
    # Most reshapes of a network fold at once, which takes a third of the time of creating and then rewriting them.
    if type_.is_static and (producer := get_defining_op(value, _EXPAND, "tensor.empty")):
        shape = tuple(size for dimension, size in enumerate(type_.static_shape) if dimension not in unit_dims)
        if producer.name != _EXPAND:
            return insertion_point.create_empty(list(map(Index.from_value, shape)), type_.element)
        if (source := producer.get_operand("source")).shaped_type.shape == shape:
            return source
    return insertion_point.create_collapse_shape(value, _compute_group_lengths(type_.rank, unit_dims))


def expand_unit_dimensions(insertion_point: InsertionPoint, value: Value, unit_dims: Collection[int]) -> Value:
    """Return `value` expanded with unit dimensions at the result positions `unit_dims`."""
    if not unit_dims:
        return value
    rank = value.shaped_type.rank + len(unit_dims)
    sizes = iter(compute_shape(value))
    expanded_sizes = [Index.from_value(1) if dimension in unit_dims else next(sizes) for dimension in range(rank)]
    return insertion_point.create_expand_shape(value, expanded_sizes, _compute_group_lengths(rank, unit_dims))


def _pop_common_factors(source: list[tuple[int, Index]], target: list[tuple[int, Index]], end: int) -> list[_Factor]:
    """Pop the common factors of two lists of (dimension, size) pairs, from the front (`end` is 0) or back (-1)."""
    factors = []
    while source and target:
        source_size, target_size = source[end][1], target[end][1]
        smaller, larger = sorted((source_size.constant or 0, target_size.constant or 0))
        if source_size != target_size and not (smaller and larger % smaller == 0):
            break
        size = source_size if source_size == target_size else Index.from_value(smaller)
        factors.append(_Factor(size, source[end][0], target[end][0]))
        for dimensions in (source, target):
            if dimensions[end][1] == size:
                del dimensions[end]
            else:
                dimensions[end] = dimensions[end][0], dimensions[end][1] // size
    return factors


def _find_common_refinement(source_sizes: Sequence[Index], target_sizes: Sequence[Index]) -> list[_Factor] | None:
    """Return a shape that collapses to both `source_sizes` and `target_sizes`, or `None`, as for 2x3 and 3x2."""
    source = list(enumerate(source_sizes))
    target = list(enumerate(target_sizes))
    prefix = _pop_common_factors(source, target, 0)
    suffix = _pop_common_factors(source, target, -1)
    # The remaining sizes have equal products, unless a common dynamic size is zero.
    has_static_factors = all(factor.size.constant for factor in prefix + suffix)
    if not source and not target:
        middle = []
    elif len(source) == 1 and target and has_static_factors:
        middle = [_Factor(size, source[0][0], dimension) for dimension, size in target]
    elif len(target) == 1 and source and has_static_factors:
        middle = [_Factor(size, dimension, target[0][0]) for dimension, size in source]
    else:
        return None
    return prefix + middle + suffix[::-1]


@CHAIN_PATTERNS.register(_EXPAND, _COLLAPSE)
def rematerialize_splat(op: Op, rewriter: Rewriter) -> bool:
    """Rebuild a splat `linalg.generic` in the reshaped type, so that its other users keep their shape."""
    producer = get_defining_op(op.get_operand("source"), "linalg.generic")
    view = as_structured_op(producer) if producer else None
    if view is None or get_unit_dimensions(op.result) or not _is_splat(view):
        return False
    insertion_point = InsertionPoint(op)
    type_ = op.result.shaped_type
    dest = insertion_point.create_empty(compute_shape(op.result), type_.element)
    maps = [AffineMap(type_.rank, 0, ())] * len(view.inputs) + [AffineMap.create_identity(type_.rank)]
    fill = build.create_generic(
        insertion_point.builder, view.inputs, [dest], maps, [False] * type_.rank, view.body.clone({})
    )
    return replace_with_value(op, fill.result, rewriter)


def _is_splat(view: StructuredOp) -> bool:
    if any(map_.results for map_ in view.input_maps) or len(view.outputs) != 1 or not view.overwrites_output(0):
        return False
    return is_pure(view.op) and not find_index_ops(view.op)


def _only_changes_unit_dimensions(source: Value, result: Value) -> bool:
    """Return whether one of the two shapes is static, and is the other without its unit dimensions."""
    short_shape, long_shape = sorted((source.shaped_type.shape, result.shaped_type.shape), key=len)
    is_reduced = len(short_shape) < len(long_shape) and short_shape == tuple(size for size in long_shape if size != 1)
    return is_reduced and None not in short_shape


@CHAIN_PATTERNS.register(_EXPAND, _COLLAPSE)
def normalize_chain(op: Op, rewriter: Rewriter) -> bool:
    source = op.result
    steps: list[tuple[str, int]] = []
    while reshape := get_defining_op(source, _EXPAND, _COLLAPSE):
        steps.insert(0, (reshape.name, source.shaped_type.rank))
        source = reshape.get_operand("source")
    if len(steps) == 1 and _only_changes_unit_dimensions(source, op.result):
        return False
    dropped_dims, added_dims = get_unit_dimensions(source), get_unit_dimensions(op.result)
    source_sizes, result_sizes = (
        [size for dimension, size in enumerate(compute_shape(value)) if dimension not in unit_dims]
        for value, unit_dims in ((source, dropped_dims), (op.result, added_dims))
    )
    if source.type == op.result.type and source_sizes == result_sizes:
        return replace_with_value(op, source, rewriter)
    factors = None if 0 in source_sizes or 0 in result_sizes else _find_common_refinement(source_sizes, result_sizes)
    if factors is None:
        return False
    ranks = [source.shaped_type.rank, len(source_sizes), len(factors), len(result_sizes), op.result.shaped_type.rank]
    if steps == [
        (_EXPAND if new_rank > old_rank else _COLLAPSE, new_rank)
        for old_rank, new_rank in pairwise(ranks)
        if new_rank != old_rank
    ]:
        return False
    insertion_point = InsertionPoint(op)
    value = collapse_unit_dimensions(insertion_point, source, dropped_dims)
    if len(factors) > len(source_sizes):
        group_lengths = Counter(factor.source for factor in factors)
        value = insertion_point.create_expand_shape(
            value, [factor.size for factor in factors], list(group_lengths.values())
        )
    if len(factors) > len(result_sizes):
        value = insertion_point.create_collapse_shape(
            value, list(Counter(factor.target for factor in factors).values())
        )
    return replace_with_value(op, expand_unit_dimensions(insertion_point, value, added_dims), rewriter)
