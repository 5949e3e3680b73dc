"""From primitives to a nestjit module, through torch-mlir.

Constants are function arguments while torch-mlir runs, so weights are never printed, and its folders, which compute in
f64 and ignore signedness, see no data.
"""

import functools
from collections.abc import Sequence
from operator import getitem
from typing import Any

import numpy as np
import sympy
import torch
from torch._subclasses import FakeTensor, FakeTensorMode
from torch.fx import Graph, Node
from torch.fx.passes.shape_prop import TensorMetadata
from torch.utils._sympy.functions import FloorDiv
from torch_mlir import ir as mlir
from torch_mlir.dialects import torch as torch_dialect
from torch_mlir.extras.fx_importer import FxImporter

from nestjit.analysis.functions import find_function
from nestjit.frontends.torch.primitives import (
    Argument,
    Constant,
    Primitive,
    Size,
    TracedTensor,
    UnsupportedOperatorError,
    create_tensor,
    get_tensor_operands,
)
from nestjit.frontends.torch.rules.registry import aten
from nestjit.frontends.torch.torch_mlir_module import print_linalg
from nestjit.ir.attributes import DenseElements
from nestjit.ir.builder import Builder
from nestjit.ir.core import Op
from nestjit.ir.dtypes import Array
from nestjit.ir.errors import Source
from nestjit.ir.types import FunctionType, IntegerType, TensorType, Type
from nestjit.syntax import parse_module

_SIGNED_DTYPES = {
    torch.uint8: torch.int8,
    torch.uint16: torch.int16,
    torch.uint32: torch.int32,
    torch.uint64: torch.int64,
}
"""torch-mlir sees unsigned tensors as signed ones with the same bits."""
_MAX_INLINE_ELEMENTS = 16
_SIZE_OPERATORS = {sympy.Add: aten.add.int, sympy.Mul: aten.mul.int, FloorDiv: aten.floordiv.int}


def collect_definitions(results: Sequence[TracedTensor]) -> list[TracedTensor]:
    """Return the tensors that `results` depend on, operands first."""
    tensors, stack = {}, list(results)
    while stack:
        tensor = stack.pop()
        if tensor.serial not in tensors:
            tensors[tensor.serial] = tensor
            if isinstance(tensor.definition, Primitive):
                stack += get_tensor_operands(tensor.definition.operands)
    return [tensors[serial] for serial in sorted(tensors)]


class _GraphBuilder:
    """Builds an FX graph of primitives, without duplicates. Its placeholders are `arguments`, then `constants`."""

    def __init__(self, arguments: Sequence[TracedTensor]) -> None:
        self.graph = Graph()
        self.arguments: list[TracedTensor] = []
        self.constants: list[Array] = []
        self._nodes: dict[int, Node] = {}
        self._unique_nodes: dict[Any, Node] = {}
        self._dimensions: dict[sympy.Expr, tuple[Node, int]] = {}
        self._first_constant_marker = self.graph.placeholder("end_of_arguments")
        self._first_op_marker = self.graph.placeholder("end_of_constants")
        for argument in arguments:
            self._add_argument(argument)

    def build_graph(self, results: Sequence[TracedTensor]) -> None:
        for tensor in collect_definitions(results):
            if tensor.serial not in self._nodes:
                self._nodes[tensor.serial] = self._add_definition(tensor)
        self.graph.output(tuple(self._nodes[result.serial] for result in results))
        self.graph.erase_node(self._first_constant_marker)
        self.graph.erase_node(self._first_op_marker)

    def _add_placeholder(self, tensor: TracedTensor, marker: Node) -> Node:
        with self.graph.inserting_before(marker):
            node = self.graph.placeholder(f"tensor_{tensor.serial}")
        node.meta["tensor_meta"] = _describe_tensor(tensor.shape, tensor.dtype)
        return node

    def _add_argument(self, tensor: TracedTensor) -> Node:
        node = self._nodes[tensor.serial] = self._add_placeholder(tensor, self._first_constant_marker)
        self.arguments.append(tensor)
        for dimension, size in enumerate(tensor.shape):
            if not isinstance(size, int):
                self._dimensions.setdefault(size.node.expr, (node, dimension))
        return node

    def _add_definition(self, tensor: TracedTensor) -> Node:
        match tensor.definition:
            case Constant(array):
                key = (array.dtype, array.tobytes()) if array.ndim == 0 else tensor.serial
                if key not in self._unique_nodes:
                    self._unique_nodes[key] = self._add_placeholder(tensor, self._first_op_marker)
                    self.constants.append(array)
                return self._unique_nodes[key]
            case Primitive(operator, operands, None):
                return self._add_call(
                    operator, self._convert_operand(operands), _describe_tensor(tensor.shape, tensor.dtype)
                )
            case Primitive(operator, operands, result_index):
                call = self._add_call(operator, self._convert_operand(operands), None)
                call.meta["val"] = [_create_fake(tensor.shape, dtype) for dtype in (operands[0].dtype, torch.int64)]
                return self._add_call(getitem, (call, result_index), _describe_tensor(tensor.shape, tensor.dtype))
            case Argument(torch.SymInt() as size):
                operands = [], self._convert_operand(size), torch.int64
                return self._add_call(aten.full.default, operands, _describe_tensor((), torch.int64))
            case Argument():
                return self._add_argument(tensor)
        raise UnsupportedOperatorError("a result has no elements")

    def _add_call(self, operator: Any, operands: tuple[Any, ...], metadata: TensorMetadata | None) -> Node:
        key = operator, repr(operands)
        if key not in self._unique_nodes:
            node = self._unique_nodes[key] = self.graph.call_function(operator, operands)
            node.meta |= {"tensor_meta": metadata} if metadata else {"val": 0}
        return self._unique_nodes[key]

    def _convert_operand(self, operand: Any) -> Any:
        if isinstance(operand, list | tuple):
            return type(operand)(map(self._convert_operand, operand))
        if isinstance(operand, TracedTensor):
            return self._nodes[operand.serial]
        if isinstance(operand, torch.SymInt):
            return self._compute_size(operand.node.expr, operand.node.shape_env)
        return _SIGNED_DTYPES.get(operand, operand) if isinstance(operand, torch.dtype) else operand

    def _compute_size(self, size: sympy.Expr, shape_env: Any) -> Node | int:
        """Compute `size` from the arguments' dimensions if possible. Otherwise the caller passes it."""
        if size.is_Integer:
            return int(size)
        if size in self._dimensions:
            return self._add_call(aten.size.int, self._dimensions[size], None)
        operator = next((op for kind, op in _SIZE_OPERATORS.items() if isinstance(size, kind)), None)
        if operator and all(term.is_integer for term in size.args):
            terms = (self._compute_size(term, shape_env) for term in size.args)
            return functools.reduce(lambda *pair: self._add_call(operator, pair, None), terms)
        if size.is_Pow and size.exp.is_Integer and size.exp > 0:
            terms = (self._compute_size(size.base, shape_env) for _ in range(size.exp))
            return functools.reduce(lambda *pair: self._add_call(aten.mul.int, pair, None), terms)
        if size not in self._unique_nodes:
            scalar = create_tensor(Argument(shape_env.create_symintnode(size, hint=None)), (), torch.int64)
            self._unique_nodes[size] = self._add_call(aten.Int.Tensor, (self._add_argument(scalar),), None)
        return self._unique_nodes[size]


