"""The semantic action of each grammar rule. Lark calls them on reduction, so no parse tree is built."""

from collections.abc import Callable
from operator import itemgetter
from typing import Any, NoReturn

from nestjit.ir.affine import AffineMap, IntegerSet
from nestjit.ir.attributes import (
    DYNAMIC,
    UNIT,
    Attribute,
    DenseArray,
    Dictionary,
    FloatAttr,
    IntegerAttr,
    SymbolRef,
)
from nestjit.ir.types import F64, I1, I64, INDEX, FloatType, FunctionType, ScalarType, StridedLayout
from nestjit.support.text import shorten_text
from nestjit.syntax.elements import build_dense_elements, build_resource_elements
from nestjit.syntax.expressions import Operator, ParsedExpr, build_affine_map, build_binary_expr, build_negation
from nestjit.syntax.numbers import check_literal_type, from_bits, parse_bits
from nestjit.syntax.tree import ParsedBlock, ParsedOp, ParsedRegion, TextError, Token, create_unsupported_error
from nestjit.syntax.types import build_shaped_type

Children = list[Any]


def _parse_scalar(literal: Token, type_: Any) -> int | float:
    if not isinstance(type_, ScalarType):
        raise TextError(
            f"expected an integer, index or float type for a numeric literal, but got {type_}", literal.offset
        )
    check_literal_type(type_, literal.offset)
    try:
        return from_bits(parse_bits(literal.value, type_), type_)
    except ValueError as error:
        raise TextError(str(error), literal.offset) from None


def _parse_integer(children: Children) -> int:
    [literal] = children
    if len(literal.value) < 10 and literal.value.isdecimal():
        return int(literal.value)
    return int(_parse_scalar(literal, INDEX))


def _parse_static_size(children: Children) -> int:
    """Parse a static size, offset or stride, which must differ from the sentinel for `?`."""
    if (value := _parse_integer(children)) == DYNAMIC:
        raise TextError("{value} is reserved as the sentinel for a dynamic value", children[0].offset)
    return value


def _reject_scalable_size(children: Children) -> NoReturn:
    raise create_unsupported_error("scalable tile sizes", children[0].offset)


def _build_number_attribute(children: Children) -> Attribute:
    literal, type_ = children
    type_ = type_ or (F64 if "." in literal.value else I64)
    value = _parse_scalar(literal, type_)
    if isinstance(type_, FloatType):
        return FloatAttr(value, type_)
    return bool(value) if type_ == I1 else IntegerAttr(int(value), type_)


def _build_dense_array(children: Children) -> DenseArray:
    element, *literals = children
    if not isinstance(element.value, ScalarType):
        raise TextError("expected an integer or float type, but got {element.value}", element.offset)
    return DenseArray(tuple(_parse_scalar(literal, element.value) for literal in literals), element.value)


def build_dictionary(entries: Children) -> Dictionary:
    values: dict[str, Attribute] = {}
    for key, value in entries:
        if not key.value:
            raise TextError("expected a non-empty attribute name", key.offset)
        if key.value in values:
            raise TextError(f"duplicate key '{shorten_text(key.value)}' in dictionary attribute", key.offset)
        values[key.value] = UNIT if value is None else value
    return Dictionary(tuple(sorted(values.items(), key=itemgetter(0))))


def _build_and_cache_dictionary(children: Children) -> Dictionary:
    """Build a dictionary, and pass it to the lexer's cache callback if the opening brace token has one."""
    value = build_dictionary(children[1:-1:2])
    if callable(cache_dictionary := children[0].value):
        cache_dictionary(value)
    return value


def _build_strided_layout(children: Children) -> StridedLayout:
    strides, offset = children
    *stride_values, offset_value = (
        extent[0] if extent else None for extent in (*strides, [0] if offset is None else offset)
    )
    return StridedLayout(tuple(stride_values), offset_value)


def _build_affine_map(children: Children) -> AffineMap:
    (dims, symbols), results = children
    return build_affine_map(dims, symbols or [], results)


def _build_integer_set(children: Children) -> IntegerSet:
    inputs, *constraints = children
    constraints = constraints or [(Token("INTEGER", 0, 0), True)]
    return IntegerSet(
        _build_affine_map([inputs, [expr for expr, _ in constraints]]),
        tuple(is_equality for _, is_equality in constraints),
    )


def _build_difference(lhs: ParsedExpr, rhs: ParsedExpr) -> ParsedExpr:
    return build_binary_expr("+", lhs, build_negation(rhs))


def _create_binary_action(kind: Operator) -> Callable[[Children], ParsedExpr]:
    return lambda children: build_binary_expr(kind, *children)


def _build_region(children: Children) -> ParsedRegion:
    """Build a region. The ops before the first label, if any, form the entry block."""
    ops, labeled_blocks = children
    return ParsedRegion([ParsedBlock(None, [], ops), *labeled_blocks] if ops or not labeled_blocks else labeled_blocks)


def _define_alias(children: Children) -> None:
    name, value = children
    name.value(value)


ACTIONS: dict[str, Callable[[Children], Any]] = {
    "first": itemgetter(0),
    "items": lambda children: children,
    "absent": lambda _: None,
    "token": lambda children: children[0].value,
    "tokens": lambda children: [children[0].value],
    # Ops
    "start": lambda children: [child for child in children if child is not None],
    "alias": _define_alias,
    "custom_operation": lambda children: ParsedOp(children[0], children[1], False, children[2]),
    "generic_operation": lambda children: ParsedOp(children[0], children[1], True, children[2]),
    "region": _build_region,
    "block": lambda children: ParsedBlock(children[0], children[1] or [], children[2]),
    "bare_result": lambda children: [None, children[0], None],
    "bare_token_result": lambda children: [None, children[0].value, None],
    # Types
    "function_type": lambda children: FunctionType(tuple(children[0]), tuple(children[1])),
    "shaped_type": lambda children: build_shaped_type(children[0], children[1], children[2:]),
    "strided_layout": _build_strided_layout,
    # Attributes
    "unit": lambda _: UNIT,
    "true": lambda _: True,
    "false": lambda _: False,
    "array": tuple,
    "dictionary": _build_and_cache_dictionary,
    "symbol_reference": lambda children: SymbolRef(children[0].value, tuple(child.value for child in children[1:])),
    "negative_number": lambda children: Token("NUMBER", f"-{children[0].value}", children[0].offset),
    "integer": _parse_integer,
    "size": _parse_static_size,
    "scalable_size": _reject_scalable_size,
    "number_attribute": _build_number_attribute,
    "dense_array": _build_dense_array,
    "dense": lambda children: build_dense_elements(*children),
    "resource": lambda children: build_resource_elements(*children),
    # Affine maps
    "map": _build_affine_map,
    "integer_set": _build_integer_set,
    "greater_equal": lambda children: (_build_difference(*children), False),
    "less_equal": lambda children: (_build_difference(*reversed(children)), False),
    "equal": lambda children: (_build_difference(*children), True),
    "add": _create_binary_action("+"),
    "subtract": lambda children: _build_difference(*children),
    "multiply": _create_binary_action("*"),
    "floordiv": _create_binary_action("floordiv"),
    "ceildiv": _create_binary_action("ceildiv"),
    "mod": _create_binary_action("mod"),
    "single_bound": lambda children: [None, children],
    "negate": lambda children: build_negation(*children),
    "affine_constant": lambda children: Token("INTEGER", _parse_integer(children), children[0].offset),
    "symbol_value": lambda children: Token("SYMBOL_VALUE", children[0].value, children[0].offset),
}
