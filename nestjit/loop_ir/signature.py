"""The structure of a node and the ranges of its symbols, apart from its names and source lines."""

import struct
from typing import Any

from nestjit.ir.bounds import Bounds
from nestjit.ir.index import Index, Symbol
from nestjit.ir.types import ScalarType
from nestjit.loop_ir.ast import ErrorSpec, Origin, Variable, VectorType
from nestjit.loop_ir.builder import get_stem
from nestjit.loop_ir.walk import Name

_PLAIN_TYPES = frozenset({str, int, bool, type(None), VectorType, ErrorSpec})


class NodeSignature:
    """Two nodes with equal `key` are equal when their `names` and their `origins` are matched by position."""

    def __init__(self, node: object, bounds: Bounds) -> None:
        """`node` is made of tuples and dataclasses."""
        self.names: list[Name] = []
        """Those in the node, and then those that only their ranges mention."""
        self.origins: list[Origin] = []
        self._positions: dict[str | int, int] = {}
        """By the text of a name, or the `id` of an origin."""
        self._tokens: list[object] = []
        self._add_node(node)
        for name in self.names:  # A range may append to the list.
            if isinstance(name, Symbol):
                range_ = bounds.get_range(name)
                self._add_node(range_ and (range_.lower, range_.upper, range_.multiple_of))
        self.declared_symbols = bounds.sort_by_declaration(each for each in self.names if type(each) is Symbol)
        self.key = *self._tokens, *(self._positions[symbol.text] for symbol in self.declared_symbols)

    def _add_name(self, name: Name, text: str) -> None:
        if text not in self._positions:
            self._positions[text] = len(self.names)
            self.names.append(name)
            self._tokens += get_stem(text), getattr(name, "type", None)
        self._tokens.append(self._positions[text])

    def _add_node(self, node: Any) -> None:
        tokens, node_type = self._tokens, type(node)
        tokens.append(node_type)
        if node_type is Index:
            tokens.append(len(node.terms))
            for monomial, factor in node.terms.items():
                tokens += factor, len(monomial)
                for atom in monomial:
                    self._add_node(atom if type(atom) is Symbol else (atom.kind, *atom.operands))
        elif node_type in _PLAIN_TYPES or isinstance(node, ScalarType):
            tokens.append(node)
        elif node_type is Symbol:
            self._add_name(node, node.text)
        elif node_type is Variable:
            self._add_name(node, node.name)
        elif isinstance(node, float):
            tokens.append(struct.pack("d", node))  # 0.0 equals -0.0.
        elif node_type is Origin:
            if (position := self._positions.setdefault(id(node), len(self.origins))) == len(self.origins):
                self.origins.append(node)
            tokens += position, node.op_name, node.serial_reason
        else:
            tokens.append(len(children := node if node_type is tuple else vars(node).values()))
            for child in children:
                self._add_node(child)
