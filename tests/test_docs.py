"""Run the examples in the documentation and check its links.

The `python` and `sh` blocks of a page run in order, in one process, in a temporary directory with a copy of `ir/`. An
`mlir` block that starts with `// NAME.mlir` is saved there first. A block below `<!-- not run: why -->` is skipped.
"""

import os
import re
import shutil
import subprocess
import sys
import sysconfig
from itertools import pairwise
from pathlib import Path

import nbformat
import pytest
from markdown_it import MarkdownIt

from tools import list_ops

ROOT = Path(__file__).parent.parent
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
NOTEBOOKS = sorted(ROOT.glob("notebooks/*.ipynb"))


def parse_markdown(text):
    return MarkdownIt().enable("table").parse(text)


def as_python(block):
    if block.info == "python":
        return block.content
    if block.info == "sh":
        return f"__import__('subprocess').run(['bash', '-euo', 'pipefail', '-c', {block.content!r}], check=True)"
    if block.info == "mlir" and (name := re.match(r"// (\w[\w.-]*\.mlir)\n", block.content)):
        return f"__import__('pathlib').Path({name[1]!r}).write_text({block.content!r})"
    return ""


def extract_script(text):
    """Return the examples in `text` as a script that keeps their line numbers, so that tracebacks match the page."""
    lines, tokens = [], parse_markdown(text)
    for previous_token, token in pairwise([None, *tokens]):
        if token.type == "fence" and not (previous_token and previous_token.content.startswith("<!-- not run: ")):
            lines += [""] * (token.map[0] + 1 - len(lines)) + as_python(token).splitlines()
    return "\n".join(lines)


def run_script(script, directory):
    shutil.copytree(ROOT / "ir", directory / "ir")
    (directory / "page.py").write_text(script)
    path = os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])
    return subprocess.run(
        [sys.executable, "page.py"],
        cwd=directory,
        env=os.environ | {"PATH": path},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_run(page, tmp_path):
    process = run_script(extract_script(page.read_text()), tmp_path)
    assert process.returncode == 0, process.stderr


def test_failing_example_reports_its_line_number(tmp_path):
    page = "```mlir\n// a.mlir\n```\n<!-- not run: fails -->\n```sh\nfalse\n```\n```sh\ncat a.mlir\nexit 3\n```\n"
    process = run_script(extract_script(page), tmp_path)
    assert process.stdout == "// a.mlir\n"
    assert 'page.py", line 9' in process.stderr and "exit status 3" in process.stderr


def collect_anchors(page):
    tokens = parse_markdown(page.read_text())
    headings = (title.content for start, title in pairwise(tokens) if start.type == "heading_open")
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def read_markdown(page):
    """Return the text of `page`, or the Markdown cells if it is a notebook."""
    if page.suffix != ".ipynb":
        return page.read_text()
    return "\n\n".join(cell.source for cell in nbformat.read(page, 4).cells if cell.cell_type == "markdown")


def collect_relative_links(page):
    spans = (span for token in parse_markdown(read_markdown(page)) for span in token.children or ())
    links = (span.attrs.get("href") or span.attrs.get("src") for span in spans)
    return [link for link in links if link and "://" not in link]


@pytest.mark.parametrize(
    "page", [*PAGES, ROOT / "fuzz/README.md", *NOTEBOOKS], ids=lambda page: str(page.relative_to(ROOT))
)
def test_link_targets_exist(page):
    broken_links = []
    for link in collect_relative_links(page):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        if not target.exists() or (anchor and anchor not in collect_anchors(target)):
            broken_links.append(link)
    assert not broken_links


@pytest.mark.parametrize(
    ("index_path", "pattern"), [("README.md", "docs/*.md"), ("docs/notebooks.md", "notebooks/*.ipynb")]
)
def test_index_links_to_every_page(index_path, pattern):
    index_page = ROOT / index_path
    linked_paths = {(index_page.parent / link).resolve() for link in collect_relative_links(index_page)}
    assert {path.resolve() for path in ROOT.glob(pattern)} <= linked_paths


def test_op_list_is_up_to_date():
    page = list_ops.OPS_PAGE_PATH.read_text()
    assert page == list_ops.update_op_table(page), "run `python tools/list_ops.py`"
