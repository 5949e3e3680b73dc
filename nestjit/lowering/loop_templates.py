"""Lowering each distinct `scf.forall` of a long function once.

A loop is lowered in isolation, from its ops, their in-place decisions and its operands' views. The result is thus valid
for every loop for which those are equal: a repeated layer, or an unchanged layer after an edit of the schedule.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from nestjit.analysis.in_place import InPlaceAnalysis
from nestjit.analysis.op_kinds import classify_op
from nestjit.dialects.structured import as_structured_op
from nestjit.ir.core import Op, Value
from nestjit.ir.errors import Location
from nestjit.ir.index import Symbol
from nestjit.ir.types import ScalarType, TensorType
from nestjit.loop_ir.ast import Body, Check, LoopTemplate, Origin, ParallelFor, Statement, TemplateInstance
from nestjit.loop_ir.builder import get_stem
from nestjit.loop_ir.signature import NodeSignature
from nestjit.loop_ir.templates import create_origin_reference
from nestjit.loop_ir.walk import Name, map_bodies, walk_statements
from nestjit.lowering.buffers.views import Lowered, View
from nestjit.lowering.context import Lowering
from nestjit.support.lru_cache import LruCache

_SELF_CONTAINED_DIALECTS = frozenset({"affine", "arith", "index", "linalg", "math", "scf", "tensor"})
"""On tensors and scalars, their ops refer to no symbol and need no state of the function."""


class _OpSignature:
    """Two ops with equal `key` are equal when their `captured_values` and their `locations` are matched by position."""

    def __init__(self, root: Op, in_place: InPlaceAnalysis) -> None:
        self.captured_values: list[Value] = []
        self.locations: list[Location | None] = []
        self.location_indices: dict[int, int] = {}
        """By the `id` of a location."""
        self.is_self_contained = True
        self._numbers: dict[Value, int] = {}
        self._tokens: list[object] = []
        self._in_place, ops = in_place, list(root.walk())
        self._op_numbers = {op: number for number, op in enumerate(ops)}
        for op in ops:
            self._add_op(op, is_root=op is root)
        self.key = tuple(self._tokens)

    def _add_op(self, op: Op, *, is_root: bool) -> None:
        tokens, numbers = self._tokens, self._numbers
        location_index = self.location_indices.setdefault(id(op.location), len(self.locations))
        if location_index == len(self.locations):
            self.locations.append(op.location)
        is_tensor_constant = op.name == "arith.constant" and not isinstance(op.result.type, ScalarType)
        self.is_self_contained &= op.name.partition(".")[0] in _SELF_CONTAINED_DIALECTS and not is_tensor_constant
        tokens += op.name, op.id and op.id.name, location_index, op.next is None or is_root, *op.attributes.items()
        if (view := as_structured_op(op)) and any(view.is_reduction):
            tokens.append(classify_op(view))  # The kind in its origin depends on ops outside the loop.
        for name, group in op.groups.items():
            tokens.append(name)
            for item in () if is_root and name == "inits" else group:  # The root's destinations replace its inits.
                if type(item) is Value and item not in numbers:
                    self.captured_values.append(item)
                    self._add_values("captured", [item])
                tokens.append((numbers[item],) if type(item) is Value else item)
        for block in op.blocks:
            self._add_values("empty block" if block.is_empty else "block", block.arguments)
        self._add_values("results", op.results)
        for result in op.results:
            if type(result.type) is TensorType:
                self._add_decision(result, is_root=is_root)

    def _add_values(self, role: str, values: Sequence[Value]) -> None:
        self._tokens.append(role)
        for value in values:
            self._numbers[value] = len(self._numbers)
            self._tokens += value.type, get_stem(value.name or "")
            self.is_self_contained &= isinstance(value.type, ScalarType | TensorType)

    def _add_decision(self, result: Value, *, is_root: bool) -> None:
        decision = self._in_place.get_decision(result)
        self._tokens.append(decision.storage == "unused" if is_root else decision.storage)
        if (placement := decision.placement) and not is_root:
            ops = placement.consumer, placement.operand.owner, *placement.reshapes
            self._tokens.append((placement.operand.position, *map(self._op_numbers.get, ops)))  # type: ignore[arg-type]


@dataclass(frozen=True)
class _LoweredLoop:
    template: LoopTemplate | None
    """None if the loop cannot be shared."""
    origins: tuple[tuple[Origin, int], ...] = ()
    """Each origin that the template refers to, with its index in `_OpSignature.locations`."""


_lowered_loops = LruCache[_LoweredLoop](capacity=256)


def try_emit_instance(
    lowering: Lowering, loop: Op, destinations: Sequence[Lowered], emit_loop: Callable[[Lowering], None]
) -> bool:
    """Emit `loop` as an instance of the template that `emit_loop` gives, if it can be shared."""
    if not lowering.shares_loops or lowering.region_depth:
        return False
    if not (signature := _OpSignature(loop, lowering.in_place)).is_self_contained:
        return False
    captured = {value: lowering[value] for value in signature.captured_values}
    operands = (*destinations, *captured.values())
    operand_signature = NodeSignature(operands, lowering.scope.bounds)
    arguments = tuple(operand_signature.names)
    buffers = {each.buffer for each in operands if isinstance(each, View)}
    if not buffers.issuperset(arguments) or not buffers.isdisjoint(lowering.scope.aliased_buffers):
        return False  # The proofs about a dynamic size or a scalar variable depend on the preceding checks.

    def lower_loop() -> _LoweredLoop:
        isolated = lowering.create_isolated_lowering()
        isolated.values.update(captured)
        for buffer in arguments:
            assert isinstance(buffer, Symbol)
            isolated.scope.bounds.declare_symbol(buffer)
        emit_loop(isolated)
        return _create_template(isolated, arguments, signature)

    lowered = _lowered_loops.get_or_compute((signature.key, operand_signature.key), lower_loop)
    if lowered.template:
        origins = tuple(replace(origin, location=signature.locations[index]) for origin, index in lowered.origins)
        lowering.emit(TemplateInstance(lowered.template, arguments, origins))
    return lowered.template is not None


def _create_template(isolated: Lowering, parameters: tuple[Name, ...], signature: _OpSignature) -> _LoweredLoop:
    body: Body = tuple(isolated.statements)
    if len(body) != 1 or not isinstance(body[0], ParallelFor) or any(map(_embeds_source_line, walk_statements(body))):
        return _LoweredLoop(None)
    origins: list[tuple[Origin, int]] = []

    def replace_origins(statement: Any) -> Any:
        if origin := getattr(statement, "origin", None):
            statement = replace(statement, origin=create_origin_reference(origin, len(origins)))
            origins.append((origin, signature.location_indices[id(origin.location)]))
        return map_bodies(statement, lambda nested_body: tuple(map(replace_origins, nested_body)))

    return _LoweredLoop(LoopTemplate(parameters, replace_origins(body[0]), isolated.scope.bounds), tuple(origins))


def _embeds_source_line(statement: Statement) -> bool:
    origin = getattr(statement, "origin", None)
    return isinstance(statement, Check) or bool(origin and origin.serial_reason)
