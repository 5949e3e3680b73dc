"""Creating the read of one element of a tensor or a memref."""

from collections.abc import Sequence

from nestjit.ir.builder import Builder
from nestjit.ir.core import Value
from nestjit.ir.types import MemRefType


def build_load(builder: Builder, source: Value, indices: Sequence[Value]) -> Value:
    name = "memref.load" if isinstance(source.type, MemRefType) else "tensor.extract"
    return builder.create_value(name, {"source": source, "indices": indices}, source.shaped_type.element)
