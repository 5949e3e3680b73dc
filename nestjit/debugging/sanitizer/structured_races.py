"""Detection of races between the iterations of one structured op along its `parallel` loops."""

import numpy as np

from nestjit.analysis.effects import get_allocation_root
from nestjit.debugging.sanitizer.accesses import compute_loop_sizes
from nestjit.debugging.sanitizer.execution import UndefinedBehaviorError
from nestjit.debugging.sanitizer.races import Shadow
from nestjit.dialects.structured import StructuredOp, as_structured_op
from nestjit.ir.core import Op
from nestjit.ir.types import MemRefType
from nestjit.reference.access import get_induction_variables
from nestjit.reference.affine import apply_map
from nestjit.reference.allocations import find_memory_owner
from nestjit.reference.frame import Frame, Handler, Results


def find_conflicting_operands(op: Op) -> list[tuple[int, int]]:
    """Return each pair of an output and an operand in which two parallel iterations may access the same element."""
    if (view := as_structured_op(op)) is None:
        return []
    pairs = []
    for output in range(len(view.inputs), len(view.operands)):
        memory, map_ = view.operands[output], view.maps[output]
        if any(loop not in (map_.positions or ()) for loop in _find_varying_loops(view, output)):
            pairs.append((output, output))
        pairs += [
            (output, index)
            for index, value in enumerate(view.inputs)
            if isinstance(value.type, MemRefType) and view.body.arguments[index].is_used
            if get_allocation_root(value) is get_allocation_root(memory) and (value, view.maps[index]) != (memory, map_)
        ]
    return pairs


def _find_varying_loops(view: StructuredOp, output: int) -> list[int]:
    """Return the parallel loops whose iterations would conflict if they wrote one element of the operand `output`."""
    read_maps = [map_ for map_, element in zip(view.input_maps, view.body.arguments) if element.is_used]
    return [
        loop
        for loop, (operand, dimension) in enumerate(view.get_loop_bound_sources())
        if not view.is_reduction[loop] and operand.shaped_type.shape[dimension] != 1
        if view.body.arguments[output].is_used or any(loop in map_.used_dims for map_ in read_maps)
    ]


def instrument_parallel_iterators(op: Op, handler: Handler) -> Handler:
    view, pairs = as_structured_op(op), find_conflicting_operands(op)
    if view is None or not pairs:
        return handler

    def run_structured_op(op: Op, frame: Frame) -> Results:
        results = handler(op, frame)
        for output, other in pairs:
            if (loop := _find_racing_loop(view, frame, output, other)) is not None:
                index = output - len(view.inputs)
                conflict = (
                    f"update the same elements of output {index}; its iterator type must be reduction"
                    if other == output
                    else f"read elements of input {other} that others write through output {index}"
                )
                raise UndefinedBehaviorError.from_op(
                    op, f"data race in {op.name}: iterations of the parallel loop d{loop} {conflict}"
                )
        return results

    return run_structured_op


def _find_racing_loop(view: StructuredOp, frame: Frame, output: int, other: int) -> int | None:
    """Return a parallel loop in which one iteration writes an element of `output` that another accesses in `other`."""
    sizes = compute_loop_sizes(view.op, frame)
    if not all(sizes):
        return None
    written, accessed = (frame.values[view.operands[index]] for index in (output, other))
    if other == output:
        written = accessed = np.empty(written.shape, np.int8)
    variables = get_induction_variables(tuple(slice(0, size) for size in sizes))
    write_subscript, subscript = (tuple(apply_map(view.maps[index], variables)) for index in (output, other))
    loops = _find_varying_loops(view, output) if other == output else np.flatnonzero(np.logical_not(view.is_reduction))
    for loop in (int(loop) for loop in loops if sizes[loop] > 1):
        # Each written element holds its writer's induction variable plus one. -1 stands for several writers.
        shadow, writers = Shadow(find_memory_owner(written)), variables[loop][..., None] + 1
        is_indexed = loop in view.maps[output].used_dims
        shadow.create_view(0, "writes", written)[write_subscript] = writers if is_indexed else -1
        marks = shadow.create_view(0, "writes", accessed)[subscript]
        if (marks if loop not in view.maps[other].used_dims else (marks != 0) & (marks != writers)).any():
            return loop
    return None
