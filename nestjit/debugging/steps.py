"""`module.steps(script)`: recording the effect of each step of a transform script."""

import warnings
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import overload

from nestjit.dialects import verify
from nestjit.display.listing import StableNamePrinter
from nestjit.ir.core import Op, Value
from nestjit.ir.errors import Location, NestjitError, NestjitWarning
from nestjit.planner.plan_pass import PlannerPass
from nestjit.script import apply_script
from nestjit.script.diagnostics import format_op_reference
from nestjit.script.handles import PayloadItem
from nestjit.script.steps import StepResults
from nestjit.support.diffs import compute_unified_diff
from nestjit.support.text import escape_control_characters
from nestjit.transforms.passes import PLAN_PASS_NAME
lazy from nestjit.display.views import render_step, render_steps

_SEQUENCE_OPS = ("transform.sequence", "transform.include")
"""These ops are recorded as the steps that they run. Any other op is one step, including its nested ops."""
_MAX_LISTED_ITEMS = 4


@dataclass(frozen=True, repr=False)
class Step[Snapshot]:
    """The record of one executed transform op."""

    name: str
    location: Location | None
    before: Snapshot
    after: Snapshot
    """The module after the step. It equals `before` if the step ended the script with an error."""
    handles: tuple[str, ...]
    """A description of the payload of each result handle."""
    warnings: tuple[str, ...]
    error: NestjitError | None
    _texts: tuple[str, str] = field(compare=False)

    @property
    def changed(self) -> bool:
        return self._texts[0] != self._texts[1]

    @property
    def diff(self) -> str:
        """A unified diff of the IR. Values keep their names across steps, and large constants are elided."""
        before, after = (text.rstrip("\n").split("\n") for text in self._texts)
        return "\n".join(compute_unified_diff(before, after)) if self.changed else ""

    @property
    def title(self) -> str:
        return f"{self.name} (line {self.location.line})" if self.location else self.name

    def __repr__(self) -> str:
        effect_lines = [self.diff] if self.changed else []
        if self.error:
            effect_lines.append(str(self.error))
        details = "\n".join([*self.handles, *self.warnings, *effect_lines] or ["no change"])
        return "\n".join([self.title, *(f"  {escape_control_characters(line)}" for line in details.split("\n"))])

    def _repr_html_(self) -> str:
        return render_step(self)


@dataclass(frozen=True, repr=False)
class Steps[Snapshot](Sequence[Step[Snapshot]]):
    """The steps that ran, in order."""

    _steps: tuple[Step[Snapshot], ...]
    module: Snapshot
    """The script's result, or the module before the step that stopped it."""
    error: NestjitError | None
    """The error that `transform` would have raised. It is also the error of the last step."""

    @overload
    def __getitem__(self, index: int) -> Step[Snapshot]: ...
    @overload
    def __getitem__(self, index: slice) -> Sequence[Step[Snapshot]]: ...
    def __getitem__(self, index: int | slice) -> Step[Snapshot] | Sequence[Step[Snapshot]]:
        return self._steps[index]

    def __len__(self) -> int:
        return len(self._steps)

    @property
    def summary(self) -> str:
        if self.error:
            return f"The script stopped at step {len(self)}."
        changed_count = sum(step.changed for step in self)
        return f"The script ran {len(self)} step{'s' * (len(self) != 1)}, of which {changed_count} changed the IR."

    def __repr__(self) -> str:
        return "\n".join([*(f"{number}. {step!r}" for number, step in enumerate(self, 1)), self.summary])

    def _repr_html_(self) -> str:
        return render_steps(self, self.summary)


def record_steps[Snapshot](module: Op, script: Op | None, create_snapshot: Callable[[Op], Snapshot]) -> Steps[Snapshot]:
    """Apply `script` to a copy of `module`. `create_snapshot` wraps `module`, and each later state, for storage."""
    payload = module.clone()
    with warnings.catch_warnings(record=True) as caught_warnings:
        warnings.simplefilter("always", NestjitWarning)
        recorder = _StepRecorder(create_snapshot(module), payload, caught_warnings, create_snapshot)
        try:
            apply_script(payload, script, {PLAN_PASS_NAME: PlannerPass()}, recorder)
        except NestjitError as error:
            if not recorder.op_stack:  # The script has no entry point.
                raise
            return recorder.finish_with_error(error)
    return Steps(tuple(recorder.steps), recorder.module, None)


class _StepRecorder[Snapshot]:
    """Listens to the transform interpreter, and clones the payload after each step that changes it."""

    def __init__(
        self,
        module: Snapshot,
        payload: Op,
        caught_warnings: list[warnings.WarningMessage],
        create_snapshot: Callable[[Op], Snapshot],
    ) -> None:
        self.module, self._payload, self._caught_warnings, self._create_snapshot = (
            module,
            payload,
            caught_warnings,
            create_snapshot,
        )
        self.steps: list[Step[Snapshot]] = []
        self.op_stack: list[Op] = []
        """The stack of executing transform ops, outermost first."""
        self._printer = StableNamePrinter()
        self._text = self._printer.print_module(payload)

    def notify_started(self, op: Op) -> None:
        self.op_stack.append(op)

    def notify_finished(self, op: Op, results: StepResults, suppressed: NestjitError | None) -> None:
        step_depth = self._find_step_depth()
        # A failure leaves the ops that it propagated through on the stack.
        depth = max(index for index, active_op in enumerate(self.op_stack) if active_op is op)
        if depth <= step_depth and (suppressed or op.name not in _SEQUENCE_OPS):
            verify(self._payload)
            text = self._printer.print_module(self._payload)
            after = self.module if text == self._text else self._create_snapshot(self._payload.clone())
            handles = () if suppressed else tuple(_describe_handles(op, results))
            self._append_step(self.op_stack[step_depth], after, text, handles, suppressed)
        del self.op_stack[depth:]

    def finish_with_error(self, error: NestjitError) -> Steps[Snapshot]:
        self._append_step(self.op_stack[self._find_step_depth()], self.module, self._text, (), error)
        return Steps(tuple(self.steps), self.module, error)

    def _find_step_depth(self) -> int:
        """Return the index in `op_stack` of the op that is recorded as the step."""
        return next(
            (index for index, op in enumerate(self.op_stack) if op.name not in _SEQUENCE_OPS), len(self.op_stack) - 1
        )

    def _append_step(
        self, op: Op, after: Snapshot, text: str, handles: tuple[str, ...], error: NestjitError | None
    ) -> None:
        messages = tuple(str(warning.message) for warning in self._caught_warnings)
        self._caught_warnings.clear()
        self.steps.append(Step(op.name, op.location, self.module, after, handles, messages, error, (self._text, text)))
        self.module, self._text = after, text


def _describe_handles(op: Op, results: StepResults) -> Iterator[str]:
    for handle, items in zip(op.results, results):
        counts = Counter(map(_describe_item, items))
        descriptions = [
            text if count == 1 else f"{count} of {text}" for text, count in counts.most_common(_MAX_LISTED_ITEMS)
        ]
        omitted_count = len(items) - sum(count for _, count in counts.most_common(_MAX_LISTED_ITEMS))
        name = f"%{handle.name}" if handle.name else f"result {handle.position}"
        yield f"{name}: {', '.join(descriptions) or 'nothing'}{f' and {omitted_count} more' * (omitted_count > 0)}"


def _describe_item(item: PayloadItem) -> str:
    if isinstance(item, Value):
        return f"a value of type {item.type}"
    return format_op_reference(item) if isinstance(item, Op) else str(item)
