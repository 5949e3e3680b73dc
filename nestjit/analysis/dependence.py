"""Conservative dependence tests between memory effects: two effects commute only if that is proved."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from nestjit.analysis.effects import Effect, get_allocation_root, get_underlying_memref
from nestjit.analysis.hyperrectangles import get_slice_region
from nestjit.analysis.indices import (
    compute_bounds,
    compute_shape,
    expand_index,
    get_dropped_dimensions,
    get_induction_range,
    get_symbol_value,
    get_value_symbol,
)
from nestjit.dialects import Trait, has_trait
from nestjit.dialects.func import DISJOINT_ATTRIBUTE
from nestjit.dialects.structured import StructuredOp
from nestjit.ir.affine import AffineMap
from nestjit.ir.attributes import IntegerAttr, SymbolRef
from nestjit.ir.bounds import Bounds
from nestjit.ir.core import Op, Value
from nestjit.ir.index import ZERO, Index, Symbol
from nestjit.ir.types import MemRefType
from nestjit.semantics.disjoint_arguments import get_disjoint_pairs

type _SubscriptRange = tuple[Index, Index]
"""The first and the last subscript along one dimension."""


@dataclass(frozen=True)
class DependenceDistance:
    """The range of an induction variable at the second effect, relative to its value at the first effect.

    It is `induction_variable + [minimum, maximum]`. A bound of None means unbounded.
    """

    induction_variable: Value
    minimum: Index | None = ZERO
    maximum: Index | None = ZERO


@dataclass
class DependenceAnalysis:
    """Dependence queries on one function. Collects the pairs of arguments that the answers assume to be disjoint."""

    assumed_disjoint_pairs: set[tuple[Value, Value]] = field(default_factory=set)

    def can_commute(
        self, first: Effect, second: Effect, scope: Op, distances: Mapping[Value, DependenceDistance]
    ) -> bool:
        """Return whether the effects are independent, with `second` in another iteration of the loop `scope`."""
        kinds = {first.kind, second.kind}
        if "allocate" in kinds or kinds == {"read"}:
            return True
        if first.memref is None or second.memref is None:
            return False
        lhs, rhs = get_underlying_memref(first.memref), get_underlying_memref(second.memref)
        if lhs is not rhs:
            return self.are_disjoint(lhs, rhs)
        if scope.defines(lhs):
            return _get_defining_op_name(lhs) in Trait.ALLOCATION.op_names
        return _are_regions_disjoint(_compute_access_region(first), _compute_access_region(second), scope, distances)

    def are_disjoint(self, lhs: Value, rhs: Value) -> bool:
        if _are_distinct_objects(get_allocation_root(lhs), get_allocation_root(rhs)):
            return True
        if lhs is rhs or (_get_defining_op_name(lhs), _get_defining_op_name(rhs)) != ("func.func", "func.func"):
            return False
        for call in _find_calls(lhs.block.parent_op):
            if not _are_distinct_objects(
                get_underlying_memref(call.operands[lhs.position]), get_underlying_memref(call.operands[rhs.position])
            ):
                return False
        self.assumed_disjoint_pairs.add((lhs, rhs))
        return True

    def record_assumptions(self) -> None:
        """Record the assumed pairs as an attribute of their function, so that a call that violates one raises."""
        for lhs, rhs in self.assumed_disjoint_pairs:
            function = lhs.block.parent_op
            assert function is not None
            pairs = {*get_disjoint_pairs(function), tuple(sorted((lhs.position, rhs.position)))}
            function.attributes[DISJOINT_ATTRIBUTE] = tuple(tuple(map(IntegerAttr, pair)) for pair in sorted(pairs))


def has_aliasing_operands(view: StructuredOp) -> bool:
    """Return whether `view` has two views of one memref, so that an iteration may access what another writes.

    MLIR leaves the result undefined, but nestjit runs such an op serially.
    """
    memrefs = [(value, map_) for value, map_ in zip(view.operands, view.maps) if isinstance(value.type, MemRefType)]
    for output, output_map in zip(view.outputs, view.output_maps):
        for operand, map_ in memrefs:
            if get_allocation_root(operand) is not get_allocation_root(output) or (
                map_ == output_map and is_same_view(operand, output)
            ):
                continue
            if not DependenceAnalysis().can_commute(
                Effect("read", view.op, operand), Effect("write", view.op, output), view.op, {}
            ):
                return True
    return False


def is_same_view(lhs: Value, rhs: Value) -> bool:
    lhs_op, rhs_op = lhs.producer, rhs.producer
    if lhs is rhs or lhs_op is None or rhs_op is None:
        return lhs is rhs
    is_same_op = (
        lhs_op.name == rhs_op.name and has_trait(lhs_op, Trait.VIEW_LIKE) and lhs_op.attributes == rhs_op.attributes
    )
    if not is_same_op or lhs.type != rhs.type or compute_shape(lhs) != compute_shape(rhs):
        return False
    return get_slice_region(lhs_op) == get_slice_region(rhs_op) and is_same_view(
        lhs_op.get_operand("source"), rhs_op.get_operand("source")
    )


def _get_defining_op_name(memref: Value) -> str | None:
    """Return the name of the op that defines `memref`, as a result or as a block argument."""
    op = memref.producer or memref.block.parent_op
    return op.name if op else None


def _are_distinct_objects(lhs: Value, rhs: Value) -> bool:
    op_names = {_get_defining_op_name(lhs), _get_defining_op_name(rhs)}
    if lhs.producer and rhs.producer and op_names == {"memref.get_global"}:
        return lhs.producer.attributes["name"] != rhs.producer.attributes["name"]
    allocations = Trait.ALLOCATION.op_names
    identified_objects = allocations | {"func.func", "memref.get_global"}
    return lhs is not rhs and bool(op_names & allocations) and op_names <= identified_objects


def _find_calls(function: Op | None) -> list[Op]:
    if function is None or function.parent_op is None:
        return []
    callee = SymbolRef(function.get_attribute("sym_name", str))
    return [op for op in function.parent_op.walk() if op.name == "func.call" and op.attributes["callee"] == callee]


def get_subscripts(access: Op) -> list[Index]:
    """Return the subscripts of the load or store `access`, with its affine map applied."""
    indices = [expand_index(index) for index in access.get_values("indices")]
    return (
        access.get_attribute("map", AffineMap).apply(indices) if has_trait(access, Trait.AFFINE_MAP_ACCESS) else indices
    )


def _compute_access_region(effect: Effect) -> list[_SubscriptRange]:
    """Return the region of the underlying memref that `effect` accesses, or an empty list if it is unknown."""
    op, memref = effect.op, effect.memref
    assert memref is not None
    if has_trait(op, Trait.LOAD) or has_trait(op, Trait.STORE):
        ranges = [(subscript, subscript) for subscript in get_subscripts(op)]
    else:
        ranges = [(ZERO, size - 1) for size in compute_shape(memref)]
    while memref is not get_underlying_memref(memref):
        view = memref.producer
        assert view is not None
        if view.name == "memref.subview":
            ranges = _map_ranges_to_source(view, ranges)
        elif view.name not in ("memref.cast", "memref.assume_alignment"):
            return []
        memref = view.get_operand("source")
        if len(ranges) != memref.shaped_type.rank:
            return []
    return ranges


def _map_ranges_to_source(subview: Op, ranges: Sequence[_SubscriptRange]) -> list[_SubscriptRange]:
    strides = [expand_index(stride) for stride in subview.get_mixed_values("strides")]
    if any((stride.constant or 0) <= 0 for stride in strides):
        return []
    dropped_dimensions = get_dropped_dimensions(subview)
    range_iterator = iter(ranges)
    full_rank_ranges = [
        (ZERO, ZERO) if dimension in dropped_dimensions else next(range_iterator) for dimension in range(len(strides))
    ]
    offsets = map(expand_index, subview.get_mixed_values("offsets"))
    return [
        (start + low * stride, start + high * stride)
        for start, stride, (low, high) in zip(offsets, strides, full_rank_ranges)
    ]


def _are_regions_disjoint(
    first: list[_SubscriptRange],
    second: list[_SubscriptRange],
    scope: Op,
    distances: Mapping[Value, DependenceDistance],
) -> bool:
    induction_variables = [get_value_symbol(distance.induction_variable).index for distance in distances.values()]
    renamer = _IterationRenamer(
        compute_bounds([*induction_variables, *(bound for range_ in first + second for bound in range_)]),
        scope,
        distances,
    )
    for (low, high), range_ in zip(first, second):
        second_low, second_high = map(renamer.rename, range_)
        if renamer.bounds.can_prove_le(high + 1, second_low) or renamer.bounds.can_prove_le(second_high + 1, low):
            return True
    return False


class _IterationRenamer:
    """Renames the values that the loop `scope` defines to symbols that denote them in another iteration."""

    def __init__(self, bounds: Bounds, scope: Op, distances: Mapping[Value, DependenceDistance]) -> None:
        self.bounds, self._scope = bounds, scope
        self._renamed: dict[Symbol, Index] = {}
        for induction_variable, distance in distances.items():
            distance_symbol = Symbol(f"distance{induction_variable.serial}")
            bounds.declare_symbol(distance_symbol, distance.minimum, distance.maximum)
            offset = (
                distance.minimum
                if distance.minimum is not None and distance.minimum == distance.maximum
                else distance_symbol.index
            )
            self._renamed[get_value_symbol(induction_variable)] = (
                get_value_symbol(distance.induction_variable).index + offset
            )

    def rename(self, index: Index) -> Index:
        for symbol in sorted(index.symbols - self._renamed.keys()):
            value = get_symbol_value(symbol)
            if self._scope.defines(value):
                renamed_symbol = Symbol(f"{symbol.text}_other")
                if loop_range := get_induction_range(value):
                    self.bounds.declare_induction_variable(renamed_symbol, *map(self.rename, loop_range))
                self._renamed[symbol] = renamed_symbol.index
        return index.substitute(self._renamed)
