"""What a sort needs to compute: the key that its comparator orders records by, and how much of its results is read.

A comparator with a key only compares the two keys and combines the outcomes, so evaluating it on each of their
possible orderings determines it.
"""

import math
import operator
from dataclasses import dataclass

from nestjit.analysis.indices import compute_bounds, expand_index
from nestjit.dialects import Trait, has_trait, is_speculatable
from nestjit.dialects.linalg_ext.operands import get_dimension
from nestjit.dialects.scalar import get_constant_value, get_predicate
from nestjit.ir.core import Op, Value
from nestjit.ir.types import I1, FloatType

_RELATIONS = {
    "eq": operator.eq, "ne": operator.ne, "lt": operator.lt, "le": operator.le, "gt": operator.gt, "ge": operator.ge,
}  # fmt: skip
_LOGICAL_OPS = {"arith.andi": operator.and_, "arith.ori": operator.or_, "arith.xori": operator.xor}
_COMPARISONS = ("arith.cmpf", "arith.cmpi", "math.isnan")


@dataclass(frozen=True)
class SortKey:
    value: Value
    """The key of the first record: a function of the even arguments of the comparator."""
    is_descending: bool
    is_unsigned: bool
    is_nan_greatest: bool


def find_read_prefix_size(sort: Op) -> int | None:
    """Return a bound on the positions along the sorted dimension that the users of `sort` read, or None."""
    dimension, prefix_size = get_dimension(sort), 0
    for user in (user for result in sort.results for user in result.users if not has_trait(user, Trait.SHAPE_QUERY)):
        if not has_trait(user, Trait.EXTRACT_SLICE) or user.get_mixed_values("strides")[dimension] != 1:
            return None
        offset, size = (expand_index(user.get_mixed_values(group)[dimension]) for group in ("offsets", "sizes"))
        if (end := compute_bounds([offset + size]).compute_upper_bound(offset + size)) is None:
            return None
        prefix_size = max(prefix_size, end)
    return prefix_size if 0 < prefix_size < 2**31 else None


def match_sort_key(sort: Op) -> SortKey | None:
    """Return the key by which the comparator of `sort` orders records, or None if it has another form."""
    ops = sort.body.without_terminator()
    if not all(is_speculatable(op) and not op.regions for op in ops):
        return None
    sides = {argument: {argument.position % 2} for argument in sort.body.arguments}
    # Mirrored computations on the two records get equal numbers.
    numbers: dict[Value, object] = {argument: argument.position // 2 for argument in sort.body.arguments}
    numbering: dict[object, tuple[int]] = {}
    for op in ops:
        operand_numbers = tuple(numbers.get(operand, operand) for operand in op.operands)
        for result in op.results:
            sides[result] = set[int]().union(*(sides.get(operand, ()) for operand in op.operands))
            signature = op.name, frozenset(op.attributes.items()), operand_numbers, result.position, result.type
            numbers[result] = numbering.setdefault(signature, (len(numbering),))
    comparisons = [op for op in ops if op.name in _COMPARISONS[:2] and sides[op.result] == {0, 1}]
    for comparison in comparisons:
        keys = sorted(comparison.operands, key=lambda operand: sorted(sides.get(operand, ())))
        if [sides.get(key) for key in keys] == [{0}, {1}] and numbers[keys[0]] == numbers[keys[1]]:
            key_sides = {value: min(sides[value]) for value in numbers if numbers[value] == numbers[keys[0]]}
            if all(len(sides[value]) == 1 for value in key_sides):
                return _derive_order(sort, keys[0], key_sides)
    return None


def _derive_order(sort: Op, key: Value, key_sides: dict[Value, int]) -> SortKey | None:
    signs: set[str] = set()

    def run_comparator(*ranks: float) -> bool | None:
        outcomes: dict[Value, bool | None] = {}

        def get_outcome(value: Value) -> bool | None:
            constant = get_constant_value(value)
            return constant if isinstance(constant, bool) else outcomes.get(value)

        for op in sort.body.without_terminator():
            if op.name in _COMPARISONS and all(operand in key_sides for operand in op.operands):
                outcomes[op.result] = _compare_ranks(op, [ranks[key_sides[operand]] for operand in op.operands], signs)
            elif has_trait(op, Trait.ELEMENTWISE) and op.results[0].type == I1:
                outcomes[op.results[0]] = _combine_outcomes(op, list(map(get_outcome, op.operands)))
        return get_outcome(sort.body.terminator.operands[0])

    ranks = [0.0, 1.0, *[math.nan] * isinstance(key.type, FloatType)]
    table = {(lhs, rhs): run_comparator(lhs, rhs) for lhs in ranks for rhs in ranks}
    if None in table.values() or table[0.0, 1.0] == table[1.0, 0.0] or len(signs) > 1:
        return None
    is_descending, nan = bool(table[1.0, 0.0]), ranks[-1]
    is_nan_least = math.isnan(nan) and table[nan, 0.0] != table[0.0, nan] == is_descending
    return SortKey(key, is_descending, "u" in signs, not is_nan_least)


def _compare_ranks(op: Op, ranks: list[float], signs: set[str]) -> bool:
    """Evaluate the comparison `op` on keys that are ordered like `ranks`, and add its signedness to `signs`."""
    has_nan, predicate = any(map(math.isnan, ranks)), "uno" if op.name == "math.isnan" else get_predicate(op)
    if op.name == "arith.cmpi" and len(predicate) == 3:
        signs.add(predicate[0])
    if predicate in ("true", "false", "ord", "uno"):
        return {"true": True, "false": False, "ord": not has_nan, "uno": has_nan}[predicate]
    return predicate[0] == "u" if has_nan else bool(_RELATIONS[predicate[-2:]](*ranks))


def _combine_outcomes(op: Op, outcomes: list[bool | None]) -> bool | None:
    if None in outcomes:
        return None
    if op.name == "arith.select":
        return outcomes[1] if outcomes[0] else outcomes[2]
    return bool(_LOGICAL_OPS[op.name](*outcomes)) if op.name in _LOGICAL_OPS else None
