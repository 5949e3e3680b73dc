"""The type constraints and checks that the ops of the vector dialect share."""

from collections.abc import Iterable

from nestjit.dialects.constraints import ANY_SCALAR, Constraint, instance_of, require
from nestjit.ir.core import Value
from nestjit.ir.types import I1, Type, VectorType, get_lane_shape, get_lane_type

ANY_VECTOR = instance_of("a vector", VectorType)
SCALAR_OR_VECTOR = ANY_SCALAR | ANY_VECTOR
NON_ZERO_RANK_VECTOR = Constraint("a vector of rank 1 or more", lambda type_: bool(get_lane_shape(type_)))


def vector_of(element_constraint: Constraint) -> Constraint:
    return Constraint(
        f"a vector in which each element is {element_constraint.description}",
        lambda type_: isinstance(type_, VectorType) and element_constraint.accepts(type_.element),
    )


MASK = vector_of(Constraint("an i1", lambda type_: type_ == I1))


def check_same_lane_type(*values: Value) -> None:
    types = [value.type for value in values]
    require(len(set(map(get_lane_type, types))) == 1, "expected equal element types, but got {}", types)


def check_lane_shape(value: Value, expected_shape: Iterable[int], role: str) -> None:
    expected = tuple(expected_shape)
    require(get_lane_shape(value.type) == expected, "expected {} of shape {}, but got {}", role, expected, value.type)


def create_vector_or_scalar_type(shape: Iterable[int], element: Type) -> Type:
    """Return a vector type, or `element` if `shape` is empty."""
    sizes = tuple(shape)
    return VectorType(sizes, element) if sizes else element
