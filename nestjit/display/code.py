"""Rendering highlighted code and diffs of bounded size."""

from collections.abc import Iterable
from functools import cache
from itertools import groupby, repeat

from pygments.lexer import Lexer
from pygments.token import Comment, Keyword, Name, Number, String, _TokenType

from nestjit.display.lexers import MlirLexer
from nestjit.display.style import Color, escape_text, render_colored, render_note

MAX_LINES = 600
_MAX_LINE_LENGTH = 600
_COLORS: dict[_TokenType, Color] = {
    Comment: "grey",
    Keyword: "red",
    Keyword.Type: "teal",
    Name.Attribute: "grey",
    Name.Builtin: "teal",
    Name.Decorator: "purple",
    Name.Function: "purple",
    Name.Label: "orange",
    Name.Variable: "blue",
    Number: "orange",
    String: "green",
}
_DIFF_TAGS = {"+": "ins", "-": "del"}


def render_code(text: str, lexer: Lexer, print_command: str, line_numbers: Iterable[int | None] | None = None) -> str:
    """Render up to `MAX_LINES` lines of `text`. `print_command` is the Python call that prints all lines.

    `line_numbers` has the number to show beside each line, or None for a line without one.
    """
    lines = text.rstrip("\n").split("\n")
    visible_lines = [truncate_line(line).expandtabs(8) for line in lines[:MAX_LINES]]
    lines_html = zip(visible_lines, highlight_lines("\n".join(visible_lines), lexer), line_numbers or repeat(None))
    html = render_code_block(
        (render_line(html, _count_indentation(line), number=number) for line, html, number in lines_html),
        is_numbered=line_numbers is not None,
    )
    return html + render_truncation_note(len(lines) - len(visible_lines), print_command)


def render_diff(diff: str, max_lines: int, print_command: str) -> str:
    """Render up to `max_lines` lines of a unified diff of MLIR. The signs are kept for colorblind readers."""
    lines, lexer = diff.split("\n"), MlirLexer()

    def render_diff_line(line: str) -> str:
        if line.startswith("@@"):
            return "" if line.startswith("@@ -1,") else render_line(render_colored("⋮", "grey"))
        sign, text = line[:1], truncate_line(line[1:])
        return render_line(
            f"{sign} {highlight_lines(text, lexer)[0]}", 2 + _count_indentation(text), _DIFF_TAGS.get(sign, "span")
        )

    return (render_code_block(map(render_diff_line, lines[:max_lines])) if max_lines else "") + render_truncation_note(
        len(lines) - max_lines, print_command
    )


def render_diagnostic(text: str) -> str:
    """Render the diagnostic `text`. Its lines do not wrap, so that the caret stays in its column."""
    headline, *context_lines = map(truncate_line, text.split("\n"))
    return render_code_block([render_line(render_colored(headline, "red")), escape_text("\n".join(context_lines))])


def highlight_lines(text: str, lexer: Lexer) -> list[str]:
    """Return the highlighted HTML of each line of `text`."""
    lines = [""]
    for color, tokens in groupby(lexer.get_tokens_unprocessed(f"{text}\n"), lambda token: _get_token_color(token[1])):
        fragments = "".join(token[2] for token in tokens).split("\n")
        first_fragment, *remaining_fragments = (
            render_colored(fragment, color) if color and fragment else escape_text(fragment) for fragment in fragments
        )
        lines[-1] += first_fragment
        lines += remaining_fragments
    return lines[:-1]


def render_line(html: str, indentation: int = 0, tag: str = "span", number: int | None = None) -> str:
    """The style sheet draws `number`, so that copied text does not include it."""
    properties = [f"--nj-indent: {indentation}ch"] * bool(indentation) + [f"--nj-number: '{number}'"] * bool(number)
    style = f' style="{"; ".join(properties)}"' if properties else ""
    return f'<{tag} class="nj-line"{style}>{html}\n</{tag}>'


def render_code_block(lines_html: Iterable[str], is_numbered: bool = False) -> str:
    return f'<div class="nj-code{" nj-numbered" * is_numbered}"><pre>{"".join(lines_html)}</pre></div>'


def render_truncation_note(omitted_count: int, print_command: str) -> str:
    return (
        render_note(f"{omitted_count:,} more line{'s' * (omitted_count > 1)}; {print_command} shows them.")
        if omitted_count > 0
        else ""
    )


@cache
def _get_token_color(token_type: _TokenType) -> Color | None:
    return _COLORS.get(token_type) or (_get_token_color(token_type.parent) if token_type.parent else None)


def truncate_line(line: str) -> str:
    return (
        line if len(line) <= _MAX_LINE_LENGTH else f"{line[:_MAX_LINE_LENGTH]}… {len(line) - _MAX_LINE_LENGTH:,} more …"
    )


def _count_indentation(line: str) -> int:
    return len(line) - len(line.lstrip(" "))
