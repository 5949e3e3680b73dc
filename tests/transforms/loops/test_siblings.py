import pytest

import nestjit
from nestjit.transforms.loops import convert_forall_to_for, convert_forall_to_parallel, fuse_sibling
from tests.transforms.rewriting import apply_rewrite, assert_same_results, create_random_array, find_ops


def parse_and_fuse(text, op_name, order=1):
    before = nestjit.parse(text)
    return before, apply_rewrite(
        before, lambda module, rewriter: fuse_sibling(*find_ops(module, op_name)[::order], rewriter)
    )


def format_store_and_load_loops(header, shift, intervening_op=""):
    return f"""
    func.func @main(%source: memref<12xi64>, %middle: memref<12xi64>, %result: memref<12xi64>) {{
      %c1 = arith.constant 1 : index
      %c9 = arith.constant 9 : index
      {header} {{
        %x = memref.load %source[%i] : memref<12xi64>
        memref.store %x, %middle[%i] : memref<12xi64>
      }}
      {intervening_op}
      {header} {{
        %offset = affine.apply affine_map<(d) -> (d + {shift})>(%i)
        %x = memref.load %middle[%offset] : memref<12xi64>
        memref.store %x, %result[%i] : memref<12xi64>
      }}
      return
    }}"""


HEADERS = {
    "scf.for": "scf.for %i = %c1 to %c9 step %c1",
    "affine.for": "affine.for %i = 1 to 9",
    "scf.forall": "scf.forall (%i) = (1) to (9) step (1)",
}


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("shift", [-1, 0, 1])
@pytest.mark.parametrize("op_name", HEADERS)
def test_fusion_preserves_memory_dependences(op_name, shift, order):
    text = format_store_and_load_loops(HEADERS[op_name], shift)
    if shift > 0 or (shift < 0 and op_name == "scf.forall"):
        with pytest.raises(nestjit.TransformError, match="of another iteration"):
            parse_and_fuse(text, op_name, order)
    else:
        before, after = parse_and_fuse(text, op_name, order)
        assert len(find_ops(after, op_name)) == 1
        assert_same_results(
            before, after, create_random_array(12), create_random_array(12) * 2, create_random_array(12) * 3
        )


def test_loops_do_not_move_past_a_conflicting_op():
    intervening_op = "memref.copy %result, %middle : memref<12xi64> to memref<12xi64>"
    with pytest.raises(nestjit.TransformError, match="move past"):
        parse_and_fuse(format_store_and_load_loops(HEADERS["scf.for"], 0, intervening_op), "scf.for")


def format_forall(name, source, operation, row_count=3):
    return f"""
      %{name} = scf.forall (%i, %j) in ({row_count}, 2) shared_outs(%out = %x) -> tensor<3x4xi64> {{
        %offset = affine.apply affine_map<(d) -> (d * 2)>(%j)
        %tile = tensor.extract_slice {source}[%i, %offset] [1, 2] [1, 1] : tensor<3x4xi64> to tensor<2xi64>
        %new = arith.{operation} %tile, %tile : tensor<2xi64>
        scf.forall.in_parallel {{
          tensor.parallel_insert_slice %new into %out[%i, %offset] [1, 2] [1, 1] : tensor<2xi64> into tensor<3x4xi64>
        }}
      }}"""


def format_tensor_program(second_loop):
    return f"""
    func.func @main(%x: tensor<3x4xi64>) -> (tensor<3x4xi64>, tensor<3x4xi64>) {{
      {format_forall("a", "%x", "addi")} {second_loop}
      return %a, %b : tensor<3x4xi64>, tensor<3x4xi64>
    }}"""


@pytest.mark.parametrize("order", [1, -1])
def test_fused_foralls_keep_separate_results(order):
    assert_same_results(
        *parse_and_fuse(format_tensor_program(format_forall("b", "%x", "muli")), "scf.forall", order),
        create_random_array(3, 4),
    )


@pytest.mark.parametrize(
    ("second_loop", "reason"),
    [(format_forall("b", "%a", "muli"), "uses a result"), (format_forall("b", "%x", "muli", 2), "same bounds")],
)
def test_illegal_sibling_fusion_fails(second_loop, reason):
    with pytest.raises(nestjit.TransformError, match=reason):
        parse_and_fuse(format_tensor_program(second_loop), "scf.forall")


def test_discardable_mapping_attribute_does_not_prevent_fusion():
    text = format_store_and_load_loops(HEADERS["scf.for"], 0).replace("}", "} {mapping = [0]}", 1)
    _, after = parse_and_fuse(text, "scf.for")
    assert len(find_ops(after, "scf.for")) == 1


def test_forall_to_for_carries_shared_outputs():
    before = nestjit.parse(format_tensor_program(format_forall("b", "%a", "muli")))
    after = apply_rewrite(
        before, lambda module, rewriter: convert_forall_to_for(find_ops(module, "scf.forall")[1], rewriter)
    )
    assert len(find_ops(after, "scf.for")) == 2
    assert_same_results(before, after, create_random_array(3, 4))
    with pytest.raises(nestjit.TransformError, match="shared outputs"):
        apply_rewrite(
            before, lambda module, rewriter: convert_forall_to_parallel(find_ops(module, "scf.forall")[0], rewriter)
        )


@pytest.mark.parametrize("name", ["canonicalize", "cse", "dce", "loop-invariant-code-motion"])
def test_passes_keep_the_insertions_of_a_forall(name):
    before = nestjit.parse(format_tensor_program(format_forall("b", "%a", "muli")))
    assert_same_results(before, before.run_passes(name), create_random_array(3, 4))


def test_forall_on_memrefs_converts_to_scf_parallel():
    before = nestjit.parse(format_store_and_load_loops(HEADERS["scf.forall"], 1))
    after = before.run_passes("scf-forall-to-parallel")
    assert len(find_ops(after, "scf.parallel")) == 2
    assert_same_results(
        before, after, create_random_array(12), create_random_array(12) * 2, create_random_array(12) * 3
    )
