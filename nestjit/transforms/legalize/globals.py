"""Replacing `ml_program` globals by constants and memref globals."""

from collections import defaultdict

lazy import numpy as np

from nestjit.analysis.effects import MATERIALIZE, SNAPSHOT_ATTRIBUTE, TO_TENSOR
from nestjit.dialects import lookup_symbol
from nestjit.dialects.ml_program import LOAD, LOAD_CONSTANT, STORE
from nestjit.dialects.shaped import are_shapes_compatible
from nestjit.ir.attributes import UNIT, Attribute, DenseElements, FloatAttr, IntegerAttr, SymbolRef
from nestjit.ir.builder import Builder
from nestjit.ir.core import Op, Value
from nestjit.ir.errors import UnsupportedError
from nestjit.ir.types import I1, MemRefType, ScalarType, TensorType, Type, get_element_type, get_shape
from nestjit.transforms import build
from nestjit.transforms.rewriter import Rewriter
lazy from nestjit.ir.dtypes import get_dtype
lazy from nestjit.transforms.buffer_aliases.accesses import collect_reachable_functions

GLOBAL_ACCESSES = (LOAD, LOAD_CONSTANT, STORE)


def lower_globals(module: Op, entry: Op) -> None:
    """Rewrite the globals of `module` that `entry` can access, and all of their accesses."""
    accesses: dict[Op | None, list[Op]] = defaultdict(list)
    for op in module.walk_all_blocks():
        if op.name in GLOBAL_ACCESSES:
            accesses[lookup_symbol(op, op.get_attribute("global", SymbolRef).name)].append(op)
    reachable_ops = {op for function in (entry, *collect_reachable_functions(entry)) for op in function.walk()}
    for global_, ops in accesses.items():
        if global_ is not None and not reachable_ops.isdisjoint(ops):
            _lower_global(global_, ops)


def _get_storage_type(global_: Op) -> Type:
    """Return the static type of the value of `global_`."""
    declared_type, value = global_.get_attribute("type", Type), global_.attributes.get("value")
    type_ = value.type if isinstance(value, IntegerAttr | FloatAttr | DenseElements) else declared_type
    if not isinstance(value, IntegerAttr | FloatAttr | DenseElements | bool | None):
        problem = "its value is stored outside the module"
    elif not isinstance(type_, ScalarType | TensorType) or None in get_shape(type_):
        problem = f"its type {type_} is not a scalar or a tensor, or has sizes that no initial value gives"
    elif (
        isinstance(type_, TensorType) != isinstance(declared_type, TensorType)
        or get_element_type(declared_type) != (I1 if isinstance(value, bool) else get_element_type(type_))
        or not are_shapes_compatible(get_shape(type_), get_shape(declared_type))
    ):
        problem = f"its initial value does not have its type {declared_type}"
    else:
        return type_
    raise UnsupportedError(f"cannot access the global @{global_.attributes['sym_name']}: {problem}", global_.location)


def _lower_global(global_: Op, accesses: list[Op]) -> None:
    type_, value = _get_storage_type(global_), global_.attributes.get("value")
    memref_type, rewriter = MemRefType(get_shape(type_), get_element_type(type_)), Rewriter()
    # The planner packs and folds constants, which it cannot do with a buffer.
    is_constant = value is not None and all(op.name != STORE for op in accesses)
    for op in accesses:
        builder = Builder.create_before(op)
        if value is not None and is_constant:
            loaded: Value | None = builder.create_value("arith.constant", {}, type_, {"value": value})
        else:
            memref = builder.create_value("memref.get_global", {}, memref_type, {"name": op.attributes["global"]})
            loaded = _create_access(builder, memref, type_, op.get_values("value"))
        rewriter.replace(op, [build.create_cast(builder, loaded, op.result.type)] if loaded else [])
    if not is_constant:
        attributes: dict[str, Attribute] = {
            "sym_name": global_.attributes["sym_name"],
            "sym_visibility": "private",
            "type": memref_type,
            "initial_value": UNIT if value is None else _convert_to_elements(value, type_),
        }
        Builder.create_before(global_).create("memref.global", attributes=attributes)
    global_.erase()


def _create_access(builder: Builder, memref: Value, type_: Type, stored_values: tuple[Value, ...]) -> Value | None:
    """Store the one element of `stored_values`, or if there is none, return a copy of the contents of `memref`."""
    is_tensor = isinstance(type_, TensorType)
    if not stored_values:
        name, attributes = (TO_TENSOR, {SNAPSHOT_ATTRIBUTE: UNIT}) if is_tensor else ("memref.load", {})
        return builder.create_value(name, {"source": memref}, type_, attributes)
    if is_tensor:
        builder.create(MATERIALIZE, {"source": stored_values, "dest": memref}, (), {"writable": UNIT})
    else:
        builder.create("memref.store", {"value": stored_values, "dest": memref})
    return None


def _convert_to_elements(value: Attribute, type_: Type) -> Attribute:
    if isinstance(value, DenseElements):
        return value
    number = value.value if isinstance(value, IntegerAttr | FloatAttr) else value
    return DenseElements(TensorType((), type_), np.array(number).astype(get_dtype(type_)).tobytes(), is_splat=True)
