"""Composing an affine map with the maps that compute its operands."""

from collections.abc import Sequence

from nestjit.analysis.affine_scope import is_affine_dimension, is_affine_symbol
from nestjit.analysis.indices import linearize
from nestjit.ir.affine import AffineMap
from nestjit.ir.core import Value
from nestjit.ir.index import Division, Index, Symbol
from nestjit.transforms.constants import get_constant_integer
from nestjit.transforms.rewrite_utils import get_defining_op

_MAX_COMPOSED_MAP_LENGTH = 400
"""In characters. Composing a chain of maps that each use an operand twice would grow the text exponentially."""


class MapComposition:
    """The results of a map, composed with the `affine.apply` ops that define its operands, with constants folded.

    The operands keep MLIR's order: the map's own come first, and dimensions promoted to symbols come last.
    """

    def __init__(self, map_: AffineMap, operands: Sequence[Value], merged_op_name: str | None = None) -> None:
        """Compose `map_`. A result defined by an op named `merged_op_name` is replaced by that op's map results."""
        self._symbols: dict[Value, Symbol] = {}
        self._symbol_operands: set[Value] = set()
        for value in operands:
            self._get_symbol(value)
        results = self._apply_map(map_, operands, as_symbols=False, compose=True)
        values_by_index = {symbol.index: value for value, symbol in self._symbols.items()}
        producers = {
            result: get_defining_op(values_by_index[result], merged_op_name)
            for result in results
            if merged_op_name and result in values_by_index
        }
        self.results = [result for result in results if not producers.get(result)]
        for op in filter(None, producers.values()):
            self.results += self._apply_map(
                op.get_attribute("map", AffineMap), op.operands, as_symbols=False, compose=False
            )

    def _get_symbol(self, value: Value) -> Symbol:
        return self._symbols.setdefault(value, Symbol(f"x{len(self._symbols):04}", value))

    def _apply_map(self, map_: AffineMap, operands: Sequence[Value], as_symbols: bool, compose: bool) -> list[Index]:
        symbol_flags = [as_symbols or position >= map_.dim_count for position in range(len(operands))]
        return map_.apply(
            [self._compose_operand(value, as_symbol, compose) for value, as_symbol in zip(operands, symbol_flags)]
        )

    def _compose_operand(self, value: Value, as_symbol: bool, compose: bool) -> Index:
        if (number := get_constant_integer(value)) is not None:
            return Index.from_value(number)
        producer = get_defining_op(value, "affine.apply") if compose else None
        if producer is not None and not (as_symbol and any(map(_is_dimension_only, producer.operands))):
            map_ = producer.get_attribute("map", AffineMap)
            if len(str(map_)) < _MAX_COMPOSED_MAP_LENGTH:
                return self._apply_map(map_, producer.operands, as_symbol, compose=False)[0]
        if as_symbol:
            self._symbol_operands.add(value)
        return self._get_symbol(value).index

    def fold_linearization(self, result: Index) -> Index:
        """Return `result` with each linearization of the results of a `delinearize_index` replaced by its operand."""
        values = [value for value, symbol in self._symbols.items() if symbol in result.symbols]
        for delinearize in filter(
            None, dict.fromkeys(get_defining_op(value, "affine.delinearize_index") for value in values)
        ):
            if delinearize.get_values("basis") or not all(value in values for value in delinearize.results):
                continue
            sizes = [
                Index.from_value(size) for size in (1, *delinearize.get_mixed_values("basis")) if isinstance(size, int)
            ]
            coordinates = [self._symbols[value] for value in delinearize.results]
            linearized = linearize((symbol.index for symbol in coordinates), sizes[-len(coordinates) :])
            scale = result.terms.get((coordinates[-1],), 0)
            if (remainder := result - linearized * scale).symbols.isdisjoint(coordinates):
                result = remainder + self._get_symbol(delinearize.get_operand("index")).index * scale
        return result

    def build_map(self, results: Sequence[Index]) -> tuple[AffineMap, list[Value]] | None:
        """Return the map and operands that compute `results`, or None if a coefficient overflows 64 bits."""
        if not all(map(_has_int64_coefficients, results)):
            return None
        used_symbols = {symbol for result in results for symbol in result.symbols}
        values = [value for value, symbol in self._symbols.items() if symbol in used_symbols]
        symbols = [value for value in values if value in self._symbol_operands]
        symbols += [value for value in values if value not in symbols and is_affine_symbol(value)]
        dims = [value for value in values if value not in symbols]
        symbol_groups = ([self._symbols[value] for value in group] for group in (dims, symbols))
        return AffineMap.from_indices(results, *symbol_groups), dims + symbols


def _is_dimension_only(value: Value) -> bool:
    return is_affine_dimension(value) and not is_affine_symbol(value)


def _has_int64_coefficients(index: Index) -> bool:
    subexpressions = (
        operand for atom in index.atoms if isinstance(atom, Division) for operand in (atom.dividend, atom.divisor)
    )
    return all(abs(coefficient) < 1 << 63 for coefficient in index.terms.values()) and all(
        map(_has_int64_coefficients, subexpressions)
    )
