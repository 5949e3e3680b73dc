"""Elementwise producers that are computed only at the elements that a gather reads."""

import numpy as np
import pytest

import nestjit
from tests.compiling import assert_matches_interpreter

TEXT = """
func.func @main(%x: tensor<40x9xi32>, %offsets: tensor<9xi32>, %labels: tensor<9xindex>) -> tensor<9xi32> {
  %empty = tensor.empty() : tensor<9x40xi32>
  %shifted = linalg.generic {iterator_types = ["parallel", "parallel"],
      indexing_maps = [affine_map<(i, j) -> (i, j)>, affine_map<(i, j) -> (j)>, affine_map<(i, j) -> (j, i)>]}
      ins(%x, %offsets : tensor<40x9xi32>, tensor<9xi32>) outs(%empty : tensor<9x40xi32>) {
    ^bb0(%a: i32, %b: i32, %out: i32):
      %i = linalg.index 0 : index
      %row = arith.index_cast %i : index to i32
      %product = arith.muli %a, %row : i32
      %difference = arith.subi %product, %b : i32
      linalg.yield %difference : i32
  } -> tensor<9x40xi32>
  %gathered = linalg.generic {iterator_types = ["parallel"],
      indexing_maps = [affine_map<(i) -> (i)>, affine_map<(i) -> (i)>]}
      ins(%labels : tensor<9xindex>) outs(%offsets : tensor<9xi32>) {
    ^bb0(%label: index, %out: i32):
      %i = linalg.index 0 : index
      %element = tensor.extract %shifted[%i, %label] : tensor<9x40xi32>
      linalg.yield %element : i32
  } -> tensor<9xi32>
  return %gathered : tensor<9xi32>
}"""


def test_a_sparse_gather_computes_its_producer_and_still_checks_its_indices():
    x, offsets = np.arange(360, dtype="i4").reshape(40, 9), np.arange(9, dtype="i4")
    compiled = assert_matches_interpreter(TEXT, [x, offsets, np.arange(9) * 4], schedule="auto")
    assert "reads few of its elements" in compiled.explain() and "9x40" not in str(compiled.ir)
    with pytest.raises(nestjit.ExecutionError):
        compiled(x, offsets, np.arange(9) * 5)
