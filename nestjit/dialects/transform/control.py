"""The transform ops for control flow, handle manipulation and matching."""

from collections import Counter
from functools import partial

from nestjit.dialects.constraints import (
    ANY,
    BOOL_ATTR,
    DENSE_I64_ARRAY_ATTR,
    DICTIONARY_ATTR,
    FLAT_SYMBOL_REF_ATTR,
    I64_ATTR,
    NON_NEGATIVE_I64_ATTR,
    POSITIVE_I64_ATTR,
    STR_ATTR,
    TYPE_ATTR,
    array_attr_of,
    get_types,
    require,
    require_types,
)
from nestjit.dialects.definition import (
    OPTIONAL_UNIT_ATTR,
    OperationState,
    define_op,
    enum_attr,
    integer_enum_cases,
    optional,
    optional_attr,
    prefix_names,
    variadic,
)
from nestjit.dialects.func import SIGNATURE_ATTRIBUTES, define_function, verify_call
from nestjit.dialects.regions import check_region, define_terminator
from nestjit.dialects.traits import Trait
from nestjit.dialects.transform.handles import (
    ANY_HANDLE_OR_PARAM,
    ANY_PARAM,
    OP_HANDLE,
    SIGNATURE_FORMAT,
    VALUE_HANDLE,
    define_transform_op,
)
from nestjit.ir.attributes import DenseArray, DialectAttr, Dictionary, IntegerAttr, as_integer
from nestjit.ir.core import Op, Value
from nestjit.ir.types import I32, Type

FAILURE_MODES = integer_enum_cases(["propagate", "suppress"], I32, start=1)
INTERFACES = integer_enum_cases(["LinalgOp", "TilingInterface", "LoopLikeInterface"], I32)
_FAILURE_PROPERTIES = {"failure_propagation_mode": enum_attr(FAILURE_MODES)}
_VALUES = variadic(ANY_HANDLE_OR_PARAM)


def _parse_sequence(state: OperationState) -> None:
    operands = state.operands.pop("operands", ())
    state.operands.update(root=operands[:1], extra_bindings=operands[1:])
    state.types.update(root=state.types.get("operands", ())[:1], extra_bindings=state.types.pop("operands", ())[1:])


def _print_sequence(op: Op, state: OperationState) -> None:
    if operands := op.get_values("root") + op.get_values("extra_bindings"):
        state.operands["operands"], state.types["operands"] = operands, get_types(operands)


def _verify_sequence(op: Op) -> None:
    operands, arguments = op.get_values("root") + op.get_values("extra_bindings"), op.body.arguments
    require(arguments and OP_HANDLE.accepts(arguments[0].type), "expected an op handle as the first block argument")
    check_region(op.body, get_types(operands or arguments), get_types(op.results))


def _get_handle_kinds(values: list[Value]) -> list[tuple[bool, bool]]:
    return [(OP_HANDLE.accepts(value.type), ANY_PARAM.accepts(value.type)) for value in values]


def _verify_foreach(op: Op) -> None:
    check_region(op.body, get_types(op.get_values("targets")))
    require(
        _get_handle_kinds(op.body.terminator.operands) == _get_handle_kinds(op.results),
        "expected the yielded types {} to match the handle kinds of the result types {}",
        get_types(op.body.terminator.operands),
        get_types(op.results),
    )


