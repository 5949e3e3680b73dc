"""All convolution and pooling ops that nestjit defines. Their layouts are parsed from the op names."""

import itertools
import re
from functools import partial, reduce
from typing import Any

from benchmarks.families.contractions import ZERO_POINTS
from benchmarks.families.family import (
    EXACT_SUM_SAMPLERS,
    NUMPY,
    PYTORCH,
    Family,
    get_accumulator_element,
    wrap_unsigned,
)
from benchmarks.programs import Program, create_normal_sampler
from benchmarks.writer import Shape, Writer
from nestjit.dialects.definition import DEFINITIONS

_SPATIAL_AXES = "dhw"


def _format_strided_op(op: str, rank: int, stride: int) -> str:
    return f"{op} {{strides = dense<{stride}> : tensor<{rank}xi64>}}" if stride > 1 else op


def _compute_spatial_sizes(layout: str, spatial_size: int) -> dict[str, int]:
    """Return the size of each spatial axis of `layout`. The sizes are distinct, to detect swapped axes."""
    return {axis: spatial_size + _SPATIAL_AXES[::-1].index(axis) for axis in layout if axis in _SPATIAL_AXES}


def _compute_permutation(source: str, target: str) -> list[int]:
    return [source.index(axis) for axis in target if axis in source]


def _parse_layouts(op: str) -> tuple[str, str, str]:
    """Return the input, filter and result layouts of `op`. A depthwise op has one group per channel."""
    depthwise_prefix, rank, suffix = re.fullmatch(r"(\w*)conv_(\d)d(\w*)", op).groups()
    input_layout, filter_layout = suffix.split("_")[1:3] or [_SPATIAL_AXES[-int(rank) :]] * 2
    if depthwise_prefix:
        input_layout, filter_layout = input_layout.replace("c", "g"), filter_layout.replace("c", "g").replace("m", "f")
        return input_layout, filter_layout, input_layout + "f" * ("f" in filter_layout)
    return input_layout, filter_layout, input_layout.replace("c", "f")


def build_convolution(
    op: str,
    window_size: int,
    stride: int,
    writer: Writer,
    spatial_size: int,
    channel_count: int,
    filter_count: int,
    group_count: int,
    result_element: str = "",
) -> Program:
    result_element, (input_layout, filter_layout, result_layout) = result_element or writer.element, _parse_layouts(op)
    output_sizes = _compute_spatial_sizes(input_layout, spatial_size)
    requested_sizes = {"n": 2, "g": group_count, "c": channel_count, "f": filter_count}
    axis_sizes = {axis: value if axis in input_layout + filter_layout else 1 for axis, value in requested_sizes.items()}
    input_sizes = {axis: (extent - 1) * stride + window_size for axis, extent in output_sizes.items()}
    window_sizes = dict.fromkeys(output_sizes, window_size)
    x = writer.add_argument(*map((axis_sizes | input_sizes).get, input_layout))
    weights = writer.add_argument(*map((axis_sizes | window_sizes).get, filter_layout), static_rank=len(filter_layout))
    zero_points = ZERO_POINTS if op.endswith("_q") else ()
    output = writer.emit_fill(0, tuple(map((axis_sizes | output_sizes).get, result_layout)), result_element)
    result = writer.emit_named_op(
        _format_strided_op(op, len(output_sizes), stride), [x, weights], output, scalars=zero_points
    )

    # PyTorch's layouts, in which the groups are merged with the channels or filters.
    spatial_axes, accumulator_element = "".join(output_sizes), get_accumulator_element(result_element)
    input_permutation = _compute_permutation(input_layout, "ngc" + spatial_axes)
    input_shape = (axis_sizes["n"], -1, *input_sizes.values())
    filter_permutation = _compute_permutation(filter_layout, "gfc" + spatial_axes)
    filter_shape = (-1, axis_sizes["c"], *window_sizes.values())
    torch_layout = "".join(axis for axis in "ngf" + spatial_axes if axis in result_layout)
    result_permutation = _compute_permutation(torch_layout, result_layout)
    result_shape = tuple(map((axis_sizes | output_sizes).get, torch_layout))

    def compute_reference(xp: Any, x: Any, weights: Any) -> Any:
        x = xp.cast(x, accumulator_element).permute(input_permutation).reshape(input_shape)
        weights = xp.cast(weights, accumulator_element).permute(filter_permutation).reshape(filter_shape)
        if zero_points:
            x, weights = x - zero_points[0], weights - zero_points[1]
        result = getattr(xp, f"conv{len(spatial_axes)}d")(x, weights, stride=stride, groups=axis_sizes["g"])
        return xp.cast(result.reshape(result_shape).permute(result_permutation).contiguous(), result_element)

    return Program(writer, result, compute_reference, tolerance=0, samplers=EXACT_SUM_SAMPLERS)


