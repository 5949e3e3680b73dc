"""The matcher for a statically shaped convolution whose input is a smaller tensor embedded in zeros."""

import math
from dataclasses import dataclass, replace

from nestjit.analysis.contraction import match_multiply_accumulate
from nestjit.analysis.element_sources import RESHAPE_OPS, find_element_source
from nestjit.analysis.loop_order import get_linear_form
from nestjit.analysis.structured import get_static_loop_ranges
from nestjit.dialects.shaped import get_reassociation
from nestjit.dialects.structured import StructuredOp, as_structured_op
from nestjit.ir.affine import collect_dims
from nestjit.ir.core import Op, Value
from nestjit.ir.types import TensorType
from nestjit.transforms.constants import get_constant_integer, get_splat_value
from nestjit.transforms.rewrite_utils import get_defining_op

_EXTENSION_OPS = ("arith.extf", "arith.extsi", "arith.extui")
"""The casts that preserve both zero and finiteness."""


@dataclass(frozen=True)
class Embedding:
    """Along one dimension, element `i` of the source is element `offset + i * stride` of the input, for `i < size`."""

    size: int
    offset: int = 0
    stride: int = 1


@dataclass(frozen=True)
class Window:
    """The input subscript `output_loop * stride + tap_loop * dilation`. `embedding` includes its constant term."""

    dimension: int
    output_loop: int
    tap_loop: int
    stride: int
    dilation: int
    embedding: Embedding


@dataclass(frozen=True)
class Convolution:
    view: StructuredOp
    input_index: int
    extents: dict[int, int]
    windows: tuple[Window, ...]
    """One for each input dimension that has zeros."""
    input_ops: tuple[Op, ...]
    """The pads, insertions and reshapes from the source to the input, in program order."""

    @property
    def filter_index(self) -> int:
        return 1 - self.input_index

    @property
    def has_inserted_zeros(self) -> bool:
        return any(window.embedding.stride > 1 for window in self.windows)

    @property
    def channel_loops(self) -> list[int]:
        """The parallel loops that do not index the input."""
        loops = self.view.output_maps[0].used_dims - self.view.maps[self.input_index].used_dims
        return sorted(loops)

    @property
    def channel_count(self) -> int:
        return math.prod(self.extents[loop] for loop in self.channel_loops)


def match_convolution(op: Op) -> Convolution | None:
    view = as_structured_op(op)
    if view is None or len(view.inputs) != 2 or len(op.results) != 1 or not _is_sum_of_products(view):
        return None
    if not all(isinstance(value.type, TensorType) and all(value.type.shape) for value in view.operands):
        return None
    input_index = int(view.maps[0].positions is not None)
    if any(map_.positions is None for map_ in (view.maps[1 - input_index], view.maps[2])):
        return None
    input_ops, embeddings = _trace_embeddings(view.inputs[input_index])
    windows = []
    for dimension, embedding in enumerate(embeddings):
        if embedding != Embedding(view.inputs[input_index].shaped_type.static_shape[dimension]):
            if (window := _match_window(view, input_index, dimension, embedding)) is None:
                return None
            windows.append(window)
    extents = get_static_loop_ranges(view)
    return Convolution(view, input_index, extents, tuple(windows), input_ops) if windows else None


def _is_sum_of_products(view: StructuredOp) -> bool:
    """Return whether the body only adds the product of its two inputs, possibly extended, to the output."""

    def get_operands(value: Value, name: str) -> list[Value] | None:
        op = get_defining_op(value, f"arith.{name}")
        return op.operands if op else None

    def skip_extension(value: Value) -> Value:
        op = get_defining_op(value, *_EXTENSION_OPS)
        return op.operands[0] if op else value

    combiner = view.find_combiner(0)
    if combiner is None or sum(op.name not in _EXTENSION_OPS for op in view.body.without_terminator()) != 2:
        return False
    factors = match_multiply_accumulate(combiner.name.removeprefix("arith."), combiner.operands, get_operands)
    return set(map(skip_extension, factors or ())) == set(view.body.arguments[:2])