define_function("transform.named_sequence", "transform.yield", Trait.IMPLICIT_TERMINATOR)
define_terminator("transform.yield", "$operands $attributes(? : $operands:types?)")
define_op(
    "transform.sequence",
    "(? $operands:values : $operands:results?)(? -> $results:types?) failures($failure_propagation_mode:keyword)"
    "(? attributes $attributes:dictionary?) $body:region",
    {"root": optional(OP_HANDLE), "extra_bindings": _VALUES},
    variadic(OP_HANDLE),
    _FAILURE_PROPERTIES,
    regions=1,
    terminator="transform.yield",
    traits={Trait.IMPLICIT_TERMINATOR},
    default_dialect="transform",
    on_parse=_parse_sequence,
    on_print=_print_sequence,
    verify=_verify_sequence,
)
define_op(
    "transform.foreach",
    "$targets(? with_zip_shortest$with_zip_shortest:unit?) : $targets:types(? -> $results:types?)"
    " $body:region $attributes",
    {"targets": variadic(ANY_HANDLE_OR_PARAM, min_count=1)},
    _VALUES,
    {"with_zip_shortest": OPTIONAL_UNIT_ATTR},
    regions=1,
    terminator="transform.yield",
    traits={Trait.IMPLICIT_TERMINATOR},
    verify=_verify_foreach,
)
define_op(
    "transform.include",
    f"$target failures($failure_propagation_mode:keyword) ($operands) {SIGNATURE_FORMAT}",
    {"operands": _VALUES},
    _VALUES,
    {"target": FLAT_SYMBOL_REF_ATTR, **_FAILURE_PROPERTIES, **SIGNATURE_ATTRIBUTES},
    verify_symbol_use=("target", partial(verify_call, callee_name="transform.named_sequence")),
    traits={Trait.CALL_LIKE},
)


def _infer_merged_type(op: Op) -> list[Type]:
    handles = op.get_values("handles")
    require_types(handles, [handles[0].type] * len(handles), "operands")
    return [handles[0].type]


def _verify_split(op: Op) -> None:
    require(
        set(_get_handle_kinds(op.results)) <= set(_get_handle_kinds(op.operands)),
        "expected results of the same handle kind as {}, but got {}",
        op.get_operand("handle").type,
        get_types(op.results),
    )
    if "overflow_result" in op.attributes:
        index = as_integer(op.attributes["overflow_result"])
        require(index < len(op.results), "expected an overflow_result below {}, but got {}", len(op.results), index)


define_op("transform.cast", "$input $attributes : $input:type to $results:type", {"input": OP_HANDLE}, OP_HANDLE)
define_op(
    "transform.split_handle",
    f"$handle {SIGNATURE_FORMAT}",
    {"handle": ANY_HANDLE_OR_PARAM},
    _VALUES,
    {
        "pass_through_empty_handle": optional_attr(BOOL_ATTR, True),
        "fail_on_payload_too_small": optional_attr(BOOL_ATTR, True),
        "overflow_result": optional_attr(NON_NEGATIVE_I64_ATTR),
    },
    verify=_verify_split,
)
define_op(
    "transform.merge_handles",
    "(? deduplicate$deduplicate:unit?) $handles $attributes : $results:type",
    {"handles": variadic(ANY_HANDLE_OR_PARAM, min_count=1)},
    ANY_HANDLE_OR_PARAM,
    {"deduplicate": OPTIONAL_UNIT_ATTR},
    infer_types=_infer_merged_type,
)
define_op("transform.param.constant", "$value:any $attributes -> $results:type", None, ANY_PARAM, {"value": ANY})
define_op(
    "transform.print",
    "$target:values $attributes(? : $target:type?)",
    {"target": optional(OP_HANDLE)},
    properties={
        "name": optional_attr(STR_ATTR),
        "assume_verified": OPTIONAL_UNIT_ATTR,
        "use_local_scope": OPTIONAL_UNIT_ATTR,
        "skip_regions": OPTIONAL_UNIT_ATTR,
    },
)
define_op(
    "transform.debug.emit_remark_at",
    "$at, $message $attributes : $at:type",
    {"at": OP_HANDLE | VALUE_HANDLE},
    properties={"message": STR_ATTR},
)


def _parse_positions(state: OperationState) -> None:
    state.attributes.setdefault("raw_position_list", state.temporaries.pop("_excluded", DenseArray(())))


def _print_positions(op: Op, state: OperationState) -> None:
    if "is_inverted" in op.attributes:
        state.temporaries["_excluded"] = op.attributes["raw_position_list"]
    if "is_inverted" in op.attributes or "is_all" in op.attributes:
        del state.attributes["raw_position_list"]


