import subprocess
import sys

import numpy as np
import pytest

import nestjit
from nestjit import Schedule
from nestjit.display import code, style
from tests.display.pages import parse_html, render_and_parse

MARKUP = "</pre><script>alert(1)</script>&lt;"


def build_add_constant(constant, name="main", size=64):
    tensor_type = f"tensor<{size}xi32>"
    return f"""
    func.func @"{name}"(%x: {tensor_type}) -> {tensor_type} {{
      %c = arith.constant {constant} : {tensor_type}
      %r = linalg.add ins(%x, %c : {tensor_type}, {tensor_type}) outs(%x : {tensor_type}) -> {tensor_type}
      return %r : {tensor_type}
    }}"""


def build_add_chain(length):
    ops = "\n".join(f"%v{index + 1} = arith.addi %v{index}, %v0 : i32" for index in range(length))
    return f"func.func @main(%v0: i32) -> i32 {{\n{ops}\nreturn %v{length} : i32\n}}"


@pytest.mark.parametrize("name", nestjit.examples())
def test_module_html_has_the_printed_text(name):
    module = nestjit.load(nestjit.example(name))
    assert render_and_parse(module).text == str(module)


def test_each_token_type_has_its_color():
    page = render_and_parse(nestjit.parse(build_add_constant("dense<7>")))
    assert page.collect_texts("nj-purple") == ["func.func", "arith.constant", "linalg.add"]
    assert set(page.collect_texts("nj-blue")) == {"%arg0", "%cst", "%0"}
    assert set(page.collect_texts("nj-teal")) == {"tensor<64xi32>"}
    assert page.collect_texts("nj-orange") == ["@main", "7"]


@pytest.mark.parametrize(
    ("size", "expected"), [(3, "dense<[0, 1, 2]>"), (64, "dense<… 64 elements …>"), (5000, "dense<… 5,000 elements …>")]
)
def test_only_large_constants_are_elided(size, expected):
    module = nestjit.parse(build_add_constant(f"dense<{list(range(size))}>", size=size))
    assert f"arith.constant {expected} : " in render_and_parse(module).text
    assert "…" not in str(module)


def test_resource_data_is_omitted():
    data = "AB" * 256
    footer = f'{{-# dialect_resources: {{ builtin: {{ weights: "0x04000000{data}" }} }} #-}}'
    module = nestjit.parse(build_add_constant("dense_resource<weights>") + footer)
    assert data in str(module)
    assert "dense_resource<weights>" in render_and_parse(module).text
    assert "ABAB" not in render_and_parse(module).text


def test_long_module_is_truncated_with_a_note():
    page = render_and_parse(nestjit.parse(build_add_chain(2000)))
    assert len(page.find_all("nj-line")) == code.MAX_LINES
    assert page.collect_texts("nj-note") == [f"{2005 - code.MAX_LINES:,} more lines; print(module) shows them."]


def test_long_line_is_truncated():
    page = render_and_parse(nestjit.parse(f'module attributes {{a.b = "{"x" * 100_000}"}} {{}}'))
    assert len(page.text) < 1000
    assert "more …" in page.text


def test_markup_and_control_characters_are_escaped():
    module = nestjit.parse(build_add_constant("dense<1>", name=f"{MARKUP}\\1B"), name=f"{MARKUP}\x1b.mlir")
    schedule = Schedule().match("linalg.add").tile([8]).match("func.func", attributes={"sym_name": f"{MARKUP}\x1b"})
    steps = module.steps(schedule.coalesce())
    assert steps.error
    for value in (module, schedule, steps, steps[1], steps[-1], nestjit.jit(module)):
        assert MARKUP in render_and_parse(value).text


def test_each_html_component_escapes_its_text():
    components = [
        style.render_badge(MARKUP, "red"),
        style.render_colored(MARKUP, "red"),
        style.render_note(MARKUP),
        style.render_table([MARKUP], []),
    ]
    assert [parse_html(style.render_output(component)).text for component in components] == [MARKUP] * 4


