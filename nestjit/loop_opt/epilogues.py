"""Epilogues: a cheap elementwise nest that is applied to a short reduction's results while they are in registers.

Only nests in one parallel loop are combined, so a schedule that does not fuse them keeps them apart.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from nestjit.ir.index import Index, IndexLike, Symbol
from nestjit.loop_ir.ast import (
    Access,
    Allocate,
    Apply,
    Axis,
    Body,
    Constant,
    Expr,
    Gather,
    Let,
    Load,
    Nest,
    Section,
    Statement,
    Store,
    Variable,
)  # fmt: skip
from nestjit.loop_ir.builder import Scope, build_apply
from nestjit.loop_ir.walk import find_nodes, iter_names, rewrite_nodes, substitute_names
from nestjit.loop_opt.dataflow import Dataflow, collect_accesses, get_backward_slice, normalize_nest
from nestjit.target.cost_model import estimate_body_instructions

_MAX_REDUCTION_SIZE = 640
"""After a longer reduction, another pass over its results is insignificant."""
_MAX_INSTRUCTIONS = 20
"""The epilogue is unrolled for every register of the tile."""


@dataclass(frozen=True)
class Epilogue:
    nest: Nest
    """Its axes are the parallel axes of the reduction, whose results it loads."""
    keeps_result: bool
    """Whether the reduction's own results must be stored too."""

    def build_stores(self, access: Access, result: Expr, map_access: Callable[[Access], Access], scope: Scope) -> Body:
        """Return the vector statements for a tile whose value is `result`. `access` is the reduction's output."""
        values: dict[Variable, Expr] = {}

        def vectorize_node(node: object) -> object:
            match node:
                case Variable():
                    return values.get(node, node)
                case Load():
                    return result if node.access == access else Load(_drop_broadcasts(map_access(node.access)))
                case Apply():
                    return build_apply(node.primitive, *node.operands, target_type=node.type.element_type)
            return node

        statements: list[Statement] = [Store(map_access(access), result)] if self.keeps_result else []
        for definition in find_nodes(self.nest.body, Let):
            value = rewrite_nodes(definition.value, vectorize_node)
            assert isinstance(definition.target, Variable) and not isinstance(value, Index)
            values[definition.target] = variable = scope.create_variable(definition.target.name, value.type)  # type: ignore[union-attr]
            statements.append(Let(variable, value))
        stores = (Store(map_access(out.access), rewrite_nodes(out.value, vectorize_node)) for out in self.nest.outputs)
        return *statements, *stores


@dataclass(frozen=True)
class FusedSections:
    """The section of a reduction, and the epilogue that stands for the section after it."""

    reduction: Section
    successor: Section
    epilogue: Epilogue


def _drop_broadcasts(access: Access) -> Access:
    if access.row_stride == 0 and access.row_wrap is None:
        access = replace(access, type=replace(access.type, row_count=1), active_rows=None)
    if access.lane_stride == 0:
        unit_stride = Index.from_value(1)
        access = replace(access, type=replace(access.type, lane_count=1), lane_stride=unit_stride, active_lanes=None)
    return access


def pair_epilogues(body: Body, scope: Scope) -> Iterator[Statement | FusedSections]:
    """Yield the statements of the loop `body`, with each reduction and its epilogue as one item."""
    local_buffers = {statement.buffer for statement in body if isinstance(statement, Allocate)}
    position = 0
    while position < len(body):
        end = position + 1
        while end < len(body) and _is_movable(body[end]):
            end += 1
        first, second = body[position], body[end] if end < len(body) else None
        if isinstance(first, Section) and isinstance(second, Section):
            dead_buffers = local_buffers.difference(iter_names(body[end + 1 :]))
            if epilogue := _match_epilogue(first, second, dead_buffers, scope):
                yield from (*body[position + 1 : end], FusedSections(first, second, epilogue))
                position = end + 1
                continue
        yield first
        position += 1


def _is_movable(statement: Statement) -> bool:
    return isinstance(statement, Allocate) or (isinstance(statement, Let) and isinstance(statement.value, Index))


