"""The parser's second pass: builds ops from the syntax tree, outermost first, and resolves SSA names."""

import itertools
from collections.abc import Iterable, Sequence
from typing import Any

from nestjit.dialects import is_terminator
from nestjit.dialects.constraints import VerificationFailure, require
from nestjit.dialects.definition import DEFINITIONS, RENAMED_OPS, UNRANKED_VARIANTS, OpDefinition, OperationState
from nestjit.dialects.traits import Trait
from nestjit.dialects.verifier import verify_signature
from nestjit.ir import limits
from nestjit.ir.core import Block, Op, Region, Value
from nestjit.ir.dominance import compute_reverse_postorder
from nestjit.ir.errors import Location, OpId, ParseError, Source, VerifyError
from nestjit.ir.types import Type, UnrankedType
from nestjit.support.text import shorten_text
from nestjit.syntax.directives.directive import OpParser
from nestjit.syntax.elements import Blob, attach_blobs
from nestjit.syntax.formats import Format, get_generic_format, get_op_format
from nestjit.syntax.generic import SEGMENT_SIZES, from_generic
from nestjit.syntax.location_names import LocationNames
from nestjit.syntax.support import SupportPolicy
from nestjit.syntax.tree import (
    ParsedBlock,
    ParsedOp,
    ParsedRegion,
    TextError,
    Token,
    create_limit_error,
    create_unsupported_error,
)


