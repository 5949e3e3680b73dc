import io
import sys
import threading
from types import SimpleNamespace

import pytest

import nestjit
from nestjit.backend.loader import load_kernels
from nestjit.display.terminal import render_plain_text
from nestjit.support import progress as progress_module
from nestjit.support.progress import show_progress


class Screen(io.StringIO):
    def __init__(self, is_terminal=True):
        super().__init__()
        self.is_terminal, self.changed = is_terminal, threading.Condition()

    def isatty(self):
        return self.is_terminal

    def write(self, text):
        with self.changed:
            self.changed.notify_all()
            return super().write(text)

    def wait_for_text(self, text, timeout_seconds=30):
        with self.changed:
            return self.changed.wait_for(lambda: text in self.getvalue(), timeout_seconds)


@pytest.fixture
def capture_stderr(monkeypatch):
    def capture_output(is_terminal=True, delay_seconds=0):
        monkeypatch.setenv("TERM", "xterm")
        monkeypatch.setattr(progress_module, "_DELAY_SECONDS", delay_seconds)
        monkeypatch.setattr(sys, "stderr", Screen(is_terminal))
        return sys.stderr

    return capture_output


def test_a_terminal_shows_the_steps_and_gets_its_cursor_back_after_an_error(capture_stderr):
    screen = capture_stderr()
    with pytest.raises(KeyboardInterrupt), show_progress("[/odd]\a", 3) as advance:
        advance()
        assert screen.wait_for_text("1/3")
        raise KeyboardInterrupt
    assert "[/odd]\\x07" in screen.getvalue()
    assert "\x1b[?25h" in screen.getvalue()


@pytest.mark.parametrize(("is_terminal", "delay_seconds"), [(False, 0), (True, 600)])
def test_a_pipe_or_quick_work_shows_nothing(capture_stderr, is_terminal, delay_seconds):
    screen = capture_stderr(is_terminal, delay_seconds)
    with show_progress("Working", 3):
        assert not screen.wait_for_text("Working", 0.2)
    assert screen.getvalue() == ""


def test_a_notebook_shows_the_bar_and_then_blanks_it(capture_stderr, monkeypatch):
    errors, cell, shown = capture_stderr(is_terminal=False), Screen(), []

    def update(content, raw=False):
        shown.append(content)
        cell.write("" if raw else render_plain_text(content))

    display = SimpleNamespace(display=lambda *_, **__: SimpleNamespace(update=update))
    monkeypatch.setitem(sys.modules, "IPython", SimpleNamespace(get_ipython=lambda: SimpleNamespace(kernel=None)))
    monkeypatch.setitem(sys.modules, "IPython.display", display)
    with show_progress("Working", 3):
        assert cell.wait_for_text("0/3")
    assert shown[-1] == {"text/plain": ""}
    assert errors.getvalue() == ""


def test_slow_compiling_shows_a_bar(capture_stderr, monkeypatch):
    screen = capture_stderr()

    def load_after_bar(kernels, on_compiled):
        assert screen.wait_for_text("Compiling @")
        return load_kernels(kernels, on_compiled)

    monkeypatch.setattr("nestjit.compiler.driver.load_kernels", load_after_bar)
    nestjit.jit("example:softmax").compile()
    assert "0/" in screen.getvalue()
