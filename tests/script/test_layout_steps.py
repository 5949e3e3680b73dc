"""Packing, promotion, and the other steps that change the form of a structured op."""

import numpy as np
import pytest

import nestjit
from nestjit import Schedule
from nestjit.dialects.structured import as_structured_op
from tests.script.scripts import apply_and_check, transform_and_check
from tests.transforms.payloads import build_function, build_matmul, find_last_op, format_generic
from tests.transforms.rewriting import find_ops

MATMUL = Schedule().match("linalg.matmul")
GENERIC = Schedule().match("linalg.generic")


def build_row_reduction(body, columns=7):
    source_type, result_type = f"tensor<5x{columns}xi64>", "tensor<5xi64>"
    generic = format_generic("i j:reduction", [("%a", source_type, "i, j")], [("%b", result_type, "i")], body)
    return build_function(f"%a: {source_type}, %b: {result_type}", f"%r = {generic}", result_type)


def build_named_op(name, *shapes, attributes="", suffix=""):
    types = [f"tensor<{shape}xi64>" for shape in shapes]
    *inputs, output = (f"%a{position}" for position in range(len(types)))
    op = f"linalg.{name} {attributes} ins({', '.join(inputs)} : {', '.join(types[:-1])}) outs({output} : {types[-1]})"
    parameters = ", ".join(f"%a{position}: {type_}" for position, type_ in enumerate(types))
    return build_function(parameters, f"%r = {op} {suffix or '-> ' + types[-1]}", types[-1])


def get_operand_shapes(op):
    return [value.type.shape for value in op.get_values("inputs") + op.get_values("outputs")]


SUM = "%y = arith.addi %x0, %x1 : i64\nlinalg.yield %y : i64"
STRIDED = "{strides = dense<2> : tensor<2xi64>, dilations = dense<[1, 2]> : tensor<2xi64>}"
CONVOLUTIONS = {
    "conv_2d_nhwc_hwcf": ("?x7x9x2", "3x2x2x4", "?x3x4x4"),
    "conv_2d_nhwc_fhwc": ("2x7x9x2", "4x3x2x2", "2x3x4x4"),
    "conv_2d_nchw_fchw": ("2x2x7x9", "4x2x3x2", "2x4x3x4"),
    "depthwise_conv_2d_nhwc_hwc": ("2x7x9x3", "3x2x3", "2x3x4x3"),
}


def test_pack_adds_an_inner_loop_for_each_nonzero_size():
    after = apply_and_check(build_matmul(8, 6, 7), MATMUL.pack([4, 0, 3]))
    assert get_operand_shapes(find_last_op(after, "linalg.generic")) == [(2, 3, 4, 3), (3, 6, 3), (2, 6, 4)]
    assert [bool(pack.get_values("padding_value")) for pack in find_ops(after, "linalg.pack")] == [True, True, False]


def test_pack_accepts_dynamic_shapes():
    apply_and_check(build_matmul("?", "?", "?"), MATMUL.pack([2, 3, 4]), dynamic_sizes=(0, 1, 7, 12))


def test_pack_pads_a_maximum_with_its_identity():
    module = build_row_reduction("%y = arith.maxsi %x0, %x1 : i64\nlinalg.yield %y : i64")
    result = nestjit.interpret(module.transform(GENERIC.pack([0, 4])))(np.full((5, 7), -3), np.full(5, -9))
    assert result.tolist() == [-3] * 5


def test_pack_rewrites_linalg_index():
    body = "%j = linalg.index 1 : index\n%k = arith.index_cast %j : index to i64\n%p = arith.muli %k, %x0 : i64\n"
    apply_and_check(build_row_reduction(body + SUM.replace("%x0", "%p")), GENERIC.pack([2, 4]))


def test_pack_greedily_orders_and_rounds_the_matmul_loops():
    schedule = MATMUL.pack_greedily([4, 0, 3], order=[2, 0, 1], multiples=[0, 8, 0])
    after = apply_and_check(build_matmul(8, 6, 7), schedule)
    assert get_operand_shapes(find_last_op(after, "linalg.generic")) == [(2, 3, 3, 4), (3, 1, 8, 3), (2, 1, 8, 4)]