def _match_epilogue(first: Section, second: Section, dead_buffers: set[Symbol], scope: Scope) -> Epilogue | None:
    match first.body, second.body:
        case [Nest(outputs=[output], is_ordered=False) as reduction], [Nest(is_ordered=False) as successor]:
            pass
        case _:
            return None
    reduction_axes = Dataflow(reduction).get_reduction_axes(output)
    size = math.prod(axis.extent.constant or math.inf for axis in reduction_axes)
    if (
        not output.combiner
        or not 1 < size <= _MAX_REDUCTION_SIZE
        or not _is_cheap_elementwise(successor, output.access)
    ):
        return None
    parallel_axes = tuple(axis for axis in reduction.axes if axis not in reduction_axes)
    buffer = output.access.buffer
    loads = [load.access for load in find_nodes(successor, Load) if load.access.buffer == buffer]
    renaming = _match_axes(successor, loads[0], parallel_axes, output.access, scope) if loads else None
    if renaming is None:
        return None
    unit_axes = {axis.induction_variable: 0 for axis in parallel_axes if axis.extent == 1}
    body, outputs = substitute_names((successor.body, successor.outputs), renaming)
    nest, result = Nest(parallel_axes, body, outputs), substitute_names(output.access, unit_axes)
    # The epilogue runs before later tiles of the reduction, so it must not overwrite what those read.
    stored_buffers = {out.access.buffer for out in outputs}
    read_buffers = {load.access.buffer for load in find_nodes(reduction, Load)}
    accesses = collect_accesses(nest)
    is_safe = (
        all(access == result for access in accesses if access.buffer == buffer)
        and (stored_buffers | {buffer}).isdisjoint(read_buffers | scope.aliased_buffers)
        and len(stored_buffers) == 1
    )
    return Epilogue(nest, buffer not in dead_buffers | stored_buffers) if is_safe else None


def _is_cheap_elementwise(nest: Nest, result: Access) -> bool:
    """Return whether `nest` is a short data-parallel body, on values that are no wider than `result`."""
    dataflow, nodes = Dataflow(nest), (nest.body, nest.outputs)
    operations = find_nodes(nodes, Apply)
    return (
        all(isinstance(statement, Let) and isinstance(statement.target, Variable) for statement in nest.body)
        and not any(output.combiner or output.accumulator for output in nest.outputs)
        and all(axis.extent == 1 for output in nest.outputs for axis in dataflow.get_reduction_axes(output))
        and not dataflow.get_dependent_axes(find_nodes(nodes, Constant))
        and not find_nodes(nodes, Gather)
        and all(node.type.element_bytes <= result.type.element_bytes for node in operations)
        and estimate_body_instructions(node.primitive for node in operations) <= _MAX_INSTRUCTIONS
        and all(
            (stride := access.offset.get_stride(axis.induction_variable)) is not None
            and not dataflow.get_dependent_axes(stride)
            for access in collect_accesses(nest)
            for axis in nest.axes
        )
    )


def _match_axes(
    nest: Nest, load: Access, axes: tuple[Axis, ...], store: Access, scope: Scope
) -> dict[Symbol, IndexLike] | None:
    """Map each axis of `nest` to the one of `axes` that has its extent and stride, if that covers all of `axes`."""
    renaming: dict[Symbol, IndexLike] = {axis.induction_variable: 0 for axis in nest.axes if axis.extent == 1}
    unmatched = [axis for axis in axes if axis.extent != 1]
    for axis in (axis for axis in nest.axes if axis.extent != 1):
        stride = load.offset.get_stride(axis.induction_variable)
        candidates = (other for other in unmatched if store.offset.get_stride(other.induction_variable) == stride)
        partner = next((other for other in candidates if scope.bounds.can_prove_equal(other.extent, axis.extent)), None)
        if partner is None:
            return None
        unmatched.remove(partner)
        renaming[axis.induction_variable] = partner.induction_variable.index
    return None if unmatched else renaming


def normalize_with_epilogue(nest: Nest, epilogue: Epilogue, scope: Scope) -> tuple[Nest, Epilogue]:
    """Apply `normalize_nest` to both, so that they keep common axes."""
    joint = replace(nest, body=nest.body + epilogue.nest.body, outputs=nest.outputs + epilogue.nest.outputs)
    joint = normalize_nest(joint, scope)
    nest, epilogue_nest = (
        replace(joint, body=get_backward_slice(joint.body, outputs), outputs=outputs)
        for outputs in (joint.outputs[:1], joint.outputs[1:])
    )
    return nest, replace(epilogue, nest=epilogue_nest)
