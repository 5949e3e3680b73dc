"""SSA names for printing. They match those of mlir-opt, so that its FileCheck patterns apply to the output."""

from dataclasses import dataclass, replace

from nestjit.dialects.definition import DEFINITIONS
from nestjit.dialects.traits import Trait, has_trait
from nestjit.ir.core import Block, Op, Region, Value


@dataclass
class _Counters:
    value: int = 0
    argument: int = 0
    conflict: int = 0


def _is_used_in_subscripts(op: Op) -> bool:
    """Return whether a result of `op` is an affine subscript.

    mlir-opt prints such uses as `%m[%0#0, %0#1]` but cannot parse them, so each result needs a separate name.
    """
    return any(
        result in user.get_mixed_values("indices") + user.get_mixed_values("operands")
        for result in op.results
        for user in result.users
        if has_trait(user, Trait.AFFINE_MAP_ACCESS) or user.name == "affine.parallel"
    )


class SSANameState:
    """In custom form, sibling regions reuse names. In generic form, every value has a unique number."""

    def __init__(self, root: Op, is_generic: bool) -> None:
        self._is_generic = is_generic
        self._uses: dict[Value, str] = {}
        self._definitions: dict[Op, str] = {}
        self._labels: dict[Block, str] = {}
        self._used_names: dict[str, None] = {}
        counters = _Counters()
        self._name_results(root, counters)
        self._name_regions(root, counters)

    def get_value_name(self, value: Value) -> str:
        return self._uses.get(value, "%<undefined>")

    def get_label(self, block: Block) -> str:
        return self._labels.get(block, "^<undefined>")

    def get_result_list(self, op: Op) -> str:
        """Return the result list that precedes the name of `op`, such as `%a, %b:2 = `."""
        return self._definitions.get(op, "")

    def _name_regions(self, op: Op, counters: _Counters) -> None:
        for region in reversed(op.regions):
            self._name_region(region, op, counters if self._is_generic else replace(counters))

    def _name_region(self, region: Region, parent: Op, counters: _Counters) -> None:
        outer_count, definition = len(self._used_names), None if self._is_generic else DEFINITIONS.get(parent.name)
        hints = definition.argument_names(parent) if definition and definition.argument_names else []
        for argument, hint in zip(region.entry.arguments, hints):
            self._uses[argument] = self._create_unique_name(hint, counters)
        for argument in region.entry.arguments[len(hints) :]:
            self._uses[argument] = self._create_unique_name(f"arg{counters.argument}", counters)
            counters.argument += 1
        ops = []
        for index, block in enumerate(region.blocks):
            self._labels[block] = f"^bb{index}"
            for argument in block.arguments if index else ():
                self._uses[argument], counters.value = f"%{counters.value}", counters.value + 1
            for op in block:
                self._name_results(op, counters)
                ops.append(op)
        for op in reversed(ops):
            self._name_regions(op, counters)
        while len(self._used_names) > outer_count:
            self._used_names.popitem()

    def _name_results(self, op: Op, counters: _Counters) -> None:
        if not op.results:
            return
        definition = None if self._is_generic else DEFINITIONS.get(op.name)
        result_names = definition.result_names if definition else ""
        hints = (result_names if isinstance(result_names, str) else result_names(op)).split() or [""]
        if len(op.results) > 1 and not self._is_generic and _is_used_in_subscripts(op):
            hints = [""] * len(op.results)
        result_groups, start = [], 0
        for hint in hints:
            group_size = len(op.results) - len(hints) + 1 if hint.endswith("*") or len(hints) == 1 else 1
            if ":" in hint:
                hint, _, count = hint.partition(":")
                group_size = int(count)
            if group_size <= 0:
                continue
            if hint:
                name = self._create_unique_name(hint.rstrip("*"), counters)
            else:
                name, counters.value = f"%{counters.value}", counters.value + 1
            for index, result in enumerate(op.results[start : start + group_size]):
                self._uses[result] = name if group_size == 1 else f"{name}#{index}"
            result_groups.append(name if group_size == 1 else f"{name}:{group_size}")
            start += group_size
        self._definitions[op] = f"{', '.join(result_groups)} = "

    def _create_unique_name(self, hint: str, counters: _Counters) -> str:
        name = hint
        while name in self._used_names:
            name, counters.conflict = f"{hint}_{counters.conflict}", counters.conflict + 1
        self._used_names[name] = None
        return f"%{name}"
