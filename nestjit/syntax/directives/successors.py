"""Directives for the successors of a branch, with their operands."""

from nestjit.dialects.cf import get_case_values, get_successor_operands
from nestjit.dialects.constraints import require, require_types
from nestjit.ir.attributes import DenseArray, DenseElements, as_integers
from nestjit.ir.core import Value
from nestjit.ir.types import I32, IntegerType, Type, VectorType, get_byte_size
from nestjit.syntax.directives.directive import Directive, OpParser, OpPrinter
from nestjit.syntax.numbers import parse_bits
from nestjit.syntax.tree import TextError, Token

type _ParsedSuccessor = tuple[Token, list[Token] | None, list[Type] | None]


def _add_successor(parser: OpParser, successor: _ParsedSuccessor) -> list[Value]:
    label, names, types = successor
    parser.successors.append(parser.get_block(label))
    operands = list(map(parser.resolve_value, names or ()))
    require_types(operands, types or (), f"operands for {label.value}")
    return operands


def _parse_successor(parser: OpParser, name: str, successor: _ParsedSuccessor) -> None:
    parser.state.operands[name] = _add_successor(parser, successor)


def _format_successor(printer: OpPrinter, index: int) -> str:
    label, operands = printer.get_label(printer.op.successors[index]), get_successor_operands(printer.op)[index]
    types = printer.formatter.format_types(value.type for value in operands)
    return f"{label}({printer.format_operands(operands)} : {types})" if operands else label


def _parse_cases(parser: OpParser, name: str, cases: list[tuple[Token, _ParsedSuccessor]]) -> None:
    [flag_type], attributes = parser.state.types["flag"], parser.state.attributes
    require(isinstance(flag_type, IntegerType), "expected an integer flag, but got {}", flag_type)
    assert isinstance(flag_type, IntegerType)
    operand_lists = [_add_successor(parser, successor) for _, successor in cases]
    parser.state.operands[name] = [value for operands in operand_lists for value in operands]
    attributes["case_operand_segments"] = DenseArray(tuple(map(len, operand_lists)), I32)
    if cases:
        data = b"".join(_encode_case_value(literal, flag_type) for literal, _ in cases)
        attributes["case_values"] = DenseElements(VectorType((len(cases),), flag_type), data)


def _encode_case_value(literal: Token, type_: IntegerType) -> bytes:
    try:
        return parse_bits(literal.value, IntegerType(type_.width)).to_bytes(get_byte_size(type_), "little")
    except ValueError as error:
        raise TextError(str(error), literal.offset) from None


def _print_cases(printer: OpPrinter, _: str) -> str:
    for name in "case_values", "case_operand_segments":
        printer.state.attributes.pop(name, None)
    flag_type = printer.op.get_operand("flag").type
    assert isinstance(flag_type, IntegerType)
    # MLIR prints the unsigned value, but parses a signed 64-bit integer.
    cases = "".join(
        f",\n{printer.indent}  {value % 2**flag_type.width if flag_type.width < 64 else value}: "
        + _format_successor(printer, index)
        for index, value in enumerate(get_case_values(printer.op), 1)
    )
    return cases and f"{cases}\n{printer.indent}"


def _parse_weights(parser: OpParser, name: str, weights: list[int]) -> None:
    require(all(-(2**31) <= weight < 2**31 for weight in weights), "expected weights of type i32, but got {}", weights)
    parser.state.attributes[name] = DenseArray(tuple(weights), I32)


def _print_weights(printer: OpPrinter, name: str) -> str | None:
    weights = printer.state.attributes.pop(name, None)
    return None if weights is None else ", ".join(map(str, as_integers(weights)))


DIRECTIVES = {
    # `^label(%operand, ... : type, ...)`
    "successor": Directive(
        "successor", _parse_successor, lambda printer, name: _format_successor(printer, int(name == "false_operands"))
    ),
    "switch_cases": Directive("switch_cases", _parse_cases, _print_cases),
    "i32_array": Directive("integers", _parse_weights, _print_weights),
}
