"""Vectorization, hoisting, and the patterns on vector ops."""

import numpy as np
import pytest

import nestjit
from nestjit import Schedule
from tests.script.scripts import apply_and_check, transform_and_check
from tests.transforms.payloads import build_function, build_matmul, create_arguments, find_last_op, format_generic
from tests.transforms.rewriting import find_ops

MATMUL = Schedule().match("linalg.matmul")
GENERIC = Schedule().match("linalg.generic")
MATRIX, ROW = "tensor<?x?xi64>", "tensor<?xi64>"


def build_generic(loops, input_subscripts, output_subscripts, body, input_type=MATRIX, output_type=MATRIX):
    generic = format_generic(
        loops, [("%a", input_type, input_subscripts)], [("%b", output_type, output_subscripts)], body
    )
    return build_function(f"%a: {input_type}, %b: {output_type}", f"%r = {generic}", output_type)


def format_binary_body(name):
    return f"%y = arith.{name} %x0, %x1 : i64\nlinalg.yield %y : i64"


def get_loop_op_names(module):
    """Return the names of the vector and tensor ops in the innermost loop."""
    return [op.name for op in find_last_op(module, "scf.for").body if op.name.startswith(("vector.", "tensor."))]


def test_static_matmul_becomes_one_contraction_without_masks():
    after = apply_and_check(build_matmul(), MATMUL.vectorize())
    names = [op.name for op in after.op.walk() if op.name.startswith("vector.")]
    assert names == [*["vector.transfer_read"] * 3, "vector.contract", "vector.transfer_write"]


@pytest.mark.parametrize("kind", ["tensor", "memref"])
def test_dynamic_matmul_is_masked(kind):
    apply_and_check(build_matmul("?", "?", "?", kind), MATMUL.vectorize([4, 8, 4]), dynamic_sizes=(0, 1, 3, 4))


@pytest.mark.parametrize("run", [nestjit.interpret, nestjit.jit])
def test_dynamic_size_above_the_vector_size_is_an_error(run):
    module = build_matmul("?", 5, 6)
    function = run(module.transform(MATMUL.vectorize([4, 8, 8])))
    with pytest.raises(nestjit.ExecutionError, match=r"loop 0 of linalg\.matmul exceeds its vector size 4"):
        function(*create_arguments(module, 5))


def test_tile_sizes_prove_that_the_vector_sizes_suffice():
    after = apply_and_check(build_matmul("?", "?", "?"), MATMUL.tile([2, 4, 3]).vectorize([2, 4, 3]))
    assert not find_ops(after, "cf.assert")


@pytest.mark.parametrize("combiner", ["addi", "muli", "maxsi", "minui", "xori"])
@pytest.mark.parametrize(("loops", "subscript"), [("i j:reduction", "i"), ("i:reduction j", "j")])
def test_masked_lanes_do_not_enter_a_reduction(combiner, loops, subscript):
    module = build_generic(loops, "i, j", subscript, format_binary_body(combiner), output_type=ROW)
    apply_and_check(module, GENERIC.vectorize([4, 8]), dynamic_sizes=(0, 3))


def test_masked_lanes_do_not_divide_by_zero():
    function = nestjit.interpret(
        build_generic("i j", "j, i", "i, j", format_binary_body("divsi")).transform(GENERIC.vectorize([4, 4]))
    )
    assert function(np.array([[6], [8]]), np.array([[3, 2]])).tolist() == [[2, 4]]
    with pytest.raises(nestjit.ExecutionError):
        function(np.array([[6], [8]]), np.array([[3, 0]]))


def test_reduction_without_a_combiner_keeps_its_order():
    module = build_generic("i j:reduction", "i, j", "i", format_binary_body("subi"), "tensor<?x3xi64>", ROW)
    apply_and_check(module, GENERIC.vectorize([8, 3]))


