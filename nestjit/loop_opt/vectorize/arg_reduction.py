"""Vectorization of argmax and argmin reductions along the reduction axis.

Such a nest tracks an extremum, and its other outputs take a value from each iteration whose key replaces it. Only one
iteration affects the result: the first or the last whose key equals the final extremum. Two ordinary reductions find
that iteration, and the original body then runs for it alone. A row that the body's `SelectionRule` does not cover runs
in order.
"""

from dataclasses import dataclass, replace

from nestjit.dialects.structured import get_identity_element
from nestjit.ir.index import ONE, ZERO, Index, minimum
from nestjit.ir.types import I32, I64, FloatType
from nestjit.loop_ir.ast import (
    Access,
    Allocate,
    AsIndex,
    Assign,
    Axis,
    Body,
    Condition,
    Expr,
    Let,
    Load,
    Nest,
    Output,
    Store,
    VectorType,
)
from nestjit.loop_ir.builder import Scope, build_apply, build_constant, build_if, build_loops, build_or, to_condition
from nestjit.loop_ir.walk import find_nodes, substitute_names
from nestjit.loop_opt.blocking import IterationRange, build_blocked_loop
from nestjit.loop_opt.dataflow import Dataflow, get_backward_slice
from nestjit.loop_opt.scalar.scalar_loops import build_output_initialization
from nestjit.loop_opt.vectorize.plan import estimate_trip_count, get_constant_stride
from nestjit.loop_opt.vectorize.selection_rules import Occurrence, SelectionRule, match_selection_rule

_MIN_EXTENT = 32
_BLOCK_SIZE, _LARGE_BLOCK_SIZE = 512, 4096
"""Block sizes in iterations. Each block costs a horizontal reduction, and one block is read twice."""
_COMPARISONS = {
    "maximumf": "cmpf_og", "maxsi": "cmpi_sg", "maxui": "cmpi_ug",
    "minimumf": "cmpf_ol", "minsi": "cmpi_sl", "minui": "cmpi_ul",
}  # fmt: skip
"""The comparison of each combiner, without the final "t" or "e" that makes it strict or not."""
_NAN_IGNORING_COMBINERS = {"maximumf": "maxnumf", "minimumf": "minnumf"}


@dataclass(frozen=True)
class ArgReduction:
    nest: Nest
    axis: Axis
    rule: SelectionRule


def match_arg_reduction(nest: Nest, scope: Scope) -> ArgReduction | None:
    dataflow = Dataflow(nest)
    reduction_axes = {tuple(dataflow.get_reduction_axes(output)) for output in nest.outputs}
    if (
        len(reduction_axes) > 1
        or len(axes := reduction_axes.pop()) != 1
        or not all(isinstance(statement, Let) for statement in nest.body)
        or estimate_trip_count(axes[0].extent, scope) < _MIN_EXTENT
        or not (rule := match_selection_rule(dataflow, axes[0]))
    ):
        return None
    is_contiguous = all(
        get_constant_stride(access, axes[0]) in (0, 1)
        for access in find_nodes((get_backward_slice(nest.body, rule.key), rule.key), Access)
    )
    return ArgReduction(nest, axes[0], rule) if is_contiguous else None


def lower_arg_reduction(reduction: ArgReduction, scope: Scope) -> Body:
    """Return nests that are equivalent to `reduction`. Only the block that contains the extremum is read twice."""
    return _ArgReductionLowering(reduction, scope).build()