def build_pooling(
    op: str, window_size: int, stride: int, writer: Writer, spatial_size: int, channel_count: int
) -> Program:
    _, layout, kind = op.split("_", 2)
    output_sizes, axis_sizes = _compute_spatial_sizes(layout, spatial_size), {"n": 2, "c": channel_count}
    input_sizes = {axis: (extent - 1) * stride + window_size for axis, extent in output_sizes.items()}
    x = writer.add_argument(*map((axis_sizes | input_sizes).get, layout))
    initial_value = {"sum": 0, "max": -128, "min": 127, "max_unsigned": 0, "min_unsigned": -1}[kind]
    inputs = [x, writer.emit_empty((window_size,) * len(output_sizes), static_rank=len(output_sizes))]
    result = writer.emit_named_op(
        _format_strided_op(op, len(output_sizes), stride),
        inputs,
        writer.emit_fill(initial_value, tuple(map((axis_sizes | output_sizes).get, layout))),
    )

    axis_slices = [
        [slice(offset, offset + (extent - 1) * stride + 1, stride) for offset in range(window_size)]
        for extent in output_sizes.values()
    ]
    window_indices = [
        tuple(dict(zip(output_sizes, slices)).get(axis, slice(None)) for axis in layout)
        for slices in itertools.product(*axis_slices)
    ]
    combiner_name = {"sum": "add", "max": "maximum", "min": "minimum"}[kind[:3]]
    torch_layout = "nc" + "".join(output_sizes)
    to_torch = _compute_permutation(layout, torch_layout)
    from_torch = _compute_permutation(torch_layout, layout)
    is_float = "f" in writer.element

    def compute_reference(xp: Any, x: Any) -> Any:
        if kind == "max" and is_float and (pool := getattr(xp, f"max_pool{len(output_sizes)}d", None)):
            return pool(x.permute(to_torch), window_size, stride).permute(from_torch).contiguous()
        return reduce(getattr(xp, combiner_name), (x[index] for index in window_indices))

    samplers = EXACT_SUM_SAMPLERS if kind == "sum" else [create_normal_sampler(20)]
    return Program(
        writer,
        result,
        wrap_unsigned(compute_reference) if "unsigned" in kind else compute_reference,
        tolerance=0,
        samplers=samplers,
    )


def _choose_convolution_sizes(op: str) -> tuple[Shape, Shape]:
    input_layout, filter_layout, _ = _parse_layouts(op)
    rank = len(_compute_spatial_sizes(input_layout, 0))
    small_size, large_size = (20, 5, 3)[rank - 1], (3000, 54, 14)[rank - 1]
    if "n" not in input_layout:
        return (small_size * 2, 1, 1, 1), ((2_000_000, 1400, 126)[rank - 1], 1, 1, 1)
    if "c" not in filter_layout:
        return (small_size, 1, 2, 8), (large_size, 1, 2, 96)
    return (
        ((small_size, 3, 4, 2), (large_size, 16, 24, 4))
        if "g" in input_layout
        else ((small_size, 3, 4, 1), (large_size, 32, 48, 1))
    )


def _create_convolution_family(
    op: str, variant: str = "", window_size: int = 3, stride: int = 1, large_sizes: Shape = (), elements: str = ""
) -> Family:
    small_sizes, default_large_sizes = _choose_convolution_sizes(op)
    elements = elements or ("i8_i32" if op.endswith("_q") else _ELEMENTS_BY_OP.get(op, "f32"))
    builder = partial(build_convolution, op, window_size, stride)
    return Family(
        f"linalg.{op}{variant}", builder, elements, (small_sizes, large_sizes or default_large_sizes), PYTORCH
    )


def _create_pooling_family(
    op: str, variant: str = "", window_size: int = 3, stride: int = 2, large_sizes: Shape = ()
) -> Family:
    rank = len(op.split("_")[1]) - 2
    sizes = ((10, 3, 2)[rank - 1], 4), large_sizes or ((3000, 54, 12)[rank - 1], 64)
    builder = partial(build_pooling, op, window_size, stride)
    if "unsigned" in op:
        return Family(f"linalg.{op}", builder, "i8", sizes, NUMPY)
    return Family(f"linalg.{op}{variant}", builder, "f32" if variant else _ELEMENTS_BY_OP.get(op, "f32"), sizes)


_ELEMENTS_BY_OP = dict.fromkeys(
    ["conv_2d", "conv_2d_nhwc_hwcf", "conv_2d_nchw_fchw", "depthwise_conv_2d_nhwc_hwc", "depthwise_conv_2d_nchw_chw"],
    "f32 f64 f16_f32 i8_i32",
) | dict.fromkeys(["pooling_nhwc_max", "pooling_nchw_max", "pooling_nhwc_sum"], "f32 f64 f16 i8")
_LINALG_OP_NAMES = [name.removeprefix("linalg.") for name in DEFINITIONS if name.startswith("linalg.")]
FAMILIES = [_create_convolution_family(op) for op in _LINALG_OP_NAMES if "conv_" in op] + [
    _create_pooling_family(op) for op in _LINALG_OP_NAMES if "pooling_" in op
]
for _op in ("conv_2d_nhwc_hwcf", "conv_2d_nchw_fchw"):
    FAMILIES += [
        _create_convolution_family(_op, "-strided", 3, 2, (28, 64, 128, 1), "f32"),
        _create_convolution_family(_op, "-pointwise", 1, 1, (28, 128, 256, 1), "f32"),
        _create_convolution_family(_op, "-stem", 7, 2, (112, 3, 64, 1), "f32"),
        _create_convolution_family(_op, "-late", 3, 1, (7, 256, 512, 1), "f32"),
    ]
for _op in ("depthwise_conv_2d_nhwc_hwc", "depthwise_conv_2d_nchw_chw"):
    FAMILIES += [
        _create_convolution_family(_op, "-strided", 3, 2, elements="f32"),
        _create_convolution_family(_op, "-late", 5, 1, (7, 1, 1, 960), "f32"),
    ]
for _op in ("pooling_nhwc_max", "pooling_nchw_max", "pooling_nchw_sum"):
    FAMILIES += [_create_pooling_family(_op, "-halving", 2, 2), _create_pooling_family(_op, "-sliding", 3, 1)]
