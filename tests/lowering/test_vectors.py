"""Vector ops against NumPy, in the interpreter and in compiled code, and the structure of that code."""

import numpy as np
import pytest

import nestjit
from nestjit.loop_ir import ast
from nestjit.loop_ir.walk import find_nodes
from tests.compiling import find_loop_nodes

parametrize_engine = pytest.mark.parametrize("load", [nestjit.interpret, nestjit.jit], ids=["interpreted", "compiled"])
CONSTANTS = "%c0 = arith.constant 0 : index\n%c1 = arith.constant 1 : index\n%zero = arith.constant 0.0 : f32\n"
MATMUL_TRAITS = """{indexing_maps = [affine_map<(m, n, k) -> (m, k)>, affine_map<(m, n, k) -> (k, n)>,
  affine_map<(m, n, k) -> (m, n)>], iterator_types = ["parallel", "parallel", "reduction"]}"""
MATRIX = "tensor<?x?xf32>"
ACCUMULATOR = "vector<6x16xf32>"
UPDATES = {
    "contract": f"""%next = vector.contract {MATMUL_TRAITS} %a, %b, %acc
      : vector<6x1xf32>, vector<1x16xf32> into {ACCUMULATOR}""",
    "outerproduct": """%column = vector.shape_cast %a : vector<6x1xf32> to vector<6xf32>
      %row = vector.extract %b[0] : vector<16xf32> from vector<1x16xf32>
      %next = vector.outerproduct %column, %row, %acc : vector<6xf32>, vector<16xf32>""",
    "multi_reduction": f"""%columns = vector.broadcast %a : vector<6x1xf32> to vector<16x6x1xf32>
      %lhs = vector.transpose %columns, [1, 2, 0] : vector<16x6x1xf32> to vector<6x1x16xf32>
      %rhs = vector.broadcast %b : vector<1x16xf32> to vector<6x1x16xf32>
      %product = arith.mulf %lhs, %rhs : vector<6x1x16xf32>
      %next = vector.multi_reduction <add>, %product, %acc [1] : vector<6x1x16xf32> to {ACCUMULATOR}""",
}


def create_array(*shape):
    return (np.arange(np.prod(shape)) % 11).astype(np.float32).reshape(shape)


def build_matmul(update):
    return f"""func.func @main(%A: {MATRIX}, %B: {MATRIX}, %C: {MATRIX}) -> {MATRIX} {{ {CONSTANTS}
      %M = tensor.dim %C, %c0 : {MATRIX}
      %N = tensor.dim %C, %c1 : {MATRIX}
      %K = tensor.dim %A, %c1 : {MATRIX}
      %result = scf.forall (%i, %j) = (0, 0) to (%M, %N) step (6, 16) shared_outs(%out = %C) -> {MATRIX} {{
        %m = affine.min affine_map<(i)[s] -> (6, s - i)>(%i)[%M]
        %n = affine.min affine_map<(j)[s] -> (16, s - j)>(%j)[%N]
        %tile = tensor.extract_slice %out[%i, %j] [%m, %n] [1, 1] : {MATRIX} to {MATRIX}
        %init = vector.transfer_read %tile[%c0, %c0], %zero : {MATRIX}, {ACCUMULATOR}
        %sum = scf.for %k = %c0 to %K step %c1 iter_args(%acc = %init) -> {ACCUMULATOR} {{
          %a = vector.transfer_read %A[%i, %k], %zero : {MATRIX}, vector<6x1xf32>
          %b = vector.transfer_read %B[%k, %j], %zero : {MATRIX}, vector<1x16xf32>
          {update}
          scf.yield %next : {ACCUMULATOR}
        }}
        %updated = vector.transfer_write %sum, %tile[%c0, %c0] : {ACCUMULATOR}, {MATRIX}
        scf.forall.in_parallel {{
          tensor.parallel_insert_slice %updated into %out[%i, %j] [%m, %n] [1, 1] : {MATRIX} into {MATRIX}
        }}
      }}
      return %result : {MATRIX}
    }}"""


