import numpy as np
import pytest

import nestjit

PROGRAM = """
module @{module_name} {{
  func.func @main(%updates: tensor<?xf32>, %indices: tensor<?x2xi32>, %dest: tensor<?x3xf32>) -> tensor<?x3xf32> {{
    %result = iree_linalg_ext.scatter dimension_map = [1, 0] unique_indices(false)
        ins(%updates, %indices : tensor<?xf32>, tensor<?x2xi32>) outs(%dest : tensor<?x3xf32>) {{
    ^bb0(%update: f32, %old: f32):
      %sum = arith.addf %old, %update : f32
      iree_linalg_ext.yield %sum : f32
    }} -> tensor<?x3xf32>
    return %result : tensor<?x3xf32>
  }}
}}"""
INDICES = np.int32([[2, 1], [1, 2], [3, 0], [-1, 1], [0, 0], [2, 1]])
ARGUMENTS = np.float32([1, 2, 4, 8, 16, 32]), INDICES, np.zeros((2, 3), np.float32)


@pytest.mark.parametrize("create_function", [nestjit.interpret, nestjit.jit])
def test_scatter_from_jax_discards_out_of_bounds_updates(create_function):
    result = create_function(PROGRAM.format(module_name="jit_update"))(*ARGUMENTS)

    assert result.tolist() == [[16, 0, 0], [0, 0, 33]]


def test_scatter_of_another_origin_reports_out_of_bounds_updates():
    with pytest.raises(nestjit.ExecutionError, match="out of bounds"):
        nestjit.interpret(PROGRAM.format(module_name="model"))(*ARGUMENTS)
