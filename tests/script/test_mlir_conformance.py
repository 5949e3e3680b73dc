"""Order, multiplicity, empty handles and attributes of steps, as `mlir-opt -transform-interpreter` has them."""

import re
import warnings

import pytest

import nestjit
from tests.script.scripts import PAYLOAD, build_script, transform_and_check
from tests.transforms.payloads import build_function, find_last_op
from tests.transforms.rewriting import find_ops

FLOAT_PAYLOAD = build_function(
    "%a: tensor<6x6xf32>",
    """%product = linalg.matmul ins(%a, %a : $, $) outs(%a : $) -> $
    %negated = arith.negf %product : $
    %square = arith.mulf %product, %product fastmath<nnan,ninf> : $
    %row = tensor.extract_slice %square[0, 0] [1, 6] [1, 1] : $ to tensor<6xf32>
    %r = arith.addf %negated, %square fastmath<fast> : $""".replace("$", "tensor<6x6xf32>"),
    "tensor<6x6xf32>",
)


def get_result_op_names(steps, capsys):
    """Return the name of each op of FLOAT_PAYLOAD in the handle `%result`, which `steps` defines."""
    with warnings.catch_warnings(action="ignore"):
        FLOAT_PAYLOAD.transform(build_script(f"{steps}\ntransform.print %result : H"))
    return re.findall(r"^%\w+ = ([\w.]+)", capsys.readouterr().out, re.MULTILINE)


@pytest.mark.parametrize(
    ("attribute", "expected"),
    [
        ("operandSegmentSizes = array<i32: 2, 1>", ["linalg.matmul"]),
        ("static_sizes = array<i64: 1, 6>", ["tensor.extract_slice"]),
        ("fastmath = #arith.fastmath<ninf, nnan>", ["arith.mulf"]),
        ("fastmath = #arith.fastmath<reassoc,nnan,ninf,nsz,arcp,contract,afn>", ["arith.addf"]),
        ("fastmath = #arith.fastmath<nnan>", []),
    ],
)
def test_match_compares_the_attributes_of_the_generic_form(attribute, expected, capsys):
    steps = f"%result = transform.structured.match attributes {{{attribute}}} in %root -> 1"
    assert get_result_op_names(steps, capsys) == expected


def test_match_compares_default_attributes(capsys):
    steps = """%result = transform.structured.match ops{["arith.negf"]}
      attributes {fastmath = #arith.fastmath<none>} in %root -> 1"""
    assert get_result_op_names(steps, capsys) == ["arith.negf"]


def test_consumers_have_one_entry_per_use_in_reverse_order(capsys):
    steps = "%matmul = match(linalg.matmul)\n%result = transform.get_consumers_of_result %matmul[0] -> 1"
    assert get_result_op_names(steps, capsys) == ["arith.mulf", "arith.mulf", "arith.negf"]


@pytest.mark.parametrize("result_count", [1, 2])
@pytest.mark.parametrize("name", ["tile_using_forall", "fuse_using_forall"])
def test_forall_without_tile_sizes_needs_no_loop_handle(name, result_count):
    steps = f"%sub = match(linalg.sub)\n%t:{result_count} = transform.test.{name} %sub [] -> {result_count}"
    assert not find_ops(transform_and_check(steps), "scf.forall")


def test_multiway_split_of_an_empty_handle_does_nothing():
    steps = "%none = match(linalg.exp)\n%t = transform.structured.split %none after 2 {dimension = 0, multiway} : H"
    with pytest.warns(nestjit.NestjitWarning, match="matched nothing"):
        assert str(transform_and_check(steps)) == str(PAYLOAD)


def build_pad_step(attributes, options="pad_to_multiple_of [4]"):
    step = f"transform.structured.pad %matmul {options} {{padding_dimensions = [0], {attributes}}} -> 3"
    return f"%matmul = match(linalg.matmul)\n%padded:3 = {step}"