@pytest.mark.parametrize("update", UPDATES)
def test_tiled_matmul_has_a_main_loop_of_one_register_tile_update(update):
    matmul = nestjit.jit(build_matmul(UPDATES[update]), schedule="as-written")
    lhs, rhs, init = create_array(20, 9), create_array(9, 37), create_array(20, 37)
    np.testing.assert_array_equal(matmul(lhs, rhs, init), init + lhs @ rhs)
    # The padding of `rhs` ends the main loop early.
    np.testing.assert_array_equal(matmul(lhs, rhs[:5], init), init + lhs[:, :5] @ rhs[:5])
    [parallel_loop] = find_loop_nodes(matmul, ast.ParallelFor)
    assert not find_nodes(parallel_loop, ast.Allocate)
    main_loop = next(loop for loop in find_nodes(parallel_loop, ast.For) if not find_nodes(loop.body, ast.For))
    assert [node.primitive for node in find_nodes(main_loop, ast.Apply)] == ["multiply_add"]
    assert not find_nodes(main_loop, ast.MaskedLoad | ast.Shuffle | ast.Check | ast.If)


def test_code_size_does_not_grow_with_the_vectors():
    def compile_matmul(size):
        vector = f"vector<{size}x{size}xf32>"
        return nestjit.jit(f"""func.func @main(%a: {vector}, %b: {vector}) -> {vector} {{
          %0 = vector.contract {MATMUL_TRAITS} %a, %b, %a : {vector}, {vector} into {vector}
          return %0 : {vector}
        }}""")

    small, large, matrix = compile_matmul(96), compile_matmul(384), create_array(384, 384)
    assert len(find_loop_nodes(small, object)) == len(find_loop_nodes(large, object))
    np.testing.assert_array_equal(large(matrix, matrix), matrix + matrix @ matrix)


@parametrize_engine
def test_transfer_pads_transposes_and_masks_in_the_order_of_the_base(load):
    function = load(f"""func.func @main(%t: {MATRIX}, %i: index, %j: index) -> vector<2x4x3xf32> {{
      %padding = arith.constant -1.0 : f32
      %mask = vector.constant_mask [2, 4] : vector<3x4xi1>
      %0 = vector.transfer_read %t[%i, %j], %padding, %mask
        {{permutation_map = affine_map<(i, j) -> (0, j, i)>, in_bounds = [true, false, true]}}
        : {MATRIX}, vector<2x4x3xf32>
      return %0 : vector<2x4x3xf32>
    }}""")
    source, expected = create_array(3, 5), np.full((2, 4, 3), -1, np.float32)
    expected[:, :3, :2] = source[1:, 2:].T
    np.testing.assert_array_equal(function(source, 1, 2), expected)
    assert (function(source, 1, 2**63 - 1) == -1).all()
    for indices in (2, 0), (0, -1), (2**63 - 1, 0), (-(2**63), 0):
        with pytest.raises(nestjit.ExecutionError, match="out of bounds"):
            function(source, *indices)


@parametrize_engine
def test_load_continues_in_the_next_row_up_to_the_end_of_the_allocation(load):
    function = load("""func.func @main(%m: memref<4x3xf32>, %i: index, %j: index) -> vector<5xf32> {
      %rows = memref.subview %m[0, 0] [3, 3] [1, 1] : memref<4x3xf32> to memref<3x3xf32, strided<[3, 1]>>
      %0 = vector.load %rows[%i, %j] : memref<3x3xf32, strided<[3, 1]>>, vector<5xf32>
      return %0 : vector<5xf32>
    }""")
    memref = create_array(6, 3)[1:5]
    np.testing.assert_array_equal(function(memref, 2, 1), memref.ravel()[7:])
    for indices in (2, 2), (3, -3), (0, -1), (1, 2**63 - 1):
        with pytest.raises(nestjit.ExecutionError, match="out of bounds"):
            function(memref, *indices)


@parametrize_engine
def test_scatter_keeps_the_last_duplicate_and_ignores_masked_offsets(load):
    function = load(f"""func.func @main(%m: memref<4xf32>, %offsets: vector<4xi32>, %mask: vector<4xi1>) {{ {CONSTANTS}
      %values = arith.constant dense<[1.0, 2.0, 3.0, 4.0]> : vector<4xf32>
      vector.scatter %m[%c1][%offsets], %mask, %values : memref<4xf32>, vector<4xi32>, vector<4xi1>, vector<4xf32>
      return
    }}""")
    memref = np.zeros(4, np.float32)
    function(memref, [2, -1, 2, 99], [True, True, True, False])
    assert memref.tolist() == [2, 0, 0, 3]
    with pytest.raises(nestjit.ExecutionError, match="out of bounds"):
        function(memref, [0, 0, 0, 3], [True] * 4)


