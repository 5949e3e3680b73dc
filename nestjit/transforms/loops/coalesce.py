"""Loop coalescing: one loop that runs the iterations of a perfect nest in their original order."""

import math
from collections.abc import Sequence
from functools import reduce
from itertools import pairwise

from nestjit.analysis.affine_scope import is_affine_symbol
from nestjit.analysis.indices import get_symbol_value, get_unexpanded_index, get_value_symbol
from nestjit.analysis.loops import RANGE_OPERAND_GROUPS, get_carried_arguments
from nestjit.dialects import Trait, has_trait
from nestjit.ir.affine import AffineMap, Binary, Dim, Sym
from nestjit.ir.builder import Builder
from nestjit.ir.core import Block, Op, Operands, Value
from nestjit.ir.index import ONE, ZERO, Index, maximum, product
from nestjit.ir.types import INDEX, ScalarType
from nestjit.transforms import build
from nestjit.transforms.loops.counted import CountedLoop, clone_without_body
from nestjit.transforms.rewrite_utils import move_body
from nestjit.transforms.rewriter import Rewriter, fail_match


def coalesce_loops(outer_loop: Op, rewriter: Rewriter) -> Op:
    """Coalesce each band of the perfect nest under `outer_loop`, and return the resulting outermost loop."""
    nest = [CountedLoop.from_op(op) for op in _get_perfect_nest(outer_loop)]
    if len(nest) < 2:
        fail_match(outer_loop, "expected a perfect nest, but its body is not a single loop of the same kind")
    bands = _find_bands(nest)
    if not bands:
        fail_match(outer_loop, _check_legality(nest[:2]) or "")
    for band in bands:
        coalesced = _coalesce_band(band, rewriter)
        outer_loop = coalesced if band[0].op is outer_loop else outer_loop
    return outer_loop


def coalesce_all_loops(root: Op, rewriter: Rewriter) -> None:
    """Coalesce every band nested in `root`."""
    nests = []
    visited: set[Op] = set()
    for op in root.walk():
        if has_trait(op, Trait.COUNTED_LOOP) and op is not root and op not in visited:
            nest = _get_perfect_nest(op)
            visited.update(nest)
            if len(nest) > 1:
                nests.append(nest)
    for nest in reversed(nests):
        for band in _find_bands([CountedLoop.from_op(op) for op in nest]):
            _coalesce_band(band, rewriter)


def _get_perfect_nest(outer_loop: Op) -> list[Op]:
    nest = [outer_loop]
    while outer_loop.blocks and len(ops := nest[-1].body.without_terminator()) == 1 and ops[0].name == outer_loop.name:
        nest.append(ops[0])
    return nest


def _find_bands(nest: Sequence[CountedLoop]) -> list[Sequence[CountedLoop]]:
    """Return the maximal sequences of loops in `nest` that can be coalesced, innermost first."""
    bands = []
    end = len(nest)
    while end > 1:
        start = next(start for start in range(end) if start == end - 1 or _check_legality(nest[start:end]) is None)
        if end - start > 1:
            bands.append(nest[start:end])
        end = start
    return bands


def _check_legality(band: Sequence[CountedLoop]) -> str | None:
    """Return the reason that `band` cannot be coalesced, or `None`."""
    for outer_loop, inner_loop in pairwise(band):
        if any(
            band[0].op.defines(value) for group in RANGE_OPERAND_GROUPS for value in inner_loop.op.get_values(group)
        ):
            return "the inner loop's bounds depend on the outer loop"
        if (
            list(inner_loop.inits) != outer_loop.iter_args
            or outer_loop.op.body.terminator.operands != inner_loop.op.results
        ):
            return "the inner loop does not forward the outer loop's loop-carried values in order"
    if abs(math.prod(loop.trip_count.constant or 1 for loop in band)) >= 1 << (INDEX.width - 1):
        return "the product of the trip counts does not fit in an index"
    for loop in band if band[0].is_affine else []:
        needs_symbols = loop is not band[0] or loop.has_min_max_bound
        if needs_symbols and not all(is_affine_symbol(get_symbol_value(symbol)) for symbol in loop.trip_count.symbols):
            return "a trip count depends on an enclosing affine loop, so the product is not affine"
    return None


