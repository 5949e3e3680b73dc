"""The rewrite of a convolution to one dense convolution for each combination of its windows' segments."""

from collections.abc import Mapping, Sequence
from itertools import product

from nestjit.analysis.element_sources import RESHAPE_OPS, trace_element
from nestjit.analysis.loop_order import create_loop_symbols
from nestjit.dialects.shaped import get_reassociation
from nestjit.ir.affine import AffineMap
from nestjit.ir.builder import Builder
from nestjit.ir.core import Block, Value
from nestjit.ir.index import Index
from nestjit.ir.types import INDEX, get_element_type
from nestjit.transforms import build, named_ops
from nestjit.transforms.insertion_point import InsertionPoint
from nestjit.transforms.rewriter import Rewriter
from nestjit.transforms.zero_skipping.matching import Convolution, get_unchanged_dimensions
from nestjit.transforms.zero_skipping.preconditions import Precondition, build_violation_flag
from nestjit.transforms.zero_skipping.segments import Segment


def decompose_convolution(
    convolution: Convolution, partitions: Sequence[Sequence[Segment]], preconditions: Sequence[Precondition],
    rewriter: Rewriter, *, channels_last: bool,
) -> None:  # fmt: skip
    """Replace `convolution`, given a partition for each window. It runs in full if one of `preconditions` fails.

    With `channels_last`, the output channels are innermost in the filter and in the partial results, so that slices
    along the windows keep contiguous vectors.
    """
    op = convolution.view.op
    producers = [value.producer for value in op.operands]
    decomposition = _Decomposition(convolution, partitions, InsertionPoint(op), channels_last)
    rewriter.replace(op, [decomposition.build_result(preconditions)])
    rewriter.erase_if_dead(*producers)


