"""Rewriting one FX node into primitives, by calling its operator under a dispatch mode."""

import contextlib
import re
from collections.abc import Iterator, Mapping, Sequence
from operator import getitem
from typing import Any

import torch
from torch import Tensor
from torch._decomp import decomposition_table
from torch.fx import Node
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import tree_leaves, tree_map_only

import nestjit.frontends.torch.rules  # noqa: F401
from nestjit.frontends.torch.layouts import find_dimension_order, invert_order, spans_storage, view_tensor
from nestjit.frontends.torch.primitives import (
    NUMPY_DTYPES,
    SYMBOLIC_TYPES,
    TracedTensor,
    UnsupportedOperatorError,
    create_constant,
    create_tensor,
    is_empty,
    is_same_shape,
)
from nestjit.frontends.torch.rules.registry import COMPLEX_RULES, RULES, aten

ASSERTION_OPERATORS = (
    aten._assert_async.default,
    aten._assert_async.msg,
    aten._assert_scalar.default,
    aten.sym_constrain_range_for_size.default,
)
IGNORED_OPERATORS = (aten._assert_tensor_metadata.default,)
"""Tracing has already checked these."""
_MAX_DECOMPOSITION_DEPTH = 40
_STORAGE_OPERATORS = (aten.as_strided, aten.as_strided_copy, aten.as_strided_scatter)


class RewriteMode(TorchDispatchMode):  # type: ignore[misc]
    """Sends each operator to its rule, or else to PyTorch's decomposition, until only primitives remain."""

    def __init__(self) -> None:
        super().__init__()
        self._depth = 0

    def __torch_dispatch__(self, operator: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        if operator._schema.is_mutable or self._depth > _MAX_DECOMPOSITION_DEPTH:
            raise UnsupportedOperatorError(f"it has no functional decomposition, at {operator}")
        leaves = tree_leaves(args)
        if any(isinstance(leaf, Tensor) and not isinstance(leaf, TracedTensor) for leaf in leaves):
            args = tree_map_only(Tensor, lambda x: x if isinstance(x, TracedTensor) else capture_constant(x), args)
        is_complex = any(
            leaf.dtype.is_complex if isinstance(leaf, Tensor) else isinstance(leaf, complex) for leaf in leaves
        )
        rules = COMPLEX_RULES.get(operator) if is_complex else None, RULES.get(operator)
        self._depth += 1
        try:
            with self:
                for rule in filter(None, (*rules, operator.decompose, decomposition_table.get(operator))):
                    if (result := rule(*args, **kwargs or {})) is not NotImplemented:
                        return result
        finally:
            self._depth -= 1
        raise UnsupportedOperatorError(f"{operator} has no lowering")


@contextlib.contextmanager
def enter_rewrite_mode() -> Iterator[None]:
    with _disable_current_modes(), torch._C._DisableAutocast(), torch.inference_mode(), RewriteMode():
        yield


def check_tensor_type(tensor: Tensor) -> None:
    if tensor.device.type != "cpu" or tensor.layout != torch.strided or tensor.dtype not in NUMPY_DTYPES:
        raise UnsupportedOperatorError(
            f"{tensor.dtype} tensors on {tensor.device} with {tensor.layout} are not supported"
        )


def capture_constant(tensor: Tensor) -> TracedTensor:
    check_tensor_type(tensor)
    with _disable_current_modes():
        return create_constant(view_tensor(tensor).copy())


def is_scalar(node: Node) -> bool:
    return isinstance(node.meta.get("val"), (*SYMBOLIC_TYPES, int, float))


def rewrite_node(node: Node, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """Return the traced results of `node`, or raise if they cannot be computed exactly as eager mode types them."""
    operator, expected = node.target, node.meta.get("val")
    if operator is getitem:
        return args[0][args[1]]
    if not isinstance(operator, torch._ops.OpOverload) or operator.namespace not in ("aten", "prims"):
        raise UnsupportedOperatorError("it is not an ATen operator")
    if torch.Tag.nondeterministic_seeded in operator.tags and operator not in RULES:
        raise UnsupportedOperatorError("it uses PyTorch's random number generator")
    if operator.overloadpacket in _STORAGE_OPERATORS:
        source = node.args[0].meta["val"]
        if not spans_storage(source):
            raise UnsupportedOperatorError("its operand is not a whole storage")
        order = find_dimension_order(source)
        result = operator(args[0].permute(order), *args[1:], **kwargs)
        is_scatter = operator.overloadpacket is aten.as_strided_scatter
        return result.permute(invert_order(order)) if is_scatter else result
    if expected is None:
        raise UnsupportedOperatorError("it has no result")
    results = operator(*args, **kwargs)
    if isinstance(expected, list | tuple):
        used_indices = {user.args[1] for user in node.users if user.target is getitem}
        is_partly_used = len(used_indices) == len(node.users)
        return [
            None if is_partly_used and index not in used_indices else _match_result(*pair)
            for index, pair in enumerate(zip(results, expected, strict=True))
        ]
    return _match_result(results, expected)


def _match_result(result: Any, expected: Any) -> Any:
    """Check a result against its fake tensor. Some decompositions type an auxiliary result differently."""
    if expected is None:
        return None
    if not isinstance(expected, Tensor) or not isinstance(result, Tensor):
        raise UnsupportedOperatorError("its result is not a tensor")
    check_tensor_type(expected)
    if is_empty(expected.shape):
        return create_tensor(None, expected.shape, expected.dtype)
    if result.ndim != expected.ndim or not (
        is_same_shape(result.shape, expected.shape) or result.shape == expected.shape
    ):
        raise UnsupportedOperatorError(f"its decomposition has shape {list(result.shape)}, not {list(expected.shape)}")
    return aten._to_copy(result, dtype=expected.dtype)


def describe_operators(reasons: Mapping[Node, str]) -> str:
    """Return a line for each distinct operator and reason, with the user's source line of its first node."""
    first_nodes = {(str(node.target), reason): node for node, reason in reversed(list(reasons.items()))}
    lines = []
    for (name, reason), node in reversed(first_nodes.items()):
        frames = re.findall(r'File "(.*)", line (\d+)', node.stack_trace or "")
        lines.append(f"\n  {name}{' at {}:{}'.format(*frames[-1]) if frames else ''}: {reason}")
    return "".join(lines)
