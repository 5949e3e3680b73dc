"""Complex tensors, as pairs of real tensors, and short Fourier transforms, as matrix products."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from nestjit.frontends.torch.primitives import UnsupportedOperatorError, create_complex, create_constant
from nestjit.frontends.torch.rules.casts import convert_value, get_complex_parts
from nestjit.frontends.torch.rules.elementwise import get_common_dtype
from nestjit.frontends.torch.rules.registry import COMPLEX_RULES, aten, iter_overloads, register_rule

_MAX_FOURIER_SIZE = 512
"""A longer transform is faster in eager mode's FFT than as a matrix product."""
_LINEAR_OPERATORS = (
    aten.view.default, aten._unsafe_view, aten.unsqueeze, aten.squeeze, aten.permute, aten.expand, aten.slice.Tensor,
    aten.select.int, aten.slice_scatter, aten.select_scatter, aten.flip, aten.index.Tensor, aten.index_select,
    aten.gather, aten.neg, aten.sum.default, aten.sum.dim_IntList, aten.mean.default, aten.mean.dim, aten.cumsum,
)  # fmt: skip

register_complex_rule = functools.partial(register_rule, table=COMPLEX_RULES)


def _apply_to_parts(operator: Any, *args: Any, **options: Any) -> Tensor:
    """Apply an operator that is linear over the reals to the real parts and to the imaginary parts."""
    if options.get("dtype") is not None:
        raise UnsupportedOperatorError("a complex operand with dtype= is not supported")

    def select_part(index: int) -> Any:
        return tree_map_only(Tensor, lambda x: get_complex_parts(x)[index] if x.dtype.is_complex else x, args)

    return create_complex(operator(*select_part(0), **options), operator(*select_part(1), **options))


for _operator in iter_overloads(*_LINEAR_OPERATORS):
    register_complex_rule(_operator)(functools.partial(_apply_to_parts, _operator))


register_complex_rule(aten.constant_pad_nd.default)(
    lambda tensor, padding, value=0: (
        _apply_to_parts(aten.constant_pad_nd, tensor, padding) if value == 0 else NotImplemented
    )
)


def _promote_parts(*operands: Any) -> list[tuple[Tensor, Tensor]]:
    dtype = get_common_dtype(*operands)
    return [get_complex_parts(convert_value(operand, dtype)) for operand in operands]


def _combine_parts(real: Tensor, imag: Tensor) -> Tensor:
    return create_complex(*torch.broadcast_tensors(real, imag))


def _apply_additive(operator: Any, lhs: Any, rhs: Any, alpha: Any = 1) -> Tensor:
    (a, b), (c, d) = _promote_parts(lhs, rhs if alpha == 1 else rhs * alpha)
    return _combine_parts(operator(a, c), operator(b, d))


def _apply_bilinear(operator: Any, lhs: Any, rhs: Any) -> Tensor:
    (a, b), (c, d) = _promote_parts(lhs, rhs)
    return _combine_parts(operator(a, c) - operator(b, d), operator(a, d) + operator(b, c))


register_complex_rule(aten.add.Tensor)(functools.partial(_apply_additive, torch.add))
register_complex_rule(aten.sub.Tensor)(functools.partial(_apply_additive, torch.sub))
register_complex_rule(aten.mul)(functools.partial(_apply_bilinear, torch.mul))
register_complex_rule(aten.mm.default, aten.bmm.default)(functools.partial(_apply_bilinear, torch.matmul))
register_complex_rule(aten.abs)(lambda tensor: torch.hypot(*get_complex_parts(tensor)))
register_complex_rule(aten.sgn)(lambda tensor: torch.where(tensor.abs() == 0, 0, tensor / tensor.abs()))
register_complex_rule(aten.angle)(lambda tensor: torch.atan2(*reversed(get_complex_parts(tensor))))
register_rule(aten.complex)(_combine_parts)
register_rule(aten.polar)(lambda radius, angle: _combine_parts(radius * angle.cos(), radius * angle.sin()))
register_rule(aten.view_as_complex)(lambda pairs: create_complex(pairs[..., 0], pairs[..., 1]))
register_rule(aten.view_as_real)(lambda tensor: torch.stack(get_complex_parts(tensor), -1))


