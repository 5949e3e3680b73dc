"""The globals of the ml_program dialect. They hold values, whereas a `memref.global` is a buffer."""

from nestjit.dialects.constraints import ANY, FLAT_SYMBOL_REF_ATTR, STR_ATTR, TYPE_ATTR, require
from nestjit.dialects.definition import OPTIONAL_UNIT_ATTR, define_op, optional_attr
from nestjit.dialects.func import VISIBILITY_ATTR
from nestjit.dialects.traits import Trait
from nestjit.ir.attributes import SymbolRef
from nestjit.ir.core import Op

GLOBAL, LOAD, LOAD_CONSTANT, STORE = (f"ml_program.global{suffix}" for suffix in ("", "_load", "_load_const", "_store"))


def _verify_global(op: Op) -> None:
    require("is_mutable" in op.attributes or "value" in op.attributes, "is immutable, so it requires an initial value")


def _verify_access(op: Op, global_: Op) -> None:
    require(global_.name == GLOBAL, "expected a reference to a '{}', but got '{}'", GLOBAL, global_.name)
    [value], is_mutable = op.results or op.operands, "is_mutable" in global_.attributes
    global_type = global_.attributes.get("type")
    require(global_type == value.type, "expected the global's type {}, but got {}", global_type, value.type)
    require(is_mutable or op.name != STORE, "cannot store to an immutable global")
    require(not is_mutable or op.name != LOAD_CONSTANT, "cannot load a mutable global as a constant")


def _get_global_name(op: Op) -> str:
    name = op.get_attribute("global", SymbolRef).name
    return name if name.isascii() and name.isidentifier() else ""


define_op(
    GLOBAL,
    "(? $sym_visibility:word?)(? mutable$is_mutable:unit?) $sym_name:symbol(?($value:any)?) : $type:any $attributes",
    properties={
        "sym_name": STR_ATTR,
        "type": TYPE_ATTR,
        "is_mutable": OPTIONAL_UNIT_ATTR,
        "value": optional_attr(ANY),
        "sym_visibility": VISIBILITY_ATTR,
    },
    verify=_verify_global,
    traits={Trait.SYMBOL},
)
for _name in LOAD, LOAD_CONSTANT:
    define_op(
        _name, "$global : $results:type $attributes", None, ANY, {"global": FLAT_SYMBOL_REF_ATTR},
        verify_symbol_use=("global", _verify_access), result_names=_get_global_name, pure=_name == LOAD_CONSTANT,
    )  # fmt: skip
define_op(
    STORE, "$global = $value : $value:type $attributes", {"value": ANY}, None, {"global": FLAT_SYMBOL_REF_ATTR},
    verify_symbol_use=("global", _verify_access),
)  # fmt: skip
