"""A common view of `scf.for` and `affine.for`."""

from collections.abc import Sequence
from dataclasses import dataclass

from nestjit.analysis.affine_scope import is_affine_symbol
from nestjit.analysis.indices import (
    compute_bounds,
    expand_index,
    get_affine_for_range,
    get_extremum_operands,
    get_symbol_value,
    get_unexpanded_index,
)
from nestjit.analysis.loops import RANGE_OPERAND_GROUPS, get_carried_arguments, get_induction_variables
from nestjit.dialects import Trait, has_trait
from nestjit.ir.attributes import IntegerAttr
from nestjit.ir.builder import Builder
from nestjit.ir.core import Block, Op, Value
from nestjit.ir.errors import UnsupportedError
from nestjit.ir.index import Extremum, Index, IndexLike
from nestjit.ir.types import INDEX
from nestjit.transforms import build
from nestjit.transforms.rewrite_utils import move_body
from nestjit.transforms.rewriter import Rewriter, fail_match

MAX_CLONED_OPS = 20_000
"""The limit on ops cloned by all unrolling and peeling in one script. Code size is exponential in the nest depth."""


def _get_bound_index(value: Value) -> Index:
    return expand_index(value) if value.type == INDEX else get_unexpanded_index(value)


@dataclass(frozen=True)
class CountedLoop:
    """A loop, and a snapshot of its bounds and step."""

    op: Op
    lower: Index
    upper: Index
    step: Index

    @staticmethod
    def from_op(op: Op) -> CountedLoop:
        if not has_trait(op, Trait.COUNTED_LOOP):
            fail_match(op, "it is not an scf.for or an affine.for")
        if op.name == "affine.for":
            return CountedLoop(op, *get_affine_for_range(op, get_unexpanded_index))
        lower, upper, step = (_get_bound_index(op.get_operand(group)) for group in RANGE_OPERAND_GROUPS)
        are_non_negative = all(bound.constant is not None and bound.constant >= 0 for bound in (lower, upper, step))
        if "unsignedCmp" in op.attributes and not are_non_negative:
            fail_match(op, "it has unsignedCmp, and its bounds and step are not all non-negative constants")
        if step.constant is not None and step.constant <= 0:
            fail_match(op, f"expected a positive step, got {step.constant}")
        return CountedLoop(op, lower, upper, step)

    @property
    def is_affine(self) -> bool:
        return self.op.name == "affine.for"

    @property
    def induction_variable(self) -> Value:
        return self.op.body.arguments[0]

    @property
    def iter_args(self) -> list[Value]:
        return get_carried_arguments(self.op)

    @property
    def inits(self) -> tuple[Value, ...]:
        return self.op.get_values("inits")

    @property
    def trip_count(self) -> Index:
        """The trip count. It is negative if the upper bound is at least one step below the lower bound."""
        return (self.upper - self.lower).ceildiv(self.step)

    @property
    def has_min_max_bound(self) -> bool:
        return isinstance(self.lower.atom, Extremum) or isinstance(self.upper.atom, Extremum)

    def is_provably_at_most(self, lhs: IndexLike, rhs: IndexLike) -> bool:
        """Return whether `lhs <= rhs` is provable, for indices over the symbols of the bounds and step."""
        return compute_bounds([self.lower, self.upper, self.step]).can_prove_le(lhs, rhs)

    def has_bounds_varying_in(self, outer_loop: Op) -> bool:
        """Return whether the bounds or the step may differ between iterations of `outer_loop`."""
        symbols = self.lower.symbols | self.upper.symbols | self.step.symbols
        return any(outer_loop.defines(get_symbol_value(symbol)) for symbol in symbols)

    def check_affine_bounds(self) -> None:
        """Raise `TransformError` if this is an `affine.for` whose trip count is not a valid affine bound."""
        values = map(get_symbol_value, self.trip_count.symbols)
        if self.is_affine and self.has_min_max_bound and not all(map(is_affine_symbol, values)):
            fail_match(self.op, "a bound is a minimum or maximum that depends on an outer loop")

    def reserve_clones(self, clone_count: int, rewriter: Rewriter) -> None:
        """Count `clone_count` clones of the loop against `MAX_CLONED_OPS`, before any is created."""
        op_count = rewriter.cloned_op_count + clone_count * sum(1 for _ in self.op.walk())
        if op_count > MAX_CLONED_OPS:
            reason = f"unrolling and peeling would clone {op_count:,} ops in total, and the limit is {MAX_CLONED_OPS:,}"
            raise UnsupportedError(f"{self.op.name}: {reason}", self.op.location)
        rewriter.cloned_op_count = op_count

    def set_bounds(self, **bounds: Index) -> None:
        """Set any of `lower`, `upper` and `step`."""
        builder = Builder.create_before(self.op)
        for name, bound in bounds.items():
            if not self.is_affine:
                self.op.set_operands(**{name: self.materialize_index(builder, bound)})
            elif name == "step":
                self.op.attributes["step"] = IntegerAttr(bound.offset, INDEX)
            else:
                bound_exprs = get_extremum_operands(bound, "max" if name == "lower" else "min")
                self.op.attributes[f"{name}BoundMap"], operands = build.build_affine_map(builder, bound_exprs)
                self.op.set_operands(**{name: operands})

    def materialize_index(self, builder: Builder, index: Index) -> Value:
        """Materialize `index` in the type of the induction variable."""
        type_ = self.induction_variable.type
        if index.constant is not None:
            return build.create_constant(builder, index.offset, type_)
        value = build.materialize_value(builder, index)
        return value if type_ == INDEX else build.create_scalar_op(builder, "arith.index_cast", value, type_=type_)

    def append_clone(self) -> CountedLoop:
        """Insert a clone after the loop, with the results of the loop as its initial values."""
        clone = Builder.create_after(self.op).insert(self.op.clone())
        for result, clone_result in zip(self.op.results, clone.results):
            result.replace_uses(clone_result)
        clone.set_operands(inits=self.op.results)
        return CountedLoop(clone, self.lower, self.upper, self.step)


def clone_without_body(loop: Op, inits: Sequence[Value], mapping: dict[Value, Value] | None = None) -> Op:
    """Return a detached clone of `loop` with the initial values `inits` and an empty body."""
    body = Block(value.type for value in [*get_induction_variables(loop), *inits])
    types = [init.type for init in inits]
    clone = Op(loop.name, {**loop.groups, "inits": inits}, types, loop.attributes, [body], loop.location)
    clone.remap_operands(mapping or {})
    return clone


def promote_if_single_iteration(op: Op, rewriter: Rewriter) -> bool:
    """Inline a loop with one iteration or erase a loop with none, and return whether `op` was replaced."""
    loop = CountedLoop.from_op(op)
    if loop.is_provably_at_most(loop.upper, loop.lower):
        rewriter.replace_results(op, None, loop.inits)
    elif loop.trip_count == 1:
        builder = Builder.create_before(op)
        start = build.materialize_value(builder, loop.lower) if loop.is_affine else op.get_operand("lower")
        rewriter.replace_results(op, None, move_body(builder, op.body, [start, *loop.inits]))
    else:
        return False
    return True