@register_complex_rule(aten.div.Tensor, aten.div.Scalar)
def divide_complex(lhs: Any, rhs: Any) -> Tensor:
    """The divisor is scaled by its larger part, so that its squared magnitude cannot overflow."""
    (a, b), (c, d) = _promote_parts(lhs, rhs)
    scale = torch.maximum(c.abs(), d.abs())
    c, d = torch.where(scale == 0, 1, c / scale), torch.where(scale == 0, 0, d / scale)
    divisor = (c * c + d * d) * scale
    return _combine_parts((a * c + b * d) / divisor, (b * c - a * d) / divisor)


@register_complex_rule(aten.exp)
def compute_complex_exponential(tensor: Tensor) -> Tensor:
    real, imag = get_complex_parts(tensor)
    return create_complex(real.exp() * imag.cos(), torch.where(imag == 0, imag, real.exp() * imag.sin()))


@register_complex_rule(aten.where.self)
def select_complex(condition: Tensor, lhs: Any, rhs: Any) -> Tensor:
    return create_complex(*(torch.where(condition, *parts) for parts in zip(*_promote_parts(lhs, rhs))))


register_complex_rule(aten.pow.Tensor_Scalar)(lambda base, exponent: base * base if exponent == 2 else NotImplemented)


@register_complex_rule(aten._conj, aten._conj_physical)
def conjugate_tensor(tensor: Tensor) -> Tensor:
    real, imag = get_complex_parts(tensor)
    return create_complex(real, -imag)


@register_complex_rule(aten.cat.default)
def concatenate_parts(tensors: Sequence[Tensor], dimension: int = 0) -> Tensor:
    return create_complex(*(torch.cat(parts, dimension) for parts in zip(*_promote_parts(*tensors))))


def _transform_dimension(tensor: Tensor, dimension: int, normalization: int, matrix: Any) -> Tensor:
    """Multiply `tensor` along `dimension` by `matrix`, divided by the transform's size to `normalization` / 2."""
    real_dtype = tensor.dtype.to_real()
    scaled = matrix / max(matrix.shape) ** (normalization / 2)
    weights = convert_value(
        create_constant(scaled.astype("F" if real_dtype == torch.float32 else "D")), real_dtype.to_complex()
    )
    rows = tensor.movedim(dimension, -1)
    product = (
        rows @ weights
        if tensor.dtype.is_complex
        else create_complex(*(rows @ part for part in get_complex_parts(weights)))
    )
    return product.movedim(-1, dimension)


def _create_fourier_matrix(size: int, is_forward: bool) -> Any:
    if size > _MAX_FOURIER_SIZE:
        raise UnsupportedOperatorError(f"expected a transform size of at most {_MAX_FOURIER_SIZE}, got {size}")
    matrix = np.fft.fft(np.eye(int(size)))
    return matrix if is_forward else matrix.conj()


@register_rule(aten._fft_c2c.default)
def transform_complex(tensor: Tensor, dimensions: Sequence[int], normalization: int, is_forward: bool) -> Tensor:
    for dimension in dimensions:
        matrix = _create_fourier_matrix(tensor.shape[dimension], is_forward)
        tensor = _transform_dimension(tensor, dimension, normalization, matrix)
    return tensor


@register_rule(aten._fft_r2c.default)
def transform_real(tensor: Tensor, dimensions: Sequence[int], normalization: int, is_one_sided: bool) -> Tensor:
    matrix = _create_fourier_matrix(tensor.shape[dimensions[-1]], is_forward=True)
    spectrum = _transform_dimension(
        tensor, dimensions[-1], normalization, matrix[:, : len(matrix) // 2 + 1] if is_one_sided else matrix
    )
    return transform_complex(spectrum, dimensions[:-1], normalization, is_forward=True)


@register_rule(aten._fft_c2r.default)
def transform_to_real(tensor: Tensor, dimensions: Sequence[int], normalization: int, size: int) -> Tensor:
    matrix = _create_fourier_matrix(size, is_forward=False)[: size // 2 + 1]
    matrix[1 : (size + 1) // 2] *= 2  # These frequencies also stand for their conjugates.
    spectrum = transform_complex(tensor, dimensions[:-1], normalization, is_forward=False)
    spectrum = spectrum.narrow(dimensions[-1], 0, len(matrix))
    return get_complex_parts(_transform_dimension(spectrum, dimensions[-1], normalization, matrix))[0]