class _ArgReductionLowering:
    def __init__(self, reduction: ArgReduction, scope: Scope) -> None:
        self._nest, self._axis, self._rule, self._scope = reduction.nest, reduction.axis, reduction.rule, scope
        element_type = self._rule.key.type.element_type
        is_long = estimate_trip_count(self._axis.extent, scope) > 8 * _LARGE_BLOCK_SIZE
        self._block_size = _LARGE_BLOCK_SIZE if is_long else _BLOCK_SIZE
        self._is_float = isinstance(element_type, FloatType)
        self._identity = build_constant(element_type, get_identity_element(self._rule.combiner, element_type))
        self._block_extremum = Access(VectorType(element_type), scope.create_symbol("block_extremum"), ZERO)
        self._offset = Access(VectorType(I32), scope.create_symbol("offset"), ZERO)
        self._extremum = scope.create_variable("extremum", VectorType(element_type))
        self._best_block_start = scope.create_variable("block", VectorType(I64))
        outputs = tuple(replace(output, initial_value=None) for output in self._nest.outputs)
        self._ordered_nest = Nest((self._axis,), self._nest.body, outputs, is_ordered=True)

    def build(self) -> Body:
        row_range = IterationRange.from_axis(self._axis)
        row_body = (
            Assign(self._extremum, self._identity),
            Assign(self._best_block_start, build_constant(I64, 0)),
            *build_blocked_loop(self._scope, "block", row_range, self._block_size, self._reduce_block),
            *build_if(self._build_fallback_condition(), [self._ordered_nest], self._build_epilogue()),
        )
        scratch = [
            Allocate(access.buffer, access.type.element_type, (ONE,)) for access in (self._block_extremum, self._offset)
        ]
        return (
            *scratch,
            *build_output_initialization(self._nest),
            *build_loops([axis for axis in self._nest.axes if axis != self._axis], row_body),
        )

    def _build_block_nest(self, block: IterationRange, element_axis: Axis, output: Output) -> Nest:
        body, output = substitute_names(
            (get_backward_slice(self._nest.body, output.value), output),
            {self._axis.induction_variable: block.start + element_axis.induction_variable.index},
        )
        return Nest((element_axis,), body, (output,))

    def _build_is_better(self, lhs: Expr, rhs: Expr, occurrence: Occurrence) -> Expr:
        suffix = "t" if occurrence is Occurrence.FIRST else "e"
        return build_apply(_COMPARISONS[self._rule.combiner] + suffix, lhs, rhs)

    def _reduce_block(self, block: IterationRange) -> Body:
        rule, extremum, block_extremum = self._rule, self._extremum, Load(self._block_extremum)
        combiner = _NAN_IGNORING_COMBINERS[rule.combiner] if rule.ignores_nan_keys else rule.combiner
        is_better = self._build_is_better(block_extremum, extremum, rule.occurrence)
        if rule.nan_occurrence:
            has_better_nan = build_apply("isnan", block_extremum)
            if rule.nan_occurrence is Occurrence.FIRST:
                has_better_nan = build_apply("andi", has_better_nan, build_apply("cmpf_ord", extremum, extremum))
            is_better = build_apply("ori", is_better, has_better_nan)
        output = Output(self._block_extremum, rule.key, combiner, initial_value=self._identity)
        return (
            self._build_block_nest(block, self._scope.create_axis("k", block.size), output),
            Assign(
                self._best_block_start,
                build_apply("select", is_better, build_constant(I64, block.start), self._best_block_start),
            ),
            Assign(extremum, build_apply(rule.combiner, extremum, block_extremum)),
        )

    def _build_fallback_condition(self) -> Condition:
        """Return the condition under which the rule does not determine the result of a row."""
        rule, extremum, conditions = self._rule, self._extremum, list[Condition]()
        if rule.ignores_nan_keys:  # The identity also results from a block that has only NaN keys.
            conditions.append(to_condition(build_apply("cmpf_oeq", extremum, self._identity)))
        elif self._is_float and not rule.nan_occurrence:
            conditions.append(to_condition(build_apply("isnan", extremum)))
        if not rule.supports_initial_nan:
            conditions.append(to_condition(build_apply("isnan", Load(rule.extremum.access))))
        if not (rule.selects_zero_sign or rule.has_combiner):
            zero = build_constant(extremum.type.element_type, 0)
            conditions.append(to_condition(build_apply("cmpf_oeq", extremum, zero)))
        if index := rule.compared_index:
            assert isinstance(index.value, Index)
            first_index = index.value.substitute({self._axis.induction_variable: 0})
            max_index = 2 ** (index.type.element_type.width - 1) - 1
            conditions.append(self._scope.build_less_equal(first_index, -1))
            conditions.append(self._scope.build_less_equal(max_index - self._axis.extent + 2, first_index))
        return build_or(conditions)

    def _build_epilogue(self) -> Body:
        rule, extremum, access = self._rule, self._extremum, self._rule.extremum.access
        is_extremum = build_apply("cmpf_oeq" if self._is_float else "cmpi_eq", rule.key, extremum)
        epilogue = self._build_selected_iteration(is_extremum, rule.occurrence)
        if rule.is_strict:
            epilogue = build_if(to_condition(self._build_is_better(extremum, Load(access), Occurrence.FIRST)), epilogue)
        # -0.0 and +0.0 compare equal, but the combiner orders them.
        if self._is_float and rule.has_combiner:
            epilogue += (Store(access, build_apply(rule.combiner, Load(access), extremum)),)
        if not rule.nan_occurrence:
            return epilogue
        nan_epilogue = self._build_selected_iteration(build_apply("isnan", rule.key), rule.nan_occurrence)
        return build_if(to_condition(build_apply("isnan", extremum)), nan_epilogue, epilogue)

    def _build_selected_iteration(self, is_match: Expr, occurrence: Occurrence) -> Body:
        """Return a search of the best block for an `occurrence` of `is_match`, and the body for that iteration."""
        scope, extent = self._scope, self._axis.extent
        start, best_index = (scope.create_symbol(hint, 0, extent - 1) for hint in ("start", "index"))
        block = IterationRange(start.index, scope.bounds.simplify(minimum(self._block_size, extent - start.index)))
        element_axis = scope.create_axis("k", block.size)
        combiner, sentinel, initial_offset = (
            ("minsi", self._block_size, block.size - 1) if occurrence is Occurrence.FIRST else ("maxsi", 0, ZERO)
        )
        offset = build_apply(
            "select",
            is_match,
            build_constant(I32, element_axis.induction_variable.index),
            build_constant(I32, sentinel),
        )
        output = Output(self._offset, offset, combiner, initial_value=build_constant(I32, initial_offset))
        best_offset = build_apply("extsi", Load(self._offset), target_type=I64)
        return (
            Let(start, AsIndex(self._best_block_start)),
            self._build_block_nest(block, element_axis, output),
            Let(best_index, AsIndex(build_apply("addi", self._best_block_start, best_offset))),
            substitute_names(replace(self._ordered_nest, axes=()), {self._axis.induction_variable: best_index.index}),
        )
