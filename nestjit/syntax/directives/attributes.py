"""Directives for attributes, in their full or abbreviated syntax."""

from collections.abc import Callable
from typing import Any

from nestjit.dialects.constraints import require
from nestjit.dialects.transform.control import create_param_operand_attr
from nestjit.ir.attributes import (
    UNIT,
    Attribute,
    DenseArray,
    DialectAttr,
    Dictionary,
    IntegerAttr,
    SymbolRef,
    as_integer,
    as_integers,
)
from nestjit.ir.core import Value
from nestjit.ir.types import I32, I64, INDEX, ScalarType, TensorType, Type, get_element_type, get_shape
from nestjit.support.text import shorten_text
from nestjit.syntax.actions import build_dictionary
from nestjit.syntax.directives.directive import Directive, OpParser, OpPrinter, get_property_definition
from nestjit.syntax.elements import build_dense_elements, build_resource_elements
from nestjit.syntax.generic import PROPERTIES_KEY
from nestjit.syntax.strings import quote_if_needed, quote_string
from nestjit.syntax.tree import TextError, Token


def _create_attribute_directive(
    symbol: str,
    parse: Callable[[OpParser, str, Any], Attribute] = lambda _parser, _name, parsed: parsed,
    format_value: Callable[[OpPrinter, str, Any], str] = lambda printer, _, value: printer.formatter.format_attribute(
        value
    ),
) -> Directive:
    def parse_field(parser: OpParser, name: str, parsed: Any) -> None:
        parser.state.get_attribute_dict(name)[name] = parse(parser, name, parsed)

    def print_field(printer: OpPrinter, name: str) -> str | None:
        attributes = printer.state.get_attribute_dict(name)
        return format_value(printer, name, attributes.pop(name)) if name in attributes else None

    return Directive(symbol, parse_field, print_field)


def _create_simple_directive(
    symbol: str, parse: Callable[[Any], Attribute], format_value: Callable[[Any], str]
) -> Directive:
    """Create a directive whose `parse` and `format_value` do not depend on the op."""
    return _create_attribute_directive(
        symbol, lambda _parser, _name, parsed: parse(parsed), lambda _printer, _name, value: format_value(value)
    )


def _parse_dictionary(parser: OpParser, _: str, parsed: Dictionary) -> None:
    parser.state.attributes.update(parsed.entries)


def _print_dictionary(printer: OpPrinter, _: str) -> str | None:
    attributes = printer.state.attributes
    names = [name for name in attributes if name not in printer.elided_attributes]
    return printer.formatter.format_dictionary([(name, attributes.pop(name)) for name in names]) if names else None


def _create_integer_directive(type_: ScalarType) -> Directive:
    def parse_integer(number: int) -> IntegerAttr:
        bound = 1 << (type_.width - 1)
        require(-bound <= number < bound, "integer {} is out of range for {}", number, type_)
        return IntegerAttr(number, type_)

    return _create_simple_directive("integer", parse_integer, lambda value: str(as_integer(value)))


def _format_integers(value: Attribute) -> str:
    return ", ".join(map(str, as_integers(value)))


def _parse_keyword(parser: OpParser, name: str, token: Token) -> Attribute:
    keywords = get_property_definition(parser.state, name).keywords
    if token.value not in keywords:
        raise TextError(f"expected one of {', '.join(keywords)}, but got '{shorten_text(token.value)}'", token.offset)
    return keywords[token.value]


def _parse_kind(parser: OpParser, name: str, token: Token) -> Attribute:
    attribute: Attribute = token.value if token.type == "ATTRIBUTE" else _parse_keyword(parser, name, token)
    return attribute


def _format_keyword(printer: OpPrinter, name: str, value: Attribute) -> str:
    return next(
        keyword
        for keyword, attribute in get_property_definition(printer.state, name).keywords.items()
        if attribute == value
    )


def _parse_flags(parser: OpParser, name: str, tokens: list[Token]) -> Attribute:
    """Build a flags attribute with MLIR's flag order and separator."""
    keywords = get_property_definition(parser.state, name).keywords
    parsed_flags = [_parse_keyword(parser, name, token) for token in tokens if token.value != "none"]
    flags = [flag for flag, attribute in keywords.items() if attribute in parsed_flags]
    first_flag = next(iter(keywords.values()))
    assert isinstance(first_flag, DialectAttr)
    return DialectAttr(first_flag.name, ("," if name == "fastmath" else ", ").join(flags) or "none")


def _parse_initializer(parser: OpParser, _: str, parsed: Attribute | Token) -> Attribute:
    if not isinstance(parsed, Token):
        return parsed
    memref = parser.state.attributes["type"]
    require(isinstance(memref, Type), "expected a memref type, but got {}", memref)
    assert isinstance(memref, Type)
    type_ = TensorType(get_shape(memref), get_element_type(memref))
    return (build_dense_elements if parsed.type == "DENSE" else build_resource_elements)(parsed, type_)


