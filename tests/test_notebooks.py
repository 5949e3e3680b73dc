"""Tests of the notebooks. Executing them is slow, so it requires `pytest -m notebooks`."""

from pathlib import Path

import nbclient
import nbformat
import pytest

from tests.display.pages import parse_html

parametrize_notebook = pytest.mark.parametrize(
    "path", sorted((Path(__file__).parent.parent / "notebooks").glob("*.ipynb")), ids=lambda path: path.stem
)


def get_code_cells(notebook):
    return [cell for cell in notebook.cells if cell.cell_type == "code"]


@parametrize_notebook
def test_notebook_is_stored_without_outputs(path):
    notebook = nbformat.read(path, 4)
    nbformat.validate(notebook)
    assert not any(cell.outputs or cell.execution_count for cell in get_code_cells(notebook))


@pytest.mark.notebooks
@parametrize_notebook
def test_notebook_fails_only_in_tagged_cells(path, tmp_path):
    notebook = nbclient.execute(nbformat.read(path, 4), cwd=tmp_path, timeout=300)
    badge_texts = []
    for cell in get_code_cells(notebook):
        tags = cell.metadata.get("tags", [])
        errors = [output for output in cell.outputs if output.output_type == "error"]
        assert len(errors) == ("raises-exception" in tags), cell.source
        assert not any(".py" in line for error in errors for line in error.traceback)
        pages = [
            parse_html(output.data["text/html"])
            for output in cell.outputs
            if _is_nestjit_html(output) and not _is_chart(output)
        ]
        failure_badges = [
            badge.text for page in pages for badge in page.find_all("nj-badge") if _is_failure_badge(badge)
        ]
        assert failure_badges == ["failed"] * ("rejected" in tags), cell.source
        badge_texts += [text for page in pages for text in page.collect_texts("nj-badge")]
    assert any(text.startswith(("bit-exact", "ok")) for text in badge_texts)
    assert any(_is_chart(output) for cell in get_code_cells(notebook) for output in cell.outputs)


def _is_nestjit_html(output):
    return output.get("data", {}).get("text/html", "").startswith('<div class="nestjit')


def _is_chart(output):
    """A chart's HTML is an inline SVG, whose tags are outside the allowlist of `parse_html`."""
    return "image/png" in output.get("data", {})


def _is_failure_badge(badge):
    """Return whether `badge` reports a mismatch, failure or warning. A diff's red removed-line count does not."""
    is_red = "nj-red" in badge.attributes["class"] and not badge.text.startswith("\N{MINUS SIGN}")
    return is_red or badge.text == "warning"
