"""Parallelization of the copies that lowering introduces, such as those of a returned slice or a padded operand."""

import math
from dataclasses import replace

from nestjit.ir.index import Index, minimum
from nestjit.loop_ir.ast import Body, Nest, Origin, ParallelFor, Section, Statement
from nestjit.loop_ir.builder import Scope
from nestjit.loop_ir.unit import LoopUnit
from nestjit.loop_ir.walk import map_bodies, substitute_names
from nestjit.loop_opt.dataflow import Dataflow
from nestjit.loop_opt.loop_pass import create_loop_pass
from nestjit.target.cost_model import DYNAMIC_EXTENT, THREAD_START_CYCLES
from nestjit.target.model import CACHE_LINE_BYTES, Target

_CHUNKS_PER_CORE = 8


def _parallelize_copies(body: Body, unit: LoopUnit, target: Target) -> Body:
    def rewrite_body(body: Body) -> Body:
        return tuple(rewritten for statement in body for rewritten in rewrite_statement(statement))

    def rewrite_statement(statement: Statement) -> Body:
        if isinstance(statement, ParallelFor):
            return (statement,)
        if not isinstance(statement, Section):
            return (map_bodies(statement, rewrite_body),)
        *preceding, last_statement = statement.body or (None,)
        loop = (
            _parallelize_nest(last_statement, statement.origin, unit.scope, target)
            if isinstance(last_statement, Nest)
            else None
        )
        if loop is None:
            return (statement,)
        return (*rewrite_statement(replace(statement, body=tuple(preceding))), loop) if preceding else (loop,)

    return rewrite_body(body)


PARALLELIZE_COPIES = create_loop_pass("parallelize-copies", _parallelize_copies, entry_only=True)
"""Runs on a planned program, whose structured ops the planner has already parallelized."""


def _parallelize_nest(nest: Nest, origin: Origin, scope: Scope, target: Target) -> ParallelFor | None:
    if nest.is_ordered or nest.body or origin.op_name.startswith("linalg."):
        return None
    if any(map(Dataflow(nest).get_reduction_axes, nest.outputs)):
        return None
    chunk_count = _CHUNKS_PER_CORE * target.core_count
    extents = [scope.bounds.compute_upper_bound(axis.extent) or DYNAMIC_EXTENT**2 for axis in nest.axes]
    size_bytes = math.prod(extents) * nest.outputs[0].access.type.element_bytes
    if size_bytes < 2 * THREAD_START_CYCLES * target.vector_bytes:
        return None
    axis_index = next(
        (index for index, extent in enumerate(extents) if extent >= chunk_count), extents.index(max(extents))
    )
    split_axis, alignment = nest.axes[axis_index], CACHE_LINE_BYTES if axis_index == len(extents) - 1 else 1
    chunk_axis, chunk_size = (
        scope.create_axis("chunk", Index.from_value(chunk_count)),
        split_axis.extent.ceildiv(chunk_count * alignment) * alignment,
    )
    start = chunk_axis.induction_variable.index * chunk_size
    element_axis = scope.create_axis("i", scope.bounds.simplify(minimum(chunk_size, split_axis.extent - start)))
    outputs = substitute_names(
        nest.outputs, {split_axis.induction_variable: start + element_axis.induction_variable.index}
    )
    chunk_nest = replace(
        nest, axes=(*nest.axes[:axis_index], element_axis, *nest.axes[axis_index + 1 :]), outputs=outputs
    )
    return ParallelFor((chunk_axis,), (Section(origin, (chunk_nest,)),), origin)
