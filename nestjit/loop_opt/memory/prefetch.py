"""Software prefetching of an operand's next tile while the current tile is processed in cache.

If several nests read one tile, only the first has cache misses, and the hardware prefetcher is idle during the others.
The most expensive of those therefore prefetches the tile of the next iteration.
"""

from dataclasses import replace

from nestjit.ir.index import Symbol
from nestjit.loop_ir.ast import Access, Apply, Body, Load, Nest, ParallelFor, Prefetch, Section, Statement
from nestjit.loop_ir.walk import collect_definitions, find_nodes, map_bodies, substitute_names
from nestjit.loop_opt.dataflow import is_straight_line
from nestjit.loop_opt.vectorize.plan import get_constant_stride
from nestjit.target.cost_model import estimate_instruction_count


def insert_prefetches(body: Body) -> Body:
    return tuple(
        _insert_in_loop(statement) if isinstance(statement, ParallelFor) else map_bodies(statement, insert_prefetches)
        for statement in body
    )


def _insert_in_loop(loop: ParallelFor) -> ParallelFor:
    nests = [
        nest for section in loop.body if isinstance(section, Section) for nest in section.body if isinstance(nest, Nest)
    ]
    readers: dict[Symbol, list[tuple[Nest, Access]]] = {}
    local_names = collect_definitions(loop.body)
    for nest in (nest for nest in nests if nest.axes and loop.axes and is_straight_line(nest)):
        for access in {load.access.buffer: load.access for load in find_nodes(nest, Load)}.values():
            outer_symbols = access.offset.symbols - {axis.induction_variable for axis in nest.axes}
            is_tile = loop.axes[-1].induction_variable in outer_symbols and all(
                get_constant_stride(access, axis) != 0 for axis in nest.axes
            )
            if (
                is_tile
                and local_names.isdisjoint({access.buffer, *outer_symbols})
                and get_constant_stride(access, nest.axes[-1]) == 1
            ):
                readers.setdefault(access.buffer, []).append((nest, access))
    prefetches: dict[int, list[Statement]] = {}
    for _, *later_readers in readers.values():
        if later_readers:
            nest, access = max(later_readers, key=lambda reader: _estimate_compute_cost(reader[0]))
            induction_variable = loop.axes[-1].induction_variable
            prefetches.setdefault(id(nest), []).append(
                Prefetch(substitute_names(access, {induction_variable: induction_variable.index + 1}))
            )

    def prepend_prefetches(body: Body) -> Body:
        return tuple(
            replace(statement, body=(*prefetches[id(statement)], *statement.body))
            if isinstance(statement, Nest) and id(statement) in prefetches
            else statement
            for statement in body
        )

    return replace(
        loop,
        body=tuple(
            map_bodies(statement, prepend_prefetches) if isinstance(statement, Section) else statement
            for statement in loop.body
        ),
    )


def _estimate_compute_cost(nest: Nest) -> int:
    """Return the instruction count of `nest`, plus a bonus for reductions, which use no store bandwidth."""
    is_reduction = any(output.combiner for output in nest.outputs)
    return sum(estimate_instruction_count(node.primitive) for node in find_nodes(nest, Apply)) + 8 * is_reduction
