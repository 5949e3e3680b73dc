"""Static proofs that parallel iterations do not race. What is not proved here is checked at run time."""

from nestjit.analysis.coverage import LoopRange, compute_covered_region, get_loop_ranges
from nestjit.analysis.dependence import DependenceAnalysis, DependenceDistance
from nestjit.analysis.effects import get_effects
from nestjit.analysis.hyperrectangles import are_regions_equal, get_slice_region
from nestjit.analysis.indices import get_symbol_value
from nestjit.analysis.loops import find_parallel_insertions, get_carried_arguments, get_induction_variables
from nestjit.dialects import Trait, has_trait
from nestjit.ir.core import Op, Value


def get_shared_outputs(loop: Op) -> list[Value]:
    return list(get_carried_arguments(loop)) if loop.name == "scf.forall" else []


def may_race(loop: Op) -> bool:
    """Return whether `loop` is a parallel loop whose iterations are not provably independent."""
    if not has_trait(loop, Trait.PARALLEL_LOOP):
        return False
    if (ranges := get_loop_ranges([loop])) is None:
        return True
    are_partitioned = all(_is_partitioned(loop, output, ranges) for output in get_shared_outputs(loop))
    return not (are_partitioned and _do_effects_commute(loop, ranges))


def _is_partitioned(loop: Op, shared_output: Value, ranges: list[LoopRange]) -> bool:
    """Return whether each iteration accesses one slice of `shared_output`, which overlaps no other iteration's."""
    insertions = find_parallel_insertions(loop, shared_output)
    if len(insertions) != 1:
        return not insertions
    region = get_slice_region(insertions[0])
    other_symbols = {symbol for interval in region for symbol in interval.symbols} - {item.symbol for item in ranges}
    if any(loop.defines(get_symbol_value(symbol)) for symbol in other_symbols):
        return False
    return compute_covered_region(region, ranges) is not None and all(
        user is insertions[0]
        or has_trait(user, Trait.SHAPE_QUERY)
        or (has_trait(user, Trait.EXTRACT_SLICE) and are_regions_equal(get_slice_region(user), region))
        for user in shared_output.users
    )


def _do_effects_commute(loop: Op, ranges: list[LoopRange]) -> bool:
    effects, variables, analysis = list(get_effects(loop)), get_induction_variables(loop), DependenceAnalysis()
    for dimension, loop_range in enumerate(ranges):
        # The second iteration is later in `dimension`, equal in the outer dimensions and arbitrary in the inner ones.
        distances = {variable: DependenceDistance(variable) for variable in variables[:dimension]}
        distances |= {variable: DependenceDistance(variable, None, None) for variable in variables[dimension + 1 :]}
        distances[variables[dimension]] = DependenceDistance(variables[dimension], loop_range.step, None)
        if not all(analysis.can_commute(first, second, loop, distances) for first in effects for second in effects):
            return False
    return True
