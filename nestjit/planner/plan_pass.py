"""The planner as a registered pass, so that a script can run it and override its decisions."""

import warnings
from collections.abc import Iterator, Mapping
from typing import NoReturn

from nestjit.ir.attributes import Attribute, Dictionary, IntegerAttr
from nestjit.ir.core import Op
from nestjit.ir.errors import NestjitWarning, TransformError
from nestjit.planner.decisions import SETTING_TYPES, DecisionKey, Decisions, Setting
from nestjit.syntax.formatter import AttributeFormatter
from nestjit.transforms.passes import PLAN_PASS_NAME
lazy from nestjit.planner.steps import plan_function
lazy from nestjit.target.host import get_host_target

_TYPE_DESCRIPTIONS = {bool: "true or false", int: "a non-negative integer", tuple: "a list of non-negative integers"}


class PlannerPass:
    """The options are `fuse`, and a dictionary of overrides for each op: `"linalg.matmul#0" = {tiles = [96, 64]}`."""

    NAME = PLAN_PASS_NAME

    def __init__(self, fastmath: bool = False) -> None:
        self._fastmath = fastmath
        self.runs: list[Decisions] = []

    @property
    def remarks(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(remark for decisions in self.runs for remark in decisions.remarks))

    def __call__(self, function: Op, options: Dictionary) -> None:
        self.run(function, *parse_plan_options(function, options))
        warn_about_ignored_overrides(self.runs[-1])

    def run(self, function: Op, fuse: bool, overrides: Mapping[DecisionKey, Setting] | None = None) -> None:
        if function.name != "func.func" or function.body.is_empty:
            _raise_error(function, "expected a func.func with a body")
        *_, root = function, *function.iter_ancestors()
        self.runs.append(Decisions(root, overrides))
        plan_function(function, get_host_target(), self.runs[-1], fuse=fuse, fastmath=self._fastmath)


def parse_plan_options(function: Op, options: Dictionary) -> tuple[bool, dict[DecisionKey, Setting]]:
    """Return the option `fuse` and the overrides."""
    entries = dict(options.entries)
    fuse = entries.pop("fuse", True)
    if not isinstance(fuse, bool):
        _raise_error(function, f"expected true or false for the option fuse, got {_format_attribute(fuse)}")
    return fuse, dict(_parse_overrides(function, entries))


def warn_about_ignored_overrides(decisions: Decisions) -> None:
    for op_name, setting_name in decisions.ignored_overrides:
        message = f"ignored the {setting_name} setting of {op_name}, which does not fit the plan"
        warnings.warn(NestjitWarning(message), stacklevel=1)


def _raise_error(function: Op, reason: str) -> NoReturn:
    raise TransformError(f"{function.name}: {reason}", function.location)


def _format_attribute(attribute: Attribute) -> str:
    return AttributeFormatter(False).format_attribute(attribute, True)


def _parse_overrides(function: Op, options: Mapping[str, Attribute]) -> Iterator[tuple[DecisionKey, Setting]]:
    for op_name, settings in options.items():
        if not isinstance(settings, Dictionary):
            expected = "a dictionary such as {tiles = [32, 0]}"
            _raise_error(function, f"expected {expected} for the option {op_name}, got {_format_attribute(settings)}")
        for setting_name, attribute in settings.entries:
            if setting_name not in SETTING_TYPES:
                expected = ", ".join(SETTING_TYPES)
                _raise_error(function, f"unknown setting {setting_name} of {op_name}; expected one of {expected}")
            setting = _parse_setting(attribute)
            if setting is None or type(setting) is not SETTING_TYPES[setting_name]:
                expected = _TYPE_DESCRIPTIONS[SETTING_TYPES[setting_name]]
            elif setting_name == "order" and isinstance(setting, tuple) and sorted(setting) != [*range(len(setting))]:
                expected = "a permutation"
            else:
                yield (op_name, setting_name), setting
                continue
            actual = _format_attribute(attribute)
            _raise_error(function, f"expected {expected} for the {setting_name} setting of {op_name}, got {actual}")


def _parse_setting(attribute: Attribute) -> Setting | None:
    """Return the value of a boolean, a non-negative integer or a list of those integers, and otherwise None."""
    if isinstance(attribute, bool):
        return attribute
    elements = attribute if isinstance(attribute, tuple) else (attribute,)
    integers = tuple(element.value for element in elements if isinstance(element, IntegerAttr) and element.value >= 0)
    if len(integers) != len(elements):
        return None
    return integers if isinstance(attribute, tuple) else integers[0]
