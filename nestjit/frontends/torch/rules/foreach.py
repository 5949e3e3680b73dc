"""The `_foreach` operators of optimizers, which apply an operator to each tensor of a list."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from nestjit.frontends.torch.rules.registry import aten, register_rule

_PLAIN_NAMES = "abs add clamp_max clamp_min div exp lerp log mul neg pow reciprocal rsqrt sigmoid sign sqrt sub tanh"
_FUNCTIONS: dict[str, Callable[..., Tensor]] = {name: getattr(torch, name) for name in _PLAIN_NAMES.split()} | {
    "addcdiv": lambda tensor, lhs, rhs, scale=1: tensor + scale * lhs / rhs,
    "addcmul": lambda tensor, lhs, rhs, scale=1: tensor + scale * lhs * rhs,
    "copy": aten.copy,
    "maximum": torch.clamp_min,
    "minimum": torch.clamp_max,
    "norm": lambda tensor, order=2, dtype=None: torch.linalg.vector_norm(tensor, order, dtype=dtype),
    "zero": torch.zeros_like,
}


def _apply_to_each(function: Callable[..., Tensor], *args: Any, **options: Any) -> list[Tensor]:
    count = next(len(arg) for arg in args if isinstance(arg, Sequence))
    columns = [arg if isinstance(arg, Sequence) else [arg] * count for arg in args]
    return [function(*operands, **options) for operands in zip(*columns)]


for _name, _function in _FUNCTIONS.items():
    register_rule(getattr(aten, f"_foreach_{_name}"))(functools.partial(_apply_to_each, _function))
for _name in ("addcdiv", "addcmul"):  # These overloads take a vector with a scale for each tensor.
    register_rule(getattr(aten, f"_foreach_{_name}").Tensor)(lambda *_: NotImplemented)
