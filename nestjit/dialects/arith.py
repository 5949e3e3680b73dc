"""The dialects of scalar arithmetic: arith, math, index and ub."""

import operator
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from typing import Any

from nestjit.dialects.constraints import (
    ANY,
    ANY_FLOAT,
    BOOL_ATTR,
    I1_TYPE,
    INDEX_TYPE,
    INTEGER_OR_INDEX,
    SIGNLESS_INTEGER,
    TYPED_ATTR,
    Constraint,
    instance_of,
    integer_attr,
    require,
    require_types,
    scalar_or_tensor_of,
)
from nestjit.dialects.definition import (
    OPTIONAL_UNIT_ATTR,
    OperationState,
    Property,
    define_op,
    enum_attr,
    fixed_types,
    integer_enum_cases,
    mark_not_in_llvm22,
    optional_attr,
    prefix_names,
    repeated,
)
from nestjit.dialects.scalar import (
    FASTMATH_FLAGS,
    FLOAT_PREDICATES,
    INTEGER_PREDICATES,
    ROUNDING_MODES,
    get_constant_value,
    parse_flags,
)
from nestjit.dialects.traits import Trait
from nestjit.ir.attributes import DenseElements, DialectAttr, FloatAttr, IntegerAttr
from nestjit.ir.core import Op
from nestjit.ir.types import (
    I1,
    I32,
    INDEX,
    IntegerType,
    RankedType,
    ScalarType,
    Type,
    get_element_type,
    get_lane_type,
)

FLOATS, INTEGERS, INTEGERS_OR_INDICES = (
    scalar_or_tensor_of(ANY_FLOAT),
    scalar_or_tensor_of(SIGNLESS_INTEGER),
    scalar_or_tensor_of(INTEGER_OR_INDEX),
)


def _create_flags_property(name: str, *flags: str) -> Property:
    constraint = Constraint(
        f"#{name}<...> with flags from {', '.join(flags)}",
        lambda attribute: (
            isinstance(attribute, DialectAttr) and attribute.name == name and parse_flags(attribute) <= set(flags)
        ),
    )
    return Property(constraint, False, DialectAttr(name, "none"), {flag: DialectAttr(name, flag) for flag in flags})


FASTMATH = {"fastmath": _create_flags_property("arith.fastmath", *FASTMATH_FLAGS, "fast")}
OVERFLOW = {"overflowFlags": _create_flags_property("arith.overflow", "nsw", "nuw")}
EXACT = {"isExact": OPTIONAL_UNIT_ATTR}
# Float casts distinguish an absent attribute from `none`, so `none` is not a default that can be elided.
CAST_FASTMATH = {"fastmath": Property(FASTMATH["fastmath"].constraint, False, None, FASTMATH["fastmath"].keywords)}
ROUNDING = {"roundingmode": enum_attr(integer_enum_cases(ROUNDING_MODES, I32), is_required=False)}
# LLVM 24 adds these two.
NEAREST_EVEN_ROUNDING = {
    "roundingmode": mark_not_in_llvm22(replace(ROUNDING["roundingmode"], default=IntegerAttr(0, I32)))
}
NON_NEGATIVE = {"nonNeg": mark_not_in_llvm22(OPTIONAL_UNIT_ATTR)}
_PROPERTY_FORMATS = {
    "nonNeg": "(? nneg$nonNeg:unit?)",
    "roundingmode": "(? $roundingmode:keyword?)",
    "fastmath": "(? fastmath$fastmath:flags?)",
    "overflowFlags": "(? overflow$overflowFlags:flags?)",
    "isExact": "(? exact$isExact:unit?)",
}


def _define_elementwise(
    names: str,
    operand_count: int,
    constraint: Constraint,
    properties: Mapping[str, Property] | None = None,
    *,
    operand_format: str = "$operands",
    type_format: str = "$results:type",
    result_count: int = 1,
    traits: Collection[Trait] = (),
    **fields: Any,
) -> None:
    flags_format = "".join(_PROPERTY_FORMATS.get(name, "") for name in properties or ())
    operands = {"operands": repeated(operand_count, constraint)}
    define_op(
        names, f"{operand_format}{flags_format} $attributes : {type_format}", operands, repeated(result_count, ANY),
        properties,
        traits={Trait.ELEMENTWISE, *traits}, pure=True, **fields,
    )  # fmt: skip


def _get_common_operand_type(op: Op) -> Type:
    first_operand, *other_operands = op.groups["operands"]
    assert not isinstance(first_operand, int)
    if other_operands:
        require_types(op.operands, [first_operand.type] * (1 + len(other_operands)), "operands")
    return first_operand.type


