"""The table from ATen operators to rewrite rules."""

from collections.abc import Callable, Iterator
from typing import Any

import torch

type Rule = Callable[..., Any]

aten, prims = torch.ops.aten, torch.ops.prims
RULES: dict[torch._ops.OpOverload, Rule] = {}
"""A rule takes its operator's arguments. It returns `NotImplemented` to select PyTorch's own decomposition."""
COMPLEX_RULES: dict[torch._ops.OpOverload, Rule] = {}
"""These take precedence if an argument is complex."""


def iter_overloads(*operators: Any) -> Iterator[torch._ops.OpOverload]:
    """Yield each of `operators` that is an overload, and the functional overloads of each that is a packet."""
    for operator in operators:
        if isinstance(operator, torch._ops.OpOverload):
            yield operator
        else:
            overloads = (getattr(operator, name) for name in operator.overloads())
            yield from (overload for overload in overloads if not overload._schema.is_mutable)


def register_rule[Function: Rule](
    *operators: Any, table: dict[torch._ops.OpOverload, Rule] = RULES
) -> Callable[[Function], Function]:
    def register(rule: Function) -> Function:
        table.update(dict.fromkeys(iter_overloads(*operators), rule))
        return rule

    return register
