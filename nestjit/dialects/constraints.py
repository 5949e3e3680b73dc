"""Type and attribute constraints, named after those of MLIR's ODS, and the helpers that verifiers fail with."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from nestjit.ir.affine import AffineMap, IntegerSet
from nestjit.ir.attributes import DenseArray, DenseElements, Dictionary, FloatAttr, IntegerAttr, SymbolRef, UnitAttr
from nestjit.ir.core import Value
from nestjit.ir.types import (
    I1,
    I64,
    FloatType,
    FunctionType,
    IndexType,
    IntegerType,
    MemRefType,
    ScalarType,
    ShapedType,
    TensorType,
    Type,
    UnrankedMemRefType,
    UnrankedTensorType,
    VectorType,
)
from nestjit.support.text import shorten_text


class VerificationFailure(Exception):
    """An op failed verification. The handler prefixes the message with the op's name and adds its location."""


def require(condition: object, message: str, *arguments: object) -> None:
    """Raise `VerificationFailure` unless `condition` is true.

    `message` is formatted with `arguments` only on failure, since printing types is much slower than checking them.
    """
    if not condition:
        raise VerificationFailure(message.format(*map(_format_argument, arguments)))


def _format_argument(argument: object) -> str:
    if isinstance(argument, list | tuple):
        return f"({', '.join(map(_format_argument, argument))})"
    return "?" if argument is None else shorten_text(str(argument), 300)


def get_types(values: Iterable[Value]) -> list[Type]:
    return [value.type for value in values]


def require_types(values: Iterable[Value], expected: Iterable[Type], role: str) -> None:
    actual_types, expected_types = get_types(values), list(expected)
    require(actual_types == expected_types, "expected {} of types {}, but got {}", role, expected_types, actual_types)


@dataclass(frozen=True, slots=True)
class Constraint:
    description: str
    accepts: Callable[[Any], bool]

    def __or__(self, other: Constraint) -> Constraint:
        return Constraint(
            f"{self.description} or {other.description}", lambda value: self.accepts(value) or other.accepts(value)
        )


def instance_of(description: str, class_: type) -> Constraint:
    return Constraint(description, lambda value: isinstance(value, class_))


def scalar_or_tensor_of(scalar_constraint: Constraint) -> Constraint:
    return Constraint(
        f"{scalar_constraint.description}, or a tensor or vector thereof",
        lambda type_: scalar_constraint.accepts(type_.element if isinstance(type_, TensorType | VectorType) else type_),
    )


def array_attr_of(element_constraint: Constraint) -> Constraint:
    return Constraint(
        f"an array in which each element is {element_constraint.description}",
        lambda value: isinstance(value, tuple) and all(map(element_constraint.accepts, value)),
    )


def integer_attr(
    type_: ScalarType, description: str = "an integer", predicate: Callable[[int], bool] = lambda _: True
) -> Constraint:
    return Constraint(
        f"{description} of type {type_}",
        lambda value: isinstance(value, IntegerAttr) and value.type == type_ and predicate(value.value),
    )


def positive_attr(type_: ScalarType) -> Constraint:
    return integer_attr(type_, "a positive integer", lambda value: value > 0)


def power_of_two_attr(type_: ScalarType) -> Constraint:
    return integer_attr(type_, "a power of two", lambda value: value > 0 and value.bit_count() == 1)


def dense_array_attr(element: ScalarType) -> Constraint:
    return Constraint(f"an array<{element}>", lambda value: isinstance(value, DenseArray) and value.type == element)


ANY = Constraint("any type or attribute", lambda _: True)

INDEX_TYPE = instance_of("an index", IndexType)
I1_TYPE = Constraint("an i1", lambda value: value == I1)
ANY_FLOAT = instance_of("a float", FloatType)
SIGNLESS_INTEGER = Constraint(
    "a signless integer", lambda value: isinstance(value, IntegerType) and not value.signedness
)
INTEGER_OR_INDEX = SIGNLESS_INTEGER | INDEX_TYPE
ANY_SCALAR = instance_of("a scalar", ScalarType)
ANY_TENSOR = instance_of("a tensor", TensorType)
ANY_MEMREF = instance_of("a memref", MemRefType)
TENSOR_OF_ANY_RANK = Constraint("a tensor", lambda type_: isinstance(type_, TensorType | UnrankedTensorType))
MEMREF_OF_ANY_RANK = Constraint("a memref", lambda type_: isinstance(type_, MemRefType | UnrankedMemRefType))
ANY_SHAPED = instance_of("a tensor or memref", ShapedType)

UNIT_ATTR = instance_of("a unit attribute", UnitAttr)
BOOL_ATTR = instance_of("a bool attribute", bool)
STR_ATTR = instance_of("a string", str)
I64_ATTR = integer_attr(I64)
NON_NEGATIVE_I64_ATTR = integer_attr(I64, "a non-negative integer", lambda value: value >= 0)
POSITIVE_I64_ATTR = positive_attr(I64)
POWER_OF_TWO_I64_ATTR = power_of_two_attr(I64)
TYPED_ATTR = Constraint(
    "a bool, integer, float or dense elements attribute",
    lambda value: isinstance(value, bool | IntegerAttr | FloatAttr | DenseElements),
)
DENSE_I64_ARRAY_ATTR = dense_array_attr(I64)
I64_ARRAY_ATTR = array_attr_of(I64_ATTR)
ARRAY_ATTR = instance_of("an array", tuple)
DICTIONARY_ATTR = instance_of("a dictionary", Dictionary)
AFFINE_MAP_ATTR = instance_of("an affine map", AffineMap)
INTEGER_SET_ATTR = instance_of("an affine set", IntegerSet)
FLAT_SYMBOL_REF_ATTR = Constraint(
    "a flat symbol reference such as @name", lambda value: isinstance(value, SymbolRef) and not value.nested
)
TYPE_ATTR = instance_of("a type", Type)
FUNCTION_TYPE_ATTR = instance_of("a function type", FunctionType)
INTEGER_ELEMENTS_ATTR = Constraint(
    "dense integers of rank 1",
    lambda value: (
        isinstance(value, DenseElements)
        and value.type.rank == 1
        and SIGNLESS_INTEGER.accepts(value.type.element)
        and not value.resource
    ),
)
