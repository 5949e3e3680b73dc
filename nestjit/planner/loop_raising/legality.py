"""Legality checks for a loop: analyzable bounds and effects, and loop-carried dependences."""

from collections.abc import Iterable, Sequence

from nestjit.analysis.dependence import DependenceAnalysis, DependenceDistance
from nestjit.analysis.effects import Effect, get_effects, get_underlying_memref
from nestjit.analysis.indices import get_induction_range
from nestjit.dialects.memref import may_overlap_itself
from nestjit.ir.core import Op
from nestjit.ir.index import ONE, Index
from nestjit.ir.types import MemRefType
from nestjit.transforms.rewriter import fail_match

_MAX_ACCESS_PAIRS = 4096
"""The limit on pairs of a write and another access, each of which needs a dependence test."""


def get_analyzable_bounds(loop: Op) -> tuple[Index, Index, int]:
    """Return the start, stop and step of `loop`. Fail unless its iterations interact only through analyzable memory."""
    if loop.results:
        fail_match(loop, f"expected no iter_args, got {len(loop.results)}")
    bounds = get_induction_range(loop.body.arguments[0])
    if bounds is None or (bounds[2].constant or 0) <= 0:
        fail_match(loop, "expected an induction variable of type index with a positive constant step")
    loop_effects = list(get_effects(loop))
    for effect in loop_effects:
        if effect.kind == "unknown":
            fail_match(loop, f"{effect} has unknown side effects")
    written_memrefs = [
        get_underlying_memref(effect.memref) for effect in loop_effects if effect.kind == "write" and effect.memref
    ]
    if any(isinstance(memref.type, MemRefType) and may_overlap_itself(memref.type) for memref in written_memrefs):
        fail_match(loop, "it writes a memref whose layout may map two elements to one address")
    if (pair_count := len(written_memrefs) * len(loop_effects)) > _MAX_ACCESS_PAIRS:
        fail_match(loop, f"{pair_count} pairs of accesses exceed the dependence analysis limit of {_MAX_ACCESS_PAIRS}")
    return bounds[0], bounds[1], bounds[2].offset


def check_no_carried_dependence(
    loop: Op, sources: Iterable[Effect], sinks: Sequence[Effect], dependences: DependenceAnalysis
) -> None:
    """Fail if an effect in `sinks` may depend on an effect in `sources` from a previous iteration of `loop`."""
    induction_variable = loop.body.arguments[0]
    # A dependence distance drops the bounds of the sink's iteration, so the test is also run without a distance.
    relations = [{induction_variable: DependenceDistance(induction_variable, ONE, None)}, {}]
    for source in sources:
        for sink in sinks:
            if not any(dependences.can_commute(source, sink, loop, distances) for distances in relations):
                fail_match(loop, f"{sink} may depend on {source} of a previous iteration")


def check_independent_iterations(loop: Op, dependences: DependenceAnalysis) -> None:
    loop_effects = list(get_effects(loop))
    check_no_carried_dependence(loop, loop_effects, loop_effects, dependences)