def _get_i1_same_shape(type_: Type) -> Type:
    return type(type_)(type_.shape, I1) if isinstance(type_, RankedType) else I1


def _define_same_type(
    names: str,
    operand_count: int,
    constraint: Constraint,
    properties: Mapping[str, Property] | None = None,
    **fields: Any,
) -> None:
    _define_elementwise(
        names, operand_count, constraint, properties, infer_types=lambda op: [_get_common_operand_type(op)], **fields
    )


def _define_predicate(
    names: str,
    operand_count: int,
    constraint: Constraint,
    properties: Mapping[str, Property],
    operand_format: str = "$operands",
) -> None:
    _define_elementwise(
        names, operand_count, constraint, properties, operand_format=operand_format, type_format="$operands:type",
        infer_types=lambda op: [_get_i1_same_shape(_get_common_operand_type(op))],
    )  # fmt: skip


def _may_fault_on_division(op: Op) -> bool:
    return get_constant_value(op.operands[1]) in (None, 0, -1) or op.result.type == I1


_COMBINER_TRAITS = {Trait.REDUCTION_COMBINER, Trait.COMMUTATIVE}
_define_same_type("arith.addf arith.mulf", 2, FLOATS, NEAREST_EVEN_ROUNDING | FASTMATH, traits=_COMBINER_TRAITS)
_define_same_type("arith.subf arith.divf", 2, FLOATS, NEAREST_EVEN_ROUNDING | FASTMATH)
_define_same_type("arith.remf", 2, FLOATS, FASTMATH)
_define_same_type("arith.maximumf arith.minimumf", 2, FLOATS, FASTMATH, traits=_COMBINER_TRAITS)
# Not commutative: the operand order selects between 0.0 and -0.0.
_define_same_type("arith.maxnumf arith.minnumf", 2, FLOATS, FASTMATH, traits={Trait.REDUCTION_COMBINER})
_define_same_type("arith.maximumnumf arith.minimumnumf", 2, FLOATS, FASTMATH, traits={Trait.COMMUTATIVE})
_define_same_type("arith.flush_denormals", 1, FLOATS, FASTMATH)
_define_same_type(prefix_names("math.", "atan2 copysign powf"), 2, FLOATS, FASTMATH)
_define_same_type(
    prefix_names("math.", "absf ceil floor round roundeven trunc sqrt rsqrt cbrt erf erfc"), 1, FLOATS, FASTMATH
)
_define_same_type(prefix_names("math.", "exp exp2 expm1 log log2 log10 log1p") + " arith.negf", 1, FLOATS, FASTMATH)
_define_same_type(
    prefix_names("math.", "sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh"), 1, FLOATS, FASTMATH
)
_define_same_type("math.fma", 3, FLOATS, NEAREST_EVEN_ROUNDING | FASTMATH)
_define_same_type(prefix_names("math.", "absi ctlz cttz ctpop"), 1, INTEGERS_OR_INDICES)
_define_same_type("arith.addi arith.muli", 2, INTEGERS_OR_INDICES, OVERFLOW, traits=_COMBINER_TRAITS)
_define_same_type("arith.subi arith.shli", 2, INTEGERS_OR_INDICES, OVERFLOW)
_define_same_type(
    prefix_names("arith.", "andi ori xori maxsi minsi maxui minui"), 2, INTEGERS_OR_INDICES, traits=_COMBINER_TRAITS
)
_define_same_type("arith.shrsi arith.shrui", 2, INTEGERS_OR_INDICES, EXACT)
_define_same_type("arith.divsi arith.divui", 2, INTEGERS_OR_INDICES, EXACT, may_fault=_may_fault_on_division)
_define_same_type(
    prefix_names("arith.", "ceildivsi ceildivui floordivsi remsi remui"),
    2,
    INTEGERS_OR_INDICES,
    may_fault=_may_fault_on_division,
)
_define_same_type("math.ipowi", 2, INTEGERS_OR_INDICES, may_fault=True)

_COMPARISON_FORMAT = "$predicate:keyword, $operands"
_define_predicate(
    "arith.cmpf",
    2,
    FLOATS,
    {"predicate": enum_attr(integer_enum_cases(FLOAT_PREDICATES)), **FASTMATH},
    _COMPARISON_FORMAT,
)
_define_predicate(
    "arith.cmpi",
    2,
    INTEGERS_OR_INDICES,
    {"predicate": enum_attr(integer_enum_cases(INTEGER_PREDICATES))},
    _COMPARISON_FORMAT,
)
_define_predicate(prefix_names("math.", "isfinite isinf isnan isnormal"), 1, FLOATS, FASTMATH)

