"""An abstract interpretation of scalar ops on the columns that a mask hides, for fixed values of the other loops."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto

from nestjit.ir.core import Op, Value
from nestjit.ir.types import BF16, F32, F64

MAX_MAGNITUDE = 2.0**126
"""A value whose bound is below this cannot have overflowed, even with rounding errors."""


class Kind(Enum):
    VARYING = auto()
    UNIFORM = auto()
    """The same in every masked column."""
    NEGATIVE_INFINITY = auto()
    """-inf in every masked column, or NaN in every one."""
    ZERO = auto()
    """A zero of either sign in every masked column, or NaN in every one."""


@dataclass(frozen=True)
class Fact:
    kind: Kind
    bound: float = math.inf
    """A bound on the magnitude. If it is finite, the value is not NaN."""
    bound_sources: tuple[Value, ...] = ()
    """The tensors that `bound` assumes to be bounded, which a run-time test must confirm."""
    constant: float | None = None

    @property
    def is_uniform(self) -> bool:
        return self.kind in (Kind.UNIFORM, Kind.NEGATIVE_INFINITY) or self.constant is not None

    @staticmethod
    def from_constant(constant: float) -> Fact:
        kind = {-math.inf: Kind.NEGATIVE_INFINITY, 0: Kind.ZERO}.get(constant, Kind.UNIFORM)
        return Fact(kind, math.inf if math.isnan(constant) else abs(constant), constant=constant)


def evaluate_op(op: Op, operands: Sequence[Fact], bounded_tensors: list[Value]) -> Fact:
    """Return the fact about the result of `op`, and add the tensors that its kind relies on to `bounded_tensors`."""
    name = op.name.partition(".")[2]
    if name == "select" and operands[0].constant is not None:
        return operands[1] if operands[0].constant else operands[2]
    kind = _infer_special_kind(name, operands, bounded_tensors)
    if kind is None:
        kind = Kind.UNIFORM if operands and all(operand.is_uniform for operand in operands) else Kind.VARYING
    bound = _infer_bound(name, operands) if op.result.type in (BF16, F32, F64) else math.inf
    sources = tuple(dict.fromkeys(source for operand in operands for source in operand.bound_sources))
    # Rounding keeps the sign of a constant, which is all that its users rely on besides its bound.
    is_cast_constant = name in ("extf", "truncf") and 2**-100 < bound < MAX_MAGNITUDE
    return Fact(
        kind, bound if bound < MAX_MAGNITUDE else math.inf, sources, operands[0].constant if is_cast_constant else None
    )


def _infer_special_kind(name: str, operands: Sequence[Fact], bounded_tensors: list[Value]) -> Kind | None:
    kinds = [operand.kind for operand in operands]
    if name in ("extf", "truncf"):
        return kinds[0]
    if name in ("exp", "exp2"):
        return Kind.ZERO if kinds[0] is Kind.NEGATIVE_INFINITY else None
    if name == "select":
        return kinds[1] if operands[0].is_uniform and kinds[1] is kinds[2] else None
    if name not in ("addf", "subf", "mulf", "divf"):
        return None
    for special, other in (operands, operands[::-1]) if name in ("addf", "mulf") else (operands,):
        is_absorbing = special.kind is (Kind.NEGATIVE_INFINITY if name in ("addf", "subf") else Kind.ZERO)
        is_scaled_infinity = special.kind is Kind.NEGATIVE_INFINITY and (other.constant or 0) > 0
        if is_scaled_infinity or (is_absorbing and other.is_uniform):
            return special.kind
        if is_absorbing and name != "divf" and other.bound < math.inf:
            bounded_tensors += other.bound_sources
            return special.kind
    return None


def _infer_bound(name: str, operands: Sequence[Fact]) -> float:
    """Return a bound, which may be NaN if there is none."""
    match name, operands:
        case "extf" | "truncf" | "negf", [operand]:
            return operand.bound
        case "addf" | "subf", [lhs, rhs]:
            return lhs.bound + rhs.bound
        case "mulf", [lhs, rhs]:
            return lhs.bound * rhs.bound
        case "divf", [lhs, Fact(constant=float(divisor))] if divisor:
            return lhs.bound / abs(divisor)
    return math.inf
