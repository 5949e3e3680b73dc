"""A table of plain text cells, rendered for a terminal or as HTML."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from rich import box
from rich.console import Group
from rich.table import Table
from rich.text import Text

from nestjit.display import style
from nestjit.display.terminal import render_plain_text
from nestjit.support.text import escape_control_characters

TEXT_WIDTH = 200
"""The maximum width of a table as a string. Rows that wrap cannot be searched."""


@dataclass(frozen=True, repr=False)
class TextTable:
    """A column whose cells are all empty is omitted."""

    headings: Sequence[str]
    rows: Sequence[Sequence[str]]
    left_headings: Collection[str]
    """The headings of the left-aligned columns, which may wrap."""
    caption: str = ""
    bar_fractions: Sequence[float] = ()
    """In HTML, the length of a bar at the end of each row, from 0 to 1."""
    total_row: Sequence[str] = ()

    def _select_columns(self, cells: Sequence[str]) -> list[str]:
        rows = [*self.rows, self.total_row] if self.total_row else self.rows
        return [cell for column, cell in enumerate(cells) if any(row[column] for row in rows)]

    def __rich__(self) -> Group:
        table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
        for heading in self._select_columns(self.headings):
            is_left = heading in self.left_headings
            table.add_column(heading, justify="left" if is_left else "right", no_wrap=not is_left, overflow="fold")
        for cells in filter(None, [*self.rows, self.total_row]):
            texts = (Text(escape_control_characters(cell)) for cell in self._select_columns(cells))
            table.add_row(*texts, style="bold" if cells is self.total_row else None)
        return Group(table, *([Text(), Text(self.caption)] if self.caption else []))

    def render_html(self) -> str:
        headings = self._select_columns(self.headings)
        rows = [list(map(style.escape_text, self._select_columns(cells))) for cells in self.rows]
        for cells, fraction in zip(rows, self.bar_fractions):
            cells.append(style.render_bar(fraction))
        bar_cell = [""] * bool(self.bar_fractions)
        if self.total_row:
            rows.append(
                [f"<b>{style.escape_text(cell)}</b>" for cell in self._select_columns(self.total_row)] + bar_cell
            )
        left_columns = [column for column, heading in enumerate(headings) if heading in self.left_headings]
        html = style.render_table(headings + bar_cell, rows, left_columns=left_columns)
        return html + (style.render_note(self.caption) if self.caption else "")

    def _repr_html_(self) -> str:
        return style.render_output(self.render_html())

    def __repr__(self) -> str:
        return render_plain_text(self, TEXT_WIDTH)
