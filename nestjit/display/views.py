"""The notebook output of each public object."""

import itertools
from collections.abc import Sequence

from pygments.lexers.asm import GasLexer
from pygments.lexers.python import PythonLexer

from nestjit.display.code import MAX_LINES, render_code, render_diagnostic, render_diff
from nestjit.display.lexers import ExplanationLexer, MlirLexer
from nestjit.display.listing import print_with_source_lines
from nestjit.display.style import (
    escape_text,
    render_badge,
    render_colored,
    render_note,
    render_output,
    render_section,
)
from nestjit.ir.core import Op
lazy from nestjit.display.protocols import CompiledFunctionLike, StepLike
lazy from nestjit.display.table import TextTable
lazy from nestjit.display.tree import render_loop_tree
lazy from nestjit.loop_ir.ast import Program

_MAX_STEPS = 100
_MAX_DIFF_LINES = 3 * MAX_LINES
"""The limit on the total diff lines of all steps of a script."""
_MAX_WARNINGS = 10


def render_module(module: Op) -> str:
    return render_output(_render_listing(module, "print(module)"))


def _render_listing(module: Op, print_command: str) -> str:
    text, source_lines = print_with_source_lines(module)
    return render_code(text, MlirLexer(), print_command, source_lines)


def render_python_source(text: str, print_command: str) -> str:
    return render_output(render_code(text, PythonLexer(), print_command, itertools.count(1)))


def render_script(text: str) -> str:
    return render_output(render_code(text, MlirLexer(), "print(schedule)", itertools.count(1)))


def render_loops(program: Program) -> str:
    return render_output(render_loop_tree(program))


def render_function(compiled: CompiledFunctionLike) -> str:
    """Render each compilation stage, from the scheduled IR to assembly."""
    stages = {
        "IR": _render_listing(compiled.ir.op, "print(f.ir)"),
        "Loops": render_loop_tree(compiled.loops),
        "Python": render_code(compiled.kernel_source, PythonLexer(), "print(f.source)"),
        "Assembly": _render_assembly(compiled),
    }
    sections = (render_section(f"<b>{title}</b>", html, is_open=title == "Loops") for title, html in stages.items())
    return render_output(f"<p><code>{escape_text(repr(compiled)[1:-1])}</code></p>{''.join(sections)}")


def _render_assembly(compiled: CompiledFunctionLike) -> str:
    """Render up to `MAX_LINES` lines of assembly, without directives. Only the displayed kernels are compiled."""
    lines: list[str] = []
    for assembly in compiled.iter_assembly():
        lines += [line for line in assembly.split("\n") if line and not line.startswith(("\t.", ".LCPI"))]
        if len(lines) > MAX_LINES:
            break
    omitted_text = "the rest, and the directives" if len(lines) > MAX_LINES else "the directives too"
    print_command = "print(f.assembly)"
    return render_code("\n".join(lines[:MAX_LINES]), GasLexer(), print_command) + render_note(
        f"{print_command} shows {omitted_text}."
    )


def render_step(step: StepLike) -> str:
    return render_output(_render_step_section(step, "", step.diff, MAX_LINES, "print(step)"))


def render_steps(steps: Sequence[StepLike], summary: str) -> str:
    """Render up to `_MAX_STEPS` steps: the leading ones and the last, which is the one that may have failed."""
    indexed_steps = list(enumerate(steps))
    fragments, remaining_lines = [], _MAX_DIFF_LINES
    for index, step in indexed_steps[: _MAX_STEPS - 1] + indexed_steps[_MAX_STEPS - 1 :][-1:]:
        if index >= _MAX_STEPS:
            fragments.append(render_note(f"print(steps) shows steps {_MAX_STEPS} to {index} too."))
        diff = step.diff
        line_count = min(diff.count("\n") + 1, remaining_lines, MAX_LINES) if diff else 0
        fragments.append(_render_step_section(step, f"{index + 1}. ", diff, line_count, f"print(steps[{index}])"))
        remaining_lines -= line_count
    return render_output("".join(fragments) + render_note(summary))


def _render_step_section(step: StepLike, number_prefix: str, diff: str, max_lines: int, print_command: str) -> str:
    title = [f"{number_prefix}<code><b>{escape_text(step.name.removeprefix('transform.'))}</b></code>"]
    body = [f"<p><code>{render_colored(warning, 'orange')}</code></p>" for warning in step.warnings[:_MAX_WARNINGS]]
    if len(step.warnings) > _MAX_WARNINGS:
        body.append(render_note(f"{print_command} shows all {len(step.warnings):,} warnings."))
    if step.location:
        title.append(render_colored(f"line {step.location.line}", "grey"))
    if step.warnings:
        title.append(render_badge("warning", "orange"))
    if diff:
        signs = [line[:1] for line in diff.split("\n")]
        title += [
            render_badge(f"+{signs.count('+')}", "green"),
            render_badge(f"\N{MINUS SIGN}{signs.count('-')}", "red"),
        ]
        body.append(render_diff(diff, max_lines, print_command))
    if step.error:
        title.append(render_badge("failed", "red"))
        body.append(render_diagnostic(str(step.error)))
    if step.handles:
        title.append(f"→ <code>{escape_text('; '.join(step.handles))}</code>")
    return render_section(" ".join(title), "".join(body) or render_note("The IR did not change."), is_open=bool(body))


def render_profile(summary: TextTable | None, details: TextTable) -> str:
    return render_output(_render_summary(summary, "Each loop nest, in program order", details.render_html()))


def render_explanation(title: str, summary: TextTable | None, details: str) -> str:
    details_html = render_code(details, ExplanationLexer(), "print(f.explain())") if details else ""
    body = _render_summary(summary, "Each decision and loop nest", details_html)
    return render_output(f"<p><code><b>{escape_text(title)}</b></code></p>{body}")


def _render_summary(summary: TextTable | None, details_title: str, details_html: str) -> str:
    """Render the details, collapsed under `summary` if there is one."""
    return summary.render_html() + render_section(escape_text(details_title), details_html) if summary else details_html
