"""The functions and globals of IREE's util dialect. The parser replaces each op by its upstream equivalent."""

from collections.abc import Callable, Mapping

from nestjit.dialects import func, ml_program
from nestjit.dialects.constraints import ANY, FLAT_SYMBOL_REF_ATTR, STR_ATTR, TYPE_ATTR, TYPED_ATTR, require
from nestjit.dialects.definition import (
    DEFINITIONS,
    OPTIONAL_UNIT_ATTR,
    OperationState,
    Property,
    define_op,
    optional_attr,
)
from nestjit.dialects.traits import Trait
from nestjit.ir.attributes import DenseElements, FloatAttr, IntegerAttr
from nestjit.ir.core import Op
from nestjit.ir.types import I1

_HINTS: Mapping[str, Property] = dict.fromkeys(("tied_operands", "inlining_policy"), optional_attr(ANY))
"""Properties that guide IREE's optimizer, and do not affect results."""


def _create_upgrade(name: str) -> Callable[[Op], None]:
    def upgrade_op(op: Op) -> None:
        op.name = name
        for hint in (*_HINTS, "is_immutable"):
            op.attributes.pop(hint, None)
        if name == ml_program.GLOBAL:
            op.attributes.setdefault("sym_visibility", "public")
            if "initial_value" in op.attributes:
                op.attributes["value"] = op.attributes.pop("initial_value")
        if finalize := DEFINITIONS[name].finalize:
            finalize(op)

    return upgrade_op


def _infer_global_type(state: OperationState) -> None:
    if "type" not in state.attributes:
        value = state.attributes.get("initial_value")
        require(TYPED_ATTR.accepts(value), "expected a type, or an initial value that has one")
        state.attributes["type"] = value.type if isinstance(value, IntegerAttr | FloatAttr | DenseElements) else I1


for _name in "func", "call", "return":
    _definition = DEFINITIONS[f"func.{_name}"]
    define_op(
        f"util.{_name}", _definition.format, _definition.operands, _definition.results,
        {**_definition.properties, **_HINTS}, _definition.traits & {Trait.CFG_REGIONS},
        regions=_definition.regions, finalize=_create_upgrade(_definition.name),
    )  # fmt: skip
define_op(
    "util.global",
    "(? $sym_visibility:word?)(? mutable$is_mutable:unit?) $sym_name:symbol $attributes"
    "(? : $type:any?)(? = $initial_value:any?)",
    properties={
        "sym_name": STR_ATTR,
        "type": TYPE_ATTR,
        "is_mutable": OPTIONAL_UNIT_ATTR,
        "initial_value": optional_attr(ANY),
        "sym_visibility": func.VISIBILITY_ATTR,
        **_HINTS,
    },
    on_parse=_infer_global_type,
    finalize=_create_upgrade(ml_program.GLOBAL),
)
define_op(
    "util.global.load", "(? immutable$is_immutable:unit?) $global $attributes : $results:type", None, ANY,
    {"global": FLAT_SYMBOL_REF_ATTR, "is_immutable": OPTIONAL_UNIT_ATTR}, finalize=_create_upgrade(ml_program.LOAD),
)  # fmt: skip
define_op(
    "util.global.store", "$value, $global $attributes : $value:type", {"value": ANY}, None,
    {"global": FLAT_SYMBOL_REF_ATTR}, finalize=_create_upgrade(ml_program.STORE),
)  # fmt: skip
