"""Raising of a rectangular loop nest of loads, arithmetic and stores to one `linalg.generic` on subviews."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial, reduce
from itertools import product
from typing import NamedTuple

from nestjit.analysis.dependence import DependenceAnalysis, get_subscripts
from nestjit.analysis.effects import Effect, get_effects, get_underlying_memref
from nestjit.analysis.guards import GUARD
from nestjit.analysis.hyperrectangles import Interval, create_full_region, is_at_most, simplify_index
from nestjit.analysis.indices import compute_shape, get_symbol_value, get_value_symbol
from nestjit.dialects import Trait, has_trait, is_pure
from nestjit.dialects.memref import get_strides_and_offset
from nestjit.dialects.scalar import get_fastmath_flags
from nestjit.dialects.structured import IN_ORDER_ATTRIBUTE
from nestjit.ir.affine import AffineMap, Dim
from nestjit.ir.attributes import UNIT
from nestjit.ir.builder import Builder
from nestjit.ir.core import Block, Op, Value
from nestjit.ir.index import ONE, ZERO, Index, Symbol
from nestjit.ir.types import FloatType, MemRefType, ScalarType
from nestjit.planner.loop_raising.legality import check_independent_iterations, get_analyzable_bounds
from nestjit.transforms import build
from nestjit.transforms.insertion_point import InsertionPoint
from nestjit.transforms.rewriter import fail_match

_MAX_INDEX = 2**62


class _Level(NamedTuple):
    loop: Op
    start: Index
    stop: Index
    step: int

    @property
    def induction_variable(self) -> Symbol:
        return get_value_symbol(self.loop.body.arguments[0])

    @property
    def trip_count(self) -> Index:
        return simplify_index((self.stop - self.start).ceildiv(self.step))


class _Operand(NamedTuple):
    """The region of a memref that an access covers, and the indexing map into that region."""

    memref: Value
    region: tuple[Interval, ...]
    map: AffineMap


@dataclass(frozen=True)
class RectangularNest:
    levels: Sequence[_Level]
    body: Sequence[Op]
    """The non-loop ops of every level, outermost level first_index."""
    operands: dict[Op, _Operand]
    """The operand of the raised op for each load and store."""
    outputs: Sequence[_Operand]

    @staticmethod
    def from_loop(loop: Op, dependences: DependenceAnalysis) -> RectangularNest:
        """Match the nest of `loop`, or raise `TransformError` if raising it is illegal or unprofitable."""
        levels, body = _collect_levels(loop)
        accesses = list(get_effects(loop))
        operands = {access.op: _match_operand(access, levels) for access in accesses}
        outputs = list(dict.fromkeys(operands[access.op] for access in accesses if access.kind == "write"))
        nest = RectangularNest(levels, body, operands, outputs)
        nest._check_maps()
        nest._check_accesses(accesses, dependences)
        return nest

    @property
    def _loop(self) -> Op:
        return self.levels[0].loop

    @property
    def _is_reduction(self) -> list[bool]:
        return [loop not in self.outputs[0].map.used_dims for loop in range(len(self.levels))]

    @property
    def _may_reorder(self) -> bool:
        """Whether the arithmetic permits the reassociation and contraction that a linalg reduction may apply."""
        float_ops = (
            op for op in self.body if has_trait(op, Trait.ELEMENTWISE) and isinstance(op.results[0].type, FloatType)
        )
        has_floats = any(isinstance(output.memref.shaped_type.element, FloatType) for output in self.outputs)
        return not has_floats or all(get_fastmath_flags(op) >= {"reassoc", "contract"} for op in float_ops)

    def _check_maps(self) -> None:
        if len({frozenset(output.map.used_dims) for output in self.outputs}) != 1:
            fail_match(self._loop, "its stores depend on different sets of loops")
        if any(len(output.map.used_dims) > len(_get_projected_loops(output.map)) for output in self.outputs):
            fail_match(self._loop, "a store subscript combines several induction variables")
        if len(set().union(*(_get_projected_loops(operand.map) for operand in self.operands.values()))) < len(
            self.levels
        ):
            fail_match(self._loop, "an induction variable is not the sole variable of any subscript")
        if all(self._is_reduction) and not self._may_reorder:
            fail_match(self._loop, "floating-point reduction to one element requires fastmath<reassoc,contract>")

    def _check_accesses(self, accesses: Sequence[Effect], dependences: DependenceAnalysis) -> None:
        loop, innermost = self._loop, self.levels[-1].loop.body
        stores = [access for access in accesses if access.kind == "write"]
        for store, access in product(stores, accesses):
            written, accessed = self.operands[store.op], self.operands[access.op]
            if accessed == written and access.op.parent is innermost:
                continue
            if not dependences.can_commute(store, access, loop, {}):
                fail_match(loop, f"{access} may alias {store}")
            # Lowering disambiguates views by address range, so views with interleaved rows would not be vectorized.
            is_same_buffer = get_underlying_memref(accessed.memref) is get_underlying_memref(written.memref)
            if is_same_buffer and len(self.levels) > 1 and not _has_disjoint_rows(accessed, written):
                fail_match(loop, f"{access} and {store} may access the same rows")
        for level, is_reduction in zip(self.levels, self._is_reduction):
            if not is_reduction:
                check_independent_iterations(level.loop, dependences)

    def raise_to_linalg(self) -> None:
        """Replace the nest by a `linalg.generic`. A subview is out of bounds exactly if an executed access would be."""
        point = _create_entry_guard(self.levels)
        locations = {operand: op.location for op, operand in reversed(self.operands.items())}
        inputs = [operand for operand in dict.fromkeys(self.operands.values()) if operand not in self.outputs]
        operands, views = [*inputs, *self.outputs], []
        for operand in operands:
            point.builder.location = locations[operand]
            is_full_view = operand.region == tuple(create_full_region(compute_shape(operand.memref)))
            views.append(operand.memref if is_full_view else point.create_slice(operand.memref, operand.region))
        point.builder.location = self._loop.location
        maps, body = [operand.map for operand in operands], partial(self._build_body, operands)
        op = build.create_generic(
            point.builder, views[: len(inputs)], views[len(inputs) :], maps, self._is_reduction, body
        )
        if any(self._is_reduction) and not self._may_reorder:
            op.attributes[IN_ORDER_ATTRIBUTE] = UNIT
        self._loop.erase()

    def _build_body(self, operands: Sequence[_Operand], builder: Builder, arguments: list[Value]) -> list[Value]:
        elements, values = dict(zip(operands, arguments)), dict[Value, Value]()
        for position, level in enumerate(self.levels):
            iteration = get_value_symbol(build.create_linalg_index(builder, position)).index
            values[level.loop.body.arguments[0]] = build.materialize_value(
                builder, level.start + iteration * level.step
            )
        for op in self.body:
            if op not in self.operands:
                builder.insert(op.clone(values))
            elif op.results:
                values[op.result] = elements[self.operands[op]]
            else:
                elements[self.operands[op]] = values.get(op.get_operand("value"), op.get_operand("value"))
        return [elements[output] for output in self.outputs]


def _collect_levels(outermost: Op) -> tuple[list[_Level], list[Op]]:
    levels, body, loops = list[_Level](), list[Op](), [outermost]
    while loops:
        level = _Level(loops[0], *get_analyzable_bounds(loops[0]))
        if _is_loop_variant(outermost, level.start) or _is_loop_variant(outermost, level.stop):
            fail_match(outermost, "the bounds of an inner loop are not loop-invariant")
        if level.trip_count.constant is not None and not 0 < level.trip_count.offset < _MAX_INDEX:
            fail_match(outermost, f"expected a trip count between 1 and 2^62, got {max(0, level.trip_count.offset)}")
        ops = level.loop.body.without_terminator()
        loops = [op for op in ops if has_trait(op, Trait.COUNTED_LOOP)]
        non_loop_ops = [op for op in ops if op not in loops]
        if len(loops) > 1 or (loops and any(has_trait(op, Trait.STORE) for op in non_loop_ops)):
            fail_match(outermost, "imperfect loop nest")
        for op in non_loop_ops:
            is_arithmetic = (
                is_pure(op) and not op.blocks and all(isinstance(result.type, ScalarType) for result in op.results)
            )
            # A guard of an unused load or division moves into the body of the linalg op, and keeps it alive there.
            if (
                not is_arithmetic
                and not has_trait(op, Trait.LOAD)
                and not has_trait(op, Trait.STORE)
                and op.name != GUARD
            ):
                fail_match(outermost, f"unsupported op {op.name} in the loop body")
        levels.append(level)
        body += non_loop_ops
    return levels, body


def _is_loop_variant(loop: Op, index: Index) -> bool:
    return any(loop.defines(get_symbol_value(symbol)) for symbol in index.symbols)


def _match_operand(access: Effect, levels: Sequence[_Level]) -> _Operand:
    loop, memref, induction_variables = levels[0].loop, access.memref, [level.induction_variable for level in levels]
    assert memref is not None and isinstance(memref.type, MemRefType)
    if get_strides_and_offset(memref.type) is None or not isinstance(memref.type.element, ScalarType):
        fail_match(loop, f"expected a strided memref with scalar elements for {access}, got {memref.type}")
    intervals, results = [], []
    for subscript, size in zip(get_subscripts(access.op), memref.type.shape):
        offset = subscript.substitute({level.induction_variable: level.start for level in levels})
        strides = [subscript.get_stride(variable) for variable in induction_variables]
        coefficients = [stride.constant if stride is not None else None for stride in strides]
        if any(coefficient is None or coefficient < 0 for coefficient in coefficients) or _is_loop_variant(
            loop, offset
        ):
            fail_match(loop, f"a subscript of {access} has a negative or non-constant stride")
        terms = [(level, coefficient * level.step) for level, coefficient in zip(levels, coefficients) if coefficient]
        if len(terms) == 1:
            [(level, step)] = terms
            interval, result = (
                Interval(offset, level.trip_count, Index.from_value(step)),
                level.induction_variable.index,
            )
        else:
            interval = Interval(offset, sum(((level.trip_count - 1) * step for level, step in terms), ONE))
            result = sum((level.induction_variable.index * step for level, step in terms), ZERO)
        if _is_out_of_bounds(interval := interval.simplify(), size):
            fail_match(loop, f"{access} is out of bounds")
        intervals.append(interval)
        results.append(result)
    return _Operand(memref, tuple(intervals), AffineMap.from_indices(results, induction_variables))


def _is_out_of_bounds(interval: Interval, size: int | None) -> bool:
    """Return whether the constants of `interval` exceed `size`, in which case MLIR's verifier rejects the subview."""
    first_index = interval.offset.constant or 0
    last_index = first_index + ((interval.size.constant or 1) - 1) * interval.stride.offset
    return (
        first_index < 0 or interval.stride.offset >= _MAX_INDEX or last_index >= (_MAX_INDEX if size is None else size)
    )


