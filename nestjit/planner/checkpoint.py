"""A module that is ready for tiling, from which each edit of a plan's tile sizes resumes."""

from collections.abc import Mapping
from dataclasses import replace

from nestjit.dialects import Trait, has_trait
from nestjit.ir.core import Op
from nestjit.planner.decisions import DecisionKey, Decisions, Setting
from nestjit.planner.steps import PlanContext, prepare_functions, tile_functions
from nestjit.support.float_environment import use_default_float_environment
from nestjit.target.model import Target


def select_early_overrides(overrides: Mapping[DecisionKey, Setting]) -> frozenset[tuple[DecisionKey, Setting]]:
    """Return the overrides that affect a checkpoint."""
    return frozenset(item for item in overrides.items() if item[0][1] == "inline")


class PlanCheckpoint:
    def __init__(
        self, entry: Op, target: Target, fuse: bool, fastmath: bool, overrides: Mapping[DecisionKey, Setting]
    ) -> None:
        """Take ownership of the module of `entry`."""
        *_, self._module = entry.iter_ancestors()
        self._context = PlanContext(target, Decisions(self._module, overrides), fuse, fastmath)
        self._functions = prepare_functions(entry, self._context)
        self.has_resumed = False

    @use_default_float_environment()
    def resume(self, overrides: Mapping[DecisionKey, Setting]) -> tuple[Op, Decisions]:
        """Return a tiled copy of the module. The early ones of `overrides` must be those of the constructor."""
        self.has_resumed = True
        module, decisions = self._module.clone(), self._context.decisions.copy_with_overrides(overrides)
        copies = dict(zip(_list_functions(self._module), _list_functions(module)))
        tile_functions([copies[each] for each in self._functions], replace(self._context, decisions=decisions))
        return module, decisions


def _list_functions(module: Op) -> list[Op]:
    return [each for op in module.body for each in (_list_functions(op) if has_trait(op, Trait.SYMBOL_TABLE) else [op])]
