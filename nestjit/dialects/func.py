"""Modules, functions and calls, and the few ops of cf and shape that exported models use."""

from collections.abc import Mapping
from typing import Any

from nestjit.dialects.constraints import (
    ANY,
    ANY_SHAPED,
    DICTIONARY_ATTR,
    FLAT_SYMBOL_REF_ATTR,
    FUNCTION_TYPE_ATTR,
    I1_TYPE,
    I64_ARRAY_ATTR,
    STR_ATTR,
    Constraint,
    array_attr_of,
    require,
    require_types,
)
from nestjit.dialects.definition import (
    OPTIONAL_UNIT_ATTR,
    OperationState,
    Property,
    define_op,
    mark_not_in_llvm22,
    optional_attr,
    variadic,
)
from nestjit.dialects.regions import check_control_flow_region, define_terminator
from nestjit.dialects.traits import Trait
from nestjit.ir.attributes import as_integers
from nestjit.ir.core import Op
from nestjit.ir.types import INDEX, FunctionType, MemRefType, TensorType

DISJOINT_ATTRIBUTE = "nestjit.disjoint"
"""A function attribute: the pairs of memref arguments that a rewrite assumed not to alias."""
EXTERN_ATTRIBUTE = "nestjit.extern"
"""An attribute of a declaration: the name of its extern, if that differs from its symbol name."""
VISIBILITY_ATTR = optional_attr(
    Constraint("public, private or nested", lambda value: value in ("public", "private", "nested"))
)
SIGNATURE_ATTRIBUTES = {
    "arg_attrs": optional_attr(array_attr_of(DICTIONARY_ATTR)),
    "res_attrs": optional_attr(array_attr_of(DICTIONARY_ATTR)),
}
_DATA_LAYOUT = {"dlti": mark_not_in_llvm22(optional_attr(ANY))}


define_op(
    "builtin.module",
    "(? $sym_name:symbol?)(? attributes $attributes:dictionary?) $body:region",
    properties={"sym_name": optional_attr(STR_ATTR), "sym_visibility": VISIBILITY_ATTR, **_DATA_LAYOUT},
    regions=1,
    traits={Trait.ISOLATED_FROM_ABOVE, Trait.SYMBOL, Trait.SYMBOL_TABLE},
    default_dialect="builtin",
    verify=lambda op: require_types(op.body.arguments, [], "block arguments"),
)


def is_declaration(function: Op) -> bool:
    return function.regions[0].entry.is_empty


def get_extern_name(declaration: Op) -> str:
    name = declaration.attributes.get(EXTERN_ATTRIBUTE)
    return name if isinstance(name, str) else declaration.get_attribute("sym_name", str)


def _check_disjoint_pairs(pairs: Any, type_: FunctionType) -> None:
    memref_indices = {index for index, input_type in enumerate(type_.inputs) if isinstance(input_type, MemRefType)}
    is_valid = array_attr_of(I64_ARRAY_ATTR).accepts(pairs) and all(
        len(pair) == 2 and set(as_integers(pair)) <= memref_indices for pair in pairs
    )
    require(is_valid, "expected '{}' to be pairs of memref argument indices, such as [[0, 1]]", DISJOINT_ATTRIBUTE)


def _verify_function(op: Op) -> None:
    type_ = op.get_attribute("function_type", FunctionType)
    if DISJOINT_ATTRIBUTE in op.attributes:
        _check_disjoint_pairs(op.attributes[DISJOINT_ATTRIBUTE], type_)
    for name, types in ("arg_attrs", type_.inputs), ("res_attrs", type_.results):
        if name in op.attributes:
            entry_count = len(op.get_attribute(name, tuple))
            require(entry_count == len(types), "expected {} entries in '{}', but got {}", len(types), name, entry_count)
    [region] = op.regions
    if region.entry.is_empty:
        is_public = op.attributes.get("sym_visibility", "public") == "public"
        require(not is_public, "is a declaration, so it cannot have public visibility; declare it private")
    else:
        check_control_flow_region(region, type_.inputs, type_.results)


def _drop_empty_attributes(op: Op) -> None:
    for name in SIGNATURE_ATTRIBUTES:
        if name in op.attributes and not any(dictionary.entries for dictionary in op.get_attribute(name, tuple)):
            del op.attributes[name]


