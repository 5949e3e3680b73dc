"""Moving the mask of a `vector.mask` into the operands of the transfer that it masks."""

from nestjit.dialects.vector.masks import get_masked_op
from nestjit.dialects.vector.memory import TRANSFER_OPS
from nestjit.ir.builder import Builder
from nestjit.ir.core import Op
from nestjit.transforms.rewriter import Rewriter


def inline_transfer_mask(op: Op, rewriter: Rewriter) -> bool:
    """Replace the `vector.mask` `op` with its transfer, or with its yielded values if it masks no op."""
    transfer, builder, mask = get_masked_op(op), Builder.create_before(op), op.get_operand("mask")
    if op.get_values("passthru") or (transfer is not None and transfer.name not in TRANSFER_OPS):
        return False
    if transfer is None:
        rewriter.replace(op, op.body.terminator.operands)
        return True
    for own_mask in transfer.get_values("mask"):
        mask = builder.create_value("arith.andi", {"operands": [mask, own_mask]}, mask.type)
    masked_transfer = builder.insert(transfer.clone())
    masked_transfer.set_operands(mask=mask)
    rewriter.replace(op, masked_transfer)
    return True
