"""Printing IR for display. Unlike the output of `print_op`, the text need not be parsable."""

import itertools
import math
import re
from collections import ChainMap
from collections.abc import Iterator, Mapping

from nestjit.ir.attributes import DenseElements
from nestjit.ir.core import Block, Op, Value
from nestjit.syntax.formatter import AttributeFormatter
from nestjit.syntax.names import SSANameState
from nestjit.syntax.printer import Printer

_MAX_PRINTED_ELEMENTS = 32
_LINE_MARKER = re.compile(r"\x00(\d+)\x00")


def print_with_source_lines(module: Op) -> tuple[str, list[int | None]]:
    """Return the text that `print_op` returns for `module` with large constants elided, and a number for each line.

    The number is the source line of the op that starts on that line, which is what diagnostics and remarks cite.
    """
    text = _print_module(module, SSANameState(module, False), _ElidingFormatter(), _LineMarkingPrinter)
    markers = map(_LINE_MARKER.search, text.split("\n"))
    return _LINE_MARKER.sub("", text), [int(marker[1]) if marker else None for marker in markers]


class _LineMarkingPrinter(Printer):
    def format_op(self, op: Op, indent: str, default_dialect: str | None) -> str:
        text = super().format_op(op, indent, default_dialect)
        return f"\0{op.location.line}\0{text}" if op.location and op.id else text


class StableNamePrinter:
    """Prints successive states of a module, so that a line changes only if its op changes.

    `print_op` numbers values and affine maps sequentially, so one inserted op would rename all later values. Here each
    value keeps its name for its lifetime, and that is its name in the source text if it has one.
    """

    def __init__(self) -> None:
        self._formatter = _ElidingFormatter()
        self._names: Mapping[Value, str] = {}

    def print_module(self, module: Op) -> str:
        names = _StableNames(module, self._names)
        self._names = names.names_by_value
        return _print_module(module, names, self._formatter)


def _print_module(
    module: Op, names: SSANameState, formatter: AttributeFormatter, printer_class: type[Printer] = Printer
) -> str:
    body = printer_class(names, formatter, False).format_op(module, "", "builtin")
    return f"{formatter.format_aliases()}{body}\n"


class _ElidingFormatter(AttributeFormatter):
    """Elides large constants without reading their data, so that printing time is independent of weight sizes."""

    def __init__(self) -> None:
        super().__init__(uses_aliases=True)

    def format_elements_literal(self, elements: DenseElements) -> str:
        element_count = math.prod(elements.type.static_shape)
        if elements.resource is None and element_count > _MAX_PRINTED_ELEMENTS and not elements.is_splat:
            return f"dense<… {element_count:,} elements …>"
        return super().format_elements_literal(elements)  # a resource prints as its name, and its data is in the footer


class _StableNames(SSANameState):
    def __init__(self, root: Op, previous_names: Mapping[Value, str]) -> None:
        super().__init__(root, False)
        blocks = (block for op in root.walk() for block in op.blocks)
        self.names_by_value = {
            value: previous_names[value]
            for block in blocks
            for value in _list_defined_values(block)
            if value in previous_names
        }
        self._reserved_names = set(self.names_by_value.values())
        self._suffixes: dict[str, Iterator[int]] = {}
        for block in root.blocks:
            self._assign_names(block, ChainMap())

    def get_value_name(self, value: Value) -> str:
        return self.names_by_value[value]

    def get_result_list(self, op: Op) -> str:
        return f"{', '.join(map(self.get_value_name, op.results))} = " if op.results else ""

    def _assign_names(self, block: Block, enclosing_scope: ChainMap[str, None]) -> None:
        scope = enclosing_scope.new_child()
        for value in _list_defined_values(block):
            if value not in self.names_by_value:
                self.names_by_value[value] = self._choose_unused_name(value, scope)
            scope[self.names_by_value[value]] = None
        for op in block:
            for nested_block in op.blocks:
                self._assign_names(nested_block, scope)

    def _choose_unused_name(self, value: Value, scope: Mapping[str, None]) -> str:
        name = f"%{value.name}" if value.name else super().get_value_name(value).partition("#")[0]
        prefix = "%" if name[1:].isdigit() else f"{name}_"
        while name in scope or name in self._reserved_names:
            name = f"{prefix}{next(self._suffixes.setdefault(prefix, itertools.count(1)))}"
        return name


def _list_defined_values(block: Block) -> list[Value]:
    return [*block.arguments, *(result for op in block for result in op.results)]
