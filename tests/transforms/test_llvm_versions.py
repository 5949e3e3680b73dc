"""Reading the syntax of LLVM 24, and printing for LLVM 22 and 24."""

import numpy as np
import pytest

import nestjit
from nestjit.dialects.definition import DEFINITIONS
from nestjit.syntax.clauses import CLAUSES
from nestjit.syntax.formats import get_op_format
from tests.syntax.mlir_text import get_parse_error, wrap_in_function, wrap_in_sequence

ARGUMENTS = "%arg0: memref<4xf32>, %arg1: index"


def create_program(op):
    return wrap_in_sequence(op.replace("%arg0", "%x")) if "transform." in op else wrap_in_function(op, ARGUMENTS)


@pytest.mark.parametrize(
    ("template", "llvm22_syntax", "llvm24_syntax"),
    [
        ("memref.alloc() @ : memref<4xf32>", "{alignment = 64 : i64}", "alignment = 64"),
        ("memref.alloc() @ : memref<4xf32>", "{alignment = 8 : i64, note}", "alignment = 8 {note}"),
        ("bufferization.alloc_tensor() @ : tensor<4xf32>", '{memory_space = "a"}', '<{memory_space = "a"}>'),
        ("transform.apply_patterns to %arg0 {} @ : !H", "{apply_cse}", "apply_cse"),
        ("memref.load %arg0[%arg1] @ : memref<4xf32>", "{nontemporal = true}", "nontemporal(true)"),
        (
            "linalg.elementwise @ ins(%arg0 : memref<4xf32>) outs(%arg0 : memref<4xf32>)",
            "kind=#linalg.elementwise_kind<exp>",
            "<exp>",
        ),
        (
            "transform.get_parent_op %arg0 @ : (!H) -> !H",
            '{deduplicate, op_name = "scf.for"}',
            '<op_name = "scf.for", deduplicate>',
        ),
        (
            "transform.structured.fuse %arg0 tile_sizes [4] @ : (!H) -> (!H, !H)",
            "{inner_tile_alignments = array<i64: 0, 2>, use_forall}",
            "use_forall inner_tile_alignments = [Unknown, Equal]",
        ),
    ],
)
def test_either_syntax_prints_as_the_other(template, llvm22_syntax, llvm24_syntax):
    old, new = (nestjit.parse(create_program(template.replace("@", text))) for text in (llvm22_syntax, llvm24_syntax))

    assert f" {llvm24_syntax} " in old.text(llvm_version=24)
    assert f" {llvm22_syntax} " in str(new)
    assert str(nestjit.parse(new.text(generic=True, llvm_version=24))) == str(old)


def test_each_clause_is_a_property_of_its_op():
    for name in CLAUSES.keys() & DEFINITIONS.keys():
        assert set(CLAUSES[name].names) <= DEFINITIONS[name].properties.keys(), name
        assert "_clauses" in get_op_format(name).names, name


@pytest.mark.parametrize(
    ("clauses", "message"),
    [("alignmnt = 8", "expected one of the clauses alignment"), ("alignment = 8 alignment = 4", "duplicate clause")],
)
def test_invalid_clause_is_reported(clauses, message):
    error = get_parse_error(nestjit.ParseError, create_program(f"memref.alloc() {clauses} : memref<4xf32>"))
    assert message in error.message


SCALED_SUM = """
!t = tensor<8xf32>
func.func @main(%a: !t, %scale: tensor<f32>) -> !t {
  %sum = linalg.add ins(%a, %a : !t, !t) outs(%a : !t) -> !t
  %product = linalg.mul ins(%sum, %scale : !t, tensor<f32>) outs(%a : !t) -> !t
  return %product : !t
}
module attributes {transform.with_named_sequence} {
  transform.named_sequence @__transform_main(%root: !transform.any_op) {
    %op = transform.structured.match ops{[NAMES]} in %root : (!transform.any_op) -> !transform.any_op
    %tiled:2 = transform.structured.tile_using_for %op tile_sizes [4]
        : (!transform.any_op) -> (!transform.any_op, !transform.any_op)
    transform.yield
  }
}"""