def _get_trip_counts(band: Sequence[CountedLoop]) -> list[Index]:
    """Return the trip counts of `band`. A statically empty band gets `[0, 1, ...]`, to avoid a division by zero."""
    if any(loop.trip_count.constant is not None and loop.trip_count.offset <= 0 for loop in band):
        return [ZERO] + [ONE] * (len(band) - 1)
    return [loop.trip_count for loop in band]


def _coalesce_band(band: Sequence[CountedLoop], rewriter: Rewriter) -> Op:
    outer_loop = band[0]
    trip_counts = _get_trip_counts(band)
    # One negative trip count makes the product negative and the loop empty, but two would make it positive.
    guarded_levels = [
        level for level, trip_count in enumerate(trip_counts) if not band[level].is_provably_at_most(0, trip_count)
    ][1:]
    # If the body reads an outer loop's iter_arg, an extra iter_arg holds its value on entry to that level.
    snapshots = [
        (level, position)
        for level, (loop, inner_loop) in enumerate(pairwise(band))
        for position, value in enumerate(loop.iter_args)
        if value.users != [inner_loop.op]
    ]
    inits = [*outer_loop.inits, *(outer_loop.inits[position] for _, position in snapshots)]
    build_loop = _build_affine_loop if outer_loop.is_affine else _build_scf_loop
    coalesced, builder, iteration_indices = build_loop(outer_loop.op, trip_counts, guarded_levels, inits)
    arguments = get_carried_arguments(coalesced)
    iter_args = arguments[: len(outer_loop.inits)]
    snapshot_values = arguments[len(outer_loop.inits) :]
    for index, (level, position) in enumerate(snapshots):
        snapshot_values[index] = _update_snapshot(
            builder, iteration_indices[level + 1 :], iter_args[position], snapshot_values[index]
        )
        band[level].iter_args[position].replace_uses(snapshot_values[index])
    for loop, iteration in reversed(list(zip(band, iteration_indices))):
        if loop.induction_variable.is_used:
            loop.induction_variable.replace_uses(loop.materialize_index(builder, iteration * loop.step + loop.lower))
    innermost = band[-1].op.body
    yielded = move_body(builder, innermost, [coalesced.body.arguments[0], *iter_args])
    builder.create(innermost.terminator.name, {"operands": [*yielded, *snapshot_values]})
    rewriter.replace_results(outer_loop.op, coalesced, coalesced.results[: len(outer_loop.inits)])
    return coalesced


def _build_scf_loop(
    outer_loop: Op, trip_counts: list[Index], guarded_levels: list[int], inits: list[Value]
) -> tuple[Op, Builder, list[Index]]:
    """Return the coalesced `scf.for`, a builder for its body, and the iteration index of each original loop."""
    builder = Builder.create_before(outer_loop)
    # These are created in the same order as in MLIR, because users' FileCheck patterns depend on it.
    count_values = [build.materialize_index(builder, trip_counts[0])]
    zero, one = build.create_constant(builder, 0), build.create_constant(builder, 1)
    count_values += build.materialize_indices(builder, trip_counts[1:])
    total_count = product(
        trip_count if len(trip_count.terms) == 1 else get_unexpanded_index(count_value)
        for trip_count, count_value in zip(trip_counts, count_values)
    )
    conditions = [
        build.create_cmpi(builder, "sgt", build.materialize_value(builder, count_values[level]), zero)
        for level in guarded_levels
    ]
    guard = _build_conjunction(builder, conditions) if guarded_levels else None
    loop = build.create_for_loop(builder, zero, total_count, one, inits)
    loop.attributes.update(outer_loop.attributes)
    loop.attributes.pop("unsignedCmp", None)
    loop.body.terminator.erase()
    body_builder = Builder(loop.body, None, outer_loop.location)
    if guard is not None:
        if_op = _build_if(body_builder, guard, loop.body.arguments[1:])
        body_builder.create("scf.yield", {"operands": if_op.results})
        body_builder = Builder(if_op.body, None, outer_loop.location)
    levels = [level for level, trip_count in enumerate(trip_counts) if trip_count != 1]
    values = loop.body.arguments[:1]
    if len(levels) > 1:
        operands: Operands = {"index": values, "basis": [count_values[level] for level in levels]}
        values = body_builder.create("affine.delinearize_index", operands, [INDEX] * len(levels)).results
    iteration_indices = {level: get_value_symbol(value).index for level, value in zip(levels, values)}
    return loop, body_builder, [iteration_indices.get(level, ZERO) for level in range(len(trip_counts))]


