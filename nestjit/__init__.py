"""Tile, fuse and run MLIR programs on NumPy arrays, through Numba."""

from nestjit.ir.errors import (
    ArgumentError,
    ExecutionError,
    NestjitError,
    NestjitWarning,
    ParseError,
    TransformError,
    UnsupportedError,
    VerifyError,
)
from nestjit.support.tbb import preload_tbb
from nestjit.support.version import VERSION

# Lazy, so that rewriting text does not import Numba.
lazy from nestjit.api.compare import Report, Sweep, compare, load_report, sweep
lazy from nestjit.api.examples import example, examples
lazy from nestjit.api.interpret import interpret
lazy from nestjit.api.jit import jit
lazy from nestjit.api.magic import load_ipython_extension
lazy from nestjit.api.module import Module, load, parse
lazy from nestjit.api.pytorch import from_torch
lazy from nestjit.api.schedule import Schedule
lazy from nestjit.api.traced import trace
lazy from nestjit.api.tune import Tuned, tune
lazy from nestjit.script.knobs import Knob

__all__ = [
    "ArgumentError",
    "ExecutionError",
    "Knob",
    "Module",
    "NestjitError",
    "NestjitWarning",
    "ParseError",
    "Report",
    "Schedule",
    "Sweep",
    "TransformError",
    "Tuned",
    "UnsupportedError",
    "VerifyError",
    "compare",
    "example",
    "examples",
    "from_torch",
    "interpret",
    "jit",
    "load",
    "load_ipython_extension",
    "load_report",
    "parse",
    "sweep",
    "trace",
    "tune",
]
__version__ = VERSION

preload_tbb()