def test_dropped_named_ops_and_their_matches_become_elementwise():
    module = nestjit.parse(SCALED_SUM.replace("NAMES", '"linalg.mul"'))

    text = module.text(llvm_version=24)

    assert "linalg.mul" not in text and "linalg.elementwise <mul>" in text and "linalg.mul ins" in str(module)
    transformed = nestjit.parse(text).transform()
    assert [op.name for op in transformed.function().walk()].count("scf.for") == 1
    assert nestjit.interpret(transformed)(np.ones(8, np.float32), 3).tolist() == [6] * 8


def test_match_that_would_select_more_ops_is_rejected():
    module = nestjit.parse(SCALED_SUM.replace("NAMES", '"linalg.mul", "linalg.matmul"'))
    with pytest.raises(nestjit.UnsupportedError, match=r"would also select linalg\.add"):
        module.text(llvm_version=24)


def test_unknown_version_is_rejected():
    with pytest.raises(nestjit.ArgumentError, match="llvm_version must be 22 or 24, got 23"):
        nestjit.parse("").text(llvm_version=23)


NEW_OPS = """
func.func @main(%source: memref<5xf32>, %packed: memref<3x2xf32>, %dest: memref<5xf32>, %padding: f32) {
  %flushed = arith.flush_denormals %padding : f32
  linalg.pack %source padding_value(%flushed : f32) inner_dims_pos = [0] inner_tiles = [2] into %packed
      : memref<5xf32> -> memref<3x2xf32>
  linalg.elementwise <log2> ins(%packed : memref<3x2xf32>) outs(%packed : memref<3x2xf32>)
  linalg.unpack %packed inner_dims_pos = [0] inner_tiles = [2] into %dest : memref<3x2xf32> -> memref<5xf32>
  return
}"""


@pytest.mark.parametrize(
    ("build_function", "llvm_version"), [(nestjit.jit, 24), (nestjit.interpret, 24), (nestjit.interpret, 22)]
)
def test_ops_of_llvm24_keep_their_results(build_function, llvm_version):
    text = nestjit.parse(NEW_OPS).text(llvm_version=llvm_version)
    packed, dest = np.zeros((3, 2), np.float32), np.zeros(5, np.float32)

    build_function(text)(np.array([1, 2, 4, 8, 16], np.float32), packed, dest, 32)

    assert (packed.ravel().tolist(), dest.tolist()) == ([0, 1, 2, 3, 4, 5], [0, 1, 2, 3, 4])
    for syntax in "flush_denormals", "<log2>", "-> memref":
        assert (syntax in text) == (llvm_version == 24)


def test_rounding_mode_is_expanded_for_llvm22():
    text = """func.func @main(%a: tensor<?xf32>, %b: tensor<?xf32>) -> tensor<?xf32> {
      %0 = arith.addf %a, %b upward : tensor<?xf32>
      return %0 : tensor<?xf32>
    }"""
    module = nestjit.parse(text)
    assert "%arg1 upward" in module.text(llvm_version=24) and "%arg1 upward" not in str(module)
    assert nestjit.interpret(str(module))([1], [1e-20]).tolist() == [1 + 2.0**-23]


def test_reinterpret_cast_has_an_operand_for_each_dynamic_entry_in_llvm24():
    types = "memref<4xf32> to memref<?xf32, strided<[2], offset: ?>>"
    op = f"memref.reinterpret_cast %arg0 to offset: [1], sizes: [2], strides: [2] : {types}"
    assert "offset: [%c1], sizes: [%c2], strides: [2]" in nestjit.parse(create_program(op)).text(llvm_version=24)


def test_unsigned_constant_is_a_bitcast_in_llvm24():
    text = """func.func @main() -> tensor<2xui8> {
      %0 = arith.constant dense<[1, 200]> : tensor<2xui8>
      return %0 : tensor<2xui8>
    }"""
    printed = nestjit.parse(text).text(llvm_version=24)
    assert "dense<[1, -56]> : tensor<2xi8>" in printed
    assert nestjit.interpret(printed)().tolist() == [1, 200]
