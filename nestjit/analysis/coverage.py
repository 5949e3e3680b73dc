"""The regions of a tensor that a loop nest writes, and whether they partition the tensor."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from nestjit.analysis.hyperrectangles import (
    HyperRectangle,
    Interval,
    are_equal,
    get_slice_region,
    is_at_most,
    simplify_index,
)
from nestjit.analysis.indices import get_extremum_operands, get_induction_range, get_value_symbol
from nestjit.analysis.loops import TILE_LOOPS, find_parallel_insertions, get_carried_arguments, get_induction_variables
from nestjit.ir.core import Op, Value
from nestjit.ir.index import Division, Index, Symbol, minimum


@dataclass(frozen=True)
class TileWrite:
    """A tensor that each loop of a nest forwards unchanged to the innermost, which inserts one tile per iteration."""

    results: tuple[Value, ...]
    """The tensor as the result of each loop, outermost first."""
    insertion: Op

    @property
    def loops(self) -> list[Op]:
        return [result.producer for result in self.results if result.producer]

    @property
    def arguments(self) -> list[Value]:
        """The block argument that carries the tensor in each loop."""
        return [get_carried_arguments(loop)[result.position] for loop, result in zip(self.loops, self.results)]

    @property
    def region(self) -> HyperRectangle:
        return get_slice_region(self.insertion)


def match_tile_write(result: Value) -> TileWrite | None:
    """Return the loop nest and the insertion that define the loop result `result`, or None if it does not match."""
    results = [result]
    while (loop := results[-1].producer) is not None and loop.name in TILE_LOOPS:
        argument = get_carried_arguments(loop)[results[-1].position]
        if loop.name == "scf.forall":
            insertions = find_parallel_insertions(loop, argument)
            return TileWrite(tuple(results), insertions[0]) if len(insertions) == 1 else None
        yielded = loop.body.terminator.operands[results[-1].position]
        op = yielded.producer
        if op is None or op.parent is not loop.body:
            return None
        if op.name == "tensor.insert_slice" and op.get_operand("dest") is argument:
            return TileWrite(tuple(results), op)
        if op.name not in TILE_LOOPS or op.get_values("inits")[yielded.position] is not argument:
            return None
        results.append(yielded)
    return None


@dataclass(frozen=True)
class LoopRange:
    symbol: Symbol
    start: Index
    stop: Index
    step: Index

    @property
    def has_single_iteration(self) -> bool:
        return is_at_most(self.start + 1, self.stop) and is_at_most(self.stop, self.start + self.step)


def get_loop_ranges(loops: Iterable[Op]) -> list[LoopRange] | None:
    """Return the range of each induction variable of `loops`, outermost first, or None if one is not a signed index."""
    loop_ranges = []
    for loop in loops:
        for argument in get_induction_variables(loop):
            if (bounds := get_induction_range(argument)) is None:
                return None
            loop_ranges.append(LoopRange(get_value_symbol(argument), *map(simplify_index, bounds)))
    return loop_ranges


def substitute_single_iteration_loops(region: HyperRectangle, loop_ranges: Sequence[LoopRange]) -> HyperRectangle:
    """Return `region` with the induction variable of each single-iteration loop replaced by its lower bound."""
    for loop_range in reversed(loop_ranges):
        if loop_range.has_single_iteration:
            region = tuple(interval.substitute({loop_range.symbol: loop_range.start}).simplify() for interval in region)
    return region


def compute_covered_region(region: HyperRectangle, loop_ranges: Sequence[LoopRange]) -> HyperRectangle | None:
    """Return the union of `region` over all iterations, or None unless they provably have no overlap and no gap."""
    intervals = list(region)
    for loop_range in reversed(loop_ranges):
        if loop_range.has_single_iteration:
            intervals = list(substitute_single_iteration_loops(tuple(intervals), [loop_range]))
            continue
        varying_dimensions = [
            dimension for dimension, interval in enumerate(intervals) if loop_range.symbol in interval.symbols
        ]
        union = (
            _compute_covered_interval(intervals[varying_dimensions[0]], loop_range)
            if len(varying_dimensions) == 1
            else None
        )
        if union is None:
            return None
        intervals[varying_dimensions[0]] = union
    return tuple(intervals)


def _compute_covered_interval(interval: Interval, loop_range: LoopRange) -> Interval | None:
    """Match adjacent tiles of equal size, of which the last may be partial, and return their union."""
    offset, offset_limits = _split_clamp(interval.offset, "min", loop_range.symbol)
    size, size_lower_bounds = _split_clamp(interval.size, "max", loop_range.symbol)
    scale = offset.get_stride(loop_range.symbol)
    if scale is None or interval.stride != 1 or any(lower_bound != 0 for lower_bound in size_lower_bounds):
        return None
    tile_size = scale * loop_range.step
    start = offset.substitute({loop_range.symbol: loop_range.start})
    extents = _compute_covered_extents(loop_range, scale)
    for length in [*(operand + offset - start for operand in get_extremum_operands(size, "min")), *extents]:
        if (
            loop_range.symbol not in length.symbols
            and any(is_at_most(length, extent) for extent in extents)
            and all(is_at_most(start + length, limit) for limit in offset_limits)
            and are_equal(size, minimum(tile_size, start + length - offset))
        ):
            return Interval(start, simplify_index(length))
    return None


def _compute_covered_extents(loop_range: LoopRange, scale: Index) -> list[Index]:
    """Return lower bounds on the total extent of the tiles, assuming that none is partial."""
    distance = loop_range.stop - loop_range.start
    extents = [distance * scale, distance.ceildiv(loop_range.step) * loop_range.step * scale]
    for quotient, divisor in [(distance, scale), (scale, distance)]:
        if isinstance(quotient.atom, Division) and quotient.atom.kind == "ceildiv" and quotient.atom.divisor == divisor:
            extents.append(quotient.atom.dividend)
    return extents


def _split_clamp(index: Index, kind: str, symbol: Symbol) -> tuple[Index, list[Index]]:
    """Return the one operand of a min or max that depends on `symbol`, and the other operands.

    Such a clamp keeps the empty tiles of excess iterations in bounds. Without one, return `index` and no operands.
    """
    varying_operands = [operand for operand in get_extremum_operands(index, kind) if symbol in operand.symbols]
    if len(varying_operands) != 1:
        return index, []
    return varying_operands[0], [
        operand for operand in get_extremum_operands(index, kind) if operand is not varying_operands[0]
    ]


class SizeEquivalences:
    """Equivalence classes of size expressions that the ops visited so far require to be equal."""

    def __init__(self) -> None:
        self._classes: dict[Index, set[Index]] = {}

    def merge_classes(self, groups: Iterable[Iterable[Index]]) -> None:
        for group in groups:
            *smaller_classes, largest_class = sorted(
                (self._classes.setdefault(size, {size}) for size in group), key=len
            )
            for members in smaller_classes:
                if members is not largest_class:
                    largest_class |= members
                    self._classes.update(dict.fromkeys(members, largest_class))

    def is_full_extent(self, interval: Interval, size: Index) -> bool:
        equal_sizes = self._classes.get(size, {size})
        return interval.is_full_extent(interval.size if interval.size in equal_sizes else size)

    def is_partition(self, region: HyperRectangle, loops: Iterable[Op], sizes: Iterable[Index]) -> bool:
        """Return whether each element of a tensor of shape `sizes` is in `region` in exactly one iteration."""
        loop_ranges = get_loop_ranges(loops)
        union = None if loop_ranges is None else compute_covered_region(region, loop_ranges)
        return union is not None and all(self.is_full_extent(interval, size) for interval, size in zip(union, sizes))
