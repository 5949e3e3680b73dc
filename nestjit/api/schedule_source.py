"""Resolving the `schedule` argument of `jit`, `compare` and `tune`."""

from nestjit.api.module import Module, ScriptSource, as_script
from nestjit.compiler.schedules import NAMED_SCHEDULES
from nestjit.ir.errors import ArgumentError, TransformError

type ScheduleSource = ScriptSource | None
"""One of `NAMED_SCHEDULES`, a script, or `None` for the default."""


def resolve_schedule(module: Module, schedule: ScheduleSource) -> str | Module:
    """Return `schedule` as one of `NAMED_SCHEDULES` or as a parsed script."""
    if schedule is None:
        return "script" if module.has_script else "auto"
    if schedule == "script" and not module.has_script:
        raise TransformError("the schedule is 'script', but the module has no @__transform_main", module.op.location)
    if isinstance(schedule, str) and schedule in NAMED_SCHEDULES:
        return schedule
    if isinstance(schedule, str) and "transform." not in schedule and not schedule.endswith(".mlir"):
        choices = ", ".join(map(repr, NAMED_SCHEDULES))
        raise ArgumentError(f"unknown schedule {schedule[:80]!r}; expected one of {choices}, or a transform script")
    return as_script(schedule)
