"""The guard op, which records a run-time check in the IR so that no rewrite can drop it.

Guards exist only between `apply_schedule` and lowering. A guard has no results. With a constraint it raises unless the
constraint holds. Without one it only keeps its operands and its enclosing ops alive, with their run-time checks.
"""

from collections.abc import Callable
from dataclasses import dataclass
from enum import StrEnum, auto

from nestjit.analysis.effects import is_dead
from nestjit.analysis.indices import ValueDimension, get_symbol_value
from nestjit.ir.affine import AffineMap
from nestjit.ir.attributes import Attribute, IntegerAttr, as_integers
from nestjit.ir.builder import Builder
from nestjit.ir.core import Op, Value
from nestjit.ir.index import Index
from nestjit.ir.types import ShapedType

GUARD = "tensor.guard"
"""An unregistered op without syntax. Its dialect is in `RECURSIVE_EFFECT_DIALECTS`, so it has no memory effect."""


class Predicate(StrEnum):
    """What a constraint requires of its indices, and the error that a violation raises."""

    EQUAL = auto()
    """`(size, expected)`: they are equal. `ArgumentError`."""
    AT_MOST = auto()
    """`(size, capacity)`: `size <= capacity`. `ArgumentError`."""
    IN_RANGE = auto()
    """`(subscript, size, *trip_counts)`: `0 <= subscript < size`, or a trip count is zero. `ArgumentError`."""
    AT_LEAST = auto()
    """`(size, minimum)`: `size >= minimum`. `ExecutionError`."""
    SLICE_IN_BOUNDS = auto()
    """`(*offsets, *sizes, *strides, *source_sizes)`: the slice is within its source. `ExecutionError`."""


@dataclass(frozen=True)
class SizeConstraint:
    predicate: Predicate
    indices: tuple[Index, ...]
    message: str = ""
    """A format string that takes the leading indices."""


def create_guard(builder: Builder, constraint: SizeConstraint) -> Op:
    """Create a guard. An operand is an index value, or a shaped value of which one dimension's size is used."""
    symbols = sorted({symbol for index in constraint.indices for symbol in index.symbols})
    dimensions = (
        symbol.definition.dimension if isinstance(symbol.definition, ValueDimension) else 0 for symbol in symbols
    )
    attributes: dict[str, Attribute] = {
        "predicate": constraint.predicate.value,
        "map": AffineMap.from_indices(constraint.indices, [], symbols),
        "dimensions": tuple(map(IntegerAttr, dimensions)),
        "message": constraint.message,
    }
    return builder.create(GUARD, {"operands": [get_symbol_value(symbol) for symbol in symbols]}, [], attributes)


def has_constraint(op: Op) -> bool:
    return op.name == GUARD and "predicate" in op.attributes


def get_operand_dimensions(guard: Op) -> list[tuple[Value, int | None]]:
    """Return each operand of `guard` with the dimension whose size is used, or with None if it is an index."""
    pairs = zip(guard.get_values("operands"), as_integers(guard.attributes["dimensions"]), strict=True)
    return [(value, dimension if isinstance(value.type, ShapedType) else None) for value, dimension in pairs]


def get_constraint(guard: Op, evaluate: Callable[[Value, int | None], Index]) -> SizeConstraint:
    """Return the constraint of `guard`, with `evaluate(value, dimension)` substituted for each operand."""
    indices = guard.get_attribute("map", AffineMap).apply([evaluate(*pair) for pair in get_operand_dimensions(guard)])
    return SizeConstraint(
        Predicate(guard.get_attribute("predicate", str)), tuple(indices), guard.get_attribute("message", str)
    )


def contains_guard(op: Op) -> bool:
    """Return whether `op` or an op nested in it is a guard."""
    return any(nested_op.name == GUARD for nested_op in op.walk())


def is_removable(op: Op) -> bool:
    return is_dead(op) and not contains_guard(op)
