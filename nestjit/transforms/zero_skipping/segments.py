"""Partitions of a window's outputs into segments, each of which needs only some of the filter's taps."""

import math
from dataclasses import dataclass
from itertools import groupby

from nestjit.transforms.zero_skipping.matching import Window


@dataclass(frozen=True)
class Segment:
    """Output `outputs[i]` sums, over `j`, tap `taps[j]` times source element `offset + i * stride + j * dilation`."""

    outputs: range
    taps: range
    offset: int
    stride: int
    dilation: int

    @property
    def product_count(self) -> int:
        return len(self.outputs) * len(self.taps)

    @property
    def source_size(self) -> int:
        return (len(self.outputs) - 1) * self.stride + (len(self.taps) - 1) * self.dilation + 1


def _create_segment(window: Window, outputs: range, taps: range) -> Segment:
    embedding = window.embedding
    return Segment(
        outputs,
        taps,
        (outputs.start * window.stride + taps.start * window.dilation - embedding.offset) // embedding.stride,
        outputs.step * window.stride // embedding.stride,
        taps.step * window.dilation // embedding.stride,
    )


def split_phases(window: Window, output_count: int, tap_count: int) -> list[Segment]:
    """Return the polyphase decomposition: the outputs of one phase meet inserted zeros at the same taps."""
    period = window.embedding.stride
    output_step, tap_step = (period // math.gcd(period, step) for step in (window.stride, window.dilation))
    segments = []
    for phase in range(min(output_step, output_count)):
        origin = phase * window.stride - window.embedding.offset
        first_tap = next((tap for tap in range(tap_count) if (origin + tap * window.dilation) % period == 0), tap_count)
        outputs, taps = range(phase, output_count, output_step), range(first_tap, tap_count, tap_step)
        segments.append(_create_segment(window, outputs, taps))
    return segments


def split_borders(window: Window, output_count: int, tap_count: int, min_size: int, max_count: int) -> list[Segment]:
    """Return up to `max_count` intervals, of at least `min_size` outputs, without the taps that read only padding."""

    def find_taps(output: int) -> range:
        distance = window.embedding.offset - output * window.stride
        last_tap = (distance + window.embedding.size - 1) // window.dilation
        return range(max(0, -(-distance // window.dilation)), min(tap_count, last_tap + 1))

    def merge_pair(index: int) -> Segment:
        pair = segments[index : index + 2]
        used_taps = [segment.taps for segment in pair if segment.taps] or [range(0)]
        taps = range(min(taps.start for taps in used_taps), max(taps.stop for taps in used_taps))
        return _create_segment(window, range(pair[0].outputs.start, pair[1].outputs.stop), taps)

    def count_added_products(index: int) -> int:
        return merge_pair(index).product_count - segments[index].product_count - segments[index + 1].product_count

    segments: list[Segment] = []
    for taps, group in groupby(range(output_count), find_taps):
        outputs = list(group)
        segments.append(_create_segment(window, range(outputs[0], outputs[-1] + 1), taps))
    while len(segments) > 1:
        indices = range(len(segments) - 1)
        short_pairs = [
            index for index in indices if any(len(s.outputs) < min_size for s in segments[index : index + 2])
        ]
        if not short_pairs and len(segments) <= max_count:
            break
        index = min(short_pairs or indices, key=count_added_products)
        segments[index : index + 2] = [merge_pair(index)]
    return segments
