"""Unsigned results that IREE's input pipeline has made signless. It records their types in `iree.abi.encoding`."""

from nestjit.ir.attributes import Dictionary, SymbolRef
from nestjit.ir.builder import Builder
from nestjit.ir.core import Op
from nestjit.ir.types import FunctionType, TensorType, get_signless_type


def get_encoded_result_types(op: Op) -> dict[int, TensorType]:
    """Return the signed or unsigned type, by index, of each result of the function `op` that declares one."""
    if op.name != "func.func" or "res_attrs" not in op.attributes:
        return {}
    types = {}
    for index, attributes in enumerate(op.get_attribute("res_attrs", tuple)):
        assert isinstance(attributes, Dictionary)
        encoding = dict(attributes.entries).get("iree.abi.encoding")
        result_type = op.get_attribute("function_type", FunctionType).results[index]
        if not isinstance(encoding, TensorType) or encoding == result_type:
            continue
        if TensorType(encoding.shape, get_signless_type(encoding.element)) == result_type:
            types[index] = encoding
    return types


def restore_result_signedness(module: Op, entry: Op) -> None:
    """Make `entry` return the types of `get_encoded_result_types`, unless a function of `module` calls it."""
    types, symbol = get_encoded_result_types(entry), SymbolRef(entry.get_attribute("sym_name", str))
    if not types or entry.body.is_empty or any(op.attributes.get("callee") == symbol for op in module.walk()):
        return
    terminator = entry.body.terminator
    builder = Builder.create_before(terminator)
    results = [
        builder.create_value("tensor.bitcast", {"source": value}, types[index]) if index in types else value
        for index, value in enumerate(terminator.operands)
    ]
    terminator.set_operands(operands=results)
    inputs = entry.get_attribute("function_type", FunctionType).inputs
    entry.attributes["function_type"] = FunctionType(inputs, tuple(value.type for value in results))
