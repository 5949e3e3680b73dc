"""Operators that create tensors."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from nestjit.frontends.torch.primitives import Size, create_primitive
from nestjit.frontends.torch.rules.casts import check_device, convert_value
from nestjit.frontends.torch.rules.registry import aten, prims, register_rule

_FLOAT_TYPES = (float, torch.SymFloat)


@register_rule(aten.full.default)
def create_full(shape: Sequence[Size], value: Any, dtype: torch.dtype | None = None, **options: Any) -> Tensor:
    check_device(**options)
    if dtype is None:
        dtype = torch._prims_common.type_to_dtype(torch._prims_common.number_type(value))
    return convert_value(value, dtype).expand(shape)


@register_rule(aten.new_full.default)
def create_new_full(
    tensor: Tensor, shape: Sequence[Size], value: Any, dtype: torch.dtype | None = None, **options: Any
) -> Tensor:
    return create_full(shape, value, dtype or tensor.dtype, **options)


@register_rule(aten.full_like.default, aten.fill.Scalar, aten.fill.Tensor)
def create_full_like(tensor: Tensor, value: Any, **options: Any) -> Tensor:
    return create_new_full(tensor, tensor.shape, value, **options)


def _create_filled(value: float, shape: Sequence[Size], *_strides: Any, **options: Any) -> Tensor:
    return create_full(shape, value, **options)


def _create_new_filled(value: float, tensor: Tensor, shape: Sequence[Size], *_strides: Any, **options: Any) -> Tensor:
    return create_new_full(tensor, shape, value, **options)


for _name, _value in {"zeros": 0.0, "ones": 1.0, "empty": 0.0}.items():
    register_rule(getattr(aten, _name))(functools.partial(_create_filled, _value))
    register_rule(getattr(aten, f"new_{_name}"))(functools.partial(_create_new_filled, _value))
    register_rule(getattr(aten, f"{_name}_like"))(functools.partial(create_full_like, value=_value))
register_rule(aten.empty_strided, aten.empty_permuted)(functools.partial(_create_filled, 0.0))
register_rule(aten.new_empty_strided)(functools.partial(_create_new_filled, 0.0))
register_rule(aten.zero)(functools.partial(create_full_like, value=0))


@register_rule(aten.scalar_tensor.default)
def create_scalar_tensor(value: Any, dtype: torch.dtype | None = None, **options: Any) -> Tensor:
    return create_full((), value, dtype or torch.get_default_dtype(), **options)


def create_iota(size: Size) -> Tensor:
    return create_primitive(aten.arange.start_step, 0, size, 1, shape=[size], dtype=torch.int64)


def create_axis_iota(size: Size, trailing_count: int) -> Tensor:
    return create_iota(size).view([size] + [1] * trailing_count)


@register_rule(aten.arange.start, aten.arange.start_step)
def create_range(start: Any, end: Any, step: Any = 1, dtype: torch.dtype | None = None, **options: Any) -> Tensor:
    check_device(**options)
    if not any(isinstance(bound, _FLOAT_TYPES) for bound in (start, end, step)):
        indices = create_iota((end - start + step - (1 if step > 0 else -1)) // step)
        return convert_value(indices * step + start, dtype or torch.int64)
    if dtype is not None and not dtype.is_floating_point:
        return NotImplemented
    indices = convert_value(create_iota(math.ceil((end - start) / step)), torch.float64)
    return convert_value(indices * step + start, dtype or torch.get_default_dtype())


register_rule(aten.arange.default)(lambda end, **options: create_range(0, end, **options))
register_rule(prims.iota)(
    lambda length, start, step, dtype, **_: convert_value(create_iota(length) * step + start, dtype)
)
