"""A table of timings with its title and notes, rendered for a terminal or as HTML. All strings are plain text."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from rich import box
from rich.cells import cell_len
from rich.console import Console, ConsoleOptions, RenderResult
from rich.table import Table
from rich.text import Text

from nestjit.display import style
from nestjit.display.table import TextTable
from nestjit.support.text import escape_control_characters

_COLUMN_GAP = 2
_MAX_COLUMN_WIDTH = 32


@dataclass(frozen=True)
class ResultRow:
    cells: Sequence[str]
    status: Literal["fastest", "slower", "mismatch"]
    time_fraction: float | None
    """The row's time divided by the maximum time in its group."""


@dataclass(frozen=True)
class ResultTable:
    title: str
    headings: Sequence[str]
    key_column_count: int
    """The number of leading columns that identify a row. The next column holds the result of the check."""
    groups: Sequence[Sequence[ResultRow]]
    problems: Sequence[str]
    verdict: str
    notes: Sequence[str]
    appendix: TextTable | None = None

    @property
    def _rows(self) -> list[ResultRow]:
        return [row for group in self.groups for row in group]

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        yield Text(escape_control_characters(self.title))
        for columns in self._partition_columns(range(self.key_column_count, len(self.headings)), options.max_width):
            yield Text()
            yield self._build_table(columns)
        yield Text()
        yield from (Text(escape_control_characters(problem), "red") for problem in self.problems)
        yield Text(escape_control_characters(self.verdict), "bold")
        yield from (Text(escape_control_characters(note), "dim") for note in self.notes)
        if self.appendix:
            yield from (Text(), self.appendix)

    def _partition_columns(self, columns: range, width: int) -> list[list[int]]:
        """Partition `columns` into tables that fit `width`, each with the key columns, to avoid truncating numbers."""
        all_columns, midpoint = [*range(self.key_column_count), *columns], len(columns) // 2
        if (
            not midpoint
            or sum(self._compute_column_width(column) + _COLUMN_GAP for column in all_columns) - _COLUMN_GAP <= width
        ):
            return [all_columns]
        return self._partition_columns(columns[:midpoint], width) + self._partition_columns(columns[midpoint:], width)

    def _compute_column_width(self, column: int) -> int:
        texts = [self.headings[column], *(row.cells[column] for row in self._rows)]
        return min(max(map(cell_len, texts)), _MAX_COLUMN_WIDTH)

    def _build_table(self, columns: Sequence[int]) -> Table:
        table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
        for column in columns:
            heading = Text(self.headings[column])
            if column <= self.key_column_count:
                table.add_column(
                    heading, overflow="fold", max_width=_MAX_COLUMN_WIDTH, no_wrap=column == self.key_column_count
                )
            else:
                table.add_column(heading, justify="right", no_wrap=True)
        for group in self.groups:
            for row in group:
                row_style = {"fastest": "bold", "mismatch": "red"}.get(row.status)
                table.add_row(
                    *(Text(escape_control_characters(row.cells[column])) for column in columns), style=row_style
                )
            table.add_section()
        return table

    def render_html(self) -> str:
        def render_cells(row: ResultRow) -> list[str]:
            texts = [style.escape_text(cell) for cell in row.cells]
            texts[self.key_column_count] = style.render_badge(
                row.cells[self.key_column_count], "red" if row.status == "mismatch" else "green"
            )
            texts.insert(
                self.key_column_count + 1, "" if row.time_fraction is None else style.render_bar(row.time_fraction)
            )
            bold_columns = range(self.key_column_count - 1, len(texts)) if row.status == "fastest" else ()
            return [f"<b>{text}</b>" if column in bold_columns else text for column, text in enumerate(texts)]

        headings = [*self.headings[: self.key_column_count + 1], "time", *self.headings[self.key_column_count + 1 :]]
        fragments = [
            _render_preformatted(style.escape_text(self.title)),
            style.render_table(headings, map(render_cells, self._rows), left_columns=range(self.key_column_count + 2)),
            *(_render_preformatted(style.render_colored(problem, "red")) for problem in self.problems),
            f"<p><b>{style.escape_text(self.verdict)}</b></p>",
            style.render_note(" ".join(self.notes)),
            self.appendix.render_html() if self.appendix else "",
        ]
        return style.render_output("".join(fragments))

    def render_page(self) -> str:
        title = style.escape_text(self.title)
        head = f'<meta charset="utf-8"><meta name="color-scheme" content="light dark"><title>{title}</title>'
        body = f'<body style="font-family: system-ui, sans-serif; margin: 2em">{self.render_html()}</body>'
        return f'<!DOCTYPE html>\n<html lang="en"><head>{head}</head>{body}</html>'


def _render_preformatted(html: str) -> str:
    """Return `html` in a block that preserves the column of a diagnostic's caret, but wraps long lines."""
    return f'<pre style="white-space: pre-wrap !important">{html}</pre>'
