import re

import pytest

import nestjit
from nestjit import ParseError, UnsupportedError
from nestjit.ir.dtypes import is_runnable
from nestjit.ir.errors import Source
from nestjit.ir.types import ShapedType, get_element_type, get_shape
from nestjit.syntax import parse_module
from tests.syntax.mlir_text import get_parse_error, parse_body_ops, wrap_in_function

SYNTAX_ERRORS = [
    # The function body, with `|` at the expected error column, and a substring of the expected message.
    ("%0 = arith.remf %a |%a : f32", "expected ',', ':', 'fastmath' or '{', but got '%a'"),
    ("%0 = arith.addf %a, %a : |f33", "expected a type"),
    ("%0 = arith.addf %a, |) : f32", "but got ')'"),
    ("%0 = arith.addf %a, |%b : f32", "undefined SSA value %b"),
    ("%0 = arith.addf %a, |%a#1 : f32", "result number 1 is out of range"),
    ("|%a = arith.negf %a : f32", "redefinition of %a"),
    ("|%0:2 = arith.negf %a : f32", "defines 1 result(s), but got 2 to bind"),
    ("%0 = |arith.extf %a : f16 to f64", "expected %a to have the declared type f16, but got f32"),
    ("|retrun", "did you mean 'return'?"),
    ("%0 = |addf %a, %a : f32", "did you mean 'arith.addf'?"),
    ("%0 = arith.cmpf |less, %a, %a : f32", "expected one of false, oeq"),
    ("%0 = arith.constant |256 : i8", "out of range for i8"),
    ("%0 = arith.constant |1 : f32", "expected a float"),
    ("%0 = arith.constant |dense<[1, 2]> : tensor<3xi8>", "with the shape of tensor<3xi8>"),
    ("%0 = arith.constant |dense<[[1, 2, 3], [4]]> : tensor<2x2xi8>", "with the shape of"),
    ('%0 = arith.constant dense<|"0x0G"> : tensor<1xi8>', "hexadecimal digits"),
    ('%0 = arith.constant |dense<"0x010203"> : tensor<2xi16>', "expected 4 bytes"),
    ("%0 = arith.constant |#undefined", "undefined alias #undefined"),
    ("%0 = affine.apply affine_map<(i, j) -> (|i * j)>(%n, %n)", "non-affine expression"),
    ("%0 = affine.apply affine_map<(i) -> (|j)>(%n)", "undeclared dimension or symbol 'j'"),
    (
        "|affine.for %i = min affine_map<() -> (0, 1)>() to 4 {}",
        "expected the 'max' prefix on a multi-result lower bound",
    ),
    ("%0 = arith.negf %a {x, |x} : f32", "duplicate key 'x'"),
    ('cf.assert %a, |"open', "unterminated string literal"),
    ("|\N{SECTION SIGN}", "unexpected character"),
]


@pytest.mark.parametrize(("body", "message"), SYNTAX_ERRORS)
def test_syntax_error_reports_its_line_and_column(body, message):
    error = get_parse_error(ParseError, wrap_in_function(body.replace("|", ""), "%a: f32, %n: index"))
    assert message in error.message
    assert (error.location.line, error.location.column) == (2, body.index("|") + 1)
    assert str(error).split("\n")[1:3] == [body.replace("|", ""), " " * body.index("|") + "^"]


def test_line_numbers_start_at_the_first_line_of_the_source():
    module = parse_module(Source("cases.mlir", "\n  func.func private @f() func.func private @g()", first_line=40))
    assert [str(op.location) for op in module.body] == ["cases.mlir:41:3", "cases.mlir:41:26"]


def test_single_error_lists_all_unsupported_features():
    text = """func.func @f(%z: tuple<i128>) {
      %0 = vector.vscale  // llvm.in_a_comment
      %1 = linalg.matmull {strides = dense<1> : vector<2xi64>, other.key = "gpu.in_a_string"}
      gpu.barrier
      "other.op"() : () -> !llvm.ptr
      gpu.barrier
    ^next:
      return
    }"""
    assert re.findall(r"unsupported: (.*\))", get_parse_error(UnsupportedError, text).message) == [
        "the type tuple (line 1)",
        "the type i128 (line 1)",
        "the op 'vector.vscale' (line 2)",
        "the op 'linalg.matmull' (line 3)",
        "the op 'gpu.barrier' (lines 4, 6)",
        "the op 'other.op' (line 5)",
        "the type !llvm.ptr (line 5)",
    ]
    assert "did you mean 'linalg.matmul'?" in str(get_parse_error(UnsupportedError, text))


