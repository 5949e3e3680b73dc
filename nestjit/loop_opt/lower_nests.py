"""Lowering of each `Nest` to loops. Nests are lowered independently, except for a reduction and its epilogue."""

from collections.abc import Iterable
from dataclasses import replace

from nestjit.loop_ir.ast import Body, For, Let, Nest, ParallelFor, Section, Statement
from nestjit.loop_ir.builder import FALSE, TRUE, Scope, build_and, build_if
from nestjit.loop_ir.walk import find_nodes, map_bodies
from nestjit.loop_opt.accumulators import widen_reductions
from nestjit.loop_opt.dataflow import Dataflow, is_straight_line, normalize_nest
from nestjit.loop_opt.epilogues import Epilogue, FusedSections, normalize_with_epilogue, pair_epilogues
from nestjit.loop_opt.gemm.contraction import Contraction, plan_contraction
from nestjit.loop_opt.gemm.packing_reuse import PackingMemoizer
from nestjit.loop_opt.gemm.register_tiles import tile_contraction
from nestjit.loop_opt.gemm.subnormals import build_subnormal_test
from nestjit.loop_opt.scalar.scalar_loops import build_output_initialization, lower_to_scalar_loops
from nestjit.loop_opt.vectorize.arg_reduction import lower_arg_reduction, match_arg_reduction
from nestjit.loop_opt.vectorize.gathers import vectorize_gathers
from nestjit.loop_opt.vectorize.plan import get_constant_stride, has_unit_strides, plan_vectorization
from nestjit.loop_opt.vectorize.transpose_staging import stage_transposes
from nestjit.loop_opt.vectorize.vectorizer import vectorize_nest
from nestjit.target.dot_products import DOT_BF16
from nestjit.target.model import Target


def lower_nests(body: Body, scope: Scope, target: Target, *, is_entry: bool) -> Body:
    return _NestLowering(scope, target).lower_body(body, PackingMemoizer(scope, has_persistent_slots=is_entry))