def _describe_tensor(shape: Sequence[Size], dtype: torch.dtype) -> TensorMetadata:
    return TensorMetadata(shape, _SIGNED_DTYPES.get(dtype, dtype), False, (), None, False, {})


def _create_fake(shape: Sequence[Size], dtype: torch.dtype) -> FakeTensor:
    return FakeTensor(FakeTensorMode(), torch.empty(shape, dtype=dtype, device="meta"), torch.device("cpu"))


def _import_graph(graph: Graph) -> Op:
    context = mlir.Context()
    context.enable_multithreading(False)
    torch_dialect.register_dialect(context)
    importer = FxImporter(context=context)
    function = importer.import_stateless_graph(graph)
    # Only a static size of 1 broadcasts, as PyTorch's guards ensure.
    function.attributes["torch.assume_strict_symbolic_shapes"] = mlir.UnitAttr.get(context)
    return parse_module(Source("<torch graph>", print_linalg(importer.module)))


def import_primitives(
    arguments: Sequence[TracedTensor], results: Sequence[TracedTensor]
) -> tuple[Op, list[TracedTensor]]:
    """Return a module whose function `main` computes `results`, and its arguments: `arguments`, then scalars."""
    builder = _GraphBuilder(arguments)
    builder.build_graph(results)
    module = _import_graph(builder.graph)
    function = find_function(module, "main")
    function.attributes.pop("torch.assume_strict_symbolic_shapes", None)
    _bind_constants(function, builder.constants)
    _restore_unsigned_types(function, builder.arguments, results)
    body = function.body
    function.attributes["function_type"] = FunctionType(
        tuple(value.type for value in body.arguments), tuple(value.type for value in body.terminator.operands)
    )
    return module, builder.arguments


def _bind_constants(function: Op, constants: Sequence[Array]) -> None:
    """Replace the last arguments of `function` by `constants`."""
    body = function.body
    builder, argument_count = Builder(body, body.first, function.location), len(body.arguments) - len(constants)
    for index, (argument, array) in enumerate(zip(body.arguments[argument_count:], constants)):
        resource = f"constant_{index}" if array.size > _MAX_INLINE_ELEMENTS else None
        data = array.ravel().view(np.uint8).data.toreadonly() if resource else array.tobytes()
        elements = DenseElements(argument.shaped_type, data, array.size == 1, resource)
        argument.replace_uses(builder.create_value("arith.constant", {}, argument.type, {"value": elements}))
    del body.arguments[argument_count:]


def _restore_unsigned_types(function: Op, arguments: Sequence[TracedTensor], results: Sequence[TracedTensor]) -> None:
    def get_unsigned_type(tensor: TracedTensor, type_: Type) -> Type:
        assert isinstance(type_, TensorType)
        return TensorType(type_.shape, IntegerType(8 * tensor.dtype.itemsize, "u"))

    body = function.body
    for tensor, argument in zip(arguments, body.arguments):
        if tensor.dtype in _SIGNED_DTYPES:
            signless_type, argument.type = argument.type, get_unsigned_type(tensor, argument.type)
            users, builder = argument.users, Builder(body, body.first, function.location)
            signless = builder.create_value("tensor.bitcast", {"source": argument}, signless_type)
            argument.replace_uses(signless, users.__contains__)
    builder = Builder.create_before(body.terminator)
    body.terminator.set_operands(
        operands=[
            builder.create_value("tensor.bitcast", {"source": value}, get_unsigned_type(tensor, value.type))
            if tensor.dtype in _SIGNED_DTYPES
            else value
            for tensor, value in zip(results, body.terminator.operands)
        ]
    )