def define_function(
    name: str, terminator: str, *traits: Trait, properties: Mapping[str, Property] | None = None, **fields: Any
) -> None:
    define_op(
        name,
        "(? $sym_visibility:word?) $sym_name:symbol$function_type:parameters"
        "(? attributes $attributes:dictionary?)(? $body:explicit_region?)",
        properties={
            "sym_name": STR_ATTR,
            "function_type": FUNCTION_TYPE_ATTR,
            "sym_visibility": VISIBILITY_ATTR,
            **SIGNATURE_ATTRIBUTES,
            **(properties or {}),
        },
        regions=1,
        terminator=terminator,
        traits={Trait.FUNCTION_LIKE, Trait.ISOLATED_FROM_ABOVE, Trait.SYMBOL, *traits},
        finalize=_drop_empty_attributes,
        verify=_verify_function,
        **fields,
    )


def verify_call(call: Op, callee: Op, callee_name: str = "func.func") -> None:
    type_ = callee.attributes.get("function_type")
    require(
        callee.name == callee_name and isinstance(type_, FunctionType),
        "expected a reference to a '{}', but got '{}'",
        callee_name,
        callee.name,
    )
    assert isinstance(type_, FunctionType)
    require_types(call.operands, type_.inputs, "operands")
    require_types(call.results, type_.results, "results")


define_function(
    "func.func",
    "func.return",
    Trait.CFG_REGIONS,
    properties={"no_inline": OPTIONAL_UNIT_ATTR, **_DATA_LAYOUT},
    default_dialect="func",
)
define_terminator("func.return", parents="func.func")
define_op(
    "func.call",
    "$callee($operands) $attributes : $operands:signature",
    {"operands": variadic()},
    variadic(),
    {"callee": FLAT_SYMBOL_REF_ATTR, "no_inline": OPTIONAL_UNIT_ATTR, **SIGNATURE_ATTRIBUTES},
    verify_symbol_use=("callee", verify_call),
    traits={Trait.CALL_LIKE},
)


def _verify_function_constant(op: Op, function: Op) -> None:
    require(function.name == "func.func", "expected a reference to a 'func.func', but got '{}'", function.name)
    type_ = function.attributes.get("function_type")
    require(op.result.type == type_, "expected the function's type {}, but got {}", type_, op.result.type)


def _verify_indirect_call(op: Op) -> None:
    type_ = op.get_operand("callee").type
    assert isinstance(type_, FunctionType)
    require_types(op.get_values("operands"), type_.inputs, "operands")
    require_types(op.results, type_.results, "results")


def _declare_callee_type(state: OperationState) -> None:
    state.types["callee"] = [FunctionType(tuple(state.types["operands"]), tuple(state.types["results"]))]


define_op(
    "func.constant", " $attributes $value:symbol_ref : $results:type",
    None, FUNCTION_TYPE_ATTR, {"value": FLAT_SYMBOL_REF_ATTR},
    verify_symbol_use=("value", _verify_function_constant), result_names="f", pure=True,
)  # fmt: skip
define_op(
    "func.call_indirect", "$callee($operands) $attributes : $operands:signature",
    {"callee": FUNCTION_TYPE_ATTR, "operands": variadic()}, variadic(), SIGNATURE_ATTRIBUTES,
    on_parse=_declare_callee_type, verify=_verify_indirect_call,
)  # fmt: skip
define_op("cf.assert", "$condition, $msg $attributes", {"condition": I1_TYPE}, properties={"msg": STR_ATTR})

_EXTENT_TENSOR = Constraint(
    "a tensor<?xindex>", lambda type_: isinstance(type_, TensorType) and type_.rank == 1 and type_.element == INDEX
)


def _verify_extent_count(op: Op) -> None:
    source, [result_size] = op.get_operand("source").shaped_type, op.result.shaped_type.shape
    extent_count = source.rank if op.name == "shape.shape_of" else source.shape[0]
    require(
        None in (extent_count, result_size) or extent_count == result_size,
        "expected a result with {} extents, but got {}",
        extent_count,
        result_size,
    )


for _name, _source, _traits in (
    ("shape.shape_of", ANY_SHAPED, [Trait.SHAPE_QUERY]),
    ("shape.to_extent_tensor", _EXTENT_TENSOR, []),
):
    define_op(
        _name,
        "$source $attributes : $source:type -> $results:type",
        {"source": _source},
        _EXTENT_TENSOR,
        verify=_verify_extent_count,
        traits=_traits,
        pure=True,
    )
