"""Rewriting a function into the form that the interpreter, the schedules and lowering assume.

That form has structured control flow, direct calls and ranked types only.
"""

from nestjit.transforms.legalize.driver import legalize_function, legalize_module
lazy from nestjit.transforms.legalize.control_flow import lift_control_flow

__all__ = ["legalize_function", "legalize_module", "lift_control_flow"]
