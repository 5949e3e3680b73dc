"""Which loops of a structured op may run in parallel, or in another order."""

from collections.abc import Sequence

from nestjit.dialects.structured import StructuredOp
from nestjit.ir.affine import AffineExpr, AffineMap, Dim, collect_dims, evaluate_expression
from nestjit.ir.core import Value
from nestjit.ir.index import Index, Symbol


def create_loop_symbols(loop_count: int) -> list[Symbol]:
    return [Symbol(f"d{loop}") for loop in range(loop_count)]


def get_linear_form(expr: AffineExpr) -> tuple[dict[int, int], int] | None:
    """Return the coefficient of each loop in `expr` and the constant term, or None if `expr` has a division."""
    if isinstance(expr, Dim):
        return {expr.position: 1}, 0
    loops = collect_dims(expr)
    symbols = create_loop_symbols(max(loops, default=-1) + 1)
    index = evaluate_expression(expr, [symbol.index for symbol in symbols])
    if not all(isinstance(atom, Symbol) for atom in index.atoms):
        return None
    return {loop: coefficient for loop in loops if (coefficient := index.terms.get((symbols[loop],)))}, index.offset


def find_injective_loops(map_: AffineMap) -> set[int]:
    """Return the loops along which `map_` is injective: iterations that differ in one access distinct elements."""
    linear_forms = filter(None, map(get_linear_form, map_.results))
    return {loop for coefficients, _ in linear_forms if len(coefficients) == 1 for loop in coefficients}


def find_accumulating_loops(view: StructuredOp, output: int, extents: Sequence[Index]) -> list[int]:
    """Return the loops whose relative order determines the intermediate values of an element of `output`."""
    map_ = view.output_maps[output]
    injective_loops = find_injective_loops(map_)
    non_injective_loops = [loop for loop, extent in enumerate(extents) if loop not in injective_loops and extent != 1]
    # If no iteration reads the element, only the last write matters, and loop interchange keeps the last iteration.
    is_last_write_only = not view.get_output_argument(output).is_used and map_.used_dims.isdisjoint(non_injective_loops)
    return [] if is_last_write_only else non_injective_loops


def find_output_dependencies(view: StructuredOp, output: int) -> set[int]:
    """Return `output` and the other outputs whose accumulators it transitively depends on."""
    yielded = view.body.terminator.operands
    accumulator_outputs = {view.get_output_argument(position): position for position in range(len(yielded))}
    dependencies = {output}
    visited: set[Value] = set()
    worklist = [yielded[output]]
    while worklist:
        value = worklist.pop()
        if value in visited or not view.op.defines(value):
            continue
        visited.add(value)
        if value in accumulator_outputs:
            dependencies.add(accumulator_outputs[value])
            worklist.append(yielded[accumulator_outputs[value]])
        elif value.producer is not None:
            worklist += value.producer.operands + value.producer.get_captured_values()
    return dependencies