def test_a_function_shows_each_stage_without_its_weights():
    compiled = nestjit.jit(build_add_constant(f"dense<{list(range(5000))}>", size=5000))
    page = render_and_parse(compiled)
    stages = {section.find_all("summary")[0].text: section.text for section in page.find_all("nj-section")}
    assert list(stages) == ["IR", "Loops", "Python", "Assembly"]
    assert "5,000 elements" in stages["IR"]
    assert "vector" in stages["Loops"]
    assert "def main_0(" in stages["Python"]
    assert "ret" in stages["Assembly"]
    assert len(page.text) < 5000 * 4


def test_rendering_a_function_compiles_only_displayed_kernels(monkeypatch):
    compiled, requested_indices = nestjit.jit(build_add_chain(1)), []

    def generate_iter_assembly():
        for index in range(50):
            requested_indices.append(index)
            yield "\tnop\n" * (code.MAX_LINES * 2 // 3)

    monkeypatch.setattr(compiled, "iter_assembly", generate_iter_assembly)
    assert render_and_parse(compiled).text.count("nop") == code.MAX_LINES
    assert requested_indices == [0, 1]


def test_profile_renders_as_a_table():
    profile = nestjit.jit(build_add_constant("dense<1>")).profile(np.zeros(64, np.int32))
    heading_row, nest_row, total_row = render_and_parse(profile).find_all("tr")
    assert heading_row.collect_texts("th")[:3] == ["line", "op", "time"]
    for row, cells in zip((nest_row, total_row), profile.format_cells()):
        assert list(filter(None, row.collect_texts("td"))) == list(filter(None, cells))
    assert nest_row.collect_texts("td")[0] == "4"


def test_steps_render_diffs_warnings_and_errors():
    schedule = Schedule().match("linalg.mul").tile([2]).match("linalg.add").tile([8]).match("func.func").coalesce()
    steps = nestjit.parse(build_add_constant("dense<1>")).steps(schedule)
    match_section, no_op_section, _, tile_section, _, failed_section = render_and_parse(steps).find_all("nj-section")
    assert "open" not in match_section.attributes
    assert no_op_section.collect_texts("nj-badge") == ["warning"]
    added_lines, removed_lines = tile_section.collect_texts("ins"), tile_section.collect_texts("del")
    assert tile_section.collect_texts("nj-badge") == [f"+{len(added_lines)}", f"\N{MINUS SIGN}{len(removed_lines)}"]
    assert any(line.startswith("+") and "scf.for" in line for line in added_lines)
    assert any(line.startswith("-") and "linalg.add ins(%x, %c " in line for line in removed_lines)
    assert failed_section.collect_texts("nj-badge") == ["failed"]
    assert str(steps.error) in failed_section.text


def test_truncated_steps_include_the_failed_step():
    match_template = (
        '%m{} = transform.structured.match ops{{["func.func"]}} in %r : (!transform.any_op) -> !transform.any_op\n'
    )
    script = f"""transform.named_sequence @__transform_main(%r: !transform.any_op) {{
      {"".join(map(match_template.format, range(150)))}
      transform.loop.unroll %m0 {{factor = 2}} : !transform.any_op
      transform.yield
    }}"""
    page = render_and_parse(nestjit.parse(build_add_chain(1)).steps(script))
    assert len(page.find_all("nj-section")) == 100
    assert page.collect_texts("summary")[-1].startswith("151. loop.unroll")
    assert "print(steps) shows steps 100 to 150 too." in page.collect_texts("nj-note")


def test_long_diff_is_truncated():
    dead_code = build_add_chain(2000).replace("return %v2000", "return %v0")
    page = render_and_parse(nestjit.parse(dead_code).steps(Schedule().run_pass("dce")))
    assert page.collect_texts("nj-badge") == ["+0", "\N{MINUS SIGN}2000"]
    assert len(page.find_all("nj-line")) <= code.MAX_LINES
    assert any(note.endswith("more lines; print(steps[1]) shows them.") for note in page.collect_texts("nj-note"))


def test_html_needs_neither_ipython_nor_matplotlib():
    program = f"""
import sys
sys.modules.update(IPython=None, matplotlib=None)
import nestjit
module = nestjit.parse({build_add_chain(1)!r})
print("arith.addi" in module._repr_html_())
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "True\n"