def _build_affine_loop(
    outer_loop: Op, trip_counts: list[Index], guarded_levels: list[int], inits: list[Value]
) -> tuple[Op, Builder, list[Index]]:
    """Like `_build_scf_loop`, for `affine.for`. As in MLIR, each trip count is a symbol operand of `affine.apply`."""

    def materialize_count(trip_count: Index) -> Value:
        if trip_count.constant is None:
            return build.materialize_value(builder, trip_count)
        return builder.create_value(
            "affine.apply", {"operands": []}, INDEX, {"map": AffineMap(0, 0, (trip_count.offset,))}
        )

    def build_apply(target_builder: Builder, expr: Binary, lhs: Value, rhs: Value) -> Value:
        return target_builder.create_value(
            "affine.apply", {"operands": [lhs, rhs]}, INDEX, {"map": AffineMap(1, 1, (expr,))}
        )

    builder = Builder.create_before(outer_loop)
    count_values = [
        materialize_count(maximum(trip_count, 0) if level in guarded_levels else trip_count)
        for level, trip_count in enumerate(trip_counts)
    ]
    total_count = reduce(lambda lhs, rhs: build_apply(builder, Binary("*", Dim(0), Sym(0)), lhs, rhs), count_values)
    loop = builder.insert(clone_without_body(outer_loop, inits))
    CountedLoop.from_op(loop).set_bounds(lower=ZERO, upper=get_value_symbol(total_count).index, step=ONE)
    body_builder = Builder(loop.body, None, outer_loop.location)
    quotient = loop.body.arguments[0]
    iteration_indices = []
    for count_value in reversed(count_values[1:]):
        iteration_indices.append(build_apply(body_builder, Binary("mod", Dim(0), Sym(0)), quotient, count_value))
        quotient = build_apply(body_builder, Binary("floordiv", Dim(0), Sym(0)), quotient, count_value)
    return loop, body_builder, [get_value_symbol(value).index for value in [quotient, *reversed(iteration_indices)]]


def _build_conjunction(builder: Builder, conditions: Sequence[Value]) -> Value:
    return reduce(lambda lhs, rhs: build.create_scalar_op(builder, "arith.andi", lhs, rhs), conditions)


def _build_if(builder: Builder, condition: Value, else_values: Sequence[Value]) -> Op:
    """Build an `scf.if` with an empty then-region and an else-region that yields `else_values`."""
    regions = [Block(), Block()]
    if else_values:
        Builder(regions[1], None, builder.location).create("scf.yield", {"operands": else_values})
    return builder.create("scf.if", {"condition": condition}, [value.type for value in else_values], regions=regions)


def _update_snapshot(builder: Builder, inner_indices: Sequence[Index], current: Value, snapshot: Value) -> Value:
    """Return an outer loop's iter_arg: `current` if all `inner_indices` are zero, and `snapshot` otherwise."""
    index_sum = build.materialize_value(builder, sum(inner_indices, ZERO))
    is_first = build.create_cmpi(builder, "eq", index_sum, build.create_constant(builder, 0))
    if isinstance(current.type, ScalarType):
        return build.create_scalar_op(builder, "arith.select", is_first, current, snapshot)
    if_op = _build_if(builder, is_first, [snapshot])
    Builder(if_op.body, None, builder.location).create("scf.yield", {"operands": [current]})
    return if_op.result