class _Decomposition:
    def __init__(
        self, convolution: Convolution, partitions: Sequence[Sequence[Segment]], point: InsertionPoint,
        channels_last: bool,
    ) -> None:  # fmt: skip
        self._convolution, self._partitions, self._point, self._view = convolution, partitions, point, convolution.view
        inner_loops = convolution.channel_loops if channels_last else []
        filter_loops = self._view.maps[convolution.filter_index].positions or ()
        self._original_output_loops = self._view.output_maps[0].positions or ()
        self._filter_loops, self._output_loops = (
            tuple(sorted(loops, key=inner_loops.__contains__)) for loops in (filter_loops, self._original_output_loops)
        )
        weights = self._view.inputs[convolution.filter_index]
        self._filter = _transpose(point.builder, weights, filter_loops, self._filter_loops)
        self._bias = self._find_bias()

    def _find_bias(self) -> tuple[Value, AffineMap] | None:
        """Return a value, and its map from the result's dimensions, whose broadcast along the windows is the init."""
        symbols = dict(zip(self._output_loops, create_loop_symbols(len(self._output_loops))))
        bias, subscripts = trace_element(
            self._view.outputs[0], [symbols[loop].index for loop in self._original_output_loops]
        )
        window_symbols = {symbols[window.output_loop] for window in self._convolution.windows}
        if any(subscript.symbols & window_symbols for subscript in subscripts):
            return None
        return bias, AffineMap.from_indices(subscripts, list(symbols.values()))

    def build_result(self, preconditions: Sequence[Precondition]) -> Value:
        builder, result = self._point.builder, self._build_parts()
        if preconditions:
            # A loop of zero or one iterations leaves `result` in place, where an `scf.if` would copy it.
            loop = build.create_for_loop(builder, 0, build_violation_flag(builder, preconditions), 1, [result])
            terminator = loop.body.terminator
            terminator.set_operands(operands=[self._build_fallback(Builder.create_before(terminator))])
            result = loop.result
        return _transpose(builder, result, self._output_loops, self._original_output_loops)

    def _build_init(self, builder: Builder) -> Value:
        if self._bias is None:
            return _transpose(builder, self._view.outputs[0], self._original_output_loops, self._output_loops)
        return _build_broadcast(builder, *self._bias, [self._convolution.extents[loop] for loop in self._output_loops])

    def _build_parts(self) -> Value:
        convolution, builder = self._convolution, self._point.builder
        source, low_padding = self._pad_source(builder, self._build_source(self._point))
        result = self._build_init(builder)
        for segments in product(*self._partitions):
            if not all(segment.taps for segment in segments):
                continue
            ranges = {loop: range(extent) for loop, extent in convolution.extents.items()}
            for window, segment in zip(convolution.windows, segments):
                ranges |= {window.output_loop: segment.outputs, window.tap_loop: segment.taps}
            offsets, sizes, strides = _get_slice_operands(ranges, self._output_loops)
            if self._bias is None:
                init = build.create_extract_slice(builder, result, offsets, sizes, strides)
            else:
                init = _build_broadcast(builder, *self._bias, sizes)
            weights = build.create_extract_slice(
                builder, self._filter, *_get_slice_operands(ranges, self._filter_loops)
            )
            part = self._build_generic(
                builder, *self._slice_source(builder, segments, source, low_padding), weights, init
            )
            result = build.create_insert_slice(builder, part, result, offsets, sizes, strides)
        return result

    def _build_fallback(self, builder: Builder) -> Value:
        """Build the whole convolution, with clones of the ops that create its zeros, so that only it runs them."""
        mapping: dict[Value, Value] = {}
        for op in self._convolution.input_ops:
            if op.name == "tensor.insert_slice":
                dest = op.get_operand("dest").shaped_type
                zero = build.create_constant(builder, 0, dest.element)
                zeros = named_ops.build_fill(
                    builder, zero, build.create_empty(builder, dest.static_shape, dest.element)
                )
                builder.insert(op.clone(mapping)).set_operands(dest=zeros)
            else:
                builder.insert(op.clone(mapping))
        index = self._convolution.input_index
        input_ = mapping[self._view.inputs[index]]
        return self._build_generic(builder, input_, self._view.maps[index], self._filter, self._build_init(builder))

    def _build_source(self, point: InsertionPoint) -> Value:
        """Build the input without its zeros, by applying only its reshapes to the source."""
        source = self._convolution.input_ops[0].operands[0]
        for op in (op for op in self._convolution.input_ops if op.name in RESHAPE_OPS):
            group_lengths = [len(group) for group in get_reassociation(op)]
            if op.name == "tensor.collapse_shape":
                source = point.create_collapse_shape(source, group_lengths)
                continue
            shape = list(op.result.shaped_type.static_shape)
            for dimension, result_dimension in get_unchanged_dimensions(op).items():
                shape[result_dimension] = source.shaped_type.static_shape[dimension]
            source = point.create_expand_shape(source, [Index.from_value(size) for size in shape], group_lengths)
        return source

    def _pad_source(self, builder: Builder, source: Value) -> tuple[Value, list[int]]:
        """Return `source` with the zeros that some segment still reads, and the low padding of each dimension."""
        shape = source.shaped_type.static_shape
        low, high = [0] * len(shape), [0] * len(shape)
        for window, segments in zip(self._convolution.windows, self._partitions):
            dimension = window.dimension
            for segment in (segment for segment in segments if segment.taps):
                low[dimension] = max(low[dimension], -segment.offset)
                high[dimension] = max(high[dimension], segment.offset + segment.source_size - shape[dimension])
        if not any(low + high):
            return source, low
        body, zero = Block([INDEX] * len(shape)), build.create_constant(builder, 0, source.shaped_type.element)
        Builder(body, None, builder.location).create("tensor.yield", {"operands": zero})
        type_ = source.shaped_type.with_shape(map(sum, zip(low, shape, high)))
        return builder.create(
            "tensor.pad", {"source": source, "low": low, "high": high}, [type_], {}, [body]
        ).result, low

    def _slice_source(
        self, builder: Builder, segments: Sequence[Segment], source: Value, low_padding: Sequence[int]
    ) -> tuple[Value, AffineMap]:
        """Return the slice of the padded `source` that `segments` read, and its indexing map."""
        view, input_index = self._view, self._convolution.input_index
        symbols = create_loop_symbols(view.loop_count)
        indices = [symbol.index for symbol in symbols]
        subscripts = view.maps[input_index].apply(indices)
        offsets, sizes = list(low_padding), list(source.shaped_type.static_shape)
        for window, segment in zip(self._convolution.windows, segments):
            offsets[window.dimension] += segment.offset
            sizes[window.dimension] = segment.source_size
            subscripts[window.dimension] = (
                indices[window.output_loop] * segment.stride + indices[window.tap_loop] * segment.dilation
            )
        return build.create_extract_slice(builder, source, offsets, sizes), AffineMap.from_indices(subscripts, symbols)

    def _build_generic(
        self, builder: Builder, input_: Value, input_map: AffineMap, weights: Value, init: Value
    ) -> Value:
        view, input_index = self._view, self._convolution.input_index
        inputs, maps = [weights], [AffineMap.create_projection(view.loop_count, self._filter_loops)]
        inputs.insert(input_index, input_)
        maps.insert(input_index, input_map)
        maps.append(AffineMap.create_projection(view.loop_count, self._output_loops))
        return build.create_generic(builder, inputs, [init], maps, view.is_reduction, view.body.clone({})).result


def _get_slice_operands(ranges: Mapping[int, range], loops: Sequence[int]) -> tuple[list[int], list[int], list[int]]:
    """Return the offsets, sizes and strides that select `ranges` from a tensor that is indexed by `loops`."""
    selected = [ranges[loop] for loop in loops]
    return [each.start for each in selected], [len(each) for each in selected], [each.step for each in selected]


def _build_broadcast(builder: Builder, value: Value, map_: AffineMap, sizes: Sequence[int]) -> Value:
    dest, maps = (
        build.create_empty(builder, sizes, get_element_type(value.type)),
        [map_, AffineMap.create_identity(len(sizes))],
    )
    return build.create_generic(
        builder, [value], [dest], maps, [False] * len(sizes), lambda _, arguments: arguments[:1]
    ).result


def _transpose(builder: Builder, value: Value, loops: tuple[int, ...], result_loops: tuple[int, ...]) -> Value:
    if loops == result_loops:
        return value
    permutation, type_ = [loops.index(loop) for loop in result_loops], value.shaped_type
    dest = build.create_empty(builder, [type_.static_shape[dimension] for dimension in permutation], type_.element)
    return named_ops.build_transpose(builder, value, dest, permutation).result
