"""The roles of the operands of a scan, scatter, sort or top-k, which are the same in both dialects."""

from collections.abc import Iterator
from dataclasses import dataclass

from nestjit.dialects.scalar import get_predicate, rounds_to_nearest_even
from nestjit.dialects.shaped import are_shapes_compatible
from nestjit.dialects.traits import Trait, has_trait
from nestjit.ir.attributes import as_integer, as_integers
from nestjit.ir.core import Op, Value
from nestjit.ir.types import BF16, F16, F32, F64, ScalarType

PARALLEL_ATTRIBUTE = "nestjit.parallel"
"""Marks a scan, scatter, sort or top-k that may use threads."""
INLINED_ATTRIBUTE = "nestjit.inlined"
"""Marks a producer whose elements the following scan, scatter, sort or top-k computes where it reads them."""

_WIDE_TYPES: dict[ScalarType, ScalarType] = {F16: F32, BF16: F32, F32: F64}


def get_operands(op: Op) -> tuple[Value, ...]:
    return op.get_values("inputs") + op.get_values("outputs")


def get_dimension(op: Op) -> int:
    """Return the dimension along which the scan, sort or top-k `op` operates."""
    return as_integer(op.attributes["dimension"])


def get_sorted_operands(sort: Op) -> tuple[Value, ...]:
    """Return the operands whose elements `sort` reads. Without inputs, it sorts its outputs in place."""
    return sort.get_values("inputs") or sort.get_values("outputs")


def find_scan_combiner(scan: Op) -> str | None:
    """Return the name of the arith op that is the whole body of `scan`, if it is associative and commutative."""
    *ops, terminator = scan.body
    if len(ops) != 1 or not has_trait(ops[0], Trait.REDUCTION_COMBINER) or terminator.operands != ops[0].results:
        return None
    dialect, _, name = ops[0].name.partition(".")
    has_both_arguments = set(ops[0].operands) == set(scan.body.arguments)
    return name if dialect == "arith" and has_both_arguments and rounds_to_nearest_even(ops[0]) else None


def find_float_ordering(op: Op) -> Op | None:
    """Return the `arith.cmpf` that the comparator of `op` yields, if it tests for less or greater.

    Such a test does not order NaN, so the sort or top-k `op` treats NaN as greater than every number.
    """
    comparison = op.body.terminator.operands[0].producer
    if comparison is None or comparison.name != "arith.cmpf" or comparison.parent is not op.body:
        return None
    return comparison if get_predicate(comparison)[1:] in ("lt", "le", "gt", "ge") else None


def get_scan_accumulator_type(combiner: str | None, element: ScalarType) -> ScalarType:
    """Return the type of the partial results. As in PyTorch, float sums and products use the next wider type."""
    return _WIDE_TYPES.get(element, element) if combiner in ("addf", "mulf") else element


@dataclass(frozen=True)
class ScatterOperands:
    """The leading dimensions of `updates` are the batch, and the others are a window of the last ones of `dest`.

    Each batch position has an index vector, which offsets the window along the dimensions in `dimension_map`.
    """

    updates: Value
    indices: Value
    mask: Value | None
    dest: Value
    dimension_map: tuple[int, ...]
    batch_rank: int

    @staticmethod
    def from_op(op: Op) -> ScatterOperands:
        (updates, indices, *masks), dest = op.get_values("inputs"), op.get_operand("outputs")
        dimension_map, index_shape = as_integers(op.attributes["dimension_map"]), indices.shaped_type.shape
        # IREE has no windows along indexed dimensions. Its earlier releases had the one batch dimension of tm_tensor.
        batch_rank = updates.shaped_type.rank - dest.shaped_type.rank + len(dimension_map)
        is_batched = (
            op.name.startswith("iree_linalg_ext.")
            and batch_rank >= 0
            and len(index_shape) - batch_rank in (0, 1)
            and are_shapes_compatible(index_shape[:batch_rank], updates.shaped_type.shape[:batch_rank])
        )
        mask = masks[0] if masks else None
        return ScatterOperands(updates, indices, mask, dest, dimension_map, batch_rank if is_batched else 1)

    @property
    def has_depth_dimension(self) -> bool:
        """Whether the index vectors are the last dimension of `indices`. Otherwise each is one element."""
        return self.indices.shaped_type.rank > self.batch_rank

    @property
    def window_dimensions(self) -> range:
        """The dimension of `dest` for each window dimension of `updates`."""
        rank = self.dest.shaped_type.rank
        return range(rank - self.updates.shaped_type.rank + self.batch_rank, rank)


type OperandDimension = tuple[int, int]
"""A position in `get_operands`, and a dimension of that operand."""


def iter_equal_dimensions(op: Op) -> Iterator[tuple[OperandDimension, OperandDimension]]:
    """Yield the pairs of dimensions whose sizes `op` requires to be equal."""
    operands = get_operands(op)
    dimensions, input_count = range(operands[0].shaped_type.rank), len(op.get_values("inputs"))
    if has_trait(op, Trait.SCATTER):
        batch_dimensions = range(ScatterOperands.from_op(op).batch_rank)
        yield from (((position, dim), (0, dim)) for position in range(1, input_count) for dim in batch_dimensions)
    elif has_trait(op, Trait.SCAN):
        yield from (((1, dim), (0, dim)) for dim in dimensions)
        row_dimensions = (dim for dim in dimensions if dim != get_dimension(op))
        yield from (((2, accumulator_dim), (0, dim)) for accumulator_dim, dim in enumerate(row_dimensions))
    else:
        for position in range(1, len(operands)):
            for dim in dimensions:
                is_selected = has_trait(op, Trait.TOP_K) and position >= input_count and dim == get_dimension(op)
                yield (position, dim), (input_count if is_selected else 0, dim)


def format_size_mismatch(dimension: OperandDimension, expected: OperandDimension) -> str:
    """Return a message with a `{}` field for each of the two sizes."""
    names = [f"dimension {dim} of operand {position}" for position, dim in (dimension, expected)]
    return f"{names[0]} has size {{}}, but {names[1]} has size {{}}"
