"""Patterns that fold masks and pads into vector transfers."""

from nestjit.analysis.indices import expand_index
from nestjit.analysis.subsets import Subset
from nestjit.dialects.vector.memory import get_base_dimensions
from nestjit.ir.core import Op
from nestjit.transforms.decompose_patterns import get_padding_value, hoist_padding_value
from nestjit.transforms.rewrite_utils import get_defining_op
from nestjit.transforms.rewriter import PatternSet, Rewriter
from nestjit.transforms.vector_masks import inline_transfer_mask

MASK_PATTERNS = PatternSet()
PAD_PATTERNS = PatternSet()


MASK_PATTERNS.register("vector.mask")(inline_transfer_mask)


@PAD_PATTERNS.register("vector.transfer_read")
def fold_pad_into_read(op: Op, _: Rewriter) -> bool:
    """Read the source of a high pad, with its padding value for the elements that are out of bounds."""
    pad, subset = get_defining_op(op.get_operand("source"), "tensor.pad"), Subset.from_op(op)
    if pad is None or subset is None or not subset.is_complete or get_padding_value(pad) is None:
        return False
    dimensions = get_base_dimensions(op)
    high = list(map(expand_index, pad.get_mixed_values("high")))
    is_padded = [amount != 0 for amount in high]
    has_low_padding = any(expand_index(amount) != 0 for amount in pad.get_mixed_values("low"))
    if has_low_padding or any(flag and dimension not in dimensions for dimension, flag in enumerate(is_padded)):
        return False
    padding = hoist_padding_value(pad)
    assert padding is not None
    op.set_operands(source=pad.get_operand("source"), padding=padding)
    op.attributes["in_bounds"] = tuple(dimension is None or not is_padded[dimension] for dimension in dimensions)
    return True