@pytest.mark.parametrize(
    ("subscripts", "loops", "expected_op"),
    [
        ("i * 2 + j * 3", "i j:reduction", "tensor.extract_slice"),
        ("12 - i * 2 - j", "i j:reduction", "vector.gather"),
        ("(i + j) mod 3", "i j:reduction", "vector.gather"),
    ],
)
def test_computed_subscripts(subscripts, loops, expected_op):
    inputs = [("%a", "tensor<13xi64>", subscripts), ("%w", "tensor<3xi64>", "j")]
    body = "%p = arith.muli %x0, %x1 : i64\n%y = arith.addi %p, %x2 : i64\nlinalg.yield %y : i64"
    generic = format_generic(loops, inputs, [("%b", ROW, "i")], body)
    module = build_function(f"%a: tensor<13xi64>, %w: tensor<3xi64>, %b: {ROW}", f"%r = {generic}", ROW)
    assert len(find_ops(apply_and_check(module, GENERIC.vectorize([4, 3]), dynamic_sizes=(0, 3, 4)), expected_op)) == 3


def build_lookup(row, column):
    body = f"""%i = linalg.index 0 : index
    %j = linalg.index 1 : index
    %one = arith.constant 1 : index
    %next = arith.addi %j, %one : index
    %loaded = arith.index_cast %x0 : i64 to index
    %y = tensor.extract %table[{row}, {column}] : tensor<4x4xi64>
    linalg.yield %y : i64"""
    generic = format_generic("i j", [("%a", MATRIX, "i, j")], [("%a", MATRIX, "i, j")], body)
    module = build_function(f"%table: tensor<4x4xi64>, %a: {MATRIX}", f"%r = {generic}", MATRIX)
    return module, module.transform(GENERIC.vectorize([4, 4]))


@pytest.mark.parametrize(
    ("row", "column", "gather_count"), [("%i", "%next", 0), ("%next", "%i", 0), ("%i", "%loaded", 1)]
)
def test_extract_checks_only_the_active_lanes(row, column, gather_count):
    module, after = build_lookup(row, column)
    table, indices = np.arange(16).reshape(4, 4), np.array([[3, 0, 1], [2, 2, 0]])
    assert len(find_ops(after, "vector.gather")) == gather_count
    assert nestjit.interpret(after)(table, indices).tolist() == nestjit.interpret(module)(table, indices).tolist()
    with pytest.raises(nestjit.ExecutionError, match="out of bounds"):
        nestjit.interpret(after)(table, np.full((1, 4), 4))


def test_f16_sum_accumulates_in_f32():
    module = build_function(
        "%a: tensor<4096xf16>, %b: tensor<f16>",
        "%r = linalg.dot ins(%a, %a : tensor<4096xf16>, tensor<4096xf16>) outs(%b : tensor<f16>) -> tensor<f16>",
        "tensor<f16>",
    )
    after = module.transform(Schedule().match("linalg.dot").vectorize())
    assert nestjit.interpret(after)(np.ones(4096, np.float16), np.zeros((), np.float16)) == 4096


@pytest.mark.parametrize("low", [0, 1])
def test_pad(low):
    body = f"""%r = tensor.pad %a low[0, {low}] high[1, 2] {{
    ^bb0(%i: index, %j: index):
      %value = arith.constant 5 : i64
      tensor.yield %value : i64
    }} : {MATRIX} to {MATRIX}"""
    module = build_function(f"%a: {MATRIX}", body, MATRIX)
    assert not find_ops(apply_and_check(module, Schedule().match("tensor.pad").vectorize([4, 8]), (0, 3)), "tensor.pad")


def test_pack_and_unpack():
    packed = build_matmul("?", "?", "?").transform(MATMUL.pack([2, 3, 2]).pack_transpose(2, outer=[1, 0], inner=[1, 0]))
    schedule = Schedule().match("linalg.pack").vectorize([4, 4]).match("linalg.unpack").vectorize([4, 4, 3, 2])
    assert "pack" not in {op.name[-4:] for op in apply_and_check(packed, schedule, dynamic_sizes=(1, 5)).op.walk()}


