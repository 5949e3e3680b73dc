"""Folds that would change a result or remove an error for some run-time sizes."""

import numpy as np
import pytest

import nestjit
from tests.transforms.payloads import build_function
from tests.transforms.rewriting import assert_same_results, create_random_array, find_ops

PACK_LAYOUT = "inner_dims_pos = [0] inner_tiles = [4]"


def test_unpack_of_pack_may_truncate():
    module = build_function(
        "%x: tensor<?xi64>, %blocks: tensor<?x4xi64>, %dest: tensor<?xi64>",
        f"""%packed = linalg.pack %x {PACK_LAYOUT} into %blocks : tensor<?xi64> -> tensor<?x4xi64>
        %r = linalg.unpack %packed {PACK_LAYOUT} into %dest : tensor<?x4xi64> -> tensor<?xi64>""",
        "tensor<?xi64>",
    )
    assert_same_results(
        module,
        module.run_passes("canonicalize"),
        create_random_array(8),
        create_random_array(2, 4),
        create_random_array(7),
    )


def test_extra_tiles_require_the_padding_value():
    module = build_function(
        "%x: tensor<8xi64>, %blocks: tensor<?x4xi64>, %k: i64",
        f"%r = linalg.pack %x padding_value(%k : i64) {PACK_LAYOUT} into %blocks : tensor<8xi64> -> tensor<?x4xi64>",
        "tensor<?x4xi64>",
    )
    assert_same_results(module, module.run_passes("canonicalize"), create_random_array(8), create_random_array(3, 4), 5)


def test_out_of_bounds_extract_from_splat_raises():
    body = "%splat = arith.constant dense<7> : tensor<4xi64>\n%r = tensor.extract %splat[%index] : tensor<4xi64>"
    interpreted = nestjit.interpret(build_function("%index: index", body, "i64").run_passes("canonicalize"))
    assert interpreted(3) == 7
    with pytest.raises(nestjit.ExecutionError):
        interpreted(4)


def test_transpose_of_large_splat_folds_without_materializing_it():
    source_type, result_type = "tensor<100000x3000000xf32>", "tensor<3000000x100000xf32>"
    body = f"""%splat = arith.constant dense<2.0> : {source_type}
    %dest = tensor.empty() : {result_type}
    %r = linalg.transpose ins(%splat : {source_type}) outs(%dest : {result_type}) permutation = [1, 0]"""
    [constant] = find_ops(
        build_function("", body, result_type).run_passes("linalg-fuse-elementwise-ops"), "arith.constant"
    )
    assert constant.attributes["value"].data == np.float32(2).tobytes()
