"""A progress bar for slow work in a terminal or a notebook."""

import contextlib
import sys
import threading
from collections.abc import Callable, Iterator
from typing import Any, Protocol

lazy from rich.console import Console
lazy from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn

from nestjit.support.text import escape_control_characters

_DELAY_SECONDS = 1.0
_REFRESH_SECONDS = 0.1
_EMPTY_OUTPUT = {"text/plain": ""}
_display_lock = threading.Lock()


class Advance(Protocol):
    def __call__(self, steps: int = 1, description: str | None = None) -> None:
        """Add `steps` completed steps, and optionally replace the description."""


@contextlib.contextmanager
def show_progress(description: str, steps: int | None = None) -> Iterator[Advance]:
    """Show a bar from one second after entry until exit. A nested call shows none."""
    shell, bar = _get_notebook_shell(), _ProgressBar(description, steps)
    is_interactive = shell is not None or (sys.stderr and sys.stderr.isatty())
    if not is_interactive or not _display_lock.acquire(blocking=False):
        yield bar.advance
        return
    thread = threading.Thread(target=bar.run_display_loop, args=(shell,), name="nestjit-progress", daemon=True)
    thread.start()
    try:
        yield bar.advance
    finally:
        bar.finished_event.set()
        _display_lock.release()
        thread.join()


def _get_notebook_shell() -> Any:
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    return shell if hasattr(shell, "kernel") else None


class _ProgressBar:
    """Rendered on a thread of its own, since one step can take seconds."""

    def __init__(self, description: str, steps: int | None) -> None:
        self._description, self._total_steps, self._completed_steps = escape_control_characters(description), steps, 0
        self.finished_event = threading.Event()

    def advance(self, steps: int = 1, description: str | None = None) -> None:
        self._completed_steps += steps
        self._description = self._description if description is None else escape_control_characters(description)

    def run_display_loop(self, shell: Any) -> None:
        if self.finished_event.wait(_DELAY_SECONDS):
            return
        display = Progress(
            TextColumn("{task.description}", markup=False),
            BarColumn(),
            *([MofNCompleteColumn()] if self._total_steps else []),
            console=Console(stderr=True, force_jupyter=False),
            auto_refresh=False,
            transient=True,
            redirect_stdout=False,
            redirect_stderr=False,
        )
        task = display.add_task(self._description, total=self._total_steps)
        with _open_terminal_display(display) if shell is None else _open_notebook_display(display) as refresh_display:
            while not self.finished_event.is_set():
                display.update(task, completed=self._completed_steps, description=self._description)
                refresh_display()
                self.finished_event.wait(_REFRESH_SECONDS)


@contextlib.contextmanager
def _open_terminal_display(display: Progress) -> Iterator[Callable[[], None]]:
    with display:
        yield display.refresh


@contextlib.contextmanager
def _open_notebook_display(display: Progress) -> Iterator[Callable[[], None]]:
    """rich would need ipywidgets for this, which a notebook may not have."""
    output = sys.modules["IPython.display"].display(_EMPTY_OUTPUT, raw=True, display_id=True)
    try:
        yield lambda: output.update(display.make_tasks_table(display.tasks))
    finally:
        output.update(_EMPTY_OUTPUT, raw=True)