for _name, _result_names, _traits in ("add", "sum overflow", [Trait.COMMUTATIVE]), ("sub", "diff borrow", []):
    _define_elementwise(
        f"arith.{_name}ui_extended", 2, INTEGERS_OR_INDICES,
        type_format="$results:types", result_count=2, result_names=_result_names, traits=_traits,
        infer_types=lambda op: [_get_common_operand_type(op), _get_i1_same_shape(_get_common_operand_type(op))],
    )  # fmt: skip
_TWO_RESULT_FIELDS: dict[str, Any] = {
    "type_format": "$operands:type",
    "result_count": 2,
    "infer_types": lambda op: [_get_common_operand_type(op)] * 2,
}
_define_elementwise(
    "arith.mulsi_extended arith.mului_extended", 2, INTEGERS_OR_INDICES,
    result_names="low high", traits={Trait.COMMUTATIVE}, **_TWO_RESULT_FIELDS,
)  # fmt: skip
_define_elementwise("math.sincos", 1, FLOATS, FASTMATH, result_names="sin cos", **_TWO_RESULT_FIELDS)


def _parse_clamp(state: OperationState) -> None:
    state.operands["operands"] = [*state.operands.pop("value"), *state.operands.pop("limits")]


def _print_clamp(op: Op, state: OperationState) -> None:
    state.operands.update(value=op.operands[:1], limits=op.operands[1:])


_define_same_type(
    "math.clampf",
    3,
    FLOATS,
    FASTMATH,
    operand_format="$value:value to [$limits:values]",
    on_parse=_parse_clamp,
    on_print=_print_clamp,
)


def _has_same_shape(lhs: Type, rhs: Type) -> bool:
    return _get_i1_same_shape(lhs) == _get_i1_same_shape(rhs)


def _infer_fpowi_type(op: Op) -> list[Type]:
    base, exponent = (operand.type for operand in op.operands)
    is_valid = FLOATS.accepts(base) and INTEGERS_OR_INDICES.accepts(exponent) and _has_same_shape(base, exponent)
    require(is_valid, "expected float and integer operands of equal shape, but got {} and {}", base, exponent)
    return [base]


_define_elementwise("math.fpowi", 2, ANY, FASTMATH, type_format="$operands:types", infer_types=_infer_fpowi_type)


def _infer_select_type(op: Op) -> list[Type]:
    condition, true_value, false_value = op.operands
    require_types([true_value, false_value], [true_value.type] * 2, "true and false values")
    is_valid = condition.type in (I1, _get_i1_same_shape(true_value.type)) and scalar_or_tensor_of(I1_TYPE).accepts(
        condition.type
    )
    require(
        is_valid, "expected the condition to be i1 or an i1 tensor of the result's shape, but got {}", condition.type
    )
    return [true_value.type]


def _parse_select(state: OperationState) -> None:
    *condition, result = state.types["results"]
    state.types.update(operands=[*(condition or [I1]), result, result], results=[result])


def _print_select(op: Op, state: OperationState) -> None:
    if op.operands[0].type != I1:
        state.types["results"] = [op.operands[0].type, op.result.type]


_define_elementwise(
    "arith.select",
    3,
    ANY,
    type_format="$results:types",
    infer_types=_infer_select_type,
    on_parse=_parse_select,
    on_print=_print_select,
)


def _define_cast(
    names: str,
    source_constraint: Constraint,
    result_constraint: Constraint,
    properties: Mapping[str, Property] | None = None,
    accepts_widths: Callable[[int, int], bool] = lambda _source_width, _result_width: True,
) -> None:
    def verify_cast(op: Op) -> None:
        source_type, result_type = op.operands[0].type, op.result.type
        source_element, result_element = (
            get_lane_type(get_element_type(type_)) for type_ in (source_type, result_type)
        )
        is_valid = result_constraint.accepts(result_type) and _has_same_shape(source_type, result_type)
        if op.name == "arith.convertf":
            is_valid = is_valid and source_element != result_element
        if "index" in op.name:
            is_valid = is_valid and (source_element == INDEX) != (result_element == INDEX)
        is_valid = (
            is_valid
            and isinstance(source_element, ScalarType)
            and isinstance(result_element, ScalarType)
            and accepts_widths(source_element.width, result_element.width)
        )
        require(is_valid, "operand type {} and result type {} are cast incompatible", source_type, result_type)

    _define_elementwise(
        names, 1, source_constraint, properties, type_format="$operands:type to $results:type", verify=verify_cast
    )


