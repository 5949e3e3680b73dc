"""Functions that compute a part of another function: its intermediate values, or one of its ops."""

from collections.abc import Sequence

from nestjit.dialects import Trait, has_trait
from nestjit.ir.builder import Builder
from nestjit.ir.core import Op, Value
from nestjit.ir.types import FunctionType, ShapedType


def set_signature(function: Op, arguments: Sequence[Value], results: Sequence[Value]) -> None:
    """Make the single-block `function` return `results`, and drop its parameters other than `arguments`."""
    function.body.terminator.set_operands(operands=results)
    function.body.arguments[:] = arguments
    input_types, result_types = (tuple(value.type for value in values) for values in (arguments, results))
    function.attributes["function_type"] = FunctionType(input_types, result_types)
    for name in ("arg_attrs", "res_attrs"):
        function.attributes.pop(name, None)


def clone_function(function: Op, mapping: dict[Value, Value]) -> Op:
    """Return `function` within a copy of its whole module."""
    *_, module = function.iter_ancestors()
    position = list(module.walk_all_blocks()).index(function)
    return list(module.clone(mapping).walk_all_blocks())[position]


def expose_values(function: Op, values: Sequence[Value], end: Op | None = None) -> Op:
    """Return a copy of `function` that returns its top-level `values`, and omits its ops from `end` on."""
    mapping: dict[Value, Value] = {}
    clone = clone_function(function, mapping)
    set_signature(clone, list(clone.body.arguments), [mapping[value] for value in values])
    if end is not None:
        for op in reversed(clone.body.without_terminator()[list(function.body).index(end) :]):
            op.erase()
    return clone


def get_op_inputs(op: Op) -> list[Value]:
    """Return the values that `op` reads, except scalar constants."""
    values = dict.fromkeys([*op.operands, *op.get_captured_values()])
    return [value for value in values if isinstance(value.type, ShapedType) or not _is_constant(value)]


def _is_constant(value: Value) -> bool:
    return value.producer is not None and has_trait(value.producer, Trait.CONSTANT_LIKE)


def isolate_op(function: Op, op: Op) -> Op:
    """Return a copy of `function` that only applies its top-level `op` to the arguments `get_op_inputs(op)`."""
    clone = clone_function(function, {})
    old_ops, mapping = clone.body.without_terminator(), dict[Value, Value]()
    builder = Builder.create_before(clone.body.terminator)
    for value in get_op_inputs(op):
        mapping[value] = clone.body.add_argument(value.type)
    arguments = list(mapping.values())
    for value in (*op.operands, *op.get_captured_values()):
        if value not in mapping and value.producer is not None:
            builder.insert(value.producer.clone(mapping))
    set_signature(clone, arguments, builder.insert(op.clone(mapping)).results)
    for old_op in reversed(old_ops):
        old_op.erase()
    return clone
