"""The interval of an operand dimension that a tile accesses through one result of an indexing map."""

from collections.abc import Collection
from typing import NamedTuple

from nestjit.analysis.hyperrectangles import HyperRectangle, Interval, is_at_most, simplify_index
from nestjit.analysis.indices import compute_bounds
from nestjit.analysis.loop_order import create_loop_symbols, get_linear_form
from nestjit.ir.affine import AffineExpr, AffineMap, Dim, collect_dims, evaluate_expression
from nestjit.ir.bounds import Bounds
from nestjit.ir.index import ZERO, Index, Symbol, minimum


class Access(NamedTuple):
    interval: Interval
    expr: AffineExpr | None
    """Maps tile-relative indices to an index within `interval`. `None` if that mapping differs between tiles."""


def compute_access(
    expr: AffineExpr, tile: HyperRectangle, tiled_loops: Collection[int], size: Index, is_tight: bool
) -> Access:
    """Return the access of `tile` through `expr` to an operand dimension of extent `size`.

    `get_tiled_loops` are the loops that `tile` covers only partially. Unless `is_tight`, the constant term stays in the
    map, and the interval starts that many elements earlier.
    """
    if isinstance(expr, Dim):
        return Access(tile[expr.position], expr)
    if collect_dims(expr).isdisjoint(tiled_loops):
        return Access(Interval(ZERO, size), expr)
    linear = get_linear_form(expr)
    result = (
        _compute_periodic_access(expr, tile, size)
        if linear is None
        else _compute_linear_access(expr, *linear, tile, size, is_tight)
    )
    return result or Access(Interval(ZERO, size), None)


def _compute_linear_access(
    expr: AffineExpr, coefficients: dict[int, int], constant: int, tile: HyperRectangle, size: Index, is_tight: bool
) -> Access | None:
    start = sum(
        (tile[loop].offset * coefficient for loop, coefficient in coefficients.items()), Index.from_value(constant)
    )
    positive_extent = sum(
        ((tile[loop].size - 1) * coefficient for loop, coefficient in coefficients.items() if coefficient > 0), ZERO
    )
    negative_extent = sum(
        ((tile[loop].size - 1) * -coefficient for loop, coefficient in coefficients.items() if coefficient < 0), ZERO
    )
    if negative_extent.constant is None:
        return None
    start_offset = (
        negative_extent.offset
        if is_tight or any(coefficient < 0 for coefficient in coefficients.values())
        else constant
    )
    interval = Interval(start - start_offset, positive_extent + start_offset + 1).simplify()
    if not all(is_at_most(1, tile[loop].size) for loop in coefficients):
        interval = interval.clamp(size)
    if constant != start_offset:
        symbols = create_loop_symbols(len(tile))
        tile_index = sum(
            (symbols[loop].index * coefficient for loop, coefficient in coefficients.items()), negative_extent
        )
        [expr] = AffineMap.from_indices([tile_index], symbols).results
    return Access(interval, expr)


def _compute_periodic_access(expr: AffineExpr, tile: HyperRectangle, size: Index) -> Access | None:
    """Return the access for an `expr` with divisions, or `None` unless the divisors divide every tile offset."""
    symbols = create_loop_symbols(len(tile))
    bounds = compute_bounds(index for interval in tile for index in (interval.offset, interval.size))
    multiples = {}
    starts = []
    tile_bounds = Bounds()
    for symbol, interval in zip(symbols, tile):
        factor = bounds.compute_known_factor(interval.offset)
        multiple = Symbol(f"{symbol}_multiple")
        multiples[multiple] = interval.offset // (factor or 1)
        starts.append(multiple.index * factor + symbol.index)
        max_size = bounds.compute_upper_bound(interval.size)
        tile_bounds.declare_symbol(symbol, 0, None if max_size is None else max_size - 1)
    tile_index = evaluate_expression(expr, [symbol.index for symbol in symbols])
    shift = evaluate_expression(expr, starts) - tile_index
    if not shift.symbols.isdisjoint(symbols) or not is_at_most(0, shift := shift.substitute(multiples)):
        return None
    offset = simplify_index(minimum(shift, size))
    max_index = tile_bounds.compute_upper_bound(tile_index)
    length = size - offset if max_index is None else minimum(max(max_index + 1, 0), size - offset)
    return Access(Interval(offset, simplify_index(length)), expr)
