"""Builders of AST nodes, and the scope that generates unique names and records their ranges."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import lru_cache

from nestjit.ir.index import ONE, ZERO, Index, IndexLike, Symbol, maximum
from nestjit.ir.types import FloatType, ScalarType
from nestjit.loop_ir.ast import (
    AllLanes,
    Apply,
    Axis,
    Body,
    BooleanOp,
    Broadcast,
    Compare,
    Condition,
    Constant,
    Expr,
    For,
    If,
    Origin,
    Statement,
    Variable,
    VectorType,
)
from nestjit.loop_ir.primitives import infer_result_type
from nestjit.loop_ir.ranges import MAX_ELEMENT_COUNT, SymbolRanges

TRUE, FALSE = BooleanOp("and", ()), BooleanOp("or", ())


@lru_cache(maxsize=4096)
def get_stem(hint: str) -> str:
    return "_".join(re.findall("[A-Za-z]+", hint))[:24] or "t"


class Scope:
    """The unique names of one program, with their ranges and buffer properties."""

    def __init__(self) -> None:
        self.bounds = SymbolRanges()
        self.aliased_buffers: set[Symbol] = set()
        """The buffers that may alias another buffer."""
        self.constant_buffers: set[Symbol] = set()
        """The buffers whose contents are the same in every call."""
        self.memoized_buffers: set[Symbol] = set()
        """The buffers that the first call fills from constants, and the flags that record it."""
        self.result_bytes: dict[Symbol, Index] = {}
        """The size of each buffer that is returned to the caller."""
        self._stem_counts: Counter[str] = Counter()

    def create_disjoint_scope(self) -> Scope:
        """Return a scope without facts, whose names differ from those that this one has created so far."""
        scope = Scope()
        scope._stem_counts = self._stem_counts.copy()
        return scope

    def create_name(self, hint: str | None) -> str:
        """Return a unique name: the letters of `hint`, and a numeric suffix that avoids keywords and prelude names."""
        stem = get_stem(hint or "")
        self._stem_counts[stem] += 1
        return f"{stem}_{self._stem_counts[stem] - 1}"

    def create_symbol(self, hint: str | None, lower: IndexLike | None = None, upper: IndexLike | None = None) -> Symbol:
        symbol = Symbol(self.create_name(hint))
        self.bounds.declare_symbol(symbol, lower, upper)
        return symbol

    def copy_name(self, name: Symbol | Variable) -> Symbol | Variable:
        """Return a unique name like `name`, which may be of another scope. It has no range."""
        if isinstance(name, Variable):
            return self.create_variable(name.name, name.type)
        return Symbol(self.create_name(name.text))

    def create_variable(self, hint: str | None, type_: VectorType) -> Variable:
        return Variable(self.create_name(hint), type_)

    def create_axis(self, hint: str | None, extent: Index) -> Axis:
        return Axis(self.create_symbol(hint, 0, extent - 1), extent)

    def create_induction_variable(self, hint: str | None, start: Index, stop: Index, step: Index) -> Symbol:
        symbol = Symbol(self.create_name(hint))
        self.bounds.declare_induction_variable(symbol, start, stop, step)
        return symbol

    def build_less_equal(self, lhs: IndexLike, rhs: IndexLike) -> Condition:
        """Return the condition `lhs <= rhs`, folded to `TRUE` or `FALSE` if that can be proved."""
        lhs, rhs = Index.from_value(lhs), Index.from_value(rhs)
        if self.bounds.can_prove_le(lhs, rhs):
            return TRUE
        if self.bounds.can_prove_le(rhs + 1, lhs):
            return FALSE
        is_successor = lhs.offset == 1 and lhs.constant is None  # `x + 1` could overflow
        return Compare("<", lhs - 1, rhs) if is_successor else Compare("<=", lhs, rhs)

    def build_equal(self, lhs: IndexLike, rhs: IndexLike) -> Condition:
        lhs, rhs = Index.from_value(lhs), Index.from_value(rhs)
        if self.bounds.can_prove_equal(lhs, rhs):
            return TRUE
        return FALSE if (lhs - rhs).constant is not None else Compare("==", lhs, rhs)


def _build_boolean_op(identity: BooleanOp, absorbing: BooleanOp, conditions: Iterable[Condition]) -> Condition:
    operands = tuple(dict.fromkeys(condition for condition in conditions if condition != identity))
    return (
        absorbing
        if absorbing in operands
        else operands[0]
        if len(operands) == 1
        else BooleanOp(identity.kind, operands)
    )


def build_and(conditions: Iterable[Condition]) -> Condition:
    return _build_boolean_op(TRUE, FALSE, conditions)


def build_or(conditions: Iterable[Condition]) -> Condition:
    return _build_boolean_op(FALSE, TRUE, conditions)


def build_element_count_check(scope: Scope, sizes: Sequence[Index]) -> Condition:
    """Return an overflow-free condition that the product of the nonzero `sizes` is at most `MAX_ELEMENT_COUNT`."""
    capacity, conditions = Index.from_value(MAX_ELEMENT_COUNT), []
    for size in sizes:
        conditions.append(scope.build_less_equal(size, capacity))
        capacity //= maximum(size, 1)
    return build_and(conditions)


def to_condition(value: Expr) -> Condition:
    if isinstance(value, Constant) and isinstance(value.value, Index) and value.value.constant is not None:
        return TRUE if value.value.constant else FALSE
    return AllLanes(value)


def build_if(condition: Condition, then_body: Sequence[Statement], else_body: Sequence[Statement] = ()) -> Body:
    if condition in (TRUE, FALSE):
        return tuple(then_body if condition == TRUE else else_body)
    return (If(condition, tuple(then_body), tuple(else_body)),)


def build_loops(axes: Sequence[Axis], body: Sequence[Statement], origin: Origin | None = None) -> Body:
    nest = tuple(body)
    for axis in reversed(axes):
        nest = (For(axis.induction_variable, ZERO, axis.extent, ONE, nest, origin),)
    return nest


def build_constant(element_type: ScalarType, value: IndexLike | float) -> Constant:
    if isinstance(element_type, FloatType):
        assert not isinstance(value, Index)
        return Constant(VectorType(element_type), float(value))
    return Constant(VectorType(element_type), value if isinstance(value, Index) else Index.from_value(int(value)))


def build_apply(primitive: str, *operands: Expr, target_type: ScalarType | None = None) -> Apply:
    """Apply `primitive` to the broadcast `operands`. `target_type` is the result element type of a conversion."""
    element_type = target_type or infer_result_type(primitive, [operand.type.element_type for operand in operands])
    row_count, lane_count = (
        max(operand.type.row_count for operand in operands),
        max(operand.type.lane_count for operand in operands),
    )
    return Apply(primitive, operands, VectorType(element_type, row_count, lane_count))


def build_broadcast(value: Expr, type_: VectorType) -> Expr:
    return value if value.type == type_ else Broadcast(value, type_)


def convert_float(value: Expr, element_type: ScalarType) -> Expr:
    """Convert between a stored type and its accumulator type. An i1 counts as the number 0 or 1."""
    source_type = value.type.element_type
    if source_type == element_type:
        return value
    extension, truncation = ("extf", "truncf") if isinstance(element_type, FloatType) else ("extui", "trunci")
    primitive = extension if source_type.width < element_type.width else truncation
    return build_apply(primitive, value, target_type=element_type)
