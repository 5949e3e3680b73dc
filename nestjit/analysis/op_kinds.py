"""Classification of structured ops by what they compute, for `explain()` and profiles. No rewrite depends on it."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

from nestjit.dialects.structured import StructuredOp, as_structured_op
from nestjit.ir.core import Op

_MAX_LISTED_OPERATIONS = 3
_MAX_VIEW_DEPTH = 3
_OPERATION_STEMS = ("add", "sub", "mul", "div", "max", "min", "select")


def classify_op(view: StructuredOp) -> str:
    """Return the kind of `view`, such as "matmul", "softmax max", "transpose" or "elementwise (erf)"."""
    operations = _list_operations(view.op)
    if any(view.is_reduction):
        return _classify_reduction(view, operations)
    if "exp" in operations and any(map(_is_max_reduction, _iter_producers(view.op))):
        return "softmax exp"
    if ("div" in operations or operations == ["mul"]) and any(map(_is_sum_of_exp, _iter_producers(view.op))):
        return "softmax divide"
    body = list(view.body.without_terminator())
    if any(op.name in ("tensor.extract", "memref.load") for op in body):
        return "gather"
    if operations:
        functions = dict.fromkeys(op.name.removeprefix("math.") for op in body if op.name.startswith("math."))
        return f"elementwise ({', '.join(list(functions or operations)[:_MAX_LISTED_OPERATIONS])})"
    return "elementwise" if body else _classify_copy(view)


def _classify_copy(view: StructuredOp) -> str:
    maps = [map_ for map_ in view.input_maps if map_.used_dims]
    if not maps or not view.outputs:
        return "fill"
    if len(maps[0].used_dims) < len(view.output_maps[0].used_dims):
        return "broadcast"
    positions = maps[0].positions
    return "transpose" if positions and positions != view.output_maps[0].positions else "copy"


def _classify_reduction(view: StructuredOp, operations: list[str]) -> str:
    reduction_loops = {loop for loop, is_reduction in enumerate(view.is_reduction) if is_reduction}
    reduced_maps = [
        map_
        for map_, argument in zip(view.input_maps, view.body.arguments)
        if argument.is_used and not reduction_loops.isdisjoint(map_.used_dims)
    ]
    subscript_loops = (replace(map_, results=(result,)).used_dims for map_ in reduced_maps for result in map_.results)
    has_window = any(loops & reduction_loops and loops - reduction_loops for loops in subscript_loops)
    if len(reduced_maps) > 1 and _accumulates_product(view):
        parallel_loops = [set(map_.used_dims) - reduction_loops for map_ in reduced_maps]
        if has_window:
            return "convolution"
        if any(lhs - rhs and rhs - lhs for lhs in parallel_loops for rhs in parallel_loops):
            return "matmul"
        return "dot product" if all(loops == parallel_loops[0] for loops in parallel_loops) else "matvec"
    combiner = _get_combiner_name(view)
    if has_window:
        return f"pooling ({combiner})"
    if combiner in ("max", "min") and any(op.name == "linalg.index" for op in view.body) and len(view.outputs) > 1:
        return f"arg{combiner}"
    if _is_max_reduction(view) and any("exp" in _list_operations(user.op) for user in _iter_users(view.op)):
        return "softmax max"
    if _is_sum_of_exp(view):
        return "softmax exp, sum" if "exp" in operations else "softmax sum"
    return f"reduction ({combiner})"


def _accumulates_product(view: StructuredOp) -> bool:
    """Return whether the first accumulator sums a product of two distinct values, unlike a variance."""
    additions = (user for user in view.get_output_argument(0).users if _get_operation_name(user) == "add")
    terms = (operand.producer for addition in additions for operand in addition.operands)
    return any(term and _get_operation_name(term) == "mul" and len(set(term.operands)) == 2 for term in terms)


def _get_combiner_name(view: StructuredOp) -> str:
    """Return the operation that updates the first accumulator."""
    accumulators = (view.get_output_argument(index) for index in range(len(view.outputs)))
    names = (_get_operation_name(user) for accumulator in accumulators for user in accumulator.users)
    name = min(filter(None, names), key=lambda name: name == "select", default="custom")
    return {"add": "sum", "mul": "product"}.get(name, name)


def _is_max_reduction(view: StructuredOp) -> bool:
    return any(view.is_reduction) and _get_combiner_name(view) == "max"


def _is_sum_of_exp(view: StructuredOp) -> bool:
    if not any(view.is_reduction) or _get_combiner_name(view) != "sum":
        return False
    if _list_operations(view.op) == ["add"]:
        return any(_is_shifted_exp(producer) for producer in _iter_producers(view.op))
    return _is_shifted_exp(view)


def _is_shifted_exp(view: StructuredOp) -> bool:
    """Return whether `view` computes `exp(x - y)`, with the subtraction in its body or in a producer."""
    return "exp" in _list_operations(view.op) and any(
        "sub" in _list_operations(candidate.op) for candidate in (view, *_iter_producers(view.op))
    )


def _get_operation_name(op: Op) -> str | None:
    """Return the name of a scalar operation without its dialect and type suffix, or None for a cast or the like."""
    dialect, _, name = op.name.partition(".")
    return name if dialect == "math" else next((stem for stem in _OPERATION_STEMS if name.startswith(stem)), None)


def _list_operations(op: Op) -> list[str]:
    return list(dict.fromkeys(filter(None, map(_get_operation_name, op.body))))


def _iter_producers(op: Op) -> Iterator[StructuredOp]:
    return _iter_neighbors(op, lambda user: (value.producer for value in user.operands), _MAX_VIEW_DEPTH)


def _iter_users(op: Op) -> Iterator[StructuredOp]:
    return _iter_neighbors(
        op, lambda source: (user for value in source.results for user in value.users), _MAX_VIEW_DEPTH
    )


def _iter_neighbors(op: Op, get_adjacent: Callable[[Op], Iterable[Op | None]], depth: int) -> Iterator[StructuredOp]:
    """Yield the structured ops that `get_adjacent` reaches through fewer than `depth` slices and reshapes."""
    for adjacent in get_adjacent(op):
        if adjacent is None:
            continue
        if view := as_structured_op(adjacent):
            yield view
        elif depth > 1 and adjacent.name.startswith("tensor."):
            yield from _iter_neighbors(adjacent, get_adjacent, depth - 1)
