"""Python's operators on the integers and booleans of a kernel.

Numba's own arithmetic yields poison on overflow, which would let LLVM delete a subscript's bounds check, and its
division takes six basic blocks.
"""

import operator
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

from llvmlite import ir
from numba import types

from nestjit.backend.intrinsics.definition import WORD
from nestjit.backend.intrinsics.indices import emit_floor_division, emit_floor_remainder

type _Emitter = Callable[..., ir.Value]


def _define_instruction(method_name: str) -> _Emitter:
    return lambda builder, *operands: getattr(builder, method_name)(*operands)


def _define_comparison(relation: str) -> _Emitter:
    return lambda builder, lhs, rhs=WORD(0): builder.icmp_signed(relation, lhs, rhs)  # noqa: B008


def _define_extremum(relation: str) -> _Emitter:
    def emit_extremum(builder: ir.IRBuilder, *operands: ir.Value) -> ir.Value:
        return reduce(lambda lhs, rhs: builder.select(builder.icmp_signed(relation, rhs, lhs), rhs, lhs), operands)

    return emit_extremum


_ARITHMETIC: dict[object, _Emitter] = {
    **{getattr(operator, name): _define_instruction(name) for name in ("add", "sub", "mul", "neg")},
    operator.lshift: _define_instruction("shl"),
    operator.rshift: _define_instruction("ashr"),
    operator.floordiv: emit_floor_division,
    operator.mod: emit_floor_remainder,
    min: _define_extremum("<"),
    max: _define_extremum(">"),
}
_BITWISE: dict[object, _Emitter] = {
    operator.invert: _define_instruction("not_"),
    **{getattr(operator, name): _define_instruction(name) for name in ("and_", "or_", "xor")},
}
_COMPARISONS: dict[object, _Emitter] = {
    function: _define_comparison(relation)
    for function, relation in {
        operator.lt: "<", operator.le: "<=", operator.eq: "==", operator.ne: "!=", operator.ge: ">=", operator.gt: ">",
        operator.not_: "==", bool: "!=",
    }.items()
}  # fmt: skip
INTEGER_OPERATORS = _ARITHMETIC | _BITWISE | _COMPARISONS


def is_word(type_: Any) -> bool:
    return type_ is types.int64 or (type(type_) is types.IntegerLiteral and type_.literal_type is types.int64)


def is_boolean(type_: Any) -> bool:
    return type_ is types.boolean or type(type_) is types.BooleanLiteral


def infer_operator_type(function: object, operand_types: Sequence[Any]) -> Any:
    """Return the Numba type of the result, or None unless `function` is one of `INTEGER_OPERATORS` on integers."""
    if function not in INTEGER_OPERATORS or not all(is_word(type_) or is_boolean(type_) for type_ in operand_types):
        return None
    is_logical = function in _BITWISE and all(map(is_boolean, operand_types))
    return types.boolean if is_logical or function in _COMPARISONS else types.int64


def emit_operator(builder: ir.IRBuilder, function: object, operands: Sequence[ir.Value]) -> ir.Value:
    if not (function in _BITWISE and all(operand.type.width == 1 for operand in operands)):
        operands = [operand if operand.type is WORD else builder.zext(operand, WORD) for operand in operands]
    return INTEGER_OPERATORS[function](builder, *operands)
