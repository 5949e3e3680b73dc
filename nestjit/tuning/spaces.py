"""The search spaces of `tune`."""

import math
import random
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Protocol

from nestjit.analysis.functions import find_function
from nestjit.dialects.traits import Trait, has_trait
from nestjit.ir.core import Op
from nestjit.planner.checkpoint import PlanCheckpoint, select_early_overrides
from nestjit.planner.decisions import Decision, DecisionKey, Setting
from nestjit.script.builder import ScheduleBuilder
from nestjit.script.knobs import Knob
from nestjit.syntax import print_op
from nestjit.target.host import get_host_target
from nestjit.tuning.moves import STRIDES, list_neighbor_orders, step_size

type Point = tuple[Any, ...]
_SIZE_GROUPS = ("tile_sizes", "num_threads")


class SearchSpace(Protocol):
    @property
    def start(self) -> Point: ...

    def build_script(self, point: Point) -> str:
        """Return the transform script of `point`. Raise `NestjitError` if `point` is invalid."""

    def list_neighbors(self, point: Point, rng: random.Random) -> list[Point]:
        """Return the neighbors of `point`, in decreasing order of expected effect."""


@dataclass(frozen=True)
class KnobSpace:
    """A space whose points have one value per knob. `limit` is the upper bound of each size."""

    knobs: Sequence[Knob[Any]]
    format_script: Callable[[Point], str]
    limit: int

    @staticmethod
    def from_schedule(schedule: ScheduleBuilder, limit: int) -> KnobSpace:
        knobs = schedule.knobs
        return KnobSpace(knobs, lambda point: str(schedule.with_values(dict(zip(knobs, point)))), limit)

    @staticmethod
    def from_script(module: Op, limit: int) -> KnobSpace:
        """Make each static tile size in `module` a knob, except zeros, which determine the loop structure."""
        script = _erase_payload(module.clone())
        size_lists = [(op, group) for op in script.walk() for group in _SIZE_GROUPS if op.get_mixed_values(group)]
        size_operands = [
            (op, group, index)
            for op, group in size_lists
            for index, size in enumerate(op.get_mixed_values(group))
            if isinstance(size, int) and size > 0
        ]

        def format_script(point: Point) -> str:
            for (op, group, index), size in zip(size_operands, point):
                op.set_operands(
                    **{group: [*op.get_mixed_values(group)[:index], size, *op.get_mixed_values(group)[index + 1 :]]}
                )
            return print_op(script)

        return KnobSpace(
            [Knob(op.get_mixed_values(group)[index]) for op, group, index in size_operands], format_script, limit
        )

    @property
    def start(self) -> Point:
        return tuple(knob.start for knob in self.knobs)

    def build_script(self, point: Point) -> str:
        return self.format_script(point)

    def list_neighbors(self, point: Point, rng: random.Random) -> list[Point]:
        def step_sizes(indices: Sequence[int], stride: int) -> Point:
            return tuple(
                step_size(value, stride, self.limit) if index in indices else value for index, value in enumerate(point)
            )

        size_indices = [
            index for index, knob in enumerate(self.knobs) if knob.choices is None and type(knob.start) is int
        ]
        choice_moves = [
            (*point[:index], value, *point[index + 1 :])
            for index, knob in enumerate(self.knobs)
            if index not in size_indices
            for value in _list_alternative_values(knob, point[index])
        ]
        rng.shuffle(size_indices)
        rng.shuffle(choice_moves)
        joint_moves = [step_sizes(size_indices, stride) for stride in STRIDES[:2]]
        single_moves = [step_sizes([index], stride) for stride in STRIDES for index in size_indices]
        return [
            *joint_moves,
            *single_moves[: 2 * len(size_indices)],
            *choice_moves,
            *single_moves[2 * len(size_indices) :],
        ]


