"""Fusion of an elementwise op into a `tensor.extract` of its result, which then computes only that element."""

from nestjit.analysis.structured import find_index_ops
from nestjit.dialects.structured import StructuredOp
from nestjit.ir.builder import Builder
from nestjit.ir.core import Op, Operands, Value
from nestjit.ir.types import TensorType


def can_fuse_into_extract(producer: StructuredOp) -> bool:
    """Return whether the subscripts of `producer` follow from its result's, and some input has the same bounds."""
    op = producer.op
    return (
        len(op.results) == 1
        and producer.overwrites_output(0)
        and producer.output_maps[0].is_permutation
        and all(map_.positions is not None for map_ in producer.maps)
        and any(
            map_.is_permutation and producer.body.arguments[index].is_used
            for index, map_ in enumerate(producer.input_maps)
        )
        and not any(scalar_op.regions for scalar_op in producer.body)
    )


def fuse_into_extract(producer: StructuredOp, extract: Op) -> None:
    builder = Builder.create_before(extract)
    loop_indices = dict(zip(producer.output_maps[0].positions or (), extract.get_values("indices")))
    mapping: dict[Value, Value] = {}
    for argument, value, map_ in zip(producer.body.arguments, producer.inputs, producer.maps):
        if isinstance(value.type, TensorType):
            operands: Operands = {"source": value, "indices": [loop_indices[loop] for loop in map_.positions or ()]}
            value = builder.create_value("tensor.extract", operands, argument.type)
        mapping[argument] = value
    index_ops = find_index_ops(producer.op)
    for scalar_op in producer.body.without_terminator():
        if scalar_op in index_ops:
            mapping[scalar_op.result] = loop_indices[index_ops[scalar_op]]
        else:
            builder.insert(scalar_op.clone(mapping))
    [element] = producer.body.terminator.operands
    extract.result.replace_uses(mapping.get(element, element))
    extract.erase()
