"""Conversion between an op's operand groups and the generic form's flat operands, segment sizes and static lists."""

from collections.abc import Sequence

from nestjit.dialects.constraints import DENSE_I64_ARRAY_ATTR, dense_array_attr, require
from nestjit.dialects.definition import DEFINITIONS, OpDefinition, OperationState
from nestjit.ir.attributes import DYNAMIC, Attribute, DenseArray, Dictionary, as_integers
from nestjit.ir.core import Mixed, Op, Value
from nestjit.ir.types import I32
from nestjit.syntax.clauses import DEFAULT_LLVM_VERSION

SEGMENT_SIZES = "operandSegmentSizes"
_DENSE_I32_ARRAY_ATTR = dense_array_attr(I32)
PROPERTIES_KEY = ""
"""The attribute that holds the `<{...}>` of an unregistered op, which has no definition to identify its properties.
The parser rejects this name in source text."""
_LLVM24_GROUP_COUNTS = {"transform.structured.fuse": 4, "transform.structured.tile_using_for": 5}
"""The ops to which LLVM 24 appends operand groups, which must be empty, and their resulting number of groups."""


def from_generic(state: OperationState, definition: OpDefinition) -> None:
    properties = state.attributes.pop(PROPERTIES_KEY, None)
    if isinstance(properties, Dictionary):
        _merge_properties(state, properties, definition)
    operands = state.operands.pop("operands")
    sizes = _compute_group_sizes(state, definition, len(operands))
    is_valid = len(sizes) == len(definition.operands) and min(sizes, default=0) >= 0 and sum(sizes) == len(operands)
    require(
        is_valid,
        "cannot split {} operand(s) into the groups {} with sizes {}",
        len(operands),
        list(definition.operands),
        sizes,
    )
    start = 0
    for (name, group), size in zip(definition.operands.items(), sizes):
        values, start = operands[start : start + size], start + size
        state.operands[name] = (
            _merge_static_and_dynamic(values, state, group.static_attribute) if group.static_attribute else values
        )


def _merge_properties(state: OperationState, properties: Dictionary, definition: OpDefinition) -> None:
    """Add the `<{...}>` entries to the attributes. MLIR drops an undefined one, which could change the op's meaning."""
    for name, value in properties.entries:
        # Whether an op with variadic operands has segment sizes varies between LLVM versions.
        is_segment_sizes = name == SEGMENT_SIZES and (definition.has_segment_sizes or definition.variadic_groups)
        is_defined = is_segment_sizes or name in definition.properties or name in definition.static_attributes
        require(is_defined, "does not define the property '{}'", name)
        require(
            state.attributes.setdefault(name, value) == value, "has different values for '{}' in <{{}}> and {{}}", name
        )


def _compute_group_sizes(state: OperationState, definition: OpDefinition, operand_count: int) -> Sequence[int]:
    if definition.split_operands:
        return definition.split_operands(operand_count)
    if definition.has_segment_sizes:
        sizes = state.attributes.pop(SEGMENT_SIZES, None)
        require(_DENSE_I32_ARRAY_ATTR.accepts(sizes), "requires attribute '{}' of type array<i32>", SEGMENT_SIZES)
        group_sizes, group_count = as_integers(sizes or ()), len(definition.operands)
        has_llvm24_groups = len(group_sizes) == _LLVM24_GROUP_COUNTS.get(state.name)
        return group_sizes[:group_count] if has_llvm24_groups else group_sizes
    fixed_sizes = {
        name: group.min_count for name, group in definition.operands.items() if group.min_count == group.max_count
    }
    return [fixed_sizes.get(name, operand_count - sum(fixed_sizes.values())) for name in definition.operands]


def _merge_static_and_dynamic(values: Sequence[Mixed], state: OperationState, attribute: str) -> list[Mixed]:
    static_entries = state.attributes.pop(attribute, DenseArray(()))
    is_valid = DENSE_I64_ARRAY_ATTR.accepts(static_entries) and as_integers(static_entries).count(DYNAMIC) == len(
        values
    )
    require(
        is_valid, "expected '{}' to be an array<i64> with {} dynamic entries, one per operand", attribute, len(values)
    )
    dynamic_values = iter(values)
    return [next(dynamic_values) if entry == DYNAMIC else entry for entry in as_integers(static_entries)]


def get_flat_operands(op: Op) -> list[Value]:
    definition = DEFINITIONS.get(op.name)
    return [value for name in definition.operands for value in op.get_values(name)] if definition else op.operands


def to_generic(op: Op, llvm_version: int = DEFAULT_LLVM_VERSION) -> OperationState:
    attributes, definition = dict(op.attributes), DEFINITIONS.get(op.name)
    if definition is not None:
        properties = _collect_properties(op, definition)
        attributes = {name: value for name, value in attributes.items() if name not in properties}
        if llvm_version >= 24 and op.name in _LLVM24_GROUP_COUNTS:
            _add_llvm24_groups(op, definition, properties)
        if properties:
            attributes[PROPERTIES_KEY] = Dictionary(tuple(properties.items()))
    operands = get_flat_operands(op)
    types = {"operands": [value.type for value in operands], "results": [result.type for result in op.results]}
    return OperationState(op.name, {"operands": operands}, {**types}, attributes, regions=list(op.regions))


def _add_llvm24_groups(op: Op, definition: OpDefinition, properties: dict[str, Attribute]) -> None:
    sizes = [len(op.get_values(name)) for name in definition.operands]
    properties[SEGMENT_SIZES] = DenseArray((*sizes, *[0] * (_LLVM24_GROUP_COUNTS[op.name] - len(sizes))), I32)
    if "interchange" in properties:
        properties["static_interchange"] = properties.pop("interchange")


def _collect_properties(op: Op, definition: OpDefinition) -> dict[str, Attribute]:
    properties = definition.defaults | dict(
        definition.get_implied_properties(op) if definition.get_implied_properties else {}
    )
    properties.update((name, value) for name, value in op.attributes.items() if name in definition.properties)
    properties = {name: value for name, value in properties.items() if definition.properties[name].is_in_llvm22}
    if definition.has_segment_sizes:
        properties[SEGMENT_SIZES] = DenseArray(tuple(len(op.get_values(name)) for name in definition.operands), I32)
    for name, group in definition.operands.items():
        if group.static_attribute and (op.get_mixed_values(name) or not group.omits_empty_static):
            properties[group.static_attribute] = DenseArray(
                tuple(item if isinstance(item, int) else DYNAMIC for item in op.get_mixed_values(name))
            )
    return properties
