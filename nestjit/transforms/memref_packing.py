"""LLVM 24's `linalg.pack` and `linalg.unpack` on memrefs. Every rewrite and both back ends expect them on tensors."""

from nestjit.analysis.effects import MATERIALIZE, SNAPSHOT_ATTRIBUTE, TO_TENSOR
from nestjit.dialects import Trait, has_trait
from nestjit.ir.attributes import UNIT
from nestjit.ir.builder import Builder
from nestjit.ir.core import Op, Value
from nestjit.ir.types import TensorType


def is_memref_relayout(op: Op) -> bool:
    return has_trait(op, Trait.RELAYOUT) and not op.results


def convert_relayout_to_tensors(op: Op) -> None:
    """Make `op` read copies of its memrefs, and store its result in its destination."""
    builder, dest = Builder.create_before(op), op.get_operand("dest")

    def create_snapshot(memref: Value) -> Value:
        type_ = TensorType(memref.shaped_type.shape, memref.shaped_type.element)
        return builder.create_value(TO_TENSOR, {"source": memref}, type_, {SNAPSHOT_ATTRIBUTE: UNIT})

    op.set_operands(source=create_snapshot(op.get_operand("source")), dest=create_snapshot(dest))
    result = op.add_result(op.get_operand("dest").type)
    Builder.create_after(op).create(MATERIALIZE, {"source": result, "dest": dest}, (), {"writable": UNIT})