def _parse_options(parser: OpParser, _: str, options: list[tuple[Token, Attribute | Token]]) -> Attribute:
    """Build the options dictionary. An SSA value becomes a reference to an operand."""
    entries, parameters = [], list[Value]()
    for key, value in options:
        if isinstance(value, Token):
            parameters.append(parser.resolve_value(value))
            value = create_param_operand_attr(len(parameters) - 1)
        entries.append((key, value))
    parser.state.operands["dynamic_options"] = parameters
    return build_dictionary(entries)


def _format_options(printer: OpPrinter, _: str, options: Dictionary) -> str:
    parameters: dict[Attribute, Value] = {
        create_param_operand_attr(index): value for index, value in enumerate(printer.op.get_values("dynamic_options"))
    }

    def format_value(value: Attribute) -> str:
        return (
            printer.get_value_name(parameters[value])
            if value in parameters
            else printer.formatter.format_attribute(value)
        )

    return f"{{{', '.join(f'{quote_string(key)} = {format_value(value)}' for key, value in options.entries)}}}"


_DICTIONARY_FIELD = _create_attribute_directive("dictionary")

DIRECTIVES = {
    # All attributes that have no field of their own.
    "dictionary": Directive("dictionary", _parse_dictionary, _print_dictionary),
    # The full attribute syntax, restricted where necessary to keep the grammar free of conflicts.
    "attribute": _create_attribute_directive("closed"),
    "any": _create_attribute_directive("attribute"),
    "literal": _create_attribute_directive("constant"),
    "array": _create_attribute_directive("array"),
    "bool": _create_attribute_directive("boolean"),
    "entries": _DICTIONARY_FIELD,
    "properties": Directive(
        "dictionary",
        lambda parser, _, parsed: _DICTIONARY_FIELD.parse(parser, PROPERTIES_KEY, parsed),
        lambda printer, _: _DICTIONARY_FIELD.print(printer, PROPERTIES_KEY),
    ),
    "string": _create_simple_directive("STRING", lambda token: token.value, quote_string),
    # Abbreviated syntax.
    "unit": _create_simple_directive("", lambda _: UNIT, lambda _: ""),
    "word": _create_simple_directive("ID", lambda token: token.value, str),
    "symbol": _create_simple_directive("SYMBOL", lambda token: token.value, lambda name: f"@{quote_if_needed(name)}"),
    "symbol_pairs": _create_simple_directive(
        "symbol_pairs",
        lambda tokens: tuple(SymbolRef(token.value) for token in tokens),
        lambda symbols: ", ".join(
            f"@{quote_if_needed(first.name)} -> @{quote_if_needed(second.name)}"
            for first, second in zip(symbols[::2], symbols[1::2])
        ),
    ),
    "symbol_ref": _create_attribute_directive("SYMBOL", lambda _parser, _name, token: SymbolRef(token.value)),
    "map": _create_simple_directive("map", lambda map_: map_, str),
    "integer": _create_integer_directive(I64),
    "i32": _create_integer_directive(I32),
    "index": _create_integer_directive(INDEX),
    "integers": _create_simple_directive("integers", lambda values: DenseArray(tuple(values)), _format_integers),
    "some_integers": _create_simple_directive(
        "some_integers", lambda values: DenseArray(tuple(values)), _format_integers
    ),
    "numbers": _create_simple_directive("integers", lambda values: tuple(map(IntegerAttr, values)), _format_integers),
    "keyword": _create_attribute_directive("word", _parse_keyword, _format_keyword),
    # `<keyword>`, or the full dialect attribute.
    "stripped": _create_attribute_directive(
        "stripped_enum",
        lambda parser, name, parsed: _parse_keyword(parser, name, parsed) if isinstance(parsed, Token) else parsed,
        lambda printer, name, value: f"<{_format_keyword(printer, name, value)}>",
    ),
    # `<keyword>`, the full attribute, or the string of LLVM 13.
    "kind": _create_attribute_directive(
        '("<" word ">" | ATTRIBUTE | STRING)', _parse_kind, lambda _printer, _name, value: f"<{value.body}>"
    ),
    "keywords": _create_attribute_directive(
        "words",
        lambda parser, name, tokens: tuple(_parse_keyword(parser, name, token) for token in tokens),
        lambda printer, name, values: ", ".join(
            quote_string(_format_keyword(printer, name, value)) for value in values
        ),
    ),
    "flags": _create_attribute_directive(
        '"<" words ">"', _parse_flags, lambda _printer, _name, value: f"<{value.body}>"
    ),
    "initializer": _create_attribute_directive(
        "initializer",
        _parse_initializer,
        lambda printer, _, value: (
            "uninitialized" if value == UNIT else printer.formatter.format_elements_literal(value)
        ),
    ),
    "options": _create_attribute_directive("options", _parse_options, _format_options),
}
