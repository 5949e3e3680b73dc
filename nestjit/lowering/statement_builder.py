"""Emitting the statements and run-time checks of a function, and tracking the conditions that the checks establish."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from nestjit.ir.core import Op
from nestjit.ir.errors import ArgumentError, ExecutionError, NestjitError
from nestjit.ir.index import ZERO, Index, IndexLike, Monomial, Symbol
from nestjit.loop_ir.ast import Check, Compare, Condition, ErrorSpec, Let, Statement
from nestjit.loop_ir.builder import TRUE, build_and, build_element_count_check
from nestjit.loop_ir.ranges import MAX_ELEMENT_COUNT
from nestjit.lowering.interface import Linkage


@dataclass
class _PathConditions:
    """The conditions that the preceding statements establish. They hold until the end of the current region."""

    checked_conditions: set[Condition] = field(default_factory=set)
    equalities: dict[Symbol, Index] = field(default_factory=dict)
    element_counts: set[Monomial] = field(default_factory=set)
    materialized_indices: dict[Index, Index] = field(default_factory=dict)

    def copy(self) -> _PathConditions:
        return _PathConditions(
            set(self.checked_conditions),
            dict(self.equalities),
            set(self.element_counts),
            dict(self.materialized_indices),
        )


class StatementBuilder:
    def __init__(self, linkage: Linkage) -> None:
        self.linkage, self.scope = linkage, linkage.scope
        self.statements: list[Statement] = []
        self.top_level_statements = self.statements
        """The function's top-level statements. One that a region appends here executes before the region's op."""
        self.region_depth = 0
        self._path_conditions = _PathConditions()

    def emit(self, *statements: Statement) -> None:
        self.statements += statements

    @contextmanager
    def enter_region(self, statements: list[Statement] | None = None) -> Iterator[list[Statement]]:
        """Collect the statements of a region. The conditions that its checks establish are discarded on exit."""
        outer_state = self.statements, self._path_conditions
        self.statements, self._path_conditions = [] if statements is None else statements, self._path_conditions.copy()
        self.region_depth += 1
        yield self.statements
        self.region_depth -= 1
        self.statements, self._path_conditions = outer_state

    def substitute_equalities(self, index: Index) -> Index:
        """Return `index` with each size replaced by the representative of the sizes that were checked to equal it."""
        return index.substitute(self._path_conditions.equalities)

    # Overflow: see `nestjit.loop_ir.ranges`

    def is_overflow_free(self, index: Index) -> bool:
        return all(self.scope.bounds.prove_int64_bounds(index, self._path_conditions.element_counts))

    def wrap_index(self, index: Index) -> Index:
        """Return `index` if it cannot overflow, or else a symbol for its wrapped 64-bit value."""
        return index if self.is_overflow_free(index) else self._materialize_index(index, "wrapped")

    def wrap_operands(self, index: Index) -> Index:
        """Return `index` with `wrap_index` applied to the operands of each division, minimum and maximum."""
        if not any(atom.operands for atom in index.atoms):
            return index
        return index.map_atoms(
            lambda atom: atom.with_operands([self.wrap_index(self.wrap_operands(operand)) for operand in atom.operands])
        )

    def _materialize_index(self, index: Index, name_hint: str | None) -> Index:
        if index not in self._path_conditions.materialized_indices:
            # Overflow makes a value smaller and underflow makes it larger, so each preserves one bound.
            has_no_underflow, has_no_overflow = self.scope.bounds.prove_int64_bounds(
                index, self._path_conditions.element_counts
            )
            lower, upper = self._compute_bounds(index)
            symbol = self.scope.create_symbol(
                name_hint, lower if has_no_overflow else None, upper if has_no_underflow else None
            )
            symbol.definition, self._path_conditions.materialized_indices[index] = index, symbol.index
            self.emit(Let(symbol, index))
        return self._path_conditions.materialized_indices[index]

    def _compute_bounds(self, index: Index) -> tuple[IndexLike | None, IndexLike | None]:
        """Return the bounds of `index`: constants if it uses materialized indices, so that proofs skip the chain."""
        if all(symbol.definition is None for symbol in index.symbols):
            return index, index
        negated_lower, upper = map(self.scope.bounds.compute_upper_bound, (-index, index))
        return None if negated_lower is None else -negated_lower, upper

    def record_array_shape(self, sizes: Sequence[Index]) -> None:
        """Record that `sizes` are the shape of an addressable array, so that their product cannot overflow."""
        if len(atoms := tuple(atom for size in sizes if (atom := size.atom))) > 1:
            self._path_conditions.element_counts.add(atoms)

    # Checks

    def emit_check(
        self, condition: Condition, op: Op, message: str, *values: Index, error: type[NestjitError] = ExecutionError
    ) -> None:
        self._add_check(Check(condition, ErrorSpec(error, message, op.location), values))

    def check_subscript(
        self, index: Index, size: Index, op: Op, message: str, error: type[NestjitError] = ExecutionError
    ) -> None:
        condition = build_and([self.scope.build_less_equal(0, index), self.scope.build_less_equal(index + 1, size)])
        if condition != TRUE and not (
            self.is_overflow_free(index) and self.is_overflow_free(index + 1)
        ):  # overflow invalidates a partial proof
            condition = build_and([Compare("<=", ZERO, index), Compare("<", index, size)])
        self._add_check(Check(condition, ErrorSpec(error, message, op.location), (index, size), is_bounds_check=True))

    def _add_check(self, check: Check) -> None:
        if check.condition != TRUE and check.condition not in self._path_conditions.checked_conditions:
            self._path_conditions.checked_conditions.add(check.condition)
            self.emit(check)

    def require_equal(self, size: Index, expected: Index, op: Op, message: str) -> None:
        """Check that `size` equals `expected`, and substitute one for the other in later expressions."""
        size, expected = self.substitute_equalities(size), self.substitute_equalities(expected)
        self.emit_check(self.scope.build_equal(size, expected), op, message, size, expected, error=ArgumentError)
        for replaced, replacement in ((size, expected), (expected, size)):
            # Substitute only argument sizes: proofs depend on the range of an induction variable or a tile size.
            are_argument_sizes = all(
                symbol in self.linkage.argument_sizes for symbol in replaced.symbols | replacement.symbols
            )
            if isinstance(replaced.atom, Symbol) and are_argument_sizes and replaced.atom not in replacement.symbols:
                equalities = {
                    key: value.substitute({replaced.atom: replacement})
                    for key, value in self._path_conditions.equalities.items()
                }
                self._path_conditions.equalities = {**equalities, replaced.atom: replacement}
                return

    def check_sizes(self, sizes: Iterable[Index], op: Op) -> tuple[Index, ...]:
        wrapped_sizes = tuple(map(self.wrap_index, sizes))
        for size in wrapped_sizes:
            self.emit_check(self.scope.build_less_equal(0, size), op, "expected a non-negative size, got {}", size)
        return wrapped_sizes

    def require_element_count(self, sizes: Sequence[Index], op: Op, error: type[NestjitError] = ExecutionError) -> None:
        """Check that an array of shape `sizes` is addressable, so that the product of `sizes` cannot overflow."""
        message = f"cannot allocate more than {MAX_ELEMENT_COUNT:,} elements"
        self.emit_check(build_element_count_check(self.scope, sizes), op, message, error=error)
        self.record_array_shape(sizes)
