"""Canonicalization of `affine.delinearize_index` and `affine.linearize_index`.

A coordinate is treated as in range only if that is proved. The `disjoint` flag is an unchecked assumption.
"""

from nestjit.analysis.hyperrectangles import is_in_bounds
from nestjit.analysis.indices import evaluate_index_op, expand_index, get_unexpanded_index
from nestjit.ir.builder import Builder
from nestjit.ir.core import Mixed, Op, Value
from nestjit.ir.types import INDEX
from nestjit.transforms import build
from nestjit.transforms.constants import get_constant_integer
from nestjit.transforms.rewrite_utils import (
    are_equal_indices,
    fold_constant_indices,
    get_defining_op,
    replace_with_value,
    try_update_op,
)
from nestjit.transforms.rewriter import PatternSet, Rewriter

LINEARIZE_PATTERNS = PatternSet()
_DELINEARIZE, _LINEARIZE = "affine.delinearize_index", "affine.linearize_index"


def _get_padded_basis(op: Op) -> list[Mixed | None]:
    """Return one basis size per coordinate, with None for a missing outermost size."""
    rank = len(op.results if op.name == _DELINEARIZE else op.get_mixed_values("indices"))
    return [None] * (rank - len(op.get_mixed_values("basis"))) + list(op.get_mixed_values("basis"))


def _get_inner_basis(op: Op) -> list[Mixed]:
    return [size for size in _get_padded_basis(op)[1:] if size is not None]


def _is_in_range(coordinate: Value, size: Mixed) -> bool:
    return is_in_bounds(expand_index(coordinate), expand_index(size))


@LINEARIZE_PATTERNS.register(_DELINEARIZE, _LINEARIZE)
def fold_constant_basis(op: Op, rewriter: Rewriter) -> bool:
    return try_update_op(op, {"basis": fold_constant_indices(op.get_mixed_values("basis"), minimum=1)})


@LINEARIZE_PATTERNS.register(_DELINEARIZE, _LINEARIZE)
def fold_constant_coordinates(op: Op, rewriter: Rewriter) -> bool:
    coordinates = op.get_values("index") + op.get_values("indices")
    if len(coordinates) == len(op.results) == 1:
        return replace_with_value(op, coordinates[0], rewriter)
    if any(get_constant_integer(value) is None for value in coordinates) or op.get_values("basis"):
        return False
    results = [index.offset for index in evaluate_index_op(op, get_unexpanded_index) or []]
    if not results or any(abs(number) >= 1 << 63 for number in results):
        return False
    rewriter.replace(op, [build.create_constant(Builder.create_before(op), number) for number in results])
    return True


@LINEARIZE_PATTERNS.register(_DELINEARIZE)
def drop_unit_results(op: Op, rewriter: Rewriter) -> bool:
    """Drop the results of unit size, except the outermost, which is not bounded by the basis."""
    basis = _get_padded_basis(op)
    remaining_positions = [position for position, size in enumerate(basis) if position == 0 or size != 1]
    if len(remaining_positions) == len(basis):
        return False
    builder = Builder.create_before(op)
    operands = {
        "index": op.get_mixed_values("index"),
        "basis": [size for position in remaining_positions if (size := basis[position]) is not None],
    }
    results = dict(
        zip(remaining_positions, builder.create(_DELINEARIZE, operands, [INDEX] * len(remaining_positions)).results)
    )
    zero = build.create_constant(builder, 0)
    rewriter.replace(op, [results.get(position, zero) for position in range(len(basis))])
    return True


@LINEARIZE_PATTERNS.register(_LINEARIZE)
def drop_zero_coordinates(op: Op, rewriter: Rewriter) -> bool:
    """Drop a coordinate that is provably zero, if it is the outermost or has unit size."""
    pairs = list(zip(op.get_values("indices"), _get_padded_basis(op)))
    remaining_pairs = [
        (value, size)
        for position, (value, size) in enumerate(pairs)
        if not ((position == 0 or size == 1) and _is_in_range(value, 1))
    ]
    if not remaining_pairs:
        return replace_with_value(op, build.create_constant(Builder.create_before(op), 0), rewriter)
    basis = [size for _, size in remaining_pairs if size is not None]
    return try_update_op(op, {"indices": [value for value, _ in remaining_pairs], "basis": basis})


@LINEARIZE_PATTERNS.register(_DELINEARIZE)
def fold_delinearize_of_linearize(op: Op, rewriter: Rewriter) -> bool:
    linearize = get_defining_op(op.get_operand("index"), _LINEARIZE)
    if linearize is None or not are_equal_indices(_get_inner_basis(op), _get_inner_basis(linearize)):
        return False
    if not all(map(_is_in_range, linearize.get_values("indices")[1:], _get_inner_basis(linearize))):
        return False
    rewriter.replace(op, linearize.get_values("indices"))
    return True


@LINEARIZE_PATTERNS.register(_LINEARIZE)
def fold_linearize_of_delinearize(op: Op, rewriter: Rewriter) -> bool:
    delinearize = get_defining_op(op.get_values("indices")[0], _DELINEARIZE)
    if delinearize is None or list(op.get_values("indices")) != delinearize.results:
        return False
    return are_equal_indices(_get_inner_basis(op), _get_inner_basis(delinearize)) and replace_with_value(
        op, delinearize.get_operand("index"), rewriter
    )
