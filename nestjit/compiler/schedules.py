"""The first stage of compilation: applying a schedule to a module."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property

from nestjit.analysis.functions import find_function
from nestjit.dialects import verify
from nestjit.ir.core import Op
from nestjit.support.float_environment import use_default_float_environment
from nestjit.support.garbage_collection import pause_gc
from nestjit.support.lru_cache import LruCache
from nestjit.support.pass_manager import is_instrumented, is_reported
from nestjit.target.cost_model import estimate_extent
from nestjit.target.host import get_host_target
lazy from nestjit.planner.checkpoint import PlanCheckpoint, select_early_overrides
lazy from nestjit.planner.decisions import DecisionKey, Setting
lazy from nestjit.planner.plan_pass import PlannerPass, parse_plan_options, warn_about_ignored_overrides
lazy from nestjit.script import apply_script
lazy from nestjit.script.plan_scripts import get_plan_options
lazy from nestjit.transforms.buffer_aliases import resolve_buffer_aliases
lazy from nestjit.transforms.guards import erase_guards, insert_guards

NAMED_SCHEDULES = ("as-written", "script", "unfused", "auto")

type Checkpoints = LruCache[PlanCheckpoint]


@dataclass(frozen=True)
class ScheduledModule:
    copy_guarded_module: Callable[[], Op]
    """Returns a copy of the module after the schedule, with the guards that keep the run-time checks of the input."""
    schedule_name: str
    is_planned: bool = False
    """Whether the planner ran."""
    remarks: tuple[str, ...] = ()
    """The planner's decisions and their reasons."""
    unchanged_module: Op | None = None
    """Under "as-written", the input with buffer aliases resolved."""
    is_edit: bool = False
    """Whether this process has planned the function before, with other tile sizes."""

    @cached_property
    def module(self) -> Op:
        """The module after the schedule, without guards."""
        if self.unchanged_module:
            return self.unchanged_module
        erase_guards(module := self.copy_guarded_module())
        return module


@pause_gc()
@use_default_float_environment()
def apply_schedule(
    module: Op, function_name: str, schedule: str | Op, fastmath: bool = False, checkpoints: Checkpoints | None = None
) -> ScheduledModule:
    """Apply `schedule`, one of `NAMED_SCHEDULES` or a transform script, to a copy of `module`.

    `checkpoints` must serve only this module.
    """
    script, name = (None, schedule) if isinstance(schedule, str) else (schedule, "the given script")
    if schedule in ("auto", "unfused"):
        return _plan_module(module, function_name, name, schedule == "auto", fastmath, {}, checkpoints)
    if script and (options := get_plan_options(script, module, function_name)) is not None:
        fuse, overrides = parse_plan_options(find_function(module, function_name), options)
        return _plan_module(module, function_name, name, fuse, fastmath, overrides, checkpoints)
    original, module = _copy_with_guards(module, function_name)
    if schedule == "as-written":
        return ScheduledModule(module.clone, name, unchanged_module=original)
    planner = PlannerPass(fastmath)
    apply_script(module, script, {planner.NAME: planner})
    verify(module)
    return ScheduledModule(module.clone, name, bool(planner.runs), planner.remarks)


def _copy_with_guards(module: Op, function_name: str) -> tuple[Op, Op]:
    """Return `module` with buffer aliases resolved, and a copy of that with guards."""
    *_, module = resolve_buffer_aliases(find_function(module, function_name)).iter_ancestors()
    insert_guards(find_function(copy := module.clone(), function_name))
    return module, copy


def _plan_module(
    module: Op,
    function_name: str,
    schedule_name: str,
    fuse: bool,
    fastmath: bool,
    overrides: Mapping[DecisionKey, Setting],
    checkpoints: Checkpoints | None,
) -> ScheduledModule:
    target = get_host_target()

    def create_checkpoint() -> PlanCheckpoint:
        _, copy = _copy_with_guards(module, function_name)
        return PlanCheckpoint(find_function(copy, function_name), target, fuse, fastmath, overrides)

    if checkpoints is None or is_instrumented():
        checkpoint = create_checkpoint()
    else:
        key = function_name, fuse, fastmath, select_early_overrides(overrides), target, estimate_extent(None)
        checkpoint = checkpoints.get_or_compute(key, create_checkpoint)
    is_edit = checkpoint.has_resumed
    tiled_module, decisions = checkpoint.resume(overrides)
    warn_about_ignored_overrides(decisions)
    # Lowering consumes the only copy that most functions need.
    unused_copies = {0: tiled_module}
    copy_module = (
        tiled_module.clone if is_reported() else lambda: unused_copies.pop(0, None) or checkpoint.resume(overrides)[0]
    )
    return ScheduledModule(copy_module, schedule_name, True, tuple(dict.fromkeys(decisions.remarks)), is_edit=is_edit)