@parametrize_engine
def test_read_precedes_a_later_write_to_the_same_memory(load):
    vector = "vector<600xf32>"
    function = load(f"""func.func @main(%m: memref<601xf32>) -> {vector} {{ {CONSTANTS}
      %0 = vector.load %m[%c0] : memref<601xf32>, {vector}
      %1 = vector.load %m[%c0] : memref<601xf32>, {vector}
      vector.store %1, %m[%c1] : memref<601xf32>, {vector}
      %2 = arith.negf %0 : {vector}
      return %2 : {vector}
    }}""")
    memref, original = create_array(601), create_array(601)
    np.testing.assert_array_equal(function(memref), -original[:600])
    np.testing.assert_array_equal(memref[1:], original[:600])


@pytest.mark.parametrize(("lane_count", "is_parallel"), [(8, True), (9, False)])
@pytest.mark.parametrize(
    "store", ["vector.store %0, %m[%i, %c0] : $M, $V", "vector.transfer_write %0, %m[%c0, %j] : $V, $M"]
)
def test_loop_is_parallel_only_if_its_stores_are_disjoint(store, lane_count, is_parallel):
    text = f"""func.func @main(%m: $M, %x: f32) {{ {CONSTANTS}
      scf.forall (%i) in (999) {{
        %j = affine.apply affine_map<(i) -> (i * 8)>(%i)
        %0 = vector.broadcast %x : f32 to $V
        {store}
      }}
      return
    }}"""
    memref_type = "memref<1000x8xf32>" if "vector.store" in store else "memref<1x8000xf32>"
    function = nestjit.jit(text.replace("$M", memref_type).replace("$V", f"vector<{lane_count}xf32>"))
    assert bool(find_loop_nodes(function, ast.ParallelFor)) == is_parallel


@parametrize_engine
def test_memref_of_vectors_is_an_array_with_their_dimensions(load):
    memref, vector = "memref<?xvector<2xf32>>", "vector<2xf32>"
    function = load(f"""func.func @main(%m: {memref}, %padding: {vector}) -> (vector<3x2xf32>, index) {{ {CONSTANTS}
      %0 = affine.load %m[0] : {memref}
      %1 = arith.addf %0, %0 : {vector}
      memref.store %1, %m[%c1] : {memref}
      %2 = vector.transfer_read %m[%c1], %padding : {memref}, vector<3x2xf32>
      %rank = memref.rank %m : {memref}
      return %2, %rank : vector<3x2xf32>, index
    }}""")
    rows, rank = function(create_array(3, 2), [8, 9])
    assert (rows.tolist(), rank) == ([[0, 2], [4, 5], [8, 9]], 1)


@parametrize_engine
@pytest.mark.parametrize("size", [4, 700])
def test_vectors_pass_through_branches_recursion_and_externs(load, size):
    vector = f"vector<{size}xf32>"
    text = f"""func.func private @increment({vector}) -> {vector}
    func.func private @double(%v: {vector}, %n: index) -> {vector} {{ {CONSTANTS}
      %is_done = arith.cmpi eq, %n, %c0 : index
      %0 = scf.if %is_done -> {vector} {{
        scf.yield %v : {vector}
      }} else {{
        %rest = arith.subi %n, %c1 : index
        %1 = func.call @double(%v, %rest) : ({vector}, index) -> {vector}
        %2 = arith.addf %1, %1 : {vector}
        scf.yield %2 : {vector}
      }}
      return %0 : {vector}
    }}
    func.func @main(%v: {vector}, %n: index) -> {vector} {{ {CONSTANTS}
      %0, %1 = scf.while (%x = %v, %i = %c0) : ({vector}, index) -> ({vector}, index) {{
        %is_running = arith.cmpi slt, %i, %n : index
        scf.condition(%is_running) %x, %i : {vector}, index
      }} do {{
      ^bb0(%x: {vector}, %i: index):
        %2 = func.call @increment(%x) : ({vector}) -> {vector}
        %3 = arith.addi %i, %c1 : index
        scf.yield %2, %3 : {vector}, index
      }}
      %4 = call @double(%0, %n) : ({vector}, index) -> {vector}
      return %4 : {vector}
    }}"""
    function = load(text, externs={"increment": lambda array: array + 1})
    np.testing.assert_array_equal(function(create_array(size), 3), (create_array(size) + 3) * 8)


