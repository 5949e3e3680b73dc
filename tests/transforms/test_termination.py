"""Programs on which simplification could diverge or take exponential time."""

import numpy as np
import pytest

import nestjit
from nestjit.analysis.indices import expand_index
from nestjit.transforms.rewriter import PatternSet, Rewriter, apply_patterns
from tests.transforms.payloads import build_function, find_last_op, format_generic
from tests.transforms.rewriting import create_random_array


def test_driver_terminates_if_a_pattern_always_applies():
    module = build_function("%a: i64, %b: i64", "%r = arith.addi %a, %b : i64", "i64").op.clone()
    patterns = PatternSet()

    @patterns.register("arith.addi")
    def swap_operands(op, _):
        op.set_operands(operands=op.operands[::-1])
        return True

    assert apply_patterns(module, patterns, Rewriter())


def test_canonicalization_terminates_on_conflicting_static_sizes():
    static_type, dynamic_type = "tensor<3xi64>", "tensor<?xi64>"
    doubled = format_generic(
        "i",
        [("%x", dynamic_type, "i")],
        [("%out", dynamic_type, "i")],
        "%y = arith.addi %x0, %x0 : i64\nlinalg.yield %y : i64",
    )
    body = f"""%four = arith.constant 4 : index
    %out = tensor.empty(%four) : {dynamic_type}
    %x = tensor.cast %a : {static_type} to {dynamic_type}
    %r = {doubled}"""
    compiled = nestjit.jit(build_function(f"%a: {static_type}", body, dynamic_type), schedule="auto")
    assert str(compiled.ir).count("tensor.empty") <= 2
    with pytest.raises(nestjit.ArgumentError, match="size"):
        compiled(create_random_array(3))


def test_index_expression_of_chained_maps_has_bounded_length():
    apply_op = "affine.apply affine_map<(d) -> (d floordiv 3 + d mod 5)>"
    body = "".join(f"%i{index + 1} = {apply_op}(%i{index})\n" for index in range(40)) + f"%r = {apply_op}(%i40)"
    module = build_function("%i0: index", body, "index")
    assert len(expand_index(find_last_op(module, "affine.apply").result).text) <= 2000
    argument = np.int64(3**39)
    assert nestjit.interpret(module.run_passes("canonicalize"))(argument) == nestjit.interpret(module)(argument)