def test_vectorize_children_skips_dynamic_ops_and_forwards_written_vectors():
    after = transform_and_check(
        "%f = match(func.func)\ntransform.structured.vectorize_children_and_apply_patterns %f -> 1"
    )
    assert "linalg" not in str(after)
    assert len(find_ops(after, "vector.transfer_write")) == 1
    assert find_ops(build_matmul("?").transform(Schedule().vectorize_children()), "linalg.matmul")


def test_packed_and_vectorized_matmul_compiles():
    module = nestjit.parse(str(build_matmul(12, 8, 16)).replace("i64", "f32"))
    lhs, rhs, init = (array.astype(np.float32) for array in create_arguments(module))
    function = nestjit.jit(module, schedule=MATMUL.pack([8, 4, 4]).vectorize_children())
    np.testing.assert_array_equal(function(lhs, rhs, init), lhs @ rhs + init)


def test_reduction_to_contract_folds_broadcasts_and_transposes():
    steps = """%f = match(func.func)
    %g = transform.structured.vectorize_children_and_apply_patterns %f
        {disable_multi_reduction_to_contract_patterns} -> 1"""
    before = transform_and_check(steps, payload=build_matmul())
    assert find_ops(before, "vector.multi_reduction")
    contraction = find_last_op(
        apply_and_check(before, Schedule().apply_patterns("vector.reduction_to_contract")), "vector.contract"
    )
    assert [contraction.get_operand(group).type.shape for group in ("lhs", "rhs")] == [(7, 6), (6, 5)]


def test_lowering_patterns_leave_the_ir_with_a_remark():
    before = build_matmul().transform(MATMUL.vectorize().apply_patterns("canonicalization"))
    with pytest.warns(nestjit.NestjitWarning, match="lower_contraction leaves the IR unchanged"):
        assert str(before.transform(Schedule().apply_patterns("vector.lower_contraction"))) == str(before)


@pytest.mark.parametrize("kind", ["tensor", "memref"])
@pytest.mark.parametrize("sizes", [(4, 8, 6), ("?", "?", "?")])
def test_hoisting_carries_the_accumulator_as_a_vector(kind, sizes):
    schedule = MATMUL.tile([2, 4, 1]).vectorize([2, 4, 1]).hoist()
    after = apply_and_check(build_matmul(*sizes, kind), schedule, dynamic_sizes=(0, 1, 5))
    names = get_loop_op_names(after)
    assert (names.count("vector.transfer_read"), names.count("vector.transfer_write")) == (2, 0)
    assert "vector<2x4xi64>" in [str(result.type) for result in find_last_op(after, "scf.for").results]


def test_branch_around_a_hoisted_loop_adds_no_copy():
    module = build_matmul("?", "?", "?")
    schedule = MATMUL.tile([2, 4, 1]).vectorize([2, 4, 1]).hoist()
    assert len(find_ops(apply_and_check(module, schedule.bufferize()), "memref.copy")) == 1
    lhs, rhs, init = create_arguments(module)
    np.testing.assert_array_equal(nestjit.jit(module, schedule=schedule)(lhs, rhs, init), lhs @ rhs + init)


def test_subset_ops_fold_into_transfers():
    schedule = MATMUL.tile([2, 4, 1]).vectorize().hoist().apply_patterns("tensor.fold_tensor_subset_ops")
    after = apply_and_check(build_matmul(4, 8, 6), schedule)
    assert "_slice" not in str(after)


def build_update_loop(start, other_access="", update="arith.addi %v, %v : vector<4xi64>"):
    body = f"""%c0 = arith.constant 0 : index
    %c1 = arith.constant 1 : index
    %c3 = arith.constant 3 : index
    %c4 = arith.constant 4 : index
    %start = arith.constant {start} : index
    %pad = arith.constant 1 : i64
    %ones = arith.constant dense<1> : vector<4xi64>
    scf.for %i = %c0 to %count step %c1 {{
      %v = vector.transfer_read %m[%start], %pad : memref<?xi64>, vector<4xi64>
      %w = {update}
      vector.transfer_write %w, %m[%start] : vector<4xi64>, memref<?xi64>
      {other_access}
    }}"""
    return build_function("%m: memref<?xi64>, %count: index", body, [])


