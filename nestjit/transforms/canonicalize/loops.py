"""Removal of empty, zero-trip and single-iteration loops, and simplification of the dimensions of parallel loops."""

from nestjit.analysis.loops import RANGE_OPERAND_GROUPS
from nestjit.dialects import Trait
from nestjit.ir.builder import Builder
from nestjit.ir.core import Op
from nestjit.ir.errors import TransformError
from nestjit.transforms import build
from nestjit.transforms.constants import get_constant_integer
from nestjit.transforms.loops.counted import CountedLoop, promote_if_single_iteration
from nestjit.transforms.loops.forall import inline_forall_body
from nestjit.transforms.rewrite_utils import fold_constant_indices, move_body, try_update_op
from nestjit.transforms.rewriter import PatternSet, Rewriter

LOOP_PATTERNS = PatternSet()


@LOOP_PATTERNS.register(*Trait.COUNTED_LOOP.op_names)
def drop_trivial_loop(op: Op, rewriter: Rewriter) -> bool:
    try:
        loop = CountedLoop.from_op(op)
    except TransformError:
        return False
    is_empty = op.body.first is op.body.last
    yielded = op.body.terminator.operands
    # MLIR keeps a single-iteration affine loop, because it is the scope of the affine ops within it.
    if (is_empty or not loop.is_affine or loop.trip_count != 1) and promote_if_single_iteration(op, rewriter):
        return True
    if not is_empty or any(map(op.defines, yielded)) or not loop.is_provably_at_most(1, loop.trip_count):
        return False
    rewriter.replace_results(op, None, yielded)
    return True


@LOOP_PATTERNS.register("scf.forall")
def fold_constant_bounds(op: Op, rewriter: Rewriter) -> bool:
    bounds = {
        name: fold_constant_indices(op.get_mixed_values(name), minimum=1 if name == "step" else None)
        for name in RANGE_OPERAND_GROUPS
    }
    return try_update_op(op, bounds)


def _get_static_trip_counts(op: Op) -> list[int | None]:
    bounds = zip(*(map(get_constant_integer, op.get_mixed_values(name)) for name in RANGE_OPERAND_GROUPS))
    return [
        None if lower is None or upper is None or step is None or step < 1 else max(0, -((lower - upper) // step))
        for lower, upper, step in bounds
    ]


@LOOP_PATTERNS.register("scf.forall", "scf.parallel")
def drop_trivial_dimensions(op: Op, rewriter: Rewriter) -> bool:
    trip_counts = _get_static_trip_counts(op)
    builder = Builder.create_before(op)
    inits = list(op.get_values("inits"))
    if 0 in trip_counts:
        rewriter.replace_results(op, None, inits)
        return True
    if op.attributes.get("mapping") or (trip_counts and 1 not in trip_counts):
        return False
    remaining_dims = [dimension for dimension, trip_count in enumerate(trip_counts) if trip_count != 1]
    for induction_variable, lower, trip_count in zip(op.body.arguments, op.get_mixed_values("lower"), trip_counts):
        if trip_count == 1:
            induction_variable.replace_uses(build.materialize_value(builder, lower))
    if remaining_dims:
        op.set_operands(
            **{
                name: [op.get_mixed_values(name)[dimension] for dimension in remaining_dims]
                for name in RANGE_OPERAND_GROUPS
            }
        )
        op.body.arguments = [op.body.arguments[dimension] for dimension in remaining_dims] + op.body.arguments[
            len(trip_counts) :
        ]
    elif op.name == "scf.forall":
        rewriter.replace_results(
            op, None, inline_forall_body(builder, op, op.body.arguments[: len(trip_counts)], inits)
        )
    else:
        values = move_body(builder, op.body, op.body.arguments)
        reductions = zip(op.body.terminator.blocks, inits, values)
        rewriter.replace_results(
            op, None, [builder.inline_block(reduction, operands)[0] for reduction, *operands in reductions]
        )
    return True


@LOOP_PATTERNS.register("scf.parallel")
def merge_nested_parallel_loops(op: Op, rewriter: Rewriter) -> bool:
    inner_loop = op.body.first
    if (
        inner_loop is None
        or inner_loop.name != op.name
        or inner_loop.next is not op.body.last
        or op.results
        or inner_loop.results
    ):
        return False
    if any(map(op.defines, inner_loop.operands)) or "mapping" in op.attributes or "mapping" in inner_loop.attributes:
        return False
    op.set_operands(
        **{name: op.get_mixed_values(name) + inner_loop.get_mixed_values(name) for name in RANGE_OPERAND_GROUPS}
    )
    induction_variables = [
        op.body.add_argument(induction_variable.type) for induction_variable in inner_loop.body.arguments
    ]
    move_body(Builder.create_before(inner_loop), inner_loop.body, induction_variables)
    rewriter.erase(inner_loop)
    return True
