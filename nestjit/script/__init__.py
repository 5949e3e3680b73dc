"""The interpreter of MLIR's transform dialect. Importing a module of steps registers them in `STEPS`."""

from nestjit.script import (
    bufferization_steps,
    control_steps,
    fusion_steps,
    handle_steps,
    layout_steps,
    loop_steps,
    matcher_steps,
    pass_steps,
    pattern_steps,
    structured_steps,
    tiling_steps,
    vector_steps,
)
from nestjit.script.interpreter import apply_script, find_entry_point

__all__ = ["apply_script", "find_entry_point"]

_STEP_MODULES = (
    bufferization_steps,
    control_steps,
    fusion_steps,
    handle_steps,
    layout_steps,
    loop_steps,
    matcher_steps,
    pass_steps,
    pattern_steps,
    structured_steps,
    tiling_steps,
    vector_steps,
)
"""Importing these registers their steps. The reference forces the import under `-X lazy_imports=all`."""
