"""Emission of transform scripts as text, in the syntax of LLVM 22."""

import itertools
import numbers
from collections.abc import Iterable, Sequence

from nestjit.ir.errors import ArgumentError
from nestjit.syntax.strings import quote_if_needed, quote_string
from nestjit.transforms.passes import PLAN_PASS_NAME

ANY_OP_TYPE = "!transform.any_op"
_FOR_OP_TYPE = '!transform.op<"scf.for">'
_ROOT_HANDLE = "%root"
_MAX_HANDLE_COUNT = 10_000

AttributeEntries = Sequence[tuple[str, object]]
"""Attribute names and values, in which `None` is a unit attribute."""


class ScriptWriter:
    """Tracks a handle to the target op, and handles to the tile loops around it, outermost first.

    LLVM invalidates the handles to all ops nested in a rewritten op, so each step discards those handles.
    """

    def __init__(self) -> None:
        self._lines: list[str] = []
        self._handle_ids = itertools.count()
        self._target: str | None = None
        self._loops: list[str] = []

    def format_script(self) -> str:
        header = f"transform.named_sequence @__transform_main({_ROOT_HANDLE}: {ANY_OP_TYPE} {{transform.readonly}}) {{"
        body = "".join(f"    {line}\n" for line in [*self._lines, "transform.yield"])
        return f"module attributes {{transform.with_named_sequence}} {{\n  {header}\n{body}  }}\n}}\n"

    def _emit_op(self, step: str, operand_types: Sequence[str], *result_names: str) -> list[str]:
        handle_id = next(self._handle_ids)
        handles = [f"%{name}_{handle_id}" for name in result_names]
        types = ", ".join([ANY_OP_TYPE] * len(result_names))
        signature = f"({', '.join(operand_types)}) -> {types if len(result_names) == 1 else f'({types})'}"
        self._lines += [f"{', '.join(handles)} = transform.{step}", f"    : {signature}"]
        return handles

    def _get_target(self, step: str) -> str:
        if self._target is None:
            raise ArgumentError(f"{step} has no target op; call match or returned first")
        return self._target

    def _emit_match(
        self,
        names: Sequence[str],
        attributes: AttributeEntries,
        match_index: int | None = None,
        root: str = _ROOT_HANDLE,
    ) -> str:
        if not names and not attributes:
            raise ArgumentError("match needs the name of an op, or an attribute")
        if not all(isinstance(name, str) for name in names):
            raise ArgumentError(f"op names must be strings, such as 'linalg.matmul', but are {names!r}")
        filters = f"ops{{[{', '.join(map(quote_string, names))}]}} " if names else ""
        filters += f"attributes {format_dictionary(attributes)} " if attributes else ""
        [handle] = self._emit_op(f"structured.match {filters}in {root}", [ANY_OP_TYPE], "matched")
        return (
            handle
            if match_index is None
            else self._emit_select(handle, validate_integer("at", match_index, maximum=_MAX_HANDLE_COUNT))
        )

    def _emit_select(self, handle: str, index: int) -> str:
        """Return a handle to op `index` of `handle`. LLVM requires the overflow result to be nonempty."""
        if index > 0:
            skipped_names = [f"other{skipped_index}" for skipped_index in range(index)]
            return self._emit_op(f"split_handle {handle} {{overflow_result = 0}}", [ANY_OP_TYPE], *skipped_names, "op")[
                -1
            ]
        duplicated = f"%duplicated_{next(self._handle_ids)}"
        self._lines.append(f"{duplicated} = transform.merge_handles {handle}, {handle} : {ANY_OP_TYPE}")
        return self._emit_op(f"split_handle {duplicated} {{overflow_result = 1}}", [ANY_OP_TYPE], "op", "others")[0]

    def _emit_function_match(self, name: str | None) -> str:
        return self._emit_match(["func.func"], [] if name is None else [("sym_name", name)])

    def match(self, names: Sequence[str], attributes: AttributeEntries, match_index: int | None) -> None:
        self._target, self._loops = self._emit_match(names, attributes, match_index), []

    def returned(self, result_index: int, function: str | None) -> None:
        root = _ROOT_HANDLE if function is None else self._emit_function_match(function)
        self._target, self._loops = self._emit_match(["func.return"], (), root=root), []
        self.producer(result_index)

    def producer(self, operand: int) -> None:
        step = f"get_producer_of_operand {self._get_target('producer')}[{validate_integer('operand', operand)}]"
        [self._target] = self._emit_op(step, [ANY_OP_TYPE], "producer")

    def tile(self, sizes: Sequence[int], parallel: bool, order: Sequence[int] | None, fuse: bool) -> None:
        op, sizes = self._get_target("tile"), validate_integers("sizes", sizes)
        if not any(sizes):
            raise ArgumentError(f"tile needs at least one size that is not 0, got sizes={sizes}")
        order = None if order is None else validate_integers("order", order)
        if order and parallel:
            raise ArgumentError(f"scf.forall tiles have no order, got order={order}; use interchange to permute loops")
        if fuse:
            options = (f" interchange {order}" if order else "") + f" {{apply_cleanup{', use_forall' * parallel}}}"
            step = f"structured.fuse {op} tile_sizes {sizes}{options}"
        elif parallel:
            step = f"structured.tile_using_forall {op} tile_sizes {sizes}"
        else:
            step = f"structured.tile_using_for {op} tile_sizes {sizes}{f' interchange = {order}' if order else ''}"
        loop_names = ["forall"] if parallel else [f"for{depth}" for depth, _ in enumerate(filter(None, sizes))]
        self._target, *new_loops = self._emit_op(step, [ANY_OP_TYPE], "tile", *loop_names)
        self._loops += new_loops

    def fuse_producers(
        self, names: Sequence[str], attributes: AttributeEntries, match_index: int | None, loop: int | None
    ) -> None:
        loop_index = self._resolve_loop_index("fuse_producers", loop, -1)
        container = self._loops[loop_index] if self._loops else self._get_target("fuse_producers")
        step = f"structured.fuse_into_containing_op {self._emit_match(names, attributes, match_index)} into {container}"
        self._emit_op(step, [ANY_OP_TYPE] * 2, "fused", "loop")

    def fuse_consumer(self, names: Sequence[str], attributes: AttributeEntries, match_index: int | None) -> None:
        loops = self._loops or [self._get_target("fuse_consumer")]
        if names or attributes:
            consumer = self._emit_match(names, attributes, match_index)
        else:
            [consumer] = self._emit_op(f"get_consumers_of_result {loops[0]}[0]", [ANY_OP_TYPE], "consumers")
            consumer = (
                consumer
                if match_index is None
                else self._emit_select(consumer, validate_integer("at", match_index, maximum=_MAX_HANDLE_COUNT))
            )
        step = f"test.fuse_consumer {consumer} into ({', '.join(loops)})"
        result_names = [f"loop{depth}" for depth in range(len(loops))]
        self._target, *self._loops = self._emit_op(step, [ANY_OP_TYPE] * (1 + len(loops)), "consumer", *result_names)

    def interchange(self, order: Sequence[int]) -> None:
        [generic] = self._emit_op(f"structured.generalize {self._get_target('interchange')}", [ANY_OP_TYPE], "generic")
        step = f"structured.interchange {generic} iterator_interchange = {validate_integers('order', order)}"
        [self._target] = self._emit_op(step, [ANY_OP_TYPE], "reordered")

    def _resolve_loop_index(self, step: str, loop: int | None, default: int) -> int:
        if loop is None:
            return default % max(1, len(self._loops))
        if not isinstance(loop, numbers.Integral) or not -len(self._loops) <= loop < len(self._loops):
            raise ArgumentError(f"{step} got loop={loop!r}, but tiling created {len(self._loops)} loops")
        return loop % len(self._loops)

    def _consume_loop_handle(self, step: str, loop: int | None, default: int) -> str:
        """Return tile loop `loop`, or the target if there are no tile loops, and discard the invalidated handles."""
        loop_index = self._resolve_loop_index(step, loop, default)
        handle = self._loops[loop_index] if self._loops else self._get_target(step)
        self._target, self._loops = None, self._loops[:loop_index]
        return handle

    def coalesce(self, loop: int | None) -> None:
        handle = self._consume_loop_handle("coalesce", loop, 0)
        self._loops += self._emit_op(f"loop.coalesce {handle}", [ANY_OP_TYPE], "loop")

    def unroll(self, factor: int, loop: int | None) -> None:
        factor, handle = validate_integer("factor", factor, minimum=1), self._consume_loop_handle("unroll", loop, -1)
        self._lines.append(f"transform.loop.unroll {handle} {{factor = {factor}}} : {ANY_OP_TYPE}")

    def peel(self, front: bool, loop: int | None) -> None:
        handle, typed_handle = self._consume_loop_handle("peel", loop, -1), f"%for_{next(self._handle_ids)}"
        self._lines.append(f"{typed_handle} = transform.cast {handle} : {ANY_OP_TYPE} to {_FOR_OP_TYPE}")
        first, second = self._emit_op(
            f"loop.peel {typed_handle}{' {peel_front = true}' * front}", [_FOR_OP_TYPE], "first", "second"
        )
        self._loops.append(second if front else first)

    def run_pass(self, name: str, function: str | None = None, options: AttributeEntries = ()) -> None:
        lines = ",".join(f"\n        {quote_string(key)} = {_format_attribute(value)}" for key, value in options)
        options_clause = f" with options = {{{lines}\n    }}" if options else ""
        self._emit_op(
            f"apply_registered_pass {quote_string(name)}{options_clause} to {self._emit_function_match(function)}",
            [ANY_OP_TYPE],
            "function",
        )
        self._target, self._loops = None, []

    def plan(self, function: str, options: AttributeEntries) -> None:
        self.run_pass(PLAN_PASS_NAME, function, options)


