"""Running test code in a process of its own."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

REPOSITORY_ROOT = Path(__file__).parent.parent


def run_python(source, *arguments, options=(), timeout_seconds=300, **environment):
    """Run `source` with extra `environment` variables, assert that it succeeds silently, and return its output."""
    process = subprocess.run(
        [sys.executable, *options, "-W", "ignore::DeprecationWarning", "-c", textwrap.dedent(source), *arguments],
        env=os.environ | {name: str(value) for name, value in environment.items()},
        cwd=REPOSITORY_ROOT,
        capture_output=True,
        text=True,
        timeout=timeout_seconds,
    )
    assert (process.returncode, process.stderr) == (0, "")
    return process.stdout.strip()