def test_pack_greedily_warns_about_an_op_that_is_not_a_contraction():
    module = build_row_reduction(SUM)
    with pytest.warns(nestjit.NestjitWarning, match="did not pack linalg.generic: expected 2 inputs"):
        assert str(module.transform(GENERIC.pack_greedily([2, 2, 2]))) == str(module)


@pytest.mark.parametrize(("operand", "expected_shape"), [(1, (2, 3, 2, 3)), (2, (2, 2, 3, 4))])
def test_pack_transpose_permutes_an_operand(operand, expected_shape):
    schedule = MATMUL.pack([4, 3, 2]).pack_transpose(operand, outer=[1, 0], inner=[1, 0])
    after = apply_and_check(build_matmul(8, 5, 6), schedule)
    assert get_operand_shapes(find_last_op(after, "linalg.generic"))[operand] == expected_shape


@pytest.mark.parametrize(
    ("operands", "expected_shapes"), [([], [(4, 4)] * 3), ([0], [(None, None)] * 3)], ids=["all", "one"]
)
def test_promote_computes_on_full_tiles_only_if_all_operands_agree(operands, expected_shapes):
    schedule = MATMUL.tile([4, 4, 4]).promote(operands, full_tiles=True)
    after = apply_and_check(build_matmul(kind="memref"), schedule)
    assert get_operand_shapes(find_last_op(after, "linalg.matmul")) == expected_shapes
    assert len(find_ops(after, "memref.alloc")) == len(find_ops(after, "memref.dealloc")) == (len(operands) or 3)


@pytest.mark.parametrize(
    ("flag", "partial_shape"),
    [("", (7, 2, 5)), (", inner_parallel", (7, 2, 5)), (", use_scaling_algorithm, use_alloc", (7, 3, 5))],
)
def test_split_reduction(flag, partial_shape):
    options = f"split_factor = 2, insert_split_dimension = 1{flag}"
    steps = f"%op = match(linalg.matmul)\n%r:4 = transform.structured.split_reduction %op {{{options}}} -> 4"
    after = transform_and_check(steps, payload=build_matmul())
    assert find_last_op(after, "linalg.fill").result.type.shape == partial_shape


@pytest.mark.parametrize(("name", "shapes"), CONVOLUTIONS.items())
def test_img2col_leaves_a_contraction_with_one_reduction_loop(name, shapes):
    module = build_named_op(name, *shapes, attributes=STRIDED)
    after = apply_and_check(module, Schedule().match(f"linalg.{name}").img2col().tile([1]), dynamic_sizes=(2,))
    assert str(after).count('"reduction"') == 1
    assert find_last_op(after, "linalg.generic").parent_op.name == "scf.for"


@pytest.mark.parametrize(
    "module",
    [
        *(build_named_op(name, *shapes, attributes=STRIDED) for name, shapes in CONVOLUTIONS.items()),
        build_named_op("pooling_nchw_max", "1x2x7x9", "3x2", "1x2x3x4", attributes=STRIDED),
        build_named_op("sub", "2x3", "2x3", "2x3"),
        build_named_op("copy", "2x3", "2x3"),
        build_named_op("batch_matmul", "2x3x4", "2x4x5", "2x3x5"),
        build_named_op("matvec", "3x4", "4", "3"),
        build_named_op("transpose", "2x3x4", "3x4x2", suffix="permutation = [1, 2, 0]"),
        build_named_op("broadcast", "3", "2x3", suffix="dimensions = [0]"),
    ],
    ids=lambda module: module.function("main").body.first.name,
)
def test_specialize_inverts_generalize_and_interchange(module):
    op = module.function("main").body.first
    order = list(reversed(range(len(as_structured_op(op).is_reduction))))
    after = apply_and_check(module, Schedule().match(op.name).interchange(order).specialize(), dynamic_sizes=(2,))
    assert after.function("main").body.first.name == op.name


