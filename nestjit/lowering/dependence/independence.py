"""Which induction variables of a parallel loop may be distributed across threads.

MLIR assumes that the iterations are independent. nestjit requires a proof, because a result must never depend on the
thread count. Without a proof, the loop runs serially.
"""

from collections.abc import Mapping, Sequence, Set
from typing import NamedTuple

from nestjit.ir.core import Op, Value
from nestjit.ir.index import Symbol
from nestjit.loop_ir.ast import Allocate, Call, Condition, Statement
from nestjit.loop_ir.builder import FALSE, TRUE, build_and
from nestjit.loop_ir.walk import collect_definitions, find_nodes
from nestjit.lowering.buffers.views import View
from nestjit.lowering.context import Lowering
from nestjit.lowering.dependence.access_regions import (
    AccessRegion,
    build_no_self_overlap_condition,
    collect_access_regions,
    has_mutable_global_use,
)
from nestjit.lowering.dependence.iterations import DependenceProver
from nestjit.lowering.ops.memrefs import build_disjoint_condition
from nestjit.semantics.disjoint_arguments import get_disjoint_pairs

_MAX_ACCESS_PAIRS = 4096
type _AccessPair = tuple[AccessRegion, AccessRegion]


class Independence(NamedTuple):
    induction_variables: frozenset[Symbol] = frozenset()
    """Iterations that differ in any of these are independent."""
    serial_reason: str = ""
    """The reason that the other induction variables run serially."""
    condition: Condition = TRUE
    """The run-time condition under which the independence holds."""


def analyze_independence(
    lowering: Lowering,
    loop: Op,
    induction_variables: Sequence[Symbol],
    body: Sequence[Statement],
    shared_outputs: Mapping[Value, View],
) -> Independence:
    """Return the `induction_variables` along which the iterations of `loop` are provably independent.

    `body` must have just been lowered. `shared_outputs` maps each `shared_outs` argument to its buffer.
    """
    if loop.results and loop.name != "scf.forall":
        return Independence(serial_reason="the loop has a reduction")
    if find_nodes(body, Call):
        if lowering.linkage.has_externs:
            return Independence(serial_reason="the loop may call an extern")
        if any(map(has_mutable_global_use, lowering.linkage.callees)):
            return Independence(serial_reason="the loop calls a function that may write a global")
    local_names = collect_definitions(body) | {*induction_variables}
    ignored_buffers = lowering.read_only_buffers | {allocation.buffer for allocation in find_nodes(body, Allocate)}
    accesses = {
        region: op
        for region, op in collect_access_regions(lowering, loop, shared_outputs, local_names).items()
        if region.base.buffer not in ignored_buffers
    }
    written_regions = [region for region in accesses if region.is_written]
    if (pair_count := len(written_regions) * len(accesses)) > _MAX_ACCESS_PAIRS:
        return Independence(
            serial_reason=f"{pair_count} access pairs exceed the dependence test's limit of {_MAX_ACCESS_PAIRS}"
        )

    def describe_dependence(pair: _AccessPair) -> str:
        writer, accessor = (_describe_op(accesses[region]) for region in pair)
        verb = "writes" if pair[1].is_written else "reads"
        subject = "it also" if writer == accessor else accessor
        return f"{writer} may write an element that {subject} {verb} in another iteration"

    pairs = [(lhs, rhs) for lhs in written_regions for rhs in accesses]
    conditions = {pair: _build_alias_condition(lowering, pair, local_names) for pair in pairs}
    if dependent_pairs := [pair for pair in pairs if conditions[pair] == FALSE]:
        return Independence(serial_reason=describe_dependence(dependent_pairs[0]))
    pairs = [(lhs, rhs) for lhs, rhs in pairs if _may_be_identical(lowering, lhs.base, rhs.base)]
    ranges = [range_ for pair in pairs for region in pair for range_ in region.ranges]
    prover = DependenceProver(lowering.scope.bounds, induction_variables, local_names, ranges)
    independent, dependent_pair = _find_independent_variables(prover, induction_variables, pairs)
    assumptions: list[Condition] = []
    if dependent_pair and (factors := prover.assume_positive_factors()):
        widened_independent, remaining_pair = _find_independent_variables(prover, induction_variables, pairs)
        if widened_independent > independent:
            independent, dependent_pair = widened_independent, remaining_pair
            assumptions = [lowering.scope.build_less_equal(1, factor.index) for factor in factors]
    return Independence(
        independent,
        describe_dependence(dependent_pair) if dependent_pair else "",
        build_and([*conditions.values(), *assumptions]),
    )


def _find_independent_variables(
    prover: DependenceProver, induction_variables: Sequence[Symbol], pairs: Sequence[_AccessPair]
) -> tuple[frozenset[Symbol], _AccessPair | None]:
    """Return the induction variables that carry no dependence in `pairs`, and the first pair that has a dependence."""
    independent, dependent_pair = frozenset(induction_variables), None
    for ranges, pair in {(lhs.ranges, rhs.ranges): (lhs, rhs) for lhs, rhs in pairs}.items():
        if independent and not independent <= (equal_variables := prover.find_equal_variables(*ranges)):
            independent, dependent_pair = independent & equal_variables, dependent_pair or pair
    return independent, dependent_pair


def _build_alias_condition(lowering: Lowering, pair: _AccessPair, local_names: Set[object]) -> Condition:
    """Return the condition on the base views of `pair` under which the subscripts alone decide an overlap."""
    lhs, rhs = (region.base for region in pair)
    if lhs.buffer in local_names or rhs.buffer in local_names:
        return TRUE if lhs.buffer != rhs.buffer and build_disjoint_condition(lowering, lhs, rhs) == TRUE else FALSE
    if _may_be_identical(lowering, lhs, rhs):
        return build_no_self_overlap_condition(lhs, lowering.scope)
    if lhs.buffer == rhs.buffer and not lhs.may_overlap(rhs, lowering.scope.bounds):
        return TRUE
    positions = _get_argument_indices(lowering, lhs, rhs)
    if lowering.linkage.interface.no_alias_pairs.get(positions) is False or positions in get_disjoint_pairs(
        lowering.function
    ):
        return TRUE
    return build_disjoint_condition(lowering, *sorted((lhs, rhs), key=lambda view: view.buffer))


def _may_be_identical(lowering: Lowering, lhs: View, rhs: View) -> bool:
    """Return whether the views are equal, or are arguments that the call requires to be identical or disjoint."""
    are_compatible = lhs.parent is rhs.parent is None and lhs.element == rhs.element
    return lhs == rhs or (
        are_compatible
        and lowering.linkage.interface.no_alias_pairs.get(_get_argument_indices(lowering, lhs, rhs), False)
    )


def _get_argument_indices(lowering: Lowering, *views: View) -> tuple[int, int]:
    """Return the sorted argument indices of two `views`, with -1 for a view that is not of an argument."""
    first, second = sorted(lowering.argument_indices.get(view.buffer, -1) for view in views)
    return first, second


def _describe_op(op: Op) -> str:
    return f"{op.name} at line {op.location.line}" if op.location else op.name
