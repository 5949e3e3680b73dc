"""Utilities for all charts: figure creation, colors, text and saving."""

import base64
import io
import os
import re
import textwrap
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.colors import to_hex
from matplotlib.figure import Figure
from matplotlib.ticker import Formatter, LogLocator, NullFormatter

from nestjit.display.style import render_output
from nestjit.ir.errors import ArgumentError
from nestjit.support.text import escape_control_characters
from nestjit.syntax.output_files import open_output_file

GRAY, SLOWER_COLOR, MISMATCH_COLOR = "#6b7280", "#c3cdd6", "#d62728"
_COLORS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#7f5539", "#333333")
"""A colorblind-safe palette. Red is reserved for mismatches."""
_MARKERS = "os^Dv"
_WIDTH_INCHES, _MARGIN_INCHES, _DPI = 7.5, 0.08, 200
_TITLE_COLUMNS, _MAX_NAME_LENGTH = 88, 40
_SVG_EXTRAS = re.compile(r"\A.*?(?=<svg)|<!--.*?-->|<(metadata|style)\b.*?</\1>", re.DOTALL)
"""Inline, the style element would apply to the whole page. The comments hold the text of the labels."""
_SVG_COLOR = re.compile(r"(?<=: )#[0-9a-f]{6}\b")


def get_foreground_color() -> str:
    return to_hex(matplotlib.rcParams["text.color"])


def get_background_color() -> str:
    return to_hex(matplotlib.rcParams["figure.facecolor"])


class Chart(Figure):
    """A figure that displays in a notebook without pyplot, which would retain it and may require a display."""

    def _repr_png_(self) -> tuple[bytes, dict[str, int]]:
        stream = io.BytesIO()
        self.savefig(stream, format="png")
        return stream.getvalue(), {"width": round(96 * self.get_figwidth())}

    def _repr_html_(self) -> str:
        """Return an inline SVG that is transparent and drawn in the page's text color, so that it suits any theme."""
        stream, (png, metadata) = io.StringIO(), self._repr_png_()
        with matplotlib.rc_context({"svg.fonttype": "path"}):
            self.savefig(stream, format="svg", transparent=True)
        colors = {
            get_foreground_color(): "currentColor",
            get_background_color(): "none",
            _COLORS[-1]: "currentColor",
            GRAY: "color-mix(in srgb, currentColor 60%, transparent)",
            SLOWER_COLOR: "color-mix(in srgb, currentColor 25%, transparent)",
        }
        svg = _SVG_EXTRAS.sub("", stream.getvalue())
        svg = _SVG_COLOR.sub(lambda match: colors.get(match[0], match[0]), svg)
        image = f'<img width="{metadata["width"]}" src="data:image/png;base64,{base64.b64encode(png).decode()}">'
        return render_output(f'<div class="nj-chart">{svg}{image}</div>')

    def add_legend(self, entries: Sequence[tuple[Artist, str]]) -> None:
        handles, labels = zip(*entries)
        self.axes[0].legend(handles, labels, loc="upper left", bbox_to_anchor=(1.01, 1), frameon=False)


def create_chart(title: str, caption: str, height_inches: float) -> tuple[Chart, Axes]:
    """Return an empty chart and its axes. `title` states the result, and `caption` the function and the host."""
    chart = Chart(figsize=(_WIDTH_INCHES, height_inches), dpi=_DPI)
    chart.set_layout_engine("constrained", w_pad=_MARGIN_INCHES, h_pad=_MARGIN_INCHES)
    chart.suptitle(_wrap_text(title, _TITLE_COLUMNS), fontsize="medium", x=0.01, ha="left", parse_math=False)
    chart.supxlabel(_wrap_text(caption, 120), fontsize="x-small", color=GRAY, x=0.01, ha="left", parse_math=False)
    axes = chart.subplots()
    axes.spines[["top", "right"]].set_visible(False)
    axes.set_axisbelow(True)
    return chart, axes


def _wrap_text(text: str, column_count: int) -> str:
    return textwrap.fill(
        escape_control_characters(text), column_count, max_lines=3, placeholder=" ...", break_on_hyphens=False
    )


def format_variant_name(name: str) -> str:
    """Return `name` truncated to `_MAX_NAME_LENGTH` characters, and escaped so that it is not parsed as mathtext."""
    name = name if len(name) <= _MAX_NAME_LENGTH else f"...{name[3 - _MAX_NAME_LENGTH :]}"
    return escape_control_characters(name).replace("$", r"\$")


def get_series_style(index: int) -> dict[str, Any]:
    return {"color": _COLORS[index % len(_COLORS)], "marker": _MARKERS[index % len(_MARKERS)], "markersize": 5}


def label_log_axis(axis: Axis, formatter: Formatter) -> None:
    """Label `axis` with `formatter`. A short range also gets ticks at 2 and 5, since it may span no power of ten."""
    low, high = axis.get_view_interval()
    axis.set_major_locator(LogLocator(subs=(1, 2, 5) if high < 300 * low else (1,)))
    axis.set_major_formatter(formatter)
    axis.set_minor_formatter(NullFormatter())


def save_figure(figure: Figure, path: str | os.PathLike[str] | None) -> Figure:
    if path is not None:
        format_ = Path(path).suffix[1:].lower() or "png"
        if format_ not in figure.canvas.get_supported_filetypes():
            raise ArgumentError(f"expected an image suffix such as .png or .svg, got {os.fspath(path)!r}")
        with open_output_file(path) as stream:
            figure.savefig(stream, format=format_)
    return figure