class Resolver:
    def __init__(
        self, source: Source, support: SupportPolicy, blobs: dict[str, Blob], location_names: LocationNames
    ) -> None:
        self._location_names = location_names
        self._source, self._support, self._blobs = source, support, blobs
        self._scope: dict[str, Sequence[Value]] = {}
        """The names that the enclosing blocks have defined so far."""
        self._region_scopes: list[dict[str, Sequence[Value]]] = []
        """For each enclosing region of several blocks, the names that its finished blocks define."""
        self._labels: dict[str, Block] = {}
        """The blocks of the innermost region."""
        self._depth = 0
        self._last_location, self._last_offset = source.locate(0), 0
        self._op_numbers = itertools.count()

    def build_module(self, ops: list[ParsedOp]) -> Op:
        module = Op("builtin.module", regions=[Block()], location=self._last_location)
        is_explicit = [op.name.value for op in ops] == ["builtin.module"]
        self._depth = -1 - is_explicit  # the top-level module, explicit or implicit, does not count
        self._fill_region(module.regions[0], ParsedRegion([ParsedBlock(None, [], ops)]), 0)
        if not is_explicit:
            return module
        [explicit_module] = module.body
        explicit_module.detach()
        return explicit_module

    def _create_location(self, offset: int, op_name: str, layer_name: str) -> Location:
        """Return the location of `offset`, counting newlines from the previous op.

        The previous op is later in the text only after a forward reference.
        """
        text, last_location, start = self._source.text, self._last_location, self._last_offset
        newline_count = text.count("\n", start, offset) if start <= offset else -text.count("\n", offset, start)
        column = offset - text.rfind("\n", 0, offset) if newline_count else last_location.column + offset - start
        number = next(self._op_numbers)
        op_id = OpId(op_name, number, number, layer_name)
        self._last_location = self._source.create_location(offset, last_location.line + newline_count, column, op_id)
        self._last_offset = offset
        return self._last_location

    # Names

    def _resolve_value(self, token: Token) -> Value:
        name, _, result_number = token.value.partition("#")
        values = self._scope.get(name)
        if values is None:
            values = next((scope[name] for scope in reversed(self._region_scopes) if name in scope), None)
        if values is None:
            raise TextError(f"use of undefined SSA value {shorten_text(name)}", token.offset)
        if not result_number:
            return values[0]
        if len(result_number) > 9 or int(result_number) >= len(values):
            raise TextError(
                f"result number {shorten_text(result_number)} is out of range: "
                f"{shorten_text(name)} has {len(values)} result(s)",
                token.offset,
            )
        return values[int(result_number)]

    def _define_values(self, name: str, values: Sequence[Value], offset: int) -> None:
        if name in self._scope or "#" in name:
            raise TextError(f"redefinition of {shorten_text(name)}", offset)
        self._scope[name] = values
        for value in values:
            value.name = name[1:]

    def _get_block(self, label: Token) -> Block:
        if label.value not in self._labels:
            raise TextError(f"reference to undefined block {shorten_text(label.value)}", label.offset)
        return self._labels[label.value]

    # Regions

    def _fill_region(self, region: Region, text: ParsedRegion, offset: int) -> None:
        self._depth += 1
        if self._depth > limits.MAX_REGION_DEPTH:
            raise create_limit_error("the nesting of regions", limits.MAX_REGION_DEPTH, offset)
        outer_labels, self._labels = self._labels, _collect_labels(region, text)
        if len(region.blocks) == 1:
            self._fill_block(region.entry, text.blocks[0], offset)
        else:
            self._fill_control_flow_graph(region, text, offset)
        self._labels = outer_labels
        self._depth -= 1

    def _fill_control_flow_graph(self, region: Region, text: ParsedRegion, offset: int) -> None:
        """Fill each block after its dominators, so that every value exists before a forward reference to it."""
        texts = dict(zip(region.blocks, text.blocks))

        def get_successors(block: Block) -> list[Block]:
            return [self._labels[label] for label in texts[block].find_successor_labels() if label in self._labels]

        region_scope: dict[str, Sequence[Value]] = {}
        self._region_scopes.append(region_scope)
        for block in dict.fromkeys(compute_reverse_postorder(region.entry, get_successors) + region.blocks):
            block_offset = label.offset if (label := texts[block].label) else offset
            for name, values in self._fill_block(block, texts[block], block_offset):
                if region_scope.setdefault(name, values) is not values:
                    raise TextError(f"redefinition of {shorten_text(name)} in another block", block_offset)
        self._region_scopes.pop()

    def _fill_block(self, block: Block, text: ParsedBlock, offset: int) -> list[tuple[str, Sequence[Value]]]:
        """Create the ops of `block`, and return the names that it defines."""
        outer_count = len(self._scope)
        for (name, _), argument in zip(text.arguments, block.arguments):
            self._define_values(name.value, [argument], name.offset)
        for op, next_op in itertools.zip_longest(text.ops, text.ops[1:]):
            self._build_op(
                block, op, self._location_names.find_name(op.name.offset, next_op.name.offset) if next_op else ""
            )
        return [self._scope.popitem() for _ in range(len(self._scope) - outer_count)]

    # Ops

    def _build_op(self, block: Block, text: ParsedOp, layer_name: str) -> None:
        name, offset = text.name.value, text.name.offset
        if not name:
            raise TextError("expected a non-empty op name", offset)
        if text.is_generic and not self._support.allows_op(name):
            raise create_unsupported_error(f"the op '{shorten_text(name)}'", offset)
        names = text.results.value if text.results else ()
        state = OperationState(
            RENAMED_OPS.get(name, name),
            location=self._create_location(offset, RENAMED_OPS.get(name, name), layer_name),
            result_count=sum(count for _, count in names),
        )
        parser = OpParser(state, self._resolve_value, self._get_block)
        try:
            _parse_state(parser, text)
        except VerificationFailure as error:
            raise ParseError(f"'{shorten_text(state.name)}' op {error}", state.location) from None
        if state.name in UNRANKED_VARIANTS and _has_unranked_type(state):
            state.name = UNRANKED_VARIANTS[state.name]
        definition = DEFINITIONS.get(state.name)
        for region, region_text in parser.regions:
            self._fill_region(region, region_text, offset)
            if definition and Trait.IMPLICIT_TERMINATOR in definition.traits and not text.is_generic:
                _ensure_terminator(region.entry, definition, state.location)
        if self._blobs:
            state.attributes = {
                key: attach_blobs(value, self._blobs, offset) for key, value in state.attributes.items()
            }
        try:
            results = _create_op(block, state, parser.successors, definition, text.is_generic)
        except VerificationFailure as error:
            raise VerifyError(f"'{shorten_text(state.name)}' op {error}", state.location) from None
        if text.results:
            if state.result_count != len(results) or not all(count for _, count in names):
                problem = f"defines {len(results)} result(s), but got {state.result_count} to bind"
                raise TextError(f"'{shorten_text(state.name)}' op {problem}", text.results.offset)
            start = 0
            for result_name, count in names:
                self._define_values(result_name, results[start : start + count], text.results.offset)
                start += count


