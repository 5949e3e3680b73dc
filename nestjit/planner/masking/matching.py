"""The proof that a fusion group may omit masked columns, as long as it still computes one of them.

The columns are a loop that runs through several members, from the scores to their product with the values. Where the
mask hides a column, every reduction over that loop must add a zero, or combine idempotently with a value that the
remaining masked column also has. A NaN therefore reaches the same results.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from nestjit.analysis.element_sources import find_element_source
from nestjit.dialects.scalar import get_constant_value
from nestjit.ir.affine import AffineMap, collect_dims
from nestjit.ir.core import Op, Value
from nestjit.ir.types import BF16, F32, F64, I1, FloatType, TensorType, get_element_type
from nestjit.planner.fusion_groups import FusionGroup
from nestjit.planner.masking.facts import MAX_MAGNITUDE, Fact, Kind, evaluate_op
from nestjit.planner.op_cost import OpCostModel
from nestjit.transforms.zero_skipping.preconditions import MAX_BOUNDED_MAGNITUDE, Precondition, Violation

_MIN_COLUMN_COUNT = 256
_MAX_DYNAMIC_EXTENT = 2.0**40
_IDEMPOTENT_COMBINERS = frozenset(
    f"arith.{name}" for name in ("maximumf", "minimumf", "maxnumf", "minnumf", "andi", "ori")
)


@dataclass(frozen=True)
class Mask:
    user: Op
    operand_index: int
    column_dim: int
    masked_value: float
    """-inf for an additive mask, and 0 or 1 for a boolean one."""

    @property
    def value(self) -> Value:
        return self.user.operands[self.operand_index]


@dataclass(frozen=True)
class MaskedColumns:
    mask: Mask
    loops: dict[Op, int]
    """The loop over the columns in each member that has one, in program order."""
    bounded_tensors: list[Value] = field(default_factory=list)
    """The tensors whose elements must not exceed `MAX_BOUNDED_MAGNITUDE`."""


def match_masked_columns(group: FusionGroup) -> MaskedColumns | None:
    for member in group.members.values():
        model = member.model
        reduction_loops = set(range(model.view.loop_count)).difference(model.parallel_loops)
        if model.contraction_dims and len(reduction_loops) == 1 and model.reduction_size >= _MIN_COLUMN_COUNT:
            loops = _propagate_loop(group, model.op, *reduction_loops)
            for mask in _find_masks(group, loops):
                columns = MaskedColumns(mask, loops)
                if _MaskProof(group, columns).holds():
                    return columns
    return None


def _find_dim(map_: AffineMap, loop: int) -> int | None:
    return next((dim for dim, subscript in enumerate(map_.results) if loop in collect_dims(subscript)), None)


def _iter_accesses(model: OpCostModel) -> Iterator[tuple[Value, AffineMap]]:
    yield from zip(model.view.operands, model.view.maps)
    yield from zip(model.op.results, model.view.output_maps)


def _propagate_loop(group: FusionGroup, op: Op, loop: int) -> dict[Op, int]:
    """Return the loop of each member that intermediates link to `loop` of `op`, if all can be shortened."""
    loops, worklist = {op: loop}, [op]
    while worklist:
        member = group.members[worklist.pop()]
        loop = loops[member.model.op]
        if loop in member.loops.values():
            return {}
        for value, map_ in _iter_accesses(member.model):
            if (dim := _find_dim(map_, loop)) is None:
                continue
            if (map_.positions or ()).count(loop) != 1:
                return {}
            if value.producer not in group.members:
                continue
            if group.is_live_out(value):
                return {}
            for neighbor in (value.producer, *value.users):
                for operand, neighbor_map in _iter_accesses(group.members[neighbor].model):
                    if operand is value:
                        if neighbor_map.positions is None:
                            return {}
                        worklist += [neighbor] * (neighbor not in loops)
                        if loops.setdefault(neighbor, neighbor_map.positions[dim]) != neighbor_map.positions[dim]:
                            return {}
    return {op: loops[op] for op in reversed(group.members) if op in loops}


def _find_masks(group: FusionGroup, loops: dict[Op, int]) -> Iterator[Mask]:
    """Yield the candidates among the tensors from outside `group` that are read along `loops`."""
    for op, loop in loops.items():
        model = group.members[op].model
        for index, (value, map_) in enumerate(zip(model.view.inputs, model.view.maps)):
            dim = _find_dim(map_, loop)
            if dim is not None and value.producer not in group.members and not model.contraction_dims:
                element = value.shaped_type.element
                masked_values = (0, 1) if element == I1 else (-math.inf,) * isinstance(element, FloatType)
                yield from (Mask(op, index, dim, masked_value) for masked_value in masked_values)


class _MaskProof:
    def __init__(self, group: FusionGroup, columns: MaskedColumns) -> None:
        self._group, self._columns = group, columns
        self._result_facts: dict[Value, Fact] = {}

    def holds(self) -> bool:
        loops = self._columns.loops
        if not all(self._evaluate_member(self._group.members[op].model, loop) for op, loop in loops.items()):
            return False
        # A tile of an intermediate is tested before the first of the shortened ops.
        producers = [tensor.producer for tensor in self._columns.bounded_tensors]
        return all(op.is_before(next(iter(loops))) for op in producers if op and op in self._group.members)

    def _get_tile_dims(self, op: Op, map_: AffineMap) -> list[int | None]:
        loops = (self._columns.loops[op], *(self._group.members[op].loops[axis] for axis in self._group.axes))
        return [_find_dim(map_, loop) for loop in loops]

    def _get_operand_fact(self, op: Op, value: Value, map_: AffineMap) -> Fact:
        mask = self._columns.mask
        if value in self._result_facts:
            return self._result_facts[value]
        if value is mask.value:
            mask_map = self._group.members[mask.user].model.view.maps[mask.operand_index]
            if self._get_tile_dims(op, map_) == self._get_tile_dims(mask.user, mask_map):
                return Fact.from_constant(mask.masked_value)
        if (constant := get_constant_value(find_element_source(value))) is not None:
            return Fact.from_constant(constant)
        kind = Kind.VARYING if self._columns.loops[op] in map_.used_dims else Kind.UNIFORM
        is_testable = isinstance(value.type, TensorType) and get_element_type(value.type) in (BF16, F32, F64)
        return Fact(kind, MAX_BOUNDED_MAGNITUDE, (value,)) if is_testable else Fact(kind)

    def _evaluate_member(self, model: OpCostModel, loop: int) -> bool:
        """Record the facts about the results of `model`, and return whether its reductions allow the omission."""
        op, view = model.op, model.view
        facts = {
            argument: self._get_operand_fact(op, value, map_)
            for argument, value, map_ in zip(view.body.arguments, view.operands, view.maps)
        }

        def get_fact(value: Value) -> Fact:
            if (constant := get_constant_value(value)) is not None:
                return Fact.from_constant(constant)
            return facts.get(value, Fact(Kind.UNIFORM))

        combiners = {
            index: view.find_combiner(index)
            for index, map_ in enumerate(view.output_maps)
            if len(map_.used_dims) < view.loop_count
        }
        for scalar_op in view.body.without_terminator():
            if len(scalar_op.results) != 1 or scalar_op.regions:
                return False
            if scalar_op not in combiners.values():
                operands = list(map(get_fact, scalar_op.operands))
                facts[scalar_op.result] = evaluate_op(scalar_op, operands, self._columns.bounded_tensors)
        for index, (result, map_) in enumerate(zip(op.results, view.output_maps)):
            if index not in combiners:
                self._result_facts[result] = get_fact(view.body.terminator.operands[index])
                continue
            combiner, accumulator = combiners[index], view.get_output_argument(index)
            if combiner is None:
                return False
            [term] = (get_fact(operand) for operand in combiner.operands if operand is not accumulator)
            if loop in map_.used_dims:
                self._result_facts[result] = _sum_facts(model, map_, combiner, facts[accumulator], term)
            elif not _can_omit_terms(combiner, view.outputs[index], term):
                return False
        return True


def _sum_facts(model: OpCostModel, output_map: AffineMap, combiner: Op, initial: Fact, term: Fact) -> Fact:
    """Return the fact about a reduction over other loops than the columns, such as a score."""
    extents = [extent for loop, extent in enumerate(model.static_extents) if loop not in output_map.used_dims]
    term_count = _MAX_DYNAMIC_EXTENT if None in extents else math.prod(filter(None, extents))
    bound = initial.bound + 2 * term_count * term.bound  # A rounded sum grows by at most twice each term.
    is_bounded = combiner.name == "arith.addf" and bound < MAX_MAGNITUDE
    fact = Fact(Kind.VARYING, bound_sources=initial.bound_sources + term.bound_sources)
    return replace(fact, bound=bound) if is_bounded else fact


def _can_omit_terms(combiner: Op, init: Value, term: Fact) -> bool:
    if combiner.name != "arith.addf":
        return combiner.name in _IDEMPOTENT_COMBINERS and term.is_uniform
    return term.kind is Kind.ZERO and bool(Precondition(find_element_source(init), Violation.NEGATIVE_ZERO).evaluate())
