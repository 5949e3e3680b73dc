"""The transform ops that run named sequences as matchers."""

from nestjit.dialects.constraints import FLAT_SYMBOL_REF_ATTR, STR_ATTR, array_attr_of, require
from nestjit.dialects.definition import OPTIONAL_UNIT_ATTR, OperationState, define_op, variadic
from nestjit.dialects.transform.handles import ANY_HANDLE_OR_PARAM, OP_HANDLE, SIGNATURE_FORMAT, VALUE_HANDLE
from nestjit.ir.core import Op

_SYMBOLS_ATTR = array_attr_of(FLAT_SYMBOL_REF_ATTR)


def _parse_foreach_match(state: OperationState) -> None:
    operands, symbols = state.operands.pop("operands"), state.temporaries.pop("_symbols")
    assert isinstance(symbols, tuple)
    state.operands.update(root=operands[:1], forwarded_inputs=operands[1:])
    state.attributes.update(matchers=symbols[::2], actions=symbols[1::2])


def _print_foreach_match(op: Op, state: OperationState) -> None:
    state.operands["operands"] = op.get_values("root") + op.get_values("forwarded_inputs")
    pairs = zip(op.get_attribute("matchers", tuple), op.get_attribute("actions", tuple))
    state.temporaries["_symbols"] = tuple(symbol for pair in pairs for symbol in pair)
    del state.attributes["matchers"], state.attributes["actions"]


def _verify_foreach_match(op: Op) -> None:
    matchers, actions = op.get_attribute("matchers", tuple), op.get_attribute("actions", tuple)
    require(matchers, "expected at least one matcher")
    require(
        len(matchers) == len(actions), "expected {} action(s), one per matcher, but got {}", len(matchers), len(actions)
    )
    require(OP_HANDLE.accepts(op.results[0].type), "expected an op handle as result 0, but got {}", op.results[0].type)


define_op(
    "transform.foreach_match",
    "(? restrict_root$restrict_root:unit?)"
    "(? flatten_results$flatten_results:unit(? restrict_root$restrict_root:unit?)?)"
    f" in $operands:values $_symbols:symbol_pairs {SIGNATURE_FORMAT}",
    {"root": OP_HANDLE, "forwarded_inputs": variadic(ANY_HANDLE_OR_PARAM)},
    variadic(ANY_HANDLE_OR_PARAM, min_count=1),
    {
        "restrict_root": OPTIONAL_UNIT_ATTR,
        "flatten_results": OPTIONAL_UNIT_ATTR,
        "matchers": _SYMBOLS_ATTR,
        "actions": _SYMBOLS_ATTR,
    },
    on_parse=_parse_foreach_match,
    on_print=_print_foreach_match,
    verify=_verify_foreach_match,
    result_names="updated_root forwarded*",
)
define_op(
    "transform.collect_matching",
    f"$matcher in $root {SIGNATURE_FORMAT}",
    {"root": OP_HANDLE},
    variadic(ANY_HANDLE_OR_PARAM),
    {"matcher": FLAT_SYMBOL_REF_ATTR},
)
define_op(
    "transform.match.operation_name",
    "$operand_handle $op_names:array $attributes : $operand_handle:type",
    {"operand_handle": OP_HANDLE},
    properties={"op_names": array_attr_of(STR_ATTR)},
)
define_op("transform.get_defining_op", f"$target {SIGNATURE_FORMAT}", {"target": VALUE_HANDLE}, OP_HANDLE)