def _has_disjoint_rows(lhs: _Operand, rhs: _Operand) -> bool:
    if lhs.memref is not rhs.memref or not lhs.region:
        return False
    rows = lhs.region[0].compute_hull(), rhs.region[0].compute_hull()
    return any(is_at_most(upper.end, lower.offset) for upper, lower in (rows, rows[::-1]))


def _get_projected_loops(map_: AffineMap) -> set[int]:
    return {result.position for result in map_.results if isinstance(result, Dim)}


def _create_entry_guard(levels: Sequence[_Level]) -> InsertionPoint:
    """Return an insertion point before the nest that is reached only if every trip count is positive."""
    point = InsertionPoint(levels[0].loop)
    unproven_bounds = dict.fromkeys(
        (level.start, level.stop) for level in levels if not is_at_most(1, level.trip_count)
    )
    if not unproven_bounds:
        return point
    comparisons = [
        build.create_cmpi(point.builder, "slt", point.materialize_value(start), point.materialize_value(stop))
        for start, stop in unproven_bounds
    ]
    condition, then_block = reduce(partial(build.create_scalar_op, point.builder, "arith.andi"), comparisons), Block()
    point.builder.create("scf.if", {"condition": condition}, regions=[then_block, Block()])
    return point.move_before(Builder(then_block, None, point.builder.location).create("scf.yield", {"operands": []}))