def _list_alternative_values(knob: Knob[Any], value: Any) -> Sequence[Any]:
    if knob.choices is not None:
        return knob.choices
    return list_neighbor_orders(value) if isinstance(value, tuple) else [not value]


def _erase_payload(module: Op) -> Op:
    for op in reversed(list(module.body)):
        if has_trait(op, Trait.SYMBOL_TABLE):
            _erase_payload(op)
        elif not has_trait(op, Trait.TRANSFORM):
            op.erase()
    return module


class PlanSpace:
    """A space whose points list the overrides of the planner's decisions. `limit` bounds each dynamic size."""

    start: Point = ()

    def __init__(self, module: Op, function: str, limit: int, fastmath: bool = False) -> None:
        self._module, self._function, self._limit, self._fastmath = module, function, limit, fastmath
        self._get_decisions = lru_cache(maxsize=64)(self._run_planner)
        self._get_checkpoint = lru_cache(maxsize=2)(self._create_checkpoint)

    def _create_checkpoint(self, overrides: frozenset[tuple[DecisionKey, Setting]]) -> PlanCheckpoint:
        entry = find_function(self._module.clone(), self._function)
        return PlanCheckpoint(entry, get_host_target(), fuse=True, fastmath=self._fastmath, overrides=dict(overrides))

    def _run_planner(self, point: Point) -> dict[DecisionKey, Decision]:
        _, decisions = self._get_checkpoint(select_early_overrides(overrides := dict(point))).resume(overrides)
        # A changed fusion decision can remove the fusion group that an earlier override refers to.
        applied_overrides = tuple(override for override in point if override[0] not in decisions.ignored_overrides)
        return decisions.records if applied_overrides == point else self._get_decisions(applied_overrides)

    def build_script(self, point: Point) -> str:
        """Return the script of `point`. It lists all tile sizes explicitly, so that users can edit them."""
        options: dict[str, dict[str, Setting]] = {}
        for subject, decision in self._get_decisions(point).items():
            name, setting_name = subject
            is_tiled = setting_name == "tiles" and isinstance(decision.setting, tuple) and any(decision.setting)
            if is_tiled or (subject, decision.setting) in point:
                options.setdefault(name, {})[setting_name] = decision.setting
        return str(ScheduleBuilder().plan(self._function, dict(reversed(options.items()))))

    def list_neighbors(self, point: Point, rng: random.Random) -> list[Point]:
        """Return the neighbors of `point` in a random order, weighted by the estimated cycles of each decision."""
        decisions = self._get_decisions(point)
        ranked = [
            (rng.expovariate(math.sqrt(1 + decision.cycles)), subject, setting)
            for subject, decision in decisions.items()
            for setting in dict.fromkeys(self._generate_alternative_settings(subject, decisions))
            if setting != decision.setting
        ]
        ranked.sort(key=lambda entry: entry[0])
        return [tuple(sorted({**dict(point), subject: setting}.items())) for _, subject, setting in ranked]

    def _generate_alternative_settings(
        self, subject: DecisionKey, decisions: dict[DecisionKey, Decision]
    ) -> Iterator[Setting]:
        name, setting_name = subject
        setting, limits = decisions[subject].setting, [limit or self._limit for limit in decisions[subject].extents]
        if isinstance(setting, bool):
            yield not setting
        elif isinstance(setting, int):
            yield from (1, *(step_size(setting, stride, limits[0]) for stride in STRIDES))
        elif setting_name == "order":
            tile_sizes = decisions[name, "tiles"].setting
            assert isinstance(tile_sizes, tuple)
            untiled_dimensions = tuple(index for index in setting if not tile_sizes[index])
            yield from (
                order + untiled_dimensions
                for order in list_neighbor_orders([index for index in setting if tile_sizes[index]])
            )
        else:
            yield (0,) * len(setting)
            for index, limit in enumerate(limits):
                for size in (step_size(setting[index], stride, limit) for stride in STRIDES):
                    yield (*setting[:index], size % limit, *setting[index + 1 :])