@pytest.mark.parametrize(
    ("text", "expected"), [("1.5", "1.500000e+00"), ("0xFF800000", "0xFF800000"), ("-2.0 : f32", "-2.000000e+00")]
)
def test_pad_parses_string_values(text, expected):
    after = FLOAT_PAYLOAD.transform(build_script(build_pad_step(f'padding_values = ["{text}"]')))
    assert f"arith.constant {expected} : f32" in str(after)


@pytest.mark.parametrize(
    ("attributes", "reason"),
    [
        ('padding_values = ["zero"]', "must be a number of type f32"),
        ('padding_values = ["1.0 : f64"]', "must be a number of type f32"),
        ("transpose_paddings = [[1, 1]]", r"must be a permutation, got \[1, 1\]"),
    ],
)
def test_pad_rejects_invalid_attributes(attributes, reason):
    with pytest.raises(nestjit.TransformError, match=reason):
        FLOAT_PAYLOAD.transform(build_script(build_pad_step(attributes)))


def test_pad_rejects_a_payload_op_as_multiple():
    steps = """%matmul = match(linalg.matmul)
      %size = match(arith.constant)
      %padded:3 = transform.structured.pad %matmul pad_to_multiple_of [%size] {padding_dimensions = [0]} (H, H) -> 3"""
    body = "%size = arith.constant 4 : index\n%r = linalg.matmul ins(%a, %a : $, $) outs(%a : $) -> $"
    payload = build_function("%a: tensor<6x6xi64>", body.replace("$", "tensor<6x6xi64>"), "tensor<6x6xi64>")
    with pytest.raises(nestjit.TransformError, match="an integer or a parameter in pad_to_multiple_of"):
        payload.transform(build_script(steps))


@pytest.mark.parametrize(("option", "expected_rows"), [("", 6), ("use_prescribed_tensor_shapes", None)])
def test_pad_with_prescribed_shapes_ignores_upper_bounds(option, expected_rows):
    tile = "%whole = match(linalg.matmul)\n%t:2 = transform.structured.tile_using_for %whole tile_sizes [5] -> 2\n"
    after = transform_and_check(tile + build_pad_step("padding_values = [0]", f"pad_to_multiple_of [2] {option}"))
    assert find_last_op(after, "linalg.matmul").result.type.shape == (expected_rows, 6)


def build_canonicalization(attributes):
    return f"""%sub = match(linalg.sub)
      %t:2 = transform.structured.tile_using_for %sub tile_sizes [6] -> 2
      transform.apply_patterns to %root {{ transform.apply_patterns.canonicalization }} {{{attributes}}} : H"""


@pytest.mark.parametrize(
    ("attributes", "loop_count"),
    [("max_iterations = 0", 1), ("max_num_rewrites = 0", 1), ("max_iterations = 5", 0), ("max_num_rewrites = 1", 0)],
)
def test_apply_patterns_respects_iteration_and_rewrite_limits(attributes, loop_count):
    assert len(find_ops(transform_and_check(build_canonicalization(attributes)), "scf.for")) == loop_count


def test_patterns_that_change_the_payload_do_not_converge_in_one_iteration():
    with pytest.raises(nestjit.TransformError, match="did not converge"):
        transform_and_check(build_canonicalization("max_iterations = 1"))


def test_print_skips_regions(capsys):
    transform_and_check("%function = match(func.func)\ntransform.print %function {skip_regions} : H")
    _, text = capsys.readouterr().out.splitlines()
    assert text.startswith("func.func @main(") and text.endswith(" {...}")


@pytest.mark.parametrize(("attributes", "has_aliases"), [("", True), ("use_local_scope", False)])
def test_print_uses_aliases_unless_the_scope_is_local(attributes, has_aliases, capsys):
    generalize = "%sub = match(linalg.sub)\n%generic = transform.structured.generalize %sub -> 1"
    transform_and_check(f"{generalize}\ntransform.print {{{attributes}}}")
    assert ("#map = " in capsys.readouterr().out) == has_aliases