def validate_integer(parameter_name: str, number: object, minimum: int = 0, maximum: int = 2**63 - 1) -> int:
    if isinstance(number, bool) or not isinstance(number, numbers.Integral) or not minimum <= int(number) <= maximum:
        raise ArgumentError(f"{parameter_name} must be an integer from {minimum} to {maximum}, but is {number!r}")
    return int(number)


def validate_integers(parameter_name: str, values: object, minimum: int = 0) -> list[int]:
    if not isinstance(values, tuple):
        raise ArgumentError(f"{parameter_name} must be a list of integers, but is {values!r}")
    return [validate_integer(f"each of the {parameter_name}", number, minimum) for number in values]


def format_dictionary(entries: Iterable[tuple[str, object]]) -> str:
    formatted_entries = (
        quote_if_needed(key) + ("" if value is None else f" = {_format_attribute(value)}") for key, value in entries
    )
    return f"{{{', '.join(formatted_entries)}}}"


def _format_attribute(value: object) -> str:
    if isinstance(value, bool | numbers.Integral):
        return str(value).lower()
    if isinstance(value, str):
        return quote_string(value)
    if isinstance(value, tuple | list):
        return f"[{', '.join(map(_format_attribute, value))}]"
    if isinstance(value, dict):
        return format_dictionary(value.items())
    raise ArgumentError(f"an attribute must be a string, an integer, a boolean or a list, but is {value!r}")
