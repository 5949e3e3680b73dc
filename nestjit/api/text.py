"""Strings that display as formatted text in a notebook."""

from collections.abc import Callable
from typing import Any, Self

lazy from nestjit.display.views import render_python_source


class FormattedText(str):
    """A `str` that a notebook renders as HTML, and IPython prints unescaped. It pickles and copies as a plain `str`."""

    _render_html: Callable[[], str]

    @classmethod
    def create(cls, text: str, render_html: Callable[[], str]) -> Self:
        formatted = cls(text)
        formatted._render_html = render_html
        return formatted

    def _repr_html_(self) -> str:
        return self._render_html()

    def _repr_pretty_(self, printer: Any, is_cycle: bool) -> None:
        printer.text(str(self))

    def __reduce__(self) -> tuple[type[str], tuple[str]]:
        return str, (str(self),)


def wrap_python_source(text: str, attribute_name: str) -> str:
    return FormattedText.create(text, lambda: render_python_source(text, f"print(f.{attribute_name})"))
