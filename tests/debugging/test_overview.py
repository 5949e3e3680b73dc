import pickle

import numpy as np
import pytest

import nestjit
from nestjit.debugging.source_ops import format_layer_names
from nestjit.loop_ir.ast import Section
from nestjit.loop_ir.walk import find_nodes
from tests.compiling import EXAMPLES, build_generic_program
from tests.display.pages import render_and_parse

MULTIPLY_ADD = "%p = arith.mulf %a, %b : f32; %s = arith.addf %x, %p : f32; %s"
MATRIX = "tensor<16x16xf32>"


def build_layers(layer_count):
    """Return a chain of matmuls, each with a name in a location alias that is defined after its use."""
    lines = [f"func.func @main(%x0: {MATRIX}, %w: {MATRIX}) -> {MATRIX} {{"]
    lines += [
        f"%x{index + 1} = linalg.matmul ins(%x{index}, %w : {MATRIX}, {MATRIX}) outs(%w : {MATRIX}) -> {MATRIX}"
        f" loc(#name{index})"
        for index in range(layer_count)
    ]
    lines += [f"return %x{layer_count} : {MATRIX}", "}", '#file = loc("model.py":3:4)']
    return "\n".join(lines + [f'#name{index} = loc("blocks.{index}.<fc>"(#file))' for index in range(layer_count)])


def list_kinds(source, schedule="as-written"):
    bodies = [function.body for function in nestjit.jit(source, schedule=schedule).loops.functions]
    return [section.origin.kind for section in find_nodes(bodies, Section)]


@pytest.mark.parametrize(
    ("spec", "body", "kind"),
    [
        ("i,k k,j -> i,j", MULTIPLY_ADD, "matmul"),
        ("i,k,j k,j -> i", MULTIPLY_ADD, "matvec"),
        ("i+k,j k -> i,j", MULTIPLY_ADD, "convolution"),
        ("i,j,k -> i", "%p = arith.mulf %a, %a : f32; %s = arith.addf %x, %p : f32; %s", "reduction (sum)"),
        ("i,j,k -> k,j,i", "%a", "transpose"),
        ("i -> i,j,k", "%a", "broadcast"),
        ("i,j,k -> i,j,k", "%e = math.erf %a : f32; %e", "elementwise (erf)"),
    ],
)
def test_generic_ops_are_classified(spec, body, kind):
    text, _ = build_generic_program(spec, {"i": 5, "j": 6, "k": 7}, body)
    assert kind in list_kinds(text)


def test_softmax_pieces_are_classified():
    kinds = list_kinds(EXAMPLES / "softmax.mlir", "auto")
    assert {"softmax max", "softmax divide"} <= set(kinds)


def test_explanation_opens_with_grouped_layers():
    explanation = nestjit.jit(build_layers(10)).explain()
    summary_row = next(line for line in explanation.split("\n") if "16x16 k=16" in line)
    assert summary_row.split()[:3] == ["100%", "10", "matmul"] and "blocks.*.<fc>" in summary_row
    assert explanation.index(summary_row) < explanation.index("linalg.matmul at line 11")
    assert "blocks.*.<fc>" in render_and_parse(explanation).collect_texts("td")
    assert "share" not in nestjit.jit(build_layers(2)).explain()


@pytest.mark.parametrize(
    ("location", "name"),
    [
        ('loc("encoder/add")', "encoder/add"),
        ('loc("src/model.py":12:4)', "model.py:12"),
        ('loc(callsite("inner"("a.py":1:1) at "outer"))', "inner"),
        ('loc(fused[unknown, "b"])', "b"),
        ("loc(#cycle)", ""),
        ("loc(unknown)", ""),
        ("", ""),
    ],
)
def test_layer_names_come_from_locations(location, name):
    text = f'func.func @f(%a: f32 loc("a")) {{\n%b = arith.negf %a : f32 {location}\nreturn loc("r")\n}}'
    negation, _ = nestjit.parse(f"{text}\n#cycle = loc(#cycle)").function().body
    assert negation.id.layer_name == name


def test_unrelated_layer_names_are_counted():
    assert format_layer_names(["query", "key", "", "key"]) == "query +1"
    assert format_layer_names(["model.py:12", "model.py:13"]) == "model.py:12 +1"


def test_traced_layers_show_their_python_line_and_shape():
    @nestjit.jit
    def apply_layers(x, weights):
        for _ in range(9):
            x = x @ weights
        return x

    apply_layers.compile(np.ones((8, 16), "f"), np.ones((16, 16), "f"))
    assert any("8x16 k=16" in line and "x = x @ weights" in line for line in apply_layers.explain().split("\n"))


def test_formatted_text_is_a_string():
    compiled = nestjit.jit(build_layers(1))
    for text in compiled.explain(), compiled.source:
        copy = pickle.loads(pickle.dumps(text))
        assert isinstance(text, str) and type(copy) is str and copy == text
        assert text.split("\n")[1][:50] in render_and_parse(text).text


def test_listing_shows_source_lines():
    page = render_and_parse(nestjit.parse("\n\n// comment\n" + build_layers(1)))
    [line] = (line for line in page.find_all("nj-line") if "linalg.matmul" in line.text)
    assert "--nj-number: '5'" in line.attributes["style"]
