"""The HTML components of all notebook outputs.

A parameter named `text` is escaped. A parameter named `html` is inserted verbatim.
"""

import re
from collections.abc import Collection, Iterable, Sequence
from functools import cache
from html import escape
from importlib import resources
from typing import Literal

from nestjit.support.text import escape_control_characters

type Color = Literal["blue", "green", "orange", "red", "purple", "teal", "grey"]


def render_output(html: str) -> str:
    """Wrap `html` as a full output. Each embeds the style sheet, since a notebook may drop or isolate other outputs."""
    # The last two classes prevent MathJax from typesetting the text between two dollar signs.
    return f'<div class="nestjit tex2jax_ignore mathjax_ignore"><style>{_load_style_sheet()}</style>{html}</div>'


@cache
def _load_style_sheet() -> str:
    css = resources.files(__package__).joinpath("style.css").read_text(encoding="utf-8")
    return " ".join(re.sub(r"/\*.*?\*/", "", css, flags=re.DOTALL).split())


def escape_text(text: str) -> str:
    """Return `text` as HTML, with all control characters except newlines written as escape sequences."""
    return escape(escape_control_characters(text))


def render_colored(text: str, color: Color) -> str:
    return f'<span class="nj-{color}">{escape_text(text)}</span>'


def render_badge(text: str, color: Color) -> str:
    return f'<span class="nj-badge nj-{color}">{escape_text(text)}</span>'


def render_note(text: str) -> str:
    """Render `text` as a paragraph in a small font."""
    return f'<p class="nj-note nj-grey">{escape_text(text)}</p>'


def render_bar(fraction: float) -> str:
    """Render a bar that is filled to `fraction`, from 0 to 1."""
    return f'<span class="nj-bar"><span style="width: {min(max(fraction, 0), 1):.1%}"></span></span>'


def render_section(title_html: str, html: str, *, is_open: bool = False) -> str:
    """Render a collapsible section."""
    return f'<details class="nj-section"{" open" * is_open}><summary>{title_html}</summary>{html}</details>'


def render_table(
    headings: Sequence[str], rows_html: Iterable[Sequence[str]], *, left_columns: Collection[int] = (0,)
) -> str:
    """Render a table. Columns are right-aligned, except those whose indices are in `left_columns`."""

    def render_row(tag: str, cells: Iterable[str]) -> str:
        classes = ("", ' class="nj-left"')
        elements = (f"<{tag}{classes[index in left_columns]}>{cell}</{tag}>" for index, cell in enumerate(cells))
        return f"<tr>{''.join(elements)}</tr>"

    head, body = render_row("th", map(escape_text, headings)), "".join(render_row("td", cells) for cells in rows_html)
    return f'<table class="nj-table"><thead>{head}</thead><tbody>{body}</tbody></table>'
