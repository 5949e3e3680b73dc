"""Loop nests as a collapsible tree, with badges for parallel loops, vectorized loops and allocations."""

from collections.abc import Iterator, Sequence
from itertools import groupby

from rich import filesize

from nestjit.display.code import MAX_LINES, highlight_lines, render_line, render_truncation_note, truncate_line
from nestjit.display.lexers import LoopsLexer
from nestjit.display.style import escape_text, render_badge, render_colored
from nestjit.ir.index import product
from nestjit.loop_ir import ast
from nestjit.loop_ir.printer import Line, build_outline, format_origin
from nestjit.loop_ir.walk import find_nodes, walk
from nestjit.loop_opt.explain import format_vectorization

_MAX_EXPANDED_LINES = 24


def render_loop_tree(program: ast.Program) -> str:
    roots = build_outline(program)
    line_count = _count_lines(roots)
    renderer = _TreeRenderer(line_count)
    html = renderer.render_lines(roots, is_in_parallel_loop=False)
    truncation_note = render_truncation_note(line_count - renderer.rendered_count, "print(f.loops)")
    return f'<div class="nj-tree">{html}</div>{truncation_note}'


class _TreeRenderer:
    """Renders an outline of `line_count` lines.

    The loops of each op start collapsed above `_MAX_EXPANDED_LINES` lines. Above `MAX_LINES` they are omitted, so that
    more ops fit.
    """

    def __init__(self, line_count: int) -> None:
        self._expands_ops, self._includes_op_bodies = line_count <= _MAX_EXPANDED_LINES, line_count <= MAX_LINES
        self._lexer = LoopsLexer()
        self.rendered_count = 0

    def render_lines(self, lines: Sequence[Line], is_in_parallel_loop: bool) -> str:
        fragments = []
        for is_branch, group in groupby(lines, self._is_branch):
            visible_lines = (line for line in group if self.rendered_count < MAX_LINES)
            if is_branch:
                fragments += [self._render_branch(line, is_in_parallel_loop) for line in visible_lines]
            elif leaves := [render_line(self._render_label(line, is_in_parallel_loop)) for line in visible_lines]:
                fragments.append(f"<pre>{''.join(leaves)}</pre>")
        return "".join(fragments)

    def _is_branch(self, line: Line) -> bool:
        return bool(line.children) and (self._includes_op_bodies or not isinstance(line.statement, ast.Section))

    def _render_branch(self, line: Line, is_in_parallel_loop: bool) -> str:
        label = self._render_label(line, is_in_parallel_loop)
        is_open = self._expands_ops or not isinstance(line.statement, ast.Section)
        children_html = self.render_lines(
            line.children, is_in_parallel_loop or isinstance(line.statement, ast.ParallelFor)
        )
        return (
            f"<details{' open' * is_open}><summary><code>{label}</code></summary><div>{children_html}</div></details>"
        )

    def _render_label(self, line: Line, is_in_parallel_loop: bool) -> str:
        self.rendered_count += 1
        if isinstance(line.statement, ast.Section):
            text = f"<b>{escape_text(format_origin(line.statement.origin))}</b>"
        else:
            text = highlight_lines(truncate_line(line.text), self._lexer)[0]
        return " ".join([text, *_render_badges(line, is_in_parallel_loop)])


def _render_badges(line: Line, is_in_parallel_loop: bool) -> Iterator[str]:
    match line.statement:
        case ast.ParallelFor():
            yield render_badge("parallel", "blue")
        case ast.Allocate(_, element, sizes):
            yield render_badge("scratch" if is_in_parallel_loop else "temporary", "orange")
            if (element_count := product(sizes).constant) is not None:
                size_text = filesize.decimal(element_count * ast.VectorType(element).element_bytes)
                yield render_colored(f"{size_text} for each thread" if is_in_parallel_loop else size_text, "grey")
        case ast.Section() as section:
            if _find_widest_vector(section):
                yield render_badge("vector", "green")
            yield render_colored(format_vectorization(section), "grey")
        case ast.For(body=body) if not find_nodes(body, ast.For) and (vector_type := _find_widest_vector(body)):
            yield render_badge(f"vector {vector_type}", "green")


def _find_widest_vector(node: object) -> ast.VectorType | None:
    """Return the largest vector type that `node` loads, stores or computes, or None if all are scalars."""
    types = [child.type for child in walk(node) if isinstance(child, ast.Access | ast.Apply)]
    return max(
        (vector_type for vector_type in types if vector_type.row_count * vector_type.lane_count > 1),
        key=lambda candidate: candidate.row_count * candidate.lane_count,
        default=None,
    )


def _count_lines(lines: Sequence[Line]) -> int:
    return sum(1 + _count_lines(line.children) for line in lines)
