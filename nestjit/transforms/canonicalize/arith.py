"""Algebraic identities of arith and index ops. Each float identity also holds for NaN and for signed zeros."""

import math

from nestjit.dialects import Trait
from nestjit.dialects.scalar import INTEGER_PREDICATES, get_predicate, rounds_to_nearest_even
from nestjit.ir.attributes import IntegerAttr
from nestjit.ir.builder import Builder
from nestjit.ir.core import Op, Value
from nestjit.ir.types import ScalarType, get_element_type, get_lane_type
from nestjit.transforms import build
from nestjit.transforms.constants import get_splat_value, is_constant, replace_with_splat
from nestjit.transforms.rewrite_utils import get_defining_op, replace_with_value, try_update_op
from nestjit.transforms.rewriter import PatternSet, Rewriter

ARITH_FOLDS, ARITH_PATTERNS = PatternSet(), PatternSet()


def _parse_op_names(names: str) -> list[str]:
    return [name if "." in name else f"arith.{name}" for name in names.split()]


def _build_op_table(entries: dict[str, float]) -> dict[str, float]:
    return {name: number for names, number in entries.items() for name in _parse_op_names(names)}


_RIGHT_IDENTITIES = _build_op_table({
    "addi subi ori xori shli shrsi shrui maxui index.add index.sub": 0,
    "muli divsi divui ceildivsi ceildivui floordivsi index.mul": 1,
    "andi minui": -1,
    "mulf divf": 1.0, "addf": -0.0, "subf": 0.0, "maximumf": -math.inf, "minimumf": math.inf,
})  # fmt: skip
"""The constant `c` for which `x op c == x`."""
_ABSORBING_ELEMENTS = _build_op_table({"muli andi minui index.mul": 0, "ori maxui": -1})
"""The constant `c` for which `x op c == c`."""
_IDEMPOTENT_OPS = _parse_op_names("andi ori maxsi minsi maxui minui maximumf minimumf maxnumf minnumf")
_INVERSE_OPS = {"arith.addi": "arith.subi", "arith.subi": "arith.addi", "arith.xori": "arith.xori"}
_SWAPPED_PREDICATES = {"lt": "gt", "gt": "lt", "le": "ge", "ge": "le"}


def _get_bit_width(value: Value) -> int:
    type_ = get_lane_type(get_element_type(value.type))
    assert isinstance(type_, ScalarType)
    return type_.width


def _is_constant_equal_to(value: Value, number: float | None) -> bool:
    constant = get_splat_value(value)
    if constant is None or number is None:
        return False
    if isinstance(number, float):
        return constant == number and math.copysign(1, constant) == math.copysign(1, number)
    return (int(constant) - number) % (1 << _get_bit_width(value)) == 0


@ARITH_FOLDS.register(*(Trait.COMMUTATIVE.op_names | Trait.REDUCTION_COMBINER.op_names), "arith.cmpi")
def move_constant_to_rhs(op: Op, rewriter: Rewriter) -> bool:
    lhs, rhs = op.operands
    if not is_constant(lhs) or is_constant(rhs):
        return False
    op.set_operands(operands=[rhs, lhs])
    if op.name == "arith.cmpi" and (name := get_predicate(op))[1:] in _SWAPPED_PREDICATES:
        op.attributes["predicate"] = IntegerAttr(INTEGER_PREDICATES.index(name[0] + _SWAPPED_PREDICATES[name[1:]]))
    return True


@ARITH_FOLDS.register(*_RIGHT_IDENTITIES)
def fold_identity_operand(op: Op, rewriter: Rewriter) -> bool:
    lhs, rhs = op.operands
    if not is_constant(rhs) or not rounds_to_nearest_even(op):  # Rounded downward, 0.0 + -0.0 is -0.0.
        return False
    if _is_constant_equal_to(rhs, _ABSORBING_ELEMENTS.get(op.name)):
        return replace_with_value(op, rhs, rewriter)
    return _is_constant_equal_to(rhs, _RIGHT_IDENTITIES[op.name]) and replace_with_value(op, lhs, rewriter)


@ARITH_FOLDS.register("arith.remsi", "arith.remui")
def fold_remainder_by_one(op: Op, rewriter: Rewriter) -> bool:
    return _is_constant_equal_to(op.operands[1], 1) and replace_with_splat(op, 0, rewriter)


@ARITH_FOLDS.register(*_IDEMPOTENT_OPS, "arith.subi", "arith.xori", "arith.cmpi")
def fold_equal_operands(op: Op, rewriter: Rewriter) -> bool:
    lhs, rhs = op.operands
    if lhs is not rhs:
        return False
    if op.name in _IDEMPOTENT_OPS:
        return replace_with_value(op, lhs, rewriter)
    is_true = op.name == "arith.cmpi" and get_predicate(op)[-2:] in ("eq", "le", "ge")
    return replace_with_splat(op, is_true, rewriter)


