"""Dropping poison-generating flags from ops that a rewrite gives new operand values."""

from collections.abc import Iterable

from nestjit.dialects import get_property
from nestjit.dialects.scalar import FASTMATH_FLAGS, get_fastmath_flags
from nestjit.ir.attributes import DialectAttr
from nestjit.ir.core import Op

_INTEGER_FLAG_ATTRIBUTES = ("overflowFlags", "isExact", "nonNeg")
_POISON_FASTMATH_FLAGS = frozenset({"nnan", "ninf"})
_SELECTING_COMBINERS = ("arith.maximumf", "arith.minimumf", "arith.maxnumf", "arith.minnumf")
"""These return one of their operands, so every order sees the same set of values."""


def drop_poison_flags(op: Op) -> None:
    """Remove nsw, nuw, exact, nneg, nnan and ninf from `op`. Flags that only permit rewrites, such as reassoc, stay."""
    for name in _INTEGER_FLAG_ATTRIBUTES:
        if get_property(op, name) is not None:
            del op.attributes[name]
    if (flags := get_fastmath_flags(op)) & _POISON_FASTMATH_FLAGS:
        del op.attributes["fastmath"]
        if remaining_flags := [flag for flag in FASTMATH_FLAGS if flag in flags - _POISON_FASTMATH_FLAGS]:
            op.attributes["fastmath"] = DialectAttr("arith.fastmath", ",".join(remaining_flags))


def drop_reassociated_flags(op: Op, outputs: Iterable[int]) -> None:
    """Update the combiners of `outputs` of the structured `op`, whose terms are now reduced in another order.

    A new intermediate result may overflow although none did in the original order.
    """
    for output in outputs:
        combiner = op.body.terminator.operands[output].producer
        if combiner is not None and combiner.name not in _SELECTING_COMBINERS:
            drop_poison_flags(combiner)
