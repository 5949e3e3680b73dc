"""The handlers of the reductions, scans and contractions of vectors."""

from collections.abc import Sequence

import numpy as np

from nestjit.dialects.structured import get_identity_element
from nestjit.dialects.vector.masks import get_enclosing_mask
from nestjit.dialects.vector.reductions import (
    forwards_source,
    get_combiner,
    get_inputs,
    get_loop_sizes,
    get_operand_loops,
)
from nestjit.ir.attributes import as_integer
from nestjit.ir.core import Op
from nestjit.ir.dtypes import Array, get_dtype
from nestjit.ir.types import FloatType, ScalarType, get_lane_type
from nestjit.reference.frame import Frame, Results, register_op_handler
from nestjit.semantics.accumulation import get_accumulator_type
from nestjit.semantics.integers import as_signed, wrap_integer
from nestjit.semantics.scalars import KERNELS


def _align_to_loops(array: Array, loops: Sequence[int], loop_order: Sequence[int]) -> Array:
    """Return `array`, whose dimensions are `loops`, with one dimension for each loop in `loop_order`."""
    transposed = np.transpose(array, [loops.index(loop) for loop in loop_order if loop in loops])
    return np.expand_dims(transposed, tuple(position for position, loop in enumerate(loop_order) if loop not in loops))


def _convert_elements(array: Array, dtype: np.dtype[np.generic]) -> Array:
    """Convert `array` as a contraction promotes its inputs: a signless integer is sign-extended."""
    if array.dtype == dtype:
        return array
    return wrap_integer(as_signed(array), dtype) if dtype.kind in "biu" else as_signed(array).astype(dtype)


@register_op_handler("vector.reduction", "vector.multi_reduction", "vector.outerproduct", "vector.contract")
def _run_reduction(op: Op, frame: Frame) -> Results:
    """Combine the terms of each result element in row-major order of the reduced loops."""
    if forwards_source(op):
        return frame.get_operands(op, "source")
    (input_loops, result_loops), sizes, combiner = get_operand_loops(op), get_loop_sizes(op), get_combiner(op)
    reduced_loops = [loop for loop in range(len(sizes)) if loop not in result_loops]
    loop_order, element = [*reduced_loops, *result_loops], get_lane_type(op.result.type)
    assert isinstance(element, ScalarType)
    shape, dtype = [sizes[loop] for loop in loop_order], get_dtype(get_accumulator_type(combiner, element))
    inputs = [
        np.broadcast_to(_align_to_loops(_convert_elements(frame.values[value], dtype), loops, loop_order), shape)
        for value, loops in zip(get_inputs(op), input_loops)
    ]
    mask = get_enclosing_mask(op)
    is_active = np.broadcast_to(True if mask is None else np.transpose(frame.values[mask], loop_order), shape)
    combine, is_float = KERNELS[f"arith.{combiner}"], isinstance(element, FloatType)
    multiply = KERNELS["arith.mulf" if is_float else "arith.muli"]
    result = next((np.asarray(acc, dtype) for acc in frame.get_operands(op, "acc")), None)
    identity = np.array(get_identity_element(combiner, element)).astype(dtype)
    for index in np.ndindex(*shape[: len(reduced_loops)]):
        factors = [array[index] for array in inputs]
        if result is not None and len(factors) == 2 and combiner == "addf":
            combined = KERNELS["math.fma"](*factors, result)
        else:
            term = multiply(*factors) if len(factors) == 2 else factors[0]
            combined = term if result is None else combine(result, term)
        result = np.where(is_active[index], combined, identity if result is None else result)
    assert result is not None
    return [result.astype(get_dtype(element))[()]]


@register_op_handler("vector.scan")
def _run_scan(op: Op, frame: Frame) -> Results:
    """An inclusive scan ignores the initial value. The second result is the last slice of the first."""
    dimension, combine = as_integer(op.attributes["reduction_dim"]), KERNELS[f"arith.{get_combiner(op)}"]
    terms = list(np.moveaxis(frame.get_operand(op, "source"), dimension, 0))
    first_term, *other_terms = terms if op.attributes["inclusive"] else [frame.get_operand(op, "acc"), *terms[:-1]]
    prefixes = [first_term]
    for term in other_terms:
        prefixes.append(combine(prefixes[-1], term))
    return [np.stack(prefixes, dimension), prefixes[-1]]
