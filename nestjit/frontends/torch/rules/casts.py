"""Conversions between dtypes, and type promotion.

torch-mlir treats some unsigned operands as signed, and computes in f16 and bf16 where PyTorch computes in f32. So
arithmetic only sees the *computation dtypes*: bool, the signed integers, f32 and f64.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from nestjit.frontends.torch.primitives import (
    NUMPY_DTYPES,
    SYMBOLIC_TYPES,
    Argument,
    Constant,
    UnsupportedOperatorError,
    broadcast_shapes,
    create_complex,
    create_constant,
    create_primitive,
    create_tensor,
    get_tensor_operands,
    match_primitive,
)
from nestjit.frontends.torch.rules.registry import aten, prims, register_rule

HALF_DTYPES = (torch.float16, torch.bfloat16)
_COMPUTATION_DTYPES = {
    torch.float16: torch.float32,
    torch.bfloat16: torch.float32,
    torch.uint8: torch.int16,
    torch.uint16: torch.int32,
    torch.uint32: torch.int64,
}


def get_computation_dtype(dtype: torch.dtype) -> torch.dtype:
    if dtype == torch.uint64:
        raise UnsupportedOperatorError("arithmetic on torch.uint64 is not supported")
    return _COMPUTATION_DTYPES.get(dtype, dtype)


def get_arithmetic_dtype(dtype: torch.dtype) -> torch.dtype:
    """Return the computation dtype for an operator that has no lowering on bool."""
    return torch.int8 if dtype == torch.bool else get_computation_dtype(dtype)


def is_integral(tensor: Tensor) -> bool:
    return not (tensor.dtype.is_floating_point or tensor.dtype.is_complex)


def widen_tensor(tensor: Tensor) -> Tensor:
    return convert_value(tensor, get_arithmetic_dtype(tensor.dtype))


def apply_elementwise(operator: Any, *operands: Any, dtype: torch.dtype | None = None) -> Tensor:
    """Create an elementwise primitive. Its dtype defaults to that of the last tensor operand.

    A permutation that all operands share is applied to the result instead, so that the loops are in memory order.
    """
    tensors = get_tensor_operands(operands)
    permutations = {id(x): match_primitive(x, aten.permute.default) for x in tensors if x.ndim}
    orders = {tuple(match[1]) if match else None for match in permutations.values()}
    if len(orders) == 1 and None not in orders:
        sources = (permutations.get(id(operand), [operand])[0] for operand in operands)
        return apply_elementwise(operator, *sources, dtype=dtype).permute(orders.pop())
    shape = broadcast_shapes(*(tensor.shape for tensor in tensors))
    return create_primitive(operator, *operands, shape=shape, dtype=dtype or tensors[-1].dtype)


def convert_value(value: Any, dtype: torch.dtype) -> Tensor:
    """Convert a tensor or a scalar to a tensor of `dtype`, as PyTorch does on x86-64."""
    if isinstance(value, SYMBOLIC_TYPES):
        value = create_tensor(Argument(value), (), torch.float64 if isinstance(value, torch.SymFloat) else torch.int64)
    elif not isinstance(value, Tensor):
        value = create_constant(np.array(value))
    if value.dtype == dtype:
        return value
    if dtype not in NUMPY_DTYPES:
        raise UnsupportedOperatorError(f"{dtype} is not supported")
    if value.dtype.is_complex or dtype.is_complex:
        return _convert_complex(value, dtype)
    if dtype in HALF_DTYPES and value.dtype != torch.float32:
        return convert_value(convert_value(value, torch.float32), dtype)
    if value.dtype.is_floating_point and not dtype.is_floating_point and dtype != torch.bool:
        return _convert_float_to_integer(widen_tensor(value), dtype)
    if isinstance(value.definition, Constant) and not value.ndim:
        with np.errstate(all="ignore"):
            return create_constant(value.definition.array.astype(NUMPY_DTYPES[dtype]))
    if (wide_dtype := get_computation_dtype(value.dtype)) != value.dtype:
        widened = _create_cast(value, wide_dtype)
        if not value.dtype.is_signed:
            mask = convert_value(torch.iinfo(value.dtype).max, wide_dtype)
            widened = apply_elementwise(aten.bitwise_and.Tensor, widened, mask)
        return convert_value(widened, dtype)
    if dtype == torch.bool:
        return apply_elementwise(aten.ne.Tensor, value, convert_value(0, value.dtype), dtype=dtype)
    return _create_cast(value, dtype)


def _create_cast(tensor: Tensor, dtype: torch.dtype) -> Tensor:
    return apply_elementwise(aten.to.dtype, tensor, dtype, dtype=dtype)


def _convert_float_to_integer(tensor: Tensor, dtype: torch.dtype) -> Tensor:
    """NaN and values out of range become the minimum of i32 or i64, which is then truncated. nestjit saturates."""
    get_computation_dtype(dtype)
    is_wide = dtype in (torch.int64, torch.uint32) or (dtype == torch.uint8 and tensor.dtype == torch.float64)
    wide_dtype = torch.int64 if is_wide else torch.int32
    minimum = torch.iinfo(wide_dtype).min
    return convert_value(torch.where(tensor < -float(minimum), _create_cast(tensor, wide_dtype), minimum), dtype)


def _convert_complex(tensor: Tensor, dtype: torch.dtype) -> Tensor:
    real, imag = get_complex_parts(tensor)
    if dtype == torch.bool:
        return (real != 0) | (imag != 0)
    if not dtype.is_complex:
        return convert_value(real, dtype)
    return create_complex(convert_value(real, dtype.to_real()), convert_value(imag, dtype.to_real()))


def get_complex_parts(tensor: Tensor) -> tuple[Tensor, Tensor]:
    if not tensor.dtype.is_complex:
        return tensor, torch.zeros_like(tensor)
    if tensor.definition is None:
        return (create_tensor(None, tensor.shape, tensor.dtype.to_real()),) * 2
    return tensor.definition.real, tensor.definition.imag


def check_device(device: torch.device | None = None, layout: torch.layout | None = None, **_: Any) -> None:
    if (device is not None and device.type != "cpu") or layout not in (None, torch.strided):
        raise UnsupportedOperatorError(f"expected a strided CPU tensor, got device={device}, layout={layout}")


@register_rule(aten._to_copy.default, prims.convert_element_type.default)
def convert_tensor(tensor: Tensor, dtype: torch.dtype | None = None, **options: Any) -> Tensor:
    check_device(**options)
    return convert_value(tensor, dtype or tensor.dtype)
