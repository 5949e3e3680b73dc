"""An attribute that an op does not define is discardable, and must not be read as a property of the same name."""

import numpy as np
import pytest

import nestjit
from tests.script.scripts import transform_and_check
from tests.transforms.payloads import build_function


def test_discardable_value_attribute_does_not_remove_the_reshape_guard():
    module = build_function(
        "%x: tensor<6xi64>, %row_count: i64, %column_count: i64",
        """%shape = tensor.from_elements %row_count, %column_count {value = dense<[2, 3]> : tensor<2xi64>}
          : tensor<2xi64>
        %unused = tensor.reshape %x(%shape) : (tensor<6xi64>, tensor<2xi64>) -> tensor<2x3xi64>
        %r = arith.addi %row_count, %column_count : i64""",
        "i64",
    )
    compiled = nestjit.jit(module, schedule="auto")
    assert compiled(np.arange(6), 2, 3) == 5
    with pytest.raises(nestjit.ArgumentError, match="the new shape has 12"):
        compiled(np.arange(6), 4, 3)


def test_discardable_interchange_attribute_does_not_permute_tile_loops():
    steps = "%sub = match(linalg.sub)\n%t:3 = transform.test.fuse_and_yield %sub [2, 3] {} -> 3"
    assert str(transform_and_check(steps.format("{interchange = [1, 0]}"))) == str(
        transform_and_check(steps.format(""))
    )
