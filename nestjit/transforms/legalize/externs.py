"""Passing the offsets and strides of its memrefs to a runner utility, since a NumPy array has no offset."""

from nestjit.dialects.func import EXTERN_ATTRIBUTE, is_declaration
from nestjit.dialects.memref import get_strides_and_offset
from nestjit.dialects.memref_views import get_metadata_types
from nestjit.ir.builder import Builder
from nestjit.ir.core import Op, Value
from nestjit.ir.types import FunctionType, MemRefType, UnrankedMemRefType
from nestjit.semantics.runner_names import DESCRIPTOR_UTILITY


def takes_descriptors(op: Op) -> bool:
    """Return whether `op` declares a runner utility that prints or compares the layouts of memrefs."""
    if op.name != "func.func" or EXTERN_ATTRIBUTE in op.attributes or not is_declaration(op):
        return False
    inputs = op.get_attribute("function_type", FunctionType).inputs
    takes_memrefs = inputs and all(isinstance(type_, MemRefType | UnrankedMemRefType) for type_ in inputs)
    return bool(takes_memrefs and DESCRIPTOR_UTILITY.fullmatch(op.get_attribute("sym_name", str)))


def append_descriptors(call: Op) -> bool:
    """Append the offset and the strides of each operand to `call`. Return False if a layout is not strided."""
    builder, descriptors = Builder.create_before(call), list[Value]()
    types = [type_ for value in call.operands if isinstance(type_ := value.type, MemRefType)]
    if not all(map(get_strides_and_offset, types)):
        return False
    for memref, type_ in zip(call.operands, types):
        metadata = builder.create("memref.extract_strided_metadata", {"source": memref}, get_metadata_types(type_))
        descriptors += metadata.results[1], *metadata.results[2 + type_.rank :]
    call.set_operands(operands=[*call.operands, *descriptors])
    return True
