"""Non-temporal stores for large results, which avoid the read-for-ownership and do not evict the inputs."""

from collections import Counter
from dataclasses import replace

from nestjit.loop_ir.ast import Access, Body, Load, ParallelFor, Section, Statement, Store
from nestjit.loop_ir.builder import FALSE, Scope
from nestjit.loop_ir.walk import collect_definitions, find_nodes, map_bodies, walk_statements
from nestjit.target.model import CACHE_LINE_BYTES, Target


def mark_nontemporal_stores(body: Body, scope: Scope, target: Target) -> Body:
    """Mark the stores to large results in parallel loops, where claiming a chunk also acts as a store fence."""
    if not scope.result_bytes:
        return body
    sections = (section for section in walk_statements(body) if isinstance(section, Section))
    writer_counts = Counter(
        buffer for section in sections for buffer in {store.access.buffer for store in find_nodes(section, Store)}
    )
    read_buffers = {load.access.buffer for load in find_nodes(body, Load)}
    candidate_bytes = {
        buffer: size_bytes
        for buffer, size_bytes in scope.result_bytes.items()
        if writer_counts[buffer] == 1 and buffer not in read_buffers
    }

    def mark_statement(statement: Statement, loop: ParallelFor | None) -> Statement:
        if isinstance(statement, ParallelFor):
            loop = statement
        elif type(statement) is Store and loop and _is_cache_line_multiple(statement.access):
            size_bytes = candidate_bytes.get(statement.access.buffer)
            is_large = (
                FALSE
                if size_bytes is None
                else scope.build_less_equal(_compute_threshold_bytes(statement.access, loop, target), size_bytes)
            )
            return statement if is_large == FALSE else replace(statement, nontemporal_condition=is_large)
        return map_bodies(statement, lambda nested_body: tuple(mark_statement(nested, loop) for nested in nested_body))

    return tuple(mark_statement(statement, None) for statement in body)


def _compute_threshold_bytes(store_access: Access, loop: ParallelFor, target: Target) -> int:
    """Return the result size above which the result and the inputs streamed by `loop` exceed the L3 cache."""
    # Bursts of non-temporal stores are slow, so use them only if the result alone exceeds L3.
    if len(find_nodes(loop, Section)) > 1:
        return target.l3_bytes
    induction_variables = {axis.induction_variable for axis in loop.axes}
    vector_loads = (load.access for load in find_nodes(loop, Load) if load.type.lane_count > 1)
    local_names = collect_definitions(loop.body)
    load_bytes = {
        access.buffer: access.type.element_bytes
        for access in vector_loads
        if access.buffer in local_names or induction_variables & access.offset.symbols
    }
    store_bytes = store_access.type.element_bytes
    return target.l3_bytes * store_bytes // (store_bytes + min(store_bytes, sum(load_bytes.values())))


def _is_cache_line_multiple(access: Access) -> bool:
    is_unmasked_vector = access.lane_stride == 1 and access.type.row_count == 1 and access.active_lanes is None
    return is_unmasked_vector and access.type.lane_count * access.type.element_bytes % CACHE_LINE_BYTES == 0
