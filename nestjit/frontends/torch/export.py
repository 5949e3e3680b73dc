"""A whole PyTorch module or function as one nestjit module, through `torch.export`."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.export.graph_signature import InputKind, OutputKind
from torch.fx import Node, map_arg

from nestjit.frontends.torch.importer import import_primitives
from nestjit.frontends.torch.primitives import Argument, TracedTensor, UnsupportedOperatorError, create_tensor
from nestjit.frontends.torch.rewriting import (
    ASSERTION_OPERATORS,
    IGNORED_OPERATORS,
    capture_constant,
    check_tensor_type,
    describe_operators,
    enter_rewrite_mode,
    is_scalar,
    rewrite_node,
)
from nestjit.ir.core import Op
from nestjit.ir.errors import ArgumentError, UnsupportedError


class _FunctionModule(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__()
        self.forward = function


def export_module(model: Callable[..., Any], example_inputs: Sequence[Any], dynamic_shapes: Any) -> Op:
    if not callable(model):
        raise ArgumentError(f"expected a torch.nn.Module or a function, got {type(model).__name__}")
    module = model if isinstance(model, torch.nn.Module) else _FunctionModule(model)
    # torch.export would merge an input that is given twice into one.
    inputs = tuple(x.detach() if isinstance(x, Tensor) else x for x in example_inputs)
    with torch.no_grad():
        # As under torch.compile, composite operators such as attention reach the rules in their functional parts.
        table = {op: rule for op, rule in torch.export.default_decompositions().items() if op._can_decompose()}
        program = torch.export.export(module, inputs, dynamic_shapes=dynamic_shapes).run_decompositions(table)
    try:
        with enter_rewrite_mode():
            arguments, results = _rewrite_program(program)
        module_op, all_arguments = import_primitives(arguments, results)
    except UnsupportedOperatorError as error:
        raise UnsupportedError(f"cannot import the graph: {error}") from None
    if len(all_arguments) > len(arguments):
        raise UnsupportedError("cannot import the graph: a scalar does not follow from the sizes of the inputs")
    return module_op


def _rewrite_program(program: torch.export.ExportedProgram) -> tuple[list[TracedTensor], list[TracedTensor]]:
    """Return the tensor inputs, and the outputs followed by the new values of the inputs that are updated in place."""
    values: dict[Node, Any] = {}
    arguments, weights = [], program.state_dict | program.constants
    for node, spec in zip(program.graph.find_nodes(op="placeholder"), program.graph_signature.input_specs):
        example = node.meta["val"]
        if spec.kind is not InputKind.USER_INPUT:
            values[node] = capture_constant(weights[spec.target])
        elif isinstance(example, Tensor):
            check_tensor_type(example)
            if example.dtype.is_complex:
                raise UnsupportedOperatorError(f"the input {node.name} is complex; pass torch.view_as_real of it")
            values[node] = create_tensor(Argument(node), example.shape, example.dtype)
            arguments.append(values[node])
        else:
            values[node] = example
    for node in program.graph.nodes:
        if node.op == "call_function" and node.target not in IGNORED_OPERATORS + ASSERTION_OPERATORS:
            values[node] = node.meta["val"] if is_scalar(node) else _rewrite_or_raise(node, values)
    outputs: dict[OutputKind, list[Any]] = {OutputKind.USER_OUTPUT: [], OutputKind.USER_INPUT_MUTATION: []}
    for value, spec in zip(
        map_arg(program.graph.output_node().args[0], values.get), program.graph_signature.output_specs
    ):
        if spec.kind not in outputs:
            raise UnsupportedOperatorError(f"it updates {spec.target}, which becomes a constant; call eval() first")
        if value is not None and (not isinstance(value, Tensor) or value.dtype.is_complex):
            raise UnsupportedOperatorError(f"expected real tensors as results, got {value}")
        outputs[spec.kind] += [] if value is None else [value]
    return arguments, [value for group in outputs.values() for value in group]


def _rewrite_or_raise(node: Node, values: dict[Node, Any]) -> Any:
    try:
        return rewrite_node(node, *map_arg((node.args, node.kwargs), values.get))
    except Exception as error:  # PyTorch's decompositions raise many types.
        reasons = describe_operators({node: str(error)})
        raise UnsupportedError(
            f"cannot import this operator, which torch.compile would run eagerly:{reasons}"
        ) from error