def _has_unranked_type(state: OperationState) -> bool:
    return any(isinstance(type_, UnrankedType) for types in state.types.values() for type_ in types)


def _collect_labels(region: Region, text: ParsedRegion) -> dict[str, Block]:
    labels: dict[str, Block] = {}
    for block, block_text in zip(region.blocks, text.blocks):
        if (label := block_text.label) and labels.setdefault(label.value, block) is not block:
            raise TextError(f"redefinition of block {shorten_text(label.value)}", label.offset)
    return labels


def _parse_fields(parser: OpParser, format: Format, parsed: Iterable[Any]) -> None:
    children = iter(parsed)
    for element in format.variable_elements:
        if not isinstance(element, Format):
            element.directive.parse(parser, element.name, next(children) if element.directive.symbol else None)
        elif (group_children := next(children)) is not None:
            _parse_fields(parser, element, group_children)


def _parse_state(parser: OpParser, text: ParsedOp) -> None:
    state, definition = parser.state, DEFINITIONS.get(parser.state.name)
    _parse_fields(parser, get_generic_format() if text.is_generic else get_op_format(state.name), text.fields)
    if definition and definition.on_parse and not text.is_generic:
        definition.on_parse(state)
    for group, types in state.types.items():
        if group != "results":
            _check_declared_types(state, group, types)
    if definition and text.is_generic:
        from_generic(state, definition)


def _check_declared_types(state: OperationState, group: str, types: Sequence[Type]) -> None:
    """Check the operands of `group` against their declared `types`.

    "operands" denotes all operands if the op has no group of that name.
    """
    is_all_operands = group == "operands" and group not in state.operands
    groups = DEFINITIONS[state.name].operands if is_all_operands else (group,)
    values = [item for name in groups for item in state.operands.get(name, ()) if isinstance(item, Value)]
    if [value.type for value in values] != list(types):
        require(len(values) == len(types), "expected {} operand type(s), but got {}", len(values), len(types))
        for value, type_ in zip(values, types):
            require(
                value.type == type_,
                "expected %{} to have the declared type {}, but got {}",
                shorten_text(value.name or ""),
                type_,
                value.type,
            )


def _ensure_terminator(block: Block, definition: OpDefinition, location: Location | None) -> None:
    if definition.terminator and (block.last is None or not is_terminator(block.last)):
        regions = [Block() for _ in range(DEFINITIONS[definition.terminator].regions or 0)]
        block.insert(Op(definition.terminator, regions=regions, location=location))


def _create_op(
    block: Block, state: OperationState, successors: list[Block], definition: OpDefinition | None, is_generic: bool
) -> list[Value]:
    """Append the op to `block`, and return the values that its result names bind to."""
    if definition is not None:
        if definition.defaults:
            state.attributes = definition.drop_defaults(state.attributes)
        state.attributes.pop(SEGMENT_SIZES, None)
        if not definition.static_attributes.isdisjoint(state.attributes):
            name = min(definition.static_attributes.intersection(state.attributes))
            raise VerificationFailure(f"specifies '{name}' both as operands and as an attribute")
        if not is_generic:
            state.regions += [Region([Block()]) for _ in range(len(state.regions), definition.regions or 0)]
    types = state.types.get("results", ())
    op = block.insert(
        Op(state.name, state.operands, types, state.attributes, state.regions, state.location, successors)
    )
    if definition is None:
        return op.results
    declares_result_types = "results" in state.types or "results" in get_op_format(state.name).names
    infer_types = None if declares_result_types else definition.infer_types
    if infer_types or definition.finalize:
        verify_signature(op, definition)
    for type_ in infer_types(op) if infer_types else ():
        op.add_result(type_)
    results = list(op.results)
    if definition.finalize:
        definition.finalize(op)
    return results
