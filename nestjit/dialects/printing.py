"""`vector.print`, which also prints scalars, strings and punctuation."""

from dataclasses import replace

from nestjit.dialects.constraints import ANY_SCALAR, STR_ATTR, instance_of, require
from nestjit.dialects.definition import (
    define_op,
    dialect_enum_cases,
    enum_attr,
    optional,
    optional_attr,
)
from nestjit.ir.attributes import DialectAttr
from nestjit.ir.core import Op
from nestjit.ir.types import VectorType

_PUNCTUATION_TEXTS = {"no_punctuation": "", "newline": "\n", "comma": ", ", "open": "( ", "close": " )"}
_PUNCTUATION = enum_attr(dialect_enum_cases("vector.punctuation", _PUNCTUATION_TEXTS), is_required=False)
_NEWLINE = DialectAttr("vector.punctuation", "newline")


def get_printed_suffix(op: Op) -> str:
    """Return the text that the `vector.print` `op` writes after its operand, if it has one."""
    if "stringLiteral" in op.attributes:
        return op.get_attribute("stringLiteral", str)
    punctuation = op.attributes.get("punctuation", _NEWLINE)
    assert isinstance(punctuation, DialectAttr) and punctuation.body
    return _PUNCTUATION_TEXTS[punctuation.body]


def _verify_print(op: Op) -> None:
    has_other_output = op.operands or op.attributes.get("punctuation", _NEWLINE) != _NEWLINE
    require(not (has_other_output and "stringLiteral" in op.attributes), "cannot print a string and another value")


define_op(
    "vector.print",
    "(? $source : $source:type?)(? str $stringLiteral:string?)(? punctuation $punctuation:stripped?) $attributes",
    {"source": optional(ANY_SCALAR | instance_of("a vector", VectorType))},
    properties={"punctuation": replace(_PUNCTUATION, default=_NEWLINE), "stringLiteral": optional_attr(STR_ATTR)},
    verify=_verify_print,
)
