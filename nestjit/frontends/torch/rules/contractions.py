"""Matrix products, attention and convolutions."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from nestjit.frontends.torch.primitives import Size, create_primitive, is_empty, is_equal, replace_size, simplify_size
from nestjit.frontends.torch.rules.casts import is_integral, widen_tensor
from nestjit.frontends.torch.rules.factories import create_iota
from nestjit.frontends.torch.rules.registry import aten, register_rule


def _widen_factor(tensor: Tensor) -> Tensor:
    """torch-mlir crashes on a matmul or convolution of int8."""
    wide = widen_tensor(tensor)
    return wide.short() if wide.dtype == torch.int8 else wide


@register_rule(aten.mm.default, aten.bmm.default)
def multiply_matrices(lhs: Tensor, rhs: Tensor) -> Tensor:
    shape = [*lhs.shape[:-1], rhs.shape[-1]]
    if is_empty(lhs.shape):
        return lhs.new_zeros(shape)
    operator = aten.mm.default if lhs.ndim == 2 else aten.bmm.default
    return create_primitive(operator, _widen_factor(lhs), _widen_factor(rhs), shape=shape).to(lhs.dtype)


@register_rule(aten._int_mm.default)
def multiply_int8_matrices(lhs: Tensor, rhs: Tensor) -> Tensor:
    if lhs.dtype != torch.int8:
        return lhs.int() @ rhs.int()
    return create_primitive(aten._int_mm.default, lhs, rhs, shape=[lhs.shape[0], rhs.shape[1]], dtype=torch.int32)


register_rule(aten.mv.default)(lambda matrix, vector: (matrix @ vector.unsqueeze(1)).squeeze(1))


@register_rule(aten.addmm.default, aten.baddbmm.default, aten.addmv.default)
def add_matrix_product(bias: Tensor, lhs: Tensor, rhs: Tensor, beta: Any = 1, alpha: Any = 1) -> Tensor:
    beta, alpha = (int(beta), int(alpha)) if is_integral(lhs) else (beta, alpha)
    result = widen_tensor(lhs) @ widen_tensor(rhs)
    result = result if alpha == 1 else result * alpha
    return (result if beta == 0 else torch.add(result, widen_tensor(bias), alpha=beta)).to(lhs.dtype)


@register_rule(aten.addbmm.default)
def add_summed_products(bias: Tensor, lhs: Tensor, rhs: Tensor, **scales: Any) -> Tensor:
    return add_matrix_product(bias, lhs.transpose(0, 1).flatten(1), rhs.flatten(0, 1), **scales)


# Attention


def _repeat_heads(tensor: Tensor, query: Tensor) -> Tensor:
    """Widen a key or a value, and repeat its heads for grouped-query attention."""
    batch_size, head_count, *sizes = tensor.shape
    repeated = widen_tensor(tensor).unsqueeze(2).expand(batch_size, head_count, query.shape[1] // head_count, *sizes)
    return repeated.reshape(batch_size, query.shape[1], *sizes)


def _compute_scores(query: Tensor, key: Tensor, is_causal: bool, mask: Tensor | None, scale: Any) -> Tensor:
    scores = widen_tensor(query) @ _repeat_heads(key, query).mT * scale
    if is_causal:
        scores = torch.where(create_iota(key.shape[2]) <= create_iota(query.shape[2]).unsqueeze(1), scores, -math.inf)
    return scores if mask is None else scores + mask


def _resolve_scale(query: Tensor, scale: float | None) -> Any:
    return 1 / torch.sym_sqrt(query.shape[-1]) if scale is None else scale


@register_rule(aten._scaled_dot_product_flash_attention_for_cpu.default)
def compute_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    attn_mask: Tensor | None = None,
    scale: float | None = None,
) -> tuple[Tensor, Tensor]:
    """Return the output and the log-sum-exp of the scores. Both are zero in a row that is fully masked."""
    scores = _compute_scores(query, key, is_causal, attn_mask, _resolve_scale(query, scale))
    maximum = scores.amax(-1, keepdim=True)
    maximum = torch.where(maximum == -math.inf, 0, maximum)
    weights = (scores - maximum).exp()
    total = weights.sum(-1, keepdim=True)
    total = torch.where(total == 0, 1, total)
    output = weights @ _repeat_heads(value, query) / total
    return output.to(query.dtype), (maximum + total.log()).squeeze(-1)


@register_rule(aten._scaled_dot_product_flash_attention_for_cpu_backward.default)
def compute_attention_gradients(
    gradient: Tensor,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    output: Tensor,
    log_sum_exp: Tensor,
    dropout_p: float,
    is_causal: bool,
    attn_mask: Tensor | None = None,
    scale: float | None = None,
) -> tuple[Tensor, ...]:
    def sum_repeated_heads(tensor: Tensor) -> Tensor:
        return tensor.unflatten(1, (key.shape[1], -1)).sum(2) if key.shape[1] != query.shape[1] else tensor

    gradient, scale = widen_tensor(gradient), _resolve_scale(query, scale)
    weights = (_compute_scores(query, key, is_causal, attn_mask, scale) - log_sum_exp.unsqueeze(-1)).exp()
    row_terms = (gradient * output).sum(-1, keepdim=True)
    score_gradient = weights * (gradient @ _repeat_heads(value, query).mT - row_terms) * scale
    gradients = (
        score_gradient @ _repeat_heads(key, query),
        sum_repeated_heads(score_gradient.mT @ widen_tensor(query)),
        sum_repeated_heads(weights.mT @ gradient),
    )
    return tuple(tensor.to(query.dtype) for tensor in gradients)


# Convolutions


def expand_parameter(values: int | Sequence[int], rank: int) -> list[int]:
    """Return a stride, padding or dilation with an entry for each of `rank` spatial dimensions."""
    values = [values] if isinstance(values, int) else list(map(int, values))
    return values * rank if len(values) == 1 else values


def pad_spatial_dimensions(tensor: Tensor, padding: Sequence[tuple[Size, Size]], value: float = 0) -> Tensor:
    return aten.constant_pad_nd(tensor, [size for pair in reversed(padding) for size in pair], value)


def _swap_channels(weight: Tensor, groups: int) -> Tensor:
    """Exchange the input and output channels within each group."""
    return weight.unflatten(0, (groups, -1)).transpose(1, 2).flatten(0, 1)


@register_rule(aten.convolution.default)
def convolve_tensor(
    tensor: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    transposed: bool,
    output_padding: Sequence[int],
    groups: int,
) -> Tensor:
    rank, dtype, groups = weight.ndim - 2, tensor.dtype, int(groups)
    stride, padding, dilation, output_padding = (
        expand_parameter(values, rank) for values in (stride, padding, dilation, output_padding)
    )
    if rank == 1:
        parameters = [1, *stride], [0, *padding], [1, *dilation], transposed, [0, *output_padding], groups
        return convolve_tensor(tensor.unsqueeze(2), weight.unsqueeze(2), bias, *parameters).squeeze(2)
    tensor, weight, bias = _widen_factor(tensor), _widen_factor(weight), None if bias is None else _widen_factor(bias)
    spans = [spacing * (size - 1) for spacing, size in zip(dilation, weight.shape[2:])]
    if transposed:
        sizes = [(size - 1) * step + 1 for size, step in zip(tensor.shape[2:], stride)]
        borders = [(span - pad, span - pad + extra) for span, pad, extra in zip(spans, padding, output_padding)]
        # torch-mlir gets only the case without groups whose borders are symmetric and non-negative.
        if groups > 1 or any(low < 0 or low != high for low, high in borders):
            for dimension, (size, step) in enumerate(zip(sizes, stride), 2):
                zeros = tensor.new_zeros(replace_size(tensor.shape, dimension, size))
                tensor = aten.slice_scatter(zeros, tensor, dimension, 0, size, step)
            operands = (
                pad_spatial_dimensions(tensor, borders),
                _swap_channels(weight, groups).flip(list(range(2, weight.ndim))),
            )
            return convolve_tensor(*operands, bias, [1], [0], dilation, False, [0], groups).to(dtype)
        sizes = [size + low + high - span for size, (low, high), span in zip(sizes, borders, spans)]
    else:
        sizes = [
            (n + 2 * pad - span - 1) // step + 1 for n, pad, span, step in zip(tensor.shape[2:], padding, spans, stride)
        ]
    shape = [tensor.shape[0], weight.shape[transposed], *sizes]
    parameters = stride, padding, dilation, transposed, [0] * rank, groups
    return create_primitive(aten.convolution.default, tensor, weight, bias, *parameters, shape=shape).to(dtype)


@register_rule(aten.convolution_backward.default)
def compute_convolution_gradients(
    gradient: Tensor,
    tensor: Tensor,
    weight: Tensor,
    bias_sizes: Any,
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    transposed: bool,
    output_padding: Sequence[int],
    groups: int,
    output_mask: Sequence[bool],
) -> tuple[Tensor | None, ...]:
    def crop_to_shape(result: Tensor, shape: Sequence[Size]) -> Tensor:
        """`result` is at least as large, which a slice would check with a guard."""
        for dimension, size in enumerate(shape):
            if not is_equal(size, result.shape[dimension]):
                cropped_shape = replace_size(result.shape, dimension, size)
                result = create_primitive(aten.slice.Tensor, result, dimension, 0, size, 1, shape=cropped_shape)
        return result

    stride, padding, dilation = (expand_parameter(values, weight.ndim - 2) for values in (stride, padding, dilation))
    remainders = [
        0 if transposed else (size + 2 * pad - spacing * (window - 1) - 1) % step
        for size, window, pad, spacing, step in zip(tensor.shape[2:], weight.shape[2:], padding, dilation, stride)
    ]
    # A branch on a dynamic remainder would need a guard, so its maximum is computed and cropped.
    remainders = [simplify_size(size) for size in remainders]
    has_dynamic_remainder = not all(isinstance(size, int) for size in remainders)
    remainders = [size if isinstance(size, int) else step - 1 for size, step in zip(remainders, stride)]
    input_gradient = convolve_tensor(
        gradient, weight, None, stride, padding, dilation, not transposed, remainders, groups
    )
    # The weight's gradient is a convolution that sums over the batch, with the stride and the dilation exchanged.
    image, window = (gradient, tensor) if transposed else (tensor, gradient)
    if has_dynamic_remainder:  # Without the elements that no window reads, the result has the weight's shape.
        geometry = zip(gradient.shape[2:], weight.shape[2:], dilation, stride)
        sizes = [(count - 1) * step + (size - 1) * spacing + 1 for count, size, spacing, step in geometry]
        image = crop_to_shape(
            pad_spatial_dimensions(image, [(pad, pad) for pad in padding]), [*image.shape[:2], *sizes]
        )
        padding = [0]
    image = image.unflatten(1, (groups, -1)).transpose(0, 2).flatten(1, 2)
    weight_gradient = convolve_tensor(
        image, window.transpose(0, 1), None, dilation, padding, stride, False, [0], groups
    )
    gradients = (
        crop_to_shape(input_gradient, tensor.shape),
        crop_to_shape(weight_gradient.transpose(0, 1), weight.shape),
        gradient.sum([0, *range(2, gradient.ndim)]),
    )
    return tuple(result if is_needed else None for result, is_needed in zip(gradients, output_mask))
