"""Running a transform script on a payload."""

import re
import warnings
from typing import Protocol

from nestjit.dialects import Trait, has_trait
from nestjit.ir.core import Block, Op, Value
from nestjit.ir.errors import TransformError, UnsupportedError
from nestjit.script.diagnostics import ScriptError, ScriptWarning, format_op_reference
from nestjit.script.handles import HandleMap, PayloadItem
from nestjit.script.steps import STEPS, OuterPasses, StepContext, StepResults
from nestjit.transforms.buffer_aliases import resolve_all_buffer_aliases
from nestjit.transforms.rewriter import Rewriter

ENTRY_POINT = "__transform_main"
_MAX_NESTING_DEPTH = 100


class Observer(Protocol):
    """Receives a notification before and after each transform op, including nested ops."""

    def notify_started(self, op: Op) -> None: ...

    def notify_finished(self, op: Op, results: StepResults, suppressed: TransformError | None) -> None:
        """Handle the end of `op`, unless it raised. `suppressed` is the error that the script suppressed, if any."""


def find_entry_point(module: Op, name: str = ENTRY_POINT) -> Op | None:
    for op in module.body:
        if op.name == "transform.named_sequence" and op.attributes.get("sym_name") == name:
            return op
        if has_trait(op, Trait.SYMBOL_TABLE) and (entry := find_entry_point(op, name)) is not None:
            return entry
    return None


def apply_script(
    payload: Op,
    script: Op | None = None,
    outer_passes: OuterPasses | None = None,
    observer: Observer | None = None,
    entry_name: str = ENTRY_POINT,
) -> None:
    """Rewrite the module `payload` in place by the sequence `entry_name` of `script`, which defaults to `payload`."""
    entry = find_entry_point(script or payload, entry_name)
    if entry is None or entry.body.is_empty:
        raise TransformError(f"there is no transform.named_sequence @{entry_name} to run")
    if len(entry.body.arguments) != 1:
        message = f"@{entry_name} must have 1 argument, the payload handle, but has {len(entry.body.arguments)}"
        raise TransformError(message, entry.location)
    resolve_all_buffer_aliases(payload)
    _Interpreter(payload, outer_passes or {}, observer).run_block(entry.body, [[payload]], False)


class _Interpreter:
    def __init__(self, payload: Op, outer_passes: OuterPasses, observer: Observer | None) -> None:
        self._outer_passes = outer_passes
        self._observer = observer
        self._handles = HandleMap(payload)
        self._rewriter = Rewriter(self._handles)
        self._depth = 0

    def run_block(self, block: Block, arguments: StepResults, suppress_failures: bool) -> StepResults:
        owner = block.parent_op
        assert owner is not None
        if self._depth > _MAX_NESTING_DEPTH:
            raise UnsupportedError(f"sequences are nested more than {_MAX_NESTING_DEPTH} deep", owner.location)
        for handle, items in zip(block.arguments, arguments):
            self._bind_handle(handle, list(items), owner)
        self._depth += 1
        try:
            for op in block.without_terminator():
                self._run_op(op, suppress_failures)
        finally:
            self._depth -= 1
        return [self._handles.get_payload(handle, block.terminator) for handle in block.terminator.operands]

    def _run_op(self, op: Op, suppress_failures: bool) -> None:
        if self._observer:
            self._observer.notify_started(op)
        empty_handle_flags = [not self._handles.get_payload(handle, op) for handle in op.operands]
        if (step := STEPS.get(op.name)) is None:
            raise UnsupportedError(f"{op.name} is not a supported transform op", op.location)
        if step.expects_payload and any(empty_handle_flags):
            warnings.warn(ScriptWarning(f"{op.name} has a handle that matched nothing", op.location), stacklevel=1)
        try:
            results, suppressed = self._dispatch_op(op), None
        except ScriptError as error:
            if not suppress_failures:
                raise
            results, suppressed = [[] for _ in op.results], error
        for group in step.consumed_groups:
            for handle in op.get_values(group):
                self._handles.consume(handle, op)
        for handle, items in zip(op.results, results):
            self._bind_handle(handle, list(items), op)
        if self._observer:
            self._observer.notify_finished(op, results, suppressed)

    def _dispatch_op(self, op: Op) -> StepResults:
        context = StepContext(op, self._handles, self._rewriter, self.run_block, self._outer_passes)
        try:
            results = STEPS[op.name].handler(context)
        except ScriptError:
            raise
        except TransformError as error:
            raise ScriptError(f"{format_op_reference(op)} cannot rewrite {error.message}", error.location) from None
        if len(results) != len(op.results):
            context.fail(f"produces {len(results)} handles, but declares {len(op.results)} results")
        return results

    def _bind_handle(self, handle: Value, items: list[PayloadItem], step: Op) -> None:
        if expected_name := re.fullmatch(r'!transform\.op<"(.*)">', str(handle.type)):
            for item in items:
                if isinstance(item, Op) and item.name != expected_name[1]:
                    reason = f"a handle of type {handle.type} cannot hold {format_op_reference(item)}"
                    raise ScriptError(f"{step.name}: {reason}", step.location)
        self._handles.bind(handle, items)
