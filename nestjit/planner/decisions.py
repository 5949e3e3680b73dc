"""The record of the planner's decisions for each op, and the overrides that a script supplies."""

from collections import Counter
from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import dataclass, replace

from nestjit.dialects import Trait, has_trait
from nestjit.ir.core import Op
from nestjit.ir.errors import OpId

type Setting = bool | int | tuple[int, ...]
type DecisionKey = tuple[str, str]
"""An op's name, such as `linalg.matmul#0` for the module's first matmul, and a key of `SETTING_TYPES`."""

SETTING_TYPES: dict[str, type] = {
    "inline": bool,  # whether the op is inlined into the bodies of its consumers
    "share": bool,  # whether the op is fused into the parallel loop of its consumer
    "parts": int,  # the number of partial reductions
    "tiles": tuple,  # for the root of a fusion group, the tile size for each dimension of its result, or 0
    "order": tuple,  # the permutation of those dimensions, outermost first
}


@dataclass(frozen=True)
class Decision:
    setting: Setting
    cycles: float
    """The estimated cycles of the ops that the decision affects."""
    extents: tuple[int | None, ...] = ()
    """For each size in `setting`, the extent of its loop, or None if that is dynamic."""


class Decisions:
    """`overrides` replace the planner's own settings. They affect speed, but not legality."""

    def __init__(self, root: Op, overrides: Mapping[DecisionKey, Setting] | None = None) -> None:
        self.overrides = dict(overrides or {})
        self.records: dict[DecisionKey, Decision] = {}
        self.remarks: list[str] = []
        """The decisions and their reasons, as `explain()` prints them."""
        self.channel_dims: dict[OpId, int] = {}
        """For each op whose result is stored channels-last, the dimension that was moved to the end."""
        self._op_names: dict[OpId | None, str] = {}
        self._group_counts = Counter[str]()
        op_counts = Counter[str]()
        for op in root.walk():
            if op.location and not has_trait(op, Trait.TRANSFORM):
                # Earlier rewrites may have derived several ops from one, and each needs a unique id.
                op_id = (op.id or OpId(op.name, 0))._replace(number=len(self._op_names))
                op.location = replace(op.location, op_id=op_id)
                self._op_names[op.id] = f"{op.name}#{op_counts[op.name]}"
                op_counts[op.name] += 1

    def copy_with_overrides(self, overrides: Mapping[DecisionKey, Setting]) -> Decisions:
        decisions = copy(self)
        vars(decisions).update((name, copy(container)) for name, container in vars(self).items())
        decisions.overrides = dict(overrides)
        return decisions

    def _get_op_name(self, op: Op) -> str:
        return self._op_names.get(op.id, op.name)

    def assign_group_name(self, root: Op) -> str:
        """Return a unique name for the group of `root`. If one op yields several, all but the last get a suffix."""
        name = self._get_op_name(root)
        self._group_counts[name] += 1
        return name if self._group_counts[name] == 1 else f"{name}/{self._group_counts[name]}"

    def get_source_order(self, op: Op, loops: Sequence[int]) -> list[int]:
        """Return `loops`, one for each dimension of the result of `op`, in the order that the source program has."""
        dim = self.channel_dims.get(op.id) if op.id else None
        return list(loops) if dim is None or not loops else [*loops[:-1][:dim], loops[-1], *loops[:-1][dim:]]

    def decide_fusion(self, op: Op, setting_name: str, rejection: str | None, cycles: float) -> str | None:
        """Record a fusion decision, and return why `op` is not fused, or None. An override replaces `rejection`."""
        subject = self._get_op_name(op), setting_name
        if subject in self.overrides:
            rejection = None if self.overrides[subject] else f"the schedule sets {setting_name} = false"
        self.records[subject] = Decision(rejection is None, cycles)
        return rejection

    def get_list_override(self, op_name: str, setting_name: str, length: int) -> tuple[int, ...] | None:
        """Return the override of a list-valued setting, if there is one with `length` entries."""
        setting = self.overrides.get((op_name, setting_name))
        return setting if isinstance(setting, tuple) and len(setting) == length else None

    @property
    def ignored_overrides(self) -> list[DecisionKey]:
        """The overrides that were not applied."""
        return [
            subject
            for subject, setting in self.overrides.items()
            if subject not in self.records or self.records[subject].setting != setting
        ]


def format_op(op: Op) -> str:
    """Return the name and line of the source op from which `op` derives, for a remark."""
    name = op.id.name if op.id else op.name
    return f"{name} (line {op.location.line})" if op.location else name
