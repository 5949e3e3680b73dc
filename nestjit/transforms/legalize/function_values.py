"""Defunctionalization: a function value becomes an index, and an indirect call a switch over direct calls."""

from collections.abc import Sequence

from nestjit.ir.attributes import DenseArray, SymbolRef
from nestjit.ir.builder import Builder
from nestjit.ir.core import Block, Op, Value
from nestjit.ir.errors import UnsupportedError
from nestjit.ir.types import INDEX, FunctionType, Type
from nestjit.transforms import build
from nestjit.transforms.legalize.faults import create_fault
from nestjit.transforms.rewriter import Rewriter


def eliminate_function_values(entry: Op) -> None:
    """Rewrite the functions in the symbol table of `entry` in place."""
    signature = entry.get_attribute("function_type", FunctionType)
    if any(isinstance(type_, FunctionType) for type_ in (*signature.inputs, *signature.results)):
        message = f"cannot call a function of type {signature} from Python: it takes or returns a function value"
        raise UnsupportedError(message, entry.location)
    functions = [op for op in entry.block if op.name == entry.name]
    ops = [op for function in functions for op in function.walk_all_blocks()]
    constants = [op for op in ops if op.name == "func.constant"]
    types = {op.get_attribute("value", SymbolRef): op.result.type for op in constants}
    numbers = {callee: number for number, callee in enumerate(types)}
    for call in (op for op in ops if op.name == "func.call_indirect"):
        callee = call.get_operand("callee")
        if callee.producer is not None and callee.producer.name == "func.constant":
            results = _create_call(Builder.create_before(call), call, callee.producer.get_attribute("value", SymbolRef))
        else:
            results = _create_switch(call, {numbers[name]: name for name in types if types[name] == callee.type})
        Rewriter().replace(call, results)
    for op in constants:
        number = build.create_constant(Builder.create_before(op), numbers[op.get_attribute("value", SymbolRef)])
        op.result.replace_uses(number)
        op.erase()

    for function in functions:
        type_ = function.get_attribute("function_type", FunctionType)
        inputs, outputs = (tuple(map(_convert_type, types)) for types in (type_.inputs, type_.results))
        function.attributes["function_type"] = FunctionType(inputs, outputs)
        for op in function.walk_all_blocks():
            for value in (*op.results, *(argument for region in op.regions for argument in region.entry.arguments)):
                value.type = _convert_type(value.type)


def _convert_type(type_: Type) -> Type:
    return INDEX if isinstance(type_, FunctionType) else type_


def _create_call(builder: Builder, call: Op, callee: SymbolRef) -> Sequence[Value]:
    operands, types = {"operands": call.get_values("operands")}, [result.type for result in call.results]
    return builder.create("func.call", operands, types, {"callee": callee}).results


def _create_switch(call: Op, callees: dict[int, SymbolRef]) -> Sequence[Value]:
    types, regions = [result.type for result in call.results], []
    for callee in None, *callees.values():
        regions.append(Block())
        builder = Builder(regions[-1], None, call.location)
        message = "the callee of func.call_indirect is not a function of this module"
        results = _create_call(builder, call, callee) if callee else create_fault(builder, message, types)
        builder.create("scf.yield", {"operands": results})
    operands, attributes = {"index": call.get_operand("callee")}, {"cases": DenseArray(tuple(callees))}
    return Builder.create_before(call).create("scf.index_switch", operands, types, attributes, regions).results