@parametrize_engine
def test_linalg_body_may_compute_with_vectors(load):
    function = load("""func.func @main(%t: tensor<20xf32>, %weights: vector<4xf32>) -> tensor<20xf32> {
      %0 = linalg.map ins(%t : tensor<20xf32>) outs(%t : tensor<20xf32>) (%x: f32, %old: f32) {
        %1 = vector.broadcast %x : f32 to vector<4xf32>
        %2 = arith.mulf %1, %weights : vector<4xf32>
        %3 = vector.reduction <add>, %2 : vector<4xf32> into f32
        linalg.yield %3 : f32
      }
      return %0 : tensor<20xf32>
    }""")
    np.testing.assert_array_equal(function(create_array(20), [1, 2, 3, 4]), create_array(20) * 10)


@parametrize_engine
def test_reduction_is_ordered_and_contraction_sign_extends(load):
    function = load("""func.func @main(%v: vector<4xf32>, %b: vector<2xi8>, %acc: i32) -> (f32, i32) {
      %0 = vector.reduction <add>, %v : vector<4xf32> into f32
      %1 = vector.contract {indexing_maps = [affine_map<(i) -> (i)>, affine_map<(i) -> (i)>, affine_map<(i) -> ()>],
        iterator_types = ["reduction"]} %b, %b, %acc : vector<2xi8>, vector<2xi8> into i32
      return %0, %1 : f32, i32
    }""")
    assert function([1e8, 1, -1e8, 1], [-128, 100], 1) == (1, 128**2 + 100**2 + 1)


@parametrize_engine
def test_division_checks_every_lane(load):
    function = load("""func.func @main(%n: index) -> index {
      %step = vector.step : vector<4xindex>
      %0 = vector.broadcast %n : index to vector<4xindex>
      %1 = arith.subi %0, %step : vector<4xindex>
      %2 = arith.divsi %0, %1 : vector<4xindex>
      %3 = vector.extract %2[1] : index from vector<4xindex>
      return %3 : index
    }""")
    assert function(4) == 1
    with pytest.raises(nestjit.ExecutionError, match="division by zero"):
        function(3)


def test_compare_counts_the_operations_of_every_lane():
    vector = "vector<96x96xf32>"
    report = nestjit.compare(
        f"""func.func @main(%a: {vector}, %b: {vector}) -> {vector} {{
          %0 = vector.contract {MATMUL_TRAITS} %a, %b, %a : {vector}, {vector} into {vector}
          return %0 : {vector}
        }}""",
        variants=["as-written"],
        seconds=0,
    )
    assert "1.77 MFLOPs" in str(report)


def test_product_with_a_transposed_factor_needs_no_horizontal_reduction():
    product = "vector<4x8x4xf32>"
    function = nestjit.jit(f"""
    func.func @main(%a: vector<4x1x4xf32>, %b: vector<8x4xf32>, %acc: vector<4x8xf32>) -> vector<4x8xf32> {{
      %lhs = vector.broadcast %a : vector<4x1x4xf32> to {product}
      %rhs = vector.broadcast %b : vector<8x4xf32> to {product}
      %0 = arith.mulf %lhs, %rhs : {product}
      %1 = vector.multi_reduction <add>, %0, %acc [2] : {product} to vector<4x8xf32>
      %2 = vector.multi_reduction <add>, %1, %acc [] : vector<4x8xf32> to vector<4x8xf32>
      return %2 : vector<4x8xf32>
    }}""")
    lhs, rhs, accumulator = create_array(4, 1, 4), create_array(8, 4), create_array(4, 8)
    np.testing.assert_array_equal(function(lhs, rhs, accumulator), accumulator + lhs[:, 0] @ rhs.T)
    assert not find_loop_nodes(function, ast.VectorReduce)
