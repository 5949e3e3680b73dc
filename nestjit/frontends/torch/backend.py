"""Compiling the graphs that Dynamo captures, with AOTAutograd."""

import contextlib
import functools
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._dynamo.backends.common import aot_autograd
from torch._functorch.aot_autograd import make_boxed_func
from torch._functorch.partitioners import min_cut_rematerialization_partition
from torch._guards import TracingContext, detect_fake_mode
from torch.fx import GraphModule, Node

from nestjit.frontends.torch.freezing import FrozenGraph, GraphFunction
from nestjit.frontends.torch.layouts import find_dimension_order, invert_order
from nestjit.frontends.torch.partition import partition_graph
from nestjit.frontends.torch.region import Compiler
from nestjit.frontends.torch.rewriting import describe_operators
from nestjit.frontends.torch.rules.registry import aten
from nestjit.ir.errors import NestjitWarning, UnsupportedError


def compile_dynamo_graph(
    module: GraphModule, example_inputs: Sequence[Any], compiler: Compiler, freezing: bool, fallback: bool
) -> Callable[..., Any]:
    def compile_forward(graph_module: GraphModule, _inputs: Sequence[Any]) -> Any:
        return make_boxed_func(compile_aten_graph(graph_module, compiler, fallback))

    def compile_backward(graph_module: GraphModule, _inputs: Sequence[Any]) -> Any:
        return make_boxed_func(_compile_without_guards(graph_module, compiler, fallback, {}))

    def compile_frozen(graph_module: GraphModule, _inputs: Sequence[Any]) -> Any:
        compile_graph = functools.partial(_compile_without_guards, graph_module, compiler, fallback)
        return make_boxed_func(FrozenGraph(compile_graph, _find_frozen_indices(graph_module)))

    backend = aot_autograd(
        fw_compiler=compile_forward,
        bw_compiler=compile_backward,
        inference_compiler=compile_frozen if freezing else compile_forward,
        decompositions={aten.native_dropout.default: _decompose_dropout},
        partition_fn=min_cut_rematerialization_partition,
        keep_inference_input_mutations=True,
    )
    return backend(module, example_inputs)  # type: ignore[no-any-return]


def _decompose_dropout(tensor: Tensor, probability: float, is_training: bool | None) -> Any:
    """Draw eager mode's mask without reading `tensor`, so that the draw can precede the region and not split it."""
    if is_training is False or not 0 < probability < 1 or tensor.device.type != "cpu":
        return NotImplemented
    order = find_dimension_order(tensor)
    template = torch.empty([tensor.shape[dimension] for dimension in order], dtype=torch.bool, device=tensor.device)
    mask = aten.bernoulli.p(template, 1 - probability).permute(invert_order(order))
    return tensor * mask * (1 / (1 - probability)), mask


def compile_aten_graph(
    module: GraphModule, compiler: Compiler, fallback: bool, constants: Mapping[int, Tensor] | None = None
) -> GraphFunction:
    """Compile a functional ATen graph. `constants` has the values of some of its placeholders, by index."""
    placeholders = module.graph.find_nodes(op="placeholder")
    values = {placeholders[index]: tensor for index, tensor in (constants or {}).items()}
    partitioned, fallbacks = partition_graph(module, compiler, values)
    if fallbacks and not fallback:
        raise UnsupportedError(f"fallback is False, but these need eager PyTorch:{describe_operators(fallbacks)}")
    if fallbacks:
        warnings.warn(
            NestjitWarning(f"these operators run in eager PyTorch:{describe_operators(fallbacks)}"), stacklevel=1
        )
    return partitioned.forward  # type: ignore[no-any-return]


def _compile_without_guards(
    module: GraphModule, compiler: Compiler, fallback: bool, constants: Mapping[int, Tensor]
) -> GraphFunction:
    """Compile after Dynamo has installed its guards. An operator that would need another runs eagerly."""
    fake_mode = detect_fake_mode([node.meta.get("val") for node in module.graph.find_nodes(op="placeholder")])
    shape_env = fake_mode and fake_mode.shape_env
    with shape_env.error_on_new_guards() if shape_env else contextlib.nullcontext():
        return compile_aten_graph(module, compiler, fallback, constants)


def _find_frozen_indices(module: GraphModule) -> list[int]:
    """Return the indices of the parameters and buffers that have static sizes and that the graph does not update."""
    placeholders = module.graph.find_nodes(op="placeholder")
    metadata = TracingContext.get().fw_metadata

    def is_constant(node: Node) -> bool:
        example = node.meta.get("val")
        is_static = isinstance(example, Tensor) and all(isinstance(size, int) for size in example.shape)
        return is_static and example.layout == torch.strided

    return [
        index
        for index in metadata.static_input_indices
        if is_constant(placeholders[index]) and not metadata.input_info[index].mutates_data
    ]