def _match_window(view: StructuredOp, input_index: int, dimension: int, embedding: Embedding) -> Window | None:
    subscripts = view.maps[input_index].results
    coefficients, constant = get_linear_form(subscripts[dimension]) or ({}, 0)
    filter_loops, output_loops = view.maps[1 - input_index].used_dims, view.maps[2].used_dims
    if len(coefficients) != 2 or min(coefficients.values()) < 1:
        return None
    tap_loop, output_loop = sorted(coefficients, key=output_loops.__contains__)
    if tap_loop not in filter_loops - output_loops or output_loop not in output_loops - filter_loops:
        return None
    if sum(not collect_dims(subscript).isdisjoint(coefficients) for subscript in subscripts) > 1:
        return None
    embedding = replace(embedding, offset=embedding.offset - constant)
    return Window(dimension, output_loop, tap_loop, coefficients[output_loop], coefficients[tap_loop], embedding)


def _trace_embeddings(value: Value) -> tuple[tuple[Op, ...], list[Embedding]]:
    """Return the ops that embed a source in zeros to give `value`, and the embedding along each dimension."""
    op = get_defining_op(value, "tensor.pad", "tensor.insert_slice", *RESHAPE_OPS)
    if op is not None and all(op.operands[0].shaped_type.shape):
        ops, source_embeddings = _trace_embeddings(op.operands[0])
        propagate = _reshape_embeddings if op.name in RESHAPE_OPS else _compose_embeddings
        if (embeddings := propagate(op, source_embeddings)) is not None:
            return (*ops, op), embeddings
    return (), [Embedding(size) for size in value.shaped_type.static_shape]


def _compose_embeddings(op: Op, embeddings: list[Embedding]) -> list[Embedding] | None:
    if op.name == "tensor.pad":
        background, offsets = op.body.terminator.operands[0], op.get_mixed_values("low")
        strides: list[int | None] = [1] * len(offsets)
    else:
        background, offsets = find_element_source(op.get_operand("dest")), op.get_mixed_values("offsets")
        strides = [get_constant_integer(stride) for stride in op.get_mixed_values("strides")]
    if get_splat_value(background) != 0 or len(offsets) != len(embeddings):
        return None
    composed = []
    shapes = (value.shaped_type.static_shape for value in (op.operands[0], op.result))
    for inner, offset, stride, size, result_size in zip(
        embeddings, map(get_constant_integer, offsets), strides, *shapes
    ):
        if offset is None or stride is None or stride < 1 or not 0 <= offset < result_size - (size - 1) * stride:
            return None
        composed.append(Embedding(inner.size, offset + inner.offset * stride, inner.stride * stride))
    return composed


def _reshape_embeddings(op: Op, embeddings: list[Embedding]) -> list[Embedding] | None:
    """Return the embeddings after the reshape `op`, or None if it splits or merges a dimension that has zeros."""
    source_shape, result_shape = (value.shaped_type.static_shape for value in (op.operands[0], op.result))
    reshaped = [Embedding(size) for size in result_shape]
    unchanged_dimensions = get_unchanged_dimensions(op)
    for dimension, embedding in enumerate(embeddings):
        if dimension in unchanged_dimensions:
            reshaped[unchanged_dimensions[dimension]] = embedding
        elif embedding != Embedding(source_shape[dimension]):
            return None
    return reshaped


def get_unchanged_dimensions(reshape: Op) -> dict[int, int]:
    """Return the result dimension for each source dimension that `reshape` neither splits nor merges."""
    pairs = [(index, group[0]) for index, group in enumerate(get_reassociation(reshape)) if len(group) == 1]
    return dict(pairs) if reshape.name == "tensor.expand_shape" else {source: result for result, source in pairs}
