"""The host properties and package versions that a timing depends on."""

import contextlib
import platform
import re
from importlib import metadata
from pathlib import Path
from typing import Any

lazy from llvmlite import binding

from nestjit.support.version import VERSION
lazy from nestjit.runtime.threading_layer import resolve_thread_count
lazy from nestjit.target.host import count_available_cpus


def describe_environment(thread_count: int | None) -> dict[str, Any]:
    versions = {package: metadata.version(package) for package in ("numba", "llvmlite", "numpy")}
    return {
        "cpu": _read_cpu_name(),
        "threads": resolve_thread_count(thread_count),
        "cores": count_available_cpus(),
        "system": f"{platform.system()} {platform.machine()}",
        "versions": {"python": platform.python_version(), "nestjit": VERSION, **versions},
    }


def _read_cpu_name() -> str:
    with contextlib.suppress(OSError):
        if match := re.search(r"^model name\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE):
            return match[1]
    return str(binding.get_host_cpu_name())
