"""Which convolutions are decomposed to skip their products with inserted zeros or with padding."""

import math

from nestjit.ir.core import Op
from nestjit.ir.errors import UnsupportedError
from nestjit.planner.decisions import format_op
from nestjit.transforms.rewriter import Rewriter
from nestjit.transforms.zero_skipping.matching import Convolution, match_convolution
from nestjit.transforms.zero_skipping.preconditions import get_preconditions
from nestjit.transforms.zero_skipping.rewrite import decompose_convolution
from nestjit.transforms.zero_skipping.segments import Segment, split_borders, split_phases

_MIN_SKIPPED_FRACTION = 0.25
_MIN_SKIPPED_PRODUCTS_PER_PART = 200_000
"""Each part is a separate kernel, with its own compile time and packing."""
_MAX_PART_COUNT = 64
_MAX_BORDER_SEGMENTS = 3
_MIN_BORDER_SIZE = 4
"""A narrower part would not fill the rows of a register tile."""
_MIN_VECTORIZED_CHANNELS = 8


def skip_zero_products(function: Op, remarks: list[str]) -> None:
    for op in list(function.walk()):
        if op.parent is not None and (convolution := match_convolution(op)) and (remark := _try_decompose(convolution)):
            remarks.append(remark)


def _partition_windows(convolution: Convolution) -> list[list[Segment]]:
    partitions = []
    for window in convolution.windows:
        counts = convolution.extents[window.output_loop], convolution.extents[window.tap_loop]
        if window.embedding.stride > 1:
            partitions.append(split_phases(window, *counts))
        else:
            max_count = 1 if convolution.has_inserted_zeros else _MAX_BORDER_SEGMENTS
            partitions.append(split_borders(window, *counts, _MIN_BORDER_SIZE, max_count))
    return partitions


def _try_decompose(convolution: Convolution) -> str | None:
    """Decompose `convolution` if that is profitable and legal. Return a remark, unless it has few zeros."""
    channels_last = convolution.channel_count >= _MIN_VECTORIZED_CHANNELS
    if not (channels_last or convolution.has_inserted_zeros):
        return None
    extents, partitions = convolution.extents, _partition_windows(convolution)
    skipped_fraction = 1 - math.prod(
        sum(segment.product_count for segment in segments) / (extents[window.output_loop] * extents[window.tap_loop])
        for window, segments in zip(convolution.windows, partitions)
    )
    if skipped_fraction < _MIN_SKIPPED_FRACTION:
        return None
    label, part_count = format_op(convolution.view.op), math.prod(map(len, partitions))
    skipped_count = round(skipped_fraction * math.prod(extents.values()))
    if part_count > _MAX_PART_COUNT:
        return f"{label} not decomposed: {part_count} parts, above the limit of {_MAX_PART_COUNT}"
    if skipped_count < part_count * _MIN_SKIPPED_PRODUCTS_PER_PART:
        return f"{label} not decomposed: {part_count} parts would skip only {skipped_count} products"
    try:
        outcomes = {precondition: precondition.evaluate() for precondition in get_preconditions(convolution)}
    except UnsupportedError as error:
        return f"{label} not decomposed: {error.message}"
    if False in outcomes.values():
        return f"{label} not decomposed: a weight is not finite, or an initial value is -0"
    unproved = [precondition for precondition, outcome in outcomes.items() if outcome is None]
    decompose_convolution(convolution, partitions, unproved, Rewriter(), channels_last=channels_last)
    part, zeros = ("phase", "inserted zeros") if convolution.has_inserted_zeros else ("region", "padding")
    parts = part if part_count == 1 else f"{part}s"
    remark = f"decomposed {label} into {part_count} {parts}, skipping {skipped_fraction:.0%} of its products ({zeros})"
    return remark + (", if a run-time check finds finite weights and no initial -0" if unproved else "")