@pytest.mark.parametrize(
    ("module", "is_hoisted"),
    [
        (build_update_loop(0), True),
        (build_update_loop(5), True),
        (build_update_loop(5, update="vector.shuffle %v, %v [3, 2, 1, 0] : vector<4xi64>, vector<4xi64>"), False),
        (build_update_loop(0, "vector.transfer_write %ones, %m[%c4] : vector<4xi64>, memref<?xi64>"), True),
        (build_update_loop(0, "vector.transfer_write %ones, %m[%c3] : vector<4xi64>, memref<?xi64>"), False),
        (build_update_loop(0, "memref.store %pad, %m[%i] : memref<?xi64>"), False),
    ],
    ids=["plain", "clipped", "padding is observed", "disjoint write", "overlapping write", "scalar store"],
)
def test_memref_transfers_are_hoisted_only_if_that_is_safe(module, is_hoisted):
    after = apply_and_check(module, Schedule().hoist(), dynamic_sizes=(0, 7))
    assert ("vector.transfer_read" not in get_loop_op_names(after)) == is_hoisted


def test_hoisted_slice_is_not_checked_if_the_loop_is_empty():
    body = f"""%c0 = arith.constant 0 : index
    %c1 = arith.constant 1 : index
    %r = scf.for %i = %c0 to %count step %c1 iter_args(%t = %a) -> {ROW} {{
      %slice = tensor.extract_slice %t[1] [4] [1] : {ROW} to tensor<4xi64>
      %sum = arith.addi %slice, %slice : tensor<4xi64>
      %next = tensor.insert_slice %sum into %t[1] [4] [1] : tensor<4xi64> into {ROW}
      scf.yield %next : {ROW}
    }}"""
    module = build_function(f"%a: {ROW}, %count: index", body, ROW)
    after = apply_and_check(module, Schedule().run_pass("loop-invariant-subset-hoisting"), dynamic_sizes=(0, 5))
    assert get_loop_op_names(after) == []


@pytest.mark.parametrize(
    ("module", "schedule", "reason"),
    [
        (build_matmul("?"), MATMUL.vectorize(), "loop 0 has a dynamic size"),
        (build_matmul(), MATMUL.vectorize([8, 8]), "expected 3 vector sizes"),
        (build_matmul(), MATMUL.vectorize([8, 4, 8]), "loop 1 has size 5, which exceeds its vector size 4"),
        (build_matmul(), Schedule().match("func.func").vectorize(), "expected a structured op"),
        (
            build_generic("i j:reduction", "i, j", "i", format_binary_body("subi"), output_type=ROW),
            GENERIC.vectorize([4, 4]),
            "no recognized combiner, so it must be unrolled",
        ),
    ],
)
def test_step_fails_with_its_reason(module, schedule, reason):
    with pytest.raises(nestjit.TransformError, match=reason):
        module.transform(schedule)


@pytest.mark.parametrize(
    ("element", "factor", "op", "expected"), [("f64", "1.5", "mulf", [3, 6]), ("i64", "0", "muli", [0, 0])]
)
def test_canonicalization_reads_vector_splats(element, factor, op, expected):
    type_, vector = f"tensor<2x{element}>", f"vector<2x{element}>"
    body = f"""%c0 = arith.constant 0 : index
    %factor = arith.constant dense<{factor}> : {vector}
    %padding = arith.constant {factor} : {element}
    %values = vector.transfer_read %a[%c0], %padding : {type_}, {vector}
    %product = arith.{op} %values, %factor : {vector}
    %r = vector.transfer_write %product, %a[%c0] : {vector}, {type_}"""
    after = build_function(f"%a: {type_}", body, type_).run_passes("canonicalize")
    assert nestjit.interpret(after)(np.array([2, 4], np.float64 if element == "f64" else np.int64)).tolist() == expected
