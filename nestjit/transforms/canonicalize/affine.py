"""Composing and simplifying the maps of affine ops."""

from collections.abc import Iterable
from dataclasses import replace
from itertools import islice

from nestjit.analysis.indices import get_extremum_operands
from nestjit.dialects import Trait
from nestjit.ir.affine import AffineMap, Dim, IntegerSet, Sym
from nestjit.ir.builder import Builder
from nestjit.ir.core import Op, Value
from nestjit.ir.index import Index, Symbol, maximum, minimum
from nestjit.ir.types import INDEX
from nestjit.transforms import build
from nestjit.transforms.canonicalize.branches import inline_region
from nestjit.transforms.canonicalize.composition import MapComposition
from nestjit.transforms.rewrite_utils import replace_with_value, try_update_op
from nestjit.transforms.rewriter import PatternSet, Rewriter

AFFINE_PATTERNS = PatternSet()


def _drop_redundant_bounds(kind: str, bounds: Iterable[Index]) -> list[Index]:
    """Return the `bounds` of a min or max, without those that another bound dominates by a constant."""
    bounds = list(dict.fromkeys(bounds))
    remaining_bounds = get_extremum_operands((minimum if kind == "min" else maximum)(*bounds), kind)
    return [bound for bound in bounds if bound in remaining_bounds]


def _can_print_in_subscripts(operands: Iterable[Value]) -> bool:
    """Return whether no operand needs a result number, as in `%x#1`, which LLVM 22 cannot parse in a subscript."""
    return all(value.producer is None or len(value.producer.results) == 1 for value in operands)


def _update_map(op: Op, attribute_name: str, group: str, composed: tuple[AffineMap, list[Value]] | None) -> bool:
    """Set the map and operands of `op` to `composed`, and return whether they changed."""
    if composed is None or composed == (op.attributes[attribute_name], list(op.get_values(group))):
        return False
    op.attributes[attribute_name], operands = composed
    op.set_operands(**{group: operands})
    return True


@AFFINE_PATTERNS.register("affine.apply", *Trait.AFFINE_MAP_ACCESS.op_names)
def compose_map(op: Op, rewriter: Rewriter) -> bool:
    group = "operands" if op.name == "affine.apply" else "indices"
    composition = MapComposition(op.get_attribute("map", AffineMap), op.get_values(group))
    results = (
        composition.results if group == "indices" else list(map(composition.fold_linearization, composition.results))
    )
    composed = composition.build_map(results)
    if composed is None or (group == "indices" and not _can_print_in_subscripts(composed[1])):
        return False
    return _update_map(op, "map", group, composed)


@AFFINE_PATTERNS.register("affine.apply")
def fold_trivial_apply(op: Op, rewriter: Rewriter) -> bool:
    map_ = op.get_attribute("map", AffineMap)
    [result] = map_.results
    if isinstance(result, int):
        return replace_with_value(op, build.create_constant(Builder.create_before(op), result), rewriter)
    return isinstance(result, Dim | Sym) and len(op.operands) == 1 and replace_with_value(op, op.operands[0], rewriter)


@AFFINE_PATTERNS.register("affine.min", "affine.max")
def compose_min_max(op: Op, rewriter: Rewriter) -> bool:
    composition = MapComposition(op.get_attribute("map", AffineMap), op.operands, merged_op_name=op.name)
    composed = composition.build_map(_drop_redundant_bounds(op.name.removeprefix("affine."), composition.results))
    if composed is None:
        return False
    map_, operands = composed
    if len(map_.results) > 1:
        return _update_map(op, "map", "operands", (_sort_map_results(map_), operands))
    rewriter.replace(
        op, Builder.create_before(op).create("affine.apply", {"operands": operands}, [INDEX], {"map": map_})
    )
    return True


def _sort_map_results(map_: AffineMap) -> AffineMap:
    """Sort the results of a linear `map_` by their coefficients, as MLIR does."""
    symbols = [Symbol(f"x{position}") for position in range(map_.dim_count + map_.symbol_count)]
    results = map_.apply([symbol.index for symbol in symbols])
    if any(len(atoms) > 1 or not set(atoms) <= set(symbols) for result in results for atoms in result.terms):
        return map_
    keys = [[result.terms.get((symbol,), 0) for symbol in symbols] + [result.offset] for result in results]
    return replace(
        map_, results=tuple(result for _, result in sorted(zip(keys, map_.results), key=lambda pair: pair[0]))
    )


@AFFINE_PATTERNS.register("affine.for")
def compose_bounds(op: Op, rewriter: Rewriter) -> bool:
    changed = False
    for group, kind in (("lower", "max"), ("upper", "min")):
        composition = MapComposition(op.get_attribute(f"{group}BoundMap", AffineMap), op.get_values(group))
        changed |= _update_map(
            op, f"{group}BoundMap", group, composition.build_map(_drop_redundant_bounds(kind, composition.results))
        )
    return changed


@AFFINE_PATTERNS.register("affine.parallel")
def compose_parallel_bounds(op: Op, rewriter: Rewriter) -> bool:
    attribute_names = ("lowerBoundsMap", "upperBoundsMap")
    operands = iter(op.operands)
    bounds = []
    for map_ in (op.get_attribute(name, AffineMap) for name in attribute_names):
        composition = MapComposition(map_, list(islice(operands, map_.dim_count + map_.symbol_count)))
        if (composed := composition.build_map(composition.results)) is None or not _can_print_in_subscripts(
            composed[1]
        ):
            return False
        bounds.append(composed)
    (lower_map, lower_operands), (upper_map, upper_operands) = bounds
    return try_update_op(
        op, {"operands": lower_operands + upper_operands}, attributes=dict(zip(attribute_names, (lower_map, upper_map)))
    )


@AFFINE_PATTERNS.register("affine.if")
def compose_condition(op: Op, rewriter: Rewriter) -> bool:
    condition = op.get_attribute("condition", IntegerSet)
    composition = MapComposition(condition.constraints, op.operands)
    constraints = zip(composition.results, condition.is_equality)
    constant_outcomes = [
        constraint.offset == 0 if is_equality else constraint.offset >= 0
        for constraint, is_equality in constraints
        if not constraint.symbols
    ]
    is_decidable = all(constraint.symbols or constraint.constant is not None for constraint in composition.results)
    if is_decidable and (not all(constant_outcomes) or len(constant_outcomes) == len(composition.results)):
        return inline_region(op, op.blocks[0 if all(constant_outcomes) else 1], rewriter)
    composed = composition.build_map(composition.results)
    if composed is None or composed == (condition.constraints, op.operands):
        return False
    op.attributes["condition"] = replace(condition, constraints=composed[0])
    op.set_operands(operands=composed[1])
    return True
