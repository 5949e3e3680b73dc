"""Queries on the ops of the arith, math and index dialects."""

from nestjit.dialects.definition import get_property
from nestjit.dialects.traits import Trait, has_trait
from nestjit.ir.attributes import DialectAttr, FloatAttr, IntegerAttr, as_integer
from nestjit.ir.core import Op, Value

FLOAT_PREDICATES = (
    "false", "oeq", "ogt", "oge", "olt", "ole", "one", "ord", "ueq", "ugt", "uge", "ult", "ule", "une", "uno", "true",
)  # fmt: skip
INTEGER_PREDICATES = ("eq", "ne", "slt", "sle", "sgt", "sge", "ult", "ule", "ugt", "uge")
FASTMATH_FLAGS = ("reassoc", "nnan", "ninf", "nsz", "arcp", "contract", "afn")
ROUNDING_MODES = ("to_nearest_even", "downward", "upward", "toward_zero", "to_nearest_away")


def get_predicate(op: Op) -> str:
    """Return the predicate keyword of an arith.cmpf, arith.cmpi or index.cmp."""
    if op.name == "index.cmp":
        return str(op.get_attribute("pred", DialectAttr).body).split()[-1]
    return (FLOAT_PREDICATES if op.name == "arith.cmpf" else INTEGER_PREDICATES)[as_integer(op.attributes["predicate"])]


def get_rounding_mode(op: Op) -> str:
    """Return the rounding mode of `op`, which is `ROUNDING_MODES[0]` unless it specifies another."""
    mode = get_property(op, "roundingmode")
    return ROUNDING_MODES[0 if mode is None else as_integer(mode)]


def rounds_to_nearest_even(op: Op) -> bool:
    return get_rounding_mode(op) == ROUNDING_MODES[0]


def parse_flags(attribute: DialectAttr) -> frozenset[str]:
    return frozenset(flag.strip() for flag in (attribute.body or "").split(",")) - {"none"}


def get_fastmath_flags(op: Op) -> frozenset[str]:
    """Return the fastmath flags of `op`, with `fast` expanded to all flags."""
    attribute = get_property(op, "fastmath")
    flags = parse_flags(attribute) if isinstance(attribute, DialectAttr) else frozenset()
    return frozenset(FASTMATH_FLAGS) if "fast" in flags else flags


def get_constant_value(value: Value) -> int | float | bool | None:
    """Return the value of the scalar constant that defines `value`, or None."""
    op = value.producer
    attribute = op.attributes.get("value") if op is not None and has_trait(op, Trait.CONSTANT_LIKE) else None
    if isinstance(attribute, IntegerAttr | FloatAttr):
        return attribute.value
    return attribute if isinstance(attribute, bool) else None
