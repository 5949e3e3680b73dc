"""Layers for which PyTorch has no decomposition, or none that is functional."""

import itertools
from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch._decomp.decompositions import Reduction, apply_loss_reduction

from nestjit.frontends.torch.primitives import Size, UnsupportedOperatorError, replace_size
from nestjit.frontends.torch.rules.casts import convert_value, widen_tensor
from nestjit.frontends.torch.rules.factories import create_axis_iota, create_iota
from nestjit.frontends.torch.rules.registry import aten, register_rule

_PADDING_MASK_TYPE = 1
_MEAN_MODE, _MAXIMUM_MODE = 1, 2
_BILINEAR_MODE = 0
_ZERO_PADDING, _BORDER_PADDING = 0, 1


@register_rule(aten._native_batch_norm_legit_no_training.default)
def normalize_batch(
    tensor: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    mean: Tensor,
    variance: Tensor,
    _momentum: float,
    eps: float,
) -> tuple[Tensor, ...]:
    """As in eager mode, the statistics are folded into a scale and a shift for each channel."""
    scale = 1 / (widen_tensor(variance) + eps).sqrt()
    scale = scale if weight is None else scale * weight
    shift = -mean * scale if bias is None else bias - mean * scale
    shape = [-1] + [1] * (tensor.ndim - 2)
    return tensor * scale.view(shape) + shift.view(shape), mean.new_empty(0), mean.new_empty(0)


@register_rule(aten._native_multi_head_attention.default)
def compute_multi_head_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    _embedding_size: int,
    head_count: int,
    input_weight: Tensor,
    input_bias: Tensor,
    output_weight: Tensor,
    output_bias: Tensor,
    mask: Tensor | None = None,
    need_weights: bool = True,
    average_weights: bool = True,
    mask_type: int | None = None,
) -> tuple[Tensor, Tensor | None]:
    query, key, value = (
        F.linear(*operands).unflatten(-1, (head_count, -1)).transpose(1, 2)
        for operands in zip((query, key, value), input_weight.chunk(3), input_bias.chunk(3))
    )
    scores = query / torch.sym_sqrt(query.shape[-1]) @ key.mT
    if mask is not None:
        if mask.ndim == 2 and mask_type is None:
            raise UnsupportedOperatorError("a mask of rank 2 needs mask_type")
        is_padding_mask = mask.ndim == 2 and mask_type == _PADDING_MASK_TYPE
        scores = scores.masked_fill((mask[:, None, None] if is_padding_mask else mask).bool(), -torch.inf)
    weights = scores.softmax(-1)
    output = F.linear((weights @ value).transpose(1, 2).flatten(2), output_weight, output_bias)
    return output, (weights.mean(1) if average_weights else weights) if need_weights else None


@register_rule(aten._transformer_encoder_layer_fwd.default)
def compute_encoder_layer(tensor: Tensor, embedding_size: int, head_count: int, *parameters: Any) -> Tensor:
    attention_weights, (uses_gelu, is_norm_first, eps) = parameters[:4], parameters[4:7]
    norm_weights, (first_weight, first_bias, second_weight, second_bias) = parameters[7:11], parameters[11:15]
    mask, mask_type = (*parameters[15:], None, None)[:2]

    def apply_attention(x: Tensor) -> Tensor:
        options: dict[str, Any] = {"mask": mask, "need_weights": False, "mask_type": mask_type}
        return compute_multi_head_attention(x, x, x, embedding_size, head_count, *attention_weights, **options)[0]

    def apply_feed_forward(x: Tensor) -> Tensor:
        return F.linear(
            (F.gelu if uses_gelu else F.relu)(F.linear(x, first_weight, first_bias)), second_weight, second_bias
        )

    for apply_block, weights in ((apply_attention, norm_weights[:2]), (apply_feed_forward, norm_weights[2:])):
        if is_norm_first:
            tensor = tensor + apply_block(F.layer_norm(tensor, [embedding_size], *weights, eps))
        else:
            tensor = F.layer_norm(tensor + apply_block(tensor), [embedding_size], *weights, eps)
    return tensor


