"""One radix-2 stage of IREE's FFT along the last dimension, which updates tensors of real and imaginary parts.

The inputs are the stage number, and optionally the real and imaginary parts of its twiddle factors.
"""

from nestjit.dialects.constraints import ANY, ANY_FLOAT, ANY_TENSOR, require
from nestjit.dialects.definition import ValueGroup, define_op, optional_attr, repeated, same_type_as
from nestjit.dialects.linalg.structured_base import OPERANDS_FORMAT
from nestjit.dialects.shaped import check_compatible_types
from nestjit.dialects.traits import Trait
from nestjit.ir.attributes import Attribute, DenseArray
from nestjit.ir.core import Op
from nestjit.ir.types import I32, INDEX, TensorType

FFT = "iree_linalg_ext.fft"


def _verify_fft(op: Op) -> None:
    stage, *twiddles = op.get_values("inputs")
    real, imaginary = (value.shaped_type for value in op.get_values("outputs"))
    require(stage.type == INDEX, "expected a stage number of type index, but got {}", stage.type)
    require(real.rank and ANY_FLOAT.accepts(real.element), "expected floats of rank 1 or more, but got {}", real)
    check_compatible_types(real, imaginary)
    require(len(twiddles) != 1, "expected both parts of the twiddle factors, or neither")
    for type_ in (value.type for value in twiddles):
        is_valid = isinstance(type_, TensorType) and (type_.rank, type_.element) == (1, real.element)
        require(is_valid, "expected twiddle factors of type tensor<?x{}>, but got {}", real.element, type_)


def _get_segment_sizes(op: Op) -> dict[str, Attribute]:
    """IREE has a group for each operand, where this definition has only inputs and outputs."""
    twiddle_count = len(op.get_values("inputs")) // 2
    return {"operandSegmentSizes": DenseArray((1, twiddle_count, twiddle_count, 1, 1), I32)}


define_op(
    FFT,
    f" $attributes{OPERANDS_FORMAT} : $results:types",
    {"inputs": ValueGroup(ANY, 1, 3), "outputs": repeated(2, ANY_TENSOR)},
    repeated(2, ANY_TENSOR),
    {"operandSegmentSizes": optional_attr(ANY)},
    get_implied_properties=_get_segment_sizes,
    traits={Trait.DESTINATION_STYLE},
    split_operands=lambda count: [count - 2, 2],
    infer_types=same_type_as("outputs"),
    verify=_verify_fft,
    pure=True,
    may_fault=True,
)
