"""Finding the integer arguments that are used as subscripts, and the sizes of the dimensions that they index.

The result only guides input generation, and each generated input is run, so the dataflow may be over-approximated.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from nestjit.analysis.indices import ValueDimension, compute_size
from nestjit.dialects.linalg_ext.operands import ScatterOperands
from nestjit.dialects.structured import as_structured_op
from nestjit.dialects.traits import Trait, has_trait
from nestjit.ir.core import Op, Value
from nestjit.ir.types import I1, ComplexType, FloatType, MemRefType, ShapedType, get_element_type
from nestjit.reference.functions import lookup_callee

type _Dimension = tuple[Value, int]


def compute_subscript_limits(function: Op, shapes: Sequence[tuple[int, ...]]) -> dict[int, int]:
    """Map the index of each array argument that supplies subscripts to the size of the smallest indexed dimension."""
    parameters, limits = function.body.arguments, {}
    shapes_by_value = {value: shape for value, shape in zip(parameters, shapes) if isinstance(value.type, ShapedType)}
    largest_size = max((size for shape in shapes_by_value.values() for size in shape), default=1)
    for index, parameter in enumerate(parameters):
        if parameter in shapes_by_value and (dimensions := list(_find_indexed_dimensions(parameter))):
            limits[index] = min(_evaluate_size(*dimension, shapes_by_value) or largest_size for dimension in dimensions)
    return limits


def _evaluate_size(value: Value, dimension: int, shapes_by_value: Mapping[Value, tuple[int, ...]]) -> int | None:
    size = compute_size(value, dimension)
    sizes = {
        symbol: shapes_by_value[symbol.definition.value][symbol.definition.dimension]
        for symbol in size.symbols
        if isinstance(symbol.definition, ValueDimension) and symbol.definition.value in shapes_by_value
    }
    return size.substitute(sizes).constant


def _find_indexed_dimensions(parameter: Value) -> Iterator[_Dimension]:
    worklist, visited = [parameter], set[Value]()
    call_sites: defaultdict[Op, list[Op]] = defaultdict(list)
    while worklist:
        value = worklist.pop()
        element = get_element_type(value.type)
        if value in visited or isinstance(element, FloatType | ComplexType) or element == I1:
            continue
        visited.add(value)
        for op in value.users:
            if dimensions := _get_indexed_dimensions(op, value):
                yield from dimensions
            else:
                worklist += _get_dataflow_successors(op, value, call_sites)


def _get_indexed_dimensions(op: Op, value: Value) -> list[_Dimension]:
    if has_trait(op, Trait.SCATTER) and (scatter := ScatterOperands.from_op(op)).indices is value:
        return [(scatter.dest, dimension) for dimension in scatter.dimension_map]
    arrays = [array for array in op.get_values("dest") or op.get_values("source") if isinstance(array.type, ShapedType)]
    subscripts = op.get_mixed_values("indices") or op.get_mixed_values("offsets")
    if not arrays or len(subscripts) != arrays[0].shaped_type.rank:
        return []
    return [(arrays[0], dimension) for dimension, subscript in enumerate(subscripts) if subscript is value]


def _get_dataflow_successors(op: Op, value: Value, call_sites: defaultdict[Op, list[Op]]) -> list[Value]:
    """Return the values that `op` may compute from the elements of `value`. `call_sites` records calls by callee."""
    if has_trait(op, Trait.SHAPE_QUERY):
        return []
    if (view := as_structured_op(op)) is not None:
        return _get_corresponding_targets(value, view.operands, view.body.arguments)
    if has_trait(op, Trait.CALL_LIKE):
        call_sites[lookup_callee(op)].append(op)
        return _get_corresponding_targets(value, op.operands, lookup_callee(op).body.arguments)
    if op.next is None and (parent := op.parent_op) is not None:
        targets = [receiver.results or receiver.get_values("outputs") for receiver in call_sites[parent] or [parent]]
        return [target for results in targets for target in _get_corresponding_targets(value, op.operands, results)]
    written_memrefs = [array for array in op.get_values("dest") if isinstance(array.type, MemRefType)]
    return [*op.results, *written_memrefs, *(argument for block in op.blocks for argument in block.arguments)]


def _get_corresponding_targets(value: Value, operands: Sequence[Value], targets: Sequence[Value]) -> list[Value]:
    return [target for operand, target in zip(operands, targets) if operand is value]
