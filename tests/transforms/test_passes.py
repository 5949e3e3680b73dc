import numpy as np
import pytest

import nestjit
from nestjit.transforms.passes import PASSES, run_passes
from tests.transforms.payloads import assert_rewrite_fails
from tests.transforms.rewriting import assert_same_results, create_random_array, find_ops


def test_cse_merges_loads_only_without_intervening_writes():
    before = nestjit.parse("""
    func.func @main(%m: memref<i64>, %k: i64) -> (i64, i64, i64) {
      %a = memref.load %m[] : memref<i64>
      %b = memref.load %m[] : memref<i64>
      %sum = arith.addi %a, %k : i64
      %same = arith.addi %k, %b : i64
      memref.store %same, %m[] : memref<i64>
      %c = memref.load %m[] : memref<i64>
      %down = arith.subi %c, %sum : i64
      %up = arith.subi %k, %c : i64
      %other = arith.subi %c, %k : i64
      return %down, %up, %other : i64, i64, i64
    }""")
    after = before.run_passes("cse")
    assert [len(find_ops(after, name)) for name in ("memref.load", "arith.addi", "arith.subi")] == [2, 1, 3]
    assert_same_results(before, after, np.array(4), 3)


def test_cse_compares_regions_and_does_not_merge_allocations():
    def format_map_op(name, operation):
        return f"""%{name} = linalg.map ins(%x : tensor<3xi64>) outs(%x : tensor<3xi64>) (%e: i64, %o: i64) {{
          %v = arith.{operation} %e, %e : i64
          linalg.yield %v : i64
        }}"""

    before = nestjit.parse(f"""
    func.func @main(%x: tensor<3xi64>) -> (tensor<3xi64>, tensor<3xi64>, tensor<3xi64>, memref<i8>, memref<i8>) {{
      {format_map_op("a", "addi")} {format_map_op("b", "addi")} {format_map_op("c", "muli")}
      %m = memref.alloc() : memref<i8>
      %n = memref.alloc() : memref<i8>
      return %a, %b, %c, %m, %n : tensor<3xi64>, tensor<3xi64>, tensor<3xi64>, memref<i8>, memref<i8>
    }}""")
    after = before.run_passes("cse")
    assert [len(find_ops(after, name)) for name in ("linalg.map", "memref.alloc")] == [2, 2]
    assert_same_results(before, after, create_random_array(3))


LOOP_NEST_SOURCE = """
func.func @main(%m: memref<i64>, %k: i64, %n: index) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  scf.for %i = %c0 to %n step %c1 {
    scf.for %j = %c0 to %n step %c1 {
      %square = arith.muli %k, %k : i64
      %quotient = arith.divsi %square, %k : i64
      %old = memref.load %m[] : memref<i64>
      %unused = arith.subi %old, %k : i64
      %unused_too = arith.subi %unused, %k : i64
      %new = arith.addi %old, %quotient : i64
      memref.store %new, %m[] : memref<i64>
    }
  }
  return
}"""


def test_licm_hoists_only_speculatable_invariant_ops():
    before = nestjit.parse(LOOP_NEST_SOURCE)
    after = before.run_passes("loop-invariant-code-motion")
    parents = [find_ops(after, name)[0].parent_op.name for name in ("arith.muli", "arith.divsi", "memref.load")]
    assert parents == ["func.func", "scf.for", "scf.for"]
    assert_same_results(before, after, np.array(1), 0, 0)
    assert_same_results(before, after, np.array(1), 3, 2)


def test_dce_erases_dead_chains_and_keeps_stores():
    after = nestjit.parse(LOOP_NEST_SOURCE).run_passes("dce")
    assert [len(find_ops(after, name)) for name in ("arith.subi", "memref.store")] == [0, 1]


def test_run_passes_checks_every_name_before_it_rewrites():
    module = nestjit.parse(LOOP_NEST_SOURCE).op.clone()
    with pytest.raises(nestjit.TransformError, match=r"no pass 'cs'; did you mean 'cse'\? .*'canonicalize'"):
        run_passes(module, ["dce", "cs"])
    assert len(find_ops(nestjit.Module(module), "arith.subi")) == 2
    run_passes(module, ["-dce"])
    assert not find_ops(nestjit.Module(module), "arith.subi")


def test_named_ops_are_generalized():
    before = nestjit.parse("""
    func.func @main(%a: tensor<2x3xi8>, %b: tensor<3x?xi8>, %c: tensor<2x?xi32>, %m: memref<5xi32>) -> tensor<2x?xi32> {
      %k = arith.constant 3 : i32
      linalg.fill ins(%k : i32) outs(%m : memref<5xi32>)
      %r = linalg.matmul ins(%a, %b : tensor<2x3xi8>, tensor<3x?xi8>) outs(%c : tensor<2x?xi32>) -> tensor<2x?xi32>
      return %r : tensor<2x?xi32>
    }""")
    after = before.run_passes("linalg-generalize-named-ops")
    assert len(find_ops(after, "linalg.generic")) == 2
    inputs = (
        create_random_array(2, 3, dtype=np.int8),
        create_random_array(3, 4, dtype=np.int8),
        create_random_array(2, 4, dtype=np.int32),
    )
    assert_same_results(before, after, *inputs, create_random_array(5, dtype=np.int32))


def test_cse_does_not_merge_index_ops_of_nested_linalg_ops():
    module = nestjit.parse("""
    func.func @main(%rows: tensor<3xindex>, %columns: tensor<4xindex>, %zero: tensor<index>) -> tensor<3xindex> {
      %r = linalg.generic {indexing_maps = [affine_map<(i) -> (i)>], iterator_types = ["parallel"]}
          outs(%rows : tensor<3xindex>) {
      ^bb0(%unused: index):
        %i = linalg.index 0 : index
        %total = linalg.reduce ins(%columns : tensor<4xindex>) outs(%zero : tensor<index>) dimensions = [0]
          (%column: index, %sum: index) {
            %j = linalg.index 0 : index
            %product = arith.muli %i, %j : index
            %next = arith.addi %sum, %product : index
            linalg.yield %next : index
          }
        %element = tensor.extract %total[] : tensor<index>
        linalg.yield %element : index
      } -> tensor<3xindex>
      return %r : tensor<3xindex>
    }""")
    assert_same_results(module, module.run_passes("cse"), create_random_array(3), create_random_array(4), np.array(0))


def test_forall_to_parallel_changes_nothing_if_one_loop_fails():
    module = nestjit.parse("""
    func.func @main(%t: tensor<4xi64>, %m: memref<4xi64>, %k: i64) -> tensor<4xi64> {
      scf.forall (%i) in (4) { memref.store %k, %m[%i] : memref<4xi64> }
      %r = scf.forall (%i) in (4) shared_outs(%out = %t) -> (tensor<4xi64>) { scf.forall.in_parallel {} }
      scf.forall (%i) in (4) { memref.store %k, %m[%i] : memref<4xi64> }
      return %r : tensor<4xi64>
    }""")
    assert_rewrite_fails(
        module, lambda copy, rewriter: PASSES["scf-forall-to-parallel"](copy.op, rewriter), "shared outputs"
    )
