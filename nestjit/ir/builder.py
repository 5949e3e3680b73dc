"""Creating ops at an insertion point."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from nestjit.ir.attributes import Attribute
from nestjit.ir.core import Block, Op, Operands, Value
from nestjit.ir.errors import Location
from nestjit.ir.types import Type


@dataclass
class Builder:
    """Inserts before `anchor`, or at the end of `block`. New ops point at `location` in diagnostics."""

    block: Block
    anchor: Op | None = None
    location: Location | None = None

    @staticmethod
    def create_before(op: Op) -> Builder:
        return Builder(op.block, op, op.location)

    @staticmethod
    def create_after(op: Op) -> Builder:
        return Builder(op.block, op.next, op.location)

    def insert(self, op: Op) -> Op:
        return self.block.insert(op, self.anchor)

    def create(
        self,
        name: str,
        operands: Operands | None = None,
        result_types: Iterable[Type] = (),
        attributes: Mapping[str, Attribute] | None = None,
        regions: Iterable[Block] = (),
    ) -> Op:
        return self.insert(Op(name, operands, result_types, attributes, regions, self.location))

    def create_value(
        self, name: str, operands: Operands, result_type: Type, attributes: Mapping[str, Attribute] | None = None
    ) -> Value:
        """Create an op with one result, and return the result."""
        return self.create(name, operands, [result_type], attributes).result

    def inline_block(
        self, block: Block, arguments: Iterable[Value], mapping: dict[Value, Value] | None = None
    ) -> list[Value]:
        """Clone the ops of `block` here, and return the remapped operands of its terminator."""
        mapping = {} if mapping is None else mapping
        mapping.update(zip(block.arguments, arguments, strict=True))
        for op in block.without_terminator():
            self.insert(op.clone(mapping))
        return [mapping.get(value, value) for value in block.terminator.operands]