@ARITH_FOLDS.register(*_INVERSE_OPS)
def fold_inverse_ops(op: Op, rewriter: Rewriter) -> bool:
    """Fold `(a - b) + b`, `(a + b) - b` and `(a ^ b) ^ b` to `a`, in either operand order of a commutative op."""

    def get_operand_orders(binary_op: Op) -> list[list[Value]]:
        return (
            [binary_op.operands] if binary_op.name == "arith.subi" else [binary_op.operands, binary_op.operands[::-1]]
        )

    for intermediate, outer_operand in get_operand_orders(op):
        producer = get_defining_op(intermediate, _INVERSE_OPS[op.name])
        for original, inner_operand in get_operand_orders(producer) if producer else []:
            if inner_operand is outer_operand:
                return replace_with_value(op, original, rewriter)
    return False


@ARITH_FOLDS.register("arith.negf")
def fold_double_negation(op: Op, rewriter: Rewriter) -> bool:
    producer = get_defining_op(op.operands[0], op.name)
    return producer is not None and replace_with_value(op, producer.operands[0], rewriter)


@ARITH_FOLDS.register("arith.select")
def fold_select(op: Op, rewriter: Rewriter) -> bool:
    condition, if_true, if_false = op.operands
    if (constant := get_splat_value(condition)) is not None or if_true is if_false:
        return replace_with_value(op, if_true if constant else if_false, rewriter)
    is_condition = (
        op.result.type == condition.type and _is_constant_equal_to(if_true, 1) and _is_constant_equal_to(if_false, 0)
    )
    return is_condition and replace_with_value(op, condition, rewriter)


@ARITH_FOLDS.register("arith.trunci", "arith.truncf", "arith.bitcast")
def fold_conversion_round_trip(op: Op, rewriter: Rewriter) -> bool:
    inverse_names = {"arith.trunci": "extsi extui", "arith.truncf": "extf", "arith.bitcast": "bitcast"}[op.name]
    producer = get_defining_op(op.operands[0], *_parse_op_names(inverse_names))
    sources = [*op.operands, *(producer.operands if producer else [])]
    return replace_with_value(op, next((source for source in sources if source.type == op.result.type), None), rewriter)


@ARITH_PATTERNS.register("arith.index_cast", "arith.index_castui")
def fold_index_cast_round_trip(op: Op, rewriter: Rewriter) -> bool:
    producer = get_defining_op(op.operands[0], op.name)
    if (
        producer is None
        or producer.operands[0].type != op.result.type
        or _get_bit_width(producer.result) < _get_bit_width(op.result)
    ):
        return False
    return replace_with_value(op, producer.operands[0], rewriter)


@ARITH_PATTERNS.register("arith.extsi", "arith.extui", "arith.extf", "arith.trunci")
def merge_conversions(op: Op, rewriter: Rewriter) -> bool:
    producer = get_defining_op(op.operands[0], op.name)
    if producer is None or not try_update_op(op, {"operands": producer.operands}):
        return False
    op.attributes.pop("overflowFlags", None)
    op.attributes.pop("nonNeg", None)
    return True


@ARITH_PATTERNS.register("arith.addi", "arith.muli", "arith.andi", "arith.ori", "arith.xori")
def reassociate_constants(op: Op, rewriter: Rewriter) -> bool:
    """Rewrite `(x + c) + d` to `x + (c + d)`, so that `c + d` folds."""
    producer = get_defining_op(op.operands[0], op.name)
    if producer is None or get_splat_value(producer.operands[1]) is None or get_splat_value(op.operands[1]) is None:
        return False
    combined_constant = build.create_scalar_op(Builder.create_before(op), op.name, producer.operands[1], op.operands[1])
    op.set_operands(operands=[producer.operands[0], combined_constant])
    op.attributes.pop("overflowFlags", None)
    return True


@ARITH_PATTERNS.register("arith.select")
def drop_negated_condition(op: Op, rewriter: Rewriter) -> bool:
    condition, if_true, if_false = op.operands
    original = get_negated_operand(condition)
    return original is not None and try_update_op(op, {"operands": [original, if_false, if_true]})


def get_negated_operand(condition: Value) -> Value | None:
    """Return `x` if `condition` is `x ^ true`, or else None."""
    producer = get_defining_op(condition, "arith.xori")
    return producer.operands[0] if producer and _is_constant_equal_to(producer.operands[1], 1) else None
