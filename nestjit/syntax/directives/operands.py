"""Directives for operands and their types. The field "results" denotes the result types."""

from collections.abc import Callable, Sequence

from nestjit.ir.types import FunctionType, Type
from nestjit.syntax.directives.directive import Directive, OpParser, OpPrinter
from nestjit.syntax.formatter import AttributeFormatter
from nestjit.syntax.tree import Token


def _parse_operands(parser: OpParser, name: str, items: list[Token | int]) -> None:
    parser.state.operands[name] = [item if isinstance(item, int) else parser.resolve_value(item) for item in items]


def _parse_operand(parser: OpParser, name: str, token: Token) -> None:
    parser.state.operands[name] = [parser.resolve_value(token)]


def _print_operands(printer: OpPrinter, name: str) -> str | None:
    items = printer.state.operands.get(name)
    return None if items is None else printer.format_operands(items)


def _parse_types(parser: OpParser, name: str, types: list[Type]) -> None:
    parser.state.types[name] = types


def _parse_common_type(parser: OpParser, name: str, type_: Type) -> None:
    parser.state.types[name] = [type_] * (1 if name == "results" else len(parser.state.operands.get(name, ())))


def _create_types_printer(
    format_types: Callable[[AttributeFormatter, Sequence[Type]], str],
) -> Callable[[OpPrinter, str], str | None]:
    return lambda printer, name: (
        format_types(printer.formatter, printer.state.types[name]) if name in printer.state.types else None
    )


def _parse_signature(parser: OpParser, name: str, type_: FunctionType) -> None:
    parser.state.types.update({name: type_.inputs, "results": type_.results})


def _print_signature(printer: OpPrinter, name: str) -> str:
    types = printer.state.types
    return printer.formatter.format_type(FunctionType(tuple(types.get(name, ())), tuple(types.get("results", ()))))


DIRECTIVES = {
    "value": Directive("VALUE", _parse_operand, _print_operands),
    "values": Directive("values", _parse_operands, _print_operands),
    "mixed": Directive("mixed", _parse_operands, _print_operands),
    # One type for all values of the group, or a type list: bare, as a result list, or always in parentheses.
    "type": Directive(
        "type", _parse_common_type, _create_types_printer(lambda formatter, types: formatter.format_type(types[0]))
    ),
    "types": Directive("types", _parse_types, _create_types_printer(AttributeFormatter.format_types)),
    "results": Directive("result_types", _parse_types, _create_types_printer(AttributeFormatter.format_result_types)),
    "tuple": Directive(
        "result_types",
        _parse_types,
        _create_types_printer(lambda formatter, types: f"({formatter.format_types(types)})"),
    ),
    # `(types of the group) -> types of the results`
    "signature": Directive("function_type", _parse_signature, _print_signature),
}
