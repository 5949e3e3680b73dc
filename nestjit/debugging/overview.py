"""The summary that opens `explain()` of a large function: its loop nests, with repeated layers grouped."""

import math
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from nestjit.debugging.source_ops import NestDescription, SourceOps, format_layer_names, format_line_numbers
from nestjit.display.table import TextTable
from nestjit.ir.core import Op
from nestjit.loop_ir.ast import Body, Origin, ParallelFor, Program, Section
from nestjit.loop_ir.walk import find_nodes, get_bodies
from nestjit.planner.op_cost import OpCostModel
from nestjit.target.host import get_host_target

MIN_SUMMARIZED_NESTS = 9
MAX_SUMMARY_ROWS = 20
_HEADINGS = ("share", "count", "kind", "shape", "parallel", "layer", "lines")


class _Nest(NamedTuple):
    origin: Origin
    description: NestDescription
    is_parallel: bool
    cycles: float


def build_overview(program: Program, module: Op) -> TextTable | None:
    """Return the summary of `program`, which was compiled from `module`, or None if it has few loop nests."""
    groups = defaultdict[tuple[str, str], list[_Nest]](list)
    for nest in _iter_nests(program, SourceOps(module)):
        groups[nest.description.kind, nest.description.shape].append(nest)
    nest_count = sum(map(len, groups.values()))
    if nest_count < MIN_SUMMARIZED_NESTS:
        return None
    ranking = sorted(groups.values(), key=_sum_cycles, reverse=True)
    total_cycles = sum(map(_sum_cycles, ranking)) or math.inf
    fractions = [_sum_cycles(nests) / total_cycles for nests in ranking[:MAX_SUMMARY_ROWS]]
    rows = [
        [
            f"{fraction:.0%}",
            str(len(nests)),
            nests[0].description.kind,
            nests[0].description.shape,
            f"{sum(nest.is_parallel for nest in nests)} of {len(nests)}",
            format_layer_names(nest.description.layer for nest in nests),
            format_line_numbers([nest.origin.location.line for nest in nests if nest.origin.location]),
        ]
        for nests, fraction in zip(ranking, fractions)
    ]
    caption = f"{format_group_count(nest_count, len(ranking))} Shares of time are estimates; profile() measures them."
    return TextTable(_HEADINGS, rows, ("kind", "shape", "layer", "lines"), caption, fractions)


def format_group_count(nest_count: int, group_count: int) -> str:
    suffix = f", of which the {MAX_SUMMARY_ROWS} slowest are shown" * (group_count > MAX_SUMMARY_ROWS)
    return f"{nest_count} loop nest{'s' * (nest_count != 1)} in {group_count} group{'s' * (group_count != 1)}{suffix}."


def _iter_nests(program: Program, source_ops: SourceOps) -> Iterator[_Nest]:
    """The nests that derive from one op share its cost. A contraction's fill and partial sums count as free."""
    nests_by_op = defaultdict[Op | None, list[_Nest]](list)
    for function in program.functions:
        for origin, is_parallel in _iter_origins(function.body, False):
            nest = _Nest(origin, source_ops.describe_nest(origin), is_parallel, 0)
            nests_by_op[source_ops.find_op(origin.location)].append(nest)
    for op, nests in nests_by_op.items():
        costly_nests = [nest for nest in nests if nest.origin.kind in ("matmul", "convolution")] or nests
        cycles = _estimate_cycles(op) / len(costly_nests)
        yield from (nest._replace(cycles=cycles) if nest in costly_nests else nest for nest in nests)


def _sum_cycles(nests: list[_Nest]) -> float:
    return sum(nest.cycles for nest in nests)


def _estimate_cycles(op: Op | None) -> float:
    model = (OpCostModel.from_tensor_op(op) or OpCostModel.from_memref_op(op)) if op else None
    return model.estimate_cycles(get_host_target()) if model else 0


def _iter_origins(body: Body, is_parallel: bool) -> Iterator[tuple[Origin, bool]]:
    """Yield the origin of each section, and whether it runs in parallel. Versions of one section count once."""
    seen_keys = set[object]()
    for statement in body:
        if isinstance(statement, Section):
            yield statement.origin, is_parallel or bool(find_nodes(statement, ParallelFor))
            continue
        for nested_body in get_bodies(statement):
            for origin, is_nested_parallel in _iter_origins(
                nested_body, is_parallel or isinstance(statement, ParallelFor)
            ):
                if (key := (origin.kind, origin.location, origin.location and origin.location.op_id)) not in seen_keys:
                    seen_keys.add(key)
                    yield origin, is_nested_parallel
