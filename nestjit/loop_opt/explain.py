"""The `explain()` summary of optimized loops: parallel loops, allocations, and the vectorization of each op."""

from collections.abc import Iterator

from nestjit.loop_ir.ast import (
    Access,
    Allocate,
    Apply,
    Assign,
    Body,
    For,
    Gather,
    MaskedLoad,
    MaskedStore,
    ParallelFor,
    Prefetch,
    Program,
    RowWrap,
    Section,
    Store,
)
from nestjit.loop_ir.index_printer import format_index
from nestjit.loop_ir.printer import format_origin
from nestjit.loop_ir.walk import find_nodes, get_bodies, walk
from nestjit.target.dot_products import DOT_PRODUCTS


def explain_loops(program: Program) -> Iterator[str]:
    for function in program.functions:
        yield from _explain_body(function.body, "  ", "temporary")


def _explain_body(body: Body, indent: str, allocation_label: str) -> Iterator[str]:
    for statement in body:
        if isinstance(statement, Section):
            yield f"{indent}{format_origin(statement.origin)}: {format_vectorization(statement)}"
            if statement.epilogue_origin:
                yield f"{indent}{format_origin(statement.epilogue_origin)}: an epilogue in those registers"
        elif isinstance(statement, Allocate):
            sizes = ", ".join(map(format_index, statement.sizes))
            yield f"{indent}{allocation_label} {statement.element_type}[{sizes}]"
        elif isinstance(statement, ParallelFor):
            trip_counts = ", ".join(format_index(axis.extent) for axis in statement.axes) or "1"
            fallback = "; runs serially if the run-time alias check fails" if statement.independence_condition else ""
            yield f"{indent}{format_origin(statement.origin)}: parallel, trip counts [{trip_counts}]{fallback}"
            yield from _explain_body(statement.body, indent + "  ", "thread-local scratch")
        elif isinstance(statement, For) and statement.origin and statement.origin.serial_reason:
            origin = statement.origin
            yield f"{indent}{format_origin(origin)}: serial, because {origin.serial_reason}"
            yield from _explain_body(statement.body, indent + "  ", allocation_label)
        elif isinstance(statement, For) and statement.origin and _is_vector_dialect_loop(statement):
            yield from _explain_body((Section(statement.origin, statement.body),), indent, allocation_label)
        else:
            for nested_body in get_bodies(statement):
                yield from _explain_body(nested_body, indent, allocation_label)


def _is_vector_dialect_loop(loop: For) -> bool:
    """Return whether `loop` computes on vectors outside of any section, and has no nested loop of another op."""
    nested_origins = (node.origin for node in walk(loop.body) if isinstance(node, For | ParallelFor | Section))
    return not any(nested_origins) and any(access.type.element_count > 1 for access in find_nodes(loop, Access))


def format_vectorization(section: Section) -> str:
    """Return how `section` is vectorized, based on the type of its widest accumulator or store."""
    updates = [assign.value for assign in find_nodes(section, Assign) if isinstance(assign.value, Apply)]
    types = [update.type for update in updates] or [store.access.type for store in find_nodes(section, Store)]
    widest = max(types, key=lambda type_: type_.row_count * type_.lane_count, default=None)
    if widest is None or widest.row_count * widest.lane_count == 1:
        return "scalar loops"
    prefix = "packed operands, " if widest.row_count > 1 and find_nodes(section, Allocate) else ""
    has_dot_product = any(update.primitive == dot.primitive for update in updates for dot in DOT_PRODUCTS)
    suffix = ", with the dot-product instruction" if has_dot_product else ""
    suffix += ", across image lines" if find_nodes(section, RowWrap) else ""
    suffix += ", with prefetching" if find_nodes(section, Prefetch) else ""
    suffix += ", with masks" if any(isinstance(node, MaskedLoad | MaskedStore) for node in walk(section)) else ""
    suffix += ", with gathers" if find_nodes(section, Gather) else ""
    return f"{prefix}{'register tiles' if widest.row_count > 1 else 'vectors'} of {widest}{suffix}"
