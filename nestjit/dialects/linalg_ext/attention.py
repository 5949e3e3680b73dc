"""torch-mlir's scaled dot-product attention, whose inputs are the query, the key, the value and an optional mask."""

from nestjit.dialects.constraints import ANY_FLOAT, ANY_TENSOR, require
from nestjit.dialects.definition import ValueGroup, define_op, same_type_as
from nestjit.dialects.linalg.structured_base import OPERANDS_FORMAT
from nestjit.dialects.linalg_ext.operands import get_operands
from nestjit.dialects.linalg_ext.ops import check_ranks
from nestjit.dialects.shaped import has_dynamic_size
from nestjit.dialects.traits import Trait
from nestjit.ir.core import Op
from nestjit.ir.types import I1

ATTENTION = "tm_tensor.attention"


def _verify_attention(op: Op) -> None:
    query, key, value, *masks, output = get_operands(op)
    rank = query.shaped_type.rank
    require(rank >= 2, "expected a query of rank 2 or more, but got {}", query.type)
    check_ranks(get_operands(op), rank)
    subscripts = [(query, "md"), (key, "nd"), (value, "ne"), (output, "me"), *((mask, "mn") for mask in masks)]
    sizes: dict[object, int] = {}
    for operand, letters in subscripts:
        type_ = operand.shaped_type
        is_valid = ANY_FLOAT.accepts(type_.element) or (letters == "mn" and type_.element == I1)
        require(is_valid, "expected float elements, or i1 for the mask, but got {}", type_)
        for dimension, (loop, size) in enumerate(zip([*range(rank - 2), *letters], type_.shape)):
            if size is not None and not (letters == "mn" and size == 1):
                expected = sizes.setdefault(loop, size)
                require(size == expected, "expected dimension {} of {} to be {}", dimension, type_, expected)


define_op(
    ATTENTION,
    f" $attributes{OPERANDS_FORMAT} -> $results:type",
    {"inputs": ValueGroup(ANY_TENSOR, 3, 4), "outputs": ANY_TENSOR},
    ANY_TENSOR,
    traits={Trait.DESTINATION_STYLE},
    forces_segment_sizes=True,
    infer_types=same_type_as("outputs"),
    verify=_verify_attention,
    pure=True,
    may_fault=has_dynamic_size,
)