define_op(
    "transform.get_result",
    "$target[(?all$is_all:unit?)(?except$is_inverted:unit($_excluded:integers)?)"
    f"(?$raw_position_list:some_integers?)] {SIGNATURE_FORMAT}",
    {"target": OP_HANDLE},
    VALUE_HANDLE,
    {"raw_position_list": DENSE_I64_ARRAY_ATTR, "is_inverted": OPTIONAL_UNIT_ATTR, "is_all": OPTIONAL_UNIT_ATTR},
    on_parse=_parse_positions,
    on_print=_print_positions,
)
define_transform_op(
    "get_parent_op",
    properties={
        "isolated_from_above": OPTIONAL_UNIT_ATTR,
        "allow_empty_results": OPTIONAL_UNIT_ATTR,
        "op_name": optional_attr(STR_ATTR),
        "deduplicate": OPTIONAL_UNIT_ATTR,
        "nth_parent": optional_attr(POSITIVE_I64_ATTR, IntegerAttr(1)),
    },
)
define_transform_op(
    "get_producer_of_operand", "$target[$operand_number:integer]", properties={"operand_number": NON_NEGATIVE_I64_ATTR}
)
define_transform_op(
    "get_consumers_of_result", "$target[$result_number:integer]", properties={"result_number": NON_NEGATIVE_I64_ATTR}
)
define_transform_op(
    "structured.match",
    "(? ops{$ops}?)(? interface{$interface:keyword}?)(? attributes $op_attrs?)"
    "(? filter_result_type = $filter_result_type:any?)(? filter_operand_types = $filter_operand_types?) in $target",
    properties={
        "ops": optional_attr(array_attr_of(STR_ATTR)),
        "interface": enum_attr(INTERFACES, is_required=False),
        "op_attrs": optional_attr(DICTIONARY_ATTR),
        "filter_result_type": optional_attr(TYPE_ATTR),
        "filter_operand_types": optional_attr(array_attr_of(TYPE_ATTR)),
    },
)


def _verify_patterns(op: Op) -> None:
    for pattern in op.body:
        require(
            pattern.name.startswith("transform.apply_patterns."),
            "expected only pattern ops in its region, but got '{}'",
            pattern.name,
        )


def _verify_pass_options(op: Op) -> None:
    options = op.attributes.get("options")
    values = [value for _, value in options.entries] if isinstance(options, Dictionary) else []
    references = Counter(
        value for value in values if isinstance(value, DialectAttr) and value.name == "transform.param_operand"
    )
    expected = Counter(map(create_param_operand_attr, range(len(op.get_mixed_values("dynamic_options")))))
    require(
        references == expected,
        "expected exactly one option to reference each of its {} parameter operand(s)",
        len(expected),
    )


def create_param_operand_attr(index: int) -> DialectAttr:
    """Return the attribute by which an option of apply_registered_pass references `dynamic_options[index]`."""
    return DialectAttr("transform.param_operand", f"index = {index} : i64")


def _parse_pass_options(state: OperationState) -> None:
    """Convert the command-line option string of LLVM 20 and earlier to a dictionary."""
    options = state.attributes.get("options")
    if isinstance(options, str):
        pairs = (option.partition("=") for option in options.split())
        state.attributes["options"] = Dictionary(tuple({key: value or True for key, _, value in pairs}.items()))


define_op(
    prefix_names("transform.", "apply_cse apply_dce apply_licm"),
    "to $target $attributes : $target:type",
    {"target": OP_HANDLE},
)
define_op(
    "transform.apply_patterns",
    "to $target $body:region $attributes : $target:type",
    {"target": OP_HANDLE},
    properties={
        "apply_cse": OPTIONAL_UNIT_ATTR,
        "max_iterations": optional_attr(I64_ATTR, IntegerAttr(-1)),
        "max_num_rewrites": optional_attr(I64_ATTR, IntegerAttr(-1)),
    },
    regions=1,
    verify=_verify_patterns,
)
define_transform_op(
    "apply_registered_pass",
    "$pass_name:string(? with options = $options:options?) to $target",
    properties={"pass_name": STR_ATTR, "options": optional_attr(DICTIONARY_ATTR, Dictionary(()))},
    operands={"dynamic_options": variadic(ANY_PARAM)},
    on_parse=_parse_pass_options,
    verify=_verify_pass_options,
)
