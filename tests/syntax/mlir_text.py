"""Helpers for tests that read MLIR text."""

import shutil
import subprocess
from pathlib import Path

import pytest

import nestjit

PROGRAMS = sorted(Path(__file__).with_name("programs").glob("*.mlir"))
"""Programs that cover every syntax form, as nestjit prints them."""

requires_llvm = pytest.mark.skipif(not shutil.which("mlir-opt-22"), reason="needs mlir-opt-22")


def run_mlir_opt(text, *flags):
    process = subprocess.run(
        ["mlir-opt-22", "--allow-unregistered-dialect", *flags], input=text, capture_output=True, text=True
    )
    assert process.returncode == 0, process.stderr
    return process.stdout


def wrap_in_function(body, arguments=""):
    return f"func.func @f({arguments}) {{\n{body}\nreturn\n}}"


def wrap_in_sequence(body):
    return f"transform.named_sequence @s(%x: !H) {{\n{body}\n}}".replace("!H", "!transform.any_op")


def parse_body_ops(text):
    """Return the ops of the first function or sequence in `text`, without its terminator."""
    return nestjit.parse(text, allow_unregistered=True).op.body.first.body.without_terminator()


def get_parse_error(error_class, text, **options):
    with pytest.raises(error_class) as exception_info:
        nestjit.parse(text, **options)
    return exception_info.value
