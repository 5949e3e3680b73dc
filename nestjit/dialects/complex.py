"""The complex dialect. Its ops take scalars, so they apply to tensors in the body of a linalg op."""

from typing import Any

from nestjit.dialects.arith import FASTMATH
from nestjit.dialects.constraints import (
    ANY,
    ANY_FLOAT,
    ANY_SCALAR,
    SIGNLESS_INTEGER,
    Constraint,
    require,
    require_types,
)
from nestjit.dialects.definition import define_op, fixed_types, prefix_names, repeated
from nestjit.dialects.traits import Trait
from nestjit.ir.attributes import FloatAttr
from nestjit.ir.core import Op
from nestjit.ir.types import I1, INDEX, ComplexType, FloatType, ScalarType, Type

COMPLEX = Constraint(
    "a complex number of floats", lambda type_: isinstance(type_, ComplexType) and isinstance(type_.element, FloatType)
)
_FLAGS_FORMAT = "$operands(? fastmath$fastmath:flags?) $attributes"


def _get_operand_type(op: Op) -> Type:
    type_ = op.operands[0].type
    require_types(op.operands, [type_] * len(op.operands), "operands")
    return type_


def _infer_part_type(op: Op) -> list[Type]:
    type_ = op.operands[0].type
    assert isinstance(type_, ComplexType)
    return [type_.element]


def _infer_created_type(op: Op) -> list[Type]:
    part = _get_operand_type(op)
    assert isinstance(part, FloatType)
    return [ComplexType(part)]


def _infer_power_type(op: Op) -> list[Type]:
    base, exponent = (operand.type for operand in op.operands)
    is_valid = COMPLEX.accepts(base) and SIGNLESS_INTEGER.accepts(exponent)
    require(is_valid, "expected a complex base and an integer exponent, but got {} and {}", base, exponent)
    return [base]


def _verify_bitcast(op: Op) -> None:
    source, result = op.operands[0].type, op.result.type
    assert isinstance(source, ScalarType) and isinstance(result, ScalarType)
    is_valid = isinstance(source, ComplexType) != isinstance(result, ComplexType) and INDEX not in (source, result)
    require(
        source == result or (is_valid and source.width == result.width),
        "expected a complex type and an integer or float type of the same width, but got {} and {}",
        source,
        result,
    )


def _verify_constant(op: Op) -> None:
    type_, parts = op.result.type, op.get_attribute("value", tuple)
    assert isinstance(type_, ComplexType)
    require(all(part.type == type_.element for part in parts), "expected two parts of type {}", type_.element)


def _define_ops(
    names: str,
    operands: Constraint,
    operand_count: int,
    format: str,
    *traits: Trait,
    results: Constraint = ANY,
    **fields: Any,
) -> None:
    if "$fastmath" in format:
        fields["properties"] = FASTMATH
    define_op(
        prefix_names("complex.", names), format, {"operands": repeated(operand_count, operands)}, results,
        traits={Trait.ELEMENTWISE, *traits}, pure=True, **fields,
    )  # fmt: skip


for _names, _operand_count, *_traits in (
    ("add", 2, Trait.COMMUTATIVE, Trait.REDUCTION_COMBINER),
    ("sub mul div pow atan2", 2),
    ("neg conj sign sqrt rsqrt exp expm1 log log1p sin cos tan tanh", 1),
):
    _define_ops(
        _names, COMPLEX, _operand_count, f"{_FLAGS_FORMAT} : $results:type", *_traits,
        infer_types=lambda op: [_get_operand_type(op)],
    )  # fmt: skip
_define_ops("re im abs angle", COMPLEX, 1, f"{_FLAGS_FORMAT} : $operands:type", infer_types=_infer_part_type)
_define_ops("powi", ANY, 2, f"{_FLAGS_FORMAT} : $operands:types", infer_types=_infer_power_type)
_define_ops(
    "eq neq", COMPLEX, 2, "$operands $attributes : $operands:type",
    infer_types=fixed_types(I1), verify=lambda op: require_types(op.operands, [op.operands[0].type] * 2, "operands"),
)  # fmt: skip
_define_ops("create", ANY_FLOAT, 2, "$operands $attributes : $results:type", infer_types=_infer_created_type)
_define_ops(
    "bitcast", ANY_SCALAR, 1, "$operands $attributes : $operands:type to $results:type",
    results=ANY_SCALAR, verify=_verify_bitcast,
)  # fmt: skip
define_op(
    "complex.constant",
    "$value:array $attributes : $results:type",
    results=COMPLEX,
    properties={
        "value": Constraint(
            "an array of two floats",
            lambda value: isinstance(value, tuple) and [type(part) for part in value] == [FloatAttr] * 2,
        )
    },
    verify=_verify_constant,
    result_names="cst",
    traits={Trait.ELEMENTWISE},
    pure=True,
)