def test_specialize_swaps_the_inputs_of_a_reversed_subtraction():
    operands = [(name, "tensor<4xi64>", "i") for name in ("%a", "%b")]
    generic = format_generic("i", operands, operands[:1], "%y = arith.subi %x1, %x0 : i64\nlinalg.yield %y : i64")
    module = build_function("%a: tensor<4xi64>, %b: tensor<4xi64>", f"%r = {generic}", "tensor<4xi64>")
    assert "linalg.sub ins(%arg1, %arg0" in str(apply_and_check(module, GENERIC.specialize()))


@pytest.mark.parametrize("shape", ["2x3x4", "?x3x?"])
def test_flatten_elementwise_keeps_the_name_of_the_op(shape):
    after = apply_and_check(build_named_op("add", *[shape] * 3), Schedule().match("linalg.add").flatten_elementwise())
    assert find_last_op(after, "linalg.add").result.type.rank == 1


def test_convert_to_loops_creates_one_loop_per_iterator():
    after = apply_and_check(build_matmul("?", 5, 6, kind="memref"), MATMUL.convert_to_loops())
    assert len(find_ops(after, "scf.for")) == 3
    assert "linalg" not in str(after)


def test_outline_chooses_an_unused_name():
    after = apply_and_check(build_matmul(), MATMUL.tile([2, 2]).outline("main"))
    assert [op.attributes["sym_name"] for op in find_ops(after, "func.func")] == ["main_0", "main"]
    assert "scf.for" not in [op.name for op in after.function("main").walk()]


OFFSET_SUM = "%one = arith.constant 1 : i64\n%p = arith.addi %x0, %one : i64\n" + SUM.replace("%x0", "%p")
DIFFERENCE = "%y = arith.subi %x0, %x1 : i64\nlinalg.yield %y : i64"


@pytest.mark.parametrize(
    ("module", "schedule", "reason"),
    [
        (build_matmul(), MATMUL.pack([2, 2]), "expected 3 packed sizes"),
        (build_matmul(kind="memref"), MATMUL.pack([2, 2, 2]), "requires tensor operands"),
        (build_row_reduction(OFFSET_SUM), GENERIC.pack([0, 4]), "cannot prove that padding yields the identity"),
        (
            build_named_op("conv_1d", "9", "2", "8"),
            Schedule().match("linalg.conv_1d").pack([4, 0]),
            "cannot pack loop 0",
        ),
        (build_matmul(), MATMUL.pack([2, 2, 2]).pack_transpose(0, inner=[0]), "inner permutation of 2 dimensions"),
        (build_matmul(), MATMUL.promote(), "requires memref operands"),
        (build_matmul(kind="memref"), MATMUL.promote(), "none of the operands to promote is a memref.subview"),
        (build_matmul(), MATMUL.split_reduction(4), "a positive multiple of 4, got 6"),
        (build_row_reduction(DIFFERENCE, 8), GENERIC.split_reduction(4), "no recognized combiner"),
        (build_matmul(), MATMUL.img2col(), "expected a convolution"),
        (build_row_reduction(DIFFERENCE), GENERIC.specialize(), "no named op"),
        (build_matmul(), MATMUL.flatten_elementwise(), "expected an elementwise op"),
        (build_matmul(), MATMUL.convert_to_loops(), "bufferize it first"),
        (build_matmul(), Schedule().match("func.return").outline("f"), "depends on the op around it"),
    ],
)
def test_step_fails_with_its_reason(module, schedule, reason):
    with pytest.raises(nestjit.TransformError, match=reason):
        module.transform(schedule)


@pytest.mark.parametrize(
    ("add_step", "message"),
    [
        (lambda: Schedule().pack([2]), "pack has no target op"),
        (lambda: MATMUL.pack_greedily([2, 2]), "3 entries in each list"),
        (lambda: MATMUL.pack_transpose(0), "needs a permutation"),
        (lambda: MATMUL.pack_transpose(0, outer=[1, 1]), "outer must be a permutation"),
        (lambda: MATMUL.split_reduction(1), "factor must be an integer from 2"),
        (lambda: MATMUL.vectorize([0, 4]), "must be an integer from 1"),
        (lambda: MATMUL.apply_patterns("} bad"), "there is no pattern set"),
    ],
)
def test_schedule_rejects_invalid_arguments(add_step, message):
    with pytest.raises(nestjit.ArgumentError, match=message):
        add_step()