_define_cast("arith.extf", FLOATS, FLOATS, CAST_FASTMATH, operator.lt)
_define_cast("arith.truncf", FLOATS, FLOATS, ROUNDING | CAST_FASTMATH, operator.gt)
_define_cast("arith.convertf", FLOATS, FLOATS, ROUNDING | CAST_FASTMATH, operator.eq)
_define_cast("arith.extsi", INTEGERS, INTEGERS, None, operator.lt)
_define_cast("arith.extui", INTEGERS, INTEGERS, NON_NEGATIVE, operator.lt)
_define_cast("arith.trunci", INTEGERS, INTEGERS, OVERFLOW, operator.gt)
_define_cast("arith.sitofp", INTEGERS, FLOATS)
_define_cast("arith.uitofp", INTEGERS, FLOATS, NON_NEGATIVE)
_define_cast("arith.fptosi arith.fptoui", FLOATS, INTEGERS)
_define_cast(
    "arith.bitcast",
    scalar_or_tensor_of(SIGNLESS_INTEGER | ANY_FLOAT),
    scalar_or_tensor_of(SIGNLESS_INTEGER | ANY_FLOAT),
    None,
    operator.eq,
)
_define_cast("arith.index_cast", INTEGERS_OR_INDICES, INTEGERS_OR_INDICES)
_define_cast("arith.index_castui", INTEGERS_OR_INDICES, INTEGERS_OR_INDICES, NON_NEGATIVE)
_define_cast("index.casts index.castu", INTEGER_OR_INDEX, INTEGER_OR_INDEX)


def _infer_constant_type(op: Op) -> list[Type]:
    value = op.attributes["value"]
    type_ = value.type if isinstance(value, IntegerAttr | FloatAttr | DenseElements) else I1
    require(
        not (isinstance(type_, IntegerType) and type_.signedness), "expected a signless integer type, but got {}", type_
    )
    return [type_]


def _get_constant_name(op: Op) -> str:
    value = op.attributes["value"]
    if not isinstance(value, IntegerAttr):
        return str(value).lower() if isinstance(value, bool) else "cst"
    if op.name == "index.constant":
        return f"idx{value.value}"
    return f"c{value.value}" if value.type == INDEX else f"c{value.value}_{value.type}"


_CONSTANT_FIELDS: dict[str, Any] = {
    "results": ANY,
    "infer_types": _infer_constant_type,
    "result_names": _get_constant_name,
    "pure": True,
    "traits": {Trait.CONSTANT_LIKE},
}
define_op("arith.constant", "$attributes $value:literal", properties={"value": TYPED_ATTR}, **_CONSTANT_FIELDS)
define_op("index.constant", "$attributes $value:index", properties={"value": integer_attr(INDEX)}, **_CONSTANT_FIELDS)
define_op("index.bool.constant", "$attributes $value:literal", properties={"value": BOOL_ATTR}, **_CONSTANT_FIELDS)

_TWO_INDICES = {"operands": repeated(2, INDEX_TYPE)}


def _define_index_ops(names: str, *traits: Trait, **fields: Any) -> None:
    define_op(
        prefix_names("index.", names), "$operands $attributes", _TWO_INDICES, ANY,
        infer_types=fixed_types(INDEX), pure=True, traits={Trait.ELEMENTWISE, *traits}, **fields,
    )  # fmt: skip


_define_index_ops("add mul and or xor maxs maxu mins minu", Trait.COMMUTATIVE)
_define_index_ops("sub shl shrs shru")
_define_index_ops("divs divu ceildivs ceildivu floordivs rems remu", may_fault=_may_fault_on_division)
define_op(
    "index.cmp",
    "$pred:keyword($operands) $attributes",
    _TWO_INDICES,
    ANY,
    {"pred": enum_attr({keyword: DialectAttr("index", f"cmp_predicate {keyword}") for keyword in INTEGER_PREDICATES})},
    infer_types=fixed_types(I1),
    traits={Trait.ELEMENTWISE},
    pure=True,
)
define_op(
    "index.sizeof", "$attributes", results=ANY, infer_types=fixed_types(INDEX), pure=True, traits={Trait.ELEMENTWISE}
)
define_op(
    "ub.poison",
    "$attributes(? <$value>?) : $results:type",
    results=ANY,
    properties={
        "value": optional_attr(instance_of("an attribute such as #ub.poison", DialectAttr), DialectAttr("ub.poison"))
    },
    pure=True,
)