class _NestLowering:
    def __init__(self, scope: Scope, target: Target) -> None:
        self._scope, self._target = scope, target

    def lower_body(self, body: Iterable[Statement | FusedSections], packing_cache: PackingMemoizer) -> Body:
        return tuple(lowered for statement in body for lowered in self._lower_statement(statement, packing_cache))

    def _lower_statement(self, statement: Statement | FusedSections, packing_cache: PackingMemoizer) -> Body:
        if isinstance(statement, FusedSections):
            return self._lower_fused_sections(statement, packing_cache) or self.lower_body(
                (statement.reduction, statement.successor), packing_cache
            )
        if isinstance(statement, Nest):
            return self._lower_nest(statement, packing_cache)
        if not isinstance(statement, For | ParallelFor):
            return (map_bodies(statement, lambda body: self.lower_body(body, packing_cache)),)
        is_outermost = isinstance(statement, ParallelFor) or not packing_cache.induction_variables
        loop_cache = (
            PackingMemoizer(self._scope, statement, has_persistent_slots=packing_cache.has_persistent_slots)
            if is_outermost
            else packing_cache
        )
        depth = len(loop_cache.induction_variables)
        loop_cache.induction_variables += (
            [statement.induction_variable]
            if isinstance(statement, For)
            else [axis.induction_variable for axis in statement.axes]
        )
        items = pair_epilogues(statement.body, self._scope) if isinstance(statement, ParallelFor) else statement.body
        loop = replace(statement, body=self.lower_body(items, loop_cache))
        del loop_cache.induction_variables[depth:]
        return loop_cache.finalize_loop(loop) if is_outermost else (loop,)

    def _lower_fused_sections(self, sections: FusedSections, packing_cache: PackingMemoizer) -> Body | None:
        """Return the reduction's section with its epilogue, or None if that would need worse vectors."""
        scope, target = self._scope, self._target
        [original] = find_nodes(sections.reduction, Nest)
        if not all(isinstance(statement, Let) for statement in original.body):
            return None
        original = widen_reductions(original)
        nest, epilogue = normalize_with_epilogue(original, sections.epilogue, scope)
        contraction = plan_contraction(nest, scope, target, packing_cache)
        plan = contraction or plan_vectorization(nest, scope, target)
        # The epilogue's subscripts may have prevented the lanes from being coalesced.
        extents = [axis.extent for axis in normalize_nest(original, scope).axes]
        if not plan or plan.lane_axis.extent not in extents or not has_unit_strides(epilogue.nest, plan.lane_axis):
            return None
        if isinstance(plan, Contraction):
            loops = self.lower_body(self._tile_contraction(plan, packing_cache, epilogue), PackingMemoizer(scope))
        elif has_unit_strides(nest, plan.lane_axis) and get_constant_stride(nest.outputs[0].access, plan.lane_axis):
            loops = vectorize_nest(nest, plan, scope, epilogue)
        else:
            return None
        is_nonempty = build_and(scope.build_less_equal(1, axis.extent) for axis in original.axes)
        return (Section(sections.reduction.origin, build_if(is_nonempty, loops), sections.successor.origin),)

    def _lower_nest(self, nest: Nest, packing_cache: PackingMemoizer) -> Body:
        scope, target = self._scope, self._target
        nest = nest if nest.is_ordered else widen_reductions(nest)
        if nest.is_ordered or not is_straight_line(nest) or not nest.outputs:
            return self.lower_body(lower_to_scalar_loops(nest, scope), PackingMemoizer(scope))
        # Below, every axis is non-empty, so a statement may be hoisted out of loops that it does not depend on.
        nonempty_conditions = {axis: scope.build_less_equal(1, axis.extent) for axis in nest.axes}
        is_nonempty = build_and(nonempty_conditions.values())
        reduction_axes = {axis for output in nest.outputs for axis in Dataflow(nest).get_reduction_axes(output)}
        empty_body = (
            ()
            if build_and(nonempty_conditions[axis] for axis in reduction_axes) == TRUE
            else build_output_initialization(nest)
        )
        if is_nonempty == FALSE:
            return empty_body
        nest = normalize_nest(nest, scope)
        if contraction := plan_contraction(nest, scope, target, packing_cache):
            lowered = self.lower_body(self._tile_contraction(contraction, packing_cache), PackingMemoizer(scope))
        elif arg_reduction := match_arg_reduction(nest, scope):
            lowered = self.lower_body(lower_arg_reduction(arg_reduction, scope), PackingMemoizer(scope))
        else:
            lowered = self._vectorize_nest(nest)
        return build_if(is_nonempty, lowered, empty_body)

    def _tile_contraction(
        self, contraction: Contraction, packing_cache: PackingMemoizer, epilogue: Epilogue | None = None
    ) -> Body:
        scope, target = self._scope, self._target
        loops = tile_contraction(contraction, scope, target, packing_cache, epilogue)
        if contraction.dot_product != DOT_BF16:
            return loops
        fallback = plan_contraction(contraction.nest, scope, replace(target, dot_products=()), packing_cache)
        assert fallback
        scans, has_no_subnormals = build_subnormal_test(contraction, scope, packing_cache)
        return scans + build_if(
            has_no_subnormals, loops, tile_contraction(fallback, scope, target, packing_cache, epilogue)
        )

    def _vectorize_nest(self, nest: Nest) -> Body:
        """Return vector loops for `nest`, or scalar loops if no axis can be vectorized."""
        scope, target = self._scope, self._target
        plan = plan_vectorization(nest, scope, target)
        if gather_loops := vectorize_gathers(nest, plan, scope, target):
            return gather_loops
        if plan is None:
            return lower_to_scalar_loops(nest, scope)
        if staged_body := stage_transposes(nest, plan, scope, target):
            return self.lower_body(staged_body, PackingMemoizer(scope))
        return vectorize_nest(nest, plan, scope)
