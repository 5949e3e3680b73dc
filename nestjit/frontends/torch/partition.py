"""Splitting an ATen graph into compiled regions and the nodes that run eagerly between them.

A region returns only tensors that own their storage, with eager mode's strides. A view that is needed outside its
region is taken again in eager mode, which computes nothing and keeps the aliasing that AOTAutograd relies on.
"""

import bisect
import operator
from collections.abc import Collection, Mapping
from typing import Any

import torch
from torch import Tensor
from torch.fx import Graph, GraphModule, Node, map_arg
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols
from torch.utils._pytree import tree_leaves

from nestjit.frontends.torch.importer import collect_definitions, import_primitives
from nestjit.frontends.torch.layouts import Layout, is_dense
from nestjit.frontends.torch.primitives import (
    NUMPY_DTYPES,
    SYMBOLIC_TYPES,
    Argument,
    TracedTensor,
    UnsupportedOperatorError,
    is_empty,
)
from nestjit.frontends.torch.region import CompiledRegion, Compiler
from nestjit.frontends.torch.rewriting import (
    ASSERTION_OPERATORS,
    IGNORED_OPERATORS,
    capture_constant,
    check_tensor_type,
    enter_rewrite_mode,
    is_scalar,
    rewrite_node,
)
from nestjit.frontends.torch.rules.registry import aten
from nestjit.frontends.torch.symbols import SymbolTable
from nestjit.ir.errors import ParseError, UnsupportedError, VerifyError

_SIZE_OPERATORS = (aten.sym_size.int, aten.sym_stride.int, aten.sym_numel.default, aten.sym_storage_offset.default)
_LOWERING_ERRORS = (ParseError, UnsupportedError, UnsupportedOperatorError, VerifyError)
"""These select eager mode. An error in the user's schedule does not."""


class RegionError(Exception):
    """A region does not compile. `reasons` has the nodes that should run eagerly instead."""

    def __init__(self, reasons: dict[Node, str]) -> None:
        super().__init__(reasons)
        self.reasons = reasons


def is_view(node: Node) -> bool:
    if node.target is operator.getitem:
        return is_view(node.args[0])
    return node.target is aten._unsafe_view.default or getattr(node.target, "is_view", False) is True


def _computes_only_metadata(node: Node) -> bool:
    if is_scalar(node):
        return node.target in _SIZE_OPERATORS or all(map(is_scalar, node.all_input_nodes))
    return is_view(node)


def _is_random_template(node: Node) -> bool:
    """Return whether `node` only allocates a tensor that gives its shape to a random draw."""
    return node.target is aten.empty.memory_format and all(user.target is aten.bernoulli.p for user in node.users)


