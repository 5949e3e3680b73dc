"""The value from which a tensor's elements are copied, so that a property of all elements can be tested there."""

from nestjit.analysis.indices import compute_shape, linearize
from nestjit.dialects.shaped import get_reassociation
from nestjit.dialects.structured import as_structured_op
from nestjit.ir.core import Value
from nestjit.ir.index import Index
from nestjit.ir.types import MemRefType, ScalarType, get_shape

RESHAPE_OPS = ("tensor.expand_shape", "tensor.collapse_shape")


def find_element_source(value: Value) -> Value:
    """Return the earliest tensor or scalar that contains every element of the tensor `value`."""
    while (source := _get_copied_value(value)) is not None and not isinstance(source.type, MemRefType):
        value = source
    return value


def _get_copied_value(value: Value) -> Value | None:
    op = value.producer
    if op is None:
        return None
    if op.name in (*RESHAPE_OPS, "tensor.cast", "tensor.splat"):
        return op.operands[0]
    view = as_structured_op(op)
    if view is None or not view.overwrites_output(value.position):
        return None
    element = view.body.terminator.operands[value.position]
    if element in view.body.arguments:
        return view.operands[element.position] if element.position < len(view.inputs) else None
    if element.producer is not None and element.producer.name == "tensor.extract" and op.defines(element):
        element = element.producer.operands[0]
    return None if op.defines(element) else element


def trace_element(value: Value, subscripts: list[Index]) -> tuple[Value, list[Index]]:
    """Return the origin of element `subscripts` of `value`, through static broadcasts, transposes and expansions."""
    op, source = value.producer, _get_copied_value(value)
    if op is None or source is None or None in get_shape(source.type):
        return value, subscripts
    if isinstance(source.type, ScalarType):
        return source, []
    if op.name == "tensor.expand_shape":
        sizes = compute_shape(value)
        groups = get_reassociation(op)
        return trace_element(
            source, [linearize((subscripts[i] for i in group), [sizes[i] for i in group]) for group in groups]
        )
    view = as_structured_op(op)
    if view is None or not (output_map := view.output_maps[value.position]).is_permutation:
        return value, subscripts
    element = view.body.terminator.operands[value.position]
    if element not in view.body.arguments:
        return value, subscripts
    loop_indices = dict(zip(output_map.positions or (), subscripts))
    return trace_element(
        source, view.maps[element.position].apply([loop_indices[loop] for loop in range(view.loop_count)])
    )