@register_rule(aten.binary_cross_entropy.default)
def compute_binary_cross_entropy(
    tensor: Tensor, target: Tensor, weight: Tensor | None = None, reduction: int = 1
) -> Tensor:
    probability, target = widen_tensor(tensor), widen_tensor(target)
    losses = (target - 1) * (-probability).log1p().clamp_min(-100) - target * probability.log().clamp_min(-100)
    # Eager mode rejects a probability outside [0, 1]. Here it makes an index out of bounds.
    is_valid = ((probability >= 0) & (probability <= 1) & (target >= 0) & (target <= 1)).all()
    losses = losses * losses.new_ones(1).take((~is_valid).long())
    return apply_loss_reduction(losses if weight is None else losses * weight, reduction).to(tensor.dtype)


@register_rule(aten.nll_loss_backward.default, aten.nll_loss2d_backward.default)
def compute_nll_gradient(
    gradient: Tensor,
    tensor: Tensor,
    target: Tensor,
    weight: Tensor | None,
    reduction: int,
    ignore_index: int,
    total_weight: Tensor,
) -> Tensor:
    """A comparison with the class index fuses into its consumers, where a scatter would not."""
    if tensor.ndim == 1:
        return NotImplemented
    is_counted, scale = target != ignore_index, -widen_tensor(gradient)
    scale = scale / total_weight if reduction == Reduction.MEAN.value else scale
    scale = scale if weight is None else scale * weight.take(torch.where(is_counted, target, 0))
    is_target = create_axis_iota(tensor.shape[1], tensor.ndim - 2) == target.unsqueeze(1)
    return torch.where(is_target, torch.where(is_counted, scale, 0).unsqueeze(1), 0).to(tensor.dtype)


@register_rule(aten._cdist_forward.default)
def compute_distances(lhs: Tensor, rhs: Tensor, order: float, _compute_mode: int | None) -> Tensor:
    return torch.linalg.vector_norm(lhs.unsqueeze(-2) - rhs.unsqueeze(-3), order, -1)


@register_rule(aten._cdist_backward.default)
def compute_distance_gradient(gradient: Tensor, lhs: Tensor, rhs: Tensor, order: float, distances: Tensor) -> Tensor:
    if order not in (1, 2):
        return NotImplemented
    differences = lhs.unsqueeze(-2) - rhs.unsqueeze(-3)
    if order == 1:
        return (gradient.unsqueeze(-1) * differences.sign()).sum(-2)
    return (torch.where(distances == 0, 0, gradient / distances).unsqueeze(-1) * differences).sum(-2)


@register_rule(aten._pdist_forward.default)
def compute_pairwise_distances(tensor: Tensor, order: float = 2) -> Tensor:
    rows, columns = torch.triu_indices(tensor.shape[0], tensor.shape[0], 1)
    return torch.linalg.vector_norm(tensor[rows] - tensor[columns], order, -1)


@register_rule(aten.silu_backward.default)
def compute_silu_gradient(gradient: Tensor, tensor: Tensor) -> Tensor:
    wide = widen_tensor(tensor)
    gate = wide.sigmoid()
    return gradient * gate * (1 + wide * (1 - gate))


@register_rule(aten.mish_backward.default)
def compute_mish_gradient(gradient: Tensor, tensor: Tensor) -> Tensor:
    wide = widen_tensor(tensor)
    gate = wide.exp().log1p().tanh()
    return gradient * (gate + wide * wide.sigmoid() * (1 - gate * gate))


@register_rule(aten._weight_norm_interface_backward.default)
def compute_weight_norm_gradients(gradient: Tensor, direction: Tensor, gain: Tensor, norms: Tensor, dim: int) -> Any:
    others = [dimension for dimension in range(direction.ndim) if dimension != dim]
    gain_gradient = (
        (widen_tensor(gradient) * direction).sum(others, keepdim=True) / norms
        if others
        else gradient * direction / norms
    )
    return gain / norms * (gradient - direction * gain_gradient / norms), gain_gradient


@register_rule(
    aten.replication_pad1d_backward.default,
    aten.replication_pad2d_backward.default,
    aten.replication_pad3d_backward.default,
)
def compute_replication_gradient(gradient: Tensor, tensor: Tensor, padding: Sequence[Size]) -> Tensor:
    for dimension, low in zip(range(tensor.ndim - 1, -1, -1), padding[::2]):
        size = tensor.shape[dimension]
        sources = (create_iota(gradient.shape[dimension]) - low).clamp(0, size - 1)
        gradient = gradient.new_zeros(replace_size(gradient.shape, dimension, size)).index_add(
            dimension, sources, gradient
        )
    return gradient