class Partitioner:
    """Builds `graph`, the eager graph that calls the regions, in one pass over the nodes of `module`.

    The nodes in `excluded` run eagerly. The placeholders in `constants` are compiled in.
    """

    def __init__(
        self, module: GraphModule, compiler: Compiler, excluded: Mapping[Node, str], constants: Mapping[Node, Tensor]
    ) -> None:
        self._module, self._compiler, self._excluded, self._constants = module, compiler, excluded, dict(constants)
        self.graph = Graph()
        self.fallbacks: dict[Node, str] = {}
        """Why each operator that computes something runs eagerly."""
        self._symbols = SymbolTable(self.graph)
        self._eager_nodes: dict[Node, Node] = {}
        self._begin_region()
        for node in module.graph.nodes:
            if node not in self._members and node.target not in IGNORED_OPERATORS:
                self._add_node(node)

    def _begin_region(self) -> None:
        self._traced: dict[Node, Any] = {}
        self._members: dict[Node, None] = {}
        self._arguments: dict[Node, TracedTensor] = {}
        self._updates: dict[Node, Node] = {}
        """The `copy_` node that stores the new value of each placeholder."""
        self._assertions: list[Node] = []
        """These run after the region, so that they do not split it. Compiled code checks its own accesses."""

    def _add_node(self, node: Node) -> None:
        if node.op != "call_function":
            if node.op == "output":
                self._end_region()
            elif node.op == "get_attr" and isinstance(value := operator.attrgetter(node.target)(self._module), Tensor):
                self._constants[node] = value
            self._add_eager_node(node)
        elif self._is_computable_scalar(node):
            return
        elif node.target in ASSERTION_OPERATORS:
            self._assertions.append(node)
        elif _is_random_template(node) or (node.target is operator.getitem and node.args[0] in self._eager_nodes):
            self._add_eager_node(node)
        elif reason := self._excluded.get(node) or self._try_rewrite(node):
            if (
                self._assertions
                or node.is_impure(impure_random=False)
                or any(map(self._depends_on_region, node.all_input_nodes))
            ):
                self._end_region()
            if not _computes_only_metadata(node):
                self.fallbacks[node] = reason
            self._add_eager_node(node)

    def _is_computable_scalar(self, node: Node) -> bool:
        value = node.meta.get("val")
        return (
            node.op == "call_function"
            and is_scalar(node)
            and (not isinstance(value, SYMBOLIC_TYPES) or self._symbols.can_evaluate(value))
        )

    def _depends_on_region(self, node: Node) -> bool:
        return (
            node in self._members or node in self._updates or (is_view(node) and self._depends_on_region(node.args[0]))
        )

    # The eager graph

    def _add_eager_node(self, node: Node) -> Node:
        eager_node = self._eager_nodes[node] = self.graph.node_copy(node, self._get_eager_value)
        self._symbols.add_source(eager_node, node.meta.get("val"))
        return eager_node

    def _get_eager_value(self, node: Node) -> Any:
        if node in self._eager_nodes:
            return self._eager_nodes[node]
        if is_scalar(node):
            return self._evaluate_scalar(node.meta["val"])
        assert is_view(node), node
        return self._add_eager_node(node)

    def _evaluate_scalar(self, value: Any) -> Any:
        return self._symbols.evaluate_scalar(value) if isinstance(value, SYMBOLIC_TYPES) else value

    # The current region

    def _try_rewrite(self, node: Node) -> str | None:
        """Add `node` to the region, or return why it cannot be."""
        is_update = node.target is aten.copy_.default and node.args[0].op == "placeholder"
        if self._updates and any(x in self._updates for x in node.all_input_nodes):
            self._end_region()
        try:
            with enter_rewrite_mode():
                if is_update:
                    self._traced[node] = self._rewrite_update(node)
                    self._updates[node.args[0]] = node
                else:
                    self._rewrite_node(node)
        except Exception as error:  # PyTorch's decompositions raise many types.
            return str(error).partition("\n")[0] or type(error).__name__
        if not is_view(node):
            items = [user for user in node.users if user.target is operator.getitem]
            self._traced |= {item: self._traced[node][item.args[1]] for item in items}
            self._members |= dict.fromkeys([node, *items])
        return None

    def _rewrite_update(self, node: Node) -> Any:
        dest, source = node.args[:2]
        example = dest.meta["val"]
        if example.is_neg() or example.is_conj() or 0 in example.stride():
            raise UnsupportedOperatorError("its destination is a negated, conjugated or broadcast view")
        return aten.copy(self._get_traced_value(dest), self._get_traced_value(source))

    def _rewrite_node(self, node: Node) -> Any:
        examples = tree_leaves(node.meta.get("val"))
        if free_unbacked_symbols([x for x in examples if isinstance(x, (Tensor, *SYMBOLIC_TYPES))]):
            raise UnsupportedOperatorError("its result's size or value depends on data in a tensor")
        self._traced[node] = rewrite_node(node, *map_arg((node.args, node.kwargs), self._get_traced_value))
        return self._traced[node]

    def _get_traced_value(self, node: Node) -> Any:
        if node in self._traced:
            return self._traced[node]
        if is_scalar(node):
            return node.meta["val"]
        if node in self._constants:
            self._traced[node] = capture_constant(self._constants[node])
            return self._traced[node]
        if node not in self._eager_nodes:
            return self._rewrite_node(node)  # A view of a tensor from outside the region
        example = node.meta.get("val")
        if not isinstance(example, Tensor) or free_unbacked_symbols(example):
            raise UnsupportedOperatorError("an operand is not a tensor whose sizes follow from those of the inputs")
        check_tensor_type(example)
        self._arguments[node], self._traced[node] = Layout(example).create_argument(node)
        return self._traced[node]

    def _is_needed_outside(self, node: Node) -> bool:
        return any(
            self._is_needed_outside(user) if is_view(user) and user in self._traced else user not in self._members
            for user in node.users
            if user.target not in IGNORED_OPERATORS and not self._is_computable_scalar(user)
        )

    def _end_region(self) -> None:
        updates = {dest: node for dest, node in self._updates.items() if not is_empty(dest.meta["val"].shape)}
        self._eager_nodes |= {node: self._eager_nodes[dest] for dest, node in self._updates.items()}
        tensors = [node for node in self._members if isinstance(self._traced[node], Tensor)]
        outputs = [node for node in tensors if node not in self._eager_nodes and self._is_needed_outside(node)]
        computed = [node for node in outputs if not is_empty(node.meta["val"].shape)]
        if computed or updates:
            try:
                region, arguments = self._compile_region(computed, updates)
            except _LOWERING_ERRORS as error:
                raise RegionError(
                    self._find_failing_nodes(tensors) or dict.fromkeys(self._members, str(error))
                ) from error
            call = self.graph.call_function(region, tuple(arguments))
            for index, node in enumerate(computed):
                self._eager_nodes[node] = self.graph.call_function(operator.getitem, (call, index))
        for node in outputs:
            self._give_eager_strides(node)
        for node in self._assertions:
            self._add_eager_node(node)
        self._begin_region()

    def _give_eager_strides(self, node: Node) -> None:
        """Allocate an output that is empty, or copy one that eager mode stores with gaps."""
        example = node.meta["val"]
        if node not in self._eager_nodes or not is_dense(example):
            layout = [[self._evaluate_scalar(size) for size in sizes] for sizes in (example.shape, example.stride())]
            tensor = self.graph.call_function(torch.empty_strided, tuple(layout), {"dtype": example.dtype})
            if node in self._eager_nodes and 0 not in example.stride():
                self.graph.call_method("copy_", (tensor, self._eager_nodes[node]))
            elif node in self._eager_nodes:
                return
            self._eager_nodes[node] = tensor

    def _compile_region(self, outputs: list[Node], updates: Mapping[Node, Node]) -> tuple[CompiledRegion, list[Any]]:
        """Return the callable, and its arguments in the eager graph."""
        nodes = [*outputs, *updates.values()]
        layouts = [Layout(node.meta["val"]) for node in (*outputs, *updates)]
        with enter_rewrite_mode():
            results = [layout.create_result(self._traced[node]) for layout, node in zip(layouts, nodes)]
        used_serials = {tensor.serial for tensor in collect_definitions(results)}
        inputs = [node for node, tensor in self._arguments.items() if tensor.serial in used_serials or node in updates]
        module, arguments = import_primitives([self._arguments[node] for node in inputs], results)
        scalars = arguments[len(inputs) :]
        updated_indices = [inputs.index(node) for node in updates]
        region = CompiledRegion(
            self._compiler(module, tuple(sorted(updated_indices))),
            [Layout(node.meta["val"]) for node in inputs],
            [NUMPY_DTYPES[scalar.dtype] for scalar in scalars],
            layouts[: len(outputs)],
            updated_indices,
        )
        values = [scalar.definition.key for scalar in scalars if isinstance(scalar.definition, Argument)]
        return region, [*map(self._eager_nodes.get, inputs), *map(self._evaluate_scalar, values)]

    def _find_failing_nodes(self, nodes: Collection[Node]) -> dict[Node, str]:
        """Return the first of `nodes` that does not compile with its predecessors, by bisection."""

        def get_error(count: int) -> str | None:
            try:
                self._compile_region(candidates[:count], {})
            except _LOWERING_ERRORS as error:
                return str(error.args[0])
            return None

        candidates = [node for node in nodes if not is_empty(node.meta["val"].shape)]
        count = bisect.bisect_left(range(1, len(candidates) + 1), True, key=lambda count: bool(get_error(count))) + 1
        if count > len(candidates):
            return {}
        node = candidates[count - 1]
        return {node.args[0] if node.target is operator.getitem else node: get_error(count) or "it does not compile"}


def partition_graph(
    module: GraphModule, compiler: Compiler, constants: Mapping[Node, Tensor]
) -> tuple[GraphModule, dict[Node, str]]:
    """Return a module that is equivalent to `module`, and the reason for each operator that it runs eagerly."""
    excluded: dict[Node, str] = {}
    while True:
        try:
            partitioner = Partitioner(module, compiler, excluded, constants)
        except RegionError as error:
            excluded |= error.reasons
        else:
            return GraphModule(module, partitioner.graph), partitioner.fallbacks
