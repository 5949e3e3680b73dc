"""The mapping from the handles of a running script to payload ops, values and parameters."""

from collections.abc import Iterable, Sequence

from nestjit.ir.attributes import Attribute
from nestjit.ir.core import Op, Value
from nestjit.script.diagnostics import ScriptError, format_op_reference

type PayloadItem = Op | Value | Attribute
"""An element of a handle: a payload op, a payload value or a parameter."""


class HandleMap:
    """Tracks each payload op and value to its replacement, and drops those that were erased without one."""

    def __init__(self, root: Op) -> None:
        self.root = root
        self._items: dict[Value, list[PayloadItem]] = {}
        self._consumers: dict[Value, Op] = {}
        self._replacements: dict[Op | Value, Op | Value] = {}

    def bind(self, handle: Value, items: Iterable[PayloadItem]) -> None:
        self._items[handle] = list(items)
        self._consumers.pop(handle, None)

    def consume(self, handle: Value, step: Op) -> None:
        self._consumers[handle] = step

    def is_consumed(self, handle: Value) -> bool:
        return handle in self._consumers

    def get_payload(self, handle: Value, step: Op) -> list[PayloadItem]:
        if (consumer := self._consumers.get(handle)) is not None:
            name = f"%{handle.name}" if handle.name else "a handle"
            raise ScriptError(
                f"{step.name} uses {name}, which {format_op_reference(consumer)} has consumed", step.location
            )
        resolved_items = [
            self._resolve_replacement(item) if isinstance(item, Op | Value) else item for item in self._items[handle]
        ]
        return [item for item in resolved_items if item is not None]

    def _resolve_replacement(self, item: Op | Value) -> Op | Value | None:
        while not self._is_alive(item):
            if item not in self._replacements:
                return None
            item = self._replacements[item]
        return item

    def _is_alive(self, item: Op | Value) -> bool:
        owner = item.owner if isinstance(item, Value) else item
        op = owner if isinstance(owner, Op) else owner.parent_op
        return op is not None and self.root.contains(op)

    def notify_replaced(self, op: Op, values: Sequence[Value], replacement_op: Op | None) -> None:
        if replacement_op is not None and replacement_op is not op:
            self._replacements[op] = replacement_op
        self._replacements.update(
            (old_value, new_value) for old_value, new_value in zip(op.results, values) if old_value is not new_value
        )

    def notify_erased(self, op: Op) -> None:
        """Do nothing, since `get_payload` detects that `op` is no longer in the payload."""