@pytest.mark.parametrize(
    "text",
    [
        wrap_in_function("", "%v: vector<[4]xf32>"),
        wrap_in_function("", "%t: tensor<4xf32, #sparse_tensor.encoding<{map = (d0) -> (d0 : compressed)}>>"),
        wrap_in_function("arith.constant dense<1.0> : tensor<4xf8E5M2>"),
        wrap_in_function("arith.constant 1.0 : f128"),
        wrap_in_function('"memref.dma_wait"() : () -> ()'),
    ],
)
def test_valid_but_unsupported_mlir_raises_unsupported_error(text):
    assert get_parse_error(UnsupportedError, text, allow_unregistered=True).location.line <= 2


def test_float_type_without_a_dtype_round_trips_but_does_not_run():
    module = nestjit.parse(
        wrap_in_function("%0 = arith.extf %t : tensor<4xf8E5M2> to tensor<4xf128>", "%t: tensor<4xf8E5M2>")
    )
    assert "tensor<4xf8E5M2> to tensor<4xf128>" in str(module)
    with pytest.raises(UnsupportedError, match="f8E5M2"):
        nestjit.jit(module)


def test_vector_is_a_value_type_and_can_type_dense_elements():
    [op] = parse_body_ops(wrap_in_function('"a.b"() {strides = dense<[1, 2]> : vector<2xi64>} : () -> ()'))
    elements = op.attributes["strides"]
    assert elements.to_array().tolist() == [1, 2]
    assert not isinstance(elements.type, ShapedType)
    assert (get_element_type(elements.type), get_shape(elements.type)) == (elements.type, ())
    assert is_runnable(elements.type)


def test_unregistered_ops_can_be_allowed_by_name():
    text = wrap_in_function('"a.one"() : () -> ()\n"a.two"() : () -> ()')
    assert "a.one" not in get_parse_error(UnsupportedError, text, allow_unregistered={"a.one"}).message
    assert "a.two" in str(nestjit.parse(text, {"a.one", "a.two"}))


def test_messages_omit_control_characters_and_blobs():
    assert "\x1b" not in str(get_parse_error(nestjit.VerifyError, wrap_in_function('call @"\\1B[31m"() : () -> ()')))
    assert len(str(get_parse_error(ParseError, f'#a = dense<"0x{"00" * 100_000}"> : tensor<3xi16>'))) < 500


@pytest.mark.parametrize(
    ("source", "simplified"),
    [
        ("1 * i + 0", "d0"),
        ("2 + j + i + 3", "d0 + d1 + 5"),
        ("n * i", "d0 * s0"),
        ("-7 floordiv 2", "-4"),
        ("i - 2 * j", "d0 - d1 * 2"),
    ],
)
def test_affine_expressions_are_simplified_during_parsing(source, simplified):
    [op] = parse_body_ops(wrap_in_function(f'"a.b"() {{map = affine_map<(i, j)[n] -> ({source})>}} : () -> ()'))
    assert str(op.attributes["map"].results[0]) == simplified


def test_dictionary_cache_distinguishes_texts_with_a_common_prefix():
    texts = ['{a = "}", b = 1}', '{a = "}", b = 2}', "{a = {b = 1}}", "{a = 1 // }\n}", "{a = 1 // }\n, b}"]
    ops = parse_body_ops(wrap_in_function("\n".join(f'"other.op"() {text} : () -> ()' for text in texts * 2)))
    expected_ops = [parse_body_ops(wrap_in_function(f'"other.op"() {text} : () -> ()'))[0] for text in texts]
    assert [op.attributes for op in ops] == [op.attributes for op in expected_ops] * 2