@register_rule(aten.grid_sampler_2d_backward.default)
def compute_grid_sample_gradients(
    gradient: Tensor, image: Tensor, grid: Tensor, mode: int, padding_mode: int, aligns_corners: bool, _mask: Any
) -> Any:
    if mode != _BILINEAR_MODE or padding_mode not in (_ZERO_PADDING, _BORDER_PADDING):
        return NotImplemented

    def find_neighbors(coordinates: Tensor, size: Size) -> list[tuple[Tensor, Tensor, Tensor]]:
        """Return the index, the weight and the weight's derivative of both neighbors along one axis."""
        scale = (size - aligns_corners) / 2
        positions = widen_tensor(coordinates) * scale + (size - 1) / 2
        slopes = torch.ones_like(positions) * scale
        if padding_mode == _BORDER_PADDING:
            slopes, positions = slopes * ((positions > 0) & (positions < size - 1)), positions.clamp(0, size - 1)
        lower, neighbors = positions.floor(), []
        for index, weight, slope in (lower, lower + 1 - positions, -slopes), (lower + 1, positions - lower, slopes):
            is_inside = (index >= 0) & (index < size)
            index, weight, slope = (torch.where(is_inside, each, 0) for each in (index, weight, slope))
            neighbors.append((index.long(), weight, slope))
        return neighbors

    pixels, gradient = widen_tensor(image).permute(0, 2, 3, 1), widen_tensor(gradient).permute(0, 2, 3, 1)
    pixel_gradient, grid_terms = torch.zeros_like(pixels), []
    corners = itertools.product(*(find_neighbors(grid[..., axis], image.shape[3 - axis]) for axis in range(2)))
    for (column, x_weight, x_slope), (row, y_weight, y_slope) in corners:
        indices = create_axis_iota(image.shape[0], 2), row, column
        pixel_gradient = pixel_gradient.index_put(indices, gradient * (x_weight * y_weight).unsqueeze(-1), True)
        products = (gradient * pixels[indices]).sum(-1, keepdim=True)
        grid_terms.append(products * torch.stack([x_slope * y_weight, x_weight * y_slope], -1))
    return pixel_gradient.permute(0, 3, 1, 2), sum(grid_terms)


def _quantize_fake(tensor: Tensor, scale: Any, zero_point: Any, minimum: int, maximum: int) -> tuple[Tensor, Tensor]:
    """Return the values that survive quantization, and whether each was in range."""
    scale = convert_value(scale, torch.float32)
    levels = (widen_tensor(tensor) * (1 / scale)).round() + zero_point
    clamped = levels.fmax(levels.new_full((), minimum)).clamp_max(maximum)
    return (clamped - zero_point) * scale, levels == clamped


register_rule(aten.fake_quantize_per_tensor_affine_cachemask.default)(_quantize_fake)


@register_rule(aten.fake_quantize_per_channel_affine_cachemask.default)
def quantize_channels(tensor: Tensor, scales: Tensor, zero_points: Tensor, axis: int, *limits: int) -> Any:
    if zero_points.dtype.is_floating_point:
        return NotImplemented
    shape = replace_size([1] * tensor.ndim, axis, -1)
    return _quantize_fake(tensor, scales.view(shape), zero_points.view(shape), *limits)


@register_rule(aten._embedding_bag_forward_only.default)
def reduce_embedding_bags(
    table: Tensor,
    indices: Tensor,
    offsets: Tensor,
    _scale_gradient: bool = False,
    mode: int = 0,
    _is_sparse: bool = False,
    weights: Tensor | None = None,
    includes_last_offset: bool = False,
    padding_index: int = -1,
) -> tuple[Tensor | None, ...]:
    """The other results serve only the backward pass."""
    bag_count, rows = offsets.shape[0] - includes_last_offset, widen_tensor(F.embedding(indices, table))
    bags = torch.searchsorted(offsets, create_iota(indices.shape[0]), right=True) - 1
    bags = torch.where(indices == padding_index, bag_count, bags)  # An extra bag takes what is skipped.
    rows, totals = (
        rows if weights is None else rows * weights.unsqueeze(1),
        rows.new_zeros(bag_count + 1, table.shape[1]),
    )
    if mode == _MAXIMUM_MODE:
        totals = totals.index_reduce(0, bags, rows, "amax", include_self=False)
    else:
        totals = totals.index_add(0, bags, rows)
    if mode == _MEAN_MODE:
        totals = totals / bags.new_zeros(bag_count + 1).index_add(0, bags, torch.ones_like(bags)).clamp_min(
            1
        ).unsqueeze(1)
    return totals[:bag_count], None, None, None
