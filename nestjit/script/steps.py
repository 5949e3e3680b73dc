"""The registry of transform op handlers, and the context that a handler receives."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NoReturn

from nestjit.ir.attributes import Dictionary, IntegerAttr, as_integer, as_integers
from nestjit.ir.core import Block, Mixed, Op, Value
from nestjit.ir.types import INDEX
from nestjit.script.diagnostics import ScriptError, format_op_reference
from nestjit.script.handles import HandleMap, PayloadItem
from nestjit.transforms.rewriter import Rewriter

type StepResults = Sequence[Sequence[PayloadItem]]
"""The payload items of each result of a transform op."""
type ResultOps = Op | Sequence[Op] | None
"""The payload ops that one target contributes to one result."""
type OuterPasses = Mapping[str, Callable[[Op, Dictionary], None]]
"""Passes from the layers above this one, by name. Each takes its target and its options."""


@dataclass(frozen=True)
class StepContext:
    """The context of one execution of the transform op `op`."""

    op: Op
    handles: HandleMap
    rewriter: Rewriter
    run_block: Callable[[Block, StepResults, bool], StepResults]
    """Takes a block, its arguments and `suppress_failures`, runs the block, and returns the yielded items."""
    outer_passes: OuterPasses

    def fail(self, reason: str) -> NoReturn:
        """Raise an error in the script. A rewrite that does not apply calls `fail_match` on the payload op instead."""
        raise ScriptError(f"{self.op.name}: {reason}", self.op.location)

    def get_payload(self, handle: Value) -> list[PayloadItem]:
        return self.handles.get_payload(handle, self.op)

    def get_ops(self, group: str = "target") -> list[Op]:
        """Return the payload ops of all handles in the operand group `group`."""
        items = [item for handle in self.op.get_values(group) for item in self.get_payload(handle)]
        ops = [item for item in items if isinstance(item, Op)]
        if len(ops) != len(items):
            self.fail(f"{group} must be a handle to ops, but holds values or parameters")
        return ops

    def get_single_op(self, group: str = "target") -> Op:
        ops = self.get_ops(group)
        if len(ops) != 1:
            self.fail(f"{group} must be a handle to one op, but holds {len(ops)}")
        return ops[0]

    def get_flag(self, name: str, default: bool = False) -> bool:
        """Return the value of the boolean or unit attribute `name`."""
        return self.op.attributes.get(name, default) is not False

    def get_integer(self, name: str, default: int = 0) -> int:
        return as_integer(self.op.attributes[name]) if name in self.op.attributes else default

    def get_integers(self, name: str) -> tuple[int, ...]:
        return as_integers(self.op.attributes.get(name, ()))

    def get_sizes(self, group: str, target_index: int = 0) -> list[Mixed]:
        """Return the sizes in `group` for target `target_index`. A handle holds one size, or one per target."""
        sizes: list[Mixed] = []
        for entry in self.op.get_mixed_values(group):
            items = [IntegerAttr(entry)] if isinstance(entry, int) else self.get_payload(entry)
            if len(items) != 1 and len(items) != len(self.get_ops()):
                self.fail(f"a handle in {group} holds {len(items)} items for {len(self.get_ops())} targets")
            sizes.append(self.convert_to_size(items[target_index if len(items) > 1 else 0]))
        return sizes

    def convert_to_size(self, item: PayloadItem) -> Mixed:
        if isinstance(item, IntegerAttr):
            return item.value
        value = item.result if isinstance(item, Op) and len(item.results) == 1 else item
        if not isinstance(value, Value) or value.type != INDEX:
            actual = (
                format_op_reference(item) if isinstance(item, Op) else item.type if isinstance(item, Value) else item
            )
            self.fail(f"a size must be an integer parameter or an op with one result of type index, got {actual}")
        return value

    def concatenate_results(self, results_per_target: Iterable[Sequence[ResultOps]]) -> StepResults:
        """Concatenate `results_per_target` into one list of items for each result."""
        results: list[list[PayloadItem]] = [[] for _ in self.op.results]
        for target_results in results_per_target:
            if len(target_results) != len(results):
                self.fail(f"produces {len(target_results)} handles, but declares {len(results)} results")
            for items, ops in zip(results, target_results):
                items += [ops] if isinstance(ops, Op) else ops or []
        return results

    def get_targets(self, group: str = "target") -> list[Op]:
        """Return the ops in `group`, to rewrite in order. None may be repeated or nested in an earlier one."""
        ops, seen_ops = self.get_ops(group), set[Op]()
        for op in ops:
            if op in seen_ops or not seen_ops.isdisjoint(op.iter_ancestors()):
                self.fail(f"{group} lists {format_op_reference(op)} twice, or after one of its ancestors")
            seen_ops.add(op)
        return ops

    def get_targets_with_sizes(self, group: str) -> list[tuple[Op, list[Mixed]]]:
        """Return each target with its sizes in `group`, read before a rewrite can replace their producers."""
        return [(op, self.get_sizes(group, target_index)) for target_index, op in enumerate(self.get_targets())]


type StepHandler = Callable[[StepContext], StepResults]
type TargetHandler = Callable[[StepContext, Op], Sequence[ResultOps]]


@dataclass(frozen=True)
class StepDefinition:
    handler: StepHandler
    consumed_groups: tuple[str, ...]
    """The operand groups whose handles the op invalidates."""
    expects_payload: bool
    """Whether an empty operand handle makes the op a no-op, which causes a warning."""


STEPS: dict[str, StepDefinition] = {}


def register_step(
    name: str, consumes: Sequence[str] = (), expects_payload: bool = True
) -> Callable[[StepHandler], StepHandler]:
    """Return a decorator that registers the handler of `transform.<name>`, which returns the items of each result."""

    def register_handler(handler: StepHandler) -> StepHandler:
        STEPS[f"transform.{name}"] = StepDefinition(handler, tuple(consumes), expects_payload)
        return handler

    return register_handler


def register_step_per_target(
    name: str, group: str = "target", consumes: bool = True
) -> Callable[[TargetHandler], TargetHandler]:
    """Return a decorator that registers a handler that is called once for each payload op in `group`."""

    def register_handler(handler: TargetHandler) -> TargetHandler:
        @register_step(name, [group] if consumes else [])
        def apply_to_each_target(context: StepContext) -> StepResults:
            targets = context.get_targets(group) if consumes else context.get_ops(group)
            return context.concatenate_results(
                handler(context, op) for op in targets if context.handles.root.contains(op)
            )

        return handler

    return register_handler
