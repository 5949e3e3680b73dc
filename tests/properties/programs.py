"""Random programs with their arguments, and the comparison of their results."""

import math

import numpy as np
from hypothesis import strategies as st

from tests.properties import control_ops, elementwise_ops, linalg_ext_ops, reduction_ops, tensor_ops, typed_ops
from tests.properties.writer import ELEMENTS, SMALL, Writer

GENERATOR_WEIGHTS = {
    elementwise_ops.append_elementwise: 8,
    elementwise_ops.append_binary_op: 4,
    elementwise_ops.append_conversion: 3,
    elementwise_ops.append_transpose: 2,
    elementwise_ops.append_broadcast: 2,
    elementwise_ops.append_resample: 2,
    elementwise_ops.append_scatter: 1,
    elementwise_ops.append_gather: 2,
    elementwise_ops.append_diamond: 3,
    reduction_ops.append_matmul: 5,
    reduction_ops.append_contract: 4,
    reduction_ops.append_any_contraction: 6,
    reduction_ops.append_reduction: 4,
    reduction_ops.append_reduce: 2,
    reduction_ops.append_argmax: 1,
    reduction_ops.append_softmax: 4,
    tensor_ops.append_expand: 3,
    tensor_ops.append_collapse: 3,
    tensor_ops.append_reshape: 1,
    tensor_ops.append_cast: 1,
    tensor_ops.append_extract_slice: 2,
    tensor_ops.append_slice_update: 1,
    tensor_ops.append_pad: 3,
    tensor_ops.append_concat: 2,
    tensor_ops.append_pack: 2,
    tensor_ops.append_memref_round_trip: 1,
    **dict.fromkeys(linalg_ext_ops.GENERATORS, 1),
    typed_ops.append_complex_contraction: 3,
    typed_ops.append_unsigned_round_trip: 1,
    typed_ops.append_llvm24_arithmetic: 1,
    control_ops.append_for: 1,
    control_ops.append_while: 1,
    control_ops.append_if: 1,
    control_ops.append_tiled_loop: 2,
}
OP_GENERATORS = [generator for generator, weight in GENERATOR_WEIGHTS.items() for _ in range(weight)]
_MAX_RANK = 5


def generate_tensor_program(random, scale=SMALL, max_op_count=4):
    """Generate a chain of ops that may also use earlier results. It returns the last result and up to two others."""
    writer, sizes = Writer(random, scale), []
    for _ in range(writer.choose([2, 1, 3, 2, 4, 2, 3, 4, 5, 0])):
        sizes.append(writer.choose_size(sizes))
    last_result = writer.add_argument(writer.choose_order(sizes), writer.choose(ELEMENTS))
    writer.tensors_in_scope.append(last_result)
    for _ in range(writer.choose_int(2, max_op_count)):
        if math.prod(last_result.shape) > 2 * scale.max_element_count or last_result.rank > _MAX_RANK:
            break
        last_result = writer.choose(OP_GENERATORS)(writer, last_result) or elementwise_ops.append_elementwise(
            writer, last_result
        )
        writer.tensors_in_scope.append(last_result)
    return writer.build_program(
        [last_result, *(writer.choose(writer.tensors_in_scope) for _ in range(writer.choose([0, 0, 1, 2])))]
    )


def create_program_strategy():
    """Return a Hypothesis strategy for small programs on tensors."""
    return st.randoms(use_true_random=True).map(generate_tensor_program)


def run_program(function, program):
    """Call `function` on copies of the arguments of `program`. Return its results, followed by those copies."""
    arguments = [argument.copy(order="K") for argument in program.arguments]
    results = function(*arguments)
    result_tuple = results if isinstance(results, tuple) else () if results is None else (results,)
    return [*result_tuple, *arguments]


def assert_results_equal(actual_results, expected_results, is_exact=False):
    for actual, expected in zip(actual_results, expected_results, strict=True):
        assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
        if expected.dtype == np.float64 and not is_exact:  # only f64 programs contain a softmax, which is inexact
            max_magnitude = np.abs(expected[np.isfinite(expected)]).max(initial=1)
            np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-10 * max_magnitude)
        elif expected.dtype.name == "bfloat16":  # `assert_array_equal` does not recognize bf16 NaNs
            np.testing.assert_array_equal(actual.astype(np.float32), expected.astype(np.float32))
        else:
            np.testing.assert_array_equal(actual, expected)
